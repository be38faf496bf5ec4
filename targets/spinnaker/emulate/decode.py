"""Rebuilds a network from the emitted files."""

from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from axonc.compiler import progress
from axonc.compiler.arrays import compact, ranges, stable_order, starts
from axonc.compiler.diagnostics import BuildFault
from axonc.compiler.ir.connectors import Pairs
from axonc.compiler.ir.expr import Expr, const, lookup
from axonc.compiler.ir.model import EmittedStep, Model, Variable
from axonc.compiler.ir.network import SYNAPSE, Network, Population, Projection
from axonc.compiler.ir.rule import SOURCE
from axonc.compiler.ir.types import I32, Array, Type
from axonc.runtime.engines.ranks import Ranks
from axonc.targets.common.synapses import decoded_projection
from axonc.targets.spinnaker.emulate.image import CoreRows, CoreSynapses, Image
from axonc.targets.spinnaker.emulate.rows import STATIC, Rows
from axonc.targets.spinnaker.format import layouts
from axonc.targets.spinnaker.format.modulated_stdp import modulator, modulator_weight, rewarded_by
from axonc.targets.spinnaker.format.recurrences import RING_PORT, instantiate
from axonc.targets.spinnaker.format.repeats import canonical_order
from axonc.targets.spinnaker.format.rewiring import INDEX
from axonc.targets.spinnaker.format.row_plasticity import plasticity


def decode_network(image: Image, ranks: Ranks) -> Network:
    """With the synapses onto this rank's neurons only."""
    image.check()
    populations = {source.name: source for source in image.sources}
    neurons = [number for number, settings in enumerate(image.settings) if "own" in settings]
    models: dict[str, Model] = {}
    populations |= {image.settings[number]["name"]: _population(image, number, models) for number in neurons}
    ordered = tuple(populations[settings["name"]] for settings in image.settings)
    projections: list[Projection] = []
    for number in progress.track(neurons, "decoding rows"):
        projections += _onto(image, number, ordered, ranks)
    modulators = tuple(modulator(name, populations[target].shape) for name, target in image.modulators.items())
    for own in modulators:
        projections += _onto_modulator(image, own, ordered)
    return Network(image.dt, ordered + modulators, tuple(projections), currents=image.currents)


def _population(image: Image, number: int, models: dict[str, Model]) -> Population:
    settings = image.settings[number]
    parts = [image.values(core) for core in image.cores_of(number)]
    places = image.places_of(number)
    values = {name: compact(np.concatenate([part[name] for part in parts])[places]) for name in parts[0]}
    if "standard" in settings:
        model, values = instantiate(settings["standard"], settings["input_lag"], values, tuple(settings["shifts"]))
    else:
        function = settings["kernel"]
        if function not in models:
            models[function] = _kernel_model(image, settings, values)
        model = models[function]
    return Population(settings["name"], tuple(settings["shape"]), model, values)


def _kernel_model(image: Image, settings: dict[str, Any], values: dict[str, Array]) -> Model:
    """A model whose step is the emitted C kernel."""

    def variables(names: list[str]) -> dict[str, Variable]:
        return {name: Variable(Type.holding(values[name].dtype)) for name in names}

    function = settings["kernel"]
    source = (image.folder / layouts.KERNELS / f"{Path(function).name}.c").read_text(encoding="utf-8")
    params = variables(settings["constants"])
    states = variables(settings["states"])
    ports = dict.fromkeys(settings["ports"], RING_PORT)
    return Model(function, params, states, ports, emitted=EmittedStep(source, function))


def _decode_core(image: Image, core: int, share: range) -> Array:
    """The group, source, target, weight and delay of the core's synapses onto this share of its population.

    Static synapses are grouped by source population and port. A group for each rule follows.
    """
    settings = image.settings[image.population[core]]
    rows, filtered = image.core_rows(core)
    found = image.synapses(core, rows)
    if int(image.start[core]) in share:
        image.rows[core] = _rows_to_price(image, core, rows, found, filtered)

    order = stable_order(found.target, int(image.lines[core]))  # as the engine will ask for them
    neurons = image.neurons_of(core)
    order = order[((neurons >= share.start) & (neurons < share.stop))[found.target[order]]]
    if image.modulators:
        order = order[found.rule[order] >= STATIC]
    line = found.line[order]
    delay = found.delay[order] + image.line_delay[line] - settings["input_lag"]
    if (delay < 1).any():
        raise BuildFault(f"{image.name(core)}, has a synapse that acts sooner than any model's can")

    port = np.array([settings["ports"].index(port) for port, _ in settings["receptors"]])[found.receptor[order]]
    ports = len(settings["ports"])
    group = image.population[image.line_core[line]] * ports + port
    if image.rules[settings["name"]]:
        rule = found.rule[order]
        group = np.where(rule < 0, group, len(image.settings) * ports + rule)
    post = neurons[found.target[order]]
    return np.array([group, image.line_neuron[line], post, image.signed_weights(core, found)[order], delay], np.int32)


