"""Runs a copy of a module on a sample, in whichever way the module expects.

Nothing tells how a module takes time, so each usual way is tried. The tags show when a layer has taken another axis
for time, or has mixed the trials.
"""

import copy
import inspect
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple

import torch
from torch.overrides import TorchFunctionMode

from axonc.compiler.diagnostics import InputError, Span
from axonc.compiler.ir.types import Array
from axonc.frontends.torch.escapes import Escape, Escapes, Place
from axonc.frontends.torch.layers import Layer, WrongCall, as_called
from axonc.frontends.torch.module_tracer import ModuleTracer, Stress
from axonc.frontends.torch.neurons import Axes, is_a
from axonc.frontends.torch.provenance import (
    MOST_STEPS,
    MOST_TRIALS,
    TIMELESS,
    Feed,
    Frames,
    Given,
    Tensor,
    Value,
    as_floats,
    frames_of,
    steps_in,
)
from axonc.frontends.torch.tracer import Tracer, tensors_in

_FEWEST_STEPS = 3  # a loop shows only once a step has used the results of a step that itself had an earlier one
_LONGEST_REASON = 160  # characters of an exception's message


@dataclass(frozen=True)
class Trace:
    module: Any  # the copy that ran
    input: Value
    layers: list[Layer]
    output: Feed
    steps: int
    # [trial, step, element]. It has one step if the module returns one result for the whole run, such as a sum over
    # time. It is None if the result is neither that nor one for each step.
    output_values: Array | None
    may_mistake_axes: bool  # whether something slides over time that cannot, so that another way may be right
    escapes: dict[Place, Escape]
    again: Callable[..., "Trace"]  # runs a new copy in the same way, perhaps with `escapes` or `stress`

    @property
    def returns_each_step(self) -> bool:
        return self.output_values is not None and self.output_values.shape[1] == self.steps


class _Way(NamedTuple):
    words: str
    run: Callable[[Any, Tracer, Tensor, Tensor], list[Any]]  # returns the result of each call


def trace(module: Any, sample: Array, output: int = 0) -> Trace:
    """`sample` is [trial, step, ...]. `output` says which of the module's results is the network's."""
    if not isinstance(module, torch.nn.Module):
        raise InputError(f"from_torch takes a PyTorch module, not a {type(module).__name__}")
    trials, steps = sample.shape[:2]
    if not _FEWEST_STEPS <= steps <= MOST_STEPS or trials > MOST_TRIALS:
        raise InputError(
            f"the sample has {trials:,} trials of {steps:,} steps",
            help=f"give [trial, step, ...]: up to {MOST_TRIALS:,} trials of {_FEWEST_STEPS} to {MOST_STEPS:,} steps",
        )
    failures = []
    doubtful = []
    for way in _WAYS:
        try:
            found = _traced(module, sample, way, output)
            if not found.may_mistake_axes:
                return found
            doubtful.append(found)
        except InputError:
            raise
        except Exception as error:  # the module's own code can raise anything at an input of the wrong shape
            reason = str(error) if isinstance(error, WrongCall) else f"it raises {type(error).__name__}: {error}"
            failures.append(f"{way.words}, {reason.splitlines()[0][:_LONGEST_REASON]}")
    if doubtful:
        return doubtful[0]
    raise InputError(
        f"the module does not run on a sample of shape {list(sample.shape)}",
        notes=failures,
        help="give a sample of [trial, step, ...], with as many steps and trials as the module expects; "
        "if forward needs further arguments, wrap the module in one that passes them",
    )


