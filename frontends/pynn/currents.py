"""PyNN's current sources."""

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np
from pyNN import errors
from pyNN.parameters import ParameterSpace, Sequence
from pyNN.standardmodels import electrodes

from axonc.compiler.diagnostics import InputError, Span
from axonc.compiler.ir.evaluate import evaluate
from axonc.compiler.ir.model import STEP, TRIAL
from axonc.compiler.ir.stimuli import CHANNEL
from axonc.compiler.ir.types import Array
from axonc.frontends.builder.models import currents
from axonc.frontends.builder.models.populations import PopulationInfo
from axonc.frontends.builder.values.units import PURE
from axonc.frontends.pynn.populations import parts_of
from axonc.frontends.pynn.simulator import Setting, script_line, state
from axonc.frontends.pynn.values import Untranslated, as_time, in_milliseconds, in_si, unit_of, whole_steps


@dataclass
class Injection:
    """A source's current into some cells of one population."""

    name: str
    population: Any
    neurons: Array
    span: Span
    lead: int  # `state.lead`, when it was injected
    since: int  # the clock at that time

    @property
    def onset(self) -> int:
        """The first step in which it can act."""
        return self.reached_at(self.since)

    def reached_at(self, step: int) -> int:
        """When a change at this step reaches the cells. On NEST a current takes a delay and a step to get there."""
        if not self.lead:
            return step
        ahead = self.lead if step else 0
        return step + ahead + self.lead + 1


class CurrentSource(Untranslated):
    waveform: ClassVar[Callable[..., currents.CurrentSpec]]
    parameter_space: Any

    def __init__(self, **parameters: Any) -> None:
        self._values: dict[str, Any] = {}
        self.made_under = state.settings
        self.injections: list[Injection] = []
        self._history: list[tuple[int, dict[str, Any]]] = []  # each set of values, with the step from which it acted
        self._name = state.unique_name(type(self).__name__)
        super().__init__(**parameters)
        self.set_native_parameters(self.parameter_space)
        state.current_sources.append(self)

    def __getattr__(self, name: str) -> Any:
        values = vars(self).get("_values", {})
        if name in values:
            return values[name]
        if name.startswith("_") or name == "set":
            raise AttributeError(f"a current source has no '{name}'; set_parameters() changes it")
        raise errors.NonExistentParameterError(name, type(self).__name__, list(values))

    def get_native_parameters(self) -> Any:
        values = {name: Sequence(value) if np.ndim(value) else value for name, value in self._values.items()}
        return ParameterSpace(values, shape=(1,))

    def set_native_parameters(self, parameters: Any) -> None:
        values = dict(self._values)
        for name, lazy in parameters.items():
            lazy.shape = (1,)
            [value] = np.ravel(lazy.evaluate(simplify=True))
            values[name] = np.array(value.value, float) if isinstance(value, Sequence) else float(value)
        self._values = self._checked(values)
        state.touch(self)

    def inject_into(self, cells: Any, location: Any = None) -> None:
        if location is not None:
            raise InputError("a point neuron has no locations", script_line(), help="leave out 'location'")
        parts = parts_of(cells)
        if not all(part.population.celltype.injectable for part in parts):
            raise TypeError("Can't inject current into a spike source.")
        for part in parts:
            state.require_current(part.population)
            name = state.unique_name(self._name) if self.injections else self._name
            self.injections.append(
                Injection(name, part.population, part.neurons, script_line(), state.lead, state.step)
            )
        if state.lead:  # NEST connects the source with the shortest delay so far, which so remains one
            state.note_delays(state.lead, state.lead)
        state.is_rewired = True
        state.touch(self)

    def record(self) -> None:
        """A current can be worked out afterwards, so nothing has to be kept."""

    def specs(self) -> Iterator[tuple[Injection, currents.CurrentSpec]]:
        for injection in self.injections:
            yield injection, type(self).waveform(**self._arguments_for(injection))

    def take_changes(self, is_running: bool) -> list[Setting]:
        """Called before a run, if values have changed."""
        due = self.injections[0].reached_at(state.step) if self.injections and state.step else state.step
        self._history.append((due, self._values))
        if not is_running:
            return []
        return [Setting(one.reached_at(state.step), one.name, self._arguments_for(one)) for one in self.injections]

    def rewind(self) -> None:
        self._history = [(0, self._values)]
        for injection in self.injections:
            injection.since = 0

    def _arguments_for(self, injection: Injection) -> dict[str, Any]:
        return self._arguments(self._values, injection.population.cell.current_unit, injection.onset)

    def _checked(self, values: dict[str, Any]) -> dict[str, Any]:
        return values

    def _arguments(self, values: dict[str, Any], unit: Any, onset: int) -> dict[str, Any]:
        """Those of `waveform`."""
        raise NotImplementedError

    def _get_data(self) -> tuple[Array, Array]:
        """The current from each step on. Of noise, it is that of the first cell."""
        steps = np.arange(state.step + 1, dtype=np.int32)
        levels = np.zeros(len(steps))
        onset = self.injections[0].onset if self.injections else 0
        site = PopulationInfo(self._name, (1,), state.dt * in_si(unit_of("ms")), state.settings.seed, None)
        for first, values in self._history:
            waveform = type(self).waveform(**self._arguments(values, 1.0, onset)).make(site, PURE)
            level, known = waveform.formula(site.dt)
            known |= {
                STEP.value: steps[first:],
                CHANNEL.value: np.int32(0),
                TRIAL.value: np.int32(state.segment_counter),
            }
            levels[first:] = evaluate(level, known)
        return in_milliseconds(steps, state.dt), levels


