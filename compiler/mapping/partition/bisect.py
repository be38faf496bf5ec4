"""A first division of the neurons, by the multilevel partitioner METIS (Karypis and Kumar 1998).

METIS takes a graph, so each hyperedge becomes a ring through its pins, in a scrambled order, or a star from its sender.
Stars show the structure more sharply where neurons lie among their targets. Rings show it wherever the senders lie.
"""

import signal
from collections.abc import Iterator
from contextlib import contextmanager

import numpy as np

from axonc.compiler.arrays import starts
from axonc.compiler.ir.types import Array
from axonc.compiler.mapping.partition.hypergraph import Hypergraph
from axonc.compiler.mapping.place.problem import scramble

# The graph is thinned to so many links in all, but to no fewer than so many for each neuron.
_MOST_LINKS = 1_500_000
_FEWEST_LINKS_A_NEURON = 4
_THINNING = 0.8  # from one try to the next
_LARGEST_BISECTED = 200_000  # neurons; more are coarsened only once, and divided into all their parts together
_SMALL_EDGE = 4  # pins, added to the size by which the weight of a hyperedge is shared among its links
_LINK_STEPS = 16  # METIS takes whole weights, and a link of the mean weight gets this one
_NEURON_STEPS = 256  # the same for a neuron
_ORDER_BITS = 20  # of the random number that gives a pin its place in its ring


class Bisector:
    """Divides the same neurons as often as it is asked. The links to any others are left out."""

    def __init__(self, graph: Hypergraph, neurons: Array, *, stars: bool) -> None:
        self._count = len(neurons)
        number = np.full(graph.neurons + 1, -1, np.int32)  # the last entry is that of `HOST`
        number[neurons] = np.arange(self._count)
        left, right, weight = _links(graph, number, stars)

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
        with _passing_on_sigterm():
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


@contextmanager
def _passing_on_sigterm() -> Iterator[None]:
    """METIS takes SIGTERM for an error of its own, and jumps out of its handler with the signal still blocked."""
    try:
        yield
    except RuntimeError:
        signal.pthread_sigmask(signal.SIG_UNBLOCK, [signal.SIGTERM])
        signal.raise_signal(signal.SIGTERM)
        raise


def _links(graph: Hypergraph, number: Array, stars: bool) -> tuple[Array, Array, Array]:
    """The two ends and the weight of each link. `number` is -1 for a neuron that is left out."""
    member = number[graph.pins]
    edge = graph.edge_of_pin[member >= 0]
    member = member[member >= 0]

    # Large hyperedges are thinned first, since small ones say the most about which neurons belong together.
    sizes = np.bincount(edge, minlength=len(graph.sizes))
    most_links = max(_MOST_LINKS, _FEWEST_LINKS_A_NEURON * (int(number.max()) + 1))
    place = (scramble(np.arange(len(edge))) & np.uint64((1 << _ORDER_BITS) - 1)).astype(np.int32)
    kept = np.flatnonzero(place < (_kept_share(sizes, most_links) * (1 << _ORDER_BITS))[edge])
    kept = kept[np.argsort(edge[kept].astype(np.int64) << _ORDER_BITS | place[kept], kind="stable")]
    edge = edge[kept]
    member = member[kept].astype(np.int64)

    # In a ring each pin is linked to the next, and the last to the sender if that is among the neurons.
    following = np.arange(1, len(edge) + 1)
    is_last = np.diff(edge, append=-1) != 0
    following[is_last] = np.append(0, following[is_last])[:-1]
    sender = number[graph.sender[edge]]
    other = np.where((sender >= 0) & (is_last | stars), sender, member[following])

    linked = member != other
    weight = (graph.weight / (sizes + _SMALL_EDGE))[edge[linked]]
    steps = np.ceil(weight * _LINK_STEPS * len(weight) / (weight.sum() or 1)).astype(np.int64)
    return member[linked], other[linked], steps


def _kept_share(sizes: Array, most_links: int) -> Array:
    """Of each hyperedge's pins. Above some size, the share falls with the square of the size."""
    squares = np.maximum(sizes, 1).astype(float) ** 2
    whole = squares.max()
    while np.minimum(whole / squares, 1) @ sizes > most_links:
        whole *= _THINNING
    return np.asarray(np.minimum(whole / squares, 1))
