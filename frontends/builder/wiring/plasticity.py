"""A rule on one connection: its arguments, checked, become a projection's `Plasticity`."""

import math
from dataclasses import replace
from typing import Any

import numpy as np

from axonc.compiler.diagnostics import InputError, suggest
from axonc.compiler.ir.bounds import bounds
from axonc.compiler.ir.evaluate import evaluate
from axonc.compiler.ir.expr import Expr, const, lookup, substitute, var, variables, walk
from axonc.compiler.ir.model import DT, Port
from axonc.compiler.ir.network import ONE_STEP, POST, PRE, SYNAPSE, Neurons, Plasticity, Projection
from axonc.compiler.ir.random import indexed_bits, stream_key
from axonc.compiler.ir.rule import DELAY, KEY_PARAMS, SECONDS_OF_DELAY, SOURCE, WEIGHT, Rule
from axonc.compiler.ir.timegrid import nearest_steps
from axonc.compiler.ir.types import F64, Array
from axonc.compiler.transforms.dendrites import relay_lag
from axonc.frontends import limits
from axonc.frontends.builder.models.populations import given_key
from axonc.frontends.builder.models.rules import (
    HIGHEST,
    INDICES,
    LOWEST,
    SOURCES,
    RuleDefinition,
    RuleSpec,
    RuleType,
)
from axonc.frontends.builder.values import checks
from axonc.frontends.builder.values.checks import ArgumentError
from axonc.frontends.builder.values.terms import Term, bind, draws
from axonc.frontends.builder.values.units import PURE
from axonc.frontends.builder.wiring.neuron_numbers import as_in_numpy
from axonc.frontends.builder.wiring.selections import Selection
from axonc.frontends.builder.wiring.synapses import Synapses

# `initial.high`, by the weight's unit, where all weights start at 0 and so say nothing of their size.
_TYPICAL_WEIGHTS = {"A": 50e-12, "V": 0.5e-3, "S": 1e-9}
_TYPICAL_PURE_WEIGHT = 0.5
_SAMPLES = 4096  # of random weights, to estimate their range


