"""Projections as scripts see them. The synapses are a rule for as long as they can be, and otherwise arrays."""

from collections.abc import Iterator
from typing import Any

import numpy as np
from pyNN import common, errors
from pyNN.parameters import LazyArray
from pyNN.space import Space

from axonc.compiler.diagnostics import InputError
from axonc.compiler.ir.types import Array
from axonc.frontends.builder.values.units import join, split
from axonc.frontends.pynn import simulator
from axonc.frontends.pynn.blocks import Block
from axonc.frontends.pynn.cells import GAP_RECEPTOR
from axonc.frontends.pynn.listing import Columns, Listing, draw, values_at
from axonc.frontends.pynn.populations import parts_of
from axonc.frontends.pynn.randomness import Draw, make_usable, usable
from axonc.frontends.pynn.rules import Rule, as_formula, rule_of, stays_a_formula
from axonc.frontends.pynn.simulator import Writing, script_line, state
from axonc.frontends.pynn.synapses import ElectricalSynapse, StaticSynapse, Synapse
from axonc.frontends.pynn.values import in_milliseconds, in_si, whole_steps

_COMBINING = {"sum": (np.add, 0.0), "min": (np.minimum, np.inf), "max": (np.maximum, -np.inf)}


class Connection(common.Connection):
    """One synapse, made only when a script asks for it."""

    def __init__(self, projection: "Projection", place: int) -> None:
        object.__setattr__(self, "_projection", projection)
        object.__setattr__(self, "_place", place)

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_"):
            raise AttributeError(name)
        return self._projection.column(name)[self._place].item()

    def __setattr__(self, name: str, value: float) -> None:
        values = self._projection.column(name).copy()
        values[self._place] = value
        self._projection.assign({name: values})

    def as_tuple(self, *names: str) -> tuple[Any, ...]:
        return tuple(getattr(self, name) for name in names)


