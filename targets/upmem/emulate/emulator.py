"""Runs the emitted C, unchanged, against the stand-ins for the SDK."""

from collections import Counter
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from axonc.compiler.ir.network import Probe
from axonc.runtime.session import Session
from axonc.targets.common.floorplan import Floorplan
from axonc.targets.common.target import Listing
from axonc.targets.upmem.emulate import describe
from axonc.targets.upmem.emulate.files import BuildFiles
from axonc.targets.upmem.emulate.floorplan import floorplan
from axonc.targets.upmem.emulate.host_program import HostProgramEmulator
from axonc.targets.upmem.emulate.session import UpmemSession

_DPU_STEPS_PER_THREAD = 128  # in a launch; with fewer, the threads mostly wait for each other


class UpmemEmulator(HostProgramEmulator):
    def __init__(self, folder: Path, io_map: Any) -> None:
        super().__init__(folder, io_map)
        self._files = BuildFiles(folder, io_map, self.project.tasklets)
        dpus = self._files.dpus
        self.parts = min(dpus, max(1, dpus * self._files.window // _DPU_STEPS_PER_THREAD))

    def start(self, probes: Sequence[Probe], threads: int) -> Session:
        return UpmemSession(self._files, probes, self.serve(threads))

    def floorplan(self) -> Floorplan:
        files = self._files
        holds: list[Counter[str]] = [Counter() for _ in range(files.dpus)]
        for block in files.blocks:
            population, _ = files.name_of(block.neurons.start)
            holds[block.dpu][population] += len(block.neurons)
        return floorplan(self.machine.profile, holds)

    def locate(self, population: str, neuron: int) -> str:
        return describe.locate(self._files, population, neuron)

    def describe_core(self, core: int) -> list[Listing]:
        return describe.describe_dpu(self._files, core)

    def describe_neuron(self, population: str, neuron: int) -> list[Listing]:
        return describe.describe_neuron(self._files, population, neuron)
