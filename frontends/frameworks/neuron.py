"""One neuron in discrete time that can step as any training framework's does.

    i = i_keep * i + i_gain * x                 if it has a synaptic current
    v = v_keep * v + v_gain * i + v_drive       with x in place of i, if it has none
    a = a_keep * a                              if its threshold adapts
    it fires if v passes threshold + a, and then v is reset and a rises by a_jump

The frameworks differ in the details: whether a tie fires, how many spikes a step can have, and when the reset acts.
A model holds only the parts that are in use, so that a chip with a fixed neuron recognises the plain ones.
"""

from dataclasses import dataclass, replace
from functools import cache, partial
from typing import Any, Literal, NamedTuple

import numpy as np

from axonc.compiler.ir.types import Array
from axonc.frontends.builder.models.definition import NeuronDefinition
from axonc.frontends.builder.models.neurons import NeuronType
from axonc.frontends.builder.values import functions
from axonc.frontends.builder.values.units import UNITS

Values = Array | float  # one for all neurons, or an array that broadcasts to the layer's shape
Reset = Literal["zero", "subtract", "none"]  # "zero" sets v to `reset_value`, and "subtract" lowers it by that

MOST_SPIKES = 1 << 16  # of one neuron in a step, where a framework sets no limit
# A late subtraction equals an immediate one of threshold / v_keep, which grows too large below this v_keep.
_LEAST_KEEP_TO_FOLD = 1 / 16


class Current(NamedTuple):
    keep: Values
    gain: Values = 1.0
    is_late: bool = False  # whether v takes in the current of the step before


class Adaptation(NamedTuple):
    keep: Values
    jump: Values
    start: Values = 0.0
    raises_reset: bool = False  # whether a subtracting reset takes off a too


class AfterCurrent(NamedTuple):
    """A current w into v that each of the neuron's own spikes changes by `jump`."""

    keep: Values
    jump: Values


@dataclass(frozen=True)
class Firing:
    threshold: Values
    fires_on_tie: bool
    reset: Reset
    reset_value: Values
    most_spikes: int = 1  # in a step; above 1, it sends as many as whole thresholds fit into v
    adaptation: Adaptation | None = None
    after_current: AfterCurrent | None = None
    silent_steps: int = 0  # after a spike, for which v stays at its reset value
    resets_late: bool = False  # whether the reset acts in the next step, after the leak
    # Whether a neuron that is still above its threshold after a reset needs twice the threshold in the next step.
    doubles_threshold: bool = False


@dataclass(frozen=True)
class SteppedNeuron:
    v_keep: Values = 1.0
    v_gain: Values = 1.0
    v_drive: Values = 0.0
    v_start: Values = 0.0
    current: Current | None = None
    firing: Firing | None = None
    # If set, a second current with this decay takes the input with the other sign, and v is v_gain times their sum.
    opposed_keep: Values | None = None
    input_stops_leak: bool = False  # whether the leak is times 1 - x; only for a neuron without a threshold
    floor: Values | None = None  # the least that v can be
    shows_membrane: bool = False  # whether its output is v, as the framework returns it, although it resets
    maximum_of: int = 0  # if not 0, its input is the largest of the sums at this many ports

    @property
    def fires(self) -> bool:
        """Whether its output is spikes. Otherwise it is v."""
        return self.firing is not None and not self.shows_membrane

    def membrane(self) -> "SteppedNeuron":
        """The same neuron, with v as its output."""
        if self.firing is None or self.firing.reset == "none":
            return replace(self, firing=None)
        return replace(self, shows_membrane=True)


class _Form(NamedTuple):
    """All that shapes the equations. Layers of one form share a model."""

    current: Literal["none", "new", "late", "opposed"]
    has_floor: bool
    maximum_of: int
    sends: bool
    reset: Reset | None  # None if it has no threshold
    fires: bool = False
    fires_on_tie: bool = False
    counts: bool = False
    adapts: bool = False
    subtracts_adaptation: bool = False
    has_after_current: bool = False
    input_stops_leak: bool = False
    holds: bool = False
    resets_late: bool = False
    doubles_threshold: bool = False
    reset_meets_floor: bool = False


def port_name(number: int) -> str:
    """Of one input of a neuron that takes their maximum."""
    return f"input{number}"


