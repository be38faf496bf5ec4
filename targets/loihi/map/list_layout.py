"""The loops of `memory.MemoryLayout`. They go through one core's synapses in the order of their targets.

Nothing is sorted. The synapses of one list and one format are a *run*, and each run keeps where it has got to.
"""

import math

from axonc.compiler.ir.types import Array
from axonc.compiler.jit import helper, scalar_kernel
from axonc.targets.loihi.format.tables import (
    ENTRY,
    ENTRY_SYNAPSES,
    FORMAT,
    GAP_BITS,
    INDEX_BITS,
    WEIGHT_BITS,
    WORD,
    Compression,
    Sign,
)
from axonc.targets.loihi.hardware import EXPONENT_MAX, MANTISSA_BITS

EXPONENTS = EXPONENT_MAX + 1
BANDS = len(Sign) * EXPONENTS + 1  # mixed mantissas are even, so their steps reach one power further

# The columns of the table of formats, which has a row for each band. The first are fields of `FORMAT`.
FIELDS = (
    "sign",
    "weight_bits",
    "exponent",
    "delay_bits",
    "offset",
    "multiplier",
    "index_bits",
    "compression",
    "gap_bits",
)
SIGN, BITS, EXPONENT, DELAY_BITS, OFFSET, MULTIPLIER, INDEX, COMPRESSION, GAP = range(len(FIELDS))
SYNAPSES = 9  # how many the band has
NUMBER = 10  # among the core's formats
HEAD_BITS = 11  # of an entry's header
SLOT_BITS = 12  # of one synapse
_WIDEST_GAP = 13  # that an entry bridges
_BITS_IN_USE = 14  # by any weight
_LARGEST = 15  # of the weights, without its sign
_LONGEST_DELAY = 16
_FIRST_TARGET = 17
_LAST_TARGET = 18
_STRIDE = 19  # that all targets keep to
FORMAT_COLUMNS = 20

_FAR = 1 << GAP_BITS[-1]  # no compression bridges a gap this wide
_NEW_RUN = _FAR + 1  # the gap before the first synapse of a run
GAPS = _NEW_RUN + 1

_HASH_MULTIPLIER = 0x9E3779B1  # Knuth's: 2**32 over the golden ratio
_HASH_SHIFT = 16

# What numba can read: plain numbers.
_EXCITATORY, _INHIBITORY, _MIXED = map(int, Sign)
_SPARSE, _RUN_LENGTH, _DENSE = map(int, Compression)
_ENTRY_BITS = ENTRY.bits
_END_BITS = ENTRY.fields["count"].bits  # a list leaves room for the count of 0 that ends it
_WORD_BITS = WORD.bits
_LONGEST_STRIDE = len(FORMAT.fields["multiplier"].values)
_FEWEST_INDEX_BITS = INDEX_BITS[0]
_FEWEST_GAP_BITS = GAP_BITS[0]
_MOST_GAP_BITS = GAP_BITS[-1]
_MOST_NARROW_BITS = WEIGHT_BITS[-2]  # a weight of more takes the whole mantissa


@scalar_kernel
def survey(
    synapses: tuple[Array, ...], table: Array, leaders: Array, first_list: Array, list_of: Array, formats: Array
) -> tuple[int, int, int]:
    """Numbers the input axons, their lists and the formats, and returns how many there are of each.

    `table` starts at 0, and becomes a hash table of the axons, counted from 1. Its length is a power of two.
    """
    key, atom, atoms, target, weight, delay, band = synapses
    count = 0
    lists = 0
    mask = len(table) - 1
    for row in range(len(key)):
        leader = key[row] - atom[row]
        place = (leader * _HASH_MULTIPLIER >> _HASH_SHIFT) & mask
        while table[place] and leaders[table[place] - 1] != leader:
            place = (place + 1) & mask
        axon = table[place] - 1
        if axon < 0:
            axon = count
            count += 1
            table[place] = count
            leaders[axon] = leader
            first_list[axon] = lists
            lists += atoms[row]
        list_of[row] = first_list[axon] + atom[row]

        own = band[row]
        if not formats[own, SYNAPSES]:
            formats[own, _FIRST_TARGET] = target[row]
        formats[own, SYNAPSES] += 1
        formats[own, _LAST_TARGET] = target[row]
        formats[own, _BITS_IN_USE] |= weight[row]
        formats[own, _LARGEST] |= max(weight[row], ~weight[row])
        formats[own, _LONGEST_DELAY] |= delay[row]
        if formats[own, _STRIDE] != 1:
            formats[own, _STRIDE] = math.gcd(formats[own, _STRIDE], target[row] - formats[own, _FIRST_TARGET])
    first_list[count] = lists

    used = 0
    for own in range(BANDS):
        if formats[own, SYNAPSES]:
            formats[own, NUMBER] = used
            used += 1
            _fill_weight_fields(formats, own)
            _fill_index_fields(formats, own)
    return count, lists, used


