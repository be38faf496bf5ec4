"""sPyNNaker's structural plasticity, as the library's rule `rewiring`.

`f_rew` times a second, sPyNNaker draws one of the `s_max` slots of one neuron. Here each slot has a chance in every
period, which gives it the same rate. A script sees only the synapses that there are, and not the slots.
"""

import math
from dataclasses import KW_ONLY, dataclass
from typing import Any

import numpy as np

from axonc.compiler.diagnostics import InputError
from axonc.compiler.ir.types import Array
from axonc.frontends.language import LIBRARY
from axonc.frontends.pynn import populations, projections, synapses
from axonc.frontends.pynn.listing import Listing
from axonc.frontends.pynn.simulator import script_line, state
from axonc.frontends.pynn.synapses import Site
from axonc.frontends.pynn.values import as_time, in_si, whole_steps

_VACANT = -1
_LONGEST_PERIOD = 10.0  # ms
_GREATEST_CHANCE = 1 / 16  # that a slot is drawn in one period, unless that is a single step


class RandomSelection:
    """A new synapse's source is any of the population's."""


@dataclass
class DistanceDependentFormation:
    """Lateral values are for a population that connects to itself."""

    grid: Any = (16, 16)
    p_form_forward: float = 0.16
    sigma_form_forward: float = 2.5
    p_form_lateral: float = 1.0
    sigma_form_lateral: float = 1.0


@dataclass
class RandomByWeightElimination:
    threshold: float
    prob_elim_depressed: float = 0.0245
    prob_elim_potentiated: float = 0.000136


@dataclass
class Structure:
    """The arguments that both mechanisms take."""

    partner_selection: RandomSelection
    formation: DistanceDependentFormation
    elimination: RandomByWeightElimination
    f_rew: float = 1e4  # Hz
    initial_weight: float = 0.0  # of a new synapse
    initial_delay: Any = 1.0
    s_max: int = 32
    with_replacement: bool = True
    seed: int | None = None
    _: KW_ONLY
    weight: Any = 0.0  # of the connector's synapses
    delay: Any = None

    def __post_init__(self) -> None:
        if not self.with_replacement:
            raise InputError(
                "axonc lets rewiring join two cells twice", script_line(), help="leave out with_replacement"
            )
        if np.ptp(self.initial_delay):
            raise InputError(
                "axonc gives all new synapses one delay", script_line(), help="give initial_delay a number"
            )
        if self.f_rew <= 0 or self.s_max < 1:
            raise InputError("f_rew and s_max must be above 0", script_line())

    def rule(self, site: Site) -> Any:
        values = site.values
        visits = self.f_rew * state.dt / 1e3 / (values["targets"] * self.s_max)  # of a slot, in a step
        period = max(math.floor(min(_GREATEST_CHANCE / visits, _LONGEST_PERIOD / state.dt)), 1)
        formation = self.formation
        p_form, sigma = formation.p_form_forward, formation.sigma_form_forward
        if values["is_lateral"]:
            p_form, sigma = formation.p_form_lateral, formation.sigma_form_lateral
        chances = {
            "p_form": p_form,
            "p_weak": self.elimination.prob_elim_depressed,
            "p_strong": self.elimination.prob_elim_potentiated,
        }
        rows, columns = (int(length) for length in formation.grid)
        return LIBRARY["rewiring"](
            source=values["source"],
            period=as_time(period),
            w_new=abs(self.initial_weight) * site.unit,
            w_weak=self.elimination.threshold * site.unit,
            rows=rows,
            columns=columns,
            sigma=sigma,
            **{name: min(chance * visits * period, 1.0) for name, chance in chances.items()},
            **({} if self.seed is None else {"key": np.array([self.seed, 0])}),
        )


class StructuralMechanismStatic(synapses.StaticSynapse):
    is_static = False
    learns = True

    def __init__(self, *arguments: Any, **options: Any) -> None:
        self.structure = Structure(*arguments, **options)
        super().__init__(weight=self.structure.weight, delay=self.structure.delay)

    def rule(self, site: Site) -> Any:
        return self.structure.rule(site)


