"""sPyNNaker's standard neurons, as the core runs them: the words it is given, what it derives, and its step.

A step here ends where sPyNNaker records, after the next ring slot has been added to the synapses. So a row's delay of
k + 1 onto an exponential synapse is a delay of k in the IR, which is `input_lag`.
"""

from collections.abc import Mapping
from functools import cache, lru_cache, reduce
from operator import add, or_

import numpy as np

from axonc.compiler.arrays import compact
from axonc.compiler.ir.expr import Expr, const, maximum, minimum, select, var
from axonc.compiler.ir.limits import WRAPPED, marked, unmarked
from axonc.compiler.ir.model import Model, Port, Variable
from axonc.compiler.ir.types import I32, I64, U32, Array
from axonc.targets.spinnaker.format.catalogue import CHANNELS, REVERSALS, STANDARD, SYNAPSE_TAUS, Standard
from axonc.targets.spinnaker.format.s1615 import (
    FRACTION_BITS,
    FRACTION_ONE,
    ONE,
    decay_fraction,
    decayed,
    divide,
    times,
)

RING_PORT = Port(I32, split=True)
SATURATIONS = "$saturations"  # a state: the steps in which one of the neuron's ring cells overflowed
CONDUCTANCE_SHIFT = 10  # conductances are kept this much finer than other values
IZHIKEVICH_PEAK = 30 * ONE  # 30 mV
IZHIKEVICH_SQUARE = 1311  # the nearest raw value to 0.04, the coefficient of v squared
FRACTION_PREFIXES = ("decay_", "init_")  # constants with these names are u0.32, and not s16.15
_AFTER_SPIKE = 60_620  # Izhikevich's step is 1.85 times as long after a spike
_CELL_LIMIT = 0xFFFF  # a ring cell is an unsigned half-word


def derive(words: Mapping[str, Array]) -> dict[str, Array]:
    """The constants that a core computes from its words when it starts, beside the words themselves."""
    dt = words["timestep"]
    derived = dict(words)
    if "tau_m" in words:
        derived["resistance"] = divide(words["tau_m"], words["cm"])
        derived["retained"] = decay_fraction(dt, words["tau_m"]) >> (32 - FRACTION_BITS)  # from u0.32 to s16.15
        derived["refractory_steps"] = (divide(words["tau_refrac"], dt) + ONE - 1) >> FRACTION_BITS  # rounded up
        derived["per_step"] = divide(ONE, dt)
    if "tau_ca2" in words:
        derived["retained_ca2"] = decay_fraction(dt, words["tau_ca2"]) >> (32 - FRACTION_BITS)
    largest_fraction = FRACTION_ONE - 1
    for receptor, tau in SYNAPSE_TAUS.items():
        if tau in words:
            decay = decay_fraction(dt, words[tau])
            # An input is scaled by (tau / dt) * (1 - decay), its mean over the step in which it arrives.
            mean = divide(words[tau], dt) * (largest_fraction - decay) >> FRACTION_BITS
            derived[f"decay_{receptor}"] = decay
            derived[f"init_{receptor}"] = mean & largest_fraction
            derived[f"slope_{receptor}"] = divide(dt, np.asarray(words[tau], np.int64) ** 2 >> FRACTION_BITS)
    return derived


def instantiate(
    name: str, input_lag: int, words: Mapping[str, Array], shifts: tuple[int, ...]
) -> tuple[Model, dict[str, Array]]:
    """The model, and the values of its parameters and states."""
    model = _model(name, input_lag)
    known = {f"isyn_{receptor}": np.array(0) for receptor in STANDARD[name].receptors} | derive(words)
    for receptor, shift in zip(STANDARD[name].receptors, shifts, strict=True):
        known[f"shift_{receptor}"] = np.array(shift)
    known[SATURATIONS] = np.array(0)
    variables = {**model.params, **model.states}
    return model, {key: compact(np.asarray(known[key]).astype(kind.type.dtype)) for key, kind in variables.items()}


def standard_input_lag(model: Model) -> int | None:
    """The input lag with which this model is one of the standard recurrences, or None if it is not one."""
    if model.name not in STANDARD:
        return None
    for input_lag in (0, 1):
        standard = _model(model.name, input_lag)
        if _recurrence(model) == _recurrence(standard):
            return input_lag
    return None


@lru_cache(maxsize=256)
def _recurrence(model: Model) -> object:
    """What a model computes. Marks of its limits are no part of that, and a stored model may lack them."""
    plain = model.rewritten(lambda expr: unmarked([expr])[0])
    return plain.step, plain.spike, plain.reset


def ring_cells(port: str, limit: int) -> tuple[list[Expr], Expr]:
    """A port's two unsigned, saturating cells in this step, and whether either overflowed."""
    positive, negative = RING_PORT.channels(port)
    sums = {positive.value: positive, negative.value: -negative}
    cells = [marked(minimum(total, limit), total > limit, name) for name, total in sums.items()]
    return cells, maximum(positive, -negative) > limit


def counted(overflowed: Expr) -> Expr:
    """The next value of the `SATURATIONS` state."""
    return var(SATURATIONS, I32) + select(overflowed, const(1, I32), 0)


class _Names(dict[str, Expr]):
    """Declares each variable as it is first used."""

    def __missing__(self, name: str) -> Expr:
        self[name] = var(name, U32 if name.startswith(FRACTION_PREFIXES) else I32)
        return self[name]


