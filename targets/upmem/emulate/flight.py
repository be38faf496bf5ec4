"""Follows spikes through a build's tables, to find the input that is still on its way to each neuron."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from axonc.compiler.arrays import ranges
from axonc.compiler.ir.types import Array
from axonc.targets.upmem.emulate.files import BuildFiles, StoredBlock
from axonc.targets.upmem.format import layout

Due = dict[tuple[str, str], Array]  # by population and channel: summed weights, as [steps ahead, neuron]


class Events(NamedTuple):
    """Spikes as they reach a DPU."""

    ahead: Array  # the steps until each arrives; below 0 if it has
    axon: Array  # for a spike that never leaves its DPU, the neuron
    amount: Array

    def take(self, chosen: Array) -> "Events":
        return Events(*(column[chosen] for column in self))


NO_EVENTS = Events(*np.zeros((3, 0), np.int64))


def joined(parts: list[Events]) -> Events:
    return Events(*map(np.concatenate, zip(NO_EVENTS, *parts, strict=True)))


class Traffic(NamedTuple):
    """All that a DPU's taps can take."""

    routed: Events  # from the host
    spikes: Events = NO_EVENTS  # each recent spike, at its own step

    def taken_by(self, tap: Array) -> Events:
        delay = int(tap["delay"])
        events = self.spikes._replace(ahead=self.spikes.ahead + delay) if delay else self.routed
        first = int(tap["first"])
        return events.take((events.axon >= first) & (events.axon < first + int(tap["count"])))


def routed(files: BuildFiles, spikes: Events) -> Events:
    """The events that the host makes of spikes."""
    parts = []
    for first, count, delay, axon in files.routes.tolist():
        own = spikes.take((spikes.axon >= first) & (spikes.axon < first + count))
        parts.append(Events(own.ahead + delay, own.axon - first + axon, own.amount))
    return joined(parts)


def rows_of(data: Array, tap: Array, axons: Array) -> tuple[Array, Array]:
    """Where the row of each of a tap's axons begins and ends."""
    index = np.frombuffer(data, "<u4", int(tap["count"]) + 1, int(tap["index"])).astype(np.int64)
    places = axons - int(tap["first"])
    return index[places], index[places + 1]


def reached_by(files: BuildFiles, dpu: int, tap: Array, axons: Array) -> tuple[Array, Array, Array]:
    """The static synapses of some of a tap's axons: each one's index into `axons`, its cell and its weight."""
    tables = files.tables(dpu)
    if tap["share_bits"] != layout.OF_KERNEL:
        return _synapses_between(files, tables, *rows_of(tables, tap, axons))

    kernel = np.frombuffer(tables, layout.KERNEL, 1, int(tap["index"]))[0]
    readers = np.frombuffer(tables, layout.READER, int(kernel["places"]), int(tap["index"]) + layout.KERNEL.itemsize)
    channel, place = np.divmod(axons - int(tap["first"]), int(kernel["area"]))
    place -= int(kernel["first_place"])
    read = np.flatnonzero((place >= 0) & (place < len(readers)))
    reader = readers[place[read]]
    words = np.frombuffer(tables, "<u4")
    entry = reader["index"] // layout.WORD_BYTES + channel[read]
    row, cell, weight = _synapses_between(
        files, tables, words[entry].astype(np.int64), words[entry + 1].astype(np.int64)
    )
    cell += reader["base"][row]
    is_own = (cell >= 0) & (cell < kernel["cells"])
    return read[row[is_own]], cell[is_own] + int(kernel["first_cell"]), weight[is_own]


def _synapses_between(files: BuildFiles, tables: Array, begin: Array, end: Array) -> tuple[Array, Array, Array]:
    """The row, the cell and the weight of each synapse in the rows between these offsets."""
    size = files.synapse.itemsize
    synapses = np.frombuffer(tables, files.synapse, len(tables) // size)[ranges(begin // size, end // size)]
    row = np.repeat(np.arange(len(begin)), (end - begin) // size)
    return row, synapses["cell"].astype(np.int64), synapses["weight"]


class _Deliveries(NamedTuple):
    """Values that are added to the input cells of one tile."""

    ahead: Array
    cell: Array
    value: Array


def input_due(files: BuildFiles, traffic: Traffic, lines: Array | None = None, steps: range = range(0)) -> Due:
    """What static synapses will deliver. The drives' `lines`, as [DPU, byte], hold their spikes of these `steps`."""
    due: Due = {}
    for dpu, blocks in enumerate(files.blocks_by_dpu):
        for tile in {block.tile for block in blocks}:
            own = [block for block in blocks if block.tile == tile]
            parts = list(_through_rows(files, dpu, tile, traffic))
            if lines is not None:
                parts += [_from_line(block, lines[dpu], steps) for block in own if block.is_drive]
            if not parts:
                continue
            deliveries = _Deliveries(*map(np.concatenate, zip(*parts, strict=True)))
            for block in own:
                if not block.is_drive:
                    _add_to_block(due, files, block, deliveries)
    return due


def _through_rows(files: BuildFiles, dpu: int, tile: int, traffic: Traffic) -> Iterator[_Deliveries]:
    cells = files.setting("CELLS")
    ring = files.setting("RING")
    for tap in (tap for own_tile, tap in files.taps(dpu) if own_tile == tile):
        events = traffic.taken_by(tap)
        events = events.take(events.ahead > -ring)
        event, ring_cell, weight = reached_by(files, dpu, tap, events.axon)
        slot, cell = np.divmod(ring_cell & layout.CELL_MASK, cells)
        amounts = np.where(ring_cell & layout.IGNORES_COUNT, 1, events.amount[event])
        yield _Deliveries(events.ahead[event] + slot, cell, weight * amounts)


def _from_line(drive: StoredBlock, lines: Array, steps: range) -> _Deliveries:
    header = drive.header
    count = header["count"]
    slots = header["line_mask"] + 1
    line = np.frombuffer(lines, "<i4", slots * layout.even(count), header["line"]).reshape(slots, -1)
    waiting = np.array(steps[-header["delay"] :], np.int64)
    spikes = line[waiting % slots, :count].astype(np.int64)
    row, neuron = np.nonzero(spikes)
    ahead = waiting[row] + header["delay"] - steps.stop
    return _Deliveries(ahead, header["cell"] + neuron, spikes[row, neuron] * header["weight"])


def _add_to_block(due: Due, files: BuildFiles, block: StoredBlock, deliveries: _Deliveries) -> None:
    population, first = files.name_of(block.neurons.start)
    model = files.models[block.header["model"]]
    number, neuron = np.divmod(deliveries.cell - block.header["cell"], len(block.neurons))
    for place, channel in enumerate(model["channels"]):
        chosen = (number == place) & (deliveries.ahead >= 0)
        if not chosen.any():
            continue
        ahead = deliveries.ahead[chosen]
        earlier = due.get((population, channel), np.zeros((0, files.populations[population]["size"]), np.int64))
        sums = due[population, channel] = lengthened(earlier, ahead.max() + 1)
        combine = np.maximum if channel in model["maximum_channels"] else np.add
        combine.at(sums, (ahead, first + neuron[chosen]), deliveries.value[chosen])


def lengthened(sums: Array, steps: int) -> Array:
    """With at least so many rows."""
    return sums if len(sums) >= steps else np.pad(sums, ((0, steps - len(sums)), (0, 0)))
