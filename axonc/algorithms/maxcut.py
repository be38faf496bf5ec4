"""MAXCUT, by sampling the Goemans-Williamson rounding or by learning Trevisan's eigenvector.

Goemans and Williamson give each node a unit vector, and cut by a random hyperplane. Neurons that receive the same
random coins, weighted by those vectors, have voltages whose signs are such a cut. Trevisan cuts by the signs of an
eigenvector. There, the coins make signals whose least principal component is that vector, and a plastic neuron
learns it.
"""

from collections.abc import Hashable
from dataclasses import dataclass
from typing import Any

import numpy as np

from axonc import nn
from axonc.algorithms.chips import chip
from axonc.algorithms.coins import IDEAL, Device, raster
from axonc.algorithms.graphs import edges_of
from axonc.algorithms.problem import Problem, count, entry
from axonc.api.running import run
from axonc.compiler.ir.types import Array
from axonc.frontends import limits
from axonc.frontends.builder.network import Builder
from axonc.runtime.recording.recording import Recording

_WARM_UP = 32  # steps, after which a voltage that keeps 3/4 has forgotten its start
_BATCH = 1 << 22  # signs to weigh at a time
_DENSE = 20  # with an edge on more than one pair in this many, a dense matrix is quicker

# By default, Goemans-Williamson draws about this many signs, within these numbers of steps.
_GW_SIGNS = 2**25
_GW_STEPS = (2**8, 2**15)
_RELAXATION_ITERATIONS = 300

# An analog circuit has its own noise and mismatch, which the mean of several circuits for one node lessens.
_ANALOG_CIRCUITS = 512
_MOST_COPIES = 8

# By default, Trevisan learns for this long for each node of the largest component, within these numbers of steps.
_TREVISAN_STEPS_PER_NODE = 1600
_TREVISAN_STEPS = (50_000, 1_000_000)

# A signal's squared length is about a quarter of its size, so the learning rate falls with the size.
_MOST_RATE = 0.01
_RATE_TIMES_SIZE = 1.28


@dataclass(frozen=True)
class Cut:
    side: set[Hashable]  # the nodes on one side
    value: float  # the weight of the edges between the sides
    vectors: Array  # what was rounded: a row for each node, in the graph's order
    sampled: Array  # the value of every cut that was tried


