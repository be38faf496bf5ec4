"""Lays synapses out for delivery.

A tile has the synapses from one population onto one input channel of a range of neurons. Delivery is bound by memory,
so each tile takes the most compact layout that its synapses allow, and is narrow enough for its sums to stay in the
cache. No layout changes the order in which the reference interpreter adds weights.
"""

import math
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Literal, NamedTuple

import numpy as np

from axonc.compiler.arrays import compact, stable_order, starts
from axonc.compiler.ir.drawing import synapses_onto
from axonc.compiler.ir.mirrors import is_mirror
from axonc.compiler.ir.network import Network, Population, Projection
from axonc.compiler.ir.sources import expected_spikes
from axonc.compiler.ir.types import Array
from axonc.runtime.engines.native.bitmaps import BLOCK, Bitmap, as_bitmap, is_worth_counting, side_by_side
from axonc.runtime.engines.native.convolutions import PackedKernel, packed_kernel
from axonc.runtime.engines.native.gathering import Columns, as_columns
from axonc.runtime.engines.native.memory import aligned, divide_up, narrowed, padded
from axonc.runtime.engines.ranks import Ranks
from axonc.runtime.engines.sliding import sliding_projections

_TARGET_BITS = 16
_WIDEST = 1 << _TARGET_BITS  # targets in a tile, unless that makes its rows short
_SHORT_ROW = 4  # synapses; with fewer, finding a row costs more than adding it, so wider tiles are quicker
_FITS_CACHE = 32 << 10  # bytes of a ring's slot that stay in the first-level cache while rows stream past
_LONG_ROW = 128  # synapses; cutting shorter rows costs more than the cache saves
_MOST_SYNAPSES = 1 << 22  # bounds the memory of sorting one tile
_BUSY = 0.03  # spikes a neuron a step, above which a source is cheaper to add as a vector than to list
_DENSE = 0.25  # the share of all pairs above which a full matrix, zeros included, is quicker
MOST_POOLS = 8  # their sums fill one vector register
_SMALLEST_POOL = 16  # targets, on average; with fewer, a matrix is as quick


@dataclass(frozen=True, eq=False)
class Tile:
    """Synapses in one of eight layouts. In all but `timed`, they have one delay.

    - `rows`: for each source, a list of targets. They have 16 bits, or 32 in a wider tile.
    - `timed`: the same, but each entry is delay * the ring's stride + target.
    - `matrix`: a weight for each source and target.
    - `pooled`: a weight for each source and pool. A pool is a run of targets whose columns of the matrix are equal.
    - `counted`: a bit for each source and target, where many sources share a weight. See `bitmaps.py`.
    - `diagonal`: source i to target i.
    - `window` and `bands`: a convolution's kernel, for few output channels and for many. See `convolutions.py`.
    """

    layout: Literal["rows", "timed", "matrix", "pooled", "counted", "diagonal", "window", "bands"]
    source: str  # a population
    target: str  # a population
    channel: str  # the input channel of the target
    sources: range  # neurons of the source
    onto: range  # neurons of the target
    delay: int  # the longest
    weights: Array
    shared_weights: bool = False  # one weight for each source, not for each synapse; or one for a whole diagonal
    rows: Array | None = None  # where each list begins in `targets`, or where each pool begins
    targets: Array | None = None  # the lists, end to end
    columns: Columns | None = None  # beside the rows of a source that sends in every step
    bits: Array | None = None  # of a bitmap, whose lists have only the repeated synapses
    kernel: PackedKernel | None = None  # of a convolution
    skipped: int = 0  # the convolution's outputs before the first of `onto`

    def shortest_delay(self, stride: int) -> int:
        if self.layout == "timed" and self.targets is not None:
            return int(self.targets.min()) // stride
        return self.delay


class _Piece(NamedTuple):
    """A batch of drawn synapses."""

    pre: Array
    post: Array  # counted from the tile's first target
    weight: Array  # 0-d if all are alike
    delay: Array  # 0-d if all are alike


