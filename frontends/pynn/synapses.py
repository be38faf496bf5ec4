"""PyNN's synapse types, as learning rules of the standard library."""

from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import numpy as np
from pyNN.standardmodels import synapses

from axonc.compiler.diagnostics import InputError
from axonc.compiler.ir.types import Array
from axonc.frontends import limits
from axonc.frontends.language import LIBRARY
from axonc.frontends.pynn.quantal import quantal_release
from axonc.frontends.pynn.simulator import state
from axonc.frontends.pynn.values import Untranslated, unit_of, untranslated

ms = unit_of("ms")
_MOST_SITES = 64  # of a quantal synapse; the rule makes two draws for each


class Site(NamedTuple):
    """What a rule has to know of the synapses that it is for."""

    values: Mapping[str, Array]  # by PyNN's names: one number, or one for each synapse
    unit: Any  # what one of PyNN's units of weight becomes, with the sign that the receptor gives it
    sign: int  # of that unit
    synaptic_tau: Array | None  # of the receptor, in ms
    for_chip: bool
    modulated: "Callable[[Site, STDPMechanism], Any] | None" = None  # gives the rule, if the target gets dopamine

    def shared(self, name: str) -> float:
        found = np.unique(self.values[name])
        if len(found) > 1:
            raise InputError(f"'{name}' must be the same throughout a projection", help="make one for each value")
        return float(found[0])


class Synapse(Untranslated):
    parameter_checks: Mapping[str, Any] = {}  # a projection checks all its weights at once
    is_static = False
    learns = False  # whether a run changes its weights
    initial_states: tuple[str, ...] = ()  # what `Projection.initialize` can set

    def _get_minimum_delay(self) -> float:
        return state.min_delay

    def rule(self, site: Site) -> Any:
        return None

    def dendritic_share(self, values: Mapping[str, Array], for_chip: bool) -> float:
        return 0.0

    def _initial(self, site: Site) -> dict[str, Array]:
        return {name: site.values[name] for name in self.initial_states if name in site.values}


class StaticSynapse(Synapse, synapses.StaticSynapse):
    is_static = True


class ElectricalSynapse(Synapse, synapses.ElectricalSynapse):
    pass


class SimpleStochasticSynapse(Synapse, synapses.SimpleStochasticSynapse):
    def rule(self, site: Site) -> Any:
        return LIBRARY["stochastic_release"](p=site.values["p"])


def _short_term(site: Site) -> dict[str, Any]:
    values = site.values
    return {"U": values["U"], "tau_rec": values["tau_rec"] * ms, "tau_facil": values["tau_facil"] * ms}


class TsodyksMarkramSynapse(Synapse, synapses.TsodyksMarkramSynapse):
    initial_states = ("u", "x", "y")

    def rule(self, site: Site) -> Any:
        """As on NEST, released resources stay active for the time constant of the receptor."""
        tau_psc = 0.0 if site.synaptic_tau is None else site.synaptic_tau
        return LIBRARY["tsodyks_markram"](tau_psc=tau_psc * ms, **_short_term(site), **self._initial(site))


class MultiQuantalSynapse(Synapse, synapses.MultiQuantalSynapse):
    initial_states = ("u", "a")

    def rule(self, site: Site) -> Any:
        sites = np.asarray(site.values.get("n", 1.0))
        limits.check(sites.max(), _MOST_SITES, "release sites")
        return quantal_release(max(int(sites.max()), 1))(n=sites, **_short_term(site), **self._initial(site))


class StochasticTsodyksMarkramSynapse(Synapse, synapses.StochasticTsodyksMarkramSynapse):
    initial_states = ("u",)

    def rule(self, site: Site) -> Any:
        return quantal_release(1)(**_short_term(site), **self._initial(site))


class STDPMechanism(Synapse, synapses.STDPMechanism):
    learns = True
    base_translations = untranslated("weight", "delay", "dendritic_delay_fraction")

    def rule(self, site: Site) -> Any:
        if self.voltage_dependence:
            raise InputError("PyNN defines no voltage dependence of STDP", help="leave it out")
        if site.modulated:
            return site.modulated(site, self)
        return self.timing_dependence.rule(site, self.weight_dependence)

    def dendritic_share(self, values: Mapping[str, Array], for_chip: bool) -> float:
        """No chip has NEST's timing, so there a rule sees a spike on arrival. sPyNNaker's timing is a chip's own."""
        if for_chip and state.settings.follows_nest:
            return 0.0
        return Site(values, None, 1, None, for_chip).shared("dendritic_delay_fraction")


