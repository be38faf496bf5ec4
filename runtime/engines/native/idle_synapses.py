"""Spares a rule that runs in every step the synapses that it would leave as they are.

Rules for Loihi are written as `weight = clip(weight + a * x * post - b * pre * y - c * weight, low, high)`. Without a
spike at either end, the first two terms are 0. If the parameter c is 0 too, only the clip is left, and that changes a
weight at most once. Such an update gets gates, which stay open for all synapses until it has run once.
"""

from dataclasses import replace
from functools import lru_cache, reduce
from operator import and_

from axonc.compiler.ir.expr import Expr, const, var, variables
from axonc.compiler.ir.network import ONE_STEP
from axonc.compiler.ir.rule import Periodic, State
from axonc.compiler.ir.types import BOOL, I32
from axonc.compiler.transforms.rule_kernel import RuleKernel

SETTLED = "$settled"  # a shared state: 1 once the update has run on the present weights and parameters
_SPIKES = ("pre", "post")  # the states that count the spikes of this step
_NEVER = const(False, BOOL)


@lru_cache(maxsize=256)
def skipping_idle_synapses(kernel: RuleKernel) -> RuleKernel:
    rule = kernel.rule
    changing = [update for update in rule.periodic if kernel.within("synapse", update.assign) or update.emitted]
    is_changed_by_events = any(kernel.within("synapse", handler) for handler in rule.handlers.values())
    if len(changing) != 1 or is_changed_by_events or not all(name in rule.states for name in _SPIKES):
        return kernel
    (update,) = changing
    is_idle = _idle_without_spikes(kernel, update)
    if is_idle is _NEVER:
        return kernel

    visits_all = ~is_idle | var(SETTLED, I32).eq(0)
    pre, post = (rule.var(name).ne(0) for name in _SPIKES)
    gated = replace(update, assign={**update.assign, SETTLED: const(1, I32)}, gates=(pre | visits_all, post))
    periodic = tuple(gated if other is update else other for other in rule.periodic)
    states = {**rule.states, SETTLED: State("shared", I32)}
    return replace(kernel, rule=replace(rule, states=states, periodic=periodic))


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
    if term.op not in ("add", "sub", "mul"):
        return _NEVER
    left, right = (_zero_without_spikes(kernel, operand) for operand in term.args)
    return left | right if term.op == "mul" else left & right