class AttachedRule:
    """A rule with the values of one connection. Its draws get their streams once the projection has its name."""

    def __init__(
        self, synapses: Synapses, spec: Any, reward: Any, port: Port, dt: float, dendritic: Any = None
    ) -> None:
        if isinstance(spec, RuleType):
            spec = spec()
        if not isinstance(spec, RuleSpec):
            message = f"expected a learning rule, and found {checks.kind_of(spec)}"
            raise ArgumentError("rule", message, "call one, such as stdp()")
        if synapses.delays is const(0, DELAY.type):
            raise ArgumentError("delay", "a connection that learns needs a delay", "make it at least one step")
        self._synapses = synapses
        self._dt = dt

        arguments = dict(spec.arguments)
        definition, self.rule = spec.type.trace(port, arguments)
        _check_target_states(self.rule, synapses.post)
        self._dendritic = 0.0 if dendritic is None else _dendritic_share(self.rule, dendritic, synapses.post)
        has_stream_key = "key" in arguments and "key" not in definition.variables
        self._key = given_key(arguments.pop("key")) if has_stream_key else None
        settable = self._settable(definition)
        for name in arguments:
            if name not in settable:
                message = f"'{self.rule.name}' has no parameter or state '{name}'"
                raise ArgumentError(name, message, suggest(name, settable))

        lowest, highest = _weight_range(synapses, port)
        # The values that all synapses share. The rule's parameters join them.
        self._constants = {
            LOWEST.value: np.array(lowest),
            HIGHEST.value: np.array(highest),
            DT.value: np.array(dt),
            SOURCES.value: np.array(synapses.pre.size, np.int32),
        }
        self._initial: dict[str, Expr] = {}  # each state's initial value
        for name in settable:
            if name in definition.variables and (name in arguments or name not in definition.built_in):
                default = definition.variables[name].default
                self._set_variable(definition, name, arguments.get(name, default))
        self._check_requirements(definition)
        self._reward = _reward_neurons(self.rule, reward, synapses.post)
        learns_delay = DELAY.value in self.rule.assigned
        self._longest_delay = self._longest_learned_delay() if learns_delay else None

    @property
    def identity(self) -> str:
        """Tells this rule from those on other connections between the same neurons."""
        return repr((self.rule.name, self._constants, self._key, self._reward)) + (
            f"{self._dendritic}" if self._dendritic else ""
        )

    def added_to(self, projection: Projection, seed: int) -> Projection:
        """The projection, made plastic."""
        key = self._key or stream_key(seed, f"rule/{projection.name}")
        constants = dict(self._constants)
        for name, word in zip(KEY_PARAMS, key, strict=True):
            constants[name] = np.array(word, np.uint32)
        params = {name: constants[name] for name in self.rule.params}

        weight = projection.weight.to(F64)
        initial = {}
        for name, start in self._initial.items():
            drawn = self._with_streams(start, seed, f"state/{projection.name}/{name}")
            initial[name] = substitute(drawn, {WEIGHT: weight})
        built_in = dict(INDICES.values())
        built_in[SECONDS_OF_DELAY] = projection.delay.to(F64) * self._dt
        initial |= {name: start for name, start in built_in.items() if name in self.rule.states}

        plasticity = Plasticity(self.rule, params, initial, self._reward, dendritic=self._dendritic)
        if self._longest_delay:
            plasticity = replace(plasticity, axonal=ONE_STEP, longest_delay=self._longest_delay)
        plastic = replace(projection, weight=weight, plasticity=plasticity)
        if self._dendritic and plastic.connector.expected_count:
            relay_lag(plastic)  # refuses now what the engines would
        return plastic

    def _with_streams(self, expr: Expr, seed: int, stream: str) -> Expr:
        def bits(draw: int) -> Expr:
            key = stream_key(seed, f"{stream}/{draw}")
            return indexed_bits(key, self._synapses.layout.index)

        return bind([expr], bits)[0]

    def _settable(self, definition: RuleDefinition) -> list[str]:
        """The names that the rule takes as arguments."""
        stored = {*self.rule.params, *self.rule.states} - definition.target_states
        names = [name for name in definition.variables if name in stored]
        names += definition.options
        fixed = definition.built_in - {SOURCE.value} if self.rule.rewires else definition.built_in
        return [name for name in names if name not in fixed]

    def _set_variable(self, definition: RuleDefinition, name: str, given: Any) -> None:
        """Checks and stores the value of a parameter, or the initial value of a state."""
        declared = definition.variables[name]
        value = checks.magnitude(name, given, declared.unit, self._dt)
        if isinstance(value, Term):
            value = self._with_earlier_values(value.expr)
        if not isinstance(value, Term):
            value = checks.numbers(name, value, declared.unit, declared.within, declared.type)

        if name not in self.rule.params:
            self._initial[name] = self._initial_value(name, value).to(declared.type)
        elif isinstance(value, Term) or value.ndim:
            message = f"'{name}' has one value for the whole connection, and found {checks.kind_of(value)}"
            raise ArgumentError(name, message, "to vary it between synapses, declare it in the rule with 'state'")
        else:
            self._constants[name] = value

    def _with_earlier_values(self, expr: Expr) -> Any:
        """Fills in the parameters and states that are set already. Gives a number if nothing else is read."""
        constants = {
            name: const(self._constants[name].item(), type)
            for name, type in variables(expr).items()
            if name in self._constants
        }
        expr = substitute(expr, constants | self._initial)
        return expr.value if expr.is_const else Term(expr)

    def _initial_value(self, name: str, value: Term | Array) -> Expr:
        """A state's initial value. That of a synapse may read its weight."""
        state = self.rule.states[name]
        if state.scope == "pre":
            return self._per_neuron(name, value, self._synapses.pre, PRE)
        if state.scope == "post":
            return self._per_neuron(name, value, self._synapses.post, POST)
        if isinstance(value, Term):
            return self._synapses.varying(name, value, var(WEIGHT))
        return self._synapses.table(name, value, state.type)

    def _per_neuron(self, name: str, value: Term | Array, end: Selection, index: Expr) -> Expr:
        """The initial value of a state of the sources or the targets. `index` is a neuron's place in its population."""
        state = self.rule.states[name]

        def table(values: Array) -> Expr:
            if not values.ndim:
                return const(values.item(), state.type)
            whole_population = np.zeros(end.population.size, values.dtype)
            whole_population[end.neurons.array] = checks.one_each(name, values, end.shape, "neurons")
            return lookup(whole_population, index)

        if not isinstance(value, Term):
            return table(value)
        formula = as_in_numpy(name, value.expr, self._synapses.pre, self._synapses.post)
        # A draw becomes an unknown variable, and so is refused below.
        expr = bind([formula], lambda _: var("$drawn", value.expr.type), table)[0]
        if variables(expr).keys() - {index.value}:
            raise ArgumentError(name, f"'{name}' must start from numbers, arrays or synapse.{state.scope}")
        return expr

    def _check_requirements(self, definition: RuleDefinition) -> None:
        for condition, message in definition.requirements:
            if variables(condition).keys() - self._constants.keys():
                raise InputError(f"a requirement of '{self.rule.name}' can read only parameters and dt")
            if not evaluate(condition, self._constants).all():
                raise InputError(f"{self.rule.name}: {message}", help="change one of the rule's arguments")

    def _longest_learned_delay(self) -> int:
        """An upper bound, in steps, on the initial delays and on all that the rule can assign."""
        ranges = {name: (value.item(), value.item()) for name, value in self._constants.items()}
        handlers = list(self.rule.handlers.values())
        handlers += [update.assign for update in self.rule.periodic]
        pending = [handler[SECONDS_OF_DELAY] for handler in handlers if SECONDS_OF_DELAY in handler]
        _, longest = bounds(self._synapses.delays)
        # The arms of a choice are bounded apart, since one that keeps the old delay cannot lengthen it.
        while pending:
            value = pending.pop()
            if value.op == "select":
                pending += value.args[1:]
            elif value is not var(SECONDS_OF_DELAY):
                _, seconds = bounds(value, ranges)
                longest = max(longest, seconds / self._dt)
        if not longest < limits.STEPS:
            help = "end the handler with: delay = clip(delay, shortest, longest)"
            raise InputError(f"'{self.rule.name}' can lengthen a delay without limit", self.rule.span, help=help)
        return int(nearest_steps(longest))


