"""Lays neurons along a line, and counts exactly what any run of them takes of a core. The partitioner cuts it.

The output entries of a run depend on the cut itself. So the line is cut on an estimate, the true counts raise the
estimate, and this repeats with a growing margin until no core is over.
"""

import math
from dataclasses import dataclass
from functools import cached_property
from itertools import pairwise
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from axonc.compiler.arrays import ranges, stable_order, starts, tally
from axonc.compiler.diagnostics import DoesNotFit
from axonc.compiler.ir.types import Array
from axonc.compiler.mapping.cost import Operations
from axonc.compiler.mapping.partition import Overfull, balance, cut_line
from axonc.targets.loihi.format.tables import OUTPUT_ENTRIES_PER_WORD, SHORT_AXONS
from axonc.targets.loihi.hardware import delay_bits
from axonc.targets.loihi.map.cores import CoreGroup, Destinations, Problem
from axonc.targets.loihi.map.gather import in_target_order
from axonc.targets.loihi.map.learning import LearningLine
from axonc.targets.loihi.map.memory import MemoryLayout

# What a core has a limit on. Each is a field of `Hardware`, but the first, which is an option.
RESOURCES = (
    "neurons_per_core",
    "compartments",
    "accumulator_slots",
    "compartment_profiles",
    "threshold_profiles",
    "output_axons",
    "core_words",
    "input_axons",
    "synapse_words",
    "words_per_axon",
    "synapse_formats",
    "pre_trace_configurations",
)
_NEURONS = RESOURCES.index("neurons_per_core")
_COMPARTMENTS = RESOURCES.index("compartments")
_ACCUMULATORS = RESOURCES.index("accumulator_slots")
_PROFILES = RESOURCES.index("compartment_profiles")
_THRESHOLDS = RESOURCES.index("threshold_profiles")
_OUTPUT_AXONS = RESOURCES.index("output_axons")
_CORE_WORDS = RESOURCES.index("core_words")
_INPUT_AXONS = RESOURCES.index("input_axons")  # this and the rest depend on the synapses
_SYNAPSE_WORDS = RESOURCES.index("synapse_words")
_TRACES = RESOURCES.index("pre_trace_configurations")
_FIRST_MARGIN = 0.01  # added to the estimate of output entries; it then doubles in each round
_NO_AXONS = np.zeros(0, np.int32)


def core_capacity(problem: Problem) -> Array:
    """What a core has of each of the `RESOURCES`."""
    limits = [getattr(problem.hardware, name) for name in RESOURCES[1:]]
    return np.array([problem.options.neurons_per_core, *limits], float)


class _Memory(NamedTuple):
    """What the synapses of a run take."""

    leaders: Array  # of the static input axons, in any order
    counts: tuple[int, ...]  # the `RESOURCES` from the input axons on
    table_words: int  # of the learning engine
    is_exact: bool  # or only enough to show that they do not fit


@dataclass
class FanOutTooLarge(Exception):
    """Each of these neurons alone needs more output entries than a core has."""

    neurons: Array
    entries: Array

    def refusal(self, problem: Problem) -> DoesNotFit:
        note = f"one neuron needs {self.entries.max():,} output axons; a core has {problem.hardware.output_axons:,}"
        help = "thin the projection, allow more neurons a core, or try --target spinnaker"
        return problem.circuit.refusal(int(self.neurons[np.argmax(self.entries)]), note, help, outgoing=True)


