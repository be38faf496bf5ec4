"""Spares a rule that runs in every step the synapses that it would leave as they are.

Rules for Loihi are written as `weight = clip(weight + a * x * post - b * pre * y - c * weight, low, high)`. Without a
spike at either end, the first two terms are 0. If the parameter c is 0 too, only the clip is left, and that changes a
weight at most once. Such an update gets gates, which stay open for all synapses until it has run once.

Where every synapse does change, as under a fading tag, those without a spike at least get the shorter formula.
"""

from collections.abc import Mapping
from dataclasses import replace
from functools import lru_cache, reduce
from operator import and_

from axonc.compiler.ir.evaluate import evaluate
from axonc.compiler.ir.expr import Expr, const, rewrite, var, variables, walk
from axonc.compiler.ir.network import ONE_STEP
from axonc.compiler.ir.rule import Assignments, Periodic, State
from axonc.compiler.ir.types import BOOL, I32, Array
from axonc.compiler.transforms.rule_kernel import RuleKernel

SETTLED = "$settled"  # a shared state: 1 once the update has run on the present weights and parameters
_SPIKES = ("pre", "post")  # the states that count the spikes of this step
_NEVER = const(False, BOOL)
# Operations that give finite results. 0 times any other may be NaN.
_KEEP_FINITE = {"var", "const", "add", "sub", "mul", "neg", "abs", "min", "max", "select", "tanh"}


def skipping_idle_synapses(kernel: RuleKernel, params: Mapping[str, Array], dt: float) -> RuleKernel:
    """The kernel with gates, if they would close under these parameters. Either result is right under any others."""
    gated, is_idle = _gated(kernel)
    return gated if evaluate(is_idle, kernel.constant_values(params, dt)) else kernel


@lru_cache(maxsize=256)
def _gated(kernel: RuleKernel) -> tuple[RuleKernel, Expr]:
    """Also returns the condition on the constants under which its gates close."""
    rule = kernel.rule
    changing = [update for update in rule.periodic if kernel.within("synapse", update.assign) or update.emitted]
    is_changed_by_events = any(kernel.within("synapse", handler) for handler in rule.handlers.values())
    if len(changing) != 1 or is_changed_by_events or not all(name in rule.states for name in _SPIKES):
        return kernel, _NEVER
    (update,) = changing
    is_idle = _idle_without_spikes(kernel, update)
    if is_idle is _NEVER:
        return kernel, _NEVER

    visits_all = ~is_idle | var(SETTLED, I32).eq(0)
    pre, post = has_spike(kernel)
    gated = replace(update, assign={**update.assign, SETTLED: const(1, I32)}, gates=(pre | visits_all, post))
    periodic = tuple(gated if other is update else other for other in rule.periodic)
    states = {**rule.states, SETTLED: State("shared", I32)}
    return replace(kernel, rule=replace(rule, states=states, periodic=periodic)), is_idle


def has_spike(kernel: RuleKernel) -> list[Expr]:
    """A condition on an axon, and one on a target. Each is false if the rule does not ask."""
    rule = kernel.rule
    return [rule.var(name).ne(0) if name in rule.states else _NEVER for name in _SPIKES]


def without_spikes(assignments: Assignments) -> dict[str, Expr]:
    """What the assignments come to in a synapse that has no spike at either end."""

    def simplified(node: Expr) -> Expr:
        is_zero = [operand.is_const and operand.value == 0 for operand in node.args]
        is_spike = node.op == "var" and node.value in _SPIKES
        if is_spike or (node.op == "mul" and any(is_zero) and _is_finite(node)):
            return const(0, node.type)
        if node.op in ("add", "sub") and is_zero[1]:
            return node.args[0]
        if node.op == "add" and is_zero[0]:
            return node.args[1]
        return node

    return dict(zip(assignments, rewrite(assignments.values(), simplified), strict=True))


def _is_finite(term: Expr) -> bool:
    """Whether finite states are sure to give it a finite value."""
    return all(node.op in _KEEP_FINITE or not node.type.is_float for node in walk([term]))


def _idle_without_spikes(kernel: RuleKernel, update: Periodic) -> Expr:
    """A condition on the constants, under which the update only clips the synapses that have no spike."""
    if update.gates or update.emitted or update.period is not ONE_STEP:
        return _NEVER
    conditions = []
    for name, value in kernel.within("synapse", update.assign).items():
        while value.op in ("min", "max") and variables(value.args[1]).keys() <= kernel.constants.keys():
            value = value.args[0]
        if value.op not in ("add", "sub") or value.args[0] is not kernel.rule.var(name):
            return _NEVER
        conditions.append(_zero_without_spikes(kernel, value.args[1]))
    return _NEVER if any(condition is _NEVER for condition in conditions) else reduce(and_, conditions)


def _zero_without_spikes(kernel: RuleKernel, term: Expr) -> Expr:
    """A condition on the constants, under which the term is exactly 0 in a synapse that has no spike."""
    if term.op == "var" and term.value in _SPIKES:
        return const(True, BOOL)
    if term.op == "var" and term.value in kernel.constants:
        return term.eq(0)
    if term.op not in ("add", "sub", "mul") or not _is_finite(term):
        return _NEVER
    left, right = (_zero_without_spikes(kernel, operand) for operand in term.args)
    return left | right if term.op == "mul" else left & right
