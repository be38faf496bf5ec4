"""Makes a formula of `synapse.pre` and `synapse.post` compute as it would on NumPy's arrays.

The IR holds a neuron's number in 32 bits, in which the square of a difference of 46,341 already wraps around. And its
tables hold an index to their ends, where NumPy counts a negative one from the end and refuses one that is too large.
"""

from axonc.compiler.ir.bounds import Interval, all_bounds, bounds, type_range
from axonc.compiler.ir.evaluate import evaluate
from axonc.compiler.ir.expr import Expr, lookup, rebuild, rewrite, select, variables, walk
from axonc.compiler.ir.network import POST, PRE
from axonc.compiler.ir.types import I32, I64
from axonc.frontends.builder.values.checks import ArgumentError
from axonc.frontends.builder.values.terms import Subscripted
from axonc.frontends.builder.wiring.selections import Selection

_GROWING = {"add", "sub", "mul"}
# These mean the same in a wider type. Operations on bits do not, so they still take the low 32.
_WIDENING = _GROWING | {"neg", "abs", "min", "max", "floordiv", "shr", "select", "lt", "le", "eq", "ne"}


def as_in_numpy(name: str, formula: Expr, pre: Selection, post: Selection) -> Expr:
    """`name` is that of the argument which has the formula."""
    ends = {PRE.value: pre, POST.value: post}
    if variables(formula).keys().isdisjoint(ends):
        return formula
    for node in _unguarded(formula):
        if isinstance(node.value, Subscripted):
            _require_within(name, node, ends)
    ranges: dict[str, Interval] = {number: (0, end.population.size - 1) for number, end in ends.items()}
    return _widened(_counting_from_the_end(formula, ranges), ranges)


def _unguarded(formula: Expr) -> list[Expr]:
    """The nodes whose values count at every synapse, since no condition chooses between them."""
    counted = {formula}
    nodes = []
    for node in reversed(walk([formula])):
        if node in counted:
            nodes.append(node)
            counted.update(node.args[:1] if node.op == "select" else node.args)
    return nodes


def _require_within(name: str, node: Expr, ends: dict[str, Selection]) -> None:
    """Checks an index that reads only one end. Which pairs of ends occur is not known until they are drawn."""
    (index,) = node.args
    length = len(node.value.array)
    for number, end in ends.items():
        if variables(index).keys() != {number}:
            continue
        neurons = end.neurons.array.astype(I32.dtype)
        places = evaluate(index, {number: neurons})
        is_outside = (places < -length) | (places >= length)
        if is_outside.any():
            first = is_outside.argmax()
            message = (
                f"'{name}' reads index {places[first]} of an array of {length:,} values, "
                f"for neuron {neurons[first]} of '{end.population.name}'"
            )
            raise ArgumentError(name, message, "synapse.pre and synapse.post count within the whole population")


def _counting_from_the_end(formula: Expr, ranges: dict[str, Interval]) -> Expr:
    def resolved(node: Expr) -> Expr:
        if not isinstance(node.value, Subscripted):
            return node
        (index,) = node.args
        lowest, _ = bounds(index, ranges)
        if lowest < 0:
            index = select(index < 0, index + len(node.value.array), index)
        return lookup(node.value.array, index)

    [formula] = rewrite([formula], resolved)
    return formula


def _widened(formula: Expr, ranges: dict[str, Interval]) -> Expr:
    """Computes in 64 bits from wherever the neurons' numbers may outgrow 32."""
    known = all_bounds([formula], ranges)
    new: dict[Expr, Expr] = {}
    for node in walk([formula]):
        args = [new[arg] for arg in node.args]
        has_wide_operand = any(new[arg].type is not arg.type for arg in node.args)
        is_unbounded = node.type is I32 and node.op in _GROWING and known[node] == type_range(I32)
        may_wrap = is_unbounded and variables(node).keys() <= ranges.keys()
        if may_wrap or (has_wide_operand and node.op in _WIDENING):
            args = [arg.to(I64) if arg.type is I32 else arg for arg in args]
        elif node.op not in ("cast", "lookup"):
            args = [new[arg].to(arg.type) for arg in node.args]
        new[node] = rebuild(node, tuple(args))
    return new[formula]