def model_of(neuron: SteppedNeuron, sends: bool) -> tuple[NeuronType, dict[str, Values]]:
    """The model and its arguments, apart from the biases. `sends` says whether other layers read its output."""
    arguments: dict[str, Values] = {"v_keep": neuron.v_keep, "v_gain": neuron.v_gain, "v_drive": neuron.v_drive}
    arguments["v"] = neuron.v_start
    form = _Form("none", neuron.floor is not None, neuron.maximum_of, sends and not neuron.fires, reset=None)
    if neuron.floor is not None:
        arguments["v_floor"] = neuron.floor
    if neuron.current:
        arguments |= {"i_keep": neuron.current.keep, "i_gain": neuron.current.gain}
        form = form._replace(current="late" if neuron.current.is_late else "new")
    if neuron.opposed_keep is not None:
        del arguments["v_keep"], arguments["v_drive"], arguments["i_gain"]
        arguments["j_keep"] = neuron.opposed_keep
        form = form._replace(current="opposed")
    if neuron.firing is None:
        return _neuron_type(form._replace(input_stops_leak=neuron.input_stops_leak)), arguments

    firing = _with_immediate_reset(neuron, neuron.firing)
    arguments["threshold"] = firing.threshold
    if firing.reset != "none":
        arguments["reset_value"] = firing.reset_value
    if firing.most_spikes > 1:
        arguments["most_spikes"] = firing.most_spikes
    if firing.silent_steps and not firing.resets_late:
        arguments["silent_steps"] = firing.silent_steps
    if firing.adaptation:
        arguments |= {"a_keep": firing.adaptation.keep, "a_jump": firing.adaptation.jump, "a": firing.adaptation.start}
    if firing.after_current:
        arguments |= {"w_keep": firing.after_current.keep, "w_jump": firing.after_current.jump}
    form = form._replace(
        reset=firing.reset,
        fires=neuron.fires,
        fires_on_tie=firing.fires_on_tie,
        counts=firing.most_spikes > 1,
        adapts=firing.adaptation is not None,
        subtracts_adaptation=firing.adaptation is not None and firing.adaptation.raises_reset,
        has_after_current=firing.after_current is not None,
        holds=firing.silent_steps > 0,
        resets_late=firing.resets_late,
        doubles_threshold=firing.doubles_threshold,
        reset_meets_floor=_reset_meets_floor(neuron, firing),
    )
    return _neuron_type(form), arguments


def _with_immediate_reset(neuron: SteppedNeuron, firing: Firing) -> Firing:
    """A late reset as an immediate one that gives the same spikes, which more chips can do."""
    if not firing.resets_late or neuron.shows_membrane or neuron.opposed_keep is not None:
        return firing
    if firing.reset != "subtract":
        return replace(firing, resets_late=False)
    if np.min(neuron.v_keep) < _LEAST_KEEP_TO_FOLD:
        return firing
    return replace(firing, resets_late=False, reset_value=firing.reset_value / neuron.v_keep)


def _reset_meets_floor(neuron: SteppedNeuron, firing: Firing) -> bool:
    if neuron.floor is None or firing.reset == "none":
        return False
    lowest = firing.reset_value
    if firing.reset == "subtract":
        lowest = (firing.threshold - firing.reset_value) * firing.most_spikes
    return bool(np.any(lowest < neuron.floor))


@cache
def _neuron_type(form: _Form) -> NeuronType:
    return NeuronType(partial(_describe, form), "trained")


def _describe(form: _Form, n: NeuronDefinition) -> None:
    v = n.state("v", 0)
    if form.current == "opposed":
        _describe_opposed_currents(form, n, v)
    elif form.reset is None:
        charge = _charge(form, n)
        keep = n.param("v_keep", 1)
        if form.input_stops_leak:
            keep = keep + (1 - keep) * charge
        n.step(v=_floored(form, n, keep * v + charge))
    elif form.resets_late:
        _describe_late_reset(form, n, v, _charge(form, n))
    else:
        _describe_immediate_reset(form, n, v, _charge(form, n))
    if form.sends:
        n.send(v)


def _input(form: _Form, n: NeuronDefinition) -> Any:
    if not form.maximum_of:
        return n.port() + n.param("bias", 0)
    sums = [n.port(port_name(k)) + n.param(f"bias{k}", 0) for k in range(form.maximum_of)]
    return functions.max(*sums) if len(sums) > 1 else sums[0]


