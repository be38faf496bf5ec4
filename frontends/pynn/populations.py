"""Populations, views and assemblies. A population keeps its values as arrays, in PyNN's names and units."""

from collections.abc import Mapping
from itertools import groupby
from typing import Any, NamedTuple

import numpy as np
from pyNN import common, errors
from pyNN.parameters import ArrayParameter, LazyArray, ParameterSpace, simplify

from axonc.compiler.diagnostics import InputError
from axonc.compiler.ir.types import Array
from axonc.frontends.builder.models.populations import ModelSpec
from axonc.frontends.builder.values.units import join, split
from axonc.frontends.pynn import simulator
from axonc.frontends.pynn.cells import Cell
from axonc.frontends.pynn.randomness import make_usable
from axonc.frontends.pynn.recording import Recorder
from axonc.frontends.pynn.simulator import ID, Setting, Writing, script_line, state
from axonc.frontends.pynn.values import differing, in_si


class Part(NamedTuple):
    """The cells that a population, a view or an assembly has in one population."""

    population: "Population"
    neurons: Array  # their numbers in the population
    offset: int  # the place of the first of them in the whole

    def holds(self, places: Array) -> Array:
        """Whether each of these places in the whole is one of its cells."""
        return (places >= self.offset) & (places < self.offset + len(self.neurons))


def parts_of(cells: Any) -> list[Part]:
    """`cells` may also be a list of single cells."""
    if isinstance(cells, common.Assembly):
        groups = [(member.root, member.neurons) for member in cells.populations]
    elif isinstance(cells, _Cells):
        groups = [(cells.root, cells.neurons)]
    else:
        runs = groupby(cells, key=lambda cell: cell.parent)
        groups = [(population, np.array(list(map(int, run))) - int(population.first_id)) for population, run in runs]
    parts = []
    offset = 0
    for population, neurons in groups:
        parts.append(Part(population, neurons, offset))
        offset += len(neurons)
    return parts


class Assembly(common.Assembly):
    _simulator = simulator

    @property
    def receptor_types(self) -> list[str]:
        """PyNN takes the first as the default, so their order must not be that of a set."""
        first, *others = self.populations
        return [name for name in first.receptor_types if all(name in other.receptor_types for other in others)]


class _Cells:
    """What a population and a view of it have in common."""

    _simulator = simulator
    _assembly_class = Assembly
    root: "Population"
    neurons: Array  # their numbers in the root
    size: int
    celltype: Any

    def record(self, variables: Any, to_file: Any = None, *arguments: Any, **options: Any) -> None:
        if variables in ("all", ["all"]):
            variables = list(self.celltype.recordable)
        super().record(variables, to_file, *arguments, **options)  # type: ignore[misc]

    def initialize(self, **initial_values: Any) -> None:
        make_usable(initial_values.values())
        for variable, value in initial_values.items():
            drawn = LazyArray(value, shape=(self.size,), dtype=float).evaluate(simplify=False)
            self.root.set_initial(variable, self.neurons, drawn)

    def _get_view(self, selector: Any, label: str | None = None) -> "PopulationView":
        return PopulationView(self, selector, label)

    def _get_parameters(self, *names: str) -> Any:
        values = self.root.values
        found = {name: simplify(values[name][self.neurons]) for name in names if name in values}
        return ParameterSpace(found, self.celltype.get_schema(), (self.size,))

    def _set_parameters(self, parameters: Any) -> None:
        given = _evaluated(parameters, self.size)
        self.celltype.check(given)
        for name, values in given.items():
            self.root.values[name][self.neurons] = values
        state.touch(self.root)


class PopulationView(_Cells, common.PopulationView):
    def __init__(self, parent: Any, selector: Any, label: str | None = None) -> None:
        super().__init__(parent, selector, label)
        self.root = parent.root
        self.neurons = parent.neurons[self.mask]


