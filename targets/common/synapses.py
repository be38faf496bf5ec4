"""Arrays of numbers as the weights and delays of projections."""

from typing import Any

import numpy as np

from axonc.compiler.arrays import compact
from axonc.compiler.diagnostics import BuildFault
from axonc.compiler.ir.connectors import Pairs
from axonc.compiler.ir.convolution import Convolution, convolution
from axonc.compiler.ir.expr import Expr, const, lookup
from axonc.compiler.ir.model import DEFAULT_PORT
from axonc.compiler.ir.network import ONE_STEP, POST, SYNAPSE, Population, Projection
from axonc.compiler.ir.types import I32, Array


def per_target(values: Array) -> Expr:
    """A real factor that is 0-d, or has a value for each neuron of the target population."""
    if values.ndim:
        return lookup(np.asarray(values, float), POST)
    return const(float(values))


def decoded_projection(
    name: str,
    source: Population,
    target: Population,
    pre: Array,
    post: Array,
    weight: Array,
    delay: Array | None = None,
    port: str = DEFAULT_PORT,
) -> Projection:
    """The synapses that a decoder found between two populations. Without `delay`, each takes one step."""
    pairs = Pairs(source.size, target.size, pre, post)
    weights = _per_synapse(weight, if_empty=0).to(target.model.ports[port].type)
    delays = ONE_STEP if delay is None else _per_synapse(delay, if_empty=1)
    return Projection(name, source.neurons, target.neurons, pairs, weights, delays, port)


def decoded_convolution(
    name: str, source: Population, target: Population, geometry: Convolution, kernel: Array, delay: int, port: str
) -> Projection:
    """The kernel that a decoder found between two whole populations."""
    if (geometry.n_pre, geometry.n_post) != (source.size, target.size):
        raise BuildFault(f"the convolution from '{source.name}' to '{target.name}' does not have their sizes")
    weight = geometry.weight(kernel.astype(target.model.ports[port].type.dtype).ravel())
    return Projection(name, source.neurons, target.neurons, geometry, weight, const(delay, I32), port)


def geometry_to_json(geometry: Convolution) -> dict[str, Any]:
    return {
        "in_shape": list(geometry.in_shape),
        "kernel_shape": list(geometry.kernel_shape),
        "stride": list(geometry.stride),
        "padding": geometry.sides.tolist(),
        "dilation": list(geometry.dilation),
        "groups": geometry.groups,
    }


def geometry_from_json(fields: dict[str, Any]) -> Convolution:
    return convolution(**fields)


def _per_synapse(values: Array, if_empty: int) -> Expr:
    """A table with a value for each synapse, or a constant if they are all the same."""
    if not len(values):
        return const(if_empty, I32)
    values = compact(values)
    if values.ndim:
        return lookup(values, SYNAPSE)
    return const(int(values), I32)
