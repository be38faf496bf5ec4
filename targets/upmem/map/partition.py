"""Chooses the number of DPUs, and gives each one its neurons.

DPUs cannot talk to each other, so every spike between two of them passes through the host, between launches. More DPUs
share the work but lengthen those transfers. The partitioner therefore tries 1, 2, 4, ... DPUs, estimates a step on
each, and takes the fewest that come close to the fastest.
"""

import math
from collections import defaultdict
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from functools import cache
from typing import NamedTuple

import numpy as np

from axonc.compiler.diagnostics import DoesNotFit
from axonc.compiler.ir.network import SPIKES, Network, Population
from axonc.compiler.ir.types import Array
from axonc.compiler.mapping.objective import Estimate, choose
from axonc.compiler.mapping.partition import IncomingLoad, partition_blocks
from axonc.targets.upmem.format.cost import Times
from axonc.targets.upmem.format.layout import EVENT, LEARNING_NEURONS, MOST_NEURONS, WORD_BYTES, power_of_two_above
from axonc.targets.upmem.hardware import Profile
from axonc.targets.upmem.lower.neurons import NeuronProgram, build_programs, is_hosted
from axonc.targets.upmem.lower.rules import build_rules
from axonc.targets.upmem.map.estimate import SYNAPSE_INSTRUCTIONS, Schedule, SpikeLoad, Workload, estimate
from axonc.targets.upmem.map.plastic_cost import DMA_CYCLES, INSTRUCTIONS, MRAM_BYTES, PlasticCost
from axonc.targets.upmem.map.traffic import Traffic, limits
from axonc.targets.upmem.map.wram import Wram, too_large
from axonc.targets.upmem.options import Options

_GOOD_ENOUGH = 1.25  # the fewest DPUs are taken whose step is within this factor of the fastest
_LONGEST_SPAN = MOST_NEURONS // 2  # a span's arrivals take the place of a block's counts
_MRAM_FILL = 0.95  # when the compiler chooses, it leaves room for what its estimate misses
# The outbox, and a DPU's own recent spikes, may each take so much of all MRAM, and of what is free.
_BUFFER_SHARE = 1 / 8
_BUFFER_SHARE_OF_FREE = 1 / 4
# The inbox may take so much of MRAM for the worst case of one step, and for that of a whole launch.
_STEP_INBOX_SHARE = 1 / 4
_LAUNCH_INBOX_SHARE = 1 / 64


class Slice(NamedTuple):
    """Consecutive neurons of one population."""

    population: Population
    start: int
    stop: int

    @property
    def size(self) -> int:
        return self.stop - self.start


@dataclass(frozen=True, eq=False)
class Partition:
    """The neurons of each DPU, and the timing that follows from that."""

    slices: list[list[Slice]]  # of each DPU
    window: int  # the steps of one launch, after which the host exchanges spikes
    span: int  # the steps whose spikes are delivered in one phase
    ring: int  # how many different delays one row of synapses can have, by adding to the cells of later steps
    resident: bool  # whether the neurons' state stays in WRAM
    tile_cells: int  # the most input cells of a tile
    mram_bytes: Array  # estimated, for each DPU
    times: Times  # of a step, estimated
    instructions: float  # of a step on the slowest DPU, estimated
    dpu_seconds: Array  # that each DPU works in a step, estimated

    @property
    def slowest(self) -> list[int]:
        """The DPUs, the slowest first."""
        return [int(dpu) for dpu in np.argsort(-self.dpu_seconds, kind="stable")]

    @property
    def slots(self) -> int:
        """The steps of input that the cells hold."""
        return self.ring + self.span - 1

    def estimate(self, profile: Profile) -> Estimate:
        return Estimate(self.times.total, self.times.total * len(self.slices) * profile.dpu_watts)


