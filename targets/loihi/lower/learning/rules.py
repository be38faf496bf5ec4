"""Puts a rule into the learning engine's integers, and lists what that changes.

Each operand gets a *unit*, the model's value of one count. A weight's follows from its bounds and its neuron's scale,
a tag's from its range, and a trace's from its impulse, which is chosen to leave room for the rates seen and to make
the coefficients round well.
"""

import math
from dataclasses import replace
from functools import cached_property
from typing import NamedTuple

import numpy as np

from axonc.compiler.ir.bounds import hull
from axonc.compiler.ir.drawing import extremes
from axonc.compiler.ir.evaluate import evaluate
from axonc.compiler.ir.expr import Expr, const, select, substitute, var, variables
from axonc.compiler.ir.network import ONE_STEP, SYNAPSE, Network, Projection
from axonc.compiler.ir.random import stream_key
from axonc.compiler.ir.rule import DELAY, SECONDS_OF_DELAY, WEIGHT
from axonc.compiler.ir.timegrid import nearest_steps
from axonc.compiler.ir.types import F64, I32, Array, Type
from axonc.compiler.lowered import Calibration, Change, Limits, View
from axonc.targets.loihi.format.learning_engine import FULL_TRACE, TAG, ChipRule
from axonc.targets.loihi.format.learning_tables import TAG_BITS, Operand
from axonc.targets.loihi.format.neuron import port
from axonc.targets.loihi.hardware import LONGEST_DELAY, MANTISSA_BITS, Hardware
from axonc.targets.loihi.lower.learning.normalise import SumOfProducts, sign_of
from axonc.targets.loihi.lower.learning.products import Products, TraceSlots, Unit
from axonc.targets.loihi.lower.learning.weight_format import WeightFormat, round_evenly
from axonc.targets.loihi.lower.weights import MANTISSA_MAX
from axonc.targets.loihi.options import Options

_TAG_MAX = (1 << (TAG_BITS - 1)) - 1
_TAG_MIN = -_TAG_MAX - 1
_TYPICAL_TAG = _TAG_MAX / 2
_TYPICAL_FADING_TAG = _TAG_MAX / 8  # one that fades is mostly small
_TYPICAL_DELAY = LONGEST_DELAY / 4
_ERROR_PER_STEP = 0.01  # the nominal error of each step by which a rule's timing moves
_NOTICED_GAIN_ERROR = 1e-9
_NOTICED_BOUND_ERROR = 1e-3  # of the weights' range
_UNBOUNDED = 4  # times the largest initial weight: the range of a rule that does not clip
_UNEVEN_GAIN = 0.05  # the most by which a weight's effect may differ between the targets of one rule


class Inlet(NamedTuple):
    """Where a projection's weights go: `gain` times a weight is added to a port, `lag` steps after it arrives."""

    port: str
    lag: int
    gain: Array  # 0-d, or for each neuron of the population
    type: Type = I32


class _TagFormat(NamedTuple):
    unit: Unit
    low: int  # its limits, in counts
    high: int
    initial: Expr  # in counts, for each synapse


