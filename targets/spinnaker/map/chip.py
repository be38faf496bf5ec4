"""A network as the partitioner sees it on SpiNNaker: what any slice of a population takes of a core.

All cores of a population but its last hold the same number of neurons, because a master population table finds a row
by multiplying the sender's core index by it.
"""

import math
from dataclasses import dataclass

import numpy as np

from axonc.compiler.arrays import starts
from axonc.compiler.diagnostics import DoesNotFit
from axonc.compiler.ir.network import Network
from axonc.compiler.ir.types import Array
from axonc.compiler.mapping.partition import Overfull, SlicedChip, equal_slices, widest_slices
from axonc.targets.common.refusals import does_not_fit
from axonc.targets.spinnaker.map.demand import Inputs
from axonc.targets.spinnaker.map.load import Load, LoadModel, Received

_DELAY, _PLASTIC_DELAY, _MEMORY, _SDRAM, _CYCLES = range(5)  # the columns of a slice's cost


@dataclass(frozen=True, eq=False)
class Cut:
    """Cores are numbered by population, then slice."""

    neurons_per_core: Array  # by population
    slots: Array  # of each population's ring buffers
    first_core: Array  # of each population, and lastly the number of cores
    population: Array  # by core, as the rest
    start: Array
    stop: Array


class SpinnakerChip(SlicedChip):
    """A core's time is the cycles of its busiest step, or else those of a mean step."""

    def __init__(self, network: Network, loads: LoadModel, *, in_bursts: bool = True) -> None:
        self.network = network
        self.loads = loads
        self.demand = loads.demand
        self.profile = loads.profile
        self.capacity = np.array([1, 1, self.profile.local_bytes, self.profile.board.sdram])
        self._in_bursts = in_bursts

    def cost(self, population: Array, start: Array, stop: Array, width: Array) -> Array:
        profile = self.profile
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
        cycles = load.peak_cycles if self._in_bursts else load.cycles
        return np.column_stack([delay, plastic_delay, load.local_bytes, sdram, cycles])

    def cut(self, neurons_per_core: Array, slots: Array | None = None) -> Cut:
        slices = equal_slices(self.loads.sizes, neurons_per_core)
        if slots is None:
            slots = self.profile.ring_slots(neurons_per_core, self.loads.receptor_bits, self.demand.longest_delay)
        first_core = starts(np.bincount(slices.population))
        return Cut(neurons_per_core, slots, first_core, slices.population, slices.start, slices.stop)

    def widest_cut(self, most: Array, budget: float = math.inf) -> Cut:
        """The fewest cores with at most so many neurons of each population and so many cycles. Raises `DoesNotFit`."""
        try:
            return self.cut(widest_slices(self, most, budget))
        except Overfull as error:
            raise self._refusal(error, np.append(self.capacity, budget)) from None

    def inputs(self, cut: Cut) -> Inputs:
        first = self.demand.first[cut.population]
        return self.demand.onto(first + cut.start, first + cut.stop, cut.slots[cut.population])

    def load(self, cut: Cut, received: Received | None = None) -> Load:
        """`received` is what reaches each core, once the routes are known."""
        return self.loads.of(cut.population, cut.start, cut.stop, cut.neurons_per_core[cut.population], received)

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
