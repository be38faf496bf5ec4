"""Learning rules as users define them, in the language or in Python.

    @rule
    def pair(r):
        rate = r.param("rate", 0.01 * r.initial.high)
        x, y = r.trace("x", "pre", tau=20 * ms), r.trace("y", "post", tau=20 * ms)
        r.on("pre", weight=r.weight - rate * y)
        r.on("post", weight=r.weight + rate * x)

The function is traced once for each kind of weight and each choice of its options, so one rule serves currents,
conductances and plain numbers. A weight is always a float here; an integer port gets it rounded.
"""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from functools import cache
from types import SimpleNamespace
from typing import Any, NamedTuple, NoReturn, cast

from axonc.compiler.diagnostics import InputError, Span, suggest, warn
from axonc.compiler.ir.expr import Expr, const, rint, substitute, var, variables, walk
from axonc.compiler.ir.model import DT, STEP, TRIAL, Port, Variable
from axonc.compiler.ir.network import POST, PRE, SYNAPSE
from axonc.compiler.ir.routines import exp
from axonc.compiler.ir.rule import (
    DELAY,
    EVENT_SCOPES,
    KEY_PARAMS,
    REPEAT,
    SECONDS_OF_DELAY,
    SOURCE,
    VALUE,
    WEIGHT,
    Assignments,
    Correlation,
    Event,
    Periodic,
    Rule,
    Scope,
    State,
    Trace,
    rule_bits,
)
from axonc.compiler.ir.timegrid import nearest_steps
from axonc.compiler.ir.types import BOOL, F64, I32, U32, Array, Type
from axonc.compiler.transforms.rule_kernel import expressions, then
from axonc.frontends import limits
from axonc.frontends.builder.models.definition import Declarations
from axonc.frontends.builder.values import checks
from axonc.frontends.builder.values.checks import ArgumentError
from axonc.frontends.builder.values.terms import Term, bind, draws, expression
from axonc.frontends.builder.values.units import PURE, TIME, Quantity, Unit, join, split
from axonc.frontends.builder.values.units import STEP as STEP_UNIT

# What a rule can read of its connection: the range of the initial weights, and the number of sources.
LOWEST = var("$lowest")
HIGHEST = var("$highest")
SOURCES = var("$sources", I32)
# The states that random draws are indexed by, and what each starts as.
INDICES: Mapping[Scope, tuple[str, Expr]] = {
    "synapse": ("$index", SYNAPSE.to(U32)),
    "pre": ("$index.pre", PRE.to(U32)),
    "post": ("$index.post", POST.to(U32)),
}
# The gates of an `on pre or post` block, which runs in a step if either holds.
EITHER_SPIKED = (var("pre").ne(0), var("post").ne(0))
# Each scope, as messages name it.
_OWNERS = {"pre": "each source", "post": "each target", "synapse": "each synapse"}


