"""Stores a fairly dense projection as one bit for each pair of neurons.

Where many sources share one weight, all that matters to a target is how many of them fired. Those counts are sums of
bits, and one vector instruction adds hundreds. The weight is then added to each target once for each count, which
gives the same sum, to the last bit, as adding it synapse by synapse. `templates/counted.c.j2` has the loops.

A row is cut into blocks. A block is one vector of `LANES` words, and bit p of word i stands for its target
p * `LANES` + i. So a shift and a mask give the bits of `LANES` neighbouring targets, each in a word of its own.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from axonc.compiler.arrays import stable_order
from axonc.compiler.ir.model import Model
from axonc.compiler.ir.types import BOOL, Array
from axonc.runtime.engines.native.memory import aligned, divide_up

LANES = 32
WORD_BITS = 16
BLOCK = LANES * WORD_BITS  # targets
_LARGEST_COUNT = (1 << WORD_BITS) - 1
_BATCH_BITS = 1 << 19  # are packed at a time, which keeps their bytes in the cache
_LEAST_DENSITY = 0.08  # of all pairs; below it, a list of targets is as quick
_FEWEST_SOURCES_A_WEIGHT = 512  # on average; with fewer, a step seldom has several spikes to count together


class Bitmap(NamedTuple):
    bits: Array  # [source, word]
    # A pair's second and later synapses, as lists of targets end to end.
    rows: Array
    repeats: Array


def is_worth_counting(source: Model, row_weights: Array, width: int, synapses: int) -> bool:
    """`row_weights` has each source's weight, and `width` is the number of targets."""
    fires_once = source.spike is not None and source.spike.type is BOOL and source.payload is None
    is_dense = synapses >= _LEAST_DENSITY * len(row_weights) * divide_up(width, BLOCK) * BLOCK
    if not (fires_once and is_dense):
        return False
    runs = 1 + np.count_nonzero(np.diff(row_weights[row_weights != 0]))
    return bool(len(row_weights) >= _FEWEST_SOURCES_A_WEIGHT * runs)


def as_bitmap(rows: Array, targets: Array, width: int) -> Bitmap | None:
    """`rows` has where each source's sorted list begins in `targets`. None if a count could overflow its word."""
    sources = len(rows) - 1
    is_repeat = np.append(False, targets[1:] == targets[:-1])
    is_repeat[rows[rows < len(targets)]] = False  # the first of a list
    repeats = targets[is_repeat]
    if sources + np.bincount(repeats).max(initial=0) > _LARGEST_COUNT:
        return None

    blocks = divide_up(width, BLOCK)
    row_bits = blocks * BLOCK
    block, bit, lane = np.unravel_index(np.arange(width), (blocks, WORD_BITS, LANES))
    place = np.ravel_multi_index((block, lane, bit), (blocks, LANES, WORD_BITS))  # of each target's bit in a row
    bits = aligned((sources, blocks * LANES), np.uint16)
    batch = divide_up(_BATCH_BITS, row_bits)
    for first in range(0, sources, batch):
        bounds = rows[first : first + batch + 1]
        is_connected = np.zeros((len(bounds) - 1) * row_bits, bool)
        row_starts = np.repeat(np.arange(0, len(is_connected), row_bits), np.diff(bounds))
        is_connected[row_starts + place[targets[bounds[0] : bounds[-1]]]] = True
        bits[first : first + batch] = (
            np.packbits(is_connected, bitorder="little").view("<u2").reshape(-1, bits.shape[1])
        )
    return Bitmap(bits, np.searchsorted(np.flatnonzero(is_repeat), rows), repeats)


def side_by_side(bitmaps: Sequence[Bitmap]) -> Bitmap:
    """One bitmap of the same sources. The targets of each part begin with the block after those of the last."""
    sources = len(bitmaps[0].bits)
    bits = aligned((sources, sum(part.bits.shape[1] for part in bitmaps)), np.uint16)
    np.concatenate([part.bits for part in bitmaps], axis=1, out=bits)
    senders, repeats = [], []
    first_target = 0
    for part in bitmaps:
        senders.append(np.repeat(np.arange(sources, dtype=np.int32), np.diff(part.rows)))
        repeats.append(part.repeats + first_target)
        first_target += part.bits.shape[1] * WORD_BITS
    order = stable_order(np.concatenate(senders), sources)
    return Bitmap(bits, np.sum([part.rows for part in bitmaps], axis=0), np.concatenate(repeats)[order])
