"""A rule in the only shape that the chip can learn in: sums of spike pairs, spike counts, and periodic updates.

No program runs at a spike. What a handler adds at each one is added once a period instead, for all of them: a term
with a trace of the other end times a sensor's sum of pairs, and a term of the target's spike alone times its counter.

    on post { weight += a * x - b }     becomes     weight += a * causal pairs - b * spikes
"""

import math
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from functools import reduce
from operator import mul
from typing import NamedTuple, NoReturn

from axonc.compiler.analysis.terms import RuleReader, delivers_its_weight, for_plain_spike
from axonc.compiler.diagnostics import DoesNotFit
from axonc.compiler.ir.expr import Expr, apply, const, var, variables
from axonc.compiler.ir.network import Plasticity, Projection
from axonc.compiler.ir.rule import DELAY, KEY_PARAMS, SOURCE, Assignments, Event, Periodic, Rule, State
from axonc.compiler.ir.types import F64

FIRED = var("$fired")  # the target's spikes since the processor last looked
_LARGEST_FRACTION = 0.1  # of a variable that one spike may take away, for the spikes of a period to simply add up
_SMALLEST_DECAY = 1e-300  # keeps the logarithm finite
_ELSEWHERE = "write it with correlations and counts in an 'every' block, or try --target upmem, which runs any rule"


class Pairing(NamedTuple):
    """What a correlation or a trace needs of a sensor."""

    name: str
    causal: bool  # the source's spike comes first
    decay: Expr  # the factor by which a pair counts less for each step between its spikes

    @property
    def pairs(self) -> Expr:
        """Their sum since the processor last looked."""
        return var(f"$pairs.{self.name}")


@dataclass(frozen=True, eq=False)
class PeriodicRule:
    """`gathered` runs whenever the processor looks, and then each of `periodic` that is due.

    `states` are the weight and those that the processor keeps in memory. All is in the model's units.
    """

    projection: Projection
    plasticity: Plasticity
    dt: float
    states: Mapping[str, State]
    pairings: tuple[Pairing, ...]
    gathered: Assignments
    periodic: tuple[Periodic, ...]
    batches: bool  # the model updates at each spike

    def value(self, expr: Expr) -> float:
        return self.plasticity.evaluate(expr, self.dt)

    def tau(self, pairing: Pairing) -> float:
        decay = self.value(pairing.decay)
        return math.inf if decay >= 1 else -self.dt / math.log(max(decay, _SMALLEST_DECAY))

    def assigned_to(self, name: str) -> list[Expr]:
        """Every expression that some update assigns to this variable."""
        updates = [self.gathered, *(update.assign for update in self.periodic)]
        return [assignments[name] for assignments in updates if name in assignments]


def refuse(projection: Projection, reason: str, help: str = _ELSEWHERE) -> NoReturn:
    assert projection.plasticity
    message = f"the rule '{projection.plasticity.rule.name}' of '{projection.name}' cannot be expressed on brainscales"
    raise DoesNotFit(message, projection.span, notes=[reason], help=help)


def read_rule(projection: Projection, dt: float) -> PeriodicRule:
    plasticity = projection.plasticity
    assert plasticity
    if SOURCE.value in plasticity.initial:
        refuse(projection, "its synapses do not start from the connector's sources", "leave out 'source'")
    rule = plasticity.rule
    _check_features(projection, rule)

    # The processor can keep correlations, counts of the target's spikes, and states of synapses and targets.
    counts = {name: trace.impulse for name, trace in rule.traces.items() if trace.on == "post" and trace.decay is None}
    kept = {name for name, state in rule.states.items() if state.scope != "pre"}
    kept.update(rule.correlations, counts)
    other_traces = rule.traces.keys() - kept

    def follows_spikes(update: Periodic) -> bool:
        if update.gates:
            return True
        reads_traces = variables(*update.expressions()).keys() & other_traces
        return bool(reads_traces and plasticity.evaluate(update.period, dt) == 1)

    periodic = tuple(update for update in rule.periodic if not follows_spikes(update))
    for update in periodic:
        used = {*variables(*update.expressions()), *update.assign}
        unseen = used & (rule.variables.keys() - kept)
        if unseen:
            name = min(unseen)
            reason = f"an 'every' block uses '{name}', and the processor sees only correlations and a target's count"
            refuse(projection, reason)

    at_spikes = _SpikeUpdates(projection, plasticity, dt)
    for event, handler in rule.handlers.items():
        at_spikes.add(f"'on {event}'", event, handler)
    for update in filter(follows_spikes, rule.periodic):
        where = "'on pre or post'" if update.gates else "'every 1 step'"
        at_spikes.add(where, None, update.assign)

    sensed = [Pairing(name, sensor.causal, sensor.decay) for name, sensor in rule.correlations.items()]
    gathered = {pairing.name: var(pairing.name) + pairing.pairs for pairing in sensed}
    gathered |= {name: var(name) + impulse * FIRED for name, impulse in counts.items()}
    gathered |= at_spikes.result()
    return PeriodicRule(
        projection,
        plasticity,
        dt,
        states={name: state for name, state in rule.variables.items() if name in kept},
        pairings=(*sensed, *at_spikes.pairings),
        gathered=gathered,
        periodic=periodic,
        batches=bool(at_spikes.sums),
    )


