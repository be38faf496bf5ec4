"""Routes a multicast tree from each placed core to its audience, and derives each chip's routing table."""

from dataclasses import dataclass

import numpy as np

from axonc.compiler.arrays import distinct, ranges, stable_order, starts
from axonc.compiler.ir.types import Array
from axonc.compiler.mapping.route import Trees, multicast_trees
from axonc.targets.spinnaker.format.machine import LINKS
from axonc.targets.spinnaker.format.router_table import Table
from axonc.targets.spinnaker.map.fabric.compress import compress, merge_runs
from axonc.targets.spinnaker.map.fabric.cores import Cores
from axonc.targets.spinnaker.map.fabric.keys import Keys
from axonc.targets.spinnaker.map.fabric.window import Window


@dataclass(frozen=True)
class Passing:
    """The cores whose packets reach one chip, and what its router must do with them."""

    sender: Array  # the sending cores
    route: Array  # for each sender, a row of `routes`
    defaultable: Array  # for each sender, whether its packets go straight through and so need no entry
    routes: Array  # the distinct routes: [route, 6 links and then each core], as booleans

    def table(self, keys: Keys) -> Table:
        order = np.argsort(keys.key[self.sender])
        sender = self.sender[order]
        runs = merge_runs(keys.key[sender], keys.mask[sender], self.route[order], self.defaultable[order])
        key, mask, route = compress(*runs)
        return Table(key, mask, self.routes[route])


class Routes:
    """Cores on one chip with one audience share a tree, so all-to-all populations cost chips squared at most."""

    def __init__(
        self, cores: Cores, window: Window, chip: Array, p: Array, toll: Array, home: Array | None = None
    ) -> None:
        """`chip` and `p` are those of the receivers. If the senders are parts of cores, `home` has their chips."""
        self.toll = toll
        self.window = window
        self.p = p
        chips = len(window.x)
        audiences = len(cores.audiences)
        self.receivers = cores.receivers
        self.heard = np.repeat(np.arange(audiences), np.diff(cores.receiver_start))  # each receiver's audience

        # A stop is a chip that holds members of an audience, coded as audience * chips + chip.
        stops = distinct(self.heard * chips + chip[cores.receivers])
        stop_start = np.searchsorted(stops, np.arange(audiences + 1) * chips)

        # There is a tree for each pair of an audience and a sending chip, coded in the same way.
        pair, self.tree_of_core = np.unique(
            cores.audience * chips + (chip if home is None else home), return_inverse=True
        )
        self.audience = pair // chips
        roots = pair % chips
        first = stop_start[self.audience]
        last = stop_start[self.audience + 1]
        sinks = stops[ranges(first, last)] % chips
        self.trees: Trees = multicast_trees(window.links, roots, starts(last - first), sinks, toll)
        self.tree_of_step = np.repeat(np.arange(len(pair)), np.diff(self.trees.start))
        self._steps = _Bins(self.trees.node, chips)
        self._arrivals = _Bins(chip[cores.receivers], chips)
        self._senders = _Bins(self.tree_of_core, len(pair))

    @property
    def chips(self) -> list[int]:
        """The chips that any packet reaches."""
        return [int(chip) for chip in np.flatnonzero(np.diff(self._steps.start))]

    @property
    def senders_by_chip(self) -> Array:
        """How many senders' packets reach each chip."""
        return np.bincount(self.trees.node, np.bincount(self.tree_of_core)[self.tree_of_step], len(self.window.x))

    @property
    def link_hops(self) -> int:
        """How many links are crossed if each core sends one packet."""
        return int(self.trees.hops[self.tree_of_core].sum())

    def busiest_link(self, packets: Array) -> float:
        load = np.bincount(self.tree_of_core, packets)[self.tree_of_step]
        leaving = (load * (self.trees.ports >> link & 1) for link in range(LINKS))
        return max(float(np.bincount(self.trees.node, packets).max()) for packets in leaving)

    def passing(self, chip: int) -> Passing:
        steps = self._steps[chip]
        tree = self.tree_of_step[steps]
        ports = self.trees.ports[steps]
        heading = self.trees.heading[steps]
        to_links = (ports[:, None] >> np.arange(LINKS) & 1) == 1
        to_cores = self._deliveries(chip, tree)
        route = np.hstack([to_links, to_cores])

        # Distinct routes are found quickly by viewing each as one string of bytes.
        packed = np.packbits(route, axis=1)
        as_bytes = packed.view(f"V{packed.shape[1]}")[:, 0]
        _, example, route_number = np.unique(as_bytes, return_index=True, return_inverse=True)
        goes_straight = (heading >= 0) & (ports == 1 << heading.clip(0))
        defaultable = goes_straight & ~to_cores.any(1)

        first = self._senders.start[tree]
        last = self._senders.start[tree + 1]
        sender = self._senders.order[ranges(first, last)]
        senders = last - first
        return Passing(sender, np.repeat(route_number, senders), np.repeat(defaultable, senders), route[example])

    def _deliveries(self, chip: int, tree: Array) -> Array:
        """[tree, core of the chip]: whether that core receives the tree's packets."""
        audiences, audience_of_tree = np.unique(self.audience[tree], return_inverse=True)
        arrivals = self._arrivals[chip]
        arrivals = arrivals[np.isin(self.heard[arrivals], audiences)]
        audience = np.searchsorted(audiences, self.heard[arrivals])
        core = self.p[self.receivers[arrivals]]
        delivered = np.zeros((len(audiences), self.window.machine.board.cores), bool)
        delivered[audience, core] = True
        return np.asarray(delivered[audience_of_tree])


class _Bins:
    """The positions at which each value occurs."""

    def __init__(self, values: Array, limit: int) -> None:
        self.order = stable_order(values, limit)
        self.start = starts(np.bincount(values, minlength=limit))

    def __getitem__(self, value: int) -> Array:
        return self.order[self.start[value] : self.start[value + 1]]
