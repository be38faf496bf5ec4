"""Observes a network as written, so that lowering can choose scales from what really happens."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import replace

import numpy as np

from axonc.compiler.ir.bounds import hull
from axonc.compiler.ir.limits import SPIKE_COUNT
from axonc.compiler.ir.network import Network
from axonc.compiler.ir.random import stream_key
from axonc.compiler.ir.sources import coin, expected_spikes
from axonc.compiler.ir.types import Array
from axonc.compiler.lowered import Activity
from axonc.compiler.transforms.input_scales import with_signs_apart
from axonc.compiler.transforms.instrument import (
    LARGEST_VOLLEY,
    VOLLEYS,
    computes_counts,
    range_states,
    with_ranges,
    with_volleys,
)
from axonc.runtime.engines.native.session import NativeSession
from axonc.runtime.engines.start import plan_threads
from axonc.runtime.recording.recording import Recording
from axonc.runtime.recording.trials import MODEL_COUNTS, Watch, record
from axonc.runtime.stimulus import Stimulus

_GUESSED_ACTIVITY = 0.1  # spikes a step, of an input for which no sample is given
_BUSY_SPIKES = 1000  # a step, of a whole random source
_VOLLEY_SIGMAS = 5
_LARGEST_COUNT = 2**31 - 1  # a count is an i32


def with_random_input(network: Network) -> Network:
    """Replaces `input()` populations with random sources. Without a sample, silence would show every range as zero."""
    populations = []
    for population in network.populations:
        if population.model.is_input:
            key = stream_key(network.seed, population.name)
            population = coin(population.name, population.shape, _GUESSED_ACTIVITY, key)
        populations.append(population)
    return replace(network, populations=tuple(populations))


def observe(network: Network, stimulus: Stimulus) -> dict[str, Activity]:
    """Runs the network, and returns the activity of each plastic projection and each population."""
    written = network
    if stimulus.inputs:
        network = with_signs_apart(network)

    channels = {}  # of each population: those as written, and those that keep the signs apart
    watched = {}  # of each population: its states and channels
    finals = []
    for population in network.populations:
        name = population.name
        both = (*written[name].model.channels, *population.model.channels)
        channels[name] = list(dict.fromkeys(channel.value for channel in both))
        watched[name] = [*population.model.states, *channels[name]]
        if computes_counts(population.model):
            watched[name].append(SPIKE_COUNT)
        for variable in watched[name]:
            finals += [(name, state) for state in range_states(variable)]
    learned = _synapse_states(network)
    for name, states in learned.items():
        finals += [(name, state) for state in states]

    spiking = [p.name for p in network.populations if p.model.spike is not None and p.model.payload is None]
    known_volleys = _volleys_of_busy_sources(network)
    spiking = [name for name in spiking if name not in known_volleys]
    finals.append((VOLLEYS, LARGEST_VOLLEY))

    duration = network.steps if network.steps and network.steps < stimulus.steps and not stimulus.inputs else None
    if duration:
        stimulus = replace(stimulus, model_steps=dict.fromkeys(watched, range(duration)))

    per_trial, at_once = plan_threads(network, stimulus.trials, None)
    with NativeSession(with_volleys(with_ranges(network), spiking), (), per_trial) as session:
        watch = Watch(probes=(), counted=watched, finals=finals)
        run = record(session, watch, stimulus, network.dt, at_once=at_once, label="calibrating")

    activity = {}
    for name, states in learned.items():
        ranges = {state: _final_range(run.finals[name, state]) for state in states}
        activity[name] = Activity(np.zeros(0), ranges)
    volleys = dict(zip(spiking, run.finals[VOLLEYS, LARGEST_VOLLEY].max(axis=0).tolist(), strict=False))
    volleys |= known_volleys
    for name, variables in watched.items():
        seen = _population_activity(run, name, variables, channels[name], stimulus)
        if duration:
            seen = replace(seen, rates_in_duration=run.finals[name, MODEL_COUNTS].mean(axis=0) / duration)
        all_at_once = network[name].size if network[name].model.sends else 0
        activity[name] = replace(seen, peak_spikes=volleys.get(name, all_at_once), trial_steps=stimulus.steps)
    return activity


def _volleys_of_busy_sources(network: Network) -> dict[str, int]:
    """The rates of such a source bound its volleys closely. Counting its spikes would take longer than drawing them."""
    volleys = {}
    for source in network.populations:
        if source.model.is_random_source and not source.timing:
            mean = float(np.broadcast_to(expected_spikes(source, network.dt), source.size).sum())
            if mean >= _BUSY_SPIKES:
                volleys[source.name] = math.ceil(mean + _VOLLEY_SIGMAS * math.sqrt(mean))
    return volleys


def covering(network: Network, seen: Mapping[str, Activity], earlier: Mapping[str, Activity]) -> dict[str, Activity]:
    """The activity of a network, widened by that of an earlier version of it."""
    # A chip may scale a rule's traces by the rates of its neurons, so those stay as they were.
    heard_by_rules = {name for projection in network.plastic.values() for name in projection.event_populations}
    covered = dict(seen)
    for name in seen.keys() & earlier.keys():
        new = seen[name]
        old = earlier[name]
        if old.rates.shape != new.rates.shape:  # the source of a current, whose size follows the waveform
            continue
        covered[name] = Activity(
            rates=old.rates if name in heard_by_rules else np.maximum(old.rates, new.rates),
            ranges={key: hull(ends, old.ranges.get(key, ends)) for key, ends in new.ranges.items()},
            peaks={key: np.maximum(peaks, old.peaks.get(key, peaks)) for key, peaks in new.peaks.items()},
            peak_spikes=max(old.peak_spikes, new.peak_spikes),
            peak_count=max(old.peak_count, new.peak_count),
            trial_steps=new.trial_steps,
        )
    return covered


def _synapse_states(network: Network) -> dict[str, list[str]]:
    names = {}
    for name, projection in network.plastic.items():
        assert projection.plasticity
        states = projection.plasticity.rule.states
        names[name] = [state for state, declared in states.items() if declared.scope == "synapse"]
    return names


def _final_range(values: Array) -> tuple[float, float]:
    if not values.size:
        return 0.0, 0.0
    return float(values.min()), float(values.max())


def _population_activity(
    run: Recording, name: str, variables: Sequence[str], channels: Sequence[str], stimulus: Stimulus
) -> Activity:
    def extremes(variable: str) -> tuple[Array, Array]:
        """The least and the greatest value, each as [trial, neuron]."""
        low, high = range_states(variable)
        return run.finals[name, low], run.finals[name, high]

    ranges = {}
    for variable in variables:
        low, high = extremes(variable)
        ranges[variable] = float(np.min(low)), float(np.max(high))
    _, peak_count = ranges.pop(SPIKE_COUNT, (0, 0))
    if name in stimulus.inputs:
        peak_count = float(stimulus.inputs[name].max())

    peaks = {}
    for channel in channels:
        low, high = extremes(channel)
        peaks[channel] = np.asarray(np.maximum(-low.min(axis=0), high.max(axis=0)))
    spikes_per_step = run.counts[name].mean(axis=0) / stimulus.steps
    return Activity(spikes_per_step, ranges, peaks, peak_count=int(min(peak_count, _LARGEST_COUNT)))
