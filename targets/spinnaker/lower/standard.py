"""Finds the sPyNNaker parameters that make one of its standard neurons behave as a population does.

The model's own numbers are kept wherever the core's arithmetic does them justice. Three are free to move: `tau_m`,
so that the core derives the nearest decay; `tau_refrac`, so that its ceiling is the right count; and `cm`, which
scales every current alike and so decides how many bits the small ones get.
"""

import math
from collections.abc import Mapping
from dataclasses import dataclass, field

import numpy as np
from numpy.typing import ArrayLike

from axonc.compiler.arrays import compact
from axonc.compiler.ir.network import Population
from axonc.compiler.ir.types import Array
from axonc.compiler.lowered import Readout
from axonc.compiler.passes.membrane_form import Adaptation, Membrane, NotAMembrane, membrane_form
from axonc.targets.spinnaker.format.catalogue import REVERSALS, STANDARD, SYNAPSE_TAUS, standard_with
from axonc.targets.spinnaker.format.recurrences import CONDUCTANCE_SHIFT, IZHIKEVICH_PEAK, IZHIKEVICH_SQUARE, derive
from axonc.targets.spinnaker.format.s1615 import FRACTION_BITS, FRACTION_ONE, LARGEST, ONE, decay_fraction, encode
from axonc.targets.spinnaker.lower.calibration import SIGNS
from axonc.targets.spinnaker.lower.receptors import Channel, NotStandard, Uses, assign_receptors, without_rise_times

_WORST_TIME_CONSTANT = 0.025  # the relative error beyond which a generated kernel does the job instead
_NOTABLE_HOLD = 0.01  # the relative error from which the holding of currents is listed
_WELL_RESOLVED = 256  # the fewest units of s16.15 in a typical weight, if scaling the currents can give them
_LEAST_RESISTANCE = {"current": 1.0, "conductance": 8.0}  # megohms; with less, a large input overflows before v does
_PER_MILLIVOLT = 32_000  # units of s16.15 in a jump: near 1 nF, and exact for weights that are round decimals
_UNITLESS_RESISTANCE = 16.0  # megohms, for a model whose weights are neither amperes nor siemens
_MOST_RESISTANCE = 1024  # megohms; with more, the currents are scaled
_RESISTANCE_SLACK = 8  # how far below the least a resistance may be before the currents are scaled
_IZHIKEVICH_HIGHEST_SHIFT = 12
_RAMP_TIME_CONSTANTS = 11  # after this many, an alpha synapse's envelope is 0, and its ramp no longer matters


@dataclass(frozen=True)
class Tuning:
    """What is known of a population only once it has a standard neuron."""

    magnify: float = 1.0  # a further factor for `cm`, and so for all currents on the chip
    busy: Mapping[str, float] = field(default_factory=dict)  # by receptor: the share of steps that bring it input


@dataclass
class Fit:
    """A standard neuron for a population's parameters. The initial state is added by `words_of`."""

    name: str  # sPyNNaker's name for the neuron
    input_lag: int  # the steps that an input takes from the ring buffer to the membrane
    channels: dict[str, Channel]  # of each receptor
    words: dict[str, Array] = field(default_factory=dict)  # raw values, by sPyNNaker's parameter names
    readouts: dict[str, Readout] = field(default_factory=dict)  # by the model's own state names
    gains: list[Array] = field(default_factory=list)  # units of s16.15 for a unit of weight, on each receptor
    highest_shift: int = 15  # a fuller ring cell would overflow the update
    magnifications: tuple[float, float] = (1.0, 1.0)  # the least and the greatest that `Tuning` may ask for
    notes: list[tuple[str, float]] = field(default_factory=list)  # what changed, and the relative error

    def words_of(self, population: Population) -> dict[str, Array]:
        words = dict.fromkeys(STANDARD[self.name].fields, np.array(0)) | self.words
        for state, readout in self.readouts.items():
            words[readout.state] = encode(population.values[state] / readout.scale / ONE)
        for name, word in words.items():
            if np.abs(word).max() > LARGEST:
                raise NotStandard(f"its {name} is outside the range of s16.15")
        return words


