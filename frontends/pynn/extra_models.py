"""sPyNNaker's own models, timing rules and connectors, which scripts know as `sim.extra_models`."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from pyNN import connectors
from pyNN.parameters import Sequence
from pyNN.standardmodels import StandardCellType, STDPTimingDependence, STDPWeightDependence

from axonc.compiler.diagnostics import InputError
from axonc.compiler.ir.stimuli import FOREVER
from axonc.frontends.builder.models.populations import ModelSpec
from axonc.frontends.builder.models.sources import poisson
from axonc.frontends.language import LIBRARY
from axonc.frontends.pynn import cells, synapses
from axonc.frontends.pynn.cells import LIBRARY_NAMES, Cell, Receptor, Values, Variable, refused
from axonc.frontends.pynn.neuromodulation import Neuromodulation  # noqa: F401
from axonc.frontends.pynn.simulator import state
from axonc.frontends.pynn.sources import in_time
from axonc.frontends.pynn.synapses import Site, WeightDependence
from axonc.frontends.pynn.values import Untranslated, as_time, unit_of

_CURRENTS = {"gsyn_exc": "isyn_exc", "gsyn_inh": "isyn_inh"}
_SYNAPTIC_TAUS = {"tau_syn_E": 5.0, "tau_syn_I": 5.0}
_LIF = cells.IF_curr_exp
_IZHIKEVICH = cells.Izhikevich


class RecordsCurrents(Cell):
    """sPyNNaker records the size of a synaptic current under the name, and the unit, of a conductance."""

    recordable = ("spikes", "v", "gsyn_exc", "gsyn_inh")

    def __init__(self, **parameters: Any) -> None:
        super().__init__(**parameters)
        self.units = self.units | dict.fromkeys(_CURRENTS, "uS")

    def variable(self, name: str) -> Variable:
        if name not in _CURRENTS:
            return super().variable(name)
        current = super().variable(_CURRENTS[name])
        return current._replace(unit=-current.unit) if name == "gsyn_inh" else current


class IF_curr_dual_exp(RecordsCurrents, _LIF):
    model = "lif_dual"
    default_parameters = _LIF.default_parameters | {"tau_syn_E2": 5.0}
    default_initial_values = _LIF.default_initial_values | {"isyn_exc2": 0.0}
    units = _LIF.units | {"tau_syn_E2": "ms", "isyn_exc2": "nA"}
    renamed = LIBRARY_NAMES | {"tau_syn_E2": "tau_second", "isyn_exc2": "i_second"}
    receptor_types = ("excitatory", "inhibitory", "excitatory2")
    receptors: Mapping[str, Receptor] = {**Cell.receptors, "excitatory2": Receptor("second", 0)}
    with_own_ports = Cell.with_own_ports


class IFCurrExpCa2Adaptive(RecordsCurrents, _LIF):
    model = "lif_adaptive"
    default_parameters = _LIF.default_parameters | {"tau_ca2": 50.0, "i_alpha": 0.1}
    default_initial_values = _LIF.default_initial_values | {"i_ca2": 0.0}
    units = _LIF.units | {"tau_ca2": "ms", "i_alpha": "nA", "i_ca2": "nA"}
    renamed = LIBRARY_NAMES | {"tau_ca2": "tau_w", "i_alpha": "b", "i_ca2": "w"}
    with_own_ports = Cell.with_own_ports


class IFCondExpStoc(cells.IF_cond_exp):
    """It fires at the rate `exp((v - v_thresh) / du_th) / tau_th`."""

    model = "gif"
    default_parameters = cells.IF_cond_exp.default_parameters | {"du_th": 0.5, "tau_th": 20.0}
    units = cells.IF_cond_exp.units | {"du_th": "mV", "tau_th": "ms"}
    renamed = LIBRARY_NAMES | {"du_th": "delta_v"}

    def arguments(self, values: Values) -> dict[str, Any]:
        arguments = super().arguments(values)
        arguments["rate"] = 1 / arguments.pop("tau_th")
        return arguments


class Izhikevich(RecordsCurrents, _IZHIKEVICH):
    """sPyNNaker's has synaptic currents that decay, and a capacitance of 1 nF."""

    model = "izhikevich_exp"
    default_parameters = _IZHIKEVICH.default_parameters | _SYNAPTIC_TAUS
    default_initial_values = _IZHIKEVICH.default_initial_values | {"isyn_exc": 0.0, "isyn_inh": 0.0}
    units = _LIF.units | _IZHIKEVICH.units
    voltage_based_synapses = False
    current_unit = unit_of("nA")


class Izhikevich_cond(_IZHIKEVICH):
    model = "izhikevich_exp"
    options: Mapping[str, str] = {"synapses": "conductances"}
    default_parameters = Izhikevich.default_parameters | {"e_rev_E": 0.0, "e_rev_I": -70.0}
    default_initial_values = _IZHIKEVICH.default_initial_values | {"gsyn_exc": 0.0, "gsyn_inh": 0.0}
    units = cells.IF_cond_exp.units | _IZHIKEVICH.units
    recordable = RecordsCurrents.recordable
    conductance_based = True
    voltage_based_synapses = False
    current_unit = unit_of("nA")


IFCurDelta = cells.IF_curr_delta


