"""Builds a network from Python. The language and the NIR reader call it too, so each check exists once."""

import linecache
import math
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import lru_cache
from typing import Any

import numpy as np

from axonc.compiler.collector import collecting_rarely
from axonc.compiler.diagnostics import InputError, Span, suggest
from axonc.compiler.ir.column_rules import check_columns
from axonc.compiler.ir.model import DEFAULT_PORT
from axonc.compiler.ir.network import SPIKES, Network, Population, Probe, Projection
from axonc.compiler.ir.schedule import refuse_same_step_loops
from axonc.frontends import limits
from axonc.frontends.builder.columns.layers import LayerConnector, LayerSpec
from axonc.frontends.builder.columns.pathways import ColumnBuilder, PathwayHandle
from axonc.frontends.builder.injections import Injection, injection, named_currents
from axonc.frontends.builder.models.currents import DEFAULT_PARAMETER, CurrentSpec
from axonc.frontends.builder.models.neurons import NeuronType
from axonc.frontends.builder.models.populations import ModelSpec, PopulationInfo
from axonc.frontends.builder.models.times import whole_steps
from axonc.frontends.builder.recording import formula_probe, merged, state_probe
from axonc.frontends.builder.values import checks
from axonc.frontends.builder.values.checks import ArgumentError
from axonc.frontends.builder.values.units import TIME, UNITS
from axonc.frontends.builder.wiring.connections import Connection
from axonc.frontends.builder.wiring.connectors import ConnectorSpec
from axonc.frontends.builder.wiring.naming import connection_names
from axonc.frontends.builder.wiring.selections import Member, Selection
from axonc.frontends.builder.wiring.space import placed
from axonc.frontends.builder.wiring.warnings import warn_about_connections

CONNECT_OPTIONS = frozenset(Connection.__init__.__kwdefaults__ or ())
_MOST_AXES = 16  # of a population's shape


@dataclass(frozen=True)
class ModuleSpec:
    """A module with its arguments. `make` adds its populations and connections to a builder, and returns its names."""

    make: Callable[["Builder"], Any]


