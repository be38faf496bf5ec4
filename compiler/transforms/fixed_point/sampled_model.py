"""Finds how large the nonlinear values inside a model get.

Interval arithmetic would overstate a product or an exponential, and so waste its bits. Instead the model is evaluated
on random points of its states' ranges. A value that runs away, such as the exponential of a spike's onset, is then cut
at the lowest power of two that leaves the model's results as they were.
"""

import math
from collections.abc import Collection, Mapping
from typing import NamedTuple

import numpy as np

from axonc.compiler.ir.algebra import depending_on
from axonc.compiler.ir.bounds import Interval, type_range
from axonc.compiler.ir.evaluate import evaluate
from axonc.compiler.ir.expr import Expr, numpy_meaning, var, variables, walk
from axonc.compiler.ir.model import FED, HELD, RANDOM_PARAMS, STEP, TRIAL
from axonc.compiler.ir.routines import ROUTINES
from axonc.compiler.ir.types import BOOL, Array
from axonc.compiler.transforms.fixed_point.format import HEADROOM, magnitude
from axonc.compiler.transforms.fixed_point.groups import ModelGroup

POINTS = 1024
_EXTREME_STRIDE = 16  # one in so many points reads each extreme of a schedule
_LONGEST_CLOCK = 1 << 24  # steps; a model that reads the time as a real number sees it stop here
_BUILT_IN_RANGES = {TRIAL.value: (0.0, 1000.0), FED.value: (0.0, 1.0)}
_REFRACTORY_SHARE = 0.25  # of the points
_OVERREACH = 0.25  # of a range's width: how far past its ends the points go
_NODE_HEADROOM = 4 * HEADROOM  # times the largest sampled value
_SAME_OUTCOME = 1e-4  # of a state's range
_FINER_PROBABILITY = 100  # a probability is kept this many times as finely as a state
_RESET_REACH = 2  # times its range: past this, the value of a reset only counts as out of range


def finite_magnitudes(values: Array) -> Array:
    """The absolute values of those that are finite and not 0."""
    kept = values[np.isfinite(values) & (values != 0)]
    return np.asarray(abs(kept.astype(float)))


class NodeLimits(NamedTuple):
    magnitudes: Mapping[Expr, float]  # at which open-ended nodes saturate
    harmless: Collection[Expr]  # those that are cut where no result depends on them, so that it is no overflow


