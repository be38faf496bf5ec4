"""Problems as users have them: odd shapes and scales, other labels, and mistakes."""

import itertools
import re
from pathlib import Path

import networkx
import numpy as np
import pytest
import scipy.sparse
import scipy.stats

import axonc
from axonc import algorithms, nn
from support import workloads

pytestmark = pytest.mark.filterwarnings("error::axonc.AxoncWarning")


@pytest.fixture
def rng():
    return np.random.default_rng(7)


def test_lasso_with_signs_and_atoms_of_any_length(rng):
    dictionary, signal = rng.normal(size=(30, 50)) * rng.uniform(100, 10_000, 50), rng.normal(size=30) / 1000
    dictionary[:, 3], lam = 0, 0.2 * abs(dictionary.T @ signal).max()
    z = algorithms.lasso(dictionary, signal, lam, positive=False).solve().answer
    assert z.min() < 0 and workloads.excess_energy(dictionary, signal, lam, z, positive=False) < 0.001


def test_lasso_slows_down_for_atoms_that_are_much_alike(rng):
    dictionary, signal = rng.random((40, 120)), rng.random(40)
    z = algorithms.lasso(dictionary, signal, 0.5).solve().answer
    assert workloads.excess_energy(dictionary, signal, 0.5, z) < 0.002


def test_lasso_says_when_its_bound_is_too_low():
    with pytest.warns(axonc.AxoncWarning, match="largest"):
        algorithms.lasso(np.eye(2), [5, 1], 0.1, largest=2).solve()


def test_shared_and_expanded_weights_give_the_same_spikes(rng):
    filters, image = rng.normal(size=(3, 2, 4, 3)), rng.normal(size=(2, 9, 8))
    options = {"lam": 0.5, "largest": 8, "steps": 1000}
    shared = algorithms.convolutional_lasso(filters, image, stride=2, **options).solve()
    dense = algorithms.lasso(workloads.expanded(filters, image.shape, 2), image.ravel(), **options).solve()
    assert shared.answer.shape == (3, 3, 3) and shared.answer.any()
    np.testing.assert_array_equal(shared.recording["lasso.atoms.spikes"], dense.recording["lasso.atoms.spikes"])


@pytest.mark.parametrize("side", [4, 6, 9])
def test_fresh_sudokus(side):
    assert sum(workloads.sudoku(side, None, seed, fresh=True).met for seed in range(200, 205)) >= 4


def test_queens_as_a_list_of_constraints():
    rows = range(8)
    attacks = [((a, x), (b, y)) for a, b in itertools.combinations(rows, 2) for x in rows for y in rows
               if abs(x - y) == b - a]  # fmt: skip
    queens = algorithms.satisfy(dict.fromkeys(rows, rows), attacks, different=[rows]).solve().answer
    for line in (queens.values(), [r + c for r, c in queens.items()], [r - c for r, c in queens.items()]):
        assert len(set(line)) == 8


def test_an_impossible_colouring_has_no_answer():
    solution = algorithms.colouring(networkx.complete_graph("abcd"), 3, steps=1500).solve()
    assert solution.answer is None and solution.steps == 1500


def test_paths_in_a_multigraph_with_named_nodes():
    graph = networkx.MultiDiGraph()
    graph.add_weighted_edges_from([("a", "b", 9000), ("a", "b", 3000), ("b", "c", 6000), ("a", "c", 12_000)])
    graph.add_weighted_edges_from([("c", "c", 1), ("d", "a", 3000)])
    solution = algorithms.shortest_paths(graph, "a").solve()
    assert solution.answer.distances == {"a": 0, "b": 3000, "c": 9000}
    assert solution.answer.path_to("c") == ["a", "b", "c"] and solution.steps == 4


def test_paths_run_on_until_the_wave_ends(rng):
    graph = networkx.path_graph(40)
    networkx.set_edge_attributes(graph, {edge: rng.integers(1, 400) / 4 for edge in graph.edges}, "km")
    problem = algorithms.shortest_paths(graph, 0, weight="km", resolution=0.25)
    assert problem.solve().answer.distances == networkx.single_source_dijkstra_path_length(graph, 0, weight="km")
    with pytest.raises(axonc.InputError, match="still spreading"):
        problem.decode(axonc.run(problem.network, 1000))


