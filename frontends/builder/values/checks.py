"""Checks on the values that users give: unit, type, range and shape."""

import math
from dataclasses import dataclass
from typing import Any, NoReturn

import numpy as np

from axonc.compiler.arrays import has_masked
from axonc.compiler.diagnostics import InputError, Span
from axonc.compiler.ir.bounds import type_range
from axonc.compiler.ir.expr import const, substitute
from axonc.compiler.ir.model import DT
from axonc.compiler.ir.timegrid import nearest_steps
from axonc.compiler.ir.types import F64, I64, Array, Type
from axonc.frontends import limits
from axonc.frontends.builder.values.terms import Term
from axonc.frontends.builder.values.units import PURE, TIME, Unit, in_seconds, show

_EXACT_FLOATS = 2**53  # a float64 holds every whole number below this


class ArgumentError(InputError):
    """An error in one named argument, so that the language can point at it."""

    def __init__(self, argument: str, message: str, help: str | None = None) -> None:
        super().__init__(message, help=help)
        self.argument = argument


def defined_twice(what: str, span: Span | None, first: Span | None, help: str = "rename one of them") -> InputError:
    if span is not None and span == first:
        return InputError(f"{what} is defined again on each pass", span, help="use a module, and an array of instances")
    return InputError(f"{what} is defined twice", span, others=[("first defined here", first)], help=help)


@dataclass(frozen=True)
class Range:
    """Allowed values, in SI units. Each end is included unless it is open."""

    low: float = -math.inf
    high: float = math.inf
    open_low: bool = False
    open_high: bool = False
    allows_infinity: bool = False  # whether a value may be infinite, which is otherwise refused

    def holds(self, values: Any) -> Any:
        above_low = values > self.low if self.open_low else values >= self.low
        below_high = values < self.high if self.open_high else values <= self.high
        return above_low & below_high

    def describe(self, unit: Unit) -> str:
        conditions = []
        if math.isfinite(self.low):
            relation = "above" if self.open_low else "at least"
            conditions.append(f"{relation} {show(self.low, unit)}")
        if math.isfinite(self.high):
            relation = "below" if self.open_high else "at most"
            conditions.append(f"{relation} {show(self.high, unit)}")
        return " and ".join(conditions)


ANY = Range()
POSITIVE = Range(0, open_low=True)
NOT_NEGATIVE = Range(0)
PROBABILITY = Range(0, 1)


def kind_of(value: Any) -> str:
    """What a value is, for a message."""
    if isinstance(value, str):
        return f"the text {value!r:.40}"
    if isinstance(value, np.ndarray):
        return f"an array of shape {value.shape}" if value.dtype.kind in "biuf" else "an array of other things"
    if isinstance(value, Term):
        return "a value that varies"
    if type(value) in (tuple, list):
        return "a list"
    if callable(value) and not hasattr(value, "name"):
        return "a function"
    return f"{value!r:.60}"


def _is_numeric(value: Any) -> bool:
    return isinstance(value, np.ndarray | np.generic) and value.dtype.kind in "biuf"


def magnitude(name: str, value: Any, unit: Unit, dt: float | None = None) -> Any:
    """The SI magnitude of a value that must have this unit."""
    found, found_unit = in_seconds(value, dt)
    if not isinstance(found, float | int | Term) and not _is_numeric(found):
        raise ArgumentError(name, f"'{name}' needs {unit.describe()}, and found {kind_of(found)}", "give it a number")
    if found_unit != unit:
        help = "leave the unit out" if unit == PURE else "write the number with its unit; none is ever assumed"
        raise ArgumentError(name, f"'{name}' needs {unit.describe()}, and found {found_unit.describe()}", help)
    if isinstance(found, Term) and dt is not None:
        expr = substitute(found.expr, {DT.value: const(dt)})
        return expr.value if expr.is_const else Term(expr)
    return found


def numbers(name: str, found: Any, unit: Unit = PURE, within: Range = ANY, type: Type = F64) -> Array:
    """A private copy of magnitudes, each finite, in its range, and held by the type."""
    if isinstance(found, Term):
        raise ArgumentError(name, f"'{name}' cannot be random or vary", "give it a number or an array")
    if has_masked(found):
        help = "say what they stand for, with its filled(); only matrix(w) and random(p) read them as no synapse"
        raise ArgumentError(name, f"'{name}' has masked entries", help)
    values = np.asarray(found)
    if values.dtype.kind not in "biuf":
        raise ArgumentError(name, f"'{name}' needs numbers of at most {limits.INTEGER_BITS} bits")
    is_number = ~np.isnan(values) if within.allows_infinity else np.isfinite(values)
    _require(name, values, unit, is_number, "a finite number")
    if within is not ANY:
        _require(name, values, unit, within.holds(values), within.describe(unit))
    if not type.is_float:
        if values.dtype.kind == "f":
            _require(name, values, unit, values == np.rint(values), "a whole number")
        if values.dtype != type.dtype:
            held = Range(*type_range(type))
            _require(name, values, unit, held.holds(values), f"{held.describe(unit)}, to fit {type.value}")
    return values.astype(type.dtype)


