"""The lowered network as flat arrays of neurons and synapses, made legal for a core without changing any result.

- A delay beyond the accumulator ring goes through a chain of relay neurons, or waits in the host if that sends it.
- A neuron with more destinations than a core has output axons is copied, and the copies share them out.
"""

import math
from collections.abc import Collection, Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from functools import cached_property
from typing import NamedTuple

import numpy as np

from axonc.compiler import progress
from axonc.compiler.arrays import ranges, starts, tally
from axonc.compiler.diagnostics import DoesNotFit
from axonc.compiler.ir.convolution import Convolution
from axonc.compiler.ir.drawing import synapses_onto
from axonc.compiler.ir.network import Network, Population, Projection
from axonc.compiler.ir.types import Array
from axonc.compiler.lowered import Change
from axonc.targets.common.refusals import does_not_fit
from axonc.targets.loihi.format.neuron import port
from axonc.targets.loihi.hardware import LONGEST_DELAY, Hardware
from axonc.targets.loihi.map.memory import banded
from axonc.targets.loihi.map.plastic_synapses import NO_PLASTIC_SYNAPSES, PlasticSynapses, draw_learning

MOST_SYNAPSES = 150_000_000  # all are held in memory while mapping
MOST_RELAYS = 4_000_000
_SPARE_ROOM = 2.1  # for each synapse, as a weight may be split in two. Memory that is never written costs nothing


class StaticSynapses(NamedTuple):
    """Synapses. A `pre` below 0 is the host's line -1 - pre."""

    pre: Array
    post: Array
    child: Array  # the compartment within the neuron; 0 is the soma
    weight: Array  # in units of 64
    delay: Array  # in steps, from 1
    band: Array  # see `memory.banded`

    def take(self, rows: Array | slice) -> "StaticSynapses":
        return StaticSynapses(*(column[rows] for column in self))


_COLUMN_TYPES = (np.int32, np.int32, np.int8, np.int16, np.int8, np.int8)


def joined(parts: Iterable[StaticSynapses], expected: float = 0) -> StaticSynapses:
    """With about as many synapses as are `expected`, each part is copied once, and need not be kept."""
    room = math.ceil(expected * _SPARE_ROOM)
    whole = StaticSynapses(*(np.empty(room, type) for type in _COLUMN_TYPES))
    filled = 0
    beyond: list[StaticSynapses] = []
    for part in parts:
        stop = filled + len(part.pre)
        if beyond or stop > room:
            beyond.append(part)
            continue
        for column, values in zip(whole, part, strict=True):
            column[filled:stop] = values
        filled = stop
    whole = whole.take(slice(filled))
    if not beyond:
        return whole
    columns = zip(_COLUMN_TYPES, whole, *beyond, strict=True)
    return StaticSynapses(*(np.concatenate(pieces, dtype=type, casting="unsafe") for type, *pieces in columns))