class Cut(CoreGroup):
    """A line, cut into runs of one core each."""

    def __init__(self, line: "Line", bounds: Array) -> None:
        self.line = line
        self.order = line.order
        self.bounds = bounds
        self.runs = list(pairwise(bounds.tolist()))

    @cached_property
    def _leaders(self) -> list[Array]:
        """Of each core's static input axons."""
        return [self.line.memory(*run).leaders for run in self.runs]

    @cached_property
    def messages(self) -> Array:
        keys = len(self.line.problem.senders)
        all_keys = len(self.line.problem.axons.atom)
        crowded = [leaders for leaders in self._leaders if len(leaders) > SHORT_AXONS]
        direct = tally(np.concatenate(self._leaders), all_keys)[:keys]
        long = np.zeros_like(direct)
        if crowded and self.line.problem.senders.atom.any():
            long = tally(np.concatenate(crowded), all_keys)[:keys]
        others = [self.line.gathered[:, 0]]
        others += [found.leader for found in self.line.learning.destinations(self.bounds, np.zeros_like(self.bounds))]
        return np.stack([direct + np.bincount(np.concatenate(others), minlength=keys), long])

    def destinations(self) -> Destinations:
        """A core's input axons are numbered in the order of their keys, as `MemoryLayout` lays their lists out."""
        keys = len(self.line.problem.axons.atom)
        counts = np.array([len(leaders) for leaders in self._leaders])
        key = np.concatenate([np.sort(leaders) for leaders in self._leaders])
        core = np.repeat(np.arange(self.cores, dtype=np.int32), counts)
        axon = np.concatenate([np.arange(count, dtype=np.int16) for count in counts.tolist()])
        static = Destinations(key, core, axon, axon >= SHORT_AXONS)

        # An ordinary axon has one sender, and a gathering one has many.
        if len(self.line.gathered):
            ordinary = np.flatnonzero(key < len(self.line.problem.senders))
            sender, gathering_key, position = self.line.gathered.T
            lists = core.astype(np.int64) * keys + key
            gathering = np.searchsorted(lists, self.core_at[position].astype(np.int64) * keys + gathering_key)
            rows = np.concatenate([ordinary, gathering])
            leader = np.concatenate([key[ordinary], sender], dtype=np.int32)
            static = Destinations(leader, core[rows], axon[rows], static.long[rows])
        learning = self.line.learning.destinations(self.bounds, counts)
        return Destinations.joined([static, *learning])

    def longest_delay(self) -> Array:
        return np.maximum.reduceat(self.line.longest_delay, self.bounds[:-1])

    def use(self) -> Array:
        """[core, resource], counted in full, if there are no other cores."""
        outputs = self.line.output_entries(self)
        return np.array([self.line.cost(*run, outputs, in_full=True) for run in self.runs])

    def is_legal(self) -> bool:
        """If there are no other cores."""
        return bool((self.use() <= core_capacity(self.line.problem)).all())


