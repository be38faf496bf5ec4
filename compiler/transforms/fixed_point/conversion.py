"""Builds the integer model of one group of populations.

The ports are scaled first, from the weights that reach them. The states follow, from their ranges. Then every
expression is translated, and each result is rounded to the scale of the state that takes it.
"""

import math
from collections.abc import Mapping
from dataclasses import dataclass, replace

import numpy as np

from axonc.compiler.analysis.linear_bounds import linear_bounds
from axonc.compiler.ir.algebra import affine
from axonc.compiler.ir.bounds import Interval, hull
from axonc.compiler.ir.expr import Expr, clip, select, var, variables, walk
from axonc.compiler.ir.limits import PAYLOAD
from axonc.compiler.ir.model import DT, RANDOM_PARAMS, Model, Variable, random_values
from axonc.compiler.ir.network import Population
from axonc.compiler.ir.random import stream_key
from axonc.compiler.ir.types import I32, Type
from axonc.compiler.lowered import Limits, Readout, View
from axonc.compiler.transforms.fixed_point.arithmetic import Arithmetic, Fixed
from axonc.compiler.transforms.fixed_point.format import HEADROOM, Format, exponent_for, magnitude
from axonc.compiler.transforms.fixed_point.groups import ModelGroup
from axonc.compiler.transforms.fixed_point.ports import Incoming, IntegerPorts
from axonc.compiler.transforms.fixed_point.ranges import (
    forgotten_above,
    never_forgets,
    payload_limit,
    saturation_limits,
)
from axonc.compiler.transforms.fixed_point.ties import tie_margins
from axonc.compiler.transforms.fixed_point.translate import Translation
from axonc.compiler.transforms.fixed_point.weights import Sender

_PAYLOAD_BITS = 24  # of a payload's magnitude, where sums are wide
_NARROW_STATE_BITS = 24  # a state with fewer bits of magnitude than this gives up half of its headroom's bits
_SOUND_WIDENING = 16  # a sound bound may cost a state 4 bits
_SEEN_BITS = 16  # but the values that calibration saw keep this many
_ROUNDINGS_REMEMBERED = 100  # a usual membrane's time constant, in steps
_DEEPEST_BOUND = 64  # times a threshold
_STEPS_IN_INCREMENT = 256
_LEAST_HEADROOM = 2
_LARGEST_REMAINDER = 32  # steps; a decay that stalls further from 0 is too slow to be hurried
_ROUNDING_ROOM = 1.01  # for weights that round up


@dataclass(frozen=True)
class ConvertedGroup:
    populations: list[Population]
    view: View  # reads their states back in the model's units
    port_exponents: Mapping[str, tuple[int, int]]  # of each real port's positive and negative weights
    summary: str  # the formats of the states, for the list of changes
    error: float  # the coarsest step of a state, relative to its range or its threshold
    largest: Mapping[str, float]  # the magnitude at which each real state saturates
    room: Mapping[str, float]  # for each 32-bit port, how many times its worst case it holds


