"""Writes a network as a NIR graph. What NIR has no field for (dt, the reset, the integration) goes into metadata."""

import math
from collections.abc import Iterator
from dataclasses import dataclass, replace
from itertools import pairwise
from pathlib import Path

import numpy as np

from axonc.compiler.diagnostics import InputError, warn
from axonc.compiler.ir.bounds import bounds
from axonc.compiler.ir.connectors import OneToOne
from axonc.compiler.ir.convolution import Convolution, shared_kernel
from axonc.compiler.ir.network import Network, Neurons, Population, Projection
from axonc.compiler.ir.types import Array
from axonc.compiler.transforms.fold import Filter, Linear, Matrix, Scaling, as_matrix, fold
from axonc.frontends import limits
from axonc.frontends.nir.equivalents import Equivalent, equivalent
from axonc.frontends.nir.file import write_graph
from axonc.frontends.nir.graph import INPUT, OUTPUT, Graph, Node, unused

_ALL_WEIGHTS = (-math.inf, math.inf)
_POSITIVE_WEIGHTS = (0, math.inf)
_NEGATIVE_WEIGHTS = (-math.inf, 0)
_MOST_DELAYS_COUNTED = 16  # in the estimate of a projection's size, since bounds on random delays are loose


@dataclass
class _Link:
    """A linear map with one delay. It becomes a short path of nodes."""

    name: str  # of the projection that it comes from
    source: str  # a population
    target: str  # a node
    delay: int  # in steps
    linear: Linear
    bias: Array | None = None  # for each target


def save(network: Network, path: Path) -> None:
    """Loading the file gives the same spikes. A source of spikes becomes an Input."""
    if network.plastic:
        projection = next(iter(network.plastic.values()))
        message = f"NIR cannot express the rule of '{projection.name}'"
        raise InputError(message, projection.span, help="export a model with fixed weights")
    if network.currents:
        raise InputError(
            "NIR cannot express an injected current", network.currents[0].span, help="export to a .nn file"
        )
    if network.columns:
        place = network[network.columns.order[0]].span
        raise InputError("NIR cannot express layers and their segments", place, help="export to a .nn file")
    writer = _Writer(network)
    for population in network.populations:
        writer.add(population)
    try:
        write_graph(writer.graph(), path)
    except OSError as error:
        raise InputError(f"cannot write '{path}': {error.strerror or error}") from None