def maxcut_gw(
    graph: Any,
    *,
    weight: str | None = "weight",
    steps: int | None = None,
    device: Device = IDEAL,
    target: str | None = None,
    seed: int = 0,
) -> Problem[Cut]:
    """The host solves the relaxation, and the network rounds it afresh in every step. The answer is the best cut."""
    nodes, adjacency = _adjacency(graph, weight)
    default_steps = int(np.clip(_GW_SIGNS // len(nodes), *_GW_STEPS))
    steps = default_steps if steps is None else count("steps", steps)
    net = Builder(duration=(_WARM_UP + steps) * nn.steps, seed=seed)
    spiking = chip(target).programmable  # otherwise the host reads the signs from the voltages
    vectors = _relax(adjacency, np.random.default_rng(seed))
    copies = int(np.clip(_ANALOG_CIRCUITS // len(nodes), 1, _MOST_COPIES)) if chip(target).analog else 1
    vertices = net.add("cut", nn.lif_gw(np.tile(vectors, (copies, 1)), spiking, *device)).vertices
    net.record(vertices if spiking else vertices.v)

    def decode(recording: Recording) -> Cut:
        if spiking:
            signs = raster(recording, "cut.vertices", len(nodes))
        else:
            voltages = _voltages(recording, device, target)
            signs = voltages.reshape(recording.trials, recording.steps, copies, len(nodes)).sum(axis=2) >= 0
        first_step = min(_WARM_UP, recording.steps - 1)
        sides = signs[:, first_step:].reshape(-1, len(nodes))
        return _best(nodes, adjacency, sides, vectors)

    return Problem(net.build(), decode, target)


def _voltages(recording: Recording, device: Device, target: str | None) -> Array:
    """With unbiased coins their means are 0, so on an analog chip a mean is its circuit's offset, and is taken off."""
    voltages = entry(recording, "cut.vertices.v")
    if chip(target).analog and not device.bias:
        return np.asarray(voltages - voltages.mean(axis=(0, 1)))
    return voltages


def maxcut_trevisan(
    graph: Any,
    *,
    weight: str | None = "weight",
    steps: int | None = None,
    learn_on_host: bool | None = None,
    device: Device = IDEAL,
    target: str | None = None,
    seed: int = 0,
) -> Problem[Cut]:
    """Learns the least eigenvector of I + D^(-1/2) A D^(-1/2) in each component of the graph, and cuts by its signs.

    With `learn_on_host`, the default where a chip lacks the rule, the network only makes signals, and decoding learns.
    """
    from scipy.sparse import diags_array, eye_array
    from scipy.sparse.csgraph import connected_components

    nodes, adjacency = _adjacency(graph, weight)
    degrees = abs(adjacency).sum(axis=1)
    scale = diags_array(np.where(degrees, degrees, 1) ** -0.5)
    mixing = eye_array(len(nodes)) + scale @ adjacency @ scale
    _, labels = connected_components(adjacency)
    groups = labels.astype(np.int64)
    largest = int(np.bincount(groups).max())
    default_steps = int(np.clip(_TREVISAN_STEPS_PER_NODE * largest, *_TREVISAN_STEPS))
    steps = default_steps if steps is None else count("steps", steps)

    net = Builder(duration=steps * nn.steps, seed=seed)
    start = np.random.default_rng(seed).normal(size=len(nodes))
    start /= np.sqrt(np.bincount(groups, start**2))[groups]  # a unit vector in each component
    on_host = not chip(target).learns_oja if learn_on_host is None else learn_on_host
    if on_host:
        help = "give fewer steps, or use maxcut_gw"
        limits.check(steps * len(nodes), limits.ARRAY_VALUES // 2, "voltages to record for this machine's memory", help)

    def learn(net: Builder, signals: Any) -> None:
        rate = min(_MOST_RATE, _RATE_TIMES_SIZE / largest)
        learner = net.add("learner", nn.minor_component(signals, start, groups, rate, steps * nn.steps))
        net.record(learner.feed.weight)

    output = "none" if on_host else "value"
    source = nn.lif_trevisan(nn.matrix(mixing), mixing.sum(axis=1), output, *device)
    vertices = net.add("cut", source).vertices
    if on_host:
        net.record(vertices.v)
    else:
        learn(net, vertices)

    def decode(recording: Recording) -> Cut:
        if on_host:
            host = Builder()
            learn(host, host.population("signals", len(nodes), nn.input(values=True)))
            signals = _voltages(recording, device, target)
            if chip(target).analog:
                signals = _with_even_gains(signals, mixing)
            recording = run(host.build(), inputs={"signals": signals})
        learned = entry(recording, "learner.feed.weight")
        return _best(nodes, adjacency, learned >= 0, learned.T)

    return Problem(net.build(), decode, target)


def _with_even_gains(signals: Array, mixing: Any) -> Array:
    """Each analog circuit has a gain of its own, which shows in how far its variance is from what its weights give."""
    measured = signals.var(axis=(0, 1))
    expected = mixing.power(2).sum(axis=1)
    gains = np.sqrt(measured / expected)
    return np.asarray(signals * (gains.mean() / gains)) if gains.all() else signals


def _adjacency(graph: Any, weight: str | None) -> tuple[list[Hashable], Any]:
    from scipy.sparse import csr_array

    nodes, tail, head, weights = edges_of(graph, weight).both_ways()
    adjacency = csr_array((weights, (tail, head)), shape=(len(nodes), len(nodes)))
    adjacency.eliminate_zeros()
    return nodes, adjacency


def _relax(adjacency: Any, rng: np.random.Generator) -> Array:
    """Unit vectors that minimise sum(A_ij r_i.r_j). At this rank a local minimum solves the semidefinite program."""
    from scipy.optimize import minimize

    n = adjacency.shape[0]
    scaled = adjacency / (abs(adjacency).max() or 1)

    def energy(flat: Array) -> tuple[float, Array]:
        """The sum and its gradient. The vectors are normalised here, so that the search needs no constraints."""
        lengths = np.linalg.norm(flat.reshape(n, -1), axis=1, keepdims=True)
        vectors = flat.reshape(n, -1) / lengths
        pull = scaled @ vectors
        along = np.sum(pull * vectors, axis=1, keepdims=True)
        gradient = (pull - along * vectors) / lengths
        return along.sum() / 2, gradient.ravel()

    rank = int(np.ceil(np.sqrt(2 * n)))
    start = rng.normal(size=n * rank)
    result = minimize(energy, start, jac=True, method="L-BFGS-B", options={"maxiter": _RELAXATION_ITERATIONS})
    found = result.x.reshape(n, rank)
    return np.asarray(found / np.linalg.norm(found, axis=1, keepdims=True))


def _best(nodes: list[Hashable], adjacency: Any, sides: Array, vectors: Array) -> Cut:
    """The heaviest of some cuts. `sides` is booleans, [cut, node]."""
    is_dense = adjacency.nnz > len(nodes) ** 2 / _DENSE
    weights = adjacency.toarray() if is_dense else adjacency
    parts = []
    for batch in np.array_split(sides, sides.size // _BATCH + 1):
        inside = batch.astype(float)
        parts.append(np.einsum("ij,ij->i", inside @ weights, 1 - inside))
    values = np.concatenate(parts)
    best = int(values.argmax())
    side = {nodes[number] for number in np.flatnonzero(sides[best])}
    return Cut(side, float(values[best]), vectors, values)
