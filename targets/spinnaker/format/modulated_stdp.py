"""STDP under dopamine, as sPyNNaker's binaries run it (Izhikevich 2007; Mikaitis et al. 2018).

Pairs of spikes change a *tag*, which fades. The weight gains the product of the tag and the dopamine at its target.
A target's history holds the spikes of dopamine among its own. When a row is fetched, the product is integrated from
each of those events to the next.

A packet of dopamine fetches a row that adds to the history of each neuron in it. The IR has one reward neuron for each
target, so a lowered network puts a *modulator* population between. It takes no core.
"""

from dataclasses import replace

import numpy as np

from axonc.compiler.ir.expr import Expr, const, lookup, maximum, minimum, select, var
from axonc.compiler.ir.limits import WRAPPED, marked, wrapped
from axonc.compiler.ir.model import DEFAULT_PORT, STEP, Model, Port, Variable
from axonc.compiler.ir.network import Neurons, Population, Projection
from axonc.compiler.ir.rule import DELAY, VALUE, WEIGHT, Rule, State
from axonc.compiler.ir.types import F64, I32, I64, Array
from axonc.targets.spinnaker.format.deferred_stdp import (
    DOPAMINE,
    TABLE_SHIFT,
    TAG,
    TRACE_BITS,
    TRACE_ONE,
    TRACE_WIDTH,
    RuleBuilder,
    Tables,
    scaled_by_trace,
    shifted,
)
from axonc.targets.spinnaker.format.layouts import LARGEST_WEIGHT
from axonc.targets.spinnaker.format.s1615 import times

# The words of a plain rule describe the tag. These come beside them.
MODULATION_WORDS = (
    *("weight_sign", "weight_min", "weight_max"),  # the bounds are magnitudes, widened
    "gain",  # in s16.15: the weight that a tag gains under dopamine of 1, by the time both have faded; negated
    "tonic_gain",  # likewise, of the dopamine that is always there. Only a generated rule has any
    *("open_plus", "open_minus"),  # whether the tag's upper or lower bound is only the chip's, and not the model's
    *(TABLE_SHIFT + TAG, TABLE_SHIFT + DOPAMINE),
)
# A modulator's weight is a concentration, shifted up by this, plus 1. So their sum also counts the spikes.
_COUNT_BITS = 20
_PORT = Port(F64)
_SUM = var("sum")
MODULATOR = Model(
    "$modulator",
    states={_SUM.value: Variable(F64)},
    ports={DEFAULT_PORT: _PORT},
    step={_SUM.value: _PORT.channels(DEFAULT_PORT)[0]},
    spike=_SUM.ne(0),
    payload=_SUM,
)


def modulator(name: str, shape: tuple[int, ...]) -> Population:
    return Population(name, shape, MODULATOR, {_SUM.value: np.zeros(())})


def rewarded_by(modulator: Population, projection: Projection) -> Projection:
    """Each target of a modulated projection is rewarded by the modulator's neuron of its own number."""
    assert projection.plasticity
    reward = Neurons(modulator.name, projection.post.indices)
    return replace(projection, plasticity=replace(projection.plasticity, reward=reward))


def modulator_weight(concentration: Expr) -> Expr:
    """A concentration is a whole number, in the units of a trace. It is negative for a punishment."""
    return concentration.to(F64) * 2.0**_COUNT_BITS + 1


def concentrations(modulator_weights: Array) -> Array:
    return modulator_weights.astype(np.int64) >> _COUNT_BITS