def fit_standard(population: Population, dt: float, uses: Uses, tuning: Tuning) -> Fit:
    """Raises `NotStandard`."""
    population, alpha_states = without_rise_times(population, dt, uses.probed)
    try:
        membrane = membrane_form(population, dt)
    except NotAMembrane as reason:
        raise NotStandard(str(reason)) from None
    if membrane.exponential is not None:
        raise NotStandard("its voltage has an exponential term")
    fit = _choose(membrane, assign_receptors(population, membrane, uses), alpha_states)
    with np.errstate(all="ignore"):
        if membrane.quadratic is None:
            _leaky(fit, population, membrane, dt, uses.typical, tuning)
        else:
            _izhikevich(fit, membrane, dt)
    if uses.greatest * max(gain.max() for gain in fit.gains) >= 0xFFFF * 2.0**fit.highest_shift:
        raise NotStandard("its largest weight would overflow s16.15")
    return fit


def _choose(membrane: Membrane, channels: dict[str, Channel], alpha_states: set[str]) -> Fit:
    """The neuron that has the right parts, with no words yet."""
    kind = channels["exc"].receptor.kind
    is_leaky = membrane.quadratic is None
    rises = {channel.receptor.state in alpha_states for channel in channels.values()}
    if len(rises) > 1 or (alpha_states and "exc2" in channels):
        raise NotStandard("it has an alpha synapse beside a different one")
    if "exc2" in channels:
        synapse = "two jumps" if kind == "delta" else "dual"
    elif True in rises:
        synapse = "alpha"
    else:
        synapse = "delta" if kind == "delta" and is_leaky else "exponential"
    adapts = is_leaky and membrane.adaptation is not None
    name = standard_with("leaky" if is_leaky else "izhikevich", synapse, kind == "conductance", adapts)
    if name is None:
        parts = {"dual": "two excitatory", "two jumps": "two excitatory"}.get(synapse, synapse)
        raise NotStandard(f"none of them has {parts} {kind} synapses" + " and adapts" * adapts)
    return Fit(name, int(kind != "delta" and synapse != "alpha"), channels)


def _leaky(fit: Fit, population: Population, membrane: Membrane, dt: float, typical: float, tuning: Tuning) -> None:
    if (membrane.leak <= 0).any():
        raise NotStandard("its voltage does not leak")
    if (membrane.reset >= membrane.threshold).any():
        raise NotStandard("its reset is not below its threshold")
    millivolts = _voltage_scale(fit, population, membrane)
    fit.readouts[membrane.voltage] = Readout("v", np.array(1 / (millivolts * ONE)))

    step = encode(dt * 1e3)
    tau_m = _nearest_tau(fit, step, dt, 1 / membrane.leak, "membrane")
    first = fit.channels["exc"].receptor
    standard = STANDARD[fit.name]
    # Calcium and an alpha synapse's ramp are rounded down in every step, so they need all the bits that there are.
    needs_all_bits = standard.calcium or standard.synapse == "alpha"
    if first.kind == "delta" and not needs_all_bits:
        resistance = step / _PER_MILLIVOLT / _lost_in_a_step(step, tau_m)
    else:
        effect = np.abs(first.gain * first.jump)  # of a weight on v'
        has_si_weights = population.model.ports[first.port].unit in ("A", "S") and first.kind != "delta"
        resistance = effect / membrane.leak * 1e-6 if has_si_weights else np.array(_UNITLESS_RESISTANCE)
        per_weight = effect / membrane.leak / resistance * (1 if standard.conductance else millivolts)
        poorly_resolved = needs_all_bits or 0 < float(per_weight.min()) * typical * ONE < _WELL_RESOLVED
        resistance = resistance / _current_scale(fit, resistance, poorly_resolved)
    if not standard.conductance:  # whose lowest bits the core drops
        fit.magnifications = (float(resistance.max()) / _MOST_RESISTANCE, max(1.0, float(resistance.min())))
    if tuning.magnify != 1:
        resistance = resistance / tuning.magnify
        fit.notes.append((f"the capacitance and all currents are scaled by {tuning.magnify:.3g}, for learning", 0.0))
    steps = membrane.refractory_steps
    fit.words = {
        "timestep": step,
        "tau_m": tau_m,
        "cm": np.maximum(encode(tau_m / ONE / resistance), 1),
        "v_rest": encode(membrane.drive / membrane.leak * millivolts),
        "v_reset": encode(membrane.reset * millivolts),
        "v_thresh": np.minimum(encode(membrane.threshold * millivolts) + membrane.strict, LARGEST),
        "tau_refrac": np.minimum(encode(steps * dt * 1e3), steps * step),
    }
    if (derive(fit.words)["refractory_steps"] != steps).any():
        fit.words["tau_refrac"] = steps * step
    _leaky_synapses(fit, membrane, dt, millivolts, tuning)


