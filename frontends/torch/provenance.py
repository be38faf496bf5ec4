"""Where each number of a tensor came from.

A traced tensor has a twin of the same shape, whose integers are *tags*. A tag names a trial, a step, and one element of
one `Value`, such as a layer's spikes or the result of a convolution. Slicing, stacking or reshaping a tensor does the
same to its twin. So it never matters which axis is time, or whether the batch and the time are folded into one.

When a tensor reaches an operation that computes, its tags are read back as a `Feed`: which elements of which values it
holds, and how many steps old they are.
"""

import math
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple, TypeAlias

import numpy as np
import torch

from axonc.compiler.diagnostics import InputError, Span
from axonc.compiler.ir.convolution import Convolution
from axonc.compiler.ir.types import Array
from axonc.compiler.transforms.fold import Linear

Tensor: TypeAlias = Any

# A tag's fields, from the lowest bit up: the element, the step plus 1, and the trial. The tag 0 marks a constant.
_ELEMENT_BITS = 34
_STEP_BITS = 16
_ELEMENT_MASK = (1 << _ELEMENT_BITS) - 1
MOST_STEPS = (1 << _STEP_BITS) - 2
MOST_TRIALS = (1 << (63 - _ELEMENT_BITS - _STEP_BITS)) - 1
UNKNOWN_TRIAL = MOST_TRIALS  # of the result of a function that axonc cannot follow
TIMELESS = -1  # the step of an input that is the same in every step
MOVE_IT_OUT = "move that out of the module, if it only prepares the input or reads the output"


def frames_of(trials: Tensor, steps: Tensor) -> Tensor:
    """A frame is one step of one trial: the upper fields of a tag."""
    return (trials << _STEP_BITS) | (steps + 1)


def trials_in(tags: Tensor) -> Tensor:
    return tags >> (_ELEMENT_BITS + _STEP_BITS)


def steps_in(tags: Tensor) -> Tensor:
    return ((tags >> _ELEMENT_BITS) & ((1 << _STEP_BITS) - 1)) - 1


def elements_in(tags: Tensor) -> Tensor:
    return tags & _ELEMENT_MASK


class Part(NamedTuple):
    """Some elements of one value, as they were some steps ago."""

    value: "Value"
    delay: int
    elements: Array  # within the value
    positions: Array  # within the feed


class Feed(NamedTuple):
    """What one operand holds in one frame. A position that no part covers is 0."""

    shape: tuple[int, ...]
    parts: tuple[Part, ...]

    @staticmethod
    def of(value: "Value", delay: int = 0) -> "Feed":
        everything = np.arange(value.size)
        return Feed(value.shape, (Part(value, delay, everything, everything),))

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    def is_whole(self, part: Part) -> bool:
        """Whether the part is all of its value, in order, and fills the feed."""
        fills = part.value.size == self.size == len(part.elements)
        return fills and bool((part.elements == part.positions).all())

    @property
    def only_value(self) -> "Value | None":
        """The value that this feed is, unchanged and in the same step."""
        if len(self.parts) == 1 and not self.parts[0].delay and self.is_whole(self.parts[0]):
            return self.parts[0].value
        return None

    def delayed(self, steps: int) -> "Feed":
        return Feed(self.shape, tuple(part._replace(delay=part.delay + steps) for part in self.parts))


@dataclass(frozen=True, eq=False)
class Given:
    """The module's input."""


@dataclass(frozen=True, eq=False)
class Mapping:
    """The sum of some feeds, through a linear map, plus a bias."""

    feeds: Sequence[Feed]
    # Makes the map from the weights, as floats. Only the last step's is ever needed, so it is made late.
    make: Callable[[Any], Linear] | None = None
    bias: Array | None = None
    weights: Tensor | None = None  # the module's own tensor, or a view of it
    scale: float | None = None  # if all that it does is to multiply every element by this
    factors: Array | None = None  # if it multiplies each element by its own
    is_over_time: bool = False  # whether it stands for a sum over all steps, which is its mean over them


@dataclass(frozen=True, eq=False)
class MaxPooling:
    feed: Feed
    geometry: Convolution


@dataclass(frozen=True, eq=False)
class Readout:
    """A last operation that keeps the winner, such as a softmax. It can only end a network."""

    feed: Feed
    function: str


@dataclass(frozen=True, eq=False)
class Unsupported:
    """It is an error only if the output depends on it, so that a module may compute statistics on the side."""

    reason: str
    help: str = MOVE_IT_OUT

    def error(self, module: str, span: Span) -> InputError:
        where = f" in '{module}'" if module else ""
        return InputError(f"the module's output depends{where} on {self.reason}", span, help=self.help)


