"""Rebuilds a network from the tables: the chip's neurons, and every synapse that a message really reaches."""

import math
from collections.abc import Iterator, Mapping
from functools import cached_property
from typing import Any

import numpy as np

from axonc.compiler.diagnostics import BuildFault
from axonc.compiler.ir.network import Network, Population, Projection
from axonc.compiler.ir.types import Array
from axonc.runtime.recording.recording import Cost, Recording
from axonc.runtime.session import Session
from axonc.targets.common.floorplan import Floorplan
from axonc.targets.common.target import Decoder, Listing
from axonc.targets.loihi.emulate.cost import expected_cost, run_cost, sender_rates
from axonc.targets.loihi.emulate.decode import Tables
from axonc.targets.loihi.emulate.decode_learning import Learning
from axonc.targets.loihi.emulate.describe import Describer
from axonc.targets.loihi.emulate.describe_learning import describe_learning
from axonc.targets.loihi.emulate.disassemble import Programs
from axonc.targets.loihi.emulate.floorplan import floorplan
from axonc.targets.loihi.emulate.kernels import FoldedKernel
from axonc.targets.loihi.emulate.wiring import Wiring
from axonc.targets.loihi.format.image import Image
from axonc.targets.loihi.format.neuron import OF_COMPARTMENT, OF_NEURON, chip_population, named, port


class LoihiEmulator(Decoder):
    """Neurons that the map does not name (relays and copies) form the populations `$added1`, `$added2`, ..."""

    def __init__(self, image: Image, io_map: Any) -> None:
        self.tables = tables = Tables(image)
        somas = np.flatnonzero(tables.values["push"] == 0)
        self._width = np.zeros(len(tables.core), np.int64)
        self._width[somas] = np.diff(somas, prepend=-1)
        self._programs = Programs(tables) if tables.image.hardware.programmable else None
        self._entries = {entry["name"]: entry for entry in io_map}
        # Each population's somas, in the order of its neurons.
        self.somas = dict(self._named_somas())
        others = somas[~np.isin(somas, np.concatenate([somas[:0], *self.somas.values()]), kind="table")]
        kind = self._width[others] + (self._programs.number[others] << 16 if self._programs else 0)
        for number, own in enumerate(np.unique(kind), 1):
            added = self.somas[f"$added{number}"] = others[kind == own]
            self._entries[f"$added{number}"] = {"shape": [len(added)], "compartments": int(self._width[added[0]])}

    def _named_somas(self) -> Iterator[tuple[str, Array]]:
        image = self.tables.image
        first = 0
        for name, entry in self._entries.items():
            size = math.prod(entry["shape"])
            chip, site, compartment = image.host_neurons[first : first + size].astype(np.int64).T
            core = self.tables.cores_at(chip, site)
            somas = image.first["compartments"][core] + compartment
            inside = (core >= 0) & (compartment >= 0) & (compartment < image.rows["compartments"][core])
            if not (len(somas) == size and inside.all() and (self._width[somas] == entry["compartments"]).all()):
                raise BuildFault(f"the cores do not hold population '{name}' where the host's table says")
            yield name, somas
            first += size

    def decode(self) -> Network:
        populations = [*map(self._population, self.somas), *self.tables.image.sources]
        wanted = np.zeros(len(self.tables.core), bool)
        for name, somas in self.somas.items():
            own = self.ranks.own(name, len(somas))
            wanted[somas[own.start : own.stop, None] - np.arange(self._entries[name]["compartments"])] = True
        self.tables.share(wanted)
        plastic = self._learning.projections(populations, self.tables.image.hardware.grain)
        return Network(self.tables.image.dt, tuple(populations), (*self._projections(populations, wanted), *plastic))

    def _population(self, name: str) -> Population:
        values = self.tables.values
        somas = self.somas[name]
        entry = self._entries[name]
        shape = tuple(entry["shape"])
        width = entry["compartments"]
        if self._programs:
            return self._programs.population(
                name, shape, somas, width, entry.get("states", {}), entry.get("limits", ())
            )
        own = {key: values[key][somas] for key in OF_NEURON}
        own |= {named(key, k): values[key][somas - k] for key in OF_COMPARTMENT for k in range(width)}
        return chip_population(name, shape, width, own)

    def _projections(self, populations: list[Population], wanted: Array) -> Iterator[Projection]:
        kernels = list(self._expected_kernels({population.name: population for population in populations}))
        wiring = Wiring(self.tables, self._describer.owners, populations, kernels, wanted)
        self._list_sizes = wiring.list_sizes
        return wiring.projections()

    def _expected_kernels(self, populations: Mapping[str, Population]) -> Iterator[FoldedKernel]:
        for name, entry in self._entries.items():
            child_of = {port(child): child for child in range(entry["compartments"])}
            for hint in entry.get("convolutions", ()):
                cells = self.somas[name] - child_of[hint["port"]]
                own = self.ranks.own(name, len(cells))
                yield FoldedKernel(hint, populations[hint["source"]], populations[name], cells, own)

    @cached_property
    def _describer(self) -> Describer:
        return Describer(self.tables, self.somas, self._programs)

    @cached_property
    def _learning(self) -> Learning:
        return Learning(self.tables, self._describer)

    def cost(self, session: Session, recording: Recording) -> Cost:
        # Added neurons are not recorded, so the last trial's counts stand for every trial's.
        counts = {
            name: recording.counts[name].sum(axis=0)
            if name in recording.counts
            else session.spike_counts(name) * recording.trials
            for name in self._describer.names
        }
        senders = self._describer.senders
        updates = self._learning.updates
        return run_cost(self.tables, self._list_sizes, senders, counts, recording, updates, self.ranks)

    def expected_step(self, rates: Mapping[str, Array], trial_steps: int) -> Cost:
        """The cost of one step, if these populations fire so often, in spikes a step.

        The others, which are relays and copies, fire at the mean rate of these.
        """
        tables = self.tables
        senders = self._describer.senders
        mean_rate = np.concatenate([rates[name] for name in self.somas if name in rates]).mean()
        rate = sender_rates(tables, senders, {name: rates.get(name, mean_rate) for name in senders})
        learning = self._learning.updates(rate) if tables.image.connections else np.zeros(len(tables.image.site))
        return expected_cost(tables, rate, learning, trial_steps)

    def floorplan(self) -> Floorplan:
        return floorplan(self.tables, self.somas)

    def locate(self, population: str, neuron: int) -> str:
        return self._describer.locate(population, neuron)

    def describe_core(self, core: int) -> list[Listing]:
        return [*self._describer.core(core), *describe_learning(self.tables, self._learning, core)]

    def describe_neuron(self, population: str, neuron: int) -> list[Listing]:
        return self._describer.neuron(population, neuron)
