"""Reads a build's data files back, to find where neurons are and to show what a DPU holds."""

import re
from collections.abc import Iterator
from functools import cached_property
from itertools import chain
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from axonc.compiler.diagnostics import BuildFault
from axonc.compiler.ir.rule import Scope
from axonc.compiler.ir.types import Array, Type
from axonc.targets.upmem.format import layout
from axonc.targets.upmem.format.layout import width


class StoredBlock(NamedTuple):
    """A block as found in an image."""

    dpu: int
    tile: int
    tasklet: int
    offset: int  # in the image
    header: dict[str, int]  # the fields of `layout.BLOCK`

    @property
    def neurons(self) -> range:
        """Their numbers in the whole network."""
        return range(self.header["first"], self.header["first"] + self.header["count"])

    @property
    def is_drive(self) -> bool:
        return self.header["delay"] > 0

    @property
    def data_offset(self) -> int:
        """Where its values begin in the image."""
        return self.offset + layout.BLOCK.itemsize


class StoredValue(NamedTuple):
    """A state or a constant of a block."""

    name: str
    type: Type
    offset: int  # from the block's `data_offset`
    per_neuron: bool  # whether it is an array, or one value for the whole block


class PlasticBlock(NamedTuple):
    """The plastic synapses of one projection onto one block."""

    projection: str
    block: StoredBlock  # their targets
    header: Array  # a `layout.PLASTIC_BLOCK`
    rule: dict[str, Any]  # the manifest's entry, with the layout of each scope's record
    data: Array  # the bytes of all the DPU's plastic blocks

    def records(self, scope: Scope, begin: int, end: int) -> Array:
        """The records between two offsets, with their links and variables as named fields."""
        links = np.dtype(list(layout.PLASTIC_LINKS[scope]))
        fields: Any = dict(links.fields or {})
        for name, (offset, type) in self.rule[scope]["fields"].items():
            fields[name] = (f"<i{width(Type(type))}", offset)
        record: Any = {
            "names": list(fields),
            "formats": [format for format, _ in fields.values()],
            "offsets": [offset for _, offset in fields.values()],
            "itemsize": self.rule[scope]["bytes"],
        }
        return np.frombuffer(self.data[begin:end], np.dtype(record))

    @property
    def axons(self) -> Array:
        return self.records("pre", int(self.header["axons"]), int(self.header["synapses"]))

    @property
    def taps(self) -> Array:
        return np.frombuffer(self.data, layout.TAP, int(self.header["tap_count"]), int(self.header["taps"]))

    @property
    def reward_taps(self) -> Array:
        header = self.header
        return np.frombuffer(self.data, layout.TAP, int(header["reward_tap_count"]), int(header["reward_taps"]))


