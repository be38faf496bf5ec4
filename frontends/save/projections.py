"""Writes a projection as a `connect` statement. A new connector goes into `_connector`."""

from collections.abc import Callable
from functools import partial

import numpy as np

from axonc.compiler.diagnostics import InputError
from axonc.compiler.ir import connectors
from axonc.compiler.ir.convolution import Convolution, shared_kernel
from axonc.compiler.ir.expr import Expr
from axonc.compiler.ir.model import DEFAULT_PORT
from axonc.compiler.ir.network import ONE_STEP, POST, PRE, SYNAPSE, Network, Neurons, Plasticity, Projection
from axonc.compiler.ir.pair_connectors import RandomByFormula, Symmetric, WithoutSelf
from axonc.compiler.ir.rule import KEY_PARAMS, SOURCE
from axonc.compiler.ir.space import MEASURES
from axonc.frontends.builder.values.units import STEP, Unit
from axonc.frontends.builder.wiring.synapses import weight_unit
from axonc.frontends.language import LIBRARY
from axonc.frontends.save.calls import Callees
from axonc.frontends.save.models import unit_of
from axonc.frontends.save.populations import selection
from axonc.frontends.save.rules import BUILT_IN, require_writable
from axonc.frontends.save.space import space_call
from axonc.frontends.save.text import SourceText, name, times