def _require(name: str, values: Array, unit: Unit, good: Any, need: str) -> None:
    if not good.all():
        index = first_index(~good)
        place = f"{name}{list(index)}" if index else name
        _refuse(name, place, show(values[index].item(), unit), need)


def _refuse(name: str, place: str, found: str, need: str) -> NoReturn:
    raise ArgumentError(name, f"'{name}' must be {need}, and {place} is {found}", f"make it {need}")


def first_index(mask: Any) -> tuple[int, ...]:
    """The index of the first true element."""
    index = np.unravel_index(np.argmax(mask), np.shape(mask))
    return tuple(map(int, index))


def are_whole(floats: Array) -> bool:
    """Whether these floats can all be read as integers with no loss."""
    is_whole = floats == np.rint(floats)
    return bool(np.all(is_whole & (abs(floats) < _EXACT_FLOATS)))


def scalar(name: str, value: Any, unit: Unit = PURE, within: Range = ANY, dt: float | None = None) -> float:
    """One checked number, in SI units."""
    found = magnitude(name, value, unit, dt)
    if type(found) is float and math.isfinite(found) and within.holds(found):
        return found
    values = numbers(name, found, unit, within)
    return float(_single(name, values))


def integers(name: str, value: Any, within: Range = ANY) -> Array:
    """Checked whole numbers with no unit."""
    found = magnitude(name, value, PURE)
    return numbers(name, found, PURE, within, I64)


def whole(name: str, value: Any, within: Range = NOT_NEGATIVE) -> int:
    """One checked whole number with no unit."""
    values = integers(name, value, within)
    return int(_single(name, values))


def flag(name: str, value: Any) -> bool:
    """True or false, which may also be written 1 or 0."""
    return value if isinstance(value, bool) else bool(whole(name, value, Range(0, 1)))


def _single(name: str, values: Array) -> Array:
    if values.ndim:
        raise ArgumentError(name, f"'{name}' needs one number, and found {kind_of(values)}", "pick one by its index")
    return values


def count_steps(name: str, value: Any, dt: float) -> int:
    """A length of time as a number of steps, at least 1."""
    seconds = scalar(name, value, TIME, POSITIVE, dt)
    limits.check(seconds / dt, limits.STEPS, f"steps in '{name}'", "shorten it, or lengthen dt")
    steps = int(nearest_steps(seconds / dt))
    if steps < 1:
        _refuse(name, name, show(seconds, TIME), f"at least one step of {show(dt, TIME)}")
    return steps


def indices(name: str, value: Any, size: int, owner: str) -> Array:
    """A flat list of places among the `size` neurons of `owner`."""
    values = integers(name, value)
    if sum(length > 1 for length in values.shape) > 1:
        raise ArgumentError(name, f"'{name}' needs a flat list, and found {kind_of(values)}", "pick one row or column")
    values = values.ravel()
    outside = (values < 0) | (values >= size)
    if outside.any():
        place = int(np.argmax(outside))
        raise ArgumentError(
            name,
            f"index {values[place]} ({name}[{place}]) is outside '{owner}', which has {size:,} neurons",
            f"indices run from 0 to {size - 1}",
        )
    return values.astype(np.int32)


def one_each(name: str, values: Array, shape: tuple[int, ...], things: str) -> Array:
    """A flat array with one value for each thing, from one that is flat already or has the things' shape."""
    count = math.prod(shape)
    is_vector = values.size == count and count in values.shape
    if values.shape == shape or is_vector:
        return values.ravel()
    if values.ndim == len(shape) > 1:
        axes = zip(values.shape, shape, strict=True)
        if all(length in (1, needed) for length, needed in axes):
            limits.check_array(count)
            return np.broadcast_to(values, shape).ravel()
    if values.ndim == 1:
        message = f"'{name}' has {len(values):,} values for {count:,} {things}"
    else:
        message = f"'{name}' has shape {values.shape}, and the {things} have shape {shape}"
    transposed = values.shape[::-1] == shape
    raise ArgumentError(name, message, "transpose it, with .T" if transposed else "give one value, or one for each")
