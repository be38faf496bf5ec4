"""Positions, formulas of distance, and connections without self-connections, against sums over all pairs."""

import pickle
import re
from pathlib import Path

import numpy as np
import pytest

import axonc
from axonc import nn
from axonc.compiler.ir.printer import format_network
from axonc.targets import TARGETS

pytestmark = pytest.mark.filterwarnings("ignore::axonc.AxoncWarning")
UM = 1e-6


def wired(layouts, connection, ends="a -> a"):
    populations = "".join(f"population {layout.replace(' at ', ' = lif() at ')}\n" for layout in layouts.split(";"))
    weight = "" if "weight" in connection else ", weight = 1 pA"
    return axonc.loads(f"let d = synapse.distance\n{populations}connect {ends} : {connection}{weight}")


def offsets(network, pre="a", post="a"):
    """[post, pre, axis] in micrometres, the shorter way round."""
    source = network[pre].positions
    found = network[post].positions.coordinates[:, None] - source.coordinates[None]
    for axis, period in enumerate(source.period):
        if period:
            found[..., axis] = (found[..., axis] + period / 2) % period - period / 2
    return found / UM


def joined(projection, shape):
    synapses = projection.synapses()
    counts = np.zeros(shape, int)
    np.add.at(counts, (synapses.post, synapses.pre), 1)
    return counts


@pytest.mark.parametrize(
    "layouts",
    [
        "a[500] at grid(10 um, periodic = true); b[300] at grid(size = 5 mm, periodic = true)",
        "a[30, 20] at grid(10 um); b[15, 15] at grid(30 um, origin = [-70 um, 5 um])",
        "a[30, 30] at grid(10 um, periodic = [true, false]); b[10, 9] at grid(30 um, periodic = [true, false])",
        "a[90, 5] at grid(10 um, periodic = true); b[400] at scattered([900 um, 50 um], periodic = true)",
        "a[600] at scattered([150, 90, 200] * um, periodic = 1); b[5, 3, 8] at grid([30, 30, 25] * um, periodic = 1)",
        "a[400] at concatenate(zeros(200), arange(199), [1e9]) * um; b[300] at arange(300) * um",
    ],
)
def test_a_disc_has_exactly_the_neurons_within_it(layouts):
    network = wired(layouts, "random(d <= 30 um), weight = d / um * pA", "a -> b")
    distances = np.linalg.norm(offsets(network, "a", "b"), axis=2)
    (projection,) = network.projections
    np.testing.assert_array_equal(joined(projection, distances.shape), distances <= 30 + 1e-6)
    synapses = projection.synapses()
    np.testing.assert_allclose(synapses.weight / 1e-12, distances[synapses.post, synapses.pre], atol=1e-6)
    assert projection.connector.count() == len(synapses.id) > 0


@pytest.mark.parametrize(("test", "neighbours"), [("<= 20 um", 13), ("< 20 um", 9), ("== 10 um", 4), ("<= 50 um", 81)])
def test_rounding_never_decides_who_is_a_neighbour_on_a_grid(test, neighbours):
    network = wired("a[37, 41] at grid(10 um, periodic = true)", f"random(d {test})")
    assert set(np.bincount(network.projections[0].synapses().post)) == {neighbours}


