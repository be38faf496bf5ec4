"""What one inference costs, against counts by hand, and a clock that no exporter sets."""

import numpy as np
import pytest

import axonc
from axonc import nn
from support.cli import axonc as command
from support.nir import graph, node, write

pytestmark = pytest.mark.usefixtures("unoptimised_c")


def test_operations_are_counted_where_neither_weight_nor_activation_is_zero():
    network = axonc.loads("""
        population feed[3] = input(values = true)
        population hidden[2] = discrete(du = 0, dv = 0)
        population out[2] = discrete(theta = 100)
        connect feed -> hidden : matrix([[2, 0, 2], [2, 0, 0]]), delay = 0 steps
        connect hidden -> out : matrix([[1, 1], [0, 1]]), delay = 0 steps
    """)
    fed = np.array([[[0.5, 0.5, 0], [0, 0, 0.75], [0, 0, 0]], np.zeros((3, 3))])
    found = axonc.metrics(network, inputs={"feed": fed})
    # Hidden neuron 0 fires twice and reaches one neuron, and neuron 1 fires once and reaches two.
    assert (found.multiply_accumulates, found.accumulates, found.dense_operations) == (3 / 2, 4 / 2, 30)
    assert found.activation_sparsity == 1 - 3 / 24 and found.connection_sparsity == 4 / 10
    assert found.seconds is None


def test_a_kernel_counts_as_its_synapses_do_and_is_stored_once():
    generator = np.random.default_rng(0)
    kernel = generator.normal(size=(4, 2, 3, 2)) * (generator.random((4, 2, 3, 2)) < 0.6)
    builder = axonc.Builder()
    feed = builder.population("feed", (4, 7, 6), nn.input())
    out = builder.population("out", (4, 4, 4), nn.discrete())
    builder.connect(feed, out, nn.conv(kernel, stride=2, padding=1, groups=2))
    network = builder.build()
    fed = generator.random((5, 4, 7, 6)) < 0.3

    found = axonc.metrics(network, inputs={"feed": fed})
    synapses = network.projections[0].synapses()
    arrived = fed.reshape(5, -1)[:-1]  # the synapses take a step
    assert found.accumulates == arrived[:, synapses.pre[synapses.weight != 0]].sum()
    assert found.connection_sparsity == pytest.approx(np.mean(kernel == 0))
    assert found.footprint_bytes < 4 * (kernel.size + 3 * 64)


@pytest.mark.parametrize("target", ["spinnaker", "brainscales"])
def test_an_exporters_step_sets_no_clock(target, tmp_path):
    generator = np.random.default_rng(0)
    np.save(tmp_path / "feed.npy", generator.random((4, 20, 30)) < 0.2)
    weight = generator.normal(0.1, 0.2, (100, 30))
    costs = []
    for dt in (1e-4, 1.0):
        ones = np.ones(100)
        neurons = node("LIF", tau=10 * dt * ones, r=10 * ones, v_leak=0 * ones, v_threshold=ones, v_reset=0 * ones)
        nodes = {"input": node("Input", shape=[30]), "fc": node("Linear", weight=weight), "lif": neurons}
        arguments = ("--from", "nir", "--dt", dt, "--input", f"input={tmp_path}/feed.npy", "--metrics", "--json")
        result = command("validate", write(tmp_path / "model.nir", graph(nodes)), "--target", target, *arguments).json
        assert result["exact"] and result["feasible"]
        chip = result["metrics"]["chips"][target]
        costs.append((result["cores"], chip["seconds"], chip["joules"]))
    assert costs[0] == pytest.approx(costs[1], rel=0.01)
    assert costs[0][1] < 0.05
