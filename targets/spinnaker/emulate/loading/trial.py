"""Runs one trial on a machine.

The cores run some steps at a time, and pause in between, so that the host can empty their recordings and refill the
buffers of spikes. A pause changes no result.
"""

from collections import Counter
from collections.abc import Mapping
from itertools import pairwise

import numpy as np

from axonc.compiler import progress
from axonc.compiler.diagnostics import InputError
from axonc.compiler.ir.network import SPIKES, Network, Neurons, Population, Probe
from axonc.compiler.ir.types import Array
from axonc.runtime.engines.start import start_engine
from axonc.runtime.recording.trials import MODEL_COUNTS, History, Watch, probed_spikes
from axonc.runtime.spool import Spool
from axonc.runtime.stimulus import Stimulus
from axonc.targets.spinnaker.emulate.image import Image
from axonc.targets.spinnaker.emulate.loading.currents import currents_by_population
from axonc.targets.spinnaker.emulate.loading.host import Host, State
from axonc.targets.spinnaker.emulate.loading.loader import LoadedCore, load, require_state
from axonc.targets.spinnaker.emulate.loading.results import (
    LEARNING_LAG,
    NeuronReader,
    RewiringLog,
    learned_states,
    modulator_spikes,
)
from axonc.targets.spinnaker.format import rewiring_region, source_regions
from axonc.targets.spinnaker.format.binaries import (
    CHANNEL_HEADER,
    POISSON,
    SPIKE_ARRAY,
    SYSTEM,
    NeuronCore,
    PoissonCore,
    SpikeArrayCore,
    kind_of,
)
from axonc.targets.spinnaker.format.current_regions import NO_CURRENTS
from axonc.targets.spinnaker.format.layouts import WORD
from axonc.targets.spinnaker.format.regions import Content, CoreData

_MOST_RECORDED_BYTES = 256 << 20  # on the whole machine, between two pauses
_SHARE_OF_FREE_SDRAM = 0.5  # that recordings may take
_STAGES_PER_LOG = 100  # a core logs a few lines at every pause, and crashes when its chip has no room for them


def sampled_after(history: History, steps: int) -> range:
    """The numbers of steps after which a sample is due."""
    return range(history.steps_to_sample(0), steps + 1, history.interval)