class Line:
    """Some neurons of a circuit in one order. A *position* counts along it."""

    def __init__(self, problem: Problem, order: Array) -> None:
        self.problem = problem
        circuit = problem.circuit
        needs = problem.needs
        self._capacity = core_capacity(problem)

        self.order = order
        self.position = np.full(circuit.size, -1, np.int32)
        self.position[order] = np.arange(len(order))
        self._first_compartment = starts(circuit.width[order])
        self.fewest_cores = int(self._first_compartment[-1]) // problem.hardware.compartments
        # No core may span a change in the settings that a whole core shares.
        self._walls = np.flatnonzero(np.diff(needs.settings[order])) + 1

        # Running totals and previous uses, from which `cost` counts any run without sorting it.
        first = starts(circuit.width)
        compartments = ranges(first[order], first[order + 1])
        self._previous_profile = _previous(needs.profile[compartments])
        self._previous_threshold = _previous(needs.threshold[compartments])
        self._profile_words = needs.profile_words[needs.profile[compartments]]
        self._words = np.concatenate([[0], np.cumsum(needs.words[order])])
        self._leader = problem.senders.leader[order]
        self._previous_piece = _previous(self._leader)

        axons = problem.axons
        soma = np.where(self.position >= 0, self._first_compartment[self.position + 1] - 1, -1)
        self._synapses, first_row, self.longest_delay = in_target_order(axons, soma, len(compartments))
        self._first_synapse = first_row[self._first_compartment]
        self.longest_delay = self.longest_delay[order]
        sender, key, neuron = axons.gathered.T
        self.gathered = np.column_stack([sender, key, self.position[neuron]])[self.position[neuron] >= 0]
        self.learning = LearningLine(problem, self.position, self._first_compartment)
        self.learning.lengthen(self.longest_delay)

        self._outputs = np.zeros(len(order))  # an estimate of the entries of each position's population
        self._destinations = np.zeros(len(order))  # the same of the cores that each position reaches
        self._memory: dict[tuple[int, int], _Memory] = {}  # of each run tried

    def layout(self, start: int, stop: int) -> MemoryLayout | None:
        """That of the static synapses of a run, if it has any."""
        stored = self._synapses.take(slice(self._first_synapse[start], self._first_synapse[stop]))
        if not len(stored.key):
            return None
        stored = stored._replace(target=stored.target - int(self._first_compartment[start]))
        return MemoryLayout(stored, self.learning.static_formats)

    def cost(self, start: int, stop: int, outputs: Array, *, packed: bool = True, in_full: bool = False) -> Array:
        """The `RESOURCES` that a run takes, if each position's population has these output entries.

        Those that depend on the synapses are slow to count, and stay 0 unless `packed`. Once one resource is over,
        the others are counted only `in_full`.
        """
        low = self._first_compartment[start]
        high = self._first_compartment[stop]
        used = np.zeros(len(RESOURCES))
        used[_NEURONS] = stop - start
        used[_COMPARTMENTS] = high - low
        if high - low > self.problem.hardware.compartments and not in_full:
            return used

        new_profile = self._previous_profile[low:high] < low
        new_piece = self._previous_piece[start:stop] < start
        used[_ACCUMULATORS] = (high - low) << delay_bits(int(self.longest_delay[start:stop].max()))
        used[_PROFILES] = np.count_nonzero(new_profile)
        used[_THRESHOLDS] = np.count_nonzero(self._previous_threshold[low:high] < low)
        used[_OUTPUT_AXONS] = outputs[start:stop] @ new_piece
        neuron_words = self._words[stop] - self._words[start] + self._profile_words[low:high] @ new_profile
        used[_CORE_WORDS] = neuron_words + used[_OUTPUT_AXONS] / OUTPUT_ENTRIES_PER_WORD

        in_full = in_full or stop - start == 1
        if packed and (in_full or (used <= self._capacity).all()):
            memory = self.memory(start, stop, in_full)
            used[_INPUT_AXONS:] = memory.counts
            used[_CORE_WORDS] += used[_INPUT_AXONS] + used[_SYNAPSE_WORDS] + memory.table_words
        return used

    def memory(self, start: int, stop: int, in_full: bool = True) -> _Memory:
        known = self._memory.get((start, stop))
        if known and (known.is_exact or not in_full):
            return known
        hardware = self.problem.hardware
        layout = self.layout(start, stop)
        leaders = layout.leaders if layout else _NO_AXONS
        words = layout.list_count if layout else 0  # each list takes one at least
        longest = 0
        is_exact = in_full or (len(leaders) <= hardware.input_axons and words <= hardware.synapse_words)
        if layout and is_exact:
            words = layout.words
            longest = int(layout.entries.words.max())
        learning = self.learning.cost(start, stop)
        counts = (
            len(leaders) + learning.input_axons,
            words + learning.synapse_words,
            max(longest, learning.words_per_axon),
            (layout.format_count if layout else 0) + learning.synapse_formats if learning.synapse_formats else 0,
            learning.pre_trace_configurations,
        )
        memory = _Memory(leaders if is_exact else _NO_AXONS, counts, learning.table_words, is_exact)
        self._memory[start, stop] = memory
        return memory

    def _seconds(self, start: int, stop: int) -> float:
        """What a core with this run takes for a mean step."""
        problem = self.problem
        neurons = self.order[start:stop]
        spikes = problem.neuron_rate[neurons]
        work = Operations(
            updates=self._first_compartment[stop] - self._first_compartment[start],
            spikes=spikes.sum(),
            sent=spikes @ self._destinations[start:stop],
            received=problem.axon_rate[self.memory(start, stop).leaders].sum(),
            synapses=problem.work.synapses[neurons].sum(),
        )
        return float(problem.hardware.cost_model().core_seconds(work))

    @cached_property
    def first_cut(self) -> Cut:
        """Heeds every limit but that of output entries, unless some are expected."""
        return self._runs(np.zeros(len(self.order)), self._walls, math.inf)

    def expect_entries(self, entries: Array) -> None:
        """Saves a round of cutting where each leader has so many output entries that a core holds only one's.

        These `entries` are a guess at the fewest. The cut that they give is kept if it bears them out, and is legal.
        """
        most = self.problem.hardware.output_axons
        outputs = np.minimum(entries[self._leader], most)
        if 2 * outputs.max() <= most:
            return
        cut = self._runs(outputs, self._walls, math.inf)
        found = self.output_entries(cut)
        if (found >= outputs).all() and self._holds(cut, found):
            self._outputs = outputs
            self.first_cut = cut

    def output_entries(self, cut: Cut, other_messages: Array | int = 0, other_cores: int = 0) -> Array:
        """Those of each position's population. On several chips, any message may turn out to leave its chip."""
        remote = cut.cores + other_cores > self.problem.hardware.cores_on_first_chip
        return np.asarray(self.problem.senders.entries(cut.messages + other_messages, remote)[self._leader])

    def cut(
        self, other_messages: Array | int = 0, other_cores: int = 0, *, walls: ArrayLike = (), pace: float = math.inf
    ) -> Cut:
        """A legal cut, beside other cores that get these messages. Raises `FanOutTooLarge` and `DoesNotFit`.

        No run crosses the `walls`, and none of several neurons takes more seconds for a mean step than the `pace`.
        """
        hardware = self.problem.hardware
        walls = np.union1d(self._walls, np.asarray(walls, np.int64))
        is_plain = pace == math.inf and len(walls) == len(self._walls)
        outputs = self._outputs if is_plain else np.zeros(len(self.order))
        cut = self.first_cut if is_plain else self._runs(outputs, walls, pace)
        margin = 0.0
        while True:
            entries = self.output_entries(cut, other_messages, other_cores)
            self._destinations = (cut.messages + other_messages)[0, self._leader]
            too_many = entries > hardware.output_axons
            if too_many.any():
                by_number = np.argsort(self.order[too_many])
                raise FanOutTooLarge(self.order[too_many][by_number], entries[too_many][by_number])
            if self._holds(cut, entries):
                return cut
            estimate = np.minimum(entries * (1 + margin), hardware.output_axons)
            np.maximum(outputs, estimate, out=outputs)
            margin = 2 * margin + _FIRST_MARGIN
            cut = self._runs(outputs, walls, pace)

    def _holds(self, cut: Cut, entries: Array) -> bool:
        """Whether every core is legal, if each position's population has these output entries."""
        opens_piece = self._previous_piece < cut.bounds[cut.core_at]
        per_core = np.add.reduceat(entries * opens_piece, cut.bounds[:-1])
        if per_core.max() > self.problem.hardware.output_axons:
            return False
        tables_share_memory = self._words[-1] > 0
        return not tables_share_memory or all((self.cost(*run, entries) <= self._capacity).all() for run in cut.runs)

    def _runs(self, outputs: Array, walls: Array, pace: float) -> Cut:
        def cost(start: int, stop: int) -> Array:
            used = self.cost(start, stop, outputs)
            if pace < math.inf and stop - start > 1 and (used <= self._capacity).all():
                # The time counts as a share of the limit on neurons, so that a refusal never names it.
                used[_NEURONS] = max(used[_NEURONS], self._seconds(start, stop) / pace * self._capacity[_NEURONS])
            return used

        try:
            return Cut(self, cut_line(len(self.order), cost, self._capacity, walls))
        except Overfull as error:
            name = RESOURCES[error.resource]
            limit = getattr(self.problem.hardware, name)
            note = f"one neuron needs {error.need:,.0f} {name.replace('_', ' ')}; a core has {limit:,}"
            help = "thin the projection, or try --target spinnaker"
            raise self.problem.circuit.refusal(self.order[error.neuron], note, help) from None

    def balanced(self, cut: Cut) -> Cut:
        """On one chip, an even cut that is still legal."""
        if not 1 < cut.cores <= self.problem.hardware.cores_on_first_chip:
            return cut
        outputs = self.output_entries(cut)
        # Laying out every trial would be slow, so each synapse is priced as on its present core.
        core_words = [self.cost(*run, outputs, in_full=True)[_SYNAPSE_WORDS] for run in cut.runs]
        words_at_bounds = starts(np.array(core_words, np.int64))
        words = np.interp(self._first_synapse, self._first_synapse[cut.bounds], words_at_bounds)

        def estimate(start: int, stop: int) -> Array:
            used = self.cost(start, stop, outputs, packed=False)
            used[_SYNAPSE_WORDS] = words[stop] - words[start]
            used[_TRACES] = self.learning.pre_trace_configurations(start, stop)
            return used

        even = Cut(self, balance(cut.bounds, estimate, self._capacity, self._walls))
        return even if even.is_legal() else cut


def _previous(keys: Array) -> Array:
    """The last earlier row with the same key, or -1. Those below a run's start count the run's distinct keys."""
    order = stable_order(keys, int(keys.max(initial=0)) + 1).astype(np.int32)
    before = np.roll(order, 1)
    before[starts(np.bincount(keys))[:-1]] = -1
    previous = np.empty(len(keys), np.int32)
    previous[order] = before
    return previous
