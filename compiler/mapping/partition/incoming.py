"""What the synapses onto any slice of neurons add up to, without drawing one."""

from collections.abc import Sequence

import numpy as np

from axonc.compiler.arrays import starts
from axonc.compiler.ir.connectors import Pairs
from axonc.compiler.ir.network import Network
from axonc.compiler.ir.types import Array


class IncomingLoad:
    """Rules count at their mean, and lists exactly.

    `prices` has what a synapse of each projection costs: one number, or one for each neuron of the source.
    """

    def __init__(self, network: Network, prices: Sequence[float | Array]) -> None:
        self._first = starts(np.array([population.size for population in network.populations]))
        first = dict(zip(network.by_name, self._first.tolist(), strict=False))
        # Rows of (start, stop, load per neuron), over all populations end to end.
        runs = [(0.0, float(self._first[-1]), 0.0)]
        lists = []
        for projection, price in zip(network.projections, prices, strict=True):
            post = projection.post
            indices = post.indices
            connector = projection.connector
            if not connector.expected_count:
                continue
            base = first[post.population]
            by_source = np.asarray(price)[projection.pre.array] if np.ndim(price) else np.asarray(price)
            load = float(by_source.mean()) * connector.expected_count / len(post)
            if isinstance(connector, Pairs):
                by_synapse = np.broadcast_to(by_source, len(projection.pre))[connector.pre]
                by_target = np.bincount(connector.post, by_synapse)
                positions = np.flatnonzero(by_target)
                neurons = base + post.take(positions).astype(np.int64)
                lists.append(np.column_stack([neurons, neurons + 1, by_target[positions]]))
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