class Learner:
    """One plastic projection. Its rule is read at once, so that a refusal does not wait for the calibration run."""

    def __init__(self, network: Network, projection: Projection, hardware: Hardware, options: Options) -> None:
        self.projection = projection
        self._network = network
        self._epoch = options.learning_epoch
        self._grain = hardware.grain
        self.form = form = SumOfProducts.of(projection, network.dt, hardware.name)
        for name in filter(None, projection.event_populations):
            if network[name].model.payload is not None:
                form.refuse(f"the spikes of '{name}' carry values, which a trace cannot take in", "send plain spikes")
        self.changes: list[Change] = []
        self._limits = self._weight_limits()
        self._low, self._high = hull(self._limits, self._initial, (0, 0))
        self._largest = max(self._high, -self._low)

    @property
    def reach(self) -> tuple[float, float]:
        """The lowest and the highest weight that there can ever be, with 0 between them."""
        return self._low, self._high

    def stand_in(self, share: float) -> Projection:
        """With that share of the reach on each side as its weights, for choosing the neuron's scale."""
        low = const(self._low * share)
        high = const(self._high * share)
        weight = select((SYNAPSE & 1).eq(0), high, low) if self._low and self._high else low + high
        return replace(self.projection, weight=weight)

    def lower(self, inlets: list[Inlet], calibrate: Calibration, slots: TraceSlots) -> tuple[Projection, View]:
        """The projection with the engine's rule, and the view that reads its synapses in the model's units."""
        form = self.form
        projection = self.projection
        dt = self._network.dt
        assert projection.plasticity
        inlet = self._single_inlet(inlets)
        format, fields = self._weight_format(inlet)
        axonal = self._axonal_delay()
        fields |= self._delay_limits(axonal, inlet.lag)
        step = format.step
        typical_weight = max(self._largest / abs(step) / 2, 1)
        units = {
            WEIGHT: Unit(Operand.W, step, typical_weight, origin=-format.zero * step),
            sign_of(WEIGHT): Unit(Operand.SIGN_W, math.copysign(1, step), 1),
            SECONDS_OF_DELAY: Unit(Operand.D, dt, _TYPICAL_DELAY, origin=(1 - inlet.lag) * dt),
        }
        readouts = {
            WEIGHT: (var(WEIGHT, I32) - format.zero).to(F64) * step,
            SECONDS_OF_DELAY: (DELAY - inlet.lag).to(F64) * dt,
        }
        products = Products(form, self._epoch, self._rates(calibrate), units)

        initial_tag = const(0, I32)
        fields |= {"tag_bits": 0, "t_low": 0, "t_high": 0}
        if form.tag:
            tag = self._tag_format(form.tag, products)
            initial_tag = tag.initial
            fields |= {"tag_bits": TAG_BITS, "t_low": tag.low, "t_high": tag.high}
            units[form.tag] = tag.unit  # `products` reads these too
            units[sign_of(form.tag)] = Unit(Operand.SIGN_T, 1, 1)
            readouts[form.tag] = var(TAG, I32).to(F64) * tag.unit.step

        formulas = products.fields(slots, inlet.port, subtract_first=self._high * step > 0)
        fields |= {name: int(evaluate(formula, form.known)) for name, formula in formulas.items()}
        fields["epoch"] = self._epoch
        for message, error in products.notes:
            self._note(message, error)
        self._note_timing(axonal)

        rule_key = stream_key(self._network.seed, f"rule/{projection.name}")
        trace_key = stream_key(self._network.seed, f"traces/{projection.post.population}")
        plasticity = ChipRule(fields).plasticity(
            [*rule_key, *trace_key], initial_tag, axonal, projection.plasticity.reward, self._grain, inlet.type
        )
        weight = format.spread(projection.weight)
        delay = projection.delay + inlet.lag
        lowered = replace(projection, weight=weight, delay=delay, port=inlet.port, plasticity=plasticity)
        limits = Limits(foreseen=(FULL_TRACE,))  # the changes say how many spikes fill each trace
        return lowered, View(synapses=readouts, settings=self._settings(formulas), limits=limits)

    def _settings(self, formulas: dict[str, Expr]) -> dict[str, Expr]:
        """The fields that follow a parameter which a closed loop may change."""
        form = self.form
        fixed_names = form.fixed & form.rule.params.keys()
        fixed = {name: const(form.known[name].item(), form.rule.var(name).type) for name in fixed_names}
        settings = {name: substitute(formula, fixed) for name, formula in formulas.items()}
        return {name: formula for name, formula in settings.items() if variables(formula)}

    def _tag_format(self, name: str, products: Products) -> _TagFormat:
        assert self.projection.plasticity
        start = self.projection.plasticity.initial.get(name, const(0.0)).to(F64)
        step = self._tag_step(name, start, products)
        limits = self.form.limits.get(name, (-np.inf, np.inf))
        low, high = np.clip(np.rint(np.divide(limits, step)), _TAG_MIN, _TAG_MAX)
        typical = _TYPICAL_FADING_TAG if products.steady_reach(name) < np.inf else _TYPICAL_TAG
        extent = f"from {self._amount(name, low * step)} to {self._amount(name, high * step)}"
        self._note(f"'{name}' has {TAG_BITS} bits, in steps of {self._amount(name, step)} {extent}")
        initial = round_evenly(start / step, _TAG_MIN, _TAG_MAX)
        return _TagFormat(Unit(Operand.T, step, typical), int(low), int(high), initial)

    @cached_property
    def _initial(self) -> tuple[float, float]:
        return extremes(self.projection, self.projection.weight)

    def _note(self, message: str, error: float = 0.0) -> None:
        self.changes.append(Change(self.projection.name, message, error, self.projection.span))

    def _amount(self, variable: str, value: float) -> str:
        return f"{value:.3g} {self.form.rule.variables[variable].unit}".strip()

    def _weight_limits(self) -> tuple[float, float]:
        form = self.form
        if not form.changes(WEIGHT):
            return self._initial
        low, high = form.limits.get(WEIGHT, (-np.inf, np.inf))
        if math.isinf(high - low):
            finite_limits = [end for end in (low, high) if math.isfinite(end)]
            size = _UNBOUNDED * max(abs(end) for end in (*self._initial, *finite_limits))
            if not size:
                form.refuse("its weights start at 0 and have no bounds to give 8 bits a range", "clip the weight")
            low = max(low, -size)
            high = min(high, size)
            ends = " and ".join(self._amount(WEIGHT, end) for end in (low, high))
            self._note(f"the rule does not bound its weights on both sides, and on the chip they stay between {ends}")
        return low, high

    def _single_inlet(self, inlets: list[Inlet]) -> Inlet:
        """A learning synapse has one port, one lag and one gain."""
        if not self.projection.connector.expected_count:
            reach = self._largest or 1.0
            return Inlet(port(0), 0, np.array(MANTISSA_MAX * self._grain / reach))
        if not inlets:
            self.form.refuse("its weights have no effect on the voltage", "leave out the connection")
        if len({(inlet.port, inlet.lag) for inlet in inlets}) > 1:
            because = (
                "its weights reach two inputs of the neuron that the chip keeps apart, and a synapse feeds only one"
            )
            self.form.refuse(because, "clip the weight to one sign, with a connection for each sign")
        targets = self.projection.post.array
        gains = np.concatenate([inlet.gain[targets] if inlet.gain.ndim else [inlet.gain] for inlet in inlets])
        mean = float(gains.mean())
        uneven = np.abs(gains - mean).max(initial=0) / abs(mean) if mean else np.inf
        if not uneven <= _UNEVEN_GAIN:
            because = "a weight's effect is 0 or differs between its targets or its signs, and a rule has one scale"
            self.form.refuse(because, "give each kind of target neuron its own connection")
        if uneven > _NOTICED_GAIN_ERROR:
            self._note(f"a weight has the same effect on all targets, which moves it by up to {uneven:.2%}", uneven)
        return inlets[0]._replace(gain=np.array(mean))

    def _weight_format(self, inlet: Inlet) -> tuple[WeightFormat, dict[str, int]]:
        form = self.form
        unit = self._grain / float(inlet.gain)  # the least weight that the chip can deliver
        learns = bool(form.changes(WEIGHT))
        reads_sign = any(sign_of(WEIGHT) in term.factors for term in form.terms)
        format = WeightFormat.holding(self._low, self._high, unit, fractions=learns and not reads_sign)
        resolution = self._amount(WEIGHT, format.resolution)
        reach = max(self._largest, format.resolution)

        exact = np.array(self._limits)
        ends = format.nearest(exact)
        rounded = (ends - format.zero) * format.step
        error = np.abs(rounded - exact).max() / reach
        if not learns:
            ends = np.array([format.mantissas[0], format.mantissas[-1]])
        elif ends[0] == ends[1] and exact[0] != exact[1]:
            form.refuse(f"all its weights lie within one step of {resolution}", "widen their bounds")
        elif error > _NOTICED_BOUND_ERROR:
            self._note(f"its bounds become {' and '.join(self._amount(WEIGHT, end) for end in rounded)}", error)

        message = f"weights have {MANTISSA_BITS} bits, in steps of {resolution}"
        if learns:
            message += ", and updates are rounded at random"
        if format.zero > 0:
            message += f"; a spike delivers the nearest multiple of {self._amount(WEIGHT, abs(unit))}"
        self._note(message, max(format.resolution, abs(unit)) / reach)
        fields = {"sign": format.sign, "exponent": format.exponent, "w_low": ends.min(), "w_high": ends.max()}
        return format, {name: int(value) for name, value in fields.items()}

    def _axonal_delay(self) -> Expr:
        """The host can hold its spikes back, so that the rule sees them when the model has it."""
        delay = self.projection.delay
        from_host = self._network[self.projection.pre.population].model.is_source
        rule_uses_delay = SECONDS_OF_DELAY in self.form.rule.states
        if not from_host or not delay.is_const or rule_uses_delay:
            return ONE_STEP
        return const(max(self._seen_after(delay.value), 1), I32)

    def _seen_after(self, delay: float) -> int:
        """The steps after which a rule that sees its target's spike at once must see the source's, for one interval."""
        dendritic = nearest_steps(np.array(self.projection.dendritic_share * delay))
        return int(delay - 2 * dendritic)

    def _delay_limits(self, axonal: Expr, lag: int) -> dict[str, int]:
        """Of the chip's delay, which leaves out the axon's part."""
        form = self.form
        projection = self.projection
        assert projection.plasticity
        longest = projection.plasticity.longest_delay or extremes(projection, projection.delay)[1]
        high = int(max(longest, 1)) + lag - axonal.value
        if high >= LONGEST_DELAY:
            because = f"its delays reach {longest:.0f} steps, and this learning synapse can have {LONGEST_DELAY - lag}"
            form.refuse(because, "shorten the delays or their bound, or use a longer dt")
        if not form.changes(SECONDS_OF_DELAY):
            return {"d_low": 0, "d_high": max(high, 0)}
        self._note("delays are whole steps, and their updates are rounded at random")
        seconds = form.limits.get(SECONDS_OF_DELAY, (0, np.inf))
        low, top = np.rint(np.divide(seconds, self._network.dt)).clip(1, longest)
        if top < longest:
            form.refuse("some of its delays start above the rule's bound", "raise the bound")
        return {"d_low": int(low) + lag - 1, "d_high": high}

    def _rates(self, calibrate: Calibration) -> dict[str, float]:
        """The spikes in a step of the busiest neuron that each kind of event comes from."""
        rates: dict[str, float] = {}
        for event, neurons in self.projection.event_neurons.items():
            rates[event] = 0.0
            if neurons:
                rates[event] = float(calibrate()[neurons.population].rates[neurons.array].max(initial=0))
        return rates

    def _tag_step(self, name: str, start: Expr, products: Products) -> float:
        """A tag's range is its bounds; else what its own decay holds it to; else that of the weight."""
        form = self.form
        reach = max(map(abs, form.limits.get(name, (np.inf,))))
        if math.isinf(reach):
            has_weight_unit = form.rule.variables[name].unit == form.rule.variables[WEIGHT].unit
            reach = min(products.steady_reach(name), self._largest if has_weight_unit else np.inf)
        if math.isinf(reach):
            form.refuse(f"'{name}' has no bounds to give its {TAG_BITS} bits a range", "clip it")
        largest_start = max(map(abs, extremes(self.projection, start)))
        return max(reach, largest_start) / _TAG_MAX or 1.0

    def _note_timing(self, axonal: Expr) -> None:
        form = self.form
        projection = self.projection
        assert projection.plasticity
        if projection.dendritic_share:
            moved = max(abs(self._seen_after(end) - axonal.value) for end in extremes(projection, projection.delay))
            if moved:
                message = f"the rule sees its target's spike at once, which moves the window by up to {moved} steps"
                self._note(message, _ERROR_PER_STEP * moved)
        elif projection.plasticity.axonal is None:
            _, longest = extremes(projection, projection.delay)
            early = longest - axonal.value
            if early > 0:
                message = "the delay is dendritic: the rule sees a spike one step after it is sent"
                up_to = "" if projection.delay.is_const else "up to "
                self._note(f"{message}, which is {up_to}{early:.0f} steps early", _ERROR_PER_STEP * early)
        if self._epoch > 1:
            message = (
                f"synapses change every {self._epoch} steps, from one spike of each side and the traces at that time"
            )
            self._note(message, _ERROR_PER_STEP * self._epoch)
        elif any(form.rule.handlers.values()) or len(form.rule.periodic) > 1:
            self._note("a step's handlers run as one at its end: all read the old values, and spikes count once a step")
        elif any(self._network[name].model.is_source for name in filter(None, projection.event_populations)):
            self._note("the rule takes several spikes of a source in one step for one")
