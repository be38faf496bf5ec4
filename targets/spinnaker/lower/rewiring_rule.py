"""Recognises the rewiring that a core can do, by what a rule's `every` block does with its random draws.

    a vacant slot draws a source, and forms a synapse from it with a chance that may depend on their distance
    a synapse goes with one chance if it is weak, and with another if it is strong

A synapse may also move to the drawn source at once. How the block is written does not matter: a draw that is only
compared with something is integrated over exactly, and the one other draw is tried at every source.
"""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from itertools import pairwise, product
from typing import NamedTuple

import numpy as np

from axonc.compiler.ir.expr import Expr, rewrite, var, variables, walk
from axonc.compiler.ir.model import DT
from axonc.compiler.ir.network import POST, Plasticity, Projection
from axonc.compiler.ir.random import uniform
from axonc.compiler.ir.rule import SOURCE, WEIGHT, Periodic
from axonc.compiler.ir.types import Array
from axonc.compiler.transforms.rule_kernel import expressions
from axonc.targets.spinnaker.format.rewiring import VACANT, distances, evaluate_grid
from axonc.targets.spinnaker.lower.modulated_rule import Refuse

_MOST_PAIRS = 1 << 17  # of a source and a target, at which the block is tried
_MOST_LUCK_DRAWS = 3
_BESIDE = 1e-9  # relative: how far from a threshold a weight is tried
_NOISE = 1e-9  # of a chance
_QUICK_TARGETS = 4  # on which a grid is tried first


@dataclass(frozen=True)
class Rewiring:
    """Chances are for one period."""

    period: int
    formation: tuple[float, ...]  # by the square of the distance
    grid: tuple[int, int]  # the rows and columns of the torus
    new_weight: float
    threshold: float  # the magnitude below which a weight is weak
    is_weak_at_threshold: bool
    weak_chance: float
    strong_chance: float
    moves: bool  # whether a synapse that goes is formed again at once


def split_rewiring(projection: Projection, sign: int, dt: float, refuse: Refuse) -> tuple[Rewiring, Plasticity]:
    """Also returns the rule without the block that rewires. `sign` is that of the weights."""
    plasticity = projection.plasticity
    assert plasticity
    rule = plasticity.rule
    update, *others = (update for update in rule.periodic if SOURCE.value in update.assign)
    if others or update.sums or update.assign.keys() - {SOURCE.value, WEIGHT}:
        refuse("does not rewire in one 'every' block that changes only the source and the weight")
    rest = replace(rule, periodic=tuple(other for other in rule.periodic if other is not update))
    only_there = variables(*update.expressions()).keys() - variables(*expressions(rest)).keys() - rest.assigned
    rest = replace(rest, states={n: state for n, state in rule.states.items() if n not in only_there - {WEIGHT}})
    return _Block(projection, update, dt, refuse).read(sign), replace(plasticity, rule=rest)


class _Outcome(NamedTuple):
    """Each is [target, drawn source]."""

    chance: Array
    source: Array
    weight: Array


