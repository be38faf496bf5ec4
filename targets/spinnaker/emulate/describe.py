"""A core's tables and a neuron's path, decoded for `axonc inspect`."""

import numpy as np

from axonc.compiler.ir.types import Array
from axonc.targets.common.lazy_rows import LazyRows
from axonc.targets.common.target import Listing
from axonc.targets.spinnaker.emulate.floorplan import slice_of_each_core
from axonc.targets.spinnaker.emulate.image import CoreSynapses, Image
from axonc.targets.spinnaker.emulate.rows import REWARD, STATIC
from axonc.targets.spinnaker.emulate.shared_kernels import SharedKernels
from axonc.targets.spinnaker.format import layouts
from axonc.targets.spinnaker.format.catalogue import SIDES
from axonc.targets.spinnaker.format.fabric_files import TABLE_COLUMNS, describe_table
from axonc.targets.spinnaker.format.layouts import master_table
from axonc.targets.spinnaker.format.machine import LINK_NAMES
from axonc.targets.spinnaker.format.recurrences import FRACTION_PREFIXES, derive
from axonc.targets.spinnaker.format.s1615 import FRACTION_ONE, ONE

_SHOWN_WORDS = 8  # of a region
_SYNAPSE_COLUMNS = ("key", "source", "target", "receptor", "weight", "delay in row", "delay in extension")


def place_of(image: Image, population: str, neuron: int) -> tuple[int, int]:
    """A neuron's core, and its number there."""
    cores = image.cores_of(image.number[population])
    place = image.places_of(image.number[population])[neuron]
    core = int(cores[image.stop[cores].searchsorted(place, "right")])
    return core, int(place - image.start[core])


def describe_core(image: Image, kernels: SharedKernels, number: int) -> list[Listing]:
    """Both cores of a split slice show that slice's tables."""
    core = int(slice_of_each_core(image)[number])
    settings = image.settings[image.population[core]]
    facts: list[tuple[str, object]] = [
        ("key", f"{image.key[core]:#010x}"),
        ("mask", f"{image.mask[core]:#010x}"),
        ("cores that it hears", len(image.senders(core))),
    ]
    listings = []
    if image.is_extension[core]:
        facts.append(("stages", int(image.stages[core])))
        facts.append(("steps a stage", int(image.stage_steps[core])))
    elif "own" in settings:  # only neurons have words of their own; sources do not
        facts += [(name, settings[name]) for name in ("standard", "kernel", "shifts", "ring_slots") if name in settings]
        listings = _neuron_core_listings(image, kernels, core)
    if image.binaries[core]:
        facts += [(f"binary on core {p}", name) for (_, _, p), name in image.programs(core).items()]
        listings.append(_regions(image, core))
    chip = (int(image.x[core]), int(image.y[core]))
    table = image.tables.get(chip)
    if table:
        listings.append(Listing(f"Routing table of chip {chip}", TABLE_COLUMNS, describe_table(table)))
    return [Listing(image.name(core), ("setting", "value"), facts), *listings]


def _regions(image: Image, core: int) -> Listing:
    rows = []
    for region, content in image.regions(core).items():
        first_words = " ".join(f"{word:#x}" for word in content.words[:_SHOWN_WORDS].tolist())
        rows.append((region.number, region.name, len(content.words), content.spare_words, first_words))
    columns = ("number", "holds", "words", "words that the core fills", "first words")
    return Listing("Regions, beside the neurons, table and rows", columns, sorted(rows))


def _neuron_core_listings(image: Image, kernels: SharedKernels, core: int) -> list[Listing]:
    """The neurons, synapses, learning rules and kernel of a core that runs neurons."""
    settings = image.settings[image.population[core]]
    values = image.values(core)
    columns = [column.tolist() for column in values.values()]
    neurons = zip(image.neurons_of(core).tolist(), *columns, strict=True)
    listings = [Listing("Neurons, as stored", ("neuron", *values), list(neurons))]
    if not image.profile.rows_are_local:
        listings.append(_master_table(image, core))

    found = _synapses(image, kernels, core)
    rows = LazyRows(len(found.line), lambda synapse: _synapse_row(image, core, found, synapse))
    listings.append(Listing("Synapses", _SYNAPSE_COLUMNS, rows))
    for convolution in settings.get("convolutions", ()):
        facts = {name: value for name, value in convolution.items() if name != "geometry"} | convolution["geometry"]
        listings.append(Listing("A convolution, held as its kernel", ("setting", "value"), list(facts.items())))
    for rule in image.rules[settings["name"]]:
        listings.append(Listing(f"The rule of '{rule['name']}'", ("word", "value"), list(rule["words"].items())))
    if "kernel" in settings:
        source = (image.folder / layouts.KERNELS / f"{settings['kernel']}.c").read_text(encoding="utf-8")
        listings.append(Listing("Kernel", text=source, language="c"))
    return listings


def _synapses(image: Image, kernels: SharedKernels, core: int) -> CoreSynapses:
    """Those of a core's rows, and then those that its kernels stand for."""
    in_rows = image.synapses(core, image.core_rows(core)[0])
    return CoreSynapses(*map(np.concatenate, zip(in_rows, *kernels.synapses(core), strict=True)))


