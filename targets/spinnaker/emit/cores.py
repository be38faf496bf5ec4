"""Writes what the chips get. docs/chips/spinnaker-files.md describes each file."""

from collections import Counter
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path
from typing import Any

import numpy as np

from axonc.compiler import progress
from axonc.compiler.codegen.c_printer import neuron_function
from axonc.compiler.codegen.templates import identifier, render
from axonc.compiler.ir.types import Array
from axonc.compiler.transforms.kernel import Kernel
from axonc.targets.common.host_sources import write_currents, write_sources
from axonc.targets.common.json_rows import json_rows
from axonc.targets.common.refusals import does_not_fit
from axonc.targets.spinnaker.emit.pynn import write_script
from axonc.targets.spinnaker.emit.regions import (
    NeuronCores,
    binary_of,
    extension_core,
    neuron_binary,
    recorded_states,
    source_cores,
)
from axonc.targets.spinnaker.emit.rows import Images, synapse_images
from axonc.targets.spinnaker.emit.shared_kernels import convolution_settings, kernel_image
from axonc.targets.spinnaker.format import shared_kernels
from axonc.targets.spinnaker.format.binaries import DELAY_EXTENSION, NEURON_BINARIES
from axonc.targets.spinnaker.format.fabric_files import write_fabric
from axonc.targets.spinnaker.format.layouts import (
    CORES,
    KERNELS,
    PLACEMENTS,
    POPULATIONS,
    RULES,
    SOURCES,
    WORD,
    image_name,
    order_name,
    repeats_name,
)
from axonc.targets.spinnaker.format.neuron_regions import component_arrays, neurons_region
from axonc.targets.spinnaker.format.regions import Place, write_regions
from axonc.targets.spinnaker.format.repeats import write_repeats
from axonc.targets.spinnaker.format.rewiring import delay_of, initial_slots, slots_file
from axonc.targets.spinnaker.hardware import index_bits
from axonc.targets.spinnaker.map.plan import Plan
from axonc.targets.spinnaker.map.programs import CoreProgram


def emit(plan: Plan, folder: Path, *, synapses: bool) -> dict[str, Any]:
    """Returns each population's first core and number of cores, as `placements.json` counts them."""
    network = plan.network
    write_fabric(plan.mapping.machine, plan.mapping.tables, folder)
    binaries = [binary_of(plan, program) for program in plan.programs]
    (folder / PLACEMENTS).write_text(json_rows(_placements(plan, binaries)) + "\n", encoding="utf-8")
    (folder / SOURCES).mkdir()
    write_sources([p for p in plan.model.populations if p.model.is_source], network.dt, folder / SOURCES)
    write_currents(plan.model.currents, folder / SOURCES)
    for name, order in plan.orders.items():
        np.save(folder / order_name(plan.number[name]), order.astype("<i4"))
    kernels = _write_kernels(plan, folder)
    populations = json_rows(_settings(plan, number, kernels) for number in range(len(plan.programs)))
    text = f'{{"chip": "{plan.profile.name}", "slowdown": {plan.slowdown}, "populations": {populations}}}\n'
    (folder / POPULATIONS).write_text(text, encoding="utf-8")
    if network.plastic:
        _write_rules(plan, folder, synapses)
    if synapses:
        _write_cores(plan, binaries, folder / CORES)
        write_script(plan, folder)
    first = plan.cut.first_core.tolist()
    return {name: [first[at], first[at + 1] - first[at]] for at, name in enumerate(network.by_name)}


def _placements(plan: Plan, binaries: list[str | None]) -> list[dict[str, Any]]:
    mapping = plan.mapping
    cut = plan.cut
    groups = plan.groups
    names = list(plan.network.by_name)
    places = np.column_stack([mapping.x, mapping.y, mapping.p, mapping.key, mapping.mask]).tolist()
    cores: list[dict[str, Any]] = [dict(zip(("x", "y", "p", "key", "mask"), at, strict=True)) for at in places]
    slices = np.column_stack([cut.population, cut.start, cut.stop]).tolist()
    for core, (number, start, stop) in enumerate(slices):
        cores[core]["binary"] = binaries[number]
        if binaries[number] and plan.programs[number].is_split:
            cores[core]["neuron_binary"] = neuron_binary(plan.programs[number])
        cores[core]["queue"] = int(plan.queue[core])
        cores[core]["neurons"] = [{"population": names[number], "start": start, "stop": stop}]
    # An extension names, by its key, the core whose spikes it delays.
    binary = None if plan.profile.has_fpu else DELAY_EXTENSION
    for core, origin, group in _extensions(plan):
        stages = {"stages": int(groups.stages[group]), "stage_steps": int(groups.stage_steps[group])}
        cores[core] |= {"binary": binary, "neurons": [], "delays": {"key": cores[origin]["key"], **stages}}
    return cores


