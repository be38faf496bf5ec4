"""The most that can arrive at one neuron in one step, which sets the range of the sum that takes it in.

Where the synapses are listed, they are counted. A random connector is not drawn. Its fan-in is close to a Poisson
count, so the worst case is taken to be

    mean + SIGMAS * (standard deviation + the largest single contribution)

The last term covers small means, where the tail of a Poisson count is much longer than that of a normal one.
"""

import math
from collections import defaultdict

import numpy as np

from axonc.compiler.ir.connectors import AllToAll, Connector, FixedIn, OneToOne
from axonc.compiler.ir.convolution import Convolution
from axonc.compiler.ir.network import Projection
from axonc.compiler.ir.types import Array

SIGMAS = 8  # a Poisson count passes the bound above with a probability below 1e-14, whatever its mean
_COUNTED_AT_ONCE = 1 << 22  # synapses, to bound the memory that counting takes


def _worst_case(mean: Array | float, variance: Array | float, largest: float) -> Array:
    return np.asarray(mean + SIGMAS * (np.sqrt(variance) + largest))


def has_fixed_fan_in(connector: Connector) -> bool:
    """Whether a uniform connector gives every target exactly its mean number of synapses."""
    return isinstance(connector, AllToAll | FixedIn)


def most_synapses(projection: Projection) -> Array:
    """The most synapses onto each target position, or one number (0-d) that holds for all of them."""
    connector = projection.connector
    targets = len(projection.post)
    if isinstance(connector, OneToOne):
        return np.array(1.0)
    if isinstance(connector, Convolution):
        taps = (connector.seen_from(np.arange(connector.places)) >= 0).sum(axis=1)
        return np.tile(taps * connector.kernel_shape[1], connector.out_shape[0])
    if connector.is_uniform:
        mean = connector.expected_count / targets
        if has_fixed_fan_in(connector):
            return np.array(mean)
        return _worst_case(mean, variance=mean, largest=1)
    counts = np.zeros(targets, np.int64)
    stride = max(1, math.floor(_COUNTED_AT_ONCE * targets / max(connector.expected_count, 1)))
    for start in range(0, targets, stride):
        wiring = connector.draw(np.arange(start, min(start + stride, targets)))
        counts += np.bincount(wiring.post, minlength=targets)
    return counts


class InputSum:
    """Adds up what several projections can bring to each neuron of one population in one step.

    Amounts are magnitudes. Random fan-ins are independent, so their variances add.
    """

    def __init__(self, size: int) -> None:
        self._means = np.zeros(size)
        self._variances = np.zeros(size)
        # What a whole range of neurons shares is summed as one number, since many projections have the same targets.
        self._range_means: dict[range, float] = defaultdict(float)
        self._range_variances: dict[range, float] = defaultdict(float)
        self._largest = 0.0  # the most through one synapse of a random fan-in

    def add(self, neurons: range | Array, amount: Array | float) -> None:
        """Each of the neurons gets at most `amount`, which is one number or has one for each of them."""
        if isinstance(neurons, range) and np.ndim(amount) == 0:
            self._range_means[neurons] += float(amount)
        else:
            np.add.at(self._means, _as_array(neurons), amount)

    def add_to_all(self, amounts: Array) -> None:
        """`amounts` has one number for each neuron of the population."""
        self._means += amounts

    def add_random(self, neurons: range | Array, mean: float, per_synapse: float) -> None:
        """Each of the neurons has a random number of synapses, which bring `per_synapse` each and `mean` on average."""
        self.add(neurons, mean)
        variance = mean * per_synapse
        if isinstance(neurons, range):
            self._range_variances[neurons] += variance
        else:
            np.add.at(self._variances, neurons, variance)
        self._largest = max(self._largest, per_synapse)

    def worst(self) -> float:
        """The largest sum that any one neuron can get."""
        means = _with_ranges(self._means, self._range_means)
        variances = _with_ranges(self._variances, self._range_variances)
        return float(_worst_case(means, variances, self._largest).max())


def _as_array(neurons: range | Array) -> Array:
    return np.arange(neurons.start, neurons.stop, neurons.step) if isinstance(neurons, range) else neurons


def _with_ranges(by_neuron: Array, by_range: dict[range, float]) -> Array:
    totals = by_neuron.copy()
    for neurons, amount in by_range.items():
        totals[_as_array(neurons)] += amount
    return totals
