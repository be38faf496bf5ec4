"""The records that the host, the kernel and the data files share. `layout.h` is printed from these.

- A *block* is some neurons of one population, with their state. One tasklet updates it.
- An *input cell* is where the weights for one input channel of one neuron add up.
- A *tile* is as many blocks as have their input cells in WRAM at once.
- An *axon* is a source neuron whose spikes have waited a certain time. A *tap* indexes a run of axons.
- A *drive* is a run of random sources that each feed one neuron, and are drawn beside it.
- A *plastic block* is the part of one plastic projection that ends on one block. The C and the files call it a sheet.
"""

from enum import IntEnum
from typing import Any

import numpy as np

from axonc.compiler.ir.rule import Scope
from axonc.compiler.ir.types import I64, Type
from axonc.targets.upmem.hardware import DMA_ALIGNMENT

WORD_BYTES = 4  # of an offset, a count or a 32-bit value
MOST_NEURONS = 64  # of a block
LEARNING_NEURONS = 32  # the most in a block that has plastic synapses
TAP_BATCH = 4  # the taps that one DMA fetches
EVENT_BATCH = 8  # the events that one DMA fetches
NEURON_LOCKS = 32  # the mutexes that guard the input cells
OVERREAD = 32  # bytes that an aligned DMA may take beyond the last entry of a table
# A tasklet's buffers, through which a plastic block streams.
AXON_BYTES = 192  # for the records of axons
ROW_BYTES = 192  # for the records of synapses
ORDER_BYTES = 32  # for a target's list of its synapses
# WRAM holds fewer than 2**14 cells, so a synapse's cell has two bits to spare.
TAKES_MAXIMUM = 1 << 15  # the cell keeps the largest value, in place of the sum
IGNORES_COUNT = 1 << 14  # several spikes in one step bring the weight only once
CELL_MASK = IGNORES_COUNT - 1


def _record(*fields: tuple[str, str, str]) -> np.dtype[Any]:
    """From (name, type, meaning)."""
    meanings = {name: meaning for name, _, meaning in fields}
    return np.dtype([(name, f"<{type}") for name, type, _ in fields], metadata=meanings)


def width(type: Type) -> int:
    """The bytes that a value takes in a block or a plastic block."""
    return 8 if type is I64 else 4


def is_rate_threshold(constant: str) -> bool:
    """Whether it is one of the thresholds that give a random source its rate, which a closed loop may change."""
    return constant.startswith(("$threshold", "$above"))


def inlet_name(population: str, channel: str) -> str:
    """Of the source by which the host adds to an input channel: see `map/inlets.py`."""
    return f"$inlet.{population}.{channel}"


def place_name(state: str) -> str:
    """Of the field of a rule's shared record that says where a state of its targets lies in their block."""
    return f"$place.{state}"


def offset(record: np.dtype[Any], field: str) -> int:
    assert record.fields
    return record.fields[field][1]


def pack(record: np.dtype[Any], **fields: object) -> bytes:
    """Fields that are left out are 0."""
    values = tuple(fields.get(name, 0) for name in record.names or ())
    return np.array(values, record).tobytes()


class Output(IntEnum):
    """What a block writes to the outbox in each step, before its watched states."""

    NOTHING = 0
    MASK = 1  # 64 bits, one for each neuron that fired
    COUNTS = 2  # an int32 a neuron
    GRADED = 3  # the counts, then the payloads

    def bytes(self, neurons: int) -> int:
        if self is Output.NOTHING:
            return 0
        if self is Output.MASK:
            return MOST_NEURONS // 8
        array_bytes = WORD_BYTES * even(neurons)
        return array_bytes if self is Output.COUNTS else 2 * array_bytes


def even(count: int) -> int:
    """Arrays are padded to an even length, so that each starts on the 8 bytes that DMA needs."""
    return count + count % 2


def dma_padded(size: int) -> int:
    """A number of bytes, rounded up to what a DMA can move."""
    return size + -size % DMA_ALIGNMENT


def power_of_two_above(number: int) -> int:
    """The least power of two that is greater. Circular buffers have such lengths, so that a mask wraps them."""
    return 1 << number.bit_length()


