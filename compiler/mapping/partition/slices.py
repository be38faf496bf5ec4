"""Cuts populations into slices of consecutive neurons, without drawing a synapse. This is the quick path of rules."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import TypeAlias

import numpy as np
from numpy.typing import ArrayLike

from axonc.compiler.arrays import ranges, starts
from axonc.compiler.ir.connectors import Pairs
from axonc.compiler.ir.network import Network
from axonc.compiler.ir.types import Array
from axonc.compiler.mapping.partition.affinity import affinity_order
from axonc.compiler.mapping.partition.line import Overfull, balance, check_alone, cut_line

# (population numbers, starts, stops) of n slices -> [n, resource]. A longer slice never costs less.
SliceCost: TypeAlias = Callable[[Array, Array, Array], Array]


@dataclass(frozen=True, eq=False)
class Slices:
    """Runs of neurons, sorted by core. `population` indexes `network.populations`."""

    population: Array
    start: Array
    stop: Array
    core: Array

    @property
    def cores(self) -> int:
        return int(self.core[-1]) + 1 if len(self.core) else 0


def partition_blocks(
    network: Network,
    cost: SliceCost,
    capacity: ArrayLike,
    *,
    sharing: ArrayLike | None = None,
    hosted: ArrayLike | None = None,
    cores: int = 1,
) -> Slices:
    """Cuts populations into contiguous slices that fit. Raises `Overfull`.

    `sharing` has an integer for each population. Populations with the same one may share a core, where the costs of
    their slices add, and the load is evened out over at least `cores` cores (if there are that many neurons). Without
    it, each population gets the fewest equal slices that fit, a core each. `hosted` marks populations that take no
    core.
    """
    limits = np.asarray(capacity, float)
    sizes = np.array([population.size for population in network.populations], np.int64)
    placed = np.arange(len(sizes)) if hosted is None else np.flatnonzero(~np.asarray(hosted, bool))
    if not len(placed):
        return Slices(placed, placed, placed, placed)
    if sharing is None:
        return _equal_slices(network, placed, sizes[placed], cost, limits)
    order = population_order(network)
    order = order[np.isin(order, placed)]
    order = order[np.argsort(np.asarray(sharing)[order], kind="stable")]
    first = starts(sizes[order])
    walls = first[1:-1][np.diff(np.asarray(sharing)[order]) != 0]

    def run_cost(start: int, stop: int) -> Array:
        met = np.arange(first.searchsorted(start, "right") - 1, first.searchsorted(stop))
        low = np.maximum(first[met], start)
        high = np.minimum(first[met + 1], stop)
        return np.asarray(cost(order[met], low - first[met], high - first[met]).sum(axis=0))

    try:
        fewest = cut_line(int(first[-1]), run_cost, limits, walls)
        cuts = balance(fewest, run_cost, limits, walls, cores)
    except Overfull as error:
        at = first.searchsorted(error.neuron, "right") - 1
        name = network.populations[order[at]].name
        raise Overfull(error.neuron - int(first[at]), error.resource, error.need, name) from None
    edges = np.union1d(first, cuts)
    place = first.searchsorted(edges[:-1], "right") - 1
    core = cuts.searchsorted(edges[:-1], "right") - 1
    return Slices(order[place], edges[:-1] - first[place], edges[1:] - first[place], core)


class IncomingLoad:
    """Sums over the synapses that end on slices, as a `SliceCost` needs them, without drawing any.

    `per_synapse` is what one synapse of each projection costs. Rules count at their mean, and lists exactly.
    """

    def __init__(self, network: Network, per_synapse: ArrayLike = 1.0) -> None:
        self._first = starts(np.array([population.size for population in network.populations]))
        first = dict(zip(network.by_name, self._first.tolist(), strict=False))
        prices = np.broadcast_to(per_synapse, len(network.projections)).tolist()
        # Rows of (start, stop, load per neuron), over all populations end to end.
        runs, lists = [(0.0, float(self._first[-1]), 0.0)], []
        for projection, price in zip(network.projections, prices, strict=True):
            post, connector, base = projection.post, projection.connector, first[projection.post.population]
            if not len(post):
                continue
            load, indices = price * connector.expected_count / len(post), post.indices
            if isinstance(connector, Pairs):
                positions, counts = np.unique(connector.post, return_counts=True)
                neurons = base + post.take(positions).astype(np.int64)
                lists.append(np.column_stack([neurons, neurons + 1, price * counts]))
            elif isinstance(indices, range) and indices.step == 1:
                runs.append((base + indices.start, base + indices.stop, load))
            else:
                lists.append(np.column_stack([base + post.array, base + post.array + 1, np.full(len(post), load)]))
        start, stop, loads = np.concatenate([np.array(runs), *lists]).T
        self._knots, knot = np.unique(np.concatenate([start, stop]), return_inverse=True)
        slopes = np.maximum(np.cumsum(np.bincount(knot, np.concatenate([loads, -loads]))), 0)
        self._totals = np.concatenate([[0], np.cumsum(slopes[:-1] * np.diff(self._knots))])

    def __call__(self, population: Array, start: Array, stop: Array) -> Array:
        low, high = np.interp(self._first[population] + np.stack([start, stop]), self._knots, self._totals)
        return np.asarray(high - low)


def _equal_slices(network: Network, placed: Array, sizes: Array, cost: SliceCost, capacity: Array) -> Slices:
    """Bisects the number of slices, for all populations at once."""

    def sliced(which: Array, counts: Array) -> tuple[Array, Array, Array]:
        owner, part, parts = np.repeat(which, counts), ranges(0 * counts, counts), np.repeat(counts, counts)
        return placed[owner], sizes[owner] * part // parts, sizes[owner] * (part + 1) // parts

    too_few, enough = np.zeros_like(sizes), sizes + 1
    while len(which := np.flatnonzero(enough - too_few > 1)):
        counts = np.minimum(2 * too_few + 1, (too_few + enough) // 2)[which]
        over = np.logical_or.reduceat((cost(*sliced(which, counts)) > capacity).any(axis=1), starts(counts)[:-1])
        too_few[which[over]], enough[which[~over]] = counts[over], counts[~over]
    unfit = np.flatnonzero(enough > sizes)
    if len(unfit):
        failed = unfit[0]
        used = cost(*sliced(np.array([failed]), sizes[[failed]]))
        worst = int(np.argmax((used / capacity).max(axis=1)))
        check_alone(used[worst], capacity, worst, network.populations[placed[failed]].name)
    return Slices(*sliced(np.arange(len(placed)), enough), np.arange(enough.sum()))


def population_order(network: Network) -> Array:
    """The numbers of the populations, with connected ones close together."""
    number = {name: place for place, name in enumerate(network.by_name)}
    ends = [(number[p.pre.population], number[p.post.population]) for p in network.projections]
    pre, post = np.array(ends + [(own, own) for own in number.values()]).T
    return affinity_order(pre, post, len(number))
