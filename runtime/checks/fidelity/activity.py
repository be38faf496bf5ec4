"""Checks how much the neurons fire: each population as a whole, each neuron, and which neuron of an output wins."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from axonc.compiler.ir.network import Population
from axonc.compiler.ir.types import Array
from axonc.runtime.checks.fidelity.check import MARGIN, SUM_MARGIN, Check, Run, exceeds
from axonc.runtime.checks.labels import NO_ANSWER, answers, scores
from axonc.runtime.recording.recording import Recording

_WINNER_SLACK = 1.5  # the winner may differ in this times the tolerance of the trials: 15% by default
_SCRAMBLED_MARGIN = 1.25  # runs that chaos has scrambled are about equally far from the model's, but not exactly


def mean_rate(population: Population, recording: Recording) -> float:
    """In Hz."""
    name = population.name
    count = recording.counts[name].sum() if population.model.is_source else recording.spike_totals[name]
    return float(count / (recording.trials * recording.steps * recording.dt * population.size))


class SourceRateCheck(Check[float]):
    """The rate of a random source. It draws the same numbers on the chip, so only a rounded rate can change it."""

    def __init__(self, source: Population, written: Run, tolerance: float) -> None:
        super().__init__(source.name, written, tolerance)
        self._source = source

    def measure(self, run: Run) -> float:
        return mean_rate(self._source, run.recording)

    def fault(self, found: float, twins: Sequence[float]) -> str | None:
        recording = self.written.recording
        rate = mean_rate(self._source, recording)
        one_spike = 1 / (recording.trials * recording.steps * recording.dt * self._source.size)
        standard_error = math.sqrt((rate + found) * one_spike)  # here the counts really are Poisson's
        if exceeds(abs(found - rate), self.tolerance * rate, [standard_error]):
            return f"fires at {found:.4g} Hz, against {rate:.4g} Hz as written"
        return None


class CountDeviation(NamedTuple):
    """The figures that take long to find are None where nothing reads them."""

    rate: float  # Hz
    gained: int  # spikes in all; negative for a loss
    moved: float | None = None  # the spikes that only one of the two runs has on that step and neuron
    miscounted: int | None = None  # the spikes that neurons gain or lose in a trial, summed
    by_neuron: Array | None = None  # each neuron's spikes, over all trials


class _CountCheck(Check[CountDeviation]):
    def __init__(self, population: Population, written: Run, tolerance: float) -> None:
        super().__init__(population.name, written, tolerance)
        self._population = population
        self._counts = written.counts(population.name)
        self._total = int(self._counts.sum())

    def measure(self, run: Run) -> CountDeviation:
        found = self.measure_later_twin(run)
        same_step, _ = run.coincidence(self.population, self.written)
        run_total = self._total + found.gained
        return found._replace(moved=(1 - same_step) * (self._total + run_total))

    def measure_later_twin(self, run: Run) -> CountDeviation:
        total = run.recording.spike_totals[self.population]
        return CountDeviation(mean_rate(self._population, run.recording), gained=total - self._total)

    def _most_excused(self, twins: Sequence[CountDeviation]) -> float:
        """The most spikes that the twins can excuse, however far they stray.

        A detector whose inputs only just reach its threshold fails in one twin, and is untouched in the opposite one.
        That is an edge and not chaos, and a chip that falls off it has lost the function. So twins excuse only as many
        spikes as the calmer of the first pair moves, and one more of each train, which may slip past the run's end.
        """
        if not twins:
            return 0.0
        trains = np.count_nonzero(self._counts > 1)
        first, second = twins[:2]
        assert first.moved is not None and second.moved is not None
        return float(min(first.moved, second.moved) + trains)


class RateCheck(_CountCheck):
    """The population's mean rate."""

    same_for_analog = True

    def fault(self, found: CountDeviation, twins: Sequence[CountDeviation]) -> str | None:
        excused = min(self._chance(twins), self._most_excused(twins))
        if not exceeds(abs(found.gained), self.tolerance * self._total, [excused], margin=1):
            return None
        rate = mean_rate(self._population, self.written.recording)
        return f"fires at {found.rate:.4g} Hz, against {rate:.4g} Hz as written"

    def _chance(self, twins: Sequence[CountDeviation]) -> float:
        """How far the count may scatter. A rate that simply follows the perturbation is no excuse for another rate.

        Such a response cancels between opposite twins. It counts only as far as a few marginal spikes can make it.
        """
        most = 0.0
        for first, second in zip(twins[::2], twins[1::2], strict=True):
            scatter = abs(first.gained + second.gained)
            response = abs(first.gained - second.gained) / 2
            most = max(most, MARGIN * scatter, min(MARGIN * response, math.sqrt(self._total)))
        return most


