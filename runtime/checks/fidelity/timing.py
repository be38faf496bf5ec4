"""Checks when the neurons fire: spike by spike where the twins keep the spikes in place, and always by statistics."""

import math
from collections.abc import Sequence
from functools import cached_property
from typing import NamedTuple

import numpy as np

from axonc.compiler.ir.types import Array
from axonc.runtime.checks.fidelity.check import SUM_MARGIN, Check, Run, exceeds
from axonc.runtime.recording.statistics import mean_cv
from axonc.runtime.spool import blocks

_MOST_SPIKES = 500_000  # beyond this, timing is judged on an even sample of the trains
_MOST_EXCUSED = 0.5  # of the spikes; a window in which the chip may move more than this checks too little to count
_FIRM_SLACK = 3  # of the spikes that all twins keep, the chip may lose this times the tolerance
_FEWEST_FOR_STATISTICS = 200  # spikes
_PHASES = 20  # equal parts of a trial, in which the population's spikes are counted
_SPIKES_IN_BIN = 5  # on average, in the bins that measure synchrony
_STATISTICS_SLACK = 2  # the time course, irregularity and synchrony may be off by this times the tolerance


class _TrainSample:
    """Picks the same trains from every run. A train is the spikes of one neuron in one trial."""

    def __init__(self, population: str, written: Run) -> None:
        self._population = population
        self.trials = written.recording.trials
        self.size = int(written.counts(population).shape[1])
        self.steps = written.recording.steps
        self._stride = max(1, math.ceil(len(written.spikes(population)) / _MOST_SPIKES))
        while math.gcd(self._stride, self.size) > 1:  # so that trials and rows of neurons do not repeat one choice
            self._stride += 1

    def spikes(self, run: Run) -> Array:
        spikes = run.spikes(self._population)
        if self._stride == 1:
            return spikes
        kept = [rows[(rows[:, 0] * self.size + rows[:, 2]) % self._stride == 0] for rows in blocks(spikes)]
        return np.concatenate(kept)


class Displacement(NamedTuple):
    """The first two are [neuron, window]: the spikes that have none of the other run's within that many steps."""

    of_written: Array
    of_other: Array
    distances: Array  # from each spike as written to the nearest of the other run, in steps

    @property
    def moved(self) -> Array:
        """A spike that moved is missing in one place and extra in another. Mere losses are the activity's matter."""
        return np.asarray(np.minimum(self.of_written, self.of_other))

    @property
    def changed(self) -> Array:
        return np.asarray(np.maximum(self.of_written, self.of_other))


