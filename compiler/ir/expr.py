"""Typed expressions: the one language of neuron models, weights and delays.

Expressions are interned, so equal ones are the same object. `is` and `==` compare structure, an expression can be a
dictionary key, and common subexpressions are shared for free. Operands must have one type; a Python number takes the
type of the other operand. Write `a.eq(b)` for the comparison inside a program.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from typing import Any, TypeAlias
from weakref import WeakValueDictionary

import numpy as np

from axonc.compiler.ir.expr_text import format_nodes
from axonc.compiler.ir.ops import CONVERSIONS, PRIMITIVES
from axonc.compiler.ir.types import BOOL, F64, I32, I64, Array, Type

Operand: TypeAlias = "Expr | float"

_LARGEST_I64_IN_F64 = 2.0**63 - 1024  # 2**63 - 1 itself would round up, out of the type


@dataclass(frozen=True, eq=False)
class Table:
    """A flat, constant array that expressions index."""

    array: Array


class Expr:
    """`value` is the number of a `const`, the name of a `var`, or the table of a `lookup`."""

    __slots__ = ("__weakref__", "args", "op", "type", "value")
    __array_ufunc__ = None  # so that a NumPy scalar on the left defers to the methods below
    _interned: WeakValueDictionary[Any, Expr] = WeakValueDictionary()  # noqa: RUF012

    op: str
    type: Type
    args: tuple[Expr, ...]
    value: Any

    def __new__(cls, op: str, type: Type, args: tuple[Expr, ...] = (), value: Any = None) -> Expr:
        # As text, 0.0 differs from -0.0 and a NaN equals itself.
        exact_value = value.hex() if isinstance(value, float) else value
        key = (op, type.value, args, exact_value)
        node = cls._interned.get(key)
        if node is None:
            node = object.__new__(cls)
            node.op = op
            node.type = type
            node.args = args
            node.value = value
            cls._interned[key] = node
        return node

    def __reduce__(self) -> tuple[Any, ...]:
        """Pickles the nodes as a flat list, so that a deep expression needs no recursion."""
        nodes = walk([self])
        place = {node: number for number, node in enumerate(nodes)}
        records = [(node.op, node.type, [place[arg] for arg in node.args], node.value) for node in nodes]
        return _from_records, (records,)

    @property
    def is_const(self) -> bool:
        return self.op == "const"

    def __repr__(self) -> str:
        definitions, [text] = format_nodes(walk([self]), [self])
        if definitions:
            return f"{text} where {'; '.join(definitions)}"
        return text

    def __bool__(self) -> bool:
        raise TypeError("an expression has no truth value while compiling; use select()")

    # fmt: off
    def __add__(self, other: Operand) -> Expr: return apply("add", self, other)
    def __radd__(self, other: float) -> Expr: return apply("add", other, self)
    def __sub__(self, other: Operand) -> Expr: return apply("sub", self, other)
    def __rsub__(self, other: float) -> Expr: return apply("sub", other, self)
    def __mul__(self, other: Operand) -> Expr: return apply("mul", self, other)
    def __rmul__(self, other: float) -> Expr: return apply("mul", other, self)
    def __truediv__(self, other: Operand) -> Expr: return apply("div", self, other)
    def __rtruediv__(self, other: float) -> Expr: return apply("div", other, self)
    def __neg__(self) -> Expr: return apply("neg", self)
    def __abs__(self) -> Expr: return apply("abs", self)
    def __lt__(self, other: Operand) -> Expr: return apply("lt", self, other)
    def __le__(self, other: Operand) -> Expr: return apply("le", self, other)
    def __gt__(self, other: Operand) -> Expr: return apply("lt", other, self)
    def __ge__(self, other: Operand) -> Expr: return apply("le", other, self)
    def eq(self, other: Operand) -> Expr: return apply("eq", self, other)
    def ne(self, other: Operand) -> Expr: return apply("ne", self, other)
    def __and__(self, other: Operand) -> Expr: return apply("and", self, other)
    def __or__(self, other: Operand) -> Expr: return apply("or", self, other)
    def __xor__(self, other: Operand) -> Expr: return apply("xor", self, other)
    def __invert__(self) -> Expr: return apply("not", self) if self.type is BOOL else self ^ -1
    def __lshift__(self, other: Operand) -> Expr: return apply("shl", self, other)
    def __rshift__(self, other: Operand) -> Expr: return apply("shr", self, other)
    def __mod__(self, other: Operand) -> Expr: return self - self // other * other
    # fmt: on

    def __floordiv__(self, other: Operand) -> Expr:
        if self.type.is_float:
            return apply("floor", self / other)
        divisor = other if isinstance(other, Expr) else const(other, self.type)
        is_power_of_two = divisor.is_const and divisor.value > 0 and divisor.value.bit_count() == 1
        if is_power_of_two:
            return self >> (int(divisor.value).bit_length() - 1)
        return apply("floordiv", self, divisor)

    def to(self, type: Type) -> Expr:
        """Converts. Between integers it wraps; from a float it rounds toward zero and saturates."""
        if type is self.type:
            return self
        if type is BOOL:
            return self.ne(0)
        value = self
        if self.type.is_float and type.is_integer:
            limits = np.iinfo(type.dtype)
            highest = min(float(limits.max), _LARGEST_I64_IN_F64)
            value = clip(self.to(F64), limits.min, highest)
        return _folded(Expr("cast", type, (value,)))

    def bitcast(self, type: Type) -> Expr:
        """The same bits, read as another type of the same width."""
        if type.bits != self.type.bits:
            raise TypeError(f"cannot read {self.type.value} as {type.value}")
        return self if type is self.type else _folded(Expr("bitcast", type, (self,)))


def _from_records(records: list[tuple[str, Type, list[int], Any]]) -> Expr:
    nodes: list[Expr] = []
    for op, type, operands, value in records:
        nodes.append(Expr(op, type, tuple(nodes[place] for place in operands), value))
    return nodes[-1]


def const(value: Any, type: Type = F64) -> Expr:
    """A number, wrapped or rounded to the type."""
    if type.is_integer:
        if value != int(value):
            raise TypeError(f"{value} is not a value of {type.value}")
        modulus = 1 << type.bits
        lowest = 0 if type.dtype.kind == "u" else -modulus // 2
        wrapped = (int(value) - lowest) % modulus + lowest
        return Expr("const", type, (), wrapped)
    return Expr("const", type, (), type.dtype.type(value).item())


def var(name: str, type: Type = F64) -> Expr:
    return Expr("var", type, (), name)


def apply(op: str, *operands: Operand) -> Expr:
    """A primitive operation, type-checked and simplified."""
    primitive = PRIMITIVES[op]
    values = operands[1:] if op == "select" else operands
    type = next((value.type for value in values if isinstance(value, Expr)), F64)
    args = tuple(operand if isinstance(operand, Expr) else const(operand, type) for operand in operands)
    expected = (BOOL, type, type) if op == "select" else (type,) * primitive.arity
    given = tuple(arg.type for arg in args)
    if type not in primitive.accepts or given != expected:
        raise TypeError(f"{op} cannot take {', '.join(arg.type.value for arg in args)}")
    operand = _unchanged_operand(op, args)
    if operand is not None:
        return operand
    result_type = BOOL if primitive.compares else type
    return _folded(Expr(op, result_type, args))


# The right operand with which an operation gives its left one.
_NEUTRAL = {"add": 0, "sub": 0, "mul": 1, "div": 1, "floordiv": 1, "or": 0, "xor": 0, "shl": 0, "shr": 0}
_COMMUTATIVE = ("add", "mul", "or", "xor")


def _unchanged_operand(op: str, args: tuple[Expr, ...]) -> Expr | None:
    """The operand that an operation simply passes on, as `x + 0` does; or None."""
    if op == "select":
        condition, yes, no = args
        if condition.is_const:
            return yes if condition.value else no
        if yes is no:
            return yes
    elif op in _NEUTRAL:
        left, right = args
        if right.is_const and right.value == _NEUTRAL[op]:
            return left
        if left.is_const and left.value == _NEUTRAL[op] and op in _COMMUTATIVE:
            return right
    return None


def _folded(node: Expr) -> Expr:
    """The node's value if all its operands are constants, and otherwise the node."""
    if not all(arg.is_const for arg in node.args):
        return node
    with np.errstate(all="ignore"):
        operands = [np.asarray(arg.value, arg.type.dtype) for arg in node.args]
        return const(numpy_meaning(node)(*operands), node.type)


