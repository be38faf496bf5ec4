import runpy
import warnings

import numpy as np
import pytest

import axonc
from axonc.compiler.diagnostics import DoesNotFit
from axonc.runtime.recording.statistics import spike_counts
from support.loihi import machine
from support.random_networks import random_network

RECURRENT = """
    duration = 200 steps
    param n = 60, p = 0.2
    population cells[n] = loihi_lif(bias = 500 + 7 * (arange(n) % 40))
    connect cells -> cells : random(p = p), weight = 64 * -3
"""


def exact_build(text, params=None, **settings):
    """The build, which must be exact and give the very spikes of the model as written."""
    build = axonc.compile(axonc.loads(text, params=params), target="loihi", **settings)
    report = axonc.validate(build)
    assert report.exact, report.mismatch
    assert len(report.written["cells.spikes"])
    assert np.array_equal(report.emulated["cells.spikes"], report.written["cells.spikes"])
    return build


def says(build, words):
    return any(words in change for change in build.changes)


@pytest.mark.parametrize("delay", [7, 8, 63, 64, 100, 126, 127, 1000])
def test_long_delays_are_exact_through_relays(delay):
    build = exact_build(RECURRENT + f"connect cells[:9] -> cells : all(), weight = 640, delay = {delay} steps")
    assert says(build, "relay neurons") == (delay > 63)


def test_the_host_delays_sources_which_may_fire_several_times_a_step():
    build = exact_build("""
        duration = 200 steps
        population noise[5] = poisson(2000 Hz)
        population cells[5] = loihi_lif()
        connect noise -> cells : one_to_one(), weight = 640, delay = 100 steps
        """)
    assert says(build, "the host relays")


def test_a_late_spike_does_not_leak_into_the_next_trial():
    network = axonc.loads("""
        population camera[1] = input()
        population first[1] = loihi_lif(); population cells[1] = loihi_lif()
        connect camera -> first : all(), weight = 12800
        connect first -> cells : all(), weight = 12800, delay = 100 steps
        """)
    recording = axonc.run(axonc.compile(network, target="loihi"), inputs={"camera": np.ones((3, 80, 1), int)})
    assert len(recording["first.spikes"])
    assert not len(recording["cells.spikes"])


def test_a_neuron_may_have_more_sources_than_a_core_has_axons():
    build = exact_build("""
        duration = 100 steps
        population many[5000] = loihi_lif(bias = 450 + arange(5000) % 300)
        population cells[3] = loihi_lif()
        connect many -> cells : all(), weight = 64 * (arange(15000) % 11 - 4)
        """)
    assert says(build, "share axons")


def test_a_neuron_with_too_many_destinations_is_copied(tmp_path):
    text = RECURRENT + "connect cells[0] -> cells : all(), weight = 640"
    small = machine(tmp_path, output_axons=16)
    assert says(exact_build(text, {"p": 0.01}, machine=small, options={"neurons_per_core": 1}), "copies")


def test_mixed_weights_on_different_grids_share_a_core():
    grids = [[-127, 101], [-256, 254], [-32512, 256], [-2, 32512]]
    lines = [f"connect noise -> cells : all(), weight = 64 * {weights}" for weights in grids]
    exact_build(
        "duration = 100 steps; population noise[2] = coin(0.2); population cells[1] = loihi_lif()\n" + "\n".join(lines)
    )


def test_any_weights_fit_in_a_cores_few_formats():
    weights = [sign * 64 * (255 << shift) for sign in (1, -1) for shift in range(8)] + [64 * 32767, 64 * -12345]
    build = exact_build(f"""
        duration = 100 steps
        population noise[18] = coin(0.05)
        population cells[1] = loihi_lif()
        connect noise -> cells : all(), weight = {weights}
        """)
    assert (build.cores, build.changes) == (1, [])


@pytest.mark.parametrize(
    "limit",
    [
        {"compartments": 16},
        {"accumulator_slots": 128},
        {"synapse_words": 70},
        {"input_axons": 40},
        {"output_axons": 30},
        {"compartment_profiles": 2},
        {"threshold_profiles": 2},
    ],
    ids=str,
)
def test_each_limit_binds(limit, tmp_path):
    text = RECURRENT.replace("bias", "decay_v = 200 + arange(n) % 5, threshold = 64 * (90 + arange(n) % 3), bias")
    build = exact_build(text, machine=machine(tmp_path, **limit), options={"share_weights": False})
    assert build.cores > 1
    assert all(usage["used"] <= usage["capacity"] for usage in build.summary["usage"])


