"""Keeps what each run recorded of one population. PyNN's own code makes Neo objects of it."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping
from typing import Any, NamedTuple

import numpy as np
import quantities
from pyNN import recording

from axonc.compiler.ir.network import SPIKES
from axonc.compiler.ir.types import Array
from axonc.frontends.pynn import simulator
from axonc.frontends.pynn.simulator import state
from axonc.frontends.pynn.sources import Schedule, SpikeSourceArray
from axonc.frontends.pynn.values import in_milliseconds, in_si

_GRID_TOLERANCE = 1e-6  # of a step


class Samples(NamedTuple):
    first: int  # sample k is taken when the clock is at k intervals
    neurons: Array
    values: Array  # [sample, neuron], in PyNN's unit


class Recorder(recording.Recorder):
    _simulator = simulator

    def __init__(self, population: Any, file: Any = None) -> None:
        super().__init__(population, file)
        self.chosen: dict[str, Array] = {}  # the recorded neurons of each variable, ascending
        self.interval = 1  # in steps
        self._schedule: Schedule | None = None  # of a spike array
        self._start = state.step
        self._spikes: list[tuple[Array, Array]] = []  # neurons and times
        self._samples: dict[str, list[Samples]] = defaultdict(list)

    def note_parameters(self) -> None:
        """Called before a run, if the population's values are new."""
        population = self.population
        if isinstance(population.celltype, SpikeSourceArray) and state.settings.reports_given_times:
            self._schedule = SpikeSourceArray.schedule(population.values)

    def take_first_samples(self, read: Callable[[str], Array]) -> None:
        """Before a run, samples what has no sample of the present time. `read` gives a state of the network."""
        if state.step % self.interval:
            return
        now = state.step // self.interval
        for name, neurons in self.chosen.items():
            if name == SPIKES or self._has_sample(name, now):
                continue
            if self.population.has_run:
                values = self._in_pynn_unit(name, lambda key: read(key)[neurons])  # noqa: B023
            else:
                values = self.population.initial.get(name, np.zeros(self.population.size))[neurons]
            self._samples[name].append(Samples(now, neurons, values[None]))

    def collect(self, start: int, stop: int, spikes: Mapping[str, Array], traces: Mapping[str, Array]) -> None:
        """Keeps what was recorded while the clock went from `start` to `stop`."""
        for name, neurons in self.chosen.items():
            if name != SPIKES:
                values = self._in_pynn_unit(name, traces.__getitem__)
                self._samples[name].append(Samples(start // self.interval + 1, neurons, values))
            elif self._schedule:
                sent = slice(*np.searchsorted(self._schedule.ends, [start, stop], side="right"))
                is_recorded = np.isin(self._schedule.neurons[sent], neurons)
                self._spikes.append(
                    (self._schedule.neurons[sent][is_recorded], self._schedule.times[sent][is_recorded])
                )
            elif len(rows := spikes[self.population.name]):
                self._spikes.append((rows[:, 1], in_milliseconds(rows[:, 0] + 1, state.dt)))

    def forget(self) -> None:
        """The clock returns to 0."""
        self._start = 0
        self._spikes = []
        self._samples.clear()

    def _has_sample(self, name: str, number: int) -> bool:
        if not self._samples[name]:
            return False
        latest = self._samples[name][-1]
        return latest.first + len(latest.values) > number and latest.neurons is self.chosen[name]

    def _in_pynn_unit(self, name: str, states_of: Callable[[str], Array]) -> Array:
        population = self.population
        variable = population.cell.variable(name)
        values = states_of(f"{population.name}.{variable.state}") / in_si(variable.unit)
        if variable.offset:
            values += population.values[variable.offset][self.chosen[name]]
        return np.asarray(values)

    def _neurons_of(self, ids: Iterable[int]) -> Array:
        return np.fromiter(ids, np.int64) - int(self.population.first_id)

    def get(self, *arguments: Any, **options: Any) -> Any:
        state.require_current(self.population)
        return super().get(*arguments, **options)

    def _record(self, variable: Any, new_ids: set[int], sampling_interval: float | None = None) -> None:
        state.require_current(self.population)
        if variable.name != SPIKES and sampling_interval is not None:
            steps = sampling_interval / state.dt
            if round(steps) < 1 or abs(steps - round(steps)) > _GRID_TOLERANCE:
                raise ValueError(f"the sampling interval, {sampling_interval} ms, must be a multiple of the timestep")
            self.sampling_interval = sampling_interval
            self.interval = round(steps)
        if new_ids:
            self.chosen[variable.name] = np.sort(self._neurons_of(self.recorded[variable]))
            state.is_rewired = True

    def _reset(self) -> None:
        self.chosen = {}
        self._spikes = []
        self._samples.clear()
        state.is_rewired = True

    def _clear_simulator(self) -> None:
        self._start = state.step
        self._spikes = []
        self._samples.clear()

    def store_to_cache(self, annotations: Any = None) -> None:
        """PyNN's own would drop whatever was recorded between a `clear` and a reset."""
        self.clear_flag = self._start == state.step
        super().store_to_cache(annotations)

    def _all_spikes(self) -> tuple[Array, Array]:
        neurons = np.concatenate([np.zeros(0, np.int64), *(neurons for neurons, _ in self._spikes)])
        times = np.concatenate([np.zeros(0), *(times for _, times in self._spikes)])
        return neurons, times

    def _get_spiketimes(self, ids: list[int], clear: bool = False) -> Any:
        if not ids:
            return {}
        neurons, times = self._all_spikes()
        is_wanted = np.isin(neurons, self._neurons_of(ids))
        return neurons[is_wanted] + int(self.population.first_id), times[is_wanted]

    def _local_count(self, variable: Any, filter_ids: Any = None) -> dict[int, int]:
        ids = sorted(map(int, self.filter_recorded(variable, filter_ids)))
        counts = np.bincount(self._all_spikes()[0], minlength=self.population.size)
        return dict(zip(ids, counts[self._neurons_of(ids)].tolist(), strict=True))

    @property
    def _first_sample(self) -> int:
        return -(-self._start // self.interval)

    def _get_all_signals(self, variable: Any, ids: list[int], clear: bool = False) -> tuple[Array, None]:
        """A cell has NaN for the times before it was recorded."""
        wanted = self._neurons_of(ids)
        signals = np.full((state.step // self.interval + 1 - self._first_sample, len(wanted)), np.nan)
        if state.runner and not state.is_rewired:
            self.take_first_samples(state.runner.read)
        for first, neurons, values in self._samples[variable.name]:
            _, columns, own_columns = np.intersect1d(wanted, neurons, assume_unique=True, return_indices=True)
            row = first - self._first_sample
            signals[row : row + len(values), columns] = values[:, own_columns]
        return signals, None

    def _get_current_segment(self, *arguments: Any, **options: Any) -> Any:
        """Samples keep to their grid, even if the recording started between two."""
        segment = super()._get_current_segment(*arguments, **options)
        segment.analogsignals.sort(key=lambda signal: list(self.chosen).index(signal.name))
        for signal in segment.analogsignals:
            signal.t_start = in_milliseconds(self._first_sample * self.interval, state.dt) * quantities.ms
        return segment
