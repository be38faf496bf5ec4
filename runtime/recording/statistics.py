"""Statistics of recorded spikes: rows of (trial, step, neuron)."""

from collections.abc import Iterator

import numpy as np

from axonc.compiler.ir.types import Array
from axonc.runtime.spool import blocks, spike_blocks


def spike_counts(spikes: Array, trials: int, size: int) -> Array:
    """The number of spikes, as [trial, neuron]."""
    counts = np.zeros(trials * size, np.int64)
    for rows in blocks(spikes):
        np.add.at(counts, rows[:, 0] * size + rows[:, 2], 1)
    return counts.reshape(trials, size)


def mean_rate(spikes: Array, neurons: range, steps: range, dt: float, trials: int = 1) -> float:
    """The firing rate in Hz, over some neurons and steps."""
    count = sum(len(_within(rows, neurons, steps)) for rows in blocks(spikes))
    return count / (trials * len(neurons) * len(steps) * dt)


def mean_cv(spikes: Array, neurons: range, steps: range) -> float:
    """The coefficient of variation of interspike intervals, averaged over the trains with at least three spikes."""
    trial, step, neuron = _within(spikes, neurons, steps).T
    train = trial * neurons.stop + neuron
    order = np.argsort(train, kind="stable")
    same_train = np.diff(train[order]) == 0
    intervals = np.diff(step[order])[same_train].astype(float)
    train_of_interval = train[order][1:][same_train]

    counts = np.bincount(train_of_interval)
    spans = np.bincount(train_of_interval, intervals)
    enough = (counts >= 2) & (spans > 0)  # spikes that are all in one step have no intervals to compare
    if not enough.any():
        return np.nan
    squares = np.bincount(train_of_interval, intervals**2)[enough]
    cv_squared = counts[enough] * squares / spans[enough] ** 2 - 1
    return float(np.sqrt(np.maximum(cv_squared, 0)).mean())


def _within(spikes: Array, neurons: range, steps: range) -> Array:
    _, step, neuron = spikes.T
    in_steps = (step >= steps.start) & (step < steps.stop)
    in_neurons = (neuron >= neurons.start) & (neuron < neurons.stop)
    return np.asarray(spikes[in_steps & in_neurons])


def unmatched_spikes(first: Array, second: Array) -> Iterator[tuple[Array, Array]]:
    """Block by block, the rows of (trial, step, neuron) that one run has more often than the other, and by how many."""
    for keys, surplus, shape in _unmatched_keys(first, second):
        yield np.column_stack(np.unravel_index(keys, shape)), surplus


def _unmatched_keys(first: Array, second: Array) -> Iterator[tuple[Array, Array, tuple[int, int, int]]]:
    """The same, with each row as its place in an array of the given shape."""
    for ours, theirs in spike_blocks((first, second)):
        if np.array_equal(ours, theirs):
            continue
        trials, steps, size = (
            int(max(ours[:, axis].max(initial=0), theirs[:, axis].max(initial=0))) + 1 for axis in range(3)
        )
        strides = np.array([steps * size, size, 1])
        # Each spike becomes a number, whose last bit says which run has it. A stable sort only merges the two lists.
        tagged = [rows @ (2 * strides) + run for run, rows in enumerate((ours, theirs))]
        merged = np.sort(np.concatenate(tagged), kind="stable")
        keys = merged >> 1
        # A spike counts +1 in one run and -1 in the other, so that matching spikes cancel.
        last_of_key = np.flatnonzero(np.diff(keys, append=-1))
        balance = np.cumsum(1 - 2 * (merged & 1))[last_of_key]
        surplus = abs(np.diff(balance, prepend=0))
        (unmatched,) = surplus.nonzero()
        yield keys[last_of_key[unmatched]], surplus[unmatched], (trials, steps, size)


def coincidence(first: Array, second: Array) -> tuple[float, int | None]:
    """The share of spikes that both runs have on the same step and neuron, and the earliest step with any other."""
    unmatched = 0
    differing_steps = []  # the earliest of each block
    for keys, surplus, (_, steps, size) in _unmatched_keys(first, second):
        unmatched += int(surplus.sum())
        step_of_key = keys // size % steps
        differing_steps.append(int(step_of_key.min()))
    share = 1 - unmatched / max(len(first) + len(second), 1)
    return share, min(differing_steps, default=None)