def test_many_chips_with_dead_parts(tmp_path):
    broken = machine(tmp_path, dead_chips=[0], dead_cores=[[1, 0], [2, 77]])
    build = exact_build(RECURRENT, {"n": 255}, machine=broken, options={"neurons_per_core": 1})
    assert (build.cores, build.chips) == (255, 3)
    assert not (build.path / "target" / "chip0").exists()


def test_shuffled_clusters_are_found():
    rng = np.random.default_rng(0)
    label, pre = rng.permutation(800), np.repeat(np.arange(800), 20)
    post = pre // 100 * 100 + rng.integers(0, 100, len(pre))
    text = f"""population cells[800] = loihi_lif()
        connect cells -> cells : pairs(pre = {label[pre].tolist()}, post = {label[post].tolist()}), weight = 64"""
    build = axonc.compile(axonc.loads(text), target="loihi", options={"neurons_per_core": 100})
    assert build.summary["figures"]["messages_if_all_fire"] == 800


@pytest.mark.parametrize(
    ("limits", "need"),
    [
        ({"input_axons": 50, "output_axons": 50}, "60 sources; a core has 50 input axons"),
        ({"synapse_words": 50}, "60 synapse words; a core has 50"),
        (
            {"chips": 1, "tiles_wide": 1, "tiles_high": 1, "input_axons": 60, "accumulator_slots": 64},
            "the machine has 4",
        ),
    ],
)
def test_a_refusal_gives_the_need_and_the_limit(limits, need, tmp_path):
    with pytest.raises(DoesNotFit, match=need) as caught:
        axonc.compile(axonc.loads(RECURRENT, params={"p": 1}), target="loihi", machine=machine(tmp_path, **limits))
    assert caught.value.span
    assert caught.value.help


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize(
    "text",
    [
        "population noise[3] = coin(0.5)",
        "population cells[10] = lif(); connect cells[5:5] -> cells : all(), weight = 1 pA",
        "population cells[2] = lif(); connect cells -> cells : all(), weight = 0 pA",
        "population cells[2] = lif(); connect cells -> cells : matrix([[0, 0], [0, 0]] * pA)",
    ],
)
def test_networks_with_nothing_to_do(text):
    report = axonc.validate(axonc.compile(axonc.loads(text), target="loihi"), steps=10)
    assert report.exact and not any(population.faults for population in report.populations)
    assert report.faithful == ("coin" in text)  # where nothing fires, nothing was checked


def test_ten_thousand_spikes_in_one_step_all_arrive():
    network = axonc.loads("""
        population cells[10000] = lif_delta(v = -30 mV); population next[10000] = lif_delta()
        connect cells -> next : one_to_one(), weight = 20 mV
        """)
    recording = axonc.run(axonc.compile(network, target="loihi"), steps=3)
    assert recording["cells.spikes"][:, 1].tolist() == [0] * 10_000
    assert recording["next.spikes"][:, 1].tolist() == [1] * 10_000


def test_voltages_do_not_depend_on_the_cut_and_bytes_do_not_depend_on_the_run():
    network = axonc.loads("""
        population trains[1000] = spike_list(index = arange(3000) % 1000, time = (1 + arange(3000) % 47) * ms)
        population cells[100] = lif(v_thresh = 1 V)
        connect trains -> cells : all(), weight = uniform(-2 pA, 3 pA)
        record cells.v
        """)
    builds = [axonc.compile(network, target="loihi", options={"neurons_per_core": n}) for n in (50, 250, 250)]
    first, second = (axonc.run(build, steps=50)["cells.v"] for build in builds[:2])
    assert np.array_equal(first, second)
    assert first == pytest.approx(axonc.run(network, steps=50)["cells.v"], abs=5e-4)
    files = [{p.relative_to(b.path): p.read_bytes() for p in b.path.rglob("*") if p.is_file()} for b in builds[1:]]
    assert files[0] == files[1]