class Trial:
    """`run` fills in `rows`, `counts` and `finals`, and leaves the cores paused."""

    def __init__(self, image: Image, watch: Watch, stimulus: Stimulus, number: int) -> None:
        self._image = image
        self._watch = watch
        self._steps = stimulus.steps
        self._number = number
        self._cores_of = {name: image.cores_of(at).tolist() for name, at in image.number.items()}
        self.readers = {
            core: NeuronReader(image, core)
            for name, cores in self._cores_of.items()
            if "standard" in image.settings[image.number[name]]
            for core in cores
        }
        self._played: dict[int, Array] = {}  # by spike array core: rows of (step, neuron of the core)
        for source in image.sources:
            self._played |= self._spikes_to_play(source, stimulus)
        self.counts = {
            name: np.zeros(size, np.int64) for name, size in zip(image.number, np.diff(image.first_neuron), strict=True)
        }
        self.counts |= {name: np.zeros_like(self.counts[target]) for name, target in image.modulators.items()}
        self._samples = {history: set(sampled_after(history, stimulus.steps)) for history in watch.histories}
        pauses = self._pauses()
        self._currents = currents_by_population(image, number)  # those that the host sets
        if len(pauses) == 2 and all(currents.are_in_regions for currents in self._currents):
            self._currents = []
        for currents in self._currents:
            pauses |= currents.changes(self._steps)
            currents.move_to(0)
        self._stages = [range(start, stop) for start, stop in pairwise(sorted(pauses))]
        self.cores: list[LoadedCore] = []
        self.rows = {key: Spool() for key in watch.spooled}
        self._dopamine = {name: image.dopamine_synapses(name) for name in image.modulators}
        # By core that rewires: what it recorded in each stage.
        self._rewirings: dict[int, list[Array]] = {
            core: [] for core in self.readers if any(rule.rewires for rule in image.row_rules(core))
        }
        self._model_steps = stimulus.model_steps
        self.finals: dict[tuple[str, str], Array] = {
            (name, MODEL_COUNTS): np.zeros_like(self.counts[name])
            for name in watch.counted
            if name in self._model_steps
        }

    def _spikes_to_play(self, source: Population, stimulus: Stimulus) -> dict[int, Array]:
        """A list is in the build. The host supplies an input, and draws a source that the Poisson binary cannot."""
        image = self._image
        cores = self._cores_of[source.name]
        if image.binaries[cores[0]] != SPIKE_ARRAY:
            return {}
        if source.model.is_spike_list:
            return {core: image.listed_spikes(core) for core in cores}
        probe = Probe(Neurons(source.name, range(source.size)))
        inputs = {
            name: fed for name, fed in stimulus.window(self._number, 0, self._steps).items() if name == source.name
        }
        with start_engine("reference", Network(image.dt, (source,), ()), [probe], threads=1) as session:
            session.reset(self._number)
            spikes = session.advance(self._steps, inputs).spikes[source.name]
        neuron = image.places_of(image.number[source.name])[spikes[:, 1]]
        order = np.lexsort((neuron, spikes[:, 0]))
        neuron = neuron[order]
        spikes = np.column_stack([spikes[order, 0], neuron])
        return {
            core: spikes[(neuron >= image.start[core]) & (neuron < image.stop[core])] - (0, image.start[core])
            for core in cores
        }

    def _pauses(self) -> set[int]:
        """The steps before which the host must read or write, with the two ends of the run."""
        traced = [probe for probe in self._watch.probes if probe.variable != SPIKES]
        unrecorded = [probe for probe in traced if not self._is_recorded(probe)]
        for probe in unrecorded:
            if not self.readers[self._cores_of[probe.neurons.population][0]].is_stored(probe.variable):
                message = f"the vendor's binary has no way to give the state {probe.name}"
                raise InputError(message, probe.span, help="compile the model without recording it")
        length = 1 if unrecorded else self._longest_stage()
        pauses = {*range(0, self._steps, length), self._steps}
        if self._plastic_finals:
            pauses.add(self._steps - LEARNING_LAG)
        for samples in self._samples.values():
            pauses.update(steps - LEARNING_LAG for steps in samples)
        return pauses

    @property
    def _plastic_finals(self) -> list[tuple[str, str]]:
        return [(name, state) for name, state in self._watch.finals if name not in self.counts]

    def _is_recorded(self, probe: Probe) -> bool:
        """If the binary cannot record a state, it is read from the paused cores after every step."""
        return any(probe.variable in self.readers[core].recorded for core in self._cores_of[probe.neurons.population])

    def _longest_stage(self) -> int:
        image = self._image
        step_bytes: Counter[tuple[int, int]] = Counter()
        for core, binary in enumerate(image.binaries):
            for channels in kind_of(binary).channels if binary else ():
                step_bytes[image.place(core)[:2]] += int(image.regions(core)[channels].words[1:].sum())
        room = _SHARE_OF_FREE_SDRAM * (image.machine.sdram - image.sdram_used)
        limits = [room[chip] / size for chip, size in step_bytes.items()]
        return max(1, int(min([*limits, _MOST_RECORDED_BYTES / max(step_bytes.total(), 1)])))

    def _played_in(self, core: int, stage: range) -> Array:
        spikes = self._played[core]
        first, stop = spikes[:, 0].searchsorted([stage.start, stage.stop])
        return spikes[first:stop]

    def _buffer(self, core: int, stage: range) -> Array:
        return source_regions.spike_buffer(int(self._image.key[core]), self._played_in(core, stage))

    def _data_of(self, core: int) -> CoreData:
        """A core's regions, with what depends on the run: the room for records, the seed and the spikes to play."""
        binary = self._image.binaries[core]
        assert binary
        data = self._image.all_regions(core)
        for channels in kind_of(binary).channels:
            words = data[channels].words.copy()
            words[1::CHANNEL_HEADER] *= max(map(len, self._stages))
            data[channels] = Content(words)
        for currents in self._currents:
            if core in currents.cores:
                data[NeuronCore.CURRENTS] = NO_CURRENTS
                data[NeuronCore.NEURONS] = Content(currents.applied(core, data[NeuronCore.NEURONS].words))
        if binary == POISSON and self._number:
            data[PoissonCore.SETTINGS] = source_regions.reseeded(data[PoissonCore.SETTINGS], self._number)
        if core in self._rewirings:
            data[NeuronCore.REWIRING] = self._rewiring_region(core)
        if binary == SPIKE_ARRAY:
            room = max(len(self._buffer(core, stage)) for stage in self._stages)
            data[SpikeArrayCore.SPIKES] = Content(np.zeros(0, WORD), room)
            data[SpikeArrayCore.SETTINGS] = source_regions.with_buffer_size(data[SpikeArrayCore.SETTINGS], room)
        return data

    def _rewiring_region(self, core: int) -> Content:
        region = self._image.regions(core)[NeuronCore.REWIRING]
        return rewiring_region.reseeded(region, self._number) if self._number else region

    @property
    def rewiring_logs(self) -> list[RewiringLog]:
        return [
            RewiringLog(self._number, core, self._rewiring_region(core).words, np.concatenate(changes))
            for core, changes in self._rewirings.items()
        ]

    def run(self, host: Host, advance: progress.Advance) -> None:
        self.cores = load(host, self._image, self._data_of)
        step_seconds = 1e-6 * int(self._image.regions(0)[SYSTEM].words[1])
        for history in self._samples:  # this gives the shape, even if the run is too short for a sample
            self.rows[history].extend([self._learned(history.projection)[history.state][None][:0]])
        for number, stage in enumerate(self._stages, 1):
            self._read_weights(stage.start + LEARNING_LAG)
            self._write_inputs(stage)
            for core in self.cores:
                if number % _STAGES_PER_LOG == 0:
                    core.clear_log()
                core.prepare(stage)
            host.run(len(stage), step_seconds, advance)
            require_state(self._image, self.cores, State.FINISHED, f"between steps {stage.start} and {stage.stop}")
            spikes = {name: self._read_population(name, stage) for name in self._cores_of}
            spikes |= {name: modulator_spikes(self._image, own, spikes) for name, own in self._dopamine.items()}
            for name, own in spikes.items():
                self._keep_spikes(name, own)
            for number, changes in self._rewirings.items():
                changes.append(self.cores[number].rewirings())

    def _write_inputs(self, stage: range) -> None:
        for core in self._played:
            self.cores[core].write(SpikeArrayCore.SPIKES, self._buffer(core, stage))
        for currents in self._currents:
            if currents.move_to(stage.start):
                for core in currents.cores:
                    loaded = self.cores[core]
                    loaded.write(NeuronCore.NEURONS, currents.applied(core, loaded.read(NeuronCore.NEURONS)))

    def _read_weights(self, steps: int) -> None:
        """Keeps what is wanted of the weights that the lowered network has after so many steps."""
        for history, samples in self._samples.items():
            if steps in samples:
                self.rows[history].extend([self._learned(history.projection)[history.state][None]])
        if steps == self._steps:
            learned = {name: self._learned(name) for name in dict(self._plastic_finals)}
            self.finals |= {(name, state): learned[name][state] for name, state in self._plastic_finals}

    def _learned(self, projection: str) -> dict[str, Array]:
        for target, rules in self._image.rules.items():
            for number, rule in enumerate(rules):
                if rule["name"] == projection:
                    cores = {core: self.cores[core] for core in self._cores_of[target]}
                    return learned_states(self._image, cores, number)
        raise KeyError(projection)

    def _read_population(self, name: str, stage: range) -> Array:
        """Keeps its states, and returns its spikes."""
        cores = self._cores_of[name]
        probes = [probe for probe in self._watch.probes if probe.neurons.population == name]
        if cores[0] in self.readers:
            records = {core: self.cores[core].records() for core in cores}
            spikes = np.concatenate([self.readers[core].spikes(records[core]) for core in cores])
            self._read_states(name, [probe for probe in probes if probe.variable != SPIKES], records, stage)
        else:
            spikes = np.concatenate([self._source_spikes(core, stage) for core in cores])
        spikes[:, 1] = self._image.neurons_at(self._image.number[name], spikes[:, 1])
        return spikes[np.lexsort((spikes[:, 1], spikes[:, 0]))]

    def _keep_spikes(self, name: str, spikes: Array) -> None:
        self.counts[name] += np.bincount(spikes[:, 1], minlength=len(self.counts[name]))
        if (name, MODEL_COUNTS) in self.finals:
            steps = self._model_steps[name]
            first, stop = spikes[:, 0].searchsorted([steps.start, steps.stop])
            self.finals[name, MODEL_COUNTS] += np.bincount(spikes[first:stop, 1], minlength=len(self.counts[name]))
        rows = np.column_stack([np.full(len(spikes), self._number), spikes])
        for probe in self._watch.probes:
            if probe.variable == SPIKES and probe.neurons.population == name:
                self.rows[probe.name].extend([probed_spikes(rows, probe)])

    def _source_spikes(self, core: int, stage: range) -> Array:
        if core in self._played:
            spikes = self._played_in(core, stage)
        else:
            [records] = self.cores[core].records()
            spikes = source_regions.poisson_spikes(records, int(self._image.lines[core]))
        return np.asarray(spikes + np.array([0, self._image.start[core]]))

    def _read_states(self, name: str, probes: list[Probe], records: Mapping[int, list[Array]], stage: range) -> None:
        finals = [state for population, state in self._watch.finals if population == name and stage.stop == self._steps]
        if not probes and not finals:
            return
        readers = {core: self.readers[core] for core in records}
        stored = {core: reader.stored(self.cores[core]) for core, reader in readers.items()}

        places = self._image.places_of(self._image.number[name])

        def of_all(state: str) -> Array:
            return np.asarray(np.concatenate([values[state] for values in stored.values()])[places])

        self.finals |= {(name, state): of_all(state) for state in finals}
        for probe in probes:
            state = probe.variable
            if not self._is_recorded(probe):
                self.rows[probe.name].extend([of_all(state)[None, probe.neurons.array]])
                continue
            recording = {core: reader for core, reader in readers.items() if state in reader.recorded}
            neurons = np.concatenate([reader.start + reader.recorded[state] for reader in recording.values()])
            trace = np.hstack([reader.trace(state, records[core], stored[core]) for core, reader in recording.items()])
            self.rows[probe.name].extend([trace[:, neurons.searchsorted(places[probe.neurons.array])]])