def build_tiles(network: Network, target: Population, onto: range, ranks: Ranks) -> Iterator[Tile]:
    """The tiles of all static synapses onto some neurons."""
    sliding = sliding_projections(network, target.name)
    by_source: dict[tuple[str, bool], list[Projection]] = defaultdict(list)
    for projection in network.incoming[target.name]:
        tiles = _convolution_tiles(network, projection, onto) if projection in sliding else None
        if tiles is not None:
            yield from tiles
        elif not projection.plasticity:
            by_source[projection.pre.population, projection.is_same_step].append(projection)

    # Projections that are cut into the same tiles are drawn together.
    by_width: dict[int, list[Projection]] = defaultdict(list)
    for (source, _), projections in by_source.items():
        by_width[_tile_width(network[source], target, len(onto), projections)] += projections

    for width, projections in by_width.items():
        counted = []
        for start in range(0, len(onto), width):
            for tile in _draw_tiles(network, target, onto[start : start + width], projections, ranks):
                if tile.layout == "counted":
                    counted.append(tile)
                else:
                    yield tile
        yield from _widened(counted)


def _widened(tiles: list[Tile]) -> Iterator[Tile]:
    """Joins bitmaps that lie side by side. Their counts are small enough for the cache, and long rows stream best."""
    runs: list[list[Tile]] = []
    for tile in sorted(tiles, key=lambda tile: (tile.source, tile.channel, tile.delay, tile.onto.start)):
        if runs and _continues(runs[-1], tile):
            runs[-1].append(tile)
        else:
            runs.append([tile])
    for run in runs:
        bitmaps = []
        for tile in run:
            assert tile.bits is not None and tile.rows is not None and tile.targets is not None
            bitmaps.append(Bitmap(tile.bits, tile.rows, tile.targets))
        bits, rows, repeats = side_by_side(bitmaps)
        onto = range(run[0].onto.start, run[-1].onto.stop)
        yield replace(run[0], onto=onto, bits=bits, rows=rows, targets=repeats)


def _continues(run: list[Tile], tile: Tile) -> bool:
    last = run[-1]
    is_adjacent = last.onto.stop == tile.onto.start and len(last.onto) % BLOCK == 0
    is_alike = all(getattr(last, field) == getattr(tile, field) for field in ("source", "channel", "sources", "delay"))
    fits = tile.onto.stop - run[0].onto.start <= _WIDEST
    return is_adjacent and is_alike and fits and np.array_equal(last.weights, tile.weights)


def _convolution_tiles(network: Network, projection: Projection, onto: range) -> list[Tile] | None:
    """The tiles of a sliding projection, or None if its synapses must be drawn after all."""
    rings = network.channels_of(projection)
    is_split = len(rings) > 1
    is_graded = network[projection.pre.population].model.payload is not None
    if is_graded and is_split:
        return None
    kernel = packed_kernel(projection, network)
    if kernel is None:
        return None

    pre = projection.pre.indices
    post = projection.post.indices
    assert isinstance(pre, range) and isinstance(post, range)
    onto = range(max(onto.start, post.start), min(onto.stop, post.stop))
    weights_by_ring = [kernel.weights.clip(min=0), kernel.weights.clip(max=0)] if is_split else [kernel.weights]
    return [
        Tile(
            "bands" if kernel.lanes > 1 else "window",
            source=projection.pre.population,
            target=target,
            channel=channel,
            sources=pre,
            onto=onto,
            delay=projection.delay.value,
            weights=weights,
            kernel=kernel,
            skipped=onto.start - post.start,
        )
        for (target, channel), weights in zip(rings, weights_by_ring, strict=True)
        if onto and (not is_split or weights.any())
    ]


def _tile_width(source: Population, target: Population, neurons: int, projections: Sequence[Projection]) -> int:
    """The targets of each of the tiles that hold the synapses onto this many neurons."""
    all_synapses = sum(projection.connector.expected_count for projection in projections)
    synapses = all_synapses * neurons / target.size
    slot_bytes = neurons * projections[0].weight.type.dtype.itemsize
    to_fit_cache = divide_up(slot_bytes, _FITS_CACHE)
    with_long_rows = int(synapses / source.size / _LONG_ROW)
    to_bound_memory = math.ceil(synapses / _MOST_SYNAPSES)
    count = max(1, min(to_fit_cache, with_long_rows), to_bound_memory)
    width = padded(divide_up(neurons, count)) or 1
    if width > BLOCK:
        width = padded(width, BLOCK)  # so that bitmaps can be joined
    row_of_widest = all_synapses / source.size * _WIDEST / target.size
    return width if row_of_widest < _SHORT_ROW else min(width, _WIDEST)


