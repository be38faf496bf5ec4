"""What a binary is told of structural plasticity, and what it records.

In each step, every core of a population makes the same few *attempts*. An attempt draws a neuron, and the core that
has it draws one of that neuron's slots from a table, fetches the row of its source or of a random one, and may change
the row. The chances are per attempt, so they are those of the lowered rule over the rate at which a slot is drawn.

A row has room for as many synapses as the table has columns. That is more than a neuron's slots, since a source may
have more synapses on a core than a neuron has sources. The other columns name a row that is always empty, so an attempt
that draws one does nothing.
"""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from axonc.compiler.ir.types import Array
from axonc.targets.common.bitfields import Field, Layout
from axonc.targets.spinnaker.format.deferred_stdp import RowRule
from axonc.targets.spinnaker.format.layouts import COLOUR_BITS, WORD
from axonc.targets.spinnaker.format.regions import WORD_MASK, Content, words_of
from axonc.targets.spinnaker.format.rewiring import CERTAIN, FORMATION

ENTRY = Layout(Field("population", 8), Field("sender", 8), Field("neuron", 16))  # of the table of slots
NO_NEURON = 0xFFFF
MOST_SENDERS = 255  # cores of the source. One more stands for the empty row
MOST_ATTEMPTS = 128  # in a step; a core keeps a state for each
FORMATION_SCALE = 0xFFFF  # a chance of 1 in the table by distance
RECORD_WORDS = 2  # of a change: its step, and `record_word`
SEED_WORDS = 4
SEEDS = slice(8, 8 + 2 * SEED_WORDS)  # the words of the seed that all cores share, and then those of the core's own
_HEADER_WORDS = 17
_SOURCE_WORDS = 5
_SENDER_WORDS = 6
_FORMATION_WORDS = 6
_LARGEST_CARRY = 698_769_068  # of the generator's state


class Pace(NamedTuple):
    attempts: int
    steps: int  # in which they are made; one of the two is 1


def pace_of(rule: RowRule) -> Pace:
    """The fewest attempts that give the likeliest change its rate."""
    words = rule.words
    likeliest = max(words["weak_chance"], words["strong_chance"], *rule.tables[FORMATION], 1) / CERTAIN
    per_step = likeliest / words["period"] * words["targets"] * words["row_synapses"]
    return Pace(math.ceil(per_step), 1) if per_step > 1 else Pace(1, int(min(1 / per_step, CERTAIN)))


class Sender(NamedTuple):
    """One core of the source, or of its delay extension."""

    key: int
    mask: int
    colour_bits: int
    neurons: int
    first_neuron: int
    address: int  # the place of its rows among the addresses of its entry in the master population table


def sender(key: int, mask: int, neurons: range, address: int) -> Sender:
    return Sender(key, mask, COLOUR_BITS, len(neurons), neurons.start, address)


def seeds(*identity: int) -> Array:
    """A valid state of the chip's generator."""
    state = np.random.SeedSequence(identity).generate_state(SEED_WORDS)
    state[1] |= 1
    state[3] = state[3] % _LARGEST_CARRY + 1
    return state


def reseeded(region: Content, trial: int) -> Content:
    words = region.words.copy()
    words[SEEDS] = np.concatenate([seeds(*seed.tolist(), trial) for seed in words[SEEDS].reshape(-1, SEED_WORDS)])
    return Content(words)


class NewSynapse(NamedTuple):
    receptor: int
    delay: int  # as a row holds it


def rewiring_region(rule: RowRule, own: range, senders: Sequence[Sender], new: NewSynapse, slots: Array) -> Content:
    """`own` are the core's neurons. `slots` has the target and source of each of their slots.

    The block of rows before that of each sender must be empty.
    """
    words = rule.words
    pace = pace_of(rule)
    population = words["targets"]
    columns = words["row_synapses"]
    is_fast = pace.attempts > 1
    allows_repeats = True
    key = (words["$key0"], words["$key1"])
    header = words_of(
        *(is_fast, max(pace), columns, population, len(own), own.start, own.stop - 1, allows_repeats),
        *(seeds(*key), seeds(*key, own.start + 1)),
        1,  # the source populations
    )
    idle = senders[0]._replace(neurons=0, address=senders[0].address - 1)
    # The binary gives a draw that equals a sender's last neuron plus 1 to that sender, so it needs one more.
    drawn_from = words["sources"] + 1
    source = words_of(len(senders) + 1, new.delay << 16 | new.delay, abs(words["new_weight"]), new.receptor, drawn_from)

    per_chance = pace.steps * population * columns / (pace.attempts * words["period"] * CERTAIN)
    # A draw forms a synapse even if it only equals the entry.
    formation = np.rint(np.array(rule.tables[FORMATION]) * per_chance * FORMATION_SCALE) - 1
    reached = np.flatnonzero(formation >= 0).max(initial=-1) + 1
    halves = np.pad(np.clip(formation[:reached], 0, FORMATION_SCALE), (0, reached % 2)).astype("<u2")
    per_column = -(-(WORD_MASK + 1) // words["grid_columns"]) & WORD_MASK  # by which the binary divides
    by_distance = words_of(words["grid_rows"], words["grid_columns"], per_column, per_column, len(halves), 0)
    removal = [min(round(words[name] * per_chance * WORD_MASK), WORD_MASK) for name in ("weak_chance", "strong_chance")]
    table = _slot_table(slots, own, columns, senders)
    parts = (header.words, source.words, [*senders, idle], table, by_distance.words, halves.view(WORD), removal)
    return words_of(*parts, words["least_strong"])


def _slot_table(slots: Array, own: range, columns: int, senders: Sequence[Sender]) -> Array:
    table = np.full((len(own), columns), ENTRY.pack(sender=len(senders)), WORD)
    first_neurons = np.array([sender.first_neuron for sender in senders])
    source = np.maximum(slots["source"], 0)
    sender = first_neurons.searchsorted(source, "right") - 1
    neuron = np.where(slots["source"] < 0, NO_NEURON, source - first_neurons[sender])
    column = np.arange(len(slots)) - slots["target"].searchsorted(slots["target"])
    table[slots["target"] - own.start, column] = ENTRY.pack(sender=sender, neuron=neuron)
    return table


class RewiringRegion:
    """The fields of a region's words."""

    def __init__(self, words: Array) -> None:
        header, source, rest = np.split(words, [_HEADER_WORDS, _HEADER_WORDS + _SOURCE_WORDS])
        is_fast, count, self.columns, self.population, neurons, first = header[:6].tolist()
        self.pace = Pace(count, 1) if is_fast else Pace(1, count)
        self.own = range(first, first + neurons)
        self.shared_seed, self.own_seed = header[SEEDS].reshape(-1, SEED_WORDS).tolist()
        sender_count, _, self.new_weight, _, self.drawn_from = source.tolist()
        senders, rest = np.split(rest, [sender_count * _SENDER_WORDS])
        self.senders = [Sender(*fields) for fields in senders.reshape(-1, _SENDER_WORDS).tolist()]
        table, rest = np.split(rest, [neurons * self.columns])
        self.table = table.reshape(neurons, self.columns)
        by_distance, halves, removal = np.split(rest, [_FORMATION_WORDS, -3])
        self.grid = by_distance[:2].tolist()
        self.formation = halves.view("<u2").tolist()
        self.weak_chance, self.strong_chance, self.least_strong = removal.tolist()


def record_word(formed: bool, source: int, target: int) -> int:
    """`target` counts within its core. Beyond 255 it overlaps the source."""
    return (formed | target << 1 | source << 9) & WORD_MASK
