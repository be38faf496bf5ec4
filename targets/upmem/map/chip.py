"""A network as the partitioner sees it on UPMEM: what any slice of a population takes of a DPU."""

from collections import defaultdict
from collections.abc import Iterator, Mapping

import numpy as np

from axonc.compiler.ir.network import SPIKES, Network, Population
from axonc.compiler.ir.types import Array
from axonc.compiler.mapping.partition import IncomingLoad, SlicedChip
from axonc.targets.upmem.format.layout import LEARNING_NEURONS, MOST_NEURONS, WORD_BYTES
from axonc.targets.upmem.hardware import Profile
from axonc.targets.upmem.lower.neurons import NeuronProgram, build_programs, is_hosted
from axonc.targets.upmem.lower.rules import build_rules
from axonc.targets.upmem.map.estimate import SYNAPSE_INSTRUCTIONS, Workload
from axonc.targets.upmem.map.plastic_cost import INSTRUCTIONS, MRAM_BYTES, PlasticCost
from axonc.targets.upmem.map.traffic import Traffic
from axonc.targets.upmem.map.wram import Wram
from axonc.targets.upmem.options import Options


class UpmemChip(SlicedChip):
    """A DPU's one resource is its MRAM, and its time is the instructions of a mean step."""

    def __init__(self, network: Network, rates: Mapping[str, Array], profile: Profile, options: Options) -> None:
        self.network = network
        self.capacity = np.array([profile.mram_bytes])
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
        activity = [traffic.event_rates[projection.pre.population] for projection in traffic.network.projections]
        kernels = traffic.kernels
        stored = [kernels[each].stored_share if each in kernels else 1.0 for each in traffic.network.projections]
        self.synapses = IncomingLoad(traffic.network, stored)
        self.arrivals = IncomingLoad(traffic.network, activity)

        # These have a row for each population.
        populations = network.populations
        self.is_placed = np.array([self._needs_place(population) for population in populations])
        self.per_neuron = np.array([self._neuron_workload(population) for population in populations])
        self.per_learner = np.array([self.learning(population, 1, LEARNING_NEURONS) for population in populations])

    def cost(self, population: Array, start: Array, stop: Array, width: Array) -> Array:
        sizes = (stop - start)[:, None]
        load = Workload(*(self.per_neuron[population] * sizes).T)
        learning = self.per_learner[population] * sizes
        delivering = SYNAPSE_INSTRUCTIONS * self.arrivals(population, start, stop)
        synapse_bytes = self.wram.synapse.itemsize * self.synapses(population, start, stop)
        instructions = load.instructions + delivering + learning[:, INSTRUCTIONS]
        memory = load.state_bytes + load.line_bytes + synapse_bytes + learning[:, MRAM_BYTES]
        return np.column_stack([memory, instructions])

    def _needs_place(self, population: Population) -> bool:
        """A drive does not, since it goes wherever its targets go."""
        return not is_hosted(population) and population.name not in self.traffic.drive_sources

    def learning(self, population: Population, neurons: float, block_size: float) -> Array:
        """The cost of the plastic synapses of some neurons, as `PlasticCost.of_block` gives it."""
        total = np.zeros(3)
        for projection in self.traffic.learners.get(population.name, ()):
            total += self._plastic_costs[projection.name].of_block(block_size) * (neurons / block_size)
        return total

    def instructions(self, population: Population) -> float:
        """What one neuron's update executes, with its drives and its plastic synapses."""
        updates = sum(program.instructions * share for program, share in self.with_drives(population))
        return updates + float(self.learning(population, 1, LEARNING_NEURONS)[INSTRUCTIONS])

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
