"""Watches a module run, and keeps the tags of every tensor that depends on its input.

Each place in the code is one value, however often the time loop passes it, and its origin is that of the last pass.
So the states' zeros of the first step leave no trace, and a result that reaches an earlier place closes a loop.
"""

import linecache
import sys
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from functools import partial
from pathlib import Path
from types import FrameType
from typing import Any, NamedTuple

import torch
from torch.overrides import TorchFunctionMode
from torch.utils.weak import WeakIdKeyDictionary

from axonc.compiler.diagnostics import Span
from axonc.frontends.frameworks.conventions import FRAMEWORKS
from axonc.frontends.torch import operations
from axonc.frontends.torch.aliases import retag_views
from axonc.frontends.torch.escapes import Escapes, kind_of, package_of
from axonc.frontends.torch.layers import (
    Layer,
    LayerOutput,
    Refusal,
    WrongCall,
    as_called,
    by_trial_and_step,
    is_binary,
    require_in_order,
)
from axonc.frontends.torch.neurons import (
    Axes,
    NeuronModule,
    is_delay,
    is_stateless,
    overrides_methods,
    read_neurons,
    settable_tensors,
    step_axes,
)
from axonc.frontends.torch.operations import Call, NotSupported, OverTime
from axonc.frontends.torch.provenance import (
    TIMELESS,
    UNKNOWN_TRIAL,
    Feed,
    Frames,
    Mapping,
    Tensor,
    Unsupported,
    Value,
    Values,
    frames_of,
    steps_in,
)
from axonc.frontends.torch.shifts import with_shift_as_delay
from axonc.frontends.torch.steadiness import CHANGES, has_new_numbers, with_steady_start

_LIBRARIES = {"torch", "axonc", *FRAMEWORKS}  # an error points at the innermost line outside these
_IN_PLACE_OPERATORS = {"iadd": "add", "isub": "sub", "imul": "mul", "itruediv": "truediv", "idiv": "div"}
_IN_PLACE_METHODS = {"add_", "sub_", "mul_"}
_COMPARISONS = {"gt", "ge", "lt", "le", "heaviside"}
_LIMITS = {"clamp", "clamp_max", "clamp_min", "clip", "hardtanh", "maximum", "minimum", "relu", "relu6"}
_FIRST_PARAMETERS = ("input", "tensors")  # the names that PyTorch's functions give their first argument
_USE_ITS_VOLTAGE = "use its spikes or its voltage; output=N chooses among the module's results"
_USE_KNOWN_NEURONS = "use a framework's class of neurons, and keep it in an attribute or an nn.ModuleList"
_ENCODERS = {"snntorch.spikegen", "spikingjelly.activation_based.encoding", "norse.torch.functional.encode"}
_ENCODED = Unsupported(
    "an encoder that axonc cannot put into a network",
    "encode the data first: give the module without its encoder, and the encoded data as the sample",
)
_SET_FROM_OUTSIDE = Unsupported(
    "a state or a parameter of neurons that forward computes", "pass each state on as the neurons returned it"
)
# The methods by which a module may be run. Those of SpikingJelly fix how the input is laid out, whatever its step mode.
_AXES_BY_METHOD: dict[str, Axes | None] = {
    "forward": None,
    "single_step_forward": "one step",
    "multi_step_forward": "time first",
}


class Stress(NamedTuple):
    """Changes the input of each subclass of neurons, to show what it does beyond the sample's range."""

    gain: float
    offset: float


class _Entry(NamedTuple):
    """One of those methods, of one module."""

    name: str  # the module's
    module: Any
    method: str
    function: Callable[..., Any]

    def neurons(self) -> NeuronModule | None:
        neurons = read_neurons(self.module)
        axes = _AXES_BY_METHOD[self.method]
        return replace(neurons, axes=axes) if neurons and axes else neurons


def tensors_in(nested: Any) -> Iterator[Tensor]:
    if isinstance(nested, torch.Tensor):
        yield nested
    elif isinstance(nested, dict | list | tuple):
        for item in nested.values() if isinstance(nested, dict) else nested:
            yield from tensors_in(item)
    elif isinstance(nested, slice):
        yield from tensors_in((nested.start, nested.stop, nested.step))