def is_one_if(node: Expr) -> bool:
    """Whether it is 1 where its first operand holds, and 0 elsewhere, as the count of a single spike is."""
    return node.op == "select" and node.type is I32 and node.args[1:] == (const(1, I32), const(0, I32))


def numpy_meaning(node: Expr) -> Callable[..., Any]:
    """The function that computes a primitive or a conversion from the values of its operands."""
    if node.op in ("shl", "shr"):
        count = node.args[1]
        if count.is_const and 0 <= count.value < node.type.bits:  # the count needs no masking
            return np.left_shift if node.op == "shl" else np.right_shift
    if is_one_if(node):
        return lambda condition, _, __: condition.astype(np.int32)
    if node.op in ("min", "max") and not node.type.is_float:  # there is no NaN to mind
        return np.minimum if node.op == "min" else np.maximum
    if node.op in PRIMITIVES:
        return PRIMITIVES[node.op].numpy
    return CONVERSIONS[node.op](node)


def select(condition: Expr, yes: Operand, no: Operand) -> Expr:
    return apply("select", condition, yes, no)


def minimum(a: Operand, b: Operand) -> Expr:
    return apply("min", a, b)


def maximum(a: Operand, b: Operand) -> Expr:
    return apply("max", a, b)


def clip(value: Expr, low: Operand, high: Operand) -> Expr:
    return minimum(maximum(value, low), high)


