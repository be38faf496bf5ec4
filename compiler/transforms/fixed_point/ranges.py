"""Finds how large a model's states get.

States and inputs start from their ranges in the calibration run. That run may have missed things, so the ranges are
widened three ways: an input that stayed silent is probed with one impulse, each state is made to cover its resets and
thresholds, and a state that nothing moved is sized by its effect on the others.
"""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np

from axonc.compiler.diagnostics import DoesNotFit
from axonc.compiler.ir.algebra import polynomial
from axonc.compiler.ir.bounds import Interval, bounds
from axonc.compiler.ir.evaluate import program
from axonc.compiler.ir.expr import Expr, variables
from axonc.compiler.ir.model import DT, FED, STEP, TRIAL, Model
from axonc.compiler.ir.network import Population
from axonc.compiler.ir.types import Array
from axonc.compiler.lowered import Activity
from axonc.compiler.transforms.fixed_point.format import HEADROOM, magnitude
from axonc.compiler.transforms.fixed_point.groups import ModelGroup
from axonc.compiler.transforms.fixed_point.sampled_model import POINTS, NodeLimits, SampledModel, finite_magnitudes
from axonc.compiler.transforms.kernel import HOLD_LEFT, flatten

DIVERGED = 1e50  # a value this large counts as infinite
_PROBED_NEURONS = 16
_PROBED_STEPS = 64
_UNSTABLE = 1 << 10  # the growth over half a probe that shows the solver diverging
_FARTHEST_THRESHOLD = 1 << 14  # times a state's size; a threshold beyond it is one that means "never"
_GUESSED = 2  # a range that had to be widened by more than this factor is a guess, and gets more headroom
_NO_LEAK = 1e-4  # a state that loses less than this share in a step counts as never forgetting
_IDLE_POWERS = range(0, -120, -6)  # of two: the sizes to try for a state that nothing has moved
_NEGLIGIBLE = 1 / HEADROOM**2  # of a state's size: an effect on it that does not swamp it
_NOTHING_SENT = 2.0**-60  # a payload so small that it widens no range of its targets
_MOST_POINTS = 0.9  # the share of points on which an effect must be that small


def observed_ranges(population: Population, activity: Activity, dt: float) -> dict[str, Interval]:
    """The range of each state and input channel in the calibration run, initial values included."""
    model = population.model
    channels = [channel.value for channel in model.channels]
    ranges = {}
    for name in (*model.states, *channels):
        reached = [float(end) for end in activity.ranges.get(name, ())]
        threshold = forgotten_above(model, name)
        if threshold is not None:
            highest = float(population.evaluate(threshold, dt).max())
            reached = [min(end, highest) for end in reached]
        initial = population.values.get(name, np.zeros(()))
        ends = [float(initial.min()), float(initial.max()), *reached]
        diverged = [end for end in ends if not abs(end) < DIVERGED]  # NaN too
        if diverged:
            raise DoesNotFit(
                f"'{name}' of population '{population.name}' grows without bound, so fixed point cannot hold it",
                population.span,
                notes=[f"in the calibration run it reached {diverged[0]:g}"],
                help="check the model with `axonc run`; a shorter dt or a clamp may keep it finite",
            )
        ranges[name] = min(ends), max(ends)
    return ranges


def forgotten_above(model: Model, state: str) -> Expr | None:
    """The threshold of a state whose overshoot the reset discards. An exponential onset overshoots by any amount."""
    if model.spike is None or model.spike.op not in ("lt", "le") or state not in model.reset:
        return None
    threshold, tested = model.spike.args
    after_spike = list(model.reset.values())
    if model.payload is not None:
        after_spike.append(model.payload)
    is_constant = variables(threshold).keys() <= {*model.params, DT.value}
    if is_constant and tested is model.var(state) and state not in variables(*after_spike):
        return threshold
    return None


@dataclass(frozen=True)
class Magnitudes:
    """The magnitudes at which values saturate."""

    states: Mapping[str, float]
    covered: Mapping[str, float]  # the same without headroom: each state's values, resets and thresholds
    nodes: NodeLimits  # nonlinear operations, and integers read as real numbers


def saturation_limits(group: ModelGroup, seen: Mapping[str, Interval], impulses: Mapping[str, Interval]) -> Magnitudes:
    """`impulses` has the input to expect on each channel that the calibration run left silent."""
    model = group.model
    ranges = {**seen, **impulses}
    if impulses:
        _cover_impulse_responses(group, ranges, impulses)
    sampled = SampledModel(group, ranges).values
    _cover_assignments(model, ranges, sampled)
    _cover_thresholds(group, ranges, [node for node in sampled if node.op in ("lt", "le")])
    guessed = {name for name in model.states if magnitude(ranges[name]) > _GUESSED * magnitude(seen[name])}
    _size_idle_states(group, ranges)

    states = {}
    for name, state in model.states.items():
        if not state.type.is_float:
            continue
        states[name] = magnitude(ranges[name]) * HEADROOM
        if name in guessed:
            states[name] *= HEADROOM
        # A state that never forgets grows with the length of the run. One that resets is bounded by its threshold,
        # and if its range is a guess it has room enough already.
        has_room = name in guessed and name in model.reset
        if name in model.step and not has_room and never_forgets(group, name):
            states[name] *= HEADROOM
    covered = {name: magnitude(ranges[name]) for name in states}
    return Magnitudes(states, covered, SampledModel(group, ranges).limits())


