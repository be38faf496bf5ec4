"""Writes the C of a learning rule. `templates/plastic.c.j2` has the loops, and this module the statements in them."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

from axonc.compiler.codegen.c_printer import c_type, print_exprs, tables
from axonc.compiler.codegen.templates import render
from axonc.compiler.ir.expr import Expr, Table, variables, walk
from axonc.compiler.ir.model import STEP, TRIAL
from axonc.compiler.ir.network import ONE_STEP
from axonc.compiler.ir.routines import expand
from axonc.compiler.ir.rule import DELAY, REPEAT, SOURCE, VALUE, Assignments, Periodic, Scope
from axonc.compiler.transforms.rule_kernel import RuleKernel, expressions
from axonc.runtime.engines.native.idle_synapses import has_spike, without_spikes
from axonc.runtime.engines.native.memory import WIDEST_VECTOR, storage

# What indexes the states of each scope in the template's loops.
_INDICES: Mapping[Scope, str] = {"pre": "axon", "post": "target", "synapse": "synapse", "shared": "0"}
LOOK_AHEAD = 32  # synapses of a column, between one that is fetched and the one that is updated
_MOST_SHORT_OPERATIONS = 20
_SHORTEST_PADDED_ROW = 3  # synapses; fewer are quicker one by one than as a whole vector


class _Code(NamedTuple):
    """C that evaluates some expressions."""

    loads: Mapping[Scope, str]  # reads each scope's states into locals; the shared ones are in locals already
    body: str  # the statements
    results: Sequence[str]  # a C expression for each value
    post_arrays: Sequence[str]  # the targets' states that it reads
    synapse_arrays: Sequence[str]  # the synapses' states that it reads
    is_short: bool  # whether it takes less time than fetching a synapse from far away


@dataclass(frozen=True)
class PlasticVariant:
    """All that shapes the C of a plastic projection."""

    kernel: RuleKernel
    split: bool  # whether positive and negative weights go to different input channels
    dendritic: bool  # whether part of the delay comes after the synapse
    payloads: tuple[str | None, str | None, str | None]  # the C types of graded pre, post and reward spikes
    by_row: bool = False  # whether the `row_states` are kept only in the first synapse of each row

    @cached_property
    def indirect(self) -> bool:
        """Whether synapses stay in canonical order, so that each row is a list of their indices."""
        rule = self.kernel.rule
        return rule.rewires or any(update.emitted or self.by_column(update) for update in rule.periodic)

    def by_column(self, update: Periodic) -> Assignments | None:
        """What an update of all synapses in every step does to those without a spike, if it is quickest by column.

        That is so if it reads the targets' states and none of the axons'. A column then streams through memory.
        """
        assignments = self.kernel.within("synapse", update.assign)
        if update.period is not ONE_STEP or update.gates:
            return None
        usual = without_spikes(assignments)
        is_quicker = "post" in self._scopes_read(assignments) and "pre" not in self._scopes_read(usual)
        return usual if is_quicker else None

    def _scopes_read(self, assignments: Assignments) -> set[Scope]:
        read = variables(*assignments.values())
        return {state.scope for name, state in self.kernel.rule.states.items() if name in read}

    @cached_property
    def row_states(self) -> list[str]:
        """The synapses' states that stay equal along a row, if all of them start so.

        A rule of short-term plasticity has them, since it hears only of its axon's spikes.
        """
        rule = self.kernel.rule
        arrival = self.kernel.within("synapse", rule.on_pre)
        elsewhere = [rule.on_post, rule.on_reward, *(update.assign for update in rule.periodic)]
        is_used_elsewhere = any(self.kernel.within("synapse", assignments) for assignments in elsewhere)
        is_used_elsewhere |= any(update.sums for update in rule.periodic)
        if is_used_elsewhere or self.indirect or DELAY.value in arrival or "post" in self._scopes_read(arrival):
            return []
        used = {*arrival, *variables(*arrival.values())}
        return [name for name, state in rule.states.items() if state.scope == "synapse" and name in used]

    @cached_property
    def tables(self) -> list[Table]:
        return tables(expressions(self.kernel.rule))

    def source(self, name: str) -> str:
        rule = self.kernel.rule
        return render(
            __package__,
            "plastic.c.j2",
            variant=self,
            name=name,
            rule=rule,
            payloads=dict(zip(rule.handlers, self.payloads, strict=True)),
            constants=[c_type(storage(constant.type.dtype)) for constant in self.kernel.constants.values()],
            states=[c_type(storage(state.type.dtype)) for state in rule.states.values()],
            shared=[self.array(state) for state, declared in rule.states.items() if declared.scope == "shared"],
            tables=[c_type(table.array.dtype) for table in self.tables],
            by_row=replace(self, by_row=True) if self.row_states else None,
            has_spike=has_spike(self.kernel),
            WIDEST_VECTOR=WIDEST_VECTOR,
            LOOK_AHEAD=LOOK_AHEAD,
            SHORTEST_PADDED_ROW=_SHORTEST_PADDED_ROW,
            DELAY=DELAY.value,
            SOURCE=SOURCE.value,
        )

    @property
    def delivery(self) -> _Code:
        """Its results are a synapse's weight, and the weight times the spike's payload."""
        amount = self.kernel.rule.amount
        return self.evaluating([amount, amount * VALUE.to(amount.type)])

    def _scope(self, state: str) -> Scope:
        return "pre" if self.by_row and state in self.row_states else self.kernel.rule.states[state].scope

    def _element(self, state: str) -> str:
        index = "rows[axon]" if self.by_row and state in self.row_states else _INDICES[self._scope(state)]
        return f"{self.array(state)}[{index}]"

    def array(self, state: str) -> str:
        """The C name of a state's array."""
        number = list(self.kernel.rule.states).index(state)
        return f"state{number}"

    @cached_property
    def _names(self) -> dict[str | Table, str]:
        """The C name of everything that an expression can read."""
        names: dict[str | Table, str] = {}
        for builtin in (STEP, TRIAL, VALUE, REPEAT):
            names[builtin.value] = builtin.value[1:]  # without its sigil
        for number, constant in enumerate(self.kernel.constants):
            names[constant] = f"constant{number}"
        for state in self.kernel.rule.states:
            names[state] = f"old_{self.array(state)}"
        for number, table in enumerate(self.tables):
            names[table] = f"table{number}"
        return names

    def evaluating(self, roots: Sequence[Expr]) -> _Code:
        read = variables(*roots)
        loads = dict.fromkeys(_INDICES, "")
        arrays: dict[Scope, list[str]] = {scope: [] for scope in _INDICES}
        for name, state in self.kernel.rule.states.items():
            if name in read:
                loads[self._scope(name)] += f"const {state.type.c} {self._names[name]} = {self._element(name)}; "
                arrays[self._scope(name)].append(self.array(name))
        statements, results = print_exprs(roots, self._names)
        is_short = sum(bool(node.args) for node in walk(expand(roots))) <= _MOST_SHORT_OPERATIONS
        return _Code(loads, "\n".join(statements), results, arrays["post"], arrays["synapse"], is_short)

    def assigning(self, scope: Scope, assignments: Assignments, only_if: str = "") -> _Code | None:
        """C that makes the assignments to one scope's states, if there are any. `only_if` is a condition in C."""
        in_scope = {state: value for state, value in assignments.items() if self._scope(state) == scope}
        if not in_scope:
            return None
        code = self.evaluating(list(in_scope.values()))
        body = code.body
        for state, result in zip(in_scope, code.results, strict=True):
            element = self._element(state)
            if only_if:
                body += f"\n{{ const __typeof__({element}) fresh = {result}, kept = {element}; "
                body += f"{element} = {only_if} ? fresh : kept; }}"
            else:
                body += f"\n{element} = {result};"
        return code._replace(body=body)

    def arguments(self, update: Periodic) -> list[str]:
        """The arrays and constants that an emitted function takes."""
        assert update.emitted
        states = self.kernel.rule.states
        return [self.array(name) if name in states else self._names[name] for name in update.emitted.arguments]
