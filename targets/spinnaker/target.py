"""The targets `spinnaker` and `spinnaker2`."""

from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from axonc.compiler.diagnostics import DoesNotFit, InputError
from axonc.compiler.ir.network import Network, Population
from axonc.compiler.lowered import Calibration, Lowered
from axonc.compiler.mapping.objective import choose
from axonc.compiler.transforms.bias_currents import Bias
from axonc.compiler.transforms.renumber import renumbered
from axonc.targets.common.engine_only import Couplings
from axonc.targets.common.firmware import HasFirmware
from axonc.targets.common.options import configure, read_json
from axonc.targets.common.target import Emulator, Footprint, Setup, Target
from axonc.targets.spinnaker.emit.cores import emit
from axonc.targets.spinnaker.emit.regions import why_not_loadable
from axonc.targets.spinnaker.format.fabric_files import MACHINE_FILE
from axonc.targets.spinnaker.format.recurrences import standard_input_lag
from axonc.targets.spinnaker.format.s1615 import LARGEST, ONE
from axonc.targets.spinnaker.hardware import PROFILES
from axonc.targets.spinnaker.lower.network import lower
from axonc.targets.spinnaker.map.machine_choice import MachineChoice
from axonc.targets.spinnaker.map.plan import Plan, Planner
from axonc.targets.spinnaker.map.routed import with_any_sources, without_modulators
from axonc.targets.spinnaker.options import Options

MOST_SYNAPSES = 50_000_000_000  # some 170 full microcircuits
_MILLISECONDS = 1e3  # in a second
_MACHINE_OPTIONS = ("machine", "dead_chips", "dead_cores", "dead_links")  # all that a build's machine file records


class Spinnaker(Target[Plan], HasFirmware):
    format_version = 2
    loads_without_synapses = True
    learns = True
    has_objectives = True
    couplings = Couplings(dendritic="lowered")

    def __init__(self, name: str, options: Mapping[str, object], machine: Path | None) -> None:
        self.profile = PROFILES[name]
        given = configure(Options(), options)
        self.options = given
        self.has_current_sources = not self.profile.has_fpu
        if self.profile.has_fpu and given.sets_arithmetic:
            raise InputError(
                f"{name} computes in float32, so rounding, multiplier and state_bits do not apply",
                help="try --target spinnaker",
            )
        faults = (given.dead_chips, given.dead_cores, given.dead_links)
        self.machine = MachineChoice(self.profile.board, given.machine, machine, *faults)

    def lower(self, network: Network, calibrate: Calibration) -> Lowered:
        synapses = sum(projection.connector.expected_count for projection in network.projections)
        if synapses > MOST_SYNAPSES:
            largest = max(network.projections, key=lambda p: p.connector.expected_count)
            raise DoesNotFit(
                "the network is too large to map onto SpiNNaker",
                largest.span,
                notes=[f"it has {synapses:,.0f} synapses; the limit is {MOST_SYNAPSES:,}"],
                help=f"thin '{largest.name}', or shrink the populations",
            )
        return lower(network, calibrate, self.profile, self.options)

    def bias_of(self, lowered: Population) -> Bias | None:
        """sPyNNaker's neurons add their current sources to `i_offset`. A generated kernel has none."""
        if standard_input_lag(lowered.model) is None:
            return None
        capacitance = lowered.values.get("cm", np.array(ONE)) / ONE  # Izhikevich's neuron has none
        return Bias("i_offset", "v", np.asarray(_MILLISECONDS / capacitance), largest=LARGEST)

    def map(self, lowered: Lowered) -> tuple[Plan, Footprint]:
        network = without_modulators(lowered.network)
        routed = replace(lowered, network=with_any_sources(network))
        planner = Planner(routed, self.profile, self.options, self.machine)
        packed = planner.packed()
        chips = self.options.allowed_chips(packed[1].chips)

        def spread_over(cores: int) -> tuple[Plan, Footprint] | None:
            spread = planner.spread(cores)
            return spread if spread and spread[1].chips <= chips else None

        # The same cores may be quicker too, since `cores` keeps to real time.
        cores = range(packed[1].cores, max(chips * packed[0].mapping.cores_of_a_chip, packed[1].cores) + 1)
        plan, footprint = choose(self.options.objective, packed, cores, spread_over, lambda built: built[1].estimate)
        plan = replace(plan, network=renumbered(network, plan.orders) if plan.orders else network)
        return plan, replace(footprint, why_not_loadable=why_not_loadable(plan))

    def emit(self, plan: Plan, folder: Path, *, synapses: bool) -> Any:
        return emit(plan, folder, synapses=synapses)

    @staticmethod
    def stored_setup(folder: Path, io_map: Any, options: Mapping[str, str]) -> Setup:
        others = {name: value for name, value in options.items() if name not in _MACHINE_OPTIONS}
        return Setup(others, read_json(folder / MACHINE_FILE))

    @staticmethod
    def load(folder: Path, io_map: Any) -> Emulator:
        from axonc.targets.spinnaker.emulate.emulator import SpinnakerEmulator

        return SpinnakerEmulator(folder)


TARGET = Spinnaker
