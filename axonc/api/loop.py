"""Closed loops: run some steps, look, change something, and go on. The same on both engines and on every emulator."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike

from axonc.api.build import Build
from axonc.api.machines import Chip, Engine, Machine
from axonc.api.subjects import require_argument, require_kind
from axonc.compiler.diagnostics import InputError, suggest
from axonc.compiler.ir.columns import SEGMENT_STATES
from axonc.compiler.ir.network import SPIKES, Network, Probe, Synapses
from axonc.compiler.ir.rule import SECONDS_OF_DELAY
from axonc.compiler.ir.types import Array
from axonc.compiler.lowered import Readout, View, lower_probes
from axonc.compiler.transforms.coupling import replicas_of
from axonc.frontends.builder.injections import Injection, named_currents
from axonc.frontends.builder.live_parameters import (
    require_continuation,
    select,
    site_of,
    with_parameters,
    with_synapses,
)
from axonc.frontends.builder.models.currents import DEFAULT_PARAMETER, CurrentSpec, make_current
from axonc.frontends.builder.models.times import whole_steps
from axonc.frontends.builder.recording import formula_probe, merged, state_probe
from axonc.frontends.builder.values import checks
from axonc.frontends.builder.values.units import Unit
from axonc.runtime.divergence import require_convergence
from axonc.runtime.recording.as_written import trace_as_written
from axonc.runtime.recording.freezing import frozen
from axonc.runtime.recording.recording import Recording
from axonc.runtime.recording.sampling import sampled
from axonc.runtime.recording.synapses import SynapseReader, is_reported
from axonc.runtime.session import Observed
from axonc.runtime.stimulus import MAX_STEPS, Stimulus, checked_input

_UNCHANGED = View()  # of a population that lowering left as it was


@dataclass(frozen=True)
class LoopResult:
    """What happened during one `Loop.run`."""

    counts: Mapping[str, Array]  # the spikes of each neuron of every population
    spikes: Mapping[str, Array]  # of each recorded population: rows of (step, neuron), counted from the trial's start
    traces: Mapping[str, Array]  # of each recorded state, such as "cells.v": [sample, recorded neuron]


class Loop:
    """A model on an engine, or a build on its emulator, in the middle of a trial.

        with axonc.Loop(network) as loop:
            for image in images:
                loop.set("pixels", p=image / 64)
                answer = loop.run(100).counts["classes"].argmax()
                loop.clear()

    Everything is in the model's own names, numbering and SI units.
    """

    def __init__(self, subject: Network | Build, *, engine: str | None = None, threads: int | None = None) -> None:
        require_kind(subject, "Loop", Network, Build)
        self.step = 0
        self._was_interrupted = False  # if so, the session stands at an unknown step
        self._build = subject if isinstance(subject, Build) else None
        self._machine: Machine
        if isinstance(subject, Network):
            self._machine = Engine(subject, engine or "native", threads)
        elif engine is not None:
            raise InputError("a build runs on its chip's emulator", help="leave out the engine, or run the model")
        else:
            self._machine = Chip(subject, threads)
        self.network = self._machine.network
        self._readers: dict[str, tuple[View, SynapseReader]] = {}
        self._totals = self._spike_totals()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        self._machine.close()

    @property
    def present(self) -> Network:
        """The model with every change to its parameters, synapses, currents and records so far."""
        return self._machine.network

    @property
    def lag(self) -> int:
        """The most steps by which a population of a build runs late. Its counts, traces and states trail by as much."""
        return self._machine.interface.lag

    def run(self, steps: int | None = None, inputs: Mapping[str, ArrayLike] | None = None) -> LoopResult:
        """`inputs` has spike counts, [steps, ...], for `input()` populations. The rest, and later steps, are silent."""
        if self._was_interrupted:
            raise InputError(
                "the loop cannot go on, because its last run was interrupted",
                help="keep what it has learned with loop.read or loop.freeze, and start again with loop.reset()",
            )
        require_argument(inputs, "inputs", Mapping | None, "write inputs={population: array}")
        fed = {name: checked_input(name, values, self._machine.interface) for name, values in (inputs or {}).items()}
        for name, counts in fed.items():
            if len(counts) > 1 or counts.dtype.kind == "f":
                raise InputError(f"a loop feeds '{name}' whole numbers of spikes, for one trial")
        if steps is None and fed:
            steps = max(counts.shape[1] for counts in fed.values())
        if not isinstance(steps, int | np.integer) or not 1 <= steps <= MAX_STEPS - self.step:
            message = f"a loop runs for a whole number of steps, from 1, not {steps}"
            raise InputError(message, help="write loop.run(100)")
        steps = int(steps)

        window = {}
        if fed:
            stimulus = Stimulus(steps, 1, fed).lowered(self._machine.interface)
            window = stimulus.window(trial=0, start=0, stop=steps)
        try:
            with self._machine.emulating():
                seen = self._machine.session.advance(steps, window)
        except KeyboardInterrupt:
            self._was_interrupted = True
            raise
        first_step = self.step
        self.step += steps
        if self._build is None:
            require_convergence(self.present, self._machine.session)
        self._machine.require_no_overflow(first_step, window)
        return self._result(seen, first_step)

    def _result(self, seen: Observed, first_step: int) -> LoopResult:
        before = self._totals
        self._totals = self._spike_totals()
        counts = {name: total - before[name] for name, total in self._totals.items()}
        reported = {probe.name: probe for probe in lower_probes(self.present.probes, self._machine.interface.views)}
        spikes = {}
        traces = {}
        for probe in self.present.probes:
            if probe.variable == SPIKES:
                spikes[probe.neurons.population] = self._spikes(seen, probe)
            else:
                traces[probe.name] = self._trace(seen, probe, first_step, reported)
        return LoopResult(counts, spikes, traces)

    def read(self, name: str) -> Array:
        """A state of all neurons, as in "cells.v"; or of all synapses in a recording's order, as in "feed.weight".

        Segments give `synapses`, [cell, segment], and `source` and `permanence`, [cell, segment, slot].
        """
        owner, variable = _owner_and_variable(name)
        columns = self.present.columns
        if columns and owner in columns.dendrites:
            if variable not in SEGMENT_STATES:
                message = f"the segments of '{owner}' have no '{variable}'"
                raise InputError(message, help=suggest(variable, SEGMENT_STATES))
            return self._state(owner, variable).reshape(columns.shape_of(owner, variable))
        reader = self._reader(owner)
        if reader:
            return self._read_synapses(reader, variable)
        readout = self._readout(owner, variable)
        values = self._state(owner, readout.state)
        if variable in self._view(owner).readouts:
            return np.asarray(values * readout.scale + readout.offset)
        return values

    def write(self, name: str, values: Any) -> None:
        """Sets a state of a population, or the weights, delays or tags of a projection, with their unit."""
        owner, variable = _owner_and_variable(name)
        reader = self._reader(owner)
        if reader is None:
            self._write_neurons(owner, variable, values)
            return
        projection = reader.projection
        if variable not in projection.variables:
            message = f"the synapses of '{owner}' have no '{variable}'"
            raise InputError(message, help=suggest(variable, projection.variables))
        if projection.plasticity and variable != SECONDS_OF_DELAY:
            self._write_learned(reader, variable, values)
            return
        drawn = Synapses(*(column[reader.by_id] for column in reader.synapses))
        changed = with_synapses(self.present, projection, drawn, variable, values)
        if variable == SECONDS_OF_DELAY:
            self._machine.change(changed)
        else:
            self._machine.write_weights(changed, owner)

    def _write_learned(self, reader: SynapseReader, variable: str, values: Any) -> None:
        projection = reader.projection
        assert projection.plasticity
        state = projection.plasticity.rule.states[variable]
        if self._build or not state.type.is_float:
            help = "only an engine can, for weights and a rule's tags"
            raise InputError(f"'{projection.name}.{variable}' cannot be written", help=help)
        site = site_of(self.present, projection.name, reader.by_id.shape)
        canonical = np.empty(len(reader.by_id))
        canonical[reader.by_id] = site.per_neuron(variable, values, Unit.parse(state.unit))
        self._machine.session.write(projection.name, variable, canonical)

    def _write_neurons(self, owner: str, variable: str, values: Any) -> None:
        self._readout(owner, variable)
        population = self.present[owner]
        declared = population.model.states[variable]
        site = site_of(self.present, owner, population.shape)
        given = site.per_neuron(variable, values, Unit.parse(declared.unit), type=declared.type)
        replicas = replicas_of(self.present, owner) if self._build else []
        for name in (owner, *replicas):
            self._store(name, variable, given)

    def _store(self, owner: str, variable: str, given: Array) -> None:
        readout = self._view(owner).readouts.get(variable) or Readout(variable)
        held = self._state(owner, readout.state)
        if variable in self._view(owner).readouts:  # the chip keeps it on another scale
            given = (given - readout.offset) / readout.scale
            if held.dtype.kind != "f":
                chip_type = self._machine.lowered.network[owner].model.states[readout.state].type
                given = checks.numbers(f"{owner}.{variable}", np.rint(given), type=chip_type)
        self._machine.session.write(owner, readout.state, np.broadcast_to(given, held.shape).astype(held.dtype))

    def set(self, name: str, /, **values: Any) -> None:
        """Changes parameters of a population, a current or a projection's rule: `loop.set("noise", rate=5 * Hz)`."""
        require_argument(name, "name", str, 'name the part, as in loop.set("cells", ...)')
        if values:
            changed = with_parameters(self.present, name, values, spare=self._build is None)
            self._machine.set(changed, name, values.keys())

    def inject(
        self, current: CurrentSpec, population: str, index: Any = None, *, name: str, parameter: str = DEFAULT_PARAMETER
    ) -> None:
        """Adds a current into a population, or into the neurons of it that `index` chooses."""
        require_argument(population, "population", str, 'name it, as in loop.inject(current, "cells", ...)')
        require_argument(name, "name", str, 'write name="pulse"')
        network = self.present
        neurons = select(network, population, index)
        made = make_current(current, neurons, parameter, name, network.dt, network.seed, None)
        injections = [Injection(one, is_named=True) for one in (*network.currents, made)]
        self._machine.change(replace(network, currents=named_currents(injections, network)))

    def record(self, name: str, index: Any = None, *, every: Any = None, formula: Any = None) -> None:
        """From now on records "cells.spikes" or a state such as "cells.v", of the neurons that `index` chooses.

        With a `formula`, as `Builder.record_formula` takes it, the name's second part is new.
        """
        network = self.present
        population, variable = _owner_and_variable(name)
        neurons = select(network, population, index)
        interval = 1 if every is None else whole_steps("every", every, network.dt)
        if formula is None:
            probe = state_probe(neurons, variable, interval, None)
        else:
            probe = formula_probe(neurons, variable, formula, interval, network.dt, None)
        others = [other for other in network.probes if other.name != name]
        self._machine.change(replace(network, probes=(*others, *merged([probe]))))

    def stop_recording(self, name: str) -> None:
        probes = {probe.name: probe for probe in self.present.probes}
        if name not in probes:
            raise InputError(f"'{name}' is not being recorded", help=suggest(name, probes))
        del probes[name]
        self._machine.change(replace(self.present, probes=tuple(probes.values())))

    def change(self, network: Network) -> None:
        """Goes on with another version of the model, which may have new populations, projections and currents.

        What has the same name in both keeps its state, what it has learned and its spikes in flight.
        """
        require_kind(network, "change", Network)
        require_continuation(self.present, network)
        self._machine.change(network)
        self._totals = self._spike_totals()
        self.network = network

    def learn(self, enabled: bool, *projections: str) -> None:
        """Switches learning on or off, in the named projections or in all."""
        require_argument(enabled, "enabled", int | np.integer | np.bool_, 'write loop.learn(False, "feed")')
        learners = list(self.present.plastic)
        if self.present.columns:
            learners += self.present.columns.dendrites
        for name in projections:
            if name not in learners:
                raise InputError(f"no projection '{name}' has a rule", help=suggest(name, learners))
        for name in projections or learners:
            projection = self.present.plastic.get(name)
            # What such a rule delivers comes from its handler, which must therefore go on.
            is_short_term = bool(projection and projection.plasticity and projection.plasticity.rule.is_short_term)
            self._machine.learn(name, bool(enabled) or is_short_term)

    def clear(self) -> None:
        """Returns neurons and traces to their initial state and drops spikes in flight. What was learned stays."""
        self._machine.session.clear()
        self._machine.forget_overflows()

    def reset(self, trial: int = 0) -> None:
        """Starts a trial from step 0 and from the initial weights. Every change to the model stays."""
        self._machine.session.reset(checks.whole("trial", trial, checks.Range(0, MAX_STEPS)))
        self._machine.forget_overflows()
        self.step = 0
        self._was_interrupted = False
        self._totals = self._spike_totals()

    def freeze(self) -> Network:
        """The model as a static network, with the weights, delays and sources that it has learned so far."""
        return frozen(replace(self.network, projections=self.present.projections), self.read)

    def _view(self, name: str) -> View:
        return self._machine.interface.views.get(name) or _UNCHANGED

    def _spike_totals(self) -> dict[str, Array]:
        return {name: self._machine.session.spike_counts(name) for name in self.present.by_name}

    def _spikes(self, seen: Observed, probe: Probe) -> Array:
        name = probe.neurons.population
        rows = seen.spikes[name]
        if len(probe.neurons) < self.present[name].size:
            rows = rows[np.isin(rows[:, 1], probe.neurons.array)]
        lag = self._view(name).lag
        if lag:
            rows = rows[rows[:, 0] >= lag] - (lag, 0)
        return rows

    def _trace(self, seen: Observed, probe: Probe, first_step: int, reported: Mapping[str, Probe]) -> Array:
        population = probe.neurons.population
        view = self._view(population)

        def trace_of(state: str) -> Array:
            readout = view.readouts.get(state)
            name = f"{population}.{readout.state if readout else state}"
            return trace_as_written(seen.traces[name], reported[name].neurons.array, probe, readout)

        return sampled(probe, first_step - view.lag, trace_of)

    def _reader(self, name: str) -> SynapseReader | None:
        """Of the projection with this name, unless a population has it."""
        projection = next((projection for projection in self.present.projections if projection.name == name), None)
        if projection is None or name in self.present.by_name:
            return None
        view = self._view(name)
        known_view, reader = self._readers.get(name, (None, None))
        if reader is None or reader.projection is not projection or known_view is not view:
            reader = SynapseReader(projection, self.present.dt, view)
            self._readers[name] = view, reader
        return reader

    def _readout(self, population: str, state: str) -> Readout:
        if population not in self.present.by_name:
            known = [*self.present.by_name, *(projection.name for projection in self.present.projections)]
            raise InputError(f"there is no population or projection '{population}'", help=suggest(population, known))
        states = self.present[population].model.states
        if state not in states:
            raise InputError(f"'{population}' has no state '{state}'", help=suggest(state, states))
        return self._view(population).readouts.get(state) or Readout(state)

    def _state(self, owner: str, state: str) -> Array:
        try:
            return self._machine.session.read(owner, state)
        except KeyError:
            raise InputError(f"the chip does not keep '{owner}.{state}'", help="record it, and compile again") from None

    def _read_synapses(self, reader: SynapseReader, variable: str) -> Array:
        projection = reader.projection
        if variable in ("pre", "post"):
            return np.asarray(getattr(reader.synapses, variable)[reader.by_id], np.int64)
        known = {"pre", "post", *projection.variables}
        if variable not in known:
            raise InputError(f"the synapses of '{projection.name}' have no '{variable}'", help=suggest(variable, known))
        if self._build and not is_reported(projection, variable, self._machine.lowered):
            raise InputError(f"{self._build.target} cannot report '{projection.name}.{variable}'")
        return reader.read(variable, lambda state: self._state(projection.name, state))


