"""The settings that make a circuit follow a cell: its potentials in counts, and how strong each weight must be.

A neuron's voltage is mapped linearly, so that it swings over as much of the calibrated range as its reversal
potentials, its constant current and its largest weight allow. A wide swing is what keeps mismatch and noise small.
"""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import reduce
from typing import NamedTuple

import numpy as np

from axonc.compiler.arrays import compact
from axonc.compiler.ir.evaluate import evaluate
from axonc.compiler.ir.expr import var
from axonc.compiler.ir.types import Array
from axonc.compiler.lowered import Calibration, Change, Readout
from axonc.compiler.passes.membrane_form import Adaptation
from axonc.targets.brainscales import hardware as hw
from axonc.targets.brainscales.format.circuit import (
    DIRECTIONS,
    INITIAL,
    NET_INPUT,
    REFERENCES,
    SETTINGS,
    response,
    weight_step,
)
from axonc.targets.brainscales.format.morphology import POINT
from axonc.targets.brainscales.hardware import Profile
from axonc.targets.brainscales.lower.cells import Cell, Input, refuse
from axonc.targets.brainscales.lower.compartments import Neuron
from axonc.targets.brainscales.lower.timing import MODEST_SWING, Clock, time_settings

_MARGIN = 20.0  # counts between the swing and the ends of the calibrated ranges
_LEAST_SWING = 8.0  # the vendor's calibration leaves thresholds this far apart
_LEAST_PULL = 5.0  # counts between a conductance's reference and its reversal potential

Feed = tuple[str, int]  # a port, and a sign of weight


@dataclass(frozen=True)
class Tuning:
    values: dict[str, Array]  # the settings and the initial state
    pulses: dict[Feed, Array]  # counts / us for a weight of 1. Times a weight, it is negative on the inhibitory input
    readouts: dict[str, Readout]
    changes: list[Change]
    saturating: list[str]  # the membranes whose saturation those changes list


class Load(NamedTuple):
    """What a cell's synapses ask of it."""

    peaks: Mapping[Feed, float]  # the size of the largest weight of each feed
    spare_synapses: int  # how many of the chip's synapses a weight may take, to keep the swing wide


@dataclass(frozen=True)
class _VoltageMap:
    """The model's voltage `v` is `v * scale + shift` counts."""

    scale: Array
    shift: Array
    grid: float  # the counts between two potentials that can be set

    def exact(self, voltage: Array) -> Array:
        return np.asarray(voltage * self.scale + self.shift)

    def rounded(self, voltage: Array) -> Array:
        return np.asarray(np.rint(self.exact(voltage) / self.grid) * self.grid)


@dataclass(frozen=True)
class _Needs:
    """What a cell asks of its circuit, in the chip's time but still in the model's unit of voltage."""

    cell: Cell
    times: dict[str, Array]  # the circuit's time constants
    changes: list[Change]  # that those make
    pace: Array  # from the model's rates per second to rates per microsecond
    drive: Array
    rest: Array
    reset: Array
    bottom: Array  # of the voltages that it works between
    top: Array
    unit_pulses: dict[Input, Array]  # of a weight of 1
    largest: dict[Input, Array]  # the pulse of the largest weight

    @property
    def constant_current(self) -> Array:
        leak_potential = np.clip(self.rest, self.bottom, (self.bottom + self.top) / 2)
        return np.asarray((self.drive - self.cell.leak * leak_potential) * self.pace)


