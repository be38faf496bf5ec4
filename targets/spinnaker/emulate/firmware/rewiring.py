"""Checks what the binaries rewire, and has the emulator follow it.

A core draws with the chip's own generator. So this goes through a core's attempts again, from the seeds and chances in
its region, and must arrive at exactly the changes that the core recorded. Only whether a learned weight was weak is
taken from that record. The emulator is then given every synapse that there has been, with the steps that it lasted.
"""

from collections import deque
from collections.abc import Callable, Iterator, Mapping, Sequence, Set
from dataclasses import dataclass, replace
from functools import partial
from itertools import accumulate
from typing import Any, NamedTuple

import numpy as np

from axonc.compiler.diagnostics import BuildFault
from axonc.compiler.ir.expr import lookup, select, var
from axonc.compiler.ir.model import STEP, TRIAL
from axonc.compiler.ir.network import SYNAPSE, Network, Projection
from axonc.compiler.ir.rule import State
from axonc.compiler.ir.stimuli import FOREVER
from axonc.compiler.ir.types import I32, Array
from axonc.runtime.recording.recording import Recording
from axonc.runtime.recording.trials import Watch
from axonc.targets.common.synapses import decoded_projection
from axonc.targets.spinnaker.emulate.image import Image
from axonc.targets.spinnaker.emulate.loading.results import LEARNING_LAG, RewiringLog, in_slots
from axonc.targets.spinnaker.emulate.loading.trial import sampled_after
from axonc.targets.spinnaker.format.regions import WORD_MASK
from axonc.targets.spinnaker.format.rewiring import distances
from axonc.targets.spinnaker.format.rewiring_region import (
    ENTRY,
    FORMATION_SCALE,
    NO_NEURON,
    RewiringRegion,
    record_word,
)

LIFE = np.dtype([(name, np.int32) for name in ("target", "source", "trial", "born", "died", "weight")])
_VACANT = -1
_IDLE = -2  # a column of the table that is no slot
_MOST_DOUBTS = 4  # the latest ones are tried the other way, before a difference is believed


def _generator(seed: Sequence[int]) -> Iterator[int]:
    """Marsaglia's KISS, with the constants of Jones's JKISS."""
    linear, shifted, lagged, carry = seed
    while True:
        linear = (314_527_869 * linear + 1_234_567) & WORD_MASK
        shifted ^= (shifted << 5) & WORD_MASK
        shifted ^= shifted >> 7
        shifted ^= (shifted << 22) & WORD_MASK
        carry, lagged = divmod(4_294_584_393 * lagged + carry, WORD_MASK + 1)
        yield (linear + shifted + lagged) & WORD_MASK


def _below(limit: int, draws: Iterator[int]) -> int:
    return limit * next(draws) >> 32


@dataclass(eq=False)
class _Synapse:
    target: int  # within the core
    source: int
    weight: int  # its magnitude at first
    born: int = -1
    died: int = FOREVER


_Removal = tuple[int, int]  # its step, and the draw that decided it


class _Attempt(NamedTuple):
    target: int
    column: int
    source: int  # whose row is fetched
    is_vacant: bool


