"""Reads the compressed lists of synapses that input axons point to.

A list is a run of entries, ended by a count of 0. An entry's header names a synapse format and a number of slots, and
the format says how wide each slot's fields are. All the lists of a batch are walked together, one entry at a time.
"""

from typing import NamedTuple

import numpy as np

from axonc.compiler.arrays import ranges
from axonc.compiler.ir.types import Array
from axonc.runtime.spool import release
from axonc.targets.loihi.emulate.decode import Tables, batches_of
from axonc.targets.loihi.format.tables import (
    ENTRY,
    ENTRY_SYNAPSES,
    INPUT_AXON,
    WORD,
    Compression,
    Sign,
)
from axonc.targets.loihi.hardware import GRAIN, MANTISSA_BITS, WEIGHT_MAX, SynapseKind

_BATCH_WORDS = 1 << 16  # of synaptic memory
_ADDRESS_BITS = INPUT_AXON.fields["first_word"].bits + 1  # of a list in its core; those of later atoms lie further on
_HALF_WORD_SHIFT = 5
_HALF_WORD_BITS = 1 << _HALF_WORD_SHIFT


class Synapses(NamedTuple):
    """Sorted by axon. Static weights of 0, which only fill holes, are left out."""

    axon: Array
    compartment: Array  # numbered over all cores
    weight: Array
    delay: Array  # the chip's, from 0


class StoredSynapses(NamedTuple):
    """All that lists hold. Formats are numbered over all cores."""

    axon: Array
    compartment: Array
    format: Array
    mantissa: Array
    delay: Array
    tag: Array


class Lists(NamedTuple):
    """The different lists behind some input axons. The axons of a convolution share theirs, each with its own base."""

    number: Array  # by axon: which list is its
    shift: Array  # by axon: what it adds to that list's compartments
    first: Array  # where each list begins in the next three, and lastly their length
    compartment: Array
    weight: Array
    delay: Array

    @property
    def sizes(self) -> Array:
        """The synapses behind each axon."""
        return np.diff(self.first)[self.number]


def read_lists(tables: Tables, axons: Array) -> Lists:
    """The delivering synapses of some input axons, which ascend. Each list is decoded once."""
    row = tables.axon_row[axons]
    fields = INPUT_AXON.unpack(tables.image.tables["input_axons"][row])
    words = fields["words"].astype(np.int64)
    base = fields["base"].astype(np.int64)
    first_word = fields["first_word"] + (axons - tables.first_atom[row]) * words
    identity = tables.axon_core[axons].astype(np.int64) << _ADDRESS_BITS | first_word
    identity = (identity << INPUT_AXON.fields["words"].bits | words) << 1 | tables.learns[axons]

    # The axon with the highest base stands for its list: if its compartments exist, so do those of the others.
    base_bits = INPUT_AXON.fields["base"].bits
    order = np.argsort(identity << base_bits | base)
    is_last = np.diff(identity[order], append=-1) != 0
    chosen = np.sort(order[is_last])
    number = np.empty(len(axons), np.int64)
    number[order] = chosen.searchsorted(order[is_last])[np.cumsum(is_last) - is_last]

    parts = [delivering_synapses(tables, batch) for batch in batches_of(axons[chosen], words[chosen])]
    release(_half_words(tables))
    found = Synapses(*map(np.concatenate, zip(*parts, strict=True)))
    first = np.append(found.axon.searchsorted(axons[chosen]), len(found.axon))
    return Lists(number, base - base[chosen][number], first, found.compartment, found.weight, found.delay)