def payload_limit(group: ModelGroup, ranges: Mapping[str, Interval]) -> float:
    """The magnitude at which the payload saturates."""
    assert group.model.payload is not None
    payloads = SampledModel(group, ranges).values[group.model.payload]
    largest = finite_magnitudes(payloads).max(initial=0)
    if not largest:
        parameters = {name: (column.min().item(), column.max().item()) for name, column in group.table.items()}
        if not magnitude(bounds(group.model.payload, parameters)):  # as for a current that is switched off
            return _NOTHING_SENT
    return float(largest or HEADROOM) * HEADROOM


def never_forgets(group: ModelGroup, state: str) -> bool:
    unknowns = variables(*group.varying).keys() - group.table.keys()
    terms = polynomial(group.model.step[state], unknowns)
    kept = terms.get((group.model.var(state),))
    return kept is not None and bool(abs(group.column(kept) - 1).min() < _NO_LEAK)


def _widen(ranges: dict[str, Interval], name: str, values: Array) -> None:
    low, high = ranges[name]
    finite = values[np.isfinite(values)].astype(float)
    ranges[name] = float(finite.min(initial=low)), float(finite.max(initial=high))


def _cover_impulse_responses(group: ModelGroup, ranges: dict[str, Interval], impulses: Mapping[str, Interval]) -> None:
    """Widens the states to their response to one impulse of each channel and sign, where the update stays stable."""
    kicks = [(channel, size) for channel, sizes in impulses.items() for size in sizes if size]
    traces = _impulse_responses(group, kicks)
    first_half = abs(traces[: _PROBED_STEPS // 2]).max(axis=0)
    whole_run = abs(traces).max(axis=0)
    stable = (np.isfinite(whole_run) & (whole_run <= _UNSTABLE * first_half)).all(axis=0)
    for number, name in enumerate(group.model.states):
        first_step = traces[0, number]
        _widen(ranges, name, np.append(traces[:, number, stable], first_step))


def _impulse_responses(group: ModelGroup, kicks: list[tuple[str, float]]) -> Array:
    """Runs a few neurons for each kick, which is a channel and its input. The axes are step, state and neuron."""
    kernel = flatten(group.model)
    states = group.model.states
    neurons = _PROBED_NEURONS * len(kicks)
    params = {}
    for name, column in group.sample(_PROBED_NEURONS).items():
        params[name] = np.tile(column, len(kicks)) if column.ndim else column
    constants = program(*kernel.constants.values())(params)
    values = dict(zip(kernel.constants, constants, strict=True))
    for name in states:
        values[name] = np.resize(group.populations[0].values[name], neurons)
    for counter in (HOLD_LEFT, TRIAL, FED):
        values[counter.value] = np.zeros((), np.int32)

    update = program(*kernel.updates.values())
    history = []
    for step in range(_PROBED_STEPS):
        for channel in kernel.channels:
            inputs = [size if kicked == channel.value and step == 0 else 0 for kicked, size in kicks]
            values[channel.value] = np.repeat(inputs, _PROBED_NEURONS)
        results = update({**values, STEP.value: step})
        values.update(zip(kernel.updates, results, strict=True))
        history.append([np.broadcast_to(values[name], neurons) for name in states])
    return np.array(history, float).reshape(_PROBED_STEPS, -1, neurons)


def _cover_assignments(model: Model, ranges: dict[str, Interval], sampled: Mapping[Expr, Array]) -> None:
    """Widens each state to the quartiles of its reset, and of its update if it was never seen to move."""
    unmoved = [(name, value) for name, value in model.step.items() if not magnitude(ranges[name])]
    quartiles = [POINTS // 4, -POINTS // 4]
    for name, value in (*unmoved, *model.reset.items()):
        _widen(ranges, name, np.sort(sampled[value])[quartiles])


def _cover_thresholds(group: ModelGroup, ranges: dict[str, Interval], comparisons: list[Expr]) -> None:
    """Widens each state to the constants that it is compared with, which the run may never have reached."""
    for comparison in comparisons:
        for state, threshold in (comparison.args, comparison.args[::-1]):
            if state.op != "var" or state.value not in group.model.states or threshold in group.varying:
                continue
            levels = np.atleast_1d(group.column(threshold))
            farthest = _FARTHEST_THRESHOLD * (magnitude(ranges[state.value]) or 1)
            _widen(ranges, state.value, levels[abs(levels) <= farthest])


def _size_idle_states(group: ModelGroup, ranges: dict[str, Interval]) -> None:
    """Gives a range to each state that nothing has moved from 0. Those that a sized state reads come first."""
    model = group.model
    idle = [name for name, state in model.states.items() if state.type.is_float and not magnitude(ranges[name])]
    while idle:
        sized_updates = {name: update for name, update in model.step.items() if magnitude(ranges[name])}
        read = variables(*sized_updates.values())
        state = next((name for name in idle if name in read), idle[0])
        readers = {name: update for name, update in sized_updates.items() if state in variables(update)}
        _size_by_effect(group, ranges, state, readers)
        idle.remove(state)


def _size_by_effect(group: ModelGroup, ranges: dict[str, Interval], state: str, readers: Mapping[str, Expr]) -> None:
    """Gives a state the largest range, up to 1, in which it hardly moves the updates that read it."""
    if not readers:
        ranges[state] = -1.0, 1.0
        return
    at_rest = SampledModel(group, ranges).values
    tolerances = {update: magnitude(ranges[name]) * _NEGLIGIBLE for name, update in readers.items()}
    for power in _IDLE_POWERS:
        ranges[state] = -(2.0**power), 2.0**power
        moved = SampledModel(group, ranges).values
        unmoved_shares = [
            np.isclose(moved[update], at_rest[update], rtol=_NEGLIGIBLE, atol=tolerance, equal_nan=True).mean()
            for update, tolerance in tolerances.items()
        ]
        if min(unmoved_shares) > _MOST_POINTS:
            return
