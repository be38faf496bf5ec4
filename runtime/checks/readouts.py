"""The ways in which a classifier's output is read: each gives every neuron a score in every trial."""

import numpy as np

from axonc.compiler.ir.network import SPIKE_READOUTS, SPIKES, Population
from axonc.compiler.ir.types import Array
from axonc.runtime.recording.recording import Recording
from axonc.runtime.spool import blocks, trace_blocks

_VOLTAGE = "v"


def chosen_readout(output: Population, readout: str | None) -> str:
    """By default the model's own, or else the count of an output that fires, and the mean of one that does not."""
    readout = output.readout if readout is None else readout
    fires = output.model.spike is not None
    if readout is None:
        return "count" if fires else "mean"
    output.require_readout(readout)
    return readout


def scored_states(output: Population) -> list[str]:
    """Those that can stand for its voltage. The first one that was recorded counts."""
    states = list(output.model.states)
    if _VOLTAGE not in states:
        return states
    if output.readout or output.model.spike is not None:
        return [_VOLTAGE]
    return [_VOLTAGE, *(state for state in states if state != _VOLTAGE)]


def read_out(output: Population, recording: Recording, readout: str, lengths: Array | None) -> Array | None:
    """[trial, neuron], where the highest wins. It is None if no state of the whole output was recorded."""
    ends = np.full(recording.trials, recording.steps) if lengths is None else lengths
    if readout in SPIKE_READOUTS:
        return _of_spikes(recording[f"{output.name}.{SPIKES}"], ends, output.size, readout)
    for name in (f"{output.name}.{state}" for state in scored_states(output)):
        if name in recording and recording[name].shape[2] == output.size:
            sampled_steps = recording.get(f"{name}.steps", np.arange(recording.steps))
            by_column = _of_trace(recording[name], np.searchsorted(sampled_steps, ends), readout)
            return np.asarray(by_column[:, np.argsort(recording[f"{name}.neurons"])])
    return None


def _of_spikes(spikes: Array, ends: Array, size: int, readout: str) -> Array:
    """A first spike scores the steps that are left after it, so that an earlier one wins and none scores 0."""
    scores = np.zeros((len(ends), size), np.int64)
    for rows in blocks(spikes):
        trial, step, neuron = rows[rows[:, 1] < ends[rows[:, 0]]].T
        if readout == "count":
            np.add.at(scores, (trial, neuron), 1)
        else:
            np.maximum.at(scores, (trial, neuron), ends[trial] - step)
    return scores


def _of_trace(trace: Array, samples: Array, readout: str) -> Array:
    """`samples` has the number of each trial's samples that count."""
    scores = np.full((len(trace), trace.shape[2]), 0.0 if readout == "mean" else -np.inf)
    for trial, first, (rows,) in trace_blocks(trace):
        rows = rows[: max(samples[trial] - first, 0)]
        if not len(rows):
            continue
        if readout == "mean":
            scores[trial] += rows.sum(axis=0) / samples[trial]
        elif readout == "highest":
            scores[trial] = np.maximum(scores[trial], rows.max(axis=0))
        else:
            scores[trial] = rows[-1]
    return scores