def delivering_synapses(tables: Tables, axons: Array) -> Synapses:
    """The synapses behind some input axons, with the weights that they deliver."""
    found = stored_synapses(tables, axons)
    exponent = tables.formats["exponent"][found.format]
    scaled = (found.mantissa << (exponent + MANTISSA_BITS)) >> MANTISSA_BITS  # a negative exponent rounds down
    weight = np.clip(scaled, -WEIGHT_MAX // GRAIN, WEIGHT_MAX // GRAIN) * tables.image.hardware.grain
    real = (weight != 0) | tables.learns[found.axon]
    return Synapses(
        axon=found.axon[real],
        compartment=found.compartment[real].astype(np.int32),
        weight=weight[real].astype(np.int32),
        delay=found.delay[real].astype(np.int8),
    )


def list_sizes(tables: Tables, axons: Array) -> Array:
    """The number of delivering synapses behind each of some input axons, which ascend."""
    return np.concatenate([read_lists(tables, batch).sizes for batch in by_cores(tables, axons)])


def by_cores(tables: Tables, axons: Array) -> list[Array]:
    """Cuts ascending axons into batches of whole cores, whose lists are few enough to decode together."""
    batch_of_core = np.cumsum(tables.image.rows["synapses"]) // _BATCH_WORDS
    return np.split(axons, np.flatnonzero(np.diff(batch_of_core[tables.axon_core[axons]])) + 1)


def list_kinds(tables: Tables, axons: Array) -> Array:
    """The `SynapseKind` behind each of some input axons, by the first entry of its list."""
    image = tables.image
    core = tables.axon_core[axons]
    first_word = INPUT_AXON.extract(image.tables["input_axons"][tables.axon_row[axons]], "first_word")
    header = _read_bits(tables, (image.first["synapses"][core] + first_word) * WORD.bits, ENTRY.bits)
    format = image.first["formats"][core] + ENTRY.extract(header, "format")
    is_dense = tables.formats["compression"].take(format, mode="clip") == Compression.DENSE
    kinds = [SynapseKind.SHARED, SynapseKind.DENSE]
    return np.select([tables.shares_lists[core], is_dense], kinds, SynapseKind.SPARSE)


def stored_synapses(tables: Tables, axons: Array) -> StoredSynapses:
    """Every slot in the lists of some input axons."""
    formats = tables.formats
    axon, entry_format, entry_bit, count = _entries(tables, axons)
    learns = formats["rule"][entry_format] > 0
    tables.require(learns == tables.learns[axon], tables.axon_core[axon], "only a learning axon has a learning format")
    entry = np.repeat(np.arange(len(axon)), count)
    slot = ranges(np.zeros_like(count), count)
    format_of = entry_format[entry]

    def field(name: str) -> Array:
        return np.asarray(formats[name][format_of])

    # From the lowest bit up, a slot holds a weight, a delay, a tag, and an index or a gap.
    width = field("synapse_bits")
    first_slot_bit = entry_bit + formats["head_bits"][entry_format]
    rest = _read_bits(tables, first_slot_bit[entry] + slot * width, width)
    weight_bits = field("weight_bits")
    code, rest = _split_bits(rest, weight_bits)
    delay, rest = _split_bits(rest, field("delay_bits"))
    tag = np.broadcast_to(0, len(entry))
    if formats["tag_bits"].any():
        unsigned, rest = _split_bits(rest, field("tag_bits"))
        sign_bit = (1 << field("tag_bits")) >> 1
        tag = (unsigned ^ sign_bit) - sign_bit

    # A sparse slot holds its index. Any other steps on from the first index, which the header has.
    sparse = formats["compression"] == Compression.SPARSE
    first_index = _read_bits(tables, entry_bit + ENTRY.bits, (~sparse * formats["index_bits"])[entry_format])
    walked = np.cumsum(np.where(field("compression") == Compression.DENSE, slot > 0, rest))
    walked_before_entry = np.concatenate([[0], walked])[np.cumsum(count) - count]
    index = np.where(sparse[format_of], rest, walked + (first_index - walked_before_entry)[entry])
    base = INPUT_AXON.extract(tables.image.tables["input_axons"][tables.axon_row[axon]], "base")[entry]
    target = base + field("offset") + index * (field("multiplier") + 1)
    core = tables.axon_core[axon][entry]
    compartment = tables.rows_of("compartments", target, core, "a synapse ends on a compartment that is not there")
    ring = (1 << tables.image.settings["delay_bits"]) - 1
    tables.require(delay < ring[core], core, "a delay is too long for the ring")

    sign = field("sign")
    mantissa = _static_mantissa(code, sign, weight_bits)
    if learns.any():  # a learning weight must be able to reach 0, so an inhibitory one is held as its size
        mantissa = np.where(learns[entry] & (sign == Sign.INHIBITORY), -code, mantissa)
    return StoredSynapses(axon[entry], compartment, format_of, mantissa, delay, tag)


def _entries(tables: Tables, axons: Array) -> tuple[Array, ...]:
    """Walks all the lists at once. Each entry's axon, format, first bit and count, in the order of axons."""
    image = tables.image
    core = tables.axon_core[axons]
    row = tables.axon_row[axons]
    packed = image.tables["input_axons"][row]
    words = INPUT_AXON.extract(packed, "words")
    atom = axons - tables.first_atom[row]
    first = INPUT_AXON.extract(packed, "first_word") + atom * words
    inside = (words > 0) & (first + words <= image.rows["synapses"][core])
    tables.require(inside, core, "an axon's list is outside memory")
    bit = (image.first["synapses"][core] + first) * WORD.bits
    end = bit + words * WORD.bits - ENTRY.fields["count"].bits
    found = []
    while True:
        count, number = ENTRY.unpack(_read_bits(tables, bit, ENTRY.bits)).values()
        goes_on = count > 0
        axons, core, bit, end, count, number = (column[goes_on] for column in (axons, core, bit, end, count, number))
        format = tables.rows_of("formats", number, core, "an entry names a synapse format that is not there")
        found.append((axons, format, bit, count))
        bit = bit + tables.formats["head_bits"][format] + count * tables.formats["synapse_bits"][format]
        tables.require((bit <= end) & (count <= ENTRY_SYNAPSES), core, "an entry runs past its axon's words")
        if not len(axons):
            break
    columns = list(map(np.concatenate, zip(*found, strict=True)))
    order = np.argsort(columns[0], kind="stable")
    return tuple(column[order] for column in columns)


def _half_words(tables: Tables) -> Array:
    return tables.image.tables["synapses"].view("<u4")


def _read_bits(tables: Tables, first_bit: Array, width: Array | int) -> Array:
    """Fields of up to 32 bits, from anywhere in the synaptic memory of all cores."""
    halves = _half_words(tables)
    first_half = first_bit >> _HALF_WORD_SHIFT
    low = halves.take(first_half, mode="clip")
    high = halves.take(first_half + 1, mode="clip").astype(np.int64)
    window = low | (high << _HALF_WORD_BITS)
    offset = first_bit & (_HALF_WORD_BITS - 1)
    return np.asarray((window >> offset) & ((1 << width) - 1))


def _split_bits(values: Array, bits: Array) -> tuple[Array, Array]:
    """The lowest bits of each value, and the rest."""
    return values & ((1 << bits) - 1), values >> bits


def _static_mantissa(code: Array, sign: Array, weight_bits: Array) -> Array:
    """The stored bits are the mantissa's highest, in two's complement. Only a mixed format stores the sign."""
    mixed = sign == Sign.MIXED
    top_bit = code >> (weight_bits - 1)
    negative = (sign == Sign.INHIBITORY) | (mixed & (top_bit == 1))
    signed = code - (negative << weight_bits)
    return np.asarray(signed << (MANTISSA_BITS - weight_bits + mixed))
