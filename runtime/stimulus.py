"""How long a run lasts, how many trials it has, and what is fed in."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import partial
from os import PathLike
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import ArrayLike

from axonc.compiler.arrays import has_masked
from axonc.compiler.diagnostics import InputError, suggest, warn
from axonc.compiler.ir.types import Array
from axonc.compiler.lowered import Interface, View
from axonc.compiler.transforms.valued_inputs import as_counts
from axonc.runtime.inputs.samples import Samples, as_array, as_samples
from axonc.runtime.inputs.stored import StoredTrials

MAX_STEPS = 2**31 - 1  # steps are int32
_MAX_COUNT = 2**31 - 1  # and so are the spikes of a neuron in one step
_CHECKED_VALUES = 1 << 16  # of an input, at a time

Fed: TypeAlias = Array | StoredTrials  # [trial, step, neuron]


@dataclass(frozen=True)
class Stimulus:
    """An input of integers counts spikes. One of floats carries real values."""

    steps: int
    trials: int = 1
    inputs: Mapping[str, Fed] = field(default_factory=dict)  # each is silent after its last step
    # Where populations lag, the steps of this longer run that stand for the model's, by population.
    model_steps: Mapping[str, range] = field(default_factory=dict)
    labels: Array | None = None  # each trial's class, if the samples came with labels

    @property
    def lengths(self) -> Array | None:
        """Each trial's own steps, if the samples differ in length."""
        stored = [fed.lengths for fed in self.inputs.values() if isinstance(fed, StoredTrials)]
        if len(stored) < len(self.inputs) or not stored or np.ptp(stored) == 0:
            return None
        return np.asarray(np.minimum(np.max(stored, axis=0), self.steps))

    @property
    def valued(self) -> list[str]:
        """The inputs that are fed real values."""
        return [name for name, fed in self.inputs.items() if fed.dtype.kind == "f"]

    @property
    def excerpts(self) -> dict[str, Array]:
        """Enough of each input to show which values it takes."""
        return {name: fed.excerpt() if isinstance(fed, StoredTrials) else fed for name, fed in self.inputs.items()}

    def first_inputs(self, trials: int) -> dict[str, Fed]:
        """The inputs of the first trials."""
        return {
            name: fed.first(trials) if isinstance(fed, StoredTrials) else fed[:trials]
            for name, fed in self.inputs.items()
        }

    def window(self, trial: int, start: int, stop: int) -> dict[str, Array]:
        """The inputs of some steps, as a session takes them."""
        windows = {}
        for name, fed in self.inputs.items():
            dtype = np.float64 if fed.dtype.kind == "f" else np.int32
            rows = _rows(fed, trial, start, stop).astype(dtype)
            silent_steps = stop - start - len(rows)
            if silent_steps:
                rows = np.pad(rows, ((0, silent_steps), (0, 0)))
            windows[name] = rows
        return windows

    def windows(self, trials: range, start: int, stop: int) -> dict[str, Array]:
        """The inputs of some steps of several trials, as [trial, step, neuron] in their own types."""
        windows = {}
        for name, fed in self.inputs.items():
            if not isinstance(fed, StoredTrials) and stop <= fed.shape[1]:
                windows[name] = fed[trials.start : trials.stop, start:stop]
                continue
            windows[name] = np.zeros((len(trials), stop - start, fed.shape[2]), fed.dtype)
            for trial, window in zip(trials, windows[name], strict=True):
                rows = _rows(fed, trial, start, stop)
                window[: len(rows)] = rows
        return windows

    def lowered(self, interface: Interface) -> "Stimulus":
        """What a build is fed: spikes only, and for as much longer as its populations lag."""
        inputs: dict[str, Fed] = {}
        for name, fed in self.inputs.items():
            to_counts = partial(as_counts, name, interface=interface)
            inputs |= fed.converted(to_counts) if isinstance(fed, StoredTrials) else to_counts(fed)
        model_steps = {}
        if interface.lag:
            for name in (*interface.neurons, *interface.sources):
                lag = interface.views.get(name, View()).lag
                model_steps[name] = range(lag, lag + self.steps)
        return Stimulus(self.steps + interface.lag, self.trials, inputs, model_steps)


def _rows(fed: Fed, trial: int, start: int, stop: int) -> Array:
    """[step, neuron], up to the trial's own end."""
    return fed.rows(trial, start, stop) if isinstance(fed, StoredTrials) else fed[trial, start:stop]


def plan_stimulus(
    interface: Interface,
    steps: int | None = None,
    inputs: Mapping[str, ArrayLike] | None = None,
    trials: int | None = None,
) -> Stimulus:
    """Checks what the user asked for. The length comes from `steps`, or else the inputs, or else the model."""
    if not isinstance(inputs, Mapping | None):
        raise InputError("inputs are given by name", help="write inputs={population: array}")
    for what, number in (("steps", steps), ("trials", trials)):
        if not isinstance(number, int | np.integer | None):
            raise InputError(f"{what} must be an int, not {number!r}")
    given = {name: as_samples(values) for name, values in (inputs or {}).items()}
    arrays = {name: _fed(name, values, interface) for name, values in given.items()}
    labelled = [values.labels for values in given.values() if isinstance(values, Samples) and values.labels is not None]

    if steps is None:
        steps = _default_steps(interface, arrays)
    for name in sorted(interface.inputs.keys() - arrays.keys()):
        warn(f"input '{name}' is given nothing, so it stays silent", help=f"feed it with --input {name}=FILE.npy")
    most_steps = MAX_STEPS - interface.lag
    if not 1 <= steps <= most_steps:
        raise InputError(f"a run lasts from 1 to {most_steps:,} steps, not {steps:,}")

    if trials is None:
        trials = max((len(counts) for counts in arrays.values()), default=1)
    if trials < 1:
        raise InputError(f"a run has at least 1 trial, not {trials}")
    for name, counts in arrays.items():
        if len(counts) not in (1, trials):
            raise InputError(f"input '{name}' has {len(counts)} trials, but the run has {trials}")
        if isinstance(counts, StoredTrials) and len(counts) == trials:
            arrays[name] = counts.cut_at(steps)
            continue
        used = counts.rows(0, 0, steps)[None] if isinstance(counts, StoredTrials) else counts[:, :steps]
        arrays[name] = np.broadcast_to(used, (trials, *used.shape[1:]))
    labels = next((own for own in labelled if len(own) == trials), None)
    return Stimulus(steps, trials, arrays, labels=labels)


