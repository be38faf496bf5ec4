"""Physical units: `20 * ms`, `weights * pA`. Magnitudes are held in SI, and a value whose units cancel is plain.

`steps` is a unit of time whose length is known only with a network's dt, so it has an exponent of its own until then.
"""

from __future__ import annotations

import operator
import re
from collections.abc import Callable
from functools import cache
from itertools import product
from typing import Any, NamedTuple, NoReturn

import numpy as np

from axonc.compiler.diagnostics import InputError
from axonc.compiler.ir.model import DT
from axonc.compiler.ir.types import Array
from axonc.frontends.builder.values.terms import Term

# One factor of a written unit, such as "/s**2": an optional * or /, a symbol, and an optional exponent.
_FACTOR = re.compile(r"([*/]?)\s*([^\W\d]+)(?:\*\*([\d.]+))?")


class Unit(NamedTuple):
    """The exponents of the base units."""

    V: float = 0
    A: float = 0
    s: float = 0
    step: float = 0
    m: float = 0
    mol: float = 0

    def times(self, other: Unit, power: float = 1) -> Unit:
        return _product(self, other, power)

    @property
    def in_seconds(self) -> Unit:
        return self._replace(s=self.s + self.step, step=0) if self.step else self

    def __str__(self) -> str:
        """As the IR spells it: "V", "S", "V/s", or nothing for a pure number."""
        if self in _SYMBOLS:
            return _SYMBOLS[self]
        powers = dict(zip(self._fields, self, strict=True))
        numerator = [_raised(base, power) for base, power in powers.items() if power > 0]
        denominator = [_raised(base, -power) for base, power in powers.items() if power < 0]
        return "/".join(["*".join(numerator) or "1", *denominator])

    @staticmethod
    @cache
    def parse(text: str) -> Unit:
        """The inverse of `str`."""
        unit = PURE
        for operation, name, exponent in _FACTOR.findall(text):
            power = float(exponent or 1)
            if operation == "/":
                power = -power
            unit = unit.times(UNITS[name].unit, power)
        return unit

    def describe(self) -> str:
        """For messages: "a time (ms)"."""
        return _KINDS.get(self.in_seconds) or f"a value in {self}"


def _raised(base: str, power: float) -> str:
    return base if power == 1 else f"{base}**{power:g}"


@cache
def _product(left: Unit, right: Unit, power: float) -> Unit:
    return Unit(*(a + power * b for a, b in zip(left, right, strict=True)))


PURE = Unit()
TIME = Unit(s=1)
STEP = Unit(step=1)
RATE = Unit(s=-1)
LENGTH = Unit(m=1)
AREA = Unit(m=2)
CONCENTRATION = Unit(m=-3, mol=1)
_MOLAR = 1e3  # a mole in a litre, in moles per cubic metre
# Each unit that has a name: its symbol, and how a message describes it.
_NAMED = [
    (TIME, "s", "a time (ms)"),
    (RATE, "Hz", "a rate (Hz)"),
    (Unit(V=1), "V", "a voltage (mV)"),
    (Unit(A=1), "A", "a current (pA)"),
    (Unit(V=-1, A=1), "S", "a conductance (nS)"),
    (Unit(V=-1, A=1, s=1), "F", "a capacitance (pF)"),
    (Unit(V=1, A=-1), "ohm", "a resistance (Mohm)"),
    (Unit(A=1, s=1), "C", "a charge (pC)"),
    (LENGTH, "m", "a length (um)"),
    (Unit(mol=1), "mol", "an amount (mol)"),
]
_SYMBOLS = {PURE: ""} | {unit: symbol for unit, symbol, _ in _NAMED}
_KINDS = {PURE: "a pure number"} | {unit: kind for unit, _, kind in _NAMED}
_KINDS |= {AREA: "an area (um2)", CONCENTRATION: "a concentration (mM)"}


def split(value: Any) -> tuple[Any, Unit]:
    """The magnitude and the unit of any value. A list may hold quantities of one unit."""
    if isinstance(value, Quantity):
        return value.magnitude, value.unit
    if isinstance(value, list | tuple):
        if not any(isinstance(item, Quantity | list | tuple) for item in value):
            return _array(value), PURE
        magnitudes, unit = alike(*value)
        return _array(magnitudes), unit
    if isinstance(value, range):
        return np.arange(value.start, value.stop, value.step), PURE
    return value, PURE


def _array(items: Any) -> Array:
    try:
        return np.array(items)
    except ValueError:
        raise InputError("the rows of this array differ in length", help="give every row as many values") from None


def join(magnitude: Any, unit: Unit) -> Any:
    """The inverse of `split`."""
    return magnitude if unit == PURE else Quantity(magnitude, unit)


def in_seconds(value: Any, dt: Any = None) -> tuple[Any, Unit]:
    """As `split`, with steps turned into seconds. With no `dt` yet, that gives a term."""
    magnitude, unit = split(value)
    if unit.step:
        step_length = Term(DT) if dt is None else dt
        magnitude = magnitude * step_length**unit.step
    return magnitude, unit.in_seconds


def alike(*values: Any) -> tuple[list[Any], Unit]:
    """The magnitudes of values that must share a unit, and that unit."""
    parts = [split(value) for value in values]
    if any(unit != parts[0][1] for _, unit in parts):
        # Steps and seconds can still be mixed.
        parts = [in_seconds(join(*part)) for part in parts]
    first = parts[0][1]
    for _, unit in parts:
        if unit != first:
            raise InputError(
                f"the units differ: {first.describe()} and {unit.describe()}",
                help="give both the same kind of unit; none is ever assumed, even for 0",
            )
    return [magnitude for magnitude, _ in parts], first