class _Writer:
    def __init__(self, network: Network) -> None:
        self._network = network
        self._nodes: dict[str, Node] = {}
        self._edges: list[tuple[str, str]] = []
        self._links: list[_Link] = []
        self._owners: dict[str, Population] = {}  # of each node with neurons

    def add(self, population: Population) -> None:
        name = population.name
        if "/" in name or name == ".":
            raise InputError(f"a NIR node cannot be named '{name}'", population.span, help="rename the population")
        if population.model.is_source:
            self._add_source(population)
        else:
            self._add_neurons(population)

    def _add_source(self, population: Population) -> None:
        name = population.name
        if not population.model.is_input:
            message = f"NIR has no sources, so '{name}' becomes an Input"
            warn(message, population.span, help="record its spikes and feed them")
        self._nodes[name] = Node(name, INPUT)
        self._owners[name] = population

    def _add_neurons(self, population: Population) -> None:
        name = population.name
        incoming = [projection for projection in self._network.incoming[name] if projection.connector.expected_count]
        channels = {channel for projection in incoming for channel in self._channels(projection)}
        found = equivalent(population, channels, self._network.dt)
        if found.nodes[0].metadata.get("reset") == "subtract":
            help = "axonc reads it back from the metadata; tell other tools yourself"
            warn(f"NIR cannot say that '{name}' resets by subtraction", population.span, help=help)
        for node in found.nodes:
            self._nodes[node.name] = node
            self._owners[node.name] = population
        if population.readout:
            own = found.nodes[0]
            self._nodes[name] = replace(own, metadata={**own.metadata, "readout": population.readout})
        self._edges += [(node.name, name) for node in found.nodes[1:]]
        links = [link for projection in incoming for link in self._links_of(projection, found)]
        if found.bias.any():
            links = _with_bias(links, population, np.broadcast_to(found.bias, population.size))
        self._links += links

    def _channels(self, projection: Projection) -> list[str]:
        """The channels that its weights can reach: the first for positive ones, and the last for negative ones."""
        channels = [channel for _, channel in self._network.channels_of(projection)]
        low, high = bounds(projection.weight)
        if low >= 0:
            return channels[:1]
        if high <= 0:
            return channels[-1:]
        return channels

    def _links_of(self, projection: Projection, found: Equivalent) -> Iterator[_Link]:
        size = self._network[projection.post.population].size
        inlets = [found.inlets[channel] for channel in self._channels(projection)]
        weight_ranges = [_ALL_WEIGHTS] if len(inlets) == 1 else [_POSITIVE_WEIGHTS, _NEGATIVE_WEIGHTS]
        for inlet, weight_range in zip(inlets, weight_ranges, strict=True):
            gain = Scaling(np.broadcast_to(inlet.gain, size))
            for delay, linear in self._maps(projection, weight_range):
                scaled = fold(linear, gain)
                yield _Link(projection.name, projection.pre.population, inlet.node, delay + inlet.wait, scaled)

    def _maps(self, projection: Projection, weight_range: tuple[float, float]) -> Iterator[tuple[int, Linear]]:
        """A map for each delay, of the weights that lie within the range."""
        compact = self._compact_map(projection, weight_range)
        if compact is not None:
            yield projection.delay.value, compact
            return
        sources = self._network[projection.pre.population].size
        targets = self._network[projection.post.population].size
        delay_spread = np.ptp(bounds(projection.delay)).clip(max=_MOST_DELAYS_COUNTED)
        _require_room(sources * targets * (1 + delay_spread), projection.name)
        synapses = projection.synapses()
        for delay in np.unique(synapses.delay).tolist():
            chosen = synapses.delay == delay
            entries = synapses.post[chosen].astype(np.int64) * sources + synapses.pre[chosen]
            weights = synapses.weight[chosen].clip(*weight_range)
            summed = np.bincount(entries, weights, minlength=targets * sources)
            yield delay, Matrix(summed.reshape(targets, sources))

    def _compact_map(self, projection: Projection, weight_range: tuple[float, float]) -> Linear | None:
        """The projection as a kernel or a scaling, if it is one between whole populations, with one delay."""
        joins_whole = self._is_whole(projection.pre) and self._is_whole(projection.post)
        if not joins_whole or not projection.delay.is_const:
            return None
        connector = projection.connector
        kernel = shared_kernel(projection)
        if kernel is not None and isinstance(connector, Convolution) and _is_symmetric(connector):
            return Filter(connector, kernel.clip(*weight_range))
        if isinstance(connector, OneToOne):
            return Scaling(projection.synapses().weight.clip(*weight_range))
        return None

    def _is_whole(self, neurons: Neurons) -> bool:
        size = self._network[neurons.population].size
        return np.array_equal(neurons.array, np.arange(size))

    def graph(self) -> Graph:
        """The whole graph, once every population has been added."""
        shapes = self._shapes()
        for name, owner in self._owners.items():
            self._nodes[name] = _shaped(self._nodes[name], shapes[owner.name])
        for link in self._links:
            self._add_path(link, shapes[link.source])
        for name in self._outputs():
            output = self._new("output", OUTPUT, shape=np.array(shapes[name]))
            self._edges.append((name, output))
        return Graph(self._nodes, self._edges, {"dt": self._network.dt})

    def _shapes(self) -> dict[str, tuple[int, ...]]:
        """NIR can flatten but not reshape, so only inputs and the ends of convolutions keep their axes."""
        shapes = {}
        for population in self._network.populations:
            shapes[population.name] = population.shape if population.model.is_source else (population.size,)
        for link in self._links:
            if isinstance(link.linear, Filter):
                target = self._owners[link.target].name
                shapes[target] = link.linear.geometry.out_shape
                shapes[link.source] = link.linear.geometry.in_shape
        return shapes

    def _outputs(self) -> list[str]:
        """The populations that send to no other, or else the last one."""
        senders = {link.source for link in self._links if self._owners[link.target].name != link.source}
        neurons = [population.name for population in self._network.populations if not population.model.is_source]
        last_layers = [name for name in neurons if name not in senders]
        return last_layers or neurons[-1:]

    def _new(self, name: str, type: str, /, **fields: object) -> str:
        name = unused(name.replace("/", "|"), self._nodes)
        self._nodes[name] = Node(name, type, fields)
        return name

    def _add_path(self, link: _Link, shape: tuple[int, ...]) -> None:
        """Adds a link's nodes and edges. The delay comes first, so that a bias is not delayed."""
        path = [link.source]
        # A loop takes one step even with no Delay node.
        implied_delay = 1 if link.source == link.target else 0
        if link.delay > implied_delay:
            seconds = np.full(shape, link.delay * self._network.dt)
            path.append(self._new(f"{link.name}.delay", "Delay", delay=seconds))
        if isinstance(link.linear, Scaling):
            path.append(self._new(link.name, "Scale", scale=link.linear.factors.reshape(shape)))
        elif isinstance(link.linear, Filter):
            path.append(self._new_convolution(link, link.linear))
        else:
            if len(shape) > 1:
                path.append(self._new_flatten(link, shape))
            path.append(self._new_matrix(link, link.linear))
        path.append(link.target)
        self._edges += pairwise(path)

    def _new_convolution(self, link: _Link, linear: Filter) -> str:
        geometry = linear.geometry
        # A convolution has one bias for each channel.
        bias = np.zeros(len(linear.kernel)) if link.bias is None else link.bias[:: geometry.places]
        return self._new(
            link.name,
            f"Conv{len(geometry.window)}d",
            weight=linear.kernel,
            groups=geometry.groups,
            bias=bias,
            input_shape=np.squeeze(geometry.in_shape[1:]),
            stride=np.squeeze(geometry.stride),
            padding=np.squeeze(geometry.padding),
            dilation=np.squeeze(geometry.dilation),
        )

    def _new_flatten(self, link: _Link, shape: tuple[int, ...]) -> str:
        return self._new(f"{link.name}.flat", "Flatten", input_type=np.array(shape), start_dim=0, end_dim=-1)

    def _new_matrix(self, link: _Link, linear: Matrix) -> str:
        weight = linear.weights
        if not isinstance(weight, np.ndarray):
            _require_room(math.prod(weight.shape), link.name)
            weight = weight.toarray()
        if link.bias is None:
            return self._new(link.name, "Linear", weight=weight)
        return self._new(link.name, "Affine", weight=weight, bias=link.bias)


