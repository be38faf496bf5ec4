"""What the chips and cores of each generation hold, and what their work costs."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike

from axonc.compiler.ir.types import Array

_WORD_BYTES = 4


@dataclass(frozen=True)
class Board:
    """One generation's chips. Core 0 is the monitor, and the reserved cores come next."""

    cores: int  # of a chip
    reserved_cores: int  # of a chip, for the system's own use
    ethernet_reserved_cores: int  # further ones, on a board's Ethernet chip
    sdram: int  # the bytes of a chip that a model may use
    router_entries: int  # likewise
    short_chips: tuple[tuple[int, int], ...] = ()  # those of a 48-chip board that the official tools give a core less
    single_chip: bool = False  # whether there is a board of one chip


SPINNAKER1 = Board(18, 1, 1, 123_469_792, 1023, ((1, 1), (1, 3), (3, 1), (3, 3), (3, 5), (5, 2), (5, 4), (5, 6)))
SPINNAKER2 = Board(153, 4, 0, 1 << 30, 16_384, single_chip=True)


@dataclass(frozen=True)
class Cycles:
    """The price of each piece of a core's step. On SpiNNaker 1 each is a little more than the binary's instructions."""

    step: int  # of a core with neurons, whatever happens in it
    light_step: int  # likewise, of a source or a delay extension
    packet: int  # taking in one spike and looking up its key
    row: int  # fetching one, after that
    transfer: int  # the allowance for memory: waiting for one row to come from SDRAM, or to go back
    synapse: int  # adding one weight to a ring buffer
    plastic_row: int  # beyond a static one: its trace, and writing it back
    plastic_synapse: int  # updating and delivering one weight
    replayed_spike: int  # a plastic synapse catching up with one spike of its target
    spike: int  # resetting a neuron and sending its packet
    remembered_spike: int  # adding that to its history, on a core that learns
    first_spike: int  # for a source that spikes at all in a step: starting a record or a batch
    listed_spike: int  # reading one from a list and sending it
    held_spike: int  # taking one into a delay extension
    delay_line: int  # one stage of one neuron there
    recorded_state: int  # of one neuron
    neuron: int  # reading the input of a generated kernel, and storing its state
    operation: int  # one operation of that kernel

    def poisson(self, mean: ArrayLike) -> Array:
        """One source with so many spikes a step. The binary has a method for rare spikes, for some, and for many."""
        mean = np.asarray(mean)
        by_intervals = 42 + 2600 * mean
        by_products = 92 + 30 * mean - 35 * np.expm1(-mean)
        return np.asarray(np.select([mean < 0.01, mean < 10], [by_intervals, by_products], 360))


@dataclass(frozen=True)
class Energy:
    idle_chip_watts: float
    busy_core_watts: float = 0.0
    router_joules: float = 0.0  # one packet through one router
    synapse_joules: float = 0.0
    neuron_joules: float = 0.0