class RuleDefinition(Declarations):
    """Collects one rule. Its methods and attributes mirror the statements and names of a `rule` block."""

    def __init__(self, name: str, chosen: Mapping[str, Any], span: Span | None, port: Port) -> None:
        super().__init__(name, chosen, span)
        self.scopes: dict[str, Scope] = {}  # whom each state and each sum belongs to
        self.target_states: set[str] = set()  # those that it reads from the target neuron
        self._port = port
        self._traces: dict[str, Trace] = {}
        self._correlations: dict[str, Correlation] = {}
        self._handlers: dict[Event, Assignments] = {event: {} for event in EVENT_SCOPES}
        self._periodic: list[Periodic] = []
        self._sums: dict[str, Expr] = {}  # the term of each `sum`, by the hidden state that holds its total
        self._draws: dict[Expr, int] = {}  # the number of each random draw
        self._delivers = var(WEIGHT)
        self._delivers_before: bool | None = None  # whether that is read before `on pre` runs, if the rule says so
        self._delivers_below_handler = False  # whether `deliver` is written below an `on pre` block
        self._has_pre_handler = False

        # The names that every rule has.
        unit = Unit.parse(port.unit)
        self.weight = self.state(WEIGHT, join(0.0, unit))
        self.delay = self.state(SECONDS_OF_DELAY, join(0.0, TIME))
        self.source = self.state(SOURCE.value, 0, int)
        # A trace that decays at once holds just this step's spikes.
        self.pre = self.trace("pre", on="pre", decay=0)
        self.post = self.trace("post", on="post", decay=0)
        self.reward = self.trace("reward", on="reward", decay=0)
        self.built_in = frozenset(self.variables)
        self.sources = Term(SOURCES)
        lowest = join(Term(LOWEST), unit)
        highest = join(Term(HIGHEST), unit)
        self.initial = SimpleNamespace(low=lowest, high=highest)

    def state(self, name: str, initial: Any, type: Any = float, of: str = "synapse", **ends: Any) -> Any:
        """A variable of each synapse, or `of` each source ("pre") or target ("post")."""
        if of not in _OWNERS:
            raise InputError(f"a state cannot belong to '{of}'", help=suggest(of, _OWNERS))
        value = super().state(name, initial, type, **ends)
        self.scopes[name] = cast(Scope, of)
        return value

    def read(self, name: str, of: Any = float) -> Any:
        """A state of the target neuron, as its last update left it. `of` is its unit or its type."""
        zero, type = (0 * of, float) if isinstance(of, Quantity) else (0, of)
        value = self.state(name, zero, type, of="post")
        self.target_states.add(name)
        return value

    def trace(self, name: str, on: str | None = None, tau: Any = None, decay: Any = None, impulse: Any = 1) -> Any:
        """Rises by `impulse` at each spike of `on`, and decays with `tau`, or by the factor `decay` in each step.

        Without `on` it belongs to the synapse, has the unit of `impulse`, and is raised by handlers.
        """
        unit = split(impulse)[1].in_seconds
        gain = self._fixed("impulse", impulse, unit)
        event = None if on is None else _event(on)
        trace = Trace(event, self._decay(name, tau, decay), gain, str(unit))
        value = self.state(name, join(0.0, unit), of=trace.scope)
        self._traces[name] = trace
        return value

    def count(self, name: str, on: str) -> Any:
        """The spikes of `on` since a handler last set it to 0."""
        trace = Trace(_event(on), None)
        value = self.state(name, 0, of=trace.scope)
        self._traces[name] = trace
        return value

    def correlation(self, name: str, tau: Any = None, decay: Any = None, causal: bool = True) -> Any:
        """Sums exp(-interval / tau) over the nearest pairs of a pre and a later post spike, or the reverse."""
        sensor = Correlation(self._decay(name, tau, decay), bool(causal))
        value = self.state(name, 0)
        self._correlations[name] = sensor
        return value

    def deliver(self, amount: Any, before: bool | None = None) -> None:
        """What a spike delivers in place of the weight. It sees the work of an `on pre` that is written above it.

        `before` says outright whether it is read before that handler runs.
        """
        self._delivers_before = None if before is None else bool(before)
        self._delivers_below_handler = self._has_pre_handler
        self._delivers = self._expr("the amount delivered", amount, self.variables[WEIGHT].unit, F64)
        if draws(walk([self._delivers])):
            raise InputError(
                "the amount delivered cannot draw", help="draw into a state in 'on pre', and deliver that below it"
            )

    def sum(self, term: Any) -> Any:
        """The sum over all synapses of this projection onto the same neuron. Only `every` can read it."""
        magnitude, unit = split(term)
        expr = expression(magnitude)
        if variables(expr).keys() & self._sums.keys():
            raise InputError("a sum cannot contain a sum", help="use two 'every' blocks, which run in turn")
        name = f"$sum{len(self._sums)}"
        if expr.type is BOOL:
            expr = expr.to(I32)
        self._sums[name] = expr
        self.scopes[name] = "post"
        return join(Term(var(name, expr.type)), unit)

    def on(self, event: str, /, **updates: Any) -> None:
        """Assigns, all at once, at each spike of "pre", "post" or "reward"; or once in a step with "pre or post"."""
        if event in ("pre or post", "post or pre"):
            assign = self._assignments(f"on {event}", updates, ("synapse",))
            self._periodic.append(Periodic(const(1, I32), self._drawn(assign), gates=EITHER_SPIKED))
            return
        kind = _event(event)
        self._has_pre_handler |= kind == "pre"
        assign = self._assignments(f"on {kind}", updates, ("synapse", EVENT_SCOPES[kind]))
        drawn = self._drawn(assign, REPEAT)
        # Within its own handler, the name of an event stands for the value of the one spike being handled.
        handler = {name: substitute(value, {kind: VALUE}) for name, value in drawn.items()}
        self._handlers[kind] = then(self._handlers[kind], handler)

    def every(self, period: Any, span: Span | None = None, /, **updates: Any) -> None:
        """Assigns, all at once, at the end of each period."""
        steps = self._period_in_steps(period)
        is_valid = (nearest_steps(steps) >= 1) & (steps < limits.STEPS + 1)
        self.require(Term(is_valid), f"a period lasts from 1 to {limits.STEPS:,} steps")
        assign = self._assignments("every", updates, tuple(_OWNERS))
        reads = variables(*assign.values())
        sums = {name: term for name, term in self._sums.items() if name in reads}
        drawn = self._drawn(assign | sums)
        assign = {name: drawn[name] for name in assign}
        sums = {name: drawn[name] for name in sums}
        self._periodic.append(Periodic(nearest_steps(steps).to(I32), assign, sums, span=span))

    def _period_in_steps(self, period: Any) -> Expr:
        count, unit = split(period)
        if unit == STEP_UNIT:
            return self._fixed("period", count, PURE)
        return self._fixed("period", period, TIME) / DT

    def _fixed(self, name: str, value: Any, unit: Unit) -> Expr:
        """A value that must stay the same throughout a run."""
        expr = self._expr(name, value, unit, F64)
        params = self.variables.keys() - self.states
        if variables(expr).keys() - params - {DT.value}:
            raise ArgumentError(name, f"'{name}' can read only parameters and dt", "declare a param for it")
        return _without_draws_or_arrays(expr)

    def _decay(self, name: str, tau: Any, decay: Any) -> Expr:
        """The factor by which a trace decays in one step."""
        if (tau is None) == (decay is None):
            raise InputError(f"'{name}' needs either tau or decay", help="add: tau = 20 ms")
        if tau is None:
            factor = self._fixed("decay", decay, PURE)
            self.require(Term((factor >= 0) & (factor <= 1)), f"the decay of '{name}' must be from 0 to 1")
            return factor
        seconds = self._fixed("tau", tau, TIME)
        self.require(Term(seconds > 0), f"the time constant of '{name}' must be above 0")
        return exp(-DT / seconds)

    def _assignments(self, block: str, updates: Mapping[str, Any], scopes: tuple[str, ...]) -> dict[str, Expr]:
        """The checked updates of a block, such as "on pre", which may change the states of these scopes."""
        assign = {name: self.assigned(name, value) for name, value in updates.items()}
        for name, value in assign.items():
            self._check_assignable(name, block, scopes)
            self._check_reads(name, value, block)
        if SECONDS_OF_DELAY in assign:
            assign[DELAY.value] = nearest_steps(assign[SECONDS_OF_DELAY] / DT).to(I32)
        return assign

    def _check_assignable(self, name: str, block: str, scopes: tuple[str, ...]) -> None:
        if name in EVENT_SCOPES:
            raise InputError(f"'{name}' is what was sent in this step, so it cannot be assigned to")
        if name in self.target_states:
            raise InputError(f"'{name}' is the target neuron's own, so a rule cannot change it")
        scope = self.scopes[name]
        if scope not in scopes:
            message = f"'{name}' belongs to {_OWNERS[scope]}, so '{block}' cannot change it"
            raise InputError(message, help="change it in its own neuron's handler, or in an 'every' block")

    def _check_reads(self, name: str, value: Expr, block: str) -> None:
        scope = self.scopes[name]
        reads = variables(value)
        # A synapse can read both of its neurons. A neuron's state can read only its own side, and parameters.
        foreign = [read for read in reads if self.scopes.get(read, scope) != scope]
        if foreign and scope != "synapse":
            other = "a sum" if foreign[0] in self._sums else f"'{foreign[0]}'"
            message = f"'{name}' belongs to {_OWNERS[scope]}, so it cannot depend on {other}"
            raise InputError(message, help="keep it in a state of each synapse")
        handles_one_event = block.removeprefix("on ") in EVENT_SCOPES
        if REPEAT.value in reads and not handles_one_event:
            raise InputError("only the handler of one kind of spike can read now.repeat")
        rewires = name == SOURCE.value
        reads_sum = bool(reads.keys() & self._sums.keys())
        if block != "every" and (rewires or reads_sum):
            raise InputError("only an 'every' block can rewire a synapse or read a sum", help="move it into one")

    def _drawn(self, assign: Assignments, repeat: Expr | None = None) -> dict[str, Expr]:
        """Gives each draw its bits. It is made for each synapse, unless a state of a neuron depends on it."""

        def scope_of(name: str) -> Scope:
            # The term of a sum is computed for each synapse, although its total belongs to the target.
            return "synapse" if name in self._sums else self.scopes.get(name, "synapse")

        bits: dict[str, Expr] = {}
        neurons_first = sorted(assign, key=lambda name: scope_of(name) == "synapse")
        for name in neurons_first:
            index_state, _ = INDICES[scope_of(name)]
            nodes = walk([assign[name]])
            random_nodes = draws(nodes)
            for node in nodes:
                if node in random_nodes and node.value not in bits:
                    number = self._draws.setdefault(node, len(self._draws))
                    bits[node.value] = rule_bits(var(index_state, U32), number, repeat)
        return {name: _without_draws_or_arrays(substitute(value, bits)) for name, value in assign.items()}

    def finish(self) -> Rule:
        """The IR's rule. Of the built-in and hidden variables, it has only those that it uses."""
        rule = self._rule_without_variables()
        used = {WEIGHT, *variables(*expressions(rule)), *rule.assigned}
        hidden = self._hidden_states()
        provided = {leaf.value for leaf in (DT, STEP, TRIAL, VALUE, REPEAT, SOURCES)}
        if used - {*self.variables, *hidden, *KEY_PARAMS, *provided}:
            help = "to use synapse.pre or initial.high, start a state or a param with it"
            raise InputError(f"a handler of '{self.name}' reads something that it does not have", self.span, help=help)

        kept = [name for name in self.states if name in used or name not in self.built_in]
        states = {}
        for name in kept:
            if name not in self._traces and name not in self._correlations:
                declared = self.variables[name]
                states[name] = State(
                    self.scopes[name], declared.type, str(declared.unit), of_target=name in self.target_states
                )
        states |= {name: state for name, state in hidden.items() if name in used}
        traces = {name: trace for name, trace in self._traces.items() if name in kept}
        return replace(rule, params=self._params(used), states=states, traces=traces, correlations=self._correlations)

    def _rule_without_variables(self) -> Rule:
        port_type = self._port.type
        delivers = self._delivers if port_type.is_float else rint(self._delivers)
        return Rule(
            self.name,
            params={},
            states={WEIGHT: State()},
            on_pre=self._handlers["pre"],
            on_post=self._handlers["post"],
            on_reward=self._handlers["reward"],
            periodic=tuple(self._periodic),
            delivers=_without_draws_or_arrays(delivers).to(port_type),
            delivers_last=self._delivers_last(),
            span=self.span,
        )

    def _delivers_last(self) -> bool:
        """Whether the amount is read after `on pre`. Warns where it reads a value that is about to be replaced."""
        read = variables(self._delivers).keys()
        assigned = read & self._handlers["pre"].keys()
        raised = {name for name in read & self._traces.keys() if self._traces[name].on == "pre"}
        if self._delivers_before is not None:
            return not self._delivers_before and bool(assigned or raised)
        if self._delivers_below_handler:
            return bool(assigned or raised)
        stale = sorted(assigned - {WEIGHT})
        if stale:
            warn(
                f"'{self.name}' delivers the '{stale[0]}' that the spike before left, as 'deliver' is above 'on pre'",
                self.span,
                help="move 'deliver' below 'on pre' for the new value, or end it with ', before = true' for the old",
            )
        return False

    def _hidden_states(self) -> dict[str, State]:
        """The states that users never name: the indices of draws, the delay in steps, and the totals of sums."""
        hidden = {name: State(scope, U32) for scope, (name, _) in INDICES.items()}
        hidden[DELAY.value] = State(type=I32)
        for name, term in self._sums.items():
            hidden[name] = State("post", term.type)
        return hidden

    def _params(self, used: set[str]) -> dict[str, Variable]:
        params = {name: declared.variable for name, declared in self.variables.items() if name not in self.states}
        if used & KEY_PARAMS.keys():
            params |= KEY_PARAMS
        if SOURCES.value in used:
            params[SOURCES.value] = Variable(SOURCES.type)
        return params


