"""STDP as a core runs it. Nothing changes until a spike fetches the row.

Then each of the target's remembered spikes since the row's last one potentiates, this one depresses, and the new
weight is delivered. Traces have 2048 for 1, and decay by table. The weight is widened for the update by its receptor's
shift, and narrowed again afterwards.

A *standard* rule is one of sPyNNaker's binaries, bit for bit. It works on the weight's magnitude, remembers 15 spikes,
lets traces wrap, clamps each change on one side only, and truncates. A *generated* rule has signed weights, remembers
16 spikes or more, saturates its traces, clamps on both sides, and can round to nearest.
"""

from collections.abc import Mapping
from typing import NamedTuple, TypeAlias

import numpy as np

from axonc.compiler.ir.expr import Expr, Table, clip, const, lookup, maximum, minimum, select, var
from axonc.compiler.ir.limits import WRAPPED, marked, saturated, wrapped
from axonc.compiler.ir.model import STEP, Variable
from axonc.compiler.ir.network import Projection
from axonc.compiler.ir.rule import DELAY, WEIGHT, Rule, State
from axonc.compiler.ir.types import I32
from axonc.targets.spinnaker.format.catalogue import FIXED, TIMINGS
from axonc.targets.spinnaker.format.layouts import (
    LARGEST_WEIGHT,
    PLASTIC_ROWS,
    STATIC_ROWS,
    TAGGED_ROWS,
    UNTRACED_ROWS,
    RowFormat,
)
from axonc.targets.spinnaker.format.s1615 import FRACTION_BITS, times

Tables: TypeAlias = Mapping[str, tuple[int, ...]]  # the decay table of each trace

HISTORY = 16  # the slots of a neuron's history of spikes. The binaries never fill the first
TRACE_BITS = 11  # fraction bits of a trace
TRACE_WIDTH = 16
TRACE = "trace"  # the name under which their overflows are counted
TRACE_ONE = 1 << TRACE_BITS
LARGEST_TRACE = 2 ** (TRACE_WIDTH - 1) - 1
# The traces of each timing, in the order of their tables on a core. "plus" is the source's, and "minus" the target's.
# The slow ones of a triplet rule scale the change at their own neuron's next spike.
TRACES = {
    "pair": ("plus", "minus"),
    "nearest_pair": ("plus", "minus"),
    "pfister_triplet": ("plus", "minus", "slow_minus", "slow_plus"),
    "vogels_2011": ("plus",),
    FIXED: (),
}
# A modulated rule has two more tables, for what fades at each synapse and at each target.
TAG = "tag"
DOPAMINE = "dopamine"
TABLE_SHIFT = "table_shift_"  # and a trace's name: the word that says how many steps share an entry of its table
# A rule's parameters, in the order that `rules.json` lists them. One that a stored network lacks is 0.
WORDS = (
    *("timing", "sign"),  # the sign is that of a standard rule's weights, and 0 for a generated rule
    *("w_min", "w_max", "a_plus", "growth_plus", "triplet_plus", "a_minus", "growth_minus", "triplet_minus", "alpha"),
    *("shift_exc", "shift_inh", "to_nearest", "backprop", "input_lag", "stage_steps"),
    "more_history",  # the slots that a generated rule has beyond `HISTORY`
    *(TABLE_SHIFT + trace for trace in TRACES["pfister_triplet"]),
)


class RowRule(NamedTuple):
    """What a core is given for one projection's rule."""

    words: Mapping[str, int]
    tables: Tables

    @property
    def timing(self) -> str:
        return TIMINGS[self.words["timing"]]

    @property
    def is_standard(self) -> bool:
        return self.words["sign"] != 0

    @property
    def is_multiplicative(self) -> bool:
        return bool(self.words["growth_plus"] or self.words["growth_minus"])

    @property
    def history(self) -> int:
        return HISTORY + self.words.get("more_history", 0)

    @property
    def is_modulated(self) -> bool:
        return DOPAMINE in self.tables

    @property
    def rewires(self) -> bool:
        return "period" in self.words

    @property
    def learns(self) -> bool:
        """Whether it changes weights. If not, it only rewires."""
        return self.timing != FIXED

    @property
    def is_negative(self) -> bool:
        """Whether its weights are on an inhibitory receptor, if they keep to one."""
        return self.words.get("weight_sign", self.words["sign"]) < 0

    @property
    def keeps_its_receptor(self) -> bool:
        """Whether even a weight of 0 is on the rule's side."""
        return self.is_standard or "weight_sign" in self.words

    @property
    def row_format(self) -> RowFormat:
        if self.is_standard and not self.learns:
            return STATIC_ROWS
        if self.is_modulated:
            return TAGGED_ROWS
        return UNTRACED_ROWS if self.is_standard and self.timing == "nearest_pair" else PLASTIC_ROWS