@pytest.mark.parametrize("seed", [*range(4), *(pytest.param(seed, marks=pytest.mark.slow) for seed in range(4, 28))])
def test_random_networks_are_exact(seed):
    with warnings.catch_warnings(action="ignore"):
        network = axonc.loads(random_network(seed))
        build = axonc.compile(network, target="loihi", options={"neurons_per_core": (1024, 5, 1)[seed % 3]})
    report = axonc.validate(build)
    assert report.exact, report.mismatch


def test_cuba_is_exact_in_its_band_and_the_same_on_any_cut(examples):
    network = axonc.load(examples / "cuba.nn")
    build = axonc.compile(network, target="loihi")
    assert axonc.validate(build, steps=500).exact
    spikes = axonc.run(build, threads=1)["cells.spikes"]
    assert 4.8 < spike_counts(spikes[spikes[:, 1] >= 2000], 1, 4000).mean() / 0.8 < 6.5
    finer = axonc.compile(network, target="loihi", options={"neurons_per_core": 200})
    assert (build.cores, finer.cores) == (8, 20)
    assert np.array_equal(axonc.run(finer, threads=2)["cells.spikes"], spikes)


@pytest.mark.slow
@pytest.mark.parametrize(("name", "steps"), [("microcircuit", 4000), ("brunel", 1500)])
def test_the_large_benchmarks_are_faithful(examples, name, steps):
    report = axonc.validate(axonc.compile(axonc.load(examples / f"{name}.nn"), target="loihi"), steps=steps)
    assert (report.exact, report.faithful) == (True, True)


@pytest.mark.slow
@pytest.mark.parametrize(("name", "most"), [("recurrent", 7), ("dense", 4), ("conv", 11)])
def test_nengo_loihis_networks_take_few_cores(examples, name, most, monkeypatch):
    monkeypatch.syspath_prepend(examples.parent / "benchmarks")
    network = runpy.run_path(str(examples.parent / "benchmarks" / "loihi.py"))["sketched"](name).builder.build()
    build = axonc.compile(network, target="loihi")
    assert build.cores <= most
    assert axonc.validate(build, steps=100).exact


def test_mapping_only_writes_no_synapses():
    build = axonc.compile(axonc.loads(RECURRENT), target="loihi", map_only=True)
    assert {"compartments.bin", "synapses.bin"} - {path.name for path in build.path.rglob("*.bin")} == {"synapses.bin"}


def test_4200_recurrent_neurons_fit():
    assert exact_build(RECURRENT, {"n": 4200, "p": 0.02}).cores <= 32


@pytest.mark.slow
@pytest.mark.parametrize("consecutive", [False, True])
def test_a_shuffled_ring_takes_as_little_memory_as_one_in_order(consecutive):
    rng = np.random.default_rng(0)
    size = 3000
    pre = np.arange(size).repeat(60)
    distance = np.tile(np.arange(1, 61), size) if consecutive else rng.integers(-150, 150, len(pre))
    post = (pre + distance) % size
    weight = rng.uniform(1, 9, len(pre)) * axonc.nn.pA
    builds = []
    for number in (np.arange(size), rng.permutation(size)):
        net = axonc.Builder(dt=1 * axonc.nn.ms, duration=30 * axonc.nn.ms)
        cells = net.population("cells", size, axonc.nn.lif(i_offset=500 * axonc.nn.pA))
        net.connect(cells, cells, axonc.nn.pairs(number[pre], number[post]), weight=weight)
        builds.append(axonc.compile(net.build(), "loihi2"))
    ordered, shuffled = builds
    assert shuffled.cores == ordered.cores > 1
    assert shuffled.summary["figures"]["synapse_words"] < 1.1 * ordered.summary["figures"]["synapse_words"]
    assert axonc.validate(shuffled).exact


@pytest.mark.slow
def test_the_margin_on_output_entries_costs_no_core(examples):
    """Seven cores are 98% full. A margin that was rounded up to a whole entry for each neuron would take an eighth."""
    assert axonc.check(axonc.load(examples / "cuba.nn"), "loihi2")["cores"] == 7
