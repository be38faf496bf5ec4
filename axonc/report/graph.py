"""The populations and what joins them, with the lines of the model behind each."""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import cache
from typing import Any, NamedTuple

import networkx

from axonc.compiler.diagnostics import Span
from axonc.compiler.ir.bounds import bounds
from axonc.compiler.ir.columns import Shift
from axonc.compiler.ir.network import Network
from axonc.report.code import highlighted_line

_LINES_OF_AN_EDGE = 8


class ModelLines:
    """Lines of the model, each stored once. In a file without lines, such as NIR, each node stands for one."""

    def __init__(self) -> None:
        self.entries: list[tuple[str, str]] = []  # the place of each, and its text as HTML
        self._numbers: dict[tuple[str, int, str], int] = {}

    def number(self, span: Span | None) -> int | None:
        """The line's index in `entries`. A new line is added."""
        if span is None:
            return None
        line = span.file, span.line, span.text
        if line not in self._numbers:
            self._numbers[line] = len(self.entries)
            place = f"{span.file}:{span.line}" if span.line else span.file
            self.entries.append((place, highlighted_line(span)))
        return self._numbers[line]


class _Connection(NamedTuple):
    pre: str
    post: str
    span: Span | None
    synapses: float = 0
    excites: bool = False  # whether it may have positive weights
    inhibits: bool = False  # whether it may have negative weights


@dataclass
class _Edge:
    """All the connections from one population to another."""

    synapses: float = 0
    excites: bool = False
    inhibits: bool = False
    lines: list[int | None] = field(default_factory=list)

    def add(self, connection: _Connection, lines: ModelLines) -> None:
        self.synapses += connection.synapses
        self.excites |= connection.excites
        self.inhibits |= connection.inhibits
        if connection.span and len(self.lines) < _LINES_OF_AN_EDGE:
            line = lines.number(connection.span)
            if line not in self.lines:
                self.lines.append(line)

    @property
    def sign(self) -> int:
        """1 or -1, or 0 if it has weights of both signs or of neither."""
        return int(self.excites) - int(self.inhibits)


def graph(network: Network, lines: ModelLines) -> dict[str, Any]:
    """An edge is a list, to keep the page small: [pre, post, synapses, sign, lines]."""
    number = {name: place for place, name in enumerate(network.by_name)}
    edges: dict[tuple[int, int], _Edge] = defaultdict(_Edge)
    for connection in _connections(network):
        edges[number[connection.pre], number[connection.post]].add(connection, lines)
    depths = _depths(len(number), list(edges))
    nodes = [
        {
            "name": population.name,
            "shape": population.shape,
            "model": population.model.name,
            "source": population.model.is_source,
            "depth": depth,
            "line": lines.number(population.span),
        }
        for population, depth in zip(network.populations, depths, strict=True)
    ]
    rows = [[pre, post, round(edge.synapses), edge.sign, edge.lines] for (pre, post), edge in edges.items()]
    return {"nodes": nodes, "edges": rows}


def _connections(network: Network) -> Iterator[_Connection]:
    cached_bounds = cache(bounds)  # many projections share one expression
    for projection in network.projections:
        low, high = cached_bounds(projection.weight)
        yield _Connection(
            projection.pre.population,
            projection.post.population,
            projection.span,
            synapses=projection.connector.expected_count,
            excites=high > 0,
            inhibits=low < 0,
        )
    if network.columns:
        for pathway in network.columns.pathways:
            yield _Connection(pathway.pre, pathway.post, pathway.span)
            if isinstance(pathway.form, Shift):
                yield _Connection(pathway.form.by, pathway.post, pathway.span)


def _depths(count: int, edges: list[tuple[int, int]]) -> list[int]:
    """How far downstream each population is. Those on one loop are equally far."""
    whole = networkx.DiGraph(edges)
    whole.add_nodes_from(range(count))
    components = networkx.condensation(whole)
    depths: dict[int, int] = {}
    for depth, generation in enumerate(networkx.topological_generations(components)):
        depths |= dict.fromkeys(generation, depth)
    component_of = components.graph["mapping"]
    return [depths[component_of[node]] for node in range(count)]
