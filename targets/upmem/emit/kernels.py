"""The tables of a shared kernel on one tile.

Input places that the same taps read share a *pattern*. There is a row of synapses for each pattern and input channel,
and each place says which pattern it has and what to add to the row's cells. A row may name cells of the tile's
channels that other tiles hold, and the DPU skips those.
"""

from collections.abc import Iterator
from itertools import pairwise

import numpy as np

from axonc.compiler.arrays import starts
from axonc.compiler.ir.network import Projection
from axonc.compiler.ir.types import Array
from axonc.targets.upmem.emit.axons import AxonTable
from axonc.targets.upmem.format import layout
from axonc.targets.upmem.map.kernels import SharedKernel
from axonc.targets.upmem.map.plan import Plan

_LARGE_CHANNEL = 1 << 13  # places; the cells of one row cannot span several such channels


def pieces(kernel: SharedKernel, onto: range) -> Iterator[range]:
    """The runs of a tile's neurons that each get a tap. Those that read only padding get none."""
    places = kernel.geometry.places
    channel_ends = range(onto.start // places * places + places, onto.stop, places) if places >= _LARGE_CHANNEL else ()
    for start, stop in pairwise([onto.start, *channel_ends, onto.stop]):
        if _places_read(kernel, range(start, stop)):
            yield range(start, stop)


def _places_read(kernel: SharedKernel, onto: range) -> range:
    """The shortest run of an input channel that has all that these neurons read."""
    places = kernel.geometry.places
    seen = kernel.geometry.seen_from(np.array(onto[:places]) % places)
    seen = seen[seen >= 0]
    return range(int(seen.min()), int(seen.max()) + 1) if len(seen) else range(0)


def kernel_tables(
    plan: Plan, projection: Projection, onto: range, first_cell: int, table: AxonTable, start: int
) -> tuple[bytes, bytes]:
    """The tap of one piece, and the tables that it points to, which are to lie at the offset `start`."""
    geometry, reach, weights = plan.traffic.kernels[projection]
    area = len(reach.pattern)
    read = _places_read(plan.traffic.kernels[projection], onto)
    patterns, pattern = np.unique(reach.pattern[read.start : read.stop], return_inverse=True)

    # The pairs of an output channel and an input channel that it reads, in the order of the input channels.
    depth = weights.shape[1]
    first_channel = onto.start // geometry.places
    output, within_group = np.divmod(np.arange(first_channel * depth, -(-onto.stop // geometry.places) * depth), depth)
    inputs = output // (len(weights) // geometry.groups) * depth + within_group
    order = np.argsort(inputs, kind="stable")
    pair_weights = weights[output[order], within_group[order]]
    pair_cells = (output[order] - first_channel) * geometry.places - reach.offset.min()
    pairs_per_input = np.bincount(inputs - inputs[0])

    rows = []
    lengths = []
    for own in patterns:
        taps = slice(reach.first[own], reach.first[own + 1])
        synapses = np.empty((len(order), taps.stop - taps.start), plan.wram.synapse)
        synapses["cell"] = pair_cells[:, None] + reach.offset[taps]
        synapses["weight"] = pair_weights[:, reach.tap[taps]]
        rows.append(synapses.tobytes())
        lengths.append(pairs_per_input * synapses.shape[1])

    readers = np.zeros(len(read), layout.READER)
    readers_at = start + layout.KERNEL.itemsize
    index_at = readers_at + readers.nbytes
    readers["index"] = index_at + layout.WORD_BYTES * len(pairs_per_input) * pattern
    readers["base"] = reach.origin[read.start : read.stop] + reach.offset.min() - onto.start % geometry.places
    index = _index(np.concatenate(lengths) * plan.wram.synapse.itemsize, index_at)

    first_axon, local_delay, ring_slot = table.first_of(projection, int(inputs[0]) * area)
    header = layout.pack(
        layout.KERNEL,
        area=area,
        area_bits=area.bit_length() - 1,
        first_place=read.start,
        places=len(read),
        first_cell=first_cell + ring_slot * plan.cells,
        cells=len(onto),
    )
    axons = len(pairs_per_input) * area
    tap = layout.pack(
        layout.TAP, first=first_axon, count=axons, index=start, delay=local_delay, share_bits=layout.OF_KERNEL
    )
    content = b"".join([header, readers.tobytes(), index.tobytes(), *rows])
    return tap, content.ljust(layout.dma_padded(len(content)), b"\0")


def _index(row_bytes: Array, index_at: int) -> Array:
    """Where each row begins and the last one ends, if they follow the index."""
    entries = layout.even(len(row_bytes) + 1)
    return np.resize(index_at + layout.WORD_BYTES * entries + starts(row_bytes), entries).astype("<u4")
