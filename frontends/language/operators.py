"""What operators, indices and attributes mean on the values of the language."""

import math
import operator
from collections.abc import Callable
from types import SimpleNamespace
from typing import Any

import numpy as np

from axonc.compiler.diagnostics import InputError, suggest
from axonc.frontends import limits
from axonc.frontends.builder.columns.pathways import PathwayHandle
from axonc.frontends.builder.models.definition import Signed
from axonc.frontends.builder.values import functions
from axonc.frontends.builder.values.checks import kind_of
from axonc.frontends.builder.values.terms import Term
from axonc.frontends.builder.values.units import Quantity, join, split
from axonc.frontends.builder.wiring.connections import Connection
from axonc.frontends.builder.wiring.selections import Member, Selection, index_part

_SCALARS = (int, float, bool)
_BINARY: dict[str, Callable[[Any, Any], Any]] = {
    "+": operator.add, "-": operator.sub, "*": operator.mul, "/": operator.truediv, "//": operator.floordiv,
    "%": operator.mod, "**": operator.pow, "@": operator.matmul, "<<": operator.lshift, ">>": operator.rshift,
    "&": operator.and_, "|": operator.or_, "^": operator.xor, "<": operator.lt, "<=": operator.le, ">": operator.gt,
    ">=": operator.ge, "==": operator.eq, "!=": operator.ne,
}  # fmt: skip


class Instance:
    """One use of a module: the names that its body defined."""

    def __init__(self, name: str, members: dict[str, Any]) -> None:
        self.name = name
        self.members = members

    def __repr__(self) -> str:
        return f"the instance '{self.name}'"


def numeric(value: Any) -> Any:
    """The value as arithmetic takes it."""
    if isinstance(value, int | float | Quantity | Term):
        return value
    if isinstance(value, np.ndarray) and value.dtype != object:
        return value
    if isinstance(value, range):
        limits.check_array(length(value))
        return np.arange(value.start, value.stop, value.step)
    if isinstance(value, Signed):
        return value.exc + value.inh
    raise InputError(f"expected a number, and found {kind_of(value)}")


