"""The compiler's own estimate of a step, from the models' operations and the calibration run's rates.

It follows the kernel's two phases, deliver and update. For each it counts how often every loop runs on each DPU,
shares that work among the tasklets, and asks the cost model for the cycles. The slowest DPU sets the pace.
"""

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from axonc.compiler.ir.types import Array
from axonc.targets.upmem.format import layout
from axonc.targets.upmem.format.cost import Times, dpu_times, phase_cycles, transfer_seconds
from axonc.targets.upmem.hardware import DMA_ALIGNMENT, Profile
from axonc.targets.upmem.lower.neurons import NeuronProgram
from axonc.targets.upmem.map.wram import Wram

# Instructions of the kernel's loops in the counted build.
SYNAPSE_INSTRUCTIONS = 13  # to add one weight to its cell
_PHASE = 50  # for a tasklet to begin and end a phase
_BLOCK = 110  # to begin and end a block
_DRIVEN_NEURON = 14  # to add a drive's spikes to one neuron
_EVENT = 25  # to see whether a tap covers an event
_LOOKUP = 35  # to find its row in the index
_ROW = 25  # to fetch a row that is not empty

_SHORTEST_SHARE = 16  # synapses; a tasklet's part of a row is worth its DMAs from here
_MOST_SHARE_BITS = 4  # so at most 16 tasklets split a row
_SPLIT_FILL = 0.7  # rows split in powers of two, which keeps about this share of the tasklets busy
_EVENTS_PER_BATCH_STEP = 64  # the kernel fetches one more event at a time for every so many that arrive
_EVENLY_SHARED = 1e6  # a number of items that leaves no tasklet with more than its share
_TINY = 1e-9  # keeps divisors above 0


class Workload(NamedTuple):
    """The needs of one neuron, or, as arrays, of each DPU."""

    neurons: Any = 0.0
    programs: Any = 0.0  # a neuron and each of its drives count one each
    instructions: Any = 0.0  # of the updates in a step
    cells: Any = 0.0  # input cells
    state_bytes: Any = 0.0  # with the constants that are stored for each neuron
    streamed_bytes: Any = 0.0  # read and written in a step, if the state is in MRAM
    line_bytes: Any = 0.0  # of the drives' delay lines
    sent_bytes: Any = 0.0  # to the host, in a step
    outbox_bytes: Any = 0.0  # the same, with what the host may ask for besides
    learners: Any = 0.0  # neurons with plastic synapses, which take most of the time where there are any
    learning_dma: Any = 0.0  # cycles in a step

    @classmethod
    def of_neuron(
        cls, programs: Sequence[tuple[NeuronProgram, float]], cells: int, line_bytes: float, recorded: float
    ) -> "Workload":
        """`programs` are its own and its drives', each with the share of the neurons that run it.

        `recorded` is the mean number of its states that are recorded.
        """
        own, _ = programs[0]
        drives = sum(share for _, share in programs[1:])
        instructions = sum(program.instructions * share for program, share in programs)
        read_bytes = sum(program.neuron_bytes * share for program, share in programs)
        written_bytes = sum(program.state_bytes(2) / 2 * share for program, share in programs)
        spike_bytes = own.output.bytes(layout.MOST_NEURONS) / layout.MOST_NEURONS
        sent_bytes = spike_bytes + layout.WORD_BYTES * recorded
        return cls(
            neurons=1.0,
            programs=1 + drives,
            instructions=instructions + _DRIVEN_NEURON * drives,
            cells=cells,
            state_bytes=read_bytes,
            streamed_bytes=read_bytes + written_bytes,
            line_bytes=line_bytes,
            sent_bytes=sent_bytes,
            outbox_bytes=sent_bytes + layout.WORD_BYTES * drives + recorded * own.neuron_bytes,
        )


class SpikeLoad(NamedTuple):
    """The spikes of one step."""

    lookups: Array  # for each DPU, the events that its index covers
    arrivals: Array  # for each DPU, the synapses that they reach
    broadcast: float  # the events that the host sends to all


class Schedule(NamedTuple):
    """How the kernel goes through its work. `Partition` explains the last two fields."""

    tiles: Array  # how many each DPU has
    window: float  # the mean steps of a launch, of which a trial's last may be short
    span: int
    resident: bool

    @property
    def mean_span(self) -> float:
        """The steps that one pair of phases covers, given that a launch may end within a span."""
        return self.window / math.ceil(self.window / self.span)


class _Phase(NamedTuple):
    """One phase of one tile. Each array has a value for each DPU."""

    instructions: Array
    compute_cycles: Array
    cycles: Array  # with DMA


def share_bits(mean_row: Any) -> Array:
    """Over how many tasklets, as a power of two, a row may be split when few arrive."""
    worthwhile_parts = np.maximum(mean_row, 1) / _SHORTEST_SHARE
    return np.asarray(np.clip(np.log2(worthwhile_parts), 0, _MOST_SHARE_BITS), np.int64)


def estimate(
    load: Workload, spikes: SpikeLoad, schedule: Schedule, wram: Wram, profile: Profile
) -> tuple[Times, float, Array]:
    """The time of a step, the instructions of the slowest DPU, and the seconds that each DPU works."""
    tiles = schedule.tiles
    blocks = _blocks_per_tile(load, schedule, wram)
    deliver = _deliver_phase(spikes, schedule, wram, profile)
    update = _update_phase(load, blocks, schedule, wram.tasklets, profile)
    instructions, compute_cycles, cycles = tiles * np.add(deliver, update) / schedule.mean_span

    slowest = cycles.argmax()
    barriers = 2 * tiles[slowest] / schedule.mean_span
    device = dpu_times(compute_cycles[slowest], cycles[slowest], barriers, wram.tasklets, profile)
    host = _host_times(load, blocks, spikes.broadcast, schedule, profile)
    return device + host, float(instructions[slowest]), cycles / profile.clock_hz


