"""The emitted files, read core by core: every packet is walked through the routers, to the rows that it finds."""

import json
import math
from collections import defaultdict
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cached_property
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from axonc.compiler.arrays import ranges, starts
from axonc.compiler.diagnostics import BuildFault
from axonc.compiler.ir.types import Array
from axonc.targets.common.host_sources import read_currents, read_sources
from axonc.targets.spinnaker.emulate.hearing import Hearing, Senders
from axonc.targets.spinnaker.emulate.rows import PUNISHMENT, STATIC, Arrivals, Rows, indexed_rows, padded_rows
from axonc.targets.spinnaker.emulate.walk import Walk
from axonc.targets.spinnaker.format import layouts, shared_kernels
from axonc.targets.spinnaker.format.binaries import NEURON_BINARIES, NeuronCore, SpikeArrayCore, kind_of
from axonc.targets.spinnaker.format.deferred_stdp import RowRule
from axonc.targets.spinnaker.format.fabric_files import read_fabric
from axonc.targets.spinnaker.format.layouts import COLOUR_BITS
from axonc.targets.spinnaker.format.neuron_regions import neuron_values
from axonc.targets.spinnaker.format.regions import CoreData, Place, read_regions
from axonc.targets.spinnaker.format.rewiring import slots_file
from axonc.targets.spinnaker.format.router_table import FULL_MASK
from axonc.targets.spinnaker.format.rule_costs import learning_bytes
from axonc.targets.spinnaker.format.source_regions import buffered_spikes
from axonc.targets.spinnaker.hardware import PROFILES


class CoreSynapses(NamedTuple):
    """Each array has one value for each synapse of a core."""

    line: Array  # the line whose packets fetch it
    target: Array  # within the core
    receptor: Array  # its number among the population's receptors
    weight: Array  # the stored magnitude
    delay: Array  # as the ring buffer applies it
    rule: Array  # as `Rows` has it


class CoreRows(NamedTuple):
    """What the cost model needs to know of a core's rows."""

    line: Array  # that fetches each row
    length: Array  # in synapses
    plastic: Array  # whether each row learns
    plastic_in_degree: Array  # of each neuron
    filtered: bool  # whether it has room for a bit a row, which spares the fetch of an empty one


