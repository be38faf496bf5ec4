"""The functions of the language. Each takes numbers, arrays, quantities and terms alike, and checks units."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import reduce
from types import SimpleNamespace
from typing import Any

import numpy as np

from axonc.compiler.diagnostics import InputError
from axonc.compiler.ir import expr as ir
from axonc.compiler.ir import model, network, random, routines, rule
from axonc.compiler.ir.evaluate import evaluate
from axonc.compiler.ir.space import MEASURES
from axonc.compiler.ir.types import BOOL, F64, I32, I64, Type
from axonc.frontends import limits
from axonc.frontends.builder.values import checks
from axonc.frontends.builder.values.checks import ArgumentError
from axonc.frontends.builder.values.terms import Subscripted, Term, combine, expression, fresh_draw, promoted
from axonc.frontends.builder.values.units import LENGTH, PURE, TIME, Quantity, alike, in_seconds, join, split

synapse = SimpleNamespace(
    id=Term(network.SYNAPSE),
    pre=Term(network.PRE),
    post=Term(network.POST),
    **{measure.value.removeprefix("$"): Quantity(Term(measure), LENGTH) for measure in MEASURES},
)
now = SimpleNamespace(step=Term(model.STEP), trial=Term(model.TRIAL), repeat=Term(rule.REPEAT), held=Term(model.HELD))
dt = Quantity(Term(model.DT), TIME)


_WIDEST_WRAP = 62  # bits; wrapping a NumPy array to more would overflow int64


def check_broadcast(*magnitudes: Any) -> None:
    """Checks that arrays broadcast together, to a size that fits in memory."""
    shapes = [value.shape for value in magnitudes if isinstance(value, np.ndarray)]
    try:
        limits.check_array(math.prod(np.broadcast_shapes(*shapes)))
    except ValueError:
        listed = " and ".join(map(str, shapes))
        raise InputError(f"arrays of shapes {listed} do not match", help="shapes broadcast as in NumPy") from None


def _varies(*magnitudes: Any) -> bool:
    return any(isinstance(value, Term) for value in magnitudes)


def _plain(result: Any) -> Any:
    """A NumPy scalar as a Python number, and anything else as it is."""
    if isinstance(result, np.ndarray | np.generic) and result.ndim == 0:
        return result.item()
    return result


def _of_pure_number(name: str, numpy: Callable[[Any], Any], routine: Callable[[ir.Expr], ir.Expr]) -> Any:
    """Makes a function of a value with no unit. It uses NumPy on known numbers, and the IR's routine on terms."""

    def function(x: Any) -> Any:
        x = checks.magnitude(f"{name}(x)", x, PURE)
        if not isinstance(x, Term):
            return _plain(numpy(x))
        operand = x.expr if x.expr.type.is_float else x.expr.to(F64)
        return Term(routine(operand))

    function.__name__ = function.__qualname__ = name
    return function


def _exprel_of_number(x: Any) -> Any:
    is_zero = np.equal(x, 0)
    return np.where(is_zero, 1.0, np.expm1(x) / np.where(is_zero, 1.0, x))


exp = _of_pure_number("exp", np.exp, routines.exp)
exprel = _of_pure_number("exprel", _exprel_of_number, routines.exprel)
sin = _of_pure_number("sin", np.sin, routines.sin)
cos = _of_pure_number("cos", np.cos, routines.cos)
log = _of_pure_number("log", np.log, routines.log)
tanh = _of_pure_number("tanh", np.tanh, routines.tanh)
floor = _of_pure_number("floor", np.floor, ir.floor)
ceil = _of_pure_number("ceil", np.ceil, lambda x: -ir.floor(-x))
round = _of_pure_number("round", np.rint, ir.rint)
_root = _of_pure_number("sqrt", np.sqrt, ir.sqrt)


def sqrt(x: Any) -> Any:
    magnitude, unit = in_seconds(x)
    return join(_root(magnitude), PURE.times(unit, 0.5))


def sigmoid(x: Any) -> Any:
    return 1 / (1 + exp(-x))


def sign(x: Any) -> Any:
    x = si(x)
    return where(x > 0, 1, where(x < 0, -1, 0))


def si(x: Any) -> Any:
    """The value in SI units, as a pure number."""
    return in_seconds(x)[0]


def _extreme(name: str, numpy: np.ufunc, primitive: Callable[..., ir.Expr]) -> Any:
    """Makes `min` or `max`. With one argument it reduces an array, and with more it compares element by element."""

    def pair(a: Any, b: Any) -> Any:
        check_broadcast(a, b)
        if _varies(a, b):
            return combine(primitive, a, b)
        return _plain(numpy(a, b))

    def function(first: Any, *others: Any) -> Any:
        magnitudes, unit = alike(first, *others)
        if others:
            return join(reduce(pair, magnitudes), unit)
        extreme = numpy.reduce(magnitudes[0], axis=None)
        return join(_plain(extreme), unit)

    function.__name__ = function.__qualname__ = name
    return function


min = _extreme("min", np.minimum, ir.minimum)
max = _extreme("max", np.maximum, ir.maximum)


def clip(x: Any, low: Any, high: Any) -> Any:
    return min(max(x, low), high)


def where(condition: Any, yes: Any, no: Any) -> Any:
    condition = checks.magnitude("condition", condition, PURE)
    choices, unit = alike(yes, no)
    if _varies(condition, *choices):
        test = expression(condition).to(BOOL)
        if_true, if_false = promoted(*choices, at_least=BOOL)
        return join(Term(ir.select(test, if_true, if_false)), unit)
    check_broadcast(condition, *choices)
    return join(_plain(np.where(condition, *choices)), unit)