class BuildFiles:
    """The data files, with the manifest's map of them."""

    def __init__(self, folder: Path, io_map: Any, tasklets: int) -> None:
        self.folder = folder
        self.dpus = int(io_map["dpus"])
        self.window = int(io_map["window"])  # the most steps of one launch
        self._tasklets = tasklets
        in_order = sorted(io_map["populations"].items(), key=lambda item: item[1]["first"])
        self.populations: dict[str, dict[str, Any]] = dict(in_order)
        self.models: list[dict[str, Any]] = io_map["models"]
        self.plastic: dict[str, dict[str, int]] = io_map["plastic"]
        self.rules: list[dict[str, Any]] = io_map["rules"]
        self.firsts = np.array([population["first"] for population in self.populations.values()])

    def image(self, dpu: int) -> bytes:
        return (self.folder / "data" / f"dpu{dpu}.image").read_bytes()

    def _mapped(self, name: str) -> Array:
        """The bytes of a data file. They are empty in a build without synapse images."""
        path = self.folder / "data" / name
        if not path.exists():
            return np.zeros(0, np.uint8)
        return np.memmap(path, np.uint8, "r")

    def tables(self, dpu: int) -> Array:
        return self._mapped(f"dpu{dpu}.tables")

    @cached_property
    def routes(self) -> Array:
        return np.fromfile(self.folder / "data" / "routes.bin", layout.ROUTE)

    @cached_property
    def synapse(self) -> np.dtype[Any]:
        """The record of a static synapse."""
        is_narrow = self.setting("SYNAPSE_BYTES") == layout.NARROW_SYNAPSE.itemsize
        return layout.NARROW_SYNAPSE if is_narrow else layout.WIDE_SYNAPSE

    def origins(self, tap: Array, axons: Array) -> tuple[Array, Array]:
        """The source neuron of some axons of a tap, and the steps that its spikes wait."""
        if tap["delay"]:
            return axons, np.full(len(axons), int(tap["delay"]))
        in_order = np.sort(self.routes, order="axon")
        routes = in_order[np.searchsorted(in_order["axon"], axons, "right") - 1]
        return axons - routes["axon"] + routes["first"], routes["delay"].astype(np.int64)

    def routed_axons(self, neurons: Array, waits: Array) -> Array:
        """The axons on which the host sends the spikes of these neurons, after these waits."""
        axons = np.zeros(len(neurons), np.int64)
        for first, count, delay, axon in self.routes.tolist():
            on_route = (waits == delay) & (neurons >= first) & (neurons < first + count)
            axons[on_route] = neurons[on_route] - first + axon
        return axons

    def tiles(self, dpu: int) -> Iterator[Array]:
        """Each tile's work records."""
        image = self.image(dpu)
        for start in range(0, len(image), self._tasklets * layout.WORK.itemsize):
            work = np.frombuffer(image, layout.WORK, self._tasklets, start)
            yield work
            if work["last"][0]:
                return

    def blocks_of(self, dpu: int) -> Iterator[StoredBlock]:
        """Follows each tasklet's chain of blocks."""
        image = self.image(dpu)
        for tile, work in enumerate(self.tiles(dpu)):
            for tasklet, (offset, size) in enumerate(work[["block", "block_bytes"]].tolist()):
                while size:
                    fields = np.frombuffer(image, layout.BLOCK, 1, offset).item()
                    header = dict(zip(layout.BLOCK.names or (), fields, strict=True))
                    yield StoredBlock(dpu, tile, tasklet, offset, header)
                    offset += size
                    size = header["next_bytes"]

    @cached_property
    def blocks_by_dpu(self) -> list[list[StoredBlock]]:
        return [list(self.blocks_of(dpu)) for dpu in range(self.dpus)]

    @property
    def blocks(self) -> Iterator[StoredBlock]:
        return chain.from_iterable(self.blocks_by_dpu)

    def block_with(self, neuron: int) -> StoredBlock | None:
        """None for a neuron whose spikes the host injects."""
        return next((block for block in self.blocks if neuron in block.neurons), None)

    def name_of(self, neuron: int) -> tuple[str, int]:
        """The population of a neuron of the network, and its number there."""
        number = int(self.firsts.searchsorted(neuron, "right")) - 1
        return list(self.populations)[number], neuron - int(self.firsts[number])

    def values(self, block: StoredBlock) -> Iterator[StoredValue]:
        model = self.models[block.header["model"]]
        offset = 0
        for part in ("states", "own", "shared"):
            per_neuron = part != "shared"
            length = layout.even(block.header["count"]) if per_neuron else 1
            for name, type_name in model[part]:
                type = Type(type_name)
                yield StoredValue(name, type, offset, per_neuron)
                offset += width(type) * length

    def plastic_blocks(self, dpu: int) -> Iterator[PlasticBlock]:
        data = self._mapped(f"dpu{dpu}.sheets")
        names = {entry["number"]: name for name, entry in self.plastic.items()}
        for block in self.blocks_by_dpu[dpu]:
            offset = 0 if block.is_drive else block.header["line"]
            while offset:
                header = np.frombuffer(data, layout.PLASTIC_BLOCK, 1, offset)[0]
                yield PlasticBlock(names[int(header["projection"])], block, header, self.rules[header["rule"]], data)
                offset = int(header["next"])

    def setting(self, name: str) -> int:
        """The value of a macro in `layout.h`."""
        text = (self.folder / "layout.h").read_text("utf-8")
        found = re.search(rf"^#define {name} (\d+)", text, re.MULTILINE)
        if not found:
            raise BuildFault(f"layout.h does not define {name} as a number")
        return int(found[1])

    def taps(self, dpu: int) -> Iterator[tuple[int, Array]]:
        """Each tap of the static synapses, after the number of its tile."""
        tables = self.tables(dpu)
        for tile, work in enumerate(self.tiles(dpu)):
            for tap in np.frombuffer(tables, layout.TAP, int(work["tap_count"][0]), int(work["taps"][0])):
                yield tile, tap
