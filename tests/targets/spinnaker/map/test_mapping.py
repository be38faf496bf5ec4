"""The cut, delay extensions, tables and rows."""

import json
from dataclasses import replace

import numpy as np
import pytest

import axonc
from axonc.compiler.diagnostics import AxoncWarning, DoesNotFit
from axonc.targets.spinnaker.map.entries import SINGLE_ENTRIES, choose_entries, key_groups
from support.random_networks import LINEAR_MODELS, random_network

BOTH = ["spinnaker", "spinnaker2"]
DRIVEN = "lif(i_offset = 260 pA, v = uniform(-65 mV, -50 mV))"


def compiled(text, target="spinnaker", out=None, **options):
    return axonc.compile(axonc.loads(text), target, out, options=options)


def placements(build):
    return json.loads((build.path / "target/placements.json").read_text())


def files(build):
    return {path.relative_to(build.path): path.read_bytes() for path in build.path.rglob("*") if path.is_file()}


@pytest.mark.parametrize("target", BOTH)
def test_results_do_not_depend_on_the_cut(target):
    text = """
        population s[1000] = spike_list(index = arange(3000) % 1000, time = (arange(3000) // 1000 * 7 + 1) * ms)
        population n[100] = lif(v_thresh = 1 V)
        connect s -> n : random(p = 0.5), weight = uniform(0 pA, 4 pA)
        record n.v
    """
    runs = [axonc.run(compiled(text, target, neurons_per_core=size), 40) for size in (50, 250)]
    assert np.array_equal(runs[0]["n.v"], runs[1]["n.v"]) and runs[0]["n.v"].max() > -0.06


def test_lost_spikes_are_named():
    text = """
        population s[9000] = spike_list(index = arange(9000), time = ones(9000) * ms)
        population n[2] = lif()
        connect s -> n : all(), weight = 0.01 pA
    """
    cost = axonc.run(compiled(text), 4).cost
    assert any("n[0:" in overload and "would lose spikes" in overload for overload in cost.overloads)


def test_an_overloaded_link_is_named():
    text = """
        dt = 0.1 ms
        population a[5000] = lif(v = -30 mV)
        population b[1] = lif()
        connect a -> b : all(), weight = 0.1 pA
    """
    cost = axonc.run(compiled(text, neurons_per_core=64, slowdown=1), 5).cost
    assert any(warning.startswith("link ") and "carries 600" in warning for warning in cost.warnings)
    assert not axonc.run(compiled(text, neurons_per_core=64), 5).cost.overloads
    assert len(cost.figures["core_load"]) == 80 and cost.figures["link_load"]


@pytest.mark.parametrize("target", BOTH)
@pytest.mark.parametrize(
    "connections",
    [
        "a -> b : pairs(pre = arange(12), post = arange(12) * 20), weight = 5 nA, "
        "delay = [1, 7, 8, 30, 31, 32, 33, 63, 64, 65, 100, 287] * steps",
        "a -> b : random(p = 0.1), weight = 50 pA, delay = uniform(1 ms, 200 ms)",
        "a[280:] -> b : all(), weight = 1 nA, delay = 1500 steps;"
        "connect a -> a : fixed_in(2), weight = 9 pA, delay = 40 ms",
        "a[:2] -> b : fixed_in(20), weight = 0.1 nA",
        "a[::-7] -> b[[5, 290, 17]] : all(), weight = 0.2 nA; connect b[::2] -> a[150:] : one_to_one(), weight = -1 nA",
        "a -> b : fixed_out(3), weight = 1 nA; connect b -> b : fixed_total(500), weight = normal(0 pA, 50 pA)",
    ],
    ids=["ring edges", "random delays", "two extensions", "long rows", "scattered", "other rules"],
)
@pytest.mark.filterwarnings("ignore::axonc.compiler.diagnostics.AxoncWarning")
def test_wiring_is_exact(connections, target):
    text = f"population a[300] = {DRIVEN}\npopulation b[300] = lif()\nconnect {connections}"
    report = axonc.validate(compiled(text, target, neurons_per_core=256), 1600 if "1500" in connections else 400)
    assert report.exact and report.faithful and len(report.emulated["b.spikes"])