class StructuralMechanismSTDP(synapses.STDPMechanism):
    def __init__(
        self,
        partner_selection: RandomSelection,
        formation: DistanceDependentFormation,
        elimination: RandomByWeightElimination,
        timing_dependence: Any = None,
        weight_dependence: Any = None,
        voltage_dependence: Any = None,
        dendritic_delay_fraction: float = 1.0,
        *arguments: Any,
        backprop_delay: bool = True,  # a rule is timed as on a chip, either way
        **options: Any,
    ) -> None:
        self.structure = Structure(partner_selection, formation, elimination, *arguments, **options)
        dependences = (timing_dependence, weight_dependence, voltage_dependence)
        super().__init__(*dependences, dendritic_delay_fraction, self.structure.weight, self.structure.delay)

    def dendritic_share(self, values: Any, for_chip: bool) -> float:
        return 0.0  # a rule that rewires can have none

    def rule(self, site: Site) -> Any:
        return super().rule(site).beside(self.structure.rule(site))


class RewiringProjection(projections.Projection):
    def _connect(self, connector: Any) -> None:
        if not all(isinstance(end, populations.Population) for end in (self.pre, self.post)):
            raise InputError("structural plasticity joins whole populations", self.span, help="use no view or assembly")
        super()._connect(connector)
        # With no synapse to start from, a listing has no values either.
        values = self.listing.values
        for name, lazy in self.synapse_type.parameter_space.items():
            if not len(self.listing) or (lazy.is_homogeneous and name not in ("weight", "delay")):
                values[name] = np.array(lazy.base_value if lazy.is_homogeneous else 0.0, float)
        delay = np.mean(self.synapse_type.structure.initial_delay)
        if len(self.listing) and (whole_steps(values["delay"], state.dt) != whole_steps(delay, state.dt)).any():
            raise InputError(
                "axonc keeps one delay for a projection that rewires", self.span, help="make it initial_delay"
            )
        self.assign({"delay": np.array(delay)})

    @property
    def _slots_each(self) -> int:
        """On sPyNNaker, the projections onto a population compete for its slots. Here each has an equal share."""
        sharing = [p for p in state.projections if isinstance(p, RewiringProjection) and p.post is self.post]
        return max(int(self.synapse_type.structure.s_max) // len(sharing), 1)

    @property
    def wiring(self) -> Listing:
        """The slots. Their sources are among the values, so that the connection is the same whatever they are."""
        listing = self.listing
        each = self._slots_each
        most = np.bincount(listing.post, minlength=1).max()
        if most > each:
            raise InputError(f"a cell starts with {most} synapses, and has {each} slots", self.span, help="raise s_max")
        order = np.argsort(listing.post, kind="stable")
        targets = listing.post[order]
        places = targets * each + np.arange(len(order)) - targets.searchsorted(targets)
        post = np.repeat(np.arange(self.post.size, dtype=np.int32), each)
        sources = np.full(len(post), _VACANT)
        sources[places] = listing.pre[order]
        weights = np.zeros(len(post))
        weights[places] = listing.each("weight")[order]
        facts = {"targets": np.array(self.post.size), "is_lateral": np.array(self.pre is self.post)}
        return Listing(np.zeros_like(post), post, {**listing.values, **facts, "weight": weights, "source": sources})

    def __len__(self) -> int:
        self._read_learned()
        return super().__len__()

    def column(self, name: str) -> Array:
        self._read_learned()
        return super().column(name)

    def _get_attributes_as_arrays(self, names: list[str], multiple_synapses: str = "sum") -> list[Array]:
        self._read_learned()
        return super()._get_attributes_as_arrays(names, multiple_synapses)

    def _set_attributes(self, parameters: Any) -> None:
        self._read_learned()
        super()._set_attributes(parameters)

    def assign(self, values: dict[str, Array]) -> None:
        state.is_rewired = True  # since a running network lists slots, and not synapses
        super().assign(values)

    def _read_learned(self) -> None:
        if not self.blocks or self._read_at == state.step or state.runner is None:
            return
        [block] = self.blocks
        sources = state.runner.read(f"{block.name}.source")
        formed = np.flatnonzero(sources != _VACANT)
        weights = state.runner.read(f"{block.name}.weight")[formed] / in_si(block.unit)
        targets = formed // (len(sources) // self.post.size)
        values = {**self.listing.values, "weight": weights}
        self._listing = Listing(sources[formed].astype(np.int32), targets.astype(np.int32), values)
        self._read_at = state.step
