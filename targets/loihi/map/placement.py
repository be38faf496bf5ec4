"""Gives each message its destination and each core its site. Routes need no table: they follow dimension order."""

import math
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from axonc.compiler import progress
from axonc.compiler.arrays import ranges, stable_order, starts, tally
from axonc.compiler.diagnostics import DoesNotFit
from axonc.compiler.ir.types import Array
from axonc.compiler.jit import scalar_kernel
from axonc.compiler.mapping.place import Hyperedges, Sites, place, rank_on_site
from axonc.targets.loihi.map.circuit import Circuit
from axonc.targets.loihi.map.cores import Destinations, pieces
from axonc.targets.loihi.map.search import Partition

_NANOSECONDS = 1e9  # in a second
_SMALL_SYSTEM_CHIPS = 4  # a smaller system is allowed as many edges as this one
_CROSSING = 8  # hops that leaving a chip is taken to cost, when placing
_EDGES_PER_CORE = 32  # the heaviest of the traffic, on average, that placement looks at
_WORTH_PLACING = 0.1  # of the traffic. If those edges carry less, all cores talk alike, and any placement will do
_WORK_A_MESSAGE = 2  # as `jit.py` counts work
_QUIETEST = 0.05  # of the mean rate


class Messages:
    """Who sends what. The neurons of one population on one core are a *piece*, and have the same destinations."""

    def __init__(self, partition: Partition) -> None:
        senders = partition.problem.senders
        parts = []
        for part, first_core in zip(partition.parts, partition.first_core.tolist(), strict=False):
            local = part.destinations()
            parts.append(local._replace(core=local.core + first_core) if first_core else local)
        unsorted = Destinations.joined(parts)
        by_leader = stable_order(unsorted.leader, len(senders))
        self.destinations = Destinations(*(column[by_leader] for column in unsorted))
        # Each leader's first row in `destinations`.
        self.first = starts(tally(unsorted.leader, len(senders)))
        self.piece_core, self.piece_leader, self.piece = pieces(partition.core_at, senders.leader[partition.order])
        self.counts = np.diff(self.first)[self.piece_leader]  # of each piece

    def sent_by(self, pieces: Array) -> tuple[Array, Array]:
        """The piece of each message of these, and its row in `destinations`."""
        first = self.first[self.piece_leader[pieces]]
        return np.repeat(pieces, self.counts[pieces]), ranges(first, first + self.counts[pieces])


class Traffic(NamedTuple):
    """The messages between each two cores."""

    source: Array
    sink: Array
    messages: Array  # if every neuron fires once
    rate: Array  # in a mean step


@dataclass(frozen=True)
class Placement:
    site: Array  # of each core, as `chip * cores_per_chip + core`
    columns: int  # of the grid of chips


def place_cores(partition: Partition, messages: Messages) -> tuple[Placement, Traffic]:
    """Takes the fewest chips, and keeps cores that talk to each other close. Raises `DoesNotFit`."""
    hardware = partition.problem.hardware
    chips = _fewest_chips(partition)
    columns = math.isqrt(chips - 1) + 1
    working = hardware.working(chips)
    _, first_of_tile, room = np.unique(working // hardware.cores_per_tile, return_index=True, return_counts=True)
    x, y = hardware.tiles(working[first_of_tile], columns).T
    x = x + x // hardware.tiles_wide * _CROSSING
    y = y + y // hardware.tiles_high * _CROSSING
    across, up = np.array(hardware.prices.hop_seconds) * _NANOSECONDS
    sites = Sites(x, y, room[:, None], lambda dx, dy: across * abs(dx) + up * abs(dy))

    traffic = _traffic(messages, partition)
    most_edges = _EDGES_PER_CORE * max(partition.cores, hardware.cores_per_chip * _SMALL_SYSTEM_CHIPS)
    with progress.task("placing", 1):
        tile = place(np.ones((partition.cores, 1)), _heaviest(traffic, most_edges), sites)
    return Placement(working[first_of_tile[tile] + rank_on_site(tile)], columns), traffic


def _fewest_chips(partition: Partition) -> int:
    """How many chips, from the first on, have enough working cores."""
    hardware = partition.problem.hardware
    if_all_work = -(-partition.cores // hardware.cores_per_chip)
    faults = len(hardware.dead_chips) + len(hardware.dead_cores)
    working = hardware.working(min(hardware.chips, if_all_work + faults))
    if len(working) < partition.cores:
        raise _too_few_cores(partition.problem.circuit, partition.cores, len(working))
    return int(working[partition.cores - 1]) // hardware.cores_per_chip + 1


def _traffic(messages: Messages, partition: Partition) -> Traffic:
    cores = partition.cores
    sent = int(messages.counts.sum())
    neurons = np.bincount(messages.piece)
    spikes = np.bincount(messages.piece, partition.problem.neuron_rate[partition.order])
    source, sink, counts = np.empty((3, min(sent, cores**2)), np.int32)
    traffic = Traffic(source, sink, counts, np.empty(len(source)))
    pairs = _add_up_traffic.sized(_WORK_A_MESSAGE * sent + cores**2)(
        (starts(np.bincount(messages.piece_core, minlength=cores)), messages.piece_leader, neurons, spikes),
        (messages.first, messages.destinations.core),
        (np.zeros(cores, np.int64), np.zeros(cores)),
        tuple(traffic),
    )
    return Traffic(*(column[:pairs] for column in traffic))


@scalar_kernel
def _add_up_traffic(
    pieces: tuple[Array, ...], destinations: tuple[Array, ...], by_sink: tuple[Array, ...], traffic: tuple[Array, ...]
) -> int:
    """Fills in the traffic of one sending core after another, and returns its length."""
    first_piece, leader, neurons, spikes = pieces
    first_row, core_of_row = destinations
    messages_to, rate_to = by_sink
    sources, sinks, messages, rates = traffic
    pairs = 0
    for source in range(len(messages_to)):
        lowest = len(messages_to)
        highest = -1
        for piece in range(first_piece[source], first_piece[source + 1]):
            for sink in core_of_row[first_row[leader[piece]] : first_row[leader[piece] + 1]]:
                messages_to[sink] += neurons[piece]
                rate_to[sink] += spikes[piece]
                lowest = min(lowest, sink)
                highest = max(highest, sink)
        for sink in range(lowest, highest + 1):
            if messages_to[sink]:
                sources[pairs] = source
                sinks[pairs] = sink
                messages[pairs] = messages_to[sink]
                rates[pairs] = rate_to[sink]
                pairs += 1
                messages_to[sink] = 0
                rate_to[sink] = 0.0
    return pairs


def _heaviest(traffic: Traffic, most: int) -> Hyperedges:
    """The flows that matter most. One from neurons that were silent counts for a little, as they may yet fire."""
    mean_rate = traffic.rate.sum() / max(traffic.messages.sum(), 1)
    weight = traffic.rate / (mean_rate or 1)
    weight += traffic.messages * _QUIETEST
    cutoff = np.partition(weight, -most)[-most] if len(weight) > most else 0
    kept = weight > cutoff
    if weight[kept].sum() < _WORTH_PLACING * weight.sum():
        kept[:] = False
    return Hyperedges.pairs(traffic.source[kept], traffic.sink[kept], weight[kept])


def _too_few_cores(circuit: Circuit, need: int, limit: int) -> DoesNotFit:
    return DoesNotFit(
        f"the network does not fit on this {circuit.target} machine",
        max(circuit.populations, key=lambda population: population.size).span,
        notes=[f"it needs {need:,} cores; the machine has {limit:,} that work"],
        help="use a smaller network, or more chips",
    )