class ProjectionWriter:
    """Writes one projection."""

    def __init__(self, network: Network, projection: Projection, text: SourceText, callees: Callees) -> None:
        self._network = network
        self._projection = projection
        self._text = text
        self._callees = callees
        self._lets: list[str] = []  # the statements that name parts of its formulas

    def lines(self) -> list[str]:
        projection = self._projection
        connector = projection.connector
        port = self._network[projection.post.population].model.ports[projection.port]
        target = self._neurons(projection.post)
        clashes = projection.name in self._network.by_name
        title = self._text.fresh(projection.name) if clashes else name(projection.name)
        source = self._neurons(projection.pre)
        unit = unit_of(port)
        if projection.sends:
            unit = weight_unit(port, self._network[projection.pre.population].model.states[projection.sends])

        if isinstance(connector, Convolution):
            source = f"reshape({source}, {list(connector.in_shape)})"
            target = f"reshape({target}, {list(connector.out_shape)})"
            parts = self._convolution(connector, unit)
        else:
            weight = self._per_synapse(projection.weight.to(port.type), unit)
            parts = [self._connector(connector), f"weight = {weight}"]
        if projection.sends:
            source += f".{name(projection.sends)}"
        if projection.port != DEFAULT_PORT:
            target += f".{name(projection.port)}"
        if projection.delay is not ONE_STEP:
            parts.append(f"delay = {self._per_synapse(projection.delay, STEP)}")
        drawing = connector.whole if isinstance(connector, WithoutSelf | Symmetric) else connector
        if isinstance(drawing, RandomByFormula) and drawing.space:
            ends = (self._network[projection.pre.population], self._network[projection.post.population])
            parts.append(f"space = {space_call(drawing.space, *ends, self._text)}")
        key = getattr(drawing, "key", None)
        if key:
            parts.append(f"key = {list(key)}")
        if projection.plasticity is not None:
            parts.append(f"rule = {self._rule_call(projection.plasticity)}")
            if projection.dendritic_share:
                parts.append(f"dendritic = {projection.dendritic_share!r}")
            if projection.plasticity.reward is not None:
                parts.append(f"reward = {self._neurons(projection.plasticity.reward)}")
        return [*self._lets, f"connect {source} -> {target} as {title} : {', '.join(parts)}"]

    def _neurons(self, neurons: Neurons) -> str:
        population = self._network[neurons.population]
        return selection(neurons, population, name(population.name), self._text)

    def _rule_call(self, plasticity: Plasticity) -> str:
        require_writable(plasticity)
        rule = plasticity.rule
        callee = self._callees.of(rule)
        # A standard rule makes its hidden variables itself, and its draws follow from the key alone.
        is_standard = callee.name == rule.name and callee.name in LIBRARY

        def is_written(variable: str) -> bool:
            return not (is_standard and variable.startswith("$"))

        values = {}
        for param, value in plasticity.params.items():
            if is_written(param):
                values[param] = self._text.value(value, unit_of(rule.params[param]))
        for state, start in plasticity.initial.items():
            if state == SOURCE.value or (state not in BUILT_IN and is_written(state)):
                values[state] = self._per_synapse(start, Unit.parse(rule.states[state].unit))
        if is_standard and KEY_PARAMS.keys() <= plasticity.params.keys():
            values["key"] = str([int(plasticity.params[word]) for word in KEY_PARAMS])
        return callee.call([f"{name(variable)} = {value}" for variable, value in values.items()])

    def _connector(self, connector: connectors.Connector) -> str:
        match connector:
            case connectors.AllToAll():
                return "all()"
            case connectors.OneToOne():
                return "one_to_one()"
            case connectors.Pairs():
                return f"pairs(pre = {self._text.value(connector.pre)}, post = {self._text.value(connector.post)})"
            case connectors.Random():
                return f"random(p = {float(connector.p)!r})"
            case WithoutSelf(whole=connectors.Random() as whole):
                return f"random(p = {float(whole.p)!r}, {self._no_self_connections()})"
            case WithoutSelf():
                return f"all({self._no_self_connections()})"
            case Symmetric():
                return f"{self._connector(connector.whole).removesuffix(')')}, symmetric = {self._text.number(True)})"
            case RandomByFormula():
                return f"random(p = {self._formula(connector.p)})"
            case connectors.FixedIn():
                return f"fixed_in({connector.k}{self._draw_options(connector)})"
            case connectors.FixedOut():
                return f"fixed_out({connector.k}{self._draw_options(connector)})"
            case connectors.FixedTotal():
                return f"fixed_total({connector.n}{self._draw_options(connector)})"
        raise InputError(f"the connector {type(connector).__name__} has no form in the language")

    def _draw_options(self, connector: connectors.FixedIn | connectors.FixedOut | connectors.FixedTotal) -> str:
        options = "" if connector.replace else f", replace = {self._text.number(False)}"
        if connector.own is not None:
            options += f", {self._no_self_connections()}"
        return options

    def _no_self_connections(self) -> str:
        return f"self_connections = {self._text.number(False)}"

    def _convolution(self, geometry: Convolution, unit: Unit) -> list[str]:
        """The connector, and the weight too if the synapses do not share one kernel."""
        projection = self._projection
        shape = list(geometry.kernel_shape)
        window = f"stride = {list(geometry.stride)}, padding = {geometry.sides.tolist()}"
        window += f", dilation = {list(geometry.dilation)}, groups = {geometry.groups}"
        kernel = shared_kernel(projection)
        if kernel is not None:
            weights = self._text.value(kernel.ravel(), unit)
            return [f"conv(reshape({weights}, {shape}), {window})"]
        if not projection.weight.type.is_float:
            raise InputError(f"'{projection.name}' has unshared integer weights, which conv() cannot express")
        weight = self._per_synapse(projection.weight, unit)
        return [f"conv(ones({shape}), {window})", f"weight = {weight}"]

    def _per_synapse(self, value: Expr, unit: Unit) -> str:
        """A weight, a delay or an initial state: as a number, an array or else a formula."""
        text = self._text
        if value.is_const:
            return text.value(np.array(value.value), unit)
        if self._is_listed(value):
            return text.value(value.value.array, unit)
        return self._formula(value) + times(unit)

    def _formula(self, value: Expr) -> str:
        """An expression of a synapse, as a pure number."""
        text = self._text

        def measure(word: str) -> str:
            return f"si({text.builtin('synapse')}.{word.removeprefix('$')})"

        readers: dict[str, Callable[[], str]] = {
            **{length.value: partial(measure, length.value) for length in MEASURES},
            SYNAPSE.value: lambda: f"{text.builtin('synapse')}.id",
            PRE.value: lambda: f"{text.builtin('synapse')}.pre",
            POST.value: lambda: f"{text.builtin('synapse')}.post",
        }
        lets, texts = text.expressions([value], readers)
        self._lets += lets
        return texts[value]

    def _is_listed(self, value: Expr) -> bool:
        """Whether the value is a table with exactly one entry for each synapse, in the order of their ids."""
        connector = self._projection.connector
        if value.op != "lookup" or value.args[0] is not SYNAPSE:
            return False
        if isinstance(connector, connectors.CountedByDrawing | Convolution):
            return False
        return bool(value.value.array.size == connector.count())
