"""What all comparisons with the model as written have in common."""

import math
from abc import ABC, abstractmethod
from collections.abc import Iterable, Mapping, Sequence
from typing import Generic, TypeVar

import numpy as np

from axonc.compiler.ir.network import SPIKES
from axonc.compiler.ir.types import Array
from axonc.runtime.recording.recording import Recording
from axonc.runtime.recording.statistics import coincidence, spike_counts

# The chip may deviate this many times as far as the furthest twin.
MARGIN = 3.0  # in a single figure, which varies much from twin to twin
SUM_MARGIN = 2.0  # in a sum or a maximum over many spikes, neurons or synapses, which varies less
_ROUNDING = 1 + 1e-9  # so that a deviation of just the tolerance passes

Deviation = TypeVar("Deviation")


class Run:
    """A recording in the model's own terms. It keeps the figures that several checks need."""

    def __init__(self, recording: Recording, initial: Mapping[str, Array] | None = None) -> None:
        self.recording = recording
        self.initial = initial or {}  # the first values of what its synapses learn, by the recording's keys
        self._counts: dict[str, Array] = {}
        self._coincidences: dict[str, tuple[float, int | None]] = {}

    def spikes(self, population: str) -> Array:
        return self.recording[f"{population}.{SPIKES}"]

    def counts(self, population: str) -> Array:
        """[trial, neuron]"""
        if population not in self._counts:
            name = f"{population}.{SPIKES}"
            size = next(len(probe.neurons) for probe in self.recording.probes if probe.name == name)
            self._counts[population] = spike_counts(self.recording[name], self.recording.trials, size)
        return self._counts[population]

    def coincidence(self, population: str, written: "Run") -> tuple[float, int | None]:
        """The share of spikes that are on the same step as written, and the first step with any other."""
        if population not in self._coincidences:
            self._coincidences[population] = coincidence(written.spikes(population), self.spikes(population))
        return self._coincidences[population]


class Check(ABC, Generic[Deviation]):
    """One aspect of the model's run, such as a population's rate or what a projection learned."""

    # An analog chip is compared with twins that are as wrong as its circuits, unless this is set.
    same_for_analog = False
    projection: str | None = None  # whose learning it judges

    def __init__(self, population: str, written: Run, tolerance: float) -> None:
        self.population = population  # under which a fault is listed
        self.written = written
        self.tolerance = tolerance

    @abstractmethod
    def measure(self, run: Run) -> Deviation:
        """How far a run, on a chip or of a twin, is from the model's."""

    def measure_later_twin(self, run: Run) -> Deviation:
        """For the twins after the first pair, of which a check may need fewer figures."""
        return self.measure(run)

    @abstractmethod
    def fault(self, found: Deviation, twins: Sequence[Deviation]) -> str | None:
        """What is wrong with the chip's run, as words to follow the population's name.

        The twins come in opposite pairs. More are run only while there is a fault, so a pass is final.
        """


def exceeds(found: float, tolerated: float, twins: Iterable[float], margin: float = MARGIN) -> bool:
    """Whether a deviation is beyond both the tolerance and what the twins explain. NaN is beyond all."""
    furthest = max((value for value in twins if np.isfinite(value)), default=0.0)
    return not found <= max(tolerated, margin * furthest) * _ROUNDING


def rms(values: Array) -> float:
    return math.sqrt(np.square(values, dtype=float).mean())
