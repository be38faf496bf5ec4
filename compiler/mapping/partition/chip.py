"""All that the partitioner asks of a chip. What a message and an update cost in time is in `mapping/cost.py`.

A target implements `Chip` if any neurons may share a core, and `SlicedChip` if a core's neurons must be consecutive.
"""

from abc import ABC, abstractmethod
from typing import NamedTuple

import numpy as np

from axonc.compiler.ir.network import Network
from axonc.compiler.ir.types import Array
from axonc.compiler.mapping.cost import CostModel, Operations
from axonc.compiler.mapping.partition.hypergraph import Hypergraph


class Needs(NamedTuple):
    """What a set of neurons costs a core: the sum of these terms. The last axis of each array is the resource."""

    capacity: Array  # what a core holds
    neuron: Array  # of each neuron, with the synapses onto it
    source: Array  # of each sender that the core hears, however many of its neurons listen
    destination: Array  # of each core that one of its neurons reaches
    received: Array  # of each message that arrives in a mean step
    sent: Array  # of each message that leaves in a mean step

    @staticmethod
    def of(capacity: Array, neuron: Array, source: Array | None = None, destination: Array | None = None) -> "Needs":
        """Needs that do not depend on how often neurons fire."""
        nothing = np.zeros(len(capacity))
        return Needs(
            capacity=np.asarray(capacity, float),
            neuron=np.asarray(neuron, float),
            source=nothing if source is None else np.asarray(source, float),
            destination=nothing if destination is None else np.asarray(destination, float),
            received=nothing,
            sent=nothing,
        )

    def timed(self, costs: CostModel, work: Operations) -> "Needs":
        """Adds a core's time as further resources, which have no limit yet. `work` is that of each neuron."""
        sending = costs.sending_seconds(work)
        receiving = costs.receiving_seconds(work)
        price = costs.seconds
        if costs.receives_in_parallel:
            neuron = np.column_stack([sending, receiving])
            received = [0, price.received]
            sent = [price.sent, 0]
        else:
            neuron = (sending + receiving)[:, None]
            received = [price.received]
            sent = [price.sent]
        nothing = np.zeros(len(sent))
        added = Needs(nothing + np.inf, neuron, nothing, nothing, np.array(received), np.array(sent))
        return Needs(*(np.concatenate(pair, axis=-1) for pair in zip(self, added, strict=True)))


class Chip(ABC):
    """One network as one chip sees it. Neurons are numbered as in `graph`."""

    graph: Hypergraph
    kind: Array  # of each neuron, counted from 0: only neurons of one kind can share a core

    @abstractmethod
    def needs(self, cores: int) -> Needs:
        """On a machine of so many cores. An estimate will do, if `measure` corrects it."""

    def measure(self, core: Array) -> Array | None:
        """[core, resource]: what each core really uses, given each neuron's core. None if `needs` is exact."""
        return None


class SlicedChip(ABC):
    """One network as a chip sees it whose cores hold *slices*: runs of consecutive neurons of one population."""

    network: Network
    capacity: Array  # what a core holds of each resource

    @abstractmethod
    def cost(self, population: Array, start: Array, stop: Array, width: Array) -> Array:
        """[slice, resource]: what each slice takes of a core, with its time for a step in one more column.

        `population` counts in `network.populations`, and `width` is the neurons for which the core is laid out. The
        time may be in any unit.
        """
