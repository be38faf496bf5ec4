"""Folds a chain of linear maps into one, so that it becomes one projection and takes no neurons.

Pooling and then a 3 x 3 convolution is one 6 x 6 convolution of stride 2. A fold stays a shared kernel wherever that is
exact, and otherwise becomes a matrix. Every map acts on flat, row-major vectors.
"""

import math
from dataclasses import dataclass, replace
from typing import Any, TypeAlias

import numpy as np

from axonc.compiler.arrays import starts
from axonc.compiler.ir.convolution import Convolution
from axonc.compiler.ir.types import Array


@dataclass(frozen=True, eq=False)
class Scaling:
    """Multiplies each element by a factor of its own."""

    factors: Array


@dataclass(frozen=True, eq=False)
class Filter:
    """A convolution, or pooling."""

    geometry: Convolution
    kernel: Array  # in `geometry.kernel_shape`


@dataclass(frozen=True, eq=False)
class Matrix:
    """Any linear map."""

    weights: Any  # outputs by inputs: a NumPy array, or a SciPy sparse one


Linear: TypeAlias = Scaling | Filter | Matrix


def fold(first: Linear, second: Linear) -> Linear:
    """The map that applies `first` and then `second`."""
    folded: Linear | None = None
    match first, second:
        case Scaling(factors), _ if (factors == 1).all():
            return second
        case _, Scaling(factors) if (factors == 1).all():
            return first
        case Scaling(before), Scaling(after):
            return Scaling(before * after)
        case Scaling(factors), Filter():
            folded = _with_scaled_inputs(second, factors)
        case Filter(), Scaling(factors):
            folded = _with_scaled_outputs(first, factors)
        case Filter(), Filter():
            folded = _one_filter(first, second)
        case Filter(), Matrix(np.ndarray() as weights):
            folded = _dense_after_pooling(first, weights)
    return folded or Matrix(as_matrix(second) @ as_matrix(first))


def apply(linear: Linear, vector: Array) -> Array:
    """The map's output for one input, which is how a bias passes along a chain."""
    if isinstance(linear, Scaling):
        return np.asarray(linear.factors * vector)
    if isinstance(linear, Matrix):
        return np.asarray(linear.weights @ vector)
    geometry = linear.geometry
    channels = vector.reshape(geometry.in_shape[0], -1)
    padded = np.pad(channels, ((0, 0), (0, 1)))  # so that place -1 reads a zero
    seen = geometry.seen_from(np.arange(geometry.places))
    patches = padded[:, seen.T].reshape(geometry.groups, -1, geometry.places)  # [group, input and tap, place]
    weights = linear.kernel.reshape(geometry.groups, -1, patches.shape[1])  # [group, output, input and tap]
    return np.ravel(weights @ patches)


