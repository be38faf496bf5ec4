"""Follows every key of every sender through the tables, as the routers would.

Keys travel as patterns (a key and a mask), all of a sender's at once. Where an entry matches only some keys of a
pattern, the pattern is halved and each half is looked up again, so the result holds for each key.
"""

from collections.abc import Callable
from dataclasses import dataclass
from itertools import pairwise

import numpy as np

from axonc.compiler.diagnostics import BuildFault
from axonc.compiler.ir.types import Array
from axonc.targets.spinnaker.format.machine import LINK_NAMES, LINKS, Machine
from axonc.targets.spinnaker.format.router_table import FULL_MASK, Table, Tables

# `port` is the link that a packet leaves by or last left by (-1 on its own chip), or the core that it reaches.
_FIELDS = [("source", "i4"), ("key", "i8"), ("mask", "i8"), ("x", "i4"), ("y", "i4")]
_PACKET = np.dtype([*_FIELDS, ("port", "i4")])
# Senders are followed in batches, to bound memory.
_DELIVERIES = 1 << 19  # the aim for a batch, if every core heard every other
_FEWEST_SENDERS = 128  # in a batch
_COMPARISONS = 1 << 20  # made at a time


@dataclass(frozen=True, eq=False)
class Walk:
    """In each record, `key` and `mask` pick those keys of sender `source` that it is about."""

    deliveries: Array  # source, key, mask, x, y, p
    crossings: Array  # source, key, mask, x, y, link
    lost: Array  # source, key, mask, x, y: their own chip has no entry for them
    share: Array  # of its sender's keys that each crossing carries

    def link_load(self, packets: Array) -> tuple[Array, Array]:
        """The links in use, as rows of x, y and link, and their packets, given those of each sender."""
        x, y, link = (self.crossings[name] for name in ("x", "y", "link"))
        _, first, which = np.unique(x << 16 | y << 4 | link, return_index=True, return_inverse=True)
        load = np.bincount(which, packets[self.crossings["source"]] * self.share, len(first))
        return np.stack([x, y, link], axis=1)[first], load

    def router_visits(self, packets: Array) -> float:
        return float(packets.sum() + packets[self.crossings["source"]] @ self.share)


