"""Both generations' figures, which `--machine` can override. `docs/chips/loihi.md` gives sources."""

import bisect
from dataclasses import dataclass, field
from enum import IntEnum
from typing import Any, ClassVar

import numpy as np

from axonc.compiler.ir.types import Array
from axonc.compiler.mapping.cost import CostModel, Operations

# The arithmetic, which no profile changes.
DECAY_BITS = 12
FULL_DECAY = 1 << DECAY_BITS
STATE_BITS = 24
ACCUMULATOR_BITS = 22
STATE_MAX = (1 << (STATE_BITS - 1)) - 1
# Of a Loihi 2 accumulator: where only plain spikes arrive, and where graded ones do, whose values are as wide.
SPIKE_SUM_BITS = 16
GRADED_BITS = 24
GRAIN = 64  # weights and thresholds are multiples of this
WEIGHT_MAX = (1 << (ACCUMULATOR_BITS - 1)) - GRAIN
MANTISSA_BITS = 8
EXPONENT_MAX = 7  # of weights and of biases
BIAS_MANTISSA_MAX = 4095
THRESHOLD_MAX = STATE_MAX // GRAIN * GRAIN
NEVER = STATE_MAX + 1  # the threshold of a compartment that does not fire
REFRACTORY_MAX = 63
FLOORS = -((1 << np.arange(STATE_BITS)) - 1)  # v_min, by its code
CEILINGS = (1 << (9 + 2 * np.arange(8))) - 1  # v_max, by its code
DELAY_BITS = range(3, 7)
LONGEST_DELAY = (1 << DELAY_BITS[-1]) - 1  # in steps, of which the first is the message's own
COMPARTMENT_GROUP = 4  # updated together
BUFFERED_MESSAGES = 16  # in each buffer of the mesh
_BARRIER_TILES = (2, 4, 29)  # the barrier grows by equal amounts at these numbers of tiles


def delay_bits(longest: int) -> int:
    """The bits of the accumulator ring that a core needs for delays of up to `longest` steps."""
    return max(DELAY_BITS[0], longest.bit_length())


def bias_parts(bias: Array) -> tuple[Array, Array]:
    """The mantissa and the exponent nearest to each bias."""
    reach = np.maximum(bias, -bias * BIAS_MANTISSA_MAX / (BIAS_MANTISSA_MAX + 1))
    exponent = np.searchsorted(BIAS_MANTISSA_MAX << np.arange(EXPONENT_MAX), reach)
    mantissa = np.clip(np.rint(bias / (1 << exponent)), -BIAS_MANTISSA_MAX - 1, BIAS_MANTISSA_MAX)
    return mantissa.astype(np.int64), np.asarray(exponent)


def nearest(choices: Array, values: Array) -> Array:
    """The nearest choice to each value."""
    ordered = np.sort(choices)
    return np.asarray(ordered[np.searchsorted((ordered[1:] + ordered[:-1]) / 2, values)])


def _limit(default: int, minimum: int = 1, maximum: int | None = None) -> Any:
    """A limit cannot rise past what the tables' fields can address."""
    return field(default=default, metadata={"minimum": minimum, "maximum": maximum or default})


class SynapseKind(IntEnum):
    """How a synapse is stored, which decides its price."""

    SPARSE = 0  # with its target's index, or the gap to it
    DENSE = 1  # in a run of consecutive targets
    SHARED = 2  # in a convolution's kernel, which many axons use


@dataclass(frozen=True)
class Prices:
    """Joules and seconds of each operation. Unless a field says otherwise, they are SANA-FE's (Boyle et al. 2025)."""

    synapse_joules: float = 33.6e-12  # a sparse one
    synapse_seconds: float = 4.7e-9
    dense_synapse_joules: float = 35.5e-12
    dense_synapse_seconds: float = 3.8e-9
    shared_synapse_joules: float = 24.0e-12
    shared_synapse_seconds: float = 3.1e-9
    learning_joules: float = 120e-12  # for one synapse; Davies et al. 2018
    learning_seconds: float = 6.1e-9
    idle_update_joules: float = 51.2e-12  # a compartment with no voltage, bias or input is only read
    idle_update_seconds: float = 6.0e-9
    update_joules: float = 72.8e-12
    update_seconds: float = 9.7e-9
    firing_update_joules: float = 142.1e-12
    firing_update_seconds: float = 39.7e-9
    message_joules: float = 111e-12  # to send one
    message_seconds: float = 5.1e-9
    receive_seconds: float = 16e-9  # to take one in, before its synapses
    hop_joules: tuple[float, float] = (3.0e-12, 4.2e-12)  # east-west, north-south
    hop_seconds: tuple[float, float] = (4.1e-9, 6.5e-9)
    barrier_seconds: tuple[float, float] = (0.6e-6, 1.8e-6)  # one tile, and a whole chip
    barrier_seconds_per_chip: float = 0.21e-6  # of the system's width plus height: 16.2 µs on 12 x 64 chips
    static_watts: float = 0.104  # a chip; this and the line above are from Frady et al. 2020

    @property
    def synapse_seconds_by_kind(self) -> Array:
        return np.array([self.synapse_seconds, self.dense_synapse_seconds, self.shared_synapse_seconds])

    @property
    def synapse_joules_by_kind(self) -> Array:
        return np.array([self.synapse_joules, self.dense_synapse_joules, self.shared_synapse_joules])

    def barrier(self, tiles: int, chip_hops: int) -> float:
        """The seconds of the barrier among so many tiles, whose furthest chips are `chip_hops` apart."""
        one_tile, whole_chip = self.barrier_seconds
        share = bisect.bisect_right(_BARRIER_TILES, tiles) / len(_BARRIER_TILES)
        return one_tile + (whole_chip - one_tile) * share + chip_hops * self.barrier_seconds_per_chip


