"""Lays out a static projection so that a closed loop can give it new weights in place.

The usual tiles share equal weights, and do not remember which synapse each belongs to. So the projection is laid out
once more with a different label for each synapse as its weight. Wherever a label lands, that synapse's weight belongs.
"""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from axonc.compiler.ir.connectors import Pairs
from axonc.compiler.ir.evaluate import evaluate
from axonc.compiler.ir.expr import lookup
from axonc.compiler.ir.network import SYNAPSE, Network, Projection
from axonc.compiler.ir.types import F32, Array
from axonc.runtime.engines.native.memory import aligned
from axonc.runtime.engines.native.slices import Slice
from axonc.runtime.engines.native.tiles import Tile, build_tiles
from axonc.runtime.engines.ranks import ALONE


def has_own_tiles(network: Network, projection: Projection) -> bool:
    """Whether its tiles hold no other synapses. `network` is spelled out, and has an earlier version of it."""
    route = (projection.pre.population, projection.port)
    alongside = [
        other.name
        for other in network.incoming[projection.post.population]
        if (other.pre.population, other.port) == route and not other.plasticity
    ]
    holds_labels = projection.weight.type is not F32
    return alongside == [projection.name] and projection.sends is None and holds_labels


class WritableWeights:
    """The weights of the projections that it is given are constants, or tables by the synapse's id."""

    def __init__(self, network: Network, projection: Projection, slices: Sequence[Slice]) -> None:
        self._projection = projection
        self._is_split = len(network.channels_of(projection)) > 1
        drawn = projection.synapses()
        by_id = np.argsort(drawn.id)
        self._ids = drawn.id[by_id]
        self._is_negative = drawn.weight[by_id] < 0

        # A label has its weight's sign, which chooses the channel of a split port. 0 stands for no synapse.
        labels = np.arange(1, len(by_id) + 1) * np.where(self._is_negative, -1, 1)
        source = network[projection.pre.population]
        target = network[projection.post.population]
        labelled = replace(
            projection,
            pre=source.neurons,
            post=target.neurons,
            connector=Pairs(source.size, target.size, drawn.pre[by_id], drawn.post[by_id]),
            weight=lookup(labels.astype(drawn.weight.dtype), SYNAPSE),
            delay=projection.delay if projection.delay.is_const else lookup(drawn.delay[by_id], SYNAPSE),
        )
        alone = replace(network, projections=(labelled,))

        self.tiles: list[tuple[int, Tile]] = []  # each with its worker
        self._labels: list[Array] = []  # of each tile's weights
        for neurons, worker in slices:
            for tile in build_tiles(alone, target, neurons, ALONE):
                self._labels.append(abs(tile.weights).astype(np.int64))
                weights = aligned(len(tile.weights), drawn.weight.dtype)
                self.tiles.append((worker, replace(tile, weights=weights, columns=None)))

    def store(self, projection: Projection) -> bool:
        """Takes the weights of another version of the projection, unless its synapses would belong in other places."""
        if projection.connector is not self._projection.connector or projection.delay is not self._projection.delay:
            return False
        by_label = np.zeros(len(self._ids) + 1, projection.weight.type.dtype)
        by_label[1:] = evaluate(projection.weight, {SYNAPSE.value: self._ids})
        if self._is_split and not np.array_equal(by_label[1:] < 0, self._is_negative):
            return False
        for labels, (_, tile) in zip(self._labels, self.tiles, strict=True):
            tile.weights[:] = by_label[labels]
        return True