class TimingCheck(Check[Displacement]):
    """How many spikes move by more than 0, 1, 2, 4... steps, in the whole population and in its worst neuron."""

    def __init__(self, population: str, written: Run, tolerance: float) -> None:
        super().__init__(population, written, tolerance)
        self._sample = _TrainSample(population, written)
        steps = written.recording.steps
        self._windows = np.array([0, *(1 << power for power in range((steps - 1).bit_length()))])
        self._train_length = 4 * steps  # so that no window reaches from one train into the next

    @cached_property
    def _times(self) -> Array:
        return self._on_one_line(self.written)

    @cached_property
    def _counts(self) -> Array:
        return np.bincount(self._neurons(self._times), minlength=self._sample.size)

    def _on_one_line(self, run: Run) -> Array:
        """The sorted times of the spikes, with the trains laid end to end."""
        trial, step, neuron = self._sample.spikes(run).T
        return np.sort((neuron * self._sample.trials + trial) * self._train_length + step)

    def _neurons(self, times: Array) -> Array:
        return np.asarray(times // (self._sample.trials * self._train_length))

    def measure(self, run: Run) -> Displacement:
        times = self._on_one_line(run)
        distances = _distances(self._times, times)
        of_other = self._unmatched(times, _distances(times, self._times))
        return Displacement(self._unmatched(self._times, distances), of_other, distances)

    def _unmatched(self, times: Array, distances: Array) -> Array:
        neurons = self._neurons(times)
        size = self._sample.size
        return np.column_stack([np.bincount(neurons[distances > window], minlength=size) for window in self._windows])

    def fault(self, found: Displacement, twins: Sequence[Displacement]) -> str | None:
        total = int(self._counts.sum())
        moved = found.moved
        allowed = self._allowed([twin.moved for twin in twins])
        widest_first = list(enumerate(self._windows))[::-1]
        for index, window in widest_first:
            count = moved[:, index].sum()
            if exceeds(count, allowed[index], ()):
                return f"fires at other times: {count / total:.0%} of its spikes {_move(window)}"

        # Twins may move many spikes, but not those that an input pins down. The chip must keep these where they are.
        strayed = np.max([np.zeros(total), *(twin.distances for twin in twins)], axis=0)
        for _, window in widest_first:
            is_firm = strayed <= window
            lost = int(np.count_nonzero(is_firm & (found.distances > window)))
            firm = int(np.count_nonzero(is_firm))
            if exceeds(lost, self.tolerance * max(total, _FIRM_SLACK * firm), ()):
                return f"fires at other times: {lost:,} of the {firm:,} spikes that the twins keep {_move(window)}"

        # Scaled so that busy and quiet neurons scatter alike.
        scale = np.sqrt(self._counts + 1)[:, None]
        excess = (moved - self.tolerance * self._counts[:, None]) / scale
        worst_of_twins = [_one_window_wider((twin.changed / scale).max(axis=0)) for twin in twins]
        for index, window in widest_first:
            worst = int(excess[:, index].argmax())
            if exceeds(excess[worst, index], 0, (twin[index] for twin in worst_of_twins), SUM_MARGIN):
                spikes = f"{moved[worst, index]:,} of the {self._counts[worst]:,} spikes of neuron {worst}"
                return f"fires at other times: {spikes} {_move(window)}"
        return None

    def _allowed(self, twins: Sequence[Array]) -> Array:
        """For each window, the spikes that may move beyond it. Each twin's are [neuron, window]."""
        furthest = np.zeros(len(self._windows))
        for twin in twins:
            furthest = np.maximum(furthest, _one_window_wider(twin.sum(axis=0)))
        return np.asarray(np.maximum(self.tolerance * self._counts.sum(), SUM_MARGIN * furthest + np.sqrt(furthest)))

    def precision(self, twins: Sequence[Displacement]) -> int | None:
        """The steps within which most spikes had to stay, or None if the twins scramble them."""
        if not twins:
            return 0
        total = self._counts.sum()
        usual_interval = self._sample.steps * self._sample.trials * np.count_nonzero(self._counts) / max(total, 1)
        is_narrow = self._windows < usual_interval / 2  # in a wider one, any spike has a match by chance
        # A neuron that seldom fires has no spike to move: in a twin it fires or stays silent. That is scrambling too.
        binding = is_narrow & (self._allowed([twin.changed for twin in twins]) <= _MOST_EXCUSED * total)
        return int(self._windows[binding][0]) if binding.any() else None


def _distances(ours: Array, theirs: Array) -> Array:
    """From each of our times to the nearest of theirs, which are sorted."""
    far = np.iinfo(np.int64).max // 2
    fenced = np.concatenate([[-far], theirs, [far]])
    after = np.searchsorted(fenced, ours)
    return np.asarray(np.minimum(fenced[after] - ours, ours - fenced[after - 1]))


def _one_window_wider(by_window: Array) -> Array:
    """A chip may move spikes twice as far as a twin does."""
    return np.concatenate([by_window[:1], by_window[:-1]])


def _move(window: int) -> str:
    if window == 0:
        return "are on another step"
    return f"move by more than {window:,} step{'s' if window > 1 else ''}"


class Rhythm(NamedTuple):
    by_phase: Array  # the share of the spikes in each part of a trial
    irregularity: float  # the mean coefficient of variation of the intervals; 0 if no train has enough
    synchrony: float  # the coefficient of variation of the population's count in short bins


class RhythmCheck(Check[Rhythm]):
    """What is left of timing in a chaotic network: when it is active, how regular its neurons are, and how in step."""

    def __init__(self, population: str, written: Run, tolerance: float) -> None:
        super().__init__(population, written, tolerance)
        self._sample = _TrainSample(population, written)

    @staticmethod
    def applies(population: str, written: Run) -> bool:
        return len(written.spikes(population)) >= _FEWEST_FOR_STATISTICS

    @cached_property
    def _as_written(self) -> Rhythm:
        return self.measure(self.written)

    @cached_property
    def _bin_steps(self) -> int:
        spikes = max(len(self._sample.spikes(self.written)), 1)
        return math.ceil(_SPIKES_IN_BIN * self._sample.steps * self._sample.trials / spikes)

    def measure(self, run: Run) -> Rhythm:
        spikes = self._sample.spikes(run)
        steps = self._sample.steps
        trial, step, _ = spikes.T
        by_phase = np.bincount(step * _PHASES // steps, minlength=_PHASES) / max(len(spikes), 1)
        irregularity = np.nan_to_num(mean_cv(spikes, range(self._sample.size), range(steps)))
        bins = math.ceil(self._sample.trials * steps / self._bin_steps)
        binned = np.bincount((trial * steps + step) // self._bin_steps, minlength=bins)
        synchrony = binned.std() / binned.mean() if len(spikes) else 0.0
        return Rhythm(by_phase, float(irregularity), float(synchrony))

    def fault(self, found: Rhythm, twins: Sequence[Rhythm]) -> str | None:
        written = self._as_written
        tolerated = _STATISTICS_SLACK * self.tolerance

        def shifted(rhythm: Rhythm) -> float:
            return float(abs(rhythm.by_phase - written.by_phase).sum() / 2)

        if exceeds(shifted(found), tolerated, map(shifted, twins)):
            return f"is active at other times: {shifted(found):.0%} of its spikes fall in another part of the run"
        for name in ("irregularity", "synchrony"):
            expected, value, *of_twins = (getattr(rhythm, name) for rhythm in (written, found, *twins))
            # Both are about 1 for Poisson trains, and a small value is no reason to be stricter.
            if exceeds(abs(value - expected), tolerated * max(expected, 1), (abs(x - expected) for x in of_twins)):
                return f"fires in another rhythm: its {name} is {value:.3g}, against {expected:.3g} as written"
        return None