def _rows_to_price(image: Image, core: int, rows: Rows, found: CoreSynapses, filtered: bool) -> CoreRows:
    """Rows that rewire count as if all slots were taken, and were shared evenly among the sources."""
    rules = image.rules_of(core)
    rewired = [number for number, rule in enumerate(rules) if rule["rule"].rewires]
    stays = ~np.isin(rows.rule, rewired)
    parts = [(rows.line[stays], rows.length[stays], rows.rule[stays] != STATIC)]
    learns = (found.rule >= 0) & ~np.isin(found.rule, rewired)
    in_degree = np.bincount(found.target[learns], minlength=image.lines[core])
    for rule in (rules[number] for number in rewired):
        slots = np.bincount(np.load(rule["slots"])["target"], minlength=image.stop[core])
        slots = slots[image.start[core] : image.stop[core]]
        senders = image.senders(core)
        senders = senders[image.is_axon(senders, rule)]
        lines = ranges(image.first_line[senders], image.first_line[senders] + (image.stop - image.start)[senders])
        length = -(-slots.sum() // len(lines))
        parts.append((lines, np.full(len(lines), length), np.full(len(lines), rule["rule"].learns)))
        in_degree += slots * rule["rule"].learns
    line, length, plastic = map(np.concatenate, zip(*parts, strict=True))
    return CoreRows(line.astype(np.int32), length.astype(np.int32), plastic, in_degree, filtered)


def _onto(image: Image, number: int, populations: tuple[Population, ...], ranks: Ranks) -> Iterator[Projection]:
    """One projection for each source population and port, and one for each rule."""
    settings = image.settings[number]
    target = populations[number]
    ports = len(settings["ports"])
    rules = image.rules[target.name]
    share = ranks.own(target.name, target.size)
    cores = image.cores_of(number)
    in_share = (image.start[cores] < share.stop) & (image.stop[cores] > share.start) | (number in image.orders)
    parts = [np.zeros((5, 0), np.int32)]
    parts += [_decode_core(image, core, share) for core in cores[in_share].tolist()]
    group, pre, post, weight, delay = np.concatenate(parts, axis=1)
    del parts
    static = len(populations) * ports
    order = stable_order(group, static + len(rules))
    first = starts(np.bincount(group, minlength=static + len(rules)))

    def projection(which: int, name: str, origin: int, port: str, repeats: Path | None = None) -> Projection:
        own = order[first[which] : first[which + 1]]
        source = populations[origin]
        senders = pre[own] - np.int32(image.first_neuron[origin])
        if repeats:
            in_order = canonical_order(post[own], senders, delay[own], repeats)
            own = own[in_order]
            senders = senders[in_order]
        return decoded_projection(name, source, target, senders, post[own], weight[own], delay[own], port)

    for which in np.flatnonzero(np.diff(first)[:static]).tolist():
        yield projection(which, f"${number}.{which}", which // ports, settings["ports"][which % ports])
    for which, rule in enumerate(rules, static):
        found_rows = projection(which, rule["name"], image.number[rule["source"]], rule["port"], rule["repeats"])
        plastic = replace(found_rows, plasticity=plasticity(rule["rule"], found_rows.delay))
        if rule["rule"].rewires:
            plastic = _with_slots(rule, plastic, share)
        if rule["rule"].is_modulated:
            plastic = rewarded_by(modulator(rule["modulator"], target.shape), plastic)
        yield plastic


def _with_slots(rule: dict[str, Any], formed: Projection, share: range) -> Projection:
    """`formed` has the synapses that the rows hold, in canonical order. Returns all slots, with the vacant ones."""
    assert formed.plasticity
    slots = np.load(rule["slots"])
    slots = slots[slice(*slots["target"].searchsorted([share.start, share.stop]))]
    synapses = formed.synapses()
    taken = np.flatnonzero(slots["source"] >= 0)
    taken = taken[np.lexsort((slots["source"][taken], slots["target"][taken]))]
    are_listed = np.array_equal([slots["target"][taken], slots["source"][taken]], [synapses.post, synapses.pre])
    if not are_listed or (synapses.delay != rule["delay"]).any():
        raise BuildFault(f"{rule['slots'].name} does not list the synapses that the rows hold")

    def by_slot(values: Array) -> Expr:
        return lookup(np.append(values, values.dtype.type(0)), SYNAPSE)  # a table cannot be empty

    weights = np.zeros(len(slots), np.int32)
    weights[taken] = synapses.weight
    # With one source for all, the canonical order is that of the file.
    pairs = Pairs(len(formed.pre), len(formed.post), np.zeros(len(slots), np.int32), slots["target"].copy())
    delay = const(rule["delay"], I32)
    rewiring = plasticity(rule["rule"], delay)
    initial = {**rewiring.initial, SOURCE.value: by_slot(slots["source"]), INDEX.value: by_slot(slots["id"])}
    rewiring = replace(rewiring, initial=initial)
    return replace(formed, connector=pairs, weight=by_slot(weights), delay=delay, plasticity=rewiring)


def _onto_modulator(image: Image, own: Population, populations: tuple[Population, ...]) -> Iterator[Projection]:
    origin, pre, post, concentration = image.dopamine_synapses(own.name)
    for number in np.unique(origin).tolist():
        chosen = origin == number
        name = f"{own.name}.{number}"
        listed = decoded_projection(name, populations[number], own, pre[chosen], post[chosen], concentration[chosen])
        yield replace(listed, weight=modulator_weight(listed.weight), delay=const(0, I32))
