"""Fills every table of every core, and the host's tables, from the mapper's decisions."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from axonc.compiler.arrays import batched, ranges, starts
from axonc.compiler.ir.convolution import Convolution
from axonc.compiler.ir.network import Network
from axonc.compiler.ir.types import Array
from axonc.targets.common.synapses import geometry_to_json
from axonc.targets.loihi.emit.learning import plastic_connections
from axonc.targets.loihi.emit.neurons import neuron_tables
from axonc.targets.loihi.emit.rows import Rows, offsets_in_core
from axonc.targets.loihi.emit.synapses import synapse_tables
from axonc.targets.loihi.format.image import Image, layouts, setting_names
from axonc.targets.loihi.format.tables import HOST_AXON_COLUMNS, HOST_NEURON_COLUMNS, OUTPUT_AXON, REMOTE, Atom
from axonc.targets.loihi.hardware import Hardware, delay_bits
from axonc.targets.loihi.map.cores import NeuronSettings
from axonc.targets.loihi.map.mapper import MappedNetwork
from axonc.targets.loihi.map.programmed_neurons import ProgrammedNeurons
from axonc.targets.loihi.map.search import Partition

LARGE_CONVOLUTION = 1 << 20  # synapses; the emulator lists a smaller one as quickly as it folds it
_BATCH = 1 << 16  # messages; few enough for their temporaries to stay in the cache


def build_image(mapped: MappedNetwork) -> Image:
    partition = mapped.partition
    circuit = partition.problem.circuit
    hardware = partition.problem.hardware
    site = mapped.placement.site

    tables = synapse_tables(partition)
    tables["output_axons"], entry_counts = _output_axons(mapped)
    core_of_compartment = np.repeat(partition.core_at, circuit.width[partition.order])
    outputs = _output_fields(mapped, entry_counts)
    settings, own_tables = neuron_tables(mapped.neurons, partition.order, core_of_compartment, outputs)
    tables |= own_tables
    longest_delays = np.concatenate([part.longest_delay() for part in partition.parts])
    settings["delay_bits"] = np.array([delay_bits(delay) for delay in longest_delays.tolist()])

    addresses = np.column_stack(np.divmod(site, hardware.cores_per_chip))
    return Image(
        hardware=hardware,
        columns=mapped.placement.columns,
        site=site,
        settings={name: settings[name] for name in setting_names(hardware)},
        tables={name: tables[name].words for name in layouts(hardware)},
        rows={name: _padded(tables[name].counts, partition.cores) for name in layouts(hardware)},
        dt=circuit.network.dt,
        sources=circuit.sources,
        host_axons=_host_axons(mapped, addresses),
        host_neurons=_host_neurons(partition, addresses),
        connections=plastic_connections(circuit.network),
    )


def _padded(counts: Array, cores: int) -> Array:
    return np.pad(counts, (0, cores - len(counts)))


def host_only_image(network: Network, hardware: Hardware) -> Image:
    """The image of a network that has nothing but sources."""
    no_cores = np.zeros(0, np.int64)
    return Image(
        hardware=hardware,
        columns=1,
        site=no_cores,
        settings=dict.fromkeys(setting_names(hardware), no_cores),
        tables={name: np.zeros(0, layout.dtype) for name, layout in layouts(hardware).items()},
        rows=dict.fromkeys(layouts(hardware), no_cores),
        dt=network.dt,
        sources=list(network.populations),
        host_axons=np.zeros((0, len(HOST_AXON_COLUMNS)), np.int32),
        host_neurons=np.zeros((0, len(HOST_NEURON_COLUMNS)), np.int32),
        connections=[],
    )


def io_map(neurons: NeuronSettings) -> list[dict[str, Any]]:
    """The populations, in the order of the host's table of neurons."""
    entries = []
    for number, population in enumerate(neurons.circuit.populations):
        entry = {"name": population.name, "shape": population.shape, "compartments": len(population.model.ports)}
        if isinstance(neurons, ProgrammedNeurons):
            entry["states"] = neurons.assembled[number].states
            entry["limits"] = neurons.assembled[number].limits
        convolutions = list(_large_convolutions(neurons.circuit.network, population.name))
        if convolutions:
            entry["convolutions"] = convolutions
        entries.append(entry)
    return entries


