"""For a chip whose cores hold consecutive neurons: orders in which the slices of a population are a good partition."""

import numpy as np

from axonc.compiler.arrays import distinct, stable_order
from axonc.compiler.ir.types import Array
from axonc.compiler.mapping.partition.chip import Chip, Needs
from axonc.compiler.mapping.partition.hypergraph import Hypergraph
from axonc.compiler.mapping.partition.search import Divider
from axonc.compiler.mapping.place.problem import scramble

_POWER_STEPS = 8
_SCORE_DIGITS = 6  # scores are rounded, so that the last bits of a sum decide no tie


class _Slices(Chip):
    """All that a core limits is the number of its neurons."""

    def __init__(self, graph: Hypergraph, kind: Array, neuron_share: Array) -> None:
        self.graph = graph
        self.kind = kind
        self._needs = Needs.of(np.ones(1), neuron_share[:, None])

    def needs(self, cores: int) -> Needs:
        return self._needs


def order_by_sources(graph: Hypergraph, kind: Array, neurons_per_core: Array) -> Array:
    """The neurons, kind after kind. Cut into slices of each kind's `neurons_per_core`, they get few messages."""
    sizes = np.bincount(kind)
    cores = -(-sizes // neurons_per_core)
    room = np.ones(cores.sum())
    room[np.cumsum(cores) - 1] = sizes / neurons_per_core - (cores - 1)  # a kind's last core has what is left
    chip = _Slices(graph, kind, 1 / neurons_per_core[kind])
    divider = Divider(chip)
    refiner = divider.divide(np.ones(graph.neurons), cores, divider.seeds, room)
    refiner.improve(chip.needs(len(room)), room[:, None])
    refiner.repair(chip.needs(len(room)), room[:, None])
    return stable_order(refiner.core, len(room))


def order_by_main_destination(sender: Array, destination: Array, neurons: int) -> Array:
    """The neurons, sorted by the core that has most of their synapses. These are given as two columns."""
    cores = int(destination.max()) + 1
    pairs, synapses = np.unique(sender.astype(np.int64) * cores + destination, return_counts=True)
    most_last = pairs[np.argsort(synapses, kind="stable")]
    main = np.full(neurons, cores)
    main[most_last // cores] = most_last % cores
    return stable_order(main, cores + 1)


def order_within_cores(
    order: Array, sender: Array, destination: Array, neurons_per_core: int, smallest_part: int
) -> Array:
    """Reorders each slice, so that the neurons of its halves, quarters and so on reach few cores between them.

    Each part is sorted along the principal component of which of its neurons reach which cores, and is then halved.
    """
    neurons = len(order)
    cores = int(destination.max(initial=0)) + 1
    sender, destination = np.divmod(distinct(sender.astype(np.int64) * cores + destination), cores)
    core, place = np.divmod(np.arange(neurons), neurons_per_core)
    length = 1 << (neurons_per_core - 1).bit_length()
    while length > smallest_part:
        part = np.empty(neurons, np.int64)
        part[order] = np.unique(core * neurons_per_core + place // length, return_inverse=True)[1]
        score = _principal_component(part, sender, part[sender] * cores + destination)
        order = order[np.lexsort((score[order].round(_SCORE_DIGITS), part[order]))]
        length //= 2
    return order


def _principal_component(part: Array, row: Array, column: Array) -> Array:
    """Of a matrix that has ones at these places, by the power method. Each `part` of the rows has its own columns."""
    columns, column = np.unique(column, return_inverse=True)
    sizes = np.bincount(part)
    loading = (scramble(columns) >> np.uint64(40)).astype(float)
    for _ in range(_POWER_STEPS):
        score = np.bincount(row, loading[column], len(part)).astype(float)
        score -= (np.bincount(part, score) / sizes)[part]
        score /= np.sqrt(np.bincount(part, score**2) / sizes).clip(min=1)[part]
        loading = np.bincount(column, score[row], len(columns))
    return score
