"""What PyTorch's functions do to a traced tensor.

A function that only moves numbers is applied to the tags too. One that computes gives a new value, whose origin is a
linear map of its operands, or a maximum of them.
"""

import math
import re
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, NamedTuple, Protocol

import numpy as np
import torch
from scipy import sparse

from axonc.compiler.ir.convolution import Convolution, convolution, pooling
from axonc.compiler.ir.types import Array
from axonc.compiler.transforms.fold import Filter, Linear, Matrix, Scaling, as_matrix
from axonc.frontends.torch.provenance import (
    MOVE_IT_OUT,
    Feed,
    Frames,
    Mapping,
    MaxPooling,
    Readout,
    Tensor,
    Unsupported,
    Value,
    Values,
    as_floats,
    frames_of,
    steps_in,
    trials_in,
)

# The result has the numbers of the first argument, in the same places. Dropout does nothing once training is over.
KEEPING = {
    *("clone", "contiguous", "cpu", "data", "detach", "detach_", "double", "float", "requires_grad_", "to", "type"),
    *("type_as", "alpha_dropout", "dropout", "dropout1d", "dropout2d", "dropout3d"),
}
# The result has those numbers in other places.
MOVING = {
    *("T", "mT", "__getitem__", "broadcast_to", "cat", "chunk", "concat", "concatenate", "expand", "expand_as"),
    *("flatten", "flip", "index_select", "moveaxis", "movedim", "narrow", "permute", "repeat", "repeat_interleave"),
    *("reshape", "reshape_as", "roll", "select", "split", "squeeze", "stack", "swapaxes", "t", "tile", "transpose"),
    *("unbind", "unflatten", "unsqueeze", "view", "view_as", "pad", "pixel_shuffle", "pixel_unshuffle"),
    *("channel_shuffle", "hstack", "vstack"),
}
CONCATENATING = {"cat", "concat", "concatenate"}
# The result does not depend on the numbers of its arguments.
FRESH = {"empty_like", "full_like", "ones_like", "zeros_like", "new_empty", "new_full", "new_ones", "new_zeros"}

MOST_POOLED = 64  # inputs of a maximum, each of which is a port
_MOST_PROBED = 1 << 14  # inputs of a map that is found by trying each of them


class NotSupported(Exception):
    """The reason is worded to follow "the module's output depends on ..."."""

    def __init__(self, reason: str, help: str = MOVE_IT_OUT) -> None:
        self.origin = Unsupported(reason, help)


class OverTime(NotSupported):
    """It may also mean that the module was given its axes in the wrong order."""

    def __init__(self, reason: str) -> None:
        super().__init__(reason, "over time, axonc reads a Conv1d of stride 1 that sees no later steps than its own")


class Recorder(Protocol):
    """What an operation needs of the tracer."""

    steps: int  # of the sample
    values: Values

    def tags_of(self, tensor: Any) -> Tensor | None: ...

    def feed(self, frames: Frames, tags: Tensor) -> Feed:
        """What an operand holds in the latest frame."""

    def new_value(self, origin: Any, shape: tuple[int, ...]) -> Value:
        """Of an operation on all steps at once, which tags its result itself."""

    def result(self, frames: Frames, shape: Sequence[int], origin: Any) -> Tensor:
        """The tags of a new result of this shape."""


class Call(NamedTuple):
    name: str
    function: Callable[..., Any]
    args: tuple[Any, ...]
    kwargs: dict[str, Any]
    result: Tensor

    def argument(self, position: int, name: str, default: Any = None) -> Any:
        return self.args[position] if position < len(self.args) else self.kwargs.get(name, default)


def _operand(recorder: Recorder, call: Call) -> Tensor:
    """The tags of the first argument, which must be the only traced one."""
    first, *others = (*call.args, *call.kwargs.values())
    if any(recorder.tags_of(other) is not None for other in others):
        raise NotSupported(f"{call.name} with weights that are computed from the input")
    return recorder.tags_of(first)


def _dense(recorder: Recorder, call: Call) -> Tensor:
    tags = _operand(recorder, call)
    is_linear = call.name == "linear"
    weights = call.argument(1, "weight" if is_linear else "other")
    if weights.ndim != 2:
        raise NotSupported(f"{call.name} with weights of {weights.ndim} axes")
    frames = Frames([tags], features=[-1])
    rows = math.prod(frames.shape[:-1])

    def make(matrix: Array) -> Linear:
        return Matrix(matrix if rows == 1 else sparse.kron(sparse.eye_array(rows), matrix, format="csr"))

    bias = call.argument(2, "bias") if is_linear else None
    if bias is not None:
        bias = np.tile(np.broadcast_to(as_floats(bias), call.result.shape[-1]), rows)
    origin = Mapping([recorder.feed(frames, tags)], make, bias, weights if is_linear else weights.T)
    return recorder.result(frames, call.result.shape, origin)