WORK = _record(  # what one tasklet does in one tile
    ("taps", "u4", "where the tile's taps begin in `tables`"),
    ("tap_count", "u4", "how many taps begin there"),
    ("block", "u4", "where this tasklet's first block begins in `image`"),
    ("block_bytes", "u2", "its size; 0 if the tasklet has none"),
    ("last", "u2", "whether this is the DPU's last tile"),
)
BLOCK = _record(  # the header of a block
    ("first", "u4", "the number of its first neuron in the network"),
    ("outbox", "u4", "where its output goes within a step's record"),
    ("line", "u4", "a drive's delay line in `lines`; for any other block, its first sheet in `sheets`, or 0"),
    ("weight", "i4", "a drive's weight"),
    ("cell", "u2", "its first input cell; for a drive, the first that it feeds"),
    ("bytes", "u2", "its size, with this header"),
    ("next_bytes", "u2", "the size of the tasklet's next block, which follows it; 0 ends the chain"),
    ("state_bytes", "u2", "the data that changes"),
    ("watch_bytes", "u2", "the leading states, which are recorded"),
    ("model", "u1", "the number of its model in models.h"),
    ("count", "u1", "neurons"),
    ("delay", "u1", "a drive's delay in steps; 0 for any other block"),
    ("line_mask", "u1", "the length of the delay line, less 1"),
    ("local", "u1", "whether its spikes are needed on this DPU before the next exchange"),
    ("output", "u1", "an OUTPUT_ constant"),
)
TAP = _record(
    ("first", "u4", "the first axon that it indexes"),
    ("count", "u4", "axons"),
    ("index", "u4", "where count + 1 row offsets begin in `tables`"),
    ("delay", "u2", "how old this DPU's own spikes are when it takes them; 0 reads the inbox"),
    ("share_bits", "u2", "up to 2**share_bits tasklets may split one row"),
)
# In place of `share_bits`, for the tap of a shared kernel. Its `index` leads to a KERNEL, and a READER for each place.
OF_KERNEL = (1 << 16) - 1
KERNEL = _record(
    ("area", "u4", "the places of an input channel"),
    ("area_bits", "u4", "its logarithm, rounded down"),
    ("first_place", "u4", "the first of them that the tile reads"),
    ("places", "u4", "how many it may read, from there"),
    ("first_cell", "u4", "of the neurons that the tap reaches, counted from the present slot of the ring"),
    ("cells", "u4", "how many those are"),
)
READER = _record(
    ("index", "u4", "where the offsets of its rows begin in `tables`: one for each input channel"),
    ("base", "i4", "what to add to a cell of those rows, to count it from the kernel's first"),
)
# A spike on its way to a DPU's synapses.
EVENT = _record(("axon", "u4", ""), ("amount", "i4", "the number of spikes, or the payload"))
COMMAND = _record(  # what the host tells the kernel for one launch
    ("step", "u4", "the first step of this launch"),
    ("steps", "u4", "how many steps it runs"),
    ("trial", "u4", ""),
    ("stride", "u4", "the bytes of one step in the outbox; outputs beyond it are not wanted"),
    ("now", "u4", "the first cell of the first step's slot in the ring"),
    ("since", "u4", "the step in which the state was last initial; nothing is in flight from before it"),
)
ARRIVALS = _record(("first", "u4", "where one step's events begin in the inbox, in events"), ("count", "u4", ""))
ROUTE = _record(  # how the host turns spikes into events
    ("first", "u4", "the first neuron whose spikes take it"),
    ("count", "u4", "neurons"),
    ("delay", "u4", "how long the host holds them"),
    ("axon", "u4", "the axon of the first neuron"),
)
SPIKE = _record(("step", "u4", ""), ("neuron", "u4", ""), ("count", "i4", ""))
NARROW_SYNAPSE = _record(("cell", "u2", "counted from the present slot of the ring"), ("weight", "i2", ""))
WIDE_SYNAPSE = _record(("cell", "u4", "counted from the present slot of the ring"), ("weight", "i4", ""))

PLASTIC_BLOCK = _record(  # the header of a plastic block
    ("next", "u4", "the block's next sheet, or 0"),
    ("learning", "u4", "0 while learning is off"),
    ("taps", "u4", "where the taps of its axons begin"),
    ("reward_taps", "u4", "where the taps of its rewards begin"),
    ("axons", "u4", "where the axons' records begin"),
    ("synapses", "u4", "where those end, and the synapses' records begin"),
    ("tap_count", "u4", "how many taps begin there"),
    ("reward_tap_count", "u4", "how many of those there are"),
    ("projection", "u4", "counted among the plastic ones, by name"),
    ("positive", "u2", "the cells that positive amounts go to, from the block's first"),
    ("negative", "u2", "the same for negative amounts"),
    ("bytes", "u4", "its size with the shared record and the targets' records, which follow it"),
    ("rule", "u4", "the number of its rule in rules.h"),
)
# What the record of each scope of a rule begins with.
_RANGE = (("$begin", "<u4"), ("$end", "<u4"))
PLASTIC_LINKS: dict[Scope, tuple[tuple[str, str], ...]] = {
    "shared": (),
    "post": _RANGE,
    "pre": _RANGE,
    "synapse": (("$axon", "<u4"), ("$target", "<u2"), ("$neuron", "<u2")),
}
# A new value for a parameter, in the middle of a run.
PATCH = _record(("dpu", "u4", ""), ("offset", "u4", "of a parameter in that DPU's image"), ("value", "u4", ""))

# The records of `layout.h`, by their names in C.
RECORDS = {
    "work": WORK,
    "block": BLOCK,
    "tap": TAP,
    "kernel": KERNEL,
    "reader": READER,
    "event": EVENT,
    "command": COMMAND,
    "arrivals": ARRIVALS,
    "route": ROUTE,
    "spike": SPIKE,
    "patch": PATCH,
    "sheet": PLASTIC_BLOCK,
}
SPIKE_COUNT = "$spikes"  # a further state of drives, whose spikes the host need not see
