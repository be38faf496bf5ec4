"""Cuts populations into slices of consecutive neurons, without drawing a synapse.

Either each slice has a core of its own, and all of a population's are equally wide, or a core holds any run of slices.
"""

import math
from dataclasses import dataclass

import numpy as np

from axonc.compiler.arrays import ranges, starts
from axonc.compiler.ir.network import Network
from axonc.compiler.ir.types import Array
from axonc.compiler.mapping.partition.affinity import affinity_order
from axonc.compiler.mapping.partition.chip import SlicedChip
from axonc.compiler.mapping.partition.line import balance, check_alone

_TIGHT = 0.5  # of a resource of all the cores: a network that takes more has it evened out too


@dataclass(frozen=True, eq=False)
class Slices:
    """Runs of neurons, sorted by core. `population` indexes `network.populations`."""

    population: Array
    start: Array
    stop: Array
    core: Array


def equal_slices(sizes: Array, widths: Array) -> Slices:
    """Of populations of these sizes, a core each. Only a population's last slice may be shorter than its width."""
    counts = _divided_up(sizes, widths)
    population = np.repeat(np.arange(len(counts)), counts)
    start = ranges(0 * counts, counts) * widths[population]
    stop = np.minimum(start + widths[population], sizes[population])
    return Slices(population, start, stop, np.arange(len(start)))


def widest_slices(chip: SlicedChip, widths: Array, pace: float = math.inf) -> Array:
    """For each population, the width of the fewest equal slices that fit a core and keep the pace.

    None is above its entry of `widths`. Raises `Overfull`. Widths are first halved, since slices that keep to the rows
    or columns of a population often cost less than any that are a little narrower. Then their number is bisected.
    """
    sizes = _sizes(chip.network)
    capacity = np.append(chip.capacity, pace)
    widths = widths.copy()
    too_few = _divided_up(sizes, widths) - 1
    enough = sizes + 1
    unsettled = np.arange(len(sizes))
    tried = widths.copy()
    while len(unsettled):
        size = sizes[unsettled]
        slices = equal_slices(size, tried)
        used = chip.cost(unsettled[slices.population], slices.start, slices.stop, tried[slices.population])
        is_over = np.bincount(slices.population, (used > capacity).any(axis=1)) > 0
        for hopeless in np.flatnonzero(is_over & (tried == 1)).tolist():
            by_neuron = used[slices.population == hopeless]
            worst = int(np.argmax((by_neuron / capacity).max(axis=1)))
            check_alone(by_neuron[worst], capacity, worst, chip.network.populations[unsettled[hopeless]].name)

        # A width stands for every number of slices that it is the narrowest to cover the population with.
        too_few[unsettled[is_over]] = _divided_up(size[is_over], tried[is_over] - 1) - 1
        enough[unsettled[~is_over]] = _divided_up(size, tried)[~is_over]
        widths[unsettled[~is_over]] = tried[~is_over]
        unsettled = np.flatnonzero(enough - too_few > 1)
        counts = np.minimum(2 * too_few, (too_few + enough) // 2)[unsettled]
        tried = _divided_up(sizes[unsettled], counts)
    return widths


def even_slices(chip: SlicedChip, is_placed: Array, cores: int) -> Slices:
    """Shares the time of the placed populations evenly among so many cores, if there are that many neurons.

    Any populations may share a core, where the costs of their slices add. The cores may be over their capacity.
    """
    order = population_order(chip.network)
    order = order[is_placed[order]]
    if not len(order):
        return Slices(order, order, order, order)
    first = starts(_sizes(chip.network)[order])
    neurons = int(first[-1])

    def run_cost(start: int, stop: int) -> Array:
        met = np.arange(first.searchsorted(start, "right") - 1, first.searchsorted(stop))
        low = np.maximum(first[met], start) - first[met]
        high = np.minimum(first[met + 1], stop) - first[met]
        return np.asarray(chip.cost(order[met], low, high, high - low).sum(axis=0))

    # As shares of these limits, the time is the largest cost unless a resource is tight.
    limits = np.maximum(run_cost(0, neurons) + 1, np.append(_TIGHT * cores * chip.capacity, 0))
    cuts = balance(np.array([0, neurons]), run_cost, limits, cores=cores)
    edges = np.union1d(first, cuts)
    place = first.searchsorted(edges[:-1], "right") - 1
    core = cuts.searchsorted(edges[:-1], "right") - 1
    return Slices(order[place], edges[:-1] - first[place], edges[1:] - first[place], core)


def _sizes(network: Network) -> Array:
    return np.array([population.size for population in network.populations], np.int64)


def _divided_up(dividend: Array, divisor: Array) -> Array:
    return np.asarray(-(-dividend // divisor))


def population_order(network: Network) -> Array:
    """The numbers of the populations, with connected ones close together."""
    number = {name: place for place, name in enumerate(network.by_name)}
    ends = [(number[p.pre.population], number[p.post.population]) for p in network.projections]
    pre, post = np.array(ends + [(own, own) for own in number.values()]).T
    return affinity_order(pre, post, len(number))
