"""Large convolutions in the reference interpreter, which lists only the synapses that a step's spikes reach.

Integers may be added in any order, so a busy step of an integer convolution is a matrix product instead. And a
convolution of moderate size is drawn after all, once listing its synapses has cost as much as that would.
"""

from collections.abc import Iterator, Mapping, Sequence

import numpy as np

from axonc.compiler.arrays import ranges
from axonc.compiler.ir.convolution import Convolution, shared_kernel
from axonc.compiler.ir.network import Network, Projection
from axonc.compiler.ir.types import Array
from axonc.runtime.engines.reference_fanouts import Fanout, arrive, factors_of, fanouts_onto
from axonc.runtime.engines.reference_neurons import Spikes
from axonc.runtime.engines.sliding import sliding_projections

_BATCH = 1 << 16  # synapses that are listed at a time
_PRODUCT_BATCH = 1 << 23  # inputs, each counted for every window that reads it, that are multiplied at a time
_COST_OF_LISTING = 4  # a listed synapse takes as long as this many numbers that are laid out for a product
_EXACT_IN_FLOAT64 = 2**53
_MOST_DRAWN = 1 << 22  # synapses of one convolution
_COST_OF_DRAWING = 4  # a drawn synapse takes as long as this many listed ones
_COST_OF_A_LIST = 5000  # the NumPy calls of a list take as long as this many synapses in it
_COST_OF_A_PRODUCT = 20_000  # and those of a product as long as this many numbers


class SlidingKernel:
    def __init__(self, network: Network, projection: Projection, kernel: Array) -> None:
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
        self._network = network
        self._channels = network.channels_of(projection)
        target, channel = self._channels[0]
        self._takes_maximum = channel in network[target].model.maximum_channels
        self._listed = 0.0  # synapses so far, with an allowance for each list
        self._fanouts: list[Fanout] | None = None  # once it is drawn

    def deliver(self, sent: Spikes, rings: Mapping[tuple[str, str], Array], step: int) -> None:
        """`rings` has those of all input channels."""
        projection = self.projection
        count = self._geometry.expected_count
        reached = len(sent.neurons) * count / self._geometry.n_pre
        factors = factors_of(sent, self._takes_maximum)
        slots = [rings[key][(projection.delay.value + step) % len(rings[key])] for key in self._channels]
        if self._suits_a_product(reached, sent.or_ones(factors)):
            first = projection.post.indices[0]
            for due, sums in zip(slots, self.sums(sent.neurons, sent.or_ones(factors), len(slots) > 1), strict=True):
                due[first : first + len(sums)] += sums.astype(due.dtype)
        elif self._fanouts is not None:
            for fanout in self._fanouts:
                fanout.deliver(sent, rings[fanout.target, fanout.channel], step)
        else:
            self._list(sent.neurons, factors, slots)
            self._listed += reached + _COST_OF_A_LIST
            if count <= _MOST_DRAWN and self._listed > _COST_OF_DRAWING * count:
                self._fanouts = fanouts_onto(self._network, projection.post.population, [projection])

    def _list(self, neurons: Array, factors: Array | None, slots: Sequence[Array]) -> None:
        for spike, post, weight in self.reached_by(neurons):
            amounts = weight if factors is None else weight * factors[spike].astype(slots[0].dtype)
            # A split port has a second channel for the negative weights.
            choices: Sequence[Array | slice] = (weight >= 0, weight < 0) if len(slots) > 1 else (slice(None),)
            for due, chosen in zip(slots, choices, strict=True):
                arrive(due, post[chosen], amounts[chosen], self._takes_maximum)

    def _suits_a_product(self, reached: float, factors: Array) -> bool:
        """Whether `sums` is exact for spikes with these factors, and quicker than listing their synapses."""
        if self._takes_maximum or self._by_group.dtype.kind != "i" or factors.dtype.kind != "i":
            return False
        laid_out = self._by_group.size + self._geometry.expected_count / self._fan
        if reached * _COST_OF_LISTING <= laid_out + _COST_OF_A_PRODUCT:
            return False
        return bool(self._largest_weight * np.abs(factors.astype(float)).sum() < _EXACT_IN_FLOAT64)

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
                kernels[projection.pre.population].append(SlidingKernel(network, projection, kernel))
    return kernels
