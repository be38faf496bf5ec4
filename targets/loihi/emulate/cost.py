"""Modelled time and energy of a run, from the operations that its spikes cause and the published price of each.

Energy adds up, so it follows from mean rates. Time does not, since each step waits for its last core. So some steps
are replayed from the recorded spikes, and their times are averaged.
"""

from collections.abc import Callable, Mapping
from typing import NamedTuple

import numpy as np

from axonc.compiler.ir.types import Array
from axonc.compiler.mapping.cost import Operations
from axonc.runtime.engines.ranks import ALONE, Ranks
from axonc.runtime.recording.recording import Cost, Recording
from axonc.runtime.spool import spike_blocks
from axonc.targets.loihi.emulate.decode import Tables
from axonc.targets.loihi.emulate.sampled_steps import drawn_steps, recorded_steps
from axonc.targets.loihi.emulate.synapse_lists import list_kinds
from axonc.targets.loihi.emulate.timing import StepTimer
from axonc.targets.loihi.hardware import SynapseKind

_BATCH = 1 << 18  # routes


class _Traffic(NamedTuple):
    """What the spikes of a mean step cause, over all cores."""

    messages: Array  # by the `SynapseKind` that they reach
    synapses: Array  # likewise
    hops: Array  # east-west and north-south


def run_cost(
    tables: Tables,
    list_sizes: Array,
    senders: Mapping[str, Array],
    counts: Mapping[str, Array],
    recording: Recording,
    updates: Callable[[Array], Array],
    ranks: Ranks,
) -> Cost:
    """`list_sizes` has the synapses of each input axon; `senders` and `counts` one entry a neuron, by population.

    `updates` gives those of each core's learning synapses in a step, from the rate of each sender.
    """
    image = tables.image
    hardware = image.hardware
    steps = recording.steps * recording.trials
    if not len(image.site) or not steps:
        return Cost(0.0, 0.0, {"messages": 0})

    recorded = {name: somas for name, somas in senders.items() if name in recording.spikes and somas[0] >= 0}
    spikes = dict(counts)
    if hardware.programmable:  # the spikes of one step are one graded message
        spikes |= {name: _steps_with_spikes(recording.spikes[name], len(somas)) for name, somas in recorded.items()}
    rate = sender_rates(tables, senders, {name: own / steps for name, own in spikes.items()})

    traffic = _traffic_of_all_routes(tables, rate, list_sizes, ranks)
    timer = StepTimer(tables, recorded_steps(tables, rate, recording, recorded), recording.steps, ranks)
    return _cost(tables, rate, updates(rate), traffic, timer, steps)


def expected_cost(tables: Tables, rate: Array, learning: Array, trial_steps: int) -> Cost:
    """That of one step in which every sender fires at its rate. Only the routes of a few drawn steps are followed."""
    sample = drawn_steps(tables, rate)
    timer = StepTimer(tables, sample, trial_steps, ALONE)
    spike, sink, synapses, kind = timer.deliveries
    traffic = _traffic(tables, sample.sender[spike], sink, sample.weight[sample.step[spike]], synapses, kind)
    return _cost(tables, rate, learning, traffic, timer, steps=1)


def _cost(tables: Tables, rate: Array, learning: Array, traffic: _Traffic, timer: StepTimer, steps: int) -> Cost:
    """`learning` has the synapses that learn on each core, in a mean step."""
    image = tables.image
    hardware = image.hardware
    seconds, loads = timer.mean_step(learning)

    prices = hardware.prices
    work = Operations(updates=len(tables.core), spikes=rate[: len(tables.core)], sent=traffic.messages)
    spent = hardware.cost_model().operation_joules(work)
    saved_when_idle = timer.idle.sum() * (prices.update_joules - prices.idle_update_joules)
    joules = {
        "neurons": spent.updates + spent.spikes - saved_when_idle,
        "synapses": traffic.synapses @ prices.synapse_joules_by_kind,
        "learning": learning.sum() * prices.learning_joules,
        "messages": spent.sent + traffic.hops @ prices.hop_joules,
        "static": len(np.unique(image.chip)) * prices.static_watts * seconds,
    }
    figures = {f"{part}_joules": float(each * steps) for part, each in joules.items()}
    operations = {
        "synaptic_events": traffic.synapses.sum(),
        "messages": traffic.messages.sum(),
        "link_hops": traffic.hops.sum(),
        "synapse_updates": learning.sum(),
    }
    figures |= {name: round(float(each * steps)) for name, each in operations.items()}
    return Cost(seconds, float(sum(joules.values()) * steps), figures, loads=loads)


def sender_rates(tables: Tables, senders: Mapping[str, Array], rates: Mapping[str, Array]) -> Array:
    """The spikes a step of each compartment, and then of the host's sources from the last to the first."""
    rate = np.zeros(len(tables.core) + sum(source.size for source in tables.image.sources))
    for name, own in senders.items():
        rate[own] = rates[name]
    return np.minimum(rate, 1) if tables.image.hardware.programmable else rate


def _steps_with_spikes(spikes: Array, neurons: int) -> Array:
    """For each neuron, from sorted rows of (trial, step, neuron)."""
    steps = np.zeros(neurons, np.int64)
    for (rows,) in spike_blocks([spikes]):
        trial, step, neuron = rows.T
        is_new = np.ones(len(rows), bool)
        is_new[1:] = (neuron[1:] != neuron[:-1]) | (step[1:] != step[:-1]) | (trial[1:] != trial[:-1])
        steps += np.bincount(neuron[is_new], minlength=neurons)
    return steps


def _traffic_of_all_routes(tables: Tables, rate: Array, list_sizes: Array, ranks: Ranks) -> _Traffic:
    routes = tables.routes
    parts = []
    for start in range(0, len(routes.axon) + 1, _BATCH):
        sender = routes.sender[start : start + _BATCH]
        axon = routes.axon[start : start + _BATCH]
        spikes = rate[sender] * tables.is_counted[tables.axon_core[axon]]
        in_use = np.flatnonzero(spikes)
        axon = axon[in_use]
        sink = tables.axon_core[axon]
        parts.append(_traffic(tables, sender[in_use], sink, spikes[in_use], list_sizes[axon], list_kinds(tables, axon)))
    return _Traffic(*(ranks.total(np.sum(column, axis=0)) for column in zip(*parts, strict=True)))


def _traffic(tables: Tables, sender: Array, sink: Array, spikes: Array, synapses: Array, kind: Array) -> _Traffic:
    """Of some routes, each of which carries so many `spikes` a step to so many `synapses` of one `kind`."""
    source = np.where(sender >= 0, tables.core.take(sender, mode="clip"), sink)  # the host's make no hops
    return _Traffic(
        messages=np.bincount(kind, spikes, len(SynapseKind)),
        synapses=np.bincount(kind, spikes * synapses, len(SynapseKind)),
        hops=np.array([(spikes * abs(axis[source] - axis[sink])).sum() for axis in tables.image.tiles.T]),
    )
