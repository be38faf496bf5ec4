"""Lays a convolution's kernel out for delivery. Its synapses are never drawn.

A *row* of the kernel is one tap of one input channel, with a weight for each output channel of its group.

With few output channels in a group, as in pooling, each spike adds its weights straight to its targets. That is the
layout `window`.

With many, the layout `bands` adds a whole row as vectors, with one output channel in each lane. A ring buffer is stored
channel by channel, so the sums of a band of places and a block of channels are first transposed into memory that fits
the cache. Every spike that the band sees adds its rows there, and the sums are transposed back. Spikes are taken in the
order of their neurons, so each sum has the reference interpreter's order.
"""

from collections.abc import Callable
from dataclasses import dataclass
from weakref import WeakKeyDictionary

import numpy as np

from axonc.compiler.ir.connectors import Connector
from axonc.compiler.ir.convolution import Convolution, Reach, shared_kernel
from axonc.compiler.ir.network import Network, Projection
from axonc.compiler.ir.types import Array
from axonc.runtime.engines.native import structs
from axonc.runtime.engines.native.memory import Block, aligned, divide_up, narrowed

_LANES = (64, 32, 16, 8)  # output channels that may be summed at once; 64 doubles fill 8 of the widest registers
_MOST_PADDING = 4 / 3  # lanes for each output channel
_FEWEST_CHANNELS = 4  # in a group, for `bands` to be the quicker layout
_BAND_SUMS = 4096  # in a band; as doubles they fit the first-level cache
_ARRIVAL_WORDS = 4  # see `Arrival` in engine.c.j2
_SAMPLED_FILTERS = 64  # from which equal taps are guessed
_CHECKED_WEIGHTS = 1 << 16  # compared at a time, so that the temporaries stay in the cache


@dataclass(frozen=True, eq=False)
class PackedKernel:
    weights: Array  # [group, block of output channels, input channel, tap, lane]
    readers: Array  # see `structs.WINDOW`
    reached: Array
    reach: Reach
    fan: int  # output channels in a group
    places: int  # in an output channel

    @property
    def lanes(self) -> int:
        """1 in the layout `window`."""
        return int(self.weights.shape[-1])

    def new_window(self, skipped: int) -> Block:
        """What the C of one tile reads, with working memory of its own."""
        depth, taps = self.weights.shape[2:4]
        window = structs.WINDOW(
            area=len(self.readers),
            places=self.places,
            taps=taps,
            depth=depth,
            fan=self.fan,
            skipped=skipped,
            readers=self.readers,
            reached=self.reached,
        )
        if self.lanes > 1:
            channels = len(self.weights) * depth
            sources = channels * len(self.readers)
            window["bands"] = seen_by_bands(self.reach, self.places, band_of(self.lanes))
            window["arrivals"] = aligned((sources + 1, _ARRIVAL_WORDS), np.int32)
            window["factors"] = aligned(sources, np.float64)  # the widest kind of cell
            window["ranges"] = aligned((channels, 2), np.int32)
            window["sums"] = aligned((band_of(self.lanes) + 1, self.lanes), np.float64)
        return window


# Packing a large kernel takes as long as a short run, so each connector keeps its latest, beside its recipe.
_packed: WeakKeyDictionary[Connector, tuple[object, PackedKernel]] = WeakKeyDictionary()


def packed_kernel(projection: Projection, network: Network) -> PackedKernel | None:
    """The kernel of a sliding projection, or None if its places do not share their weights."""
    geometry = projection.connector
    assert isinstance(geometry, Convolution)
    target, channel = network.channels_of(projection)[0]
    takes_maximum = channel in network[target].model.maximum_channels
    lanes = 1 if takes_maximum else _lanes(geometry.out_shape[0] // geometry.groups)
    return cached_packing(projection, geometry, lanes, lambda own, _: shared_kernel(own))


def cached_packing(
    projection: Projection,
    geometry: Convolution,
    lanes: int,
    kernel_of: Callable[[Projection, Convolution], Array | None],
) -> PackedKernel | None:
    """`kernel_of` gives the weights with which the projection is this convolution, or None if it is not."""
    recipe = projection.weight, projection.pre.indices, projection.post.indices, geometry.out_shape, lanes
    last_recipe, packed = _packed.get(projection.connector, (None, None))
    if recipe != last_recipe:
        kernel = kernel_of(projection, geometry)
        if kernel is None:
            return None
        packed = _pack(geometry, kernel, lanes)
        _packed[projection.connector] = recipe, packed
    return packed


def band_of(lanes: int) -> int:
    """The places in a band."""
    return _BAND_SUMS // lanes


def _lanes(channels: int) -> int:
    if channels < _FEWEST_CHANNELS:
        return 1
    for lanes in _LANES:
        if divide_up(channels, lanes) * lanes <= channels * _MOST_PADDING:
            return lanes
    return _LANES[-1]


def _pack(geometry: Convolution, kernel: Array, lanes: int) -> PackedKernel:
    outputs, depth = kernel.shape[:2]
    distinct, stored_tap = _distinct_taps(kernel.reshape(outputs * depth, -1))
    fan = outputs // geometry.groups
    by_group = narrowed(distinct).reshape(geometry.groups, fan, -1)
    if fan % lanes:
        by_group = np.pad(by_group, ((0, 0), (0, -fan % lanes), (0, 0)))
    by_block = by_group.reshape(geometry.groups, -1, lanes, depth, distinct.shape[1])
    by_row = np.moveaxis(by_block, 2, -1)
    weights = aligned(by_row.shape, by_row.dtype)
    weights[...] = by_row

    reach = geometry.reach()
    readers = np.column_stack([reach.first[reach.pattern], reach.first[reach.pattern + 1], reach.origin])
    reached = np.column_stack([stored_tap[reach.tap], reach.offset])
    return PackedKernel(weights, readers.astype(np.int32), reached.astype(np.int32), reach, fan, geometry.places)


def seen_by_bands(reach: Reach, places: int, band: int) -> Array:
    """[band, 2]: a range of input places that includes all that the band sees. Both of its ends only rise."""
    highest_so_far = np.maximum.accumulate(reach.origin) + reach.offset.max(initial=0)
    lowest_to_come = np.minimum.accumulate(reach.origin[::-1])[::-1] + reach.offset.min(initial=0)
    firsts = np.arange(0, places, band)
    ends = [highest_so_far.searchsorted(firsts), lowest_to_come.searchsorted(firsts + band)]
    return np.column_stack(ends).astype(np.int32)


def _distinct_taps(filters: Array) -> tuple[Array, Array]:
    """The different columns of [filter, tap], and which of them each tap is.

    Pooling by 2 that is folded into a kernel repeats each tap four times, and delivery is bound by memory.
    """
    taps = filters.shape[1]
    sample = filters[:: divide_up(len(filters), _SAMPLED_FILTERS)]
    _, kept, stored_tap = np.unique(sample, return_index=True, return_inverse=True, axis=1)
    stored_tap = stored_tap.ravel()
    if len(kept) == taps:
        return filters, np.arange(taps)
    distinct = np.empty((len(filters), len(kept)), filters.dtype)
    stride = divide_up(_CHECKED_WEIGHTS, taps)
    for start in range(0, len(filters), stride):
        some = filters[start : start + stride]
        own = some.take(kept, axis=1, out=distinct[start : start + stride], mode="clip")
        if not np.array_equal(own.take(stored_tap, axis=1, mode="clip"), some):
            return filters, np.arange(taps)
    return distinct, stored_tap
