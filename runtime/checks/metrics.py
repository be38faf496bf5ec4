"""What one inference costs, by the definitions of NeuroBench (Yik et al. 2025). A trial is one inference.

An effective operation is a weight that is not 0 meeting an activation that is not 0. It is an accumulate if all the
activations of its source are 0 or 1 in size, and otherwise a multiply-accumulate.
"""

import math
from collections.abc import Iterator
from dataclasses import asdict, dataclass
from functools import cache
from typing import Any, NamedTuple

import numpy as np

from axonc.compiler.ir.connectors import OneToOne
from axonc.compiler.ir.convolution import Convolution, shared_kernel
from axonc.compiler.ir.network import SPIKES, Network, Population, Projection, WeightLayer
from axonc.compiler.ir.types import Array
from axonc.compiler.transforms.fold import Filter, as_matrix
from axonc.runtime.recording.recording import Recording
from axonc.runtime.spool import spike_blocks
from axonc.runtime.stimulus import Stimulus

_BYTES_PER_NUMBER = 4  # float32, in which networks are trained


@dataclass(frozen=True)
class Metrics:
    """Operations, seconds and joules are for one inference."""

    accumulates: float
    multiply_accumulates: float
    dense_operations: float  # if neither a weight nor an activation of 0 were skipped
    activation_sparsity: float | None  # the share of the spiking neurons' steps without a spike
    connection_sparsity: float | None  # the share of the weights that are 0
    footprint_bytes: int  # of the weights, parameters and states
    seconds: float | None = None  # modelled, on a build's chip
    joules: float | None = None

    def as_dict(self) -> dict[str, Any]:
        return asdict(self)


class _Activations(NamedTuple):
    active_steps: Array  # of each neuron, over all trials
    are_binary: bool


class _Weights(NamedTuple):
    fan_out: Array  # of each input, through weights that are not 0
    synapses: float  # those of weight 0 included
    stored: int  # a kernel's weights count once
    zeros: int  # of those that are stored


def measure(network: Network, recording: Recording, stimulus: Stimulus) -> Metrics:
    """`recording` has the spikes of every population that fires, apart from the inputs."""

    @cache
    def activations(name: str, pooled_by: WeightLayer | None, delay: int) -> _Activations:
        """Those that arrive within their trial."""
        return _activations(network[name], pooled_by, max(recording.steps - delay, 0), recording, stimulus)

    # Several projections may come from one layer of a trained network, which counts once.
    weights: dict[object, _Weights] = {}
    effective: dict[object, tuple[float, bool]] = {}  # the operations, and whether they are accumulates
    for projection in filter(_has_weights, network.projections):
        source = projection.pre.population
        layer = projection.folded_from
        key = layer.name if layer else projection
        if key not in weights:
            weights[key] = _layer_weights(layer) if layer else _weights(projection, network[source].size)
        delay = projection.delay.value if projection.delay.is_const else 0
        inputs = activations(source, layer if layer and layer.pooling else None, delay)
        effective[key, source, projection.delay] = float(weights[key].fan_out @ inputs.active_steps), inputs.are_binary

    neurons = [each for each in network.populations if not (each.model.is_source or _only_pools(each, network))]
    spiking = [population for population in neurons if population.model.spike is not None]
    spiking_steps = recording.trials * recording.steps * sum(population.size for population in spiking)
    active_steps = sum(activations(population.name, None, 0).active_steps.sum() for population in spiking)
    stored_weights = sum(own.stored for own in weights.values())
    return Metrics(
        accumulates=sum(count for count, are_binary in effective.values() if are_binary) / recording.trials,
        multiply_accumulates=sum(count for count, are_binary in effective.values() if not are_binary)
        / recording.trials,
        dense_operations=float(recording.steps * sum(own.synapses for own in weights.values())),
        activation_sparsity=float(1 - active_steps / spiking_steps) if spiking else None,
        connection_sparsity=sum(own.zeros for own in weights.values()) / stored_weights if stored_weights else None,
        footprint_bytes=_BYTES_PER_NUMBER * (stored_weights + sum(map(_numbers_held, neurons))),
    )


def _has_weights(projection: Projection) -> bool:
    return projection.folded_from is None or projection.folded_from.is_nonzero.size > 0


def _only_pools(population: Population, network: Network) -> bool:
    """Whether it stands for a max pooling of a trained network: it has no memory, and no weights lead to it."""
    has_memory = np.any(population.values.get("v_keep", 1))
    return not has_memory and not any(map(_has_weights, network.incoming[population.name]))