class SampledModel:
    """`values` has every node of a model, evaluated on random points in and somewhat around the ranges."""

    def __init__(self, group: ModelGroup, ranges: Mapping[str, Interval]) -> None:
        self._group = group
        self._ranges = ranges
        self._nodes = nodes = walk(group.model.expressions())
        real_names = [name for name, type in variables(*nodes).items() if type.is_float and name in ranges]
        reads_state = depending_on(real_names, *nodes)
        reads_chance = depending_on(RANDOM_PARAMS, *nodes)
        self._reads_clock = depending_on([STEP.value], *nodes) - reads_chance
        self._draw_tests = self._tests_of(reads_chance - reads_state)

        random = np.random.default_rng(0)
        points = self._points(random)
        # A branch that depends on the clock or on chance may be too rare to meet, so it is taken half of the time.
        rare_conditions = group.varying - reads_state
        self._forced_conditions = {}
        for node in nodes:
            if node.op == "select" and node.type.is_float and node.args[0] in rare_conditions:
                self._forced_conditions[node] = random.random(POINTS) < 0.5

        self.values: dict[Expr, Array] = {}
        for node in nodes:
            if not node.args:
                value = np.clip(points[node.value], *type_range(node.type)) if node.op == "var" else node.value
                self.values[node] = np.broadcast_to(value, POINTS).astype(node.type.dtype)
        self.values = self._evaluate(nodes, {})

    def _points(self, random: np.random.Generator) -> dict[str, Array]:
        """The value of each variable at each point."""
        points = self._group.sample(POINTS)
        points[HELD.value] = random.random(POINTS) < _REFRACTORY_SHARE
        for name, (low, high) in {**self._ranges, **_BUILT_IN_RANGES}.items():
            margin = (high - low) * _OVERREACH
            start = low - margin if low < 0 else low
            stop = high + margin if high > 0 else high
            points[name] = random.permutation(np.linspace(start, stop, POINTS))
        points[STEP.value] = random.permutation(np.geomspace(1, _LONGEST_CLOCK, POINTS))
        return points

    def _tests_of(self, draws: set[Expr]) -> list[tuple[Expr, Expr]]:
        """Each random draw that is compared with a level, and that level."""
        tests = []
        for node in self._nodes:
            if node.op in ("lt", "le") and node.args[0].type.is_float:
                for draw, level in (node.args, node.args[::-1]):
                    if draw in draws and level not in draws:
                        tests.append((draw, level))
        return tests

    def _evaluate(self, nodes: list[Expr], limits: Mapping[Expr, float]) -> dict[Expr, Array]:
        """All values, with `nodes` computed again and clipped to their limits."""
        values = dict(self.values)
        with np.errstate(all="ignore"):
            for node in nodes:
                if not node.args:
                    continue
                args = [values[arg] for arg in node.args]
                if node in self._forced_conditions:
                    args[0] = self._forced_conditions[node]
                if node.op == "lookup" and node.type.is_float and node in self._reads_clock:
                    args[0] = _with_extreme_entries(args[0], node.value.array)
                result = _apply(node, args)
                if node in limits:
                    result = np.clip(result, -limits[node], limits[node])
                values[node] = result
        return values

    def limits(self) -> NodeLimits:
        """The magnitude at which each open-ended node saturates."""
        outcome = self._outcome(self.values)
        # A product's precision follows the ranges of its factors, so those are limited too.
        products = [node for node in self._nodes if node.op == "mul" and self._is_open_ended(node)]
        factors = {factor for product in products for factor in product.args if factor.args}
        limits: dict[Expr, float] = {}
        harmless = set()
        for place, node in enumerate(self._nodes):
            if node not in factors and not self._is_open_ended(node):
                continue
            sizes = finite_magnitudes(self.values[node])
            if not len(sizes):
                continue
            limits[node] = self._headroom(node, node in factors) * float(sizes.max())
            from_here = self._nodes[place:]
            cut = self._harmless_cut(from_here, sizes, limits, outcome)
            if cut is not None:
                limits[node] = min(limits[node], cut)
                harmless.add(node)
                self.values = self._evaluate(from_here, limits)
        return NodeLimits(limits, harmless)

    def _headroom(self, node: Expr, is_factor: bool) -> int:
        if node.op == "cast" and node in self._reads_clock:
            return 1  # the points cover the longest clock already
        return HEADROOM if is_factor else _NODE_HEADROOM

    def _harmless_cut(self, nodes: list[Expr], sizes: Array, limits: dict[Expr, float], outcome: Array) -> float | None:
        """Twice the lowest power of two at which the first of `nodes` can be clipped, if that is below its `sizes`."""
        lower_quartile = np.quantile(sizes, 0.25)
        _, low = math.frexp(float(HEADROOM * lower_quartile))
        _, uncut = math.frexp(float(sizes.max()))
        high = uncut
        while low < high:
            middle = (low + high) // 2
            clipped = self._evaluate(nodes, limits | {nodes[0]: 2.0**middle})
            same = np.isclose(self._outcome(clipped), outcome, rtol=0, atol=_SAME_OUTCOME) | np.isnan(outcome)
            if same.all():
                high = middle
            else:
                low = middle + 1
        return 2.0 ** (high + 1) if high < uncut else None

    def _is_open_ended(self, node: Expr) -> bool:
        """Whether an interval would be a poor bound for a node."""
        varying = self._group.varying
        if not node.type.is_float or node not in varying:
            return False
        match node.op:
            case "mul":
                return all(factor in varying for factor in node.args)
            case "div":
                return node.args[1] in varying
            case "cast":
                return node.args[0].type.is_integer
        return node.op in ("exp", "exprel")

    def _outcome(self, values: Mapping[Expr, Array]) -> Array:
        """The model's results, in units of their ranges. A state that has left its range far behind is just "out"."""
        model = self._group.model
        rows = [values[result].astype(float) for result in (model.spike, model.payload) if result is not None]
        rows += [values[node] for node in self._nodes if node.type is BOOL]
        # What a draw is compared with sets a probability, which counts even where it is too small to show in a sample.
        for draw, level in self._draw_tests:
            low = values[draw].min()
            high = values[draw].max()
            width = (high - low) or 1.0
            rows.append(_FINER_PROBABILITY * np.clip(values[level], low - width, high + width) / width)
        for name, value in (*model.step.items(), *model.reset.items()):
            scaled = values[value] / (magnitude(self._ranges[name]) or 1.0)
            reach = _RESET_REACH if name in model.reset else HEADROOM
            rows.append(np.clip(scaled, -reach, reach))
        return np.array(rows)


def _with_extreme_entries(indices: Array, table: Array) -> Array:
    """A schedule may hold its largest value too briefly to be met, so some points are sent to both of its extremes."""
    indices = indices.copy()
    indices[0::_EXTREME_STRIDE] = table.argmin()
    indices[1::_EXTREME_STRIDE] = table.argmax()
    return indices


def _apply(node: Expr, args: list[Array]) -> Array:
    """A node's own operation, on given values of its arguments."""
    if node.op not in ROUTINES:
        result: Array = numpy_meaning(node)(*args)
        return result
    operands = tuple(var(str(place), arg.type) for place, arg in enumerate(node.args))
    known = {operand.value: value for operand, value in zip(operands, args, strict=True)}
    return evaluate(Expr(node.op, node.type, operands), known)
