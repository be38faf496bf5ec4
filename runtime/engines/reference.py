"""The reference interpreter: what a network means, in plain NumPy.

Weights that arrive at one neuron in one step are summed in this order: by the step of the spike, the source
population (as scheduled), the source neuron, the projection's name, and the synapse. Plastic projections deliver at
the start of the step of arrival, in the order of their names: each axon's first spike by the step of the spike and the
source neuron, then each one's second, and so on.
"""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import replace

import numpy as np

from axonc.compiler.ir.mirrors import is_mirror, owner_of
from axonc.compiler.ir.model import STEP, TRIAL, Model
from axonc.compiler.ir.network import SPIKES, Network, Probe
from axonc.compiler.ir.schedule import stages
from axonc.compiler.ir.types import Array
from axonc.runtime.engines.prepare import spelled_out
from axonc.runtime.engines.reference_fanouts import Fanout, fanouts_onto
from axonc.runtime.engines.reference_neurons import ReferenceNeurons, Spikes
from axonc.runtime.engines.reference_plastic import Events, ReferencePlastic
from axonc.runtime.engines.reference_sliding import sliding_kernels
from axonc.runtime.needs import require_network
from axonc.runtime.session import Observed, Session
from axonc.runtime.snapshot import Snapshot, due_in, refill


