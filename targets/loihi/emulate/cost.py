"""Modelled time and energy of a run, from the operations that its spikes cause and the published price of each.

Energy adds up, so it follows from mean rates. Time does not, since each step waits for its busiest core. So some
steps are replayed from the recorded spikes, and their times are averaged.
"""

from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass

import numpy as np

from axonc.compiler.arrays import ranges
from axonc.compiler.ir.network import SPIKES
from axonc.compiler.ir.types import Array
from axonc.runtime.engines.ranks import Ranks
from axonc.runtime.recording.loads import MachineLoad
from axonc.runtime.recording.recording import Cost, Recording
from axonc.runtime.spool import blocks
from axonc.targets.loihi.emulate.decode import Tables
from axonc.targets.loihi.format.image import Image
from axonc.targets.loihi.format.timing import Work, compartment_updates, link_load

_TIMED_MESSAGES = 2_000_000  # as many steps are replayed as make up this many messages,
_TIMED_STEPS = (20, 200)  # but at least and at most so many
_BATCH = 1 << 18  # routes


@dataclass(frozen=True)
class _WorkCounter:
    """Follows spikes along their routes, and counts what they make the cores and links do."""

    tables: Tables
    list_sizes: Array  # the synapses of each input axon
    updates: Array  # of each core's learning synapses, in a step
    ranks: Ranks

    def over_all_routes(self, rate: Array) -> tuple[Work, Array]:
        count = len(self.tables.routes.axon)
        batches = (np.arange(start, min(start + _BATCH, count)) for start in range(0, count, _BATCH))
        return self.over(rate, batches)

    def over(self, rate: Array, batches: Iterable[Array]) -> tuple[Work, Array]:
        """From each sender's spikes, over these routes: the work, with messages summed by source, and the links."""
        tables = self.tables
        routes = tables.routes
        cores = len(tables.image.site)
        every_core = np.arange(cores)
        synapses = np.zeros(cores)
        sent = np.zeros(cores)
        links = link_load(tables.image, every_core, every_core, np.zeros(cores))
        for rows in batches:
            counted_here = tables.is_counted[tables.axon_core[routes.axon[rows]]]
            rows = rows[counted_here & (rate[routes.sender[rows]] > 0)]
            sender = routes.sender[rows]
            axon = routes.axon[rows]
            spikes = rate[sender]
            sink = tables.axon_core[axon]
            on_chip = sender >= 0
            source = tables.core[sender[on_chip]]
            synapses += np.bincount(sink, spikes * self.list_sizes[axon], cores)
            sent += np.bincount(source, spikes[on_chip], cores)
            links += link_load(tables.image, source, sink[on_chip], spikes[on_chip])
        fired = np.bincount(tables.core, rate[: len(tables.core)], cores)
        work = Work(fired, self.ranks.total(synapses), every_core, every_core, self.ranks.total(sent), self.updates)
        return work, self.ranks.total(links)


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
    steps = recording.steps * recording.trials
    if not len(image.site) or not steps:
        return Cost(0.0, 0.0)

    def rates(names: Iterable[str]) -> Array:
        rate = np.zeros(sum(map(len, senders.values())) + len(tables.core))
        for name in names:
            rate[senders[name]] = counts[name] / steps
        if image.hardware.programmable:  # the spikes of one step are one graded message
            rate = np.minimum(rate, 1)
        return rate

    counter = _WorkCounter(tables, list_sizes, updates(rates(senders)), ranks)
    # Populations whose spike times are not known, such as sources, load every step evenly.
    timed = {name: somas for name, somas in senders.items() if f"{name}.{SPIKES}" in recording and somas[0] >= 0}
    steady, steady_links = counter.over_all_routes(rates(name for name in senders if name not in timed))
    mean, links = counter.over_all_routes(rates(senders))

    replayed = int(np.clip(_TIMED_MESSAGES / (mean.messages.sum() + links.size), *_TIMED_STEPS))
    moments = np.unique(np.linspace(0, steps - 1, replayed).astype(np.int64))
    times = []
    core_times = []
    for work, step_links in _replay(counter, recording, timed, moments):
        total = work._replace(
            spikes=work.spikes + steady.spikes,
            synapses=work.synapses + steady.synapses,
            messages=work.messages + steady.messages,
        )
        times.append(total.seconds(image, step_links + steady_links))
        core_times.append(total.core_seconds(image))
    seconds = float(np.mean(times))

    joules = _joules_of_step(image, mean, links, seconds)
    figures = {f"{part}_joules": float(each * steps) for part, each in joules.items()}
    operations = {
        "synaptic_events": mean.synapses,
        "messages": mean.messages,
        "link_hops": links,
        "synapse_updates": mean.updates,
    }
    figures |= {name: round(float(each.sum() * steps)) for name, each in operations.items()}
    loads = MachineLoad(mean_seconds=np.mean(core_times, axis=0).tolist())
    return Cost(seconds, float(sum(joules.values()) * steps), figures, loads=loads)


def _replay(
    counter: _WorkCounter, recording: Recording, somas: Mapping[str, Array], moments: Array
) -> Iterator[tuple[Work, Array]]:
    """The work of the recorded spikes at each moment, which is a step counted over all trials."""
    spikes = [np.zeros((0, 2), np.int64)]
    for name in somas:
        for rows in blocks(recording[f"{name}.{SPIKES}"]):
            trial, step, neuron = rows.T
            moment = trial * recording.steps + step
            kept = ranges(moment.searchsorted(moments), moment.searchsorted(moments, "right"))
            spikes.append(np.column_stack([moment[kept], somas[name][neuron[kept]]]))
    moment, soma = np.concatenate(spikes).T

    compartments = len(counter.tables.core)
    sender = counter.tables.routes.sender
    first_route = sender.searchsorted(np.arange(compartments + 1, dtype=sender.dtype))  # the host's are < 0
    for now in moments:
        fired = np.bincount(soma[moment == now], minlength=compartments)
        active = np.flatnonzero(fired)
        yield counter.over(fired, [ranges(first_route[active], first_route[active + 1])])


def _joules_of_step(image: Image, work: Work, links: Array, seconds: float) -> dict[str, float]:
    prices = image.hardware.prices
    updating = compartment_updates(image).sum() * prices.update_joules
    firing = work.spikes.sum() * (prices.firing_update_joules - prices.update_joules)
    hops_by_axis = links.reshape(2, -1).sum(axis=1)
    return {
        "neurons": updating + firing,
        "synapses": work.synapses.sum() * prices.synapse_joules,
        "learning": work.updates.sum() * prices.learning_joules,
        "messages": work.messages.sum() * prices.message_joules + hops_by_axis @ prices.hop_joules,
        "static": len(np.unique(image.chip)) * prices.static_watts * seconds,
    }
