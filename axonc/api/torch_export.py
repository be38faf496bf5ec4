"""Writes a chip's rounded weights and decays back into a copy of a PyTorch module, for fine-tuning.

A synapse's weight is one of the module's, times a factor from the batch norms and poolings that were folded into it.
Building the network once with every weight 1, and once with each weight's own number, gives both for every synapse.
"""

from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from axonc.api.lowering import choose_chip, lower
from axonc.api.torch_import import checked_network, traced
from axonc.compiler.diagnostics import Span, warn
from axonc.compiler.ir.axons import synapse_values
from axonc.compiler.ir.convolution import Convolution
from axonc.compiler.ir.discretise import discretise
from axonc.compiler.ir.evaluate import evaluate
from axonc.compiler.ir.expr import variables
from axonc.compiler.ir.model import DT, STEP
from axonc.compiler.ir.network import Network, Probe, Projection
from axonc.compiler.ir.rule import WEIGHT
from axonc.compiler.ir.types import Array
from axonc.compiler.lowered import Lowered, Readout, View
from axonc.frontends.nir.network import PATH_ARROW, build_network
from axonc.runtime.recording.synapses import SynapseReader

if TYPE_CHECKING:
    from axonc.frontends.torch.calling import Trace

_MOST_DRAWN = 2_000_000  # synapses of a convolution; a larger one is read at its central place only
_NUMBER_ERROR = 1e-4  # by which a weight's number may miss a whole one
_DECAYING_STATES = ("v", "i")
_LATE_STEP = 1 << 20  # one by which every population has started


def to_torch(
    module: Any,
    sample: Any,
    target: str,
    *,
    options: Mapping[str, object] | None = None,
    machine: str | Path | None = None,
    output: int = 0,
    dt: object = None,
) -> Any:
    """A copy of the module with the weights and time constants that `target` would give it, in the module's units.

    The arguments are those of `from_torch` and of `compile`, and `sample` is also the input to calibrate on.
    """
    trace, fed = traced(module, sample, output)
    from axonc.frontends.torch.calling import fresh_copy
    from axonc.frontends.torch.graph import INPUT_NAME, GraphBuilder, Variant

    def lowered(network: Network) -> Lowered:
        return lower(network, choose_chip(network, target, options, machine), {INPUT_NAME: fed})

    # A target gives the way back to the model's units only for what is recorded.
    network = _recording_weights(checked_network(trace, fed, dt))
    plain = GraphBuilder(trace, network.dt, Variant(resets_to_zero=True))
    plain_network = _recording_states(build_network(plain.graph, network.dt, Span("<module>", 0)))
    _write_weights(trace, network, lowered(network))

    plain_lowered = lowered(plain_network)
    for name, (layer, _) in plain.populations.items():
        for state, write in layer.module.decay_setters.items():
            decay = _decay_on_chip(plain_network, plain_lowered, name, state)
            if decay is not None:
                write(np.broadcast_to(decay, network[name].size).reshape(layer.shape))
    _restore_state_shapes(trace.module, fresh_copy(module))
    return fresh_copy(trace.module).train(module.training)


def _restore_state_shapes(rounded: Any, original: Any) -> None:
    """sinabs keeps its states in the state dictionary, which would not load with the sample's number of trials."""
    import torch

    originals = dict(torch.nn.Module.named_buffers(original))
    for name, buffer in torch.nn.Module.named_buffers(rounded):
        if name in originals and originals[name].shape != buffer.shape:
            buffer.data = originals[name]


def _recording_weights(network: Network) -> Network:
    projections = tuple(replace(projection, recorded=(WEIGHT,)) for projection in network.projections)
    return replace(network, projections=projections)


def _recording_states(network: Network) -> Network:
    probes = [
        Probe(population.neurons, state)
        for population in network.populations
        for state in population.model.states
        if state in _DECAYING_STATES
    ]
    return replace(network, probes=tuple(probes))


def _write_weights(trace: "Trace", network: Network, lowered: Lowered) -> None:
    import torch

    from axonc.frontends.torch.graph import GraphBuilder, Variant
    from axonc.frontends.torch.provenance import as_floats

    weighted = GraphBuilder(trace, network.dt).weighted
    mappings: list[Any] = list(weighted.values())
    sizes = [mapping.weights.numel() for mapping in mappings]
    first_number = dict(zip(mappings, np.cumsum([0, *sizes]).tolist(), strict=False))

    def numbers(mapping: Any) -> Array:
        """They count from 1, since a weight of 0 makes no synapse."""
        own = 1.0 + first_number[mapping] + np.arange(mapping.weights.numel())
        return np.reshape(own, tuple(mapping.weights.shape))

    def built_with(weights: Any) -> dict[str, Projection]:
        graph = GraphBuilder(trace, network.dt, Variant(weights=weights)).graph
        return {each.name: each for each in build_network(graph, network.dt, Span("<module>", 0)).projections}

    with_ones = built_with(lambda mapping: np.ones(tuple(mapping.weights.shape)))
    with_numbers = built_with(numbers)
    originals = np.concatenate([np.zeros(0), *(as_floats(mapping.weights).ravel() for mapping in mappings)])
    totals = np.zeros(len(originals))
    counts = np.zeros(len(originals))
    for projection in network.projections:
        nodes_on_its_path = projection.span.text.split(PATH_ARROW)[1:-1] if projection.span else []
        if weighted.keys().isdisjoint(nodes_on_its_path):
            continue
        found = _unfolded(projection, with_ones[projection.name], with_numbers[projection.name], originals, lowered)
        if found is None:
            message = (
                f"each synapse of '{projection.name}' mixes several of the module's weights, which stay as they are"
            )
            warn(message, help="put neurons between the layers that are folded into it")
            continue
        np.add.at(totals, *found)
        np.add.at(counts, found[0], 1)

    rounded = np.where(counts > 0, totals / np.maximum(counts, 1), originals)
    with torch.no_grad():
        for name, mapping, size in zip(weighted, mappings, sizes, strict=True):
            own = rounded[first_number[mapping] :][:size]
            mapping.weights.copy_(torch.as_tensor(own).reshape(mapping.weights.shape))
            _write_sources(trace.module, name, mapping.weights)


