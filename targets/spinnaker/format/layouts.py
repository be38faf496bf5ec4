"""The names of files, and the bit fields of keys, tables and rows: all that the emitter and the decoder share."""

from functools import cache
from typing import NamedTuple

import numpy as np

from axonc.compiler.arrays import ranges
from axonc.compiler.diagnostics import BuildFault
from axonc.compiler.ir.types import Array
from axonc.targets.common.bitfields import Field, Layout

PLACEMENTS = "placements.json"
POPULATIONS = "populations.json"
RULES = "rules.json"
# Folders.
CORES = "cores"
KERNELS = "kernels"
SOURCES = "sources"


def order_name(population: int) -> str:
    """The file that lists a population's neurons in the order in which its cores hold them."""
    return f"order{population}.npy"


COLOUR_BITS = 4  # below the neuron's index in a key: the sender's step, modulo 16
WEIGHT_BITS = 16
LARGEST_WEIGHT = (1 << WEIGHT_BITS) - 1

# SpiNNaker 1. A table is two counts, its entries sorted by key, and the list of addresses that they index.
TABLE_ENTRY = np.dtype(
    [
        ("key", "<u4"),
        ("mask", "<u4"),
        ("addresses", "<u4"),
        ("core_mask", "<u2"),
        ("core_shift", "<u2"),
        ("rows_per_core", "<u2"),
        ("filter_words", "<u2"),
    ]
)
ADDRESSES = Layout(Field("start", 13), Field("colour_bits", 3), Field("count", 16))
ADDRESS = Layout(Field("last_word", 8), Field("offset", 24))  # the rows' length - 1; their offset in ROW_ALIGNMENT
NO_ADDRESS = (1 << 24) - 1
ROW_ALIGNMENT = 16  # bytes
LONGEST_ROW = 256  # words, without the header
# A static row is its count of plastic words (0), of static words, and of control words (0), then the words.
ROW_HEADER = 3  # words
STATIC_COUNT = 1  # which word of the header counts the static words
# A plastic row is its count of plastic words, those words, 0, its count of synapses, and their control half-words (the
# low half of a static word). The plastic words are the time of its last spike, a `ROW_STATE`, and half-word weights.
# The binaries that keep no trace expect the weights at once, so for them the `ROW_STATE` comes last.
PLASTIC_HEADER = 2  # words
ROW_STATE = Layout(Field("trace", 16), Field("rule", 16))
# A row of dopamine has this as its one plastic word, and whole words as controls: a target, and a concentration on top.
DOPAMINE_STATE = Layout(Field("receptor", 30), Field("is_reward", 1), Field("is_dopamine", 1))


class RowFormat(NamedTuple):
    """What a kind of row has between and after its three counts."""

    header_words: int  # that begin its plastic words
    plastic_halves: int  # of each synapse: its weight, and then its tag
    control_halves: int  # of each synapse
    has_trace: bool = True  # if not, the last of the header's words comes after the weights

    def plastic_words(self, synapses: Array) -> Array:
        return np.asarray(self.header_words + (self.plastic_halves * synapses + 1) // 2)

    def words(self, synapses: Array) -> Array:
        return np.asarray(self.plastic_words(synapses) + (self.control_halves * synapses + 1) // 2)

    def weight_halves(self, rows: Array, counts: Array) -> Array:
        """The half-word of each weight in the rows that begin at these words."""
        first = 2 * (rows + self.header_words + self.has_trace)
        return np.asarray(np.repeat(first, counts) + self.plastic_halves * ranges(np.zeros_like(counts), counts))

    @property
    def capacity(self) -> int:
        """The most synapses in a row. It is even, so that neither part is padded."""
        return (LONGEST_ROW - self.header_words) // (self.plastic_halves + self.control_halves) * 2


STATIC_ROWS = RowFormat(0, 0, 2)
PLASTIC_ROWS = RowFormat(PLASTIC_HEADER, 1, 1)
UNTRACED_ROWS = RowFormat(PLASTIC_HEADER, 1, 1, has_trace=False)
TAGGED_ROWS = RowFormat(PLASTIC_HEADER, 2, 1)
DOPAMINE_ROWS = RowFormat(1, 0, 2)

# SpiNNaker 2. A table is a count, the sorted keys that have a row, and the word at which each row ends.
# A key with PLASTIC_FLAG for its colour has a plastic row: the `PLASTIC_HEADER`, and then whole synapse words.
PLASTIC_FLAG = 1
INDEX_KEY = np.dtype("<u4")
INDEX_END = np.dtype("<u2")

WORD = np.dtype("<u4")


@cache
def synapse_layout(neuron_bits: int, receptor_bits: int) -> Layout:
    """A whole ring's delay reads as 0."""
    return Layout(
        Field("target", neuron_bits),
        Field("receptor", receptor_bits),
        Field("delay", 32 - WEIGHT_BITS - neuron_bits - receptor_bits),
        Field("weight", WEIGHT_BITS),
    )


def master_table(content: bytes) -> tuple[Array, Array]:
    """Its entries and its address words."""
    entries, addresses = np.frombuffer(content, WORD, 2).tolist()
    size = 2 * WORD.itemsize + entries * TABLE_ENTRY.itemsize
    if len(content) != size + addresses * WORD.itemsize:
        raise BuildFault("its master population table is not as long as its counts say")
    return np.frombuffer(content, TABLE_ENTRY, entries, 2 * WORD.itemsize), np.frombuffer(content[size:], WORD)


def repeats_name(number: int) -> str:
    """The file that orders the repeated pairs of the rule with this place in `RULES`."""
    return f"repeats{number}.npy"


def image_name(place: tuple[int, ...], part: str) -> str:
    """The file of a core's "neurons", "table" or "rows"."""
    return "_".join(map(str, place)) + f".{part}.bin"