class ModelConversion:
    """The payload's scale is fixed at once, since other groups' weights depend on it. `run` does the rest."""

    def __init__(self, group: ModelGroup, ranges: Mapping[str, Mapping[str, Interval]], format: Format) -> None:
        self.group = group
        self._format = format
        # Gates multiply rates that span many powers of ten, which a narrow product would round away.
        has_gates = any(node.op == "exprel" for node in walk(group.model.expressions()) if node in group.varying)
        self._arithmetic = Arithmetic(format, wide_products=has_gates)
        members = [ranges[population.name] for population in group.populations]
        self._seen = {name: hull(*(member[name] for member in members)) for name in members[0]}
        self.payload = self._payload_sender()

    def _payload_sender(self) -> Sender | None:
        payload = self.group.model.payload
        if payload is None or not payload.type.is_float:
            return None
        bits = _PAYLOAD_BITS
        if self._format.sums != "wrapping":
            # The payload and the weight share the bits of the sum.
            bits = self._format.bits_of_sum(multiplied=True) // 2 + 2
        exponent = exponent_for(payload_limit(self.group, self._seen), bits)
        return Sender(2.0 ** (exponent + bits), exponent, graded=True, multiplies=True)

    def run(self, incoming: Incoming, senders: Mapping[str, Sender], seed: int) -> ConvertedGroup:
        model = self.group.model
        inputs = IntegerPorts(self.group, self._seen, self._format, self._arithmetic, incoming, senders)
        limits = saturation_limits(self.group, self._seen, inputs.impulses)
        sound = self._sound_magnitudes(inputs.bounds)
        states = {}
        for name, limit in limits.states.items():
            increment = self._least_increment(name, inputs.weakest)
            states[name] = self._state(name, limit, limits.covered[name], sound.get(name, math.inf), increment)
        margins = tie_margins(self.group, inputs.levels)

        assigned = [*model.step.items(), *model.reset.items()]
        wanted = {value: states[name].exponent for name, value in assigned if name in states}
        translation = Translation(self.group, self._arithmetic, inputs.sums | states, limits.nodes, wanted, margins)
        integer = replace(self._integer_model(translation, states), ports=inputs.ports)
        populations = self._populations(self._with_read_params(integer), states, seed)

        readouts = {}
        summary = ["fixed point"]
        error = 0.0
        for name, state in states.items():
            step = 2.0**state.exponent
            readouts[name] = Readout(name, np.array(step))
            summary.append(f"{name} in steps of {step:.2g} up to {state.high:.2g} {model.states[name].unit}".strip())
            error = max(error, step / (magnitude(self._seen[name]) or math.inf), self._error_at_threshold(name, step))
        summary += [f"within {margin.max():.2g} of a threshold counts as equal" for margin in margins.values()]
        sent = {PAYLOAD: Readout(PAYLOAD, np.array(2.0**self.payload.exponent))} if self.payload else {}
        view = View(readouts, limits=Limits(stands_for=_fed_states(model)), unrecorded=sent)
        largest = {name: state.high for name, state in states.items()}
        return ConvertedGroup(populations, view, inputs.exponents, ", ".join(summary), error, largest, inputs.room)

    def _error_at_threshold(self, name: str, step: float) -> float:
        """A wide range makes the steps coarse where the spike is decided, and a membrane adds up their roundings."""
        error = 0.0
        for population in self.group.populations:
            threshold = forgotten_above(population.model, name)
            if threshold is not None:
                level = float(abs(population.evaluate(threshold, float(self.group.table[DT.value]))).max())
                error = max(error, _ROUNDINGS_REMEMBERED * step / (level or math.inf))
        return error

    def _sound_magnitudes(self, channels: Mapping[str, Interval]) -> dict[str, float]:
        """The largest magnitude that each linear state can reach, whatever spikes arrive."""
        dt = float(self.group.table[DT.value])
        magnitudes: dict[str, float] = {}
        for population in self.group.populations:
            for name, (low, high) in linear_bounds(population, channels, dt).items():
                threshold = forgotten_above(population.model, name)
                if threshold is not None:
                    levels = population.evaluate(threshold, dt)
                    high = min(high, float(levels.max()))
                    if -low > _DEEPEST_BOUND * abs(levels).max():  # the steps near the threshold would be too coarse
                        low = -math.inf
                magnitudes[name] = max(magnitudes.get(name, 0.0), -low, high)
        return magnitudes

    def _least_increment(self, name: str, weakest: Mapping[str, float]) -> float:
        """What a weak synapse adds to a state that only adds up its input, so that rounding errors add up too."""
        model = self.group.model
        if name not in model.step or name in model.reset or not never_forgets(self.group, name):
            return math.inf
        form = affine(model.step[name], variables(model.step[name]).keys() - self.group.table.keys())
        slopes = form[0] if form else {}
        increments = [
            weight * float(abs(self.group.column(slopes[channel])).min())
            for channel, weight in weakest.items()
            if channel in slopes
        ]
        return min((increment for increment in increments if increment > 0), default=math.inf)

    def _state(self, name: str, limit: float, covered: float, sound: float, increment: float) -> Fixed:
        """`limit` comes from calibration. The `sound` bound widens it, if that leaves the state enough bits.

        Headroom gives way where the state's steps would be too coarse for its least `increment`. It also gives way
        where the state provably needs none, and its values are small beside the `covered` range, as in a readout
        whose threshold is out of reach.
        """
        bits = self._format.state_bits - 1
        if bits < _NARROW_STATE_BITS:
            limit /= math.sqrt(HEADROOM)
        seen = magnitude(self._seen[name])
        resolves_seen = math.ldexp(seen, bits - _SEEN_BITS) if seen else math.inf
        if sound <= min(limit * _SOUND_WIDENING, resolves_seen):
            limit = max(limit, sound * _ROUNDING_ROOM)
        if covered > HEADROOM * seen:
            limit = min(limit, max(resolves_seen, sound * _ROUNDING_ROOM, _LEAST_HEADROOM * covered))
        resolving = math.ldexp(increment / _STEPS_IN_INCREMENT, bits)
        limit = min(limit, max(resolving, _LEAST_HEADROOM * seen))
        exponent = exponent_for(limit, bits)
        largest = 2.0 ** (exponent + bits)
        return Fixed(var(name, I32), exponent, -largest, largest)

    def _integer_model(self, translation: Translation, states: Mapping[str, Fixed]) -> Model:
        model = self.group.model

        def stored(expr: Expr, exponent: int, limit: float, name: str) -> Expr:
            return self._arithmetic.stored(translation.value(expr), exponent, -limit, limit, name)

        def assigned(name: str, expr: Expr) -> Expr:
            if name in states:
                return stored(expr, states[name].exponent, states[name].high, name)
            return translation.integer(expr)

        payload = model.payload
        if payload is not None and self.payload:
            payload = stored(payload, self.payload.exponent, self.payload.largest, PAYLOAD)
        elif payload is not None:
            payload = translation.integer(payload)
        return replace(
            model,
            states={name: Variable(I32) if name in states else state for name, state in model.states.items()},
            step={name: self._reaching_zero(name, assigned(name, expr)) for name, expr in model.step.items()},
            reset={name: assigned(name, expr) for name, expr in model.reset.items()},
            spike=None if model.spike is None else translation.integer(model.spike),
            hold=model.hold and replace(model.hold, steps=translation.integer(model.hold.steps)),
            payload=payload,
        )

    def _reaching_zero(self, name: str, update: Expr) -> Expr:
        """Rounded to nearest, a decay stalls a few steps from 0. In a short state that remainder would matter."""
        is_short = self._format.state_bits - 1 < _NARROW_STATE_BITS and self._format.rounding == "nearest"
        if not is_short or not self._decays_quickly(name):
            return update
        old = var(name, I32)
        has_stalled = update.eq(old) & (abs(old) <= _LARGEST_REMAINDER)
        return select(has_stalled, old - clip(old, -1, 1), update)

    def _decays_quickly(self, name: str) -> bool:
        """Whether a real state only takes in weights, and without them soon decays to 0."""
        model = self.group.model
        update = model.step[name]
        unknowns = variables(update).keys() - self.group.table.keys()
        if not update.type.is_float or not unknowns <= {name, *(channel.value for channel in model.channels)}:
            return False
        form = affine(update, unknowns)
        if form is None or name not in form[0]:
            return False
        slopes, offset = form
        lost = 1 - self.group.column(slopes[name])
        return not self.group.column(offset).any() and bool((2 * _LARGEST_REMAINDER * lost >= 1).all())

    def _with_read_params(self, model: Model) -> Model:
        """Declares just the parameters that the integer expressions read."""
        made = {name: Variable(Type.holding(column.dtype)) for name, column in self._arithmetic.params.items()}
        available = {**RANDOM_PARAMS, **model.params, **made}
        read = variables(*model.expressions())
        return replace(model, params={name: param for name, param in available.items() if name in read})

    def _populations(self, model: Model, states: Mapping[str, Fixed], seed: int) -> list[Population]:
        made = {name: self.group.split(column) for name, column in self._arithmetic.params.items()}
        random_params = RANDOM_PARAMS.keys() & model.params.keys()
        converted = []
        for number, population in enumerate(self.group.populations):
            values = dict(population.values)
            for name, parts in made.items():
                values[name] = parts[number]
            if random_params - values.keys():  # it draws only for stochastic rounding, so it has no stream yet
                key = stream_key(seed, f"{population.name}/rounding")
                values |= random_values(key, population.size)
            for name, state in states.items():
                steps = np.ldexp(values[name].astype(float), -state.exponent)
                values[name] = np.asarray(np.rint(steps), np.int32)
            kept = {name: values[name] for name in (*model.params, *model.states)}
            converted.append(replace(population, model=model, values=kept))
        return converted


def _fed_states(model: Model) -> dict[str, str]:
    """For each input channel, the state that takes it in. Of several, that is the one with the simplest update."""
    fed: dict[str, str] = {}
    for name, update in sorted(model.step.items(), key=lambda item: -len(variables(item[1]))):
        fed |= {channel.value: name for channel in model.channels if channel.value in variables(update)}
    return fed
