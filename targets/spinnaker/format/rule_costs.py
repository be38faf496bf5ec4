"""What the rules onto a population take of a core's memory and time."""

from collections.abc import Collection

from axonc.targets.spinnaker.format.deferred_stdp import DOPAMINE, HISTORY, RowRule
from axonc.targets.spinnaker.format.layouts import WORD
from axonc.targets.spinnaker.format.rewiring_region import MOST_ATTEMPTS, MOST_SENDERS, Sender, pace_of

_ENTRY_BYTES = 2  # of a table
_TRACE_BYTES = {"pair": 2, "nearest_pair": 0, "pfister_triplet": 8, "vogels_2011": 2}  # in each slot
_DOPAMINE_BYTES = 2 * HISTORY + 4  # a trace in each slot, and a word that marks the slots of dopamine
_REWIRING_BYTES = 256  # its headers, and the heap's own words
_ATTEMPT_BYTES = 76  # the state of an attempt to rewire, and its places in two queues

# Cycles for a synapse, over those under a pair rule.
_TRIPLET_EFFORT = 1.3
_TAGGED_EFFORT = 2.1
_ATTEMPT_CYCLES = 70  # to draw a neuron, on every core
_OWN_ATTEMPT_CYCLES = 540  # to draw a slot and change its row, on the core that has the neuron


def learning_bytes(rules: Collection[RowRule]) -> tuple[int, int]:
    """What these rules take on a core: once, and for each neuron's history of spikes."""
    tables = set()
    histories = {}  # the bytes of the traces in each
    for rule in rules:
        # A binary has one set of tables, even if two of them are alike.
        tables |= {(rule.is_standard and trace, table) for trace, table in rule.tables.items()}
        if rule.learns:
            kept = (rule.timing, *(rule.tables.get(trace) for trace in (DOPAMINE, "minus", "slow_plus")))
            histories[kept] = rule.history * _TRACE_BYTES[rule.timing] + _DOPAMINE_BYTES * rule.is_modulated
    once = _ENTRY_BYTES * sum(len(table) for _, table in tables)
    once += sum(_rewiring_bytes(rule) for rule in rules if rule.rewires)
    time_words = max((1 + rule.history for rule in rules if rule.learns), default=0)  # a count, and one for each slot
    return once, WORD.itemsize * time_words + sum(histories.values())


def _rewiring_bytes(rule: RowRule) -> int:
    """With room for as many senders as there can be."""
    senders = min(rule.words["sources"], MOST_SENDERS) + 1
    attempts = min(pace_of(rule).attempts, MOST_ATTEMPTS)
    return _REWIRING_BYTES + _ATTEMPT_BYTES * attempts + WORD.itemsize * len(Sender._fields) * senders


def learning_effort(rules: Collection[RowRule]) -> float:
    """A core's cycles for a plastic synapse, over those under a pair rule."""
    efforts = [_TAGGED_EFFORT for rule in rules if rule.is_modulated]
    efforts += [_TRIPLET_EFFORT for rule in rules if rule.timing == "pfister_triplet"]
    return max(efforts, default=1.0)


def rewiring_cycles(rules: Collection[RowRule]) -> tuple[float, float]:
    """Those of a mean step: on each core of the population, and for each of a core's neurons."""
    per_core = 0.0
    per_neuron = 0.0
    for rule in rules:
        if rule.rewires:
            pace = pace_of(rule)
            per_core += _ATTEMPT_CYCLES * pace.attempts / pace.steps
            per_neuron += _OWN_ATTEMPT_CYCLES * pace.attempts / pace.steps / rule.words["targets"]
    return per_core, per_neuron
