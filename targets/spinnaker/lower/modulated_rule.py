"""Recognises a rule in which dopamine turns a fading tag into weight, whatever its variables are called.

    in each step:  weight += tag (tonic + gain dopamine)

The dopamine is a decaying trace of the reward. The tag follows a timing rule, which is returned with the tag in the
weight's place, for `timing_rule.py` to read.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import NoReturn

from axonc.compiler.analysis.terms import RuleReader
from axonc.compiler.ir.expr import Expr, const, substitute, variables
from axonc.compiler.ir.network import Plasticity
from axonc.compiler.ir.rule import WEIGHT, Assignments, Periodic, Rule

Refuse = Callable[[str], NoReturn]  # takes the fault, worded to follow the rule's name


@dataclass(frozen=True)
class Modulation:
    tag: str  # its name in the rule
    gain: Expr  # the weight's change in one step, for a tag of 1 and a reward of 1 in that step
    tonic: Expr  # the same, without any reward
    dopamine_decay: float  # in one step
    tag_decay: float  # likewise
    low: Expr  # the weight's lower bound
    high: Expr
    tag_bounds: tuple[Expr, Expr] = (const(0), const(0))  # may be infinite

    @property
    def lifetime(self) -> float:
        """The steps for which the product of tag and dopamine lasts."""
        return 1 / (1 - self.tag_decay * self.dopamine_decay)


def split_modulation(plasticity: Plasticity, dt: float, refuse: Refuse) -> tuple[Modulation, Plasticity]:
    """Also returns the tag's rule. A decay that shares a block with the tag's other changes is left in that."""
    rule = plasticity.rule
    reader = RuleReader(plasticity, dt)
    updates = [update for update in rule.periodic if WEIGHT in update.assign]
    if rule.on_reward or any(WEIGHT in handler for handler in rule.handlers.values()):
        refuse("listens to a reward, and has more than a tag that the reward's trace turns into weight")
    if len(updates) != 1 or updates[0].gates or updates[0].sums:
        refuse("listens to a reward, and does not change the weight in one plain 'every' block")
    [update] = updates
    change, limits = reader.update(WEIGHT, update.assign[WEIGHT])
    if sorted(op for op, _ in limits) != ["max", "min"]:
        refuse("does not clip the weight on both sides, and a row has 16 bits for it")
    tag, dopamine, coefficients = _read_product(rule, reader, change, refuse)

    trace = rule.traces[dopamine]
    dopamine_decay = 1.0 if trace.decay is None else reader.value(trace.decay)
    if dopamine_decay >= 1:
        refuse(f"has a trace, '{dopamine}', that does not decay")
    if tag in plasticity.initial and not _is_zero(plasticity.initial[tag]):
        refuse(f"starts '{tag}' from something other than 0")
    tag_rule, tag_decay = _tag_rule(rule, tag, dopamine, reader, refuse)
    period = update.period.to(change.type)
    modulation = Modulation(
        tag,
        gain=coefficients[True] * trace.impulse / period,
        tonic=coefficients[False] / period,
        dopamine_decay=dopamine_decay,
        tag_decay=tag_decay,
        low=dict(limits)["max"],
        high=dict(limits)["min"],
    )
    return modulation, replace(plasticity, rule=tag_rule)


def _is_zero(expr: Expr) -> bool:
    return expr.is_const and not expr.value


def _read_product(rule: Rule, reader: RuleReader, change: Expr, refuse: Refuse) -> tuple[str, str, dict[bool, Expr]]:
    """The names of the tag and the dopamine, and the tag's coefficients with the dopamine and without."""
    rewards = [name for name in variables(change) if name in rule.traces and rule.traces[name].on == "reward"]
    of_synapse = {name for name, state in rule.variables.items() if state.scope == "synapse"} - {WEIGHT}
    tags = [name for name in variables(change) if name in of_synapse]
    if len(rewards) != 1 or len(tags) != 1:
        refuse("does not change the weight by one variable of the synapse times one trace of the reward")
    tag = rule.var(tags[0])
    dopamine = rule.var(rewards[0])
    coefficients = {True: const(0), False: const(0)}
    for monomial, coefficient in reader.terms(change).items():
        if tag in monomial and set(monomial) <= {tag, dopamine} and len(set(monomial)) == len(monomial):
            coefficients[dopamine in monomial] = coefficient
        elif reader.value(coefficient):
            refuse(f"changes the weight by more than '{tag.value}' times '{dopamine.value}'")
    return tag.value, dopamine.value, coefficients


def _tag_rule(rule: Rule, tag: str, dopamine: str, reader: RuleReader, refuse: Refuse) -> tuple[Rule, float]:
    """The rule with the tag for its weight, and the part of the tag's decay that is taken out of it."""
    own_decay = rule.traces[tag].decay if tag in rule.traces else None
    decay = 1.0 if own_decay is None else reader.value(own_decay)

    def renamed(assignments: Assignments) -> dict[str, Expr]:
        kept = {name: value for name, value in assignments.items() if name != WEIGHT}
        if variables(*kept.values()).keys() & {WEIGHT, dopamine}:
            refuse(f"lets the weight or the reward change '{next(iter(kept))}'")
        as_weight = {tag: rule.var(WEIGHT)}
        return {WEIGHT if name == tag else name: substitute(value, as_weight) for name, value in kept.items()}

    periodic: list[Periodic] = []
    for update in rule.periodic:
        assign = renamed(update.assign)
        period = reader.value(update.period)
        terms = reader.terms(assign[WEIGHT]) if assign.keys() == {WEIGHT} else {}
        if terms.keys() == {(rule.var(WEIGHT),)} and not update.gates:
            [factor] = terms.values()
            decay *= max(reader.value(factor), 0) ** (1 / period)
        elif assign:
            periodic.append(replace(update, assign=assign))
    tag_rule = replace(
        rule,
        states={name: state for name, state in rule.states.items() if name != tag},
        traces={name: trace for name, trace in rule.traces.items() if name not in (tag, dopamine)},
        on_pre=renamed(rule.on_pre),
        on_post=renamed(rule.on_post),
        periodic=tuple(periodic),
    )
    return tag_rule, decay