def _extensions(plan: Plan) -> Iterator[tuple[int, int, int]]:
    """Each core of a delay extension, the core whose spikes it delays, and its group."""
    groups = plan.groups
    for group in range(len(plan.programs), len(groups.population)):
        origin = int(plan.cut.first_core[groups.population[group]] + groups.first_slice[group])
        for offset, core in enumerate(range(*groups.first_core[group : group + 2])):
            yield core, origin + offset, group


def _write_rules(plan: Plan, folder: Path, synapses: bool) -> None:
    tables: dict[tuple[int, ...], int] = {}
    rules: list[dict[str, Any]] = []
    for program in plan.programs:
        for name, rule in program.rules.items():
            projection = plan.network.plastic[name]
            ends: dict[str, Any] = {
                "source": projection.pre.population,
                "target": program.population.name,
                "port": projection.port,
            }
            if rule.is_modulated:
                ends["modulator"] = projection.event_populations[2]
            if rule.rewires:
                ends["delay"] = delay_of(projection)
                np.save(slots_file(folder, len(rules)), initial_slots(projection)[0])
            elif rule.words["stage_steps"] and not projection.delay.is_const and synapses:
                write_repeats(plan.model.plastic[name], folder / repeats_name(len(rules)))
            own = {trace: tables.setdefault(table, len(tables)) for trace, table in rule.tables.items()}
            rules.append({"name": name, **ends, "words": rule.words, "tables": own})
    (folder / RULES).write_text(f'{{"rules": {json_rows(rules)}, "tables": {json_rows(tables)}}}\n', encoding="utf-8")


def _write_kernels(plan: Plan, folder: Path) -> dict[Kernel, str]:
    """Returns each kernel's function, which is also its file's name."""
    names: dict[Kernel, str] = {}
    for program in plan.programs:
        kernel = program.kernel
        if kernel and kernel not in names:
            name = f"neuron{len(names)}_{identifier(kernel.name)}"
            names[kernel] = name
            function = neuron_function(name, kernel)
            text = render(__package__, "kernel.c.j2", model=program.population.model, function=function)
            (folder / KERNELS).mkdir(exist_ok=True)
            (folder / KERNELS / f"{name}.c").write_text(text, encoding="utf-8")
    return names


def _settings(plan: Plan, number: int, kernels: Mapping[Kernel, str]) -> dict[str, Any]:
    program = plan.programs[number]
    size = int(plan.cut.neurons_per_core[number])
    population = program.population
    settings: dict[str, Any] = {"name": population.name, "shape": population.shape, "neurons_per_core": size}
    settings["neuron_cycles"] = program.cycles
    if population.name in plan.orders:
        settings["order"] = order_name(number)
    if population.model.is_source:
        return settings
    settings |= {
        "ports": list(population.model.ports),
        "receptors": program.receptors,
        "is_split": program.is_split,
        "neuron_bytes": program.neuron_bytes,
        "ring_slots": int(plan.cut.slots[number]),
        "neuron_bits": int(index_bits(size)),
        "receptor_bits": program.receptor_bits,
        "input_lag": program.input_lag,
        "shared": _record(program.shared).descr,
        "own": _record(program.own).descr,
    }
    if plan.shared[number]:
        settings["convolutions"] = convolution_settings(plan, number)
    if program.standard:
        components = NEURON_BINARIES[program.standard.name].components
        return settings | {
            "standard": program.standard.name,
            "shifts": program.standard.shifts,
            "components": components,
        }
    assert program.kernel is not None
    kernel = program.kernel
    return settings | {"kernel": kernels[kernel], "constants": list(kernel.constants), "states": list(kernel.states)}