def test_a_full_ring_of_delay_needs_no_extension():
    text = "population a[256] = lif_delta()\nconnect a -> a : one_to_one(), weight = 1 mV, delay = {} steps"
    assert compiled(text.format(32)).cores == 1
    longer = compiled(text.format(33))
    assert placements(longer)[1]["delays"]["stage_steps"] == 32 and "delay extension" in longer.changes[-1]


def test_a_delay_longer_than_the_run_does_not_leak_into_the_next_trial():
    text = """
        population s[1] = spike_list(index = [0], time = [1] * ms)
        population n[256] = lif_delta()
        connect s -> n : all(), weight = 30 mV, delay = 50 ms
    """
    assert not len(axonc.run(compiled(text), 40, trials=3)["n.spikes"])


def test_a_thousand_projections_cost_what_one_list_does():
    head = "population n[10000] = lif()\n"
    many = compiled(head + "for i in range(1000) { connect n[i] -> n[i + 1] : all(), weight = 1 nA }")
    one = compiled(head + "connect n -> n : pairs(pre = arange(1000), post = arange(1000) + 1), weight = 1 nA")
    assert many.cores == one.cores == 40
    images = [{name: data for name, data in files(build).items() if "cores" in name.parts} for build in (many, one)]
    assert images[0] == images[1]


@pytest.mark.parametrize("target", BOTH)
def test_networks_without_synapses_or_spikes(target):
    with pytest.warns(AxoncWarning):
        network = axonc.loads("""
            population switch[10] = lif(); population printf[3] = adex(); population errno[2] = poisson(rate = 0 Hz)
            connect switch[5:5] -> switch : all(), weight = 1 nA
            connect switch -> printf : all(), weight = 0 nS
            connect errno -> switch : matrix(zeros([10, 2]) * pA)
            connect switch -> switch : random(p = 1e-9), weight = 1 pA
        """)
    report = axonc.validate(axonc.compile(network, target), 20)
    assert report.exact and [fault.partition(",")[0] for fault in report.faults] == ["nothing was checked"]


@pytest.mark.parametrize("target", BOTH)
def test_the_cycle_budget_sets_the_cut_unless_it_is_overridden(target):
    dt = {"spinnaker": 0.25, "spinnaker2": 0.08}[target]
    text = f"dt = {dt} ms\npopulation n[1000] = {DRIVEN}\nconnect n -> n : random(p = 0.02), weight = -5 pA"
    fitted, forced, relaxed = (compiled(text, target, **o) for o in ({}, {"neurons_per_core": 256}, {"slowdown": 20}))
    assert fitted.manifest["modelled_step_seconds"] == pytest.approx(dt * 1e-3) and fitted.cores > 4
    assert forced.cores == relaxed.cores == 4 and forced.manifest["figures"]["slowdown"] > 1
    assert "slower than real time" in forced.changes[-1]
    late = compiled(text, target, neurons_per_core=256, slowdown=0.3)
    assert late.manifest["modelled_step_seconds"] == pytest.approx(0.3 * dt * 1e-3)


@pytest.mark.parametrize("target", BOTH)
@pytest.mark.parametrize("seed", [0, *(pytest.param(seed, marks=pytest.mark.slow) for seed in range(1, 5))])
@pytest.mark.filterwarnings("ignore::axonc.compiler.diagnostics.AxoncWarning")
def test_random_networks_are_exact(seed, target):
    text = random_network(seed, (*LINEAR_MODELS, "lif_cond"))
    assert axonc.validate(compiled(text, target, neurons_per_core=[3, 16, 256][seed % 3])).exact


@pytest.mark.parametrize(
    ("text", "target", "options", "words"),
    [
        ("a -> b : all(), weight = 1 pA", "spinnaker2", {}, "bytes of a core's 69,632"),
        ("a[0] -> b : all(), weight = 1 pA, delay = 50000 steps", "spinnaker", {}, "a delay extension reach 36,864"),
        ("a -> b : all(), weight = 1 pA", "spinnaker", {"slowdown": 0.002}, "the budget is 400"),
    ],
)
def test_refusals_give_the_line_the_need_and_a_remedy(text, target, options, words):
    with pytest.raises(DoesNotFit) as refusal:
        compiled(f"population b[2] = lif()\npopulation a[9000] = lif()\nconnect {text}", target, **options)
    assert words in str(refusal.value) and refusal.value.span.line == 1 and refusal.value.help