def wrap(x: Any, bits: int) -> Any:
    """The low `bits` bits of an integer, as two's complement."""
    if not isinstance(x, Term):
        width = checks.whole("bits", bits, checks.Range(1, _WIDEST_WRAP))
        half = 1 << (width - 1)
        return (x + half) % (2 * half) - half
    width = checks.whole("bits", bits, checks.Range(1, x.expr.type.bits))
    return combine(lambda value: ir.wrap(value, width), x)


def lookup(table: Any, index: Any) -> Any:
    """The entry at an index that varies, which is held to the table's ends."""
    values, unit = split(table)
    values = np.array(values)
    position = expression(index)
    is_table = values.ndim == 1 and values.size > 0 and values.dtype.kind in "biuf"
    if not is_table or position.type.is_float:
        raise InputError("an index that varies must be an integer, into a flat array of numbers", help="use int(x)")
    if position.type is not I32:
        position = position.to(I64)
    return join(Term(ir.lookup(values, position)), unit)


def subscripted(table: Any, index: Term) -> Any:
    """`table[index]` for an index that varies. If it reads a synapse's ends, it means what it does in NumPy."""
    found = lookup(table, index)
    term, unit = split(found)
    if ir.variables(index.expr).keys().isdisjoint([network.PRE.value, network.POST.value]):
        return found
    return join(Term(ir.lookup(Subscripted(term.expr.value.array), *term.expr.args)), unit)


@dataclass(frozen=True)
class Conversion:
    """A type's name. It annotates a declaration, and converts when called."""

    name: str
    type: Type

    def __repr__(self) -> str:
        return f"the type {self.name}"

    def __call__(self, x: Any) -> Any:
        x = checks.magnitude(f"{self.name}(x)", x, PURE)
        # A Python number cannot carry a width, so `i64(3)` becomes a constant term.
        names_a_width = self.name not in ("int", "float", "bool")
        if isinstance(x, Term) or (names_a_width and np.ndim(x) == 0):
            return Term(expression(x).to(self.type))
        if not self.type.is_integer:
            return _plain(np.asarray(x, self.type.dtype))
        if np.asarray(x).dtype.kind == "f":
            x = np.trunc(x)
        integers = checks.numbers("x", x, type=I64)
        if names_a_width:
            integers = integers.astype(self.type.dtype)
        return _plain(integers)


TYPES = {"int": Conversion("int", I32), "float": Conversion("float", F64)}
TYPES |= {type.value: Conversion(type.value, type) for type in Type}


def bitcast(x: Any, type: Conversion) -> Term:
    """The same bits, read as another type of the same width."""
    return Term(expression(x).bitcast(type.type))


def threefry(key0: Any, key1: Any, low: Any, high: Any, word: int = 0) -> Term:
    """One of the two 32-bit words of the generator behind every draw."""
    key = (expression(key0), expression(key1))
    counter = (expression(low), expression(high))
    words = routines.threefry(key, counter)
    return Term(words[checks.whole("word", word, checks.Range(0, 1))])


def _quantile_of_number(p: Any) -> Any:
    # NumPy has no such function, so even a known number goes through the IR's routine.
    quantiles = evaluate(routines.normal_quantile(ir.var("p")), {"p": np.ravel(p).astype(float)})
    return quantiles.reshape(np.shape(p))


normal_quantile = _of_pure_number("normal_quantile", _quantile_of_number, routines.normal_quantile)


def _check_order(low: Any, high: Any) -> None:
    check_broadcast(low, high)
    if not _varies(low, high) and np.any(np.greater(low, high)):
        raise ArgumentError("low", "'low' is above 'high'", "swap them")


def uniform(low: Any = 0.0, high: Any = 1.0) -> Any:
    """A draw for each neuron, each synapse or, inside a neuron's equations, each step."""
    (low, high), unit = alike(low, high)
    if not _varies(low):
        low = _plain(checks.numbers("low", low))
    if not _varies(high):
        high = _plain(checks.numbers("high", high))
    _check_order(low, high)
    fraction = Term(random.uniform(fresh_draw()))
    return join(fraction * (high - low) + low, unit)


def normal(mean: Any = 0.0, sd: Any = 1.0, low: Any = None, high: Any = None) -> Any:
    """As `uniform`. With bounds, it is as if values outside them were drawn again."""
    arguments = {"mean": mean, "sd": sd, "low": low, "high": high}
    named = {name: x for name, x in arguments.items() if x is not None}
    magnitudes, unit = alike(*named.values())
    given = dict(zip(named, magnitudes, strict=True))
    is_unbounded = given.keys() == {"mean", "sd"}
    if is_unbounded and _varies(*magnitudes):
        standard = Term(routines.normal_quantile(random.uniform(fresh_draw())))
        return join(standard * given["sd"] + given["mean"], unit)
    for name, x in given.items():
        is_infinite_bound = name in ("low", "high") and isinstance(x, float) and math.isinf(x)
        if not is_infinite_bound:
            within = checks.NOT_NEGATIVE if name == "sd" else checks.ANY
            given[name] = checks.numbers(name, x, unit, within)
    check_broadcast(*given.values())
    _check_order(given.get("low", -math.inf), given.get("high", math.inf))
    return join(Term(random.normal(fresh_draw(), **given, lift=expression)), unit)


def stochastic_round(x: Any) -> Any:
    """Rounds up with the probability of the fraction, so that the mean is kept."""
    return floor(checks.magnitude("stochastic_round(x)", x, PURE) + uniform())


FUNCTIONS: dict[str, Any] = TYPES | {
    function.__name__: function
    for function in (
        *(abs, exp, log, tanh, floor, ceil, round, sqrt, sigmoid, sign, si, min, max, clip, where, wrap, lookup),
        *(exprel, sin, cos, bitcast, threefry, normal_quantile, uniform, normal, stochastic_round),
    )
}
