"""NIR's HDF5 layout. Reading it directly takes in the files of all versions, and never leaves the file."""

import io
import math
from collections import Counter
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

import h5py
import numpy as np

from axonc.compiler.diagnostics import InputError, Span, suggest
from axonc.compiler.files import replacing_file
from axonc.frontends import limits
from axonc.frontends.arrays import check_is_file
from axonc.frontends.nir.graph import INPUT, JUNCTION, OUTPUT, Graph, Node

VERSION = "1.0.8"
_GRAPH = "NIRGraph"  # the type of a node that is itself a graph
_LARGEST_UNCOMPRESSED = 1000  # values in a dataset
_VALUE_BYTES = 8  # the unit in which `limits.check_array` counts


def read_graph(path: Path) -> Graph:
    check_is_file(path)
    try:
        # Given a name, HDF5 would refuse a file that is open elsewhere with other settings.
        with path.open("rb") as stream, h5py.File(stream, "r") as file:
            content = _Reader(path).group(file)
    except (OSError, KeyError, ValueError, TypeError, RuntimeError) as error:
        raise InputError(
            f"'{path}' is damaged, or not a NIR file", notes=[str(error)], help="export it again"
        ) from None
    if not isinstance(content.get("node"), dict):
        raise InputError(f"'{path}' is an HDF5 file, but holds no NIR graph", help="write it with nir.write")
    top = _node(path.stem, content["node"], path)
    if top.type == _GRAPH:
        return _flattened(top, "", path)
    return Graph({top.name: top}, [])


def write_graph(graph: Graph, path: Path) -> None:
    def write(group: h5py.Group, content: Mapping[str, Any]) -> None:
        for key, value in content.items():
            if not isinstance(value, Mapping):
                compression = "gzip" if np.size(value) > _LARGEST_UNCOMPRESSED else None
                group.create_dataset(key, data=value, compression=compression)
            elif value:
                write(group.create_group(key), value)

    nodes = {name: {"type": node.type, **node.fields, "metadata": node.metadata} for name, node in graph.nodes.items()}
    edges = np.array(graph.edges, h5py.string_dtype()).reshape(-1, 2)
    top = {"type": _GRAPH, "nodes": nodes, "edges": edges, "metadata": graph.metadata}
    image = io.BytesIO()
    with h5py.File(image, "w") as file:
        write(file, {"version": VERSION, "node": top})
    with replacing_file(path) as draft:
        draft.write(image.getbuffer())


class _Reader:
    """Reads HDF5 groups into dictionaries. It follows no link, and stops before memory would run out."""

    def __init__(self, path: Path) -> None:
        self._path = path
        self._values = 0  # read so far
        self._seen: set[Any] = set()  # the ids of the groups read so far

    def group(self, group: h5py.Group, depth: int = 0) -> dict[str, Any]:
        limits.check(depth, 2 * limits.DEPTH, f"levels of nesting in '{self._path}'")
        if group.id in self._seen:
            raise self._refusal(group.name, "is linked from two places")
        self._seen.add(group.id)
        content = {}
        for key in group:
            if not isinstance(group.get(key, getlink=True), h5py.HardLink):
                raise self._refusal(f"{group.name.rstrip('/')}/{key}", "is a link, which could lead to another file")
            item = group[key]
            content[key] = self.group(item, depth + 1) if isinstance(item, h5py.Group) else self._value(item)
        return content

    def _value(self, item: Any) -> Any:
        if not isinstance(item, h5py.Dataset) or item.shape is None:
            return None
        if item.external or item.is_virtual:
            raise self._refusal(item.name, "is stored in another file")
        self._values += item.size * math.ceil(item.dtype.itemsize / _VALUE_BYTES)
        limits.check_array(self._values)
        if h5py.check_string_dtype(item.dtype):
            return item.asstr("utf-8", "replace")[()]
        return np.asarray(item[()]) if item.dtype.kind in "biuf" else None

    def _refusal(self, place: str, fault: str) -> InputError:
        return InputError(f"'{place}' of '{self._path}' {fault}", help="export the model as one self-contained file")


def _node(name: str, content: Any, path: Path) -> Node:
    if not isinstance(content, dict) or not isinstance(content.get("type"), str):
        raise InputError(f"node '{name}' has no type", Span(str(path), 0), help="export the model again")
    metadata = content.get("metadata")
    return Node(name, content["type"], content, metadata if isinstance(metadata, dict) else {}, str(path))


def _flattened(graph: Node, prefix: str, path: Path) -> Graph:
    """A nested graph's nodes are named `graph.node`."""
    where = f"subgraph '{graph.name}'" if prefix else "the graph"
    members = graph.fields.get("nodes")
    pairs = np.asarray(graph.fields.get("edges", ()))
    are_pairs = not pairs.size or pairs.shape[1:] == (2,)
    if not isinstance(members, dict) or not members or not are_pairs:
        raise InputError(f"{where} lacks its nodes or its pairs of edges", graph.span, help="export the model again")
    nodes: dict[str, Node] = {}
    edges: list[tuple[str, str]] = []
    nested: dict[str, list[Node]] = {}  # each subgraph's own ends
    for key, content in members.items():
        node = _node(prefix + key, content, path)
        parts = [node]
        if node.type == _GRAPH:
            inner = _flattened(node, f"{node.name}.", path)
            ends = [part for part in inner.nodes.values() if part.type in (INPUT, OUTPUT)]
            nested[node.name] = ends
            parts = [replace(part, type=JUNCTION) if part in ends else part for part in inner.nodes.values()]
            edges += inner.edges
        for part in parts:
            if part.name in nodes:
                raise part.error("a subgraph's node and another node both get this name", "rename one of them")
            nodes[part.name] = part

    def end(edge: tuple[str, ...], key: str, kind: str) -> str:
        """The node at one end of an edge. For a subgraph, that is its one node of this kind."""
        name = prefix + key
        context = f"in {where}, the edge {edge[0]} -> {edge[1]}"
        if name in nested:
            found = [node.name for node in nested[name] if node.type == kind]
            if len(found) != 1:
                message = f"{context} needs one {kind} in subgraph '{name}', which has {len(found)}"
                raise InputError(message, graph.span, help=f"give it one, or name the node in the edge: {key}.NODE")
            return found[0]
        if name not in nodes:
            raise InputError(f"{context} names a missing node, '{key}'", graph.span, help=suggest(key, members))
        return name

    listed = Counter(map(tuple, pairs.astype(str).reshape(-1, 2).tolist()))
    for edge, times in listed.items():
        if times > 1:
            message = f"in {where}, the edge {edge[0]} -> {edge[1]} is listed {times} times, which NIR forbids"
            raise InputError(message, graph.span, help="list it once; to double a signal, use a Scale node")
        edges.append((end(edge, edge[0], OUTPUT), end(edge, edge[1], INPUT)))
    return Graph(nodes, edges, graph.metadata)