class Projection(common.Projection):
    _simulator = simulator
    _static_synapse_class = StaticSynapse
    columns: Columns  # while a connector of PyNN is at work

    def __init__(
        self,
        presynaptic_population: Any,
        postsynaptic_population: Any,
        connector: Any,
        synapse_type: Any = None,
        source: str | None = None,
        receptor_type: str | None = None,
        space: Any = None,
        label: str | None = None,
    ) -> None:
        self.span = script_line()
        self.made_under = state.settings
        if isinstance(synapse_type, Synapse):
            make_usable(lazy for _, lazy in synapse_type.parameter_space.items())  # type: ignore[attr-defined]
        elif synapse_type is not None:
            message = f"{type(synapse_type).__name__} is not a synapse type of axonc.pynn"
            raise InputError(message, self.span, help="take it from the back end, as in sim.StaticSynapse()")
        if not getattr(postsynaptic_population, "receptor_types", True):
            raise errors.ConnectionError(f"'{postsynaptic_population.label}' has no receptor to connect to")
        if isinstance(synapse_type, ElectricalSynapse):
            receptor_type = receptor_type or GAP_RECEPTOR
        ends = (presynaptic_population, postsynaptic_population)
        super().__init__(*ends, connector, synapse_type, source, receptor_type, space or Space(), label)
        for part in (*parts_of(self.pre), *parts_of(self.post)):
            state.require_current(part.population)
        if isinstance(synapse_type, ElectricalSynapse) != (self.receptor_type == GAP_RECEPTOR):
            raise errors.ConnectionError(f"ElectricalSynapse and the receptor '{GAP_RECEPTOR}' go only with each other")

        self.name = state.unique_name(self.label)
        self.rule: Rule | None = None
        self._listing: Listing | None = None
        self.blocks: list[Block] = []  # of a projection that learns, as the running network has them
        self._read_at = state.step  # the clock when its weights were last known
        self._connect(connector)
        state.projections.append(self)

    def _connect(self, connector: Any) -> None:
        if connector.location_selector is not None:
            raise InputError("a point neuron has no locations", self.span, help="leave out 'location_selector'")
        if hasattr(connector, "rng"):
            connector.rng = usable(connector.rng)
        parameters = connector._parameters_from_synapse_type(self)
        are_formulas = all(stays_a_formula(lazy) for _, lazy in parameters.items())
        # Values from a generator of PyNN's must be drawn in the order of its connector.
        self.rule = rule_of(self, connector) if are_formulas or hasattr(connector, "rng") else None
        if self.rule is None:
            self._listing = draw(self, connector, parameters)
            self.assign(self._listing.values)
            return
        self._set_attributes(parameters)
        if connector.callback:
            connector.callback(1.0)

    def _convergent_connect(self, sources: Any, target: int, location_selector: Any = None, **values: Any) -> None:
        self.columns.add(sources, target, values)

    @property
    def listing(self) -> Listing:
        if self._listing is None:
            assert self.rule is not None
            self._listing = self.rule.listing()
            self._listing.values["delay"] = _on_grid(self._listing.values.get("delay", np.array(0.0)))
        return self._listing

    @property
    def wiring(self) -> Listing:
        """The synapses that the network gets."""
        return self.listing

    @property
    def values(self) -> dict[str, Any]:
        return self.listing.values if self.rule is None else self.rule.values

    def __len__(self) -> int:
        return len(self.listing if self.rule is None else self.rule)

    def __getitem__(self, index: int | slice) -> Any:
        places = self.listing.by_source[index]
        if isinstance(index, slice):
            return [Connection(self, place) for place in places]
        return Connection(self, int(places))

    @property
    def connections(self) -> Iterator[Connection]:
        return (Connection(self, place) for place in self.listing.by_source)

    def column(self, name: str) -> Array:
        """One attribute of every synapse, as it is now."""
        listing = self.listing
        if name in ("presynaptic_index", "postsynaptic_index"):
            return listing.pre if name == "presynaptic_index" else listing.post
        if name not in listing.values:
            raise errors.NonExistentParameterError(name, type(self.synapse_type).__name__, list(listing.values))
        self._read_learned()
        return listing.each(name)

    def _read_learned(self) -> None:
        if not self.blocks or self._read_at == state.step or state.runner is None:
            return
        weights = self.listing.each("weight").copy()
        for block in self.blocks:
            weights[block.chosen] = state.runner.read(f"{block.name}.weight") / in_si(block.unit)
        self.listing.values["weight"] = weights
        self._read_at = state.step

    def _get_attributes_as_list(self, names: list[str]) -> list[tuple[Any, ...]]:
        return list(zip(*(self.column(name)[self.listing.by_source].tolist() for name in names), strict=True))

    def _get_attributes_as_arrays(self, names: list[str], multiple_synapses: str = "sum") -> list[Array]:
        pairs = (self.listing.pre, self.listing.post)
        arrays = []
        for name in names:
            values = self.column(name)
            array = np.full(self.shape, np.nan)
            if multiple_synapses in _COMBINING:
                combine, neutral = _COMBINING[multiple_synapses]
                array[pairs] = neutral
                combine.at(array, pairs, values)
            else:  # of several assignments to one place, the last stays
                order = slice(None, None, -1 if multiple_synapses == "first" else 1)
                array[pairs[0][order], pairs[1][order]] = values[order]
            arrays.append(array)
        return arrays

    def _value_list_to_array(self, attributes: dict[str, Any]) -> dict[str, Any]:
        """PyNN's own makes an array of all pairs, needed or not."""
        make_usable(attributes.values())
        has_list = any(isinstance(value, list | np.ndarray) and np.ndim(value) == 1 for value in attributes.values())
        if not has_list:
            return {name: np.array(value) if isinstance(value, list) else value for name, value in attributes.items()}
        return dict(super()._value_list_to_array(attributes))

    def _set_attributes(self, parameters: Any) -> None:
        given = dict(parameters.items())
        if self.rule is not None and self.synapse_type.is_static and all(map(stays_a_formula, given.values())):
            self.rule.values |= self._checked({name: as_formula(lazy) for name, lazy in given.items()})
            self._listing = None
            state.is_rewired = True
            if self._may_have_negative_conductance():
                self.assign(self.listing.values)
        else:
            self.assign({name: values_at(lazy, self.listing) for name, lazy in given.items()})

    def _may_have_negative_conductance(self) -> bool:
        weight = self.values["weight"]
        return bool(self.post.conductance_based and isinstance(weight, Draw) and weight.bounds[0] < 0)

    def initialize(self, **initial_values: Any) -> None:
        known = list(self.synapse_type.initial_states)
        for name, value in initial_values.items():
            if name not in known:
                raise errors.NonExistentParameterError(name, type(self.synapse_type).__name__, known)
            is_shared = isinstance(value, LazyArray) and value.is_homogeneous
            given = LazyArray(value.base_value if is_shared else value, shape=(len(self),), dtype=float)
            values = np.empty(len(self))
            values[self.listing.by_source] = given.evaluate()
            self.assign({name: values})
            self.initial_values[name] = given

    def assign(self, values: dict[str, Array]) -> None:
        """Sets attributes, from one value or from one for each listed synapse."""
        state.require_current(self)
        self._read_learned()
        self.listing.values |= self._checked(values)
        self.rule = None
        if self.blocks and values.keys() == {"weight"} and not state.is_rewired:
            state.touch(self)
            return
        if state.runner and not self.synapse_type.is_static and self in state.projections:
            self.name = state.unique_name(self.label)  # under its old name, it would keep its old values
            self.blocks = []
        state.is_rewired = True

    def _checked(self, values: dict[str, Any]) -> dict[str, Any]:
        """Delays move to the grid."""
        checked = dict(values)
        for name, value in values.items():
            if not isinstance(value, Draw) and not np.isfinite(value).all():
                raise errors.ConnectionError(f"'{name}' of '{self.label}' must be finite at every synapse")
        weight = values.get("weight", 0.0)
        must_be_positive = self.post.conductance_based and state.settings.follows_nest
        if must_be_positive and not isinstance(weight, Draw) and np.any(weight < 0):
            raise errors.ConnectionError("Weights must be positive for conductance-based synapses")

        delay = values.get("delay")
        if isinstance(delay, Draw):
            shortest, longest = np.maximum(whole_steps(delay.bounds, state.dt), 1)
            state.note_delays(int(shortest), int(longest if np.isfinite(delay.bounds[1]) else shortest))
        elif delay is not None and delay.size:
            if delay.min() < 0 and state.settings.follows_nest:
                raise errors.ConnectionError(f"a delay of '{self.label}' is negative")
            delay = checked["delay"] = _on_grid(delay)
            state.note_delays(round(delay.min() / state.dt), round(delay.max() / state.dt))
        return checked

    def take_changes(self, is_running: bool) -> list[Writing]:
        """Called before a run, if the weights of a projection that learns were set."""
        if not is_running:
            return []
        weights = self.listing.each("weight")
        changes = []
        for block in self.blocks:
            scale, unit = split(block.unit)
            changes.append(Writing(state.step, f"{block.name}.weight", weights[block.chosen] * scale, join(1.0, unit)))
        return changes

    def rewind(self) -> None:
        if self.blocks:
            self._read_learned()
            self.blocks = []
            state.is_rewired = True
        self._read_at = 0


def _on_grid(delays: Array) -> Array:
    return np.asarray(in_milliseconds(np.maximum(whole_steps(delays, state.dt), 1), state.dt))