def _einsum(recorder: Recorder, call: Call) -> Tensor:
    """A dense layer on the last axis, as in "bti,io->bto"."""
    equation, *operands = call.args
    terms = re.fullmatch(r"([\w.]*)(\w),(\w\w)->\1(\w)", str(equation).replace(" ", ""))
    if not terms or len(operands) != 2 or terms[2] == terms[4] or set(terms[3]) != {terms[2], terms[4]}:
        raise NotSupported(f"einsum of '{equation}'", "write it as a Linear layer")
    signal, weights = operands
    by_output = weights if terms[3][0] == terms[4] else weights.T
    return _dense(recorder, call._replace(name="linear", args=(signal, by_output)))


def _runs_through_time(recorder: Recorder, tags: Tensor, axis: int) -> bool:
    """Whether the axis has all the steps, with or without padding."""
    steps = steps_in(tags).movedim(axis, -1).reshape(-1, tags.shape[axis])[-1]
    return bool(steps[steps >= 0].unique().numel() == recorder.steps)


def _image_frames(recorder: Recorder, tags: Tensor, spatial_axes: int) -> Frames:
    """Of an operation on the last axes: the channels, and then those of space."""
    if any(_runs_through_time(recorder, tags, axis) for axis in range(-spatial_axes - 1, 0)):
        raise OverTime("a convolution or a pooling over time")
    frames = Frames([tags], features=range(-spatial_axes - 1, 0))
    if len(frames.shape) != spatial_axes + 1:
        raise NotSupported("a convolution or a pooling whose batch holds parts of one sample")
    return frames


def _geometry_of(call: Call, in_shape: tuple[int, ...]) -> Convolution:
    """Of a call of `conv1d` or its like."""
    return convolution(
        in_shape,
        tuple(call.argument(1, "weight").shape),
        stride=call.argument(3, "stride", 1),
        padding=call.argument(4, "padding", 0),
        dilation=call.argument(5, "dilation", 1),
        groups=call.argument(6, "groups", 1),
    )


