"""What a neuron circuit computes, as a model whose parameters are the chip's own settings.

    v' = (v_leak - v + slope exp((v - knee) / slope)) / tau_m + bias - w + exc - inh
    w' = (a (v - v_adapt) - w) / tau_w

Currents are in counts per microsecond. A conductance acts like a current at its reference potential, and falls to
nothing at its reversal potential.

Each compartment of a structured neuron has these equations, and `(v_hub - v) / tau_icc` besides. Its hub loses the same
current, so that term is scaled by the ratio of their capacitances. A dendrite's threshold sends no event: it holds the
dendrite at its reset potential, which is a plateau if that is high. The last `holdoff` of that time it is free again.

The chip's time is continuous, and an event takes less than a step. The model samples it once a step, so it must say
when within the step an event arrives. An input's `lead` is the time from then to the sample. With a lead of 0, the
event moves the membrane only in the next step, as a model's synaptic current does.
"""

from collections.abc import Mapping
from functools import cache
from typing import NamedTuple

import numpy as np

from axonc.compiler.arrays import compact
from axonc.compiler.diagnostics import Span
from axonc.compiler.ir.expr import Expr, const, maximum, minimum, rint, select, sqrt, substitute, var
from axonc.compiler.ir.limits import marked, saturated
from axonc.compiler.ir.model import DEFAULT_PORT, DT, RANDOM_PARAMS, Dynamics, Hold, Model, Port, Variable, random_bits
from axonc.compiler.ir.network import Population
from axonc.compiler.ir.random import uniform
from axonc.compiler.ir.routines import exp, normal_quantile
from axonc.compiler.ir.types import F64, I32, Array
from axonc.targets.brainscales import hardware as hw
from axonc.targets.brainscales.format.morphology import NO_HUB, POINT, Morphology
from axonc.targets.brainscales.hardware import Profile

# One circuit's settings, and their values where a term is off. A time constant of infinity switches its term off, a
# slope of 0 the exponential, and an infinite threshold the comparator. An infinite reversal potential gives a current.
SETTINGS = {
    "v_leak": 80.0, "v_reset": 70.0, "v_threshold": np.inf, "tau_m": np.inf, "bias": 0.0,
    "tau_exc": 10.0, "tau_inh": 10.0, "e_exc": np.inf, "e_inh": -np.inf,
    "tau_w": np.inf, "a": 0.0, "b": 0.0, "v_adapt": 0.0, "slope": 0.0, "knee": 0.0,
    "refractory_count": 10.0, "refractory_slow": 0.0, "lead_exc": 0.0, "lead_inh": 0.0,
    "tau_icc": np.inf, "capacitance": 63.0, "holdoff": 0.0,
}  # fmt: skip
INITIAL = {"v": 80.0, "exc": 0.0, "inh": 0.0, "w": 0.0}
CHIP_SETTINGS = ("speedup", "gain_exc", "gain_inh", "dac_bias", "fast_clock", "slow_clock")
INPUT_SETTINGS = ("tau_exc", "tau_inh", "e_exc", "e_inh")  # which joined circuits must share
REFERENCES = (70.0, 160.0)  # of the excitatory and the inhibitory conductance
DIRECTIONS = (1, -1)  # in which the excitatory and the inhibitory input move the membrane
NET_INPUT = "net"  # a state that is exc - inh
ANALOG_WEIGHT_UNIT = 256  # mismatched weights are integers in this fraction of a step
_STEPS_LEFT = "left"  # a state of a dendrite with a threshold: what remains of its refractory time
_CLAMP = "clamp"
_PORT = Port(I32, split=True)
_PER_SECOND = hw.MICROSECONDS_PER_SECOND / var("speedup")  # microseconds of the chip in a second of the model
_LARGEST_POWER = 40.0  # keeps a sharp exponential finite
_ALIKE = 1e-6  # two decays that differ by less than this are taken as equal


class Features(NamedTuple):
    """The optional terms that one compartment of a population uses. Its model leaves out the others."""

    conductances: tuple[bool, ...]  # whether the excitatory and the inhibitory input have a reversal potential
    leads: tuple[bool, ...]  # whether the events of each arrive before the step's sample
    adaptation: bool
    exponential: bool
    plateau: bool  # it is a dendrite with a threshold


def weight_step(profile: Profile, gain: int | Array, dac_bias: int | Array) -> Array:
    """Counts per microsecond at the start of a pulse of weight 1."""
    return np.asarray(profile.weight_step / (hw.DEFAULT_INPUT_GAIN * hw.DEFAULT_DAC_BIAS) * gain * dac_bias)