class _Core:
    """One core's rewiring. It draws an attempt while the row of the one before is still on its way."""

    def __init__(self, log: RewiringLog, first: Array, learns: bool, spared: Set[_Removal]) -> None:
        """`first` has the target, source and weight of each synapse at the start, in the order of the rows."""
        region = RewiringRegion(log.region)
        self._region = region
        self._learns = learns
        self._recorded = deque(map(tuple, log.changes.tolist()))
        self._shared_draws = _generator(region.shared_seed)
        self._draws = _generator(region.own_seed)
        self._ends = list(accumulate(sender.neurons for sender in region.senders))

        entry = ENTRY.unpack(region.table)
        sources = np.array([sender.first_neuron for sender in region.senders])[entry["sender"]] + entry["neuron"]
        sources[entry["sender"] == len(region.senders) - 1] = _IDLE
        self._table = np.where(entry["neuron"] == NO_NEURON, _VACANT, sources).tolist()
        squares = distances(np.arange(self._ends[-1]), np.array(region.own)[:, None], *region.grid)
        self._squares = np.broadcast_to(squares, (len(region.own), self._ends[-1]))
        self.synapses = [_Synapse(*fields) for fields in first.tolist()]  # all that there have been
        self._rows: dict[int, list[_Synapse]] = {source: [] for source in range(_IDLE, self._ends[-1])}
        for synapse in self.synapses:
            self._rows[synapse.source].append(synapse)
        self._step = 0
        # A recorded removal may have been that of a later attempt of its step, on the same neuron.
        self._trusted: dict[int, _Removal] = {}  # by target: the latest of this step that only the record decided
        self.doubts: list[_Removal] = []  # those after which such an attempt came
        self._spared = spared  # those that are taken not to have happened

    def run(self, steps: int) -> int:
        """Returns the step in which the record first differs, or `steps`."""
        pace = self._region.pace
        for self._step in range(pace.steps - 1, steps, pace.steps):
            self._trusted.clear()
            if not self._try_all(self._attempts(pace.attempts)):
                return self._step
            if self._recorded and self._recorded[0][0] <= self._step:
                return self._step
        return min(self._recorded[0][0], steps - 1) if self._recorded else steps

    def _attempts(self, count: int) -> Iterator[_Attempt]:
        """Those that draw one of this core's neurons."""
        region = self._region
        for _ in range(count):
            neuron = _below(region.population, self._shared_draws)
            if neuron in region.own:
                target = neuron - region.own.start
                column = _below(region.columns, self._draws)
                source = self._table[target][column]
                yield _Attempt(target, column, self._partner() if source == _VACANT else source, source == _VACANT)

    def _partner(self) -> int:
        next(self._draws)  # for the source population, of which there is one
        drawn = _below(self._region.drawn_from, self._draws)
        sender = next(own for own, end in zip(self._region.senders, self._ends, strict=True) if end >= drawn)
        return sender.first_neuron + _below(sender.neurons, self._draws)

    def _try_all(self, attempts: Iterator[_Attempt]) -> bool:
        """The next row is fetched before this one is written back. If it is the same row, a change can be undone."""
        fetched = None
        for attempt in attempts:
            following = (attempt, self._rows[attempt.source])
            if fetched and not self._try(*fetched):
                return False
            fetched = following
        return not fetched or self._try(*fetched)

    def _try(self, attempt: _Attempt, row: list[_Synapse]) -> bool:
        """`row` is as it was fetched. Returns whether the record agrees."""
        if attempt.target in self._trusted:
            self.doubts.append(self._trusted.pop(attempt.target))
        changed = self._with_new(attempt, row) if attempt.is_vacant else self._without(attempt, row)
        if changed is None:
            return True
        if not self._is_recorded(attempt):
            return False
        self._recorded.popleft()
        self._table[attempt.target][attempt.column] = attempt.source if attempt.is_vacant else _VACANT
        for synapse in self._rows[attempt.source]:
            synapse.died = self._step
        for synapse in changed:
            synapse.died = FOREVER
        self._rows[attempt.source] = changed
        return True

    def _is_recorded(self, attempt: _Attempt) -> bool:
        change = (self._step, record_word(attempt.is_vacant, attempt.source, attempt.target))
        return bool(self._recorded) and self._recorded[0] == change

    def _with_new(self, attempt: _Attempt, row: list[_Synapse]) -> list[_Synapse] | None:
        region = self._region
        square = self._squares[attempt.target, attempt.source]
        if len(row) >= region.columns or square >= len(region.formation):
            return None
        if _below(FORMATION_SCALE, self._draws) > region.formation[square]:
            return None
        next(self._draws)  # for the delay, of which there is one
        self.synapses.append(_Synapse(attempt.target, attempt.source, region.new_weight, born=self._step))
        return [*row, self.synapses[-1]]

    def _without(self, attempt: _Attempt, row: list[_Synapse]) -> list[_Synapse] | None:
        """Of several synapses between the two neurons, the row's first goes, and its last takes that place."""
        region = self._region
        place = next((place for place, synapse in enumerate(row) if synapse.target == attempt.target), None)
        if place is None:
            return None
        luck = next(self._draws)
        if_weak = luck <= region.weak_chance and region.least_strong > 0
        if_strong = luck <= region.strong_chance
        if self._learns and if_weak != if_strong:
            goes = self._is_recorded(attempt) and (self._step, luck) not in self._spared
            if goes:
                self._trusted[attempt.target] = (self._step, luck)
        else:
            goes = if_weak if row[place].weight < region.least_strong else if_strong
        return [*row[:place], row[-1], *row[place + 1 :]][:-1] if goes else None


