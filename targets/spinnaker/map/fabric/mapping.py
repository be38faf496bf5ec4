"""From cores to a machine, placements, keys and compressed tables.

When a table overflows, the remedies are tried from the cheapest up: routes that avoid the full chips, keys sorted by
their route on the fullest one, and then less fan-in on each chip, on a larger machine if the user has not fixed it.
"""

import math
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from axonc.compiler.arrays import distinct, starts
from axonc.compiler.diagnostics import DoesNotFit
from axonc.compiler.ir.types import Array
from axonc.compiler.mapping.place import Hyperedges, NoRoom, Sites, place, rank_on_site
from axonc.compiler.progress import track
from axonc.targets.common.target import Usage
from axonc.targets.spinnaker.format.machine import Machine
from axonc.targets.spinnaker.format.router_table import FULL_MASK, Tables
from axonc.targets.spinnaker.map.fabric.cores import Cores, Parts
from axonc.targets.spinnaker.map.fabric.keys import Keys, allocate_keys, z_order
from axonc.targets.spinnaker.map.fabric.routes import Routes
from axonc.targets.spinnaker.map.fabric.window import Window
from axonc.targets.spinnaker.map.machine_choice import MachineChoice

__all__ = ["Cores", "Mapping", "map_cores"]

_PLACEMENTS = 6  # attempts, before the network is refused
_COHESION = 0.5  # see `Cores.hyperedges`; it doubles with each attempt
_LEAST_THINNING = 1.1  # each attempt divides a chip's fan-in by at least this
_SMALLEST_WINDOW = 8  # chips along a side: one 48-chip board
_WINDOW_MARGIN = 4  # chips added to a window's side
_THINNING = 1.4  # a table shrinks more slowly than the fan-in of its chip, since packets also pass through
_TOLL = 3.0  # hops that a route will add to avoid a full chip
_WITHIN_REACH = 1.25  # a table that is fuller than this needs another placement
_MOST_COMPRESSION = 3  # tables are not tried for a chip that more senders reach than this many times its entries
_ELBOW_ROOM = 2  # a window's chips for each that is needed, so that a compact region fits in it


@dataclass(frozen=True, eq=False)
class Mapping(Keys):
    """Where each core runs, and how its packets travel."""

    machine: Machine
    x: Array  # of each core's chip
    y: Array
    p: Array  # each core's number on its chip
    tables: Tables  # the routing table of each chip that needs one
    chips: int  # how many hold a core
    cores_of_a_chip: int  # that a model can use, on the one of those chips that has the fewest
    link_hops: int  # for one packet from each core
    link_load: float  # packets a step on the busiest link
    usage: tuple[Usage, ...]  # the fullest chip for each resource
    figures: dict[str, Any]  # for the build's report


def map_cores(cores: Cores, choice: MachineChoice, *, thorough: bool = False, parts: Iterable[Parts] = ()) -> Mapping:
    """Places and routes the cores. `thorough` is passed on to the placer. Raises `DoesNotFit`.

    The first of the ways to route `parts` of cores for which the tables have room is taken.
    """
    allocate_keys(cores)  # refuses a network with too many keys before any work is done
    budget = None  # the most fan-in that one chip may have
    too_low = 0  # a budget with which the cores found no room
    too_high = 0  # a fan-in with which a table overflowed
    closest: _Routed | None = None
    for attempt in range(_PLACEMENTS):
        retrying = attempt > 0
        edges = cores.hyperedges(_COHESION * 2**attempt)
        placed = _place(cores, edges, choice, budget, thorough or retrying)
        if placed:
            for routed in _routings(cores, *placed):
                fullness = routed.fullness.max()
                if fullness <= 1:
                    remedies = ["cores are spread over more chips"] if retrying else []
                    return _in_parts(cores, routed, parts, remedies)
                if closest is None or fullness < closest.fullness.max():
                    closest = routed
            fan_in = cores.fan_in.clip(max=budget or np.inf)
            too_high = int(np.bincount(routed.chip, fan_in).max())
            budget = int(too_high / max(_LEAST_THINNING, fullness**_THINNING))
        elif budget is None:
            break
        else:
            too_low = budget
        if budget <= too_low:
            budget = (too_low + too_high) // 2
        budget = max(1, budget)
    if closest is None:
        raise _no_room(cores, choice)
    raise _overflow(cores, closest)


