import numpy as np
import pytest

from axonc.compiler.ir.connectors import AllToAll, Pairs, Random
from axonc.compiler.ir.expr import const
from axonc.compiler.ir.model import Model
from axonc.compiler.ir.network import Network, Neurons, Population, Projection
from axonc.compiler.mapping.partition import IncomingLoad, Overfull, cut_line, partition_blocks
from axonc.compiler.mapping.partition.affinity import affinity_order


def network(sizes, links=()):
    populations = tuple(Population(f"p{k}", (size,), Model("any")) for k, size in enumerate(sizes))
    projections = tuple(
        Projection(f"c{k}", populations[a].neurons, populations[b].neurons, AllToAll(sizes[a], sizes[b]), const(1))
        for k, (a, b) in enumerate(links)
    )
    return Network(1e-3, populations, projections)


def neurons_and_synapses(net):
    synapses = IncomingLoad(net)
    return lambda population, start, stop: np.column_stack([stop - start, synapses(population, start, stop)])


def test_each_population_gets_the_fewest_equal_slices():
    net = network([1000, 10], [(0, 1)])
    slices = partition_blocks(net, neurons_and_synapses(net), [256, 3000])
    assert slices.population.tolist() == [0] * 4 + [1] * 4
    assert (slices.stop - slices.start).tolist() == [250] * 4 + [2, 3, 2, 3]
    assert slices.cores == 8


def test_connected_populations_share_a_core_whatever_their_order():
    net = network([50] * 6, [(0, 3), (1, 4), (2, 5)])
    slices = partition_blocks(net, neurons_and_synapses(net), [100, np.inf], sharing=[0] * 6)
    assert {tuple(slices.population[slices.core == core]) for core in range(3)} == {(0, 3), (1, 4), (2, 5)}


def test_unlike_populations_stay_apart_and_hosted_ones_take_no_core():
    net = network([5, 5, 5, 5])
    slices = partition_blocks(net, neurons_and_synapses(net), [100, 1], sharing=[0, 1, 0, 0], hosted=[0, 0, 0, 1])
    assert dict(zip(slices.population.tolist(), slices.core.tolist(), strict=True)) == {0: 0, 2: 0, 1: 1}


@pytest.mark.parametrize("cores", [1, 3, 64, 1000, 5000])
def test_the_load_is_spread_over_the_cores_asked_for(cores):
    net = network([700, 300], [(0, 1)])
    slices = partition_blocks(net, lambda _, start, stop: (stop - start)[:, None], [1e6], sharing=[0, 0], cores=cores)
    held = np.bincount(slices.core, slices.stop - slices.start)
    assert len(held) == min(cores, 1000)
    assert held.sum() == 1000
    assert held.max() <= 1.15 * np.ceil(1000 / cores)


@pytest.mark.parametrize("sharing", [None, [0, 0]])
def test_a_neuron_that_fits_nowhere_is_named(sharing):
    net = network([1000, 10], [(0, 1)])
    with pytest.raises(Overfull) as caught:
        partition_blocks(net, neurons_and_synapses(net), [256, 999], sharing=sharing)
    assert (caught.value.population, caught.value.resource, caught.value.need) == ("p1", 1, 1000)


def test_incoming_load_counts_lists_exactly_and_rules_at_their_mean():
    cells = Population("cells", (10,), Model("any"))
    listed = Projection("a", cells.neurons, cells.neurons, Pairs(10, 10, np.arange(3), np.array([7, 7, 1])), const(1))
    drawn = Projection("b", cells.neurons, Neurons("cells", range(8, 0, -2)), Random(10, 4, 0.5, (0, 0)), const(1))
    load = IncomingLoad(Network(1e-3, (cells,), (listed, drawn)), [1, 2])
    assert load(np.zeros(10, int), np.arange(10), np.arange(1, 11)).tolist() == [0, 1, 10, 0, 10, 0, 10, 2, 10, 0]


def test_every_run_fits_and_could_not_be_longer():
    totals = np.cumsum(np.random.default_rng(0).pareto(1, (2001, 2)).clip(max=90), axis=0)
    cuts = cut_line(2000, lambda start, stop: totals[stop] - totals[start], np.array([100.0, 150.0]))
    assert (totals[cuts[1:]] - totals[cuts[:-1]] <= [100, 150]).all()
    assert (totals[cuts[1:-1] + 1] - totals[cuts[:-2]] > [100, 150]).any(axis=1).all()


def test_a_shuffled_sheet_is_cut_with_fewer_messages_than_row_by_row():
    side = 64
    y, x, dy, dx = np.meshgrid(*[np.arange(side)] * 2, *[np.arange(-2, 3)] * 2)
    source, node = (y * side + x).ravel(), ((y + dy) % side * side + (x + dx) % side).ravel()
    shuffle = np.random.default_rng(0).permutation(side * side)
    position = np.argsort(affinity_order(source, shuffle[node], side * side))

    def messages(core):
        return len(np.unique(source * side * side + core))

    assert messages(position[shuffle[node]] // 128) < 0.85 * messages(node // 128)
