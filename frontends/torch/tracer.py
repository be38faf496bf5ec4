"""Watches a module run, and keeps the tags of every tensor that depends on its input.

Each place in the code is one value, however often the time loop passes it, and its origin is that of the last pass.
So the states' zeros of the first step leave no trace, and a result that reaches an earlier place closes a loop.
"""

import linecache
import sys
from abc import ABC, abstractmethod
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from types import FrameType
from typing import Any

import torch
from torch.overrides import TorchFunctionMode
from torch.utils.weak import WeakIdKeyDictionary

from axonc.compiler.diagnostics import Span
from axonc.frontends.frameworks.conventions import FRAMEWORKS
from axonc.frontends.torch import operations
from axonc.frontends.torch.aliases import retag_views
from axonc.frontends.torch.escapes import Escapes, kind_of, package_of
from axonc.frontends.torch.layers import is_binary
from axonc.frontends.torch.operations import Call, NotSupported, OverTime
from axonc.frontends.torch.provenance import (
    TIMELESS,
    UNKNOWN_TRIAL,
    Feed,
    Frames,
    Tensor,
    Unsupported,
    Value,
    Values,
    frames_of,
)
from axonc.frontends.torch.shifts import with_shift_as_delay
from axonc.frontends.torch.steadiness import CHANGES, has_new_numbers, with_steady_start

LIBRARIES = {"torch", "axonc", *FRAMEWORKS}  # an error points at the innermost line outside these
_IN_PLACE_OPERATORS = {"iadd": "add", "isub": "sub", "imul": "mul", "itruediv": "truediv", "idiv": "div"}
_IN_PLACE_METHODS = {"add_", "sub_", "mul_"}
_COMPARISONS = {"gt", "ge", "lt", "le", "heaviside"}
_FIRST_PARAMETERS = ("input", "tensors")  # the names that PyTorch's functions give their first argument
USE_KNOWN_NEURONS = "use a framework's class of neurons, and keep it in an attribute or an nn.ModuleList"
_ENCODERS = {"snntorch.spikegen", "spikingjelly.activation_based.encoding", "norse.torch.functional.encode"}
_ENCODED = Unsupported(
    "an encoder that axonc cannot put into a network",
    "encode the data first: give the module without its encoder, and the encoded data as the sample",
)


def tensors_in(nested: Any) -> Iterator[Tensor]:
    if isinstance(nested, torch.Tensor):
        yield nested
    elif isinstance(nested, dict | list | tuple):
        for item in nested.values() if isinstance(nested, dict) else nested:
            yield from tensors_in(item)
    elif isinstance(nested, slice):
        yield from tensors_in((nested.start, nested.stop, nested.step))


