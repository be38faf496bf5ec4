"""Moves single neurons between cores, to save messages and to bring every core within its limits.

A move is priced on the hypergraph itself: it saves the messages that only this neuron drew to its old core, and adds
those that its new core did not yet get. Full cores would block every move, so a core may go over its limits, at a
penalty that grows from sweep to sweep (an augmented Lagrangian). Early sweeps also take moves that lose a little, as
in annealing, which lets borders drift to better places. The last sweeps only empty the cores that are still over.
"""

import numpy as np

from axonc.compiler.arrays import stable_order, starts
from axonc.compiler.ir.types import Array
from axonc.compiler.jit import helper, looping_helper, scalar_kernel
from axonc.compiler.mapping.partition.chip import Needs
from axonc.compiler.mapping.partition.hypergraph import Hypergraph

_WORK = 50_000_000  # of all sweeps, counted in the cores of edges that are looked at
_LOOKUP_WORK = 8  # the most that one pin adds to that
# A neuron looks through its smallest inputs until it has seen so many cores. Only the best few are then priced in full.
_SURVEYED = 192
_SHORTLIST = 2
_CLOSE = 0.85  # a core is on that list only if it shares this much of what the neuron's own core does
_REPAIR_WIDENING = 0.92  # that share falls by this factor in each sweep of a repair
_FAR = 0.3  # below this share, the emptiest core is on the list too
_FEWEST_SWEEPS = 3
_MOST_SWEEPS = 24
# Temperatures are in messages, and are for a neuron with one source. They grow with the root of its sources.
_HOT = 0.12
_COLD = 0.01
# The penalty of a core that is over by as much as one neuron takes, as a share of the messages of one neuron.
# It grows with the square of the excess.
_SOFT = 0.03
_STIFF = 0.5
_RIGID = 2.0
_REPAIR_SWEEPS = 40
_STALLED = 0.8  # a repair is given up if this share of the excess is left after so many more sweeps
_PATIENCE = 8
_REPAIR_STIFFENING = 1.6  # from one such sweep to the next
_TOLERANCE_LEVELS = 1021  # a prime, so that a neuron meets other tolerances in each sweep
_ROUNDING = 1e-9  # of a limit: what sums of real numbers may be off by