def _charge(form: _Form, n: NeuronDefinition) -> Any:
    """Steps the current, if there is one. Returns what the step adds to v."""
    source = _input(form, n)
    if form.current != "none":
        i = n.state("i", 0)
        updates = {"i": n.param("i_keep", 0) * i + n.param("i_gain", 1) * source}
        source = i
        if form.current == "late":
            source = n.state("i_before", 0)
            updates["i_before"] = i
        n.step(**updates)
    return n.param("v_gain", 1) * source + n.param("v_drive", 0)


def _floored(form: _Form, n: NeuronDefinition, v: Any) -> Any:
    return functions.max(v, n.param("v_floor", 0)) if form.has_floor else v


def _passes(form: _Form, v: Any, threshold: Any) -> Any:
    return v >= threshold if form.fires_on_tie else v > threshold


def _describe_late_reset(form: _Form, n: NeuronDefinition, v: Any, charge: Any) -> None:
    """v ends a step above the threshold, and the next step resets it."""
    threshold = n.param("threshold", 1)
    keep = n.param("v_keep", 1)
    reset_value = n.param("reset_value", 0)
    if form.reset == "subtract":
        after_spike = keep * v + charge - reset_value
    elif form.holds:
        after_spike = reset_value
    else:
        after_spike = keep * reset_value + charge
    n.step(v=functions.where(_passes(form, v, threshold), after_spike, keep * v + charge))
    if form.fires:
        n.spike(_passes(form, v, threshold))


def _describe_opposed_currents(form: _Form, n: NeuronDefinition, v: Any) -> None:
    """snnTorch's `Alpha`. Its reset acts on the currents, in the step after a spike."""
    arriving = _input(form, n)
    i = n.state("i", 0)
    j = n.state("j", 0)
    new_i = n.param("i_keep", 0) * i + arriving
    new_j = n.param("j_keep", 0) * j - arriving
    stepped = {"i": new_i, "j": new_j, "v": n.param("v_gain", 1) * (new_i + new_j)}
    reset_value = n.param("reset_value", 0)
    after_spike = dict.fromkeys(stepped, reset_value)
    if form.reset == "subtract":
        after_spike = {"i": new_i - reset_value, "j": 0.0, "v": stepped["v"] + j}
    passes = _passes(form, v, n.param("threshold", 1))
    n.step(**{name: functions.where(passes, after_spike[name], value) for name, value in stepped.items()})
    if form.fires:
        n.spike(passes)


def _describe_immediate_reset(form: _Form, n: NeuronDefinition, v: Any, charge: Any) -> None:
    threshold = n.param("threshold", 1)
    states = {"v": v}
    if form.doubles_threshold:
        raised = n.state("raised", 0)
        n.step(raised=functions.where(_passes(form, v, threshold), threshold, 0.0))
        threshold = threshold + raised
    if form.adapts:
        a = states["a"] = n.state("a", 0)
        n.step(a=n.param("a_keep", 0) * a)
        threshold = threshold + a
    if form.has_after_current:
        w = states["w"] = n.state("w", 0)
        n.step(w=n.param("w_keep", 0) * w)
        charge = charge + w
    charged = n.param("v_keep", 1) * v + charge
    floor = n.param("v_floor", 0) if form.has_floor else None
    n.step(v=charged if floor is None else functions.max(charged, floor))

    passes = _passes(form, v, threshold)
    count = 1
    if form.counts:
        count = functions.clip(functions.floor(v / threshold), 0, n.param("most_spikes", MOST_SPIKES))
    after_spike = {}
    if form.reset != "none":
        reset_value = n.param("reset_value", 0)
        if form.subtracts_adaptation:
            reset_value = reset_value + a
        after_spike["v"] = v - count * reset_value if form.reset == "subtract" else reset_value
    if form.reset_meets_floor:
        after_spike["v"] = functions.max(after_spike["v"], floor)
    if form.adapts:
        after_spike["a"] = a + count * n.param("a_jump", 0)
    if form.has_after_current:
        after_spike["w"] = w + count * n.param("w_jump", 0)

    if not form.fires:
        n.step(**{name: functions.where(passes, value, states[name]) for name, value in after_spike.items()})
        return
    n.spike(functions.TYPES["int"](count) if form.counts else passes, **after_spike)
    if form.holds:
        n.hold("v", time=n.param("silent_steps", 0, type=int) * UNITS["step"])
