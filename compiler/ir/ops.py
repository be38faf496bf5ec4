"""Every primitive operation, with its NumPy meaning and its C text side by side.

The two agree bit for bit on every input, given C compiled with `-fwrapv -ffp-contract=off`. Operations whose
library versions do not agree (exp, log and the like) are not here: `routines.py` builds them from these.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from axonc.compiler.ir.types import BOOL, F32, F64, I32, I64, U32, Array, Type

FLOATS = frozenset({F32, F64})
INTEGERS = frozenset({I32, U32, I64})
NUMBERS = FLOATS | INTEGERS
BITS = INTEGERS | {BOOL}

_RARE = 0.25  # the share of places at which a condition holds


@dataclass(frozen=True)
class Op:
    """In `c`, {0}, {1}, ... are the operands, {f} is the suffix of float library calls and {top} the last bit."""

    arity: int
    accepts: frozenset[Type]
    numpy: Callable[..., Any]
    c: str
    compares: bool = False
    float_c: str | None = None  # in place of `c`, for floats


def _lesser(a: Array, b: Array) -> Any:
    # np.minimum passes a NaN on from either side; C's ternary does so only from the second.
    if a.dtype.kind == "f" and not b.ndim and abs(b) > 0:  # the same against a bound, and far quicker
        return np.fmin(a, b)
    return np.where(a < b, a, b) if a.dtype.kind == "f" else np.minimum(a, b)


def _greater(a: Array, b: Array) -> Any:
    if a.dtype.kind == "f" and not b.ndim and abs(b) > 0:
        return np.fmax(a, b)
    return np.where(a > b, a, b) if a.dtype.kind == "f" else np.maximum(a, b)


def _select(condition: Array, yes: Array, no: Array) -> Any:
    """As `np.where`, which is several times slower when the condition is rare, as a spike or a hold is."""
    if condition.ndim != 1 or no.shape != condition.shape or yes.shape not in ((), no.shape):
        return np.where(condition, yes, no)
    (chosen,) = condition.nonzero()
    if len(chosen) > _RARE * len(condition):
        return np.where(condition, yes, no)
    result = no.copy()
    result[chosen] = yes[chosen] if yes.ndim else yes
    return result


def _shift(direction: np.ufunc) -> Callable[[Array, Array], Any]:
    return lambda a, count: direction(a, count & (8 * a.itemsize - 1))


PRIMITIVES = {
    "add": Op(2, NUMBERS, np.add, "{0} + {1}"),
    "sub": Op(2, NUMBERS, np.subtract, "{0} - {1}"),
    "mul": Op(2, NUMBERS, np.multiply, "{0} * {1}"),
    "div": Op(2, FLOATS, np.divide, "{0} / {1}"),
    # Rounds down, as Python does. Dividing by 0 gives 0, and by -1 never traps.
    "floordiv": Op(
        2,
        frozenset({I32, I64}),
        np.floor_divide,
        "{1} == 0 ? 0 : {1} == -1 ? -{0} : {0} / {1} - ({0} % {1} != 0 && ({0} ^ {1}) < 0)",
    ),
    "neg": Op(1, NUMBERS, np.negative, "-{0}"),
    # GCC would split `abs(x) < c` into branches on the sign of x, and then fail to vectorise the loop.
    "abs": Op(1, NUMBERS - {U32}, np.abs, "{0} < 0 ? -{0} : {0}", float_c="__builtin_fabs{f}({0})"),
    "min": Op(2, NUMBERS, _lesser, "{0} < {1} ? {0} : {1}"),
    "max": Op(2, NUMBERS, _greater, "{0} > {1} ? {0} : {1}"),
    "sqrt": Op(1, FLOATS, np.sqrt, "__builtin_sqrt{f}({0})"),
    "floor": Op(1, FLOATS, np.floor, "__builtin_floor{f}({0})"),
    "rint": Op(1, FLOATS, np.rint, "__builtin_rint{f}({0})"),
    "lt": Op(2, NUMBERS, np.less, "{0} < {1}", compares=True),
    "le": Op(2, NUMBERS, np.less_equal, "{0} <= {1}", compares=True),
    "eq": Op(2, NUMBERS | BITS, np.equal, "{0} == {1}", compares=True),
    "ne": Op(2, NUMBERS | BITS, np.not_equal, "{0} != {1}", compares=True),
    "and": Op(2, BITS, np.bitwise_and, "{0} & {1}"),
    "or": Op(2, BITS, np.bitwise_or, "{0} | {1}"),
    "xor": Op(2, BITS, np.bitwise_xor, "{0} ^ {1}"),
    "not": Op(1, frozenset({BOOL}), np.logical_not, "!{0}"),
    # The count is taken modulo the width. Shifting a signed value right rounds down.
    "shl": Op(2, INTEGERS, _shift(np.left_shift), "{0} << ({1} & {top})"),
    "shr": Op(2, INTEGERS, _shift(np.right_shift), "{0} >> ({1} & {top})"),
    "select": Op(3, NUMBERS | BITS, _select, "{0} ? {1} : {2}"),
}

# These three depend on the node itself: its type, or its table.
CONVERSIONS: dict[str, Callable[[Any], Callable[[Array], Any]]] = {
    "cast": lambda node: lambda a: a.astype(node.type.dtype),
    "bitcast": lambda node: lambda a: a.view(node.type.dtype),
    "lookup": lambda node: lambda index: node.value.array.take(index, mode="clip").astype(node.type.dtype, copy=False),
}
CONVERSIONS_C = {
    "cast": "({type}){0}",
    "bitcast": "((union {{ {source} from; {type} to; }}){{{0}}}).to",
    "lookup": "{table}[{0} < 0 ? 0 : {0} > {last} ? {last} : {0}]",
}