@dataclass
class Circuit:
    """Neurons are numbered population after population, and then come relays and copies.

    A neuron has the settings of its `origin`: itself, the neuron that it copies, or for a relay the number that follows
    the last population's.
    """

    network: Network
    target: str
    populations: list[Population]
    sources: list[Population]
    width: Array  # each neuron's compartments
    owner: Array  # the population that each neuron belongs to or serves
    origin: Array
    host_lines: Array  # rows of (source neuron, steps that the host waits)
    synapses: StaticSynapses = field(default_factory=lambda: joined([]))
    learning: PlasticSynapses = NO_PLASTIC_SYNAPSES
    changes: list[Change] = field(default_factory=list)

    @property
    def size(self) -> int:
        return len(self.width)

    @cached_property
    def in_degree(self) -> Array:
        """The static synapses onto each neuron."""
        return tally(self.synapses.post, self.size)

    def append(self, width: Array, owner: Array, origin: Array) -> Array:
        """Adds neurons, and returns their numbers."""
        first = self.size
        self.width = np.concatenate([self.width, width])
        self.owner = np.concatenate([self.owner, owner])
        self.origin = np.concatenate([self.origin, origin])
        return np.arange(first, self.size)

    def sender_rates(self, rates: Mapping[str, Array]) -> Array:
        """The spikes in a step of each of the host's lines, and then of each neuron.

        A relay gets the mean of the population that it serves. A population without rates is silent.
        """

        def of(populations: list[Population]) -> Array:
            each = [np.broadcast_to(rates.get(p.name, 0.0), p.size) for p in populations]
            return np.concatenate([np.zeros(0), *each])

        in_model = of(self.populations)
        owner = self.owner[: len(in_model)]
        mean = np.bincount(owner, in_model) / np.bincount(owner)
        is_relay = self.origin == len(in_model)
        by_neuron = np.where(is_relay, mean[self.owner], np.append(in_model, 0)[self.origin])
        return np.concatenate([of(self.sources)[self.host_lines[:, 0]], by_neuron])

    def note(self, neurons: Array, message: str) -> None:
        """One change for each population among the neurons. The message has a place for their number."""
        owners, counts = np.unique(self.owner[neurons], return_counts=True)
        for owner, count in zip(owners, counts, strict=True):
            population = self.populations[owner]
            self.changes.append(Change(population.name, message.format(f"{count:,}"), 0.0, population.span))

    def refusal(self, neuron: int, note: str, help: str, outgoing: bool = False) -> DoesNotFit:
        """Points at the largest projection onto, or from, the neuron's population."""
        population = self.populations[self.owner[neuron]]
        attached = []
        for projection in self.network.projections:
            end = projection.pre if outgoing else projection.post
            if end.population == population.name:
                attached.append(projection)
        largest = max(attached, key=lambda projection: projection.connector.expected_count, default=None)
        return does_not_fit(population, self.target, note, help=help, span=largest.span if largest else None)

    def copy(self, neurons: Array, copies: Array, position: Array) -> None:
        """Gives each neuron that many twins. Its targets are shared out in runs, in the order of their `position`."""
        original = np.repeat(neurons, copies)
        twins = self.append(self.width[original], self.owner[original], self.origin[original])

        # A twin gets all the inputs of its original.
        rows, bounds = _grouped(self.synapses.post, neurons)
        group = np.repeat(np.arange(len(neurons)), copies)
        inputs = self.synapses.take(rows[ranges(bounds[group], bounds[group + 1])])
        inputs = inputs._replace(post=np.repeat(twins, np.diff(bounds)[group]))
        synapses = joined([self.synapses, inputs])

        # The outputs are cut into equal shares, of which the original keeps the first.
        rows, bounds = _grouped(synapses.pre, neurons)
        fan_out = np.diff(bounds)
        group = np.repeat(np.arange(len(neurons)), fan_out)
        position = np.concatenate([position, position[original]])
        rows = rows[np.lexsort((position[synapses.post[rows]], group))]
        rank = np.arange(len(rows)) - bounds[group]
        share = rank * (copies[group] + 1) // fan_out[group]
        first_twin = twins[0] + starts(copies)[group]
        synapses.pre[rows] = np.where(share > 0, first_twin + share - 1, synapses.pre[rows])
        self.synapses = synapses
        self.__dict__.pop("in_degree", None)
        self.note(twins, "copies of neurons that reach too many cores share out their output axons: {}")


def _grouped(column: Array, keys: Array) -> tuple[Array, Array]:
    """The rows that hold each of the ascending keys, and where each key's rows begin."""
    rows = np.flatnonzero(np.isin(column, keys))
    rows = rows[np.argsort(column[rows], kind="stable")]
    return rows, np.append(np.searchsorted(column[rows], keys), len(rows))


def first_numbers(populations: Iterable[Population], start: int = 0) -> dict[str, int]:
    """The number of each population's first neuron, if they are numbered one after another."""
    first = {}
    for population in populations:
        first[population.name] = start
        start += population.size
    return first


def flatten(network: Network, hardware: Hardware, shared: Collection[Projection] = ()) -> Circuit:
    """Draws the network's synapses, but for those of the `shared` projections."""
    _check_synapses([p for p in network.projections if p not in shared], hardware)
    circuit = _unconnected(network, hardware)
    first = first_numbers(circuit.populations) | first_numbers(circuit.sources)
    expected = sum(p.connector.expected_count for p in network.projections if not p.plasticity and p not in shared)
    circuit.synapses = joined(_static_synapses(circuit, first, hardware, shared), expected)
    circuit.learning, circuit.host_lines = draw_learning(network, first, circuit.host_lines)
    return circuit


def _static_synapses(
    circuit: Circuit, first: Mapping[str, int], hardware: Hardware, shared: Collection[Projection]
) -> Iterator[StaticSynapses]:
    """A batch at a time. Adds relays to the circuit for those whose delays are too long."""
    network = circuit.network
    delayed = []
    for target in progress.track(circuit.populations, "drawing synapses"):
        children = {port(k): k for k in range(len(target.model.ports))}
        incoming = [p for p in network.incoming[target.name] if not p.plasticity and p not in shared]
        for projection, drawn in synapses_onto(incoming, range(target.size)):
            rows, weight, band = _banded_weights(drawn.weight, hardware.grain)
            pre = first[projection.pre.population] + drawn.pre[rows]
            if network[projection.pre.population].model.is_source:
                pre = -1 - pre
            post = first[target.name] + drawn.post[rows]
            child = np.broadcast_to(np.int8(children[projection.port]), len(post))
            synapses = StaticSynapses(pre, post, child, weight, drawn.delay[rows], band)
            too_long = synapses.delay > LONGEST_DELAY
            if too_long.any():
                delayed.append((projection, synapses.take(too_long)))
                synapses = synapses.take(~too_long)
            yield synapses
    if delayed:
        yield from _relayed(circuit, delayed, hardware)


