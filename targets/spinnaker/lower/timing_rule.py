"""Recognises the rules that a row's fetch can replay, whatever their variables are called.

    when the target fires:  weight += x (amount + growth (high - weight) + triplet slow_y)
    when a spike arrives:   weight -= y (amount + growth (weight - low) + triplet slow_x), and weight += offset

x and y are decaying traces of the two neurons' spikes. Without growth the rule is additive, and without amount it is
multiplicative. A triplet rule has slow traces, of the earlier spikes of the neuron that fires. Vogels' rule has an
offset. In a nearest-pair rule a spike sets its trace to 1. Terms are kept as formulas of the rule's parameters, so
that a closed loop can change them.

Under a reward, such a rule may change a tag in place of the weight (`modulated_rule.py`). A rule may also rewire
(`rewiring_rule.py`), with or without any of this.
"""

import math
from dataclasses import dataclass, replace
from functools import partial
from typing import NoReturn

import numpy as np

from axonc.compiler.analysis.terms import RuleReader, delivers_its_weight, for_plain_spike
from axonc.compiler.diagnostics import DoesNotFit
from axonc.compiler.ir.algebra import Monomial
from axonc.compiler.ir.bounds import bounds
from axonc.compiler.ir.drawing import extremes
from axonc.compiler.ir.expr import Expr, const
from axonc.compiler.ir.network import Network, Plasticity, Projection
from axonc.compiler.ir.rule import WEIGHT, Event, Trace
from axonc.targets.spinnaker.format.catalogue import FIXED, MODULATED_TIMINGS
from axonc.targets.spinnaker.hardware import Profile
from axonc.targets.spinnaker.lower.modulated_rule import Modulation, Refuse, split_modulation
from axonc.targets.spinnaker.lower.rewiring_rule import Rewiring, split_rewiring

_OTHER: dict[Event, Event] = {"pre": "post", "post": "pre"}
_UNUSED_DECAY = 0.5  # for a side that has no trace, where any valid decay will do
_ZERO = const(0)
_FEWEST_STEPS = 64  # over the range of a modulated weight, however much one reward changes it


@dataclass(frozen=True)
class Half:
    """One side of the learning window."""

    amount: Expr  # the additive part of one pair's change
    growth: Expr  # the part in proportion to the weight's distance from its bound
    triplet: Expr  # the part in proportion to the slow trace
    decay: float  # of its trace in one step
    slow_decay: float  # of the slow trace
    first_lag: int  # the steps between the two spikes of the nearest pair that counts
    latest_only: bool  # whether a spike sets the trace to 1, where it would add to it


@dataclass(frozen=True)
class TimingRule:
    projection: Projection
    dt: float
    timing: str  # one of the catalogue's
    plus: Half  # potentiation
    minus: Half  # depression
    offset: Expr  # what every arriving spike adds
    low: Expr  # the weight's lower bound
    high: Expr  # its upper bound
    modulation: Modulation | None = None  # the halves and the offset are then the tag's
    rewiring: Rewiring | None = None

    def value(self, formula: Expr) -> float:
        assert self.projection.plasticity
        return self.projection.plasticity.evaluate(formula, self.dt)

    @property
    def learns(self) -> bool:
        return self.timing != FIXED

    @property
    def extremes(self) -> tuple[float, ...]:
        """Weights among which are the least and the greatest that a synapse can have."""
        new = [self.rewiring.new_weight] if self.rewiring else []
        return self.value(self.low), self.value(self.high), *bounds(self.projection.weight), *new

    @property
    def pair_changes(self) -> list[float]:
        """Each side's greatest change for one pair, unless that is 0. It is the tag's, if there is one."""
        low, high = self.modulation.tag_bounds if self.modulation else (self.low, self.high)
        span = high - low if self.is_multiplicative else _ZERO
        changes = (self.value(abs(half.amount + half.growth * span) + abs(half.triplet)) for half in self.halves)
        return [change for change in changes if change]

    @property
    def steps(self) -> list[float]:
        """The same for the weight. A tag is taken to meet one reward."""
        if not self.modulation:
            return self.pair_changes
        per_tag = abs(self.value(self.modulation.gain)) * self.modulation.lifetime
        largest = self.value(self.high - self.low) / _FEWEST_STEPS
        return [min(change * per_tag, largest) for change in self.pair_changes if per_tag and largest]

    @property
    def smallest_step(self) -> float:
        return min(self.steps, default=math.inf)

    @property
    def halves(self) -> tuple[Half, Half]:
        return self.plus, self.minus

    @property
    def is_multiplicative(self) -> bool:
        return any(self.value(half.growth) for half in self.halves)


