"""Samples from any iterable: a list, a generator, a data set or a `DataLoader`. It is read once, item by item."""

import math
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from axonc.compiler.diagnostics import InputError, warn
from axonc.compiler.ir.types import Array
from axonc.runtime.inputs.events import are_events, binned
from axonc.runtime.inputs.stored import StoredTrials

_FLOAT32_BYTES = 4


class Samples:
    """An input with one trial for each sample. An item is a sample or a batch, alone or as a pair with its labels."""

    def __init__(
        self,
        source: Any,
        bin_seconds: float | None = None,
        hold: int | None = None,
        sensor: Sequence[int] | None = None,
        shares_the_models_clock: bool = False,
        time_first: bool | None = None,
    ) -> None:
        is_one_item = are_events(source) or hasattr(source, "__array__")
        self._items: Iterable[Any] = [source] if is_one_item else source
        self._bin_seconds = bin_seconds
        self._hold = hold
        self._sensor = sensor or getattr(source, "sensor_size", None)
        self._shares_the_models_clock = shares_the_models_clock
        self._gives_batches = getattr(source, "batch_sampler", None) is not None  # as a DataLoader does
        self._time_first = _loader_puts_time_first(source) if time_first is None else time_first
        self._stored: dict[tuple[tuple[int, ...], float | None], StoredTrials] = {}
        self._events_span_time = False  # whether the events of some sample are not all at one time
        self.labels: Array | None = None  # each sample's class, once the items have been read, if they have labels

    def __repr__(self) -> str:
        return "<Samples>"

    def stored(
        self, name: str, shape: tuple[int, ...], dt: float, dt_is_real: bool, checked: Callable[[Array, str], Array]
    ) -> StoredTrials:
        """The samples, for the population of this name and shape. `checked` vets the numbers of each."""
        bin_seconds = self._bin_seconds
        if bin_seconds is None and (dt_is_real or self._shares_the_models_clock):
            bin_seconds = dt
        key = (shape, bin_seconds)
        if key not in self._stored:
            labels: list[Any] = []
            trials = self._trials(name, shape, bin_seconds, labels)
            vetted = (checked(rows, f"sample {number} of input '{name}'") for number, rows in enumerate(trials))
            stored = StoredTrials.of(vetted, math.prod(shape), self._hold)
            if not len(stored):
                help = "a generator can be read only once; to use it again, keep it as axonc.samples(generator)"
                raise InputError(f"input '{name}' has no samples", help=help)
            if self._events_span_time and stored.shape[1] == 1:
                message = f"all events of input '{name}' fall into the first step, of {bin_seconds:g} s"
                warn(message, help='t is in microseconds, and a bin without a unit is in seconds; write bin="1 ms"')
            self._stored[key] = stored
            self.labels = np.array(labels) if len(labels) == len(stored) else None
        return self._stored[key]

    def _trials(
        self, name: str, shape: tuple[int, ...], bin_seconds: float | None, labels: list[Any]
    ) -> Iterator[Array]:
        """Each trial's [step, neuron]. The items' labels are added to `labels`."""
        try:
            items = iter(self._items)
        except TypeError:
            raise InputError(f"input '{name}' must be an array or an iterable of samples") from None
        for number, item in enumerate(items):
            where = f"item {number} of input '{name}'"
            data, own_labels = _data_and_labels(item, where)
            if are_events(data):
                batch = [self._binned(data, bin_seconds, shape, where)]
            else:
                batch = list(self._batch(data, shape, own_labels, where))
            if own_labels is not None and own_labels.size == len(batch):
                labels += own_labels.ravel().tolist()
            yield from batch

    def _binned(self, events: Array, bin_seconds: float | None, shape: tuple[int, ...], where: str) -> Array:
        if self._hold:
            raise InputError(f"{where} holds events, which cannot be held", help="leave out the hold")
        if bin_seconds is None:
            raise InputError(
                f"{where} holds events, and the model does not say how much time a step stands for",
                notes=["a trained network's dt is its exporter's, and not the width of the data's bins"],
                help='give the width that it was trained with: --bin 1ms, or axonc.samples(events, bin="1 ms")',
            )
        rows = binned(events, bin_seconds, shape, self._sensor, where)
        self._events_span_time |= bool(events.size and np.ptp(events["t"]))
        return rows

    def _batch(self, data: Array, shape: tuple[int, ...], labels: Array | None, where: str) -> Array:
        """[trial, step, neuron]"""
        own_axes = 0 if self._hold else 1
        leading = _leading_axes(data.shape, shape)
        batch_axes = (1,) if self._gives_batches else (0, 1)
        if leading is None or len(leading) - own_axes not in batch_axes:
            sizes = ", ".join(map(str, shape if self._hold else ("steps", *shape)))
            raise InputError(
                f"{where} has shape {list(data.shape)}, but the population has shape {list(shape)}",
                help=f"give samples of [{sizes}] or batches of them" + ("" if self._hold else ", or hold each image"),
            )
        neurons = math.prod(shape)
        if self._hold:
            return data.reshape(-1, 1, neurons)
        batch = data.reshape(*leading, neurons)
        if len(leading) == 1:
            return batch[None]
        if self._time_first is None and labels is not None and labels.ndim in (1, 2):
            self._time_first = _labels_show_time_first(leading, len(labels), where)
        return batch.swapaxes(0, 1) if self._time_first else batch


