"""Watches the frameworks' neurons while a module runs. Their inside is not traced: each call is a step of a layer."""

import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple

import torch

from axonc.frontends.torch.escapes import Escapes, package_of
from axonc.frontends.torch.layers import (
    Layer,
    LayerOutput,
    Refusal,
    WrongCall,
    as_called,
    by_trial_and_step,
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
from axonc.frontends.torch.operations import NotSupported
from axonc.frontends.torch.provenance import (
    TIMELESS,
    Feed,
    Mapping,
    Tensor,
    Unsupported,
    Value,
    frames_of,
    steps_in,
)
from axonc.frontends.torch.tracer import LIBRARIES, USE_KNOWN_NEURONS, Tracer, tensors_in

_LIMITS = {"clamp", "clamp_max", "clamp_min", "clip", "hardtanh", "maximum", "minimum", "relu", "relu6"}
_USE_ITS_VOLTAGE = "use its spikes or its voltage; output=N chooses among the module's results"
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


class ModuleTracer(Tracer):
    """It changes the module that it is given, so give it a copy."""

    def __init__(self, module: Any, trials: int, steps: int, escapes: Escapes, stress: Stress | None) -> None:
        super().__init__(steps, escapes)
        self._stress = stress
        self.layers: dict[Any, Layer] = {}
        self._trials = trials
        self._first_places: dict[Any, Any] = {}  # for each place that calls neurons, the key of their layer
        self._running: Layer | None = None  # whose neurons are taking their step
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

    def __torch_function__(self, function: Any, types: Any, args: tuple[Any, ...] = (), kwargs: Any = None) -> Any:
        if self._running and function.__name__.strip("_") in _LIMITS and args:
            self._check_limit(self._running, function.__name__, args[0])
        return super().__torch_function__(function, types, args, kwargs)

    def _is_in_time_loop(self) -> bool:
        return any(0 < layer.steps < self.steps for layer in self.layers.values())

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
        is_subclass = package_of(caller) not in LIBRARIES and read_neurons(owner)
        is_signal = limited.ndim > 1 and self._trials in limited.shape[:2] and not limited.requires_grad
        if is_subclass and is_signal:
            cause = Unsupported(f"the function {function} in a subclass of a framework's neurons", USE_KNOWN_NEURONS)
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
