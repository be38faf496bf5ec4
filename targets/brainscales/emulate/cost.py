"""Time, energy and event traffic of an emulated run. The chip never waits, so a bus that is too full loses spikes."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from axonc.compiler.ir.types import Array
from axonc.runtime.recording.loads import MachineLoad
from axonc.runtime.recording.recording import Recording
from axonc.runtime.spool import blocks, spike_blocks
from axonc.targets.brainscales import hardware as hw
from axonc.targets.brainscales.emulate.decoded_run import DecodedRun
from axonc.targets.brainscales.emulate.processor_synapses import ProcessorSynapses
from axonc.targets.brainscales.emulate.wiring import NOBODY
from axonc.targets.brainscales.format.numbering import Numbering
from axonc.targets.brainscales.hardware import Profile
from axonc.targets.common.target import Cost

_BURST_SECONDS = 1e-6  # queues are assumed to smooth out what is shorter
_MOST_WARNINGS = 4


class _Wire(NamedTuple):
    """A bus, or a link between the chip and the host."""

    name: str
    carries: Array  # for each sender
    bandwidth: float  # events a second


class _Load(NamedTuple):
    """As shares of the bandwidth."""

    where: str
    mean: float
    peak: float


def run_cost(
    decoded_runs: Sequence[DecodedRun],
    numbering: Numbering,
    recording: Recording,
    step_seconds: float,
    profile: Profile,
) -> Cost:
    """`step_seconds` is the chip's time for a step of one run."""
    counts = np.concatenate([recording.counts[name].sum(axis=0) for name in numbering.names])
    seconds = recording.trials * recording.steps * step_seconds
    window = max(1, round(_BURST_SECONDS / step_seconds))
    timed = np.zeros(len(counts), bool)
    for name, spikes in recording.spikes.items():
        for rows in blocks(spikes):
            timed[rows[:, 2] + numbering.number(name)] = True

    loads = []
    synaptic_events = 0
    for decoded in decoded_runs:
        senders = decoded.senders
        events = _events(decoded, counts)
        synaptic_events += int(events[decoded.deliveries.sender].sum())
        is_timed = timed[senders.neuron] & (senders.neuron != NOBODY)
        wires = _wires(decoded, profile)
        copies = [np.bincount(senders.neuron[carried & is_timed], minlength=len(counts)) for _, carried, _ in wires]
        bursts = _bursts(recording, numbering, window, np.stack(copies)) / (window * step_seconds)
        for (name, carried, bandwidth), burst in zip(wires, bursts, strict=True):
            peak = burst + events[carried & ~is_timed].sum() / seconds  # unrecorded sources count by their mean
            where = f"{name} of {decoded.name}" if len(decoded_runs) > 1 else name
            loads.append(_Load(where, float(events[carried].sum() / seconds / bandwidth), float(peak / bandwidth)))

    overloaded = sorted((load for load in loads if max(load.mean, load.peak) > 1), key=lambda load: -load.peak)
    overloads = tuple(
        f"{load.where} would lose spikes: it gets {load.mean:.1%} of its bandwidth on average, and {load.peak:.1%} "
        "at the peak; a lower -O speedup leaves it more time"
        for load in overloaded[:_MOST_WARNINGS]
    )
    buses = [load for load in loads if " bus " in load.where] or [_Load("no bus", 0.0, 0.0)]
    busiest = max(buses, key=lambda load: load.mean)
    figures = {
        "runs": len(decoded_runs),
        "synaptic_events": synaptic_events,
        "busiest_bus": busiest.where,
        "bus_load": busiest.mean,
        "peak_bus_load": max(load.peak for load in buses),
        "link_load": max((load.mean for load in loads if load not in buses), default=0.0),
    }
    joules = profile.watts * seconds * len(decoded_runs) + profile.joules_per_synaptic_event * synaptic_events
    of_wires = MachineLoad(
        link_shares={load.where: load.mean for load in loads},
        links_that_lose_spikes=[load.where for load in overloaded],
    )
    all_runs_seconds = step_seconds * max(len(decoded_runs), 1)
    return Cost(all_runs_seconds, joules, figures, warnings=overloads, overloads=overloads, loads=of_wires)


def _events(decoded: DecodedRun, spike_counts: Array) -> Array:
    """How many events each sender sent. A generator's spare labels are drawn as often as its others."""
    senders = decoded.senders
    is_spare = senders.neuron == NOBODY
    events = np.where(is_spare, 0.0, spike_counts[senders.neuron])
    for generator in decoded.image.generators:
        own = senders.input == hw.GENERATOR_INPUT + generator.number
        events[own & is_spare] = events[own & ~is_spare].mean()
    return events


def _wires(decoded: DecodedRun, profile: Profile) -> list[_Wire]:
    wires = []
    for output in range(hw.LINK_OUTPUT):
        name = hw.bus_name(*divmod(output, hw.BUSES))
        wires.append(_Wire(name, decoded.passes[output], profile.bus_events_per_second))
    inputs = decoded.senders.input
    from_host = (inputs >= hw.LINK_INPUT) & (inputs < hw.GENERATOR_INPUT)
    to_host = np.asarray(decoded.passes[hw.LINK_OUTPUT :].any(axis=0))
    wires.append(_Wire("the link from the host", from_host, profile.link_events_per_second))
    wires.append(_Wire("the link to the host", to_host, profile.link_events_per_second))
    return wires


def with_processors(cost: Cost, hemispheres: Sequence[ProcessorSynapses], profile: Profile) -> Cost:
    """Adds the load of the busiest plasticity processor."""
    loads = defaultdict[str, float](float)
    for synapses in hemispheres:
        processor = f"the {hw.HEMISPHERE_NAMES[synapses.hemisphere]} processor of {synapses.decoded.name}"
        loads[processor] += synapses.load(profile)
    if not loads:
        return cost
    where, load = max(loads.items(), key=lambda entry: entry[1])
    cost = replace(cost, figures={**cost.figures, "processor_load": load})
    if load <= 1:
        return cost
    overload = (
        f"{where} would need {load:.3g} times its period for the rules, so a chip would learn later than the "
        "emulator; lengthen their periods, or -O learning_period_ms"
    )
    return replace(cost, warnings=(*cost.warnings, overload), overloads=(*cost.overloads, overload))


def _bursts(recording: Recording, numbering: Numbering, window: int, copies: Array) -> Array:
    """The most events that each wire gets in a slot of `window` steps. `copies` is [wire, sender]."""
    most: Array = np.zeros(len(copies))
    is_carried = copies.sum(axis=0) > 0
    firsts = {}  # the number of the first neuron, of each population that has a sender on these wires
    for name in recording.spikes:
        first = numbering.number(name)
        if is_carried[first : first + recording.counts[name].shape[1]].any():
            firsts[name] = first
    if not firsts:
        return most
    last_slot = -1
    in_last_slot = most
    for parts in spike_blocks([recording.spikes[name] for name in firsts]):
        carried = []
        for rows, first in zip(parts, firsts.values(), strict=True):
            carried.append(rows.compress(is_carried[first:].take(rows[:, 2]), axis=0) + np.array([0, 0, first]))
        trial, step, sender = np.concatenate(carried).T
        if not len(sender):
            continue
        slots, slot = np.unique(trial * recording.steps + step - step % window, return_inverse=True)
        events = np.stack([np.bincount(slot, own[sender]) for own in copies])
        if slots[0] == last_slot:  # the block before ended within this slot
            events[:, 0] += in_last_slot
        most = np.maximum(most, events.max(axis=1))
        last_slot = slots[-1]
        in_last_slot = events[:, -1]
    return most