def tune(neuron: Neuron, load: Load, clock: Clock, profile: Profile, calibrate: Calibration) -> Tuning:
    """A conductance couples real voltages, so all compartments of a neuron share one map to counts."""
    morphology = neuron.morphology
    needs = [_needs(cell, load, clock, profile, calibrate) for cell in neuron.cells]
    soma = needs[morphology.soma]
    if morphology == POINT and _never_fires(soma.cell, soma.bottom, soma.largest, profile, calibrate):
        note = "a trial run stays far below its threshold, so the comparator is switched off to resolve its inputs"
        passive = replace(soma.cell, threshold=np.array(np.inf), notes=(*soma.cell.notes, note))
        return tune(Neuron(POINT, (passive,)), load, clock, profile, calibrate)

    # Map the working range to counts. Then a small shift meets the soma's rest exactly, if only its leak sets that.
    bottom = reduce(np.minimum, [own.bottom for own in needs])
    top = reduce(np.maximum, [own.top for own in needs])
    scales = []
    for own in needs:
        per_synapse = {entry: pulse / load.spare_synapses for entry, pulse in own.largest.items()}
        scales.append(_scale(own.cell, bottom, top, own.constant_current, per_synapse, profile))
    scale = reduce(np.minimum, scales)
    counts = _VoltageMap(scale, _floor(profile) - bottom * scale, profile.potential_step)
    counts = replace(counts, shift=counts.shift + _resting(soma, counts, profile) - counts.exact(soma.rest))

    whole = Tuning(dict(morphology.values), {}, {}, [], [])
    for number, own in enumerate(needs):
        part = _settings(own, counts, profile)
        whole.values.update({morphology.name(name, number): value for name, value in part.values.items()})
        whole.pulses.update(part.pulses)
        for state, readout in part.readouts.items():
            whole.readouts[state] = replace(readout, state=morphology.name(readout.state, number))
        whole.changes.extend(change for change in part.changes if change not in whole.changes)
        whole.saturating.extend(morphology.name(name, number) for name in part.saturating)
    return whole


def _needs(cell: Cell, load: Load, clock: Clock, profile: Profile, calibrate: Calibration) -> _Needs:
    own_times, changes = time_settings(cell, clock, profile)
    times = {name: np.array(value) for name, value in SETTINGS.items()} | own_times
    # A slowed leak slows all that acts against it.
    pace = np.where(cell.leak > 0, 1 / times["tau_m"] / cell.leak, 1 / clock.per_second)
    start = cell.population.values[cell.voltage].astype(float)
    reset = np.where(np.isfinite(cell.threshold), cell.reset, start)
    drive = cell.drive
    if cell.adaptation:
        drive = drive + cell.adaptation.coupling * _settled(cell.adaptation, reset)
    rest = np.where(cell.leak > 0, drive / cell.leak, start if cell.has_plateau else reset)
    bottom, top = _working_range(cell, rest, calibrate)
    unit_pulses = {entry: _pulse(entry, times, cell, clock, pace) for entry in cell.inputs}
    largest = {entry: np.abs(pulse) * load.peaks.get(entry.feed, 0) for entry, pulse in unit_pulses.items()}
    return _Needs(cell, times, changes, pace, drive, rest, reset, bottom, top, unit_pulses, largest)


def _resting(needs: _Needs, counts: _VoltageMap, profile: Profile) -> Array:
    """In counts. A leak potential is rounded, but beyond its range a constant current makes up the rest exactly."""
    rounded = counts.rounded(needs.rest)
    leak_reaches = (rounded >= profile.v_leak[0]) & (rounded <= profile.v_leak[1])
    return np.where(leak_reaches, rounded, counts.exact(needs.rest))


