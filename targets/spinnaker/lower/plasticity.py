"""Lowers a timing rule to plastic rows.

While scales are chosen, a plastic projection is stood in for by static ones at its extreme weights. What those are
rounded to then tells the unit of its rows, whichever way the target population was lowered.

A row learns when the packet reaches it, and its own delay then only holds back the delivery. A rule as written sees a
spike when it arrives, so the packet waits out the delay in a delay extension.
"""

import math
from collections.abc import Mapping
from dataclasses import dataclass, field, replace

import numpy as np

from axonc.compiler.analysis.sampling import sample_without_drawing
from axonc.compiler.diagnostics import DoesNotFit
from axonc.compiler.ir.bounds import bounds
from axonc.compiler.ir.drawing import extremes
from axonc.compiler.ir.expr import Expr, clip, const, rint, select, var
from axonc.compiler.ir.network import Projection
from axonc.compiler.ir.rule import SOURCE, WEIGHT
from axonc.compiler.ir.types import F64, I32
from axonc.compiler.lowered import Change, View
from axonc.targets.spinnaker.format.catalogue import TIMINGS
from axonc.targets.spinnaker.format.deferred_stdp import (
    DOPAMINE,
    HISTORY,
    LARGEST_TRACE,
    TABLE_SHIFT,
    TAG,
    TRACE_ONE,
    TRACES,
    WORDS,
    RowRule,
)
from axonc.targets.spinnaker.format.layouts import LARGEST_WEIGHT
from axonc.targets.spinnaker.format.rewiring import FORMATION, VACANT
from axonc.targets.spinnaker.format.rewiring_region import pace_of
from axonc.targets.spinnaker.format.row_plasticity import plasticity
from axonc.targets.spinnaker.format.s1615 import ONE
from axonc.targets.spinnaker.hardware import Profile
from axonc.targets.spinnaker.lower.modulation import (
    SIGNED_HEADROOM,
    fading_table,
    has_signed_tag,
    modulation_settings,
    tag_formula,
    tag_scale,
)
from axonc.targets.spinnaker.lower.rewiring import rewiring_words
from axonc.targets.spinnaker.lower.rewiring_rule import Rewiring
from axonc.targets.spinnaker.lower.timing_rule import Half, TimingRule

_LONGEST_TABLE = 2048  # entries; a slower trace gets one for every 2, 4, ... steps
_SHIFT_TOLERANCE = 1e-6  # for the rounding in a ratio that should be a power of two
_WIDENING = 12  # bits that a generated rule adds to a weight while updating it
_OVERSHOOT = 16  # changes by which a standard rule may pass the upper bound, if a depression can raise the weight
# To count only the latest spike, a table is made this much smaller and the amplitude as much larger. What a trace
# carries from spike to spike goes through the table too, and all but vanishes.
_FORGETTING = 32
_PENDING_PAIRS = 4  # about as many as a busy synapse has yet to take in, when a run ends
_HISTORIES = (HISTORY, 2 * HISTORY, 3 * HISTORY)
_MOST_FORGOTTEN = 0.01
_STEADY_TRACE = 0.1  # spikes within one time constant
_TRACE_SIGMAS = 4  # by which a trace is taken to exceed its mean


@dataclass(frozen=True)
class Receiver:
    """The target of a plastic projection, as lowered."""

    size: int  # of its population
    port: str
    units: Mapping[int, float]  # by side: the weight that 1 in a row stands for
    shift: int | None  # that of the receptor, if one of sPyNNaker's binaries runs the rule
    input_lag: int
    rates: tuple[float, float]  # the spikes a step of a source and of a target, in a calibration run
    dopamine_scale: float = 1.0  # the units of a trace in a reward of 1
    largest_tag: float = 0.0  # of the rules onto it, at the end of that run


def stand_ins(rule: TimingRule, whole: bool) -> dict[int, Projection]:
    """By side: 0 for positive weights, and 1 for negative ones. `whole` says that the port takes integers."""
    projection = rule.projection
    ends = rule.extremes
    if not math.isfinite(max(ends) - min(ends)):
        raise DoesNotFit(
            f"the weights of '{projection.name}' have no finite bounds",
            projection.span,
            notes=["a plastic row has 16 bits for a weight"],
            help="give the rule a finite w_min and w_max",
        )
    farthest: dict[int, float] = {}
    if max(ends) > 0:
        farthest[0] = max(ends) + _overshoot(rule, 1)
    if min(ends) < 0:
        farthest[1] = min(ends) - _overshoot(rule, -1)
    found = {}
    for side, end in (farthest or {0: 1.0}).items():
        bound = "lower" if side else "upper"
        weight = const(math.copysign(math.ceil(abs(end)), end), I32) if whole else const(end)
        name = f"{projection.name} (at its {bound} bound)"
        found[side] = replace(projection, name=name, weight=weight, plasticity=None, recorded=(WEIGHT,))
    return found


