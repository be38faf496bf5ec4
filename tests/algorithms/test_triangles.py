"""`triangles` against networkx."""

import networkx
import pytest

import axonc
from axonc import algorithms


def untidy_graph():
    graph = networkx.MultiGraph([("a", "b"), ("b", "a"), ("b", "c"), ("c", "a"), ("c", "c"), ("c", (1, 2))])
    graph.add_edge("a", (1, 2), weight="heavy")
    graph.add_node("alone")
    return graph


@pytest.mark.parametrize("graph", [untidy_graph(), networkx.complete_graph(30), networkx.empty_graph(3)])
def test_in_all_and_at_each_vertex(graph):
    expected = networkx.triangles(networkx.Graph(graph))
    assert algorithms.triangles(graph).solve().answer == algorithms.Triangles(sum(expected.values()) // 3, expected)


def test_neurons_and_steps_follow_the_edges():
    graph = networkx.gnm_random_graph(5000, 100, seed=1)
    network = algorithms.triangles(graph).network
    assert network.steps == 101 and network.neuron_count <= 4 * 100


@pytest.mark.slow
@pytest.mark.parametrize("target", ["loihi", "loihi2", "spinnaker", "spinnaker2", "upmem"])
def test_a_hub_and_a_clique_on_each_digital_chip(target):
    graph = networkx.compose(networkx.wheel_graph(600), networkx.complete_graph(40))
    solution = algorithms.triangles(graph, target=target).solve()
    assert solution.answer.at == networkx.triangles(graph)
    assert solution.recording.cost.feasible


def test_mistakes():
    with pytest.raises(axonc.InputError, match="undirected"):
        algorithms.triangles(networkx.DiGraph([(0, 1)]))
    problem = algorithms.triangles(networkx.complete_graph(5))
    with pytest.raises(axonc.InputError, match="before step 11"):
        problem.decode(axonc.run(problem.network, 10))
