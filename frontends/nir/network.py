"""Builds a network from a graph: a population for each node with neurons, and a projection for each chain."""

from collections import Counter
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from typing import Any

from axonc.compiler.diagnostics import InputError, Span, note
from axonc.compiler.ir.network import VOLTAGE_READOUTS, Network, WeightLayer
from axonc.compiler.transforms.fold import Filter, Linear, Scaling, as_matrix
from axonc.frontends.builder.models import sources
from axonc.frontends.builder.models.neurons import NeuronType
from axonc.frontends.builder.network import Builder
from axonc.frontends.builder.values.units import UNITS, Unit, join
from axonc.frontends.builder.wiring import connectors
from axonc.frontends.builder.wiring.selections import Selection
from axonc.frontends.frameworks.neuron import model_of, port_name
from axonc.frontends.nir.chains import Chain, Signal, arrivals, between_neurons, has_neurons
from axonc.frontends.nir.graph import INPUT, OUTPUT, STEPPED, Graph, Node, neighbours, search, unused
from axonc.frontends.nir.layout import Layer, lay_out, per_element
from axonc.frontends.nir.neurons import KINDS, OLD_DEFAULTS, VALUE, neuron_type
from axonc.frontends.nir.timestep import is_exact
from axonc.frontends.nir.weight_layers import weight_layer

PATH_ARROW = " -> "  # between the nodes of a projection's path, which is the text of its span


@dataclass(frozen=True)
class _Input:
    """What arrives at one port of a node."""

    node: str
    port: str | None  # None for a neuron's only port
    signal: Signal


def build_network(graph: Graph, dt: float | Callable[[Graph], float], span: Span, seed: int = 0) -> Network:
    """Records the spikes of every node that fires, and `v` of the outputs that do not.

    `dt` may be a function that chooses it. That is called once the graph is known to have no other fault.
    """
    graph = _with_held_loops(graph)
    layers = lay_out(graph)
    builder = Builder((dt(graph) if callable(dt) else dt) * UNITS["s"], seed=seed)
    signals = arrivals(graph, layers, builder.dt)
    nodes, shown = _population_nodes(graph, layers, signals)
    inputs = {name: _inputs(node, signals) for name, node in nodes.items()}
    all_inputs = [each for own in inputs.values() for each in own]
    senders = {chain.source for each in all_inputs for chain in each.signal.chains}

    cells = {
        name: _population(builder, node, layers[name], inputs[name], name in senders) for name, node in nodes.items()
    }
    by_path = _connect_chains(builder, nodes, cells, all_inputs)
    _connect_late_biases(builder, nodes, cells, all_inputs)
    for name, node in nodes.items():
        if node.type == INPUT:
            continue
        readout = str(node.metadata["readout"]) if "readout" in node.metadata else None
        if readout is not None:
            builder.read(cells[name], readout, node.span)
        fires = cells[name].population.model.spike is not None
        if fires:
            builder.record(cells[name], span=node.span)
        is_output = name in shown or name not in senders
        if readout in VOLTAGE_READOUTS or (is_output and not fires):
            builder.record(cells[name].v, span=node.span)
    network = builder.build(span)
    projections = [
        replace(each, folded_from=by_path.get(each.span.text if each.span else "")) for each in network.projections
    ]
    return replace(network, projections=tuple(projections), dt_is_arbitrary=True)


def _inputs(node: Node, signals: Mapping[str, Signal]) -> list[_Input]:
    if node.type != STEPPED or "ports" not in node.fields:
        return [_Input(node.name, None, signals[node.name])]
    return [_Input(node.name, port_name(number), signals[feeder]) for number, feeder in enumerate(node.fields["ports"])]


def _with_held_loops(graph: Graph) -> Graph:
    """A loop of linear nodes alone needs neurons to hold its value for a step. They go before its first node."""
    roots_first = sorted(graph.nodes, key=lambda name: (bool(graph.before[name]), name))
    order = search(graph.after, roots_first).order
    inner = between_neurons(graph)
    back_edges = search(inner, [name for name in order if name in inner]).back_edges
    loop_starts = {end for _, end in back_edges}

    nodes = dict(graph.nodes)
    holders = {}
    for name in sorted(loop_starts):
        holder = unused(f"{name}.input", nodes)
        holders[name] = holder
        nodes[holder] = Node(holder, VALUE, file=nodes[name].file)
    edges = [(start, holders.get(end, end)) for start, end in graph.edges]
    edges += [(holder, name) for name, holder in holders.items()]
    return Graph(nodes, edges, graph.metadata)


def _population_nodes(
    graph: Graph, layers: Mapping[str, Layer], signals: Mapping[str, Signal]
) -> tuple[dict[str, Node], set[str]]:
    """The nodes that become populations, and those of them that an Output shows unchanged.

    Any other Output gets neurons that hold its value.
    """
    nodes = {}
    shown = set()
    for name in layers:
        node = graph.nodes[name]
        if has_neurons(node):
            nodes[name] = node
        elif node.type == OUTPUT:
            source = _unchanged_source(signals[name])
            if source is None or graph.nodes[source].type == INPUT:
                nodes[name] = replace(node, type=VALUE)
            else:
                shown.add(source)
    return nodes, shown