def _owner_and_variable(name: str) -> tuple[str, str]:
    help = 'name a population or a projection, and its variable, as in "cells.v"'
    require_argument(name, "name", str, help)
    owner, dot, variable = name.rpartition(".")
    if not dot:
        raise InputError(f"'{name}' names no variable", help=help)
    return owner, variable


def freeze(network: Network, recording: Recording | Mapping[str, Array], trial: int = -1) -> Network:
    """The model as a static network, with the weights, delays and sources that it had learned at the end of a trial."""
    require_kind(network, "freeze", Network)
    require_argument(recording, "recording", Mapping, "give what axonc.run returned, or numpy.load of its file")
    for projection in network.plastic.values():
        _require_same_synapses(SynapseReader(projection, network.dt), recording)

    def learned(name: str) -> Array:
        if name not in recording:
            raise InputError(f"the recording has no '{name}'", help=f"add `record {name}` to the model")
        by_trial = recording[name]
        trials = checks.Range(-len(by_trial), len(by_trial) - 1)
        return np.asarray(by_trial[checks.whole("trial", trial, trials)])

    return frozen(network, learned)


def _require_same_synapses(reader: SynapseReader, recording: Mapping[str, Array]) -> None:
    name = reader.projection.name
    for end in ("pre", "post"):
        recorded = recording.get(f"{name}.{end}")
        if recorded is not None and not np.array_equal(recorded, getattr(reader.synapses, end)[reader.by_id]):
            raise InputError(
                f"'{name}' has other synapses in the recording than in this model",
                help="load the model with the seed and the params of the run that was recorded",
            )
