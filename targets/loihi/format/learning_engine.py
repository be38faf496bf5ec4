"""The learning engine as a rule of the IR, as `neuron.py` has the chip's neuron.

At the end of an epoch, each of a synapse's variables goes into a 16-bit accumulator with 7 bits of fraction. Each
product is multiplied out, cut to 15 bits by a shift that its operands' widths fix, scaled, and added with saturation.
The fraction is then rounded off at random. All products read the old values.
"""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from functools import cache
from typing import NamedTuple

import numpy as np

from axonc.compiler.ir.expr import Expr, clip, const, maximum, minimum, select, substitute, var
from axonc.compiler.ir.limits import marked
from axonc.compiler.ir.model import STEP, Variable
from axonc.compiler.ir.network import ONE_STEP, POST, PRE, Neurons, Plasticity
from axonc.compiler.ir.rule import DELAY, EVENT_SCOPES, KEY_PARAMS, WEIGHT, Periodic, Rule, State, rule_bits
from axonc.compiler.ir.types import BOOL, I32, I64, U32, Array, Type
from axonc.targets.loihi.format.learning_tables import (
    FACTORS,
    KEEP_BITS,
    PRODUCT,
    SPIKE_OF,
    TAG_BITS,
    TRACE,
    TRACE_BITS,
    TRACE_MAX,
    TRACES_OF,
    VARIABLES,
    Operand,
)
from axonc.targets.loihi.format.tables import Sign
from axonc.targets.loihi.hardware import GRAIN, MANTISSA_BITS, WEIGHT_MAX

TAG = "tag"
FRACTION_BITS = 7
FULL_TRACE = "trace"  # the limit under which the saturations of all traces are counted
_ACCUMULATOR_BITS = 16
# The traces of a compartment serve all its rules, so they draw from a stream of the population's.
STREAM_KEYS = (*KEY_PARAMS, *(f"{name}.post" for name in KEY_PARAMS))
_WIDTHS = {Operand.NONE: 0, Operand.W: 9, Operand.D: 6, Operand.T: TAG_BITS, Operand.SIGN_W: 2, Operand.SIGN_T: 2}
_WIDTHS |= dict.fromkeys(SPIKE_OF.values(), 1) | {x: TRACE_BITS for own in TRACES_OF.values() for x in own}
_GOLDEN_RATIO = 0x9E3779B1  # the prime near 2^32 / phi, which spreads the pairs of neurons over 32 bits
# What numbers the random draws of each scope.
_INDICES = {"pre": PRE.to(U32), "post": POST.to(U32), "synapse": PRE.to(U32) * _GOLDEN_RATIO + POST.to(U32)}
_NOISE_BITS = 8  # of a synapse's draw, for the rounding of each of its variables
_FIRST_TRACE_DRAW = 2  # the draws before it are those of a synapse
_FACTOR_BITS_IN_I32 = 19  # what the 4 bits of a mantissa and the 8 of a constant leave of 31


class ProductShape(NamedTuple):
    """A product without its numbers."""

    changes: Operand  # the variable to which it is added
    gate: Operand  # the spike without which it is 0, or NONE
    period: int  # without a gate, it applies in every 2^period epochs
    factors: tuple[Operand, ...]  # the traces and variables that it multiplies

    @property
    def spikes(self) -> list[Operand]:
        return [operand for operand in (self.gate, *self.factors) if operand in SPIKE_OF.values()]

    def shift(self, constant: Expr) -> Expr:
        """The low bits that the product loses."""
        bits = 1 + sum(_WIDTHS[factor] for factor in self.factors) + PRODUCT.fields["mantissa"].bits
        constant_bits = constant.ne(1).to(I32) * PRODUCT.fields["constant"].bits
        return maximum(bits + constant_bits - (_ACCUMULATOR_BITS - 1), 0)