def _master_table(image: Image, core: int) -> Listing:
    entries, addresses = master_table(image.read(core, "table"))
    core_of_key = {key: sender for sender, key in enumerate(image.key.tolist())}
    rows = []
    for entry in entries:
        key = int(entry["key"])
        sender = image.name(core_of_key[key]) if key in core_of_key else "none"
        heading = (f"{key:#010x}", f"{entry['mask']:#010x}", sender, int(entry["rows_per_core"]))
        start, _, count = layouts.ADDRESSES.rows(entry["addresses"])[0]
        for last_word, offset in layouts.ADDRESS.rows(addresses[start : start + count]):
            block = ("none", 0) if offset == layouts.NO_ADDRESS else (offset * layouts.ROW_ALIGNMENT, last_word + 1)
            rows.append((*heading, *block))
    columns = ("key", "mask", "first sender", "rows a sender", "byte offset", "words a row")
    return Listing("Master population table", columns, rows)


def _synapse_row(image: Image, core: int, found: CoreSynapses, synapse: int) -> tuple[object, ...]:
    """One of a core's synapses, under `_SYNAPSE_COLUMNS`."""
    settings = image.settings[image.population[core]]
    line, target, receptor, weight, delay, rule = (column[synapse].item() for column in found)
    origin = image.population[image.line_core[line]]
    source_name = f"{image.settings[origin]['name']}[{image.line_neuron[line] - image.first_neuron[origin]}]"
    target_name = f"{settings['name']}[{image.neurons_of(core)[target]}]"
    port, side = settings["receptors"][receptor]
    receptor_name = f"{port}.{SIDES[side]}"
    if rule >= 0:
        receptor_name += f", learning as '{image.rules[settings['name']][rule]['name']}'"
    elif rule != STATIC:
        receptor_name = "reward" if rule == REWARD else "punishment"
    extension_delay = int(image.line_delay[line])
    return _key(image, line), source_name, target_name, receptor_name, weight, delay, extension_delay


def _key(image: Image, line: int) -> str:
    core = image.line_core[line]
    return f"{image.key[core] + (line - image.first_line[core] << layouts.COLOUR_BITS):#010x}"


def describe_neuron(image: Image, kernels: SharedKernels, population: str, neuron: int) -> list[Listing]:
    core, index = place_of(image, population, neuron)
    facts = _neuron_facts(image, core, index)
    network_index = image.first_neuron[image.number[population]] + neuron
    lines = np.flatnonzero((image.line_neuron == network_index) & image.line_is_live)
    senders = np.unique(image.line_core[lines])  # its own core, and its delay extension
    crossings = image.walk.crossings
    keys = image.key[image.line_core[lines]] + (lines - image.first_line[image.line_core[lines]] << layouts.COLOUR_BITS)
    carries_it = ((keys[:, None] & crossings["mask"]) == crossings["key"]).any(axis=0)
    path = [
        (image.name(hop["source"]), f"({hop['x']}, {hop['y']})", LINK_NAMES[hop["link"]])
        for hop in crossings[carries_it]
    ]
    return [
        Listing(f"{population}[{neuron}] on {image.name(core)}", ("setting", "as stored", "value"), facts),
        Listing("Links that its packets cross", ("sender", "from chip", "link"), path),
        *_destinations(image, kernels, senders, lines),
    ]


def _neuron_facts(image: Image, core: int, index: int) -> list[tuple[object, ...]]:
    """The key and the words of a core's neuron number `index`."""
    settings = image.settings[image.population[core]]
    facts: list[tuple[object, ...]] = [("key", _key(image, image.first_line[core] + index), "")]
    if "own" not in settings:
        return facts
    words = {name: values[index] for name, values in image.values(core).items()}
    if "standard" not in settings:
        return facts + [(name, word.item(), "") for name, word in words.items()]
    return facts + [(name, word.item(), f"{word / _raw_one(name):.6g}") for name, word in derive(words).items()]


def _raw_one(name: str) -> int:
    """What stands for 1 in this word of a standard neuron."""
    if name.startswith(FRACTION_PREFIXES):
        return FRACTION_ONE
    if name.startswith("refract"):  # counts steps
        return 1
    return ONE


def _destinations(image: Image, kernels: SharedKernels, senders: Array, lines: Array) -> list[Listing]:
    """The cores that these lines of the `senders` reach, and the synapses that they hold for them."""
    hearing = image.hearing
    positions = np.flatnonzero(np.isin(hearing.heard, senders))
    of_its_cores = np.unique(hearing.first.searchsorted(positions, "right") - 1).tolist()
    receivers = [core for core in of_its_cores if np.isin(hearing.line_part[lines], hearing.parts(core)).any()]
    reached = []
    synapses: list[tuple[object, ...]] = []
    for receiver in receivers:
        chosen = np.zeros(0, int)
        if not image.is_extension[receiver] and "own" in image.settings[image.population[receiver]]:
            found = _synapses(image, kernels, receiver)
            chosen = np.flatnonzero(np.isin(found.line, lines))
            synapses += [_synapse_row(image, receiver, found, synapse) for synapse in chosen.tolist()]
        reached.append((image.name(receiver), len(chosen)))
    return [
        Listing("Cores that they reach", ("core", "synapses"), reached),
        Listing("Its synapses", _SYNAPSE_COLUMNS, synapses),
    ]
