"""Writes any network as a `.nn` file, with its long arrays in an `.npz` beside it, that loads to the same results.

Connectors stay rules, and every random stream is written with its key.
"""

from pathlib import Path

import numpy as np

from axonc.compiler.diagnostics import InputError
from axonc.compiler.files import replacing_file
from axonc.compiler.ir.network import Network
from axonc.frontends.builder.values.units import TIME
from axonc.frontends.language import LIBRARY
from axonc.frontends.save.calls import Callees
from axonc.frontends.save.columns import ColumnWriter
from axonc.frontends.save.populations import population_statement, selection
from axonc.frontends.save.projections import ProjectionWriter
from axonc.frontends.save.stimuli import formula_text, inject_statement
from axonc.frontends.save.text import SourceText, name


def save(network: Network, path: str | Path) -> None:
    """`model.nn` gets its arrays in `model.arrays.npz`."""
    path = Path(path)
    if path.suffix.lower() != ".nn" or '"' in path.name:
        raise InputError(f"cannot save a model as '{path}'", help="use a name that ends in .nn and has no quote")
    array_path = path.with_suffix(".arrays.npz")
    text = SourceText(array_path.name, _taken_names(network))
    source = _source(network, text)
    try:
        with replacing_file(path) as file:
            file.write(source.encode())
            if text.arrays:
                with replacing_file(array_path) as array_file:
                    np.savez(array_file, allow_pickle=False, **text.arrays)
    except OSError as error:
        raise InputError(f"cannot write '{path}': {error.strerror}") from None


def _taken_names(network: Network) -> set[str]:
    """Every name that the file may define, and that a generated name must therefore avoid."""
    names = {*network.by_name, *LIBRARY}
    names.update(projection.name for projection in network.projections)
    for model in {population.model for population in network.populations}:
        names.update(model.params, model.states, model.ports)
    rules = {projection.plasticity.rule for projection in network.projections if projection.plasticity}
    for rule in rules:
        names.update(rule.params, rule.variables)
    columns = network.columns
    if columns:
        names.add(columns.name)
        names.update(pathway.name for pathway in columns.pathways)
        names.update(population.removeprefix(f"{columns.name}.") for population in network.by_name)
    return names


def _source(network: Network, text: SourceText) -> str:
    settings = [f"dt = {text.value(np.array(network.dt), TIME)}", f"seed = {network.seed}"]
    if network.steps:
        settings.append(f"duration = {network.steps} steps")

    callees = Callees(network, text)
    columns = ColumnWriter(network, network.columns, text) if network.columns else None
    if columns:
        populations = list(columns.populations())
        connections = list(columns.pathways())
    else:
        populations = [
            population_statement(population, network.dt, text, callees) for population in network.populations
        ]
        connections = []
        for projection in network.projections:
            connections += ProjectionWriter(network, projection, text, callees).lines()
    for current in network.currents:
        target = network[current.neurons.population]
        neurons = selection(current.neurons, target, name(target.name), text)
        connections.append(inject_statement(current, target, neurons, text))
    records = _records(network, text, columns)

    # The preamble and the definitions come early in the file, but are complete only now.
    sections = (settings, text.preamble, callees.definitions, populations, connections, records)
    paragraphs = ["\n".join(lines).strip() for lines in sections if lines]
    return "\n\n".join(paragraphs) + "\n"


def _records(network: Network, text: SourceText, columns: ColumnWriter | None) -> list[str]:
    lines = []
    for probe in network.probes:
        population = network[probe.neurons.population]
        whole = columns.reference(population.name) if columns else name(population.name)
        neurons = selection(probe.neurons, population, whole, text)
        every = "" if probe.interval == 1 else f" every {probe.interval} steps"
        if probe.formula is None:
            lines.append(f"record {neurons}.{name(probe.variable)}{every}")
        else:
            formula = formula_text(probe.formula, probe.unit, population.model, text)
            lines.append(f"record {neurons} : {name(probe.variable)} = {formula}{every}")
    for projection in network.projections:
        every = f" every {projection.sampled_every} steps" if projection.sampled_every else ""
        lines += [f"record {name(projection.name)}.{name(variable)}{every}" for variable in projection.recorded]
    if columns:
        lines += columns.records()
    lines += [f"read {name(each.name)} by {each.readout}" for each in network.populations if each.readout]
    return lines