def _matching(function: Callable[[Any, Any], Any], keeps_unit: bool = False, flip: bool = False) -> Any:
    """Makes an operator method whose operands must share a unit. With `flip` it is the reflected one."""

    def method(self: Quantity, other: Any) -> Any:
        if other is None or isinstance(other, str):
            return NotImplemented
        operands = (other, self) if flip else (self, other)
        magnitudes, unit = alike(*operands)
        result = function(*magnitudes)
        return join(result, unit) if keeps_unit else result

    return method


def _scaling(function: Callable[[Any, Any], Any], power: int, flip: bool = False) -> Any:
    """Makes an operator method whose result has the left unit times the right unit to a power."""

    def method(self: Quantity, other: Any) -> Any:
        left, left_unit = split(other if flip else self)
        right, right_unit = split(self if flip else other)
        return join(function(left, right), _product(left_unit, right_unit, power))

    return method


class Quantity:
    """A number, an array, a sparse matrix or a term, with a unit. Divide by a unit to read it: `tau / ms`."""

    __slots__ = ("magnitude", "unit")
    __array_ufunc__ = None  # so that an array on the left defers to the methods below

    def __init__(self, magnitude: Any, unit: Unit) -> None:
        self.magnitude = magnitude
        self.unit = unit

    def __repr__(self) -> str:
        magnitude, unit = split(self)
        return show(magnitude, unit) if isinstance(magnitude, int | float) else f"{magnitude!r} {unit}"

    def __getitem__(self, index: Any) -> Quantity:
        return Quantity(self.magnitude[index], self.unit)

    def __array_function__(self, function: Callable[..., Any], *_: object) -> NoReturn:
        """NumPy would take a whole array for one object, so that its mean or its maximum would be the array itself."""
        name = function.__name__
        raise InputError(
            f"numpy.{name} cannot take a value with a unit",
            help=f"divide by a unit first, as in numpy.{name}(x / mV) * mV",
        )

    def __bool__(self) -> bool:
        return bool(self.magnitude)

    def __neg__(self) -> Quantity:
        return Quantity(-self.magnitude, self.unit)

    def __pos__(self) -> Quantity:
        return self

    def __abs__(self) -> Quantity:
        return Quantity(abs(self.magnitude), self.unit)

    def __pow__(self, power: float) -> Any:
        if not isinstance(power, int | float):
            raise InputError("the power of a value with a unit must be one plain number")
        return join(self.magnitude**power, PURE.times(self.unit, power))

    __add__ = _matching(operator.add, keeps_unit=True)
    __sub__ = _matching(operator.sub, keeps_unit=True)
    __mod__ = _matching(operator.mod, keeps_unit=True)
    __floordiv__ = _matching(operator.floordiv)
    __mul__ = _scaling(operator.mul, power=1)
    __matmul__ = _scaling(operator.matmul, power=1)
    __truediv__ = _scaling(operator.truediv, power=-1)

    __radd__ = _matching(operator.add, keeps_unit=True, flip=True)
    __rsub__ = _matching(operator.sub, keeps_unit=True, flip=True)
    __rmod__ = _matching(operator.mod, keeps_unit=True, flip=True)
    __rfloordiv__ = _matching(operator.floordiv, flip=True)
    __rmul__ = _scaling(operator.mul, power=1, flip=True)
    __rmatmul__ = _scaling(operator.matmul, power=1, flip=True)
    __rtruediv__ = _scaling(operator.truediv, power=-1, flip=True)

    __lt__ = _matching(operator.lt)
    __le__ = _matching(operator.le)
    __gt__ = _matching(operator.gt)
    __ge__ = _matching(operator.ge)
    __eq__ = _matching(operator.eq)
    __ne__ = _matching(operator.ne)


_PREFIXES = {"G": 1e9, "M": 1e6, "k": 1e3, "": 1.0, "m": 1e-3, "u": 1e-6, "n": 1e-9, "p": 1e-12, "f": 1e-15}
_OTHER_SPELLINGS = {"u": ["\N{MICRO SIGN}", "\N{GREEK SMALL LETTER MU}"], "ohm": ["Ohm", "Ω", "\N{OHM SIGN}"]}


def _spellings(text: str) -> list[str]:
    return [text, *_OTHER_SPELLINGS.get(text, ())]


def _all_units() -> dict[str, Quantity]:
    """Every named unit with every prefix, in each of their spellings."""
    units = {}
    for unit, symbol, _ in _NAMED:
        for prefix, scale in _PREFIXES.items():
            for spelling in product(_spellings(prefix), _spellings(symbol)):
                units["".join(spelling)] = Quantity(scale, unit)
    units["cm"] = Quantity(1e-2, LENGTH)
    for symbol, length in list(units.items()):
        if length.unit == LENGTH:
            units[f"{symbol}2"] = length**2
            units[f"{symbol}3"] = length**3
    for prefix, scale in _PREFIXES.items():
        for written in _spellings(prefix):
            units[f"{written}M"] = Quantity(scale * _MOLAR, CONCENTRATION)
    units["step"] = units["steps"] = Quantity(1, STEP)
    return units


UNITS = _all_units()


def show(number: float, unit: Unit) -> str:
    """A number as a user would write it: "-50 mV"."""
    if unit == PURE or unit not in _SYMBOLS:
        digits = str(number) if isinstance(number, int) else f"{number:g}"
        return f"{digits} {unit}".strip()
    for prefix, scale in _PREFIXES.items():
        if scale <= abs(number) < 1000 * scale:
            return f"{number / scale:g} {prefix}{unit}"
    return f"{number:g} {unit}"


def __getattr__(name: str) -> Quantity:
    """Makes every unit an attribute of this module, as in `axonc.units.mV`."""
    if name not in UNITS:
        raise AttributeError(f"there is no unit '{name}'")
    return UNITS[name]
