"""The packets of a run, worked out from its spikes a block at a time, so that a long run needs no more memory."""

import threading
from collections.abc import Iterator, Mapping
from typing import NamedTuple

import numpy as np

from axonc.compiler.arrays import ranges, stable_order, starts
from axonc.compiler.ir.types import Array
from axonc.runtime.recording.recording import Recording
from axonc.runtime.spool import Spool, blocks, spike_blocks
from axonc.targets.spinnaker.emulate.image import Image

_NO_SPIKES = np.zeros((0, 3), np.int64)


class Window(NamedTuple):
    """The packets of some consecutive steps, in the order of time."""

    steps: int
    time: Array  # from the first of these steps
    line: Array  # the key that each packet has, as `Image` numbers them
    spikes: Array  # in each packet


class FedSpikes:
    """What one input was fed, by trials that may run side by side."""

    def __init__(self) -> None:
        self._spool = Spool([_NO_SPIKES])
        self._lock = threading.Lock()
        self._runs: list[list[int]] = []  # the trial, the first row, and the row after the last

    def add(self, trial: int, first_step: int, counts: Array) -> None:
        step, neuron = np.nonzero(counts)
        rows = np.column_stack([np.full(len(step), trial), step + first_step, neuron]).repeat(counts[step, neuron], 0)
        with self._lock:
            last, _, stop = self._runs[-1] if self._runs else (-1, 0, 0)
            if last != trial:
                self._runs.append([trial, stop, stop])
            self._runs[-1][2] += len(rows)
            self._spool.extend([rows])

    def finish(self) -> Array:
        """Sorted rows of (trial, step, neuron)."""
        rows = self._spool.finish()
        return Spool(part for _, first, stop in sorted(self._runs) for part in blocks(rows[first:stop])).finish()


class Traffic:
    """Packets of random sources, of which only counts are kept, are spread evenly."""

    def __init__(self, image: Image, recording: Recording, fed: Mapping[str, Array]) -> None:
        self._image = image
        self._multiplies_counts = image.profile.multiplies_counts and not any(image.rules.values())
        self._trial_steps = recording.steps
        self.steps = recording.steps * recording.trials
        sources = {source.name: source for source in image.sources}
        total = int(image.first_neuron[-1])
        # By neuron, the means a step of those whose spikes have no times.
        spikes = np.zeros(total)
        packets = np.zeros(total)
        self._timed = [(0, _NO_SPIKES)]  # the first neuron of a population, and its spikes
        for name, number in image.number.items():
            first, stop = image.first_neuron[number : number + 2]
            source = sources.get(name)
            rows = fed.get(name, recording.spikes.get(name))
            if source is not None and source.schedule is not None:
                due = source.schedule[source.schedule[:, 0] < recording.steps].astype(np.int64)
                trials = (np.insert(due, 0, trial, axis=1) for trial in range(recording.trials))
                self._timed.append((first, Spool(trials).finish()))
            elif rows is not None and (source is None or source.model.is_input):
                self._timed.append((first, rows))
            else:
                mean = recording.counts[name].sum(axis=0) / self.steps
                spikes[first:stop] = mean
                is_poisson = source is not None and source.model.is_poisson
                packets[first:stop] = -np.expm1(-mean) if is_poisson else np.minimum(mean, 1)
        # A neuron's spikes of one step share a packet, on each of its lines.
        live = image.line_is_live
        neuron_of = np.minimum(image.line_neuron, total - 1)
        if self._multiplies_counts:
            spikes = packets
        self.steady_spikes = spikes[neuron_of] * live
        self.steady_packets = packets[neuron_of] * live
        self._lines = np.flatnonzero(live)[stable_order(image.line_neuron[live], total)]
        self._first_line = starts(np.bincount(image.line_neuron[live], minlength=total))

        self.line_spikes = self.steady_spikes * self.steps
        line_packets = self.steady_packets * self.steps
        for _, (_, line, count) in self._sent():
            self.line_spikes += np.bincount(line, count, len(live))
            line_packets += np.bincount(line, minlength=len(live))
        self.core_packets = np.bincount(image.line_core, line_packets)

    def _sent(self) -> Iterator[tuple[int, Array]]:
        """For each block of spikes, the time at which it ends, and the time, line and count of its packets.

        Each spike goes out on its neuron's own line, and again on each stage of its delay extensions.
        """
        first = self._first_line
        delay = self._image.line_delay
        total = len(first) - 1  # neurons
        for parts in spike_blocks([rows for _, rows in self._timed]):
            events = []  # each spike as one number, which sorts by time and then by neuron
            for (first_neuron, _), rows in zip(self._timed, parts, strict=True):
                trial, step, index = rows.T
                events.append((trial * self._trial_steps + step) * total + first_neuron + index)
            unique, counts = np.unique(np.concatenate(events), return_counts=True)
            if not len(unique):
                continue
            if self._multiplies_counts:
                counts = np.ones_like(counts)
            time, neuron = np.divmod(unique, total)
            copies = first[neuron + 1] - first[neuron]
            line = self._lines[ranges(first[neuron], first[neuron + 1])]
            fired = np.repeat(time, copies)
            within_trial = fired % self._trial_steps + delay[line] < self._trial_steps
            packets = np.stack([fired + delay[line], line, np.repeat(counts, copies)])
            yield int(time[-1]) + 1, packets[:, within_trial]
        yield self.steps, np.zeros((3, 0), np.int64)

    def windows(self, longest: int) -> Iterator[Window]:
        """Every step of the run once, at most `longest` at a time."""
        done = 0
        waiting = np.zeros((3, 0), np.int64)  # the time, line and count of packets not yet given out
        for end, sent in self._sent():
            waiting = np.concatenate([waiting, sent], axis=1)
            waiting = waiting[:, np.argsort(waiting[0], kind="stable")]
            while done < end:
                steps = min(longest, end - done)
                due = waiting[0].searchsorted(done + steps)
                time, line, count = waiting[:, :due]
                waiting = waiting[:, due:]
                yield Window(steps, time - done, line, count.astype(np.float32))
                done += steps
