"""Large convolutions in the reference interpreter, which lists only the synapses that a step's spikes reach.

Integers may be added in any order, so a busy step of an integer convolution is a matrix product instead.
"""

from collections.abc import Iterator

import numpy as np

from axonc.compiler.arrays import ranges
from axonc.compiler.ir.convolution import Convolution, shared_kernel
from axonc.compiler.ir.network import Network, Projection
from axonc.compiler.ir.types import Array
from axonc.runtime.engines.sliding import sliding_projections

_BATCH = 1 << 16  # synapses that are listed at a time
_PRODUCT_BATCH = 1 << 23  # inputs, each counted for every window that reads it, that are multiplied at a time
_COST_OF_LISTING = 4  # a listed synapse takes as long as this many numbers that are laid out for a product
_EXACT_IN_FLOAT64 = 2**53


class SlidingKernel:
    def __init__(self, projection: Projection, kernel: Array) -> None:
        geometry = projection.connector
        assert isinstance(geometry, Convolution)
        self.projection = projection
        self._geometry = geometry
        self._reach = geometry.reach()
        outputs, self._depth = kernel.shape[:2]
        self._fan = outputs // geometry.groups
        by_group = kernel.reshape(geometry.groups, self._fan, self._depth, -1)
        by_input = np.ascontiguousarray(np.moveaxis(by_group, 1, -1))
        self._weights = by_input.reshape(geometry.in_shape[0], -1, self._fan)  # [input channel, tap, output channel]
        self._by_group = by_group.reshape(geometry.groups, self._fan, -1)
        self._largest_weight = max(kernel.max().item(), -kernel.min().item())

    def suits_a_product(self, factors: Array) -> bool:
        """Whether `sums` is exact for spikes with these factors, and quicker than listing their synapses."""
        geometry = self._geometry
        if self._by_group.dtype.kind != "i" or factors.dtype.kind != "i":
            return False
        largest_sum = self._largest_weight * np.abs(factors.astype(float)).sum()
        listed = len(factors) * geometry.expected_count / geometry.n_pre
        laid_out = self._by_group.size + geometry.expected_count / self._fan
        return bool(largest_sum < _EXACT_IN_FLOAT64 and listed * _COST_OF_LISTING > laid_out)

    def sums(self, neurons: Array, factors: Array, by_sign: bool) -> Array:
        """[sign, output]: what some spikes bring. With `by_sign`, the negative weights have a second row."""
        geometry = self._geometry
        sources = neurons - self.projection.pre.indices[0]
        is_read = (sources >= 0) & (sources < geometry.n_pre)
        area = geometry.n_pre // geometry.in_shape[0]
        image = np.zeros((geometry.in_shape[0], area + 1))  # the padding reads the last place, which stays 0
        image[np.divmod(sources[is_read], area)] = factors[is_read]

        parts = [self._by_group.clip(min=0), self._by_group.clip(max=0)] if by_sign else [self._by_group]
        weights = np.array(parts, float)
        stride = max(1, _PRODUCT_BATCH // (geometry.groups * weights.shape[-1]))
        products = []
        for start in range(0, geometry.places, stride):
            places = np.arange(start, min(start + stride, geometry.places))
            windows = image.take(geometry.seen_from(places).T, axis=1)
            products.append(weights @ windows.reshape(geometry.groups, -1, len(places)))
        return np.concatenate(products, axis=-1).reshape(len(parts), -1).astype(np.int64)

    def reached_by(self, neurons: Array) -> Iterator[tuple[Array, Array, Array]]:
        """Batches of synapses in the order of `neurons`: each one's index into that, its target and its weight."""
        sources = neurons - self.projection.pre.indices[0]
        spikes = np.flatnonzero((sources >= 0) & (sources < self._geometry.n_pre))
        stride = max(1, _BATCH // self._weights[0].size)
        for start in range(0, len(spikes), stride):
            some = spikes[start : start + stride]
            yield self._synapses(some, sources[some])

    def _synapses(self, spikes: Array, sources: Array) -> tuple[Array, Array, Array]:
        reach = self._reach
        places = self._geometry.places

        # First there is an entry for each spike and each tap that reads it.
        channel, place = np.divmod(sources, len(reach.pattern))
        first = reach.first[reach.pattern[place]]
        stop = reach.first[reach.pattern[place] + 1]
        entries = ranges(first, stop)
        spike, channel, place = (column.repeat(stop - first) for column in (spikes, channel, place))
        output_place = reach.origin[place] + reach.offset[entries]
        first_channel = channel // self._depth * self._fan

        # Each of those has a synapse onto every output channel of its group.
        first_post = self.projection.post.indices[0] + first_channel * places + output_place
        post = first_post[:, None] + np.arange(self._fan) * places
        weight = self._weights[channel, reach.tap[entries]]
        return spike.repeat(self._fan), post.ravel(), weight.ravel()


def sliding_kernels(network: Network) -> dict[str, list[SlidingKernel]]:
    """By source population."""
    kernels: dict[str, list[SlidingKernel]] = {name: [] for name in network.by_name}
    for target in network.by_name:
        for projection in sliding_projections(network, target):
            kernel = shared_kernel(projection)
            if kernel is not None:
                kernels[projection.pre.population].append(SlidingKernel(projection, kernel))
    return kernels