class Image:
    """The files of a build, indexed.

    A *line* is one key of one core, less its colour: one neuron, or one neuron at one stage of a delay extension.
    Neurons are numbered over all populations, and lines over all cores. A core's `start` and `stop` count along
    its population's order, which is the model's own unless the build has a file for it.
    """

    def __init__(self, folder: Path) -> None:
        self.folder = folder
        content = json.loads((folder / layouts.POPULATIONS).read_bytes())
        self.profile = PROFILES[content["chip"]]
        self.slowdown: float = content["slowdown"]  # the period of the cores' timers, in steps of the model
        self.settings: list[dict[str, Any]] = content["populations"]
        self.number = {settings["name"]: number for number, settings in enumerate(self.settings)}
        self.first_neuron = starts(np.array([math.prod(settings["shape"]) for settings in self.settings]))
        self.sources, self.dt = read_sources(folder / layouts.SOURCES)
        self.currents = read_currents(folder / layouts.SOURCES)
        self.machine, self.tables = read_fabric(folder, self.profile.board)
        self.rules: dict[str, list[dict[str, Any]]] = defaultdict(list)  # by target population
        if (folder / layouts.RULES).exists():
            content = json.loads((folder / layouts.RULES).read_bytes())
            tables = [tuple(table) for table in content["tables"]]
            for place, rule in enumerate(content["rules"]):
                files = {"repeats": folder / layouts.repeats_name(place), "slots": slots_file(folder, place)}
                own = {trace: tables[number] for trace, number in rule["tables"].items()}
                self.rules[rule["target"]].append(rule | {"rule": RowRule(rule["words"], own), **files})
        # The population that each modulator rewards.
        self.modulators: dict[str, str] = {
            rule["modulator"]: target for target, rules in self.rules.items() for rule in rules if "modulator" in rule
        }
        self._read_placements(json.loads((folder / layouts.PLACEMENTS).read_bytes()))
        self._read_orders()
        self._number_lines()
        self.rows: dict[int, CoreRows] = {}  # filled in as they are decoded; each core is one rank's

    def _read_placements(self, cores: list[dict[str, Any]]) -> None:
        columns = np.array([[core[name] for name in ("x", "y", "p", "key", "mask")] for core in cores], np.int64)
        self.x, self.y, self.p, self.key, self.mask = columns.T
        self.binaries: list[str | None] = [core["binary"] for core in cores]  # None if the vendor has none for it
        self._neuron_binaries = [core.get("neuron_binary") for core in cores]
        self.queue = np.array([core.get("queue", self.profile.queue_packets) for core in cores])  # its entries
        self._regions: dict[int, CoreData] = {}
        by_key = {core["key"]: number for number, core in enumerate(cores)}
        rows = []
        for number, core in enumerate(cores):
            delays = core.get("delays", {"key": core["key"], "stages": 1, "stage_steps": 0})
            origin = by_key[delays["key"]] if "delays" in core else number
            [part] = cores[origin]["neurons"]
            held = (self.number[part["population"]], part["start"], part["stop"])
            rows.append((origin, *held, delays["stages"], delays["stage_steps"]))
        self.origin, self.population, self.start, self.stop, self.stages, self.stage_steps = np.array(rows).T
        self.is_extension = self.origin != np.arange(len(cores))
        self.width = np.array([settings["neurons_per_core"] for settings in self.settings])[self.population]
        # A split slice has its neurons on the next core.
        self.is_split = (
            np.array([own.get("is_split", False) for own in self.settings])[self.population] & ~self.is_extension
        )
        for p in (self.p, self.p + self.is_split):
            self._refuse(~self.machine.has_core(self.x, self.y, p), "is dead, reserved or missing")
        self._places, first = np.unique(core_id(self.x, self.y, self.p), return_index=True)
        self._refuse(~np.isin(np.arange(len(cores)), first), "is placed twice")
        self._refuse(np.isin(core_id(self.x, self.y, self.p + 1), self._places) & self.is_split, "is placed twice")
        self._core_at = first
        self._refuse(self.stages > self.profile.axon_stages, "has more delay stages than an extension can")
        self._refuse(self.stop - self.start > self.width, "has more neurons than its population lays out")
        low = self.first_neuron[self.population] + self.start
        high = self.first_neuron[self.population] + self.stop
        own = ~self.is_extension
        if not np.array_equal(np.sort(ranges(low[own], high[own])), np.arange(self.first_neuron[-1])):
            raise BuildFault(f"{layouts.PLACEMENTS} does not put every neuron on exactly one core")

    def _read_orders(self) -> None:
        self.orders: dict[int, Array] = {}  # by population, if it has one
        for number, settings in enumerate(self.settings):
            if "order" in settings:
                order = np.load(self.folder / layouts.order_name(number))
                if not np.array_equal(np.sort(order), np.arange(math.prod(settings["shape"]))):
                    raise BuildFault(f"{layouts.order_name(number)} does not list every neuron exactly once")
                self.orders[number] = order.astype(np.int64)

    def neurons_at(self, number: int, places: Array) -> Array:
        """The model's numbers of the neurons at these places in a population's order."""
        return np.asarray(self.orders[number][places]) if number in self.orders else places

    def places_of(self, number: int) -> Array:
        """The place of each of a population's neurons in its order."""
        places = np.arange(self.first_neuron[number + 1] - self.first_neuron[number])
        return np.argsort(self.orders[number]) if number in self.orders else places

    def neurons_of(self, core: int) -> Array:
        return self.neurons_at(int(self.population[core]), np.arange(self.start[core], self.stop[core]))

    def held(self, core: int) -> str:
        """Its neurons, in words."""
        name = self.settings[self.population[core]]["name"]
        if self.population[core] in self.orders:
            return f"{self.stop[core] - self.start[core]} neurons of {name}"
        return f"{name}[{self.start[core]}:{self.stop[core]}]"

    def _number_lines(self) -> None:
        """Finds each line's core, neuron and delay. A line is not live if it only pads a delay stage."""
        self.lines = (self.stages - 1) * self.width + self.stop - self.start
        self._refuse(self.lines << COLOUR_BITS > (FULL_MASK & ~self.mask) + 1, "has more keys than its mask allows")
        self.first_line = starts(self.lines)
        self.line_core = np.repeat(np.arange(len(self.key)), self.lines)
        line_on_core = ranges(np.zeros_like(self.lines), self.lines)
        stage, index = np.divmod(line_on_core, self.width[self.line_core])
        first_neuron = self.first_neuron[self.population]
        self.line_neuron = (first_neuron + self.start)[self.line_core] + index
        self.line_delay = (stage + 1) * self.stage_steps[self.line_core]
        self.line_is_live = self.line_neuron < (first_neuron + self.stop)[self.line_core]
        for number, order in self.orders.items():
            own = self.line_is_live & (self.population[self.line_core] == number)
            first = self.first_neuron[number]
            self.line_neuron[own] = first + order[self.line_neuron[own] - first]

    def name(self, core: int) -> str:
        held = self.held(core)
        if self.is_extension[core]:
            held = f"delays of {held}"
        return f"core ({self.x[core]}, {self.y[core]}, {self.p[core]}), {held}"

    def _refuse(self, faulty: Array, what: str) -> None:
        if faulty.any():
            raise BuildFault(f"{self.name(int(np.argmax(faulty)))}, {what}")

    def place(self, core: int) -> Place:
        return int(self.x[core]), int(self.y[core]), int(self.p[core])

    def programs(self, core: int) -> dict[Place, str]:
        """The binary of a core that has one, and for a split slice that of the next core too."""
        x, y, p = self.place(core)
        names = filter(None, (self.binaries[core], self._neuron_binaries[core]))
        return {(x, y, p + offset): name for offset, name in enumerate(names)}

    def read(self, core: int, part: str) -> bytes:
        return (self.folder / layouts.CORES / layouts.image_name(self.place(core), part)).read_bytes()

    @contextmanager
    def naming(self, core: int) -> Iterator[None]:
        """Puts the core's name before a fault."""
        try:
            yield
        except BuildFault as fault:
            raise BuildFault(f"{self.name(core)}: {fault.message}", help=fault.help) from None

    def regions(self, core: int) -> CoreData:
        """Those of a core with a binary, but for the ones that have their own file."""
        if core not in self._regions:
            self._regions[core] = self._read_regions(core, own_files=False)
        return self._regions[core]

    def all_regions(self, core: int) -> CoreData:
        return self._read_regions(core, own_files=True)

    def _read_regions(self, core: int, own_files: bool) -> CoreData:
        binary = self.binaries[core]
        assert binary
        with self.naming(core):
            regions = kind_of(binary).regions
            return read_regions(self.folder / layouts.CORES, self.place(core), regions, own_files=own_files)

    def listed_spikes(self, core: int) -> Array:
        """Rows of (step, neuron of the core) that a spike array's core holds."""
        buffer = self.regions(core)[SpikeArrayCore.SPIKES].words
        with self.naming(core):
            return buffered_spikes(int(self.key[core]), buffer)

    @cached_property
    def sdram_used(self) -> Array:
        """The bytes of the cores' files, by chip."""
        used = np.zeros_like(self.machine.sdram)
        for path in (self.folder / layouts.CORES).iterdir():
            x, y, _ = path.name.split("_")
            used[int(x), int(y)] += path.stat().st_size
        return used

    @cached_property
    def chips_in_use(self) -> list[tuple[int, int]]:
        """Those that hold a core or a routing table, or that a packet passes."""
        crossings = self.walk.crossings
        chips = np.column_stack([np.r_[self.x, crossings["x"]], np.r_[self.y, crossings["y"]]])
        return sorted({*map(tuple, np.unique(chips, axis=0).tolist()), *self.tables})

    @cached_property
    def hearing(self) -> Hearing:
        senders = Senders(self.x, self.y, self.key, self.mask, self.first_line)
        return Hearing(self.machine, self.tables, senders, self._cores_at, self._refuse)

    def _cores_at(self, x: Array, y: Array, p: Array) -> Array:
        """The number of the core at each place, or -1."""
        place = core_id(x, y, p)
        at = np.minimum(self._places.searchsorted(place), len(self._places) - 1)
        return np.where(self._places[at] == place, self._core_at[at], -1)

    @property
    def walk(self) -> Walk:
        return self.hearing.walk

    def senders(self, core: int) -> Array:
        return self.hearing.senders(core)

    def require_heard(self, core: int, lines: Array) -> None:
        """The core has work for these lines of its senders, so their packets must reach it."""
        is_missed = self.hearing.misses(core, lines)
        if is_missed.any():
            sender = self.name(int(self.line_core[lines[np.argmax(is_missed)]]))
            raise BuildFault(f"{sender}, has keys that do not reach {self.name(core)}, which needs them")

    def require_whole(self, core: int, senders: Array) -> None:
        if self.hearing.hears_in_parts(core):
            self.require_heard(core, ranges(self.first_line[senders], self.first_line[senders + 1]))

    def _arrivals(self, core: int) -> Arrivals:
        senders = self.senders(core)
        rewiring = np.full(len(senders), STATIC)
        for number, rule in enumerate(self.rules_of(core)):
            if rule["rule"].rewires:
                rewiring[self.is_axon(senders, rule)] = number
        self.require_whole(core, senders[rewiring != STATIC])
        return Arrivals(self.key[senders], self.lines[senders], self.first_line[senders], rewiring)

    def is_axon(self, cores: Array, rule: dict[str, Any]) -> Array:
        """Whether each core sends the packets that fetch the rows of a rule that rewires."""
        is_of_source = self.population[cores] == self.number[rule["source"]]
        return np.asarray(is_of_source & (self.stage_steps[cores] == rule["words"]["stage_steps"]))

    def source_of(self, lines: Array) -> Array:
        """Each line's neuron, within its population."""
        return np.asarray(self.line_neuron[lines] - self.first_neuron[self.population[self.line_core[lines]]])

    def learned_rows(self, core: int, image: Array) -> Rows:
        """The rows in an image that was read back from a machine."""
        table = self.read(core, "table")
        arrivals = self._arrivals(core)
        with self.naming(core):
            rows = padded_rows(table, image, arrivals, None, self._formats(core), has_run=True)
        if self.row_rules(core)[0].timing == "pfister_triplet":  # its slow trace has overwritten the rule's number
            return rows._replace(rule=self.core_rows(core)[0].rule)
        return rows

    def rules_of(self, core: int) -> list[dict[str, Any]]:
        return self.rules[self.settings[self.population[core]]["name"]]

    def row_rules(self, core: int) -> list[RowRule]:
        return [rule["rule"] for rule in self.rules_of(core)]

    def _formats(self, core: int) -> list[layouts.RowFormat]:
        return [rule.row_format for rule in self.row_rules(core)]

    def core_rows(self, core: int) -> tuple[Rows, bool]:
        """Its rows, which must fit, and whether it also has room for a bit a row."""
        profile = self.profile
        settings = self.settings[self.population[core]]
        table = self.read(core, "table")
        image = np.frombuffer(self.read(core, "rows"), layouts.WORD)
        arrivals = self._arrivals(core)
        filters = self.regions(core)[NeuronCore.FILTERS].words if self.binaries[core] else None
        with self.naming(core):
            if profile.rows_are_local:
                rows = indexed_rows(table, image, arrivals)
            else:
                rows = padded_rows(table, image, arrivals, filters, self._formats(core))
        self.require_heard(core, rows.line)
        neurons = _record(settings["shared"]).itemsize + settings["neuron_bytes"] * self.lines[core]
        rings = profile.ring_bytes(self.width[core], settings["receptor_bits"], settings["ring_slots"])
        tables, history = learning_bytes(self.row_rules(core))
        local = int(neurons + rings + tables + history * self.lines[core]) + len(table)
        local += int(profile.queue_bytes(self.queue[core]))
        if profile.rows_are_local:
            local += image.nbytes
        if settings.get("convolutions"):
            local += len(self.read(core, shared_kernels.PART))
        if local > profile.local_bytes:
            raise BuildFault(f"{self.name(core)}, needs {local:,} bytes of memory and has {profile.local_bytes:,}")
        return rows, local + rows.looked_up // 8 <= profile.local_bytes

    def synapses(self, core: int, rows: Rows) -> CoreSynapses:
        settings = self.settings[self.population[core]]
        fields = layouts.synapse_layout(settings["neuron_bits"], settings["receptor_bits"]).unpack(rows.words)
        limits = {"target": self.lines[core], "receptor": len(settings["receptors"]), "delay": settings["ring_slots"]}
        for name, limit in limits.items():
            if fields[name].max(initial=-1) >= limit:
                raise BuildFault(f"{self.name(core)}, has a synapse whose {name} is {fields[name].max()}, of {limit}")
        if not self.line_is_live[rows.line[rows.length > 0]].all():
            raise BuildFault(f"{self.name(core)}, has a row for a neuron that does not exist")
        line = np.repeat(rows.line, rows.length)
        rule = np.repeat(rows.rule, rows.length)
        if rows.rule.max(initial=-1) >= 0:
            known = np.array([*(self.number[own["source"]] for own in self.rules[settings["name"]]), -1])
            learning = rule >= 0
            sender = self.line_core[line[learning]]
            strange = self.population[sender] != known[np.minimum(rule[learning], len(known) - 1)]
            stage_steps = np.array([*(own.words["stage_steps"] for own in self.row_rules(core)), 0])
            steps = stage_steps[np.minimum(rule[learning], len(known) - 1)]
            dendritic = fields["delay"][learning] - settings["input_lag"]
            misses_its_axon = (self.is_extension[sender] & (self.stage_steps[sender] != steps)) | (steps > 0) & (
                steps < dendritic
            )
            if (strange | misses_its_axon | (fields["delay"][learning] == 0)).any():
                raise BuildFault(f"{self.name(core)}, has a plastic synapse with no rule, or with too long a delay")
        delay = ((fields["delay"] - 1) & (settings["ring_slots"] - 1)) + 1  # 0 stands for a whole ring
        return CoreSynapses(line, fields["target"], fields["receptor"], fields["weight"], delay, rule)

    def signed_weights(self, core: int, found: CoreSynapses) -> Array:
        """As the lowered network has them: negative onto an inhibitory receptor."""
        signs = np.array([1 - 2 * side for _, side in self.settings[self.population[core]]["receptors"]], np.int32)
        return np.asarray(found.weight * signs[found.receptor])

    def dopamine_synapses(self, modulator: str) -> Array:
        """The source population, source, target and signed concentration of each."""
        parts = []
        for core in self.cores_of(self.number[self.modulators[modulator]]).tolist():
            found = self.synapses(core, self.core_rows(core)[0])
            own = found.rule < STATIC
            lines = found.line[own]
            concentration = np.where(found.rule == PUNISHMENT, -found.weight, found.weight)[own]
            origin = self.population[self.line_core[lines]]
            parts.append(
                np.array([origin, self.source_of(lines), self.neurons_of(core)[found.target[own]], concentration])
            )
        return np.concatenate(parts, axis=1).astype(np.int32)

    def values(self, core: int) -> dict[str, Array]:
        """The words of a core's neurons."""
        settings = self.settings[self.population[core]]
        content = self.read(core, "neurons")
        if "standard" in settings:
            with self.naming(core):
                words = np.frombuffer(content, layouts.WORD)
                return neuron_values(NEURON_BINARIES[settings["standard"]], words, int(self.lines[core]))
        shared = _record(settings["shared"])
        own = _record(settings["own"])
        if len(content) != shared.itemsize + own.itemsize * self.lines[core]:
            raise BuildFault(f"{self.name(core)}, has {len(content):,} bytes of neurons, which is not their size")
        parts = [(own, np.frombuffer(content, own, offset=shared.itemsize))]
        if shared.itemsize:
            parts.append((shared, np.frombuffer(content, shared, 1).repeat(self.lines[core])))
        return {name: records[name] for record, records in parts for name in record.names or ()}

    def cores_of(self, number: int) -> Array:
        cores = np.flatnonzero((self.population == number) & ~self.is_extension)
        return cores[np.argsort(self.start[cores])]

    def check(self) -> None:
        """Refuses what no core's own files would show to be wrong."""
        for core in np.flatnonzero(self.is_extension).tolist():
            if self.origin[core] not in self.senders(core):
                raise BuildFault(f"{self.name(core)}, does not receive the spikes that it should delay")
            self.require_whole(core, self.origin[[core]])
        for core, binary in enumerate(self.binaries):
            if binary:
                self.regions(core)  # which checks them
        self._refuse((self.sdram_used > self.machine.sdram)[self.x, self.y], "is on a chip whose SDRAM is overfull")


def core_id(x: Array, y: Array, p: Array) -> Array:
    """One number for a core's place. Each coordinate fits in a byte."""
    return np.asarray(x << 16 | y << 8 | p)


def _record(fields: list[list[str]]) -> np.dtype[np.void]:
    return np.dtype([(name, type) for name, type in fields])
