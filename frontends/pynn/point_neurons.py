"""PyNN's `PointNeuron`, and the membranes and receptors that it is made of."""

from typing import Any

from pyNN.parameters import ParameterSpace
from pyNN.standardmodels import cells, receptors

from axonc.frontends.pynn.cells import LIBRARY_NAMES, Cell, Receptor
from axonc.frontends.pynn.composed import composed_neuron
from axonc.frontends.pynn.values import Untranslated, untranslated

_RECEPTOR_UNITS = {"tau_syn": "ms", "tau_rise": "ms", "tau_decay": "ms", "e_syn": "mV"}


class LIF(Untranslated, cells.LIF):
    membrane = "lif"


class AdExp(Untranslated, cells.AdExp):
    membrane = "adex"


class CurrExpPostSynapticResponse(Untranslated, receptors.CurrExpPostSynapticResponse):
    shape = "current_exp"
    recordable = ("isyn",)


class CondExpPostSynapticResponse(Untranslated, receptors.CondExpPostSynapticResponse):
    shape = "conductance_exp"
    recordable = ("gsyn",)


class CondAlphaPostSynapticResponse(Untranslated, receptors.CondAlphaPostSynapticResponse):
    shape = "conductance_alpha"
    recordable = ("gsyn",)


class CondBetaPostSynapticResponse(Untranslated, receptors.CondBetaPostSynapticResponse):
    shape = "conductance_beta"
    recordable = ("gsyn",)


ExpPSR = CondExpPostSynapticResponse
AlphaPSR = CondAlphaPostSynapticResponse
BetaPSR = CondBetaPostSynapticResponse


class PointNeuron(Cell, cells.PointNeuron):
    """A receptor's parameters and states have names such as "AMPA.tau_syn"."""

    def __init__(self, neuron: Any, **responses: Any) -> None:
        cells.PointNeuron.__init__(self, neuron, **responses)
        given = dict(neuron.parameter_space.items())
        for receptor, response in responses.items():
            for name, value in response.parameter_space.items():
                if name in _RECEPTOR_UNITS:
                    given[f"{receptor}.{name}"] = value
        self.default_parameters = dict.fromkeys(given, 0.0)
        self.translations = untranslated(*given)
        self.parameter_space = ParameterSpace(given, self.get_schema(), component=type(self))

        shapes = tuple((receptor, responses[receptor].shape) for receptor in self.receptor_types)
        self.model = composed_neuron(neuron.membrane, shapes)
        self.has_upswing = isinstance(neuron, AdExp)
        self.receptors = {receptor: Receptor(receptor, 0) for receptor in responses}
        dotted = [name for name in (*given, *self.default_initial_values) if "." in name]
        self.renamed = LIBRARY_NAMES | {name: name.replace(".", "_") for name in dotted}

    @property
    def units(self) -> dict[str, str]:  # type: ignore[override]
        of_receptors = {
            f"{receptor}.{name}": unit for receptor in self.receptor_types for name, unit in _RECEPTOR_UNITS.items()
        }
        return {**super().units, **of_receptors}

    def has_parameter(self, name: str) -> bool:
        return name in self.default_parameters

    def get_parameter_names(self) -> list[str]:
        return list(self.default_parameters)