class ReferenceSession(Session):
    def __init__(self, network: Network, probes: Sequence[Probe]) -> None:
        network = spelled_out(network)
        require_network(network, native=False)
        self._network = network
        self._probes = probes
        self._clock = {time.value: np.zeros((), time.type.dtype) for time in (STEP, TRIAL)}
        order = [name for stage in stages(network) for name in stage]
        self._neurons = {name: ReferenceNeurons(network[name], network.dt, self._clock) for name in order}
        self._mirrors = set(filter(is_mirror, order))
        self._sliding = sliding_kernels(network)
        self._undrawn = {kernel.projection for kernels in self._sliding.values() for kernel in kernels}
        self._fanouts: dict[str, list[Fanout]] = {name: [] for name in order}  # by source
        for target, incoming in network.incoming.items():
            static = [each for each in incoming if not each.plasticity and each not in self._undrawn]
            for fanout in fanouts_onto(network, target, static):
                self._fanouts[fanout.source].append(fanout)
        self._plastic = {name: ReferencePlastic(network, projection) for name, projection in network.plastic.items()}
        self.reset(0)

    def reset(self, trial: int) -> None:
        self._trial = trial
        self._clock[TRIAL.value][...] = trial
        self._step = 0
        self._counts = {name: np.zeros(self._network[name].size, np.int64) for name in self._neurons}
        for plastic in self._plastic.values():
            plastic.reset(trial)
        self.clear()

    def clear(self) -> None:
        for neurons in self._neurons.values():
            neurons.clear()
        for plastic in self._plastic.values():
            plastic.clear()
        # Each input channel has a ring buffer of the weights that are due: [step modulo its length, neuron].
        self._rings: dict[tuple[str, str], Array] = {}
        longest = self._longest_delays()
        for population in self._network.populations:
            for channel in population.model.channels:
                key = population.name, channel.value
                self._rings[key] = np.zeros((longest[key] + 1, population.size), channel.type.dtype)

    def _longest_delays(self) -> dict[tuple[str, str], int]:
        """The most steps that a weight waits at each input channel."""
        longest: dict[tuple[str, str], int] = defaultdict(int)
        for plastic in self._plastic.values():
            for key in self._network.channels_of(plastic.projection):
                longest[key] = max(longest[key], plastic.axons.longest_dendritic_delay)
        for fanouts in self._fanouts.values():
            for fanout in fanouts:
                key = fanout.target, fanout.channel
                longest[key] = max(longest[key], int(fanout.delay.max()))
        for projection in self._undrawn:
            for key in self._network.channels_of(projection):
                longest[key] = max(longest[key], projection.delay.value)
        return longest

    def advance(self, steps: int, inputs: Mapping[str, Array]) -> Observed:
        spikes: dict[str, dict[int, Spikes]] = {}  # by population and step
        traces = {}
        traced = []
        for probe in self._probes:
            if probe.variable == SPIKES:
                spikes[probe.neurons.population] = {}
            else:
                state = self._state(probe.neurons.population, probe.variable)
                traces[probe.name] = np.empty((steps, len(probe.neurons)), state.dtype)
                traced.append((traces[probe.name], state, probe.neurons.array))

        with np.errstate(all="ignore"):
            for row in range(steps):
                fired = self._run_step({name: fed[row] for name, fed in inputs.items()})
                for name, sent in fired.items():
                    if name in spikes:
                        spikes[name][self._step] = sent
                for trace, state, neurons in traced:
                    trace[row] = state[neurons]
                self._step += 1
        return Observed({name: _spike_rows(by_step) for name, by_step in spikes.items()}, traces)

    def _run_step(self, inputs: Mapping[str, Array]) -> dict[str, Spikes]:
        """Returns the spikes of each population that fired."""
        self._clock[STEP.value][...] = self._step
        for plastic in self._plastic.values():
            rings = [self._rings[key] for key in self._network.channels_of(plastic.projection)]
            self._show_targets(plastic)
            plastic.arrive(self._step, rings)

        fired = {}
        for name in self._neurons:
            sent = self._update(name, inputs.get(name, 0))
            if sent is None:
                continue
            fired[name] = sent
            np.add.at(self._counts[name], sent.neurons, 1 if sent.counts is None else sent.counts.astype(np.int64))
            for fanout in self._fanouts[name]:
                fanout.deliver(sent, self._rings[fanout.target, fanout.channel], self._step)
            for kernel in self._sliding[name]:
                kernel.deliver(sent, self._rings, self._step)

        if self._plastic:
            events = {name: _events(sent) for name, sent in fired.items()}
            for plastic in self._plastic.values():
                self._show_targets(plastic)
                plastic.finish(self._step, events)
        return fired

    def _show_targets(self, plastic: ReferencePlastic) -> None:
        """Gives a rule the present values of the target's states that it reads."""
        assert plastic.projection.plasticity
        onto = plastic.axons.onto
        for state in plastic.projection.plasticity.rule.target_states:
            plastic.states[state] = self._state(plastic.projection.post.population, state)[onto.start : onto.stop]

    def _update(self, name: str, fed: Array | int) -> Spikes | None:
        """Advances one population, and returns its spikes if it has any."""
        neurons = self._neurons[name]
        if name in self._mirrors:
            for state, values in neurons.states.items():
                values[:] = self._state(owner_of(name), state)
        schedule = neurons.population.schedule
        if schedule is not None:
            first, stop = np.searchsorted(schedule[:, 0], [self._step, self._step + 1])
            fed = np.bincount(schedule[first:stop, 1], minlength=neurons.population.size)
        if neurons.fed is not None:
            neurons.fed[:] = fed
        for channel, arrived in neurons.channels.items():
            ring = self._rings[name, channel]
            due = ring[self._step % len(ring)]
            arrived[:] = due
            due.fill(0)
        return neurons.step()

    def _state(self, population: str, state: str) -> Array:
        return self._neurons[population].states[state]

    def read(self, population: str, state: str) -> Array:
        if plastic := self._plastic.get(population):
            return plastic.states[state].copy()
        return self._state(population, state).copy()

    def write(self, population: str, state: str, values: Array) -> None:
        if plastic := self._plastic.get(population):
            plastic.states[state][:] = values
            plastic.rewire()
        else:
            self._state(population, state)[:] = values

    def set_learning(self, projection: str, enabled: bool) -> None:
        self._plastic[projection].learning = enabled

    def tune(self, name: str, values: Mapping[str, Array], model: Model | None = None) -> None:
        if plastic := self._plastic.get(name):
            plastic.tune(values)
            return
        neurons = self._neurons[name]
        neurons.tune(neurons.population.tuned(values, model))

    def reschedule(self, name: str, schedule: Array) -> None:
        neurons = self._neurons[name]
        neurons.population = replace(neurons.population, schedule=schedule)

    def snapshot(self) -> Snapshot:
        states = {}
        for name, neurons in self._neurons.items():
            states[name] = {state: values.copy() for state, values in neurons.states.items()}
        counts = {name: self.spike_counts(name) for name in self._counts}
        due = {key: due_in(ring, self._step) for key, ring in self._rings.items()}
        plastic = {name: [state.snapshot(self._step)] for name, state in self._plastic.items()}
        return Snapshot(self._trial, self._step, states, counts, due, plastic)

    def resume(self, snapshot: Snapshot) -> None:
        self.reset(snapshot.trial)
        self._step = snapshot.step
        for name in self._neurons.keys() & snapshot.states.keys():
            self._counts[name][:] = snapshot.counts[name]
            for state in self._neurons[name].states.keys() & snapshot.states[name].keys():
                self.write(name, state, snapshot.states[name][state])
        for key in self._rings.keys() & snapshot.due.keys():
            due = snapshot.due[key]
            if len(due) > len(self._rings[key]):  # the delays have become shorter
                self._rings[key] = np.zeros_like(due)
            refill(self._rings[key], due, self._step)
        for name in self._plastic.keys() & snapshot.plastic.keys():
            self._plastic[name].resume(snapshot.plastic[name], self._step)

    def spike_counts(self, population: str) -> Array:
        return self._counts[population].copy()


def _events(sent: Spikes) -> Events:
    repeats = sent.counts if sent.payloads is None else None
    return Events(sent.neurons, repeats=sent.or_ones(repeats), values=sent.or_ones(sent.payloads))


def _spike_rows(by_step: Mapping[int, Spikes]) -> Array:
    """A row of [step, neuron] for each spike."""
    if not by_step:
        return np.zeros((0, 2), np.int64)
    sent = list(by_step.values())
    steps = np.repeat(list(by_step), [len(spikes.neurons) for spikes in sent])
    rows = np.column_stack([steps, np.concatenate([spikes.neurons for spikes in sent])])
    counts = [spikes.counts for spikes in sent if spikes.counts is not None]
    return rows.repeat(np.concatenate(counts), axis=0) if counts else rows
