"""Counts the triangles of a graph, by finding the common neighbours of one edge in each step.

A vertex is a gate that fires when both ends of the present edge are its neighbours. There are two neurons for each
vertex that has an edge, two synapses for each edge, and as many steps as edges.
"""

from collections.abc import Hashable
from dataclasses import dataclass
from typing import Any

import numpy as np

from axonc import nn
from axonc.algorithms.graphs import edges_of
from axonc.algorithms.problem import Problem, counts_of
from axonc.compiler.diagnostics import InputError
from axonc.frontends.builder.network import Builder
from axonc.runtime.recording.recording import Recording

_CORNERS = 3


@dataclass(frozen=True)
class Triangles:
    total: int
    at: dict[Hashable, int]  # the triangles that each node is a corner of


def triangles(graph: Any, *, target: str | None = None) -> Problem[Triangles]:
    """As in networkx, the graph is undirected, and loops, repeated edges and weights are ignored."""
    nodes, tail, head, _ = edges_of(graph, None)
    if graph.is_directed():
        raise InputError("triangles are counted in an undirected graph", help="give graph.to_undirected()")
    ends = np.unique(np.sort([tail, head], axis=0), axis=1)  # [end, edge], with each edge once
    linked = np.unique(ends)  # only the nodes that have an edge get neurons
    first_end, second_end = np.searchsorted(linked, ends)
    steps = len(first_end) + 1

    net = Builder(duration=steps * nn.steps)
    counter = net.add("triangles", nn.common_neighbours(max(1, len(linked)), first_end, second_end))
    net.record(counter.callers)  # a dense graph has far more triangles than edges, so those spikes are only counted

    def decode(recording: Recording) -> Triangles:
        if recording.steps < steps:
            raise InputError(f"the run ended before step {steps:,}", help="run the network for its own duration")
        counts = np.zeros(len(nodes), np.int64)
        counts[linked] = counts_of(recording, "triangles.corners")[0, : len(linked)]
        return Triangles(int(counts.sum()) // _CORNERS, dict(zip(nodes, counts.tolist(), strict=True)))

    return Problem(net.build(), decode, target)