@dataclass(frozen=True)
class ChipRule:
    """All that a core knows of one rule, as the fields of its tables.

    These are `epoch`; `sign`, `exponent` and `tag_bits` of the synapse format; those of `RULE`; `x1.impulse` and so on
    for each trace; and `product0.gate` and so on. They are also the parameters of the rule in the IR.
    """

    fields: Mapping[str, int]

    @staticmethod
    def of(plasticity: Plasticity) -> "ChipRule":
        return ChipRule({name: int(value) for name, value in plasticity.params.items() if name not in STREAM_KEYS})

    def row(self, prefix: str, names: Iterable[str]) -> dict[str, int]:
        return {name: self.fields[prefix + name] for name in names}

    def trace(self, trace: Operand) -> dict[str, int]:
        """The fields of one trace's row."""
        return self.row(f"{trace.label}.", TRACE.fields)

    @property
    def products(self) -> list[dict[str, int]]:
        return [self.row(f"product{k}.", PRODUCT.fields) for k in range(self.fields["products"])]

    @property
    def shapes(self) -> tuple[ProductShape, ...]:
        shapes = []
        for row in self.products:
            factors = tuple(Operand(row[name]) for name in FACTORS if row[name])
            shapes.append(ProductShape(Operand(row["changes"]), Operand(row["gate"]), row["period"], factors))
        return tuple(shapes)

    @property
    def takes_reward(self) -> bool:
        return any({Operand.R0, Operand.R1} & {*shape.factors} for shape in self.shapes)

    def updated(self, pre: Array | float, post: Array | float, reward: Array | float) -> Array:
        """How often in a step a synapse is updated, if the three fire independently at these rates."""
        epoch = self.fields["epoch"]
        shapes = self.shapes
        quiet = np.array(1 - max((2.0**-shape.period for shape in shapes if not shape.spikes), default=0))
        for spike, rate in zip(SPIKE_OF.values(), (pre, post, reward), strict=True):
            if any(shape.spikes[:1] == [spike] for shape in shapes):
                quiet = quiet * (1 - np.minimum(rate, 1)) ** epoch
        return np.asarray((1 - quiet) / epoch)

    def plasticity(
        self, keys: Iterable[int], tag: Expr, axonal: Expr, reward: Neurons | None, grain: int, port: Type
    ) -> Plasticity:
        """A weight of 1 adds `grain` to its port."""
        rule = _chip_rule(self.shapes, tuple(sorted(self.fields)), self.fields["sign"] == Sign.MIXED, grain, port)
        params = {name: np.array(value, np.int32) for name, value in self.fields.items()}
        params |= {name: np.array(word, np.uint32) for name, word in zip(STREAM_KEYS, keys, strict=True)}
        initial = {TAG: tag} | {f"$index.{scope}": index for scope, index in _INDICES.items()}
        longest = self.fields["d_high"] + 1 if DELAY.value in rule.assigned else None
        return Plasticity(rule, params, initial, reward if rule.takes_reward else None, axonal, longest)


def _read(name: str) -> Expr:
    return var(name, I32)


def _value(operand: Operand) -> Expr:
    if operand in (Operand.SIGN_W, Operand.SIGN_T):
        return clip(_value(Operand.W if operand is Operand.SIGN_W else Operand.T), -1, 1)
    own = {Operand.W: _read(WEIGHT), Operand.D: DELAY - 1, Operand.T: _read(TAG)}
    return own.get(operand, _read(operand.label))


def _bits(scope: str, draw: int) -> Expr:
    bits = rule_bits(var(f"$index.{scope}", U32), draw)
    return substitute(bits, {name: var(f"{name}.post", U32) for name in KEY_PARAMS}) if scope == "post" else bits


