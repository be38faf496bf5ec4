"""Writes the bits of the synapse lists that the mapper has laid out. `format/tables.py` describes a list."""

import numpy as np

from axonc.compiler.ir.types import Array
from axonc.compiler.jit import helper, scalar_kernel
from axonc.targets.loihi.format.tables import ENTRY, WORD, Compression, Sign
from axonc.targets.loihi.hardware import MANTISSA_BITS
from axonc.targets.loihi.map import list_layout as column
from axonc.targets.loihi.map.memory import WORK_A_SYNAPSE, MemoryLayout

_HALF_BITS = 32  # lists are built in half words, so that a shifted field still fits 64 bits
_HALF_SHIFT = 5  # from a bit's position to its half word's
_COUNT_BITS = ENTRY.fields["count"].bits  # the count is an entry's lowest field, and the format follows it
_ENTRY_BITS = ENTRY.bits
_SPARSE, _RUN_LENGTH, _DENSE = map(int, Compression)
_MIXED = int(Sign.MIXED)


def pack_lists(memory: MemoryLayout, first_format: int = 0) -> Array:
    """All the lists of a core, end to end. Their formats are numbered from `first_format`."""
    stored = memory.stored
    entries = memory.entries
    halves = np.zeros(2 * memory.words, np.int64)
    _pack.sized(WORK_A_SYNAPSE * len(stored.key))(
        (stored.target, stored.weight, stored.delay, stored.band),
        (memory.list_of, entries.gap, entries.slot, entries.entry_bit),
        memory.first_list_bit,
        entries.run_bits,
        memory.formats,
        first_format,
        halves,
    )
    halves[1:] |= halves[:-1] >> _HALF_BITS  # what spills out of a half word goes into the next
    return halves.astype("<u4").view(WORD.dtype)


@scalar_kernel
def _pack(
    synapses: tuple[Array, ...],
    placed: tuple[Array, ...],
    first_list_bit: Array,
    run_bits: Array,
    formats: Array,
    first_format: int,
    halves: Array,
) -> None:
    target, weight, delay, band = synapses
    list_of, gap, slot, entry_bit = placed
    for row in range(len(target)):
        own = band[row]
        compression = formats[own, column.COMPRESSION]
        index = target[row]
        if formats[own, column.MULTIPLIER]:
            index //= formats[own, column.MULTIPLIER] + 1
        entry = first_list_bit[list_of[row]] + entry_bit[row]
        for earlier in range(formats[own, column.NUMBER]):
            entry += run_bits[list_of[row], earlier]

        # An entry's first synapse writes its header, and each of the others adds its slots to the count.
        header = gap[row] if compression == _DENSE else 1
        if slot[row] == 0:
            header = 1 | (first_format + formats[own, column.NUMBER]) << _COUNT_BITS
            if compression != _SPARSE:
                header |= index << _ENTRY_BITS
        _add(halves, entry, header)

        # From the lowest bit up, a synapse is its weight, its delay, and its index or gap.
        address = 0
        if compression == _SPARSE:
            address = index
        elif compression == _RUN_LENGTH and slot[row] > 0:
            address = gap[row]
        bits = formats[own, column.BITS]
        dropped_bits = formats[own, column.EXPONENT] + MANTISSA_BITS - bits + (formats[own, column.SIGN] == _MIXED)
        mantissa = (weight[row] >> dropped_bits) & ((1 << bits) - 1)
        synapse = (address << formats[own, column.DELAY_BITS] | delay[row]) << bits | mantissa
        _add(halves, entry + formats[own, column.HEAD_BITS] + slot[row] * formats[own, column.SLOT_BITS], synapse)


@helper
def _add(halves: Array, bit: int, value: int) -> None:
    """Fields never overlap, so adding them sets their bits."""
    halves[bit >> _HALF_SHIFT] += value << (bit & (_HALF_BITS - 1))