class ModulatedRuleBuilder(RuleBuilder):
    """A generated rule has the binary's arithmetic too, but can round to nearest, and can have tonic dopamine."""

    def __init__(self, timing: str, tables: Tables) -> None:
        super().__init__(timing, True, tables)
        self.word |= {name: var(name, I32) for name in MODULATION_WORDS}
        self.shift = self.word["shift_exc"]
        self.dopamine = [var(f"post_dopamine{slot}", I32) for slot in range(len(self.stamps))]
        self.markers = var("post_markers", I32)  # a bit for each slot of the history: whether it is of dopamine

    def rule(self) -> Rule:
        pre_trace = self._raised(self._decayed(self.pre_trace, "plus", self.now - self.last))
        of_row = {self.last.value: self.now, self.pre_trace.value: pre_trace}
        stored_tag = var(TAG, I32)
        weight, tag = self._integrated(abs(var(WEIGHT, I32)) << self.shift, stored_tag << self.shift)
        weight = minimum(maximum(weight, self.word["weight_min"]), self.word["weight_max"])
        narrow_tag = self._rounded(tag)
        kept_tag = narrow_tag & LARGEST_WEIGHT
        on_pre = {
            WEIGHT: self._rounded(weight) * self.word["weight_sign"],
            TAG: marked(kept_tag, (kept_tag << self.shift).ne(narrow_tag << self.shift), TAG, WRAPPED),
            **of_row,
        }
        on_post = self._after_spike()
        states = dict.fromkeys((WEIGHT, TAG, DELAY.value), State(type=I32))
        states |= dict.fromkeys(of_row, State("pre", I32, transient=True))
        states |= dict.fromkeys(on_post, State("post", I32, transient=True))
        return Rule(
            "modulated_stdp",
            dict.fromkeys(self.word, Variable(I32)),
            states,
            on_pre=on_pre,
            on_post=on_post,
            on_reward=self._after_dopamine(),
            delivers_last=True,
        )

    def _rounded(self, widened: Expr) -> Expr:
        return (widened + ((self.word["to_nearest"] << self.shift) >> 1)) >> self.shift

    def _newest_traces(self) -> tuple[Expr, Expr]:
        """The target's own trace and its dopamine, as they are now."""
        steps = STEP + 1 - self.stamps[-1]
        own = self._decayed(self.traces[-1], self.target_table, steps)
        return own, self._decayed(self.dopamine[-1], DOPAMINE, steps)

    def _after_spike(self) -> dict[str, Expr]:
        own, dopamine = self._newest_traces()
        history = shifted(self.stamps, STEP + 1) | shifted(self.traces, self._raised(own))
        return history | shifted(self.dopamine, dopamine) | {self.markers.value: self.markers >> 1}

    def _after_dopamine(self) -> dict[str, Expr]:
        """Each spike of the step takes a slot. No time lies between them, so only the last one's values are read."""
        slots = len(self.stamps)
        sent = VALUE.to(I64)
        count = minimum(sent & ((1 << _COUNT_BITS) - 1), slots).to(I32)
        own, dopamine = self._newest_traces()
        if self.tables[self.target_table].array[0] != TRACE_ONE:  # such a table shrinks a trace even in no time
            for earlier in range(1, slots):
                own = select(count > earlier, self._decayed(own, self.target_table, const(0, I32)), own)
        dopamine = wrapped(dopamine + (sent >> _COUNT_BITS).to(I32), TRACE_WIDTH, DOPAMINE)
        all_slots = (1 << slots) - 1
        markers = (self.markers | (all_slots << slots)) >> count & all_slots
        history = _shifted_by(count, self.stamps, STEP + 1) | _shifted_by(count, self.traces, own)
        return history | _shifted_by(count, self.dopamine, dopamine) | {self.markers.value: markers}

    def _integrated(self, weight: Expr, tag: Expr) -> tuple[Expr, Expr]:
        """The widened weight and tag after a spike has fetched their row."""
        since = self.last  # the step up to which they are known
        dopamine = const(0, I32)  # at that step
        for slot, stamp in enumerate(self.stamps):
            happened = stamp - 1
            is_replayed = happened > self.last
            steps = happened - since
            weight = self._gained(weight, select(is_replayed, tag, 0), dopamine, steps)
            tag = select(is_replayed, self._faded(tag, steps), tag)
            potentiates = is_replayed & (self.markers & (1 << slot)).eq(0)
            source_trace = select(potentiates, self._decayed(self.pre_trace, "plus", happened - self.last), 0)
            tag = select(potentiates, self._changed_tag(tag, "plus", source_trace), tag)
            before_the_window = self._decayed(self.dopamine[slot], DOPAMINE, self.last - happened)
            dopamine = select(is_replayed, self.dopamine[slot], before_the_window)
            since = maximum(since, happened)

        steps = self.now - since
        weight = self._gained(weight, tag, dopamine, steps)
        target_trace = self._decayed(self.traces[-1], self.target_table, self.now - (self.stamps[-1] - 1))
        if self.timing == "vogels_2011":
            changed = self._changed_tag(self._faded(tag, steps), "plus", target_trace - self.word["alpha"])
        else:
            changed = self._changed_tag(self._faded(tag, steps), "minus", target_trace)
        return weight, select(self.stamps[-1] > 0, changed, tag)

    def _left_of(self, trace: str, steps: Expr) -> Expr:
        return lookup(self.tables[trace], steps >> self.word[TABLE_SHIFT + trace])

    def _faded(self, tag: Expr, steps: Expr) -> Expr:
        return scaled_by_trace(tag, self._left_of(TAG, steps))

    def _gained(self, weight: Expr, tag: Expr, dopamine: Expr, steps: Expr) -> Expr:
        """The weight some steps later, if the tag and the dopamine only fade meanwhile."""
        tag_left = self._left_of(TAG, steps)
        both_left = tag_left * self._left_of(DOPAMINE, steps) >> TRACE_BITS
        in_all = scaled_by_trace(times(select(dopamine.ne(0), tag, 0), self.word["gain"]), dopamine)
        phasic = scaled_by_trace(in_all, both_left - TRACE_ONE)
        tonic = scaled_by_trace(times(tag, self.word["tonic_gain"]), tag_left - TRACE_ONE)
        total = weight.to(I64) + phasic.to(I64) + tonic.to(I64)
        kept = total.to(I32)
        return marked(kept, kept.to(I64).ne(total), WEIGHT, WRAPPED)

    def _changed_tag(self, tag: Expr, side: str, trace: Expr) -> Expr:
        changed = self._changed(tag, side, trace, const(0, I32))
        bound = self.word["w_max" if side == "plus" else "w_min"]
        return marked(changed, changed.eq(bound) & self.word[f"open_{side}"].ne(0), TAG)


def _shifted_by(count: Expr, slots: list[Expr], newest: Expr) -> dict[str, Expr]:
    """Moves a history down by `count` slots, one bit of that number at a time."""
    values = slots
    for bit in range(len(slots).bit_length()):
        distance = 1 << bit
        moved = [*values[distance:], *[newest] * distance]
        values = [select((count & distance).ne(0), new, old) for new, old in zip(moved, values, strict=True)]
    return {slot.value: value for slot, value in zip(slots, values, strict=True)}