def _numbers_held(population: Population) -> int:
    """A parameter that is alike within each channel, as a convolution's bias is, counts once for each."""
    total = population.size * len(population.model.states)
    for name in population.model.params:
        values = population.values[name]
        by_channel = values.reshape(population.shape[0] if values.ndim else 1, -1)
        total += len(by_channel) if (by_channel == by_channel[:, :1]).all() else values.size
    return int(total)


def _activations(
    population: Population, pooled_by: WeightLayer | None, steps: int, recording: Recording, stimulus: Stimulus
) -> _Activations:
    """Those of a population's neurons, or of the windows in which a layer pools them, in the first `steps`."""
    from scipy.sparse import eye_array

    to_inputs = eye_array(population.size, format="csr")
    if pooled_by:
        assert isinstance(pooled_by.pooling, Convolution)
        kernel = np.full(pooled_by.pooling.kernel_shape, pooled_by.pooling_weight)
        to_inputs = as_matrix(Filter(pooled_by.pooling, kernel)).T.tocsr()
    active_steps = np.zeros(to_inputs.shape[1])
    if population.model.spike is None and not population.model.is_input:  # it sends a value in every step
        return _Activations(active_steps + recording.trials * steps, are_binary=False)
    are_binary = population.model.payload is None
    for sent in _sent(population, steps, recording, stimulus):
        inputs = sent @ to_inputs
        active_steps += np.bincount(inputs.indices, minlength=len(active_steps))
        are_binary &= bool((np.abs(inputs.data) == 1).all())
    return _Activations(active_steps, are_binary)


def _sent(population: Population, steps: int, recording: Recording, stimulus: Stimulus) -> Iterator[Any]:
    """Sparse matrices of [step, neuron], which together have all that it sent in the first `steps` of each trial."""
    from scipy.sparse import csr_array

    if population.model.is_input:
        yield from (csr_array(np.asarray(trial[:steps], float)) for trial in stimulus.inputs.get(population.name, ()))
        return
    for (block,) in spike_blocks([recording[f"{population.name}.{SPIKES}"]]):
        rows = block[block[:, 1] < steps]
        step = np.cumsum(np.diff(rows[:, :2], axis=0, prepend=-1).any(axis=1))
        yield csr_array((np.ones(len(rows)), (step, rows[:, 2])), (step.max(initial=0) + 1, population.size))


def _layer_weights(layer: WeightLayer) -> _Weights:
    stored = layer.is_nonzero.size
    zeros = stored - int(np.count_nonzero(layer.is_nonzero))
    if isinstance(layer.geometry, Convolution):
        return _Weights(_kernel_fan_out(layer.geometry, layer.is_nonzero), layer.geometry.expected_count, stored, zeros)
    return _Weights(layer.is_nonzero.sum(axis=0), stored, stored, zeros)


def _weights(projection: Projection, sources: int) -> _Weights:
    fan_out = np.zeros(sources)
    connector = projection.connector
    kernel = shared_kernel(projection)
    if isinstance(connector, Convolution) and kernel is not None:
        fan_out[projection.pre.array] = _kernel_fan_out(connector, kernel)
        return _Weights(fan_out, connector.expected_count, kernel.size, int(np.count_nonzero(kernel == 0)))

    for synapses in projection.batches():
        fan_out += np.bincount(synapses.pre[synapses.weight != 0], minlength=sources)
    is_structured = isinstance(connector, OneToOne | Convolution)
    matrix = round(connector.expected_count) if is_structured else len(projection.pre) * len(projection.post)
    return _Weights(fan_out, matrix, matrix, max(matrix - int(fan_out.sum()), 0))


def _kernel_fan_out(geometry: Convolution, kernel: Array) -> Array:
    """Without drawing the synapses: each tap reaches as many output channels as have a weight there."""
    channels = geometry.in_shape[0]
    taps = math.prod(geometry.window)
    by_group = (kernel != 0).reshape(geometry.groups, -1, channels // geometry.groups, taps)
    reached = by_group.sum(axis=1).reshape(channels, taps)
    pixels = geometry.n_pre // channels
    seen = geometry.seen_from(np.arange(geometry.places))  # [place, tap], with -1 in the padding
    reads = np.stack([np.bincount(column[column >= 0], minlength=pixels) for column in seen.T])
    return np.ravel(reached @ reads)