def stage_steps_of(projection: Projection) -> int:
    """The length of a stage of the delay extension that serves as its axon, or 0 if it has none."""
    return int(projection.plasticity.params.get("stage_steps", 0)) if projection.plasticity else 0


class RuleBuilder:
    """Writes a timing as a rule of the IR."""

    def __init__(self, timing: str, standard: bool, tables: Tables, history: int = HISTORY) -> None:
        self.timing = timing
        self.standard = standard
        self.tables = {trace: Table(np.array([*entries, 0], np.int32)) for trace, entries in tables.items()}
        self.word = {name: var(name, I32) for name in WORDS}
        self.target_table = "minus" if "minus" in tables else "plus"
        self.now = STEP - 1  # the step in which the packet reached the core
        self.last = var("pre_time", I32)  # likewise, of the row's previous spike
        self.pre_trace = var("pre_trace", I32)
        self.pre_slow = var("pre_slow", I32)
        # The target's history, oldest first. A stamp is the step plus 1, so that 0 is an empty slot.
        slots = range(int(standard), history)
        self.stamps = [var(f"post_time{slot}", I32) for slot in slots]
        self.traces = [var(f"post_trace{slot}", I32) for slot in slots]
        self.slow_traces = [var(f"post_slow{slot}", I32) for slot in slots]

    def rule(self) -> Rule:
        since_last = self.now - self.last
        of_row = {self.last.value: self.now}
        since_newest = STEP + 1 - self.stamps[-1]
        on_post = shifted(self.stamps, STEP + 1)
        if self.timing != "nearest_pair":
            of_row[self.pre_trace.value] = self._raised(self._decayed(self.pre_trace, "plus", since_last))
            newest = self._raised(self._decayed(self.traces[-1], self.target_table, since_newest))
            on_post |= shifted(self.traces, newest)
        if self.timing == "pfister_triplet":
            # A slow trace is kept as it was just before its spike. A spike in step 0 does not count.
            slow = self._decayed(self._raised(self.pre_slow), "slow_minus", since_last)
            of_row[self.pre_slow.value] = select(self.last > 0, slow, 0)
            slow = self._decayed(self._raised(self.slow_traces[-1]), "slow_plus", since_newest)
            on_post |= shifted(self.slow_traces, select(self.stamps[-1] > 1, slow, 0))

        weight = self._fetched(self._widened(), of_row.get(self.pre_slow.value, const(0, I32)))
        states = {WEIGHT: State(type=I32), DELAY.value: State(type=I32)}
        states |= dict.fromkeys(of_row, State("pre", I32, transient=True))
        states |= dict.fromkeys(on_post, State("post", I32, transient=True))
        params = dict.fromkeys(WORDS, Variable(I32))
        on_pre = {WEIGHT: self._narrowed(weight), **of_row}
        return Rule("deferred_stdp", params, states, on_pre=on_pre, on_post=on_post, delivers_last=True)

    def _fetched(self, weight: Expr, pre_slow: Expr) -> Expr:
        """The widened weight after a spike has fetched its row."""
        backprop_delay = (DELAY + self.word["input_lag"]) * self.word["backprop"]
        begin = self.last - backprop_delay  # the target's spikes after this step, and up to `end`, are replayed
        end = self.now - backprop_delay
        if self.standard:
            begin = maximum(begin, 0)
            end = maximum(end, 0)

        latest_stamp = const(0, I32)
        latest_trace = const(0, I32)
        for stamp, trace, slow in zip(self.stamps, self.traces, self.slow_traces, strict=True):
            fired = stamp - 1
            has_arrived = (stamp > 0) & (fired <= end)
            replayed = has_arrived & (fired > begin)
            if self.timing == "nearest_pair":
                replayed &= latest_stamp - 1 <= self.last
            source_trace = self._seen(self.pre_trace, "plus", fired + backprop_delay - self.last)
            weight = select(replayed, self._changed(weight, "plus", source_trace, slow), weight)
            latest_stamp = select(has_arrived, stamp, latest_stamp)
            latest_trace = select(has_arrived, trace, latest_trace)

        elapsed = self.now - (latest_stamp - 1 + backprop_delay)
        has_fired = latest_stamp > 0
        target_trace = select(has_fired & (elapsed >= 0), self._seen(latest_trace, self.target_table, elapsed), 0)
        if self.timing == "vogels_2011":
            changed = self._changed(weight, "plus", target_trace - self.word["alpha"], pre_slow)
        else:
            changed = self._changed(weight, "minus", target_trace, pre_slow)
        return select(has_fired, changed, weight) if self.standard else changed

    def _decayed(self, trace: Expr, table: str, steps: Expr) -> Expr:
        return trace * lookup(self.tables[table], steps >> self.word[TABLE_SHIFT + table]) >> TRACE_BITS

    def _seen(self, trace: Expr, table: str, steps: Expr) -> Expr:
        """What is left of a neuron's spikes, some steps after the latest."""
        return self._decayed(const(TRACE_ONE, I32) if self.timing == "nearest_pair" else trace, table, steps)

    def _raised(self, trace: Expr) -> Expr:
        raised = trace + TRACE_ONE
        return wrapped(raised, TRACE_WIDTH, TRACE) if self.standard else saturated(raised, 0, LARGEST_TRACE, TRACE)

    def _changed(self, weight: Expr, side: str, trace: Expr, slow: Expr) -> Expr:
        """The weight after one potentiation ("plus") or depression."""
        word = self.word
        room = word["w_max"] - weight if side == "plus" else weight - word["w_min"]
        amplitude = word[f"a_{side}"] + times(word[f"growth_{side}"], room)
        step = scaled_by_trace(amplitude, trace)
        if self.timing == "pfister_triplet":
            both = trace * slow >> TRACE_BITS
            step += scaled_by_trace(word[f"triplet_{side}"], both)
        changed = weight + step if side == "plus" else weight - step
        if not self.standard:
            return clip(changed, word["w_min"], word["w_max"])
        clamped = minimum(changed, word["w_max"]) if side == "plus" else maximum(changed, word["w_min"])
        is_multiplicative = (word["growth_plus"] | word["growth_minus"]).ne(0)
        return select(is_multiplicative, changed, clamped)

    def _shift_of(self, weight: Expr) -> Expr:
        sign = self.word["sign"] if self.standard else weight
        return select(sign < 0, self.word["shift_inh"], self.word["shift_exc"])

    def _widened(self) -> Expr:
        stored = var(WEIGHT, I32)
        return (abs(stored) if self.standard else stored) << self._shift_of(stored)

    def _narrowed(self, weight: Expr) -> Expr:
        shift = self._shift_of(weight)
        if self.standard:
            magnitude = weight >> shift
            stored = magnitude & LARGEST_WEIGHT
            return marked(stored, stored.ne(magnitude), WEIGHT, WRAPPED) * self.word["sign"]
        rounding = (self.word["to_nearest"] << shift) >> 1
        magnitude = (abs(weight) + rounding) >> shift
        return select(weight < 0, -magnitude, magnitude)


def scaled_by_trace(value: Expr, trace: Expr) -> Expr:
    """An s16.15 value times a trace."""
    return times(value, trace << (FRACTION_BITS - TRACE_BITS))


def shifted(slots: list[Expr], newest: Expr) -> dict[str, Expr]:
    """A spike of the target moves its history down by one slot."""
    return {slot.value: successor for slot, successor in zip(slots, [*slots[1:], newest], strict=True)}