def _loader_puts_time_first(source: Any) -> bool | None:
    """None unless a `DataLoader` stacks its samples in PyTorch's own way, or in Tonic's."""
    collate: Any = getattr(source, "collate_fn", None)
    if hasattr(collate, "batch_first"):
        return not collate.batch_first
    return False if getattr(collate, "__name__", None) == "default_collate" else None


def _labels_show_time_first(leading: tuple[int, ...], labels: int, where: str) -> bool:
    """A batch has as many trials as labels. The first batch settles it for all."""
    if leading[0] == leading[1] > 1:
        raise InputError(
            f"{where} has {leading[0]:,} trials and as many steps, so nothing shows which axis is time",
            help="say so with axonc.samples(..., time_first=True) or time_first=False",
        )
    return labels == leading[1] != leading[0]


def _leading_axes(given: tuple[int, ...], shape: tuple[int, ...]) -> tuple[int, ...] | None:
    """The axes before those of the population. Either may be flat where the other is not."""
    size = math.prod(shape)
    if given[-len(shape) :] == shape:
        return given[: -len(shape)]
    if given[-1:] == (size,):
        return given[:-1]
    if len(shape) == 1:
        for first in range(1, len(given)):
            if math.prod(given[first:]) == size:
                return given[:first]
    return () if math.prod(given) == size and len(shape) == 1 else None


def _starts_with_a_tensor(item: Any) -> bool:
    return isinstance(item, tuple | list) and len(item) > 0 and hasattr(item[0], "detach")


def _data_and_labels(item: Any, where: str) -> tuple[Array, Array | None]:
    is_of_tensors = _starts_with_a_tensor(item)
    if is_of_tensors and len(item) == 1:  # as a data set without labels gives it
        return as_array(item[0]), None
    if isinstance(item, Mapping) or (is_of_tensors and len(item) > 2 and np.shape(item[0]) != np.shape(item[1])):
        raise InputError(f"{where} has {len(item)} parts", help="give only the data, or a pair of (data, labels)")
    is_pair = isinstance(item, tuple | list) and len(item) == 2 and hasattr(item[0], "__array__")
    try:
        if is_pair and as_array(item[1]).ndim < max(as_array(item[0]).ndim, 1 + are_events(item[0])):
            return as_array(item[0]), as_array(item[1])
        return as_array(item), None
    except ValueError:
        raise InputError(f"the rows of {where} differ in length", help="give each sample as one array") from None


def as_array(values: Any) -> Array:
    """A PyTorch tensor may carry gradients, lie on another device, be sparse, or have floats that NumPy lacks."""
    if not hasattr(values, "detach"):
        return np.asarray(values)
    tensor = values.detach().cpu().to_dense()
    return np.asarray(tensor.float() if tensor.is_floating_point() and tensor.itemsize < _FLOAT32_BYTES else tensor)


def as_samples(values: Any) -> Any:
    """What is not one array, as `Samples`: a stream, events, or a list of labelled or unequal samples."""
    if isinstance(values, Samples) or (hasattr(values, "__array__") and not are_events(values)):
        return values
    if not isinstance(values, list | tuple):
        is_iterable = hasattr(values, "__iter__") or hasattr(values, "__getitem__")
        return Samples(values) if is_iterable and not isinstance(values, str | range) else values
    if any(are_events(item) or _starts_with_a_tensor(item) for item in values):
        return Samples(values)
    if any(hasattr(item, "detach") for item in values):
        values = [as_array(item) for item in values]
    try:
        np.shape(values)
    except ValueError:
        return Samples(values)
    return values


def readable_again(inputs: Any) -> Any:
    """The inputs, with each stream kept so that it can be read more than once."""
    if not isinstance(inputs, Mapping):
        return inputs
    return {name: as_samples(values) for name, values in inputs.items()}
