"""PyNN's standard neurons, as models of the standard library."""

from collections.abc import Mapping
from copy import copy
from typing import Any, ClassVar, NamedTuple, Self

import numpy as np
from pyNN import errors
from pyNN.standardmodels import cells

from axonc.compiler.diagnostics import InputError
from axonc.compiler.ir.model import DEFAULT_PORT
from axonc.compiler.ir.types import Array
from axonc.frontends.builder.models.populations import ModelSpec
from axonc.frontends.language import LIBRARY
from axonc.frontends.pynn.composed import composed_neuron
from axonc.frontends.pynn.simulator import script_line
from axonc.frontends.pynn.values import Untranslated, unit_of

Values = Mapping[str, Array]  # by PyNN's names and in its units, with one value for each cell

GAP_RECEPTOR = "source_section.gap"
# The library's names for PyNN's parameters and states, where they differ.
LIBRARY_NAMES = {
    "cm": "c_m",
    "tau_refrac": "t_ref",
    "tau_syn_E": "tau_exc",
    "tau_syn_I": "tau_inh",
    "e_rev_E": "e_exc",
    "e_rev_I": "e_inh",
    "isyn_exc": "i_exc",
    "isyn_inh": "i_inh",
    "gsyn_exc": "g_exc",
    "gsyn_inh": "g_inh",
    "v_spike": "v_peak",
    "delta_T": "delta_t",
}
_GIF_COMPONENTS = 3  # of each spike-triggered kernel of the library's `gif`


class Receptor(NamedTuple):
    port: str
    # +1 or -1 where the port tells its two receptors apart by the weight's sign, and 0 where it is the receptor's own.
    side: int


class Variable(NamedTuple):
    """One of PyNN's state variables: a state of the model, to which a parameter may be added."""

    state: str
    unit: Any
    offset: str | None = None  # PyNN's name of that parameter


class Cell(Untranslated):
    """How a cell type of PyNN becomes a model with arguments."""

    model: Any  # a name in the library, or the model itself
    options: Mapping[str, str] = {}
    renamed: Mapping[str, str] = LIBRARY_NAMES
    receptors: Mapping[str, Receptor] = {
        "excitatory": Receptor(DEFAULT_PORT, 1),
        "inhibitory": Receptor(DEFAULT_PORT, -1),
    }
    units: dict[str, str]
    default_initial_values: dict[str, float]
    conductance_based: bool
    voltage_based_synapses = False
    has_upswing = False  # whether it is an adaptive exponential neuron
    current_unit: Any = unit_of("nA")  # what one of PyNN's nanoamperes adds to `i_offset`

    def __init__(self, **parameters: Any) -> None:
        """As on sPyNNaker, initial values may stand among the parameters."""
        initial = {name: parameters.pop(name) for name in list(parameters) if name in self.default_initial_values}
        self.default_initial_values = self.default_initial_values | initial
        super().__init__(**parameters)

    @property
    def weight_unit(self) -> Any:
        if self.voltage_based_synapses:
            return unit_of("mV")
        return unit_of("uS" if self.conductance_based else "nA")

    def check(self, values: Values) -> None:
        """Raises what PyNN's other back ends raise as soon as these values are given."""

    def arguments(self, values: Values) -> dict[str, Any]:
        """The model's parameters, with their units."""
        return {self.renamed.get(name, name): value * self._unit(name) for name, value in values.items()}

    def variable(self, name: str) -> Variable:
        return Variable(self.renamed.get(name, name), self._unit(name))

    def spec(self, arguments: Mapping[str, Any]) -> ModelSpec:
        model = LIBRARY[self.model] if isinstance(self.model, str) else self.model
        spec: ModelSpec = model(**self.options, **arguments)
        return spec

    def drives(self, values: Values) -> dict[str, Any]:
        """Waveforms that are added to parameters of the model."""
        return {}

    def synaptic_tau(self, receptor: str, values: Values) -> Array | None:
        names = {"excitatory": "tau_syn_E", "excitatory2": "tau_syn_E2", "inhibitory": "tau_syn_I"}
        return values.get(names.get(receptor, f"{receptor}.tau_syn"))

    def with_own_ports(self, values: Values) -> Self:
        """The same cell, for a weight whose sign is not that of its receptor."""
        return self

    def with_gap_junctions(self) -> Self:
        raise errors.ConnectionError(f"only HH_cond_exp has gap junctions, and this is {type(self).__name__}")

    def _unit(self, name: str) -> Any:
        return self.current_unit if name == "i_offset" else unit_of(self.units[name])


class _TwoCurrents(Cell):
    shape: ClassVar[str]  # of the synaptic currents

    def with_own_ports(self, values: Values) -> Self:
        if np.array_equal(values["tau_syn_E"], values["tau_syn_I"]):
            return self
        cell = copy(self)
        cell.model = composed_neuron("lif", (("exc", self.shape), ("inh", self.shape)))
        cell.receptors = {"excitatory": Receptor("exc", 0), "inhibitory": Receptor("inh", 0)}
        taus = {"tau_syn_E": "exc_tau_syn", "tau_syn_I": "inh_tau_syn"}
        cell.renamed = {**self.renamed, **taus, "isyn_exc": "exc_isyn", "isyn_inh": "inh_isyn"}
        return cell


