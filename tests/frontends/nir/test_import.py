"""Each kind of node, imperfect files and faulty ones."""

import h5py
import numpy as np
import pytest

import axonc
from support.convolution import convolved
from support.nir import graph, node, write

pytestmark = pytest.mark.filterwarnings("ignore::axonc.AxoncWarning")
RANDOM = np.random.default_rng(0)
IF = node("IF", r=[1.0], v_threshold=[1.0], v_reset=[0.0])


@pytest.fixture
def load(tmp_path):
    def load(shape, middle, edges=None, dt=1, **options):
        nodes = {"x": node("Input", shape=shape), **middle, "y": node("Output", shape=[1])}
        return axonc.load(write(tmp_path / "m.nir", graph(nodes, edges)), dt=dt, **options)

    return load


def run(network, fed, key, engine="reference"):
    found = axonc.run(network, inputs={"x": fed}, engine=engine)[key]
    return found[:, 1].tolist() if key.endswith("spikes") else found[0]


@pytest.mark.parametrize("engine", ["native", "reference"])
def test_an_input_carries_values(load, engine):
    assert run(load([1], {"n": IF}), np.full(20, 0.0625), "n.spikes", engine) == [16]
    for reset, steps in (("zero", [1, 3, 5, 7]), ("subtract", [1, 2, 4, 5, 6])):
        network = load([1], {"n": IF}, reset=reset)
        assert run(network, np.full(8, 0.75), "n.spikes", engine) == steps
        assert f"reset = {reset}" in network.reading
    assert run(load([1], {}), [-2, 3], "y.v", engine).tolist() == [[-2], [3]]


def test_a_chain_of_linear_nodes_is_one_projection(load):
    kernel, bias, scale = RANDOM.normal(size=(4, 1, 3, 5)), RANDOM.normal(size=4), RANDOM.normal(size=(4, 1, 1))
    weight, offset, fed = RANDOM.normal(size=(3, 24)), RANDOM.normal(size=3), RANDOM.normal(size=(2, 2, 8, 8))
    middle = {
        "conv": node("Conv2d", weight=kernel, bias=bias, stride=[1, 1], padding="valid", dilation=1, groups=2),
        "scale": node("Scale", scale=scale),
        "pool": node("AvgPool2d", kernel_size=[2, 2], stride=[2, 2], padding=[0, 0]),
        "flat": node("Flatten", start_dim=1, end_dim=-1),
        "fc": node("Affine", weight=weight, bias=offset),
    }
    with pytest.warns(axonc.AxoncWarning, match="batch axis is dropped"):
        network = load([1, 2, 8, 8], middle)
    assert [projection.name for projection in network.projections] == ["conv+scale+pool+fc"]
    for image, found in zip(fed, run(network, fed, "y.v"), strict=True):
        maps = (convolved(image, kernel, groups=2) + bias[:, None, None]) * scale
        assert np.allclose(found, weight @ maps.reshape(4, 3, 2, 2, 2).mean(axis=(2, 4)).ravel() + offset)


def test_conv1d_and_threshold(load):
    kernel, fed = RANDOM.normal(size=(3, 2, 3)), RANDOM.normal(size=(1, 2, 9))
    conv = node("Conv1d", weight=kernel, bias=np.zeros(3), stride=1, padding="same", dilation=2, groups=1)
    recording = axonc.run(load([2, 9], {"c": conv, "t": node("Threshold", threshold=0.5)}), inputs={"x": fed})
    expected = convolved(fed[0], kernel, padding=2, dilation=2) > 0.5
    assert recording["t.spikes"][:, 2].tolist() == np.flatnonzero(expected).tolist()


def test_neurons_that_never_fire_pass_their_voltage_on(load):
    middle = {
        "i": node("I", r=[2.0]),
        "li": node("LI", tau=[4.0], r=[3.0], v_leak=[0.5]),
        "cuba": node("CubaLI", tau_syn=[2.0], tau_mem=[5.0], r=[1.5], v_leak=[0.0], w_in=[0.7]),
    }
    fed, expected, (a, b, i, v) = RANDOM.normal(size=9), [], (0, 0, 0, 0)
    for x in fed:
        a += 2 * x
        b += (0.5 - b + 3 * a) / 4
        i += (0.7 * b - i) / 2
        v += (1.5 * i - v) / 5
        expected.append([v])
    assert np.allclose(run(load([1], middle), fed, "cuba.v"), expected)


def test_a_delay_holds_back_the_bias_too(load):
    middle = {"fc": node("Affine", weight=np.eye(2), bias=[10, 20]), "late": node("Delay", delay=[0.0, 0.002])}
    found = run(load([2], middle, dt=1e-3), [[1, 2], [3, 4], [0, 0], [0, 0]], "y.v")
    assert found.tolist() == [[11, 0], [13, 0], [10, 22], [10, 24]]


