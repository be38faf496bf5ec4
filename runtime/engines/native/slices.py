"""Shares the neurons out among workers."""

import os
from typing import NamedTuple

from axonc.compiler.ir.expr import walk
from axonc.compiler.ir.mirrors import is_mirror, owner_of
from axonc.compiler.ir.network import Network
from axonc.compiler.ir.routines import expand
from axonc.compiler.transforms.kernel import kernel_of
from axonc.runtime.engines.native.memory import LONGEST_GROUP, divide_up, padded
from axonc.runtime.engines.ranks import Ranks

REMOTE = -1  # the worker of another rank's slice
_SMALL_POPULATION = 1 / 16  # of a worker's load; a population with less work is not cut

# The unit of work is the update of an ordinary neuron.
_OPERATIONS_PER_NEURON = 40  # in that update
_SYNAPSES_PER_NEURON = 100  # at usual rates, this many synapses are one unit
_WORK_PER_THREAD = 20_000  # with less, waiting at each step's barrier eats the gain


class Slice(NamedTuple):
    neurons: range
    worker: int


def available_threads() -> int:
    if hasattr(os, "sched_getaffinity"):
        return len(os.sched_getaffinity(0))
    return os.cpu_count() or 1


def _work(network: Network) -> dict[str, float]:
    """The work of each population and of the synapses onto it, if its neurons are ordinary."""
    work = {}
    for name, incoming in network.incoming.items():
        synapses = sum(projection.connector.expected_count for projection in incoming)
        work[name] = network[name].size + synapses / _SYNAPSES_PER_NEURON
    return work


def _extra_work(network: Network) -> float:
    """What neurons with long updates add to `_work`."""
    examples = {population.model: population for population in network.populations}
    extra = {}
    for model, population in examples.items():
        kernel, _ = kernel_of(population, network.dt)
        operations = len(walk(expand(kernel.results)))
        extra[model] = max(operations / _OPERATIONS_PER_NEURON - 1, 0)
    return sum(population.size * extra[population.model] for population in network.populations)


def worthwhile_threads(network: Network, most: int | None = None) -> int:
    """How many threads the network keeps busy, up to `most` or else the number of processors."""
    most = most or available_threads()
    work = sum(_work(network).values())
    if most > 1 and work < most * _WORK_PER_THREAD:  # only then can the closer look change the answer
        work += _extra_work(network)
    return max(1, min(most, int(work / _WORK_PER_THREAD)))


def share_out(network: Network, workers: int, ranks: Ranks) -> dict[str, list[Slice]]:
    """Each population's slices in order: those of this rank's workers, and one for each other rank.

    Populations are taken from the largest down. A large one is cut evenly, and a small one goes whole to the worker
    with the least load.
    """
    work = _work(network)
    least_to_cut = _SMALL_POPULATION * sum(work.values()) / workers
    load = [0.0] * workers
    slices = {}
    for name in sorted(work, key=lambda name: -work[name]):
        if is_mirror(name):
            continue
        size = network[name].size
        shares = ranks.shares(name, size)
        neurons = shares[ranks.rank]
        parts = _cut_evenly(neurons, workers) if work[name] >= least_to_cut else [neurons]
        least_loaded = sorted(range(workers), key=load.__getitem__)[: len(parts)]
        own = []
        for part, worker in zip(parts, sorted(least_loaded), strict=True):
            load[worker] += work[name] * len(part) / size
            own.append(Slice(part, worker))
        remote = [Slice(share, REMOTE) for share in shares]
        slices[name] = remote[: ranks.rank] + own + remote[ranks.rank + 1 :]
    return {name: slices[owner_of(name)] for name in network.by_name}


def _cut_evenly(neurons: range, workers: int) -> list[range]:
    if not neurons:
        return [neurons]
    width = padded(divide_up(len(neurons), workers), LONGEST_GROUP)
    return [neurons[start : start + width] for start in range(0, len(neurons), width)]
