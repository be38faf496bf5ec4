"""Axons: how a DPU finds what a spike reaches.

A spike first waits, in the host or on its own DPU, and then arrives as an event on an *axon*. Every length of wait
that is in use gets a run of axons, with one for each neuron of the network. What is left of a synapse's delay is spent
in the ring of input cells. A *tap* indexes a run of axons, and gives the place of each one's row of synapses.
"""

import numpy as np

from axonc.compiler.diagnostics import DoesNotFit
from axonc.compiler.ir.network import Projection
from axonc.compiler.ir.types import Array
from axonc.targets.upmem.format import layout
from axonc.targets.upmem.lower.neurons import is_hosted
from axonc.targets.upmem.map.estimate import share_bits
from axonc.targets.upmem.map.plan import Plan

# An index is dense. Only a gap this long in its axons starts a new tap, since every tap reads all events.
_WORTHWHILE_GAP = 1 << 14
_MOST_GAPS = 7
_AXON_LIMIT = 1 << 31  # axons are numbered with an int32


class AxonTable:
    """Numbers the waits as they turn up, and notes the routes that the host needs for them.

    A wait is a number of steps. Those on a DPU are written as negative.
    """

    def __init__(self, plan: Plan) -> None:
        self._plan = plan
        self._neurons = plan.network.neuron_count
        self._wait_numbers: dict[int, int] = {}
        self._routed: set[tuple[int, str]] = set()  # the waits in the host, each with its source population

    @property
    def count(self) -> int:
        return len(self._wait_numbers) * self._neurons

    def number(self, projection: Projection, source: str, neurons: Array, delays: Array) -> tuple[Array, Array]:
        """The axon of each neuron and delay, and the rest of the delay, for the ring. One delay may serve all."""
        waits, ring_slots = self._split_delays(source, delays)
        distinct_waits, which = np.unique(waits, return_inverse=True)
        first_axons = []
        for wait in distinct_waits.tolist():
            number = self._wait_numbers.setdefault(wait, len(self._wait_numbers))
            first_axons.append(number * self._neurons + self._plan.first[source])
            if wait >= 0:
                self._routed.add((wait, source))
        if self.count >= _AXON_LIMIT:
            raise DoesNotFit(
                f"projection '{projection.name}' has too many different delays for upmem",
                projection.span,
                notes=[f"{len(self._wait_numbers):,} delays of {self._neurons:,} neurons are more than 2**31 axons"],
                help="round the delays to fewer values",
            )
        return np.array(first_axons, np.int32)[which] + neurons, ring_slots

    def first_of(self, projection: Projection, neuron: int) -> tuple[int, int, int]:
        """The `first` and `delay` of a tap from this source neuron on, and the slot of the projection's one delay."""
        source = projection.pre.population
        delay = np.array([projection.delay.value])
        (axon,), (ring_slot,) = self.number(projection, source, np.array([neuron]), delay)
        (wait,), _ = self._split_delays(source, delay)
        if wait < 0:  # a DPU's own events name the neuron
            return self._plan.first[source] + neuron, int(-wait), int(ring_slot)
        return int(axon), 0, int(ring_slot)

    def _split_delays(self, source: str, delays: Array) -> tuple[Array, Array]:
        """Each delay as a wait and a slot of the ring."""
        partition = self._plan.partition
        hosted = is_hosted(self._plan.network[source])
        is_local = (delays < partition.window) & (not hosted)
        # A spike that goes from a DPU to the host cannot come back before the next launch.
        shortest_wait = np.where(is_local | hosted, 1, partition.window)
        ring_slots = (delays - shortest_wait) % partition.ring
        waits = delays - ring_slots
        return np.where(is_local, -waits, waits), ring_slots

    def routes(self) -> Array:
        """The host's routes. Neighbouring populations with the same wait share one."""
        plan = self._plan
        runs = sorted((wait, plan.first[name], plan.network[name].size) for wait, name in self._routed)
        routes: list[tuple[int, int, int, int]] = []
        for wait, first, size in runs:
            if routes:
                last_first, last_size, last_wait, last_axon = routes[-1]
                if last_wait == wait and last_first + last_size == first:
                    routes[-1] = (last_first, last_size + size, wait, last_axon)
                    continue
            axon = self._wait_numbers[wait] * self._neurons + first
            routes.append((first, size, wait, axon))
        return np.array(routes, layout.ROUTE)

    def index(self, axons: Array, item_bytes: int, start: int) -> tuple[int, bytes]:
        """The number of taps, and the bytes of the taps and their indexes.

        Those bytes are to lie at the offset `start`, and be followed by one item for each of `axons`, which are sorted
        and may repeat.
        """
        if not len(axons):
            return 0, b""
        used = axons[np.flatnonzero(np.diff(axons, prepend=-1))].astype(np.int64)
        firsts, stops, local_delays = self._runs(used)
        entries = stops - firsts + 1  # an index also has the end of its last row
        index_bytes = layout.WORD_BYTES * entries
        self._plan.require_mram(start + int(index_bytes.sum()) + item_bytes * len(axons), 0)

        taps = np.zeros(len(firsts), layout.TAP)
        indexes_at = start + taps.nbytes
        taps["delay"] = local_delays
        taps["count"] = stops - firsts
        taps["first"] = np.where(taps["delay"], firsts % self._neurons, firsts)  # a DPU's own events name the neuron
        taps["share_bits"] = share_bits(len(axons) / len(used))
        taps["index"] = indexes_at + index_bytes.cumsum() - index_bytes

        runs = [np.arange(first, stop + 1, dtype=axons.dtype) for first, stop in zip(firsts, stops, strict=True)]
        covered = np.concatenate(runs)
        padded_entries = layout.even(len(covered))
        items_at = indexes_at + layout.WORD_BYTES * padded_entries
        index = np.resize(items_at + axons.searchsorted(covered) * item_bytes, padded_entries)
        return len(taps), taps.tobytes() + index.astype("<u4").tobytes()

    def _runs(self, used: Array) -> tuple[Array, Array, Array]:
        """Cuts sorted axons into a run for each tap: its first axon, its end, and its wait on the DPU or else 0."""
        waits = np.array(list(self._wait_numbers))
        local_delays = np.maximum(-waits, 0)[used // self._neurons]
        gaps = np.diff(used)
        widest = np.argsort(-gaps, kind="stable")[:_MOST_GAPS]
        before_gaps = widest[gaps[widest] > _WORTHWHILE_GAP]
        before_new_delays = np.flatnonzero(np.diff(local_delays))
        cuts = np.union1d(before_new_delays, before_gaps)
        begins = np.append(0, cuts + 1)
        ends = np.append(cuts, -1)
        return used[begins], used[ends] + 1, local_delays[begins]