def _check_features(projection: Projection, rule: Rule) -> None:
    if rule.takes_reward:
        reason = "it listens to a reward spike, and a synapse senses only its own source and target"
        refuse(projection, reason, "set the reward as a parameter from a closed loop, as modulated_stdp does")
    if DELAY.value in rule.assigned:
        refuse(projection, "it assigns to 'delay', and the chip has no programmable delay", "try --target loihi")
    if not delivers_its_weight(rule):
        refuse(projection, f"it delivers '{rule.amount!r}', and a synapse delivers its weight", "try --target upmem")


class _SpikeUpdates:
    """Adds up the handlers of spikes, term by term."""

    def __init__(self, projection: Projection, plasticity: Plasticity, dt: float) -> None:
        self._projection = projection
        self._rule = plasticity.rule
        self._reader = RuleReader(plasticity, dt)
        # These change so little within a period that a term may read them as they stand at its end.
        kept = {name for name, state in self._rule.states.items() if state.scope != "pre" and name[0] != "$"}
        self._slow = self._reader.parameters | kept
        self.pairings: dict[Pairing, None] = {}  # an ordered set
        self.sums: dict[str, Expr] = {}  # each variable plus all that a period's spikes add to it
        self._limits: dict[
            str, dict[tuple[str, Expr], None]
        ] = {}  # for each, an ordered set of operations that clip it

    def add(self, where: str, event: Event | None, handler: Assignments) -> None:
        """Without an event, each term must have `pre` or `post` as a factor."""
        for name, value in handler.items():
            if name not in self._slow or value.type is not F64:
                refuse(self._projection, f"{where} assigns to '{name}', which no sensor or counter can stand for")
            if variables(value).keys() & KEY_PARAMS.keys():
                refuse(
                    self._projection, f"{where} draws a random number for '{name}' at each spike, when no program runs"
                )
            update = self._reader.update(name, for_plain_spike(value))
            self._limits.setdefault(name, {}).update(dict.fromkeys(update.limits))
            for term in self._terms(name, update.change, event, where):
                self.sums[name] = self.sums.get(name, var(name)) + term

    def result(self) -> dict[str, Expr]:
        """Each variable's new value, clipped once for the whole period."""
        assignments = {}
        for name, value in self.sums.items():
            for operation, limit in reversed(self._limits[name]):
                value = apply(operation, value, limit)
            assignments[name] = value
        return assignments

    def _terms(self, name: str, change: Expr, event: Event | None, where: str) -> Iterator[Expr]:
        for factors, coefficient in self._reader.terms(change).items():
            if event and factors == (var(name),) and abs(self._reader.value(coefficient)) > _LARGEST_FRACTION:
                refuse(self._projection, f"{where} overwrites '{name}', and the sensors can only add spikes up")
            slow = [factor for factor in factors if variables(factor).keys() <= self._slow]
            quick = [factor for factor in factors if factor not in slow]
            spike = event
            for end in ("pre", "post"):
                if spike is None and var(end) in quick:
                    quick.remove(var(end))
                    spike = end
            measured = self._measured(spike, quick)
            if measured is None:
                term = " * ".join(map(repr, factors or [coefficient]))
                reason = "the chip measures only pairs of one pre and one post spike, and the target's spikes"
                refuse(self._projection, f"{where} adds the term '{term}' to '{name}'; {reason}")
            yield reduce(mul, slow, coefficient) * measured

    def _measured(self, spike: str | None, quick: list[Expr]) -> Expr | None:
        """The sum of the product of these factors over a period's spikes, if the chip has it."""
        if not quick:
            return FIRED if spike == "post" else None
        if len(quick) > 1 or quick[0].op != "var":
            return None
        name = quick[0].value
        trace = self._rule.traces.get(name)
        if trace is None or trace.decay is None or trace.decay is const(0.0):
            return None
        if {spike, trace.on} != {"pre", "post"}:  # a sensor pairs spikes of opposite ends
            return None
        pairing = Pairing(name, causal=spike == "post", decay=trace.decay)
        self.pairings[pairing] = None
        return trace.impulse * pairing.pairs