@dataclass(eq=False)
class Value:
    """What one place in the module's code computes in every step."""

    name: str
    shape: tuple[int, ...]
    span: Span
    first_element: int  # among the elements of all values
    origin: Any = None  # one of the classes above, or a layer's output; as it was in the latest step
    is_steady: bool = True  # whether its weights, factors and biases have been the same in every step

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    def tags(self, frames: Tensor, shape: Sequence[int]) -> Tensor:
        """Its elements laid out in `shape`, in each of `frames`. The two broadcast together."""
        elements = torch.arange(self.first_element, self.first_element + self.size).reshape(tuple(shape))
        return (frames << _ELEMENT_BITS) | elements


@dataclass
class Values:
    """All the values of a run. The same key gives the same value in every step."""

    _by_key: dict[Any, Value] = field(default_factory=dict)
    _in_order: list[Value] = field(default_factory=list)

    def __len__(self) -> int:
        return len(self._in_order)

    def at(self, key: Any, name: str, shape: tuple[int, ...], span: Span) -> Value:
        key = (key, math.prod(shape))
        if key not in self._by_key:
            last = self._in_order[-1] if self._in_order else None
            first_element = last.first_element + last.size if last else 1
            self._by_key[key] = Value(name, shape, span, first_element)
            self._in_order.append(self._by_key[key])
        return self._by_key[key]

    def feed(self, tags: Tensor, shape: tuple[int, ...], step: int) -> Feed:
        """Reads the tags of one frame, as seen from `step`."""
        row = tags.reshape(-1)
        elements = elements_in(row).numpy()
        steps = steps_in(row).numpy()
        delays = np.where(steps == TIMELESS, 0, np.maximum(step - steps, 0))
        firsts = [value.first_element for value in self._in_order]
        owners = np.searchsorted(firsts, elements, side="right") - 1

        parts = []
        groups = np.where(elements > 0, owners * (MOST_STEPS + 1) + delays, -1)
        for group in np.unique(groups[groups >= 0]).tolist():
            owner, delay = divmod(group, MOST_STEPS + 1)
            value = self._in_order[owner]
            positions = np.flatnonzero(groups == group)
            parts.append(Part(value, delay, elements[positions] - value.first_element, positions))
        return Feed(shape, tuple(parts))


class Frames:
    """Sorts the axes of an operation's operands into those that count frames, and those that count features.

    The operands have one shape. Along an axis of features their elements change, and along the others they do not.
    """

    def __init__(
        self, operands: Sequence[Tensor], features: Iterable[int] = (), constant: Tensor | None = None
    ) -> None:
        shape = tuple(operands[0].shape)
        frames = operands[0] >> _ELEMENT_BITS
        for tags in operands[1:]:
            frames = torch.maximum(frames, tags >> _ELEMENT_BITS)
        elements = [elements_in(tags) for tags in operands]

        feature_axes = {axis % len(shape) for axis in features}
        for axis in set(range(len(shape))) - feature_axes:
            spreads = constant is not None and _varies(constant, axis) and not _varies(frames, axis)
            if spreads or any(_varies(own, axis) for own in elements):
                feature_axes.add(axis)
        self.feature_axes = sorted(feature_axes)
        self.frames = frames.amax(self.feature_axes, keepdim=True) if feature_axes else frames
        self.shape = self.features_of(shape)

        latest = np.unravel_index(int(self.frames.argmax()), self.frames.shape)
        self._latest = tuple(slice(None) if axis in feature_axes else int(at) for axis, at in enumerate(latest))
        self.step = int(steps_in(self.frames.max() << _ELEMENT_BITS))

    def features_of(self, shape: Sequence[int]) -> tuple[int, ...]:
        return tuple(shape[axis] for axis in self.feature_axes) or (1,)

    def is_alike_in_all(self, constant: Tensor) -> bool:
        """Whether a tensor of the operands' shape has the same features in every frame."""
        return not any(_varies(constant, axis) for axis in range(constant.ndim) if axis not in self.feature_axes)

    def latest(self, tensor: Tensor) -> Tensor:
        """The features of a tensor of the operands' shape, in the latest frame."""
        return tensor[self._latest]

    def tags(self, value: Value, shape: Sequence[int], later_by: int = 0) -> Tensor:
        """The tags of a result of this shape, which has the operands' axes."""
        layout = [size if axis in self.feature_axes else 1 for axis, size in enumerate(shape)]
        return value.tags(self.frames + later_by, layout)


def _varies(tensor: Tensor, axis: int) -> bool:
    return tensor.shape[axis] > 1 and bool((tensor != tensor.narrow(axis, 0, 1)).any())


def as_floats(tensor: Any) -> Array:
    """A tensor or a number, in double precision."""
    if isinstance(tensor, torch.Tensor):
        return np.asarray(tensor.detach().cpu().double().numpy())
    return np.asarray(tensor, float)
