"""What follows from the neurons that each DPU has: the steps of a launch, its memory, and the time of a step.

DPUs cannot talk to each other, so every spike between two of them passes through the host, between launches.
"""

import math
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cache
from typing import NamedTuple

import numpy as np

from axonc.compiler.ir.network import Population
from axonc.compiler.ir.types import Array
from axonc.compiler.mapping.objective import Estimate
from axonc.compiler.mapping.partition import even_slices
from axonc.targets.upmem.format.cost import Times
from axonc.targets.upmem.format.layout import EVENT, LEARNING_NEURONS, MOST_NEURONS, WORD_BYTES, power_of_two_above
from axonc.targets.upmem.hardware import Profile
from axonc.targets.upmem.lower.neurons import is_hosted
from axonc.targets.upmem.map.chip import UpmemChip
from axonc.targets.upmem.map.estimate import Schedule, SpikeLoad, Workload, estimate
from axonc.targets.upmem.map.plastic_cost import DMA_CYCLES, INSTRUCTIONS, MRAM_BYTES
from axonc.targets.upmem.map.traffic import limits

_LONGEST_SPAN = MOST_NEURONS // 2  # a span's arrivals take the place of a block's counts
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


class Scheduler:
    """Works out what follows from a cut."""

    def __init__(self, chip: UpmemChip, trial_steps: int) -> None:
        self.chip = chip
        self._trial_steps = trial_steps
        self._traffic = chip.traffic
        self._profile = chip.profile
        self._wram = chip.wram

    def partition(self, dpus: int) -> Partition:
        """Cuts the network for so many DPUs, and works out their memory and timing."""
        chip = self.chip
        cut = even_slices(chip, chip.is_placed, dpus)
        population = cut.population
        start = cut.start
        stop = cut.stop
        dpu = cut.core
        slices: list[list[Slice]] = [[] for _ in range(dpus)]
        for number, first, end, home in np.column_stack([population, start, stop, dpu]).tolist():
            slices[home].append(Slice(self.chip.network.populations[number], first, end))

        def sum_by_dpu(values: Array) -> Array:
            return np.bincount(dpu, values, dpus).astype(float)

        sizes = stop - start
        synapses = sum_by_dpu(chip.synapses(population, start, stop))
        arrivals = sum_by_dpu(chip.arrivals(population, start, stop))
        learners = sum_by_dpu((chip.per_learner[population, INSTRUCTIONS] > 0) * sizes)
        learning = self._learning_by_dpu(slices, learners)
        slice_loads = chip.per_neuron[population] * sizes[:, None]
        load = Workload(*map(sum_by_dpu, slice_loads.T))
        load = load._replace(
            instructions=load.instructions + learning[:, INSTRUCTIONS],
            learning_dma=learning[:, DMA_CYCLES],
            learners=learners,
        )

        image_bytes = np.array([self._image_bytes(parts) for parts in slices])
        resident, slots, tile_cells = self._wram.arrange(load.cells.max(), image_bytes.max())
        tiles = np.maximum(1, np.ceil(load.cells / tile_cells))
        stored_bytes = learning[:, MRAM_BYTES] + load.line_bytes + image_bytes + self._wram.synapse.itemsize * synapses

        ring = min(slots, self._traffic.delay_spread)
        window = self._window(slices, load, free_bytes=self._profile.mram_bytes - stored_bytes.max())
        span = self._span(window, spare_slots=slots - ring)
        lookups, axons = self._indexed(slices, ring)
        spikes = SpikeLoad(lookups, arrivals, self._broadcast_events(window, ring))
        schedule = Schedule(tiles, self._trial_steps / math.ceil(self._trial_steps / window), span, resident)
        times, instructions, dpu_seconds = estimate(load, spikes, schedule, self._wram, self._profile)

        outbox_bytes = window * load.outbox_bytes.max()
        buffer_bytes = outbox_bytes + self.inbox_bytes(window, ring) + self._local_bytes(window, load)
        index_bytes = WORD_BYTES * axons * tiles
        mram_bytes = stored_bytes + buffer_bytes + index_bytes
        return Partition(slices, window, span, ring, resident, tile_cells, mram_bytes, times, instructions, dpu_seconds)

    def _learning_by_dpu(self, slices: list[list[Slice]], learners: Array) -> Array:
        learning = np.zeros((len(slices), 3))
        if self.chip.rules:
            block_sizes = np.clip(learners / self._wram.tasklets, 1, LEARNING_NEURONS)
            for dpu, parts in enumerate(slices):
                for part in parts:
                    learning[dpu] += self.chip.learning(part.population, part.size, block_sizes[dpu])
        return learning

    def _indexed(self, slices: list[list[Slice]], ring: int) -> tuple[Array, Array]:
        """For each DPU, the events of a step that its index covers, and the axons in that index."""
        traffic = self._traffic
        copies = {source: traffic.copies(source, ring) for source in traffic.outgoing}
        indexed_sources = cache(traffic.indexed_sources)
        events = []
        axons = []
        for parts in slices:
            sources = set().union(*(traffic.sources[part.population.name] for part in parts))
            events.append(sum(traffic.events[source] * copies[source] for source in sources))
            indexed = set().union(*(indexed_sources(part.population.name) for part in parts))
            axons.append(sum(self.chip.network[source].size * copies[source] for source in indexed))
        return np.array(events, float), np.array(axons, float)

    def _image_bytes(self, slices: list[Slice]) -> int:
        """At most what the blocks of one tile take. A block ends where it is full, or a drive or a tasklet ends."""
        total = 0
        largest_overhead = 0
        for part in slices:
            programs = [program for program, _ in self.chip.with_drives(part.population)]
            block_size = min(self._wram.block_neurons(program, resident=True) for program in programs)
            drives = len(programs) - 1
            blocks = part.size // block_size + 1 + 2 * drives
            neuron_bytes = sum(program.neuron_bytes for program in programs)
            # A block may be padded by one neuron.
            overhead = sum(program.fixed_bytes for program in programs) + neuron_bytes
            total += blocks * overhead + part.size * neuron_bytes
            largest_overhead = max(largest_overhead, overhead)
        return total + self._wram.tasklets * largest_overhead

    def _routed_sources(self, window: int) -> Iterator[str]:
        """The populations of which any spikes pass through the host."""
        for source in self._traffic.outgoing:
            if is_hosted(self.chip.network[source]) or self._traffic.longest_delay(source) >= window:
                yield source

    def _broadcast_events(self, window: int, ring: int) -> float:
        traffic = self._traffic
        return sum(traffic.events[source] * traffic.copies(source, ring) for source in self._routed_sources(window))

    def inbox_bytes(self, window: int, ring: int) -> int:
        """Enough for every neuron to fire in every step, within limits. The host shortens a launch that needs more."""
        each_once = 0
        one_step = 0
        for source in self._routed_sources(window):
            event_bytes = EVENT.itemsize * self.chip.network[source].size
            each_once += event_bytes
            one_step += event_bytes * self._traffic.copies(source, ring)
        mram_bytes = self._profile.mram_bytes
        for_step = min(one_step, max(each_once, int(mram_bytes * _STEP_INBOX_SHARE)))
        for_launch = min(one_step * window, int(mram_bytes * _LAUNCH_INBOX_SHARE))
        wanted = max(for_step, for_launch)
        return wanted + -wanted % (2 * EVENT.itemsize)  # an even number of events

    def local_depth(self, window: int) -> int:
        """For how many steps a DPU keeps its own spikes, for delays shorter than a launch: a power of two, or 0."""
        longest = 0
        for source, ranges in self._traffic.delays.items():
            if is_hosted(self.chip.network[source]):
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
        if self.chip.rules or self.local_depth(window):
            return 1
        longest = min(spare_slots + 1, _LONGEST_SPAN)
        spans = math.ceil(window / longest)
        return math.ceil(window / spans)

    def _window(self, slices: list[list[Slice]], load: Workload, free_bytes: float) -> int:
        """The shortest delay between two DPUs, unless the buffers for that many steps would be too large."""
        window = self._shortest_delay_between_dpus(slices, self.chip.options.exchange)
        room = min(self._profile.mram_bytes * _BUFFER_SHARE, free_bytes * _BUFFER_SHARE_OF_FREE)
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
        for source, projections in self._traffic.outgoing.items():
            if source not in homes or self._traffic.shortest_delay(source) >= shortest:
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