def _default_steps(interface: Interface, inputs: Mapping[str, Fed]) -> int:
    if inputs:
        return max(int(counts.shape[1]) for counts in inputs.values())
    if interface.steps is None:
        flags = "--input, --steps or --duration" if interface.inputs else "--steps or --duration"
        raise InputError("the run has no length", help=f"set `duration` in the model, or give {flags}")
    return interface.steps


def _fed(name: str, values: Any, interface: Interface) -> Fed:
    if not isinstance(values, Samples):
        return checked_input(name, values, interface)
    checked = partial(_checked_numbers, takes_values=name in interface.valued)
    return values.stored(name, _shape_of(name, interface), interface.dt, not interface.dt_is_arbitrary, checked)


def _shape_of(name: str, interface: Interface) -> tuple[int, ...]:
    if name not in interface.inputs:
        raise InputError(f"the model has no input() population '{name}'", help=suggest(name, interface.inputs))
    return interface.inputs[name]


def checked_input(name: str, values: ArrayLike, interface: Interface) -> Array:
    """An input that is one array, as [trial, step, neuron]."""
    shape = _shape_of(name, interface)
    array = _as_array(name, values)
    steps = _steps_of_input(name, array, shape)
    return _checked_numbers(array, f"input '{name}'", name in interface.valued).reshape(-1, steps, math.prod(shape))


def _checked_numbers(array: Array, where: str, takes_values: bool) -> Array:
    """Counts as integers, and any other values as floats."""
    array = np.atleast_1d(array)
    if array.dtype.kind not in "buif" or not array.size:
        raise InputError(f"{where} must hold numbers of spikes, but it is {array.size} x {array.dtype}")
    small_counts = _as_bytes(array) if array.itemsize > 1 else None
    if small_counts is not None:
        return small_counts
    if _holds_counts(array):
        return array.astype(np.min_scalar_type(int(array.max()))) if array.dtype.kind == "f" else array
    if not takes_values:
        wide = array.astype(float)
        is_count = (wide >= 0) & (wide <= _MAX_COUNT) & (wide == np.floor(wide))
        help = "an input counts the spikes of each step, so its values are whole numbers from 0"
        raise _bad_value(where, array, ~is_count, help)
    if array.dtype.kind != "f":
        array = array.astype(float)
    finite = np.isfinite(array)
    if not finite.all():
        raise _bad_value(where, array, ~finite, help="give it finite values")
    return array


def _as_array(name: str, values: ArrayLike) -> Array:
    if isinstance(values, str | PathLike):
        raise InputError(f"input '{name}' is the name of a file", help="read it with axonc.samples(path)")
    if has_masked(values):
        raise InputError(f"input '{name}' has masked entries", help="say what they stand for, with its filled()")
    try:
        return as_array(values)
    except ValueError:
        raise InputError(f"the rows of input '{name}' differ in length", help="give it one array") from None


def _steps_of_input(name: str, array: Array, shape: tuple[int, ...]) -> int:
    """Finds the axis of time. The array may be [steps, neurons], [steps, *shape] or [trials, steps, *shape]."""
    neurons = math.prod(shape)
    is_flat = array.shape[1:] == (neurons,) or (array.ndim == 1 and neurons == 1)
    if is_flat:
        return int(array.shape[0])
    leading_axes = array.ndim - len(shape)
    if leading_axes in (1, 2) and array.shape[leading_axes:] == shape:
        return int(array.shape[leading_axes - 1])
    sizes = ", ".join(map(str, shape))
    raise InputError(
        f"input '{name}' has shape {list(array.shape)}, but the population has shape [{sizes}]",
        help=f"give an array of shape [steps, {sizes}] or [trials, steps, {sizes}]",
    )


def _blocks(array: Array) -> list[slice]:
    """Parts of the first axis that stay in the cache while they are looked at several times."""
    stride = max(1, _CHECKED_VALUES * len(array) // array.size)
    return [slice(start, start + stride) for start in range(0, len(array), stride)]


def _as_bytes(array: Array) -> Array | None:
    """The same numbers as bytes, if all are whole and from 0 to 255, as most counts are."""
    small = np.empty(array.shape, np.uint8)
    with np.errstate(invalid="ignore"):
        for block in _blocks(array):
            small[block] = array[block]
            if not (small[block] == array[block]).all():
                return None
    return small


def _holds_counts(array: Array) -> bool:
    if array.dtype.kind == "f" and any((array[block] != np.floor(array[block])).any() for block in _blocks(array)):
        return False
    if array.dtype.kind in "if" and array.min() < 0:
        return False
    return bool(array.max().item() <= _MAX_COUNT)


def _bad_value(where: str, array: Array, is_bad: Array, help: str) -> InputError:
    place = np.argwhere(is_bad)[0].tolist()
    return InputError(f"{where} holds {array[tuple(place)]} at {place}", help=help)
