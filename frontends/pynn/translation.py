"""Makes a network of what a script has declared."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from typing import Any

import numpy as np

from axonc.compiler.diagnostics import InputError, Span, warn
from axonc.compiler.ir.network import SPIKES, Network
from axonc.frontends.builder.network import Builder
from axonc.frontends.builder.wiring.selections import Member, Selection
from axonc.frontends.pynn import blocks, neuromodulation
from axonc.frontends.pynn.neuromodulation import Dopamine, Neuromodulation
from axonc.frontends.pynn.resets import resetting_within_step
from axonc.frontends.pynn.simulator import state
from axonc.frontends.pynn.values import as_time, unit_of


def translate(steps: int | None, for_chip: bool) -> Network:
    """`for_chip` gives STDP and resets a chip's form, in place of NEST's. A script for sPyNNaker always gets that."""
    if for_chip and state.settings.follows_nest:
        _warn_about_stdp()
    for_chip = for_chip or not state.settings.follows_nest
    builder = Builder(dt=state.dt * unit_of("ms"), seed=state.settings.seed)
    of_dopamine = [p for p in state.projections if isinstance(p.synapse_type, Neuromodulation)]
    others = [p for p in state.projections if not isinstance(p.synapse_type, Neuromodulation)]
    for projection in others:
        blocks.choose_variants(projection)

    selections = {}
    for population in state.populations:
        with _at(population.span):
            selections[population.name] = _add_population(builder, population)
    dopamine: dict[str, Dopamine] = {}
    for projection in of_dopamine:
        with _at(projection.span):
            neuromodulation.connect(builder, selections, projection, dopamine)
    for projection in others:
        with _at(projection.span):
            blocks.connect(builder, selections, projection, for_chip, dopamine)
    for source in state.current_sources:
        for injection, spec in source.specs():
            cells = selections[injection.population.name][injection.neurons]
            builder.inject(spec, cells, injection.name, injection.span)
    limits = {cells.name: cells.neurons_per_core for cells in state.populations if cells.neurons_per_core}
    network = replace(builder.build(), steps=steps, neurons_per_core=limits)
    return network if for_chip else _with_nests_resets(network)


def _with_nests_resets(network: Network) -> Network:
    exponential = {population.name for population in state.populations if population.cell.has_upswing}
    populations = tuple(
        replace(population, model=resetting_within_step(population.model))
        if population.name in exponential
        else population
        for population in network.populations
    )
    return replace(network, populations=populations)


def _add_population(builder: Builder, population: Any) -> Selection:
    span = population.span
    cells = builder.population(population.name, population.size, population.spec(), span)
    for parameter, waveform in population.cell.drives(population.values).items():
        builder.inject(waveform, Member(cells, parameter), f"{population.name}/{parameter}", span)
    recorder = population.recorder
    for name, neurons in recorder.chosen.items():
        if name == SPIKES:
            builder.record(cells[neurons], span=span)
        else:
            member = Member(cells[neurons], population.cell.variable(name).state)
            builder.record(member, every=as_time(recorder.interval), span=span)
    return cells


def _warn_about_stdp() -> None:
    for projection in state.projections:
        if projection.synapse_type.learns and np.any(projection.values["dendritic_delay_fraction"]):
            message = f"for a chip, the rule of '{projection.name}' sees a spike on arrival, and not as on NEST"
            warn(message, projection.span, help="set dendritic_delay_fraction=0 to time it alike everywhere")


@contextmanager
def _at(span: Span) -> Iterator[None]:
    try:
        yield
    except InputError as error:
        error.span = error.span or span
        raise
