"""Lays nodes along a line so that those which listen to the same sources are close.

A source's fan-out is a hyperedge, and it costs one message for each core that it touches. Clusters that share many
hyperedges are merged in pairs, level after level, as when a multilevel partitioner coarsens. The line is the order of
the leaves of that tree, so a run of any length is a few whole clusters, whatever a core holds.
"""

import numpy as np

from axonc.compiler.ir.types import Array

_NEIGHBOURS = 4  # each pin of a hyperedge is compared with this many others, so that the work follows the pins
_MATCHING_ROUNDS = 3


def affinity_order(source: Array, node: Array, count: int) -> Array:
    """A permutation of `range(count)`, given that each `source[i]` reaches `node[i]`."""
    sizes: Array = np.ones(count)
    levels = []
    source, node = source.astype(np.int64), node.astype(np.int64)
    while True:
        pins = np.sort(source * len(sizes) + node)
        source, node = np.divmod(pins[np.diff(pins, prepend=-1) > 0], len(sizes))
        left, right, shared = _shared_sources(source, node, len(sizes))
        if not len(left):
            break
        merged = _match(left, right, shared / (sizes[left] * sizes[right]), len(sizes))
        levels.append((merged, left, right, shared))
        node, sizes = merged[node], np.bincount(merged, sizes)
    order = np.arange(len(sizes))
    for merged, left, right, shared in reversed(levels):
        # Within its cluster, each part moves toward the clusters that it shares most with, the nearest above all.
        place = np.argsort(order)[merged]
        gap = place[right] - place[left]
        pull = shared * np.sign(gap) / np.maximum(gap * gap, 1)
        order = np.lexsort((np.bincount(left, pull, len(place)) - np.bincount(right, pull, len(place)), place))
    return order


def _shared_sources(source: Array, node: Array, count: int) -> tuple[Array, Array, Array]:
    """Pairs of nodes, each with the weight of the hyperedges that they share. A small hyperedge weighs more."""
    weight = 1 / np.bincount(source)[source]
    keys, weights = [], []
    for gap in range(1, _NEIGHBOURS + 1):
        pin = np.flatnonzero(source[gap:] == source[:-gap])
        keys.append(node[pin] * count + node[pin + gap])
        weights.append(weight[pin])
    pairs, pair = np.unique(np.concatenate(keys), return_inverse=True)
    return pairs // count, pairs % count, np.bincount(pair, np.concatenate(weights))


def _match(left: Array, right: Array, affinity: Array, count: int) -> Array:
    """Each node's new cluster. Nodes that prefer each other merge, and one that is left over joins its favourite."""
    # Scrambled ties let a regular grid match everywhere at once.
    scramble = (left * 0x9E3779B1 ^ right * 0x85EBCA6B) % 65521
    rank = np.argsort(-affinity * (1 + scramble * 1e-9), kind="stable")
    left, right, nodes = left[rank], right[rank], np.arange(count)
    leader, free = nodes.copy(), np.ones(count, bool)
    first_choice = choice = _favourites(left, right, count)
    for _ in range(_MATCHING_ROUNDS):
        mutual = (choice[choice] == nodes) & (choice != nodes)
        leader[mutual], free[mutual] = np.minimum(nodes, choice)[mutual], False
        open_pairs = free[left] & free[right]
        left, right = left[open_pairs], right[open_pairs]
        choice = _favourites(left, right, count)
    joining = free & ~free[first_choice]
    leader[joining] = leader[first_choice[joining]]
    return np.unique(leader, return_inverse=True)[1]


def _favourites(left: Array, right: Array, count: int) -> Array:
    """Each node's partner in the first pair that it is part of, or itself."""
    best = np.full(count, len(left))
    np.minimum.at(best, left, np.arange(len(left)))
    np.minimum.at(best, right, np.arange(len(left)))
    choice, paired = np.arange(count), best < len(left)
    choice[paired] = left[best[paired]] + right[best[paired]] - choice[paired]
    return choice
