"""Which numbers of DPUs the partitioner may choose from, given the options, the machine and its memory.

More DPUs share the work, but lengthen the host's transfers. So 1, 2, 4, ... are offered, until more cannot pay.
"""

from collections.abc import Iterator
from functools import cache

import numpy as np

from axonc.compiler.diagnostics import DoesNotFit
from axonc.compiler.ir.types import Array
from axonc.compiler.mapping.objective import choose
from axonc.compiler.mapping.partition import StepTime, fewest_near_quickest
from axonc.targets.upmem.map.chip import UpmemChip
from axonc.targets.upmem.map.partition import Partition, Scheduler
from axonc.targets.upmem.map.wram import too_large

_MRAM_FILL = 0.95  # when the compiler chooses, it leaves room for what its estimate misses


def best_partition(scheduler: Scheduler) -> Partition:
    """Raises `DoesNotFit`."""
    chip = scheduler.chip
    options = chip.options
    profile = chip.profile
    partition_on = cache(scheduler.partition)
    if options.dpus:
        if options.dpus > profile.dpus:
            message = f"{options.dpus:,} DPUs are asked for; the machine has {profile.dpus:,}"
            raise DoesNotFit(message, help="lower -O dpus")
        options.allowed_chips(profile.chips_for(options.dpus))
        return _require_mram(chip, partition_on(options.dpus))

    def with_room(dpus: int) -> Partition | None:
        partition = partition_on(dpus)
        return partition if partition.mram_bytes.max() <= _MRAM_FILL * profile.mram_bytes else None

    counts = list(_dpu_counts(chip))
    packed = fewest_near_quickest(filter(None, map(with_room, counts)), _step_time)
    packed = packed or _require_mram(chip, partition_on(counts[-1]))
    # Fewer DPUs than that may take less energy, so any number that the allowed chips have is tried.
    chips = options.allowed_chips(profile.chips_for(len(packed.slices)))
    allowed = range(counts[0], min(chips * profile.dpus_per_chip, counts[-1]) + 1)
    return choose(options.objective, packed, allowed, with_room, lambda partition: partition.estimate(profile))


def _step_time(partition: Partition) -> StepTime:
    times = partition.times
    return StepTime(times.total, overhead=times.transfers + times.launch + times.barriers)


def _dpu_counts(chip: UpmemChip) -> Iterator[int]:
    """The powers of two that may have enough MRAM, and last the most DPUs that can be used."""
    profile = chip.profile
    placed = np.flatnonzero(chip.is_placed)
    sizes: Array = np.array([population.size for population in chip.network.populations])[placed]
    total_bytes, _ = chip.cost(placed, np.zeros_like(sizes), sizes, sizes).sum(axis=0)
    allowed = (chip.options.chips or profile.dpus) * profile.dpus_per_chip
    most = min(profile.dpus, allowed, max(int(sizes.sum()), 1))
    dpus = 1
    while dpus < most:
        if dpus * profile.mram_bytes > total_bytes:
            yield dpus
        dpus *= 2
    yield most


def _require_mram(chip: UpmemChip, partition: Partition) -> Partition:
    options = chip.options
    need = partition.mram_bytes.max()
    if need <= chip.profile.mram_bytes:
        return partition
    fullest = partition.slices[int(partition.mram_bytes.argmax())]
    largest = max(fullest, key=lambda part: part.size, default=None)
    population = largest.population if largest else chip.network.populations[0]
    help = "use fewer neurons or synapses"
    if options.dpus or options.chips:
        help = f"raise -O {'dpus' if options.dpus else 'chips'}, or leave it to the compiler"
    raise too_large(population, "bytes of MRAM", need, chip.profile.mram_bytes, help)
