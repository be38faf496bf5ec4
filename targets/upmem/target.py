"""The `upmem` target: one class for spiking networks, and one for models with layers."""

from collections.abc import Collection, Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

from axonc.compiler.ir.network import Network
from axonc.compiler.lowered import Calibration, Lowered
from axonc.targets.common.engine_only import Couplings
from axonc.targets.common.options import configure, load_profile
from axonc.targets.common.target import Emulator, Footprint, Setup, Target
from axonc.targets.upmem.emit.columns import emit_columns
from axonc.targets.upmem.emit.project import emit
from axonc.targets.upmem.emulate.columns import ColumnEmulator
from axonc.targets.upmem.emulate.emulator import UpmemEmulator
from axonc.targets.upmem.hardware import PROFILES, Profile
from axonc.targets.upmem.lower.network import lower
from axonc.targets.upmem.map.columns import MappedColumns, map_columns
from axonc.targets.upmem.map.inlets import with_inlets
from axonc.targets.upmem.map.network import map_network
from axonc.targets.upmem.map.plan import Plan
from axonc.targets.upmem.options import Options


class Upmem(Target[Plan]):
    loads_without_synapses = True
    core_word = "DPUs"
    takes_large_counts = True
    sends_currents_as = "values"
    learns = True
    has_objectives = True
    couplings = Couplings(maximum="lowered", target_states="lowered", dendritic="lowered")
    format_version = 2

    def __init__(self, name: str, options: Mapping[str, object], machine: Path | None) -> None:
        self._options = configure(Options(), options)
        self._profile = load_profile(PROFILES[self._options.chip], machine)

    def for_columns(self) -> Target[Any]:
        return UpmemColumns(self._options, self._profile)

    def lower(self, network: Network, calibrate: Calibration) -> Lowered:
        return lower(network, calibrate(), self._options, self._profile)

    def map(self, lowered: Lowered) -> tuple[Plan, Footprint]:
        plan, footprint = map_network(lowered, self._options, self._profile)
        return plan, _loadable(footprint)

    def map_to_resume(self, lowered: Lowered, due: Collection[tuple[str, str]]) -> Plan:
        network = lowered.network
        options = self._options
        if network.plastic:
            # The host can restore only the spikes that wait in it. A rule's may also reach any static synapse.
            options = replace(options, exchange=1)
            due = [(p.name, channel.value) for p in network.populations for channel in p.model.channels]
        plan, _ = map_network(replace(lowered, network=with_inlets(network, due)), options, self._profile)
        return plan

    def emit(self, plan: Plan, folder: Path, *, synapses: bool) -> Any:
        return emit(plan, folder, synapses)

    @staticmethod
    def stored_setup(folder: Path, io_map: Any, options: Mapping[str, str]) -> Setup:
        return Setup(options, io_map["profile"])

    @staticmethod
    def load(folder: Path, io_map: Any) -> Emulator:
        if "columns" in io_map:
            return ColumnEmulator(folder, io_map)
        return UpmemEmulator(folder, io_map)


class UpmemColumns(Target[MappedColumns]):
    """Layers learn in integers already, so they need no lowering. Each DPU draws its own wiring."""

    def __init__(self, options: Options, profile: Profile) -> None:
        self._options = options
        self._profile = profile

    def lower(self, network: Network, calibrate: Calibration) -> Lowered:
        return Lowered(network)

    def map(self, lowered: Lowered) -> tuple[MappedColumns, Footprint]:
        mapped, footprint = map_columns(lowered.network, self._options, self._profile)
        return mapped, _loadable(footprint)

    def emit(self, mapped: MappedColumns, folder: Path, *, synapses: bool) -> Any:
        return emit_columns(mapped, folder, self._options, self._profile)

    @staticmethod
    def load(folder: Path, io_map: Any) -> Emulator:
        return ColumnEmulator(folder, io_map)


def _loadable(footprint: Footprint) -> Footprint:
    """Every build is a whole project for the vendor's SDK."""
    return replace(footprint, why_not_loadable=None)


TARGET = Upmem