class Builder:
    """
    net = Builder(dt=0.1 * ms, duration=1 * s, seed=1)
    cells = net.population("cells", 4000, lif(tau_m=20 * ms))
    net.connect(cells[:3200], cells, random(p=0.02), weight=16.2 * pA)
    net.record(cells.spikes, cells[0].v)
    network = net.build()

    Errors point at the caller's line, or at `span` where one is given.
    """

    def __init__(self, dt: Any = UNITS["ms"], duration: Any = None, seed: int = 0) -> None:
        self.dt = checks.scalar("dt", dt, TIME, checks.POSITIVE)
        self.seed = checks.whole("seed", seed)
        self.steps = None if duration is None else checks.count_steps("duration", duration, self.dt)
        self._prefix = ""
        self._columns = ColumnBuilder(self.dt, self.seed)
        self._populations: dict[str, Population] = {}
        self._connections: list[Connection] = []
        self._named: dict[str, Connection] = {}
        self._recorded: list[Probe] = []
        self._readouts: dict[str, tuple[str, Span]] = {}  # by population
        self._injections: list[Injection] = []

    def population(
        self,
        name: str,
        shape: Any,
        cells: ModelSpec | LayerSpec | NeuronType,
        span: Span | None = None,
        *,
        at: Any = None,
    ) -> Selection:
        """Adds neurons of one model, a source, or a layer. `shape` is a size or several, and `at` places them."""
        span = span or _caller()
        try:
            name = self._qualified(name)
            if name in self._populations:
                raise checks.defined_twice(f"population '{name}'", span, self._populations[name].span)
            limits.check(len(self._populations) + 1, limits.POPULATIONS, "populations", "merge like ones into one")
            sizes = self._columns.whole_shape(name, checked_shape(shape))
            limits.check(math.prod(sizes), limits.NEURONS, f"neurons in '{name}'", "split it into several")
            if isinstance(cells, NeuronType):
                cells = cells()
            if not isinstance(cells, ModelSpec | LayerSpec):
                message = f"expected a neuron model or a source, and found {checks.kind_of(cells)}"
                raise InputError(message, help="call one, such as lif() or poisson(rate = 5 Hz)")
            info = PopulationInfo(name, sizes, self.dt, self.seed, span)
            population = cells.make(info) if isinstance(cells, ModelSpec) else self._columns.layer(info, cells)
            if at is not None:
                if isinstance(cells, LayerSpec):
                    raise InputError("a layer has no positions", help="leave out 'at'")
                population = replace(population, positions=placed(info, at))
            self._populations[name] = population
        except InputError as error:
            error.span = error.span or span
            raise
        return Selection(population, range(population.size), sizes)

    def connect(
        self,
        pre: Selection | Member,
        post: Selection | Member,
        connector: ConnectorSpec | LayerConnector,
        /,
        name: str | None = None,
        span: Span | None = None,
        **options: Any,
    ) -> Any:
        """Adds synapses. The options are `weight`, `delay`, `port` (or `cells.direct`), `key`, `rule` and `reward`."""
        span = span or _caller()
        try:
            if isinstance(post, Member):
                if "port" in options:
                    raise ArgumentError("port", "the port is given twice", "leave one out")
                post, options["port"] = post
            self._check_options(options)
            limits.check(len(self._connections) + 1, limits.PROJECTIONS, "projections", "list them in one pairs()")
            if name is not None:
                name = self._qualified(name)
            if isinstance(connector, LayerConnector) or self._columns.joins_layer(pre, post):
                return self._connect_layers(pre, post, connector, name, span, options)
            source, sent = pre if isinstance(pre, Member) else (pre, SPIKES)
            state = None if sent == SPIKES else sent
            connection = Connection(
                self._own(source), self._own(post), connector, name, self.dt, span, state, **options
            )
            if name in self._named:
                raise checks.defined_twice(f"projection '{name}'", span, self._named[name].span)
            if name is not None:
                self._named[name] = connection
        except InputError as error:
            error.span = error.span or span
            raise
        self._connections.append(connection)
        return connection

    def inject(
        self, current: CurrentSpec, into: Selection | Member, name: str | None = None, span: Span | None = None
    ) -> None:
        """Adds a current to the neurons' `i_offset`, or to another parameter, as in `cells.i_dendrite`."""
        span = span or _caller()
        try:
            neurons, parameter = into if isinstance(into, Member) else (into, DEFAULT_PARAMETER)
            name = None if name is None else self._qualified(name)
            self._injections.append(injection(current, self._own(neurons), parameter, name, self.dt, self.seed, span))
        except InputError as error:
            error.span = error.span or span
            raise

    def record_formula(
        self, neurons: Selection, name: str, formula: Callable[[Any], Any], every: Any = None, span: Span | None = None
    ) -> None:
        """Records a formula of the neurons' states and parameters, such as `lambda n: n.g_exc * (n.e_exc - n.v)`."""
        span = span or _caller()
        try:
            self._qualified(name)
            interval = 1 if every is None else whole_steps("every", every, self.dt)
            self._recorded.append(formula_probe(self._own(neurons), name, formula, interval, self.dt, span))
        except InputError as error:
            error.span = error.span or span
            raise

    def record(self, *targets: Selection | Member, every: Any = None, span: Span | None = None) -> None:
        """Records `cells.spikes`, a state such as `cells[0].v`, or `feed.weight`. Neurons alone mean their spikes.

        `every` is the time between samples. Without it, states are recorded in every step, and synapses at the end.
        """
        span = span or _caller()
        try:
            interval = None if every is None else whole_steps("every", every, self.dt)
            for target in targets:
                owner, variable = target if isinstance(target, Member) else (target, SPIKES)
                if isinstance(owner, Connection):
                    owner.record(variable, interval)
                elif isinstance(owner, PathwayHandle):
                    if interval:
                        raise InputError("segments are recorded only at the end of a run", help="leave out 'every'")
                    self._columns.record(owner, variable)
                else:
                    self._recorded.append(state_probe(self._own(owner), variable, interval or 1, span))
        except InputError as error:
            error.span = error.span or span
            raise

    def read(self, neurons: Selection, by: str, span: Span | None = None) -> None:
        """Says what makes a neuron of a classifier's output win: "count", "first", "mean", "last" or "highest"."""
        span = span or _caller()
        try:
            population = self._own(neurons).population
            name = population.name
            if not np.array_equal(neurons.indices, range(population.size)):
                raise InputError("a readout is for a whole population", help=f"name all of '{name}'")
            if population.model.is_source or self._columns.joins_layer(neurons, neurons):
                raise InputError(f"'{name}' is a source or a layer, and has no readout", help="name the output neurons")
            if name in self._readouts:
                raise checks.defined_twice(f"the readout of '{name}'", span, self._readouts[name][1])
            population.require_readout(by)
        except InputError as error:
            error.span = error.span or span
            raise
        self._readouts[name] = by, span

    @contextmanager
    def instance(self, name: str, *index: int) -> Iterator[None]:
        """Names what is added inside as a module's parts are named: `cell[2,3].neurons`."""
        outer = self._prefix
        subscript = f"[{','.join(map(str, index))}]" if index else ""
        self._prefix = f"{self._qualified(name)}{subscript}."
        try:
            yield
        finally:
            self._prefix = outer

    def add(self, name: str, part: ModuleSpec) -> Any:
        """Instantiates a module of the standard library. The names that it defines are attributes of the result."""
        if not isinstance(part, ModuleSpec):
            message = f"expected a module with its arguments, and found {checks.kind_of(part)}"
            raise InputError(message, _caller(), help="call one, such as weighted_coins([0.2, 0.8])")
        with self.instance(name):
            return part.make(self)

    @contextmanager
    def replicate(self, name: str, copies: int, span: Span | None = None) -> Iterator[None]:
        """As `instance`, for layers: what is added once inside exists `copies` times, along a new first axis."""
        qualified = self._qualified(name)
        copies = checks.whole("copies", copies, checks.Range(1))
        self._columns.begin(qualified, copies, span)
        try:
            with self.instance(name):
                yield
        finally:
            self._columns.end()

    def build(self, span: Span | None = None) -> Network:
        """Names the projections, makes the checks that need the whole network, and returns its IR."""
        if not self._populations:
            raise InputError("the model has no population", span, help="add one: population cells[100] = lif()")
        with collecting_rarely():
            named = zip(self._connections, connection_names(self._connections), strict=True)
            projections = tuple(connection.projection(name, self.seed) for connection, name in named)
        self._check_recording_names(projections)
        refuse_same_step_loops(projections)
        warn_about_connections(self._connections, projections, self.dt)
        with_readouts = {name: replace(self._populations[name], readout=by) for name, (by, _) in self._readouts.items()}
        populations = tuple((self._populations | with_readouts).values())
        probes = self._probes()
        columns = self._columns.build(populations)
        network = Network(self.dt, populations, projections, probes, self.steps, self.seed, columns=columns)
        if self._injections:
            network = replace(network, currents=named_currents(self._injections, network))
        if columns:
            check_columns(network)
        return network

    def _check_options(self, options: dict[str, Any]) -> None:
        if not options.keys() <= CONNECT_OPTIONS:
            unknown = min(options.keys() - CONNECT_OPTIONS)
            raise ArgumentError(unknown, f"connect has no option '{unknown}'", suggest(unknown, CONNECT_OPTIONS))
        if options.get("reward") is not None:
            self._own(options["reward"])

    def _connect_layers(
        self, pre: Any, post: Any, connector: Any, name: str | None, span: Span | None, options: dict[str, Any]
    ) -> PathwayHandle:
        neurons, signal = pre if isinstance(pre, Member) else (pre, SPIKES)
        source = Member(self._own(neurons), signal)
        target = Member(self._own(post), options.pop("port", DEFAULT_PORT))
        return self._columns.connect((source, target), connector, name, span, options)

    def _check_recording_names(self, projections: tuple[Projection, ...]) -> None:
        """A projection that learns or is recorded is looked up by name, so it cannot share one with a population."""
        for projection in projections:
            is_looked_up = projection.plasticity or projection.recorded
            if is_looked_up and projection.name in self._populations:
                namesake = self._populations[projection.name]
                raise checks.defined_twice(f"'{projection.name}'", projection.span, namesake.span)

    def _probes(self) -> tuple[Probe, ...]:
        """If no neurons are named for recording, all spikes are recorded."""
        if not self._recorded:
            return tuple(Probe(population.neurons, span=population.span) for population in self._populations.values())
        return merged(self._recorded)

    def _qualified(self, name: str) -> str:
        """The name, checked, with the prefix of the instance that it is in."""
        if not isinstance(name, str) or not name or not name.isprintable() or "`" in name:
            raise InputError(f"{name!r:.60} cannot be a name", help="use printable text with no backquote")
        return self._prefix + name

    def _own(self, neurons: Any) -> Selection:
        """The neurons, once they are seen to be this builder's."""
        if not isinstance(neurons, Selection):
            raise InputError(f"expected neurons, and found {checks.kind_of(neurons)}", help="name one population")
        if self._populations.get(neurons.population.name) is not neurons.population:
            raise InputError(f"{neurons!r} belong to another builder", help="use what this one's population() returned")
        return neurons


def checked_shape(shape: Any) -> tuple[int, ...]:
    """One size or several, as a tuple of positive integers."""
    is_array = isinstance(shape, np.ndarray) and shape.ndim > 0
    sizes = shape if is_array or isinstance(shape, tuple | list) else [shape]
    limits.check(len(sizes), _MOST_AXES, "axes")
    try:
        return tuple(checks.whole("size", size, checks.Range(1)) for size in sizes) or (1,)
    except ArgumentError as error:
        raise InputError("a size is a whole number, at least 1", notes=[error.message], help="divide with //") from None


def _caller() -> Span:
    """The line of the user's program that called a method of the builder."""
    frame = sys._getframe(2)
    return python_span(frame.f_code.co_filename, frame.f_lineno)


@lru_cache(maxsize=1024)
def python_span(file: str, line: int) -> Span:
    text = linecache.getline(file, line).rstrip()
    length = len(text.lstrip())
    column = len(text) - length + 1
    return Span(file, line, column, length, text)