@cache
def _chip_rule(shapes: tuple[ProductShape, ...], fields: tuple[str, ...], mixed: bool, grain: int, port: Type) -> Rule:
    used = {operand for shape in shapes for operand in (shape.gate, *shape.factors)}
    states = {name: State(type=I32) for name in (WEIGHT, TAG, DELAY.value)}
    states |= {f"$index.{scope}": State(scope, U32) for scope in ("pre", "post", "synapse")}
    handlers: dict[str, dict[str, Expr]] = {event: {} for event in EVENT_SCOPES}
    forgotten = {}  # the spikes, which count for one epoch
    decayed = {}
    for event, scope in EVENT_SCOPES.items():
        spike = SPIKE_OF[event]
        traces = [trace for trace in TRACES_OF[event] if trace in used]
        if spike in used or traces:
            handlers[event][spike.label] = const(1, I32)
            forgotten[spike.label] = const(0, I32)
        for trace in traces:
            handlers[event][trace.label] = _after_spike(trace, spike)
            decayed[trace.label] = _decayed(trace, scope)
        states |= {name: State(scope, I32, transient=True) for name in handlers[event]}

    upkeep = [(_read("epoch"), forgotten), (ONE_STEP, decayed)]
    scaled = (_read(WEIGHT) << (_read("exponent") + MANTISSA_BITS)) >> MANTISSA_BITS  # a negative exponent rounds down
    return Rule(
        "loihi_engine",
        dict.fromkeys(fields, Variable(I32)) | dict.fromkeys(STREAM_KEYS, Variable(U32)),
        states,
        on_pre=handlers["pre"],
        on_post=handlers["post"],
        on_reward=handlers["reward"],
        periodic=(
            Periodic(_read("epoch"), _updates(shapes, mixed), gates=_gates(shapes)),
            *(Periodic(period, assign, always=True) for period, assign in upkeep if assign),
        ),
        delivers=(clip(scaled, -WEIGHT_MAX // GRAIN, WEIGHT_MAX // GRAIN) * grain).to(port),
    )


def _after_spike(trace: Operand, spike: Operand) -> Expr:
    impulse = _read(f"{trace.label}.impulse") * (1 - _value(spike))  # an epoch keeps only its first spike
    raised = _read(trace.label) + impulse
    return marked(minimum(raised, TRACE_MAX), raised > TRACE_MAX, FULL_TRACE)


def _decayed(trace: Operand, scope: str) -> Expr:
    """A trace one step later, rounded at random. Two traces share a random word, and each takes its own half."""
    pair, half = divmod(trace - Operand.X1, 2)
    draw = _FIRST_TRACE_DRAW + (pair + 1) % 2
    noise = (_bits(scope, draw) >> (KEEP_BITS * half)) & ((1 << KEEP_BITS) - 1)
    kept = _read(trace.label) * _read(f"{trace.label}.keep")
    return (kept + noise.to(I32)) >> KEEP_BITS


def _gates(shapes: tuple[ProductShape, ...]) -> tuple[Expr, Expr] | None:
    """Where every product needs a spike, the other synapses need no visit."""
    if not all(shape.spikes for shape in shapes):
        return None
    on_axon = const(False, BOOL)
    on_target = const(False, BOOL)
    for spike in sorted({shape.spikes[0] for shape in shapes}):
        if spike is Operand.X0:
            on_axon = on_axon | _value(spike).ne(0)
        else:
            on_target = on_target | _value(spike).ne(0)
    return on_axon, on_target


def _updates(shapes: tuple[ProductShape, ...], mixed: bool) -> dict[str, Expr]:
    """The new value of each variable that some product changes."""
    assign = {}
    limit = 1 << (_ACCUMULATOR_BITS - 1)
    for lane, variable in enumerate(VARIABLES):
        products = [_product(f"product{k}.", shape) for k, shape in enumerate(shapes) if shape.changes is variable]
        if not products:
            continue
        total = _value(variable) << FRACTION_BITS
        for product in products:
            total = clip(total + product, -limit, limit - 1)
        coarse = int(mixed and variable is Operand.W)  # the sign takes the place of the lowest bit
        lost = FRACTION_BITS + coarse
        noise = (_bits("synapse", 0) >> (_NOISE_BITS * lane)) & ((1 << lost) - 1)
        rounded = ((total + noise.to(I32)) >> lost) << coarse
        new = clip(rounded, _read(f"{variable.label}_low"), _read(f"{variable.label}_high"))
        if variable is Operand.D:
            assign[DELAY.value] = new + 1
        else:
            assign[WEIGHT if variable is Operand.W else TAG] = new
    return assign


def _product(prefix: str, shape: ProductShape) -> Expr:
    """What one product adds to its variable's accumulator."""
    constant = _read(f"{prefix}constant")
    factor_bits = sum(_WIDTHS[factor] for factor in shape.factors)
    type = I64 if factor_bits > _FACTOR_BITS_IN_I32 else I32
    whole = (_read(f"{prefix}mantissa") * constant).to(type)
    for factor in shape.factors:
        whole = whole * _value(factor).to(type)
    cut = (whole >> shape.shift(constant).to(type)).to(I32)
    limit = 1 << _ACCUMULATOR_BITS
    scaled = clip(cut << (_read(f"{prefix}exponent") + FRACTION_BITS), -limit, limit)
    if shape.gate:
        return scaled * _value(shape.gate)
    if not shape.period:
        return scaled
    epochs = (STEP + 1) // _read("epoch")
    is_due = (epochs & ((1 << shape.period) - 1)).eq(0)
    return select(is_due, scaled, 0)
