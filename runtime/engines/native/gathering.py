"""Lists a tile's synapses by target, for the steps in which every source sends a value.

Each target then gathers its sum in a register, which is quicker than scattering from the sources. A sum is a chain of
additions whose order is fixed, so a vector holds the sums of `GROUP` neighbouring targets. Their columns are
interleaved: first the first synapse of each, then the second of each, until the longest has ended.
"""

from typing import NamedTuple

import numpy as np

from axonc.compiler.arrays import stable_order, starts
from axonc.compiler.ir.types import Array
from axonc.runtime.engines.native.memory import aligned, padded

GROUP = 8  # targets
_MOST_SOURCES = 1 << 16
_SHORTEST_COLUMN = 4  # synapses, on average; gathering fewer gains nothing
_MOST_PLACES = 2  # for each synapse; if the columns are more uneven than that, scattering is quicker


class Columns(NamedTuple):
    starts: Array  # where each group begins in `sources` and `weights`
    lengths: Array  # of each target's column
    sources: Array  # 16 bits each, counted from the tile's first source
    weights: Array


def as_columns(rows: Array, targets: Array, weights: Array, width: int) -> Columns | None:
    """`rows` has where each source's synapses begin in the next two. None if gathering would not pay."""
    source_count = len(rows) - 1
    if source_count > _MOST_SOURCES or len(targets) < _SHORTEST_COLUMN * width:
        return None
    lengths = np.bincount(targets, minlength=padded(width, GROUP))
    group_starts = starts(GROUP * lengths.reshape(-1, GROUP).max(axis=1))
    size = int(group_starts[-1])
    if size > _MOST_PLACES * len(targets):
        return None

    order = stable_order(targets, width)
    group, lane = np.divmod(targets[order], GROUP)
    depth = np.arange(len(targets)) - np.repeat(starts(lengths)[:-1], lengths)  # within its column
    places = group_starts[group] + depth * GROUP + lane
    columns = Columns(group_starts, lengths.astype(np.int32), aligned(size, np.uint16), aligned(size, weights.dtype))
    columns.sources[places] = np.repeat(np.arange(source_count, dtype=np.uint16), np.diff(rows))[order]
    columns.weights[places] = weights[order]
    return columns