def as_matrix(linear: Linear) -> Any:
    """The map as outputs by inputs. It is sparse, unless it was a dense matrix already."""
    if isinstance(linear, Matrix):
        return linear.weights
    from scipy import sparse

    if isinstance(linear, Scaling):
        return sparse.diags_array(linear.factors, format="csr")
    geometry = linear.geometry
    wiring = geometry.draw(np.arange(geometry.n_post))
    weights = linear.kernel.ravel()[wiring.id // geometry.places]
    row_starts = starts(np.bincount(wiring.post, minlength=geometry.n_post))
    return sparse.csr_array((weights, wiring.pre, row_starts), (geometry.n_post, geometry.n_pre))


def _dense_after_pooling(pooling: Filter, weights: Array) -> Matrix | None:
    """Where no input is in two windows, each column is one of the dense layer's, scaled. That needs no SciPy."""
    geometry = pooling.geometry
    if geometry.expected_count > geometry.n_pre:
        return None
    wiring = geometry.draw(np.arange(geometry.n_post))
    if np.bincount(wiring.pre).max(initial=0) > 1:
        return None
    columns = np.zeros(geometry.n_pre, np.int64)
    factors = np.zeros(geometry.n_pre)
    columns[wiring.pre] = wiring.post
    factors[wiring.pre] = pooling.kernel.ravel()[wiring.id // geometry.places]
    return Matrix(weights.take(columns, axis=1) * factors)


def _with_scaled_inputs(part: Filter, factors: Array) -> Filter | None:
    geometry = part.geometry
    scales = _per_channel(factors, geometry.in_shape[0])
    if scales is None:
        return None
    outputs_per_group = len(part.kernel) // geometry.groups
    by_output_and_input = np.repeat(scales.reshape(geometry.groups, -1), outputs_per_group, axis=0)
    return Filter(geometry, (part.kernel.T * by_output_and_input.T).T)


def _with_scaled_outputs(part: Filter, factors: Array) -> Filter | None:
    scales = _per_channel(factors, len(part.kernel))
    if scales is None:
        return None
    return Filter(part.geometry, (part.kernel.T * scales).T)


def _per_channel(factors: Array, channels: int) -> Array | None:
    """Each channel's factor, or None if they differ within a channel, which no shared kernel can express."""
    rows = factors.reshape(channels, -1)
    return rows[:, 0] if (rows == rows[:, :1]).all() else None


def _one_filter(first: Filter, second: Filter) -> Filter | None:
    """Two filters in turn as one, if that is exact. Each pair of their taps is a tap of the result."""
    inner = first.geometry
    outer = second.geometry
    axes = range(len(inner.window))
    if inner.out_shape != outer.in_shape or any(_padding_hides_input(inner, outer, axis) for axis in axes):
        return None
    joint_taps = []  # for each axis, [outer tap, inner tap]: the tap of the result
    dilation = []
    for axis in axes:
        outer_offsets = np.arange(outer.window[axis]) * outer.dilation[axis]
        offsets = inner.reads(axis, outer_offsets) + inner.padding[axis]
        spacing = max(int(np.gcd.reduce(offsets.ravel())), 1)
        dilation.append(spacing)
        joint_taps.append(offsets // spacing)

    groups = math.gcd(inner.groups, outer.groups)
    geometry = replace(
        outer,
        n_pre=inner.n_pre,
        in_shape=inner.in_shape,
        window=tuple(int(taps.max()) + 1 for taps in joint_taps),
        stride=tuple(inner.stride[axis] * outer.stride[axis] for axis in axes),
        padding=tuple(inner.padding[axis] + outer.padding[axis] * inner.stride[axis] for axis in axes),
        dilation=tuple(dilation),
        groups=groups,
    )
    has_one_kernel_a_channel = first.kernel.shape[:2] == (inner.groups, 1)
    pairs_of_taps = math.prod(inner.window) * math.prod(outer.window)
    are_distinct = all(len(np.unique(taps)) == taps.size for taps in joint_taps)
    if has_one_kernel_a_channel and are_distinct and pairs_of_taps == math.prod(geometry.window):
        return Filter(geometry, _after_pooling(first, second, joint_taps))
    inner_weights = _regrouped(first, groups)
    inner_weights = inner_weights.reshape(*inner_weights.shape[:2], -1)
    outer_weights = _regrouped(second, groups)
    kernel = np.zeros(geometry.kernel_shape)
    for number, outer_tap in enumerate(np.ndindex(outer.window)):
        products = outer_weights[..., number] @ inner_weights
        covered = np.ix_(*(joint_taps[axis][outer_tap[axis]] for axis in axes))
        kernel[:, :, *covered] += products.reshape(*kernel.shape[:2], *inner.window)
    return Filter(geometry, kernel)


def _after_pooling(first: Filter, second: Filter, joint_taps: list[Array]) -> Array:
    """The joint kernel, where `first` keeps its channels apart and each joint tap comes of just one pair of taps."""
    pairs = [np.divmod(taps.ravel().argsort(), taps.shape[1]) for taps in joint_taps]
    outer_taps, inner_taps = zip(*pairs, strict=True)
    outer_tap = np.ravel_multi_index(np.ix_(*outer_taps), second.geometry.window)
    inner_tap = np.ravel_multi_index(np.ix_(*inner_taps), first.geometry.window)
    outputs, depth = second.kernel.shape[:2]
    groups = second.geometry.groups
    kernel = np.asarray(second.kernel, float).reshape(groups, outputs // groups, depth, -1).take(outer_tap, axis=-1)
    kernel *= first.kernel.reshape(groups, 1, depth, -1).take(inner_tap, axis=-1)
    return np.reshape(kernel, (outputs, depth, *outer_tap.shape))


def _padding_hides_input(inner: Convolution, outer: Convolution, axis: int) -> bool:
    """Whether the outer filter reads a zero of its padding at a place where one joint filter would read real input."""
    between = outer.reads(axis)
    in_padding = between[~outer.is_inside(axis, between)]
    return bool(inner.is_inside(axis, inner.reads(axis, in_padding)).any())


def _regrouped(part: Filter, groups: int) -> Array:
    """The kernel as [group, output, input, tap] for fewer groups, with zeros between the channels that were apart."""
    outputs, depth = part.kernel.shape[:2]
    merged = part.geometry.groups // groups  # old groups in each new one
    blocks = part.kernel.reshape(groups, merged, outputs // part.geometry.groups, 1, depth, -1)
    block_diagonal = blocks * np.eye(merged)[:, None, :, None, None]
    return np.asarray(block_diagonal.reshape(groups, outputs // groups, merged * depth, -1))
