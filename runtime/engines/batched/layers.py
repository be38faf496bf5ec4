"""Recognises a network of dense and convolutional layers, and lays each layer out.

A layer is stored place by place, with the channels of a place side by side. A dense layer is one place. A *frame* is
one step of one trial, and a *tile* is the sums that are made at a time: some frames, or a band of one frame's places.
"""

import math
from dataclasses import dataclass
from graphlib import TopologicalSorter
from typing import NamedTuple

import numpy as np

from axonc.compiler.ir.connectors import AllToAll, OneToOne, Pairs
from axonc.compiler.ir.convolution import Convolution, convolution, shared_kernel
from axonc.compiler.ir.evaluate import evaluate
from axonc.compiler.ir.expr import variables
from axonc.compiler.ir.network import SYNAPSE, Network, Neurons, Population, Projection
from axonc.compiler.ir.schedule import stages
from axonc.compiler.ir.types import BOOL, F64, Array
from axonc.compiler.transforms.kernel import Kernel, kernel_of
from axonc.runtime.engines.batched.taps import TapTables, tap_tables
from axonc.runtime.engines.native.convolutions import PackedKernel, cached_packing
from axonc.runtime.engines.native.memory import aligned_copy, divide_up

OCTET = 8  # channels; as doubles they fill the widest vector
PLACES_PER_WORD = 32  # of a layer's spikes. A band is whole words
_MOST_LANES = 64  # channels that are summed in registers at a time
_FEWER_LANES = 32  # where more would overfill the cache, or leave a matrix product too few registers
_CACHED_WEIGHTS = 1 << 17  # so many stay in the second-level cache
_SMALL_TILE = 1 << 15  # sums; with the states they stay in that cache too
_LARGE_TILE = 512  # places, over all frames; enough to share the cost of fetching weights that are not in the cache
_MOST_ENTRIES = 1 << 23  # that a tile's lists have room for
_LONGEST_DELAY = 64  # steps
_MOST_POPULATIONS = 256  # with more, planning would take longer than it saves
_LARGEST_MATRIX = 1 << 26  # weights
_SPARSEST_MATRIX = 1 / 8  # the share of all pairs below which rows of synapses are quicker


@dataclass(frozen=True, eq=False)
class Connection:
    """A projection, as a convolution onto its layer."""

    projection: Projection
    geometry: Convolution
    weights: PackedKernel
    channel: int  # which of the model's input channels it reaches

    @property
    def source(self) -> str:
        return self.projection.pre.population

    @property
    def delay(self) -> int:
        return int(self.projection.delay.value)

    @property
    def is_gathered(self) -> bool:
        """Whether each place lists the rows of weights that reach it, and then sums them in registers."""
        return self.geometry.groups == 1

    @property
    def row_type(self) -> np.dtype:
        """What numbers a row of weights."""
        rows = self.geometry.in_shape[0] * self.weights.weights.shape[3]
        return np.dtype(np.uint16 if rows <= 1 << 16 else np.uint32)

    @property
    def tap_tables(self) -> TapTables:
        return tap_tables(self.weights)

    @property
    def longest_list(self) -> int:
        """A place hears each source once. The spare list may get all the taps of one spike."""
        geometry = self.geometry
        return max(min(geometry.n_pre, math.prod(geometry.kernel_shape[1:])), math.prod(geometry.window))