def _draw_tiles(
    network: Network, target: Population, onto: range, projections: list[Projection], ranks: Ranks
) -> Iterator[Tile]:
    """`projections` are grouped by source, so that only one source's synapses are ever held unsorted."""
    pieces: dict[str, list[_Piece]] = defaultdict(list)  # of the current source, by channel
    source = ""
    same_step = False

    def finish_source() -> Iterator[Tile]:
        for channel in list(pieces):
            yield _lay_out(network, network[source], target, channel, onto, pieces.pop(channel), ranks)

    for projection, drawn in synapses_onto(projections, onto):
        if (projection.pre.population, projection.is_same_step) != (source, same_step):
            yield from finish_source()
            source = projection.pre.population
            same_step = projection.is_same_step
        pre = drawn.pre.astype(np.uint16 if network[source].size <= _WIDEST else np.int32)
        post = (drawn.post - onto.start).astype(np.uint16 if len(onto) <= _WIDEST else np.uint32)
        piece = _Piece(pre, post, compact(drawn.weight), compact(drawn.delay))

        # A split port has a second channel for the negative weights.
        channels = target.model.ports[projection.port].channels(projection.port)
        negative = compact(np.asarray(piece.weight < 0)) if len(channels) > 1 else np.array(False)
        if negative.ndim == 0:
            pieces[channels[int(negative)].value].append(piece)
            continue
        for channel, chosen in zip(channels, (~negative, negative), strict=True):
            weight = compact(drawn.weight[chosen])
            delay = compact(drawn.delay[chosen])
            pieces[channel.value].append(_Piece(pre[chosen], post[chosen], weight, delay))
    yield from finish_source()


def _joined(pieces: list[_Piece], column: str) -> Array:
    """One column of all the pieces. It is 0-d if all values are alike."""
    parts = [getattr(piece, column) for piece in pieces]
    if all(part.ndim == 0 and part == parts[0] for part in parts):
        return np.asarray(parts[0])
    full_parts = [np.broadcast_to(part, len(piece.pre)) for part, piece in zip(parts, pieces, strict=True)]
    return np.concatenate(full_parts)


def _lay_out(
    network: Network,
    source: Population,
    target: Population,
    channel: str,
    onto: range,
    pieces: list[_Piece],
    ranks: Ranks,
) -> Tile:
    """Tries the layouts from the quickest to the most general."""
    pre = _joined(pieces, "pre")
    post = _joined(pieces, "post")
    delay = _joined(pieces, "delay")
    sources = range(int(pre.min()), int(pre.max()) + 1)
    pre -= sources.start
    ends = (source.name, target.name, channel, sources)
    has_one_delay = delay.ndim == 0

    # These three layouts add zeros. That changes no sum, unless a payload that is not finite multiplies them.
    # A mirror's payload is a state, and a run fails if that is not finite. A full matrix has no zeros to add.
    sends_counts = source.model.payload is None and source.model.emitted is None
    is_full = len(pre) == len(sources) * len(onto)
    if has_one_delay and (sends_counts or is_mirror(source.name) or is_full):
        is_local = contains(ranks.own(source.name, source.size), sources)
        if len(pre) == len(sources) and is_local and _is_busy(source, network.dt) and _is_diagonal(pre, post):
            weights = _joined(pieces, "weight")
            reached = onto[int(post[0]) : int(post[-1]) + 1]
            return Tile("diagonal", *ends, reached, int(delay), weights.ravel(), shared_weights=weights.ndim == 0)
        matrix = _dense_matrix(pieces, pre, post, len(sources), padded(len(onto)))
        if matrix is not None:
            pooled = _pooled(matrix.reshape(len(sources), -1)[:, : len(onto)])
            if pooled is not None:
                pool_weights, bounds = pooled
                return Tile("pooled", *ends, onto, int(delay), pool_weights, rows=bounds)
            return Tile("matrix", *ends, onto, int(delay), matrix)

    rows = starts(np.bincount(pre, minlength=len(sources)))
    row_weights = _row_weights(pieces, sources)
    if row_weights is not None and has_one_delay and max(len(sources), len(onto)) <= _WIDEST:
        # With one weight a row, the order within a row cannot matter, and a plain sort is much the quickest.
        keys = pre.astype(np.uint32) << _TARGET_BITS
        keys |= post
        keys.sort()
        targets = keys.astype(np.uint16)
        takes_sums = channel not in target.model.maximum_channels
        if takes_sums and is_worth_counting(source.model, row_weights, len(onto), len(keys)):
            bitmap = as_bitmap(rows, targets, len(onto))
            if bitmap is not None:
                bits, rows, repeats = bitmap
                return Tile("counted", *ends, onto, int(delay), row_weights, rows=rows, targets=repeats, bits=bits)
        tile = Tile("rows", *ends, onto, int(delay), row_weights, shared_weights=True, rows=rows, targets=targets)
        return _with_columns(tile, source)

    order = stable_order(pre, len(sources))
    shared = row_weights is not None
    weights = narrowed(_joined(pieces, "weight"))[order] if row_weights is None else row_weights
    if has_one_delay:
        return _with_columns(Tile("rows", *ends, onto, int(delay), weights, shared, rows, post[order]), source)
    longest = int(delay.max())
    stride = padded(target.size)
    fits_32_bits = (longest + 1) * stride < 1 << 32
    offsets = delay.astype(np.uint32 if fits_32_bits else np.int64) * stride + post
    return Tile("timed", *ends, onto, longest, weights, shared, rows, offsets[order])