class WeightDependence(Untranslated):
    exponents = (0.0, 0.0)  # of the distance to the bound, in potentiation and in depression
    is_absolute = False  # whether an additive amplitude is a weight, and not a share of the range

    def exponents_at(self, site: Site) -> tuple[float, float]:
        return self.exponents

    def amplitude(self, site: Site, name: str) -> float:
        """The size of an additive change, in PyNN's unit of weight."""
        extent = 1.0 if self.is_absolute else abs(site.shared("w_max") - site.shared("w_min"))
        return site.shared(name) * extent


class AdditiveWeightDependence(WeightDependence, synapses.AdditiveWeightDependence):
    pass


class MultiplicativeWeightDependence(WeightDependence, synapses.MultiplicativeWeightDependence):
    exponents = (1.0, 1.0)


class AdditivePotentiationMultiplicativeDepression(
    WeightDependence, synapses.AdditivePotentiationMultiplicativeDepression
):
    exponents = (0.0, 1.0)


class GutigWeightDependence(WeightDependence, synapses.GutigWeightDependence):
    def exponents_at(self, site: Site) -> tuple[float, float]:
        return site.shared("mu_plus"), site.shared("mu_minus")


def bounds(site: Site) -> dict[str, Any]:
    return {name: site.shared(name) * site.unit for name in ("w_min", "w_max")}


def window(site: Site) -> dict[str, Any]:
    return {name: site.shared(name) * ms for name in ("tau_plus", "tau_minus")}


def additive_amplitudes(site: Site, dependence: WeightDependence) -> dict[str, Any]:
    plus = dependence.amplitude(site, "A_plus")
    minus = dependence.amplitude(site, "A_minus")
    return {"a_plus": plus * site.unit, "a_minus": minus * site.unit}


def require_additive(rule: object, site: Site, dependence: WeightDependence) -> None:
    if any(dependence.exponents_at(site)):
        message = f"{type(rule).__name__} cannot be combined with {type(dependence).__name__}"
        raise InputError(message, help="use an additive weight dependence")


class SpikePairRule(Untranslated, synapses.SpikePairRule):
    def rule(self, site: Site, dependence: WeightDependence) -> Any:
        """NEST's rule is the library's `guetig_stdp`. Chips have the two plain forms, for weights that are positive."""
        exponents = dependence.exponents_at(site)
        shares = {"a_plus": site.shared("A_plus"), "a_minus": site.shared("A_minus")}
        is_plain = site.for_chip and site.sign * site.shared("w_max") > 0
        if is_plain and exponents == AdditiveWeightDependence.exponents:
            return LIBRARY["stdp"](**additive_amplitudes(site, dependence), **bounds(site), **window(site))
        if is_plain and exponents == MultiplicativeWeightDependence.exponents:
            return LIBRARY["multiplicative_stdp"](**shares, **bounds(site), **window(site))
        if dependence.is_absolute:
            extent = abs(site.shared("w_max") - site.shared("w_min"))
            shares = {name: amplitude / extent for name, amplitude in shares.items()}
        mu_plus, mu_minus = exponents
        return LIBRARY["guetig_stdp"](mu_plus=mu_plus, mu_minus=mu_minus, **shares, **bounds(site), **window(site))


def vogels_rule(site: Site, eta: float, alpha: float) -> Any:
    if site.shared("w_min"):
        raise InputError("the rule of Vogels et al. keeps weights between 0 and w_max", help="set w_min to 0")
    w_max = site.shared("w_max")
    step = np.copysign(eta, w_max) * site.unit
    return LIBRARY["vogels"](eta=step, alpha=alpha, tau=site.shared("tau") * ms, w_max=w_max * site.unit)


class Vogels2011Rule(Untranslated, synapses.Vogels2011Rule):
    def rule(self, site: Site, dependence: WeightDependence) -> Any:
        """`rho` is the rate, in Hz, at which the target settles."""
        require_additive(self, site, dependence)
        alpha = 2 * (site.shared("rho") * unit_of("Hz")) * (site.shared("tau") * ms)
        return vogels_rule(site, site.shared("eta"), alpha)
