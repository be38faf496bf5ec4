"""Finds the convolutions whose rows of synapses all places can share. `emit/kernels.py` lays those rows out."""

from typing import NamedTuple

from axonc.compiler.ir.convolution import Convolution, Reach, whole_kernel
from axonc.compiler.ir.network import Network, Projection
from axonc.compiler.ir.types import Array

LARGE_CONVOLUTION = 1 << 20  # synapses; a smaller one has a row for each source, which is quicker to find
_WIDEST_REACH = 1 << 15  # in output places; the cells of a shared row must fit 16 bits


class SharedKernel(NamedTuple):
    geometry: Convolution
    reach: Reach
    weights: Array  # [output channel, input channel of its group, tap]

    @property
    def stored_share(self) -> float:
        """The share of its synapses that are stored: each weight, once for each pattern that has its tap."""
        outputs, depth, _ = self.weights.shape
        return min(outputs * depth * len(self.reach.tap) / self.geometry.expected_count, 1.0)


def shared_kernels(network: Network) -> dict[Projection, SharedKernel]:
    """A target must have one input channel, so that the cells of its neurons follow each other."""
    kernels = {}
    for projection in network.projections:
        geometry = projection.connector
        model = network[projection.post.population].model
        if not isinstance(geometry, Convolution) or geometry.expected_count < max(LARGE_CONVOLUTION, 1):
            continue
        weights = whole_kernel(network, projection)
        if weights is None or len(model.channels) > 1 or model.maximum_channels:
            continue
        reach = geometry.reach()
        if -reach.offset.min() < _WIDEST_REACH:
            kernels[projection] = SharedKernel(geometry, reach, weights.reshape(*weights.shape[:2], -1))
    return kernels