@dataclass(frozen=True, eq=False)
class Layer:
    population: Population
    kernel: Kernel
    values: dict[str, Array]  # its constants and initial states, by neuron
    channels: int
    width: int  # the cells of a place: its channels, and some spare ones
    connections: list[Connection]  # in the order in which the reference interpreter adds them

    @property
    def name(self) -> str:
        return self.population.name

    @property
    def places(self) -> int:
        return self.population.size // self.channels

    @property
    def has_cached_weights(self) -> bool:
        return sum(each.weights.weights.size for each in self.connections) <= _CACHED_WEIGHTS

    @property
    def tile(self) -> tuple[int, int]:
        """The frames and the places of a tile."""
        most = max(_SMALL_TILE // self.width, 1) if self.has_cached_weights else _LARGE_TILE
        most = min(most, max(_MOST_ENTRIES // max(each.longest_list for each in self.connections), 1))
        if self.places <= most:
            return most // self.places, self.places
        return 1, min(divide_up(most, PLACES_PER_WORD) * PLACES_PER_WORD, self.places)

    def by_cell(self, name: str) -> Array:
        """One of `values`, in the layer's own order. Spare cells copy the last channel."""
        values = self.values[name]
        if not values.ndim:
            return aligned_copy(values, 1)
        by_place = values.reshape(self.channels, self.places).T
        filled = np.pad(by_place, ((0, 0), (0, self.width - self.channels)), mode="edge")
        return aligned_copy(filled.ravel(), filled.size)

    def by_neuron(self, cells: Array) -> Array:
        """From [..., cell] to [..., neuron]."""
        leading = cells.shape[:-1]
        by_place = cells.reshape(*leading, self.places, self.width)[..., : self.channels]
        return by_place.swapaxes(-1, -2).reshape(*leading, self.population.size)


class Stage(NamedTuple):
    """Layers that advance together. Unless they form a loop there is one, and it can take many steps at once."""

    layers: list[Layer]
    is_loop: bool


def sends_one_at_most(population: Population) -> bool:
    """Whether a neuron never sends several spikes in a step."""
    spike = population.model.spike
    return spike is None or spike.type is BOOL


def layered(network: Network) -> list[Stage] | None:
    """The stages in which a network can run, or None if it needs a session."""
    if network.columns or network.currents or len(network.populations) > _MOST_POPULATIONS:
        return None
    if not all(map(_is_plain_population, network.populations)):
        return None
    if not all(_is_plain_projection(network, projection) for projection in network.projections):
        return None
    order = [name for stage in stages(network) for name in stage]
    layers = {}
    for name in order:
        if not network[name].model.is_input:
            layer = _layer(network, network[name], order)
            if layer is None:
                return None
            layers[name] = layer
    return _in_stages(layers) if layers else None


def _is_plain_population(population: Population) -> bool:
    model = population.model
    if model.is_source:
        return model.is_input
    only_adds = all(
        port.type is F64 and not (port.split or port.takes_maximum or port.weights_of) for port in model.ports.values()
    )
    return only_adds and not model.emitted and (model.payload is None or sends_one_at_most(population))


def _is_plain_projection(network: Network, projection: Projection) -> bool:
    if projection.plasticity or projection.sends or projection.recorded:
        return False
    if not projection.delay.is_const or projection.delay.value > _LONGEST_DELAY:
        return False
    connector = projection.connector
    if isinstance(connector, AllToAll | Pairs):
        pairs = connector.n_pre * connector.n_post
        is_full = _SPARSEST_MATRIX * pairs <= connector.expected_count and pairs <= _LARGEST_MATRIX
        if projection.weight.is_const or not is_full:
            return False
    elif not isinstance(connector, Convolution | OneToOne):
        return False
    return _is_whole(network, projection.pre) and _is_whole(network, projection.post)


def _is_whole(network: Network, neurons: Neurons) -> bool:
    return isinstance(neurons.indices, range) and neurons.indices == range(network[neurons.population].size)


def _layer(network: Network, population: Population, order: list[str]) -> Layer | None:
    incoming = network.incoming[population.name]
    projections = sorted(incoming, key=lambda each: (-each.delay.value, order.index(each.pre.population)))
    # Two projections from one source would have to be added a spike at a time.
    origins = {(each.pre.population, each.delay.value, each.port) for each in projections}
    channel_counts = {_channels_reached(each) for each in projections} - {None}
    if not projections or len(origins) < len(projections) or len(channel_counts) > 1:
        return None
    channels = next(iter(channel_counts), None) or population.size
    geometries = [_geometry(projection, channels) for projection in projections]

    blocks = divide_up(channels, _most_lanes(network, projections, geometries))
    lanes = divide_up(channels, blocks * OCTET) * OCTET
    connections = []
    for projection, geometry in zip(projections, geometries, strict=True):
        own_lanes = lanes if geometry.groups == 1 else channels // geometry.groups
        weights = cached_packing(projection, geometry, own_lanes, _kernel)
        if weights is None:
            return None
        connections.append(
            Connection(projection, geometry, weights, list(population.model.ports).index(projection.port))
        )
    kernel, values = kernel_of(population, network.dt)
    return Layer(population, kernel, values, channels, divide_up(channels, lanes) * lanes, connections)


def _channels_reached(projection: Projection) -> int | None:
    """Into how many channels it divides its target. One to one fits any number."""
    connector = projection.connector
    if isinstance(connector, OneToOne):
        return None
    return connector.out_shape[0] if isinstance(connector, Convolution) else connector.n_post


def _geometry(projection: Projection, channels: int) -> Convolution:
    connector = projection.connector
    if isinstance(connector, Convolution):
        return connector
    if isinstance(connector, OneToOne):
        return convolution((channels, connector.n_post // channels), (channels, 1, 1), groups=channels)
    return convolution((connector.n_pre, 1), (connector.n_post, connector.n_pre, 1))


def _most_lanes(network: Network, projections: list[Projection], geometries: list[Convolution]) -> int:
    for projection, geometry in zip(projections, geometries, strict=True):
        taps_per_spike = math.prod(map(divide_up, geometry.window, geometry.stride))
        rows = geometry.kernel_shape[1] * taps_per_spike
        is_product = geometry.places == 1 and network[projection.pre.population].model.payload is not None
        if is_product or rows * _MOST_LANES > _CACHED_WEIGHTS:
            return _FEWER_LANES
    return _MOST_LANES


def _kernel(projection: Projection, geometry: Convolution) -> Array | None:
    """The weights in the geometry's `kernel_shape`, or None if no kernel stands for them."""
    connector = projection.connector
    if isinstance(connector, Convolution):
        return shared_kernel(projection)
    if isinstance(connector, AllToAll) and variables(projection.weight).keys() == {SYNAPSE.value}:
        ids = np.arange(connector.n_post * connector.n_pre)
        return evaluate(projection.weight, {SYNAPSE.value: ids}).reshape(geometry.kernel_shape)
    synapses = projection.synapses()
    if isinstance(connector, OneToOne):
        by_channel = synapses.weight.reshape(geometry.groups, -1, 1)
        return by_channel[:, :1] if (by_channel == by_channel[:, :1]).all() else None
    pairs = synapses.post.astype(np.int64) * connector.n_pre + synapses.pre
    if np.bincount(pairs).max() > 1:
        return None
    matrix = np.zeros(geometry.kernel_shape)
    matrix.ravel()[pairs] = synapses.weight
    return matrix


def _in_stages(layers: dict[str, Layer]) -> list[Stage]:
    """Layers that reach each other share a stage, in which they keep their order."""
    sources = {name: {each.source for each in layer.connections} & layers.keys() for name, layer in layers.items()}
    upstream = {name: set(own) for name, own in sources.items()}
    for between in layers:  # Warshall's algorithm
        for own in upstream.values():
            if between in own:
                own |= upstream[between]
    members = {
        name: tuple(other for other in layers if other == name or (other in own and name in upstream[other]))
        for name, own in upstream.items()
    }
    order: TopologicalSorter[tuple[str, ...]] = TopologicalSorter()
    for name, stage in members.items():
        order.add(stage, *({members[source] for source in sources[name]} - {stage}))
    return [Stage([layers[name] for name in stage], stage[0] in upstream[stage[0]]) for stage in order.static_order()]
