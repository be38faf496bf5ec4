"""Convolutions, kept shared: the geometry is a connector, and the kernel is a table that the weight looks up.

It is a cross-correlation with zero padding, channels first, in any number of axes. Along one axis, tap t of output o
reads input `o * stride - padding + t * dilation`. Pooling is the case of one group a channel and one weight.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Literal, NamedTuple, TypeAlias

import numpy as np

from axonc.compiler.arrays import stable_order, starts
from axonc.compiler.ir.connectors import Connector, Wiring
from axonc.compiler.ir.evaluate import evaluate
from axonc.compiler.ir.expr import Expr, lookup, rewrite, var, variables
from axonc.compiler.ir.network import POST, PRE, SYNAPSE, Network, Projection
from axonc.compiler.ir.types import I64, Array

Sizes: TypeAlias = tuple[int, ...]
PerAxis: TypeAlias = int | Sequence[int] | Array
Padding: TypeAlias = PerAxis | Literal["same", "valid"]

_ENTRY = var("$entry", I64)  # an index into the flattened kernel
_LARGEST = 2**31 - 1  # neurons are numbered in an i32


class Reach(NamedTuple):
    """A convolution seen from its input: the taps that read each place of a channel, and where they lead.

    Places that the same taps read share a pattern, so there are only a few: for the borders, and for the stride.
    """

    pattern: Array  # of each input place
    origin: Array  # of each input place: the output place from which its offsets count
    first: Array  # where each pattern begins in the next two
    tap: Array
    offset: Array


@dataclass(frozen=True, eq=False)
class Convolution(Connector):
    """id = the kernel's flat entry * `places` + the output's place within its channel."""

    in_shape: Sizes  # channels, then the length of each axis
    out_shape: Sizes
    window: Sizes  # the kernel's taps along each axis
    stride: Sizes
    padding: Sizes  # before each axis; what follows it is implied by `out_shape`
    dilation: Sizes
    groups: int = 1

    @property
    def kernel_shape(self) -> Sizes:
        return (self.out_shape[0], self.in_shape[0] // self.groups, *self.window)

    @property
    def places(self) -> int:
        """The outputs of one channel, which share its weights."""
        return math.prod(self.out_shape[1:])

    @property
    def sides(self) -> Array:
        """[axis, 2]: the padding before and after, as `convolution` takes it."""
        after = []
        for axis, length in enumerate(self.in_shape[1:]):
            last_read = int(self.reads(axis)[-1, -1])
            after.append(last_read + 1 - length)
        return np.column_stack([self.padding, after])

    @property
    def entry(self) -> Expr:
        """A synapse's index into the flattened kernel."""
        return SYNAPSE // self.places

    def weight(self, kernel: Array) -> Expr:
        return lookup(kernel, self.entry)

    def reads(self, axis: int, outputs: Array | None = None) -> Array:
        """[output, tap]: the input coordinate along one axis. Those outside the input are padding."""
        outputs = np.arange(self.out_shape[1 + axis]) if outputs is None else outputs
        taps = np.arange(self.window[axis]) * self.dilation[axis]
        return np.asarray(outputs[:, None] * self.stride[axis] - self.padding[axis] + taps)

    def is_inside(self, axis: int, coordinates: Array) -> Array:
        return np.asarray((coordinates >= 0) & (coordinates < self.in_shape[1 + axis]))

    @cached_property
    def expected_count(self) -> float:
        count = math.prod(self.kernel_shape[:2])
        for axis in range(len(self.window)):
            inside = self.is_inside(axis, self.reads(axis))
            count *= int(inside.sum())
        return count

    @property
    def is_uniform(self) -> bool:
        return False

    def seen_from(self, places: Array) -> Array:
        """[place, tap]: the place within an input channel that each tap reads, or -1 in the padding."""
        seen = np.zeros((len(places), 1), np.int32)
        for axis, outputs in enumerate(np.unravel_index(places, self.out_shape[1:])):
            read = self.reads(axis, outputs)[:, None, :]
            inside = self.is_inside(axis, read) & (seen >= 0)[:, :, None]
            flat = np.where(inside, seen[:, :, None] * self.in_shape[1 + axis] + read, -1)
            seen = flat.reshape(len(places), flat.shape[1] * flat.shape[2]).astype(np.int32)
        return seen

    def reach(self) -> Reach:
        """It is built up an axis at a time: a pattern of the whole is a choice of one pattern along each axis."""
        pattern = origin = owner = tap = offset = np.zeros(1, np.int64)  # `owner` is the pattern of each `tap`
        patterns = 1
        for axis, stride in enumerate(self.stride):
            outputs = self.out_shape[1 + axis]
            coordinates = np.arange(self.in_shape[1 + axis])
            is_read_by, axis_pattern = self._patterns_along(axis)
            axis_owner, axis_tap = np.nonzero(is_read_by)
            pattern = _joined(pattern, len(is_read_by), axis_pattern)
            origin = _joined(origin, outputs, (coordinates + self.padding[axis]) // stride)
            owner = _joined(owner, len(is_read_by), axis_owner)
            tap = _joined(tap, self.window[axis], axis_tap)
            offset = _joined(offset, outputs, -(axis_tap * self.dilation[axis] // stride))
            patterns *= len(is_read_by)
        order = stable_order(owner, patterns)
        return Reach(pattern, origin, starts(np.bincount(owner, minlength=patterns)), tap[order], offset[order])

    def _patterns_along(self, axis: int) -> tuple[Array, Array]:
        """The different sets of taps that read a coordinate, as [pattern, tap], and each coordinate's pattern."""
        read = self.reads(axis)
        output, tap = np.nonzero(self.is_inside(axis, read))
        is_read_by = np.zeros((self.in_shape[1 + axis], self.window[axis]), bool)
        is_read_by[read[output, tap], tap] = True
        _, examples, pattern = np.unique(np.packbits(is_read_by, axis=1), True, True, axis=0)
        return is_read_by[examples], pattern.ravel()

    def draw(self, targets: Array) -> Wiring:
        channel, place = np.divmod(targets, self.places)
        out_channels, depth = self.kernel_shape[:2]  # each output channel reads `depth` input channels
        in_places = math.prod(self.in_shape[1:])
        seen = self.seen_from(place)
        is_real = seen >= 0  # and not padding

        # The sources, as [target, input channel of the group, tap].
        group = channel // (out_channels // self.groups)
        group_start = (group * depth * in_places).astype(np.int32)
        channel_start = np.arange(0, depth * in_places, in_places, dtype=np.int32)
        pre = (group_start[:, None] + seen)[:, None, :] + channel_start[:, None]
        inside = np.broadcast_to(is_real[:, None, :], pre.shape).reshape(-1)

        entries_per_channel = depth * seen.shape[1]
        first_id = channel.astype(np.int64) * entries_per_channel * self.places + place
        ids = first_id[:, None] + np.arange(entries_per_channel) * self.places
        post = np.repeat(targets, depth * is_real.sum(axis=1))
        return Wiring(pre.reshape(-1)[inside], post, ids.reshape(-1)[inside])


def _joined(outer: Array, length: int, inner: Array) -> Array:
    """The flat index of every pair of an outer index and an inner one, whose axis has this length."""
    return np.ravel(outer[:, None] * length + inner)


def convolution(
    in_shape: Sequence[int],
    kernel_shape: Sequence[int],
    stride: PerAxis = 1,
    padding: Padding = 0,
    dilation: PerAxis = 1,
    groups: int = 1,
) -> Convolution:
    """The geometry for a kernel of shape [outputs, inputs / groups, window...]. A `ValueError` says what is wrong."""
    outputs, depth, *window = map(int, kernel_shape)
    channels, *lengths = map(int, in_shape)
    if len(window) != len(lengths):
        raise ValueError(f"a kernel of shape {list(kernel_shape)} cannot slide over an input of shape {list(in_shape)}")
    strides = _per_axis(stride, len(window), "stride", 1)
    dilations = _per_axis(dilation, len(window), "dilation", 1)
    (groups,) = _per_axis(groups, 1, "groups", 1)
    if min(outputs, depth, *window) < 1:
        raise ValueError(f"the kernel of shape {list(kernel_shape)} is empty")
    if channels != depth * groups:
        each = f" ({groups} groups of {depth})" if groups > 1 else ""
        raise ValueError(
            f"the kernel takes {depth * groups} channels{each}, but the input of shape {list(in_shape)} has {channels}"
        )
    if outputs % groups:
        raise ValueError(f"{outputs} output channels cannot be shared among {groups} groups")

    spans = [(taps - 1) * spacing + 1 for taps, spacing in zip(window, dilations, strict=True)]
    before, after = _sides(padding, same=list(map(_same_padding, lengths, spans, strides)))
    out_lengths = []
    for axis, length in enumerate(lengths):
        padded = before[axis] + length + after[axis]
        out_lengths.append((padded - spans[axis]) // strides[axis] + 1)
    if min(out_lengths) < 1:
        raise ValueError(f"the window spans {spans}, which is more than the input of {lengths} and its padding")
    out_shape = (outputs, *out_lengths)
    if math.prod(out_shape) > _LARGEST:
        raise ValueError(f"the output of shape {list(out_shape)} has more than {_LARGEST:,} neurons")
    return Convolution(
        n_pre=channels * math.prod(lengths),
        n_post=math.prod(out_shape),
        in_shape=(channels, *lengths),
        out_shape=out_shape,
        window=tuple(window),
        stride=strides,
        padding=before,
        dilation=dilations,
        groups=groups,
    )


def _same_padding(length: int, span: int, stride: int) -> int:
    """The padding of both sides together that gives an axis one output for each stride of its input."""
    covered_by_last_window = (length - 1) % stride + 1
    return max(span - covered_by_last_window, 0)


def pooling(
    in_shape: Sequence[int], window: PerAxis, stride: PerAxis | None = None, padding: Padding = 0, dilation: PerAxis = 1
) -> Convolution:
    """Each channel on its own. By default the windows tile the input."""
    sizes = _per_axis(window, len(in_shape) - 1, "the window", 1)
    stride = sizes if stride is None else stride
    return convolution(in_shape, (in_shape[0], 1, *sizes), stride, padding, dilation, in_shape[0])


def _sides(padding: Padding, same: Sequence[int]) -> tuple[Sizes, Sizes]:
    """The padding before and after each axis. Given as such pairs, a negative second one crops the input."""
    axes = len(same)
    if isinstance(padding, str):
        if padding not in ("same", "valid"):
            raise ValueError(f"padding is a number, 'same' or 'valid', not '{padding}'")
        totals = same if padding == "same" else [0] * axes
        return tuple(total // 2 for total in totals), tuple(total - total // 2 for total in totals)
    before = after = padding
    if np.shape(padding) == (axes, 2):
        before, after = np.asarray(padding).T
    return _per_axis(before, axes, "padding", 0), _per_axis(after, axes, "padding", -_LARGEST)


def _per_axis(value: PerAxis, axes: int, name: str, least: int) -> Sizes:
    """Checks an argument that is one whole number for all axes or one for each, and gives one for each."""
    values = np.ravel(value)
    is_numeric = values.dtype.kind in "iuf"
    whole = is_numeric and np.all((values >= least) & (values <= _LARGEST) & (values % 1 == 0))
    if len(values) not in (1, axes) or not whole:
        several = f", or {axes} of them" if axes > 1 else ""
        raise ValueError(f"{name} must be a whole number from {least}{several}, not {np.asarray(value).tolist()}")
    return tuple(int(item) for item in np.broadcast_to(values, axes))


def _input_channels(geometry: Convolution) -> Array:
    """For each entry of the kernel, the input channel that it reads."""
    outputs, depth, *window = geometry.kernel_shape
    first_of_group = np.arange(outputs) // (outputs // geometry.groups) * depth
    return np.repeat(first_of_group[:, None] + np.arange(depth), math.prod(window))


def whole_kernel(network: Network, projection: Projection) -> Array | None:
    """The `shared_kernel` of a static convolution that has one delay and joins two whole populations, or else None."""
    if projection.plasticity or not projection.delay.is_const:
        return None
    for end in (projection.pre, projection.post):
        if not isinstance(end.indices, range) or end.indices != range(network[end.population].size):
            return None
    return shared_kernel(projection)


def shared_kernel(projection: Projection) -> Array | None:
    """The weights in `kernel_shape`, after whatever passes did to them; None unless all places really share them."""
    connector = projection.connector
    if not isinstance(connector, Convolution):
        return None
    per_channel = math.prod(connector.kernel_shape[1:])

    def by_entry(node: Expr) -> Expr:
        if node is connector.entry:
            return _ENTRY
        if node.op == "lookup" and node.args[0] is POST:  # a value for each target, such as its scale
            per_target = node.value.array.take(projection.post.array, mode="clip")
            table = per_target.reshape(-1, connector.places)
            same_within_channels = (table == table[:, :1]).all()
            if same_within_channels:
                return lookup(table[:, 0], _ENTRY // per_channel)
        if node.op == "lookup" and node.args[0] is PRE:  # a value for each source, such as its quantum
            per_source = node.value.array.take(projection.pre.array, mode="clip")
            table = per_source.reshape(connector.in_shape[0], -1)
            if (table == table[:, :1]).all():
                return lookup(table[_input_channels(connector), 0], _ENTRY)
        return node

    (weight,) = rewrite([projection.weight], by_entry)
    if variables(weight).keys() - {_ENTRY.value}:
        return None
    size = math.prod(connector.kernel_shape)
    if weight.op == "lookup" and weight.args[0] is _ENTRY and weight.value.array.size == size:
        return np.asarray(weight.value.array.reshape(connector.kernel_shape))  # no copy, since it may be large
    entries = np.arange(size)
    weights = evaluate(weight, {_ENTRY.value: entries})
    return np.broadcast_to(weights, len(entries)).reshape(connector.kernel_shape)