def _shaped(node: Node, shape: tuple[int, ...]) -> Node:
    """The node with a value of each parameter for each neuron, from which NIR reads its shape."""
    if node.type == INPUT:
        return replace(node, fields={"shape": np.array(shape)})
    size = math.prod(shape)
    fields = {name: np.broadcast_to(value, size).reshape(shape) for name, value in node.fields.items()}
    return replace(node, fields=fields)


def _is_symmetric(geometry: Convolution) -> bool:
    """Whether NIR's padding, the same on both sides, gives this output."""
    before, after = geometry.sides.T
    # Extra padding at the far side changes nothing if it is too little for another window.
    extra = before - after
    is_harmless = (extra >= 0) & (extra < geometry.stride)
    return len(before) <= 2 and bool(is_harmless.all())


def _require_room(weights: float, name: str) -> None:
    limits.check(weights, limits.ARRAY_VALUES, f"weights in '{name}'", "NIR stores every projection as a full matrix")


def _with_bias(links: list[_Link], population: Population, bias: Array) -> list[_Link]:
    """Only an Affine node or a convolution has a bias, so one link becomes such a node."""
    name = population.name
    size = population.size
    arriving = [link for link in links if link.target == name]
    if not arriving:
        _require_room(size * size, name)
        no_weights = Matrix(np.zeros((size, size)))
        return [*links, _Link(f"{name}.bias", name, name, 1, no_weights, bias)]
    matrices = [link for link in arriving if isinstance(link.linear, Matrix)]
    link = (matrices or arriving)[0]
    if not _can_carry_as_kernel(link.linear, bias):
        link.linear = Matrix(as_matrix(link.linear))
    link.bias = bias
    return links


def _can_carry_as_kernel(linear: Linear, bias: Array) -> bool:
    """Whether the map is a convolution, and the bias is the same throughout each of its channels."""
    if not isinstance(linear, Filter):
        return False
    by_channel = bias.reshape(len(linear.kernel), -1)
    return not np.ptp(by_channel, axis=1).any()