class Tracer(TorchFunctionMode):  # type: ignore[misc]
    """It changes the module that it is given, so give it a copy."""

    def __init__(self, module: Any, trials: int, steps: int, escapes: Escapes, stress: Stress | None) -> None:
        super().__init__()
        self._stress = stress
        self.escapes = escapes
        self.values = Values()
        self.layers: dict[Any, Layer] = {}
        self.may_mistake_axes = False  # whether something slides over what was given as time
        self._trials = trials
        self.steps = steps
        self._tags = WeakIdKeyDictionary()
        self._is_paused = False
        self._modules: list[str] = []  # the names of those whose forward is running
        self._place: Any = None  # of the operation that is being recorded
        self._passes: Counter[Any] = Counter()  # by place and step
        # The places whose first pass had only constants, as a recurrent weight has. Each works on the step before.
        self._began_with_constants: dict[Any, bool] = {}
        self._first_places: dict[Any, Any] = {}  # for each place that calls neurons, the key of their layer
        self._running: Layer | None = None  # whose neurons are taking their step
        self._outermost: FrameType | None = None
        self._entries = [
            _Entry(name, each, method, getattr(each, method))
            for name, each in torch.nn.Module.named_modules(module)
            for method in _AXES_BY_METHOD
            if hasattr(type(each), method)
        ]

    @contextmanager
    def watching(self) -> Iterator[None]:
        self._outermost = sys._getframe(2)
        for entry in self._entries:
            vars(entry.module)[entry.method] = partial(self._run_module, entry)
        try:
            with self:
                yield
        finally:
            for entry in self._entries:
                del vars(entry.module)[entry.method]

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

    # PyTorch's functions

    def __torch_function__(self, function: Any, types: Any, args: tuple[Any, ...] = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        if self._is_paused:
            if self._running and function.__name__.strip("_") in _LIMITS and args:
                self._check_limit(self._running, function.__name__, args[0])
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
                if any(0 < layer.steps < self.steps for layer in self.layers.values()):
                    return moved  # within the loop over time, zeros before a signal are a history that fills up
                return [with_shift_as_delay(self, tensor, tags) for tensor, tags in zip(results, moved, strict=True)]
            plain_name = name.strip("_")
            plain_name = _IN_PLACE_OPERATORS.get(plain_name, plain_name)
            if plain_name in _COMPARISONS:
                raise NotSupported("a threshold outside the neurons that axonc knows", _USE_KNOWN_NEURONS)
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
            if package_of(frame) not in _LIBRARIES:
                file = frame.f_code.co_filename
                text = linecache.getline(file, frame.f_lineno).rstrip()
                code = text.lstrip()
                return Span(Path(file).name, frame.f_lineno, len(text) - len(code) + 1, len(code), text)
        return Span("<module>", 0, text=f"layer '{self._name()}'")

    # The frameworks' neurons

    def _run_module(self, entry: _Entry, /, *args: Any, **kwargs: Any) -> Any:
        if self._is_paused:
            return entry.function(*args, **kwargs)
        self._modules.append(entry.name)
        try:
            if self._stress and args and overrides_methods(entry.module):
                args = (args[0] * self._stress.gain + self._stress.offset, *args[1:])
            return self._run_neurons(entry, partial(entry.function, *args, **kwargs), (args, kwargs))
        finally:
            self._modules.pop()

    def _run_neurons(self, entry: _Entry, call: Callable[[], Any], arguments: Any) -> Any:
        """Runs a module. If it holds neurons, its inside is not watched, and its results are those of a layer."""
        place = self._current_place()
        if is_delay(entry.module):
            return self._run_delay(entry, place, call, next(tensors_in(arguments)))
        with self.paused():
            place = self._place_of_layer(entry, place, arguments)
            try:
                neurons = self.layers[place].module if place in self.layers else entry.neurons()
            except NotSupported as refusal:
                result = call()
                self._place = place
                for tensor in tensors_in(result):
                    self.tag(tensor, self._unsupported(refusal.origin, tensor.shape))
                return result
        if neurons is None:
            return call()

        if place not in self.layers:
            self.layers[place] = Layer(
                self._name() or "neurons", self._span(), neurons, overrides_methods(entry.module)
            )
        layer = self.layers[place]
        given, *states = tensors_in(arguments)
        if neurons.held_for:
            given = given.expand(neurons.held_for, *given.shape)
        driven = neurons.drive(given) if neurons.drive else given
        with self.paused():
            self._check_states(layer, entry.module, states)
            steps = self._take_input(layer, driven)
            self._running = layer
            result = call()
            self._running = None
            spikes = self._tag_results(place, layer, result, steps)
        layer.steps += steps
        if neurons.feedback and layer.steps == self.steps:
            layer.feeds.append(self._feedback(place, neurons, spikes))
        return result

    def _place_of_layer(self, entry: _Entry, place: Any, arguments: Any) -> Any:
        """A call that takes up where another line has left off, as after a first step by hand, runs the same layer."""
        if place in self.layers:
            return place
        if place not in self._first_places:
            tags = self.tags_of(next(tensors_in(arguments), None))
            steps = steps_in(tags[tags > 0]) if tags is not None else torch.zeros(0)
            step = int(steps.min()) if steps.numel() else TIMELESS
            # One cell of Norse may serve several layers, since it keeps no state.
            continues_any = step == TIMELESS and not is_stateless(entry.module)
            earlier = (
                first
                for first, layer in self.layers.items()
                if layer.name == entry.name and layer.steps < self.steps and (continues_any or layer.steps == step)
            )
            self._first_places[place] = next(earlier, place)
        return self._first_places[place]

    def _run_delay(self, entry: _Entry, place: Any, call: Callable[[], Any], given: Tensor) -> Tensor:
        """SpikingJelly's `Delay`. Its result belongs to the step in which it comes out."""
        with self.paused():
            result = call().clone()  # it may be a tensor that went in
            axes = _AXES_BY_METHOD[entry.method] or step_axes(entry.module)
            tags = by_trial_and_step(self._tags_or_constants(given), axes, self._trials)
            trials, steps, *shape = tags.shape
            first = self._passes[place]
            self._passes[place] += steps
            require_in_order(entry.name, first, tags)
            value = self.values.at(place, entry.name, tuple(shape) or (1,), self._span())
            feed = self.values.feed(tags[-1, -1], value.shape, first + steps - 1)
            value.origin = Mapping([feed.delayed(entry.module.delay_steps)])
            frames = frames_of(torch.arange(trials).reshape(-1, 1), first + torch.arange(steps))
            return self.tag(
                result, as_called(value.tags(frames.reshape(trials, steps, *[1] * len(shape)), shape), axes)
            )

    def _check_states(self, layer: Layer, module: Any, passed: list[Tensor]) -> None:
        """What a layer gets besides its input must be constant, or be its own state as it left it."""
        parameters, states = settable_tensors(module)
        for tensor in (*parameters, *((*states, *passed) if layer.steps else ())):
            if tensor not in self._tags:
                continue
            tags = self._tags[tensor]
            for value, *_ in self.values.feed(tags, tuple(tags.shape), layer.steps).parts:
                if value.name not in (layer.name, self._name()) and not layer.refusal:
                    layer.refusal = Refusal(layer.name, value.span, _SET_FROM_OUTSIDE)

    def _check_limit(self, layer: Layer, function: str, limited: Tensor) -> None:
        """A subclass may limit its input or its voltage, which the comparison misses if the sample stays within."""
        caller = self._caller()
        owner = caller.f_locals.get(caller.f_code.co_varnames[0]) if caller.f_code.co_argcount else None
        is_subclass = package_of(caller) not in _LIBRARIES and read_neurons(owner)
        is_signal = limited.ndim > 1 and self._trials in limited.shape[:2] and not limited.requires_grad
        if is_subclass and is_signal:
            cause = Unsupported(f"the function {function} in a subclass of a framework's neurons", _USE_KNOWN_NEURONS)
            layer.refusal = layer.refusal or Refusal(layer.name, self._span(), cause)

    def _take_input(self, layer: Layer, given: Tensor) -> int:
        """Returns the number of steps in this call."""
        tags = by_trial_and_step(self._tags_or_constants(given), layer.module.axes, self._trials)
        trials, steps, *shape = tags.shape
        if trials != self._trials:
            raise WrongCall(f"'{layer.name}' gets {trials:,} trials, and the sample has {self._trials:,}")
        if layer.steps + steps > self.steps:
            raise WrongCall(f"'{layer.name}' runs for more than the sample's {self.steps:,} steps")
        require_in_order(layer.name, layer.steps, tags)
        layer.feed_with(self.values.feed(tags[-1, -1], tuple(shape) or (1,), layer.steps + steps - 1))
        return int(steps)

    def _tag_results(self, place: Any, layer: Layer, result: Any, steps: int) -> Value:
        """Tags a call's output and the voltages that can be read after it. Returns the value of the output."""
        axes = layer.module.axes
        output = next(tensors_in(result))
        _, _, *shape = by_trial_and_step(output, axes, self._trials).shape
        layer.shape = tuple(shape) or (1,)
        spare_axes = [1] * len(shape)
        trials = torch.arange(self._trials).reshape(-1, 1, *spare_axes)
        frames = frames_of(trials, layer.steps + torch.arange(steps).reshape(1, -1, *spare_axes))

        def value_of(is_membrane: bool) -> Value:
            value = self.values.at(
                (place, "membrane" if is_membrane else "output"), layer.name, layer.shape, layer.span
            )
            value.origin = LayerOutput(layer, is_membrane)
            return value

        def as_array(tensor: Tensor) -> Any:
            return tensor.detach().reshape(self._trials, tensor.shape[1], -1).float().numpy().copy()

        other_states = [tensor for tensor in tensors_in(result) if tensor is not output]
        self._place = place
        for tensor in other_states:
            other_state = Unsupported(f"a state of '{layer.name}' other than its voltage", _USE_ITS_VOLTAGE)
            self.tag(tensor, self._unsupported(other_state, tensor.shape))
        membrane_tags = value_of(is_membrane=True).tags(frames, shape)
        for membrane in tensors_in(layer.module.membranes(result)):
            if axes != "one step" and membrane.shape == membrane_tags[:, -1].shape:
                self.tag(membrane, membrane_tags[:, -1])
                layer.membranes.append((layer.steps + steps - 1, as_array(membrane.unsqueeze(1))))
            elif membrane.shape == output.shape:
                self.tag(membrane, as_called(membrane_tags, axes))
                layer.membranes.append((layer.steps, as_array(by_trial_and_step(membrane, axes, self._trials))))
        value = value_of(is_membrane=False)
        self.tag(output, as_called(value.tags(frames, shape), axes))
        layer.outputs.append((layer.steps, as_array(by_trial_and_step(output, axes, self._trials))))
        return value

    def _feedback(self, place: Any, neurons: NeuronModule, spikes: Value) -> Feed:
        """Traces a module's own recurrent weights. The step of delay lies before them, unless their bias is late."""
        assert neurons.feedback
        source = spikes
        with self.paused():
            if not neurons.feedback_starts_late:
                source = self.values.at((place, "before"), spikes.name, spikes.shape, spikes.span)
                source.origin = Mapping([Feed.of(spikes, delay=1)])
            first_frame = frames_of(torch.tensor(0), torch.tensor(0))
            stand_in = self.tag(torch.zeros(1, *spikes.shape), source.tags(first_frame, (1, *spikes.shape)))
        self._modules.append(f"{self._name()}.recurrent")
        fed_back = neurons.feedback(stand_in)
        self._modules.pop()
        with self.paused():
            feed = self.values.feed(self._tags[fed_back], tuple(fed_back.shape[1:]), step=0)
        return feed.delayed(1) if neurons.feedback_starts_late else feed