def _event(name: str) -> Event:
    if name not in EVENT_SCOPES:
        raise InputError(f"a rule has no event '{name}'", help=suggest(str(name), EVENT_SCOPES))
    return cast(Event, name)


def _without_draws_or_arrays(expr: Expr) -> Expr:
    return bind([expr], _refuse_draw, _refuse_array)[0]


def _refuse_draw(_: int) -> NoReturn:
    raise InputError("only a handler can draw random numbers")


class _Variant(NamedTuple):
    """What the tracing of a rule depends on."""

    weight_type: Type
    weight_unit: str
    options: frozenset[tuple[str, str]]  # each chosen option, with its word


def _refuse_array(array: Array) -> NoReturn:
    raise InputError(f"a rule reads {checks.kind_of(array)}", help="declare a state, and give the array to it")


class RuleType:
    """A defined rule. Calling it with parameters and initial values gives what `connect` takes as `rule`."""

    def __init__(self, describe: Callable[[RuleDefinition], None], name: str = "", span: Span | None = None) -> None:
        self.name = name or describe.__name__
        self.describe = describe
        self._span = span
        self._traced: dict[_Variant, tuple[RuleDefinition, Rule]] = {}

    def __repr__(self) -> str:
        return f"the rule {self.name}"

    def __call__(self, /, *positional: Any, **arguments: Any) -> "RuleSpec":
        if positional:
            raise InputError(f"the arguments of '{self.name}' need names", help=f"write {self.name}(name = value)")
        return RuleSpec(self, arguments)

    def options_of(self, rule: Rule) -> dict[str, str] | None:
        """The options that gave this rule, if it is one of this type's."""
        for variant, (_, traced) in self._traced.items():
            if traced is rule:
                return dict(variant.options)
        return None

    def trace(self, port: Port, arguments: Mapping[str, Any]) -> tuple[RuleDefinition, Rule]:
        options = frozenset((name, word) for name, word in arguments.items() if isinstance(word, str))
        variant = _Variant(port.type, port.unit, options)
        if variant not in self._traced:
            definition = RuleDefinition(self.name, arguments, self._span, port)
            self.describe(definition)
            self._traced[variant] = (definition, definition.finish())
        return self._traced[variant]


rule = RuleType


@dataclass(frozen=True)
class RuleSpec:
    """A rule with its arguments."""

    type: RuleType
    arguments: Mapping[str, Any]

    def __repr__(self) -> str:
        return f"the rule {self.type.name}(...)"

    def beside(self, other: "RuleSpec") -> "RuleSpec":
        """One rule with the statements and the arguments of both. They must share no name."""
        return RuleSpec(_both(self.type, other.type), {**self.arguments, **other.arguments})


@cache
def _both(first: RuleType, second: RuleType) -> RuleType:
    def describe(definition: RuleDefinition) -> None:
        first.describe(definition)
        second.describe(definition)

    return RuleType(describe, f"{first.name}_and_{second.name}")
