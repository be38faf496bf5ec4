"""The statements that make a network. To add one, give it a rule in the grammar and a method of that name here."""

import math
from collections.abc import Callable
from contextlib import AbstractContextManager
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple, Protocol

import numpy as np

from axonc.compiler.diagnostics import InputError, Span, suggest
from axonc.frontends import limits
from axonc.frontends.builder.models.definition import declared_range
from axonc.frontends.builder.network import CONNECT_OPTIONS, Builder, checked_shape
from axonc.frontends.builder.values import checks
from axonc.frontends.builder.values.checks import ArgumentError
from axonc.frontends.builder.values.units import in_seconds, join
from axonc.frontends.language.blocks import BlockCompiler
from axonc.frontends.language.expressions import FAILURES, Code
from axonc.frontends.language.neuron_blocks import NeuronCompiler
from axonc.frontends.language.operators import Instance
from axonc.frontends.language.parser import Node, Source, name_of
from axonc.frontends.language.rules import RuleCompiler
from axonc.frontends.language.scopes import Scope

SETTINGS = ("dt", "duration", "seed")
_MOST_RELATED_PLACES = 2  # that an error lists, so that deep nesting does not bury it


class ModelContext(Protocol):
    """What statements need from the model as a whole, which may span several files. `Elaboration` provides it."""

    depth: int  # of the module instances now being made

    @property
    def builder(self) -> Builder: ...

    def announce(self, name: str, code: Code, span: Span) -> Code: ...

    def override(self, name: str, default: Any, scope: Scope) -> Any: ...

    def imported(self, folder: Path, name: str) -> Scope: ...


class BoundModule(NamedTuple):
    """A module with its arguments, ready to be instantiated."""

    body: Code
    scope: Scope

    def __repr__(self) -> str:
        return "a module (make it with 'instance')"