@cache
def _model(name: str, input_lag: int) -> Model:
    standard = STANDARD[name]
    x = _Names()
    ports = dict.fromkeys((CHANNELS[receptor][0] for receptor in standard.receptors), RING_PORT)
    rings = {port: ring_cells(port, _CELL_LIMIT) for port in ports}
    step = {SATURATIONS: counted(reduce(or_, (overflowed for _, overflowed in rings.values())))}
    currents = []
    for receptor in standard.receptors:
        port, side = CHANNELS[receptor]
        cell = rings[port][0][side]
        shift = x[f"shift_{receptor}"]
        loses_bits = ((cell << shift) >> shift).ne(cell)
        arriving = marked(cell << shift, loses_bits, RING_PORT.channels(port)[side].value, WRAPPED)
        value, updates = _synapse(x, standard, receptor, arriving, input_lag)
        step |= updates
        if standard.conductance:
            conductance = value >> CONDUCTANCE_SHIFT
            value = times(-conductance if side else conductance, x[REVERSALS[receptor]] - x["v"])
        currents.append(value)
    *excitation, inhibition = currents
    current = reduce(add, excitation) - inhibition + x["i_offset"]
    adaptation = {}
    if standard.calcium:
        step["i_ca2"] = times(x["i_ca2"], x["retained_ca2"])
        current -= step["i_ca2"]
        adaptation["i_ca2"] = x["i_ca2"] + x["i_alpha"]
    membrane = _izhikevich if standard.membrane == "izhikevich" else _leaky
    advanced, spike, reset = membrane(x, current)
    states = {key: Variable(I32) for key in (*advanced, *step)}
    params = {key: Variable(value.type) for key, value in x.items() if key not in states}
    # The step reads only what is derived from some words, but the emitter needs the words themselves.
    params |= {word: Variable(I32) for word in standard.fields if word not in x}
    return Model(name, params, states, ports, step=advanced | step, spike=spike, reset=reset | adaptation)


def _synapse(
    x: _Names, standard: Standard, receptor: str, arriving: Expr, input_lag: int
) -> tuple[Expr, dict[str, Expr]]:
    """What the membrane gets from one receptor in this step, and the receptor's next state."""
    if standard.synapse == "delta":
        return times(arriving, x["per_step"]), {}
    if standard.synapse == "alpha":
        return _alpha_synapse(x, receptor, arriving)
    state = f"isyn_{receptor}"
    held = x[state]
    added = decayed(arriving, x[f"init_{receptor}"])
    decay = x[f"decay_{receptor}"]
    if input_lag:  # what arrives now reaches the membrane in the next step
        return held, {state: _added(decayed(held, decay), added, state)}
    current = _added(held, added, state)
    return current, {state: decayed(current, decay)}


def _added(held: Expr, arrived: Expr, state: str) -> Expr:
    """What arrives is never negative, so a sum that falls has wrapped."""
    total = held + arrived
    return marked(total, total < held, state, WRAPPED)


def _alpha_synapse(x: _Names, receptor: str, arriving: Expr) -> tuple[Expr, dict[str, Expr]]:
    """The current is a ramp times an envelope. An input adds 1 to the envelope, and gives the ramp its slope."""
    ramp, envelope, latest = (x[name] for name in (f"{receptor}_response", f"{receptor}_exp_response", f"q_{receptor}"))
    decay = x[f"decay_{receptor}"]
    slope = x[f"slope_{receptor}"]
    has_input = arriving > 0
    raised = decayed(envelope, decay) + ONE
    older_share = ONE - (const(ONE << FRACTION_BITS, I64) // raised.to(I64)).to(I32)
    new_ramp = select(has_input, times(ramp + times(arriving, slope), older_share), ramp)
    new_envelope = select(has_input, raised, envelope)
    new_latest = select(has_input, arriving, latest)
    current = times(new_ramp, new_envelope)
    updates = {
        f"isyn_{receptor}": current,  # a core records it, and does not keep it
        ramp.value: new_ramp + times(new_latest, slope),
        envelope.value: decayed(new_envelope, decay),
        latest.value: new_latest,
    }
    return current, updates


def _leaky(x: _Names, current: Expr) -> tuple[dict[str, Expr], Expr, dict[str, Expr]]:
    """The step, spike condition and reset of a leaky integrate-and-fire membrane, integrated exactly."""
    v = x["v"]
    timer = x["refract_timer"]
    settled = times(current, x["resistance"]) + x["v_rest"]
    step = {
        "v": select(timer > 0, v, settled - times(x["retained"], settled - v)),
        "refract_timer": select(timer > 0, timer - 1, timer),
    }
    return step, v >= x["v_thresh"], {"v": x["v_reset"], "refract_timer": x["refractory_steps"]}


def _izhikevich(x: _Names, current: Expr) -> tuple[dict[str, Expr], Expr, dict[str, Expr]]:
    """The step, spike condition and reset of Izhikevich's membrane, by the midpoint method with step h."""
    v, u, h, a, b = (x[name] for name in ("v", "u", "next_h", "a", "b"))

    def nonlinear(voltage: Expr) -> Expr:
        return times(times(voltage, IZHIKEVICH_SQUARE) + 5 * ONE, voltage)

    drive = current + 140 * ONE - u
    midpoint = v + (times(h, drive + nonlinear(v)) >> 1)
    recovery = times(times(h, a), times(b, v) - u) >> 1
    step = {
        "v": v + times(h, drive - recovery + nonlinear(midpoint)),
        "u": u + times(times(a, h), times(b, midpoint) - u - recovery),
        "next_h": x["timestep"],
    }
    return step, v >= IZHIKEVICH_PEAK, {"v": x["c"], "u": u + x["d"], "next_h": times(x["timestep"], _AFTER_SPIKE)}
