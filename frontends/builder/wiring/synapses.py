"""The synapses of one `connect`: the weights and delays that the user gave, checked and turned into expressions.

A value may be one number, an array or a formula. Each becomes an expression of the synapse's id and of its two
neurons, so no synapse has to be drawn here.
"""

import math
from dataclasses import replace
from typing import Any

import numpy as np

from axonc.compiler.arrays import compact
from axonc.compiler.diagnostics import InputError, suggest
from axonc.compiler.ir.bounds import Interval, bounds
from axonc.compiler.ir.expr import Expr, const, lookup, maximum, walk
from axonc.compiler.ir.model import Port, Variable
from axonc.compiler.ir.network import ONE_STEP, POST, PRE, SYNAPSE
from axonc.compiler.ir.space import reads_space
from axonc.compiler.ir.timegrid import nearest_steps
from axonc.compiler.ir.types import BOOL, F64, I32, Array, Type
from axonc.frontends import limits
from axonc.frontends.builder.values import checks
from axonc.frontends.builder.values.checks import ArgumentError
from axonc.frontends.builder.values.terms import Term, bind, draws, fresh_draw
from axonc.frontends.builder.values.units import PURE, TIME, Unit, join, split
from axonc.frontends.builder.wiring.connectors import ConnectorSpec
from axonc.frontends.builder.wiring.neuron_numbers import as_in_numpy
from axonc.frontends.builder.wiring.selections import Selection
from axonc.frontends.builder.wiring.space import SpaceSpec

# Stands for a count of delays where that is not known without drawing the synapses.
UNCOUNTED = -1
_GRID_TOLERANCE = 1e-6  # relative; it lets delays pass that were stored as float32
_DIVISION_ERROR = 1e-9  # in steps; what dividing an exact multiple of dt by dt may leave


def weight_unit(port: Port, sent: Variable) -> Unit:
    """The unit of the weights that multiply a state on its way to a port."""
    return Unit.parse(port.unit).times(Unit.parse(sent.unit), -1)


