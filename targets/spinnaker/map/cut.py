"""Decides how many neurons of each population share a core.

All cores of a population but its last hold the same number, because a master population table finds a row by
multiplying the sender's core index by it. That number is the largest whose memory fits and whose busiest step ends in
time. Where no sensible number reaches real time, the clock is slowed instead.
"""

import math
from dataclasses import dataclass

import numpy as np

from axonc.compiler.arrays import ranges, starts
from axonc.compiler.diagnostics import DoesNotFit
from axonc.compiler.ir.connectors import OneToOne
from axonc.compiler.ir.network import Network
from axonc.compiler.ir.types import Array
from axonc.compiler.mapping.partition import Overfull, partition_blocks
from axonc.targets.common.refusals import does_not_fit
from axonc.targets.spinnaker.map.demand import Inputs
from axonc.targets.spinnaker.map.load import STRAYS, Load, LoadModel, Received

_DIVISORS = (8, 4, 2, 1)  # of the fullest cores' neurons. Smaller cores gain little: each still gets every packet
_LARGEST_IMAGE = 2 << 30  # bytes; padding grows as cores shrink, and real time is not worth more than this
_BUDGET_TRIALS = 8
_SLOWER_FOR_FEWER_CORES = 1.25  # once real time is lost, this much more time saves many cores
_NEURONS, _DELAY, _PLASTIC_DELAY, _MEMORY, _SDRAM, _CYCLES = range(6)  # the resources of a core


@dataclass(frozen=True, eq=False)
class Cut:
    """Cores are numbered by population, then slice."""

    neurons_per_core: Array  # by population
    slots: Array  # of each population's ring buffers
    first_core: Array  # of each population, and lastly the number of cores
    population: Array  # by core, as the rest
    start: Array
    stop: Array