def _convolution_over_time(recorder: Recorder, call: Call, tags: Tensor) -> Tensor:
    """A dense layer on delayed copies of [trial, channel, step]. Place n of its result is taken for step n."""
    kernel = call.argument(1, "weight")
    groups = call.argument(6, "groups", 1)
    geometry = _geometry_of(call, tags.shape[1:])
    places = geometry.places
    if geometry.stride != (1,) or places < recorder.steps:
        raise OverTime("a convolution over time that changes the number of steps")
    reads = geometry.reads(0)[: recorder.steps]  # [step, tap]
    inside = torch.tensor(geometry.is_inside(0, reads))
    windows = tags[-1][:, reads.clip(0, tags.shape[2] - 1)] * inside  # [channel, step, tap]
    if (steps_in(windows) > torch.arange(recorder.steps).reshape(-1, 1)).any():
        raise OverTime("a convolution over time that reads later steps")

    def make(weights: Array) -> Linear:
        blocks = weights.reshape(groups, len(weights) // groups, -1)
        return Matrix(blocks[0] if groups == 1 else sparse.csr_array(sparse.block_diag(list(blocks))))

    bias = call.argument(2, "bias")
    feed = recorder.values.feed(windows[:, -1], (windows[:, -1].numel(),), recorder.steps - 1)
    origin = Mapping([feed], make, None if bias is None else as_floats(bias), kernel)
    trials = trials_in(tags).amax((1, 2), keepdim=True)
    return recorder.new_value(origin, (len(kernel),)).tags(frames_of(trials, torch.arange(places)), (1, -1, 1))


def _convolution(recorder: Recorder, call: Call) -> Tensor:
    tags = _operand(recorder, call)
    kernel = call.argument(1, "weight")
    if tags.ndim == kernel.ndim == 3 and _runs_through_time(recorder, tags, axis=2):
        return _convolution_over_time(recorder, call, tags)
    frames = _image_frames(recorder, tags, kernel.ndim - 2)
    geometry = _geometry_of(call, frames.shape)
    bias = call.argument(2, "bias")
    if bias is not None:
        bias = np.repeat(as_floats(bias), geometry.places)
    origin = Mapping([recorder.feed(frames, tags)], partial(Filter, geometry), bias, kernel)
    return recorder.result(frames, call.result.shape, origin)


def _transposed_convolution(recorder: Recorder, call: Call) -> Tensor:
    """Its matrix is the transpose of that of the convolution which leads from its output to its input."""
    tags = _operand(recorder, call)
    kernel = call.argument(1, "weight")
    frames = _image_frames(recorder, tags, kernel.ndim - 2)
    out_shape = frames.features_of(call.result.shape)
    geometry = convolution(
        out_shape,
        tuple(kernel.shape),
        stride=call.argument(3, "stride", 1),
        padding=call.argument(4, "padding", 0),
        dilation=call.argument(7, "dilation", 1),
        groups=call.argument(6, "groups", 1),
    )
    if geometry.out_shape != frames.shape:
        raise NotSupported(f"{call.name} with an output_padding as large as its stride")
    bias = call.argument(2, "bias")
    if bias is not None:
        bias = np.repeat(as_floats(bias), math.prod(out_shape[1:]))

    def make(weights: Array) -> Linear:
        return Matrix(as_matrix(Filter(geometry, weights)).T.tocsr())

    return recorder.result(frames, call.result.shape, Mapping([recorder.feed(frames, tags)], make, bias, kernel))


def _spatial_axes(call: Call) -> int:
    """As in the name of `avg_pool2d`. Other functions work on all axes after the batch and the channels."""
    digits = [int(letter) for letter in call.name if letter.isdigit()]
    return digits[0] if digits else int(call.result.ndim) - 2


def _windows(call: Call, frames: Frames, window: Any, stride: Any, **more: Any) -> Convolution | None:
    """The geometry of a pooling, or None if its last windows overhang the input."""
    geometry = pooling(frames.shape, window, stride=stride or window, **more)
    return geometry if geometry.out_shape == frames.features_of(call.result.shape) else None


def _adaptive_window(call: Call, frames: Frames) -> tuple[int, ...] | None:
    """The one window that an adaptive pooling amounts to, if its output divides its input."""
    sizes = np.array(frames.shape[1:])
    pooled = np.array(frames.features_of(call.result.shape)[1:])
    return None if (sizes % pooled).any() else tuple((sizes // pooled).tolist())


def _linear_pooling(recorder: Recorder, call: Call) -> Tensor:
    tags = _operand(recorder, call)
    frames = _image_frames(recorder, tags, _spatial_axes(call))
    geometry = None
    divisor = None
    if call.name.startswith("lp_pool"):
        if call.argument(1, "norm_type") != 1:
            raise NotSupported(f"{call.name} with a norm other than 1")
        geometry = _windows(call, frames, call.argument(2, "kernel_size"), call.argument(3, "stride"))
        divisor = 1
    elif call.name.startswith("avg_pool"):
        padding = call.argument(3, "padding", 0)
        if call.argument(5, "count_include_pad", True) or not np.any(padding):
            window = call.argument(1, "kernel_size")
            geometry = _windows(call, frames, window, call.argument(2, "stride"), padding=padding)
        divisor = call.argument(6, "divisor_override")
    elif call.name.startswith("adaptive"):
        window = _adaptive_window(call, frames)
        geometry = _windows(call, frames, window, window) if window else None

    def make(_: object) -> Linear:
        if not geometry:
            return _probed(call, frames.shape)
        return Filter(geometry, np.full(geometry.kernel_shape, 1 / (divisor or math.prod(geometry.window))))

    if not geometry and math.prod(frames.shape[1:]) > _MOST_PROBED:
        raise NotSupported(f"{call.name} with uneven windows on more than {_MOST_PROBED:,} pixels")
    return recorder.result(frames, call.result.shape, Mapping([recorder.feed(frames, tags)], make))


def _probed(call: Call, shape: tuple[int, ...]) -> Linear:
    """A linear map that treats all channels alike, found from what it makes of each single pixel."""
    channels, *extent = shape
    pixels = torch.eye(math.prod(extent), dtype=torch.float64).reshape(-1, 1, *extent)
    responses = as_floats(call.function(pixels, *call.args[1:], **call.kwargs)).reshape(len(pixels), -1)
    return Matrix(sparse.kron(sparse.eye_array(channels), sparse.csr_array(responses.T), format="csr"))


def _max_pooling(recorder: Recorder, call: Call) -> Tensor:
    tags = _operand(recorder, call)
    frames = _image_frames(recorder, tags, _spatial_axes(call))
    if call.name.startswith("adaptive"):
        window = _adaptive_window(call, frames)
        geometry = _windows(call, frames, window, window) if window else None
    else:
        window = call.argument(1, "kernel_size")
        stride = call.argument(2, "stride") or window
        dilation = call.argument(4, "dilation", 1)
        before = np.broadcast_to(call.argument(3, "padding", 0), len(frames.shape) - 1)
        # With `ceil_mode` the last window overhangs the input, so the padding after it follows from the result's size.
        last_starts = (np.array(frames.features_of(call.result.shape)[1:]) - 1) * stride - before
        after = last_starts + (np.array(window) - 1) * dilation + 1 - frames.shape[1:]
        geometry = pooling(frames.shape, window, stride, np.column_stack([before, after]), dilation)
    if not geometry:
        raise NotSupported(f"{call.name} with windows of unequal size")
    return recorder.result(frames, call.result.shape, MaxPooling(recorder.feed(frames, tags), geometry))


def _scaled_and_shifted(recorder: Recorder, call: Call, tags: Tensor, factor: Any, shift: Any) -> Tensor:
    """factor * x + shift, for constants that broadcast to the result."""
    shape = call.result.shape
    factor = torch.as_tensor(factor, dtype=torch.float64).broadcast_to(shape)
    shift = torch.as_tensor(shift, dtype=torch.float64).broadcast_to(shape)
    tags = tags.broadcast_to(shape)
    frames = Frames([tags], constant=factor + shift)
    if not frames.is_alike_in_all(factor) or not frames.is_alike_in_all(shift):
        raise NotSupported("a factor or a term that changes from step to step or from trial to trial, as noise does")
    factors = as_floats(frames.latest(factor)).ravel()
    bias = as_floats(frames.latest(shift)).ravel() + 0.0  # without -0, so that equal networks have equal bytes
    is_uniform = not bias.any() and (factors == factors[0]).all()
    scale = float(factors[0]) if is_uniform else None
    origin = Mapping([recorder.feed(frames, tags)], lambda _: Scaling(factors), bias, scale=scale, factors=factors)
    return recorder.result(frames, shape, origin)


def with_constants(recorder: Recorder, call: Call, tags: Tensor) -> Tensor:
    """A constant's tag stands for 0. So other constants that are joined to a signal, as for a bias, are added to it."""
    constants = call.result * (tags == 0)
    if not constants.any():
        return tags
    steps = steps_in(tags)
    latest = steps.amax(call.argument(1, "dim", call.kwargs.get("axis", 0)), keepdim=True)
    joins_steps = ((tags > 0) & (steps != latest)).any()
    return tags if joins_steps else _scaled_and_shifted(recorder, call, tags, 1, constants)


def _batch_norm(recorder: Recorder, call: Call) -> Tensor:
    tags = _operand(recorder, call)
    if call.argument(5, "training", False):
        raise NotSupported("a batch norm that keeps no running statistics, so that each trial depends on the others")

    def by_channel(position: int, name: str, default: float) -> Tensor:
        values = call.argument(position, name)
        if values is None:
            return torch.tensor(default, dtype=torch.float64)
        return values.double().reshape(-1, *[1] * (tags.ndim - 2))

    spread = torch.sqrt(by_channel(2, "running_var", 1) + call.argument(7, "eps", 1e-5))
    factor = by_channel(3, "weight", 1) / spread
    shift = by_channel(4, "bias", 0) - factor * by_channel(1, "running_mean", 0)
    return _scaled_and_shifted(recorder, call, tags, factor, shift)


def _sum_or_difference(recorder: Recorder, call: Call) -> Tensor:
    left = call.args[0]
    right = call.argument(1, "other")
    if call.name == "rsub":
        left, right = right, left
    right_factor = call.kwargs.get("alpha", 1) * (1 if call.name in ("add", "radd") else -1)
    left_tags = recorder.tags_of(left)
    right_tags = recorder.tags_of(right)
    if right_tags is None:
        return _scaled_and_shifted(recorder, call, left_tags, 1, right_factor * right)
    if left_tags is None or right_factor != 1:
        right_tags = _scaled_and_shifted(recorder, call, right_tags, right_factor, left if left_tags is None else 0)
    if left_tags is None:
        return right_tags
    operands = torch.broadcast_tensors(left_tags, right_tags)
    frames = Frames(operands)
    return recorder.result(frames, call.result.shape, Mapping([recorder.feed(frames, tags) for tags in operands]))


def _product(recorder: Recorder, call: Call) -> Tensor:
    traced = call.args[0]
    constant = -1 if call.name == "neg" else call.argument(1, "other")
    divides = call.name in ("div", "truediv", "true_divide")
    if recorder.tags_of(traced) is None and not divides:
        traced, constant = constant, traced
    if recorder.tags_of(constant) is not None or call.kwargs.get("rounding_mode"):
        raise NotSupported("a product or a quotient of two signals")
    constant = torch.as_tensor(constant, dtype=torch.float64)
    return _scaled_and_shifted(recorder, call, recorder.tags_of(traced), 1 / constant if divides else constant, 0)


def _reduced_axes(call: Call, tags: Tensor) -> list[int]:
    axes = call.argument(1, "dim", call.kwargs.get("axis"))
    if axes is None or isinstance(axes, torch.Tensor):
        raise NotSupported(f"{call.name} without an axis")
    return sorted(int(axis) % tags.ndim for axis in np.ravel(axes))


def _is_time(recorder: Recorder, tags: Tensor, axis: int) -> bool:
    """Whether the axis runs through all the steps. One that has only some of them holds delayed copies."""
    steps = steps_in(tags).movedim(axis, -1).sort().values
    return bool(steps.shape[-1] == recorder.steps and (steps == torch.arange(recorder.steps)).all())


def _sum_or_mean(recorder: Recorder, call: Call) -> Tensor:
    """A sum over time stands for its terms, each as large as the whole: the mean over the steps is then the sum."""
    tags = _operand(recorder, call)
    axes = _reduced_axes(call, tags)
    factor = 1.0
    time_axes = [axis for axis in axes if _is_time(recorder, tags, axis)]
    for axis in time_axes:
        factor *= tags.shape[axis] if call.name == "sum" else 1
        tags = tags.amax(axis, keepdim=True)
    frames = Frames([tags], features=axes)
    kept_shape = [1 if axis in axes else size for axis, size in enumerate(tags.shape)]
    outputs = np.arange(math.prod(frames.features_of(kept_shape))).reshape(frames.features_of(kept_shape))
    output_of = np.broadcast_to(outputs, frames.shape).ravel()
    if call.name == "mean":
        factor *= outputs.size / output_of.size

    def make(_: object) -> Linear:
        return Matrix(sparse.csr_array((np.full(output_of.size, factor), (output_of, np.arange(output_of.size)))))

    scale = factor if outputs.size == output_of.size else None
    origin = Mapping([recorder.feed(frames, tags)], make, scale=scale, is_over_time=bool(time_axes))
    return recorder.result(frames, kept_shape, origin).reshape(call.result.shape)


def _highest(recorder: Recorder, call: Call) -> Tensor:
    tags = _operand(recorder, call)
    axes = _reduced_axes(call, tags)
    if len(axes) != 1 or not _is_time(recorder, tags, axes[0]):
        raise NotSupported(f"{call.name} over neurons, or over only some of the steps")
    return _readout(recorder, call, tags.amax(axes[0])).reshape(call.result.shape)


def _readout(recorder: Recorder, call: Call, tags: Tensor | None = None) -> Tensor:
    tags = _operand(recorder, call) if tags is None else tags
    frames = Frames([tags])
    return recorder.result(frames, tags.shape, Readout(recorder.feed(frames, tags), call.name))


def _in_every_rank(*names: str) -> list[str]:
    return [f"{name}{rank}d" for name in names for rank in (1, 2, 3)]


# By the function's name, without the underscores of an operator or of its in-place form.
COMPUTING: dict[str, Callable[[Recorder, Call], Tensor]] = {
    **dict.fromkeys(("linear", "matmul", "mm"), _dense),
    **dict.fromkeys(_in_every_rank("conv"), _convolution),
    **dict.fromkeys(_in_every_rank("conv_transpose"), _transposed_convolution),
    "einsum": _einsum,
    **dict.fromkeys([*_in_every_rank("avg_pool", "adaptive_avg_pool", "lp_pool"), "interpolate"], _linear_pooling),
    **dict.fromkeys(_in_every_rank("max_pool", "adaptive_max_pool"), _max_pooling),
    **dict.fromkeys(("add", "radd", "sub", "rsub"), _sum_or_difference),
    **dict.fromkeys(("mul", "rmul", "div", "truediv", "true_divide", "neg"), _product),
    **dict.fromkeys(("sum", "mean"), _sum_or_mean),
    **dict.fromkeys(("max", "amax"), _highest),
    **dict.fromkeys(("softmax", "log_softmax"), _readout),
    "batch_norm": _batch_norm,
}
