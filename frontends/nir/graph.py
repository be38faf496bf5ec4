"""A NIR graph as plain data, with its nested graphs laid flat."""

from collections.abc import Container, Iterable, Mapping
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from axonc.compiler.diagnostics import InputError, Span
from axonc.compiler.ir.types import Array

INPUT = "Input"
OUTPUT = "Output"
JUNCTION = "junction"  # an end of a nested graph, which only passes its input on
# Two types that no file holds. A training framework's neuron has the field "neuron", and with several ports also
# "ports", the node that feeds each. A node whose map is already worked out has the field "layer".
STEPPED = "stepped"
MAPPED = "mapped"


@dataclass(frozen=True, eq=False)
class Node:
    name: str
    type: str  # as NIR spells it: "LIF", "Affine"
    fields: Mapping[str, Any] = field(default_factory=dict)  # its parameters, as arrays and text
    metadata: Mapping[str, Any] = field(default_factory=dict)  # what the exporter added beyond the standard
    file: str = ""  # where it was read from, for messages
    written_type: str = ""  # for messages too: the type that it has there, if it is now read as another

    def __str__(self) -> str:
        return f"node '{self.name}' ({self.written_type or self.type})"

    @property
    def span(self) -> Span:
        return Span(self.file, 0, text=str(self))

    def error(self, fault: str, help: str = "export the model again") -> InputError:
        return InputError(f"{self}: {fault}", self.span, help=help)

    def numbers(self, name: str, default: float | None = None, may_be_infinite: bool = False) -> Array:
        """A field as floats."""
        value = np.asarray(self.fields.get(name, default))
        if value.dtype.kind not in "biuf" or not value.size:
            raise self.error(f"'{name}' holds no numbers" if name in self.fields else f"it has no '{name}'")
        is_bad = np.isnan(value) if may_be_infinite else ~np.isfinite(value)
        if is_bad.any():
            place = np.argwhere(is_bad)[0].tolist()
            raise self.error(f"{name}{place or ''} is {value[tuple(place)]}", "check whether the training diverged")
        return value.astype(float)

    def sizes(self, name: str) -> tuple[int, ...]:
        values = self.numbers(name).ravel()
        if (values % 1).any():
            raise self.error(f"'{name}' is {values.tolist()}, where whole numbers belong")
        return tuple(map(int, values))


@dataclass(frozen=True, eq=False)
class Graph:
    nodes: Mapping[str, Node]
    edges: list[tuple[str, str]]
    metadata: Mapping[str, Any] = field(default_factory=dict)

    @cached_property
    def after(self) -> dict[str, list[str]]:
        return neighbours(self.nodes, self.edges)

    @cached_property
    def before(self) -> dict[str, list[str]]:
        return neighbours(self.nodes, [(end, start) for start, end in self.edges])


def unused(name: str, taken: Container[str]) -> str:
    """The name, with a number added if it is taken."""
    candidate = name
    number = 0
    while candidate in taken:
        number += 1
        candidate = f"{name}_{number}"
    return candidate


def neighbours(names: Iterable[str], edges: Iterable[tuple[str, str]]) -> dict[str, list[str]]:
    """Where each node's edges lead. Sorted, since the order in a file is arbitrary."""
    found: dict[str, list[str]] = {name: [] for name in names}
    for start, end in sorted(edges):
        found[start].append(end)
    return found


class SearchResult(NamedTuple):
    order: list[str]  # the nodes reached, in an order in which all edges but the back edges lead forward
    back_edges: set[tuple[str, str]]  # the edges that close loops


def search(after: Mapping[str, list[str]], roots: Iterable[str]) -> SearchResult:
    """Searches depth first from each root in turn. It keeps its own stack, since a graph may be very deep."""
    finished: dict[str, None] = {}  # an ordered set
    back_edges = set()
    for root in roots:
        if root in finished:
            continue
        path = {root: iter(after[root])}  # each node on the way down, with the edges that it has yet to follow
        while path:
            name = next(reversed(path))
            following = next(path[name], None)
            if following is None:
                del path[name]
                finished[name] = None
            elif following in path:
                back_edges.add((name, following))
            elif following not in finished:
                path[following] = iter(after[following])
    return SearchResult(list(reversed(finished)), back_edges)