def _voltage_scale(fit: Fit, population: Population, membrane: Membrane) -> float:
    """The chip's millivolts for a unit of the model's voltage. Reset and threshold end up at least 1 mV apart."""
    millivolts = 1e3 if population.model.states[membrane.voltage].unit == "V" else 1.0
    span = float(np.min(membrane.threshold - membrane.reset)) * millivolts
    if span < 1:
        factor = 10.0 ** math.ceil(1 - math.log10(span))
        millivolts *= factor
        fit.notes.append((f"voltages are scaled by {factor:g} on the chip", 0.0))
    return millivolts


def _lost_in_a_step(step: Array, tau: Array) -> Array:
    """1 - exp(-step / tau), with the decay rounded down to s16.15 as the core does."""
    retained = decay_fraction(step, tau) >> (32 - FRACTION_BITS)
    return np.asarray(1 - retained / ONE)


def _leaky_synapses(fit: Fit, membrane: Membrane, dt: float, millivolts: float, tuning: Tuning) -> None:
    """Adds the synapses' words and gains. `loudest` is the most by which the update multiplies an input."""
    standard = STANDARD[fit.name]
    derived = derive(fit.words)
    resistance = derived["resistance"] / ONE
    current_units = ONE / resistance / membrane.leak * millivolts  # of s16.15, for a unit of a term in v'
    loudest = resistance
    if standard.synapse == "delta":
        loudest = resistance * derived["per_step"] / ONE
        jump = loudest * (1 - derived["retained"] / ONE)
        fit.gains = [compact(np.abs(c.receptor.jump * millivolts * ONE / jump)) for c in fit.channels.values()]
    elif standard.synapse == "alpha":
        _alpha_synapses(fit, dt, current_units, tuning.busy)
        shortest = min(float(channel.receptor.tau.min()) for channel in fit.channels.values()) * 1e3
        loudest = np.maximum(resistance, _RAMP_TIME_CONSTANTS / shortest)
    elif standard.conductance:
        loudest = resistance / 8  # 2**10 finer, times about 128 mV
        _exponential_synapses(fit, dt, current_units / millivolts * (1 << CONDUCTANCE_SHIFT))
        _reversal_potentials(fit, millivolts)
    else:
        _exponential_synapses(fit, dt, current_units)
        _note_held_currents(fit, membrane, dt)
    if membrane.adaptation:
        _calcium(fit, membrane.adaptation, dt, current_units)
    bits_gained = np.ceil(np.log2(np.max(loudest)))
    fit.highest_shift = int(np.clip(FRACTION_BITS - 1 - bits_gained, 0, FRACTION_BITS))


def _note_held_currents(fit: Fit, membrane: Membrane, dt: float) -> None:
    """The error is the leading term in the share of a step's charge that the two ways leak differently."""
    used = [channel.receptor for channel in fit.channels.values() if channel.port]
    error = max((float(np.max(dt / receptor.tau * dt * membrane.leak)) / 12 for receptor in used), default=0.0)
    if error > _NOTABLE_HOLD:
        message = "sPyNNaker holds a current at its mean during a step, and the time constants are near dt"
        fit.notes.append((f"{message}: a response is about {error:.0%} higher (shorten dt)", min(error, 1.0)))


def _reversal_potentials(fit: Fit, millivolts: float) -> None:
    for name, channel in fit.channels.items():
        fit.words[REVERSALS[name]] = encode(channel.receptor.reversal * millivolts)
    fit.notes.append(("each step uses the driving force at its start, where the model integrates it", 0.0))


def _calcium(fit: Fit, adaptation: Adaptation, dt: float, units: Array) -> None:
    """An outward current that each spike adds to, and that otherwise only decays."""
    if adaptation.drive.any() or adaptation.sensitivity.any() or not (adaptation.decay > 0).all():
        raise NotStandard("it adapts to more than its own spikes")
    if not adaptation.coupling.all():
        raise NotStandard(f"its state '{adaptation.state}' does not move its voltage")
    tau = 1 / adaptation.decay
    step = fit.words["timestep"]
    fit.words["tau_ca2"] = _nearest_tau(fit, step, dt, tau, "adaptation")
    lost = _lost_in_a_step(step, fit.words["tau_ca2"])
    # The core decays the current before it uses it. This scale keeps the charge that a spike draws.
    per_state = -adaptation.coupling * units * (tau / dt) * lost / (1 - lost)
    fit.words["i_alpha"] = encode(adaptation.jump * per_state / ONE)
    fit.readouts[adaptation.state] = Readout("i_ca2", compact(np.asarray(1 / per_state)))
    # Each step rounds the current down, by half a unit on average.
    jumps = np.abs(fit.words["i_alpha"])
    error = float(np.max(np.where(jumps > 0, 0.5 / lost / np.maximum(jumps, 1), 0)))
    if not error <= _WORST_TIME_CONSTANT:
        raise NotStandard(f"s16.15 would put its adaptation {error:.1%} off")
    fit.notes.append((f"rounding lowers the adaptation by up to {error:.2%} of one spike's", error))