def circuits(
    name: str, shape: tuple[int, ...], values: Mapping[str, Array], profile: Profile, span: Span | None = None
) -> Population:
    """`values` has each compartment's settings and initial state. With the random keys, the membranes are noisy."""
    morphology = Morphology.of(values)
    features = []
    all_values = dict(values)
    for number in morphology.compartments:
        own = {name: values[morphology.name(name, number)] for name in (*SETTINGS, *INITIAL)}
        features.append(_features(own, is_soma=number == morphology.soma))
        all_values[morphology.name(NET_INPUT, number)] = own["exc"] - own["inh"]
        all_values |= {morphology.name(state, number): np.array(0) for state in (_STEPS_LEFT, _CLAMP)}
    analog = RANDOM_PARAMS.keys() <= values.keys()
    model = _model(morphology, tuple(features), analog, profile)
    variables = {**model.params, **model.states}
    typed = {key: compact(np.asarray(all_values[key], variable.type.dtype)) for key, variable in variables.items()}
    return Population(name, shape, model, typed, span=span)


def _features(values: Mapping[str, Array], *, is_soma: bool) -> Features:
    return Features(
        conductances=tuple(bool(np.isfinite(values[f"e_{sign}"]).any()) for sign in hw.SIGNS),
        leads=tuple(bool(values[f"lead_{sign}"].any()) for sign in hw.SIGNS),
        adaptation=bool(np.isfinite(values["tau_w"]).any()),
        exponential=bool(values["slope"].any()),
        plateau=not is_soma and bool(np.isfinite(values["v_threshold"]).any()),
    )


@cache
def _model(morphology: Morphology, features: tuple[Features, ...], analog: bool, profile: Profile) -> Model:
    """With `analog`, the membranes are noisy and saturate, and weights come in fractions of a step."""
    params = dict.fromkeys((*CHIP_SETTINGS, *morphology.values), Variable())
    if analog:
        params.update(RANDOM_PARAMS)
    states: dict[str, Variable] = {}
    ports = {}
    rates: dict[str, Expr] = {}
    step: dict[str, Expr] = {}
    for number, own in enumerate(features):
        own_rates, own_step = _compartment(morphology, number, own, analog, profile)
        rates |= own_rates
        step |= own_step
        params |= {morphology.name(name, number): Variable() for name in SETTINGS}
        states |= {name: Variable(value.type) for name, value in (own_rates | own_step).items()}
        ports[morphology.name(DEFAULT_PORT, number)] = _PORT
    for number, own in enumerate(features):
        if own.plateau:
            _add_clamp(morphology, number, rates, step)
            states[morphology.name(_CLAMP, number)] = Variable()

    reset = {"v": var("v_reset")}
    if features[morphology.soma].adaptation:
        reset["w"] = var("w") + var("b")
    return Model(
        "brainscales_circuit",
        params,
        states,
        ports,
        Dynamics({state: rate * _PER_SECOND for state, rate in rates.items()}),
        step,
        spike=var("v") >= var("v_threshold"),
        reset=reset,
        hold=Hold(("v",), _in_steps(_refractory_time())),
    )


def _compartment(
    morphology: Morphology, number: int, features: Features, analog: bool, profile: Profile
) -> tuple[dict[str, Expr], dict[str, Expr]]:
    """The rates of its states, per microsecond, and their assignments. They are written as a soma's, and renamed."""
    rates = _rates(features)
    step = _arrivals(features, analog, profile, scales_with_capacitance=morphology != POINT)
    limit = morphology.name("v", number)
    if analog:
        # Each step's noise makes up for what the leak takes, so the spread of v stays as the profile gives it.
        spread = profile.spreads.membrane_noise * sqrt(1 - exp(-2 * DT * _PER_SECOND / var("tau_m")))
        noise = spread * normal_quantile(uniform(random_bits(number)))
        step["v"] = saturated(step.get("v", var("v")) + noise, *profile.membrane, limit)
    else:  # the ideal membrane goes on, and only notes where a real one would saturate
        v = step.get("v", var("v"))
        lowest, highest = profile.membrane
        step["v"] = marked(v, (v < lowest) | (v > highest), limit)
    if features.plateau:
        step |= _plateau(step.get("v", var("v")))

    bindings = {name: var(morphology.name(name, number)) for name in (*SETTINGS, *INITIAL)}
    bindings[_STEPS_LEFT] = var(morphology.name(_STEPS_LEFT, number), I32)
    channels = _PORT.channels(morphology.name(DEFAULT_PORT, number))
    bindings |= {plain.value: own for plain, own in zip(_PORT.channels(DEFAULT_PORT), channels, strict=True)}

    def renamed(equations: Mapping[str, Expr]) -> dict[str, Expr]:
        return {morphology.name(state, number): substitute(value, bindings) for state, value in equations.items()}

    own_rates = renamed(rates)
    own_rates[morphology.name("v", number)] += _coupling(morphology, number)
    return own_rates, renamed(step)