def test_a_loop_takes_one_step_or_its_own_delay(load):
    kick, back = [2, 0, 0, 0, 0, 0, 0], node("Scale", scale=[2.0])
    assert run(load([1], {"n": IF, "w": back}, ["w n", "n y", "n w", "x n"]), kick, "n.spikes") == list(range(7))
    slow = load([1], {"n": IF, "w": back, "d": node("Delay", delay=[3.0])}, ["w d", "d n", "n y", "n w", "x n"])
    assert run(slow, kick, "n.spikes") == [0, 3, 6]
    two = load([1], {"b": IF, "a": IF, "v": back, "w": back}, ["x b", "b v", "v a", "a w", "w b", "a y"])
    assert run(two, kick, "a.spikes") == list(range(7))
    linear = load([1], {"a": node("Scale", scale=[1.0]), "w": back}, ["x a", "a w", "w a", "a y"])
    assert run(linear, kick[:3], "y.v").tolist() == [[2], [4], [8]]


def test_scalar_parameters_and_missing_fields(load):
    cuba = node("CubaLIF", tau_syn=2, tau_mem=2, r=1, v_leak=0, v_threshold=1)
    with pytest.warns(axonc.AxoncWarning, match="w_in is missing"):
        network = load([4], {"fc": node("Affine", weight=np.ones((3, 4)), bias=np.zeros(3)), "n": cuba})
    assert network["n"].shape == (3,)


def test_a_bare_node_gets_an_input(tmp_path):
    assert axonc.load(write(tmp_path / "cell.nir", IF), dt=1).by_name.keys() == {"input", "cell"}


WEIGHT = node("Linear", weight=[[2.0]])


@pytest.mark.parametrize(
    ("edges", "unfed"),
    [
        (["x n", "w n", "n y"], "w"),
        (["x w", "w y", "n y"], "n"),
        (["x w", "w y", "n n", "n y"], "n"),
        (["x w", "w n"], "y"),
    ],
)
def test_a_lost_edge_is_a_fault(load, edges, unfed):
    with pytest.raises(axonc.InputError, match=f"node '{unfed}' .*no edge leads into it"):
        load([1], {"w": WEIGHT, "n": IF}, edges)


def test_a_node_without_edges_is_warned_of(load):
    with pytest.warns(axonc.AxoncWarning, match="node 'w' .* has no edges"):
        network = load([1], {"w": WEIGHT, "n": IF}, ["x n", "n y"])
    assert run(network, [0, 2, 0], "n.spikes") == [1]


def test_nodes_that_act_by_themselves_need_no_edge(load):
    sources = {
        "constant": node("Affine", weight=[[0.0]], bias=[3.0]),
        "drift": node("LI", tau=[2.0], r=[1], v_leak=[1]),
    }
    network = load([1], sources, ["x y", "constant y", "drift y"])
    np.testing.assert_allclose(run(network, [0, 0], "y.v").ravel(), [3.5, 3.75])


def test_a_step_longer_than_a_time_constant_is_warned_of(load):
    with pytest.warns(axonc.AxoncWarning, match="dt is 5 times the tau of 'n'"):
        load([1], {"n": node("LI", tau=[0.2], r=[1], v_leak=[0])})


@pytest.mark.parametrize(
    ("faulty", "message"),
    [
        (node("LIF", tau=[1, -3.0], r=1, v_leak=0, v_threshold=1), r"'tau' must be above 0 s, and tau\[1\] is -3"),
        (node("LIF", r=1, v_leak=0, v_threshold=1), "it has no 'tau'"),
        (node("IF", r=[1, 1, 1], v_threshold=1), r"'r' has shape \[3\]"),
        (node("Linear", weight=[[1, np.nan]]), r"weight\[0, 1\] is nan"),
        (node("Linear", weight=np.ones((4, 3))), r"shape \[4, 3\]"),
        (node("Conv2d", weight=np.ones((1, 1, 3, 3))), "takes 3 axes"),
        (node("Delay", delay=[-1, 0]), "a delay is -1 steps"),
        (node("MaxPool2d"), "no such type"),
    ],
)
def test_a_fault_names_its_node(load, faulty, message):
    with pytest.raises(axonc.InputError, match=f"node 'bad' .*{message}"):
        load([2], {"bad": faulty})


@pytest.mark.parametrize("how", ["link", "storage", "virtual", "cycle"])
def test_nothing_outside_the_file_is_read(tmp_path, how):
    other = write(tmp_path / "other.nir", IF)
    path = write(tmp_path / "m.nir", node("IF", v_threshold=[1.0]))
    with h5py.File(path, "a") as file:
        if how == "link":
            file["node/r"] = h5py.ExternalLink(str(other), "node/r")
        elif how == "storage":
            file.create_dataset("node/r", (1,), "u1", external=[(str(other), 0, 1)])
        elif how == "virtual":
            layout = h5py.VirtualLayout((1,), float)
            layout[:] = h5py.VirtualSource(str(other), "node/r", (1,))
            file.create_virtual_dataset("node/r", layout)
        else:
            file["node/r"] = file["node"]
    with pytest.raises(axonc.InputError, match="'/node/r' of"):
        axonc.load(path, dt=1)


def test_a_damaged_file_is_an_error(tmp_path):
    path = write(tmp_path / "m.nir", IF)
    path.write_bytes(path.read_bytes()[:900])
    with pytest.raises(axonc.InputError, match="damaged"):
        axonc.load(path, dt=1)


def test_an_edge_that_is_listed_twice_is_refused(load):
    with pytest.raises(axonc.InputError, match="the edge x -> n is listed 2 times"):
        load([1], {"n": IF}, edges=["x n", "n y", "x n"])
