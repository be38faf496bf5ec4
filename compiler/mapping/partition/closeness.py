"""Orders of the neurons in which the targets of each sender lie close together, so that lists of them compress."""

from collections.abc import Iterator

import numpy as np

from axonc.compiler.arrays import stable_order
from axonc.compiler.ir.types import Array
from axonc.compiler.mapping.partition.affinity import affinity_order
from axonc.compiler.mapping.partition.bisect import Bisector
from axonc.compiler.mapping.partition.hypergraph import Hypergraph

_NEIGHBOURHOOD = 64  # neurons
_QUICKLY_CLUSTERED = 2_000_000  # pins
_ROUNDS = 4
_AVERAGINGS = 2  # in each round


def close_orders(graph: Hypergraph) -> Iterator[Array]:
    """Orders to choose from. The first is that of many small parts, and the second also sorts within them."""
    parts = -(-graph.neurons // _NEIGHBOURHOOD)
    bisector = Bisector(graph, np.arange(graph.neurons), stars=True)
    order = stable_order(bisector.divide(np.ones(graph.neurons), np.ones(parts)), parts)
    yield order

    # Clustering is slower, but it turns each cluster to face its neighbours, so fewer lists are broken in two.
    if len(graph.pins) <= _QUICKLY_CLUSTERED:
        order = affinity_order(graph.edge_of_pin, graph.pins, graph.neurons)
    for _ in range(_ROUNDS):
        order = _drawn_together(graph, order)
    yield order


def _drawn_together(graph: Hypergraph, order: Array) -> Array:
    """Moves each neuron to the mean position of those that share its sources.

    A sender's targets count as separate *groups* where they lie far apart, so a distant target pulls no neuron away.
    """
    edge_stride = graph.neurons + _NEIGHBOURHOOD + 1  # leaves a wide gap between one edge and the next
    pins = np.sort(graph.edge_of_pin.astype(np.int64) * edge_stride + np.argsort(order)[graph.pins])
    group = np.cumsum(np.diff(pins, prepend=0) > _NEIGHBOURHOOD)
    sizes = np.bincount(group)
    has_company = sizes[group] > 1
    group = group[has_company]
    member = pins[has_company] % edge_stride
    company = np.bincount(member, sizes[group], graph.neurons)

    position = np.arange(graph.neurons, dtype=float)
    for _ in range(_AVERAGINGS):
        group_totals = np.bincount(group, position[member])
        totals = np.bincount(member, group_totals[group], graph.neurons)
        np.divide(totals, company, out=position, where=company > 0)
    return np.asarray(order[np.argsort(position, kind="stable")])