def _rates(features: Features) -> dict[str, Expr]:
    # The comparator fires before the exponential can carry v further, however long the step is.
    v = minimum(var("v"), var("v_threshold")) if features.exponential else var("v")
    v_rate = _leak_current(v, features.exponential) + var("bias")
    rates = {}
    for side, sign in enumerate(hw.SIGNS):
        v_rate += _synaptic_current(v, side, features.conductances[side])
        rates[sign] = -var(sign) / var(f"tau_{sign}")
    if features.adaptation:
        v_rate -= var("w")
        rates["w"] = (var("a") * (v - var("v_adapt")) - var("w")) / var("tau_w")
    return rates | {"v": v_rate}


def _arrivals(features: Features, analog: bool, profile: Profile, *, scales_with_capacitance: bool) -> dict[str, Expr]:
    """What a step's events do."""
    step: dict[str, Expr] = {}
    weight_unit = ANALOG_WEIGHT_UNIT if analog else 1
    for side, arriving in enumerate(_PORT.channels(DEFAULT_PORT)):
        sign = hw.SIGNS[side]
        unit = DIRECTIONS[side] * float(weight_step(profile, 1, 1)) / weight_unit
        pulse = var(f"gain_{sign}") * var("dac_bias") * unit
        if scales_with_capacitance:
            pulse *= hw.CAPACITANCES[-1] / var("capacitance")
        if features.leads[side]:
            lead = var(f"lead_{sign}")
            tau = var(f"tau_{sign}")
            moved = DIRECTIONS[side] * response(lead, tau, var("tau_m"))
            step["v"] = step.get("v", var("v")) + arriving.to(F64) * (pulse * moved)
            pulse *= exp(-lead / tau)
        step[sign] = var(sign) + arriving.to(F64) * pulse
    return step | {NET_INPUT: step["exc"] - step["inh"]}


def _coupling(morphology: Morphology, number: int) -> Expr:
    """What a compartment's voltage gains over the shared line."""

    def of(compartment: int, variable: str) -> Expr:
        return var(morphology.name(variable, compartment))

    total = const(0.0)
    for other, hub in enumerate(morphology.hubs):
        if other == number and hub != NO_HUB:
            total += (of(hub, "v") - of(number, "v")) / of(number, "tau_icc")
        elif hub == number:
            tau = of(other, "tau_icc") * of(number, "capacitance") / of(other, "capacitance")
            total += (of(other, "v") - of(number, "v")) / tau
    return total


def _plateau(v: Expr) -> dict[str, Expr]:
    """A dendrite's threshold and refractory counter, given its new voltage."""
    left = var(_STEPS_LEFT, I32)
    crosses = left.eq(0) & (v >= var("v_threshold"))
    is_held = crosses | (left > _in_steps(var("holdoff")))
    return {
        "v": select(is_held, var("v_reset"), v),
        _STEPS_LEFT: select(crosses, _in_steps(_refractory_time()), maximum(left - 1, 0)),
    }


def _add_clamp(morphology: Morphology, number: int, rates: dict[str, Expr], step: dict[str, Expr]) -> None:
    """The current that keeps a held dendrite still during a step. Unlike a switch, it leaves the equations linear."""
    v, left, holdoff, clamp = (morphology.name(name, number) for name in ("v", _STEPS_LEFT, "holdoff", _CLAMP))
    stays_held = step[left] > _in_steps(var(holdoff))
    step[clamp] = select(stays_held, -substitute(rates[v], step), 0.0)
    rates[v] += var(clamp)


def _in_steps(microseconds: Expr) -> Expr:
    return rint(microseconds / (DT * _PER_SECOND)).to(I32)


def response(time: Expr, tau: Expr, tau_m: Expr) -> Expr:
    """How far a current that starts at 1 and decays with `tau` has moved a leaky membrane after this time."""
    excess = time / tau - time / tau_m
    mean_current = select(abs(excess) < _ALIKE, 1.0, (1 - exp(-excess)) / excess)
    return time * exp(-time / tau_m) * mean_current


def _leak_current(v: Expr, exponential: bool) -> Expr:
    pull = var("v_leak") - v
    if exponential:
        slope = var("slope")
        power = (v - var("knee")) * select(slope > 0, 1 / slope, 0.0)
        pull += slope * exp(minimum(power, _LARGEST_POWER))
    return pull * (1 / var("tau_m"))


def _synaptic_current(v: Expr, side: int, is_conductance: bool) -> Expr:
    sign = hw.SIGNS[side]
    current = var(sign) * float(DIRECTIONS[side])
    if is_conductance:
        reference = REFERENCES[side]
        toward_reversal = (v - reference) * (1 / (var(f"e_{sign}") - reference))
        current *= 1 - toward_reversal
    return current


def _refractory_time() -> Expr:
    """In microseconds of the chip."""
    scale = select(var("refractory_slow") > 0, var("slow_clock"), var("fast_clock")).to(I32)
    divider = const(2, I32) << scale
    return var("refractory_count") * divider.to(F64) / hw.REFRACTORY_CLOCK_MHZ
