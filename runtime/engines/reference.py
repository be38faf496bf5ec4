"""The reference interpreter: what a network means, in plain NumPy.

Weights that arrive at one neuron in one step are summed in this order: by the step of the spike, the source
population (as scheduled), the source neuron, the projection's name, and the synapse. Plastic projections deliver at
the start of the step of arrival, in the order of their names: each axon's first spike by the step of the spike and the
source neuron, then each one's second, and so on.
"""

from collections import defaultdict
from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from axonc.compiler.arrays import compact, ranges, stable_order, starts
from axonc.compiler.ir.evaluate import NumpyProgram, program
from axonc.compiler.ir.mirrors import is_mirror, owner_of
from axonc.compiler.ir.model import FED, STEP, TRIAL, Model
from axonc.compiler.ir.network import SPIKES, Network, Population, Probe, Projection
from axonc.compiler.ir.schedule import stages
from axonc.compiler.ir.types import Array
from axonc.compiler.transforms.kernel import Kernel, kernel_of
from axonc.runtime.engines.prepare import spelled_out
from axonc.runtime.engines.reference_plastic import Events, ReferencePlastic
from axonc.runtime.engines.reference_sliding import SlidingKernel, sliding_kernels
from axonc.runtime.needs import require_network
from axonc.runtime.session import Observed, Session
from axonc.runtime.snapshot import Snapshot, due_in, refill


class _Fanout(NamedTuple):
    """The synapses from one population to one input channel of another, sorted by source neuron."""

    target: str
    channel: str
    first: Array  # where each source neuron's synapses begin
    post: Array
    weight: Array
    delay: Array  # 0-d if all are alike
    takes_maximum: bool  # whether the channel keeps the largest value, in place of the sum


class _Spikes(NamedTuple):
    """What one population sends in one step."""

    neurons: Array  # those that spiked
    counts: Array  # how often each did
    factors: Array  # what multiplies the weights: the count, or the payload of a graded spike

    def events(self, graded: bool) -> Events:
        ones = np.ones(len(self.neurons), np.int32)
        if graded:
            return Events(self.neurons, repeats=ones, values=self.factors)
        return Events(self.neurons, repeats=self.counts, values=ones)


