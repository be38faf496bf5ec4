"""What the fabric is asked to connect, and how its traffic looks to the placer."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from axonc.compiler.arrays import ranges, starts
from axonc.compiler.diagnostics import Span
from axonc.compiler.ir.types import Array
from axonc.compiler.mapping.place import Hyperedges, rank_on_site

_CROWD = 256  # senders times receivers, above which an audience is one edge for all its senders
_QUIETEST = 1e-3  # of the mean rate: a core that is expected to be silent still takes table entries
_CONTACT_WEIGHT = 1 / 8  # of a sender's rate: how hard it is drawn towards a crowded audience


@dataclass(frozen=True, eq=False)
class Cores:
    """Arrays have one value for each core."""

    group: Array  # the cores of a group get consecutive blocks of keys, in the order listed
    key_bits: Array  # the low bits of a key that the core uses for itself
    sdram: Array  # the bytes that it needs
    audience: Array  # which of `audiences` it sends to
    audiences: Sequence[Array]  # sets of receiving cores
    rate: Array | None = None  # packets a step
    # A core's population and its place in the model, for error messages.
    describe: Callable[[int], tuple[str, Span | None]] = lambda core: (f"core {core}", None)

    is_pair: Array | None = None  # whether it also takes the next core of its chip, which receives nothing

    def __len__(self) -> int:
        return len(self.group)

    @cached_property
    def receiver_start(self) -> Array:
        return starts(np.array([len(audience) for audience in self.audiences], np.int64))

    @cached_property
    def receivers(self) -> Array:
        """All the audiences, end to end."""
        return np.concatenate([np.zeros(0, np.int64), *self.audiences], dtype=np.int64, casting="unsafe")

    @cached_property
    def processors(self) -> Array:
        return np.ones(len(self), np.int64) + (0 if self.is_pair is None else self.is_pair)

    @cached_property
    def packets(self) -> Array:
        return np.ones(len(self)) if self.rate is None else np.asarray(self.rate, float)

    @property
    def arrivals(self) -> float:
        """The packets that all cores receive in a step. A silent sender counts for a little."""
        rate = self.packets + _QUIETEST * (self.packets.mean() or 1.0)
        return float(rate @ np.diff(self.receiver_start)[self.audience])

    @cached_property
    def fan_in(self) -> Array:
        """The number of cores that each one hears, and itself: the entries that it could cost its chip."""
        senders = np.bincount(self.audience, minlength=len(self.audiences))
        heard = np.bincount(self.receivers, np.repeat(senders, np.diff(self.receiver_start)), len(self))
        return np.asarray(heard.astype(np.int64) + 1)

    def hyperedges(self, cohesion: float) -> Hyperedges:
        """The traffic, for the placer.

        `cohesion` weighs the wish that cores with adjacent keys and one audience share a chip, and so routing entries.
        """
        mean_rate = self.packets.mean() or 1.0
        rate = self.packets.clip(_QUIETEST * mean_rate)
        start = self.receiver_start
        size = np.diff(start)
        senders = np.bincount(self.audience, minlength=len(self.audiences))
        crowded = (senders > 1) & (size > 1) & (senders * size > _CROWD)

        # Most senders have an edge to their whole audience. A crowd has a single edge, from its first member.
        alone = np.flatnonzero(~crowded[self.audience])
        crowds = np.flatnonzero(crowded)
        crowd_rate = np.bincount(self.audience, rate, len(size))[crowds]
        listed = np.concatenate([self.audience[alone], crowds])
        members = self.receivers[ranges(start[listed], start[listed + 1])]

        # A crowd's senders only have to get near it: each is drawn to one of its members, in turn.
        to_crowd = np.flatnonzero(crowded[self.audience])
        crowd = self.audience[to_crowd]
        turn = rank_on_site(crowd) * size[crowd] // senders[crowd]
        contact = self.receivers[start[crowd] + turn]

        # Neighbours in key order that have one audience are drawn to each other.
        in_order = np.argsort(self.group, kind="stable")
        alike = (np.diff(self.group[in_order]) == 0) & (np.diff(self.audience[in_order]) == 0)
        attraction = np.full(alike.sum(), cohesion * mean_rate)

        sources = np.concatenate([alone, self.receivers[start[crowds]], to_crowd, in_order[:-1][alike]])
        weights = np.concatenate([rate[alone], crowd_rate, rate[to_crowd] * _CONTACT_WEIGHT, attraction])
        sinks = np.concatenate([members, contact, in_order[1:][alike]])
        lengths = np.concatenate([size[listed], np.ones(len(sources) - len(listed), np.int64)])
        return Hyperedges(sources, starts(lengths), sinks, weights)


class Parts(NamedTuple):
    """Blocks of the cores' keys that are routed separately."""

    senders: Cores  # one for each part. Their audiences are still cores
    core: Array  # of each part
    number: Array  # of each part, within its core