class Partitioner:
    """What is known of a network before it is cut, and the search for the best cut."""

    def __init__(
        self, network: Network, rates: Mapping[str, Array], trial_steps: int, profile: Profile, options: Options
    ) -> None:
        self.network = network
        self._trial_steps = trial_steps
        self.profile = profile
        self.options = options
        self.traffic = traffic = Traffic(network, rates)
        tuned = options.multiplies == "tuned"
        self.programs = build_programs(network, traffic.drive_sources, tuned)
        self.rules = build_rules(network, tuned)
        self.wram = Wram(network, self.programs, self.rules, profile, options, bool(traffic.kernels))

        self._plastic_costs = {
            name: PlasticCost(network, projection, self.rules[name], traffic)
            for name, projection in network.plastic.items()
        }
        self._recorded = _recorded_values(network)
        # The static synapses onto any slice, and how many of them a spike reaches in a step.
        activity = [traffic.events_per_neuron(projection.pre.population) for projection in traffic.network.projections]
        kernels = traffic.kernels
        stored = [kernels[each].stored_share if each in kernels else 1.0 for each in traffic.network.projections]
        self._synapses = IncomingLoad(traffic.network, stored)
        self._arrivals = IncomingLoad(traffic.network, activity)

        # These have a row for each population.
        populations = network.populations
        self._sizes = np.array([population.size for population in populations])
        self._is_placed = np.array([self._needs_place(population) for population in populations])
        self._per_neuron = np.array([self._neuron_workload(population) for population in populations])
        self._per_learner = np.array([self._learning(population, 1, LEARNING_NEURONS) for population in populations])

    def _needs_place(self, population: Population) -> bool:
        """A drive does not, since it goes wherever its targets go."""
        return not is_hosted(population) and population.name not in self.traffic.drive_sources

    def _learning(self, population: Population, neurons: float, block_size: float) -> Array:
        """The cost of the plastic synapses of some neurons, as `PlasticCost.of_block` gives it."""
        total = np.zeros(3)
        for projection in self.traffic.learners.get(population.name, ()):
            total += self._plastic_costs[projection.name].of_block(block_size) * (neurons / block_size)
        return total

    def instructions(self, population: Population) -> float:
        """What one neuron's update executes, with its drives and its plastic synapses."""
        updates = sum(program.instructions * share for program, share in self.with_drives(population))
        return updates + float(self._learning(population, 1, LEARNING_NEURONS)[INSTRUCTIONS])

    def with_drives(self, population: Population) -> Iterator[tuple[NeuronProgram, float]]:
        """The programs that run for each neuron, and the share of the neurons for which they do."""
        yield self.programs[population.name], 1.0
        for drive in self.traffic.drives.get(population.name, ()):
            yield self.programs[drive.source], len(drive.targets) / population.size

    def _neuron_workload(self, population: Population) -> Workload:
        if is_hosted(population):
            return Workload()
        drives = self.traffic.drives.get(population.name, ())
        line_bytes = sum(WORD_BYTES * drive.line_length * len(drive.targets) for drive in drives)
        return Workload.of_neuron(
            list(self.with_drives(population)),
            cells=len(population.model.channels),
            line_bytes=line_bytes / population.size,
            recorded=self._recorded[population.name] / population.size,
        )

    def best_partition(self) -> Partition:
        asked = self.options.dpus
        if asked is None:
            return self._for_objective(self._search())
        if asked > self.profile.dpus:
            message = f"{asked:,} DPUs are asked for; the machine has {self.profile.dpus:,}"
            raise DoesNotFit(message, help="lower -O dpus")
        self.options.allowed_chips(self.profile.chips_for(asked))
        return self._require_mram(self._partition(asked))

    def _for_objective(self, packed: Partition) -> Partition:
        """Fewer DPUs than `packed` has may take less energy, so any number that the allowed chips have is tried."""
        profile = self.profile
        chips = self.options.allowed_chips(profile.chips_for(len(packed.slices)))
        counts = range(next(self._dpu_counts()), min(chips * profile.dpus_per_chip, self._most_dpus) + 1)

        def fitting(dpus: int) -> Partition | None:
            partition = self._partition(dpus)
            return partition if self._has_room(partition) else None

        return choose(self.options.objective, packed, counts, fitting, lambda partition: partition.estimate(profile))

    def _has_room(self, partition: Partition) -> bool:
        return bool(partition.mram_bytes.max() <= _MRAM_FILL * self.profile.mram_bytes)

    @property
    def _most_dpus(self) -> int:
        neurons = int(self._sizes[self._is_placed].sum())
        allowed = (self.options.chips or self.profile.dpus) * self.profile.dpus_per_chip
        return min(self.profile.dpus, allowed, max(neurons, 1))

    def _search(self) -> Partition:
        fitting: list[Partition] = []
        fastest = math.inf
        for dpus in self._dpu_counts():
            partition = self._partition(dpus)
            times = partition.times
            if self._has_room(partition):
                fitting.append(partition)
                fastest = min(fastest, times.total)
            # More DPUs can only lengthen this part of a step.
            overhead = times.transfers + times.launch + times.barriers
            if overhead * _GOOD_ENOUGH > fastest:
                break
        if not fitting:
            return self._require_mram(partition)
        return next(partition for partition in fitting if partition.times.total <= _GOOD_ENOUGH * fastest)

    def _dpu_counts(self) -> Iterator[int]:
        """The powers of two that may have enough MRAM, and last the most DPUs that can be used."""
        most = self._most_dpus
        _, total_bytes = self._total_cost()
        dpus = 1
        while dpus < most:
            if dpus * self.profile.mram_bytes > total_bytes:
                yield dpus
            dpus *= 2
        yield most

    def _require_mram(self, partition: Partition) -> Partition:
        need = partition.mram_bytes.max()
        if need <= self.profile.mram_bytes:
            return partition
        fullest = partition.slices[int(partition.mram_bytes.argmax())]
        largest = max(fullest, key=lambda part: part.size, default=None)
        population = largest.population if largest else self.network.populations[0]
        help = "use fewer neurons or synapses"
        if self.options.dpus or self.options.chips:
            help = f"raise -O {'dpus' if self.options.dpus else 'chips'}, or leave it to the compiler"
        raise too_large(population, "bytes of MRAM", need, self.profile.mram_bytes, help)

    def _cost(self, population: Array, start: Array, stop: Array) -> Array:
        """For each slice, its instructions in a step and its bytes of MRAM."""
        sizes = (stop - start)[:, None]
        load = Workload(*(self._per_neuron[population] * sizes).T)
        learning = self._per_learner[population] * sizes
        delivering = SYNAPSE_INSTRUCTIONS * self._arrivals(population, start, stop)
        synapse_bytes = self.wram.synapse.itemsize * self._synapses(population, start, stop)
        instructions = load.instructions + delivering + learning[:, INSTRUCTIONS]
        memory = load.state_bytes + load.line_bytes + synapse_bytes + learning[:, MRAM_BYTES]
        return np.column_stack([instructions, memory])

    def _total_cost(self) -> Array:
        """The same for the whole network."""
        sizes = self._sizes[self._is_placed]
        costs = self._cost(np.flatnonzero(self._is_placed), np.zeros_like(sizes), sizes)
        return np.asarray(costs.sum(axis=0))

    def _cut(self, dpus: int) -> tuple[Array, Array, Array, Array]:
        """The population, start, stop and DPU of each slice."""
        instructions, memory = self._total_cost() + 1
        # Time is what is evened out, and memory only once it is the tighter of the two.
        capacity = [instructions, max(memory, dpus * self.profile.mram_bytes / 2)]
        sharing = np.zeros(len(self._is_placed), np.int64)  # any populations may share a DPU
        slices = partition_blocks(
            self.traffic.network, self._cost, capacity, sharing=sharing, hosted=~self._is_placed, cores=dpus
        )
        return slices.population, slices.start, slices.stop, slices.core

    def _partition(self, dpus: int) -> Partition:
        """Cuts the network for so many DPUs, and works out their memory and timing."""
        population, start, stop, dpu = self._cut(dpus)
        slices: list[list[Slice]] = [[] for _ in range(dpus)]
        for number, first, end, home in np.column_stack([population, start, stop, dpu]).tolist():
            slices[home].append(Slice(self.network.populations[number], first, end))

        def sum_by_dpu(values: Array) -> Array:
            return np.bincount(dpu, values, dpus).astype(float)

        sizes = stop - start
        synapses = sum_by_dpu(self._synapses(population, start, stop))
        arrivals = sum_by_dpu(self._arrivals(population, start, stop))
        learners = sum_by_dpu((self._per_learner[population, INSTRUCTIONS] > 0) * sizes)
        learning = self._learning_by_dpu(slices, learners)
        slice_loads = self._per_neuron[population] * sizes[:, None]
        load = Workload(*map(sum_by_dpu, slice_loads.T))
        load = load._replace(
            instructions=load.instructions + learning[:, INSTRUCTIONS],
            learning_dma=learning[:, DMA_CYCLES],
            learners=learners,
        )

        image_bytes = np.array([self._image_bytes(parts) for parts in slices])
        resident, slots, tile_cells = self.wram.arrange(load.cells.max(), image_bytes.max())
        tiles = np.maximum(1, np.ceil(load.cells / tile_cells))
        stored_bytes = learning[:, MRAM_BYTES] + load.line_bytes + image_bytes + self.wram.synapse.itemsize * synapses

        ring = min(slots, self.traffic.delay_spread)
        window = self._window(slices, load, free_bytes=self.profile.mram_bytes - stored_bytes.max())
        span = self._span(window, spare_slots=slots - ring)
        lookups, axons = self._indexed(slices, ring)
        spikes = SpikeLoad(lookups, arrivals, self._broadcast_events(window, ring))
        schedule = Schedule(tiles, self._trial_steps / math.ceil(self._trial_steps / window), span, resident)
        times, instructions, dpu_seconds = estimate(load, spikes, schedule, self.wram, self.profile)

        outbox_bytes = window * load.outbox_bytes.max()
        buffer_bytes = outbox_bytes + self.inbox_bytes(window, ring) + self._local_bytes(window, load)
        index_bytes = WORD_BYTES * axons * tiles
        mram_bytes = stored_bytes + buffer_bytes + index_bytes
        return Partition(slices, window, span, ring, resident, tile_cells, mram_bytes, times, instructions, dpu_seconds)

    def _learning_by_dpu(self, slices: list[list[Slice]], learners: Array) -> Array:
        learning = np.zeros((len(slices), 3))
        if self.rules:
            block_sizes = np.clip(learners / self.wram.tasklets, 1, LEARNING_NEURONS)
            for dpu, parts in enumerate(slices):
                for part in parts:
                    learning[dpu] += self._learning(part.population, part.size, block_sizes[dpu])
        return learning

    def _indexed(self, slices: list[list[Slice]], ring: int) -> tuple[Array, Array]:
        """For each DPU, the events of a step that its index covers, and the axons in that index."""
        traffic = self.traffic
        copies = {source: traffic.copies(source, ring) for source in traffic.outgoing}
        indexed_sources = cache(traffic.indexed_sources)
        events = []
        axons = []
        for parts in slices:
            sources = set().union(*(traffic.sources[part.population.name] for part in parts))
            events.append(sum(traffic.events[source] * copies[source] for source in sources))
            indexed = set().union(*(indexed_sources(part.population.name) for part in parts))
            axons.append(sum(self.network[source].size * copies[source] for source in indexed))
        return np.array(events, float), np.array(axons, float)

    def _image_bytes(self, slices: list[Slice]) -> int:
        """At most what the blocks of one tile take. A block ends where it is full, or a drive or a tasklet ends."""
        total = 0
        largest_overhead = 0
        for part in slices:
            programs = [program for program, _ in self.with_drives(part.population)]
            block_size = min(self.wram.block_neurons(program, resident=True) for program in programs)
            drives = len(programs) - 1
            blocks = part.size // block_size + 1 + 2 * drives
            neuron_bytes = sum(program.neuron_bytes for program in programs)
            # A block may be padded by one neuron.
            overhead = sum(program.fixed_bytes for program in programs) + neuron_bytes
            total += blocks * overhead + part.size * neuron_bytes
            largest_overhead = max(largest_overhead, overhead)
        return total + self.wram.tasklets * largest_overhead

    def _routed_sources(self, window: int) -> Iterator[str]:
        """The populations of which any spikes pass through the host."""
        for source in self.traffic.outgoing:
            if is_hosted(self.network[source]) or self.traffic.longest_delay(source) >= window:
                yield source

    def _broadcast_events(self, window: int, ring: int) -> float:
        traffic = self.traffic
        return sum(traffic.events[source] * traffic.copies(source, ring) for source in self._routed_sources(window))

    def inbox_bytes(self, window: int, ring: int) -> int:
        """Enough for every neuron to fire in every step, within limits. The host shortens a launch that needs more."""
        each_once = 0
        one_step = 0
        for source in self._routed_sources(window):
            event_bytes = EVENT.itemsize * self.network[source].size
            each_once += event_bytes
            one_step += event_bytes * self.traffic.copies(source, ring)
        mram_bytes = self.profile.mram_bytes
        for_step = min(one_step, max(each_once, int(mram_bytes * _STEP_INBOX_SHARE)))
        for_launch = min(one_step * window, int(mram_bytes * _LAUNCH_INBOX_SHARE))
        wanted = max(for_step, for_launch)
        return wanted + -wanted % (2 * EVENT.itemsize)  # an even number of events

    def local_depth(self, window: int) -> int:
        """For how many steps a DPU keeps its own spikes, for delays shorter than a launch: a power of two, or 0."""
        longest = 0
        for source, ranges in self.traffic.delays.items():
            if is_hosted(self.network[source]):
                continue
            for low, high in ranges:
                if low < window:
                    longest = max(longest, min(high, window - 1))
        return power_of_two_above(longest) if longest else 0

    def _local_bytes(self, window: int, load: Workload) -> float:
        """The room for those spikes, if every neuron fires in every step."""
        neurons = max(load.neurons.max(), 1)
        events = 2.0 ** math.ceil(math.log2(neurons))
        return self.local_depth(window) * EVENT.itemsize * events

    def _span(self, window: int, spare_slots: int) -> int:
        """If every spike comes from the host, a launch knows all its events, and can deliver several steps at once."""
        if self.rules or self.local_depth(window):
            return 1
        longest = min(spare_slots + 1, _LONGEST_SPAN)
        spans = math.ceil(window / longest)
        return math.ceil(window / spans)

    def _window(self, slices: list[list[Slice]], load: Workload, free_bytes: float) -> int:
        """The shortest delay between two DPUs, unless the buffers for that many steps would be too large."""
        window = self._shortest_delay_between_dpus(slices, self.options.exchange)
        room = min(self.profile.mram_bytes * _BUFFER_SHARE, free_bytes * _BUFFER_SHARE_OF_FREE)
        step_bytes = load.outbox_bytes.max()
        while window > 1 and max(window * step_bytes, self._local_bytes(window, load)) > room:
            window //= 2
        return window

    def _shortest_delay_between_dpus(self, slices: list[list[Slice]], at_most: int) -> int:
        homes: dict[str, list[tuple[int, int, int]]] = defaultdict(list)
        for dpu, parts in enumerate(slices):
            for part in parts:
                homes[part.population.name].append((part.start, part.stop, dpu))

        def dpus_of(population: str, extent: range) -> set[int]:
            return {dpu for start, stop, dpu in homes[population] if start < extent.stop and extent.start < stop}

        shortest = at_most
        for source, projections in self.traffic.outgoing.items():
            if source not in homes or self.traffic.shortest_delay(source) >= shortest:
                continue
            for projection in projections:
                delay, _ = limits(projection.delay)
                if delay >= shortest:
                    continue
                senders = dpus_of(source, projection.pre.extent)
                receivers = dpus_of(projection.post.population, projection.post.extent)
                if len(senders | receivers) > 1:
                    shortest = delay
        return shortest


def _recorded_values(network: Network) -> dict[str, int]:
    """About how many values each population records in a step. A block records a state for all its neurons or none."""
    recorded: dict[str, int] = defaultdict(int)
    for probe in network.probes:
        if probe.variable == SPIKES:
            continue
        neurons = probe.neurons
        if_scattered = MOST_NEURONS * len(neurons)
        if_together = len(neurons.extent) + MOST_NEURONS
        recorded[neurons.population] += min(if_scattered, if_together, network[neurons.population].size)
    return recorded
