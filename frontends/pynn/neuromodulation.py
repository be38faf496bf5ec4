"""sPyNNaker's neuromodulation. A projection of dopamine makes all STDP onto its target wait for a reward."""

from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np

from axonc.compiler.diagnostics import InputError
from axonc.frontends.builder.network import Builder
from axonc.frontends.builder.wiring import connectors
from axonc.frontends.builder.wiring.selections import Selection
from axonc.frontends.language import LIBRARY
from axonc.frontends.pynn import synapses
from axonc.frontends.pynn.populations import parts_of
from axonc.frontends.pynn.simulator import state
from axonc.frontends.pynn.synapses import Site, ms

_SIGNS = {"reward": 1.0, "punishment": -1.0}  # by receptor


class Settings(NamedTuple):
    tau_c: float  # of the tag
    tau_d: float  # of the dopamine
    w_min: float
    w_max: float


class Neuromodulation(synapses.StaticSynapse):
    """Its weight is the dopamine that a spike adds."""

    def __init__(
        self, weight: Any = 0.0, tau_c: float = 1000.0, tau_d: float = 200.0, w_min: float = 0.0, w_max: float = 1.0
    ) -> None:
        if w_min < 0 or w_max < 0:
            raise InputError("the bounds of Neuromodulation cannot be negative", help="the receptor gives the sign")
        super().__init__(weight=weight, delay=state.dt)
        self.settings = Settings(tau_c, tau_d, w_min, w_max)


class Dopamine(NamedTuple):
    """That of one population."""

    neurons: Selection  # a modulator for each of its cells
    settings: Settings

    def rule(self, site: Site, mechanism: Any) -> Any:
        """The mechanism's bounds and amplitudes are those of the tag. It is kept positive, whatever the receptor."""
        dependence = mechanism.weight_dependence
        exponents = dependence.exponents_at(site)
        is_pair_rule = isinstance(mechanism.timing_dependence, synapses.SpikePairRule)
        if not is_pair_rule or exponents not in ((0, 0), (1, 1)):
            message = "axonc has Neuromodulation only for SpikePairRule, with additive or multiplicative changes"
            raise InputError(message, help="use one of those")
        of_tag = site._replace(unit=site.sign * site.unit)
        if any(exponents):
            changes = {
                "dependence": "multiplicative",
                "a_plus": site.shared("A_plus"),
                "a_minus": site.shared("A_minus"),
            }
        else:
            changes = synapses.additive_amplitudes(of_tag, dependence)
        settings = self.settings
        w_min, w_max = (settings.w_min, settings.w_max)[:: site.sign]
        return LIBRARY["rewarded_stdp"](
            w_min=w_min * site.unit,
            w_max=w_max * site.unit,
            tag_min=min(site.shared("w_min"), 0) * of_tag.unit,
            tag_max=site.shared("w_max") * of_tag.unit,
            rate=site.sign / ms,
            tau_tag=settings.tau_c * ms,
            tau_reward=settings.tau_d * ms,
            **changes,
            **synapses.window(site),
        )


def connect(builder: Builder, selections: Mapping[str, Selection], projection: Any, known: dict[str, Dopamine]) -> None:
    """Connects a projection of dopamine. `known` has that of each population so far."""
    if projection.receptor_type not in _SIGNS:
        help = "give one of those as receptor_type, in a script that imports pyNN.spiNNaker"
        raise InputError("Neuromodulation goes to the receptor 'reward' or 'punishment'", help=help)
    listing = projection.listing
    settings = projection.synapse_type.settings
    weights = _SIGNS[projection.receptor_type] * np.abs(listing.each("weight"))
    for post in parts_of(projection.post):
        target = post.population
        if target.name not in known:
            _require_stdp(target)
            modulators = builder.population(
                f"{target.name}/dopamine", target.size, LIBRARY["modulator"](), projection.span
            )
            known[target.name] = Dopamine(modulators, settings)
        if known[target.name].settings != settings:
            message = f"the projections of dopamine onto '{target.label}' differ in more than their weights"
            raise InputError(message, help="give all the same tau_c, tau_d, w_min and w_max")
        for pre in parts_of(projection.pre):
            chosen = pre.holds(listing.pre) & post.holds(listing.post)
            builder.connect(
                selections[pre.population.name][pre.neurons],
                known[target.name].neurons[post.neurons],
                connectors.pairs(listing.pre[chosen] - pre.offset, listing.post[chosen] - post.offset),
                name=f"{projection.name}/{pre.offset}/{post.offset}",
                span=projection.span,
                weight=weights[chosen],
            )


def _require_stdp(target: Any) -> None:
    for projection in state.projections:
        is_onto = any(part.population is target for part in parts_of(projection.post))
        if is_onto and isinstance(projection.synapse_type, synapses.STDPMechanism):
            return
    raise InputError(f"'{target.label}' gets dopamine, but no STDP", help="add a projection with an STDPMechanism")