def _settings(needs: _Needs, counts: _VoltageMap, profile: Profile) -> Tuning:
    """Those of one circuit."""
    cell = needs.cell
    population = cell.population
    start = population.values[cell.voltage].astype(float)
    resting = _resting(needs, counts, profile)
    values = {name: np.array(value) for name, value in INITIAL.items()} | needs.times
    values["capacitance"] = cell.capacitance
    values["v_leak"] = np.clip(resting, *profile.v_leak)
    beyond_the_leak = 1 / values["tau_m"] * (resting - values["v_leak"])
    values["bias"] = np.where(cell.leak > 0, beyond_the_leak, needs.drive * needs.pace * counts.scale)
    starts_at_rest = np.isclose(start, needs.rest, rtol=1e-12, atol=0)
    values["v"] = np.where(starts_at_rest, resting, counts.exact(start))
    values["v_threshold"] = counts.rounded(cell.threshold) + cell.strict * profile.potential_step
    values["v_reset"] = np.clip(counts.rounded(needs.reset), *profile.v_reset)
    volts_per_count = compact(np.asarray(1 / counts.scale))
    volts_at_zero = compact(np.asarray(-counts.shift / counts.scale))
    readouts = {cell.voltage: Readout("v", volts_per_count, volts_at_zero)}

    _set_exponential(cell, counts, values)
    readouts |= _set_adaptation(cell, counts, needs.reset, needs.pace, values)
    pulses = _set_inputs(cell, counts, needs.unit_pulses, profile, values)
    readouts |= _synaptic_states(cell, pulses, values)
    # The same current moves a smaller capacitor further.
    pulses = {feed: pulse * (cell.capacitance / hw.CAPACITANCES[-1]) for feed, pulse in pulses.items()}

    swing = (needs.top - needs.bottom) * counts.scale
    exact = {"v_threshold": counts.exact(cell.threshold), "v_reset": counts.exact(needs.reset)}
    errors = [np.nan_to_num(np.abs(values[name] - wanted) / swing).max() for name, wanted in exact.items()]
    message = (
        f"'{cell.voltage}' swings over {swing.min():.0f} counts, with potentials rounded to {profile.potential_step:g}"
    )
    # With a threshold, no scale is chosen to keep inhibition in range. Without one, the range is a trial run's.
    saturating = []
    if np.isfinite(cell.threshold).all():
        saturating.append("v")
        lowest = np.max(profile.membrane[0] * volts_per_count + volts_at_zero)
        message += f", and saturates below {lowest:.3g} {population.model.states[cell.voltage].unit}".rstrip()
    changes = [*needs.changes, Change(population.name, message, float(max(errors)), population.span)]
    for note in (*cell.notes, *_caveats(cell, values, resting)):
        changes.append(Change(population.name, note, span=population.span))
    return Tuning(values, pulses, readouts, changes, saturating)


def _settled(adaptation: Adaptation, voltage: Array) -> Array:
    """Where the adaptation variable comes to rest if the voltage is held."""
    return np.asarray((adaptation.drive + adaptation.sensitivity * voltage) / adaptation.decay)


def _set_exponential(cell: Cell, counts: _VoltageMap, values: dict[str, Array]) -> None:
    term = cell.exponential
    if term is None:
        return
    # The circuit's term has no gain of its own, so the knee moves to make up for that.
    knee = term.knee - term.slope * np.log(term.gain / (cell.leak * term.slope))
    values["slope"] = np.where(term.gain > 0, term.slope * counts.scale, 0)
    values["knee"] = np.where(term.gain > 0, counts.rounded(knee), 0)


def _set_adaptation(
    cell: Cell, counts: _VoltageMap, reset: Array, pace: Array, values: dict[str, Array]
) -> dict[str, Readout]:
    """The circuit's `w` is 0 where the model's variable settles at the reset potential. Returns how to read it back."""
    adaptation = cell.adaptation
    if adaptation is None:
        return {}
    settled = _settled(adaptation, reset)
    per_unit = -adaptation.coupling * pace * counts.scale
    values["v_adapt"] = counts.exact(reset)
    values["a"] = adaptation.sensitivity / adaptation.decay * per_unit / counts.scale
    values["b"] = adaptation.jump * per_unit
    values["w"] = (cell.population.values[adaptation.state] - settled) * per_unit
    if not per_unit.all():
        return {}
    return {adaptation.state: Readout("w", np.asarray(1 / per_unit), settled)}