def _overshoot(rule: TimingRule, sign: int) -> float:
    """A standard rule clamps a weight's magnitude from above only when the target has fired."""
    if rule.modulation:
        return (SIGNED_HEADROOM - 1) * max(map(abs, rule.extremes)) * has_signed_tag(rule)
    if rule.timing == "vogels_2011":
        return 0.0
    return _OVERSHOOT * max(0.0, -sign * rule.value(rule.minus.amount + rule.minus.triplet))


def amplitudes(rule: TimingRule) -> dict[str, Expr]:
    """The changes for one pair that the chip is given, by their words, as weights."""
    found = {}
    for side, half in zip(("plus", "minus"), rule.halves, strict=True):
        found[f"a_{side}"] = half.amount * _correction(rule, half)
        found[f"triplet_{side}"] = half.triplet * _correction(rule, half)
    return found


def drift_correction(rule: TimingRule, shift: int, rates: tuple[float, float]) -> float:
    """The units of weight to add to the depression of a standard pair rule, so that truncation makes no drift.

    Each product loses half of its last place on average, and so does the weight when it is narrowed. That is only
    made up for where both neurons fire steadily: it would distort the window of pairs that come alone.
    """
    source, target = (rate / (1 - half.decay) for rate, half in zip(rates, rule.halves, strict=True))  # mean traces
    is_plain = rule.timing == "pair" and not any(half.latest_only for half in rule.halves)
    if not is_plain or rule.is_multiplicative or rule.modulation or min(source, target) < _STEADY_TRACE:
        return 0.0
    # The chance that a trace is not 0, and so changes the weight at all.
    potentiates, depresses = (-math.expm1(-mean * math.log(TRACE_ONE)) for mean in (source, target))
    last_place = 2.0**-shift
    narrowing = -(1 - last_place) * depresses
    products = last_place * (depresses - potentiates * rates[1] / rates[0])
    return (narrowing + products) / 2 / target


def _correction(rule: TimingRule, half: Half) -> float:
    """The chip's nearest pairs are a step apart for potentiation, and simultaneous for depression."""
    if rule.timing == "vogels_2011":  # it has one amplitude, and the window's area is the same
        return 1.0
    chip_lag = int(half is rule.plus)
    return half.decay ** (half.first_lag - chip_lag) * _forgetting(rule, half)


def _forgetting(rule: TimingRule, half: Half) -> int:
    return _FORGETTING if half.latest_only and rule.timing == "pair" else 1


@dataclass
class _Words:
    """What a rule gives a core."""

    fixed: dict[str, int]
    settings: dict[str, Expr] = field(default_factory=dict)  # more words, as formulas of the written parameters
    tables: dict[str, tuple[int, ...]] = field(default_factory=dict)
    readings: dict[str, Expr] = field(default_factory=dict)  # of the model's other variables, from the stored ones


