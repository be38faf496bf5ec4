"""Finds how many cores a network needs, and its division among them.

The more cores there are, the more of them each sender reaches, and the more axons the network needs in all. So the
number of cores is a fixed point: the neurons are divided, the division shows what they need, and that gives the next
number to try. It also shows what each neuron weighs, for a better balance in the next division.
"""

from itertools import product
from typing import NamedTuple

import numpy as np

from axonc.compiler import progress
from axonc.compiler.arrays import grouped, starts
from axonc.compiler.ir.types import Array
from axonc.compiler.mapping.cost import CostModel, Operations
from axonc.compiler.mapping.partition.bisect import Bisector
from axonc.compiler.mapping.partition.chip import Chip, Needs
from axonc.compiler.mapping.partition.refine import Refiner

_MOST_TRIALS = 10
_PRECISION = 0.03  # of the number of cores: the search ends once the fewest is known as closely as this
_REFINING_SAVES = 0.06  # of what messages take: a division that is further over is not refined
# Refining a network with more pins is slow. So it is left more room, and the first division that fits is kept.
_QUICKLY_REFINED = 4_000_000
_SLOW_REFINING_SAVES = 0.02
_ROOMY = 0.8  # unless it leaves the cores emptier than this
_FIRST_GROWTH = 0.4  # what is needed is taken to grow with this power of the cores, until two trials show it
_STEEPEST_GROWTH = 0.8
_CORRECTIONS = 5  # how often a division is measured and mended, before it is given up
_CORRECTION_MARGIN = 0.002  # of a limit; the estimate of a mended core is off by a little again
_LEAST_CORRECTION = 0.1  # the factor by which one measurement may lower an estimate
_SEEDED_PINS = 2_000_000  # METIS is tried with as many seeds as make up this many pins,
_MOST_SEEDS = 4  # up to this many
_TIME_SLACK = 1.03  # when work is spread, a core may take this many times the mean
_ROUNDING = 1e-9  # what sums of real numbers may be off by
_LIGHTEST = 1e-9  # of a core: what a neuron that needs nothing weighs


class _Trial(NamedTuple):
    cores: Array  # of each kind
    needed: Array  # of each kind: the cores that its scarcest resource would fill
    core: Array | None  # of each neuron, if every core is within its limits


def fewest_cores(chip: Chip) -> Array | None:
    """Each neuron's core, on as few as can be found. None if no division fits, or the order cannot matter."""
    if not chip.graph.is_worth_dividing():
        return None
    needs = chip.needs(1)
    divider = Divider(chip)
    enough: _Trial | None = None
    cores = np.ceil(divider.needed(needs, needs.neuron) - _ROUNDING).clip(1, divider.sizes)
    too_few = np.zeros_like(cores)
    previous = None
    for _ in progress.track(range(_MOST_TRIALS), "partitioning"):
        trial = divider.attempt(cores.astype(np.int64))
        if trial.core is not None:
            enough = trial
            if divider.is_large and (trial.needed > _ROOMY * trial.cores).any():
                break
        else:
            too_few = np.where(_is_tight(trial), np.maximum(too_few, cores), too_few)
        cores = np.maximum(_next_guess(trial, previous), too_few + 1).clip(max=divider.sizes)
        previous = trial
        if enough:
            cores = np.minimum(cores, enough.cores)
            if enough.cores.sum() - cores.sum() < max(1, _PRECISION * enough.cores.sum()):
                break
        elif (cores == trial.cores).all():  # each neuron has a core of its own
            break
    return None if enough is None else enough.core


def _is_tight(trial: _Trial) -> Array:
    """The kinds that are to blame for a trial that failed: those that are over, or else the fullest."""
    fill = trial.needed / trial.cores
    return np.asarray(fill >= min(1, fill.max()))


def _next_guess(trial: _Trial, previous: _Trial | None) -> Array:
    """Where the cores that are needed would meet the cores that there are, if the need grows as a power of those."""
    growth = np.full(len(trial.cores), _FIRST_GROWTH)
    if previous:
        step = np.log(trial.cores / previous.cores)
        known = abs(step) > 2 * _PRECISION
        growth[known] = np.log(trial.needed / previous.needed)[known] / step[known]
    growth = growth.clip(0, _STEEPEST_GROWTH)
    fill = trial.needed / trial.cores
    guess = np.ceil(np.floor(trial.cores * fill ** (1 / (1 - growth))) * (1 + _PRECISION / 2) - 0.5)
    if trial.core is not None:
        return np.asarray(guess)
    at_least = np.ceil(trial.cores * (1 + _PRECISION))
    return np.where(_is_tight(trial), np.maximum(guess, at_least), trial.cores)


