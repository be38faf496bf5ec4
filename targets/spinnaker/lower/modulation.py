"""Chooses the words of a modulated rule.

A binary keeps the tag in 16 unsigned bits, and widens it by the same shift as the weight. That shift is given apart
from the one that the neurons apply to their input. At 16 it puts the tag's top bit in the sign's place, so a tag can be
negative on the unchanged binary. The weight is then signed too, and is kept to a quarter of its range, so that it has
room to overshoot within one fetch.
"""

import math
from typing import NamedTuple

import numpy as np

from axonc.compiler.diagnostics import DoesNotFit
from axonc.compiler.ir.expr import Expr, clip, const, var
from axonc.compiler.ir.types import F64, I32
from axonc.targets.spinnaker.format.deferred_stdp import TAG, TRACE_ONE
from axonc.targets.spinnaker.format.layouts import LARGEST_WEIGHT, WEIGHT_BITS
from axonc.targets.spinnaker.format.s1615 import LARGEST, ONE
from axonc.targets.spinnaker.lower.timing_rule import TimingRule

SIGNED_HEADROOM = 4  # over the greatest weight, if the tag can be negative
_UNSIGNED_SHIFT = 8
_LEAST_PAIRS = 8  # whose changes a tag has room for, if the model gives it no bound
_TAG_HEADROOM = 4  # over the largest tag at the end of a calibration run
_PAIRS_AT_ONCE = 4  # by which one spike may take a tag past its bound, before that is applied
_CONCENTRATIONS = (256, 4096)  # the least and the greatest; a trace holds 128 or 8 such spikes


class TagScale(NamedTuple):
    shift: int  # by which a tag and a weight are widened
    fine: float  # the tag that 1 stands for when widened
    reach: float  # the greatest magnitude of a tag


def _tag_bounds(rule: TimingRule) -> tuple[float, float]:
    assert rule.modulation
    low, high = rule.modulation.tag_bounds
    return rule.value(low), rule.value(high)


def _direction(rule: TimingRule) -> int:
    """The sign with which a tag is stored. A binary applies each bound only in one handler, as if pairs raised it."""
    return -1 if rule.value(rule.plus.amount) < 0 and not rule.is_multiplicative else 1


def has_signed_tag(rule: TimingRule) -> bool:
    least = min(_direction(rule) * bound for bound in _tag_bounds(rule))
    return least < 0 or rule.timing == "vogels_2011"


def tag_scale(rule: TimingRule, amplitude: float, largest_seen: float) -> TagScale:
    """`amplitude` is the greatest that the chip is given, and `largest_seen` the greatest tag of a calibration run."""
    low, high = _tag_bounds(rule)
    step = max(rule.pair_changes, default=0.0)
    reach = max(-low, high)
    if math.isinf(reach):
        stated = [abs(bound) for bound in (low, high) if math.isfinite(bound)]
        reach = max(_LEAST_PAIRS * step, _TAG_HEADROOM * largest_seen, *stated)
    room = max(reach + _PAIRS_AT_ONCE * step, amplitude) or 1.0
    if has_signed_tag(rule):
        return TagScale(WEIGHT_BITS, _direction(rule) * room / (LARGEST >> WEIGHT_BITS << WEIGHT_BITS), reach)
    return TagScale(_UNSIGNED_SHIFT, _direction(rule) * room / (LARGEST_WEIGHT << _UNSIGNED_SHIFT), reach)


def concentration_for(rule: TimingRule) -> int:
    """What the strongest spike of dopamine adds to a trace.

    With little, the trace holds many spikes. But the gain is then large, and a core multiplies a tag by that first.
    """
    modulation = rule.modulation
    assert modulation
    low, high = _tag_bounds(rule)
    large_tag = min(max(-low, high), _LEAST_PAIRS * max(rule.pair_changes, default=0.0))
    change = large_tag * abs(rule.value(modulation.gain)) * modulation.lifetime  # for one reward
    room = SIGNED_HEADROOM / 2 if has_signed_tag(rule) else LARGEST / (LARGEST_WEIGHT << _UNSIGNED_SHIFT)
    for_the_gain = TRACE_ONE * change / (room * max(map(abs, rule.extremes)) or 1.0)
    for_a_steady_reward = TRACE_ONE * (1 - modulation.dopamine_decay)  # a spike in each step then keeps the trace at 1
    return int(np.clip(max(for_the_gain, for_a_steady_reward), *_CONCENTRATIONS))


def tag_formula(scale: TagScale) -> Expr:
    """The model's tag, from the stored one."""
    return (var(TAG, I32) << scale.shift).to(F64) * scale.fine


def modulation_settings(rule: TimingRule, scale: TagScale, unit: float, dopamine_scale: float) -> dict[str, Expr]:
    """Words, as formulas of the written parameters. `unit` is that of the weights, and has their sign."""
    modulation = rule.modulation
    assert modulation
    fine = unit / 2**scale.shift
    limit = (LARGEST_WEIGHT // SIGNED_HEADROOM if has_signed_tag(rule) else LARGEST_WEIGHT) << scale.shift
    weight_bounds = (rule.low, rule.high) if unit > 0 else (rule.high, rule.low)
    tag_bounds = modulation.tag_bounds[::-1] if scale.fine < 0 else modulation.tag_bounds
    formulas = {}
    for name, bound in zip(("weight_min", "weight_max"), weight_bounds, strict=True):
        formulas[name] = clip(bound / fine, 0.0, limit)
    for name, side, bound in zip(("w_min", "w_max"), ("minus", "plus"), tag_bounds, strict=True):
        formulas[name] = clip(bound, -scale.reach, scale.reach) / scale.fine
        formulas[f"open_{side}"] = const(float(math.isinf(rule.value(bound))))
    per_tag = -ONE * scale.fine / fine
    formulas["gain"] = modulation.gain * (per_tag * modulation.lifetime * TRACE_ONE / dopamine_scale)
    formulas["tonic_gain"] = modulation.tonic * (per_tag / (1 - modulation.tag_decay))
    if max(abs(rule.value(formulas[name])) for name in ("gain", "tonic_gain")) > LARGEST:
        raise DoesNotFit(
            f"the rule of '{rule.projection.name}' does not fit on spinnaker",
            rule.projection.span,
            notes=["one reward would change a weight by thousands of times its range, which overflows s16.15"],
            help="lower the rule's rate",
        )
    return formulas


def fading_table(decay: float, longest: int) -> tuple[tuple[int, ...], int]:
    """The table of a tag or of dopamine, and its shift. An entry that several steps share is that of their middle."""
    rate = -math.log(max(decay, 1 / (2 * TRACE_ONE)))
    length = math.log(2 * TRACE_ONE) / rate
    shift = max(0, math.ceil(math.log2(length / longest)))
    steps = (np.arange(2 * math.ceil(length / 2**shift / 2)) << shift) + (2**shift - 1) / 2
    steps[0] = 0  # so that nothing happens in no time
    return tuple(np.rint(TRACE_ONE * np.exp(-rate * steps)).astype(int).tolist()), shift
