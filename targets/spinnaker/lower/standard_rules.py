"""Decides whether one of sPyNNaker's binaries can run the rules onto a population, and at which scale."""

from collections.abc import Callable, Mapping, Sequence

import numpy as np

from axonc.compiler.ir.bounds import Interval, bounds
from axonc.targets.spinnaker.format.catalogue import MULTIPLICATIVE_TIMINGS, REWIRED_TIMINGS
from axonc.targets.spinnaker.lower.timing_rule import TimingRule

_NOISE = 1e-9  # relative: an additive part this small beside the multiplicative one is rounding
_VOGELS_MARGIN = 32  # arriving spikes in a row, with no spike of the target, that a weight must survive
_COARSEST_UNIT = 1.5  # times the finest, in the search for a unit that suits both amplitudes
_TRIED_UNITS = 2000
_COST_OF_COARSENESS = 0.005  # the error of an amplitude that is worth a unit twice as coarse


def side_of(rule: TimingRule) -> int | None:
    """0 if the weights are never negative, 1 if they are never positive, and None if they can change sign."""
    ends = rule.extremes
    if min(ends) >= 0:
        return 0
    return 1 if max(ends) <= 0 else None


def why_not_standard(rules: Sequence[TimingRule]) -> str | None:
    """The reason, worded to follow "because", for which no binary runs these rules together."""
    by_receptor: dict[object, object] = {}
    for rule in rules:
        name = rule.projection.name
        side = side_of(rule)
        if side is None:
            return f"the weights of '{name}' can change sign"
        if rule.is_multiplicative:
            span = max(rule.pair_changes, default=0.0) if rule.modulation else rule.value(rule.high - rule.low)
            if any(abs(rule.value(half.amount)) > _NOISE * span for half in rule.halves):
                return f"'{name}' mixes additive and multiplicative changes"
            if rule.timing not in MULTIPLICATIVE_TIMINGS:
                return f"'{name}' is a multiplicative triplet rule"
        reason = _why_not_modulated(rule, rules) or _why_not_rewired(rule, rules)
        if reason:
            return reason
        if _shared_by_a_core(rule) != _shared_by_a_core(rules[0]):
            return f"'{name}' and '{rules[0].projection.name}' differ in timing, and a core has one"
        own = _shared_by_a_receptor(rule)
        if by_receptor.setdefault((rule.projection.port, side), own) != own:
            return f"'{name}' differs in its bounds or amplitudes from another rule on the same receptor"
    return None


def _why_not_modulated(rule: TimingRule, rules: Sequence[TimingRule]) -> str | None:
    if not rule.modulation:
        return None
    name = rule.projection.name
    if rule.value(rule.modulation.tonic):
        return f"'{name}' turns its tag into weight even without a reward"
    for other in rules:
        if _shared_under_dopamine(other) != _shared_under_dopamine(rule):
            return f"'{name}' and '{other.projection.name}' differ in how they take a reward, and a core has one way"
    return None


def _shared_under_dopamine(rule: TimingRule) -> object:
    modulation = rule.modulation
    if not modulation:
        return None
    values = [rule.value(formula) for formula in (modulation.gain, *modulation.tag_bounds)]
    return values, modulation.tag_decay, modulation.dopamine_decay, rule.projection.port, side_of(rule)


def _why_not_rewired(rule: TimingRule, rules: Sequence[TimingRule]) -> str | None:
    rewiring = rule.rewiring
    if not rewiring:
        return None
    name = rule.projection.name
    for other in rules:
        if other.rewiring and other is not rule:
            return f"'{name}' and '{other.projection.name}' both rewire, and a core would pool their slots"
    if rule.modulation and rewiring.threshold and rewiring.weak_chance != rewiring.strong_chance:
        return f"'{name}' removes weak synapses, and the binary would judge them by their tags"
    if rule.is_multiplicative or rule.timing not in REWIRED_TIMINGS:
        return f"'{name}' rewires, and only additive rules over all pairs have binaries that do"
    return None


def _shared_by_a_core(rule: TimingRule) -> object:
    traces = [(half.decay, half.slow_decay, half.latest_only) for half in rule.halves]
    alpha = rule.value(rule.offset) and rule.value(rule.offset / rule.plus.amount)
    return rule.timing, rule.is_multiplicative, bool(rule.modulation), traces, alpha, rule.projection.dendritic_share


def _shared_by_a_receptor(rule: TimingRule) -> object:
    terms = [term for half in rule.halves for term in (half.amount, half.growth, half.triplet)]
    return [rule.value(formula) for formula in (rule.low, rule.high, *terms)], rule.minus.first_lag


def why_it_would_wrap(rule: TimingRule, learned: Callable[[], Interval | None]) -> str | None:
    """sPyNNaker's Vogels rule has no lower clamp: a weight that falls below zero becomes the largest there is.

    `learned` gives the range of the weights after a calibration run, if one can be made.
    """
    if rule.timing != "vogels_2011" or rule.modulation:
        return None
    floor = min(abs(rule.value(rule.low)), abs(rule.value(rule.high)))
    least = floor + _VOGELS_MARGIN * abs(rule.value(rule.offset))
    initial = bounds(rule.projection.weight)
    if min(map(abs, initial)) > least and min(map(abs, learned() or initial)) > least:
        return None
    return f"weights of '{rule.projection.name}' come near their bound, where sPyNNaker's Vogels rule wraps around"


def unit_for(amplitudes: Mapping[str, float], corrections: Mapping[str, float], finest: float) -> float | None:
    """A unit of weight, `finest` or a little more, in which the amplitudes are nearly whole numbers.

    `corrections` are in units, and are added to the amplitudes of their names before they are rounded.
    """
    sizes = [abs(amplitude) for amplitude in amplitudes.values() if amplitude]
    if not sizes or min(sizes) < finest:
        return None
    coarseness = np.geomspace(1, _COARSEST_UNIT, _TRIED_UNITS)
    cost = _COST_OF_COARSENESS * np.log2(coarseness)
    for name, amplitude in amplitudes.items():
        if amplitude:
            units = amplitude / (finest * coarseness)
            wanted = units + corrections.get(name, 0.0)
            cost += np.abs((np.rint(wanted) - wanted) / units)
    return finest * float(coarseness[cost.argmin()])
