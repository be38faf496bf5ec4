"""Cuts a projection into blocks, each of which is one `connect` of the builder, and gives weights their signs.

A receptor is chosen by its name. The library's neurons choose it by the weight's sign, so the sign is set here.
"""

from collections.abc import Iterator, Mapping
from itertools import product
from typing import Any, NamedTuple

import numpy as np

from axonc.compiler.ir.types import Array
from axonc.frontends.builder.network import Builder
from axonc.frontends.builder.values import functions
from axonc.frontends.builder.values.terms import Term
from axonc.frontends.builder.wiring import connectors
from axonc.frontends.builder.wiring.selections import Member, Selection
from axonc.frontends.pynn.cells import GAP_RECEPTOR
from axonc.frontends.pynn.neuromodulation import Dopamine
from axonc.frontends.pynn.populations import Part, parts_of
from axonc.frontends.pynn.randomness import Draw
from axonc.frontends.pynn.simulator import state
from axonc.frontends.pynn.synapses import Site, STDPMechanism
from axonc.frontends.pynn.values import unit_of

ms = unit_of("ms")
Selections = Mapping[str, Selection]  # the builder's populations, by name


class Block(NamedTuple):
    name: str
    chosen: Array | slice  # its synapses, among those of the listing
    unit: Any  # what one of PyNN's units of weight has become


def _weight_range(projection: Any) -> tuple[float, float]:
    """With the bound towards which it learns, if it has one."""
    values = projection.values
    weight = values["weight"]
    if isinstance(weight, Draw):
        return weight.bounds
    reached = [weight, values.get("w_max", weight)]
    return min(np.min(each, initial=np.inf) for each in reached), max(np.max(each, initial=-np.inf) for each in reached)


def _sign(projection: Any, cell: Any) -> int:
    """Weights that all have one sign get that of an inhibitory receptor. On sPyNNaker they get that of any."""
    side = cell.receptors[projection.receptor_type].side
    is_inhibitory = projection.receptor_type == "inhibitory"
    low, high = _weight_range(projection)
    given = -1 if high <= 0 and low < 0 else 1
    if cell.conductance_based:
        return (side or 1) * given
    if is_inhibitory and (low >= 0 or (not state.settings.follows_nest and high > 0)):
        return -1
    return 1 if is_inhibitory or state.settings.follows_nest else given


def choose_variants(projection: Any) -> None:
    """Gives the cells at its ends the model that these synapses need."""
    targets = [part.population for part in parts_of(projection.post)]
    if projection.receptor_type == GAP_RECEPTOR:
        for population in (*targets, *(part.population for part in parts_of(projection.pre))):
            population.cell = population.cell.with_gap_junctions()
        return
    for population in targets:
        sign = _sign(projection, population.cell)
        side = population.cell.receptors[projection.receptor_type].side
        crosses_sides = side and any(side * sign * end < 0 for end in _weight_range(projection) if not np.isnan(end))
        if crosses_sides and state.settings.follows_nest and (projection.rule is not None or len(projection)):
            population.cell = population.cell.with_own_ports(population.values)


def connect(
    builder: Builder, selections: Selections, projection: Any, for_chip: bool, dopamine: Mapping[str, Dopamine]
) -> None:
    if projection.rule is not None:
        _connect_rule(builder, selections, projection)
        return
    dendritic = 0.0
    if len(projection.wiring) and not any(part.population.name in dopamine for part in parts_of(projection.post)):
        dendritic = projection.synapse_type.dendritic_share(projection.wiring.values, for_chip)
    cuts = _cuts(projection, dendritic)
    blocks = [_connect_listed(builder, selections, projection, for_chip, dopamine, dendritic, *cut) for cut in cuts]
    if projection.synapse_type.learns:
        projection.blocks = blocks


def _select(selections: Selections, part: Part) -> Selection:
    return selections[part.population.name][part.neurons]