def _with_columns(tile: Tile, source: Population) -> Tile:
    assert tile.rows is not None and tile.targets is not None
    sends_always = source.model.payload is not None and source.model.spike is None
    if not sends_always:
        return tile
    weights = np.repeat(tile.weights, np.diff(tile.rows)) if tile.shared_weights else tile.weights
    return replace(tile, columns=as_columns(tile.rows, tile.targets, weights, len(tile.onto)))


def _dense_matrix(pieces: list[_Piece], pre: Array, post: Array, height: int, width: int) -> Array | None:
    """The weights as a flat matrix, unless that would be too sparse or some pair has two synapses."""
    if len(pre) < _DENSE * height * width:
        return None
    cells = pre.astype(np.int64) * width + post
    if np.bincount(cells).max() > 1:
        return None
    weights = narrowed(_joined(pieces, "weight"))
    matrix = aligned(height * width, weights.dtype)
    matrix[cells] = weights
    return matrix


def _pooled(matrix: Array) -> tuple[Array, Array] | None:
    """The flat weights and the bounds of `MOST_POOLS` pools, with spare ones empty. None if more are needed."""
    height, width = matrix.shape
    differs = (matrix[:, 1:] != matrix[:, :-1]).any(axis=0)
    firsts = np.flatnonzero(np.append(True, differs))
    if len(firsts) > min(MOST_POOLS, width // _SMALLEST_POOL):
        return None
    weights = aligned((height, MOST_POOLS), matrix.dtype)
    weights[:, : len(firsts)] = matrix[:, firsts]
    bounds = np.full(MOST_POOLS + 1, width, np.int64)
    bounds[: len(firsts)] = firsts
    return weights.ravel(), bounds


def contains(outer: range, inner: range) -> bool:
    return outer.start <= inner.start and inner.stop <= outer.stop


def _is_busy(source: Population, dt: float) -> bool:
    return source.model.is_random_source and bool(expected_spikes(source, dt).mean() > _BUSY)


def _is_diagonal(pre: Array, post: Array) -> bool:
    steps = np.arange(len(pre))
    return np.array_equal(pre, steps) and np.array_equal(post, steps + int(post[0]))


def _row_weights(pieces: list[_Piece], sources: range) -> Array | None:
    """Each source's weight, if none has two different ones."""
    weights = np.zeros(sources.stop, pieces[0].weight.dtype)
    if all(piece.weight.ndim == 0 and piece.weight == pieces[0].weight for piece in pieces):
        return np.full(len(sources), pieces[0].weight)
    for piece in pieces:
        weights[piece.pre] = piece.weight
    if all((weights[piece.pre] == piece.weight).all() for piece in pieces):
        return weights[sources.start :]
    return None
