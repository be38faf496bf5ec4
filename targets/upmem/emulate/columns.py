"""Drives the emitted host program of a model with layers, and shows what its DPUs hold."""

from collections.abc import Sequence
from enum import IntEnum
from pathlib import Path
from typing import Any

import numpy as np

from axonc.compiler.codegen.columns.state import StateMap
from axonc.compiler.diagnostics import BuildFault
from axonc.compiler.ir import columns as ir
from axonc.compiler.ir.network import Probe
from axonc.compiler.ir.types import Array
from axonc.runtime.engines.columns.kernel import KernelSession
from axonc.runtime.session import Session
from axonc.targets.common.floorplan import Floorplan
from axonc.targets.common.target import Listing
from axonc.targets.upmem.emulate.floorplan import floorplan
from axonc.targets.upmem.emulate.host_program import HostProgramEmulator, HostProgramSession
from axonc.targets.upmem.emulate.sdk.counting import NO_BUDGET
from axonc.targets.upmem.emulate.sdk.native import HostProcess

_BYTE = np.dtype("u1")


class Request(IntEnum):
    """What the host program's `--serve` mode answers."""

    PERFORM = 0  # launch the kernel once for each command
    STATES = 1  # read every DPU's state
    MEMORY = 2  # read part of one DPU's MRAM


class DpuColumns(KernelSession, HostProgramSession):
    def __init__(self, layout: StateMap, probes: Sequence[Probe], process: HostProcess) -> None:
        self.process = process
        self.steps = 0
        self.advances = []
        try:
            super().__init__(layout, probes, range(layout.copies))
        except BaseException:
            self.close()
            raise

    def _ask(self, request: Request, arguments: Sequence[int], shape: tuple[int, ...], *data: Array) -> Array:
        """Returns the answer, as bytes of the given shape."""
        self._send(request, arguments, *data)
        return self.process.receive(_BYTE, int(np.prod(shape))).reshape(shape)

    def _perform(self, commands: Array, stepping: bool) -> Array:
        before = self.process.ledger_length()
        output_bytes = self._watched_end - self._layout.outputs
        shape = (*commands.shape[:2], output_bytes)
        outputs = self._ask(Request.PERFORM, [len(commands), self._watched_end], shape, commands)
        if stepping:
            self.advances.append(slice(before, self.process.ledger_length()))
            self.steps += len(commands)
        return outputs

    def _states(self) -> Array:
        return self._ask(Request.STATES, [], (self._layout.copies, self._layout.size))

    def _memory(self, copy: int, start: int, size: int) -> Array:
        return self._ask(Request.MEMORY, [copy, start, size], (size,))

    def close(self) -> None:
        self.process.close()


class ColumnEmulator(HostProgramEmulator):
    # A launch is one step, whose phases are all unlike, so it is counted whole.
    counting_budget = NO_BUDGET

    def __init__(self, folder: Path, io_map: Any) -> None:
        super().__init__(folder, io_map)
        self._layout = StateMap.from_json(io_map["columns"])
        self.parts = self._layout.copies
        self._tiles: dict[str, int] = io_map["tiles"]  # the cells of a tile, by layer
        self._slots: list[int] = io_map["neighbour_slots"]  # the length of a row, in each table of neighbours
        self._pathways: dict[str, dict[str, Any]] = io_map["pathways"]

    def start(self, probes: Sequence[Probe], threads: int) -> Session:
        sizes = (self.folder / "sizes.h").read_text("utf-8")
        layout = self._layout
        stated = {"COPIES": layout.copies, "VOTES": layout.votes, "OUTPUTS": layout.outputs, "STATE_BYTES": layout.size}
        for name, value in stated.items():
            if f"#define {name} {value}\n" not in sizes:
                raise BuildFault(f"sizes.h and the manifest differ on {name}")
        return DpuColumns(layout, probes, self.serve(threads))

    def floorplan(self) -> Floorplan:
        layers = {name: self._layout.widths[name] for name in self._tiles}
        return floorplan(self.machine.profile, [layers] * self._layout.copies)

    def locate(self, population: str, neuron: int) -> str:
        if population not in self._tiles:
            return "the host"
        dpu, cell = divmod(neuron, self._layout.widths[population])
        tile = cell // self._tiles[population]
        return f"DPU {dpu}, tile {tile}, tasklet {tile % self.project.tasklets}"

    def describe_core(self, core: int) -> list[Listing]:
        layout = self._layout
        layers = []
        for name, tile_cells in self._tiles.items():
            places = ", ".join(f"{state} {offset}" for state, offset in layout.places[name].items())
            layers.append((name, layout.widths[name], tile_cells, places))
        segments = []
        for name, pathway in self._pathways.items():
            method = "index" if pathway["indexed"] else "scan"
            start, count, slots = layout.records[name][:3]
            segments.append((name, pathway["pre"], pathway["post"], method, start, count, slots))

        listings = [
            Listing(f"DPU {core}: layers", ("layer", "cells", "in a tile", "bytes of the state"), layers),
            Listing(f"DPU {core}: segments", ("pathway", "from", "to", "by", "MRAM", "segments", "slots"), segments),
        ]
        neighbours = self._neighbours(core)
        if neighbours:
            listings.append(Listing(f"DPU {core}: votes", ("heard from the DPUs",), neighbours))
        code = (self.folder / "dpu" / "tables.h").read_text("utf-8")
        listings.append(Listing("dpu/tables.h", text=code.strip(), language="c"))
        return listings

    def _neighbours(self, dpu: int) -> list[tuple[str]]:
        """For each table of neighbours, the DPUs whose votes this one hears."""
        entries = np.fromfile(self.folder / "data" / "neighbours.bin", "<i4")
        rows = []
        table_start = 0
        for slots in self._slots:
            start = table_start + dpu * slots
            heard = [str(other) for other in entries[start : start + slots] if other >= 0]  # an empty slot is negative
            rows.append((", ".join(heard) or "none",))
            table_start += self._layout.copies * slots
        return rows

    def describe_neuron(self, population: str, neuron: int) -> list[Listing]:
        width = self._layout.widths[population]
        cell = neuron % width
        incoming = []
        outgoing = []
        for name, pathway in self._pathways.items():
            if pathway["post"] == population:
                records = self._layout.records[name]
                per_cell = records.segments // width
                address = records.start + cell * per_cell * records.record_bytes
                incoming.append((name, pathway["pre"], per_cell, address))
            if pathway["pre"] == population:
                outgoing.append((name, pathway["post"]))
        byte, bit = divmod(cell, 8)
        byte += self._layout.places[population][ir.ACTIVE]
        where = f"{self.locate(population, neuron)}; bit {bit} of byte {byte} of the state"
        return [
            Listing(f"{population}[{neuron}]", text=where),
            Listing("Its segments", ("pathway", "from", "segments", "MRAM"), incoming),
            Listing("The segments that can hear it", ("pathway", "on"), outgoing),
        ]
