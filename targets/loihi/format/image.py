"""The contents of a system's cores, and their files. An image is all that the emitter writes and the emulator reads."""

import json
from collections.abc import Iterable, Mapping
from dataclasses import asdict, dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np

from axonc.compiler.arrays import distinct, starts
from axonc.compiler.diagnostics import BuildFault
from axonc.compiler.ir.network import Population
from axonc.compiler.ir.types import Array
from axonc.runtime.spool import Spool
from axonc.targets.common.bitfields import Layout
from axonc.targets.common.host_sources import read_sources, write_sources
from axonc.targets.common.json_rows import json_rows
from axonc.targets.common.options import configure
from axonc.targets.common.target import Usage
from axonc.targets.loihi.format import tables
from axonc.targets.loihi.format.learning_tables import CONNECTIONS_FILE, TRACE_GROUPS
from axonc.targets.loihi.format.tables import INPUT_AXON, PROGRAMMED, PROGRAMMED_TABLES, TABLES, WORD
from axonc.targets.loihi.hardware import GENERATIONS, Hardware

# The field of `Hardware` that limits each table.
_LIMITS = {
    "compartments": "compartments",
    "synapses": "synapse_words",
    "input_axons": "input_axons",
    "output_axons": "output_axons",
    "profiles": "compartment_profiles",
    "thresholds": "threshold_profiles",
    "formats": "synapse_formats",
}


def layouts(hardware: Hardware) -> Mapping[str, Layout]:
    return PROGRAMMED_TABLES if hardware.programmable else TABLES


def setting_names(hardware: Hardware) -> tuple[str, ...]:
    """What a whole core shares."""
    fixed = () if hardware.programmable else ("v_min_code", "v_max_code", "decay_u_offset", "decay_v_offset")
    return (*fixed, "delay_bits")


