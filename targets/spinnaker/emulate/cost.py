"""The modelled load of a run on each core and link, step by step, and what it would cost in time and energy."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from axonc.compiler.arrays import stable_order, starts
from axonc.compiler.ir.types import Array
from axonc.runtime.engines.ranks import Ranks
from axonc.runtime.recording.loads import MachineLoad
from axonc.runtime.recording.recording import Cost, Recording
from axonc.targets.spinnaker.emulate.image import CoreRows, Image
from axonc.targets.spinnaker.emulate.shared_kernels import Window
from axonc.targets.spinnaker.emulate.traffic import Traffic
from axonc.targets.spinnaker.format import layouts
from axonc.targets.spinnaker.format.catalogue import SIDES, STANDARD
from axonc.targets.spinnaker.format.layouts import master_table
from axonc.targets.spinnaker.format.names import link_name
from axonc.targets.spinnaker.format.rule_costs import learning_effort, rewiring_cycles

_CELLS = 1 << 18  # steps times cores, worked out at a time
_LEAST_STEPS = 16
_NAMED = 3  # of each kind of trouble; the report shows all


class _EventMatrix:
    """A sparse matrix by rows: what one event of each kind adds to each of some columns."""

    def __init__(self, row: Array, column: Array, values: Sequence[Array], shape: tuple[int, int]) -> None:
        from scipy.sparse import csr_array

        order = stable_order(row, shape[0])
        first = starts(np.bincount(row, minlength=shape[0])).astype(np.int32 if len(row) < 2**31 else np.int64)
        column = column[order].astype(first.dtype, copy=False)
        self._matrices = [csr_array((value[order], column, first), shape) for value in values]

    def spread(self, time: Array, row: Array, weights: Sequence[Array], steps: int) -> Array:
        """[step, column]: over the events of each step, the sum of each weight times its values."""
        from scipy.sparse import csr_array

        rows = self._matrices[0].shape[0]
        index = self._matrices[0].indices.dtype  # with any other, every product would copy the matrix
        columns = row.astype(index)
        first_event = time.searchsorted(np.arange(steps + 1)).astype(index)
        total = 0.0
        for weight, matrix in zip(weights, self._matrices, strict=True):
            events = csr_array((weight, columns, first_event), (steps, rows))
            total += (events @ matrix).toarray().astype(float)
        return np.asarray(total)


def _audiences(image: Image) -> tuple[Array, _EventMatrix]:
    """Groups parts of senders with the same receivers, which keeps all-to-all networks cheap.

    Returns each line's group, and the matrix from groups to receivers.
    """
    cores = len(image.key)
    hearing = image.hearing
    parts = len(hearing.first_line) - 1
    # Each receiver has a random number. Parts with equal sums of them have the same receivers.
    fingerprints = np.zeros(parts, np.uint64)
    for receiver, number in enumerate(np.random.default_rng(0).integers(0, 2**63, cores, np.uint64)):
        fingerprints[hearing.parts(receiver)] += number
    _, first_members, audience = np.unique(fingerprints, return_index=True, return_inverse=True)
    is_first = first_members[audience] == np.arange(parts)
    groups = []
    for receiver in range(cores):
        senders = hearing.parts(receiver)
        groups.append(audience[senders[is_first[senders]]])
    receivers = np.repeat(np.arange(cores), [len(own) for own in groups])
    ones = np.ones(len(receivers), np.float32)
    return audience[hearing.line_part], _EventMatrix(
        np.concatenate(groups), receivers, [ones], (len(first_members), cores)
    )


def _replay_cycles(image: Image, traffic: Traffic) -> Array:
    """Those of each core's mean step. Sooner or later, every plastic synapse replays each spike of its target.

    Under a modulated rule it also replays each spike of dopamine there.
    """
    cycles = np.zeros(len(image.key))
    dopamine = np.zeros(image.first_neuron[-1])  # the spikes of it that each neuron gets
    for modulator, target in image.modulators.items():
        own_line = np.argsort(np.where(image.is_extension[image.line_core], len(dopamine), image.line_neuron))
        origin, pre, post, _ = image.dopamine_synapses(modulator)
        sent = traffic.line_spikes[own_line[image.first_neuron[origin] + pre]]
        np.add.at(dopamine, image.first_neuron[image.number[target]] + post, sent)
    for core, rows in image.rows.items():
        if rows.plastic.any():
            own_lines = slice(image.first_line[core], image.first_line[core + 1])
            rates = (traffic.line_spikes[own_lines] + dopamine[image.line_neuron[own_lines]]) / traffic.steps
            replays = rates @ rows.plastic_in_degree
            cycles[core] = image.profile.cycles.replayed_spike * learning_effort(image.row_rules(core)) * replays
    return cycles


def _row_cycles(image: Image, core: int, rows: CoreRows) -> Array:
    """What one spike costs for each row. Without a filter, its first fetch is counted with the packet."""
    price = image.profile.cycles
    fetches = np.ones(len(rows.line))
    if not image.profile.rows_are_local and len(rows.line):
        # A spike fetches a row from every block of its entry. The rows that have synapses share that work.
        entries, _ = master_table(image.read(core, "table"))
        entry = entries["key"].searchsorted(image.key[image.line_core[rows.line]], "right") - 1
        blocks = layouts.ADDRESSES.extract(entries["addresses"], "count")
        if blocks.max() > 1 or not rows.filtered:
            _, line, sharing = np.unique(rows.line, return_inverse=True, return_counts=True)
            fetches = (blocks[entry] - (not rows.filtered)) / sharing[line]
    learning = (
        price.plastic_row
        + price.transfer
        + rows.length * price.plastic_synapse * learning_effort(image.row_rules(core))
    )
    work = np.where(rows.plastic, learning, rows.length * price.synapse)
    return np.asarray(fetches * (price.row + price.transfer) + work, np.float32)


class _KernelWork:
    """The cycles that cores spend on their shared kernels. A spike costs what its row would."""

    def __init__(self, image: Image, windows: Sequence[Window]) -> None:
        price = image.profile.cycles
        self._windows = windows
        self._cores = len(image.key)
        self._line = np.concatenate([window.line for window in windows])
        self._window = np.repeat(np.arange(len(windows), dtype=np.int32), [len(window.line) for window in windows])
        synapses = np.concatenate([window.synapses for window in windows])
        self._cycles = (price.row + synapses * price.synapse).astype(np.float32)
        self._matrix = _EventMatrix(self._line, self._window, [self._cycles], (len(image.line_core), len(windows)))

    def of_rates(self, line_spikes: Array) -> Array:
        return self._by_core(np.bincount(self._window, line_spikes[self._line] * self._cycles, len(self._windows)))

    def of_spikes(self, time: Array, lines: Array, counts: Array, steps: int) -> Array:
        """As [step, core]."""
        return self._by_core(self._matrix.spread(time, lines, [counts], steps))

    def _by_core(self, by_window: Array) -> Array:
        cycles = np.zeros((*by_window.shape[:-1], self._cores))
        for number, window in enumerate(self._windows):
            cycles[..., window.cores] += by_window[..., number, None]
        return cycles


class _Prices(NamedTuple):
    """What each core spends on all but its rows."""

    step: Array
    received: Array  # for each spike
    sent: Array  # likewise
    first_sent: Array  # once, in a step in which it sends any
    fed: Array  # for each receptor that gets input in a step


def _prices(image: Image, filtered: Array) -> _Prices:
    price = image.profile.cycles

    def by_core(by_population: list[Any]) -> Array:
        return np.asarray(np.array(by_population)[image.population])

    poisson = {source.name for source in image.sources if source.model.is_poisson}
    has_neurons = by_core(["own" in settings for settings in image.settings]) & ~image.is_extension
    is_source = ~has_neurons & ~image.is_extension
    is_list = is_source & by_core([settings["name"] not in poisson for settings in image.settings])
    per_line = np.where(image.is_extension, price.delay_line, by_core([s["neuron_cycles"] for s in image.settings]))
    rules = [image.row_rules(core) for core in range(len(image.key))]
    learning = np.array([learning_effort(own) * any(rule.learns for rule in own) for own in rules])
    rewiring = np.array([rewiring_cycles(own)[0] for own in rules])
    of_neurons = price.spike + learning * price.remembered_spike
    fed = by_core([STANDARD[s["standard"]].input_cycles if "standard" in s else 0 for s in image.settings])
    return _Prices(
        step=np.where(has_neurons, price.step + rewiring, price.light_step) + per_line * image.lines,
        received=np.where(has_neurons, price.packet + ~filtered * (price.row + price.transfer), price.held_spike),
        sent=np.select([has_neurons, is_list, image.is_extension], [of_neurons, price.listed_spike, price.spike], 0),
        first_sent=is_source * price.first_spike,
        fed=fed * has_neurons,
    )


def _loads(image: Image, windows: Sequence[Window], traffic: Traffic, ranks: Ranks) -> Iterator[tuple[Array, Array]]:
    """The cycles and the spikes received, as [step, core], for some steps at a time.

    Each rank knows the rows of some cores, and has zeros for the others.
    """
    cores = len(image.key)
    unfiltered = np.array([core in image.rows and not image.rows[core].filtered for core in range(cores)], float)
    price = _prices(image, filtered=ranks.total(unfiltered) == 0)

    # By row: its line and core, and its cycles and synapses.
    empty = [np.zeros(0, np.int32)]
    line = np.concatenate(empty + [rows.line for rows in image.rows.values()])
    core = np.repeat(np.array(list(image.rows), np.int32), [len(rows.line) for rows in image.rows.values()])
    per_spike = np.concatenate([np.zeros(0, np.float32), *(_row_cycles(image, *own) for own in image.rows.items())])
    length = np.concatenate(empty + [rows.length for rows in image.rows.values()])
    row_work = _EventMatrix(line, core, [per_spike], (len(image.line_core), cores))
    row_synapses = _EventMatrix(line, core, [length], (len(image.line_core), cores)) if price.fed.any() else None

    # What is the same in every step: the spikes of random sources, which count at their mean.
    steady_sent = np.bincount(image.line_core, traffic.steady_spikes)
    steady_parts = np.bincount(image.hearing.line_part, traffic.steady_spikes)
    steady_received = np.array([steady_parts[image.hearing.parts(receiver)].sum() for receiver in range(cores)])
    steady_work = np.bincount(core, traffic.steady_spikes[line] * per_spike, cores) + _replay_cycles(image, traffic)
    steady_cycles = price.step + ranks.total(steady_work)
    kernel_work = _KernelWork(image, windows) if windows else None  # every rank knows all of it
    if kernel_work:
        steady_cycles += kernel_work.of_rates(traffic.steady_spikes)
    steady_events = ranks.total(np.bincount(core, traffic.steady_spikes[line] * length, cores))

    audience, receivers = _audiences(image)
    for steps, time, lines, counts in traffic.windows(max(_LEAST_STEPS, _CELLS // cores)):
        sender = image.line_core[lines]
        received = receivers.spread(time, audience[lines], [counts], steps) + steady_received
        sent = np.bincount(time * cores + sender, counts, steps * cores).reshape(steps, cores) + steady_sent
        cycles = steady_cycles + ranks.total(row_work.spread(time, lines, [counts], steps))
        cycles += received * price.received + sent * price.sent + np.minimum(sent, 1) * price.first_sent
        if kernel_work:
            cycles += kernel_work.of_spikes(time, lines, counts, steps)
        if row_synapses:
            events = ranks.total(row_synapses.spread(time, lines, [counts], steps)) + steady_events
            cycles += np.minimum(events, len(SIDES) * image.lines) * price.fed
        yield cycles, received


def _link_peaks(image: Image, traffic: Traffic, capacity: float) -> tuple[Array, Array, Array]:
    """The links in use, their mean packets a step, and their most in any step that could have overloaded one."""
    links, total = image.walk.link_load(traffic.core_packets)
    mean = total / traffic.steps
    _, steady = image.walk.link_load(np.bincount(image.line_core, traffic.steady_packets))
    peak = steady
    if not len(links):
        return links, mean, peak
    crossed = None  # from senders to links; made only if some step needs it
    for steps, time, lines, _ in traffic.windows(max(_LEAST_STEPS, _CELLS // len(links))):
        busy = np.bincount(time, minlength=steps) + steady.max() > capacity
        if not busy.any():
            continue
        if crossed is None:
            crossings = image.walk.crossings
            _, link = np.unique(crossings["x"] << 16 | crossings["y"] << 4 | crossings["link"], return_inverse=True)
            crossed = _EventMatrix(crossings["source"], link, [image.walk.share], (len(image.key), len(links)))
        in_busy_step = busy[time]
        busy_time = (np.cumsum(busy) - 1)[time[in_busy_step]]  # counting only busy steps
        sender = image.line_core[lines[in_busy_step]]
        load = crossed.spread(busy_time, sender, [np.ones(len(sender))], busy.sum())
        peak = np.maximum(peak, steady + load.max(axis=0))
    return links, mean, peak


def _warnings(values: Array, limit: float, summary: str, message: Callable[[int], str]) -> list[str]:
    """A message for each of the few values furthest over the limit, and a count of the others."""
    count = np.count_nonzero(values > limit)
    worst = np.argsort(-values, kind="stable")[: min(count, _NAMED)]
    warnings = [message(which) for which in worst.tolist()]
    if count > _NAMED:
        warnings.append(f"{count - _NAMED:,} more {summary}")
    return warnings


def run_cost(
    image: Image,
    windows: Sequence[Window],
    recording: Recording,
    fed: Mapping[str, Array],
    saturations: Array,
    ranks: Ranks,
) -> Cost:
    """`fed` has the spike rows of the inputs. `saturations` counts, for each core, the ring cells that overflowed."""
    profile = image.profile
    traffic = Traffic(image, recording, fed)
    cores = len(image.key)
    period = image.dt * image.slowdown  # of the cores' timers
    budget = period * profile.clock_hz  # cycles a step
    link_capacity = period * profile.link_packets_per_second  # packets a step
    total, peak, received, backlog, missed = (np.zeros(cores) for _ in range(5))
    paced = 0.0  # the cycles of the run, if every step waits for its slowest core
    for cycles, packets in _loads(image, windows, traffic, ranks):
        total += cycles.sum(axis=0)
        peak = np.maximum(peak, cycles.max(axis=0))
        received += packets.sum(axis=0)
        missed += (cycles > budget).sum(axis=0)
        backlog = np.maximum(backlog, packets.max(axis=0))  # they may all come before a row is fetched
        paced += np.maximum(cycles.max(axis=1), budget).sum()
    links, link_mean, link_peak = _link_peaks(image, traffic, link_capacity)
    step_seconds = max(paced / traffic.steps / budget, link_mean.max(initial=0) / link_capacity) * period

    link_names = [link_name(*link) for link in links.tolist()]
    queue_excess = backlog * ~image.is_extension - (image.queue - 1)

    def late_core(core: int) -> str:
        return (
            f"{image.name(core)}, would miss {missed[core]:,.0f} of {traffic.steps:,} steps: "
            f"it needs up to {peak[core]:,.0f} cycles and has {budget:,.0f}"
        )

    def full_queue(core: int) -> str:
        return (
            f"{image.name(core)}, would lose spikes: "
            f"{backlog[core]:,.0f} packets would wait in an input queue of {image.queue[core]:,}"
        )

    def full_link(link: int) -> str:
        return (
            f"{link_names[link]} would drop packets: "
            f"it gets up to {link_peak[link]:,.0f} in a step and carries {link_capacity:,.0f}"
        )

    def saturated_core(core: int) -> str:
        return f"{image.name(core)}, lost input: its ring buffers saturated {saturations[core]:,.0f} times"

    overloads = (
        *_warnings(peak, budget, "cores would miss their step", late_core),
        *_warnings(queue_excess, 0, "input queues would overflow", full_queue),
        *_warnings(link_peak, link_capacity, "links would drop packets", full_link),
    )
    warnings = (*overloads, *_warnings(saturations, 0, "cores saturated", saturated_core))

    energy = profile.energy
    chips = len(np.unique(image.x << 8 | image.y))
    events = sum(float(traffic.line_spikes[rows.line] @ rows.length) for rows in image.rows.values())
    events = ranks.total(np.array([events], float)).item()
    events += sum(float(traffic.line_spikes[window.line] @ window.synapses) * len(window.cores) for window in windows)
    joules = (
        chips * energy.idle_chip_watts * step_seconds * traffic.steps
        + energy.busy_core_watts * total.sum() / profile.clock_hz
        + energy.router_joules * image.walk.router_visits(traffic.core_packets)
        + energy.synapse_joules * events
        + energy.neuron_joules * image.first_neuron[-1] * traffic.steps
    )
    per_core = (image.x, image.y, image.p, total / traffic.steps / budget, peak / budget, received / traffic.steps)
    figures = {
        "slowdown": float(step_seconds / image.dt),
        "packets": round(traffic.core_packets.sum()),
        "messages": round(received.sum()),
        "synaptic_events": round(events),
        "busiest_core": f"{image.name(int(total.argmax()))}, {total.max() / traffic.steps / budget:.1%} of a mean step",
        "busiest_link": f"{link_mean.max(initial=0) / link_capacity:.1%} of its capacity",
        "core_load": _table(("x", "y", "p", "mean", "peak", "packets_per_step"), per_core),
        "link_load": _table(
            ("x", "y", "link", "mean", "packets_per_step"), (*links.T, link_mean / link_capacity, link_mean)
        ),
    }
    loads = MachineLoad(
        mean_seconds=(total / traffic.steps / profile.clock_hz).tolist(),
        peak_seconds=(peak / profile.clock_hz).tolist(),
        deadline_seconds=period,
        missed_steps=missed.astype(np.int64).tolist(),
        cores_that_lose_spikes=np.flatnonzero(queue_excess > 0).tolist(),
        link_shares=dict(zip(link_names, (link_mean / link_capacity).tolist(), strict=True)),
        links_that_lose_spikes=[link_names[link] for link in np.flatnonzero(link_peak > link_capacity)],
    )
    return Cost(float(step_seconds), float(joules), figures, warnings, overloads, loads)


def _table(names: Sequence[str], columns: Sequence[Array]) -> list[dict[str, Any]]:
    rows = zip(*(np.round(column, 6).tolist() for column in columns), strict=True)
    return [dict(zip(names, row, strict=True)) for row in rows]