@pytest.mark.parametrize(
    ("formula", "expected"),
    [
        ("0.6 * exp(-(d / 40 um) ** 2)", lambda x, y, d: 0.6 * np.exp(-((d / 40) ** 2))),
        ("1 / (1 + (d / 10 um) ** 2)", lambda x, y, d: 1 / (1 + (d / 10) ** 2)),
        ("0.01 + 0.5 * (abs(d - 105 um) < 12 um)", lambda x, y, d: 0.01 + 0.5 * (abs(d - 105) < 12)),
        ("0.8 - d / 100 um", lambda x, y, d: np.maximum(0.8 - d / 100, 0)),
        (
            "exp(-((synapse.dx - 30 um) / 50 um) ** 2 - (synapse.dy / 20 um) ** 2)",
            lambda x, y, d: np.exp(-(((x - 30) / 50) ** 2) - (y / 20) ** 2),
        ),
    ],
)
def test_every_offset_is_joined_as_often_as_the_formula_says(formula, expected):
    network = wired("a[35, 35] at grid(10 um, periodic = true)", f"random({formula})")
    x, y = np.moveaxis(offsets(network), 2, 0)
    p = expected(x, y, np.hypot(x, y)).ravel()
    counts = joined(network.projections[0], x.shape).ravel()
    assert counts.max() == 1
    for groups in (np.rint(x / 10 + 17) * 35 + np.rint(y / 10 + 17), np.hypot(x, y) // 25):
        found, mean, variance = (np.bincount(groups.astype(int).ravel(), w) for w in (counts, p, p * (1 - p)))
        assert (abs(found - mean) <= 4.5 * np.sqrt(variance) + 2).all()


def test_the_work_follows_the_synapses_and_not_the_pairs():
    for layout, formula in (
        ("a[300, 300] at grid(10 um)", "0.05 * exp(-(d / 100 um) ** 2)"),
        ("a[300, 300] at grid(10 um)", "exp(-(synapse.dx / 30 um) ** 2 - (synapse.dy / 40 um) ** 2)"),
        ("a[90000] at grid(10 um)", "exp(-abs(synapse.pre - synapse.post) / 9)"),
    ):
        connector = wired(layout, f"random({formula})").projections[0].connector
        targets = connector.sample_targets(500)
        candidates = sum(len(some.p) for some in connector.candidates(targets))
        assert candidates < 12 * len(connector.draw(targets).id)


CONNECTORS = [
    "all(self_connections = false)",
    "random(0.6, self_connections = false)",
    "random(exp(-d / 300 um), self_connections = false)",
    "random(exp(-abs(synapse.pre - synapse.post) / 30), self_connections = false)",
    "fixed_in(40, self_connections = false)",
    "fixed_in(149, replace = false, self_connections = false)",
    "fixed_out(40, self_connections = false)",
    "fixed_out(60, replace = false, self_connections = false)",
    "fixed_total(9000, self_connections = false)",
    "fixed_total(9000, replace = false, self_connections = false)",
]


@pytest.mark.parametrize("connector", CONNECTORS)
def test_no_neuron_reaches_itself_however_the_targets_are_asked_for(connector, tmp_path):
    network = wired("a[200] at scattered([1 mm, 1 mm])", connector, "a[:150] -> a[:49:-1]")
    (projection,) = network.projections
    whole = projection.synapses()
    assert (whole.pre != whole.post).all() and len(set(whole.pre)) == len(set(whole.post)) == 150
    assert projection.connector.count() == len(whole.id) == pytest.approx(projection.connector.expected_count, rel=0.03)
    if "replace" in connector:
        assert joined(projection, (200, 200)).max() == 1
    some = projection.synapses(np.arange(0, 200, 7))
    for part, column in zip(some, whole, strict=True):
        np.testing.assert_array_equal(part, column[whole.post % 7 == 0])

    axonc.save(network, tmp_path / "m.NN")
    for twin in (axonc.load(tmp_path / "m.NN"), pickle.loads(pickle.dumps(network))):
        np.testing.assert_array_equal(twin["a"].positions.coordinates, network["a"].positions.coordinates)
        np.testing.assert_array_equal(twin.projections[0].synapses(), whole)
    assert "Positions" in format_network(network)


def test_drawing_every_other_pair_leaves_out_only_the_diagonal():
    for connector in ("fixed_total(42, false, self_connections = false)", CONNECTORS[0], "random(1 - eye(7))"):
        network = wired("a[7] at grid(1 um)", connector)
        np.testing.assert_array_equal(joined(network.projections[0], (7, 7)), 1 - np.eye(7))


@pytest.mark.parametrize("shape", [(3, 4), (3, 1), (1, 4)])
def test_an_array_of_probabilities_is_post_by_pre_and_may_be_masked(shape):
    shown = np.arange(np.prod(shape)).reshape(shape) % 3 > 0
    net = axonc.Builder()
    pre, post = net.population("a", 4, nn.lif()), net.population("b", 3, nn.lif())
    net.connect(pre, post, nn.random(np.ma.array(np.ones(shape), mask=~shown)), weight=1 * nn.pA)
    np.testing.assert_array_equal(joined(net.build().projections[0], (3, 4)), np.broadcast_to(shown, (3, 4)))


def test_a_connection_can_measure_in_its_own_way():
    space = 'space(axes = "y", period = 40 um, post = positions(a) + [0 um, 10 um])'
    network = wired("a[2, 4] at grid(10 um)", f"random(d == 0 um), space = {space}")
    synapses = network.projections[0].synapses()
    assert len(synapses.id) == 16 and (synapses.pre % 4 == (synapses.post + 1) % 4).all()


def test_the_order_of_declarations_does_not_matter():
    lines = [f"connect a -> a : random(exp(-synapse.distance / {reach} um)), weight = 1 pA\n" for reach in (9, 30)]
    found = []
    for order in (lines, lines[::-1]):
        network = axonc.loads("population a[40] = lif() at grid(10 um)\n" + "".join(order))
        found.append({p.name: p.synapses().id.tolist() for p in network.projections})
    assert found[0] == found[1]


@pytest.mark.parametrize(
    ("layouts", "connection", "cause"),
    [
        ("a[4] at grid(10)", "all()", "needs a length"),
        ("a[4] at grid()", "all()", "spacing or a size"),
        ("a[2, 2, 2, 2] at grid(1 um)", "all()", "at most 3 axes"),
        ("a[4] at zeros(2, 4) * um", "all()", "transpose"),
        ("a[4] at grid(1 um)", "random(2 * exp(-d / um))", "is 2 from neuron 0 to neuron 0"),
        ("a[4] at grid(1 um)", "random(d / d)", "is nan from neuron 0 to neuron 0"),
        ("a[4] at grid(1 um)", "random(1.5 * eye(4))", r"p\[0, 0\] is 1.5"),
        ("a[4] at grid(1 um)", "random(uniform())", "give its mean"),
        ("a[4] at grid(1 um)", "random(exp(-d))", "needs a pure number"),
        ("a[4] at grid(1 um)", "fixed_in(4, false, self_connections = false)", "only 3 other sources"),
        ("a[1] at grid(1 um)", "fixed_in(1, self_connections = false)", "none to draw"),
        ("a[200000] at grid(1 um)", "random((synapse.pre ^ synapse.post) == 1)", "say how far it reaches"),
    ],
)
def test_a_mistake_is_named(layouts, connection, cause):
    with pytest.raises(axonc.InputError, match=cause):
        wired(layouts, connection)


def test_distance_needs_positions_that_wrap_round_alike():
    with pytest.raises(axonc.InputError, match="'a' has no positions"):
        axonc.loads("population a[4] = lif(); connect a -> a : all(), weight = synapse.distance / um * pA")
    with pytest.raises(axonc.InputError, match="do not wrap round alike"):
        wired("a[4] at grid(1 um, periodic = true); b[4] at grid(1 um)", "random(d < 2 um)", "a -> b")


SHEET = """
duration = 40 ms
let d = synapse.distance
population drive[6, 6] = poisson(60 Hz) at grid(size = 240 um, periodic = true)
population cells[12, 12] = lif(i_offset = 200 pA) at grid(size = 240 um, periodic = true)
connect drive -> cells : random(d < 35 um), weight = 400 pA * exp(-d / 50 um)
connect cells -> cells : random(0.5 * exp(-(d / 40 um) ** 2), self_connections = false), weight = -60 pA,
    delay = 1 ms + {} * d / (30 um / ms)
connect cells -> cells : fixed_in(3, self_connections = false), weight = 30 pA
"""


@pytest.mark.parametrize("target", TARGETS)
def test_a_sheet_is_exact_on_every_target(target):
    network = axonc.loads(SHEET.format(0 if target == "brainscales" else 1))
    report = axonc.validate(axonc.compile(network, target))
    assert report.exact and len(report.reference["cells.spikes"]) > 20


def test_the_manuals_examples_run():
    page = (Path(__file__).parents[3] / "docs" / "guides" / "space.md").read_text(encoding="utf-8")
    model, program = re.findall(r"^```\w+\n(.*?)^```", page, re.DOTALL | re.MULTILINE)
    strip = re.search(r"`(reshape.*?)` selects", page)[1].replace("cells", "exc").replace("100", "90")
    recording = axonc.run(axonc.loads(f"{model}record {strip}.v, inh.spikes"), engine="reference")
    assert len(recording["inh.spikes"]) and recording["exc.v"].shape[2] == 160
    exec(program, {})


@pytest.mark.parametrize("p", ["0.2", "0.2 * (d < 2 mm)", "0.2 * ones([200, 200])"])
def test_a_symmetric_connection_has_each_synapse_in_both_directions(p, tmp_path):
    connection = f"random({p}, symmetric = true), weight = uniform(1 pA, 2 pA)"
    network = wired("a[200] at scattered([1 mm, 1 mm])", connection)
    (projection,) = network.projections
    whole = projection.synapses()
    weights = np.zeros((200, 200))
    weights[whole.post, whole.pre] = whole.weight
    np.testing.assert_array_equal(weights, weights.T)
    assert not weights.diagonal().any()
    assert len(set(whole.weight)) * 2 == projection.connector.count() == pytest.approx(0.2 * 200 * 199, rel=0.05)
    for part, column in zip(projection.synapses(np.arange(0, 200, 7)), whole, strict=True):
        np.testing.assert_array_equal(part, column[whole.post % 7 == 0])

    axonc.save(network, tmp_path / "m.nn")
    for twin in (axonc.load(tmp_path / "m.nn"), axonc.compile(network, "spinnaker", map_only=True).network):
        np.testing.assert_array_equal(twin.projections[0].synapses(), whole)


def test_a_symmetric_connection_needs_the_same_neurons_at_both_ends():
    with pytest.raises(axonc.InputError, match="needs the same neurons at both ends"):
        wired("a[20] at grid(1 um)", "random(0.5, symmetric = true)", "a[:10] -> a[10:]")