def timing_rule(network: Network, projection: Projection, profile: Profile) -> TimingRule:
    """Raises `DoesNotFit`, naming the term at fault."""
    plasticity = projection.plasticity
    assert plasticity
    refuse = partial(_refuse, projection, profile)
    written = plasticity.rule
    if profile.rows_are_local and (written.rewires or written.takes_reward):
        refuse("rewires" if written.rewires else "listens to a reward")
    if not delivers_its_weight(written):
        refuse("delivers something other than its weight")
    rewiring = None
    if written.rewires:
        if not np.array_equal(projection.pre.array, np.arange(network[projection.pre.population].size)):
            refuse("rewires among a part of a population, and a core draws from the whole")
        if np.ptp(extremes(projection, projection.delay)):
            refuse("rewires synapses of several delays, and a core gives all new ones the same")
        sign = -1 if min(bounds(projection.weight)) < 0 else 1
        rewiring, plasticity = split_rewiring(projection, sign, network.dt, refuse)
    if written.takes_reward:
        rule = _modulated_rule(projection, plasticity, network.dt, refuse)
    elif rewiring and not plasticity.rule.assigned:
        rule = _fixed_weights(projection, network.dt)
    else:
        rule = _Reader(projection, plasticity, network.dt, refuse).read()
    rule = replace(rule, rewiring=rewiring)
    if (rule.rewiring or rule.modulation) and min(rule.extremes) < 0 < max(rule.extremes):
        refuse("lets weights change sign, and its synapses keep to one receptor")
    return rule


def _refuse(projection: Projection, profile: Profile, fault: str) -> NoReturn:
    assert projection.plasticity
    rule = projection.plasticity.rule
    forms = "pair, nearest-pair, triplet and Vogels rules"
    if not profile.rows_are_local:
        forms += ", and the forms of rewarded_stdp() and rewiring()"
    raise DoesNotFit(
        f"the rule of '{projection.name}' does not fit on {profile.name}",
        projection.span,
        notes=[f"'{rule.name}' {fault}", f"the limit is axonc's: for this chip it compiles {forms}"],
        help="use a rule such as stdp(), or try --target " + ("brainscales" if rule.rewires else "upmem"),
        others=[("the rule", rule.span)],
    )


def _fixed_weights(projection: Projection, dt: float) -> TimingRule:
    half = Half(_ZERO, _ZERO, _ZERO, _UNUSED_DECAY, _UNUSED_DECAY, first_lag=1, latest_only=False)
    return TimingRule(projection, dt, FIXED, half, half, _ZERO, _ZERO, _ZERO)


def _modulated_rule(projection: Projection, plasticity: Plasticity, dt: float, refuse: Refuse) -> TimingRule:
    modulation, of_tag = split_modulation(plasticity, dt, refuse)
    reader = _TagReader(projection, of_tag, dt, refuse)
    tag = reader.read()
    decay = modulation.tag_decay * (1 + reader.fading)
    if not 0 < decay < 1:
        refuse(f"has a tag, '{modulation.tag}', that does not decay")
    if tag.timing not in MODULATED_TIMINGS:
        refuse(f"drives its tag by a {tag.timing.replace('_', ' ')} rule")
    if not tag.value(tag.low) <= 0 <= tag.value(tag.high):
        refuse(f"keeps its tag, '{modulation.tag}', away from 0")
    modulation = replace(modulation, tag_decay=decay, tag_bounds=(tag.low, tag.high))
    return replace(tag, low=modulation.low, high=modulation.high, modulation=modulation)


