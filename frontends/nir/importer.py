"""Loads a NIR file: settles what the file cannot say, and then builds its network."""

from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from axonc.compiler.diagnostics import InputError, Span, note, suggest, warn
from axonc.compiler.ir.network import Network
from axonc.frontends.nir import frameworks
from axonc.frontends.nir.file import read_graph
from axonc.frontends.nir.frameworks import READINGS, STANDARD, Choices
from axonc.frontends.nir.graph import INPUT, OUTPUT, Graph, Node, unused
from axonc.frontends.nir.layout import own_shape
from axonc.frontends.nir.marks import require_no_marks
from axonc.frontends.nir.network import build_network
from axonc.frontends.nir.neurons import OLD_DEFAULTS, RESETS, WITHOUT_FIRING, neuron_fields
from axonc.frontends.nir.timestep import choose_dt, given_seconds


def load(
    path: Path,
    dt: Any = None,
    reset: Any = None,
    seed: int = 0,
    framework: str | None = None,
    params: Mapping[str, object] | None = None,
) -> Network:
    """`framework` is the one whose neurons the file stands for, and `params` has choices for single nodes."""
    if reset is not None and reset not in RESETS:
        raise InputError(f"the reset is zero, subtract or none, not '{reset}'", help=suggest(str(reset), RESETS))
    if framework is not None and str(framework).lower() not in READINGS:
        raise InputError(f"there is no framework '{framework}'", help=suggest(str(framework), READINGS))
    span = Span(str(path), 0)
    graph = read_graph(path)
    if framework is None and reset is None:
        require_no_marks(graph, span)
    graph = _with_input(graph)
    _require_fed(graph)
    framework = (framework or STANDARD).lower()
    choices = frameworks.node_choices(graph, framework, reset, params or {})

    if framework == STANDARD:
        graph = _as_standard_means(graph, choices)
        network = build_network(graph, lambda checked: choose_dt(checked, dt, span), span, seed)
        _note_missing_fields(graph)
        resets = sorted({node.metadata["reset"] for node in graph.nodes.values() if _resets(node)})
        reading = [f"reset = {' or '.join(resets)}"] if resets else []
    else:
        seconds = frameworks.exporter_dt(graph, framework) if dt is None else given_seconds(dt)
        network = build_network(frameworks.as_framework_means(graph, framework, seconds, choices), seconds, span, seed)
        reading = [f"from = {framework}", *([f"reset = {reset}"] if reset else [])]
    reading += [f"{key} = {value}" for key, value in sorted((params or {}).items())]
    return replace(network, reading=(f"dt = {network.dt:g} s", *reading))


def _with_input(graph: Graph) -> Graph:
    """Adds an Input where a file holds a bare node, or a graph without its ends."""
    roots = [node for node in graph.nodes.values() if not graph.before[node.name]]
    has_ends = any(node.type in (INPUT, OUTPUT) for node in graph.nodes.values())
    if has_ends or len(roots) != 1:
        return graph
    (root,) = roots
    name = unused("input", graph.nodes)
    added = Node(name, INPUT, {"shape": np.array(own_shape(root))}, file=root.file)
    note(f"the graph has no Input, so '{name}' is added before '{root.name}'", root.span)
    return Graph({name: added, **graph.nodes}, [(name, root.name), *graph.edges], graph.metadata)


def _require_fed(graph: Graph) -> None:
    """An exporter that traces a module loses the edges around what it cannot follow, such as a sum or a reshaping.

    So a node that nothing feeds is a fault, unless it acts by itself or nothing reads it.
    """
    if "dt" in graph.metadata:  # axonc's own exports state it, and a model may well have idle neurons
        return
    for name, node in graph.nodes.items():
        if node.type == INPUT or set(graph.before[name]) - {name}:
            continue
        if not graph.after[name] and node.type != OUTPUT:
            warn(f"{node} has no edges, so it has no effect", node.span, help="see whether the exporter lost them")
        elif not _acts_by_itself(node):
            help = "the exporter may have lost an edge at a sum or a function in forward; add it, or use from_torch"
            raise node.error("no edge leads into it", help)


def _acts_by_itself(node: Node) -> bool:
    """Neurons may drift to their `v_leak`, and an Affine node without weights is a constant."""
    is_constant = node.type == "Affine" and not np.any(node.fields.get("weight", 0))
    return is_constant or bool(np.any(node.fields.get("v_leak", 0)))


def _resets(node: Node) -> bool:
    return "v_reset" in neuron_fields(node.type)


def _as_standard_means(graph: Graph, choices: Mapping[str, Choices]) -> Graph:
    """Puts each node's reset into its metadata: as the user says, or else as the file does, or else as NIR defines."""
    nodes = dict(graph.nodes)
    is_assumed = False
    for name, node in graph.nodes.items():
        if not _resets(node):
            continue
        stated = str(node.metadata.get("reset"))
        reset = choices[name].reset or (stated if stated in RESETS else None)
        is_assumed |= reset is None
        nodes[name] = replace(node, metadata={**node.metadata, "reset": reset or "zero"})
        if reset == "none" and frameworks.is_last(graph, name):
            nodes[name] = replace(node, type=WITHOUT_FIRING[node.type])
    if is_assumed:
        note("a spike sets v to v_reset, as NIR defines; a model trained with subtraction needs --reset subtract")
    return Graph(nodes, graph.edges, graph.metadata)


def _note_missing_fields(graph: Graph) -> None:
    for field, default in OLD_DEFAULTS.items():
        needing = [node for node in graph.nodes.values() if field in neuron_fields(node.type)]
        lacking = sorted(node.name for node in needing if field not in node.fields)
        if lacking:
            note(f"{field} is missing, as in early NIR, so it is {default:g} in: {', '.join(lacking)}")