@dataclass(frozen=True)
class Hardware:
    name: ClassVar = "loihi"
    grain: ClassVar = GRAIN  # what a weight of 1 adds to its accumulator
    relay_weight: ClassVar = 2  # in grains: enough to pass the lowest threshold
    programmable: ClassVar = False

    chips: int = _limit(16_384)
    tiles_wide: int = _limit(8, maximum=16)
    tiles_high: int = _limit(4, maximum=16)
    cores_per_tile: int = _limit(4, maximum=16)
    dead_chips: tuple[int, ...] = ()
    dead_cores: tuple[tuple[int, int], ...] = ()  # (chip, core)

    compartments: int = _limit(1024)
    accumulator_slots: int = _limit(8192, maximum=65_536)
    synapse_words: int = _limit(16_383)
    words_per_axon: int = _limit(256)
    input_axons: int = _limit(4096)
    output_axons: int = _limit(4096, minimum=4)
    compartment_profiles: int = _limit(32)
    threshold_profiles: int = _limit(8, maximum=16)
    synapse_formats: int = _limit(7, minimum=4, maximum=16)
    pre_trace_configurations: int = _limit(3, maximum=4)
    # Of 64 bits, for neurons, axons and synapses together. Loihi 1 has a memory for each, so this never binds.
    core_words: int = _limit(1 << 16)

    prices: Prices = Prices()

    @property
    def cores_per_chip(self) -> int:
        return self.tiles_wide * self.tiles_high * self.cores_per_tile

    @property
    def cores_on_first_chip(self) -> int:
        """Of the first one that works."""
        return self.cores_on(1)

    def cores_on(self, chips: int) -> int:
        """The working cores of the first so many chips that have any."""
        looked_at = min(self.chips, chips + len(self.dead_chips))
        counts = np.bincount(self.working(looked_at) // self.cores_per_chip)
        return int(counts[counts > 0][:chips].sum())

    def cost_model(self, kind: SynapseKind = SynapseKind.SPARSE) -> CostModel:
        """The prices of a core's work, if its synapses are of this kind."""
        prices = self.prices
        seconds = Operations(
            updates=prices.update_seconds,
            spikes=prices.firing_update_seconds - prices.update_seconds,
            sent=prices.message_seconds,
            received=prices.receive_seconds,
            synapses=float(prices.synapse_seconds_by_kind[kind]),
        )
        joules = Operations(
            updates=prices.update_joules,
            spikes=prices.firing_update_joules - prices.update_joules,
            sent=prices.message_joules,
            synapses=float(prices.synapse_joules_by_kind[kind]),
        )
        return CostModel(seconds, joules, receives_in_parallel=True)

    def working(self, chips: int) -> Array:
        """The working cores of the first chips, each as `chip * cores_per_chip + core`."""
        sites = np.arange(chips * self.cores_per_chip)
        dead = [chip * self.cores_per_chip + core for chip, core in self.dead_cores if core < self.cores_per_chip]
        return np.asarray(sites[~np.isin(sites, dead) & ~np.isin(sites // self.cores_per_chip, self.dead_chips)])

    def tiles(self, sites: Array, columns: int) -> Array:
        """[site, (x, y)] on the mesh of a system whose chips stand in rows of `columns`."""
        chip, core = np.divmod(sites, self.cores_per_chip)
        x, y = np.divmod(core // self.cores_per_tile, self.tiles_high)
        return np.column_stack([chip % columns * self.tiles_wide + x, chip // columns * self.tiles_high + y])


@dataclass(frozen=True)
class Hardware2(Hardware):
    """8,192 neurons and 192 KB a core are published. Every other figure is unconfirmed, and most are Loihi 1's."""

    name: ClassVar = "loihi2"
    grain: ClassVar = 1
    relay_weight: ClassVar = 1
    programmable: ClassVar = True

    tiles_wide: int = _limit(6, maximum=16)  # 120 cores, the lower of two published counts
    tiles_high: int = _limit(5, maximum=16)

    compartments: int = _limit(8192)  # accumulators: a neuron has one for each of its inputs
    core_words: int = _limit(24_576, maximum=32_767)
    accumulator_slots: int = _limit(65_536, maximum=1 << 19)
    synapse_words: int = _limit(24_576, maximum=32_767)
    output_axons: int = _limit(16_383, minimum=4)
    compartment_profiles: int = _limit(32, maximum=8192)  # programs
    # No real chip has sums and graded values of any width. The builds of the first release were made for one.
    unlimited_sums: bool = False


GENERATIONS = {hardware.name: hardware for hardware in (Hardware, Hardware2)}