def _unchanged_source(signal: Signal) -> str | None:
    """The node whose output this signal is, if nothing has weighed, delayed or added to it."""
    if len(signal.chains) != 1 or signal.biases:
        return None
    (chain,) = signal.chains
    is_identity = isinstance(chain.linear, Scaling) and (chain.linear.factors == 1).all()
    if is_identity and not chain.delay and not chain.nodes:
        return chain.source
    return None


def _population(builder: Builder, node: Node, layer: Layer, inputs: list[_Input], sends: bool) -> Selection:
    if node.type == INPUT:
        return builder.population(node.name, layer.shape, sources.input(values=True), node.span)
    type, arguments = (_framework_model if node.type == STEPPED else _standard_model)(node, layer, sends)
    for number, each in enumerate(inputs):
        arguments["bias" if each.port is None else f"bias{number}"] = each.signal.biases.get(0, 0)
    try:
        return builder.population(node.name, layer.shape, type(**arguments), node.span)
    except InputError as error:
        raise node.error(error.message) from None


def _standard_model(node: Node, layer: Layer, sends: bool) -> tuple[NeuronType, dict[str, Any]]:
    type = neuron_type(node.type)
    declared = type.model().params
    arguments: dict[str, Any] = {}
    for name in KINDS[node.type].fields:
        values = per_element(node, name, layer.shape, OLD_DEFAULTS.get(name))
        arguments[name] = join(values, Unit.parse(declared[name].unit))
    options = {
        "reset": node.metadata.get("reset"),
        "sends": "yes" if sends else "no",
        "integration": "exact" if is_exact(node.metadata) else "euler",
    }
    return type, arguments | {name: word for name, word in options.items() if name in type.options}


def _framework_model(node: Node, layer: Layer, sends: bool) -> tuple[NeuronType, dict[str, Any]]:
    type, arguments = model_of(node.fields["neuron"], sends)
    with_arguments = replace(node, fields=arguments)
    return type, {name: per_element(with_arguments, name, layer.shape) for name in arguments}


def _connect_chains(
    builder: Builder, nodes: Mapping[str, Node], cells: Mapping[str, Selection], inputs: list[_Input]
) -> dict[str, WeightLayer | None]:
    """Makes a projection of each chain. It is named after the chain's nodes, unless another chain has the same.

    Returns the layer that each was folded from, by its path.
    """
    by_path = {}
    chains = [(each, chain) for each in inputs for chain in each.signal.chains]
    back_edges = _instant_back_edges(nodes, [(each.node, chain) for each, chain in chains])
    label_counts = Counter("+".join(chain.nodes) for _, chain in chains)
    for each, chain in chains:
        target = each.node
        steps = chain.delay
        if not steps and (chain.source, target) in back_edges:
            steps = 1
        label = "+".join(chain.nodes)
        name = label if label and label_counts[label] == 1 and label not in nodes else None
        path = PATH_ARROW.join([chain.source, *chain.nodes, target])
        span = replace(nodes[target].span, text=path)
        pre, post, connector, options = _wiring(chain.linear, cells[chain.source], cells[target])
        builder.connect(pre, _at_port(post, each), connector, name, span, delay=steps * UNITS["step"], **options)
        by_path[path] = weight_layer(chain)
    return by_path


def _at_port(cells: Selection, each: _Input) -> Any:
    return cells if each.port is None else getattr(cells, each.port)


def _instant_back_edges(nodes: Mapping[str, Node], chains: list[tuple[str, Chain]]) -> set[tuple[str, str]]:
    """The connections that close a loop with no delay in it, and so must take a step."""
    instant = {(chain.source, target) for target, chain in chains if not chain.delay}
    inputs_first = sorted(nodes, key=lambda name: nodes[name].type != INPUT)
    back_edges = search(neighbours(nodes, instant), inputs_first).back_edges
    for start, end in sorted(back_edges):
        if start != end:
            note(f"the connection from '{start}' closes a loop, so it reaches '{end}' one step later", nodes[end].span)
    return back_edges


def _connect_late_biases(
    builder: Builder, nodes: Mapping[str, Node], cells: Mapping[str, Selection], inputs: list[_Input]
) -> None:
    """A bias behind a Delay starts late, which a parameter cannot. So a source that always fires delivers it."""
    clock = None
    for each in inputs:
        span = nodes[each.node].span
        for start, bias in each.signal.biases.items():
            if not start or not bias.any():
                continue
            if clock is None:
                clock = builder.population(unused("bias", nodes), 1, sources.coin(1), span)
            target = _at_port(cells[each.node], each)
            builder.connect(clock, target, connectors.matrix(bias[:, None]), span=span, delay=start * UNITS["step"])


def _wiring(
    linear: Linear, pre: Selection, post: Selection
) -> tuple[Selection, Selection, connectors.ConnectorSpec, dict[str, Any]]:
    """The ends, the connector and the options of the `connect` that applies a linear map."""
    match linear:
        case Filter(geometry, kernel):
            connector = connectors.laid_out_conv(geometry, kernel)
            pre = Selection(pre.population, pre.indices, geometry.in_shape)
            post = Selection(post.population, post.indices, geometry.out_shape)
            return pre, post, connector, {}
        case Scaling(factors) if factors.all():
            return pre, post, connectors.one_to_one(), {"weight": factors}
    return pre, post, connectors.matrix(as_matrix(linear)), {}
