"""A part of the runs of one network that is small enough to draw: rasters, and curves over time.

A raster's window holds a band of neurons for as many steps as it can afford, usually a whole trial. It lies around the
first spike in which the runs differ, since that is what a reader looks for.
"""

import math
from bisect import bisect_left
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from axonc.compiler.ir.types import Array
from axonc.runtime.checks.exact import Difference
from axonc.runtime.checks.fidelity.verdict import PopulationFidelity
from axonc.runtime.recording.recording import Recording
from axonc.runtime.recording.statistics import unmatched_spikes
from axonc.runtime.spool import blocks

_MOST_POPULATIONS = 32
_SPIKES_IN_ALL = 24_000  # of each run; the populations' windows are sized to share about this many
_SPIKES_IN_WINDOW = 3_000  # likewise, for one window
_BURST = 4  # a window that holds this many times more is cut short
_FEWEST_NEURONS = 20  # in a window
_MOST_NEURONS = 120  # unless they hardly fire; rows of more would be too thin to tell apart
_FEWEST_SPIKES = 200  # a window gets as many neurons as it takes to hold about this many
_BINS = 100  # of a curve


class Place(NamedTuple):
    trial: int
    step: int
    neuron: int


def excerpts(
    runs: Mapping[str, Recording], verdicts: Sequence[PopulationFidelity], difference: Difference | None
) -> list[dict[str, Any]]:
    """`runs` are "written" and "reference", and "emulated" if it differs. All have the same populations' spikes."""
    faulty = {verdict.name for verdict in verdicts if verdict.faults}
    departures = {verdict.name: verdict.first_difference for verdict in verdicts}
    mismatches = {}
    if difference:
        step = min(max(difference.step, 0), runs["written"].steps - 1)
        mismatches[difference.population] = Place(difference.trial, step, difference.neuron)

    def interest(name: str) -> tuple[bool, bool, float]:
        departure = departures.get(name)
        return name not in mismatches, name not in faulty, math.inf if departure is None else departure

    names = sorted(runs["written"].spikes, key=interest)[:_MOST_POPULATIONS]
    budget = min(_SPIKES_IN_ALL // max(len(names), 1), _SPIKES_IN_WINDOW)
    return [_excerpt(name, runs, mismatches.get(name), budget) for name in names]


def _excerpt(name: str, runs: Mapping[str, Recording], mismatch: Place | None, budget: int) -> dict[str, Any]:
    written = runs["written"]
    size = written.counts[name].shape[1]
    bin_steps = math.ceil(written.steps / _BINS)
    bin_widths = np.diff([*range(0, written.steps, bin_steps), written.steps])
    counts = {label: _binned(run.spikes[name], bin_steps, len(bin_widths)) for label, run in runs.items()}
    unmatched, departure = _departures(written.spikes[name], runs["reference"].spikes[name], bin_steps, len(bin_widths))
    both = counts["written"] + counts["reference"]
    same_step = [1 - wrong / total if total else None for wrong, total in zip(unmatched, both, strict=True)]

    shape = _window_shape(max(own.sum() for own in counts.values()), size, written, budget)
    places = {"mismatch": mismatch} if mismatch else {}
    if departure:
        places["departure"] = departure
    if not places:
        places["start"] = _first_spike(written.spikes[name])
    if shape.steps < written.steps:
        first = next(iter(places.values()))
        places["end"] = Place(first.trial, written.steps - 1, first.neuron)

    neuron_seconds = bin_widths * written.dt * size * written.trials
    return {
        "population": name,
        "size": size,
        "bin_steps": bin_steps,
        "rates": {label: (own / neuron_seconds).round(3).tolist() for label, own in counts.items()},
        "same_step": same_step,
        "windows": [_window(name, runs, around, place, shape) for around, place in places.items()],
    }


def _binned(spikes: Array, bin_steps: int, bins: int) -> Array:
    counts = np.zeros(bins)
    for rows in blocks(spikes):
        counts += np.bincount(rows[:, 1] // bin_steps, minlength=bins)
    return counts


def _departures(written: Array, lowered: Array, bin_steps: int, bins: int) -> tuple[Array, Place | None]:
    """How many spikes of each bin only one run has, and the one of them with the earliest step."""
    unmatched = np.zeros(bins)
    earliest = []  # of each block
    for rows, surplus in unmatched_spikes(written, lowered):
        unmatched += np.bincount(rows[:, 1] // bin_steps, surplus, bins)
        earliest.append(Place(*rows[rows[:, 1].argmin()].tolist()))
    return unmatched, min(earliest, key=lambda place: place.step, default=None)


def _first_spike(spikes: Array) -> Place:
    return Place(*spikes[0].tolist()) if len(spikes) else Place(0, 0, 0)


class _Shape(NamedTuple):
    steps: int
    neurons: int
    most_spikes: int


def _window_shape(spikes: float, size: int, run: Recording, budget: int) -> _Shape:
    per_neuron = max(spikes, 1) / (size * run.trials)  # in a trial
    neurons = min(max(budget / per_neuron, _FEWEST_NEURONS), _MOST_NEURONS)
    neurons = min(math.ceil(max(neurons, _FEWEST_SPIKES / per_neuron)), size)
    share_of_trial = budget / (per_neuron * max(neurons - 1, 1))
    return _Shape(min(math.ceil(run.steps * share_of_trial), run.steps), neurons, _BURST * budget)


def _window(name: str, runs: Mapping[str, Recording], around: str, place: Place, shape: _Shape) -> dict[str, Any]:
    written = runs["written"]
    neurons = _around(place.neuron, shape.neurons, written.counts[name].shape[1])
    steps = _around(place.step, shape.steps, written.steps)
    spikes = {label: _within(run.spikes[name], place.trial, steps, neurons) for label, run in runs.items()}
    # Fewer steps are kept of a burst, and never some of a step's spikes, which would look like a difference.
    while len(steps) > 1 and max(map(len, spikes.values())) > shape.most_spikes:
        steps = range(max(steps.start, place.step - len(steps) // 4), min(steps.stop, place.step + len(steps) // 4 + 1))
        spikes = {label: _within(rows, place.trial, steps, neurons) for label, rows in spikes.items()}
    return {
        "around": around,
        **place._asdict(),
        "steps": [steps.start, steps.stop],
        "neurons": [neurons.start, neurons.stop],
        "spikes": {label: rows[:, 1:].T.tolist() for label, rows in spikes.items()},
    }


def _within(spikes: Array, trial: int, steps: range, neurons: range) -> Array:
    """The rows are sorted by trial and step, so those of the window's steps are found without reading the others."""

    def first_row(step: int) -> int:
        return bisect_left(spikes, (trial, step), key=lambda row: (row[0], row[1]))

    during = spikes[first_row(steps.start) : first_row(steps.stop)]
    kept = [rows[(rows[:, 2] >= neurons.start) & (rows[:, 2] < neurons.stop)] for rows in blocks(during)]
    return np.concatenate(kept)


def _around(middle: int, length: int, limit: int) -> range:
    start = max(0, min(middle - length // 2, limit - length))
    return range(start, min(start + length, limit))
