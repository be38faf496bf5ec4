"""The machine's drawing, with as many cores' routes and tables as keep the page small and quick."""

import base64
from typing import Any

import numpy as np

from axonc.api.build import Build
from axonc.compiler import progress
from axonc.compiler.ir.types import Array
from axonc.report.code import Highlighter
from axonc.report.description.blocks import Result
from axonc.report.loads import CoreLoads, core_loads, link_loads
from axonc.targets import target_class
from axonc.targets.common.floorplan import Floorplan, Frame
from axonc.targets.common.target import Emulator, Listing

_ROWS = 48  # of each table
_TABLE_CELLS = 1_500_000  # in all
_ROUTE_LINKS = 2_000_000
_DECODED_SYNAPSES = 20_000_000  # decoding takes time in proportion
_FEWEST_DECODED = 8  # cores
_MOST_DECODED = 1024  # cores


def machine(build: Build, code: Highlighter, validation: Result | None) -> dict[str, Any] | None:
    chip = target_class(build.target)
    mapped_only = build.manifest["map_only"]
    if mapped_only and not chip.loads_without_synapses:
        return None
    with build.reading_tables():
        emulator = chip.load(build.target_folder, build.manifest["io_map"])
        plan = emulator.floorplan()
        loads = core_loads(build, plan, validation)
        cores = _by_interest(plan, loads)
        routes = _routes(plan, cores)
        tables = {} if mapped_only else _tables(emulator, cores, build.manifest["synapses"], code)
        suppliers = _suppliers(build, emulator, plan)
    link_names = plan.link_names or [f"link {link}" for link in range(len(plan.links))]
    return {
        "frames": [_frame(frame) for frame in plan.frames],
        "labels": [label._replace(x=round(label.x, 2), y=round(label.y, 2)) for label in plan.labels],
        "key": plan.key,
        "cores": plan.cores.round(2),
        "idle": plan.idle.round(2),
        "core_height": plan.core_height,
        "names": plan.names,
        "core_labels": plan.core_labels,
        "contents": plan.contents,
        "places": plan.places,
        "holds": [list(held.items()) for held in plan.holds],
        "suppliers": suppliers,
        "measures": [vars(measure) for measure in loads.measures],
        "faults": loads.faults,
        "links": plan.links.reshape(-1, 4).round(2),
        "link_names": link_names,
        "link_words": plan.link_words,
        "links_are_one_way": plan.links_are_one_way,
        "load": np.rint(plan.load).astype(np.int64),
        "load_unit": plan.load_unit,
        **link_loads(link_names, validation),
        "routes": routes,
        "tables": tables,
    }


def _suppliers(build: Build, emulator: Emulator, plan: Floorplan) -> list[tuple[str, str]]:
    """Where the spikes come from, of each population that is on no core."""
    placed = {name for held in plan.holds for name in held}
    others = [name for name in build.network.by_name if name not in placed]
    return [(name, emulator.locate(name, 0).removeprefix("in ")) for name in others]


def _by_interest(plan: Floorplan, loads: CoreLoads) -> list[int]:
    """First the highest core of each measure and a core of each population, then those with a fault, then the rest."""
    highest = [int(np.argmax(measure.values)) for measure in loads.measures]
    first_core: dict[str, int] = {}
    for core, held in enumerate(plan.holds):
        for population in held:
            first_core.setdefault(population, core)
    with_repeats = [*highest, *sorted(first_core.values()), *loads.faults, *range(len(plan.cores))]
    return list(dict.fromkeys(with_repeats))


def _routes(plan: Floorplan, cores: list[int]) -> dict[int, Array]:
    """The links that each core's spikes cross. Each is stored as the gap from the last, which compresses better."""
    routes = {}
    room = _ROUTE_LINKS
    for core in cores:
        routes[core] = np.diff(plan.route(core), prepend=0)
        room -= len(routes[core])
        if room < 0:
            break
    return routes


def _tables(emulator: Emulator, cores: list[int], synapses: int, code: Highlighter) -> dict[int, list[dict[str, Any]]]:
    affordable = _DECODED_SYNAPSES * len(cores) // max(synapses, 1)
    count = min(max(affordable, _FEWEST_DECODED), _MOST_DECODED)
    tables = {}
    room = _TABLE_CELLS
    for core in progress.track(cores[:count], "decoding"):
        tables[core] = [_listing(listing, code) for listing in emulator.describe_core(core)]
        room -= sum(len(table["rows"]) * len(table["columns"]) for table in tables[core])
        if room < 0:
            break
    return tables


def _frame(frame: Frame) -> dict[str, Any]:
    picture = None
    if frame.weights is not None:
        width = frame.weights.shape[1]
        pixels = frame.weights.astype(np.int8).tobytes()
        picture = [width, base64.b64encode(pixels).decode()]
    return {"label": frame.label, "corners": np.round(frame.corners, 2), "weights": picture}


def _listing(listing: Listing, code: Highlighter) -> dict[str, Any]:
    return {
        "title": listing.title,
        "columns": listing.columns,
        "rows": [list(map(_cell, row)) for row in listing.rows[:_ROWS]],
        "length": len(listing.rows),
        "code": code.number(listing.text, listing.language) if listing.text else None,
    }


def _cell(value: object) -> str:
    return f"{value:.6g}" if isinstance(value, float) else str(value)
