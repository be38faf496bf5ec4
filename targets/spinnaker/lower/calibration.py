"""What a calibration run tells of the input to a ring buffer. The run is made only if it is needed, and cheap."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from axonc.compiler.ir.bounds import Interval
from axonc.compiler.ir.convolution import Convolution
from axonc.compiler.ir.network import Network, Neurons, Population
from axonc.compiler.ir.rule import WEIGHT
from axonc.compiler.ir.types import Array
from axonc.compiler.lowered import Activity, Calibration

SIGNS = (1, -1)  # of the weights on each side of a port: excitatory, then inhibitory
_LARGEST_RUN = 50e6  # synapses


class MeasuredInput(NamedTuple):
    """The input to one receptor in a calibration run. The run is made only if `peak` is called."""

    peak: Callable[[], float | None]  # the largest sum in a step; None if the network is too large to run
    repeats: bool  # whether later runs will be like it
    signs_cancel: bool  # whether both signs share one channel, so that its range is only a lower limit


def is_cheap_to_run(network: Network) -> bool:
    """A trained network runs only on a short sample, so its convolutions, which are never drawn, do not count."""
    connectors = [projection.connector for projection in network.projections]
    if network.dt_is_arbitrary:
        connectors = [connector for connector in connectors if not isinstance(connector, Convolution)]
    return sum(connector.expected_count for connector in connectors) <= _LARGEST_RUN


class InputMeter:
    """Measures the input to the receptors of one network."""

    def __init__(self, network: Network, calibrate: Calibration) -> None:
        self._calibrate = calibrate
        self._is_cheap = is_cheap_to_run(network)
        self._takes_input = any(population.model.is_input for population in network.populations)

    def rates_of(self, neurons: Neurons) -> Array:
        """The mean spikes of each neuron in a step, or 0 if the network is too large to run."""
        return self._calibrate()[neurons.population].rates[neurons.array] if self._is_cheap else np.zeros(1)

    def learned_range(self, projection: str) -> Interval | None:
        return self._calibrate()[projection].ranges[WEIGHT] if self._is_cheap else None

    def activity(self, population: str) -> Activity:
        """That of a silent population, if the network is too large to run."""
        return self._calibrate()[population] if self._is_cheap else Activity(np.zeros(0), {})

    def input_to(self, population: Population, port: str, side: int) -> MeasuredInput:
        channels = population.model.ports[port].channels(port)
        channel = channels[-1] if side else channels[0]

        def peak() -> float | None:
            if not self._is_cheap:
                return None
            low, high = self._calibrate()[population.name].ranges[channel.value]
            return max(0.0, SIGNS[side] * low, SIGNS[side] * high)

        return MeasuredInput(peak, repeats=not self._takes_input, signs_cancel=len(channels) == 1)