class Population(_Cells, common.Population):
    _recorder_class = Recorder

    def __init__(
        self,
        size: Any,
        cellclass: Any,
        cellparams: Mapping[str, Any] | None = None,
        structure: Any = None,
        initial_values: Mapping[str, Any] | None = None,
        label: str | None = None,
    ) -> None:
        self.span = script_line()
        self.made_under = state.settings
        self.initial: dict[str, Array] = {}
        self._written: dict[str, Array] = {}  # states given since the last run; NaN for the cells that were not
        self._sent: dict[str, Any] = {}  # the arguments that the network has
        self.has_run = False  # since the last reset
        if isinstance(cellclass, type):
            cellclass = cellclass(**(cellparams or {}))
            cellparams = None
        if not isinstance(cellclass, Cell):
            message = f"{type(cellclass).__name__} is not a cell type of axonc.pynn"
            raise InputError(message, self.span, help="take it from the back end, as in sim.IF_curr_exp()")
        super().__init__(size, cellclass, cellparams, structure, initial_values or {}, label)
        self.name = state.unique_name(self.label)
        self.cell: Cell = self.celltype  # or the variant of it that its synapses need
        self.neurons_per_core = state.neurons_per_core.get(type(self.celltype))
        state.populations.append(self)
        state.is_rewired = True

    def _create_cells(self) -> None:
        if self.size < 1:
            raise InputError(f"a population has at least one cell, not {self.size}", self.span)
        self.root = self
        self.neurons = np.arange(self.size)
        make_usable(value for _, value in self.celltype.parameter_space.items())
        self.values = _evaluated(self.celltype.native_parameters, self.size)
        self.celltype.check(self.values)

        ids = [ID(number) for number in range(state.id_counter, state.id_counter + self.size)]
        for cell in ids:
            cell.parent = self
        self.all_cells = np.fromiter(ids, object, self.size)
        self._mask_local = np.ones(self.size, bool)
        state.id_counter += self.size

    def set_initial(self, variable: str, neurons: Array, values: Any) -> None:
        """Between runs, this also sets the present state."""
        state.require_current(self)
        known = self.celltype.default_initial_values
        if variable not in known:
            raise errors.NonExistentParameterError(variable, type(self.celltype).__name__, list(known))
        initial = self.initial.setdefault(variable, np.zeros(self.size))
        initial[neurons] = values
        self.initial_values[variable] = LazyArray(simplify(initial), shape=(self.size,), dtype=float)
        if self.has_run:
            self._written.setdefault(variable, np.full(self.size, np.nan))[neurons] = values
            state.touch(self)
        else:
            state.is_rewired = True

    def _set_cell_initial_value(self, cell: ID, variable: str, value: float) -> None:
        self.set_initial(variable, self.id_to_index(cell), value)

    def spec(self) -> ModelSpec:
        """The model with its parameters and initial values."""
        self._sent = self.cell.arguments(self.values)
        initial = {}
        for name, values in self.initial.items():
            variable = self.cell.variable(name)
            if not variable.offset:
                initial[variable.state] = values * variable.unit
        return self.cell.spec(self._sent | initial)

    def take_changes(self, is_running: bool) -> list[Setting | Writing]:
        """Called before a run, if values have changed."""
        written = self._written
        self._written = {}
        if not is_running or not self.has_run:
            state.is_rewired = True
            return []
        is_source = not self.receptor_types
        due = state.step if is_source else state.step + state.lead
        changes: list[Setting | Writing] = []
        for name, values in written.items():
            variable = self.cell.variable(name)
            if not variable.offset:
                si_unit = join(1.0, split(variable.unit)[1])
                changes.append(Writing(due, f"{self.name}.{variable.state}", values * in_si(variable.unit), si_unit))

        arguments = self.cell.arguments(self.values)
        if arguments.keys() != self._sent.keys() or self.cell.drives(self.values):
            state.is_rewired = True
        elif changed := differing(arguments, self._sent):
            changes.append(Setting(due, self.name, arguments if is_source else changed))
            self._sent = arguments
        return changes

    def rewind(self) -> None:
        self.has_run = False
        self.recorder.forget()


def core_limit(given: Any) -> int | None:
    """The most neurons on a SpiNNaker core, from a number or from a number for each dimension."""
    if given is None:
        return None
    sides = np.asarray(given, float)
    if not np.all((sides >= 1) & np.isfinite(sides)):
        raise InputError(f"a core holds at least one neuron, not {given}", script_line())
    return int(np.prod(sides))


def _evaluated(parameters: Any, size: int) -> dict[str, Array]:
    """Each lazy array as one of its own, with a number or a sequence for each cell."""
    parameters.shape = (size,)
    make_usable(lazy for _, lazy in parameters.items())
    arrays = {}
    for name, lazy in parameters.items():
        value = lazy.evaluate(simplify=True)
        if isinstance(value, ArrayParameter):
            arrays[name] = np.empty(size, object)
            arrays[name].fill(type(value)(np.array(value.value, float)))
        elif np.asarray(value).dtype == object:
            arrays[name] = np.fromiter((type(one)(np.array(one.value, float)) for one in value), object, size)
        else:
            arrays[name] = np.full(size, value, float)
    return arrays
