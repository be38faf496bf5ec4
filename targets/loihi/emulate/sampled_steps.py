"""The spikes of a few steps that stand for a whole run, since timing every message of every step would be slow.

Spikes come from a recording where it has their times. The others are drawn at random, at each sender's mean rate:
those of the host's sources and of relays after a run, and all of them before one.
"""

import math
from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np

from axonc.compiler.arrays import ranges
from axonc.compiler.ir.types import Array
from axonc.runtime.recording.recording import Recording
from axonc.runtime.spool import blocks
from axonc.targets.loihi.emulate.decode import Tables

# Each pair is a number of steps, and the most messages that are spent on reaching it.
_RECORDED_STEPS = ((128, 12_000), (16, 600_000), (2, math.inf))
_DRAWN_STEPS = ((32, 4_000), (4, 100_000), (1, math.inf))  # fewer, since they are much alike


class SampledSteps(NamedTuple):
    """A sender is a compartment, or -1 - source for the host. Spikes are sorted by step, and then by sender."""

    weight: Array  # of each step: the share of the run that it stands for
    step: Array  # of each spike
    sender: Array  # of each spike


def drawn_steps(tables: Tables, rate: Array) -> SampledSteps:
    """Steps in which every sender fires independently, at its `rate` of spikes a step."""
    count = _affordable_steps(tables, rate, _DRAWN_STEPS)
    return _sorted(tables, np.ones(count), [_drawn_spikes(tables, rate, count)])


def recorded_steps(tables: Tables, rate: Array, recording: Recording, somas: Mapping[str, Array]) -> SampledSteps:
    """`somas` has the senders of the populations whose spikes were recorded.

    Half the steps are spread over the run's time, and half over its spikes, so that no burst is missed.
    """
    steps = recording.steps * recording.trials
    lists = {name: recording.spikes[name] for name in somas}
    all_spikes = sum(map(len, lists.values()))
    count = _affordable_steps(tables, rate, _RECORDED_STEPS)
    if steps <= count:
        moments = np.arange(steps)
    else:
        moments = np.concatenate([_spread(steps, count // 2), _moments_of_spikes(recording, lists, count // 2)])
    moments, picks = np.unique(moments, return_counts=True)

    spikes = [np.zeros((2, 0), np.int64)]
    for name, rows in lists.items():
        for block in blocks(rows):
            trial, step, neuron = block.T
            moment = trial * recording.steps + step
            kept = ranges(moment.searchsorted(moments), moment.searchsorted(moments, "right"))
            spikes.append(np.stack([moments.searchsorted(moment[kept]), somas[name][neuron[kept]]]))
    weight = picks.astype(float)
    if steps > count and all_spikes:  # a step counts for less if it was more likely to be picked
        spikes_in_step = np.bincount(np.concatenate(spikes, axis=1)[0], minlength=len(moments))
        weight /= 1 / steps + spikes_in_step / all_spikes

    unrecorded = rate.copy()
    for own in somas.values():
        unrecorded[own] = 0
    return _sorted(tables, weight, [*spikes, _drawn_spikes(tables, unrecorded, len(moments))])


def _affordable_steps(tables: Tables, rate: Array, wanted: Sequence[tuple[int, float]]) -> int:
    host_senders = -1 - tables.image.host_axons[:, 0]
    messages = rate[: len(tables.core)] @ tables.values["outputs"] + rate[host_senders].sum()
    work = messages + rate.sum() + 1  # of a step
    return int(max(min(steps, budget / work) for steps, budget in wanted))


def _spread(total: int, count: int) -> Array:
    """One number at random from each of `count` equal parts of a range. Even spacing could follow a rhythm."""
    offsets = np.random.default_rng(0).random(count)
    return np.asarray((np.arange(count) + offsets) * total / count, np.int64)


def _moments_of_spikes(recording: Recording, lists: Mapping[str, Array], count: int) -> Array:
    """The steps, counted over all trials, of `count` spikes that are spread over all the lists."""
    picked = _spread(sum(map(len, lists.values())), count)
    moments = [picked[:0]]
    for rows in lists.values():
        trial, step, _ = rows[picked[(picked >= 0) & (picked < len(rows))]].T
        moments.append(trial * recording.steps + step)
        picked = picked - len(rows)
    return np.concatenate(moments)


def _drawn_spikes(tables: Tables, rate: Array, steps: int) -> Array:
    """[(step, sender), spike]. A sender's spikes are evenly spaced from a random start, which keeps their number."""
    generator = np.random.default_rng(0)
    active = np.flatnonzero(rate)
    phase = generator.random(len(active))
    counts = (phase + rate[active] * steps).astype(np.int64)
    spike = np.repeat(np.arange(len(active)), counts)
    number = ranges(np.zeros_like(counts), counts)
    step = np.minimum((number + 1 - phase[spike]) / rate[active][spike], steps - 1).astype(np.int64)
    # The host's senders count from the end of `rate`.
    senders = np.where(active < len(tables.core), active, active - len(rate))
    return np.stack([step, senders[spike]])


def _sorted(tables: Tables, weight: Array, parts: list[Array]) -> SampledSteps:
    step, sender = np.concatenate(parts, axis=1)
    order = np.lexsort((sender, step))
    step = step[order]
    sender = sender[order]
    if tables.image.hardware.programmable:  # the spikes of one step are one graded message
        is_new = np.ones(len(step), bool)
        is_new[1:] = (step[1:] != step[:-1]) | (sender[1:] != sender[:-1])
        step = step[is_new]
        sender = sender[is_new]
    return SampledSteps(weight / weight.sum(), step, sender)