class SpikeSourcePoissonVariable(Cell, StandardCellType):
    """It has `rates[k]` from `starts[k]` on, for `durations[k]` or else until the next start."""

    default_parameters = dict.fromkeys(("rates", "starts", "durations"), Sequence([]))
    recordable = ("spikes",)
    receptor_types = ()
    injectable = False

    def __init__(self, rates: Any, starts: Any, durations: Any = None) -> None:
        super().__init__(rates=rates, starts=starts, durations=[] if durations is None else durations)

    def arguments(self, values: Values) -> dict[str, Any]:
        times = np.empty(len(values["rates"]), object)
        levels = np.empty_like(times)
        for cell, own in enumerate(zip(values["rates"], values["starts"], values["durations"], strict=True)):
            rates, starts, durations = (sequence.value for sequence in own)
            next_starts = np.append(starts[1:], np.inf)
            stops = np.minimum(starts + durations, next_starts) if len(durations) else next_starts
            times[cell] = Sequence(np.column_stack([starts, np.minimum(stops, FOREVER * state.dt)]).ravel())
            levels[cell] = Sequence(np.column_stack([rates, np.zeros(len(rates))]).ravel())
        steps, rates = in_time(times, levels, before=0.0)
        is_reached = steps < FOREVER
        return {"times": as_time(steps[is_reached]), "rate": rates[is_reached] * unit_of("Hz")}

    def spec(self, arguments: Mapping[str, Any]) -> ModelSpec:
        return poisson(**arguments)


class _TimingRule(Untranslated, STDPTimingDependence):
    def __init__(self, *positional: float, **named: float) -> None:
        super().__init__(**dict(zip(self.default_parameters, positional, strict=False)), **named)

    def _require_excitatory(self, site: Site) -> None:
        if site.sign * site.shared("w_max") < 0:
            raise InputError(f"axonc has {type(self).__name__} only for excitatory synapses", help="use SpikePairRule")


class SpikeNearestPairRule(_TimingRule):
    default_parameters = synapses.SpikePairRule.default_parameters

    def rule(self, site: Site, dependence: WeightDependence) -> Any:
        synapses.require_additive(self, site, dependence)
        self._require_excitatory(site)
        amplitudes = synapses.additive_amplitudes(site, dependence)
        return LIBRARY["nearest_stdp"](
            potentiates="first", **amplitudes, **synapses.bounds(site), **synapses.window(site)
        )


class Vogels2011Rule(_TimingRule):
    default_parameters = {"alpha": 0.12, "tau": 20.0, "A_plus": 0.01, "A_minus": 0.01}  # noqa: RUF012

    def rule(self, site: Site, dependence: WeightDependence) -> Any:
        synapses.require_additive(self, site, dependence)
        return synapses.vogels_rule(site, site.shared("A_plus"), site.shared("alpha"))


class PfisterSpikeTriplet(_TimingRule):
    default_parameters = {  # noqa: RUF012
        "tau_plus": 16.8,
        "tau_minus": 33.7,
        "tau_x": 101.0,
        "tau_y": 125.0,
        "A_plus": 0.0,
        "A_minus": 0.0,
    }

    def rule(self, site: Site, dependence: WeightDependence) -> Any:
        if not isinstance(dependence, WeightDependenceAdditiveTriplet):
            raise InputError("PfisterSpikeTriplet needs WeightDependenceAdditiveTriplet")
        self._require_excitatory(site)
        triplets = {name.lower(): site.shared(name) * site.unit for name in ("A3_plus", "A3_minus")}
        taus = {name: site.shared(name) * unit_of("ms") for name in ("tau_x", "tau_y")}
        pairs = synapses.additive_amplitudes(site, dependence) | synapses.window(site)
        return LIBRARY["pfister_stdp"](**pairs, **triplets, **taus, **synapses.bounds(site))


class WeightDependenceAdditiveTriplet(WeightDependence, STDPWeightDependence):
    default_parameters = {"w_min": 0.0, "w_max": 1.0, "A3_plus": 0.01, "A3_minus": 0.01}  # noqa: RUF012
    is_absolute = True

    def __init__(self, w_min: float = 0.0, w_max: float = 1.0, A3_plus: float = 0.01, A3_minus: float = 0.01) -> None:
        super().__init__(w_min=w_min, w_max=w_max, A3_plus=A3_plus, A3_minus=A3_minus)


class AllButMeConnector(connectors.MapConnector):
    """Within each group of consecutive cells, each to all the others. `weights` lists those of one group, by source."""

    parameter_names = ("n_neurons_per_group",)

    def __init__(self, n_neurons_per_group: int | None = None, weights: Any = None, **options: Any) -> None:
        super().__init__(**options)
        self.n_neurons_per_group = n_neurons_per_group
        self.weights = weights

    def connect(self, projection: Any) -> None:
        cells = min(projection.shape)
        size = self.n_neurons_per_group or cells
        if cells % size:
            raise InputError(f"{cells} cells cannot be cut into groups of {size}", projection.span)
        within = np.argwhere(~np.eye(size, dtype=bool))
        table = np.concatenate([within + first for first in range(0, cells, size)])
        if self.weights is None:
            connectors.FromListConnector(table).connect(projection)
        else:
            weights = np.tile(np.ravel(self.weights), cells // size)
            connectors.FromListConnector(np.column_stack([table, weights]), ["weight"]).connect(projection)


def lacking(name: str) -> type:
    return refused(
        name, "it is one of sPyNNaker's extras that are not translated", "docs/guides/pynn.md lists those that are"
    )


def __getattr__(name: str) -> type:
    """Any other of sPyNNaker's models is refused by name, at the line that uses it."""
    if not name[:1].isupper():
        raise AttributeError(name)
    return lacking(name)