def _blocks_per_tile(load: Workload, schedule: Schedule, wram: Wram) -> Array:
    neurons = load.neurons / schedule.tiles
    block_size = min((wram.block_neurons(program, schedule.resident) for program in wram.programs), default=1)
    busy_tasklets = np.minimum(neurons, wram.tasklets)
    return np.asarray(busy_tasklets * np.ceil(neurons / wram.tasklets / block_size))


def _shortest_dma_cycles(latency: int, profile: Profile) -> float:
    return latency + DMA_ALIGNMENT / profile.dma_bytes_per_cycle


def _deliver_phase(spikes: SpikeLoad, schedule: Schedule, wram: Wram, profile: Profile) -> _Phase:
    steps = schedule.mean_span
    events = steps * spikes.lookups
    synapses = steps * spikes.arrivals / schedule.tiles
    row_length = synapses / np.maximum(events, _TINY)
    # With few events, several tasklets split each row, and each of them looks it up.
    split = np.clip(_SPLIT_FILL * wram.tasklets / np.maximum(events, 1), 1, 2.0 ** share_bits(row_length))
    lookups = events * split
    seen = np.maximum(events, steps * spikes.broadcast) * split
    rows = lookups * -np.expm1(-row_length)  # those that are not empty
    instructions = _EVENT * seen + _LOOKUP * lookups + _ROW * rows + SYNAPSE_INSTRUCTIONS * synapses

    read = _shortest_dma_cycles(profile.dma_read_cycles, profile)
    batches = seen / np.minimum(1 + seen // _EVENTS_PER_BATCH_STEP, layout.EVENT_BATCH)
    dma_cycles = read * (batches + lookups + rows) + synapses * wram.synapse.itemsize / profile.dma_bytes_per_cycle
    # Every tasklet reads the arrivals and the taps, and its work record too if that is in MRAM.
    fixed_reads = 2 if schedule.resident else 3
    return _shared_out(lookups, instructions, dma_cycles, read * fixed_reads, wram.tasklets, profile)


def _update_phase(load: Workload, blocks: Array, schedule: Schedule, tasklets: int, profile: Profile) -> _Phase:
    tiles = schedule.tiles
    programs = load.programs / np.maximum(load.neurons, 1)  # for each neuron
    instructions = load.instructions / tiles + _BLOCK * blocks * programs

    # A block writes its output. A drive reads and writes its delay line, and so does a block its state, in MRAM.
    round_trips = programs - 1
    moved_bytes = load.sent_bytes + 2 * layout.WORD_BYTES * (load.programs - load.neurons)
    if not schedule.resident:
        round_trips = round_trips + programs
        moved_bytes = moved_bytes + load.streamed_bytes
    read = _shortest_dma_cycles(profile.dma_read_cycles, profile)
    write = _shortest_dma_cycles(profile.dma_write_cycles, profile)
    dma_cycles = blocks * (write + (read + write) * round_trips)
    dma_cycles += (moved_bytes / profile.dma_bytes_per_cycle + load.learning_dma) / tiles

    busy_neurons = np.where(load.learners, load.learners, load.neurons) / tiles
    items = np.where(busy_neurons >= tasklets, _EVENLY_SHARED, busy_neurons)
    steps = schedule.mean_span
    return _shared_out(items, steps * instructions, steps * dma_cycles, 0, tasklets, profile)


def _shared_out(
    items: Array, instructions: Array, dma_cycles: Array, fixed_dma_cycles: float, tasklets: int, profile: Profile
) -> _Phase:
    """A phase whose work is so many equal items on average. They are dealt in turn, so the first tasklet has most."""
    divisor = np.maximum(items, _TINY)
    chance_of_any = -np.expm1(-items)
    # It has half an item more than the mean, and at least one, whenever there are any.
    first_items = np.maximum(items / tasklets + 0.5 * (1 - np.exp(-items)), chance_of_any)
    first_share = np.minimum(1, first_items / divisor)
    other_share = (1 - first_share) / max(tasklets - 1, 1)
    shares = np.column_stack([first_share] + [other_share] * (tasklets - 1))

    tasklet_instructions = _PHASE + instructions[:, None] * shares
    tasklet_dma_cycles = fixed_dma_cycles + dma_cycles[:, None] * shares
    compute_cycles, cycles = phase_cycles(tasklet_instructions, tasklet_dma_cycles, profile)
    return _Phase(tasklet_instructions.sum(axis=1), compute_cycles, cycles)


def _host_times(load: Workload, blocks: Array, broadcast: float, schedule: Schedule, profile: Profile) -> Times:
    """One step's share of a launch, with its transfers in and out."""
    window = schedule.window
    dpus = len(schedule.tiles)
    step_bytes = layout.ARRIVALS.itemsize + broadcast * layout.EVENT.itemsize
    inward = transfer_seconds(profile.inward, dpus, layout.COMMAND.itemsize + window * step_bytes, profile)
    # However few its neurons, a block writes as much as the shortest DMA.
    sent_bytes = np.maximum(load.sent_bytes, DMA_ALIGNMENT * blocks * schedule.tiles).max()
    outward = transfer_seconds(profile.outward, dpus, window * sent_bytes, profile)
    return Times(transfers=float(inward + outward), launch=profile.launch_seconds) * (1 / window)
