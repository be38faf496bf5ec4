"""A layer of neurons, as one place in a module's code calls it step after step."""

from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np
import torch

from axonc.compiler.diagnostics import Span
from axonc.compiler.ir.types import Array
from axonc.frontends.torch.neurons import Axes, NeuronModule
from axonc.frontends.torch.provenance import (
    TIMELESS,
    UNKNOWN_TRIAL,
    Feed,
    MaxPooling,
    Tensor,
    Unsupported,
    Value,
    steps_in,
    trials_in,
)
from axonc.frontends.torch.steadiness import CHANGES, Wiring, changed, wiring_of


class WrongCall(Exception):
    """The module was not called as it expects. The reason is worded to follow "called so, ..."."""


class Refusal(NamedTuple):
    """Why a layer cannot be read, with the module and the line that cause it."""

    name: str
    span: Span
    cause: Unsupported


@dataclass(eq=False)
class Layer:
    name: str
    span: Span
    module: NeuronModule
    is_subclass: bool  # whether the user's own methods take part in its step
    shape: tuple[int, ...] = ()
    steps: int = 0  # that it has run so far
    feeds: list[Feed] = field(default_factory=list)  # its input is their sum
    # What the module gave, as (first step, [trial, step, neuron]): its output, and the voltages that could be read.
    outputs: list[tuple[int, Array]] = field(default_factory=list)
    membranes: list[tuple[int, Array]] = field(default_factory=list)
    refusal: Refusal | None = None
    wiring: Wiring | None = None  # of its latest input, from step 1 on

    def feed_with(self, feed: Feed) -> None:
        """Takes the input of a call, which must be computed as that of the call before was."""
        self.feeds = [feed]
        before = self.wiring
        self.wiring = wiring_of(feed) if self.steps else None
        values = changed(before, self.wiring) if before and self.wiring else None
        if values is not None and not self.refusal:
            cause = values[0] if values else self
            self.refusal = Refusal(cause.name, cause.span, CHANGES)


class LayerOutput(NamedTuple):
    """The origin of a value that is a layer's output, or its voltage."""

    layer: Layer
    is_membrane: bool = False


def by_trial_and_step(tensor: Tensor, axes: Axes, trials: int) -> Tensor:
    """A call's input or output as [trial, step, ...]."""
    if tensor.ndim < (1 if axes == "one step" else 2) or (axes == "folded" and len(tensor) % trials):
        raise WrongCall(f"a layer gets the shape {list(tensor.shape)}")
    if axes == "one step":
        return tensor.unsqueeze(1)
    if axes == "time first":
        return tensor.transpose(0, 1)
    return tensor.unflatten(0, (trials, -1)) if axes == "folded" else tensor


def as_called(tensor: Tensor, axes: Axes) -> Tensor:
    """The reverse of `by_trial_and_step`."""
    if axes == "one step":
        return tensor.squeeze(1)
    if axes == "time first":
        return tensor.transpose(0, 1)
    return tensor.flatten(0, 1) if axes == "folded" else tensor


def require_in_order(name: str, first_step: int, tags: Tensor) -> None:
    """Each trial must get its own input, and a step only its own or earlier ones, always as many steps old."""
    tags = tags.flatten(2) if tags.ndim > 2 else tags.unsqueeze(2)
    is_traced = (tags > 0) & (trials_in(tags) != UNKNOWN_TRIAL)
    own_trials = torch.arange(len(tags)).reshape(-1, 1, 1)
    if (is_traced & (trials_in(tags) != own_trials)).any():
        raise WrongCall(f"'{name}' mixes the trials")

    steps = steps_in(tags)
    delays = first_step + torch.arange(tags.shape[1]).reshape(1, -1, 1) - steps
    is_timed = is_traced & (steps != TIMELESS)
    if (is_timed & ((delays < 0) | (delays != delays[:, -1:]))).any():
        raise WrongCall(f"'{name}' takes another axis for time")


def whole_run(pieces: list[tuple[int, Array]], steps: int) -> Array:
    """[trial, step, neuron], with NaN in the steps that no piece covers."""
    trials, _, neurons = pieces[0][1].shape
    run = np.full((trials, steps, neurons), np.nan, np.float32)
    for first, values in pieces:
        run[:, first : first + values.shape[1]] = values
    return run


def is_plain_layer(value: Value) -> bool:
    """Whether a value is a layer's output, with no factor on it."""
    origin = value.origin
    return isinstance(origin, LayerOutput) and (
        origin.is_membrane or bool(np.all(origin.layer.module.output_gain == 1))
    )


def is_binary(feed: Feed) -> bool:
    """Whether every element is a spike or none."""
    for part in feed.parts:
        origin = part.value.origin
        if isinstance(origin, MaxPooling) and is_binary(origin.feed):
            continue
        if not is_plain_layer(part.value) or origin.is_membrane:
            return False
        firing = origin.layer.module.neuron.firing
        if firing is None or firing.most_spikes > 1:
            return False
    return True