def _set_inputs(
    cell: Cell, counts: _VoltageMap, unit_pulses: Mapping[Input, Array], profile: Profile, values: dict[str, Array]
) -> dict[Feed, Array]:
    """Sets the reversal potentials. Returns the pulse of a weight of 1, in counts per microsecond."""
    pulses = {entry.feed: np.asarray(unit_pulses[entry] * counts.scale) for entry in cell.inputs}
    for side, inputs in enumerate(cell.sides):
        for entry in inputs:
            if entry.reversal is None:
                continue
            reversal = np.clip(counts.rounded(entry.reversal), *profile.reversal)
            values[f"e_{hw.SIGNS[side]}"] = reversal
            pull = reversal - REFERENCES[side]
            if (pull * DIRECTIONS[side] < _LEAST_PULL).any():
                reason = f"the reversal potential of '{entry.state}' is not {hw.SIGN_NAMES[side]} enough"
                refuse(cell.population, reason)
            pulses[entry.feed] = unit_pulses[entry] * pull
    return pulses


def _floor(profile: Profile) -> float:
    return max(profile.v_leak[0], profile.v_reset[0]) + _MARGIN


def _working_range(cell: Cell, rest: Array, calibrate: Calibration) -> tuple[Array, Array]:
    """From the reset, or a rest not far below it, to the threshold. Without a threshold, what a trial run reaches."""
    if cell.has_plateau:
        return np.minimum(rest, cell.threshold), np.maximum(cell.reset, cell.threshold)
    bottom = np.clip(rest, 2 * cell.reset - cell.threshold, cell.reset)
    top = cell.threshold
    if np.isfinite(top).all():
        return bottom, top
    low, high = calibrate()[cell.population.name].ranges[cell.voltage]
    lowest = np.minimum(rest, low)
    highest = np.where(high > lowest, high, lowest + 1)
    return np.where(np.isfinite(top), bottom, lowest), np.where(np.isfinite(top), top, highest)


def _never_fires(
    cell: Cell, bottom: Array, peaks: Mapping[Input, Array], profile: Profile, calibrate: Calibration
) -> bool:
    """A threshold that is set out of reach on purpose would leave the weights finer than the lowest gain."""
    span = cell.threshold - bottom
    if cell.exponential or not np.isfinite(span).all():
        return False
    # Each weight as a share of the way to the threshold. A conductance acts across the gap to its reversal potential.
    shares = []
    for entry, peak in peaks.items():
        driving_force = 1 if entry.reversal is None else np.abs(entry.reversal - bottom)
        shares.append((peak * driving_force / span).max())
    widest_swing = profile.v_threshold[1] - _floor(profile)
    largest_pulse = max(shares, default=0) * widest_swing
    finest = weight_step(profile, hw.INPUT_GAIN[0], hw.DAC_BIAS[0]) * hw.MAX_WEIGHT
    if not 0 < largest_pulse < finest:
        return False
    _, highest = calibrate()[cell.population.name].ranges[cell.voltage]
    return bool(np.all(highest < bottom + span / 2))


def _pulse(entry: Input, times: Mapping[str, Array], cell: Cell, clock: Clock, pace: Array) -> Array:
    """The v' per microsecond (or the conductance) that a weight of 1 must start, to deliver the model's charge."""
    side = next(sign for sign, inputs in zip(hw.SIGNS, cell.sides, strict=True) if entry in inputs)
    tau = times[f"tau_{side}"]
    step = clock.step
    if not entry.sampled:
        return np.asarray(entry.strength * pace * entry.tau * clock.per_second / tau)
    # A jump is met at the pulse's peak. Any other input brings in its first step what the model's does.
    lead = times[f"lead_{side}"]
    is_sampled_at_peak = (lead > 0) & (lead < step)
    share = np.where(is_sampled_at_peak, 1, -np.expm1(-step / tau))
    known = {"time": np.where(lead > 0, lead, step), "tau": tau, "tau_m": times["tau_m"]}
    moved = evaluate(response(var("time"), var("tau"), var("tau_m")), known)
    return np.asarray(entry.strength * share / moved)