def _connect_rule(builder: Builder, selections: Selections, projection: Any) -> None:
    rule = projection.rule
    for block in rule.blocks:
        weight, delay = (rule.values[name] for name in ("weight", "delay"))
        if isinstance(weight, Draw):
            weight = Term(weight.formula(block.number))
        if isinstance(delay, Draw):
            delay = functions.max(Term(delay.formula(block.number)), state.dt)
        cell = block.post.population.cell
        builder.connect(
            _select(selections, block.pre),
            _select(selections, block.post),
            rule.spec,
            name=projection.name if len(rule.blocks) == 1 else f"{projection.name}/{block.number}",
            span=projection.span,
            weight=_signed(weight, projection, cell) * cell.weight_unit,
            delay=delay * ms,
            port=cell.receptors[projection.receptor_type].port,
            key=np.array(block.key),
            space=block.space,
        )


def _signed(weight: Any, projection: Any, cell: Any) -> Any:
    """sPyNNaker keeps only the size of a weight, so there even weights of both signs get the receptor's."""
    low, high = _weight_range(projection)
    if low < 0 < high and not state.settings.follows_nest:
        weight = abs(weight)
    return weight * _sign(projection, cell)


def _cuts(projection: Any, dendritic: float) -> Iterator[tuple[str, Part, Part, Array | slice]]:
    """The name, the two ends and the synapses of each block."""
    listing = projection.wiring
    if not len(listing):
        return
    ends = list(product(parts_of(projection.pre), parts_of(projection.post)))
    # Dendritic delays can share a block only if the longest is less than twice the shortest.
    octaves = np.array(0)
    if dendritic:
        octaves = np.frexp(np.rint(listing.values["delay"] / state.dt))[1]
    cuts = list(product(ends, np.unique(octaves)))
    if len(cuts) == 1:
        yield projection.name, *ends[0], slice(None)
        return
    for number, ((pre, post), octave) in enumerate(cuts):
        chosen = np.flatnonzero(pre.holds(listing.pre) & post.holds(listing.post) & (octaves == octave))
        if len(chosen):
            yield f"{projection.name}/{number}", pre, post, chosen


def _connect_listed(
    builder: Builder,
    selections: Selections,
    projection: Any,
    for_chip: bool,
    dopamine: Mapping[str, Dopamine],
    dendritic: float,
    name: str,
    pre: Part,
    post: Part,
    chosen: Array | slice,
) -> Block:
    listing = projection.wiring
    sources = listing.pre[chosen] - pre.offset
    targets = listing.post[chosen] - post.offset
    values = {key: value[chosen] if value.ndim else value for key, value in listing.values.items()}
    source = _select(selections, pre)
    target = _select(selections, post)
    cell = post.population.cell
    if projection.receptor_type == GAP_RECEPTOR:
        options = {"span": projection.span, "weight": values["weight"] * cell.weight_unit, "port": "gap"}
        builder.connect(Member(source, "v"), target, connectors.pairs(sources, targets), name, **options)
        builder.connect(Member(target, "v"), source, connectors.pairs(targets, sources), f"{name}/back", **options)
        return Block(name, chosen, cell.weight_unit)

    synapse = projection.synapse_type
    sign = _sign(projection, cell)
    taus = None if synapse.is_static else cell.synaptic_tau(projection.receptor_type, post.population.values)
    tau = None if taus is None else taus[post.neurons[targets]]
    modulation = dopamine.get(post.population.name) if isinstance(synapse, STDPMechanism) else None
    site = Site(values, sign * cell.weight_unit, sign, tau, for_chip, modulation.rule if modulation else None)
    builder.connect(
        source,
        target,
        connectors.pairs(sources, targets),
        name=name,
        span=projection.span,
        weight=_signed(values["weight"], projection, cell) * cell.weight_unit,
        delay=values["delay"] * ms,
        port=cell.receptors[projection.receptor_type].port,
        rule=synapse.rule(site),
        reward=modulation.neurons[post.neurons] if modulation else None,
        dendritic=dendritic or None,
    )
    return Block(name, chosen, site.unit)