def _alpha_synapses(fit: Fit, dt: float, units: Array, busy: Mapping[str, float]) -> None:
    """sPyNNaker's synapse ages by a further step whenever it gets input, so a busy one gets a longer tau."""
    for name, (port, side, receptor) in fit.channels.items():
        ageing = 1 + busy.get(name, 0.0)  # steps, in a mean step
        fit.words[SYNAPSE_TAUS[name]] = encode(receptor.tau * 1e3 * ageing)
        derived = derive(fit.words)
        decay = derived[f"decay_{name}"] / FRACTION_ONE
        charge = derived[f"slope_{name}"] / ONE * dt * decay / (1 - decay) ** 2 / ageing  # of an input of 1
        if not (charge > 0).all():
            raise NotStandard(f"s16.15 cannot hold the rise of '{receptor.state}'")
        fit.gains.append(compact(np.abs(receptor.gain * receptor.jump * receptor.tau * units / charge)))
        if port:
            scale = SIGNS[side] * receptor.jump / (np.abs(receptor.gain * receptor.jump) * units)
            fit.readouts.setdefault(receptor.state, Readout(f"isyn_{name}", compact(np.asarray(scale))))
    share = max(busy.values(), default=0.0)
    message = (
        "sPyNNaker's alpha synapse only approximates responses that overlap; its time constant makes up for input in "
        f"{share:.0%} of steps (-O kernel=generated keeps the model's)"
    )
    fit.notes.append((message, share))


