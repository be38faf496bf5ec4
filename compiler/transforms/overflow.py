"""Turns the marks of `ir/limits.py` into states that count overflows, and that keep the first unforeseen one.

A chip computes both sides of every choice, so not each saturation matters. A voltage that shoots past its range is
discarded by the reset, and one that is held ignores its update. So a saturation counts only in the steps in which its
value is *used*: it reaches a state or a payload, or a comparison that it then fails.
"""

from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import replace
from functools import lru_cache, reduce
from operator import and_, or_
from typing import TypeAlias

import numpy as np

from axonc.compiler.ir.expr import Expr, const, maximum, minimum, select, substitute, var, walk
from axonc.compiler.ir.limits import MARKS, WRAPPED, limits_in, unmarked
from axonc.compiler.ir.model import HELD, STEP, Model, Variable
from axonc.compiler.ir.network import Network, Population
from axonc.compiler.ir.rule import Assignments, Rule, State
from axonc.compiler.ir.types import BOOL, I32, Array
from axonc.compiler.lowered import Lowered, View
from axonc.compiler.transforms.rule_kernel import expressions, map_expressions

OVERFLOWS = "$overflows"  # of each neuron, or each synapse that is expected to overflow: how often it did
# A state of each neuron or synapse. It is 0 until an unforeseen overflow. Then its low bits have the number of the
# limit, from 1, and the others have the step, as far as they hold it.
FIRST_OVERFLOW = "$first_overflow"
_LIMIT_BITS = 6
_MOST_LIMITS = (1 << _LIMIT_BITS) - 1  # any further ones share the last number
_STEP_MASK = (1 << (I32.bits - _LIMIT_BITS)) - 1
_SIGN_BIT = I32.bits - 1
_MOST_PATHS = 4  # a value with more ways to a result than this counts as always used

_Path: TypeAlias = frozenset[Expr]  # the conditions under which a value reaches a result by one way
_ALWAYS: _Path = frozenset()
_Names: TypeAlias = tuple[str, ...]
Foreseen: TypeAlias = Mapping[
    str, Collection[str]
]  # by population or projection, the limits that it is expected to meet


def with_counters(network: Network, foreseen: Foreseen | None) -> tuple[Network, dict[str, _Names]]:
    """Gives counters to each population and rule that has marks, and returns their unforeseen limits by number.

    If `foreseen` is None, every overflow is expected, and so only counted.
    """
    numbered = {}
    populations = []
    for population in network.populations:
        if not population.model.is_source and _has_marks(population.model):
            name = population.name
            expected = limits_in(population.model.expressions()) if foreseen is None else foreseen.get(name, ())
            population, numbered[name] = _counting(population, expected)
        populations.append(population)

    learning = {}
    for name, projection in network.plastic.items():
        plasticity = projection.plasticity
        assert plasticity
        if limits_in(expressions(plasticity.rule)):
            expected = limits_in(expressions(plasticity.rule)) if foreseen is None else foreseen.get(name, ())
            rule, numbered[name] = _counting_rule(plasticity.rule, expected)
            learning[name] = replace(projection, plasticity=replace(plasticity, rule=rule))
    projections = tuple(learning.get(projection.name, projection) for projection in network.projections)
    return replace(network, populations=tuple(populations), projections=projections), numbered


def counted_on_chip(lowered: Lowered, only: Collection[str] | None = None) -> Lowered:
    """Makes the counters part of the lowered network, for a target that emits C. `only` names the populations."""
    network = lowered.network
    chosen = network
    if only is not None:
        chosen = replace(network, populations=tuple(network[name] for name in only), projections=())
    foreseen = {name: view.limits.foreseen for name, view in lowered.views.items()}
    counting, numbered = with_counters(chosen, foreseen)
    if only is not None:
        counting = replace(network, populations=tuple({**network.by_name, **counting.by_name}.values()))

    views = dict(lowered.views)
    for name, names in numbered.items():
        view = views.get(name, View())
        views[name] = replace(view, limits=replace(view.limits, numbered=names))
    return replace(lowered, network=counting, views=views)


def read_first_overflows(words: Array, since: int) -> tuple[Array, Array]:
    """The step and the limit, from 0, in each of some values of `FIRST_OVERFLOW` that were set from step `since` on."""
    words = words.astype(np.int64)
    steps_later = ((words >> _LIMIT_BITS) - since) & _STEP_MASK
    return since + steps_later, (words & _MOST_LIMITS) - 1


@lru_cache(maxsize=256)
def _has_marks(model: Model) -> bool:
    return bool(limits_in(model.expressions()))


def _counting(population: Population, foreseen: Collection[str]) -> tuple[Population, _Names]:
    model, names = _counting_model(population.model, frozenset(foreseen))
    zeros = dict.fromkeys((OVERFLOWS, FIRST_OVERFLOW), np.zeros((), np.int32))
    return population.tuned({**population.values, **zeros}, model), names


@lru_cache(maxsize=256)
def _counting_model(model: Model, foreseen: frozenset[str]) -> tuple[Model, _Names]:
    overflowed = _overflows(_results(model))
    unforeseen = {name: condition for name, condition in overflowed.items() if name not in foreseen}
    names = tuple(reversed(unforeseen))  # so that a cause has a higher number than its effects
    number = _limit_number(unforeseen, names)
    expected = [condition.to(I32) for name, condition in overflowed.items() if name in foreseen]
    happened = reduce(or_, expected, minimum(number, 1))
    counters = {
        OVERFLOWS: var(OVERFLOWS, I32) + happened,
        FIRST_OVERFLOW: _first_overflow(number),
    }
    states = {**model.states, **dict.fromkeys(counters, Variable(I32))}
    counting = replace(model, states=states, step={**model.step, **counters})
    return counting.rewritten(_without_marks), names