def test_the_lif_sampler_follows_the_sigmoid_that_it_was_fitted_to():
    b = np.linspace(-2, 2, 9)
    problem = algorithms.boltzmann(np.zeros((9, 9)), b, steps=100_000, target="brainscales")
    np.testing.assert_allclose(problem.decode(axonc.run(problem.network)).mean(axis=0), 1 / (1 + np.exp(-b)), atol=0.04)


def test_walks_on_a_sparse_chain_with_uneven_exits(rng):
    chain = rng.random((9, 9)) * (rng.random((9, 9)) < 0.5) + np.eye(9) / 10
    chain /= chain.sum(axis=1, keepdims=True)
    start = rng.integers(0, 60, 9)
    density = algorithms.random_walks(scipy.sparse.csr_array(chain), start, 5).solve().answer
    assert density.shape == (20, 6, 9) and (density[:, 0] == start).all()
    for move in range(6):
        assert abs(density[:, move].mean(axis=0) - start @ np.linalg.matrix_power(chain, move)).sum() < 0.08 * sum(
            start
        )


def test_walkers_beyond_a_chips_counters_are_refused():
    with pytest.raises(axonc.DoesNotFit, match="fewer walkers"):
        algorithms.random_walks(np.full((2, 2), 0.5), [5000, 0], 2, runs=1, target="loihi").solve()


def test_diffusion_with_drift_and_decay():
    x, k = np.arange(40) / 4, 2 * np.pi / 10
    u = algorithms.diffusion(np.sin(k * x), 1.5, a=1.2, b=0.8, c=-0.1, dx=0.25).solve().answer
    np.testing.assert_allclose(u, np.exp((-0.1 - 0.72 * k**2) * 1.5) * np.sin(k * (x + 1.2)), atol=0.04)


@pytest.mark.parametrize("maxcut", [algorithms.maxcut_gw, algorithms.maxcut_trevisan])
def test_cuts_of_a_signed_graph_in_pieces(maxcut):
    graph = networkx.union(networkx.cycle_graph("abcdef"), networkx.complete_bipartite_graph(3, 4))
    graph.add_weighted_edges_from([("a", "c", -2.5), ("a", "d", 4)])
    graph.add_node("alone")
    cut = maxcut(graph).solve().answer
    assert cut.value == networkx.cut_size(graph, cut.side, weight="weight") == 6 + 12 + 4


def test_the_host_learns_what_the_network_would():
    graph = networkx.gnp_random_graph(10, 0.5, seed=3)
    own, host = (algorithms.maxcut_trevisan(graph, steps=3000, learn_on_host=h).solve().answer for h in (False, True))
    np.testing.assert_allclose(host.vectors, own.vectors, atol=1e-9)


@pytest.mark.parametrize("p", [np.ones(256), scipy.stats.binom.pmf(range(35, 66), 100, 0.5), [2, 0, 1], [1, 1]])
def test_any_distribution(p):
    counts, p = np.bincount(algorithms.sample(p).solve().answer, minlength=len(p)), np.divide(p, sum(p))
    assert not counts[p == 0].any()
    assert scipy.stats.chisquare(counts[p > 0], 100_000 * p[p > 0]).pvalue > 0.001


def test_fair_coins_make_uniform_bytes_and_binomial_blocks():
    flips = algorithms.flip(np.full(8, 0.5)).solve().answer
    assert scipy.stats.chisquare(np.bincount(np.packbits(flips), minlength=256)).pvalue > 0.001
    blocks = np.bincount(flips.T.reshape(-1, 100).sum(axis=1).clip(38, 62) - 38)
    expected = np.diff([0, *scipy.stats.binom.cdf(range(38, 62), 100, 0.5), 1]) * blocks.sum()
    assert scipy.stats.chisquare(blocks, expected).pvalue > 0.001