def spread_over(chip: Chip, packed: Array, cores: int, costs: CostModel, work: Operations) -> Array | None:
    """Each neuron's core, such that the busiest of so many has as little to do as can be. None if they do not fit.

    `packed` is a division that fits, and `work` has what each neuron does in a step, beside its messages.
    """
    divider = Divider(chip)
    graph = chip.graph
    core_kind = np.zeros(packed.max() + 1, np.int64)
    core_kind[packed] = chip.kind
    fewest = np.bincount(core_kind)

    # Twice over, since the first division shows how many messages there will be.
    refiner = Refiner(graph, packed, core_kind)
    divider.calibrate(refiner)
    limits = len(divider.needs(cores).capacity)
    needs = divider.needs(cores).timed(costs, work)
    for _ in range(2):
        shares = refiner.shares(needs)
        load = _even_load(shares, needs.capacity, limits, cores)
        counts = _apportion(np.bincount(chip.kind, load), cores, fewest).clip(max=divider.sizes)
        refiner = divider.divide(load, counts)

    busiest = refiner.use(needs)[:, limits:].max(axis=1)
    pace = _TIME_SLACK * max(busiest.mean(), refiner.shares(needs)[:, limits:].max())
    paced = needs._replace(capacity=np.minimum(needs.capacity, np.where(np.isinf(needs.capacity), pace, np.inf)))
    room = np.tile(paced.capacity, (refiner.cores, 1))
    refiner.improve(paced, room)
    refiner.repair(paced, room)
    # The limits are a must, and the pace only a wish.
    room[:, limits:] = np.maximum(_TIME_SLACK * refiner.use(paced)[:, limits:].max(), pace)
    fits, _ = divider.settle(refiner, paced, room, limits)
    return _without_gaps(refiner.core) if fits else None


def _even_load(shares: Array, capacity: Array, limits: int, cores: int) -> Array:
    """Each neuron's part of a core: of its time at the pace at which they fill all the cores, or of a limit."""
    of_limits = (shares[:, :limits] / capacity[:limits]).max(axis=1)
    seconds = shares[:, limits:].max(axis=1)
    pace = seconds.sum() / cores
    for _ in range(_MOST_TRIALS):
        load = np.maximum(seconds / pace, of_limits)
        pace *= load.sum() / cores
    return np.asarray(load)


def _apportion(load: Array, cores: int, fewest: Array) -> Array:
    """The cores of each kind. Each gets its `fewest`, and the rest go one by one to the kind with the most load."""
    counts = fewest.copy()
    for _ in range(cores - int(fewest.sum())):
        counts[np.argmax(load / counts)] += 1
    return counts


def _without_gaps(core: Array) -> Array:
    """Numbers the cores anew, leaving out any that are empty."""
    return np.asarray((np.cumsum(np.bincount(core) > 0) - 1)[core])


