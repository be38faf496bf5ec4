"""Which packets reach which cores, as the walk through the routing tables shows it.

A core mostly gets all of a sender's keys or none. Where the tables route blocks of them separately, it gets only some.
So the lines are cut into *parts* wherever any core's share begins or ends, and a core hears a part whole or not at all.
"""

from collections.abc import Callable
from functools import cached_property
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from axonc.compiler.arrays import distinct, ranges, stable_order, starts
from axonc.compiler.ir.types import Array
from axonc.targets.spinnaker.emulate.walk import walk
from axonc.targets.spinnaker.format.layouts import COLOUR_BITS
from axonc.targets.spinnaker.format.machine import Machine
from axonc.targets.spinnaker.format.router_table import FULL_MASK, Tables


class Senders(NamedTuple):
    """Each array has one value for each core."""

    x: Array
    y: Array
    key: Array
    mask: Array
    first_line: Array  # and lastly the number of lines


class Hearing:
    def __init__(
        self,
        machine: Machine,
        tables: Tables,
        senders: Senders,
        cores_at: Callable[[Array, Array, Array], Array],
        refuse: Callable[[Array, str], None],
    ) -> None:
        """`cores_at` gives the core at each (x, y, p), or -1. `refuse` raises a fault for the first core marked."""
        self._senders = senders
        cores = np.arange(len(senders.key))
        by_key = np.argsort(senders.key)
        rank = np.argsort(by_key)
        # When all cores hear each other the deliveries are many, so each is kept as one small number.
        small = np.min_scalar_type(len(cores) ** 2)
        heard = []
        pieces = [np.zeros((3, 0), np.int64)]

        def receive(deliveries: Array) -> None:
            source = deliveries["source"]
            receiver = cores_at(deliveries["x"], deliveries["y"], deliveries["p"])
            refuse(np.isin(cores, source[receiver < 0]), "reaches an idle core")
            heard.append(distinct(receiver * len(cores) + rank[source]).astype(small))
            is_piece = deliveries["mask"] != senders.mask[source]
            splits_colours = deliveries["mask"] & ((1 << COLOUR_BITS) - 1) > 0
            refuse(np.isin(cores, source[splits_colours]), "has keys that a routing entry sends different ways")
            pieces.append(np.stack([receiver[is_piece], *self._lines_of(deliveries[is_piece])]))

        key_counts = (FULL_MASK & ~senders.mask) + 1
        self.walk = walk(machine, tables, senders.x, senders.y, senders.key, key_counts, receive)
        refuse(np.isin(cores, self.walk.lost["source"]), "has no routing entry on its chip, so its packets are lost")
        pairs = np.concatenate(heard)
        heard.clear()
        pairs.sort()
        # Where each core's senders begin in `heard`, which has them in the order of their keys.
        self.first = pairs.searchsorted((np.arange(len(cores) + 1) * len(cores)).astype(small))
        for start, stop in pairwise(self.first):
            pairs[start:stop] = by_key[pairs[start:stop] % len(cores)]
        self.heard = pairs

        receiver, low, high = np.concatenate(pieces, axis=1)
        self.first_line = distinct(np.r_[senders.first_line, low, high])  # of each part
        self._pieces = np.stack([low, high])[:, stable_order(receiver, len(cores))]
        self._first_piece = starts(np.bincount(receiver, minlength=len(cores)))

    def _lines_of(self, pieces: Array) -> tuple[Array, Array]:
        """The run of lines that each block of keys has. One beyond a core's last line stands for that line."""
        source = pieces["source"]
        first = self._senders.first_line[source]
        stop = self._senders.first_line[source + 1]
        low = first + ((pieces["key"] - self._senders.key[source]) >> COLOUR_BITS)
        high = low + (((FULL_MASK & ~pieces["mask"]) + 1) >> COLOUR_BITS)
        return np.minimum(low, stop - 1), np.where(low < stop, np.minimum(high, stop), stop - 1)

    @cached_property
    def line_part(self) -> Array:
        return np.repeat(np.arange(len(self.first_line) - 1), np.diff(self.first_line))

    def senders(self, core: int) -> Array:
        """The cores of which it gets any keys."""
        return np.asarray(self.heard[self.first[core] : self.first[core + 1]], np.int64)

    def parts(self, core: int) -> Array:
        """The parts that reach it."""
        first_line = self._senders.first_line
        low, high = self._pieces[:, self._first_piece[core] : self._first_piece[core + 1]]
        whole = self.senders(core)
        if len(low):
            whole = np.setdiff1d(whole, first_line.searchsorted(low, "right") - 1)
        low = np.r_[low, first_line[whole]]
        high = np.r_[high, first_line[whole + 1]]
        first, stop = self.first_line.searchsorted(np.stack([low, high]))
        return ranges(first, stop)

    def hears_in_parts(self, core: int) -> bool:
        return bool(self._first_piece[core] < self._first_piece[core + 1])

    def misses(self, core: int, lines: Array) -> Array:
        """Whether each of these lines of its senders fails to reach it."""
        if not self.hears_in_parts(core):
            return np.zeros(len(lines), bool)
        return ~np.isin(self.line_part[lines], self.parts(core))