@dataclass(frozen=True, eq=False)
class Image:
    """Each table has the rows of all cores, end to end, and `rows` says how many are each core's."""

    hardware: Hardware
    columns: int  # of the grid of chips
    site: Array  # of each core, as `chip * cores_per_chip + core`
    settings: Mapping[str, Array]
    tables: Mapping[str, Array]
    rows: Mapping[str, Array]
    dt: float
    sources: list[Population]
    host_axons: Array  # rows of `HOST_AXON_COLUMNS`
    host_neurons: Array  # rows of `HOST_NEURON_COLUMNS`: the soma of each neuron of the model
    connections: list[dict[str, Any]]  # the plastic ones, which learning axons name by number

    @cached_property
    def first(self) -> Mapping[str, Array]:
        return {name: starts(rows) for name, rows in self.rows.items()}

    @cached_property
    def chip(self) -> Array:
        return self.site // self.hardware.cores_per_chip

    @cached_property
    def tiles(self) -> Array:
        return self.hardware.tiles(self.site, self.columns)

    @cached_property
    def _number(self) -> Array:
        """Users count cores in the order of their sites, which is that of the files."""
        return np.argsort(np.argsort(self.site))

    def core_of(self, table: str) -> Array:
        return np.repeat(np.arange(len(self.site), dtype=np.int32), self.rows[table])

    def table(self, name: str, core: int) -> Array:
        return self.tables[name][self.first[name][core] : self.first[name][core + 1]]

    def where(self, core: int) -> str:
        chip, number = divmod(int(self.site[core]), self.hardware.cores_per_chip)
        return f"core {self._number[core]} (chip {chip}, site {number})"

    @cached_property
    def used(self) -> Mapping[str, Array]:
        """Each core's use of each limited resource, by the name of its field in `Hardware`."""
        used = {limit: self.rows[table] for table, limit in _LIMITS.items() if table in self.rows}
        used["input_axons"] = self.rows["input_axons"] + self.rows["learning_axons"]
        used["pre_trace_configurations"] = -(-self.rows["pre_traces"] // len(TRACE_GROUPS["pre_traces"]))
        if self.hardware.programmable:
            table_bytes = [self.rows[name] * layout.dtype.itemsize for name, layout in PROGRAMMED_TABLES.items()]
            used["core_words"] = -(-np.sum(table_bytes, axis=0) // WORD.dtype.itemsize)
            used["compartment_profiles"] = self._program_counts()
        used["accumulator_slots"] = self.rows["compartments"] << self.settings["delay_bits"]
        list_words = INPUT_AXON.extract(self.tables["input_axons"], "words", np.int16)
        used["words_per_axon"] = np.zeros(len(self.site), np.int64)
        has_axons = self.rows["input_axons"] > 0
        used["words_per_axon"][has_axons] = np.maximum.reduceat(list_words, self.first["input_axons"][:-1][has_axons])
        return used

    def _program_counts(self) -> Array:
        """The distinct programs that each core's compartments name."""
        bits = PROGRAMMED.fields["program"].bits
        program = PROGRAMMED.extract(self.tables["compartments"], "program")
        pairs = distinct(self.core_of("compartments").astype(np.int64) << bits | program)
        return np.bincount(pairs >> bits, minlength=len(self.site))

    def usage(self) -> tuple[Usage, ...]:
        fullest = {name: int(np.argmax(used)) for name, used in self.used.items() if len(used)}
        return tuple(
            Usage(name.replace("_", " "), int(self.used[name][core]), getattr(self.hardware, name), self.where(core))
            for name, core in fullest.items()
        )

    def write(self, folder: Path, *, synapses: bool) -> None:
        chips = np.unique(self.chip).tolist()
        system = {
            "generation": self.hardware.name,
            "chips": chips,
            "columns": self.columns,
            "hardware": asdict(self.hardware),
        }
        (folder / tables.SYSTEM_FILE).write_text(json.dumps(system, indent=1) + "\n", encoding="utf-8")
        self._write_host(folder / tables.HOST_FOLDER)
        by_site = np.argsort(self.site)
        chip_starts = np.flatnonzero(np.diff(self.chip[by_site])) + 1
        for chip, cores in zip(chips, np.split(by_site, chip_starts), strict=False):
            self._write_chip(folder / tables.chip_folder(chip), cores, synapses)

    def _write_host(self, folder: Path) -> None:
        folder.mkdir()
        write_sources(self.sources, self.dt, folder)
        np.save(folder / tables.HOST_AXONS_FILE, self.host_axons)
        np.save(folder / tables.HOST_NEURONS_FILE, self.host_neurons)
        _write_rows(folder / CONNECTIONS_FILE, self.connections)

    def _write_chip(self, folder: Path, cores: Array, synapses: bool) -> None:
        folder.mkdir()
        columns = {"site": self.site % self.hardware.cores_per_chip, **self.settings, **self.rows}
        directory = []
        for core in cores:
            directory.append({name: int(values[core]) for name, values in columns.items()})
        _write_rows(folder / tables.CORES_FILE, directory)
        for name in self.tables:
            if synapses or name != "synapses":
                with (folder / f"{name}.bin").open("wb") as file:
                    file.writelines(self.table(name, core).data for core in cores)

    @staticmethod
    def read(folder: Path) -> "Image":
        system = json.loads((folder / tables.SYSTEM_FILE).read_bytes())
        hardware = configure(GENERATIONS[system["generation"]](), system["hardware"], f"field of {tables.SYSTEM_FILE}")
        cores = []
        # The tables are spooled, so that a rank of a distributed run holds only the part that it reads.
        parts = {name: Spool([np.zeros(0, layout.dtype)]) for name, layout in layouts(hardware).items()}
        for chip in map(int, system["chips"]):
            path = folder / tables.chip_folder(chip)
            directory = json.loads((path / tables.CORES_FILE).read_bytes())
            first_site = chip * hardware.cores_per_chip
            cores += [core | {"site": first_site + core["site"]} for core in directory]
            for name, layout in layouts(hardware).items():
                listed_rows = sum(core[name] for core in directory)
                parts[name].extend([_read_table(path / f"{name}.bin", layout, listed_rows)])

        def column(name: str) -> Array:
            return np.array([core[name] for core in cores], np.int64)

        if (np.diff(column("site")) <= 0).any():
            raise BuildFault(f"the files {tables.CORES_FILE} must list each core once, in the order of the sites")
        sources, dt = read_sources(folder / tables.HOST_FOLDER)
        return Image(
            hardware,
            system["columns"],
            column("site"),
            {name: column(name) for name in setting_names(hardware)},
            {name: spool.finish() for name, spool in parts.items()},
            {name: column(name) for name in parts},
            dt,
            sources,
            np.load(folder / tables.HOST_FOLDER / tables.HOST_AXONS_FILE),
            np.load(folder / tables.HOST_FOLDER / tables.HOST_NEURONS_FILE),
            json.loads((folder / tables.HOST_FOLDER / CONNECTIONS_FILE).read_bytes()),
        )


def _read_table(file: Path, layout: Layout, listed_rows: int) -> Array:
    content = file.read_bytes()
    if len(content) != listed_rows * layout.dtype.itemsize:
        raise BuildFault(f"{file} does not have the {listed_rows:,} rows that {tables.CORES_FILE} lists")
    return np.frombuffer(content, layout.dtype)


def _write_rows(path: Path, rows: Iterable[object]) -> None:
    path.write_text(json_rows(rows) + "\n", encoding="utf-8")
