"""The mapper's steps in order: partition the neurons, address the messages, and place the cores."""

from collections.abc import Iterator, Mapping
from typing import NamedTuple

import numpy as np

from axonc.compiler.ir.network import Network
from axonc.compiler.ir.types import Array
from axonc.targets.loihi.hardware import Hardware
from axonc.targets.loihi.map.cores import NeuronSettings, Problem
from axonc.targets.loihi.map.fixed_neurons import FixedNeurons
from axonc.targets.loihi.map.placement import Messages, Placement, Traffic, place_cores
from axonc.targets.loihi.map.programmed_neurons import ProgrammedNeurons
from axonc.targets.loihi.map.search import Partition, Partitioner
from axonc.targets.loihi.options import Options


class MappedNetwork(NamedTuple):
    """Every decision of the mapper, from which the emitter fills the tables."""

    partition: Partition  # which neurons share a core
    neurons: NeuronSettings  # what each neuron computes
    messages: Messages  # where each spike goes
    placement: Placement  # where each core is
    traffic: Traffic  # the messages between cores


class Mapper:
    """Maps a lowered network that has more than sources. Raises `DoesNotFit`."""

    def __init__(self, network: Network, hardware: Hardware, options: Options, rates: Mapping[str, Array]) -> None:
        self._settings_of = ProgrammedNeurons if hardware.programmable else FixedNeurons
        self._partitioner = Partitioner(network, hardware, options, self._settings_of, rates)
        partition = self._partitioner.partition()
        _note_gathering(partition.problem)
        self.packed = self._placed(partition)  # on the fewest cores

    def spread(self, packed_seconds: float, cores: int) -> Iterator[MappedNetwork]:
        """Ways to even out the work over up to so many cores. There is none if that breaks a limit."""
        return map(self._placed, self._partitioner.spread(self.packed.partition, packed_seconds, cores))

    def _placed(self, partition: Partition) -> MappedNetwork:
        messages = Messages(partition)
        placement, traffic = place_cores(partition, messages)
        return MappedNetwork(partition, self._settings_of(partition.problem.circuit), messages, placement, traffic)


def _note_gathering(problem: Problem) -> None:
    note = "neurons with more sources than a core has input axons share axons among equal synapses: {}"
    _, _, neurons = problem.axons.gathered.T
    problem.circuit.note(np.unique(neurons), note)
