"""What `inspect` shows, decoded from the emitted files."""

import re
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from axonc.compiler.ir.types import Array
from axonc.targets.common.target import Listing
from axonc.targets.upmem.emulate.files import BuildFiles, StoredBlock
from axonc.targets.upmem.emulate.flight import reached_by, rows_of
from axonc.targets.upmem.format import layout
from axonc.targets.upmem.format.layout import width


def locate(files: BuildFiles, population: str, neuron: int) -> str:
    block = files.block_with(files.populations[population]["first"] + neuron)
    if block is None:
        return "the host"
    return f"DPU {block.dpu}, tile {block.tile}, tasklet {block.tasklet}"


def _label(files: BuildFiles, first: int, count: int = 1) -> str:
    """Neurons of the network, as a model would name them."""
    name, start = files.name_of(first)
    return f"{name}[{start}]" if count == 1 else f"{name}[{start}:{start + count}]"


def _block_label(files: BuildFiles, block: StoredBlock) -> str:
    return _label(files, block.neurons.start, len(block.neurons))


def describe_dpu(files: BuildFiles, dpu: int) -> list[Listing]:
    blocks = list(files.blocks_of(dpu))
    listings = [_block_listing(files, dpu, blocks), _tap_listing(files, dpu)]
    listings += _learning_listings(files, dpu)
    for model in sorted({block.header["model"] for block in blocks}):
        listings.append(_model_listing(files, model))
    return listings


def _block_listing(files: BuildFiles, dpu: int, blocks: list[StoredBlock]) -> Listing:
    rows = []
    for block in blocks:
        header = block.header
        neurons = _block_label(files, block)
        model = files.models[header["model"]]["name"]
        drive = f"weight {header['weight']}, delay {header['delay']}" if block.is_drive else ""
        rows.append((block.tile, block.tasklet, neurons, model, block.offset, header["bytes"], header["cell"], drive))
    columns = ("tile", "tasklet", "neurons", "model", "offset", "bytes", "cell", "drive")
    return Listing(f"DPU {dpu}: blocks", columns, rows)


def _tap_listing(files: BuildFiles, dpu: int) -> Listing:
    tables = files.tables(dpu)
    rows: list[tuple[object, ...]] = []
    for tile, tap in files.taps(dpu):
        first, axons, index_at, delay, _ = tap.item()
        source = f"this DPU, delay {delay}" if delay else "the inbox"
        if tap["share_bits"] == layout.OF_KERNEL:
            rows.append((tile, source, first, axons, "shared", "a kernel"))
            continue
        index = np.frombuffer(tables, "<u4", axons + 1, index_at)
        filled_rows = int(np.count_nonzero(np.diff(index)))
        synapses = int(index[-1] - index[0]) // files.setting("SYNAPSE_BYTES")
        rows.append((tile, source, first, axons, filled_rows, synapses))
    return Listing(f"DPU {dpu}: taps", ("tile", "events from", "first axon", "axons", "rows", "synapses"), rows)


def _learning_listings(files: BuildFiles, dpu: int) -> list[Listing]:
    rows = []
    for plastic in files.plastic_blocks(dpu):
        axons = plastic.axons
        synapse_bytes = int(axons["$end"][-1] - axons["$begin"][0])
        synapses = synapse_bytes // plastic.rule["synapse"]["bytes"]
        targets = _block_label(files, plastic.block)
        rows.append((plastic.projection, plastic.rule["name"], targets, len(axons), synapses))
    if not rows:
        return []
    code = (files.folder / "dpu" / "rules.h").read_text("utf-8")
    return [
        Listing(f"DPU {dpu}: sheets", ("projection", "rule", "targets", "axons", "synapses"), rows),
        Listing("dpu/rules.h", text=code, language="c"),
    ]


def _model_listing(files: BuildFiles, model: int) -> Listing:
    """The part of `models.h` from the model's heading to the next."""
    code = (files.folder / "dpu" / "models.h").read_text("utf-8")
    sections = re.split(r"^(?=/\* Model \d+:|/\* Dispatch)", code, flags=re.MULTILINE)
    text = "".join(section for section in sections if section.startswith(f"/* Model {model}:"))
    return Listing(f"dpu/models.h: {files.models[model]['name']}", text=text.strip(), language="c")


