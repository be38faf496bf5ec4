"""Terms: numbers that are known only per neuron, per synapse or per step.

A term wraps an IR expression and adds what NumPy users expect: mixed types promote, and `/` is true division. Random
draws and arrays enter a term as placeholders, which `bind` ties to a stream and an index once the term's use is known.
"""

from __future__ import annotations

import itertools
import operator
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import Any

import numpy as np

from axonc.compiler.arrays import has_masked
from axonc.compiler.diagnostics import InputError
from axonc.compiler.ir import routines
from axonc.compiler.ir.expr import Expr, Table, const, lookup, rewrite, var
from axonc.compiler.ir.types import BOOL, F32, F64, I32, I64, U32, Array, Type

_ELEMENT = var("$element", I64)  # stands for the index into an array, until `bind` supplies the real one
_DRAW = "$draw"  # what the name of each unbound draw starts with
_draws = itertools.count()
_MOST_INTEGER_POWER = 64  # a higher power of an integer is computed as a float


@dataclass(frozen=True, eq=False)
class _Elements(Table):
    """An array with one value per neuron or synapse, in the shape that the user gave."""

    shape: tuple[int, ...]


class Subscripted(Table):
    """An array that a synapse's formula indexes with square brackets. `wiring/neuron_numbers.py` resolves it."""


def _operator(function: Callable[[Expr, Expr], Expr], at_least: Type = I32, flip: bool = False) -> Any:
    """Makes an operator method of `Term`. With `flip` it is the reflected one, such as `__radd__`."""

    def method(self: Term, other: Any) -> Any:
        if not isinstance(other, Term | int | float | np.ndarray | np.generic | list):
            return NotImplemented
        if flip:
            return combine(function, other, self, at_least=at_least)
        return combine(function, self, other, at_least=at_least)

    return method


def _divide(a: Expr, b: Expr) -> Expr:
    return a / b if a.type.is_float else a.to(F64) / b.to(F64)


def _power(base: Expr, exponent: Expr) -> Expr:
    is_small_power = exponent.is_const and 0 <= exponent.value <= _MOST_INTEGER_POWER
    if base.type.is_float or is_small_power:
        return routines.power(base, exponent)
    return routines.power(base.to(F64), exponent.to(F64))


class Term:
    __slots__ = ("expr",)
    __array_ufunc__ = None  # so that an array on the left defers to the methods below

    def __init__(self, expr: Expr) -> None:
        self.expr = expr

    def __repr__(self) -> str:
        return f"<Term of type {self.expr.type.value}>"

    def __bool__(self) -> bool:
        raise InputError("this value is not known until the network runs", help="choose with where(condition, a, b)")

    def __neg__(self) -> Term:
        return combine(operator.neg, self)

    def __pos__(self) -> Term:
        return self

    def __abs__(self) -> Term:
        return combine(abs, self)

    def __invert__(self) -> Term:
        return combine(operator.invert, self, at_least=BOOL)

    __add__ = _operator(operator.add)
    __sub__ = _operator(operator.sub)
    __mul__ = _operator(operator.mul)
    __truediv__ = _operator(_divide)
    __floordiv__ = _operator(operator.floordiv)
    __mod__ = _operator(operator.mod)
    __pow__ = _operator(_power)
    __lshift__ = _operator(operator.lshift)
    __rshift__ = _operator(operator.rshift)

    __radd__ = _operator(operator.add, flip=True)
    __rsub__ = _operator(operator.sub, flip=True)
    __rmul__ = _operator(operator.mul, flip=True)
    __rtruediv__ = _operator(_divide, flip=True)
    __rfloordiv__ = _operator(operator.floordiv, flip=True)
    __rmod__ = _operator(operator.mod, flip=True)
    __rpow__ = _operator(_power, flip=True)
    __rlshift__ = _operator(operator.lshift, flip=True)
    __rrshift__ = _operator(operator.rshift, flip=True)

    __and__ = __rand__ = _operator(operator.and_, BOOL)
    __or__ = __ror__ = _operator(operator.or_, BOOL)
    __xor__ = __rxor__ = _operator(operator.xor, BOOL)

    __lt__ = _operator(operator.lt)
    __le__ = _operator(operator.le)
    __gt__ = _operator(operator.gt)
    __ge__ = _operator(operator.ge)
    __eq__ = _operator(Expr.eq, BOOL)
    __ne__ = _operator(Expr.ne, BOOL)


def expression(value: Any) -> Expr:
    """A term, a number or an array as an expression of its own natural type."""
    if isinstance(value, Term):
        return value.expr
    if has_masked(value):
        raise InputError(
            "an array in this formula has masked entries", help="say what they stand for, with its filled()"
        )
    array = np.asarray(value)
    if array.dtype.kind not in "biuf":
        raise InputError(f"expected a number, and found {value!r:.40}")
    if array.ndim:
        table = _Elements(array.flatten(), array.shape)
        return lookup(table, _ELEMENT)
    number = array.item()
    if isinstance(number, bool):
        return const(number, BOOL)
    if isinstance(number, float):
        return const(number, F64)
    fits_32_bits = -(2**31) <= number < 2**31
    return const(number, I32 if fits_32_bits else I64)


def promoted(*values: Any, at_least: Type = I32) -> list[Expr]:
    """The values in one type. As in NumPy, a plain number takes the terms' type where that can hold it.

    If all of them are bools, they become `at_least`.
    """
    exprs = [expression(value) for value in values]
    types = set()
    plain_numbers = []
    for value, expr in zip(values, exprs, strict=True):
        if isinstance(value, Term) or expr.args:
            types.add(expr.type)
        elif expr.is_const:
            plain_numbers.append(expr)
    for number in plain_numbers:
        fits_unsigned = number.type.is_integer and 0 <= number.value < 2**32
        adapts = F32 in types or (U32 in types and fits_unsigned)
        if not adapts:
            types.add(number.type)
    common = _common_type(types - {BOOL}, at_least)
    return [expr.to(common) for expr in exprs]


def _common_type(types: set[Type], default: Type) -> Type:
    if not types:
        return default
    if len(types) == 1:
        return next(iter(types))
    return F64 if types & {F32, F64} else I64


def combine(function: Callable[..., Expr], *values: Any, at_least: Type = I32) -> Term:
    """Applies an operation of the IR to values, after bringing them to one type."""
    operands = promoted(*values, at_least=at_least)
    try:
        return Term(function(*operands))
    except TypeError:
        raise InputError(
            f"this operation cannot take values of type {operands[0].type.value}",
            help="convert with int(x), i64(x) or float(x)",
        ) from None


def fresh_draw() -> Expr:
    """32 random bits, independent of every other draw's."""
    return var(f"{_DRAW}{next(_draws)}", U32)


def draws(nodes: Iterable[Expr]) -> set[Expr]:
    """Those of the nodes that are draws not yet tied to a stream."""
    return {node for node in nodes if node.op == "var" and node.value.startswith(_DRAW)}


def bind(
    roots: Iterable[Expr], bits: Callable[[int], Expr], elements: Callable[[Array], Expr] | None = None
) -> list[Expr]:
    """Replaces the k-th distinct draw by `bits(k)`, and each array by `elements(array)`."""
    numbers = itertools.count()

    def replace(node: Expr) -> Expr:
        if node.op == "var" and node.value.startswith(_DRAW):
            return bits(next(numbers))
        if elements and isinstance(node.value, _Elements):
            return elements(node.value.array.reshape(node.value.shape))
        return node

    return rewrite(roots, replace)