class Divider:
    """Divides one network among given numbers of cores. It learns from each division what the neurons weigh."""

    def __init__(self, chip: Chip) -> None:
        self._chip = chip
        self._members = grouped(chip.kind, int(chip.kind.max()) + 1)
        self.sizes = np.array([len(members) for members in self._members])
        # Each way to make a graph has a bisector for each kind. The first division shows which way is better.
        self._ways = [[Bisector(chip.graph, own, stars=stars) for own in self._members] for stars in (True, False)]
        self.is_large = len(chip.graph.pins) > _QUICKLY_REFINED
        self.seeds = int(np.clip(_SEEDED_PINS // max(len(chip.graph.pins), 1), 1, _MOST_SEEDS))
        self._shares = chip.needs(1).neuron
        self._correction = np.ones(self._shares.shape[1])  # of what the chip says that a neuron needs

    def needs(self, cores: int) -> Needs:
        needs = self._chip.needs(cores)
        return needs._replace(neuron=needs.neuron * self._correction)

    def calibrate(self, refiner: Refiner) -> None:
        """Scales the needs of the neurons, so that the estimate of this division has the total that is measured."""
        measured = self._chip.measure(refiner.core)
        if measured is not None:
            needs = self.needs(refiner.cores)
            error = measured.sum(axis=0) - refiner.use(needs).sum(axis=0)
            total = needs.neuron.sum(axis=0)
            self._correction *= np.maximum(1 + error / np.where(total > 0, total, np.inf), _LEAST_CORRECTION)

    def needed(self, needs: Needs, shares: Array) -> Array:
        """The cores of each kind that its scarcest resource would fill."""
        totals = np.array([shares[members].sum(axis=0) for members in self._members])
        return np.asarray((totals / needs.capacity).max(axis=1))

    def divide(self, load: Array, cores: Array, seeds: int = 1, room: Array | None = None) -> Refiner:
        """The division with the fewest messages, of those from so many seeds. `cores` has those of each kind.

        The cores of a kind get equal loads, unless `room` gives each its own.
        """
        core_kind = np.repeat(np.arange(len(cores)), cores)
        first_core = starts(cores)
        shares = np.split(np.ones(len(core_kind)) if room is None else room, first_core[1:-1])
        best = None
        for seed, bisectors in product(range(seeds), self._ways):
            core = np.zeros(len(load), np.int64)
            for kind, members in enumerate(self._members):
                part = bisectors[kind].divide(load[members] + _LIGHTEST, shares[kind], seed)
                core[members] = first_core[kind] + part
            refiner = Refiner(self._chip.graph, core, core_kind)
            if best is None or refiner.messages < best.messages:
                best = refiner
                best_way = bisectors
        assert best
        self._ways = [best_way]
        return best

    def attempt(self, cores: Array) -> _Trial:
        capacity = self.needs(int(cores.sum())).capacity
        refiner = self.divide(_scarce_share(self._shares / capacity), cores)
        self.calibrate(refiner)
        needs = self.needs(refiner.cores)
        self._shares = refiner.shares(needs)
        saved = _SLOW_REFINING_SAVES if self.is_large else _REFINING_SAVES
        hoped = needs.neuron + (self._shares - needs.neuron) * (1 - saved)
        if (self.needed(needs, hoped) > cores * (1 + _ROUNDING)).any():
            return _Trial(cores, self.needed(needs, hoped), None)

        if self.seeds > 1:
            refiner = self.divide(_scarce_share(self._shares / needs.capacity), cores, self.seeds)
        room = np.tile(needs.capacity, (refiner.cores, 1))
        refiner.improve(needs, room)
        fits, used = self.settle(refiner, needs, room, len(needs.capacity))
        self._shares = refiner.shares(needs)
        totals = np.add.reduceat(used / needs.capacity, starts(cores)[:-1])
        return _Trial(cores, totals.max(axis=1), _without_gaps(refiner.core) if fits else None)

    def settle(self, refiner: Refiner, needs: Needs, room: Array, limits: int) -> tuple[bool, Array]:
        """Mends a division until the chip finds it within its `limits` first resources.

        Returns whether it is, and what each core uses of those.
        """
        capacity = needs.capacity[:limits]
        room = room.copy()
        is_corrected = False
        for _ in range(_CORRECTIONS):
            is_repaired = refiner.repair(needs, room)
            estimated = refiner.use(needs)[:, :limits]
            measured = self._chip.measure(refiner.core)
            used = estimated if measured is None else np.pad(measured, ((0, refiner.cores - len(measured)), (0, 0)))
            if (used <= capacity * (1 + _ROUNDING)).all():
                return True, used
            if measured is None or (is_corrected and not is_repaired) or (used.mean(axis=0) > capacity).any():
                break
            is_corrected = True
            error = used - estimated
            room[:, :limits] = capacity - error - _CORRECTION_MARGIN * capacity * (abs(error) > 1e-6)
        return False, used


def _scarce_share(shares: Array) -> Array:
    """One weight for each neuron, from its shares of a core's resources. The scarcer a resource, the more it counts."""
    totals = shares.sum(axis=0)
    return np.asarray((shares * (totals / totals.max()) ** 2).max(axis=1))
