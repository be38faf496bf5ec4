"""Follows every route to the static synapses that it reaches, a few cores at a time."""

from collections import defaultdict
from collections.abc import Iterator, Sequence

import numpy as np

from axonc.compiler.arrays import batched, grouped, ranges, stable_order
from axonc.compiler.ir.network import Population, Projection
from axonc.compiler.ir.types import Array
from axonc.targets.common.synapses import decoded_projection
from axonc.targets.loihi.emulate.decode import Tables
from axonc.targets.loihi.emulate.describe import Owners
from axonc.targets.loihi.emulate.kernels import FoldedKernel, Messages
from axonc.targets.loihi.emulate.synapse_lists import Lists, by_cores, read_lists
from axonc.targets.loihi.format.neuron import port

_BATCH = 1 << 18  # synapses


class Wiring:
    """The synapses onto the `wanted` compartments. Those that no kernel takes are listed by *pathway*: a source
    population, a target population and a compartment of that."""

    def __init__(
        self,
        tables: Tables,
        owners: Owners,
        populations: Sequence[Population],
        kernels: Sequence[FoldedKernel],
        wanted: Array,
    ) -> None:
        self._tables = tables
        self._owners = owners
        self._populations = populations
        self._kernels = kernels
        self._wanted = wanted
        self._children = int(owners.child.max(initial=0)) + 1
        self._pathways: dict[int, list[list[Array]]] = defaultdict(list)
        self.list_sizes = np.zeros(len(tables.axon_core), np.int32)  # the synapses behind each axon, wanted or not

        batches = by_cores(tables, np.arange(len(tables.axon_core), dtype=np.int32))
        for axons, routes in zip(batches, self._routes_into(batches), strict=True):
            if len(axons):
                self._follow(axons, routes)

    def _routes_into(self, batches: Sequence[Array]) -> list[Array]:
        """The numbers of the routes that end in each batch of axons."""
        numbers = np.arange(len(batches), dtype=np.min_scalar_type(len(batches)))
        batch = np.repeat(numbers, [len(axons) for axons in batches])[self._tables.routes.axon]
        order = stable_order(batch, len(batches))
        return np.split(order, batch[order].searchsorted(numbers[1:]))

    def _follow(self, axons: Array, numbers: Array) -> None:
        routes = self._tables.routes
        lists = read_lists(self._tables, axons)
        self.list_sizes[axons] = lists.sizes
        numbers = numbers[~self._tables.learns[routes.axon[numbers]]]
        position = routes.axon[numbers] - axons[0]
        sender = routes.sender[numbers]
        source = self._owners.population[sender]
        messages = Messages(
            self._owners.neuron[sender], routes.wait[numbers] + 1, lists.number[position], lists.shift[position]
        )

        is_left = self.list_sizes[routes.axon[numbers]] > 0
        for kernel in self._kernels:
            if ((lists.compartment >= kernel.cells.start) & (lists.compartment < kernel.cells.stop)).any():
                tried = np.flatnonzero(is_left & (source == self._populations.index(kernel.source)))
                is_left[tried] = ~kernel.take(Messages(*(column[tried] for column in messages)), lists)
        left = np.flatnonzero(is_left)
        for some in batched(left, np.diff(lists.first)[messages.list[left]], _BATCH):
            self._list(source[some], Messages(*(column[some] for column in messages)), lists)

    def _list(self, source: Array, messages: Messages, lists: Lists) -> None:
        """Adds the synapses of some messages to their pathways. `source` has the population that sends each."""
        owners = self._owners
        first = lists.first[messages.list]
        stop = lists.first[messages.list + 1]
        reached = ranges(first, stop)
        message = np.repeat(np.arange(len(first)), stop - first)
        target = lists.compartment[reached] + messages.shift[message]
        if not self._wanted.all():
            reached, message, target = (column[self._wanted[target]] for column in (reached, message, target))

        populations = len(self._populations)
        ends = source[message].astype(np.int64) * populations + owners.population[target]
        pathway = ends * self._children + owners.child[target]
        delay = messages.delay[message] + lists.delay[reached]
        columns = messages.neuron[message], owners.neuron[target], lists.weight[reached], delay
        for rows in grouped(pathway, populations**2 * self._children):
            part = [column[rows].astype(np.int32, copy=False) for column in columns]
            self._pathways[int(pathway[rows[0]])].append(part)

    def projections(self) -> Iterator[Projection]:
        for number in sorted(self._pathways):
            sources, targets, weights, delays = map(np.concatenate, zip(*self._pathways.pop(number), strict=True))
            ends, child = divmod(number, self._children)
            pre, post = (self._populations[end] for end in divmod(ends, len(self._populations)))
            yield decoded_projection(f"${number}", pre, post, sources, targets, weights, delays, port(child))
        for number, kernel in enumerate(self._kernels):
            yield from kernel.projections(f"$kernel{number}")
