"""Finds the layer of weights in a folded chain, since NeuroBench counts that layer and not the poolings around it."""

import numpy as np

from axonc.compiler.ir.network import WeightLayer
from axonc.compiler.transforms.fold import Filter, Linear, Matrix, Scaling, fold
from axonc.frontends.nir.chains import Chain


def weight_layer(chain: Chain) -> WeightLayer | None:
    """None if the projection's own weights are what to count, or if no single layer stands for them."""
    maps = [(name, linear) for name, linear in chain.maps if not isinstance(linear, Scaling)]
    weighted = [place for place, (_, linear) in enumerate(maps) if _has_weights(linear)]
    if not weighted:
        return WeightLayer("", np.zeros((0, 0), bool))
    if len(weighted) > 1 or len(maps) == 1:
        return None
    name, layer = maps[weighted[0]]

    pooling: Linear = Scaling(np.ones(1))
    for _, earlier in maps[: weighted[0]]:
        pooling = fold(pooling, earlier)
    if isinstance(layer, Filter):
        found = WeightLayer(name, layer.kernel != 0, layer.geometry)
    elif isinstance(layer, Matrix) and isinstance(layer.weights, np.ndarray):
        found = WeightLayer(name, layer.weights != 0)
    else:
        return None
    if isinstance(pooling, Scaling):
        return found
    if isinstance(pooling, Filter) and not _has_weights(pooling):
        return WeightLayer(name, found.is_nonzero, found.geometry, pooling.geometry, float(pooling.kernel.max()))
    return None


def _has_weights(linear: Linear) -> bool:
    """Poolings have none, and nor do maps that only pick, join or add their inputs."""
    if isinstance(linear, Filter):
        is_channelwise = linear.kernel.shape[:2] == (linear.geometry.groups, 1)
        return not (is_channelwise and np.isin(linear.kernel, (0, linear.kernel.max())).all())
    return isinstance(linear, Matrix) and (isinstance(linear.weights, np.ndarray) or (linear.weights.data != 1).any())