def _window(values: dict[str, Any], onset: int) -> tuple[int, int]:
    start = max(int(whole_steps(values["start"], state.dt)), onset)
    return start, max(int(whole_steps(values["stop"], state.dt)), start)


class DCSource(CurrentSource, electrodes.DCSource):
    waveform = currents.constant_current

    def _arguments(self, values: dict[str, Any], unit: Any, onset: int) -> dict[str, Any]:
        start, stop = _window(values, onset)
        return {"amplitude": values["amplitude"] * unit, "start": as_time(start), "stop": as_time(stop)}


class ACSource(CurrentSource, electrodes.ACSource):
    waveform = currents.sine_current

    def _arguments(self, values: dict[str, Any], unit: Any, onset: int) -> dict[str, Any]:
        start, stop = _window(values, onset)
        frequency = values["frequency"] * unit_of("Hz")
        # The phase is that at the given start, or on NEST at the first time that a delay can reach.
        origin = max(values["start"], state.dt * (self.injections[0].lead if self.injections else 0))
        missed_cycles = frequency * ((start * state.dt - origin) * unit_of("ms"))
        return {
            "amplitude": values["amplitude"] * unit,
            "offset": values["offset"] * unit,
            "frequency": frequency,
            "phase": math.radians(values["phase"]) + math.tau * missed_cycles,
            "start": as_time(start),
            "stop": as_time(stop),
        }


class NoisyCurrentSource(CurrentSource, electrodes.NoisyCurrentSource):
    waveform = currents.noise_current

    def _arguments(self, values: dict[str, Any], unit: Any, onset: int) -> dict[str, Any]:
        start, stop = _window(values, onset)
        return {
            "mean": values["mean"] * unit,
            "sd": values["stdev"] * unit,
            "interval": as_time(max(int(whole_steps(values["dt"], state.dt)), 1)),
            "start": as_time(start),
            "stop": as_time(stop),
        }


class StepCurrentSource(CurrentSource, electrodes.StepCurrentSource):
    waveform = currents.step_current

    def _checked(self, values: dict[str, Any]) -> dict[str, Any]:
        """Times move to the grid, and of several in one step the last counts."""
        times = values["times"]
        if (times < 0).any():
            raise ValueError("the times of a step current must not be negative")
        if (np.diff(times) <= 0).any():
            raise ValueError("the times of a step current must increase")
        if len(times) != len(values["amplitudes"]):  # the script may be about to set the other
            return values
        steps, amplitudes = _last_of_each_step(whole_steps(times, state.dt), values["amplitudes"])
        return {"times": in_milliseconds(steps, state.dt), "amplitudes": amplitudes}

    def _arguments(self, values: dict[str, Any], unit: Any, onset: int) -> dict[str, Any]:
        if len(values["times"]) != len(values["amplitudes"]):
            counts = f"{len(values['times'])} times and {len(values['amplitudes'])} amplitudes"
            raise InputError(f"a step current has {counts}", script_line(), help="give one time for each amplitude")
        steps = np.append(0, np.maximum(whole_steps(values["times"], state.dt), onset))
        steps, amplitudes = _last_of_each_step(steps, np.append(0.0, values["amplitudes"]))
        return {"times": as_time(steps), "amplitudes": amplitudes * unit}


def _last_of_each_step(steps: Array, amplitudes: Array) -> tuple[Array, Array]:
    is_last = np.diff(steps, append=np.inf) > 0
    return steps[is_last], amplitudes[is_last]