def _banded_weights(weights: Array, grain: int) -> tuple[Array | slice, Array, Array]:
    """As `banded` gives them. One weight that all synapses share, and that one synapse holds, is worked out once."""
    if weights.strides == (0,):
        rows, weight, band = banded(weights[:1] // grain)
        if len(rows) == 1:
            return slice(None), np.broadcast_to(weight, len(weights)), np.broadcast_to(band, len(weights))
    return banded(weights // grain)


def _unconnected(network: Network, hardware: Hardware) -> Circuit:
    """The model's neurons, and a line of the host for each source neuron."""
    populations = [p for p in network.populations if not p.model.is_source]
    sources = [p for p in network.populations if p.model.is_source]
    sizes = np.array([p.size for p in populations], np.int64)
    widths = np.array([len(p.model.ports) for p in populations], np.int64)
    owner = np.repeat(np.arange(len(sizes)), sizes)
    lines = np.arange(sum(source.size for source in sources))
    return Circuit(
        network=network,
        target=hardware.name,
        populations=populations,
        sources=sources,
        width=widths[owner],
        owner=owner,
        origin=np.arange(len(owner)),
        host_lines=np.column_stack([lines, np.zeros_like(lines)]),
    )


def check_size(network: Network, hardware: Hardware) -> None:
    """Refuses what plainly cannot fit, before any long work."""
    populations = [p for p in network.populations if not p.model.is_source]
    need = sum(p.size for p in populations)
    room = hardware.chips * hardware.cores_per_chip * hardware.compartments
    if need > room:
        raise DoesNotFit(
            f"the network does not fit on {hardware.name}",
            max(populations, key=lambda p: p.size).span,
            notes=[f"it has {need:,} neurons; the machine has {room:,} compartments"],
            help="use fewer neurons, or more chips",
        )
    _check_synapses([p for p in network.projections if not isinstance(p.connector, Convolution)], hardware)


def _check_synapses(drawn: list[Projection], hardware: Hardware) -> None:
    synapses = sum(p.connector.expected_count for p in drawn)
    if synapses > MOST_SYNAPSES:
        raise DoesNotFit(
            f"the network is too large to map on {hardware.name}",
            max(drawn, key=lambda p: p.connector.expected_count).span,
            notes=[f"it has {synapses:,.0f} synapses that share no kernel; the limit is {MOST_SYNAPSES:,}"],
            help="scale the network down, or try --target spinnaker",
        )


def _relayed(
    circuit: Circuit, delayed: list[tuple[Projection, StaticSynapses]], hardware: Hardware
) -> list[StaticSynapses]:
    """A neuron's long synapses share one chain of relays, and each leaves it where the rest of its delay fits."""
    columns = zip(*(part for _, part in delayed), strict=True)
    synapses = StaticSynapses(*map(np.concatenate, columns))
    hops = (synapses.delay - 1) // LONGEST_DELAY
    from_host = synapses.pre < 0
    from_chip = ~from_host
    pre = synapses.pre.astype(np.int64)

    # A source may fire several times in a step, which no relay neuron could pass on. So the host waits instead.
    waits = np.column_stack([-1 - pre, hops * LONGEST_DELAY])[from_host]
    lines, line = np.unique(waits, axis=0, return_inverse=True)
    pre[from_host] = -1 - len(circuit.host_lines) - line.ravel()
    circuit.host_lines = np.concatenate([circuit.host_lines, lines])

    length = np.zeros(circuit.size, np.int64)
    np.maximum.at(length, pre[from_chip], hops[from_chip])
    if length.sum() > MOST_RELAYS:
        projection, _ = max(delayed, key=lambda pair: pair[1].delay.max())
        raise DoesNotFit(
            f"the delays of '{projection.name}' are too long for {circuit.target}",
            projection.span,
            notes=[f"at {LONGEST_DELAY} steps each they need {length.sum():,} relays; the limit is {MOST_RELAYS:,}"],
            help="shorten the delays, or use a longer dt",
        )
    first_relay = circuit.size + starts(length)
    pre[from_chip] = first_relay[pre[from_chip]] + hops[from_chip] - 1
    chains = _add_relay_chains(circuit, length, hardware)

    for projection in dict(delayed):
        by_host = circuit.network[projection.pre.population].model.is_source
        how = "the host relays its spikes later" if by_host else "its spikes pass through relay neurons"
        message = f"delays exceed the chip's {LONGEST_DELAY} steps, so {how}; the timing is exact"
        circuit.changes.append(Change(projection.name.partition("$")[0], message, 0.0, projection.span))
    return [synapses._replace(pre=pre, delay=synapses.delay - hops * LONGEST_DELAY), chains]


def _add_relay_chains(circuit: Circuit, length: Array, hardware: Hardware) -> StaticSynapses:
    """Gives each neuron a chain of that length, and returns the synapse onto each relay."""
    served = np.repeat(np.arange(circuit.size), length)
    is_first = ranges(np.zeros_like(length), length) == 0
    ones = np.ones(len(served), np.int32)
    relays = circuit.append(width=ones, owner=circuit.owner[served], origin=ones * circuit.size)
    _, weight, band = banded(ones * hardware.relay_weight)
    pre = np.where(is_first, served, relays - 1)
    return StaticSynapses(pre, relays, np.zeros_like(ones), weight, ones * LONGEST_DELAY, band)