def _nearest_tau(fit: Fit, step: Array, dt: float, tau: Array, what: str) -> Array:
    """The core rounds down twice on its way from a time constant to the decay, which may then not be the nearest."""
    given = encode(tau * 1e3)
    argument = np.maximum(step * ONE // np.maximum(given, 1), 1)
    nudged = [np.asarray(step * ONE // (argument + offset + 0.5), np.int64) for offset in (-1, 1, 2)]
    candidates = np.stack(np.broadcast_arrays(given, *nudged))
    lost = _lost_in_a_step(step, candidates)
    errors = np.abs(lost / -np.expm1(-dt / tau) - 1)
    chosen = np.take_along_axis(candidates, errors.argmin(axis=0)[None], axis=0)[0]
    error = float(errors.min(axis=0).max())
    if not error <= _WORST_TIME_CONSTANT:
        raise NotStandard(f"s16.15 would put its {what}'s decay {error:.1%} off")
    moved = (chosen != given).any()
    if error > 1e-4 or moved:
        how = "is moved to" if moved else "gives"
        fit.notes.append((f"the {what} time constant {how} the nearest decay of s16.15, {error:.2%} off", error))
    return np.asarray(chosen)


def _current_scale(fit: Fit, resistance: Array, poorly_resolved: bool) -> float:
    """A power of two for `cm` and every weight."""
    lowest = float(resistance.min())
    highest = float(resistance.max())
    kind = "conductance" if STANDARD[fit.name].conductance else "current"
    least = _LEAST_RESISTANCE[kind]
    high_enough = lowest >= least / _RESISTANCE_SLACK
    if high_enough and highest <= _MOST_RESISTANCE and not poorly_resolved:
        return 1.0
    scale = float(2.0 ** math.floor(math.log2(lowest / least)))
    if high_enough and scale <= 1:
        return 1.0
    fit.notes.append((f"the capacitance and all {kind}s are scaled by {scale:g} on the chip, to suit s16.15", 0.0))
    return scale


def _exponential_synapses(fit: Fit, dt: float, units: ArrayLike) -> None:
    """`units` of s16.15 in a synapse stand for a unit of its term in v'."""
    fit.words |= {SYNAPSE_TAUS[name]: encode(channel.receptor.tau * 1e3) for name, channel in fit.channels.items()}
    derived = derive(fit.words)
    for name, (port, side, receptor) in fit.channels.items():
        decay = derived[f"decay_{name}"] / FRACTION_ONE
        init = derived[f"init_{name}"] / FRACTION_ONE
        lost = -np.expm1(-dt / receptor.tau)
        charge = init / (1 - decay) * dt / receptor.tau
        decay_error = np.abs((1 - decay) / lost - 1)
        charge_error = np.abs(charge - 1)
        error = float(np.max(np.maximum(decay_error, charge_error)))
        if not error <= _WORST_TIME_CONSTANT:
            raise NotStandard(f"s16.15 would put the decay of '{receptor.state}' {error:.1%} off")
        if error > 1e-3:
            fit.notes.append((f"the decay of '{receptor.state}' is {error:.2%} off; a spike's charge is kept", error))
        gain = compact(np.asarray(np.abs(receptor.gain * receptor.jump) * units))
        fit.gains.append(gain)
        if port:
            scale = compact(np.asarray(SIGNS[side] * receptor.jump / (gain * init)))
            fit.readouts.setdefault(receptor.state, Readout(f"isyn_{name}", scale))


def _izhikevich(fit: Fit, membrane: Membrane, dt: float) -> None:
    """Matches the membrane to v' = 0.04 v^2 + 5 v + 140 - u + I, u' = a (b v - u), in mV and ms."""
    recovery = membrane.adaptation
    square = membrane.quadratic
    assert square is not None
    millivolts = 1e3 if np.allclose(square, 40e3) else 1.0
    if recovery is None or not (np.allclose(square, 40 * millivolts) and np.allclose(membrane.leak, -5e3)):
        raise NotStandard("its quadratic term is not Izhikevich's")
    if not np.allclose(membrane.threshold * millivolts * ONE, IZHIKEVICH_PEAK):
        raise NotStandard("it does not spike at 30 mV")
    if membrane.refractory_steps.any() or recovery.drive.any() or not (recovery.coupling * recovery.decay).all():
        raise NotStandard("its recovery is not Izhikevich's")
    slope = millivolts * 1e-3  # mV/ms in a unit of v'
    per_recovery = -recovery.coupling * slope
    knee = -5 / (2 * 0.04)  # where the neuron lingers, and the error of the square's coefficient matters
    step = encode(dt * 1e3)
    fit.words = {
        "a": encode(recovery.decay * 1e-3),
        "b": encode(recovery.sensitivity / recovery.decay * per_recovery / millivolts),
        "c": encode(membrane.reset * millivolts),
        "d": encode(recovery.jump * per_recovery),
        "i_offset": encode(membrane.drive * slope - 140 - (IZHIKEVICH_SQUARE / ONE - 0.04) * knee**2),
        "timestep": step,
        "next_h": step,
    }
    fit.readouts = {
        membrane.voltage: Readout("v", np.array(1 / (millivolts * ONE))),
        recovery.state: Readout("u", compact(np.asarray(1 / (per_recovery * ONE)))),
    }
    wanted = recovery.decay * dt * ONE
    nearest = np.rint(wanted).astype(np.int64)  # the core rounds a * dt down
    already_nearest = (fit.words["a"] * step >> FRACTION_BITS) == nearest
    rounded_up = -(-nearest * ONE // step)
    fit.words["a"] = np.where(already_nearest, fit.words["a"], rounded_up)
    error = float(np.max(np.abs(nearest / wanted - 1)))
    if not error <= _WORST_TIME_CONSTANT:
        raise NotStandard(f"s16.15 would put its recovery rate {error:.1%} off")
    fit.notes += [
        (f"the recovery rate is {error:.2%} off in s16.15; i_offset makes up for the rounding of 0.04", error),
        (
            f"sPyNNaker's midpoint step, 1.85 times as long after a spike, replaces the model's {membrane.method} "
            "(-O kernel=generated keeps it)",
            min(1.0, 100 * dt),
        ),
    ]
    if STANDARD[fit.name].conductance:
        _exponential_synapses(fit, dt, 1e-3 * (ONE << CONDUCTANCE_SHIFT))
        _reversal_potentials(fit, millivolts)
    elif fit.input_lag:
        _exponential_synapses(fit, dt, slope * ONE)
    else:  # a synapse so brief that all its charge arrives in one step
        fit.words |= {SYNAPSE_TAUS[name]: step // 11 for name in fit.channels}
        jump = derive(fit.words)["init_exc"] / FRACTION_ONE * step / ONE
        fit.gains = [compact(np.abs(c.receptor.jump * millivolts * ONE / jump)) for c in fit.channels.values()]
    fit.highest_shift = _IZHIKEVICH_HIGHEST_SHIFT