@helper
def _fill_weight_fields(formats: Array, band: int) -> None:
    """Keeps only the bits in which the band's weights differ from 0."""
    sign = min(band // EXPONENTS, _MIXED)
    mixed = int(sign == _MIXED)
    in_use = formats[band, _BITS_IN_USE]
    lowest_bit = min(_bit_length(in_use & -in_use) - 1, EXPONENT_MAX + mixed)
    bits = max(_bit_length(formats[band, _LARGEST]) + mixed - lowest_bit, 1)
    if bits > _MOST_NARROW_BITS:
        bits = MANTISSA_BITS
    formats[band, SIGN] = sign
    formats[band, BITS] = bits
    formats[band, EXPONENT] = lowest_bit + bits - MANTISSA_BITS - mixed
    formats[band, DELAY_BITS] = _bit_length(formats[band, _LONGEST_DELAY])


@helper
def _fill_index_fields(formats: Array, band: int) -> None:
    """Targets count in their common stride, so neurons of several compartments lie as close as simple ones."""
    stride = formats[band, _STRIDE]
    if not 0 < stride <= _LONGEST_STRIDE:
        stride = 1
    formats[band, OFFSET] = formats[band, _FIRST_TARGET] % stride
    formats[band, MULTIPLIER] = stride - 1
    formats[band, INDEX] = max(_bit_length(formats[band, _LAST_TARGET] // stride), _FEWEST_INDEX_BITS)


@helper
def _bit_length(value: int) -> int:
    return math.frexp(float(value))[1]


@scalar_kernel
def find_gaps(synapses: tuple[Array, ...], formats: Array, last_index: Array, gaps: Array, histogram: Array) -> None:
    """Each synapse's distance from the one before it in its run. `last_index` is [list, format], and starts at 0."""
    list_of, target, band = synapses
    for row in range(len(target)):
        own = band[row]
        index = target[row] + 1  # counted from 1, as 0 marks a run without synapses
        if formats[own, MULTIPLIER]:
            index = target[row] // (formats[own, MULTIPLIER] + 1) + 1
        before = last_index[list_of[row], formats[own, NUMBER]]
        last_index[list_of[row], formats[own, NUMBER]] = index
        gap = min(index - before, _FAR) if before else _NEW_RUN
        gaps[row] = gap
        histogram[own, gap] += 1


@scalar_kernel
def cut_into_entries(
    synapses: tuple[Array, ...],
    formats: Array,
    first_list: Array,
    runs: tuple[Array, ...],
    placed: tuple[Array, ...],
    words: Array,
) -> None:
    """Gives each synapse its place in its run, and each axon its `words`."""
    list_of, gaps, band = synapses
    slots, entry_bit, run_bits, list_bits = runs  # all start at 0, and all but the last are [list, format]
    slot_of, entry_bit_of = placed

    # An entry ends at a gap that its compression cannot bridge, or when it is full.
    for row in range(len(band)):
        own = band[row]
        run = list_of[row], formats[own, NUMBER]
        gap = gaps[row]
        advance = gap if formats[own, COMPRESSION] == _DENSE else 1  # holes take slots too
        used_slots = slots[run]
        bits = 0
        if gap > formats[own, _WIDEST_GAP] or not advance or used_slots + advance > ENTRY_SYNAPSES:
            entry_bit[run] = run_bits[run]
            bits = formats[own, HEAD_BITS]
            used_slots = 0
            advance = 1
        bits += advance * formats[own, SLOT_BITS]
        slots[run] = used_slots + advance
        run_bits[run] += bits
        list_bits[list_of[row]] += bits
        slot_of[row] = used_slots + advance - 1
        entry_bit_of[row] = entry_bit[run]

    # A list begins with a word, and those of one axon are padded to the longest.
    for axon in range(len(words)):
        longest = 0
        for bits in list_bits[first_list[axon] : first_list[axon + 1]]:
            longest = max(longest, bits)
        words[axon] = (longest + _END_BITS + _WORD_BITS - 1) // _WORD_BITS


@scalar_kernel
def choose_compression(formats: Array, band: int, histogram: Array) -> None:
    """Prices sparse, dense and each width of run-length from the histogram of gaps, and keeps the cheapest."""
    payload_bits = formats[band, BITS] + formats[band, DELAY_BITS]
    index_bits = formats[band, INDEX]
    cheapest = -1
    for choice in range(_FEWEST_GAP_BITS - 2, _MOST_GAP_BITS + 1):
        compression = _RUN_LENGTH
        gap_bits = choice
        widest = (1 << choice) - 1
        head_bits = _ENTRY_BITS + index_bits
        slot_bits = payload_bits + choice
        if choice == _FEWEST_GAP_BITS - 2:
            compression = _SPARSE
            gap_bits = 0
            widest = _FAR
            head_bits = _ENTRY_BITS
            slot_bits = payload_bits + index_bits
        elif choice == _FEWEST_GAP_BITS - 1:
            # A dense entry fills holes with zeros while that is cheaper than a new header.
            # An inhibitory mantissa cannot be 0, so it cannot fill a hole.
            compression = _DENSE
            gap_bits = 0
            holes = head_bits // payload_bits * (formats[band, SIGN] != _INHIBITORY)
            widest = min(holes + 1, _FAR - 1)
            slot_bits = payload_bits

        entries = 0
        slots = formats[band, SYNAPSES]
        for gap in range(GAPS):
            if gap > widest or (compression == _DENSE and gap == 0):
                entries += histogram[band, gap]
            elif compression == _DENSE:
                slots += histogram[band, gap] * (gap - 1)
        # The price counts in parts of a bit, so that full entries need no division.
        price = max(entries * ENTRY_SYNAPSES, slots) * head_bits + slots * slot_bits * ENTRY_SYNAPSES
        if cheapest < 0 or price < cheapest:
            cheapest = price
            formats[band, COMPRESSION] = compression
            formats[band, GAP] = gap_bits
            formats[band, _WIDEST_GAP] = widest
            formats[band, HEAD_BITS] = head_bits
            formats[band, SLOT_BITS] = slot_bits