def _followed(new_core: Callable[[Set[_Removal]], _Core], steps: int) -> _Core:
    """The core after a run that agrees with its record."""
    spared: Set[_Removal] = set()
    core = new_core(spared)
    reached = core.run(steps)
    doubts = core.doubts[-_MOST_DOUBTS:]
    while reached < steps:
        if not doubts:
            raise BuildFault(f"in step {reached} it does not rewire as the seeds and chances of its region say")
        tried = spared | {doubts.pop()}
        core = new_core(tried)
        further = core.run(steps)
        if further > reached:
            spared, reached = tried, further
            doubts = core.doubts[-_MOST_DOUBTS:]
    return core


def lives_of(image: Image, rule: Mapping[str, Any], logs: Sequence[RewiringLog], steps: int) -> Array:
    """The `LIFE` of each synapse that a projection has had, in canonical order. Weights have their sign."""
    lives = []
    for log in logs:
        if image.settings[image.population[log.core]]["name"] != rule["target"]:
            continue
        number = next(place for place, own in enumerate(image.row_rules(log.core)) if own.rewires)
        row_rule = image.row_rules(log.core)[number]
        found = image.synapses(log.core, image.core_rows(log.core)[0])
        own = found.rule == number
        columns = (found.target[own], image.source_of(found.line[own]), found.weight[own])
        with image.naming(log.core):
            core = _followed(partial(_Core, log, np.column_stack(columns), row_rule.learns), steps)
        start = int(image.start[log.core])
        sign = row_rule.words["weight_sign"]
        lives += [(start + s.target, s.source, log.trial, s.born, s.died, sign * s.weight) for s in core.synapses]
    return np.sort(np.array(lives, LIFE), order=["target", "source"])


def with_lives(network: Network, projection: Projection, lives: Array) -> Projection:
    """The projection with these synapses, each of which acts and learns only while it lasts."""
    plasticity = projection.plasticity
    assert plasticity
    rule = plasticity.rule
    times = {name: var(f"$life.{name}", I32) for name in ("trial", "born", "died")}
    sent = STEP - 1  # the step in which a spike reached the core, after that step's rewiring
    lasts = TRIAL.eq(times["trial"]) & (times["born"] <= sent) & (sent < times["died"])
    on_pre = {
        name: select(lasts, value, rule.var(name)) if rule.states[name].scope == "synapse" else value
        for name, value in rule.on_pre.items()
    }
    states = {**rule.states, **{time.value: State(type=I32) for time in times.values()}}
    gated = replace(rule, states=states, on_pre=on_pre, periodic=(), delivers=select(lasts, rule.amount, 0))
    initial = {time.value: lookup(np.append(lives[name], np.int32(0)), SYNAPSE) for name, time in times.items()}
    source, target = (network[end.population] for end in (projection.pre, projection.post))
    pre, post, weight = (np.ascontiguousarray(lives[name]) for name in ("source", "target", "weight"))
    listed = decoded_projection(projection.name, source, target, pre, post, weight, port=projection.port)
    return replace(listed, delay=projection.delay, plasticity=replace(plasticity, rule=gated, initial=initial))


def as_read(emulated: Recording, rule: Mapping[str, Any], lives: Array, watch: Watch) -> Recording:
    """Arranges the states of a projection's lives as the host arranges what it reads from the cores."""
    name = rule["name"]
    slots = np.load(rule["slots"])["target"]

    def arranged(states: Mapping[str, Array], trial: int, steps: int) -> dict[str, Array]:
        last_sent = steps - 1 - LEARNING_LAG
        is_alive = (lives["trial"] == trial) & (lives["born"] <= last_sent) & (last_sent < lives["died"])
        return in_slots(slots, lives["target"][is_alive], {state: own[is_alive] for state, own in states.items()})

    states = [state for projection, state in emulated.finals if projection == name]
    finals = {(name, state): np.zeros((emulated.trials, len(slots)), np.int32) for state in states}
    for trial in range(emulated.trials):
        found = arranged({state: emulated.finals[name, state][trial] for state in states}, trial, emulated.steps)
        for state, values in found.items():
            finals[name, state][trial] = values

    histories = {}
    history = next((history for history in watch.histories if history.projection == name), None)
    if history:
        ends = sampled_after(history, emulated.steps)
        histories = {(name, state): np.zeros((emulated.trials, len(ends), len(slots)), np.int32) for state in states}
        for trial, sample in np.ndindex(emulated.trials, len(ends)):
            sampled = {state: emulated.histories[name, state][trial, sample] for state in states}
            for state, values in arranged(sampled, trial, ends[sample]).items():
                histories[name, state][trial, sample] = values
    return replace(emulated, finals={**emulated.finals, **finals}, histories={**emulated.histories, **histories})
