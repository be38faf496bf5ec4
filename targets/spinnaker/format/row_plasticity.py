"""Turns the words and tables of a core's rule into the IR's plasticity, and back."""

from functools import lru_cache

import numpy as np

from axonc.compiler.ir.expr import Expr, walk
from axonc.compiler.ir.model import Variable
from axonc.compiler.ir.network import ONE_STEP, Plasticity
from axonc.compiler.ir.rule import DELAY, WEIGHT, Rule, State
from axonc.compiler.ir.types import I32
from axonc.targets.spinnaker.format import rewiring
from axonc.targets.spinnaker.format.catalogue import FIXED
from axonc.targets.spinnaker.format.deferred_stdp import (
    DOPAMINE,
    TABLE_SHIFT,
    TAG,
    TRACES,
    WORDS,
    RowRule,
    RuleBuilder,
    Tables,
)
from axonc.targets.spinnaker.format.modulated_stdp import ModulatedRuleBuilder
from axonc.targets.spinnaker.format.rewiring import FORMATION

_TABLE_ORDER = (*TRACES["pfister_triplet"], TAG, DOPAMINE, FORMATION)


def plasticity(rule: RowRule, delay: Expr) -> Plasticity:
    """The rule of synapses with this delay. A modulated one has yet to be given its reward."""
    built = _rule(rule.timing, rule.is_standard, rule.history, tuple(rule.tables.items()))
    params = {name: np.array(rule.words[name], param.type.dtype) for name, param in built.params.items()}
    steps = rule.words["stage_steps"]
    axonal = (delay - 1) // steps * steps + 1 if steps else ONE_STEP
    return Plasticity(built, params, rewiring.INITIAL if rule.rewires else {}, axonal=axonal)


def row_rule(plasticity: Plasticity) -> RowRule:
    """The inverse of `plasticity`."""
    words = {name: int(plasticity.params.get(name, 0)) for name in (*WORDS, *plasticity.params)}
    return RowRule(words, _tables(plasticity.rule))


@lru_cache(maxsize=256)
def _tables(rule: Rule) -> Tables:
    """Each is without the 0 that closes it."""
    tables = {}
    for node in walk([*rule.on_pre.values(), *rule.on_post.values()]):
        if node.op == "lookup":
            index = node.args[0]
            tables[index.args[-1].value.removeprefix(TABLE_SHIFT)] = node.value
    for update in rule.periodic:
        [tables[FORMATION]] = (node.value for node in walk(update.assign.values()) if node.op == "lookup")
    return {name: tuple(tables[name].array[:-1].tolist()) for name in _TABLE_ORDER if name in tables}


@lru_cache(maxsize=256)
def _rule(timing: str, standard: bool, history: int, listed_tables: tuple[tuple[str, tuple[int, ...]], ...]) -> Rule:
    tables = dict(listed_tables)
    formation = tables.pop(FORMATION, None)
    if timing == FIXED:
        states = dict.fromkeys((WEIGHT, DELAY.value), State(type=I32))
        rule = Rule("fixed_weights", dict.fromkeys(WORDS, Variable(I32)), states)
    elif DOPAMINE in tables:
        rule = ModulatedRuleBuilder(timing, tables).rule()
    else:
        rule = RuleBuilder(timing, standard, tables, history).rule()
    return rule if formation is None else rewiring.with_rewiring(rule, formation)