def _results(model: Model) -> list[Expr]:
    """What one step leaves or sends, in terms of the old state."""
    stepped = {name: model.step.get(name, model.var(name)) for name in model.states}
    for name in model.hold.states if model.hold else ():
        stepped[name] = select(HELD, model.var(name), stepped[name])
    sent = [] if model.payload is None else [substitute(model.payload, stepped)]
    if model.spike is None:
        return [*stepped.values(), *sent]

    spike = substitute(model.spike, stepped)
    fired = spike if spike.type is BOOL else spike > 0
    if model.hold:
        fired &= ~HELD
    final = dict(stepped)
    for name, value in model.reset.items():
        final[name] = select(fired, substitute(value, stepped), stepped[name])
    sent = [select(fired, payload, const(0, payload.type)) for payload in sent]
    return [*final.values(), spike, *sent]


def _counting_rule(rule: Rule, expected: Collection[str]) -> tuple[Rule, _Names]:
    """Each synapse counts the expected overflows of the handlers that run on it, and keeps the first other one.

    So an overflow of a neuron's trace counts once for each synapse that shares the trace.
    """
    names = [name for name in reversed(limits_in(expressions(rule))) if name not in expected]

    def counting(assignments: Assignments, also: Iterable[Expr] = ()) -> Assignments:
        overflowed = _overflows([*assignments.values(), *also])
        unforeseen = {name: met for name, met in overflowed.items() if name in names}
        foreseen = [met.to(I32) for name, met in overflowed.items() if name in expected]
        counted = dict(assignments)
        if unforeseen:
            counted[FIRST_OVERFLOW] = _first_overflow(_limit_number(unforeseen, names))
        if foreseen:
            counted[OVERFLOWS] = var(OVERFLOWS, I32) + reduce(or_, foreseen)
        return counted

    periodic = [replace(update, assign=counting(update.assign, update.sums.values())) for update in rule.periodic]
    counters = (FIRST_OVERFLOW, OVERFLOWS) if expected else (FIRST_OVERFLOW,)
    rule = replace(
        rule,
        states={**rule.states, **dict.fromkeys(counters, State(type=I32))},
        on_pre=counting(rule.on_pre, [rule.amount]),
        on_post=counting(rule.on_post),
        on_reward=counting(rule.on_reward),
        periodic=tuple(periodic),
    )
    return map_expressions(rule, _without_marks), tuple(names)


def _without_marks(expr: Expr) -> Expr:
    return unmarked([expr])[0]


def _limit_number(overflowed: Mapping[str, Expr], names: Sequence[str]) -> Expr:
    """The highest number, from 1, of the limits that are met in this step; or 0.

    This and the counters are arithmetic, since C compilers turn a chain of choices into branches, and vectorise none.
    """
    numbers = [-met.to(I32) & min(names.index(name) + 1, _MOST_LIMITS) for name, met in overflowed.items()]
    return reduce(maximum, numbers) if numbers else const(0, I32)


def _first_overflow(number: Expr) -> Expr:
    known = var(FIRST_OVERFLOW, I32)
    is_met = -number >> _SIGN_BIT  # all ones, or 0
    is_known = -(known & _MOST_LIMITS) >> _SIGN_BIT
    return known | (((STEP << _LIMIT_BITS) | number) & is_met & ~is_known)


def _overflows(results: list[Expr]) -> dict[str, Expr]:
    """For each limit, whether it is met in this step, in a way that can reach the results."""
    nodes = walk(results)
    paths = _paths_to_results(nodes, results)
    overflowed: dict[str, Expr] = {}
    for node in nodes:
        if node.op not in MARKS or node not in paths:
            continue
        _, condition = node.args
        if node.op != WRAPPED and _ALWAYS not in paths[node]:
            condition &= reduce(or_, (reduce(and_, path) for path in paths[node].values()))
        known = overflowed.get(node.value)
        overflowed[node.value] = condition if known is None else known | condition
    return overflowed


def _paths_to_results(nodes: list[Expr], results: list[Expr]) -> dict[Expr, dict[_Path, tuple[Expr, ...]]]:
    """The paths from each node. Each is also given in a fixed order, so that the same model gives the same code."""
    paths: dict[Expr, dict[_Path, tuple[Expr, ...]]] = {result: {_ALWAYS: ()} for result in results}
    for node in reversed(nodes):
        for operand, conditions in _uses(node):
            for path in paths.get(node, {}).values():
                _add_path(paths.setdefault(operand, {}), (*path, *conditions))
    return paths


def _add_path(paths: dict[_Path, tuple[Expr, ...]], conditions: tuple[Expr, ...]) -> None:
    """Of two paths, one that needs all that the other needs adds nothing."""
    new = frozenset(conditions)
    if any(known <= new for known in paths):
        return
    for known in [known for known in paths if new <= known]:
        del paths[known]
    paths[new] = tuple(dict.fromkeys(conditions))
    if len(paths) > _MOST_PATHS:
        paths.clear()
        paths[_ALWAYS] = ()


def _uses(node: Expr) -> list[tuple[Expr, tuple[Expr, ...]]]:
    """Each operand, with the conditions under which its saturation could change the node."""
    if node.op in MARKS:
        return [(node.args[0], ())]
    if node.op == "select":
        condition, yes, no = node.args
        return [(condition, ()), (yes, (condition,)), (no, (~condition,))]
    if node.op in ("lt", "le"):  # a value that passes a level although it saturated would have passed it anyway
        return [(side, (~node,)) for side in node.args]
    return [(operand, ()) for operand in node.args]
