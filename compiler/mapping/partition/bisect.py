"""A first division of the neurons, by the multilevel partitioner METIS (Karypis and Kumar 1998).

METIS takes a graph, so each hyperedge becomes a ring through its sender and its pins, in a scrambled order. A cut
through the middle of the hyperedge cuts much of the ring, and the graph has no more links than there are synapses.
"""

import numpy as np

from axonc.compiler.arrays import starts
from axonc.compiler.ir.types import Array
from axonc.compiler.mapping.partition.hypergraph import HOST, Hypergraph
from axonc.compiler.mapping.place.problem import scramble

# The rings are thinned to so many links in all, but to no fewer than so many for each neuron.
_MOST_LINKS = 1_500_000
_FEWEST_LINKS_A_NEURON = 4
_LARGEST_BISECTED = 200_000  # neurons; more are coarsened only once, and divided into all their parts together
_LINK_STEPS = 16  # METIS takes whole weights, and a link of the mean weight gets this one
_NEURON_STEPS = 256  # the same for a neuron
_ORDER_BITS = 20  # of the random number that gives a pin its place in its ring


class Bisector:
    """Divides the same neurons as often as it is asked. The links to any others are left out."""

    def __init__(self, graph: Hypergraph, neurons: Array) -> None:
        self._count = len(neurons)
        number = np.full(graph.neurons + 1, -1, np.int32)  # the last entry is that of `HOST`
        number[neurons] = np.arange(self._count)
        left, right, weight = _rings(graph, number)

        # METIS wants each link once from each of its ends.
        pairs = np.concatenate([left * self._count + right, right * self._count + left])
        order = np.argsort(pairs)
        pairs = pairs[order]
        first = np.flatnonzero(np.diff(pairs, prepend=-1))
        self._first_link = pairs[first].searchsorted(np.arange(self._count + 1) * self._count)
        self._neighbours = pairs[first] % self._count
        self._weights = np.diff(starts(np.tile(weight, 2)[order])[np.append(first, len(pairs))])

    def divide(self, load: Array, shares: Array, seed: int = 0) -> Array:
        """Each neuron's part. The parts get these shares of the total load, and near numbers mostly lie close."""
        import pymetis

        parts = len(shares)
        if parts == 1:
            return np.zeros(self._count, np.int64)
        if not len(self._neighbours) or 2 * parts > self._count:  # METIS would leave parts empty, and say so
            middles = (np.cumsum(load) - load / 2) / load.sum()
            return np.asarray(np.cumsum(shares)[:-1].searchsorted(middles * shares.sum()))

        # METIS cannot balance a neuron that is heavier than a part.
        load = np.minimum(load, load.sum() / (2 * parts))
        _, part = pymetis.part_graph(
            parts,
            pymetis.CSRAdjacency(self._first_link, self._neighbours),
            vweights=np.ceil(load / load.mean() * _NEURON_STEPS).astype(np.int64),
            eweights=self._weights,
            tpwgts=(shares / shares.sum()).tolist(),
            recursive=self._count <= _LARGEST_BISECTED,
            options=pymetis.Options(seed=seed + 1),
        )
        return np.asarray(part, np.int64)


def _rings(graph: Hypergraph, number: Array) -> tuple[Array, Array, Array]:
    """The two ends and the weight of each link. `number` is -1 for a neuron that is left out."""
    on_chip = np.flatnonzero((graph.sender != HOST) & (graph.sizes > 0))
    edge = np.concatenate([on_chip, graph.edge_of_pin], dtype=np.int32)
    member = number[np.concatenate([graph.sender[on_chip], graph.pins])]
    edge = edge[member >= 0]
    member = member[member >= 0]

    # Large hyperedges are thinned first, since small ones say the most about which neurons belong together.
    sizes = np.bincount(edge, minlength=len(graph.sizes))
    most_links = max(_MOST_LINKS, _FEWEST_LINKS_A_NEURON * (int(number.max()) + 1))
    kept_share = _longest_ring(sizes, most_links) / np.maximum(sizes, 1)
    place = (scramble(np.arange(len(edge))) & np.uint64((1 << _ORDER_BITS) - 1)).astype(np.int32)
    kept = np.flatnonzero(place < (kept_share * (1 << _ORDER_BITS))[edge])
    kept = kept[np.argsort(edge[kept].astype(np.int64) << _ORDER_BITS | place[kept], kind="stable")]
    edge = edge[kept]
    member = member[kept].astype(np.int64)

    following = np.arange(1, len(edge) + 1)
    last = np.flatnonzero(np.diff(edge, append=-1))
    following[last] = np.append(0, last + 1)[:-1]
    linked = member != member[following]
    weight = np.ceil(graph.weight * _LINK_STEPS).astype(np.int64)[edge]
    return member[linked], member[following][linked], weight[linked]


def _longest_ring(sizes: Array, most_links: int) -> int:
    """The length to which rings must be cut, so that they have no more links than this."""
    rings_of_at_least = np.cumsum(np.bincount(sizes)[::-1])[::-1][1:]
    return max(2, int(np.cumsum(rings_of_at_least).searchsorted(most_links, "right")))
