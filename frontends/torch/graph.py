"""Turns a trace into a graph of nodes, from which the NIR reader builds a network.

Only what the output depends on is kept. A layer becomes a node with neurons, and each value between layers a node with
a linear map. Where a feed is not simply one value, further nodes pick its elements and delay them.
"""

from collections.abc import Callable
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
from scipy import sparse

from axonc.compiler.diagnostics import InputError
from axonc.compiler.ir.types import Array
from axonc.compiler.transforms.fold import Filter, Linear, Matrix, Scaling
from axonc.frontends.frameworks.neuron import Firing, SteppedNeuron
from axonc.frontends.nir import layout
from axonc.frontends.nir.graph import INPUT, MAPPED, OUTPUT, STEPPED, Graph, Node, unused
from axonc.frontends.nir.neurons import VALUE
from axonc.frontends.torch.calling import Trace
from axonc.frontends.torch.ending import Ending, ending_of, integrator_of
from axonc.frontends.torch.layers import LayerOutput, is_binary, is_plain_layer
from axonc.frontends.torch.operations import MOST_POOLED
from axonc.frontends.torch.provenance import (
    Feed,
    Given,
    Mapping,
    MaxPooling,
    Readout,
    Unsupported,
    Value,
    as_floats,
)
from axonc.frontends.torch.steadiness import CHANGES

INPUT_NAME = "input"
OUTPUT_NAME = "output"
# The largest of spikes that are 0 or 1 is a neuron that fires if any of them arrives.
_ANY_SPIKE = SteppedNeuron(v_keep=0.0, firing=Firing(0.5, fires_on_tie=False, reset="zero", reset_value=0.0))


class Variant(NamedTuple):
    """Changes to the graph, for checking it and for finding its weights again."""

    is_cut: bool = False  # whether each layer's readers get an input of their own, in place of the layer
    threshold_factor: float = 1.0
    resets_to_zero: bool = False  # whether every neuron gets the plainest reset, after which any chip can show v
    weights: Callable[[Mapping], Array] = lambda mapping: as_floats(mapping.weights)


def given_name(name: str) -> str:
    """Of the input that stands for a layer in a graph that is cut."""
    return f"{name} as given"


