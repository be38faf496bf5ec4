import numpy as np
import pytest

import axonc
from axonc.compiler.diagnostics import BuildFault
from axonc.targets.loihi.emit import image
from axonc.targets.loihi.map import search
from support.loihi import edit_table, machine

pytestmark = pytest.mark.filterwarnings("ignore::axonc.AxoncWarning")
TARGETS = ["loihi", "loihi2"]
KERNEL = """
    module drawn(o, i, h, w) { let k = reshape((arange(o * i * h * w) ** 2 * 0.618) % 1 - 0.35, [o, i, h, w]) }
"""
NEURONS = ["discrete()", "discrete(du = 0, dv = 1, reset = subtract)", "discrete(dv = uniform(0.5, 0.9))"]


def layers(channels=40, side=10, outputs=16):
    return axonc.loads(f"""{KERNEL}
        duration = 30 steps
        population image[{channels}, {side}, {side}] = discrete(du = 0, bias = uniform(0, 0.25))
        population cells[{outputs}, {side}, {side}] = discrete()
        instance a = drawn({outputs}, {channels}, 3, 3)
        connect image -> cells : conv(a.k / 8, padding = 1)
        """)


def random_convolutions(seed):
    """Three layers with any geometry, and beside the kernels what else a layer may receive."""
    rng = np.random.default_rng(seed)
    groups = int(rng.choice([1, 1, 2, 3]))
    shape, lines = [groups * int(rng.choice([1, 2, 19])), *rng.integers(5, 12, 2).tolist()], [KERNEL]
    lines.append(f"duration = 90 steps; population l0{shape} = poisson(200 Hz)")
    for n in (1, 2, 3):
        window, stride, dilation = (rng.integers(1, top, 2) for top in (4, 3, 3))
        padding = dilation * (window // 2)
        out = (np.array(shape[1:]) + 2 * padding - dilation * (window - 1) - 1) // stride + 1
        depth, shape = shape[0] // groups, [groups * int(rng.choice([1, 3, 12])), *out.tolist()]
        geometry = f"stride = {stride.tolist()}, padding = {padding.tolist()}, dilation = {dilation.tolist()}"
        lines += [
            f"population l{n}{shape} = {rng.choice(NEURONS)}",
            f"instance k{n} = drawn({shape[0]}, {depth}, {window[0]}, {window[1]})",
            f"connect l{n - 1} -> l{n} : conv(k{n}.k / {depth}, {geometry}, groups = {groups}),"
            f" delay = {rng.choice([0, 1, 1, 9])} steps",
        ]
        extras = [
            f"connect l{n} -> l{n} : pool(3, stride = 1, padding = 1), weight = -0.05",
            f"connect l{n} -> l{n} : random(p = 0.01), weight = normal(0, 0.2), delay = {rng.choice([2, 70])} steps",
            f"connect l0 -> l{n} : fixed_in(2), weight = 0.3, delay = {rng.choice([1, 70])} steps",
            f"connect l{n - 1} -> l{n}.direct : conv(k{n}.k / 20, {geometry}, groups = {groups})",
        ]
        lines += [line for line in extras if rng.random() < 0.25]
    lines.append("population out[5] = discrete(); connect l3 -> out : all(), weight = normal(0.02, 0.1)")
    return "\n".join(lines)


@pytest.fixture
def always_tiled(monkeypatch):
    """A small network would otherwise often be laid on a line."""
    monkeypatch.setattr(search, "_QUICKLY_DRAWN", 0)
    monkeypatch.setattr(image, "LARGE_CONVOLUTION", 0)  # and its kernels not folded by the emulator


@pytest.mark.parametrize("seed", [0, *(pytest.param(seed, marks=pytest.mark.slow) for seed in range(1, 10))])
def test_random_convolutions_are_exact(seed, always_tiled):
    options = {"neurons_per_core": (8192, 50, 7)[seed % 3], "share_weights": seed % 5 < 4}
    report = axonc.validate(axonc.compile(axonc.loads(random_convolutions(seed)), TARGETS[seed % 2], options=options))
    assert report.exact, report.mismatch
    assert len(report.emulated["l1.spikes"])


@pytest.mark.parametrize("target", TARGETS)
def test_sharing_saves_memory_and_cores_and_changes_no_spike(target):
    shared, apart = (axonc.compile(layers(), target, options={"share_weights": on}) for on in (True, False))
    assert shared.cores < apart.cores
    assert 2 * shared.summary["figures"]["synapse_words"] < apart.summary["figures"]["synapse_words"]
    spikes = axonc.run(shared)["cells.spikes"]
    assert len(spikes)
    assert np.array_equal(spikes, axonc.run(apart)["cells.spikes"])


@pytest.mark.parametrize("target", TARGETS)
@pytest.mark.parametrize("side", [57, 58])
def test_more_pixels_than_a_core_has_axons(target, side):
    network = axonc.loads(f"""{KERNEL}
        population image[2, {side}, {side}] = lif(i_offset = uniform(0 pA, 900 pA))
        population cells[4, 28, 28] = lif()
        instance a = drawn(4, 2, 3, 3)
        connect image -> cells : conv(a.k * nA, stride = 2)
        """)
    report = axonc.validate(axonc.compile(network, target), steps=40)
    assert (report.exact, report.faithful) == (True, True)
    assert len(report.emulated["cells.spikes"])


@pytest.mark.parametrize(
    "limit", [{"synapse_words": 900}, {"input_axons": 30}, {"output_axons": 40}, {"words_per_axon": 4}], ids=str
)
def test_tiles_shrink_to_each_limit(limit, tmp_path, always_tiled):
    build = axonc.compile(layers(34, 6, 8), "loihi", machine=machine(tmp_path, **limit))
    assert build.cores > 3
    assert axonc.validate(build, steps=15).exact


@pytest.mark.parametrize(
    ("table", "field", "change"),
    [("compartments", "atom", lambda atom: atom ^ 1), ("input_axons", "base", lambda base: base + 4)],
)
def test_a_wrong_atom_or_base_is_found(table, field, change, always_tiled):
    build = axonc.compile(layers(4, 4, 4), "loihi")
    for row in range(128 if table == "compartments" else 16):
        edit_table(build, table, row, field, change)
    assert not axonc.validate(build).exact


def test_an_atom_past_its_axons_lists_is_rejected(always_tiled):
    build = axonc.compile(layers(4, 4, 4), "loihi")
    edit_table(build, "input_axons", 0, "last_atom", lambda _: 2)
    with pytest.raises(BuildFault, match="leads to no input axon"):
        axonc.run(build)


def test_inspection_follows_an_atom(always_tiled):
    path = {
        own.title: own.rows for own in axonc.compile(layers(4, 4, 2), "loihi").emulator().describe_neuron("image", 48)
    }
    assert [row[0].rpartition(", ")[2] for row in path["Messages of one spike"]] == ["atom 3"]
    assert {row[1] for row in path["Synapses reached"]} == {f"cells[{c + p}]" for c in (0, 16) for p in (0, 1, 4, 5)}


def test_population_axons_relieve_a_random_network(tmp_path):
    network = axonc.loads("""
        population cells[256] = loihi_lif(bias = 500 + 7 * (arange(256) % 40))
        connect cells -> cells : fixed_in(24), weight = -192
        """)
    small = machine(tmp_path, output_axons=64, compartments=32)
    grouped, apart = (axonc.compile(network, "loihi", machine=small, options={"share_weights": on}) for on in (1, 0))
    assert 4 * grouped.cores < apart.cores
    assert axonc.validate(grouped, steps=100).exact


@pytest.mark.slow
@pytest.mark.parametrize("target", TARGETS)
def test_a_small_mobilenet_is_exact(examples, target):
    network = axonc.load(examples / "mobilenet.nn", params={"side": 32, "width": 8, "classes": 10})
    report = axonc.validate(axonc.compile(network, target), steps=400)
    assert report.exact, report.mismatch
    assert len(report.emulated["scores.spikes"])


def test_a_tile_of_one_place_is_tried_after_wider_ones_overflow(tmp_path, always_tiled):
    """Its lists are dense, and so take far fewer bits for each synapse."""
    network = axonc.loads(f"""{KERNEL}
        population image[16, 6, 6] = poisson(100 Hz)
        population cells[64, 6, 6] = discrete()
        instance a = drawn(64, 16, 1, 1)
        connect image -> cells : conv(a.k / 8)
        """)
    small = machine(tmp_path, synapse_words=170)
    assert axonc.check(network, "loihi", machine=small, options={"share_weights": False})["cores"] <= 36


@pytest.mark.slow
@pytest.mark.parametrize(("first", "second", "gain"), [(8, 32, 1.03), (12, 24, 1)])
def test_cores_left_over_go_to_the_layers_if_that_is_quicker(first, second, gain, always_tiled, monkeypatch):
    network = axonc.loads(f"""{KERNEL}
        duration = 30 steps
        population image[3, 32, 32] = coin(0.2)
        population first[{first}, 32, 32] = discrete()
        population second[{second}, 16, 16] = discrete()
        instance a = drawn({first}, 3, 3, 3)
        instance b = drawn({second}, {first}, 3, 3)
        connect image -> first : conv(a.k / 8, padding = 1)
        connect first -> second : conv(b.k / 16, padding = 1, stride = 2)
        """)
    build = axonc.compile(network, "loihi", options={"objective": "time"})
    assert build.chips == 1
    assert axonc.validate(build).exact
    monkeypatch.setattr(search, "hand_out", lambda spare, choices: [])
    without = axonc.check(network, "loihi", options={"objective": "time"})
    assert gain * build.summary["modelled_step_seconds"] <= without["modelled_step_seconds"]
