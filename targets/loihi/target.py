"""The `loihi` and `loihi2` targets, which differ in their neurons and their limits."""

from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from axonc.compiler.ir.network import Network
from axonc.compiler.ir.types import Array
from axonc.compiler.lowered import Calibration, Lowered
from axonc.compiler.mapping.objective import choose, first_unless_slower
from axonc.targets.common.engine_only import Couplings, Support
from axonc.targets.common.options import configure, load_profile, read_json
from axonc.targets.common.target import Emulator, Footprint, Setup, Target
from axonc.targets.loihi.emit.footprint import measure_footprint
from axonc.targets.loihi.emit.image import build_image, host_only_image, io_map
from axonc.targets.loihi.emulate.emulator import LoihiEmulator
from axonc.targets.loihi.format.image import Image
from axonc.targets.loihi.format.tables import SYSTEM_FILE
from axonc.targets.loihi.hardware import GENERATIONS
from axonc.targets.loihi.lower.fixed_neurons import lower
from axonc.targets.loihi.lower.programmed_neurons import lower_to_programs
from axonc.targets.loihi.map.circuit import check_size
from axonc.targets.loihi.map.mapper import MappedNetwork, Mapper
from axonc.targets.loihi.options import Options

_WHY_NOT_LOADABLE = "Intel's register maps are not public, so the tables are in a format of axonc's own"
_ASSUMED_STEPS = 1000  # of a model that has no duration
# The default prices that builds of format 1 have stored. Such a build takes today's in their place.
_FORMAT_1_PRICES = {
    "synapse_joules": 23.6e-12,
    "synapse_seconds": 3.5e-9,
    "update_joules": 52e-12,
    "update_seconds": 5.3e-9,
    "firing_update_joules": 81e-12,
    "firing_update_seconds": 8.4e-9,
    "message_joules": 1.7e-12,
    "message_seconds": 2.1e-9,
    "hop_joules": [3.0e-12, 4.0e-12],
    "barrier_seconds": [113e-9, 465e-9],
}


class Plan(NamedTuple):
    image: Image  # the contents of every core
    io_map: list[dict[str, Any]]  # how the host finds each population


class Loihi(Target[Plan]):
    learns = True
    has_objectives = True
    format_version = 2

    def __init__(self, name: str, options: Mapping[str, object], machine: Path | None) -> None:
        self._options = configure(Options(), options)
        self._hardware = load_profile(GENERATIONS[name](), machine)
        self.takes_large_counts = self._hardware.programmable  # as one graded spike
        # Only the microcode of Loihi 2 can write a neuron's state to a trace that a rule reads.
        target_states: Support = "not written" if self._hardware.programmable else "impossible"
        self.couplings = Couplings(maximum="impossible", target_states=target_states, dendritic="lowered")

    def lower(self, network: Network, calibrate: Calibration) -> Lowered:
        check_size(network, self._hardware)
        if self._hardware.programmable:
            return lower_to_programs(network, calibrate, self._hardware, self._options)
        return lower(network, calibrate, self._hardware, self._options)

    def map(self, lowered: Lowered) -> tuple[Plan, Footprint]:
        network = lowered.network
        options = self._options
        if all(population.model.is_source for population in network.populations):
            plan = Plan(host_only_image(network, self._hardware), [])
            return plan, Footprint(0, 0, 0.0, why_not_loadable=_WHY_NOT_LOADABLE, objective=options.objective)
        rates = self._rates(lowered)
        steps = network.steps or _ASSUMED_STEPS
        mapper = Mapper(network, self._hardware, options, rates)
        plan, packed = self._measured(mapper.packed, rates, steps)

        def spread_over(cores: int) -> tuple[Plan, Footprint] | None:
            ways = mapper.spread(packed.modelled_step_seconds, cores)
            measured = (self._measured(mapped, rates, steps) for mapped in ways)
            return first_unless_slower(measured, lambda built: built[1].estimate)

        most_cores = self._hardware.cores_on(options.allowed_chips(packed.chips))
        more_cores = range(packed.cores + 1, min(most_cores, network.neuron_count) + 1)
        return choose(options.objective, (plan, packed), more_cores, spread_over, lambda built: built[1].estimate)

    def _measured(self, mapped: MappedNetwork, rates: Mapping[str, Array], steps: int) -> tuple[Plan, Footprint]:
        """The footprint is measured on the image, and the emulator times a step of it, as it will after a run."""
        plan = Plan(build_image(mapped), io_map(mapped.neurons))
        expected = LoihiEmulator(*plan).expected_step(rates, steps)
        footprint = measure_footprint(mapped, plan.image, expected)
        return plan, replace(footprint, why_not_loadable=_WHY_NOT_LOADABLE, objective=self._options.objective)

    def _rates(self, lowered: Lowered) -> dict[str, Array]:
        """The spikes of each neuron in a step, by population."""
        assumed = self._options.assumed_activity
        if assumed is not None:
            return {population.name: np.full(population.size, assumed) for population in lowered.network.populations}
        return {name: activity.expected_rates for name, activity in lowered.activity().items()}

    def emit(self, plan: Plan, folder: Path, *, synapses: bool) -> Any:
        plan.image.write(folder, synapses=synapses)
        return plan.io_map

    @staticmethod
    def stored_setup(folder: Path, io_map: Any, options: Mapping[str, str]) -> Setup:
        system = read_json(folder / SYSTEM_FILE)
        machine = system["hardware"]
        machine["prices"] = {
            name: price for name, price in machine["prices"].items() if price != _FORMAT_1_PRICES.get(name)
        }
        if GENERATIONS[system["generation"]].programmable:
            machine.setdefault("unlimited_sums", True)  # a profile without this field had no such limit
        return Setup(options, machine)

    @staticmethod
    def load(folder: Path, io_map: Any) -> Emulator:
        return LoihiEmulator(Image.read(folder), io_map)


TARGET = Loihi