def walk(
    machine: Machine,
    tables: Tables,
    x: Array,
    y: Array,
    key: Array,
    count: Array,
    receive: Callable[[Array], None] | None = None,
) -> Walk:
    """Sender i, on chip (x[i], y[i]), sends `count[i]` keys from `key[i]` up, which starts an aligned block.

    If there is a `receive`, it is handed the deliveries of some senders at a time, and the result keeps none.
    Raises `BuildFault` for a packet that circles, or is sent down a dead link or to a core that no model can use.
    """
    x, y, key, count = (np.asarray(values, np.int64) for values in (x, y, key, count))
    packets = _first_packets(machine, x, y, key, count)
    parts = []
    splits = min(len(packets) ** 2 // _DELIVERIES, len(packets) // _FEWEST_SENDERS)
    for batch in np.array_split(packets, 1 + splits):
        arrived, *others = _follow(machine, tables, batch, key + count)
        arrived = arrived.view([*_FIELDS, ("p", "i4")])
        if receive:
            receive(arrived)
        parts.append((arrived[:0].copy() if receive else arrived, *others))
    arrived, crossed, lost = map(np.concatenate, zip(*parts, strict=True))
    keys = 2.0 ** np.bitwise_count(FULL_MASK & ~crossed["mask"])
    block = 2.0 ** np.frexp(count - 1)[1]
    crossings = crossed.view([*_FIELDS, ("link", "i4")]).view(np.recarray)
    return Walk(arrived.view(np.recarray), crossings, lost.view(np.recarray), keys / block[crossed["source"]])


def _follow(machine: Machine, tables: Tables, packets: Array, key_stop: Array) -> tuple[Array, Array, Array]:
    """The packets' deliveries, their crossings, and those that are lost."""
    deliveries, crossings, lost = ([packets[:0]] for _ in range(3))
    landmarks = np.zeros(0, np.int64)
    hops = 0
    while len(packets):
        packets, route, matched = _look_up(machine, tables, packets, key_stop)
        lost.append(packets[~matched & (packets["port"] < 0)])
        straight = np.flatnonzero(~matched & (packets["port"] >= 0))
        route[straight, packets["port"][straight]] = True
        deliveries.append(_copies(packets, route[:, LINKS:]))
        leaving = _copies(packets, route[:, :LINKS])
        crossings.append(leaving)
        _refuse(leaving, ~machine.links[leaving["x"], leaving["y"], leaving["port"]], "is sent down dead link {link}")

        # A circling packet must come back to where it was after some power of two of hops (Brent's method).
        places = leaving["key"] << 24 | leaving["x"] << 16 | leaving["y"] << 8 | leaving["port"]
        again = np.ones(len(places), bool)
        again[np.unique(places, return_index=True)[1]] = False
        _refuse(leaving, again | np.isin(places, landmarks), "loops: it leaves twice by link {link}")
        hops += 1
        if hops.bit_count() == 1:
            landmarks = places
        packets = leaving.copy()
        packets["x"], packets["y"] = machine.over_link(leaving["x"], leaving["y"], leaving["port"])
    arrived = np.concatenate(deliveries)
    crossed = np.concatenate(crossings)
    absent = ~machine.has_core(arrived["x"], arrived["y"], arrived["port"])
    _refuse(arrived, absent, "is sent to core {port}, which is dead or reserved")
    return arrived, crossed, np.concatenate(lost)


def _first_packets(machine: Machine, x: Array, y: Array, key: Array, count: Array) -> Array:
    packets = np.empty(len(key), _PACKET)
    packets["source"] = np.arange(len(key))
    packets["key"] = key
    packets["port"] = -1
    packets["x"] = x
    packets["y"] = y
    open_bits = np.frexp(count - 1)[1].astype(np.int64)  # the exponent is the bit length
    packets["mask"] = FULL_MASK & -(1 << open_bits)
    _refuse(packets, ~machine.has_chip(x, y), "comes from a chip that the machine lacks")
    _refuse(packets, key & ~packets["mask"] != 0, "does not start an aligned block of its sender's keys")
    packets = packets[count > 0]
    packets = packets[np.argsort(packets["key"], kind="stable")]
    _refuse(packets[1:], packets["key"][1:] < (key + count)[packets["source"][:-1]], "belongs to two senders")
    return packets


def _look_up(machine: Machine, tables: Tables, packets: Array, key_stop: Array) -> tuple[Array, Array, Array]:
    """The packets, halved until each matches as a whole; their routes; and whether they matched an entry."""
    settled = []
    while len(packets):
        packets = packets[np.argsort(packets["x"] << 8 | packets["y"], kind="stable")]
        route = np.zeros((len(packets), LINKS + machine.board.cores), bool)
        matched = np.zeros(len(packets), bool)
        undecided = np.zeros(len(packets), np.int64)  # the bits that the entry tests and the pattern leaves open
        bounds = np.flatnonzero(np.diff(packets["x"] << 8 | packets["y"], prepend=-1, append=-1)).tolist()
        for start, stop in pairwise(bounds):
            table = tables.get((int(packets["x"][start]), int(packets["y"][start])))
            if not table:
                continue
            batch = max(1, _COMPARISONS // len(table))
            for first in range(start, stop, batch):
                part = slice(first, min(stop, first + batch))
                entry, matched[part] = _first_overlap(table, packets[part])
                route[part] = table.route[entry] & matched[part, None]
                undecided[part] = table.mask[entry] & (~packets["mask"][part] * matched[part])
        whole = undecided == 0
        settled.append((packets[whole], route[whole], matched[whole]))

        # Halve the other patterns at their highest open bit, so that each stays a block of consecutive keys.
        low = packets[~whole]
        bit = ((FULL_MASK & ~low["mask"]) + 1) >> 1
        low["mask"] |= bit
        high = low.copy()
        high["key"] |= bit
        packets = np.concatenate([low, high[high["key"] < key_stop[high["source"]]]])
    packets, route, matched = (np.concatenate(column) for column in zip(*settled, strict=True))
    return packets, route, matched


def _first_overlap(table: Table, packets: Array) -> tuple[Array, Array]:
    """For each pattern, the first entry that matches any of its keys, and whether there is one."""
    key = packets["key"].astype(np.uint32)[:, None]
    mask = packets["mask"].astype(np.uint32)[:, None]
    overlaps = ((key ^ table.key.astype(np.uint32)) & mask & table.mask.astype(np.uint32)) == 0
    overlaps &= table.key & ~table.mask == 0  # a key bit outside the mask never matches
    entry = overlaps.argmax(1)
    return entry, overlaps[np.arange(len(entry)), entry]


def _copies(packets: Array, ports: Array) -> Array:
    which, port = np.nonzero(ports)
    copies = packets[which]
    copies["port"] = port
    return np.asarray(copies)


def _refuse(packets: Array, faulty: Array, what: str) -> None:
    if faulty.any():
        _, key, _, x, y, port = packets[np.argmax(faulty)].item()
        raise BuildFault(f"key {key:#010x} at chip ({x}, {y}) " + what.format(port=port, link=LINK_NAMES[port % LINKS]))