def _check_target_states(rule: Rule, post: Selection) -> None:
    target = post.population
    for name in rule.target_states:
        found = target.model.states.get(name)
        if found is None:
            message = f"'{rule.name}' reads '{name}', which is not a state of '{target.name}'"
            raise ArgumentError("rule", message, suggest(name, target.model.states))
        read = rule.states[name]
        if (read.type, read.unit) != (found.type, found.unit):
            message = f"'{rule.name}' reads '{name}' in another unit or type than '{target.name}' has it"
            raise ArgumentError("rule", message, f"write: read {name}: {found.unit or found.type.value}")


def _dendritic_share(rule: Rule, given: Any, post: Selection) -> float:
    share = checks.scalar("dendritic", given, PURE, checks.Range(0, 1))
    obstacles = {
        f"'{rule.name}' takes a reward": rule.takes_reward,
        f"'{rule.name}' changes the delay or the source": DELAY.value in rule.assigned or rule.rewires,
        f"'{rule.name}' reads its target's states": rule.target_states,
        f"'{post.population.name}' sends values": post.population.model.payload is not None,
    }
    for obstacle, stands in obstacles.items():
        if share and stands:
            raise ArgumentError("dendritic", f"the delay cannot be dendritic, as {obstacle}", "leave out 'dendritic'")
    return share


def _weight_range(synapses: Synapses, port: Port) -> tuple[float, float]:
    """The lowest and the highest initial weight. If weights are random, these are the extremes of a sample."""
    if draws(walk([synapses.weights])):
        sample = _sample_weights(synapses)
        low = sample.min()
        high = sample.max()
    else:
        low, high = synapses.bounds(synapses.weights)
    if low == high == 0:
        return 0.0, _TYPICAL_WEIGHTS.get(port.unit, _TYPICAL_PURE_WEIGHT)
    return float(low), float(high)


def _sample_weights(synapses: Synapses) -> Array:
    """Weights at evenly spaced synapses and neurons, drawn from fixed keys."""
    sizes = {
        SYNAPSE.value: max(1, math.prod(synapses.layout.shape)),
        PRE.value: synapses.pre.population.size,
        POST.value: synapses.post.population.size,
    }
    samples = np.arange(_SAMPLES)
    indices = {name: samples * size // _SAMPLES for name, size in sizes.items()}
    sample_index = var("sample", SYNAPSE.type)
    (weight,) = bind([synapses.weights], lambda draw: indexed_bits((draw, 0), sample_index))
    return evaluate(weight, {"sample": samples} | indices)


def _reward_neurons(rule: Rule, neurons: Any, post: Selection) -> Neurons | None:
    if neurons is None:
        if rule.takes_reward:
            raise InputError(f"'{rule.name}' needs reward spikes", help="name their neurons: ', reward = teacher'")
        return None
    if not rule.takes_reward:
        raise ArgumentError("reward", f"'{rule.name}' takes no reward", "leave it out, or use another rule")
    assert isinstance(neurons, Selection)
    if neurons.size not in (1, post.size):
        message = f"'reward' has {neurons.size:,} neurons for {post.size:,} targets"
        raise ArgumentError("reward", message, "give one neuron for all targets, or one for each")
    if not neurons.population.model.sends:
        raise ArgumentError("reward", f"'{neurons.population.name}' sends nothing", "name neurons that spike")
    return neurons.neurons