@dataclass(frozen=True)
class Profile:
    name: str
    board: Board
    clock_hz: float
    has_fpu: bool
    local_bytes: int  # of a core's own memory, those left for the network
    rows_are_local: bool  # synapses lie in that memory, not in the chip's SDRAM
    cell_bits: int  # of the sum in a ring buffer
    ring_index_bits: int  # shared by a ring buffer's neurons, receptors and delay slots
    cycles: Cycles
    energy: Energy
    block_bytes: int = 0  # what a block of a delay extension's heap costs beside its content: a header and a pointer
    # Whether a core that does not learn handles a packet once, and multiplies the weights by its count of spikes.
    multiplies_counts: bool = False
    neurons_per_core: int = 256
    delay_stages: int = 8  # of a delay extension, each as long as the target's ring
    delay_counter_limit: int = 255  # spikes of one neuron in one step
    axon_stages: int = 32  # of an extension that holds spikes back from plastic rows; each stage resends every spike
    queue_packets: int = 256  # that can wait for a core, in the shortest queue
    longest_queue: int = 8192  # twice this would take all of a core's memory
    link_packets_per_second: float = 6e6

    @property
    def cell_limit(self) -> int:
        return (1 << self.cell_bits) - 1

    def queue_bytes(self, entries: ArrayLike) -> Array:
        """Beyond those of the shortest queue, which `local_bytes` leaves out."""
        return np.asarray(_WORD_BYTES * (np.asarray(entries) - self.queue_packets))

    def counter_bytes(self, neurons: ArrayLike, stages: ArrayLike, stage_steps: ArrayLike) -> Array:
        """A delay extension keeps a block, with a byte a neuron, for each step of delay and for the present one."""
        block = -(-np.asarray(neurons) // _WORD_BYTES) * _WORD_BYTES + self.block_bytes
        return np.asarray(block << index_bits(np.multiply(stages, stage_steps) + 1))

    def delayed_neurons(self, stages: ArrayLike, stage_steps: ArrayLike) -> Array:
        """The most for which a delay extension has memory."""
        block = self.local_bytes >> index_bits(np.multiply(stages, stage_steps) + 1)
        return np.asarray((block - self.block_bytes) // _WORD_BYTES * _WORD_BYTES)

    @property
    def longest_wait(self) -> int:
        """The most steps for which a delay extension has memory."""
        blocks = self.local_bytes // (_WORD_BYTES + self.block_bytes)
        return (1 << blocks.bit_length() - 1) - 1

    def reach(self, slots: ArrayLike) -> Array:
        """The longest delay onto a ring of this length, through an extension."""
        stages = np.minimum(self.longest_wait // np.asarray(slots), self.delay_stages)
        return np.asarray((stages + 1) * slots)

    def longest_delay(self, receptor_bits: ArrayLike) -> Array:
        """That onto a core of one neuron, whose ring is the longest."""
        return self.reach(self.ring_slots(1, receptor_bits, 1 << self.ring_index_bits))

    def ring_slots(self, neurons: ArrayLike, receptor_bits: ArrayLike, longest_delay: ArrayLike) -> Array:
        """Enough for the longest delay, if the index has room. Longer delays go through an extension."""
        room = self.ring_index_bits - index_bits(neurons) - np.asarray(receptor_bits)
        return np.asarray(1 << np.maximum(np.minimum(index_bits(longest_delay), room), 0))

    def ring_bytes(self, neurons: ArrayLike, receptor_bits: ArrayLike, slots: ArrayLike) -> Array:
        return np.asarray(((self.cell_bits + 7) // 8 << index_bits(neurons) + np.asarray(receptor_bits)) * slots)


def index_bits(count: ArrayLike) -> Array:
    """The width of a field that tells `count` things apart, at least 1."""
    return np.asarray(np.frexp(np.maximum(count, 2) - 1)[1], np.int64)


PROFILES = {
    profile.name: profile
    for profile in (
        Profile(
            "spinnaker",
            SPINNAKER1,
            clock_hz=200e6,
            has_fpu=False,
            local_bytes=54_200,  # what the largest binary leaves, with the shortest queue and the longest rows
            rows_are_local=False,
            cell_bits=16,
            ring_index_bits=14,
            cycles=Cycles(
                step=780,
                light_step=410,
                packet=405,
                row=345,
                transfer=60,
                synapse=27,
                plastic_row=190,
                plastic_synapse=130,
                replayed_spike=37,
                spike=55,
                remembered_spike=105,
                first_spike=230,
                listed_spike=150,
                held_spike=300,
                delay_line=7,
                recorded_state=12,
                neuron=38,
                operation=4,
            ),
            energy=Energy(idle_chip_watts=0.35, busy_core_watts=0.034, router_joules=1e-9),
            block_bytes=12,
        ),
        Profile(
            "spinnaker2",
            SPINNAKER2,
            clock_hz=300e6,
            has_fpu=True,
            local_bytes=68 * 1024,
            rows_are_local=True,
            cell_bits=31,
            ring_index_bits=12,
            cycles=Cycles(
                step=3850,
                light_step=3850,
                packet=40,
                row=60,
                transfer=0,
                synapse=25,
                plastic_row=240,
                plastic_synapse=107,
                replayed_spike=30,
                spike=55,
                remembered_spike=105,
                first_spike=0,
                listed_spike=60,
                held_spike=40,
                delay_line=7,
                recorded_state=0,
                neuron=20,
                operation=2,
            ),
            energy=Energy(idle_chip_watts=57 / 48, synapse_joules=0.2e-9, neuron_joules=1.5e-9),
            multiplies_counts=True,
        ),
    )
}