def _write_sources(module: Any, name: str, weights: Any) -> None:
    """Where the layer of this name computes its weights anew for each call, what it computes them from must change."""
    import torch

    layer: Any = dict(torch.nn.Module.named_modules(module)).get(name)
    if getattr(layer, "weight_mask", None) is not None and layer.weight is weights:  # torch.nn.utils.prune
        layer.weight_orig.copy_(weights.where(layer.weight_mask != 0, layer.weight_orig))
        return
    steps = getattr(layer, "parametrizations", {})
    if "weight" in steps and all(hasattr(step, "right_inverse") for step in steps["weight"]):
        layer.weight = weights
        if torch.allclose(layer.weight, weights):
            return
    kept = [*torch.nn.Module.parameters(module), *torch.nn.Module.buffers(module)]
    if all(tensor.untyped_storage().data_ptr() != weights.untyped_storage().data_ptr() for tensor in kept):
        message = f"the module computes the weights of '{name}' anew in each call, so they stay as they are"
        warn(message, help="keep them as a parameter")


def _unfolded(
    projection: Projection, with_ones: Projection, with_numbers: Projection, originals: Array, lowered: Lowered
) -> tuple[Array, Array] | None:
    """For each synapse, which of the module's weights it holds, and what the chip makes of that weight."""
    onto = _targets_to_read(projection)
    synapses = projection.synapses(onto)
    formula = SynapseReader(projection, lowered.network.dt, lowered.views.get(projection.name)).formula(WEIGHT)
    on_chip = np.broadcast_to(evaluate(formula, synapse_values(synapses)), len(synapses.id))

    def weights_in(variant: Projection) -> Array:
        """A variant has these synapses, and also those whose own weight is 0."""
        theirs = variant.synapses(onto)
        width = len(projection.pre)
        keys = theirs.post.astype(np.int64) * width + theirs.pre
        order = np.argsort(keys)
        wanted = synapses.post.astype(np.int64) * width + synapses.pre
        return np.asarray(theirs.weight[order[np.searchsorted(keys, wanted, sorter=order)]])

    factors = weights_in(with_ones)
    is_used = factors != 0
    factors = factors[is_used]
    numbers = weights_in(with_numbers)[is_used] / factors - 1
    index = np.rint(numbers).astype(np.int64).clip(0, len(originals) - 1)
    is_one_weight = abs(numbers - index) < _NUMBER_ERROR
    if not is_one_weight.all() or not np.allclose(originals[index] * factors, synapses.weight[is_used], atol=0):
        return None
    return index, on_chip[is_used] / factors


def _targets_to_read(projection: Projection) -> Array | None:
    geometry = projection.connector
    if not isinstance(geometry, Convolution) or geometry.expected_count <= _MOST_DRAWN:
        return None
    channels, *extent = geometry.out_shape
    centre = np.ravel_multi_index([size // 2 for size in extent], extent)
    return np.asarray(np.arange(channels) * geometry.places + centre)


def _decay_on_chip(network: Network, lowered: Lowered, name: str, state: str) -> Array | None:
    """The share of a state that the chip's step keeps, measured on that step. None if the chip has no such state."""
    if state not in network[name].model.states:
        return None
    readout = lowered.views.get(name, View()).readouts.get(state, Readout(state))
    population = discretise(lowered.network[name], lowered.network.dt)
    update = population.model.step.get(readout.state)
    if update is None:
        return np.array(1.0) if readout.state in population.model.states else None

    known = {variable: np.zeros((), type.dtype) for variable, type in variables(update).items()}
    known |= {key: value for key, value in population.values.items() if key in population.model.params}
    known |= {DT.value: np.array(lowered.network.dt), STEP.value: np.array(_LATE_STEP, np.int32)}
    # The largest value that calibration saw is as precise a probe as any, and cannot saturate.
    probe = max(lowered.activity()[name].ranges[state], key=abs)
    if not probe:
        return None
    dtype = population.model.states[readout.state].type.dtype
    low, high = (np.asarray((value - readout.offset) / readout.scale).astype(dtype) for value in (0.0, probe))
    after_low, after_high = (evaluate(update, known | {readout.state: value}).astype(float) for value in (low, high))
    return np.asarray(np.clip((after_high - after_low) / (high.astype(float) - low), 0, 1))