class NeuronCheck(_CountCheck):
    """Each neuron's spikes: whether many neurons are somewhat off, or any one is far off."""

    def measure_later_twin(self, run: Run) -> CountDeviation:
        counts = run.counts(self.population)
        miscounted = int(abs(counts - self._counts).sum())
        return super().measure_later_twin(run)._replace(miscounted=miscounted, by_neuron=counts.sum(axis=0))

    def fault(self, found: CountDeviation, twins: Sequence[CountDeviation]) -> str | None:
        assert found.miscounted is not None and found.by_neuron is not None
        written = self._counts.sum(axis=0)
        excess = self._excess(found, self.tolerance)
        worst = int(excess.argmax())
        example = f"neuron {worst} fires {found.by_neuron[worst]:,} times, against {written[worst]:,} as written"

        miscounts = [twin.miscounted for twin in twins if twin.miscounted is not None]
        furthest = max(miscounts, default=0)
        # Where neurons seldom fire twice, each moved spike is a miscounted one, so `_most_excused` leaves no margin.
        calmer = min(miscounts[:2], default=0)
        most = max(self._most_excused(twins), _SCRAMBLED_MARGIN * calmer)
        excused = min(SUM_MARGIN * furthest + math.sqrt(furthest), most)
        if exceeds(found.miscounted, self.tolerance * self._total, [excused], margin=1):
            share = found.miscounted / max(self._total, 1)
            return f"has the wrong neurons firing, by {share:.0%} of its spikes: {example}"
        if exceeds(excess[worst], 0, (self._excess(twin, 0).max() for twin in twins), SUM_MARGIN):
            return f"has a wrong neuron: {example}"
        return None

    def _excess(self, deviation: CountDeviation, tolerance: float) -> Array:
        """Each neuron's error beyond the tolerance, scaled so that busy and quiet neurons scatter alike."""
        assert deviation.by_neuron is not None
        written = self._counts.sum(axis=0)
        beyond = abs(deviation.by_neuron - written) - tolerance * written
        return np.asarray(beyond / np.sqrt(np.maximum(written + deviation.by_neuron, 1)))


class WinnerCheck(Check[float]):
    """Whether an output gives the same answers. Its deviation is the share of trials in which it does not."""

    same_for_analog = True

    def __init__(self, output: Population, written: Run, tolerance: float) -> None:
        super().__init__(output.name, written, tolerance)
        self._output = output

    def measure(self, run: Run) -> float:
        ours = scores(self._output, self.written.recording)
        theirs = scores(self._output, run.recording)
        assert ours is not None and theirs is not None
        answer = answers(self._output, theirs)
        is_among_best = ours[np.arange(len(ours)), answer] == ours.max(axis=1)
        unanswered = answers(self._output, ours) == NO_ANSWER
        agrees = np.where(answer == NO_ANSWER, unanswered, is_among_best & ~unanswered)
        return float(1 - agrees.mean())

    def fault(self, found: float, twins: Sequence[float]) -> str | None:
        # An answer is open only if both twins of a pair change it. One alone may have fallen off an edge.
        open_shares = map(min, twins[::2], twins[1::2])
        if exceeds(found, _WINNER_SLACK * self.tolerance, open_shares, SUM_MARGIN):
            return f"has the same winner in only {1 - found:.0%} of the trials"
        return None