class Tracer(TorchFunctionMode, ABC):  # type: ignore[misc]
    """Follows PyTorch's functions. `ModuleTracer` adds the neurons."""

    def __init__(self, steps: int, escapes: Escapes) -> None:
        super().__init__()
        self.escapes = escapes
        self.values = Values()
        self.may_mistake_axes = False  # whether something slides over what was given as time
        self.steps = steps
        self._tags = WeakIdKeyDictionary()
        self._is_paused = False
        self._modules: list[str] = []  # the names of those whose forward is running
        self._place: Any = None  # of the operation that is being recorded
        self._passes: Counter[Any] = Counter()  # by place and step
        # The places whose first pass had only constants, as a recurrent weight has. Each works on the step before.
        self._began_with_constants: dict[Any, bool] = {}
        self._outermost: FrameType | None = None

    @contextmanager
    def paused(self, is_paused: bool = True) -> Iterator[None]:
        before = self._is_paused
        self._is_paused = is_paused
        try:
            yield
        finally:
            self._is_paused = before

    def tags_of(self, tensor: Any) -> Tensor | None:
        return self._tags.get(tensor) if isinstance(tensor, torch.Tensor) else None

    def tag(self, tensor: Tensor, tags: Tensor) -> Tensor:
        self._tags[tensor] = tags
        return tensor

    def __torch_function__(self, function: Any, types: Any, args: tuple[Any, ...] = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        if self._is_paused:
            return function(*args, **kwargs)
        operands = self._as_before_the_call(function, args)
        result = self._result_of(function, args, kwargs)
        args = operands or tuple(kwargs[key] for key in _FIRST_PARAMETERS if key in kwargs)
        kwargs = {key: value for key, value in kwargs.items() if key not in _FIRST_PARAMETERS}
        # A property, such as `x.T`, arrives as its getter.
        name = function.__self__.__name__ if function.__name__ == "__get__" else function.__name__
        if name == "__set__" and function.__self__.__name__ == "data" and self._is_any_traced(args):
            self.tag(args[0], self._tags_or_constants(args[1]))
        results = list(tensors_in(args[0] if name == "__setitem__" else result))
        if not results or (name in operations.FRESH and not self._is_any_traced((args[1:], kwargs))):
            return result
        is_traced = self._is_any_traced((args, kwargs))
        if is_traced or name.startswith(("linear", "conv")):
            self._place = self._current_place()
            self._began_with_constants.setdefault(self._place, not is_traced)
        if is_traced:
            for tensor, tags in zip(
                results, self._tags_of_results(name, function, args, kwargs, results), strict=False
            ):
                self.tag(tensor, tags)
            is_in_place = name == "__setitem__" or (name not in operations.KEEPING and args and result is args[0])
            if is_in_place and name not in operations.MOVING:
                retag_views(self._tags, results[0])
        return result

    @abstractmethod
    def _is_in_time_loop(self) -> bool:
        """Whether some neurons have taken some of their steps, and not yet all."""

    def _is_any_traced(self, nested: Any) -> bool:
        return any(tensor in self._tags for tensor in tensors_in(nested))

    def _result_of(self, function: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        kind = kind_of(function.__name__, args, self._is_any_traced)
        if kind is None:
            return function(*args, **kwargs)
        place = self.escapes.at(self._caller(), kind, self._name(), self._span)
        return self.escapes.answer(place, function, args, kwargs)

    def _as_before_the_call(self, function: Any, args: tuple[Any, ...]) -> tuple[Any, ...]:
        """`constant += signal` overwrites the constant, whose numbers are still needed."""
        name = function.__name__
        is_in_place = name.strip("_") in _IN_PLACE_OPERATORS or name in _IN_PLACE_METHODS
        if is_in_place and args[0] not in self._tags:
            return args[0].clone(), *args[1:]
        return args

    def _tags_of_results(
        self, name: str, function: Any, args: tuple[Any, ...], kwargs: dict[str, Any], results: list[Tensor]
    ) -> list[Tensor]:
        try:
            if name in operations.KEEPING:
                return [self._kept(Call(name, function, args, kwargs, results[0]))]
            if name == "__setitem__":
                return [self._assigned(*args)]
            if name == "copy_":
                return [self._assigned(args[0], ..., args[1])]
            if name in operations.MOVING:
                moved = self._moved(name, function, args, kwargs)
                if name in operations.CONCATENATING:
                    moved = [operations.with_constants(self, Call(name, function, args, kwargs, results[0]), moved[0])]
                if self._is_in_time_loop():
                    return moved  # within the loop over time, zeros before a signal are a history that fills up
                return [with_shift_as_delay(self, tensor, tags) for tensor, tags in zip(results, moved, strict=True)]
            plain_name = name.strip("_")
            plain_name = _IN_PLACE_OPERATORS.get(plain_name, plain_name)
            if plain_name in _COMPARISONS:
                raise NotSupported("a threshold outside the neurons that axonc knows", USE_KNOWN_NEURONS)
            if plain_name not in operations.COMPUTING or not args:
                raise NotSupported(f"the function {plain_name}, which axonc cannot put between neurons")
            return [operations.COMPUTING[plain_name](self, Call(plain_name, function, args, kwargs, results[0]))]
        except NotSupported as refusal:
            self.may_mistake_axes |= isinstance(refusal, OverTime)
            is_in_encoder = any(frame.f_globals.get("__name__") in _ENCODERS for frame in self._callers())
            origin = _ENCODED if is_in_encoder else refusal.origin
            return [self._unsupported(origin, tensor.shape) for tensor in results]

    def _tags_or_constants(self, tensor: Tensor) -> Tensor:
        return self._tags[tensor] if tensor in self._tags else torch.zeros(tensor.shape, dtype=torch.int64)

    def _kept(self, call: Call) -> Tensor:
        tags = self._tags_or_constants(call.args[0])
        is_training = call.argument(2, "training", call.kwargs.get("train"))
        if "dropout" in call.name and is_training and call.argument(1, "p"):
            raise NotSupported("a dropout that stays on in evaluation", "pass training=self.training")
        is_rounded = call.result.dtype != call.args[0].dtype and not call.result.is_floating_point()
        if is_rounded and not is_binary(self.values.feed(tags, tuple(tags.shape), step=0)):
            raise NotSupported(f"a conversion to {call.result.dtype}")
        return tags

    def _assigned(self, target: Tensor, index: Any, source: Any) -> Tensor:
        if self._is_any_traced(index):
            raise NotSupported("an index that is computed from the input")
        tags = self._tags_or_constants(target).clone(memory_format=torch.contiguous_format)
        tags[index] = self._tags_or_constants(source) if isinstance(source, torch.Tensor) else 0
        return tags

    def _moved(self, name: str, function: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> list[Tensor]:
        moved, *others = args
        if not name.endswith("_as") and self._is_any_traced((others, kwargs)):
            raise NotSupported("an index that is computed from the input")
        if name == "pad" and kwargs.get("value"):
            raise NotSupported("padding with a value other than 0")
        if isinstance(moved, torch.Tensor):
            tags = self._tags_or_constants(moved).contiguous()
        else:
            return [self.joined(function([self._tags_or_constants(tensor) for tensor in moved], *others, **kwargs))]
        return list(tensors_in(function(tags, *others, **kwargs)))

    def joined(self, tags: Tensor) -> Tensor:
        """The tags of tensors that were stacked, perhaps one for each step."""
        steady = with_steady_start(tags, self.steps)
        if steady is not None:
            return steady
        last = self.values.feed(tags.max(), (1,), self.steps - 1).parts[0].value
        return self._unsupported(CHANGES, tags.shape, like=last)

    def _unsupported(self, origin: Unsupported, shape: Sequence[int], like: Value | None = None) -> Tensor:
        """An error names the running module and line, or else those of `like`."""
        name, span = (like.name, like.span) if like else (self._name(), self._span())
        value = self.values.at((self._place, origin.reason), name, (1,), span)
        value.origin = origin
        frame = frames_of(torch.tensor(UNKNOWN_TRIAL), torch.tensor(TIMELESS))
        return value.tags(frame, ()).expand(tuple(shape))

    def feed(self, frames: Frames, tags: Tensor) -> Feed:
        return self.values.feed(frames.latest(tags), frames.shape, frames.step + self._steps_late())

    def result(self, frames: Frames, shape: Sequence[int], origin: Any) -> Tensor:
        # A loop over layers passes one place several times in a step.
        self._passes[self._place, frames.step] += 1
        key = (self._place, self._passes[self._place, frames.step])
        value = self.values.at(key, self._name(), frames.features_of(shape), self._span())
        if frames.step > 1 and has_new_numbers(value.origin, origin):
            value.is_steady = False
        value.origin = origin
        return frames.tags(value, shape, self._steps_late())

    def new_value(self, origin: Any, shape: tuple[int, ...]) -> Value:
        value = self.values.at(len(self.values), self._name(), shape, self._span())
        value.origin = origin
        return value

    def _steps_late(self) -> int:
        return int(self._began_with_constants.get(self._place, False))

    def _callers(self) -> Iterator[FrameType]:
        frame: FrameType | None = sys._getframe(1)
        while frame is not None and frame is not self._outermost:
            yield frame
            frame = frame.f_back

    def _caller(self) -> FrameType:
        """Of the PyTorch function that is running."""
        return next(frame for frame in self._callers() if package_of(frame) not in ("torch", "axonc"))

    def _current_place(self) -> Any:
        """The running module, and the chain of calls that has led here."""
        calls = [frame for frame in self._callers() if frame.f_globals.get("__package__") != __package__]
        return self._name(), *((frame.f_code, frame.f_lineno, frame.f_lasti) for frame in calls)

    def _name(self) -> str:
        return self._modules[-1] if self._modules else ""

    def _span(self) -> Span:
        for frame in self._callers():
            if package_of(frame) not in LIBRARIES:
                file = frame.f_code.co_filename
                text = linecache.getline(file, frame.f_lineno).rstrip()
                code = text.lstrip()
                return Span(Path(file).name, frame.f_lineno, len(text) - len(code) + 1, len(code), text)
        return Span("<module>", 0, text=f"layer '{self._name()}'")
