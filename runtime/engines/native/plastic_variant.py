"""Writes the C of a learning rule. `templates/plastic.c.j2` has the loops, and this module the statements in them."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

from axonc.compiler.codegen.c_printer import c_type, print_exprs, tables
from axonc.compiler.codegen.templates import render
from axonc.compiler.ir.expr import Expr, Table, variables, walk
from axonc.compiler.ir.model import STEP, TRIAL
from axonc.compiler.ir.routines import expand
from axonc.compiler.ir.rule import DELAY, REPEAT, SOURCE, VALUE, Assignments, Periodic, Scope
from axonc.compiler.transforms.rule_kernel import RuleKernel, expressions
from axonc.runtime.engines.native.memory import VECTOR_LANES, storage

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

    @property
    def indirect(self) -> bool:
        """Whether synapses stay in canonical order, so that each row is a list of their indices."""
        rule = self.kernel.rule
        return rule.rewires or any(update.emitted for update in rule.periodic)

    @cached_property
    def tables(self) -> list[Table]:
        return tables(expressions(self.kernel.rule))

    def source(self, name: str) -> str:
        rule = self.kernel.rule
        scaled_amount = rule.amount * VALUE.to(rule.amount.type)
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
            delivery=self.evaluating([rule.amount, scaled_amount]),
            VECTOR_LANES=VECTOR_LANES,
            LOOK_AHEAD=LOOK_AHEAD,
            SHORTEST_PADDED_ROW=_SHORTEST_PADDED_ROW,
            DELAY=DELAY.value,
            SOURCE=SOURCE.value,
        )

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
                element = f"{self.array(name)}[{_INDICES[state.scope]}]"
                loads[state.scope] += f"const {state.type.c} {self._names[name]} = {element}; "
                arrays[state.scope].append(self.array(name))
        statements, results = print_exprs(roots, self._names)
        is_short = sum(bool(node.args) for node in walk(expand(roots))) <= _MOST_SHORT_OPERATIONS
        return _Code(loads, "\n".join(statements), results, arrays["post"], arrays["synapse"], is_short)

    def assigning(self, scope: Scope, assignments: Assignments, only_if: str = "") -> _Code | None:
        """C that makes the assignments to one scope's states, if there are any. `only_if` is a condition in C."""
        in_scope = self.kernel.within(scope, assignments)
        if not in_scope:
            return None
        code = self.evaluating(list(in_scope.values()))
        body = code.body
        for state, result in zip(in_scope, code.results, strict=True):
            element = f"{self.array(state)}[{_INDICES[scope]}]"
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
