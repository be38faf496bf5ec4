"""Stores a fairly dense projection as one bit for each pair of neurons.

Where many sources share one weight, all that matters to a target is how many of them fired. Those counts are sums of
bits, and one vector instruction adds hundreds. The weight is then added to each target once for each count, which
gives the same sum, to the last bit, as adding it synapse by synapse. `templates/counted.c.j2` has the loops.

A row is cut into blocks. A block is one vector of `LANES` words, and bit p of word i stands for its target
p * `LANES` + i. So a shift and a mask give the bits of `LANES` neighbouring targets, each in a word of its own.
"""

from typing import NamedTuple

import numpy as np

from axonc.compiler.arrays import starts
from axonc.compiler.ir.model import Model
from axonc.compiler.ir.types import BOOL, Array
from axonc.runtime.engines.native.memory import aligned_copy, divide_up

LANES = 32
WORD_BITS = 16
_BLOCK = LANES * WORD_BITS  # targets
_LARGEST_COUNT = (1 << WORD_BITS) - 1
_LEAST_DENSITY = 0.08  # of all pairs; below it, a list of targets is as quick
_FEWEST_SOURCES_A_WEIGHT = 512  # on average; with fewer, a step seldom has several spikes to count together


class Bitmap(NamedTuple):
    bits: Array  # [source, block, lane]
    # A pair's second and later synapses, as lists of targets end to end.
    rows: Array
    repeats: Array


def is_worth_counting(source: Model, row_weights: Array, width: int, synapses: int) -> bool:
    """`row_weights` has each source's weight, and `width` is the number of targets."""
    fires_once = source.spike is not None and source.spike.type is BOOL and source.payload is None
    is_dense = synapses >= _LEAST_DENSITY * len(row_weights) * divide_up(width, _BLOCK) * _BLOCK
    if not (fires_once and is_dense):
        return False
    runs = 1 + np.count_nonzero(np.diff(row_weights[row_weights != 0]))
    return bool(len(row_weights) >= _FEWEST_SOURCES_A_WEIGHT * runs)


def as_bitmap(pre: Array, post: Array, sources: int, width: int) -> Bitmap | None:
    """The synapses are sorted by source and then by target. None if a target's count could overflow its word."""
    is_repeat = np.append(False, (pre[1:] == pre[:-1]) & (post[1:] == post[:-1]))
    repeats = post[is_repeat]
    if sources + np.bincount(repeats).max(initial=0) > _LARGEST_COUNT:
        return None
    blocks = divide_up(width, _BLOCK)
    is_connected = np.zeros(sources * blocks * _BLOCK, bool)
    block, bit, lane = np.unravel_index(np.arange(width), (blocks, WORD_BITS, LANES))
    place = np.ravel_multi_index((block, lane, bit), (blocks, LANES, WORD_BITS)).astype(np.uint16)
    is_connected[pre * (blocks * _BLOCK) + place.take(post)] = True
    words = np.packbits(is_connected, bitorder="little").view("<u2")
    rows = starts(np.bincount(pre[is_repeat], minlength=sources))
    return Bitmap(aligned_copy(words, len(words)), rows, repeats)