class StatementCompiler(BlockCompiler):
    """Compiles the statements of a file or a module. When run, they call the builder."""

    def __init__(self, source: Source, elaboration: ModelContext) -> None:
        super().__init__(source)
        self._elaboration = elaboration
        self._outermost: set[int] = set()  # the ids of the statements that are in no block

    def _file(self, node: Node, *statements: Node) -> Code:
        self._outermost = {id(statement) for statement in statements}
        return self._block(node, *statements)

    def _require_outermost(self, node: Node, what: str, help: str) -> None:
        if id(node) not in self._outermost:
            raise InputError(f"{what} cannot stand inside a block", self.source.span(node), help=help)

    def _setting(self, node: Node, token: Node, value: Node) -> Code:
        name = name_of(token)
        code = self.compile(value)
        if name not in SETTINGS:
            help = f"the settings are {', '.join(SETTINGS)}; to name a value, write 'let {name} = ...'"
            if name in CONNECT_OPTIONS:
                help = "if this continues a connect, end the line before it with a comma"
            raise InputError(f"there is no setting '{name}'", self.source.span(token), help=help)
        self._require_outermost(node, f"'{name}'", "move it to the top of the file")
        return self._elaboration.announce(name, self.located(node, code), self.source.span(node))

    def _param(self, node: Node, *declarations: Node) -> Code:
        self._require_outermost(node, "a param", "move it to the top of the file, or make it an argument of the module")
        compiled = [(declaration, self.declaration(declaration)) for declaration in declarations]

        def run(scope: Scope) -> None:
            for declaration, code in compiled:
                token = declaration.children[0]
                try:
                    default, type, ends = code(scope)
                    value = self._parameter(name_of(token), scope, default, type, ends)
                    self.define(scope, token, value)
                except FAILURES as error:
                    raise self.locate(error, declaration) from None

        return run

    def _parameter(self, name: str, scope: Scope, default: Any, type: Any, ends: dict[str, Any]) -> Any:
        """A param's value, which must have its default's unit, and the type and range that it declares."""
        value = self._elaboration.override(name, default, scope)
        is_constrained = bool(type or ends)
        if isinstance(default, str) or (value is default and not is_constrained):
            return value
        _, unit = in_seconds(default)
        magnitude = checks.magnitude(name, value, unit)
        if type:
            checks.numbers(name, magnitude, unit, declared_range(unit, **ends), type.type)
            magnitude = type(magnitude)
        elif ends:
            checks.numbers(name, magnitude, unit, declared_range(unit, **ends))
        return join(magnitude, unit)

    def _shape(self, node: Node, *sizes: Node) -> Code:
        def shape(*values: Any) -> tuple[int, ...]:
            return checked_shape(values[0] if len(values) == 1 else values)

        return self.applying(node, shape, *map(self.compile, sizes))

    def _population(self, node: Node, token: Node, shape: Node, cells: Node, layout: Node | None) -> Code:
        name = name_of(token)
        sizes = self.compile(shape)
        model = self.compile(cells)
        place = None if layout is None else self.compile(layout)
        span = self.source.span(node)

        def run(scope: Scope) -> None:
            scope.check_free(name, self.source.span(token))
            at = place(scope) if place else None
            neurons = self._elaboration.builder.population(name, sizes(scope), model(scope), span, at=at)
            self.define(scope, token, neurons)

        return run

    def _connect(self, node: Node, pre: Node, post: Node, token: Node, connector: Node, *options: Node) -> Code:
        source = self.compile(pre)
        target = self.compile(post)
        spec = self.compile(connector)
        named = self.compile_keywords(options)
        name = name_of(token) if token else None
        span = self.source.span(node)
        for option in named:
            if option not in CONNECT_OPTIONS:
                error = ArgumentError(option, f"connect has no option '{option}'", suggest(option, CONNECT_OPTIONS))
                raise self.locate(error, node)

        def run(scope: Scope) -> None:
            values = {option: code(scope) for option, code in named.items()}
            made = self._elaboration.builder.connect(source(scope), target(scope), spec(scope), name, span, **values)
            if name:
                self.define(scope, token, made)

        return run

    def _inject(self, node: Node, current: Node, neurons: Node, token: Node) -> Code:
        spec = self.compile(current)
        target = self.compile(neurons)
        name = name_of(token) if token else None
        span = self.source.span(node)
        return lambda scope: self._elaboration.builder.inject(spec(scope), target(scope), name, span)

    def _sampling(self, node: Node, interval: Node | None) -> Code:
        return self.compile_optional(interval)

    def _record_formulas(self, node: Node, neurons: Node, *parts: Node) -> Code:
        *keywords, sampling = parts
        target = self.compile(neurons)
        every = self.compile(sampling)
        formulas = self.compile_keywords(keywords)
        span = self.source.span(node)

        def value_of(code: Code, scope: Scope, variables: dict[str, Any]) -> Any:
            inner = Scope(scope)
            inner.update(variables)
            return code(inner)

        def run(scope: Scope) -> None:
            for name, code in formulas.items():
                formula = partial(value_of, code, scope)
                self._elaboration.builder.record_formula(target(scope), name, formula, every(scope), span)

        return run

    def _record(self, node: Node, *parts: Node) -> Code:
        *targets, sampling = parts
        every = self.compile(sampling)
        compiled = [(self.compile(target), self.source.span(target)) for target in targets]

        def run(scope: Scope) -> None:
            for code, span in compiled:
                value = code(scope)
                # An array of instances gives an array of things to record.
                recorded = value.flat if isinstance(value, np.ndarray) else [value]
                self._elaboration.builder.record(*recorded, every=every(scope), span=span)

        return run

    def _readout(self, node: Node, neurons: Node, token: Node) -> Code:
        target = self.compile(neurons)
        span = self.source.span(node)
        return lambda scope: self._elaboration.builder.read(target(scope), name_of(token), span)

    def _loop(self, node: Node, names: Node, items: Node, body: Node) -> Code:
        over = self.compile(items)
        code = self.compile(body)

        def run(scope: Scope) -> None:
            for inner in self.repeat(names, over(scope), scope):
                code(inner)

        return run

    def _include(self, node: Node, path: str) -> Code:
        self._require_outermost(node, "an import", "move it to the top of the file")

        def run(scope: Scope) -> None:
            imported = self._elaboration.imported(self.source.folder, path[1:-1])
            for name, span in imported.spans.items():
                if scope.spans.get(name) != span:  # two imports may both bring a third file's names
                    scope.define(name, imported[name], span)

        return run

    def _neuron(self, node: Node, name: Node, body: Node) -> Code:
        make = NeuronCompiler(self.source).neuron(name, body)
        return lambda scope: self.define(scope, name, make(scope))

    def _rule(self, node: Node, name: Node, body: Node) -> Code:
        make = RuleCompiler(self.source).rule(name, body)
        return lambda scope: self.define(scope, name, make(scope))

    def _module(self, node: Node, name: Node, formals: Node, body: Node) -> Code:
        code = self.compile(body)
        make_function = self.callable(formals)

        def run(scope: Scope) -> None:
            # Calling a module only binds its arguments. Its body runs in `instance` or `replicate`.
            module = make_function(scope, lambda arguments: BoundModule(code, arguments))
            self.define(scope, name, module)

        return run

    def _instance(self, node: Node, token: Node, shape: Node, module: Node) -> Code:
        name = name_of(token)
        prepare = self.compile(module)
        sizes: Callable[[Scope], tuple[int, ...]] = self.compile(shape) if shape else lambda _: ()

        def run(scope: Scope) -> None:
            scope.check_free(name, self.source.span(token))
            extent = sizes(scope)
            limits.check(math.prod(extent), limits.REPEATS, "instances", "use fewer, with larger populations")
            instances = np.empty(extent, object)
            builder = self._elaboration.builder
            for index in np.ndindex(extent):
                outer = Scope(scope)
                if index:
                    outer["index"] = index[0] if len(index) == 1 else np.array(index)
                within = builder.instance(name, *index)
                instances[index] = self._instantiate(name, within, prepare(outer), node)
            self.define(scope, token, instances if extent else instances[()])

        return run

    def _replicate(self, node: Node, token: Node, count: Node, module: Node) -> Code:
        name = name_of(token)
        copies = self.compile(count)
        prepare = self.compile(module)

        def run(scope: Scope) -> None:
            scope.check_free(name, self.source.span(token))
            within = self._elaboration.builder.replicate(name, copies(scope), self.source.span(node))
            self.define(scope, token, self._instantiate(name, within, prepare(scope), node))

        return run

    def _instantiate(self, name: str, within: AbstractContextManager[None], prepared: Any, node: Node) -> Instance:
        if not isinstance(prepared, BoundModule):
            message = f"expected a module with its arguments, and found {checks.kind_of(prepared)}"
            raise InputError(message, help="write instance name = module(...)")
        elaboration = self._elaboration
        elaboration.depth += 1
        limits.check(elaboration.depth, limits.DEPTH, "levels of modules", "end the recursion with an 'if'")
        try:
            with within:
                prepared.body(prepared.scope)
        except InputError as error:
            if len(error.others) < _MOST_RELATED_PLACES:
                error.others += (("in this instance", self.source.span(node)),)
            raise
        elaboration.depth -= 1
        return Instance(name, prepared.scope)