def _record(values: Mapping[str, Array]) -> np.dtype[np.void]:
    return np.dtype([(name, value.dtype.newbyteorder("<")) for name, value in values.items()])


def _records(values: Mapping[str, Array], count: int) -> Array:
    records = np.zeros(count, _record(values))
    for name, value in values.items():
        records[name] = value
    return records


def _place(plan: Plan, core: int) -> Place:
    mapping = plan.mapping
    return int(mapping.x[core]), int(mapping.y[core]), int(mapping.p[core])


def _write_cores(plan: Plan, binaries: list[str | None], folder: Path) -> None:
    folder.mkdir()
    cut = plan.cut
    recorded = recorded_states(plan)
    sdram: Counter[tuple[int, int]] = Counter()  # the bytes used so far, by chip
    with progress.task("writing synaptic rows", len(cut.start)) as advance:
        for number, (program, binary) in enumerate(zip(plan.programs, binaries, strict=True)):
            if program.population.model.is_source:
                if binary:
                    for core, data in source_cores(plan, number, binary).items():
                        write_regions(folder, _place(plan, core), data)
                advance(cut.first_core[number + 1] - cut.first_core[number])
                continue
            neurons_of = _neuron_images(program)
            loadable = NeuronCores(plan, number, binary, recorded[program.population.name]) if binary else None
            for images in synapse_images(plan, number):
                place = _place(plan, images.core)
                neurons = neurons_of(slice(cut.start[images.core], cut.stop[images.core]))
                chip = place[:2]
                sdram[chip] += images.rows.nbytes + len(images.table) + len(neurons)
                kernels = kernel_image(plan, images.core)
                free_bytes = _check_room(plan, program, images, len(kernels), sdram[chip])
                if kernels:
                    (folder / image_name(place, shared_kernels.PART)).write_bytes(kernels)
                if loadable:
                    write_regions(folder, place, loadable.regions(np.frombuffer(neurons, WORD), images, free_bytes))
                else:
                    for part, content in (("neurons", neurons), ("table", images.table), ("rows", images.rows.data)):
                        (folder / image_name(place, part)).write_bytes(content)
                advance(1)
    if not plan.profile.has_fpu:
        for core, origin, group in _extensions(plan):
            write_regions(folder, _place(plan, core), extension_core(plan, core, origin, group))


def _neuron_images(program: CoreProgram) -> Callable[[slice], bytes]:
    """Gives the file of a slice of the population's neurons."""
    size = program.population.size
    if program.standard:
        components = component_arrays(NEURON_BINARIES[program.standard.name], program.own, size)
        return lambda neurons: neurons_region([array[neurons] for array in components]).words.tobytes()
    shared = _records(program.shared, 1).tobytes()
    own = _records(program.own, size)
    return lambda neurons: shared + own[neurons].tobytes()


def _check_room(plan: Plan, program: CoreProgram, images: Images, kernel_bytes: int, chip_bytes: int) -> int:
    """Returns the bytes of the core's memory that are left.

    Cores are sized before any random synapse is drawn, so a freak draw can still overfill one.
    """
    profile = plan.profile
    mapping = plan.mapping
    core = images.core
    number = plan.cut.population[core]
    rings = profile.ring_bytes(plan.cut.neurons_per_core[number], program.receptor_bits, plan.cut.slots[number])
    tables, history = program.learning_bytes
    neuron_bytes = _record(program.shared).itemsize + tables
    neuron_bytes += (program.neuron_bytes + history) * int(plan.cut.stop[core] - plan.cut.start[core])
    local = neuron_bytes + int(rings + profile.queue_bytes(plan.queue[core])) + len(images.table)
    if profile.rows_are_local:
        local += images.rows.nbytes + kernel_bytes
    sdram = int(mapping.machine.sdram[mapping.x[core], mapping.y[core]])
    for need, limit, what in ((local, profile.local_bytes, "a core's memory"), (chip_bytes, sdram, "a chip's SDRAM")):
        if need > limit:
            raise does_not_fit(
                program.population,
                profile.name,
                f"the synapses as drawn need {need:,} bytes of {what}, which has {limit:,}",
                help=f"try -O neurons_per_core={max(1, plan.cut.neurons_per_core[number] // 2)}",
            )
    return profile.local_bytes - local