def _large_convolutions(network: Network, target: str) -> Iterator[dict[str, Any]]:
    """The geometries into which the emulator can try to fold the synapses that it finds."""
    for projection in network.incoming[target]:
        geometry = projection.connector
        if not isinstance(geometry, Convolution) or geometry.expected_count < LARGE_CONVOLUTION:
            continue
        source = projection.pre.population
        are_whole = (geometry.n_pre, geometry.n_post) == (network[source].size, network[target].size)
        if are_whole and projection.delay.is_const and not projection.plasticity:
            delay = int(projection.delay.value)
            yield {"source": source, "port": projection.port, "delay": delay, "geometry": geometry_to_json(geometry)}


def _host_neurons(partition: Partition, addresses: Array) -> Array:
    """The chip, core and soma of each neuron of the model. Relays and copies are left out."""
    circuit = partition.problem.circuit
    width = circuit.width[partition.order]
    soma = offsets_in_core(width, partition.core_at) + width - 1
    model_neurons = sum(population.size for population in circuit.populations)
    positions = np.argsort(partition.order)[:model_neurons]
    return np.column_stack([addresses[partition.core_at[positions]], soma[positions]]).astype(np.int16)


def _host_axons(mapped: MappedNetwork, addresses: Array) -> Array:
    """A row for each message that a spike of one of the host's lines makes."""
    problem = mapped.partition.problem
    destinations = mapped.messages.destinations
    key = problem.senders.key[: problem.senders.lines]
    atom = problem.senders.atom[key]
    leader = key - atom
    first = mapped.messages.first[leader]
    stop = mapped.messages.first[leader + 1]
    rows = ranges(first, stop)
    line = np.repeat(np.arange(len(key)), stop - first)
    columns = [
        problem.circuit.host_lines[line],
        addresses[destinations.core[rows]],
        destinations.axon[rows],
        atom[line],
    ]
    return np.column_stack(columns).astype(np.int32)


def _output_axons(mapped: MappedNetwork) -> tuple[Rows, Array]:
    """The output entries, and how many of them each piece has."""
    messages = mapped.messages
    batches = batched(np.arange(len(messages.counts)), messages.counts, _BATCH)
    entries, counts = map(np.concatenate, zip(*(_entries_of(mapped, pieces) for pieces in batches), strict=True))
    return Rows(entries, np.bincount(messages.piece_core, counts).astype(np.int64)), counts


def _entries_of(mapped: MappedNetwork, pieces: Array) -> tuple[Array, Array]:
    """The same for some consecutive pieces."""
    problem = mapped.partition.problem
    messages = mapped.messages
    destinations = messages.destinations
    piece, rows = messages.sent_by(pieces)
    chip = (mapped.placement.site // problem.hardware.cores_per_chip).astype(np.int16)
    core_on_chip = (mapped.placement.site % problem.hardware.cores_per_chip).astype(np.int16)
    sink = destinations.core[rows]
    remote = chip[sink] != chip[messages.piece_core[piece]]
    has_atom = problem.senders.atoms[messages.piece_leader[piece]] > 1
    long = has_atom & destinations.long[rows]

    # A message is up to three entries: its chip if it is remote, a mark if it is long, and always its axon.
    lengths = remote.astype(np.int8) + long + 1
    stop = np.cumsum(lengths)
    entries = np.zeros(lengths.sum(), OUTPUT_AXON.dtype)
    entries[stop - 1] = OUTPUT_AXON.pack(axon=destinations.axon[rows], core=core_on_chip[sink], atom=has_atom & ~long)
    entries[stop[long] - 2] = OUTPUT_AXON.pack(atom=Atom.LONG)
    entries[stop[remote] - lengths[remote]] = REMOTE.pack(remote=1, chip=chip[sink[remote]])
    return entries, np.diff(np.append(0, stop)[starts(messages.counts[pieces])])


def _output_fields(mapped: MappedNetwork, entry_counts: Array) -> dict[str, Array]:
    """The fields by which each compartment finds its output entries. Only somas have any."""
    problem = mapped.partition.problem
    order = mapped.partition.order
    messages = mapped.messages
    width = problem.circuit.width[order]
    somas = np.cumsum(width) - 1
    keys = problem.senders.key[problem.senders.lines + order]
    fields = {name: np.zeros(width.sum(), np.int64) for name in ("first_output", "outputs", "atom")}
    fields["first_output"][somas] = offsets_in_core(entry_counts, messages.piece_core)[messages.piece]
    fields["outputs"][somas] = entry_counts[messages.piece]
    fields["atom"][somas] = problem.senders.atom[keys]
    return fields