def _traced(
    original: Any, sample: Array, way: _Way, output: int, escapes: Escapes | None = None, stress: Stress | None = None
) -> Trace:
    trials, steps, *shape = sample.shape
    escapes = escapes or Escapes(steps, forced={}, most_passes={})
    module = fresh_copy(original)
    tracer = ModuleTracer(module, trials, steps, escapes, stress)
    given = tracer.values.at("input", "input", tuple(shape), Span("<module>", 0, text="the input"))
    given.origin = Given()
    spare_axes = [1] * len(shape)
    step_numbers = torch.full((steps,), TIMELESS) if way.run is _once_without_time else torch.arange(steps)
    frames = frames_of(torch.arange(trials).reshape(-1, 1, *spare_axes), step_numbers.reshape(1, -1, *spare_axes))
    dtype = next((own.dtype for own in torch.nn.Module.parameters(module)), torch.float32)
    data = torch.tensor(sample, dtype=dtype)
    tags = given.tags(frames, shape)

    with (
        torch.no_grad(),
        torch.random.fork_rng(devices=[]),
        _own_snntorch_instances(module),
        _sinabs_batches_of(module, trials, steps),
        tracer.watching(),
        tracer.paused(),
    ):
        results = way.run(module, tracer, data, tags)
    for layer in tracer.layers.values():
        if layer.steps != steps and not tracer.may_mistake_axes:
            lines = [str(each.span.line) for each in escapes.found.values() if each.kind == "condition"]
            cause = f", after a condition on the data in line {' or '.join(lines)}" if lines else ""
            raise WrongCall(f"'{layer.name}' runs for {layer.steps:,} steps, and the sample has {steps:,}{cause}")
    returned = [_chosen(tracer, result, output) for result in results]
    feed, values = _output(tracer, returned, trials, steps)
    again = partial(_traced, original, sample, way, output)
    layers = list(tracer.layers.values())
    return Trace(module, given, layers, feed, steps, values, tracer.may_mistake_axes, escapes.found, again)


def _chosen(tracer: Tracer, result: Any, output: int) -> Tensor:
    """One of the module's results. A list of every step's tensor counts as one."""
    if isinstance(result, dict):
        result = tuple(result.values())
    results = result if isinstance(result, tuple) else (result,)
    if not -len(results) <= output < len(results):
        raise InputError(f"there is no output {output}: the module returns {len(results)}", help="they count from 0")
    chosen = list(tensors_in(results[output]))
    tags = [tracer.tags_of(tensor) for tensor in chosen]
    if not chosen or tags[0] is None:
        raise InputError("the module's output does not depend on its input", help="choose another with output=N")
    is_by_step = isinstance(results[output], list) and len({int(steps_in(own).max()) for own in tags}) == len(tags) > 1
    return tracer.tag(torch.stack(chosen), tracer.joined(torch.stack(tags))) if is_by_step else chosen[0]