class GraphBuilder:
    def __init__(self, trace: Trace, dt: float, variant: Variant = Variant()) -> None:  # noqa: B008
        self._dt = dt
        self._variant = variant
        self._nodes: dict[str, Node] = {}
        self._edges: list[tuple[str, str]] = []
        self._taken = {INPUT_NAME, OUTPUT_NAME}
        self._sources: dict[Value, str] = {}  # the node from which each value is read
        self._unwired: list[tuple[Feed, str, Value]] = []  # each feed, its node, and the value that it belongs to
        self.populations: dict[str, LayerOutput] = {}  # the nodes that stand for the module's layers
        self.weighted: dict[str, Mapping] = {}  # the nodes that hold weights of the module

        self._sources[trace.input] = self._add(INPUT_NAME, INPUT, trace.input.shape, trace.input)
        ending = ending_of(trace)
        feed = ending.feed
        self._last_layer = _last_layer(ending)
        if self._last_layer:
            end = self._add(self._unique("end"), OUTPUT, feed.shape, trace.input)
        else:
            end = self._add(OUTPUT_NAME, VALUE, feed.shape, trace.input)
        self._unwired.append((feed, end, trace.input))
        while self._unwired:
            self._wire(*self._unwired.pop())
        self.graph = Graph(self._nodes, self._edges)

    def _unique(self, name: str) -> str:
        unique = unused(name, self._taken)
        self._taken.add(unique)
        return unique

    def _add(self, name: str, type: str, shape: tuple[int, ...], value: Value, **fields: Any) -> str:
        fields.setdefault("layer", layout.Layer(shape))
        self._nodes[name] = Node(name, type, fields, file=value.span.file)
        return name

    def _add_map(self, name: str, value: Value, shape: tuple[int, ...], linear: Linear | None, bias: Any = None) -> str:
        return self._add(self._unique(name), MAPPED, shape, value, layer=layout.Layer(shape, linear, bias))

    def _after(self, start: str, end: str) -> str:
        self._edges.append((start, end))
        return end

    def _wire(self, feed: Feed, target: str, owner: Value) -> None:
        for part in feed.parts:
            node = self._source(part.value)
            if not feed.is_whole(part):
                entries = np.ones(len(part.positions)), (part.positions, part.elements)
                picking = Matrix(sparse.csr_array(entries, (feed.size, part.value.size)))
                node = self._after(node, self._add_map("pick", owner, feed.shape, picking))
            if part.delay:
                delay = self._add(
                    self._unique("delay"), "Delay", feed.shape, owner, delay=np.array(part.delay * self._dt)
                )
                node = self._after(node, delay)
            self._after(node, target)

    def _source(self, value: Value) -> str:
        if value not in self._sources:
            self._sources[value] = self._node_of(value)
        return self._sources[value]

    def _node_of(self, value: Value) -> str:
        origin = value.origin
        assert not isinstance(origin, Given)
        if isinstance(origin, LayerOutput):
            return self._layer(value, origin)
        if isinstance(origin, MaxPooling):
            return self._pooling(value, origin)
        if isinstance(origin, Readout):
            origin = Unsupported(f"{origin.function} before its last layer")
        if isinstance(origin, Unsupported):
            raise origin.error(value.name, value.span)
        if not value.is_steady:
            raise CHANGES.error(value.name, value.span)
        integrator = integrator_of(value)
        if integrator:
            name = OUTPUT_NAME if value is self._last_layer else self._unique(value.name or "sum")
            self._unwired.append((integrator.term, name, value))
            return self._add(name, STEPPED, value.shape, value, neuron=SteppedNeuron(v_keep=integrator.keep))
        linear = None
        if origin.weights is not None:
            if not origin.weights.isfinite().all():
                message = f"the weights of '{value.name or value.span.text.strip()}' are not all finite"
                raise InputError(message, value.span, help="check whether the training diverged")
            linear = origin.make(self._variant.weights(origin))
        elif origin.make:
            linear = origin.make(None)
        node = self._add_map(value.name or "sum", value, value.shape, linear, origin.bias)
        if origin.weights is not None:
            self.weighted[node] = origin
        self._unwired += [(feed, node, value) for feed in origin.feeds]
        return node

    def _layer(self, value: Value, output: LayerOutput) -> str:
        layer = output.layer
        if layer.refusal:
            raise layer.refusal.cause.error(layer.refusal.name, layer.refusal.span)
        module = layer.module
        neuron = module.neuron.membrane() if output.is_membrane else module.neuron
        if neuron.firing:
            threshold = neuron.firing.threshold * self._variant.threshold_factor
            neuron = replace(neuron, firing=replace(neuron.firing, threshold=threshold))
        if neuron.firing and self._variant.resets_to_zero:
            neuron = replace(neuron, firing=Firing(neuron.firing.threshold, False, "zero", 0.0))
        name = OUTPUT_NAME if value is self._last_layer else self._unique(layer.name)
        self.populations[name] = output

        pooled = layer.feeds[0].only_value if len(layer.feeds) == 1 else None
        if module.synapses:
            self._add(name, STEPPED, layer.shape, value, neuron=neuron)
            self._after(self._currents(value, output), name)
        elif pooled and isinstance(pooled.origin, MaxPooling) and not is_binary(pooled.origin.feed):
            self._add_maximum(name, layer.shape, pooled, neuron)
        else:
            self._add(name, STEPPED, layer.shape, value, neuron=neuron)
            self._unwired += [(feed, name, value) for feed in layer.feeds]

        if self._variant.is_cut:
            return self._add(given_name(name), INPUT, layer.shape, value)
        if is_plain_layer(value):
            return name
        gains = np.broadcast_to(module.output_gain, layer.shape).ravel()
        return self._after(name, self._add_map(f"{name}.gain", value, layer.shape, Scaling(gains)))

    def _currents(self, value: Value, output: LayerOutput) -> str:
        """A population of synaptic currents, and the node that sums each neuron's own."""
        layer = output.layer
        shape = layer.feeds[0].shape
        currents = self._add(
            self._unique(f"{layer.name}.currents"), STEPPED, shape, value, neuron=layer.module.synapses
        )
        self._unwired += [(feed, currents, value) for feed in layer.feeds]
        each = np.ones((1, layer.feeds[0].size // value.size))
        sums = Matrix(sparse.kron(sparse.eye_array(value.size), each, format="csr"))
        return self._after(currents, self._add_map(f"{layer.name}.sum", value, layer.shape, sums))

    def _pooling(self, value: Value, origin: MaxPooling) -> str:
        name = self._unique(value.name or "pool")
        if not is_binary(origin.feed):
            return self._add_maximum(name, value.shape, value, SteppedNeuron(v_keep=0.0))
        geometry = origin.geometry
        total = self._add_map(f"{name}.sum", value, value.shape, Filter(geometry, np.ones(geometry.kernel_shape)))
        self._unwired.append((origin.feed, total, value))
        return self._after(total, self._add(name, STEPPED, value.shape, value, neuron=_ANY_SPIKE))

    def _add_maximum(self, name: str, shape: tuple[int, ...], pooled: Value, neuron: SteppedNeuron) -> str:
        """Neurons with a port for each place in the window, which take the largest of what arrives at those."""
        origin = pooled.origin
        taps = _taps(origin)
        if len(taps) > MOST_POOLED:
            message = f"'{pooled.name}' takes the largest of {len(taps):,} values, and the limit is {MOST_POOLED}"
            raise InputError(message, pooled.span, help="pool the spikes after the neurons, or pool in two stages")
        ports = []
        for tap in taps:
            picked = self._add_map(f"{name}.tap", pooled, shape, tap)
            self._unwired.append((origin.feed, picked, pooled))
            port = self._after(picked, self._add_map(f"{name}.port", pooled, shape, None))
            self._after(port, name)
            ports.append(port)
        self._add(name, STEPPED, shape, pooled, neuron=replace(neuron, maximum_of=len(ports)), ports=ports)
        return name


def _taps(pooling: MaxPooling) -> list[Linear]:
    """For each place in the window, the map that picks it. Over the padding it picks another, which changes nothing."""
    geometry = pooling.geometry
    seen = geometry.seen_from(np.arange(geometry.places))  # [place, tap], with -1 in the padding
    channels, *_ = geometry.kernel_shape
    if (seen >= 0).all():
        one_tap = np.eye(seen.shape[1])
        return [Filter(geometry, np.tile(row, channels).reshape(geometry.kernel_shape)) for row in one_tap]
    pixels = geometry.n_pre // channels
    picked = np.where(seen >= 0, seen, seen.max(axis=1, keepdims=True))
    taps: list[Linear] = []
    for column in picked.T:
        one_channel = sparse.csr_array((np.ones(len(column)), (np.arange(len(column)), column)), (len(column), pixels))
        taps.append(Matrix(sparse.kron(sparse.eye_array(channels), one_channel, format="csr")))
    return taps


def _last_layer(ending: Ending) -> Value | None:
    """The layer that is itself the output. If there is none, the output gets neurons that only hold its value."""
    last = ending.feed.only_value
    if last is None or integrator_of(last):
        return last
    if not is_plain_layer(last):
        return None
    fires = last.origin.layer.module.neuron.fires and not last.origin.is_membrane
    return None if fires and ending.readout in ("last", "highest") else last  # these two read a voltage
