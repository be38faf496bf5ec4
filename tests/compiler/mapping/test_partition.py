import numpy as np
import pytest

from axonc.compiler.ir.connectors import AllToAll, Pairs, Random
from axonc.compiler.ir.expr import const
from axonc.compiler.ir.model import Model
from axonc.compiler.ir.network import Network, Neurons, Population, Projection
from axonc.compiler.mapping.partition import (
    Choice,
    IncomingLoad,
    Overfull,
    SlicedChip,
    StepTime,
    cut_line,
    even_slices,
    fewest_near_quickest,
    hand_out,
    quickest_on,
    widest_slices,
)
from axonc.compiler.mapping.partition.affinity import affinity_order


def network(sizes, links=()):
    populations = tuple(Population(f"p{k}", (size,), Model("any")) for k, size in enumerate(sizes))
    projections = tuple(
        Projection(f"c{k}", populations[a].neurons, populations[b].neurons, AllToAll(sizes[a], sizes[b]), const(1))
        for k, (a, b) in enumerate(links)
    )
    return Network(1e-3, populations, projections)


class Counting(SlicedChip):
    """A core holds so many synapses, and its time is its neurons."""

    def __init__(self, net, synapses=1e9):
        self.network = net
        self.capacity = np.array([synapses])
        self.synapses = IncomingLoad(net, [1] * len(net.projections))

    def cost(self, population, start, stop, width):
        return np.column_stack([self.synapses(population, start, stop), stop - start])


def test_each_population_gets_the_fewest_equal_slices():
    chip = Counting(network([1000, 10], [(0, 1)]), synapses=3000)
    assert widest_slices(chip, np.array([256, 10])).tolist() == [256, 3]
    assert widest_slices(chip, np.array([1000, 10]), pace=256).tolist() == [250, 3]


def test_slices_that_keep_to_the_columns_of_a_population_are_found():
    class Columns(Counting):
        def cost(self, population, start, stop, width):
            columns_met = (stop - 1) // 256 - start // 256 + 1
            return np.column_stack([columns_met, stop - start])

    assert widest_slices(Columns(network([400 * 256]), synapses=1), np.array([256]), pace=100).tolist() == [64]


def test_connected_populations_share_a_core_whatever_their_order():
    slices = even_slices(Counting(network([50] * 6, [(0, 3), (1, 4), (2, 5)])), np.ones(6, bool), cores=3)
    main = slices.stop - slices.start > 40
    assert {tuple(slices.population[main & (slices.core == core)]) for core in range(3)} == {(0, 3), (1, 4), (2, 5)}


def test_a_population_that_is_not_placed_takes_no_core():
    slices = even_slices(Counting(network([5, 5, 5])), np.array([True, False, True]), cores=2)
    assert dict(zip(slices.population.tolist(), slices.core.tolist(), strict=True)) == {0: 0, 2: 1}


@pytest.mark.parametrize("cores", [1, 3, 64, 1000, 5000])
def test_the_load_is_spread_over_the_cores_asked_for(cores):
    slices = even_slices(Counting(network([700, 300], [(0, 1)])), np.ones(2, bool), cores)
    held = np.bincount(slices.core, slices.stop - slices.start)
    assert len(held) == min(cores, 1000)
    assert held.sum() == 1000
    assert held.max() <= 1.15 * np.ceil(1000 / cores)


def test_a_neuron_that_fits_nowhere_is_named():
    with pytest.raises(Overfull) as caught:
        widest_slices(Counting(network([1000, 10], [(0, 1)]), synapses=999), np.array([256, 10]))
    assert (caught.value.population, caught.value.resource, caught.value.need) == ("p1", 0, 1000)


@pytest.mark.parametrize("guess", [3, 60, 900])
def test_the_quickest_pace_is_found_from_either_side(guess):
    def cores_at(pace):  # each core has 20 to do, beside its share of 4000
        return int(np.ceil(4000 / (pace - 20))) if pace > 20 else None

    assert 95 <= quickest_on(100, cores_at, int, guess) <= 100


def test_more_cores_are_tried_only_while_they_can_pay():
    counts = iter(2**power for power in range(12))
    assert fewest_near_quickest(counts, lambda cores: StepTime(1000 / cores + cores, overhead=cores)) == 16
    assert next(counts) == 128


def test_incoming_load_counts_lists_exactly_and_rules_at_their_mean():
    cells = Population("cells", (10,), Model("any"))
    listed = Projection("a", cells.neurons, cells.neurons, Pairs(10, 10, np.arange(3), np.array([7, 7, 1])), const(1))
    drawn = Projection("b", cells.neurons, Neurons("cells", range(8, 0, -2)), Random(10, 4, 0.5, (0, 0)), const(1))
    load = IncomingLoad(Network(1e-3, (cells,), (listed, drawn)), [1, 2])
    assert load(np.zeros(10, int), np.arange(10), np.arange(1, 11)).tolist() == [0, 1, 10, 0, 10, 0, 10, 2, 10, 0]
    by_rate = IncomingLoad(Network(1e-3, (cells,), (listed,)), [np.arange(10.0)])
    assert by_rate(np.zeros(2, int), np.array([0, 5]), np.array([5, 10])).tolist() == [2, 1]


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


def test_spare_cores_go_to_the_slowest_part_that_can_use_them():
    too_coarse = [Choice(40, 10.0), Choice(48, 9.0), Choice(49, 8.0)]
    slow = [Choice(4, 8.0), Choice(6, 6.0), Choice(7, 2.0), Choice(8, 1.0)]
    quick = [Choice(1, 4.0), Choice(2, 3.0)]
    assert hand_out(3, [too_coarse, slow, quick]) == [np.inf, 4.0, np.inf]
    assert hand_out(4, [too_coarse, slow, quick]) == [np.inf, 4.0, 3.5]
