"""Who sends to whom: for whole cores, and for the parts of a core, which can be routed separately.

A *part* is an aligned block of a core's keys. Where its neurons reach fewer cores than the core's others do, a route
of its own saves packets, at the price of more entries in the routers' tables.
"""

from collections.abc import Iterator
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from axonc.compiler.arrays import distinct, ranges, starts
from axonc.compiler.ir.types import Array
from axonc.targets.spinnaker.format.layouts import COLOUR_BITS
from axonc.targets.spinnaker.map.fabric.cores import Cores, Parts

SMALLEST_PART = 16  # neurons
_WORTH_SPLITTING = 0.9  # parts must bring the packets that cores receive down to this share
_MOST_PARTS = 200_000


class Needed(NamedTuple):
    """Each entry is a run of neurons whose spikes a core needs. Neurons are numbered over all populations."""

    low: Array
    high: Array
    receiver: Array


def audiences_of(low: Array, high: Array, receiver: Array, senders: int) -> tuple[Array, list[Array]]:
    """Senders `low[i]:high[i]` reach `receiver[i]`. Runs of senders that no range tells apart share an audience.

    Returns the number of each sender's audience, and the cores in each audience.
    """
    # Drop repeats, with each triple packed into one integer.
    triples = distinct((low * (senders + 1) + high) * senders + receiver)
    bounds, receiver = np.divmod(triples, senders)
    low, high = np.divmod(bounds, senders + 1)

    # The ends of the ranges divide the senders into runs, and each run has one audience.
    edges = distinct(np.r_[0, low, high, senders])
    audience = np.repeat(np.arange(len(edges) - 1), np.diff(edges))
    first_run = edges.searchsorted(low)
    stop_run = edges.searchsorted(high)
    pairs = distinct(ranges(first_run, stop_run) * senders + np.repeat(receiver, stop_run - first_run))
    members = pairs % senders
    first_member = pairs.searchsorted(np.arange(len(edges)) * senders).tolist()
    return audience, [members[start:end] for start, end in pairwise(first_member)]


class Splitter:
    """Cuts the keys of cores into parts. The cores of delay extensions, which follow the others, stay whole."""

    def __init__(self, cores: Cores, first_neuron: Array, needed: Needed, whole: Needed, packets: Array) -> None:
        """`first_neuron` is that of each slice, and lastly the number of neurons. `whole` counts in cores.

        `packets` is the running sum of what each neuron sends in a step.
        """
        self._cores = cores
        self._first_neuron = first_neuron
        self._needed = needed
        self._whole = whole
        self._packets = packets

    def arrivals(self) -> float:
        """The packets that cores receive in a step, with the smallest parts that pay."""
        parts = next(self.ways(), None)
        return self._cores.arrivals if parts is None else parts.senders.arrivals

    def ways(self) -> Iterator[Parts]:
        """From the smallest parts up, for as long as they pay."""
        if not len(self._needed.low):
            return
        for bits in range((SMALLEST_PART - 1).bit_length(), int(self._cores.key_bits.max()) - COLOUR_BITS):
            counts = 1 << (self._cores.key_bits - COLOUR_BITS - bits).clip(min=0)
            counts[len(self._first_neuron) - 1 :] = 1
            if counts.sum() > _MOST_PARTS:
                continue
            parts = self._split(bits, counts)
            if parts.senders.arrivals >= _WORTH_SPLITTING * self._cores.arrivals:
                return
            yield parts

    def _split(self, bits: int, counts: Array) -> Parts:
        """Into parts of 2**bits neurons, of which each core has so many."""
        cores = self._cores
        first_neuron = self._first_neuron
        first_part = starts(counts)
        core = np.repeat(np.arange(len(counts)), counts)
        index = ranges(0 * counts, counts)

        def part_of(neuron: Array) -> Array:
            home = first_neuron.searchsorted(neuron, "right") - 1
            return np.asarray(first_part[home] + ((neuron - first_neuron[home]) >> bits))

        low = np.r_[part_of(self._needed.low), first_part[self._whole.low]]
        high = np.r_[part_of(self._needed.high - 1) + 1, first_part[self._whole.high]]
        receiver = np.r_[self._needed.receiver, self._whole.receiver]
        audience, audiences = audiences_of(low, high, receiver, len(core))

        # Keys that no neuron has go the way of the core's last neuron, and so need no entries of their own.
        rate = cores.packets[core]
        own = np.flatnonzero(core < len(first_neuron) - 1)
        stop = first_neuron[core[own] + 1]
        start = first_neuron[core[own]] + (index[own] << bits)
        audience[own] = audience[part_of(np.minimum(start, stop - 1))]
        rate[own] = self._packets[np.minimum(start + (1 << bits), stop)] - self._packets[np.minimum(start, stop)]

        key_bits = np.where(counts > 1, bits + COLOUR_BITS, cores.key_bits)[core]
        senders = Cores(cores.group[core], key_bits, np.zeros_like(core), audience, audiences, rate)
        return Parts(senders, core, index)
