import networkx
import numpy as np
import pytest
import scipy.sparse

import axonc
from axonc import nn
from axonc.compiler.ir.verify import verify
from axonc.frontends.builder.values.units import ms, mV, pA, pF, steps


def pair(**settings):
    net = axonc.Builder(**settings)
    return net, net.population("a", 3, nn.lif()), net.population("b", 4, nn.lif())


def rows(net, number=0):
    network = net.build()
    verify(network)
    drawn = network.projections[number].synapses()
    return sorted(
        zip(*(column.tolist() for column in (drawn.pre, drawn.post, drawn.weight / 1e-12, drawn.delay)), strict=True)
    )


def test_the_builder_says_what_the_language_says(examples):
    net = axonc.Builder(dt=0.1 * ms, seed=1)
    model = nn.lif(
        c_m=200 * pF, tau_m=20 * ms, v_rest=-49 * mV, v_thresh=-50 * mV, v_reset=-60 * mV, t_ref=5 * ms,
        tau_exc=5 * ms, tau_inh=10 * ms, v=nn.uniform(-60 * mV, -50 * mV),
    )  # fmt: skip
    cells = net.population("cells", 200, model)
    net.connect(cells[:160], cells, nn.random(p=0.02), weight=16.2 * pA)
    net.connect(cells[160:], cells, nn.random(p=0.02), weight=-90 * pA, delay=1 * steps)
    net.record(cells.spikes, cells[0].v)
    built, read = net.build(), axonc.load(examples / "cuba.nn", params={"n": 200})
    assert built["cells"].model is read["cells"].model
    first, second = (axonc.run(network, steps=400, engine="reference") for network in (built, read))
    assert len(first["cells.spikes"])
    for key in second:
        np.testing.assert_array_equal(first[key], second[key])


@pytest.mark.parametrize("kind", [np.array, scipy.sparse.csr_array, scipy.sparse.csc_matrix, scipy.sparse.coo_array])
def test_dense_and_sparse_matrices_agree(kind):
    weights = kind(np.array([[0, 2, 0], [0, 0, 0], [-1, 0, 0], [0, 0, 4]]))
    net, a, b = pair()
    net.connect(a, b, nn.matrix(weights * pA), delay=1 * ms + 1 * steps)
    net.connect(a, b, nn.matrix(weights), weight=1 * pA, delay=2 * ms)
    assert rows(net, 0) == rows(net, 1) == [(0, 2, -1, 2), (1, 0, 2, 2), (2, 3, 4, 2)]


def test_a_graph_gives_edges_and_their_values():
    graph = networkx.Graph([(2, 0, {"length": 5}), (0, 1, {"length": 2})])
    net, a, _ = pair()
    net.connect(a, a, nn.edges(graph), weight=1 * pA, delay=nn.edge_values(graph, "length") * steps)
    assert rows(net) == [(0, 1, 1, 2), (0, 2, 1, 5), (1, 0, 1, 2), (2, 0, 1, 5)]


def test_arrays_are_copied_when_given():
    net, a, b = pair()
    pre, weights = np.array([0, 1]), [1 * pA, 2 * pA]
    net.connect(a, b, nn.pairs(pre, range(2)), weight=weights)
    pre[:] = 2
    assert rows(net) == [(0, 0, 1, 1), (1, 1, 2, 1)]


def test_a_model_from_python_equals_the_standard_one():
    @nn.neuron
    def gate(n):
        theta = n.param("theta", 1, above=0)
        v = n.state("v", 0)
        n.step(v=v + n.port("direct"))
        n.spike(v >= theta, v=v - theta if n.option("reset", "zero", "subtract") == "subtract" else 0)
        n.hold("v", time=2 * steps)

    net = axonc.Builder()
    coins = net.population("coins", 5, nn.coin(0.6))
    for name, model in (("own", gate(reset="subtract")), ("standard", nn.discrete(dv=1, ref=2, reset="subtract"))):
        net.connect(coins, net.population(name, 5, model).direct, nn.one_to_one(), weight=0.7)
    spikes = axonc.run(net.build(), steps=50, engine="reference").spikes
    assert len(spikes["own"])
    np.testing.assert_array_equal(spikes["own"], spikes["standard"])


def test_like_populations_share_one_model_and_draw_apart():
    net = axonc.Builder()
    for k in range(2000):
        with net.instance("column", k):
            net.population("cells", 2, nn.lif(tau_m=(10 + k) * ms, v=nn.uniform(-60 * mV, -50 * mV)))
    populations = net.build().populations
    assert populations[7].name == "column[7].cells"
    assert len({population.model for population in populations}) == 1
    assert len({population.values["v"][0] for population in populations}) == 2000


def test_records_of_one_variable_merge():
    net, _, b = pair()
    net.record(b[3].v, b[[0, 3]].v, b[1].v)
    assert [(probe.name, probe.neurons.array.tolist()) for probe in net.build().probes] == [("b.v", [0, 1, 3])]


def test_an_error_points_at_the_callers_line():
    net, a, b = pair()
    with pytest.raises(axonc.InputError, match="needs a current") as caught:
        net.connect(a, b, nn.all(), weight=1 * mV)
    assert (caught.value.span.file, "weight=1 * mV" in caught.value.span.text) == (__file__, True)
    with pytest.raises(axonc.InputError, match="another builder"):
        net.connect(a, pair()[2], nn.all(), weight=1 * pA)


def test_a_graph_that_lacks_a_numbered_node_is_not_renumbered():
    net, _, b = pair()
    graph = networkx.DiGraph([(3, 1), (1, 0)])
    with pytest.raises(axonc.InputError, match="3 nodes for 4 neurons"):
        net.connect(b, b, nn.edges(graph), weight=1 * pA)
    graph.add_nodes_from(range(4))
    net.connect(b, b, nn.edges(graph), weight=1 * pA)
    assert [row[:2] for row in rows(net)] == [(1, 0), (3, 1)]