@pytest.mark.parametrize("device", [(0.1, 0), (0.1, 0.6), (-0.05, -0.4)])
def test_an_imperfect_device(device):
    fair, never, always = algorithms.flip([0.5, 0, 1], device=algorithms.Device(*device)).solve().answer.T
    assert (fair.mean() - 0.5, np.corrcoef(fair[1:], fair[:-1])[0, 1]) == pytest.approx(device, abs=0.015)
    assert always.all() and not never.any()


def test_a_module_is_the_same_from_python_and_from_a_file():
    net = axonc.Builder(seed=4)
    die = net.add("die", nn.weighted_coins([1, 2, 3], correlation=0.2))
    net.record(die.gates, die.coins.flips)
    text = "seed = 4; instance die = weighted_coins([1, 2, 3], correlation = 0.2); record die.gates, die.coins.flips"
    built, written = (axonc.run(network, 100) for network in (net.build(), axonc.loads(text)))
    assert len(built["die.gates.spikes"]) == 100
    np.testing.assert_equal(dict(built), dict(written))


def test_the_manuals_code_runs():
    page = (Path(__file__).parents[2] / "docs" / "guides" / "algorithms.md").read_text(encoding="utf-8")
    blocks = {kind: re.findall(rf"^```{kind}\n(.*?)^```", page, re.DOTALL | re.MULTILINE) for kind in ("python", "nn")}
    names = {}
    exec("\n".join(blocks["python"]), names)
    assert names["solution"].answer.distances[5, 5] == 10
    assert all(len(axonc.run(axonc.loads(text), 50).spikes) for text in blocks["nn"])


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: algorithms.lasso(np.ones((3, 4)), np.ones(4), 0.1), "3 rows"),
        (lambda: algorithms.lasso([[1, np.nan]], [1], 0.1), r"dictionary\[0, 1\]"),
        (lambda: algorithms.lasso([[1]], [1], 0.1, target="lohi"), "did you mean 'loihi'"),
        (lambda: algorithms.convolutional_lasso(np.ones((2, 5, 5)), np.ones((4, 9)), 0.1), "do not fit"),
        (lambda: algorithms.sudoku("1100" + "0" * 12), "row 1, column 1 and row 1, column 2"),
        (lambda: algorithms.sudoku("123"), "n by n"),
        (lambda: algorithms.satisfy({"x": [1]}, [(("x", 1), ("y", 2))]), "'y'"),
        (lambda: algorithms.satisfy({"x": []}), "no values"),
        (lambda: algorithms.colouring(np.eye(3), 2), "networkx"),
        (lambda: algorithms.shortest_paths(networkx.path_graph(2), 5), "not a node"),
        (lambda: algorithms.shortest_paths(networkx.Graph([(0, 1, {"weight": 0.5})]), 0), "resolution"),
        (lambda: algorithms.shortest_paths(networkx.Graph([(0, 1, {"weight": -1})]), 0), "from 0 to 1"),
        (lambda: algorithms.boltzmann([[0, 1], [2, 0]], [0, 0]), "symmetric"),
        (lambda: algorithms.random_walks([[0.5, 0.4], [0, 1]], [1, 0], 3), "row 0"),
        (lambda: algorithms.diffusion(np.ones(5), 1, b=3), "finer grid"),
        (lambda: algorithms.maxcut_gw(networkx.Graph()), "no nodes"),
        (lambda: algorithms.sample([0, 0]), "all zero"),
        (lambda: algorithms.flip([0.5], device=algorithms.Device(bias=0.5)), "between"),
    ],
)
def test_mistakes(make, message):
    with pytest.raises(axonc.AxoncError, match=message):
        make()


@pytest.mark.parametrize("correlation", [0.5, -0.3])
def test_an_analog_chip_flips_correlated_coins(correlation):
    problem = algorithms.flip([0.5], 2000, device=algorithms.Device(correlation=correlation), target="brainscales")
    written = problem.decode(axonc.run(problem.network))
    assert np.array_equal(problem.solve(virtual_chip=0).answer, written)