class ReferenceSession(Session):
    def __init__(self, network: Network, probes: Sequence[Probe]) -> None:
        network = spelled_out(network)
        require_network(network, native=False)
        self._network = network
        self._probes = probes
        self._order = [network[name] for stage in stages(network) for name in stage]
        self._kernels: dict[str, Kernel] = {}
        self._initial: dict[str, dict[str, Array]] = {}
        for population in self._order:
            self._kernels[population.name], self._initial[population.name] = kernel_of(population, network.dt)
        self._programs = {kernel: NumpyProgram(kernel.results) for kernel in set(self._kernels.values())}
        self._sliding = sliding_kernels(network)
        self._undrawn = {kernel.projection for kernels in self._sliding.values() for kernel in kernels}
        self._fanouts = _fanouts(network, self._undrawn)
        self._plastic = {name: ReferencePlastic(network, projection) for name, projection in network.plastic.items()}
        self._tuned = dict(network.by_name)
        self.reset(0)

    def reset(self, trial: int) -> None:
        self._trial = trial
        self._step = 0
        self._counts = {population.name: np.zeros(population.size, np.int64) for population in self._order}
        for plastic in self._plastic.values():
            plastic.reset(trial)
        self.clear()

    def clear(self) -> None:
        self._values = {name: dict(values) for name, values in self._initial.items()}
        for plastic in self._plastic.values():
            plastic.clear()
        # Each input channel has a ring buffer of the weights that are due: [step modulo its length, neuron].
        self._rings: dict[tuple[str, str], Array] = {}
        longest = self._longest_delays()
        for population in self._order:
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
        spikes: dict[str, dict[int, _Spikes]] = {}  # by population and step
        traces = {}
        traced = []
        for probe in self._probes:
            if probe.variable == SPIKES:
                spikes[probe.neurons.population] = {}
            else:
                dtype = self._state(probe.neurons.population, probe.variable).dtype
                traces[probe.name] = np.empty((steps, len(probe.neurons)), dtype)
                traced.append((probe, probe.neurons.array))

        with np.errstate(all="ignore"):
            for row in range(steps):
                fired = self._run_step({name: fed[row] for name, fed in inputs.items()})
                for name, sent in fired.items():
                    if name in spikes:
                        spikes[name][self._step] = sent
                for probe, neurons in traced:
                    traces[probe.name][row] = self._state(probe.neurons.population, probe.variable)[neurons]
                self._step += 1
        return Observed({name: _spike_rows(by_step) for name, by_step in spikes.items()}, traces)

    def _run_step(self, inputs: Mapping[str, Array]) -> dict[str, _Spikes]:
        """Returns the spikes of each population that fired."""
        for plastic in self._plastic.values():
            rings = [self._rings[key] for key in self._network.channels_of(plastic.projection)]
            self._show_targets(plastic)
            plastic.arrive(self._step, rings)

        fired = {}
        for population in self._order:
            sent = self._update(population, inputs.get(population.name, 0))
            if sent is None:
                continue
            fired[population.name] = sent
            self._counts[population.name][sent.neurons] += sent.counts
            for fanout in self._fanouts[population.name]:
                self._deliver(fanout, sent, graded=population.model.payload is not None)
            for kernel in self._sliding[population.name]:
                self._slide(kernel, sent, graded=population.model.payload is not None)

        if self._plastic:
            events = {}
            for name, sent in fired.items():
                events[name] = sent.events(graded=self._network[name].model.payload is not None)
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

    def _update(self, population: Population, fed: Array | int) -> _Spikes | None:
        """Advances one population, and returns its spikes if it has any."""
        kernel = self._kernels[population.name]
        values = self._values[population.name]
        if is_mirror(population.name):
            values |= {state: self._values[owner_of(population.name)][state] for state in kernel.states}
        schedule = self._tuned[population.name].schedule
        if schedule is not None:
            first, stop = np.searchsorted(schedule[:, 0], [self._step, self._step + 1])
            fed = np.bincount(schedule[first:stop, 1], minlength=population.size)

        known = {**values, STEP.value: self._step, TRIAL.value: self._trial, FED.value: fed}
        for channel in kernel.channels:
            ring = self._rings[population.name, channel.value]
            slot = self._step % len(ring)
            known[channel.value] = ring[slot].copy()
            ring[slot] = 0
        results = dict(zip(kernel.results, self._programs[kernel](known), strict=True))
        for state, update in kernel.updates.items():
            values[state] = results[update]

        if kernel.count is None:
            return None
        counts = _per_neuron(results[kernel.count], population.size)
        (neurons,) = (counts > 0).nonzero()
        if not len(neurons):
            return None
        counts = counts[neurons]
        if kernel.payload is None:
            return _Spikes(neurons, counts, counts)
        return _Spikes(neurons, counts, _per_neuron(results[kernel.payload], population.size)[neurons])

    def _deliver(self, fanout: _Fanout, sent: _Spikes, graded: bool) -> None:
        first = fanout.first[sent.neurons]
        stop = fanout.first[1:][sent.neurons]
        synapses = ranges(first, stop)
        if not len(synapses):
            return
        ring = self._rings[fanout.target, fanout.channel]
        cells = fanout.post[synapses]
        if fanout.delay.ndim:
            slots = (fanout.delay[synapses] + np.int64(self._step)) % len(ring)
            cells = slots * ring.shape[1] + cells
            due = ring.reshape(-1)
        else:
            due = ring[(int(fanout.delay) + self._step) % len(ring)]
        factors = sent.factors.astype(ring.dtype).repeat(stop - first)
        _arrive(due, cells, fanout.weight[synapses], factors, fanout.takes_maximum, graded)

    def _slide(self, kernel: SlidingKernel, sent: _Spikes, graded: bool) -> None:
        keys = self._network.channels_of(kernel.projection)
        target, channel = keys[0]
        takes_maximum = channel in self._network[target].model.maximum_channels
        rings = [self._rings[key] for key in keys]
        slots = [ring[(kernel.projection.delay.value + self._step) % len(ring)] for ring in rings]
        if not takes_maximum and kernel.suits_a_product(sent.factors):
            first = kernel.projection.post.indices[0]
            for due, sums in zip(slots, kernel.sums(sent.neurons, sent.factors, len(keys) > 1), strict=True):
                due[first : first + len(sums)] += sums.astype(due.dtype)
            return
        for spike, post, weight in kernel.reached_by(sent.neurons):
            # A split port has a second channel for the negative weights.
            choices: Sequence[Array | slice] = (weight >= 0, weight < 0) if len(keys) > 1 else (slice(None),)
            for due, chosen in zip(slots, choices, strict=True):
                factors = sent.factors[spike[chosen]].astype(due.dtype)
                _arrive(due, post[chosen], weight[chosen], factors, takes_maximum, graded)

    def _state(self, population: str, state: str) -> Array:
        return _per_neuron(self._values[population][state], self._network[population].size)

    def read(self, population: str, state: str) -> Array:
        if plastic := self._plastic.get(population):
            return plastic.states[state].copy()
        return self._state(population, state).copy()

    def write(self, population: str, state: str, values: Array) -> None:
        if plastic := self._plastic.get(population):
            plastic.states[state][:] = values
            plastic.rewire()
        else:
            self._values[population][state] = np.array(values, self._state(population, state).dtype)

    def set_learning(self, projection: str, enabled: bool) -> None:
        self._plastic[projection].learning = enabled

    def tune(self, name: str, values: Mapping[str, Array], model: Model | None = None) -> None:
        if plastic := self._plastic.get(name):
            plastic.tune(values)
            return
        self._tuned[name] = self._tuned[name].tuned(values, model)
        kernel, self._initial[name] = kernel_of(self._tuned[name], self._network.dt)
        self._kernels[name] = kernel
        self._programs[kernel] = program(*kernel.results)
        self._values[name] |= {constant: self._initial[name][constant] for constant in kernel.constants}

    def reschedule(self, name: str, schedule: Array) -> None:
        self._tuned[name] = replace(self._tuned[name], schedule=schedule)

    def snapshot(self) -> Snapshot:
        states = {}
        for name, kernel in self._kernels.items():
            states[name] = {state: self.read(name, state) for state in kernel.states}
        counts = {name: self.spike_counts(name) for name in self._counts}
        due = {key: due_in(ring, self._step) for key, ring in self._rings.items()}
        plastic = {name: [state.snapshot(self._step)] for name, state in self._plastic.items()}
        return Snapshot(self._trial, self._step, states, counts, due, plastic)

    def resume(self, snapshot: Snapshot) -> None:
        self.reset(snapshot.trial)
        self._step = snapshot.step
        for name in self._kernels.keys() & snapshot.states.keys():
            self._counts[name][:] = snapshot.counts[name]
            for state in self._kernels[name].states.keys() & snapshot.states[name].keys():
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