def describe_neuron(files: BuildFiles, population: str, index: int) -> list[Listing]:
    neuron = files.populations[population]["first"] + index
    block = files.block_with(neuron)
    title = f"{population}[{index}]"
    listings = []
    if block:
        heading = f"{title} on {locate(files, population, index)}"
        listings.append(Listing(heading, ("value", "type", "at the start"), _initial_values(files, block, neuron)))
    columns = ("through", "DPU", "target", "channel, or plastic projection", "weight", "delay")
    listings.append(Listing(f"{title}: synapses", columns, _SpikePaths(files, neuron, block).rows()))
    return listings


def _initial_values(files: BuildFiles, block: StoredBlock, neuron: int) -> list[tuple[str, str, object]]:
    image = files.image(block.dpu)
    rows = []
    for value in files.values(block):
        size = width(value.type)
        offset = block.data_offset + value.offset
        if value.per_neuron:
            offset += size * (neuron - block.neurons.start)
        stored = np.frombuffer(image, f"<i{size}", 1, offset)
        rows.append((value.name, value.type.value, stored.astype(value.type.dtype).item()))
    return rows


class _Arrival(NamedTuple):
    """One way in which a neuron's spike reaches a tap."""

    way: str  # where it waits
    wait: int  # for how many steps
    axons: Array  # the one on which it arrives


class _SpikePaths:
    """Follows the spikes of one neuron through the routes and taps to their synapses."""

    def __init__(self, files: BuildFiles, neuron: int, home: StoredBlock | None) -> None:
        self._files = files
        self._neuron = neuron
        self._home = home
        self._tile_cells = files.setting("CELLS")
        self._routed: list[tuple[int, int]] = []  # each axon on which the host sends its spikes, and the wait
        for first, count, wait, first_axon in files.routes.tolist():
            if first <= neuron < first + count:
                self._routed.append((first_axon + neuron - first, wait))

    def rows(self) -> list[tuple[object, ...]]:
        rows: list[tuple[object, ...]] = []
        home = self._home
        if home and home.is_drive:
            cell = home.header["cell"] + self._neuron - home.neurons.start
            target, channel = self._target(home.dpu, home.tile, cell)
            rows.append(("its delay line", home.dpu, target, channel, home.header["weight"], home.header["delay"]))
        for dpu in range(self._files.dpus):
            rows += self._static_rows(dpu)
            rows += self._plastic_rows(dpu)
        return rows

    def _arrivals(self, dpu: int, tap: Array) -> Iterator[_Arrival]:
        first, count, _, local_delay, _ = tap.item()
        if local_delay:
            way = "its own DPU"
            is_home = self._home is not None and self._home.dpu == dpu
            axons = [(self._neuron, local_delay)] if is_home else []
        else:
            way = "the host"
            axons = self._routed
        for axon, wait in axons:
            if first <= axon < first + count:
                yield _Arrival(way, wait, np.array([axon]))

    def _static_rows(self, dpu: int) -> Iterator[tuple[object, ...]]:
        for tile, tap in self._files.taps(dpu):
            for arrival in self._arrivals(dpu, tap):
                _, cells, weights = reached_by(self._files, dpu, tap, arrival.axons)
                for ring_cell, weight in zip(cells.tolist(), weights.tolist(), strict=True):
                    ring_slot, cell = divmod(ring_cell & layout.CELL_MASK, self._tile_cells)
                    target, channel = self._target(dpu, tile, cell)
                    yield arrival.way, dpu, target, channel, weight, arrival.wait + ring_slot

    def _plastic_rows(self, dpu: int) -> Iterator[tuple[object, ...]]:
        for plastic in self._files.plastic_blocks(dpu):
            arrivals = [(tap, arrival) for tap in plastic.taps for arrival in self._arrivals(dpu, tap)]
            for tap, arrival in arrivals:
                (first_byte,), (stop_byte,) = rows_of(plastic.data, tap, arrival.axons)
                axons = plastic.records("pre", first_byte, stop_byte)
                for begin, end in axons[["$begin", "$end"]].tolist():
                    synapses = plastic.records("synapse", begin, end)
                    for place, weight in synapses[["$neuron", "weight"]].tolist():
                        target = _label(self._files, plastic.block.neurons[place])
                        yield arrival.way, dpu, target, plastic.projection, weight, arrival.wait

    def _target(self, dpu: int, tile: int, cell: int) -> tuple[str, int]:
        """The neuron and the channel of an input cell. It belongs to the last block whose cells begin no later."""
        for block in reversed(self._files.blocks_by_dpu[dpu]):
            if block.tile == tile and not block.is_drive and block.header["cell"] <= cell:
                break
        channel, place = divmod(cell - block.header["cell"], len(block.neurons))
        return _label(self._files, block.neurons[place]), channel