def test_entries_cover_their_senders_with_little_padding():
    rng, size = np.random.default_rng(0), 5000
    low = np.r_[0, rng.integers(0, size, 30), rng.integers(0, size - 3, 400), 2040]
    core, high = np.repeat([0, 1, 2, 3], [1, 30, 400, 1]), low + np.repeat([size, 1, 3, 300], [1, 30, 400, 1])
    entries = choose_entries(core, 0 * core, low, high, np.array([size]))
    assert (entries.core == 0).sum() == 1 and not entries.width[entries.core == 1].any()
    assert not (entries.first % 2**entries.width).any() and (entries.stop - entries.first <= 2**entries.width).all()
    for target in range(4):
        needed, covered = np.zeros(size, bool), np.zeros(size, int)
        for start, stop in zip(low[core == target], high[core == target], strict=True):
            needed[start:stop] = True
        for start, stop in zip(
            entries.first[entries.core == target], entries.stop[entries.core == target], strict=True
        ):
            covered[start:stop] += 1
        assert (covered[needed] == 1).all() and (target == 2 or covered.sum() <= 2 * needed.sum())
    assert 20 < (entries.core == 2).sum() <= SINGLE_ENTRIES
    pair = choose_entries(np.array([0]), np.array([1]), np.array([0]), np.array([2]), np.array([2, 3]))
    assert key_groups(pair, np.array([0, 2, 5])).tolist() == [0, 1, 2, 2, 3]


@pytest.mark.parametrize("target", BOTH)
def test_the_same_input_gives_the_same_bytes(target, examples):
    first, second = (axonc.compile(axonc.load(examples / "cuba.nn", params={"n": 600}), target) for _ in range(2))
    assert files(first) == files(second)


def test_map_only_writes_no_rows(examples):
    build = axonc.compile(
        axonc.load(examples / "cuba.nn"), "spinnaker", options={"neurons_per_core": 256}, map_only=True
    )
    assert not (build.path / "target/cores").exists()
    held = [(part["start"], part["stop"]) for core in placements(build) for part in core["neurons"]]
    assert held == [(start, min(start + 256, 4000)) for start in range(0, 4000, 256)]


@pytest.mark.parametrize("target", BOTH)
@pytest.mark.parametrize(
    ("name", "options"),
    [
        ("cuba", {}),
        pytest.param("coba", {}, marks=pytest.mark.slow),
        pytest.param("microcircuit", {}, marks=pytest.mark.slow),
        pytest.param("brunel", {"neurons_per_core": 256}, marks=pytest.mark.slow),
    ],
)
def test_benchmark_networks(name, options, target, examples):
    report = axonc.validate(axonc.compile(axonc.load(examples / f"{name}.nn"), target, options=options), 3000)
    assert report.exact and report.faithful


def test_a_burst_of_input_is_not_averaged_away():
    build = compiled("population s[1000] = input()\npopulation n[100] = lif()\nconnect s -> n : all(), weight = 0.1 pA")
    spikes = np.zeros((3, 2000, 1000), np.uint8)
    spikes[1, 700] = 1
    warnings = axonc.run(build, inputs={"s": spikes}).cost.warnings
    assert "would miss 1 of 6,000" in warnings[0] and any("would lose spikes" in warning for warning in warnings)


@pytest.mark.slow
def test_a_delay_that_no_extension_has_memory_for_is_emulated_but_not_loadable():
    text = """
        dt = 1 ms
        population s[5] = spike_list([0, 4], [1, 3] * ms)
        population cells[5] = lif_delta()
        connect s -> cells : one_to_one(), weight = 30 mV, delay = 30000 steps
        record cells.spikes
    """
    build = axonc.compile(axonc.loads(text), "spinnaker")
    assert "delay extension has no memory" in build.summary["why_not_loadable"]
    assert (
        axonc.run(build, 30010)["cells.spikes"].tolist()
        == axonc.run(build.network, 30010)["cells.spikes"].tolist()
        != []
    )


def test_a_core_shrinks_for_the_table_entries_of_many_small_senders():
    network = axonc.loads(f"""
        dt = 1 ms
        population senders[600] = {DRIVEN}
        population cells[224] = lif()
        connect senders[:224] -> cells : one_to_one(), weight = 100 pA, delay = 30 ms
    """)
    build = axonc.compile(
        replace(network, neurons_per_core={"senders": 1}), "spinnaker", options={"neurons_per_core": 224}
    )
    assert build.cores == 600 + 2