def lower_rule(
    rule: TimingRule, onto: Receiver, profile: Profile, backprop: bool
) -> tuple[Projection, View, list[Change]]:
    """The projection with its deferred rule, how to read its weights, and what that changes."""
    written = rule.projection
    assert written.plasticity
    # A binary confuses dopamine with its neurons' spikes if it sees them late, and rewiring needs the axon's delay.
    backprop = (backprop or written.dendritic_share == 1) and not rule.modulation and not rule.rewiring
    coarsest = max(onto.units.values())
    units = [onto.units.get(side, coarsest) for side in (0, 1)]
    signed_unit = -coarsest if 1 in onto.units else coarsest  # for weights that keep their sign
    own = _modulated_words(rule, onto, signed_unit) if rule.modulation else _timing_words(rule, onto, units)
    settings = {name: rint(formula).to(I32) for name, formula in own.settings.items()}
    words = own.fixed | {name: int(rule.value(formula)) for name, formula in settings.items()}
    tables = {}
    for trace in TRACES[rule.timing]:
        tables[trace], words[TABLE_SHIFT + trace] = _decay_table(rule, trace)
    tables |= own.tables
    if rule.rewiring:
        more, tables[FORMATION] = rewiring_words(rule, signed_unit, onto.size)
        words |= more
        own.readings[SOURCE.value] = SOURCE
    axon = _Axon.of(written, profile, dendritic=backprop)
    words |= {
        "timing": TIMINGS.index(rule.timing),
        "backprop": int(backprop),
        "input_lag": onto.input_lag,
        "stage_steps": axon.stage_steps,
    }
    row_rule = RowRule(dict.fromkeys(WORDS, 0) | words, tables)
    deferred = plasticity(row_rule, written.delay)

    def unit_of(weight: Expr) -> Expr:
        return select(weight < 0, const(units[1]), units[0])

    initial = written.weight.to(F64)
    weight = rint(initial / unit_of(initial)).to(I32)
    first_source = written.plasticity.initial.get(SOURCE.value)
    if first_source is not None:
        is_formed = (first_source >= 0) & (first_source < len(written.pre))
        weight = select(is_formed, weight, 0)
        sources = {SOURCE.value: select(is_formed, first_source, VACANT)}
        deferred = replace(deferred, initial={**deferred.initial, **sources})
    lowered = replace(written, weight=weight, port=onto.port, plasticity=deferred)
    stored = var(WEIGHT, I32)
    view = View(synapses={WEIGHT: stored.to(F64) * unit_of(stored), **own.readings}, settings=settings)
    return lowered, view, _changes(rule, row_rule, onto, axon, backprop)


def _timing_words(rule: TimingRule, onto: Receiver, units: list[float]) -> _Words:
    """`units` are those of the positive and of the negative weights."""
    coarsest = max(units)
    if onto.shift is None:
        words = {"sign": 0, "to_nearest": 1, "more_history": _history_for(onto.rates) - HISTORY}
        fine = min(coarsest / 2**_WIDENING, *units)  # what 1 stands for in a widened weight
        settings = _signed_settings(rule, onto, fine)
    else:
        words = {"sign": -1 if 1 in onto.units else 1}
        fine = coarsest / 2**onto.shift
        settings = _standard_settings(rule, fine * words["sign"], onto.shift, onto.rates)
    words["shift_exc"], words["shift_inh"] = (_widening_shift(rule.projection, unit / fine) for unit in units)
    return _Words(words, settings)


def _history_for(rates: tuple[float, float]) -> int:
    """The spikes that a generated rule remembers. Those that it forgets first would have potentiated most."""
    return next((slots for slots in _HISTORIES if _forgotten_share(rates, slots) <= _MOST_FORGOTTEN), _HISTORIES[-1])


def _forgotten_share(rates: tuple[float, float], slots: int) -> float:
    """The share of a source's intervals in which its target fires more often than a history holds."""
    source, target = rates
    return (target / (source + target)) ** (slots + 1) if source else 0.0


def _modulated_words(rule: TimingRule, onto: Receiver, unit: float) -> _Words:
    """`unit` is that of the weights, and has their sign."""
    modulation = rule.modulation
    assert modulation
    amplitude = max(abs(rule.value(formula)) for formula in amplitudes(rule).values())
    scale = tag_scale(rule, amplitude, onto.largest_tag)
    sign = -1 if unit < 0 else 1
    is_standard = onto.shift is not None
    words = {"sign": sign * is_standard, "weight_sign": sign, "to_nearest": int(not is_standard)}
    words["shift_exc"] = words["shift_inh"] = scale.shift
    settings = _change_settings(rule, scale.fine) | modulation_settings(rule, scale, unit, onto.dopamine_scale)
    if rule.is_multiplicative and is_standard:
        del settings["a_plus"], settings["a_minus"]
    tables = {}
    for trace, decay in ((TAG, modulation.tag_decay), (DOPAMINE, modulation.dopamine_decay)):
        tables[trace], words[TABLE_SHIFT + trace] = fading_table(decay, _LONGEST_TABLE)
    return _Words(words, settings, tables, {modulation.tag: tag_formula(scale)})


