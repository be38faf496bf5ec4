"""Decides how many cycles a core may spend on a step. The partitioner then finds the widest slices that keep to that.

The budget is real time. Where no sensible number of neurons a core reaches that, the clock is slowed instead.
"""

import numpy as np

from axonc.compiler.diagnostics import DoesNotFit
from axonc.compiler.ir.connectors import OneToOne
from axonc.compiler.mapping.partition import quickest_on
from axonc.targets.spinnaker.map.chip import Cut, SpinnakerChip
from axonc.targets.spinnaker.map.load import STRAYS

_DIVISORS = (8, 4, 2, 1)  # of the fullest cores' neurons. Smaller cores gain little: each still gets every packet
_LARGEST_IMAGE = 2 << 30  # bytes; padding grows as cores shrink, and real time is not worth more than this
_SLOWER_FOR_FEWER_CORES = 1.25  # once real time is lost, this much more time saves many cores


def without_budget(chip: SpinnakerChip, most: int) -> Cut:
    """At most this many neurons a core, however long a step takes. Queues shrink before a network is refused."""
    loads = chip.loads
    asked = [chip.network.neurons_per_core.get(name, most) for name in chip.network.by_name]
    largest = np.minimum(np.minimum(most, asked), loads.sizes)
    while True:
        try:
            return chip.widest_cut(largest)
        except DoesNotFit:
            if loads.longest_queue == chip.profile.queue_packets or not loads.firing.rates.any():
                raise
            loads.longest_queue //= 2


def keeps_budget(chip: SpinnakerChip, cut: Cut, budget: float) -> bool:
    load = chip.load(cut)
    return bool((load.peak_cycles <= budget).all() and (load.local_bytes <= chip.profile.local_bytes).all())


def within_budget(chip: SpinnakerChip, fullest: Cut, real_time: float, slowdown: float | None) -> Cut:
    """Meets the budget of a given slowdown, or else the tightest budget that can be met at a sensible size."""
    budget = slowdown * real_time if slowdown else _sensible_budget(chip, fullest, real_time)
    try:
        cut = chip.widest_cut(fullest.neurons_per_core, budget)
    except DoesNotFit:  # no core can keep up with the bursts, but one may keep up with a mean step
        cut = SpinnakerChip(chip.network, chip.loads, in_bursts=False).widest_cut(fullest.neurons_per_core, budget)
    return _near_their_targets(chip, cut)


def least_budget(chip: SpinnakerChip, fullest: Cut, cores: int) -> Cut:
    """Smaller slices, on at most so many cores, whose busiest step is as short as can be."""

    def cut_at(budget: float) -> Cut | None:
        try:
            return _near_their_targets(chip, chip.widest_cut(fullest.neurons_per_core, budget))
        except DoesNotFit:
            return None

    guess = float(chip.load(fullest).peak_cycles.max()) * len(fullest.start) / cores
    return quickest_on(cores, cut_at, lambda cut: len(cut.start), guess) or fullest


def _sensible_budget(chip: SpinnakerChip, fullest: Cut, real_time: float) -> float:
    """A step's cycles: real time if the smallest sensible cores reach it, or else a little more than theirs."""
    for divisor in _DIVISORS:
        load = chip.load(chip.cut(-(-fullest.neurons_per_core // divisor)))
        if load.row_bytes.sum() <= _LARGEST_IMAGE:
            break
    least = float(load.peak_cycles.max())
    return real_time if least <= real_time else least * _SLOWER_FOR_FEWER_CORES


def _near_their_targets(chip: SpinnakerChip, cut: Cut) -> Cut:
    """Every packet of a core reaches all its targets, so a source that feeds one to one is cut as its target is."""
    sizes = cut.neurons_per_core.copy()
    number = {name: place for place, name in enumerate(chip.network.by_name)}
    for projection in chip.network.projections:
        source = number[projection.pre.population]
        target = number[projection.post.population]
        if isinstance(projection.connector, OneToOne) and chip.network.populations[source].model.is_source:
            step = cut.neurons_per_core[target]
            if step < min(sizes[source], len(projection.post)):
                sizes[source] = step * min(STRAYS, sizes[source] // step)
    return chip.cut(sizes)
