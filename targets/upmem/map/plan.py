"""Cuts each DPU's neurons into tiles, which fit the input cells, and blocks, which one tasklet updates."""

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from itertools import pairwise

import numpy as np

from axonc.compiler.ir.network import SPIKES, Network, Population
from axonc.compiler.ir.types import Array
from axonc.targets.upmem.format import layout
from axonc.targets.upmem.hardware import DMA_ALIGNMENT
from axonc.targets.upmem.lower.neurons import NeuronProgram
from axonc.targets.upmem.map.partition import Partition, Scheduler, Slice
from axonc.targets.upmem.map.traffic import Drive
from axonc.targets.upmem.map.wram import too_large

_ROUND_SHARES = (16, 8)  # a tasklet's neurons are a multiple of one of these, where that keeps the pipeline full


@dataclass(eq=False, slots=True)
class Block:
    neurons: Slice
    program: NeuronProgram
    cell: int  # its first input cell; for a drive, the first that it feeds
    watch_bytes: int = 0  # the size of its leading states, which are recorded
    drive: Drive | None = None  # set if its neurons are the sources of a drive
    outbox: int = 0  # where its output goes, within one step of the outbox
    line: int = 0  # where a drive's delay line is

    @property
    def count(self) -> int:
        return self.neurons.size

    @property
    def bytes(self) -> int:
        return self.program.block_bytes(self.count)

    @property
    def line_length(self) -> int:
        return self.drive.line_length if self.drive else 0


Tile = list[list[Block]]  # each tasklet's chain of blocks


class Plan:
    """Where everything goes, and the sizes of the kernel's arrays: each the largest that any DPU needs."""

    def __init__(self, scheduler: Scheduler, partition: Partition) -> None:
        chip = scheduler.chip
        self._chip = chip
        self.partition = partition
        self.network = chip.network
        self.profile = chip.profile
        self.options = chip.options
        self.traffic = chip.traffic
        self.programs = chip.programs  # by population
        self.rules = chip.rules  # by projection
        self.wram = chip.wram

        self.first: dict[str, int] = {}  # the number of each population's first neuron in the whole network
        neurons = 0
        for population in self.network.populations:
            self.first[population.name] = neurons
            neurons += population.size
        self.plastic_numbers = {name: number for number, name in enumerate(self.network.plastic)}
        self._watched = _watched(self.network)

        self.cells = 0  # the input cells of a tile, which `_tile` raises
        self.dpus = [self._tiles(slices) for slices in partition.slices]
        all_blocks = [self.blocks(dpu) for dpu in range(len(self.dpus))]
        self.image_bytes = max(map(self._image_bytes, range(len(self.dpus))))

        # The drives' outputs lie beyond those of all other blocks, so that the host can leave them unread.
        self.sent_bytes = DMA_ALIGNMENT
        for blocks in all_blocks:
            others = [block for block in blocks if not block.drive]
            self.sent_bytes = max(self.sent_bytes, _place_outputs(others, 0))
        self.outbox_bytes = self.sent_bytes
        self.line_bytes = 0
        for blocks in all_blocks:
            drives = [block for block in blocks if block.drive]
            self.outbox_bytes = max(self.outbox_bytes, _place_outputs(drives, self.sent_bytes))
            self.line_bytes = max(self.line_bytes, _place_delay_lines(drives))

        window = partition.window
        self.local_depth = scheduler.local_depth(window)  # the steps for which a DPU keeps its own spikes
        self.local_events = max(map(self._local_events, all_blocks))  # the room for those of one step
        header_bytes = layout.COMMAND.itemsize + window * layout.ARRIVALS.itemsize
        self.inbox_bytes = header_bytes + scheduler.inbox_bytes(window, partition.ring)

    def blocks(self, dpu: int) -> list[Block]:
        return [block for tile in self.dpus[dpu] for chain in tile for block in chain]

    def is_local(self, block: Block) -> bool:
        """Whether its own DPU needs its spikes before the launch ends."""
        return self.traffic.shortest_delay(block.neurons.population.name) < self.partition.window

    @property
    def wram_bytes(self) -> int:
        resident = self.partition.resident
        input_bytes = self.cells * self.partition.slots * self.wram.cell_bytes
        image_bytes = self.image_bytes if resident else 0
        return self.wram.fixed_bytes(resident) + input_bytes + image_bytes

    def require_mram(self, table_bytes: int, dpu: int) -> None:
        """Refuses tables that do not fit beside the buffers. Their true size is known only once they are drawn."""
        need = table_bytes + self.inbox_bytes + self.line_bytes
        need += self.partition.window * self.outbox_bytes
        need += self.local_depth * self.local_events * layout.EVENT.itemsize
        if not self.partition.resident:
            need += self.image_bytes
        if need > self.profile.mram_bytes:
            slices = self.partition.slices[dpu]
            population = slices[0].population if slices else self.network.populations[0]
            raise too_large(population, "bytes of MRAM", need, self.profile.mram_bytes, "raise -O dpus")

    def _image_bytes(self, dpu: int) -> int:
        work_bytes = len(self.dpus[dpu]) * self.wram.tasklets * layout.WORK.itemsize
        return work_bytes + sum(block.bytes for block in self.blocks(dpu))

    def _local_events(self, blocks: list[Block]) -> int:
        senders = sum(block.count for block in blocks if self.is_local(block))
        return layout.power_of_two_above(max(senders - 1, 0))

    def _tiles(self, slices: list[Slice]) -> list[Tile]:
        cells = sum(_cells_per_neuron(part.population) * part.size for part in slices)
        count = math.ceil(cells / self.partition.tile_cells)
        if count <= 1:
            return [self._tile(slices)]
        return [self._tile(share) for share in _split_evenly(slices, _cells_per_neuron, count)]

    def _tile(self, slices: list[Slice]) -> Tile:
        """Gives each tasklet an equal share of the instructions."""
        tile: Tile = [[] for _ in range(self.wram.tasklets)]
        shares = _split_evenly(slices, self._chip.instructions, self._busy_tasklets(slices))
        cell = 0
        for tasklet, share in enumerate(shares):
            for whole in share:
                for part in self._block_sized(whole):
                    tile[tasklet] += self._blocks(part, cell)
                    cell += _cells_per_neuron(part.population) * part.size
        self.cells = max(self.cells, cell, 1)
        return tile

    def _busy_tasklets(self, slices: list[Slice]) -> float:
        """Among how many tasklets a tile is shared. The last may get a fraction of a share.

        Fewer than all still fill the pipeline, and need fewer blocks. Round shares also suit an emulator's vectors.
        """
        neurons = sum(part.size for part in slices)
        tasklets = self.wram.tasklets
        if not neurons or self.rules:
            return tasklets
        for multiple in _ROUND_SHARES:
            share = multiple * math.ceil(neurons / (multiple * tasklets))
            busy = neurons / share
            if busy >= self.profile.revolver_cycles + 1:
                return busy
        return tasklets

    def _block_sized(self, whole: Slice) -> Iterator[Slice]:
        """Parts that fit a buffer, and that each drive covers wholly or not at all."""
        population, start, stop = whole
        programs = self._chip.with_drives(population)
        most = min(self.wram.block_neurons(program, self.partition.resident) for program, _ in programs)
        edges = {start, stop}
        for drive in self.traffic.drives.get(population.name, ()):
            edges.update(edge for edge in (drive.targets.start, drive.targets.stop) if start < edge < stop)
        for low, high in pairwise(sorted(edges)):
            for first in range(low, high, most):
                yield Slice(population, first, min(first + most, high))

    def _blocks(self, neurons: Slice, cell: int) -> Iterator[Block]:
        """The drives come first, in the same chain, so that they can add to the cells without a lock."""
        population, start, stop = neurons
        for drive in self.traffic.drives.get(population.name, ()):
            if start in drive.targets:
                sources = Slice(self.network[drive.source], start + drive.shift, stop + drive.shift)
                fed_cell = cell + drive.channel * neurons.size
                yield Block(sources, self.programs[drive.source], fed_cell, drive=drive)
        program = self.programs[population.name]
        yield Block(neurons, program, cell, self._watch_bytes(neurons, program))

    def _watch_bytes(self, neurons: Slice, program: NeuronProgram) -> int:
        """A block records its states up to the last that is wanted of any of its neurons."""
        leading = 0
        for name, watched in self._watched.get(neurons.population.name, {}).items():
            if watched.searchsorted(neurons.start) < watched.searchsorted(neurons.stop):
                leading = max(leading, list(program.states).index(name) + 1)
        return program.state_bytes(neurons.size, leading)