def _place(
    cores: Cores, edges: Hyperedges, choice: MachineChoice, budget: int | None, thorough: bool
) -> tuple[Window, Array] | None:
    """Each core's chip, in a window of the first machine that has room. `budget` bounds a chip's summed fan-in."""
    fan_in = [] if budget is None else [cores.fan_in.clip(max=budget)]
    demand = np.stack([cores.processors, cores.sdram, *fan_in], axis=1)
    for machine in choice.machines():
        largest = np.array([choice.board.cores, machine.sdram.max(), budget or 0])[: demand.shape[1]]
        if (demand.max(0) > largest).any():
            return None
        chips = (demand.sum(0) / largest.clip(1)).max()
        if chips > np.count_nonzero(machine.cores):
            continue
        side = max(_SMALLEST_WINDOW, math.ceil(math.sqrt(_ELBOW_ROOM * chips)) + _WINDOW_MARGIN)
        while True:
            window = Window.of(machine, side)
            capacity = np.tile(largest, (len(window.x), 1))
            capacity[:, 0] = window.free_cores
            capacity[:, 1] = machine.sdram[window.x, window.y]
            sites = Sites(window.x, window.y, capacity, window.distance)
            try:
                return window, place(demand, edges, sites, thorough=thorough)
            except NoRoom:
                if window.whole:
                    break
                side *= 2
    return None


@dataclass(frozen=True, eq=False)
class _Routed:
    """One attempt at routing a placement."""

    chip: Array  # of each core, numbered within the window
    routes: Routes
    keys: Keys
    tables: Tables
    entries: Array  # on each chip of the window
    fullness: Array  # each chip's entries over its router's capacity
    remedies: list[str]  # what was done to make the tables fit, for the report