class IF_curr_exp(_TwoCurrents, cells.IF_curr_exp):
    model = "lif"
    shape = "current_exp"


class IF_curr_alpha(_TwoCurrents, cells.IF_curr_alpha):
    model = "lif_alpha"
    shape = "current_alpha"


class IF_curr_delta(Cell, cells.IF_curr_delta):
    model = "lif_delta"
    voltage_based_synapses = True


class IF_cond_exp(Cell, cells.IF_cond_exp):
    model = "lif_cond"


class IF_cond_alpha(Cell, cells.IF_cond_alpha):
    model = "lif_cond_alpha"


class IF_cond_exp_gsfa_grr(Cell, cells.IF_cond_exp_gsfa_grr):
    model = "lif_cond_adaptive"
    renamed = LIBRARY_NAMES | {"e_rev_sfa": "e_sfa", "e_rev_rr": "e_rr", "g_s": "g_sfa", "g_r": "g_rr"}


class IF_facets_hardware1(Cell, cells.IF_facets_hardware1):
    model = "lif_cond"

    def arguments(self, values: Values) -> dict[str, Any]:
        arguments = super().arguments(values)
        capacitance = 200 * unit_of("pF")  # the chip fixed this and the refractory time
        leak = arguments.pop("g_leak")
        return arguments | {"c_m": capacitance, "tau_m": capacitance / leak, "t_ref": unit_of("ms")}


class EIF_cond_exp_isfa_ista(Cell, cells.EIF_cond_exp_isfa_ista):
    model = "adex"
    has_upswing = True

    def arguments(self, values: Values) -> dict[str, Any]:
        arguments = super().arguments(values)
        arguments["g_leak"] = arguments["c_m"] / arguments.pop("tau_m")
        return arguments


class EIF_cond_alpha_isfa_ista(EIF_cond_exp_isfa_ista, cells.EIF_cond_alpha_isfa_ista):
    options: Mapping[str, str] = {"synapses": "alpha"}


class Izhikevich(Cell, cells.Izhikevich):
    model = "izhikevich"
    voltage_based_synapses = True
    current_unit = unit_of("nA") / unit_of("pF")  # NEST's neuron has a capacitance of 1 pF


class HH_cond_exp(Cell, cells.HH_cond_exp):
    model = "hh"
    options: Mapping[str, str] = {"solver": "stable_rk4", "reports": "peak"}
    renamed = LIBRARY_NAMES | {
        "cm": "cm",
        "gbar_Na": "gna",
        "gbar_K": "gkd",
        "g_leak": "gl",
        "v_offset": "vt",
        "e_rev_Na": "ena",
        "e_rev_K": "ek",
        "e_rev_leak": "el",
    }

    def arguments(self, values: Values) -> dict[str, Any]:
        """NEST reports a peak that lies 30 mV above the offset, and then none for 2 ms."""
        arguments = super().arguments(values)
        return arguments | {"v_thresh": arguments["vt"] + 30 * unit_of("mV"), "t_ref": 2 * unit_of("ms")}

    def with_gap_junctions(self) -> Self:
        cell = copy(self)
        cell.options = {**self.options, "junctions": "gaps"}
        return cell


class GIF_cond_exp(Cell, cells.GIF_cond_exp):
    model = "gif"
    renamed = LIBRARY_NAMES | {"v_t_star": "v_thresh", "lambda0": "rate", "i_eta": "eta"}
    _KERNELS = ("tau_eta", "tau_gamma", "a_eta", "a_gamma")

    def check(self, values: Values) -> None:
        for name in self._KERNELS:
            if any(len(kernel.value) > _GIF_COMPONENTS for kernel in values.get(name, ())):
                raise InputError(f"'{name}' has more than {_GIF_COMPONENTS} components", script_line())

    def arguments(self, values: Values) -> dict[str, Any]:
        columns = {name: value for name, value in values.items() if name not in self._KERNELS}
        arguments = super().arguments(columns)
        for name in self._KERNELS:
            # A component that is left out has no amplitude, and so any time constant serves.
            table = np.full((_GIF_COMPONENTS, len(values[name])), 1.0 if name.startswith("tau") else 0.0)
            for cell, kernel in enumerate(values[name]):
                table[: len(kernel.value), cell] = kernel.value
            for number, row in enumerate(table, 1):
                arguments[f"{name}{number}"] = row * self._unit(name)
        return arguments

    def variable(self, name: str) -> Variable:
        if name == "v_t":
            return Variable("gamma", self._unit(name), offset="v_t_star")
        return super().variable(name)


def refused(name: str, reason: str, help: str) -> type:
    """A class that stands for something that axonc lacks, and says so when a script calls it."""

    def refuse(self: object, *_: Any, **__: Any) -> None:
        raise InputError(f"axonc has no {name}: {reason}", script_line(), help=help)

    return type(name, (), {"__init__": refuse})


def _morphological(name: str) -> type:
    return refused(
        name, "it belongs to cells with a morphology", "use a point neuron, or a back end such as pyNN.neuron"
    )


MultiCompartmentNeuron = _morphological("MultiCompartmentNeuron")
NaChannel = _morphological("NaChannel")
KdrChannel = _morphological("KdrChannel")
PassiveLeak = _morphological("PassiveLeak")