def length(value: Any) -> int:
    if isinstance(value, range):  # len() overflows on the longest
        return max(0, -((value.start - value.stop) // value.step))
    sized = value.magnitude if isinstance(value, Quantity) else value
    if not isinstance(sized, Selection | np.ndarray):
        raise InputError(f"expected an array, a range or neurons, and found {kind_of(value)}", help="try range(n)")
    return len(sized)


def plain(value: Any) -> Any:
    """NumPy's scalars become Python's, whose integers cannot wrap unseen."""
    if isinstance(value, Quantity):
        return Quantity(plain(value.magnitude), value.unit)
    if isinstance(value, np.generic) or (isinstance(value, np.ndarray) and not value.ndim):
        return value.item()
    return value


def binary(symbol: str) -> Callable[[Any, Any], Any]:
    """The function for an operator. It checks sizes first, so that no operation can exhaust the machine."""
    function = _BINARY[symbol]

    def apply(a: Any, b: Any) -> Any:
        if type(a) not in _SCALARS or type(b) not in _SCALARS:
            if isinstance(a, str) and isinstance(b, str) and symbol in ("==", "!="):
                return function(a, b)
            a = numeric(a)
            b = numeric(b)
            _check_shapes(symbol, split(a)[0], split(b)[0])
        elif symbol in ("**", "<<") and _surely_overflows(symbol, a, b):
            raise _too_large()
        try:
            return _checked(function(a, b))
        except TypeError:
            help = "a power is written **" if symbol == "^" else "it works on integers with no unit"
            raise InputError(f"'{symbol}' cannot take {kind_of(a)} and {kind_of(b)}", help=help) from None

    return apply


def _surely_overflows(symbol: str, base: Any, exponent: Any) -> bool:
    """Whether an integer's power or left shift is too large to be worth computing."""
    if type(base) is not int or type(exponent) is not int or exponent <= limits.INTEGER_BITS:
        return False
    bases_that_stay_small = (-1, 0, 1) if symbol == "**" else (0,)
    return base not in bases_that_stay_small


def _check_shapes(symbol: str, a: Any, b: Any) -> None:
    if isinstance(a, np.ndarray) and isinstance(b, np.ndarray):
        if symbol == "@":
            rows = math.prod(a.shape[:-1])
            columns = b.size // max(1, a.shape[-1])
            limits.check_array(rows * columns)
        else:
            functions.check_broadcast(a, b)


def _checked(result: Any) -> Any:
    found = result.magnitude if type(result) is Quantity else result
    if type(found) is int and found.bit_length() > limits.INTEGER_BITS:
        raise _too_large()
    if type(found) is complex:
        raise InputError("a negative number has no real fractional power", help="take abs(x) first")
    return plain(result) if isinstance(found, np.generic) else result


def _too_large() -> InputError:
    return InputError(f"this integer has more than {limits.INTEGER_BITS} bits, which is the limit", help="use a float")


def truth(value: Any) -> Any:
    """A bool, an array of them or a term."""
    if isinstance(value, bool):
        return value
    value = numeric(value)
    if isinstance(value, Quantity):
        raise InputError("a value with a unit is not a condition", help="compare it with something")
    return functions.TYPES["bool"](value)


def decided(value: Any) -> bool:
    """A condition that must be known now, as that of an `if` around statements."""
    value = truth(value)
    if isinstance(value, np.ndarray):
        raise InputError(f"a condition must be one value, and found {kind_of(value)}", help="reduce it with min or max")
    return bool(value)


def _invert(value: Any) -> Any:
    if isinstance(value, bool):
        return not value
    return ~numeric(value)


UNARY: dict[str, Callable[[Any], Any]] = {
    "-": lambda value: -numeric(value),
    "+": numeric,
    "~": _invert,
    "not": lambda value: _invert(truth(value)),
}


def make_array(items: list[Any]) -> Any:
    """Numbers make an array of one unit. Anything else makes a list, to index or to loop over."""
    if all(type(item) in _SCALARS for item in items):
        return split(items)[0] if items else np.zeros(0, np.int64)
    if not all(map(_is_known_number, items)):
        return np.fromiter(items, object, len(items))
    items = [numeric(item) for item in items]
    limits.check_array(sum(np.size(split(item)[0]) for item in items))
    return join(*split(items))


def _is_known_number(value: Any) -> bool:
    found = value.magnitude if isinstance(value, Quantity) else value
    if isinstance(found, np.ndarray):
        return bool(found.dtype != object)
    return isinstance(found, int | float | range)


def index(value: Any, where: Any) -> Any:
    if isinstance(value, Selection):
        return value[where]
    if type(where) is int and isinstance(value, np.ndarray) and value.dtype.kind in "iuf":  # as in most long loops
        return plain(value[where])
    if isinstance(value, Member) and isinstance(value.owner, Selection):
        raise InputError("the index belongs before the dot", help=f"write {value.owner.label}[...].{value.name}")
    if isinstance(where, Term):
        return functions.subscripted(numeric(value), where)
    array, unit = split(numeric(value) if isinstance(value, range) else value)
    if not isinstance(array, np.ndarray):
        raise InputError(f"{kind_of(value)} cannot be indexed")
    if type(where) is not int:
        parts = where if isinstance(where, tuple) else (where,)
        where = tuple(map(index_part, parts))
        index_arrays = [part for part in where if isinstance(part, np.ndarray) and part.dtype != bool]
        functions.check_broadcast(*index_arrays)
    return join(plain(array[where]), unit)


def attribute(value: Any, name: str) -> Any:
    if isinstance(value, Selection | Connection | PathwayHandle):
        return Member(value, name)
    if isinstance(value, np.ndarray) and value.dtype == object:  # of each instance in an array of them
        found = (attribute(item, name) for item in value.flat)
        return np.fromiter(found, object, value.size).reshape(value.shape)
    members = _members(value)
    if name not in members:
        raise InputError(f"{kind_of(value)} has no '{name}'", help=suggest(name, members))
    return members[name]


def _members(value: Any) -> dict[str, Any]:
    """All that a model can reach with a dot. Python's own attributes are never among them."""
    if isinstance(value, Instance):
        return value.members
    if isinstance(value, Signed):
        return value._asdict()
    if isinstance(value, SimpleNamespace):
        return vars(value)
    if isinstance(value, np.ndarray | Quantity):
        array, unit = split(value)
        if isinstance(array, np.ndarray):
            return {"T": join(array.T, unit), "shape": np.array(array.shape), "size": array.size}
    return {}