class Refiner:
    """A division of the neurons among cores, with what it takes to price a move."""

    def __init__(self, graph: Hypergraph, core: Array, core_kind: Array) -> None:
        self.graph = graph
        self.core = core.astype(np.int64)
        self._core_kind = core_kind.astype(np.int64)
        self.cores = len(core_kind)
        # Each edge lists the cores that it reaches in ascending order, with its pins on each, in the place of its pins.
        self._reach = np.zeros(len(graph.sender), np.int64)
        self._slot_core = np.zeros(len(graph.pins), np.int32)
        self._slot_pins = np.zeros(len(graph.pins), np.int32)
        self._sweeps_made = 0
        self._count()

    def _count(self) -> Array:
        """Fills the lists. Returns [neuron, 2]: its part of its core's sources, and of the messages from them."""
        graph = self.graph
        heard = np.zeros((graph.neurons, 2))
        residents = (stable_order(self.core, self.cores), starts(np.bincount(self.core)))
        lists = (self._reach, self._slot_core, self._slot_pins)
        self._reach[:] = 0
        inputs = (graph.first_input, graph.inputs)
        _tally.sized(3 * len(graph.pins))(residents, inputs, (graph.first_pin, graph.rate), lists, heard)
        self._heard: Array | None = heard
        return heard

    @property
    def messages(self) -> float:
        return float(self.graph.weight @ self._reach)

    @property
    def _pull(self) -> float:
        """The messages of a mean neuron. A core that grows saves a share of these, so the penalty must keep up."""
        return max(self.messages / self.graph.neurons, 1)

    @property
    def _work(self) -> int:
        """That of one sweep over all neurons."""
        return int(self.graph.sizes @ np.minimum(self._reach, _LOOKUP_WORK)) + self.graph.neurons

    def shares(self, needs: Needs) -> Array:
        """[neuron, resource]: what each neuron uses, if those on a core split the cost of shared sources."""
        graph = self.graph
        heard = self._count() if self._heard is None else self._heard
        reach = np.append(self._reach, 0)[graph.output]
        rate = np.append(graph.rate, 0)[graph.output]
        counts = np.column_stack([heard, reach, reach * rate])
        return np.asarray(
            needs.neuron + counts @ np.stack([needs.source, needs.received, needs.destination, needs.sent])
        )

    def use(self, needs: Needs) -> Array:
        """[core, resource]"""
        return np.column_stack([np.bincount(self.core, share, self.cores) for share in self.shares(needs).T])

    def improve(self, needs: Needs, room: Array) -> None:
        """Saves messages. `room` is [core, resource]: what each core may use. Some may still be a little over."""
        graph = self.graph
        work = self._work
        sweeps = int(np.clip(_WORK // work, _FEWEST_SWEEPS, _MOST_SWEEPS))
        temperatures = np.geomspace(_HOT, _COLD, sweeps) * np.sqrt(len(graph.pins) / graph.neurons)
        temperatures[-2:] = 0
        stiffnesses = np.geomspace(_SOFT, _STIFF, sweeps) * self._pull
        if sweeps < _MOST_SWEEPS // 3:  # too few to cool down again, or to empty cores that have gone far over
            temperatures[:] = 0
            stiffnesses[:] = _RIGID * self._pull

        excess, scaled = self._in_neurons(needs, room)
        everyone = np.argsort(self.core, kind="stable")
        price = np.zeros_like(excess)  # what each core has learned to charge for each resource
        for temperature, stiffness in zip(temperatures, stiffnesses, strict=True):
            shift = price / stiffness
            excess += shift
            self._sweep(everyone, excess, scaled, stiffness, temperature, _CLOSE, work)
            excess -= shift
            price = np.maximum(price + stiffness * excess / 2, 0)

    def repair(self, needs: Needs, room: Array) -> bool:
        """Moves neurons off the cores that are over, as cheaply as it can. Returns whether none is left."""
        excess, scaled = self._in_neurons(needs, room)
        work_a_neuron = self._work // self.graph.neurons
        everyone = np.argsort(self.core, kind="stable")
        stiffness = _STIFF * self._pull
        closeness = _CLOSE * _REPAIR_WIDENING
        totals: list[float] = []
        for _ in range(_REPAIR_SWEEPS):
            totals.append(excess.clip(min=0).sum())
            if not totals[-1] or (len(totals) > 2 * _PATIENCE and totals[-1] > _STALLED * totals[-_PATIENCE]):
                break
            is_over = excess.max(axis=1) > 0
            residents = everyone[is_over[self.core[everyone]]]
            self._sweep(residents, excess, scaled, stiffness, 0, closeness, work_a_neuron * len(residents))
            closeness *= _REPAIR_WIDENING
            stiffness *= _REPAIR_STIFFENING
        return not (excess > 0).any()

    def _in_neurons(self, needs: Needs, room: Array) -> tuple[Array, Needs]:
        """How far each core is over its room, and the needs. Both count in what a neuron of a full core takes."""
        neuron_size = needs.capacity * self.cores / self.graph.neurons
        excess = (self.use(needs) - room - _ROUNDING * needs.capacity) / neuron_size
        return excess, Needs(*(np.ascontiguousarray(term / neuron_size) for term in needs))

    def _sweep(
        self,
        neurons: Array,
        excess: Array,
        needs: Needs,
        stiffness: float,
        temperature: float,
        closeness: float,
        work: int,
    ) -> None:
        graph = self.graph
        # Quantiles of the exponential distribution: a loss of d is below a random one with probability exp(-d).
        quantiles = -np.log((np.arange(_TOLERANCE_LEVELS) + 0.5) / _TOLERANCE_LEVELS)
        tolerances = temperature * np.random.RandomState(self._sweeps_made).permutation(quantiles.round(3))
        self._sweeps_made += 1
        self._heard = None

        # A neuron may also go to the emptiest core of its kind, though it shares nothing with that.
        fullest_first = np.argsort(-excess.max(axis=1), kind="stable")
        emptiest = np.zeros(self._core_kind.max() + 1, np.int64)
        emptiest[self._core_kind[fullest_first]] = fullest_first

        _move_neurons.sized(4 * work)(
            neurons,
            (graph.first_input, graph.inputs, graph.output),
            (graph.first_pin, graph.sender, graph.weight, graph.rate),
            (self._reach, self._slot_core, self._slot_pins),
            (self.core, excess, self._core_kind, emptiest),
            tuple(needs[1:]),
            (np.zeros((self.cores, 3)), np.zeros(self.cores + 1, np.int64), np.zeros(excess.shape[1])),
            float(stiffness),
            closeness,
            tolerances,
        )


@scalar_kernel
def _tally(
    residents: tuple[Array, ...],
    by_neuron: tuple[Array, ...],
    by_edge: tuple[Array, ...],
    lists: tuple[Array, ...],
    heard: Array,
) -> None:
    """Goes through the cores in order, so the slot that an edge has for the present core is always its last."""
    neurons, first_neuron = residents
    first_input, inputs = by_neuron
    first_pin, rate = by_edge
    reach, slot_core, slot_pins = lists
    for core in range(len(first_neuron) - 1):
        for neuron in neurons[first_neuron[core] : first_neuron[core + 1]]:
            for edge in inputs[first_input[neuron] : first_input[neuron + 1]]:
                last = first_pin[edge] + reach[edge] - 1
                if not reach[edge] or slot_core[last] != core:
                    reach[edge] += 1
                    last += 1
                    slot_core[last] = core
                    slot_pins[last] = 0
                slot_pins[last] += 1
        for neuron in neurons[first_neuron[core] : first_neuron[core + 1]]:
            for edge in inputs[first_input[neuron] : first_input[neuron + 1]]:
                part = 1 / slot_pins[first_pin[edge] + reach[edge] - 1]
                heard[neuron, 0] += part
                heard[neuron, 1] += part * rate[edge]


@scalar_kernel
def _move_neurons(
    neurons: Array,
    by_neuron: tuple[Array, ...],
    by_edge: tuple[Array, ...],
    lists: tuple[Array, ...],
    cores: tuple[Array, ...],
    needs: tuple[Array, ...],
    scratch: tuple[Array, ...],
    stiffness: float,
    closeness: float,
    tolerances: Array,
) -> None:
    """Gives each of the neurons its best move, if that loses less than its tolerance."""
    first_input, inputs, output = by_neuron
    first_pin, sender, weight, rate = by_edge
    reach, slot_core, slot_pins = lists
    core, excess, core_kind, emptiest = cores
    of_neuron, of_source, of_destination, of_received, of_sent = needs
    shared, candidates, own = scratch
    resources = len(own)
    for neuron in neurons:
        here = core[neuron]
        if closeness < _CLOSE and not _is_over(excess, here):  # a repair ends as soon as the core fits
            continue

        # For each core, the neuron's inputs that it gets anyway: their number, their rate and their weight.
        found = 0
        surveyed = 0
        all_sources = 0.0
        all_rate = 0.0
        at = first_input[neuron]
        while at < first_input[neuron + 1] and surveyed < _SURVEYED:
            edge = inputs[at]
            at += 1
            surveyed += reach[edge]
            all_sources += 1
            all_rate += rate[edge]
            for slot in range(first_pin[edge], first_pin[edge] + reach[edge]):
                there = slot_core[slot]
                if there == here and slot_pins[slot] == 1:
                    continue
                if shared[there, 0] == 0 and there != here:
                    candidates[found] = there
                    found += 1
                shared[there, 0] += 1
                shared[there, 1] += rate[edge]
                shared[there, 2] += weight[edge]
        spare = emptiest[core_kind[here]]
        is_surveyed = at == first_input[neuron + 1]
        if not is_surveyed:
            found = _keep_shortlist(candidates, found, shared, core_kind, here, closeness)
        if (is_surveyed or closeness < _FAR) and shared[spare, 0] == 0 and spare != here:
            candidates[found] = spare
            found += 1
        if not found:  # then no move will be made, and the other inputs do not matter
            at = first_input[neuron + 1]
        candidates[found] = here
        found += 1
        for edge in inputs[at : first_input[neuron + 1]]:
            all_sources += 1
            all_rate += rate[edge]
            for candidate in range(found):
                there = candidates[candidate]
                slot = _slot_of(there, first_pin[edge], reach[edge], slot_core)
                gets_it = (slot_core[slot] == there) & (slot_pins[slot] > (there == here))
                shared[there, 0] += gets_it
                shared[there, 1] += gets_it * rate[edge]
                shared[there, 2] += gets_it * weight[edge]

        # What the neuron takes of a core that hears none of its sources, and what its leaving would relieve.
        destinations = 0
        messages_sent = 0.0
        if output[neuron] >= 0:
            destinations = reach[output[neuron]]
            messages_sent = destinations * rate[output[neuron]]
        relief = 0.0
        for r in range(resources):
            own[r] = of_neuron[neuron, r] + all_sources * of_source[r] + all_rate * of_received[r]
            own[r] += destinations * of_destination[r] + messages_sent * of_sent[r]
            freed = own[r] - shared[here, 0] * of_source[r] - shared[here, 1] * of_received[r]
            relief += _penalty(excess[here, r]) - _penalty(excess[here, r] - freed)

        best = here
        best_gain = -tolerances[neuron % len(tolerances)]
        for candidate in range(found):
            there = candidates[candidate]
            gain = shared[there, 2] - shared[here, 2] + stiffness * relief
            if gain <= best_gain or there == here or core_kind[there] != core_kind[here]:
                continue
            for r in range(resources):
                taken = own[r] - shared[there, 0] * of_source[r] - shared[there, 1] * of_received[r]
                gain -= stiffness * (_penalty(excess[there, r] + taken) - _penalty(excess[there, r]))
            if gain > best_gain:
                best = there
                best_gain = gain

        if best != here:
            for r in range(resources):
                excess[here, r] -= own[r] - shared[here, 0] * of_source[r] - shared[here, 1] * of_received[r]
                excess[best, r] += own[r] - shared[best, 0] * of_source[r] - shared[best, 1] * of_received[r]
            core[neuron] = best
            for at in range(first_input[neuron], first_input[neuron + 1]):
                edge = inputs[at]
                gained = _move_pin(first_pin[edge], reach[edge], slot_core, slot_pins, here, best)
                reach[edge] += gained
                if gained and sender[edge] >= 0:
                    for r in range(resources):
                        excess[core[sender[edge]], r] += gained * (of_destination[r] + rate[edge] * of_sent[r])
        for candidate in range(found):
            for column in range(3):
                shared[candidates[candidate], column] = 0.0


@looping_helper
def _is_over(excess: Array, core: int) -> bool:
    worst = 0.0
    for resource in range(excess.shape[1]):
        worst = max(worst, excess[core, resource])
    return worst > 0


@helper
def _penalty(excess: float) -> float:
    over = max(excess, 0.0)
    return over * over


@looping_helper
def _keep_shortlist(candidates: Array, found: int, shared: Array, core_kind: Array, here: int, closeness: float) -> int:
    """Puts first the cores of the right kind that share the most, forgets the others, and returns how many are kept."""
    kept = 0
    while kept < _SHORTLIST:
        best = -1
        for other in range(kept, found):
            is_better = best < 0 or shared[candidates[other], 2] > shared[candidates[best], 2]
            if is_better and core_kind[candidates[other]] == core_kind[here]:
                best = other
        if best < 0 or shared[candidates[best], 2] < closeness * shared[here, 2]:
            break
        candidates[kept], candidates[best] = candidates[best], candidates[kept]
        kept += 1
    for other in range(kept, found):
        for column in range(3):
            shared[candidates[other], column] = 0.0
    return kept


@looping_helper
def _slot_of(core: int, first: int, reach: int, slot_core: Array) -> int:
    """The last slot of an edge whose core is not above this one, or else its first."""
    slot = first
    left = reach
    while left > 1:
        half = left >> 1
        slot += half * (slot_core[slot + half] <= core)
        left -= half
    return slot


@looping_helper
def _move_pin(first: int, reach: int, slot_core: Array, slot_pins: Array, old: int, new: int) -> int:
    """Updates the list of one edge, and returns how many more cores it now reaches."""
    stop = first + reach
    slot = _slot_of(old, first, reach, slot_core)
    slot_pins[slot] -= 1
    if not slot_pins[slot]:
        stop -= 1
        for later in range(slot, stop):
            slot_core[later] = slot_core[later + 1]
            slot_pins[later] = slot_pins[later + 1]

    slot = _slot_of(new, first, stop - first, slot_core)
    if stop == first or slot_core[slot] != new:
        slot = stop
        while slot > first and slot_core[slot - 1] > new:
            slot_core[slot] = slot_core[slot - 1]
            slot_pins[slot] = slot_pins[slot - 1]
            slot -= 1
        slot_core[slot] = new
        slot_pins[slot] = 0
        stop += 1
    slot_pins[slot] += 1
    return stop - first - reach
