"""The emulator: the network that the emitted files describe, on the native engine."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np

from axonc.compiler.ir.network import Network, Probe
from axonc.compiler.ir.types import Array
from axonc.runtime.engines.native.distributed import DistributedSession
from axonc.runtime.engines.native.session import NativeSession
from axonc.runtime.engines.ranks import Ranks
from axonc.runtime.recording.recording import Cost, Recording
from axonc.runtime.recording.trials import Watch
from axonc.runtime.session import Observed, Session
from axonc.runtime.stimulus import Stimulus
from axonc.targets.common.firmware import FirmwareRun, Loader
from axonc.targets.common.floorplan import Floorplan
from axonc.targets.common.target import Decoder, Listing
from axonc.targets.spinnaker.emulate import describe
from axonc.targets.spinnaker.emulate.cost import run_cost
from axonc.targets.spinnaker.emulate.decode import decode_network
from axonc.targets.spinnaker.emulate.floorplan import floorplan
from axonc.targets.spinnaker.emulate.image import Image
from axonc.targets.spinnaker.emulate.shared_kernels import SharedKernels
from axonc.targets.spinnaker.emulate.traffic import FedSpikes
from axonc.targets.spinnaker.format.names import core_name
from axonc.targets.spinnaker.format.recurrences import SATURATIONS


class _WatchedSession(NativeSession):
    """Notes the input spikes and saturations, which the cost model needs and a recording lacks. Forks share them."""

    def __init__(self, network: Network, probes: Sequence[Probe], threads: int, ranks: Ranks) -> None:
        self.fed: dict[str, FedSpikes] = {}
        self.saturations: dict[tuple[int, str], Array] = {}  # by trial and population, where there are any
        super().__init__(network, probes, threads, ranks)

    def advance(self, steps: int, inputs: Mapping[str, Array]) -> Observed:
        for name, counts in inputs.items():
            self.fed.setdefault(name, FedSpikes()).add(self._trial, self._step, counts.reshape(steps, -1))
        observed = super().advance(steps, inputs)
        for population in self._network.populations:
            if SATURATIONS not in population.model.states:
                continue
            counts = self.read(population.name, SATURATIONS)
            if counts.any():
                self.saturations[self._trial, population.name] = counts
        return observed


class _WatchedRank(_WatchedSession, DistributedSession):
    """One rank's part of a watched session that is spread over several processes."""


class SpinnakerEmulator(Decoder, Loader):
    def __init__(self, folder: Path) -> None:
        self.image = Image(folder)
        self._kernels = SharedKernels(self.image)

    def decode(self) -> Network:
        network = decode_network(self.image, self.ranks)
        return replace(network, projections=(*network.projections, *self._kernels.projections(network)))

    def start(self, probes: Sequence[Probe], threads: int) -> Session:
        session_class = _WatchedRank if self.ranks.size > 1 else _WatchedSession
        return session_class(self.network, probes, threads, self.ranks)

    def cost(self, session: Session, recording: Recording) -> Cost:
        assert isinstance(session, _WatchedSession)
        image = self.image
        saturations = np.zeros(len(image.key))  # of each core
        for (_, name), counts in session.saturations.items():
            cores = image.cores_of(image.number[name])
            saturations[cores] += np.add.reduceat(
                counts[image.orders.get(image.number[name], slice(None))], image.start[cores]
            )
        fed = {name: session.fed.pop(name).finish() for name in list(session.fed)}
        return run_cost(image, self._kernels.windows, recording, fed, saturations, self.ranks)

    def run_firmware(self, watch: Watch, stimulus: Stimulus, threads: int | None) -> FirmwareRun:
        from axonc.targets.spinnaker.emulate.firmware.check import run_and_compare

        return run_and_compare(self.image, self.network, watch, stimulus, threads, self.locate)

    def run_board(self, address: str, watch: Watch, stimulus: Stimulus) -> Recording:
        from axonc.targets.spinnaker.emulate.loading.host import require_spynnaker
        from axonc.targets.spinnaker.emulate.loading.running import run_trials

        require_spynnaker()  # which brings SpiNNMan
        from axonc.targets.spinnaker.emulate.loading.board import Board

        recording, _ = run_trials(self.image, lambda: Board(address, self.image), watch, stimulus, "running the board")
        return recording

    def floorplan(self) -> Floorplan:
        return floorplan(self.image)

    def locate(self, population: str, neuron: int) -> str:
        image = self.image
        core, index = describe.place_of(image, population, neuron)
        return f"{core_name(*image.place(core))}, neuron {index}"

    def describe_core(self, core: int) -> list[Listing]:
        return describe.describe_core(self.image, self._kernels, core)

    def describe_neuron(self, population: str, neuron: int) -> list[Listing]:
        return describe.describe_neuron(self.image, self._kernels, population, neuron)
