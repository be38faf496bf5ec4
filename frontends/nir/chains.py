"""Follows spikes and biases through the nodes that hold no neurons, folding each chain of them into one map.

In NIR, weights, poolings and delays are nodes of their own, and any number may lie between two sets of neurons. All
of them are linear, so each path through them equals one linear map with one delay, which becomes one projection.
"""

from collections import defaultdict
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from axonc.compiler.diagnostics import warn
from axonc.compiler.ir.timegrid import nearest_steps
from axonc.compiler.ir.types import Array
from axonc.compiler.transforms.fold import Linear, Matrix, Scaling, apply, as_matrix, fold
from axonc.frontends import limits
from axonc.frontends.nir.graph import INPUT, STEPPED, Graph, Node, search
from axonc.frontends.nir.layout import Layer, per_element
from axonc.frontends.nir.neurons import KINDS

_MOST_PARALLEL = 8  # chains between two nodes; more are added into one matrix, since each branching doubles them
_MOST_DELAYS = 1024


class Chain(NamedTuple):
    """A path from a node with neurons, through nodes that have none."""

    source: str  # the node whose neurons it starts from
    delay: int  # in steps
    linear: Linear  # the product of the maps along it
    nodes: tuple[str, ...] = ()  # the nodes that gave those maps
    maps: tuple[tuple[str, Linear], ...] = ()  # each of them, after its node's name


@dataclass
class Signal:
    """A sum of chains, and of constants by the step in which they start."""

    chains: list[Chain] = field(default_factory=list)
    biases: dict[int, Array] = field(default_factory=dict)

    def add(self, other: "Signal") -> None:
        self.chains += other.chains
        for start, bias in other.biases.items():
            self.biases[start] = self.biases.get(start, 0) + bias

    def through(self, linear: Linear, delay: int = 0, *nodes: str) -> "Signal":
        """This signal after a further map and delay, which the named nodes apply."""
        maps = tuple((node, linear) for node in nodes)
        chains = [
            Chain(chain.source, chain.delay + delay, fold(chain.linear, linear), chain.nodes + nodes, chain.maps + maps)
            for chain in self.chains
        ]
        biases = {start + delay: apply(linear, bias) for start, bias in self.biases.items()}
        return Signal(chains, biases)


def has_neurons(node: Node) -> bool:
    return node.type in (INPUT, STEPPED) or node.type in KINDS


def between_neurons(graph: Graph) -> dict[str, list[str]]:
    """The edges among the nodes that have no neurons."""
    names = {name for name, node in graph.nodes.items() if not has_neurons(node)}
    following = {}
    for name in sorted(names):
        following[name] = [other for other in graph.after[name] if other in names]
    return following


def arrivals(graph: Graph, layers: Mapping[str, Layer], dt: float) -> dict[str, Signal]:
    """What arrives at each node. Every loop must pass through neurons."""
    leaving: dict[str, Signal] = {}
    for name, node in graph.nodes.items():
        if has_neurons(node):
            identity = Scaling(np.broadcast_to(1.0, layers[name].size))
            leaving[name] = Signal([Chain(name, 0, identity)])
    with_neurons = list(leaving)
    inner = between_neurons(graph)
    order = search(inner, roots=inner).order

    arriving: dict[str, Signal] = {}
    for name in order + with_neurons:
        signal = Signal()
        for source in graph.before[name]:
            signal.add(leaving[source])
        signal.chains = _merged(signal.chains)
        arriving[name] = signal
        if name in inner:
            leaving[name] = _passed(signal, graph.nodes[name], layers[name], dt)
    return arriving


def _passed(signal: Signal, node: Node, layer: Layer, dt: float) -> Signal:
    """What leaves a node that has no neurons."""
    if node.type == "Delay":
        return _delayed(signal, node, layer, dt)
    if layer.linear is None:
        return signal
    signal = signal.through(layer.linear, 0, node.name)
    if layer.bias is not None and layer.bias.any():
        signal.add(Signal(biases={0: layer.bias}))
    return signal


def _delayed(signal: Signal, node: Node, layer: Layer, dt: float) -> Signal:
    """A chain has one delay, so each distinct delay gets chains of its own, masked to its elements."""
    steps = np.broadcast_to(_delay_steps(node, layer, dt), layer.size)
    delayed = Signal()
    for delay in np.unique(steps).tolist():
        mask = Scaling((steps == delay).astype(float))
        delayed.add(signal.through(mask, delay))
    delays = {chain.delay for chain in delayed.chains}
    limits.check(len(delays), _MOST_DELAYS, f"different delays at '{node.name}'")
    return delayed


def _delay_steps(node: Node, layer: Layer, dt: float) -> Array:
    exact = per_element(node, "delay", layer.shape) / dt
    if not 0 <= exact.min() <= exact.max() <= limits.STEPS:
        worst = exact.min() if exact.min() < 0 else exact.max()
        raise node.error(f"a delay is {worst:g} steps", "delays are in seconds, from 0; check --dt too")
    steps = np.where(exact > 0, np.maximum(nearest_steps(exact), 1), 0)
    if not np.allclose(steps, exact, rtol=1e-5, atol=0):
        warn(f"delays of '{node.name}' are rounded to whole steps of {dt:g} s", node.span, help="check --dt")
    return steps.astype(np.int64)


def _merged(chains: list[Chain]) -> list[Chain]:
    """The chains, with large groups of the same source and delay added into one matrix."""
    parallel: dict[tuple[str, int], list[Chain]] = defaultdict(list)
    for chain in chains:
        parallel[chain.source, chain.delay].append(chain)
    for ends, group in parallel.items():
        if len(group) > _MOST_PARALLEL:
            first, *others = (as_matrix(chain.linear) for chain in group)
            total = Matrix(sum(others, first))
            parallel[ends] = [Chain(*ends, total, maps=(("", total),))]
    return [chain for group in parallel.values() for chain in group]
