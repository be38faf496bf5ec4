"""What the two ways of filling cores, runs of a line and tiles of a convolution, have in common."""

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from axonc.compiler.ir.types import Array
from axonc.compiler.mapping.cost import Operations
from axonc.targets.loihi.hardware import Hardware
from axonc.targets.loihi.map.circuit import Circuit
from axonc.targets.loihi.map.gather import Axons, assign_axons
from axonc.targets.loihi.map.senders import Senders
from axonc.targets.loihi.options import Options


class NeuronNeeds(NamedTuple):
    """What neurons ask of a core. Equal settings have equal numbers, from 0."""

    profile: Array  # of each compartment
    threshold: Array  # of each compartment
    settings: Array  # of each neuron: what its whole core must share
    words: Array  # of each neuron, in memory that synapses could have had
    profile_words: Array  # the same of each profile, once a core


class NeuronSettings(ABC):
    """The settings of a circuit's neurons, in the form in which one generation of the chip holds them."""

    def __init__(self, circuit: Circuit) -> None:
        self.circuit = circuit

    @abstractmethod
    def needs(self) -> NeuronNeeds: ...


@dataclass(frozen=True)
class Problem:
    """All that is known before the neurons are divided among cores."""

    circuit: Circuit  # the neurons and their synapses
    needs: NeuronNeeds  # what each neuron asks of its core
    senders: Senders  # which neurons share their axons
    hardware: Hardware
    options: Options
    rates: Mapping[str, Array]  # the spikes of each neuron in a step, by population

    @cached_property
    def axons(self) -> Axons:
        """Raises `DoesNotFit`."""
        return assign_axons(self.circuit, self.senders, self.hardware)

    @cached_property
    def rate(self) -> Array:
        """The spikes in a step, by key. A gathering axon has those of all its senders."""
        rate = np.empty(len(self.senders))
        rate[self.senders.key] = self.circuit.sender_rates(self.rates)
        if self.hardware.programmable:  # the spikes of one step are one graded message
            rate = np.minimum(rate, 1)
        sender, key, _ = self.axons.gathered.T
        return np.concatenate([rate, np.bincount(key - len(rate), rate[sender])])

    @cached_property
    def axon_rate(self) -> Array:
        """The messages in a step on each input axon, by the key of its leader."""
        return np.bincount(np.arange(len(self.rate)) - self.axons.atom, self.rate, len(self.rate))

    @cached_property
    def neuron_rate(self) -> Array:
        return np.asarray(self.rate[self.senders.key[self.senders.lines :]])

    @cached_property
    def work(self) -> Operations:
        """What each neuron does in a mean step, beside its messages and the synapses of shared kernels."""
        circuit = self.circuit
        static = self.axons.synapses
        arrivals = np.bincount(static.post, self.rate[static.pre], circuit.size).astype(float)
        arrivals += np.bincount(circuit.learning.post, self.rate[self.senders.of(circuit.learning.pre)], circuit.size)
        return Operations(updates=circuit.width, spikes=self.neuron_rate, synapses=arrivals)


class Destinations(NamedTuple):
    """One row for each message that a population's spike makes."""

    leader: Array  # the key of the sending population
    core: Array  # the receiving core
    axon: Array  # the input axon on that core
    long: Array  # whether an atom would need the longer form of message

    @staticmethod
    def joined(parts: "Sequence[Destinations]") -> "Destinations":
        return parts[0] if len(parts) == 1 else Destinations(*map(np.concatenate, zip(*parts, strict=True)))


class CoreGroup(ABC):
    """Some cores, counted from 0. A *position* counts along `order`."""

    order: Array  # the neurons, core after core
    bounds: Array  # core k holds the positions bounds[k]:bounds[k + 1]

    @property
    def cores(self) -> int:
        return len(self.bounds) - 1

    @cached_property
    def core_at(self) -> Array:
        return np.repeat(np.arange(self.cores, dtype=np.int32), np.diff(self.bounds))

    @property
    @abstractmethod
    def messages(self) -> Array:
        """[2, key]: the messages that these cores get for a spike of a population, and how many may be long."""

    @abstractmethod
    def destinations(self) -> Destinations: ...

    @abstractmethod
    def longest_delay(self) -> Array:
        """On each core."""

    def output_entries(self, leader: Array, entries: Array) -> Array:
        """On each core, given each neuron's leader and each leader's entries."""
        core, key, _ = pieces(self.core_at, leader[self.order])
        return np.bincount(core, entries[key], self.cores)


def pieces(core: Array, leader: Array) -> tuple[Array, Array, Array]:
    """A population's neurons on one core are a *piece*. Each piece's core and leader, and each neuron's piece."""
    keys = int(leader.max(initial=0)) + 1
    distinct, piece = np.unique(core.astype(np.int64) * keys + leader, return_inverse=True)
    return (distinct // keys).astype(np.int32), (distinct % keys).astype(np.int32), piece