class _Block:
    def __init__(self, projection: Projection, update: Periodic, dt: float, refuse: Refuse) -> None:
        plasticity = projection.plasticity
        assert plasticity
        self._plasticity = plasticity
        self._refuse = refuse
        self._period = int(plasticity.evaluate(update.period, dt))
        self._sources = len(projection.pre)
        self._partner = np.arange(self._sources)
        targets = np.unique(projection.post.array)
        count = max(_MOST_PAIRS // self._sources, _QUICK_TARGETS)
        self._targets = np.random.default_rng(0).permutation(targets)[:count, None]
        self._target_count = int(targets[-1]) + 1

        self._known: dict[str, Array] = {**plasticity.params, DT.value: np.array(dt)}
        fixed = set(self._known)
        for name, state in plasticity.rule.states.items():
            if state.scope == "post" and name in plasticity.initial and name not in plasticity.rule.assigned:
                self._known[name] = evaluate_grid(plasticity.initial[name], {POST.value: self._targets})
        written = [update.assign[SOURCE.value], update.assign.get(WEIGHT, plasticity.rule.var(WEIGHT))]
        self._new, draws = _with_named_draws(written)
        unknown = variables(*self._new).keys() - {*self._known, *draws, SOURCE.value, WEIGHT}
        if unknown:
            name = min(unknown)
            refuse(f"rewires by '{name.lstrip('$')}'" if name != "$index" else "rewires by a draw other than uniform()")

        compared = {draw: _compared_with(var(draw), self._new) for draw in draws}
        partners = [draw for draw, levels in compared.items() if levels is None]
        self._luck = {draw: levels for draw, levels in compared.items() if levels is not None}
        reads_luck = any(variables(*levels).keys() & self._luck.keys() for levels in self._luck.values())
        if len(partners) != 1 or len(self._luck) > _MOST_LUCK_DRAWS or reads_luck:
            refuse("does not rewire by one draw of a source, and a few that it compares with chances")
        self._known[partners[0]] = (self._partner + 0.5) / self._sources

        weight = plasticity.rule.var(WEIGHT)
        levels = _compared_with(weight, self._new[:1], [abs(weight)])
        if levels is None or variables(*levels).keys() - fixed:
            refuse("rewires by more of the weight than whether it is below a threshold")
        thresholds = {abs(plasticity.evaluate(level, dt)) for level in levels}
        if len(thresholds) > 1:
            refuse("rewires by several thresholds of the weight")
        self._threshold = max(thresholds, default=0.0)

    def read(self, sign: int) -> Rewiring:
        size = self._threshold or 1.0
        weights = [self._threshold + step * _BESIDE * size for step in (-1, 0, 1)]
        weak, at_threshold, strong = (self._leaving(sign * max(weight, 0)) for weight in weights)
        new_weights = weak.new_weights | strong.new_weights
        moves = bool(new_weights)
        grid = (1, 1)
        formation: tuple[float, ...] = (0.0,)
        if not moves:
            forming, new_weights = self._forming(sign * size)
            grid, formation = self._by_distance(forming)
        if len(new_weights) > 1:
            self._refuse("does not give every new synapse the same weight")
        if moves and (weak.vacates or strong.vacates or SOURCE.value in self._plasticity.initial):
            self._refuse("moves synapses, and also leaves slots vacant")
        return Rewiring(
            self._period,
            formation,
            grid,
            new_weight=max(new_weights, default=0.0),
            threshold=self._threshold,
            is_weak_at_threshold=abs(at_threshold.chance - strong.chance) > _NOISE,
            weak_chance=weak.chance,
            strong_chance=strong.chance,
            moves=moves,
        )

    def _outcomes(self, source: Array | int, weight: float) -> Iterator[_Outcome]:
        """One for each interval of the draws that are compared, within which nothing changes."""
        known = {**self._known, SOURCE.value: np.asarray(source, np.int32), WEIGHT: np.array(weight)}
        shape = (len(self._targets), self._sources)
        intervals = []
        for levels in self._luck.values():
            edges = [np.broadcast_to(np.clip(evaluate_grid(level, known), 0, 1), shape) for level in levels]
            intervals.append(list(pairwise(np.sort([np.zeros(shape), *edges, np.ones(shape)], axis=0))))
        for chosen in product(*intervals):
            chance = np.prod([np.ones(shape), *(high - low for low, high in chosen)], axis=0)
            draws = {draw: (low + high) / 2 for draw, (low, high) in zip(self._luck, chosen, strict=True)}
            new_source, new_weight = (np.broadcast_to(evaluate_grid(new, known | draws), shape) for new in self._new)
            yield _Outcome(chance, np.where(new_source < self._sources, new_source, VACANT), new_weight)

    def _leaving(self, weight: float) -> "_Leaving":
        """What becomes of a synapse. Its source is tried on both sides of the drawn one."""
        chances = []
        new_weights = set()
        vacates = False
        for offset in (1, self._sources // 2 or 1):
            source = (self._partner + offset) % self._sources
            chances.append(np.zeros((len(self._targets), self._sources)))
            for outcome in self._outcomes(source, weight):
                stays = (outcome.source == source) & (outcome.weight == weight)
                happens = (outcome.chance > 0) & ~stays
                moves = happens & (outcome.source >= 0)
                if (moves & (outcome.source != self._partner)).any():
                    self._refuse("gives a synapse a source that is not drawn evenly from all, or changes its weight")
                chances[-1] += outcome.chance * happens
                new_weights |= set(np.unique(outcome.weight[moves]).tolist())
                vacates |= bool((happens & ~moves).any())
        if np.ptp(chances) > _NOISE:
            self._refuse("removes a synapse with a chance that depends on its neurons")
        return _Leaving(float(np.mean(chances)), new_weights, vacates)

    def _forming(self, weight: float) -> tuple[Array, set[float]]:
        """The chance that a vacant slot takes the drawn source, and the weights that it may get."""
        chances = []
        new_weights = set()
        for old_weight in (0.0, 2 * weight):
            chances.append(np.zeros((len(self._targets), self._sources)))
            for outcome in self._outcomes(VACANT, old_weight):
                forms = (outcome.chance > 0) & (outcome.source >= 0)
                if (forms & (outcome.source != self._partner)).any():
                    self._refuse("gives a synapse a source that is not drawn evenly from all")
                chances[-1] += outcome.chance * forms
                new_weights |= set(np.unique(outcome.weight[forms]).tolist())
        if np.ptp(chances, axis=0).max() > _NOISE:
            self._refuse("forms a synapse with a chance that depends on the weight of the one before")
        return chances[0], new_weights

    def _by_distance(self, chances: Array) -> tuple[tuple[int, int], tuple[float, ...]]:
        """The torus on which the chances depend only on distance, and the chance at each square of that."""
        for grid in self._grids():
            quick = slice(_QUICK_TARGETS)
            if _table_of(chances[quick], distances(self._partner, self._targets[quick], *grid)) is not None:
                table = _table_of(chances, distances(self._partner, self._targets, *grid))
                if table is not None:
                    return grid, tuple(table.tolist())
        return self._refuse("forms synapses with a chance that depends on more than a distance on a torus")

    def _grids(self) -> list[tuple[int, int]]:
        """One without distances; those that the sources or the targets fill; and those that parameters may name."""
        grids = [(1, 1)]
        for size in (self._sources, self._target_count):
            grids += [(size // columns, columns) for columns in range(size, 1, -1) if size % columns == 0]
        named = [int(value) for value in self._plasticity.params.values() if value.dtype.kind == "i" and value > 0]
        return [*grids, *((rows, columns) for rows, columns in product(named, named) if columns > 1)]


class _Leaving(NamedTuple):
    chance: float
    new_weights: set[float]  # of a synapse that moves
    vacates: bool  # whether it may leave its slot vacant


def _table_of(chances: Array, squares: Array) -> Array | None:
    """The chance at each square of a distance, if each has one."""
    squares = np.minimum(squares, _MOST_PAIRS)  # no core could hold a longer table
    table = np.zeros(squares.max() + 1)
    table[squares] = chances
    return table if np.abs(table[squares] - chances).max() <= _NOISE else None


def _with_named_draws(roots: list[Expr]) -> tuple[list[Expr], list[str]]:
    """Puts a variable in the place of each `uniform()`, and returns their names too."""
    bits = [node for node in walk(roots) if node.op.startswith("threefry")]
    names: Mapping[Expr, str] = {uniform(node): f"$draw{number}" for number, node in enumerate(bits)}
    rewritten = rewrite(roots, lambda node: var(names[node]) if node in names else node)
    return rewritten, [name for name in names.values() if name in variables(*rewritten)]


def _compared_with(value: Expr, roots: list[Expr], also: list[Expr] | None = None) -> list[Expr] | None:
    """All that the value, or one of its forms in `also`, is compared with. None if it is used in any other way."""
    forms = {value, *(also or ())}
    levels = []
    for node in walk(roots):
        if node not in forms and forms.intersection(node.args):
            if node.op not in ("lt", "le"):
                return None
            levels += [arg for arg in node.args if arg not in forms]
    return levels