def _routings(cores: Cores, window: Window, chip: Array) -> Iterator[_Routed]:
    """Ways to route one placement, for as long as one might fit."""
    machine = window.machine
    x = window.x[chip]
    y = window.y[chip]
    first_processor = starts(cores.processors)[:-1]
    p = machine.first_core(x, y) + rank_on_site(np.repeat(chip, cores.processors))[first_processor]

    by_place = (z_order(x, y), p)
    keys = allocate_keys(cores, *by_place)
    direct = _tabulate(chip, Routes(cores, window, chip, p, np.zeros(len(window.x))), keys, [])
    yield direct

    # Detours cannot help when the overflow is both deep and on more than an eighth of the chips.
    overfull = direct.fullness > 1
    widespread = overfull.sum() > max(2, len(direct.tables) // 8)
    if direct.fullness.max() > _WITHIN_REACH and widespread:
        return
    toll = _TOLL * overfull * direct.fullness
    detoured = _tabulate(chip, Routes(cores, window, chip, p, toll), keys, ["routes avoid full chips"])
    yield detoured

    best = min(direct, detoured, key=lambda tried: tried.fullness.max())
    passing = best.routes.passing(int(np.argmax(best.fullness)))
    route = np.full(len(cores), -1)
    route[passing.sender] = passing.route
    keys = allocate_keys(cores, route, *by_place)
    yield _tabulate(chip, best.routes, keys, [*best.remedies, "keys follow the routes of the fullest chip"])


def _tabulate(chip: Array, routes: Routes, keys: Keys, remedies: list[str]) -> _Routed:
    window = routes.window
    limit = window.machine.router_entries[window.x, window.y]
    tables = Tables()
    entries = np.zeros(len(limit), np.int64)
    for at in track(routes.chips, "compressing routing tables"):
        table = routes.passing(at).table(keys)
        if table:
            tables[int(window.x[at]), int(window.y[at])] = table
            entries[at] = len(table)
    return _Routed(chip, routes, keys, tables, entries, entries / limit.clip(0.5), remedies)


def _in_parts(cores: Cores, whole: _Routed, ways: Iterable[Parts], remedies: list[str]) -> Mapping:
    """The same placement and keys, with parts of cores routed separately if the tables have room."""
    window = whole.routes.window
    limit = window.machine.router_entries[window.x, window.y]
    for senders, core, number in ways:
        routes = Routes(senders, window, whole.chip, whole.routes.p, whole.routes.toll, home=whole.chip[core])
        if (routes.senders_by_chip > _MOST_COMPRESSION * limit).any():
            continue
        key = whole.keys.key[core] + (number << senders.key_bits)
        keys = replace(whole.keys, key=key, mask=FULL_MASK & -(1 << senders.key_bits))
        split = _tabulate(whole.chip, routes, keys, whole.remedies)
        if split.fullness.max() <= 1:
            hops = round((routes.trees.hops[routes.tree_of_core] / np.bincount(core)[core]).sum())
            return _mapping(cores, replace(split, keys=whole.keys), remedies, senders.packets, hops)
    return _mapping(cores, whole, remedies, cores.packets, whole.routes.link_hops)


def _mapping(cores: Cores, routed: _Routed, remedies: list[str], packets: Array, link_hops: int) -> Mapping:
    """`packets` are those of each sender that `routed` has a route for."""
    routes = routed.routes
    chip = routed.chip
    window = routes.window
    machine = window.machine
    chips = len(window.x)
    remedies = remedies + routed.remedies

    def fullest(resource: str, used: Array, capacity: Array) -> Usage:
        at = np.argmax(used / capacity.clip(1))
        return Usage(resource, int(used[at]), int(capacity[at]), f"chip ({window.x[at]}, {window.y[at]})")

    usage = (
        fullest("cores of a chip", np.bincount(chip, cores.processors, chips), window.free_cores),
        fullest("SDRAM bytes", np.bincount(chip, cores.sdram, chips), machine.sdram[window.x, window.y]),
        fullest("router entries", routed.entries, machine.router_entries[window.x, window.y]),
    )
    figures = {
        "machine": f"{machine.width}x{machine.height}",
        "link_hops": link_hops,
        "largest_routing_table": int(routed.entries.max()),
        "routing_entries": int(routed.entries.sum()),
        **({"routing_remedies": remedies} if remedies else {}),
    }
    return Mapping(
        **vars(routed.keys),
        machine=machine,
        x=window.x[chip],
        y=window.y[chip],
        p=routes.p,
        tables=routed.tables,
        chips=len(distinct(chip)),
        cores_of_a_chip=int(window.free_cores[chip].min()),
        link_hops=link_hops,
        link_load=routes.busiest_link(packets),
        usage=usage,
        figures=figures,
    )


def _no_room(cores: Cores, choice: MachineChoice) -> DoesNotFit:
    *_, machine = choice.machines()
    if cores.sdram.max() > machine.sdram.max():
        name, span = cores.describe(int(np.argmax(cores.sdram)))
        return DoesNotFit(
            f"a core of '{name}' does not fit in a chip's SDRAM",
            span,
            notes=[f"it needs {cores.sdram.max():,} bytes; a chip has {machine.sdram.max():,}"],
            help="put fewer neurons on a core, with -O neurons_per_core",
        )
    window = Window.of(machine, max(machine.cores.shape))
    name, span = cores.describe(int(np.argmax(np.bincount(cores.group)[cores.group])))
    return DoesNotFit(
        f"the network does not fit on the {machine.width}x{machine.height} machine",
        span,
        notes=[
            f"it needs {cores.processors.sum():,} cores and {cores.sdram.sum():,} bytes of SDRAM; "
            f"'{name}' takes the most cores",
            f"the {len(window.x):,} chips that work and are connected have {window.free_cores.sum():,} free cores and "
            f"{machine.sdram[window.x, window.y].sum():,} bytes",
        ],
        help="put more neurons on a core, with -O neurons_per_core"
        + (", or leave the machine out to get the smallest that fits" if choice.fixed else ""),
    )


def _overflow(cores: Cores, closest: _Routed) -> DoesNotFit:
    window = closest.routes.window
    at = int(np.argmax(closest.fullness))
    x = window.x[at]
    y = window.y[at]
    senders = closest.routes.passing(at).sender
    residents = np.flatnonzero(closest.chip == at)
    name, span = cores.describe(int(residents[0] if len(residents) else senders[0]))
    return DoesNotFit(
        f"the routing table of chip ({x}, {y}), which serves '{name}', overflows",
        span,
        notes=[
            f"packets of {len(senders):,} cores reach it, and need {closest.entries[at]:,} entries after compression; "
            f"it has {window.machine.router_entries[x, y]:,}",
            "other routes, keys and placements did no better",
        ],
        help="use a larger machine, more neurons on a core, or fewer projections from each population",
    )