@dataclass(frozen=True)
class _Axon:
    """How much of a plastic delay passes in a delay extension."""

    stage_steps: int  # 0 if none of it does
    longest: int  # the longest delay
    left_over: int  # the most steps by which a row still sees a spike too early

    @staticmethod
    def of(projection: Projection, profile: Profile, dendritic: bool) -> "_Axon":
        longest = bounds(projection.delay)[1]
        if longest > profile.longest_wait:
            longest = extremes(projection, projection.delay)[1]
        wait = max(int(longest), 1) - 1
        if dendritic or not 0 < wait <= profile.longest_wait:
            return _Axon(0, wait + 1, wait)
        waits = sample_without_drawing(projection, projection.delay).astype(np.int64) - 1
        common = int(np.gcd.reduce(waits, initial=0)) or wait
        if wait // common <= profile.axon_stages:
            return _Axon(common, wait + 1, 0)
        steps = -(-wait // profile.axon_stages)
        return _Axon(steps, wait + 1, steps - 1)


def _widening_shift(written: Projection, ratio: float) -> int:
    """The left shift that multiplies a stored weight by this ratio."""
    shift = math.log2(ratio)
    if shift < -_SHIFT_TOLERANCE or abs(shift - round(shift)) > _SHIFT_TOLERANCE:
        raise DoesNotFit(
            f"the weights of '{written.name}' can change sign, and its target scales the two signs too differently",
            written.span,
            help="keep w_min and w_max on one side of zero, or try -O kernel=generated",
        )
    return round(shift)


def _signed_settings(rule: TimingRule, onto: Receiver, fine: float) -> dict[str, Expr]:
    """The words of a generated rule, as formulas of the written parameters. 1 stands for a weight of `fine`."""
    limit = LARGEST_WEIGHT * max(onto.units.values()) / fine
    lowest = -limit * (1 in onto.units)  # 0 unless weights can be negative
    highest = limit * (0 in onto.units)  # 0 unless they can be positive
    formulas = {"w_min": clip(rule.low / fine, lowest, highest), "w_max": clip(rule.high / fine, lowest, highest)}
    return formulas | _change_settings(rule, fine)


def _standard_settings(rule: TimingRule, fine: float, shift: int, rates: tuple[float, float]) -> dict[str, Expr]:
    """The same for a standard rule, in which 1 is a magnitude. So `fine` is negative if the weights are."""
    limit = LARGEST_WEIGHT << shift
    # An additive rule clamps to the bounds. A multiplicative one heads for them, each in the written direction.
    low, high = (rule.low, rule.high) if fine > 0 or rule.is_multiplicative else (rule.high, rule.low)
    formulas = {"w_min": clip(low / fine, 0.0, limit), "w_max": clip(high / fine, 0.0, limit)}
    formulas |= _change_settings(rule, fine)
    if rule.is_multiplicative:
        del formulas["a_plus"], formulas["a_minus"]
    else:
        formulas["a_minus"] += drift_correction(rule, shift, rates) * 2**shift
    if rule.timing == "vogels_2011":  # each fetch truncates by half a unit, on average, which this gives back
        formulas["alpha"] -= TRACE_ONE * 2**shift / 2 / formulas["a_plus"]
    return formulas


def _change_settings(rule: TimingRule, fine: float) -> dict[str, Expr]:
    formulas = {name: amplitude / fine for name, amplitude in amplitudes(rule).items()}
    for side, half in zip(("plus", "minus"), rule.halves, strict=True):
        formulas[f"growth_{side}"] = half.growth * (_correction(rule, half) * ONE)
    if rule.timing == "vogels_2011":
        formulas["alpha"] = -rule.offset / rule.plus.amount * TRACE_ONE
    return formulas


def _decay_table(rule: TimingRule, trace: str) -> tuple[tuple[int, ...], int]:
    """The table, and how far to shift a number of steps to index it."""
    half = rule.plus if trace.endswith("plus") else rule.minus
    rate = -math.log(half.slow_decay if trace.startswith("slow") else half.decay)
    length = math.log(TRACE_ONE) / rate
    shift = max(0, math.ceil(math.log2(length / _LONGEST_TABLE)))
    steps = np.arange(2 * math.ceil(length / 2**shift / 2)) << shift
    exact = TRACE_ONE * np.exp(-rate * steps)
    forgetting = _forgetting(rule, half)
    entries = np.floor(exact) if forgetting == 1 else np.rint(exact / forgetting)
    return tuple(entries.astype(int).tolist()), shift


def _changes(rule: TimingRule, row_rule: RowRule, onto: Receiver, axon: _Axon, backprop: bool) -> list[Change]:
    written = rule.projection
    notes = []
    moved = axon.left_over + backprop * (axon.longest + onto.input_lag)
    if written.dendritic_share == 1:  # as written, but for the step by which a row's delay may be longer
        if not onto.input_lag:
            notes.append(("the rule sees its target's spikes a step early", 1 / axon.longest))
    elif moved:
        part = "the delay is dendritic, not axonal: the rule sees a spike when it is sent"
        if axon.stage_steps:
            part = f"the axon's delay comes in stages of {axon.stage_steps} steps, and the rest is dendritic"
        if backprop:
            part += ", and the target's spike a delay late"
        notes.append((f"{part}, which moves the window by up to {moved} steps", min(1.0, moved / axon.longest)))

    if rule.learns:
        notes += _learning_notes(rule, onto, row_rule.history)
    if rule.rewiring:
        notes += _rewiring_notes(rule.rewiring, row_rule)
    return [Change(written.name, message, error, written.span) for message, error in notes]


def _rewiring_notes(rewiring: Rewiring, row_rule: RowRule) -> list[tuple[str, float]]:
    notes = []
    if rewiring.moves:
        message = "a synapse does not move at the end of a period: it goes at a random time, and another soon forms"
        notes.append((message, 1.0))
    if row_rule.is_standard:
        message = "its rewiring becomes sPyNNaker's; a core draws with its own generator, and in any step"
        attempts = pace_of(row_rule).attempts
        if attempts > 1:
            message += (
                f". It makes {attempts:,} attempts a step, and two on one row can undo a change, so the number of "
                "synapses drifts on the firmware once each slot has changed many times"
            )
        notes.append((message, 0.0))
    return notes


def _learning_notes(rule: TimingRule, onto: Receiver, history: int) -> list[tuple[str, float]]:
    is_standard = onto.shift is not None
    share = max(onto.units.values()) / rule.smallest_step
    drifts = is_standard if rule.modulation else bool(onto.shift) and rule.timing != "vogels_2011"
    rounding = f"a weight is rounded after each update, to steps of {100 * share:.2g}% of one pair's change"
    if onto.shift is not None and drift_correction(rule, onto.shift, onto.rates):
        rounding += "; the depression makes up for the drift that this gives at the calibration's rates"
    elif drifts:
        rounding += ", and toward zero, so weights drift down (-O kernel=generated rounds to nearest)"
    span = rule.value(rule.high - rule.low)
    pending = min(1.0, _PENDING_PAIRS * max(rule.steps, default=0.0) / span) if span else 0.0
    remembered = f"{HISTORY - 1} spikes and rewards" if rule.modulation else f"{history - is_standard} spikes"
    deferral = (
        f"a weight changes only when its source spikes, from the target's last {remembered}, "
        "and the new weight is delivered; potentiation still pending at the end is not recorded"
    )
    notes = [(rounding, share), (deferral, max(pending, _forgotten_share(onto.rates, history - is_standard)))]
    if is_standard:
        notes.append(
            (f"its rule becomes sPyNNaker's {rule.timing}" + " with neuromodulation" * bool(rule.modulation), 0.0)
        )
    if any(_forgetting(rule, half) > 1 for half in rule.halves):
        notes.append((f"earlier spikes still count 1/{_FORGETTING} as much as the latest", 1 / _FORGETTING))
    if rule.timing == "nearest_pair":
        notes.append(("a row that has seen no spike yet acts as if one had come in step 0", 0.0))
    if not rule.minus.first_lag:
        notes.append(("a pair in one step only potentiates, and depression starts a step later", 1 - rule.minus.decay))
    return notes


def overflowing_traces(rule: TimingRule, source_rate: float, target_rate: float) -> list[Change]:
    """A change if, at these spikes a step of the busiest neurons, a trace may pass what its 16 bits hold."""
    traces = [(source_rate, rule.plus.decay, rule.plus), (target_rate, rule.minus.decay, rule.minus)]
    traces += [(target_rate, rule.plus.slow_decay, rule.plus), (source_rate, rule.minus.slow_decay, rule.minus)]
    mean = max((rate / (1 - decay) for rate, decay, half in traces if not half.latest_only), default=0.0)
    most = LARGEST_TRACE / TRACE_ONE
    if 1 + mean + _TRACE_SIGMAS * math.sqrt(mean / 2) < most:
        return []
    message = f"the largest trace averages {mean:.3g} spikes, and overflows at {most:.0f}: shorten its time constant"
    return [Change(rule.projection.name, message, 1.0, rule.projection.span)]