def sqrt(value: Expr) -> Expr:
    return apply("sqrt", value)


def floor(value: Expr) -> Expr:
    return apply("floor", value)


def rint(value: Expr) -> Expr:
    """Rounds to the nearest whole number, ties to even."""
    return apply("rint", value)


def wrap(value: Expr, bits: int) -> Expr:
    """The low `bits` bits of a signed integer, as two's complement."""
    spare = value.type.bits - bits
    return (value << spare) >> spare


def lookup(table: Table | Array, index: Expr) -> Expr:
    """`table[index]`, with the index held to the table's ends."""
    table = table if isinstance(table, Table) else Table(np.ravel(table))
    if index.type not in (I32, I64):
        raise TypeError(f"a table's index cannot be {index.type.value}")
    return _folded(Expr("lookup", Type.holding(table.array.dtype), (index,), table))


def walk(roots: Iterable[Expr]) -> list[Expr]:
    """Every node under the roots, once each, operands first."""
    done: dict[Expr, None] = {}
    stack = list(roots)[::-1]
    while stack:
        waiting = [arg for arg in stack[-1].args if arg not in done]
        if waiting:
            stack += waiting[::-1]
        else:
            done[stack.pop()] = None
    return list(done)


def variables(*roots: Expr) -> dict[str, Type]:
    return {node.value: node.type for node in walk(roots) if node.op == "var"}


def rebuild(node: Expr, args: tuple[Expr, ...]) -> Expr:
    """The same operation on other operands."""
    if args == node.args:
        return node
    if node.op in PRIMITIVES:
        return apply(node.op, *args)
    rebuilt = Expr(node.op, node.type, args, node.value)
    return _folded(rebuilt) if node.op in CONVERSIONS else rebuilt


def rewrite(roots: Iterable[Expr], rule: Callable[[Expr], Expr]) -> list[Expr]:
    """Applies `rule` to every node, from the leaves up. It sees each node with its operands already rewritten."""
    roots = list(roots)
    new: dict[Expr, Expr] = {}
    for node in walk(roots):
        args = tuple(new[arg] for arg in node.args)
        new[node] = rule(rebuild(node, args))
    return [new[root] for root in roots]


def substitute(root: Expr, bindings: Mapping[str, Expr]) -> Expr:
    """Replaces variables by name, all at once."""

    def bound(node: Expr) -> Expr:
        if node.op == "var":
            return bindings.get(node.value, node)
        return node

    return rewrite([root], bound)[0]
