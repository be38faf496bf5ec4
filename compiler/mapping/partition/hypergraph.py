"""A network as the partitioner sees it. Each sender has a hyperedge, whose *pins* are the neurons that it reaches."""

from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from axonc.compiler.arrays import distinct, ranges, starts
from axonc.compiler.ir.connectors import OneToOne
from axonc.compiler.ir.convolution import Convolution
from axonc.compiler.ir.network import Projection
from axonc.compiler.ir.types import Array

HOST = -1  # the neuron of a sender that takes no core

_QUIETEST = 0.1  # of the mean rate, added to every sender's: one that was silent in calibration may yet fire
_LEAST_LISTED_SHARE = 0.25  # of the synapses; with fewer in lists, the rules decide what a cut costs

# Even a random network gains from a good division, if its senders have few targets and it is small enough to try.
_SPARSE_PINS = 24
_MOST_RANDOM_PINS = 1_000_000
# The test for structure looks at a few neurons, and at some of the sources of each.
_PROBED_NEURONS = 96
_PROBED_SOURCES = 24
_LEAST_OVERLAP = 8  # targets that those sources share; fewer could be chance
_BEYOND_CHANCE = 1.3


def may_hide_structure(projections: Iterable[Projection]) -> bool:
    """Whether enough of the synapses are listed, or depend on distance, for another numbering to be any better."""
    listed = 0.0
    total = 0.0
    for projection in projections:
        connector = projection.connector
        total += connector.expected_count
        if not (connector.is_uniform or isinstance(connector, Convolution | OneToOne)):
            listed += connector.expected_count
    return listed > _LEAST_LISTED_SHARE * total


@dataclass(frozen=True, eq=False)
class Hypergraph:
    neurons: int
    first_pin: Array  # of each edge, and lastly the number of pins
    pins: Array  # the targets of each edge, end to end
    sender: Array  # the neuron that sends along each edge, or `HOST`
    rate: Array  # the spikes of each edge in a step

    @staticmethod
    def of(edge: Array, target: Array, neurons: int, sender: Array, rate: Array) -> "Hypergraph":
        """From each synapse's edge and target, which may repeat."""
        target_bits = neurons.bit_length()
        pairs = distinct(edge.astype(np.int64) << target_bits | target)
        first_pin = pairs.searchsorted(np.arange(len(sender) + 1) << target_bits)
        pins = (pairs & ((1 << target_bits) - 1)).astype(np.int32)
        return Hypergraph(neurons, first_pin, pins, sender.astype(np.int64), rate.astype(float))

    @cached_property
    def sizes(self) -> Array:
        return np.diff(self.first_pin)

    @cached_property
    def edge_of_pin(self) -> Array:
        return np.repeat(np.arange(len(self.sender), dtype=np.int32), self.sizes)

    @cached_property
    def first_input(self) -> Array:
        """Of each neuron, in `inputs`."""
        return starts(np.bincount(self.pins, minlength=self.neurons))

    @cached_property
    def inputs(self) -> Array:
        """The edges that reach each neuron, end to end. Each neuron has the smallest first."""
        by_size = np.argsort(self.sizes, kind="stable").astype(np.int32)
        rank = np.argsort(by_size)
        edge_bits = len(by_size).bit_length()
        pairs = np.sort(self.pins.astype(np.int64) << edge_bits | rank[self.edge_of_pin])
        return np.asarray(by_size[pairs & ((1 << edge_bits) - 1)])

    @cached_property
    def output(self) -> Array:
        """The edge of each neuron, or -1."""
        output = np.full(self.neurons, -1)
        on_chip = np.flatnonzero(self.sender != HOST)
        output[self.sender[on_chip]] = on_chip
        return output

    @cached_property
    def weight(self) -> Array:
        """What a message along each edge counts for. The mean is 1."""
        mean_rate = self.rate[self.sizes > 0].mean() if len(self.pins) else 0.0
        if not mean_rate:
            return np.ones(len(self.rate))
        return np.asarray((self.rate / mean_rate + _QUIETEST) / (1 + _QUIETEST))

    def is_worth_dividing(self) -> bool:
        """Whether one division of the neurons can be much better than another."""
        pins = len(self.pins)
        is_sparse = pins <= min(_MOST_RANDOM_PINS, _SPARSE_PINS * int(np.count_nonzero(self.sizes)))
        return pins > 0 and (is_sparse or self.has_structure())

    def has_structure(self) -> bool:
        """Whether senders that share one target share more of the others than they would by chance.

        In a sheet, a module or a layer they do. In a network that is random throughout they do not.
        """
        in_degree = np.diff(self.first_input)
        listeners = np.flatnonzero(in_degree > 1)
        if not len(listeners):
            return False
        chance = float(np.square(in_degree / len(self.pins)).sum())  # that two random pins are one neuron
        overlap = 0
        expected = 0.0
        for neuron in listeners[:: -(-len(listeners) // _PROBED_NEURONS)].tolist():
            inputs = self.inputs[self.first_input[neuron] : self.first_input[neuron + 1]]
            edges = inputs[:: -(-len(inputs) // _PROBED_SOURCES)]
            targets = self.pins[ranges(self.first_pin[edges], self.first_pin[edges + 1])]
            _, repeats = np.unique(targets[targets != neuron], return_counts=True)
            others = self.sizes[edges] - 1
            overlap += int(repeats @ (repeats - 1)) // 2
            expected += chance * (int(others.sum()) ** 2 - int(others @ others)) / 2
        return overlap >= _LEAST_OVERLAP and overlap > _BEYOND_CHANCE * expected
