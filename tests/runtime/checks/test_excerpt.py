"""The part of a run that the report draws lies where the runs part, and is small whatever their size."""

import numpy as np

from axonc.runtime.checks.excerpt import excerpts
from axonc.runtime.recording.recording import Recording


def recording(fired):
    trials, steps, _ = fired.shape
    arrays = {"cells.spikes": np.argwhere(fired)}
    return Recording(arrays=arrays, steps=steps, trials=trials, dt=1e-3, counts={"cells": fired.sum(axis=1)})


def windows(written, lowered):
    [excerpt] = excerpts({"written": recording(written), "reference": recording(lowered)}, [], None)
    return excerpt, excerpt["windows"]


def shown(window, run, fired):
    (start, stop), (low, high) = window["steps"], window["neurons"]
    expected = np.argwhere(fired[window["trial"], start:stop, low:high]) + np.array([start, low])
    assert window["spikes"][run] == expected.T.tolist()
    return len(expected)


def test_a_late_difference_in_a_later_trial_is_found():
    written = np.random.default_rng(0).random((3, 4000, 300)) < 0.1
    lowered = written.copy()
    lowered[2, 3000, 250] ^= True
    lowered[0, 3500, 5] ^= True
    excerpt, (departure, end) = windows(written, lowered)
    assert (departure["trial"], departure["step"], departure["neuron"]) == (2, 3000, 250) and end["steps"][1] == 4000
    assert abs(shown(departure, "written", written) - shown(departure, "reference", lowered)) == 1
    assert 1000 < shown(end, "written", written) < 5000
    assert [number for number, share in enumerate(excerpt["same_step"]) if share < 1] == [3000 // 40, 3500 // 40]


def test_a_burst_is_cut_at_whole_steps():
    written = np.zeros((1, 1000, 4000), bool)
    written[0, :, :20] = True
    lowered = written.copy()
    lowered[0, 500, 0] = False
    _, (window, *_) = windows(written, lowered)
    assert 0 < shown(window, "written", written) == shown(window, "reference", lowered) + 1 <= 12_000