def _output(tracer: Tracer, returned: list[Tensor], trials: int, steps: int) -> tuple[Feed, Array | None]:
    tags = tracer.joined(torch.stack([tracer.tags_of(tensor) for tensor in returned]))
    frames = Frames([tags])
    feed = tracer.values.feed(frames.latest(tags), frames.shape, steps - 1)
    count = frames.frames.numel()
    if count not in (trials, trials * steps) or frames.frames.unique().numel() != count:
        return feed, None
    feature_axes = frames.feature_axes
    last_axes = list(range(tags.ndim - len(feature_axes), tags.ndim))
    values = torch.stack(returned).movedim(feature_axes, last_axes).reshape(count, -1)
    in_order = frames.frames.reshape(-1).argsort()
    return feed, as_floats(values[in_order]).reshape(trials, count // trials, -1)


def _call(module: Any, tracer: Tracer, data: Tensor, tags: Tensor, *states: Any) -> Any:
    given = tracer.tag(data.contiguous(), tags.contiguous())
    with tracer.paused(False):
        return module(given, *states)


def _step_by_step(module: Any, tracer: Tracer, data: Tensor, tags: Tensor) -> list[Any]:
    """Further parameters of `forward` are states. They start as None, and then are the last results of each call."""
    parameters = list(inspect.signature(type(module).forward).parameters.values())[2:]
    positional = [each for each in parameters if each.kind is each.POSITIONAL_OR_KEYWORD]
    states: list[Any] = [None for each in positional if each.default is each.empty]
    results = []
    for step in range(data.shape[1]):
        result = _call(module, tracer, data[:, step], tags[:, step], *states)
        results.append(result)
        if positional and isinstance(result, tuple):
            others = result[1:] if len(result) > len(positional) else result
            states = [others] if len(positional) == 1 and len(others) > 1 else list(others[-len(positional) :])
    return results


def _all_at_once(axes: Axes) -> Callable[[Any, Tracer, Tensor, Tensor], list[Any]]:
    return lambda module, tracer, data, tags: [_call(module, tracer, as_called(data, axes), as_called(tags, axes))]


def _with_time_last(module: Any, tracer: Tracer, data: Tensor, tags: Tensor) -> list[Any]:
    return [_call(module, tracer, data.movedim(1, -1), tags.movedim(1, -1))]


def _once_without_time(module: Any, tracer: Tracer, data: Tensor, tags: Tensor) -> list[Any]:
    if (data != data[:, :1]).any():
        raise WrongCall("it would see only the first step, and the sample changes from step to step")
    return [_call(module, tracer, data[:, 0], tags[:, 0])]


_WAYS = (
    _Way("called for each step", _step_by_step),
    _Way("given [step, trial, ...]", _all_at_once("time first")),
    _Way("given [trial, step, ...]", _all_at_once("batch first")),
    _Way("given [trial * step, ...]", _all_at_once("folded")),
    _Way("given [trial, ..., step]", _with_time_last),
    _Way("given [trial, ...] to hold", _once_without_time),
)


class _DetachingCopies(TorchFunctionMode):  # type: ignore[misc]
    """A module that has just been trained holds states with their gradients' history, which cannot be copied."""

    def __torch_function__(self, function: Any, types: Any, args: tuple[Any, ...] = (), kwargs: Any = None) -> Any:
        if function is torch.Tensor.__deepcopy__:
            return args[0].detach().cpu().clone()
        return function(*args, **(kwargs or {}))


def fresh_copy(module: Any) -> Any:
    """A copy for evaluation, with every neuron at its initial state."""
    # Some frameworks copy a module by building it anew, which loses what was set later. So only attributes are copied.
    originals = [each for _, each in torch.nn.Module.named_modules(module)]
    copies: dict[int, Any] = {id(each): object.__new__(type(each)) for each in originals}
    # The wrapper of `torch.compile` would go on calling the original, so the copy does without it.
    wrappers = [each for each in originals if type(each).__name__ == "OptimizedModule"]
    copies |= {id(each): copies[id(each._orig_mod)] for each in wrappers}
    with _DetachingCopies():
        for each in originals:
            if each in wrappers:
                continue
            vars(copies[id(each)]).update(copy.deepcopy(vars(each), copies))
    copied = copies[id(module)]
    copied.cpu().eval()
    for _, each in torch.nn.Module.named_modules(copied):
        packages = {kind.__module__.partition(".")[0] for kind in type(each).__mro__}
        for package, reset in _RESET_METHODS.items():
            if package in packages and hasattr(each, reset):
                getattr(each, reset)()
    return copied


_RESET_METHODS = {"snntorch": "reset_mem", "sinabs": "reset_states", "spikingjelly": "reset", "rockpool": "reset_state"}


@contextmanager
def _sinabs_batches_of(copied: Any, trials: int, steps: int) -> Iterator[None]:
    """The layers of sinabs that unfold time remember the size of the batches that they were trained with."""
    sizes = {"batch_size": trials, "num_timesteps": steps}
    originals = [
        (each, name, vars(each)[name])
        for _, each in torch.nn.Module.named_modules(copied)
        for name in sizes
        if is_a(each, "SqueezeMixin") or is_a(each, "UnflattenTime")
        if name in vars(each)
    ]
    for each, name, _ in originals:
        setattr(each, name, sizes[name])
    try:
        yield
    finally:
        for each, name, size in originals:
            setattr(each, name, size)


@contextmanager
def _own_snntorch_instances(copied: Any) -> Iterator[None]:
    """`snntorch.utils.reset` resets every neuron on one global list, which must not reach the user's module."""
    if "snntorch" not in sys.modules:
        yield
        return
    base = sys.modules["snntorch"].SpikingNeuron
    originals = base.instances
    base.instances = [each for _, each in torch.nn.Module.named_modules(copied) if isinstance(each, base)]
    try:
        yield
    finally:
        base.instances = originals