def less_a_sixteenth(neurons_per_core: Array) -> Array:
    """The next size to try for cores that are overfull. A small step wastes few cores."""
    return np.asarray(neurons_per_core * 15 // 16)


class Cutter:
    """Searches for the largest slices that fit."""

    def __init__(self, network: Network, loads: LoadModel) -> None:
        self.network = network
        self.loads = loads
        self.demand = loads.demand
        self.profile = loads.profile
        self.sizes = loads.sizes

    def slices(self, neurons_per_core: Array, slots: Array | None = None) -> Cut:
        counts = -(-self.sizes // neurons_per_core)
        population = np.repeat(np.arange(len(counts)), counts)
        start = ranges(0 * counts, counts) * neurons_per_core[population]
        stop = np.minimum(start + neurons_per_core[population], self.sizes[population])
        if slots is None:
            slots = self.profile.ring_slots(neurons_per_core, self.loads.receptor_bits, self.demand.longest_delay)
        return Cut(neurons_per_core, slots, starts(counts), population, start, stop)

    def inputs(self, cut: Cut) -> Inputs:
        first = self.demand.first[cut.population]
        return self.demand.onto(first + cut.start, first + cut.stop, cut.slots[cut.population])

    def load(self, cut: Cut, received: Received | None = None) -> Load:
        """`received` is what reaches each core, once the routes are known."""
        return self.loads.of(cut.population, cut.start, cut.stop, cut.neurons_per_core[cut.population], received)

    def by_memory(self, most: int) -> Cut:
        """At most this many neurons a core, however long a step takes. Queues shrink before a network is refused."""
        asked = [self.network.neurons_per_core.get(population.name, most) for population in self.network.populations]
        largest = np.minimum(np.minimum(most, asked), self.sizes)
        while True:
            try:
                return self._fitting(largest, most, math.inf)
            except DoesNotFit:
                if self.loads.longest_queue == self.profile.queue_packets or not self.loads.firing.rates.any():
                    raise
                self.loads.longest_queue //= 2

    def meets(self, cut: Cut, budget: float) -> bool:
        load = self.load(cut)
        return bool((load.peak_cycles <= budget).all() and (load.local_bytes <= self.profile.local_bytes).all())

    def by_cycles(self, fullest: Cut, real_time: float, slowdown: float | None) -> Cut:
        """Meets the budget of a given slowdown, or else the tightest budget that can be met at a sensible size."""
        most = self.profile.neurons_per_core
        budget = slowdown * real_time if slowdown else self._sensible_budget(fullest, real_time)
        try:
            cut = self._fitting(fullest.neurons_per_core, most, budget)
        except DoesNotFit:  # no core can keep up with the bursts, but one may keep up with a mean step
            cut = self._fitting(fullest.neurons_per_core, most, budget, in_bursts=False)
        return self._near_their_targets(cut)

    def quickest(self, packed: Cut, cores: int) -> Cut:
        """Smaller slices, on at most so many cores, whose busiest step is as short as can be."""
        best = packed
        too_few = 0.0
        enough = float(self.load(packed).peak_cycles.max())
        for _ in range(_BUDGET_TRIALS):
            budget = (too_few + enough) / 2
            try:
                cut = self._near_their_targets(
                    self._fitting(packed.neurons_per_core, self.profile.neurons_per_core, budget)
                )
            except DoesNotFit:
                cut = None
            if cut and len(cut.start) <= cores:
                best = cut
                enough = budget
            else:
                too_few = budget
        return best

    def _sensible_budget(self, fullest: Cut, real_time: float) -> float:
        """A step's cycles: real time if the smallest sensible cores reach it, or else a little more than theirs."""
        for divisor in _DIVISORS:
            load = self.load(self.slices(-(-fullest.neurons_per_core // divisor)))
            if load.row_bytes.sum() <= _LARGEST_IMAGE:
                break
        least = float(load.peak_cycles.max())
        return real_time if least <= real_time else least * _SLOWER_FOR_FEWER_CORES

    def _fitting(self, sizes: Array, most: int, budget: float, in_bursts: bool = True) -> Cut:
        profile = self.profile
        capacity = np.array([most, 1, 1, profile.local_bytes, profile.board.sdram, budget])

        def cost(population: Array, start: Array, stop: Array, width: Array | None = None) -> Array:
            width = stop - start if width is None else width
            load = self.loads.of(population, start, stop, width)
            longest = self.demand.longest_delay[population]
            receptor_bits = self.loads.receptor_bits[population]
            slots = profile.ring_slots(width, receptor_bits, longest)
            slots_at_most = profile.ring_slots(1, receptor_bits, longest)
            # Delays count as shares of the longest that a core of this width allows.
            delay = longest / profile.reach(slots)
            # Lowering refuses a delay that no extension has memory for, but a stored network may have one.
            delay = np.where(longest > profile.longest_delay(receptor_bits), slots_at_most / slots, delay)
            plastic_delay = self.demand.least_slots[population] / slots
            sdram = load.row_bytes * (not profile.rows_are_local)
            cycles = load.peak_cycles if in_bursts else load.cycles
            return np.column_stack([width, delay, plastic_delay, load.local_bytes, sdram, cycles])

        def overfull(cut: Cut) -> Array:
            """For each population, whether any of its cores is."""
            needs = cost(cut.population, cut.start, cut.stop, cut.neurons_per_core[cut.population])
            by_core = (needs > capacity).any(axis=1)
            return np.asarray(np.logical_or.reduceat(by_core, cut.first_core[:-1]))

        cut = self.slices(sizes)
        over = overfull(cut)
        if not over.any():
            return cut
        try:
            parts = partition_blocks(self.network, cost, capacity, hosted=~over)
        except Overfull as error:
            raise self._refusal(error, capacity) from None
        counts = np.maximum(np.bincount(parts.population, minlength=len(sizes)), 1)
        sizes = np.where(over, -(-self.sizes // counts), sizes)
        # Equal slices do not begin quite where the partitioner cut, so shrink by sixteenths while any is overfull.
        while True:
            cut = self.slices(sizes)
            over = overfull(cut)
            if not over.any():
                return cut
            sizes = np.where(over, less_a_sixteenth(sizes), sizes)

    def _near_their_targets(self, cut: Cut) -> Cut:
        """Every packet of a core reaches all its targets, so a source that feeds one to one is cut as its target is."""
        sizes = cut.neurons_per_core.copy()
        number = {name: place for place, name in enumerate(self.network.by_name)}
        for projection in self.network.projections:
            source = number[projection.pre.population]
            target = number[projection.post.population]
            if isinstance(projection.connector, OneToOne) and self.network.populations[source].model.is_source:
                step = cut.neurons_per_core[target]
                if step < min(sizes[source], len(projection.post)):
                    sizes[source] = step * min(STRAYS, sizes[source] // step)
        return self.slices(sizes)

    def _refusal(self, error: Overfull, capacity: Array) -> DoesNotFit:
        profile = self.profile
        need = error.need
        limit = capacity[error.resource]
        population = self.network[error.population]
        number = self.network.populations.index(population)
        slots = self.demand.least_slots[number]
        thin = "thin the projections onto it"
        if profile.rows_are_local:
            thin += ", or try --target spinnaker"
        note, help = {
            _PLASTIC_DELAY: (
                f"a plastic synapse onto it needs {slots:,} slots of delay; a ring buffer has {round(slots / need):,}",
                "shorten the delay, or lengthen dt",
            ),
            _MEMORY: (f"neuron {error.neuron} alone needs {need:,.0f} bytes of a core's {limit:,.0f}", thin),
            _SDRAM: (f"the rows of neuron {error.neuron} alone need {need:,.0f} bytes; a chip has {limit:,.0f}", thin),
            _CYCLES: (
                f"neuron {error.neuron} alone needs {need:,.0f} cycles a step; the budget is {limit:,.0f}",
                "raise -O slowdown, or leave it out",
            ),
        }[error.resource]
        return does_not_fit(population, profile.name, note, help=help)