class Synapses:
    """Two ends, the layout of the synapses between them, and their weights and delays."""

    __slots__ = ("delays", "kind", "layout", "port", "post", "pre", "raised", "rounded", "sends", "space", "weights")

    def __init__(
        self, pre: Selection, post: Selection, connector: ConnectorSpec, port: str, space: Any, sends: str | None
    ) -> None:
        self.sends = sends  # the source's state that is sent in every step, in place of its spikes
        self.pre = pre
        self.post = post
        self.port = port
        self.kind = connector.kind
        if not isinstance(space, SpaceSpec | None):
            message = f"expected a space, and found {checks.kind_of(space)}"
            raise ArgumentError("space", message, 'write: space = space(axes = "xy")')
        self.space = space or SpaceSpec()
        if connector.in_space:
            connector = connector.in_space(self.space)
        self.layout = connector.lay_out(pre, post)
        self.raised = 0  # how many delays were below one step, or UNCOUNTED
        self.rounded = 0  # how many delays lay between two steps, or UNCOUNTED

    def _set_values(self, weight: Any, delay: Any, port: Port, dt: float) -> None:
        self.weights = self._weight(weight, port, dt)
        self.delays = ONE_STEP if delay is None else self._delay(delay, dt)

    def bounds(self, expr: Expr) -> Interval:
        """Bounds on an expression over all of these synapses."""
        counts = {
            PRE: self.pre.population.size,
            POST: self.post.population.size,
            SYNAPSE: math.prod(self.layout.shape),
        }
        ranges = {index.value: (0, max(0, count - 1)) for index, count in counts.items()}
        return bounds(expr, ranges)

    def table(self, name: str, values: Array, type: Type) -> Expr:
        """One number, or an array with a value for each synapse, as an expression."""
        if values.ndim:
            values = compact(self._flat(name, values))
        if not values.size:
            return const(0, type)
        if values.ndim:
            return lookup(values, self.layout.index)
        return const(values.item(), type)

    def varying(self, name: str, term: Term, *also_readable: Expr) -> Expr:
        """A formula as an expression, once it is seen to read only what a synapse has."""

        def checked_table(array: Array) -> Expr:
            checks.numbers(name, array)
            return self.table(name, array, Type.holding(array.dtype))

        formula = as_in_numpy(name, term.expr, self.pre, self.post)
        (expr,) = bind([formula], lambda _: fresh_draw(), checked_table)
        if reads_space(expr):
            space = self.space.between(self.pre.population, self.post.population)
            expr = space.resolved(expr, PRE, POST, self.layout.reach)
        nodes = walk([expr])
        read = {node for node in nodes if node.op == "var"}
        readable = {SYNAPSE, PRE, POST, *also_readable, *draws(nodes)}
        if not read <= readable:
            message = f"'{name}' reads something that a synapse does not have"
            raise ArgumentError(
                name, message, "use numbers, arrays, draws, synapse.distance, synapse.pre, synapse.post and synapse.id"
            )
        return expr

    def _checked_port(self) -> Port:
        """The target's port, if it exists and can take what the source sends. Its unit is that of a weight."""
        source = self.pre.population
        target = self.post.population
        if not target.model.ports:
            fault = "is a source" if target.model.is_source else "has no port"
            raise InputError(f"'{target.name}' {fault}, so nothing can connect to it", help="is the arrow reversed?")
        if self.port not in target.model.ports:
            message = f"'{target.name}' has no port '{self.port}'"
            raise ArgumentError("port", message, suggest(str(self.port), target.model.ports))
        port = target.model.ports[self.port]
        if port.weights_of:
            message = f"'{self.port}' sums the weights of '{port.weights_of}', so nothing can connect to it"
            raise ArgumentError("port", message, f"connect to '{port.weights_of}'")
        if self.sends is not None:
            port = self._port_for_state(port, self.sends)
        elif not source.model.sends:
            raise InputError(f"'{source.name}' sends nothing", help="give its model 'spike when ...' or 'send ...'")
        for name, other in target.model.ports.items():
            if other.weights_of == self.port and other.unit != port.unit:
                message = f"'{name}' sums the weights of '{self.port}', and these would have another unit"
                raise InputError(message, help="connect from the state that the port expects, as in 'cells.v -> ...'")

        payload = source.model.payload if self.sends is None else source.model.var(self.sends)
        sends_floats = payload is not None and payload.type.is_float
        if sends_floats and not port.type.is_float:
            raise InputError(f"'{source.name}' sends floats, and '{target.name}' sums integers", help="send int(x)")
        return port

    def _port_for_state(self, port: Port, sent: str) -> Port:
        """The port with the unit that, times the unit of the state that is sent, gives its own."""
        source = self.pre.population
        states = source.model.states
        if sent not in states:
            raise InputError(f"'{source.name}' has no state '{sent}'", help=suggest(sent, states))
        if states[sent].type is BOOL:
            raise InputError(f"'{sent}' is a bool, and only numbers can be sent", help="make it an int")
        return replace(port, unit=str(weight_unit(port, states[sent])))

    def _weight(self, given: Any, port: Port, dt: float) -> Expr:
        unit = Unit.parse(port.unit)
        weight = checks.magnitude("weight", self._full_weight(given, unit), unit, dt)
        # One plain number is the usual case, and needs no array.
        if type(weight) is float and port.type is F64 and math.isfinite(weight):
            return const(weight)
        # A connector's own weights are already checked and private, and may be large.
        if given is None and isinstance(weight, np.ndarray) and weight.dtype == port.type.dtype:
            return self.table("weight", weight, port.type)
        if not isinstance(weight, Term):
            values = checks.numbers("weight", weight, unit, type=port.type)
            return self.table("weight", values, port.type)
        if weight.expr.type.is_float and not port.type.is_float:
            message = f"'{self.post.population.name}' needs whole weights"
            raise ArgumentError("weight", message, "round them: int(round(x))")
        return self.varying("weight", weight).to(port.type)

    def _full_weight(self, given: Any, unit: Unit) -> Any:
        """If the connector has weights of its own, as a matrix has, then the given weight scales them."""
        if self.layout.weight is not None:
            if given is None:
                return self.layout.weight
            factor, factor_unit = split(given)
            if isinstance(factor, np.ndarray) and factor.ndim:
                factor = self._flat("weight", factor).reshape(self.layout.shape)
            return self.layout.weight * join(factor, factor_unit)
        if given is not None:
            return given
        if unit != PURE:
            help = "add it after the connector: ', weight = ...'"
            raise InputError(f"the connection needs a weight, which is {unit.describe()}", help=help)
        return 1

    def _delay(self, given: Any, dt: float) -> Expr:
        """The delay in whole steps."""
        seconds = checks.magnitude("delay", given, TIME, dt)
        if isinstance(seconds, Term):
            return self._varying_delay(self.varying("delay", seconds).to(F64) / dt)
        # One whole number of steps is the usual case, and needs no array.
        if type(seconds) is float:
            steps = seconds / dt
            if 1 <= steps < limits.STEPS and abs(steps - round(steps)) < _DIVISION_ERROR:
                return const(round(steps), I32)
        return self._listed_delay(checks.numbers("delay", seconds, TIME, checks.NOT_NEGATIVE) / dt)

    def _listed_delay(self, exact: Array) -> Expr:
        """Rounds delays that are given in fractions of steps, and counts those that move."""
        if exact.ndim:
            exact = self._flat("delay", exact)
        limits.check(exact.max(initial=0), limits.STEPS, "steps of delay", "check the unit of 'delay'")
        if not exact.any():
            return const(0, I32) if exact.size else ONE_STEP
        if not exact.all():
            message = f"delay[{np.argmin(exact)}] is 0 and others are not"
            raise ArgumentError("delay", message, "put the synapses with no delay in a connect of their own")

        steps = np.maximum(nearest_steps(exact), 1)
        is_moved = abs(steps - exact) > _GRID_TOLERANCE * steps
        is_short = exact < 1
        self.raised = int(np.sum(is_moved & is_short))
        self.rounded = int(np.sum(is_moved & ~is_short))
        if not exact.ndim:
            self.raised = UNCOUNTED if self.raised else 0
            self.rounded = UNCOUNTED if self.rounded else 0
        return self.table("delay", np.asarray(steps, np.int32), I32)

    def _varying_delay(self, exact: Expr) -> Expr:
        low, high = self.bounds(exact)
        # A normal's far tail, or the slack in the bounds of a formula, is no reason to refuse.
        has_slack = any(node.op == "normal_quantile" or node in (SYNAPSE, PRE, POST) for node in walk([exact]))
        if high < 0 or (low < 0 and not has_slack):
            raise ArgumentError("delay", "'delay' must be at least 0 s, and can be negative", "raise its lower end")
        can_round_to_zero = low < 0.5 - _GRID_TOLERANCE
        self.raised = UNCOUNTED if can_round_to_zero else 0
        return maximum(nearest_steps(exact), 1).to(I32)

    def _flat(self, name: str, values: Array) -> Array:
        """An array in any accepted shape, as one value for each synapse id."""
        is_post_by_pre = values.shape == (self.post.size, self.pre.size)
        if is_post_by_pre and self.layout.entries is not None:
            return np.asarray(values[self.layout.entries])
        things = "pairs" if self.kind == "random" else "synapses"
        return checks.one_each(name, values, self.layout.shape, things)
