"""How spikes travel, whichever DPU each neuron gets: the drives, the delays, and the expected events."""

import math
from collections import defaultdict
from collections.abc import Mapping
from dataclasses import replace
from functools import lru_cache
from typing import NamedTuple

import numpy as np

from axonc.compiler.ir.bounds import bounds
from axonc.compiler.ir.connectors import AllToAll, OneToOne
from axonc.compiler.ir.expr import Expr, const
from axonc.compiler.ir.network import Network, Population, Projection
from axonc.compiler.ir.types import I32, Array
from axonc.targets.upmem.format.layout import power_of_two_above
from axonc.targets.upmem.lower.rules import reward_feed
from axonc.targets.upmem.map.kernels import shared_kernels

_LONGEST_DRIVE_DELAY = 127  # steps; a block's header has a byte for the length of its delay line


class Drive(NamedTuple):
    """A run of random sources that each feed one neuron. They are drawn beside it, so their spikes never travel."""

    source: str  # the population of sources
    targets: range  # the neurons that they feed
    shift: int  # from a target's number to its source's
    weight: int
    delay: int  # in steps
    channel: int  # the targets' input channel

    @property
    def line_length(self) -> int:
        """The steps of its delay line, in which its spikes wait until they are due."""
        return power_of_two_above(self.delay)


@lru_cache(maxsize=4096)
def limits(value: Expr) -> tuple[int, int]:
    """The least and the greatest value of an integer weight or delay."""
    low, high = bounds(value)
    return int(low), int(high)


def channel_numbers(network: Network, projection: Projection) -> tuple[int, int]:
    """The target's input channels for positive and for negative weights."""
    model = network[projection.post.population].model
    own = model.ports[projection.port].channels(projection.port)
    return model.channels.index(own[0]), model.channels.index(own[-1])


def takes_maximum(network: Network, projection: Projection) -> bool:
    return network[projection.post.population].model.ports[projection.port].takes_maximum


class Traffic:
    """`rates` has each neuron's mean spikes in a step, by population."""

    def __init__(self, network: Network, rates: Mapping[str, Array]) -> None:
        self.learners: dict[str, list[Projection]] = defaultdict(list)  # the plastic projections, by target
        for projection in network.plastic.values():
            self.learners[projection.post.population].append(projection)

        self.drive_sources: set[str] = set()
        self.drives: dict[str, list[Drive]] = defaultdict(list)  # by target
        self.outgoing: dict[str, list[Projection]] = {}  # the projections whose spikes travel, by source
        static = []
        for source, projections in _projections_by_source(network).items():
            if _only_drives(network[source], projections) and not any(takes_maximum(network, p) for p in projections):
                self.drive_sources.add(source)
                for projection in projections:
                    self.drives[projection.post.population].append(_drive(network, projection))
            else:
                self.outgoing[source] = projections
                static += [projection for projection in projections if not projection.plasticity]
        self.network = replace(network, projections=tuple(static))  # with only what needs rows of static synapses
        self.kernels = shared_kernels(self.network)

        # By population: its events in a step, the ranges of its delays, and the sources of its static synapses.
        self.event_rates = {population.name: _event_rates(population, rates) for population in network.populations}
        self.events = {name: float(by_neuron.sum()) for name, by_neuron in self.event_rates.items()}
        self.delays: dict[str, set[tuple[int, int]]] = {}
        for source, projections in self.outgoing.items():
            self.delays[source] = {limits(projection.delay) for projection in projections}
        self.sources: dict[str, set[str]] = {}
        for target, projections_in in self.network.incoming.items():
            self.sources[target] = {projection.pre.population for projection in projections_in}

    def indexed_sources(self, target: str) -> set[str]:
        """The sources that have a row for each neuron, and so a place in the index of the target's tiles."""
        return {each.pre.population for each in self.network.incoming[target] if each not in self.kernels}

    def events_per_neuron(self, population: str) -> float:
        return self.events[population] / self.network[population].size

    def shortest_delay(self, source: str) -> float:
        return min((low for low, _ in self.delays.get(source, ())), default=np.inf)

    def longest_delay(self, source: str) -> int:
        return max(high for _, high in self.delays[source])

    def copies(self, source: str, ring: int) -> int:
        """At most how many times one spike is looked up: once for each stretch of delays that the ring can span."""

        def stretches(shortest: float, longest: float) -> int:
            return math.ceil((longest - shortest) / ring) + 1

        separately = sum(stretches(low, high) for low, high in self.delays[source])
        together = stretches(self.shortest_delay(source), self.longest_delay(source))
        return min(separately, together)

    @property
    def delay_spread(self) -> int:
        """The ring that would hold every delay that varies within a projection."""
        if self.learners:  # a rule must see each spike when it arrives
            return 1
        ranges = set().union(*self.delays.values())
        return max((high for low, high in ranges if high > low), default=1)


def _projections_by_source(network: Network) -> dict[str, list[Projection]]:
    """Those that have synapses. A reward travels as the spikes of a projection do, so it is listed as one."""
    outgoing: dict[str, list[Projection]] = defaultdict(list)
    for projection in network.projections:
        if projection.connector.expected_count:
            outgoing[projection.pre.population].append(projection)
    for projection in network.plastic.values():
        feed = reward_feed(network, projection)
        if feed:
            neurons, delay = feed
            everyone = AllToAll(len(neurons), len(projection.post))
            reward = replace(projection, pre=neurons, connector=everyone, delay=const(delay, I32))
            outgoing[neurons.population].append(reward)
    return outgoing


def _event_rates(population: Population, rates: Mapping[str, Array]) -> Array:
    """The chance that each of its neurons fires in a step. Several spikes of one neuron in one step are one event."""
    if population.name not in rates:  # a reward's relay, which sends nowhere
        return np.zeros(population.size)
    rate = rates[population.name]
    return np.asarray(-np.expm1(-rate) if population.model.is_poisson else np.minimum(rate, 1))


def _drive(network: Network, projection: Projection) -> Drive:
    targets = projection.post.extent
    weight = projection.weight.value
    positive, negative = channel_numbers(network, projection)
    return Drive(
        source=projection.pre.population,
        targets=targets,
        shift=projection.pre.extent.start - targets.start,
        weight=weight,
        delay=projection.delay.value,
        channel=negative if weight < 0 else positive,
    )


def _can_be_drive(projection: Projection) -> bool:
    if projection.plasticity or not isinstance(projection.connector, OneToOne):
        return False
    for neurons in (projection.pre, projection.post):
        if not isinstance(neurons.indices, range) or neurons.indices.step != 1:
            return False
    delay = projection.delay
    return projection.weight.is_const and delay.is_const and delay.value <= _LONGEST_DRIVE_DELAY


def _only_drives(source: Population, projections: list[Projection]) -> bool:
    """Whether it is a random source, each of whose neurons is in exactly one drive."""
    if not source.model.is_random_source or not all(map(_can_be_drive, projections)):
        return False
    runs = sorted((projection.pre.extent.start, projection.pre.extent.stop) for projection in projections)
    covered = 0
    for start, stop in runs:
        if start != covered:
            return False
        covered = stop
    return covered == source.size