def _scale(cell: Cell, bottom: Array, top: Array, push: Array, peaks: Mapping[Input, Array], profile: Profile) -> Array:
    """Counts for each unit of the model's voltage."""
    floor = _floor(profile)
    span = top - bottom
    limits = {
        "the profile's range of thresholds": (profile.v_threshold[1] - _MARGIN - floor) / span,
        "the profile's range of reset potentials": 2 * (profile.v_reset[1] - floor) / span,
        "its constant current": np.where(push > 0, profile.bias[1], -profile.bias[0]) / np.abs(push),
    }
    if cell.has_plateau:
        limits["its plateau"] = (profile.v_reset[1] - floor) / (cell.reset - bottom)
    strongest = weight_step(profile, hw.INPUT_GAIN[-1], hw.DAC_BIAS[-1]) * hw.MAX_WEIGHT
    for entry, peak in peaks.items():
        if entry.reversal is None:
            limits[f"weights {entry.port}{entry.sign}"] = np.maximum(strongest / peak.max(), MODEST_SWING / span)
        else:
            room = np.where(entry.reversal > bottom, profile.reversal[1] - floor, floor - profile.reversal[0])
            limits[f"the reversal potential of '{entry.state}'"] = room / np.abs(entry.reversal - bottom)
    scale = np.array(np.inf)
    for cause, limit in limits.items():
        swing = np.min(np.nan_to_num(limit, nan=np.inf) * span)
        if swing < _LEAST_SWING:
            refuse(
                cell.population,
                f"{cause} leaves a swing of {max(swing, 0):.2g} counts to the threshold; it needs {_LEAST_SWING:g}",
                "move the threshold further from the reset potential; for a strong current, lower -O speedup",
            )
        scale = np.fmin(scale, limit)
    whole = np.floor(scale * span + 1e-9) / span
    return compact(np.asarray(whole))


def _synaptic_states(cell: Cell, pulses: Mapping[Feed, Array], values: dict[str, Array]) -> dict[str, Readout]:
    """Sets the initial currents. A state can be read back if no other shares its input of the circuit."""
    readouts = {}
    input_of_state = {entry.state: entry for entry in cell.inputs if entry.state}
    states_on_side = [{entry.state for entry in inputs} for inputs in cell.sides]
    for state, entry in input_of_state.items():
        sides = [side for side, states in enumerate(states_on_side) if state in states]
        sign = hw.SIGNS[sides[0]]
        left_at_sample = np.exp(-values[f"lead_{sign}"] / values[f"tau_{sign}"])
        per_unit = np.where(entry.jump != 0, pulses[entry.feed] * left_at_sample / entry.jump, 0)
        start = (cell.population.values[state] - entry.resting) * per_unit
        has_both_signs = len(sides) == len(hw.SIGNS)
        for side in sides:
            share = start * DIRECTIONS[side]
            if has_both_signs:
                share = np.maximum(share, 0)
            values[hw.SIGNS[side]] = values[hw.SIGNS[side]] + share

        is_alone = all(states_on_side[side] == {state} for side in sides)
        if per_unit.all() and is_alone:
            name = NET_INPUT if has_both_signs else hw.SIGNS[sides[0]]
            direction = DIRECTIONS[sides[0]]
            readouts[state] = Readout(name, np.asarray(direction / per_unit), np.asarray(entry.resting))
    return readouts


def _caveats(cell: Cell, values: Mapping[str, Array], resting: Array) -> list[str]:
    caveats = []
    if not cell.leak.all():
        caveats.append("its leak is switched off; a real circuit then drifts")
    if (values["v"] != resting).any() or values["exc"].any() or values["inh"].any():
        caveats.append("the emulator starts from the model's initial state; a real circuit starts at rest")
    return caveats