def _spike_rows(by_step: Mapping[int, _Spikes]) -> Array:
    """A row of [step, neuron] for each spike."""
    if not by_step:
        return np.zeros((0, 2), np.int64)
    sent = by_step.values()
    steps = np.repeat(list(by_step), [len(spikes.neurons) for spikes in sent])
    neurons = np.concatenate([spikes.neurons for spikes in sent])
    counts = np.concatenate([spikes.counts for spikes in sent])
    return np.column_stack([steps, neurons]).repeat(counts, axis=0)


def _arrive(due: Array, cells: Array, weights: Array, factors: Array, takes_maximum: bool, graded: bool) -> None:
    if takes_maximum:  # several spikes of one step each bring the same value
        np.fmax.at(due, cells, weights * (factors if graded else 1))
    else:
        np.add.at(due, cells, weights * factors)  # one at a time, in order


def _per_neuron(values: Array, size: int) -> Array:
    return values if values.shape == (size,) else np.broadcast_to(values, size)


def _fanouts(network: Network, undrawn: Collection[Projection]) -> dict[str, list[_Fanout]]:
    """Each population's outgoing static synapses."""
    fanouts: dict[str, list[_Fanout]] = {name: [] for name in network.by_name}
    for target in network.populations:
        for (source, channel), batches in _incoming_batches(network, target, undrawn).items():
            pre, post, weight, delay = map(np.concatenate, zip(*batches, strict=True))
            sources = network[source].size
            order = stable_order(pre, sources)
            first = starts(np.bincount(pre, minlength=sources))
            takes_maximum = channel in target.model.maximum_channels
            fanout = _Fanout(
                target.name, channel, first, post[order], weight[order], compact(delay[order]), takes_maximum
            )
            fanouts[source].append(fanout)
    return fanouts


def _incoming_batches(
    network: Network, target: Population, undrawn: Collection[Projection]
) -> dict[tuple[str, str], list[list[Array]]]:
    """Batches of [pre, post, weight, delay], by source population and input channel."""
    batches: dict[tuple[str, str], list[list[Array]]] = defaultdict(list)
    for projection in network.incoming[target.name]:
        if projection.plasticity or projection in undrawn:
            continue
        channels = target.model.ports[projection.port].channels(projection.port)
        for drawn in projection.batches():
            # Negative weights go to the last channel, which is also the first unless the port is split.
            channel_of_synapse = (drawn.weight < 0) * (len(channels) - 1)
            for number, channel in enumerate(channels):
                chosen = channel_of_synapse == number
                if chosen.any():
                    columns = [column[chosen] for column in (drawn.pre, drawn.post, drawn.weight, drawn.delay)]
                    batches[projection.pre.population, channel.value].append(columns)
    return batches