class _Reader(RuleReader):
    learned = "the weight"  # as messages name what the rule changes

    def __init__(self, projection: Projection, plasticity: Plasticity, dt: float, refuse: Refuse) -> None:
        super().__init__(plasticity, dt)
        self.projection = projection
        self.rule = plasticity.rule
        self._refuse = refuse
        self.weight = self.rule.var(WEIGHT)
        self.limits: dict[str, Expr] = {}
        self.traces = dict(self.rule.traces)  # each with the event that raises it, however the rule writes that
        self.latest_only: set[str] = set()  # the traces that a spike sets
        self.first_only = False  # whether the target's spike clears the source's trace
        # By the event that applies them: the other neuron's trace, the slow one, and the coefficients of the terms.
        self.fast: dict[Event, str] = {}
        self.slow: dict[Event, str] = {}
        self.coefficients = {(event, term): _ZERO for event in _OTHER for term in ("alone", "weighted", "triplet")}
        self.offset = _ZERO

    def refuse(self, fault: str) -> NoReturn:
        self._refuse(fault)

    def read(self) -> TimingRule:
        rule = self.rule
        others = [name for name in rule.variables if name != WEIGHT and name not in rule.traces]
        if others:
            self.refuse(f"keeps '{others[0].lstrip('$')}' beside the weight")
        for name in sorted(rule.assigned - {WEIGHT}):
            self._take_reset(name)
        for event in _OTHER:
            if WEIGHT in rule.handlers[event]:
                self._take(for_plain_spike(rule.handlers[event][WEIGHT]), event)
        for update in rule.periodic:
            if update.sums or self.value(update.period) != 1:
                self.refuse("has an 'every' block")
            self._take(update.assign.get(WEIGHT, self.weight), None)
        low = self._limit("max", "pre", "lower")
        high = self._limit("min", "post", "upper")
        plus = self._half("post", 1, high, first_lag=0)
        minus = self._half("pre", -1, low, first_lag=0 if rule.periodic else 1)
        return TimingRule(self.projection, self._dt, self._timing(plus, minus), plus, minus, self.offset, low, high)

    def _take_reset(self, name: str) -> None:
        """A nearest-pair rule sets a trace at its own neuron's spike. The target's may also clear the source's."""
        trace = self.traces.get(name)
        handlers = self.rule.handlers
        assigned = {event: for_plain_spike(handlers[event][name]) for event in _OTHER if name in handlers[event]}
        is_periodic = any(name in update.assign for update in self.rule.periodic)
        if trace is None or is_periodic or any(set(self.terms(value)) - {()} for value in assigned.values()):
            self.refuse(f"assigns to '{name}'")
        setters = [event for event, value in assigned.items() if self.value(value)]
        clearers = [event for event in assigned if event not in setters]
        if len(setters) != 1 or trace.on not in (None, *setters) or clearers == ["pre"]:
            self.refuse(f"assigns to '{name}'")
        self.traces[name] = Trace(setters[0], trace.decay, assigned[setters[0]])
        self.latest_only.add(name)
        self.first_only |= bool(clearers)

    def _take(self, new: Expr, handler: Event | None) -> None:
        """In a block that runs in every step, a trace that lasts one step says which event a term belongs to."""
        update = self.update(WEIGHT, new)
        for op, limit in update.limits:
            if self.value(self.limits.setdefault(op, limit)) != self.value(limit):
                self.refuse(f"clips {self.learned} to different bounds in different places")
        for monomial, coefficient in self.terms(update.change).items():
            if self.value(coefficient) and not self._take_term(monomial, coefficient, handler):
                where = f"'on {handler}'" if handler else "each step"
                term = "a term in " + " * ".join(_names(monomial)) if monomial else "a constant"
                self.refuse(f"changes {self.learned}, in {where}, by {term}")

    def _take_term(self, monomial: Monomial, coefficient: Expr, handler: Event | None) -> bool:
        """Returns whether it is a term of the form at the top of this module."""
        names = _names(monomial)
        traces = {name: trace for name, trace in self.traces.items() if name in names and trace.decay is not None}
        events = [trace.on for trace in traces.values() if self.is_brief(trace)]
        if handler:
            events.append(handler)
        weighted = WEIGHT in names
        if len(names) != len(traces) + weighted or events not in (["pre"], ["post"]):
            return False
        event: Event = "pre" if events == ["pre"] else "post"
        lasting = [name for name, trace in traces.items() if not self.is_brief(trace)]
        fast = [name for name in lasting if traces[name].on == _OTHER[event]]
        slow = [name for name in lasting if traces[name].on == event]
        for trace in traces.values():
            coefficient = coefficient * trace.impulse

        if not lasting and not weighted and event == "pre":
            self.offset += coefficient
            return True
        if len(fast) != 1 or len(lasting) != 1 + len(slow) or self.fast.setdefault(event, fast[0]) != fast[0]:
            return False
        if slow:
            if weighted or len(slow) > 1 or self.latest_only or self.slow.setdefault(event, slow[0]) != slow[0]:
                return False
            self.coefficients[event, "triplet"] += coefficient
        # A slow trace has already taken in the spike that is being handled, which makes a pair term too.
        self.coefficients[event, "weighted" if weighted else "alone"] += coefficient
        return True

    def _limit(self, op: str, event: Event, side: str) -> Expr:
        """The bound that the rule clips to, or else the weight at which a multiplicative change falls to 0."""
        if op in self.limits:
            return self.limits[op]
        if self.value(self.coefficients[event, "weighted"]) >= 0:
            self.refuse(f"gives the weight no {side} bound, and a row has 16 bits for it")
        return -self.coefficients[event, "alone"] / self.coefficients[event, "weighted"]

    def _half(self, event: Event, sign: int, bound: Expr, first_lag: int) -> Half:
        alone, weighted, triplet = (self.coefficients[event, term] for term in ("alone", "weighted", "triplet"))
        fast = self.fast.get(event)
        return Half(
            amount=(alone + weighted * bound if math.isfinite(self.value(bound)) else alone) * sign,
            growth=-weighted,
            triplet=triplet * sign,
            decay=self._decay(fast),
            slow_decay=self._decay(self.slow.get(event)),
            first_lag=first_lag,
            latest_only=fast in self.latest_only,
        )

    def _decay(self, name: str | None) -> float:
        decay = self.traces[name].decay if name else None
        if decay is not None and not 0 < self.value(decay) < 1:
            self.refuse(f"has a trace, '{name}', that does not decay")
        return _UNUSED_DECAY if decay is None else self.value(decay)

    def _timing(self, plus: Half, minus: Half) -> str:
        if self.value(self.offset):
            same_decay = math.isclose(plus.decay, minus.decay)
            is_symmetric = same_decay and math.isclose(self.value(plus.amount), -self.value(minus.amount))
            is_additive = not self.value(plus.growth) and not self.value(minus.growth)
            if not (self.value(plus.amount) and is_symmetric and is_additive) or self.slow or self.latest_only:
                self.refuse("changes the weight, in 'on pre', by a constant, but has no symmetric, additive window")
            return "vogels_2011"
        if self.first_only:
            if "pre" in self.fast and not minus.latest_only:
                self.refuse(f"pairs only the nearest spikes on one side, but all of them in '{self.fast['pre']}'")
            return "nearest_pair"
        return "pfister_triplet" if self.slow else "pair"


class _TagReader(_Reader):
    """A tag need have no bounds, and may lose a share of itself in every step."""

    learned = "its tag"
    fading = 0.0  # what it gains in a step, over itself

    def _take_term(self, monomial: Monomial, coefficient: Expr, handler: Event | None) -> bool:
        if monomial == (self.weight,) and not handler and not any(update.gates for update in self.rule.periodic):
            self.fading += self.value(coefficient)
            return True
        return super()._take_term(monomial, coefficient, handler)

    def _limit(self, op: str, event: Event, side: str) -> Expr:
        if op in self.limits or self.value(self.coefficients[event, "weighted"]):
            return super()._limit(op, event, side)
        return const(-math.inf if side == "lower" else math.inf)


def _names(monomial: Monomial) -> list[str]:
    return [factor.value if factor.op == "var" else f"{factor.op}(...)" for factor in monomial]