def _cells_per_neuron(population: Population) -> int:
    return len(population.model.channels)


def _place_outputs(blocks: list[Block], offset: int) -> int:
    """Gives the blocks consecutive places in the outbox, and returns where they end."""
    for block in blocks:
        block.outbox = offset
        offset += block.program.output.bytes(block.count) + block.watch_bytes
    return offset


def _place_delay_lines(drives: list[Block]) -> int:
    """Gives the drives consecutive delay lines, and returns where they end."""
    offset = 0
    for block in drives:
        block.line = offset
        offset += block.line_length * layout.WORD_BYTES * layout.even(block.count)
    return offset


def _watched(network: Network) -> dict[str, dict[str, Array]]:
    """The recorded neurons, sorted, by population and state."""
    watched: dict[str, dict[str, Array]] = {}
    for probe in network.probes:
        if probe.variable != SPIKES:
            watched.setdefault(probe.neurons.population, {})[probe.variable] = np.sort(probe.neurons.array)
    return watched


def _split_evenly(slices: list[Slice], neuron_cost: Callable[[Population], float], shares: float) -> list[list[Slice]]:
    """Cuts slices, in order, into shares of equal cost. If `shares` is not whole, the last is smaller."""
    costs = [neuron_cost(part.population) for part in slices]
    total = sum(cost * part.size for cost, part in zip(costs, slices, strict=True))
    share_cost = total / shares
    result: list[list[Slice]] = [[] for _ in range(math.ceil(shares))]
    last = len(result) - 1
    spent = 0.0
    for cost, (population, start, stop) in zip(costs, slices, strict=True):
        while start < stop:
            # A neuron goes to the share in which the middle of its cost falls.
            share = min(int((spent + cost / 2) / share_cost), last)
            end = stop
            if cost and share < last:
                fitting = round(((share + 1) * share_cost - spent) / cost)
                end = min(stop, start + max(fitting, 1))
            result[share].append(Slice(population, start, end))
            spent += cost * (end - start)
            start = end
    return result
