import json
import shutil
import subprocess
import warnings
from contextlib import closing
from dataclasses import replace

import numpy as np
import pytest

import axonc
from axonc.compiler.diagnostics import AxoncWarning, BuildFault, DoesNotFit
from axonc.compiler.ir.network import Probe
from axonc.compiler.lowered import Activity, Calibration
from axonc.runtime import toolchain
from axonc.runtime.engines.reference import ReferenceSession
from axonc.targets.upmem.emulate.sdk import counting
from axonc.targets.upmem.emulate.sdk.native import HostProcess
from axonc.targets.upmem.emulate.sdk.project import Project, stand_ins
from axonc.targets.upmem.target import Upmem
from support.random_networks import LINEAR_MODELS, random_network

# Every path of the kernel: a drive, hosted and travelling sources, short, varied and long delays, recorded states.
MIXED = """
duration = 300 steps
population drive[90] = poisson(rate = 1500 Hz)
population noise[5] = poisson(rate = 700 Hz)
population list[3] = spike_list(index = [0, 0, 0, 0, 2], time = [7, 3, 3, 900, 40] * ms)
population switch[90] = lif(v = uniform(-65 mV, -50 mV), tau_m = uniform(15 ms, 25 ms))
population printf[7] = lif_delta()
connect drive -> switch : one_to_one(), weight = 30 pA, delay = 2 ms
connect noise -> printf : all(), weight = 0.2 mV, delay = 4 ms
connect list -> printf : all(), weight = 9 mV
connect switch -> switch : random(p = 0.2), weight = normal(0 pA, 40 pA), delay = uniform(3 ms, 12 ms)
connect switch[::-1] -> printf : fixed_in(20), weight = 0.5 mV, delay = 270 ms
record switch.spikes, switch[60:70].i_inh, switch[3].v, printf.v, list.spikes, drive.spikes
"""
USER_MODEL = """
neuron relay {
    param tau = 10 ms
    state x = 0
    x' = (tanh(2 * x) / 4 - x) / tau
    on input { x += weight }
    spike when x / (1 + abs(x)) > 0.5 { x -= 1 }
}
duration = 400 steps
population coins[30] = coin(0.1)
population cells[100] = relay(tau = uniform(5 ms, 20 ms))
connect coins -> cells : random(p = 0.3), weight = 0.15
connect cells -> cells : random(p = 0.1), weight = -0.05, delay = 2 ms
"""
IZHIKEVICH = """
dt = 0.5 ms; duration = 600 steps
population cells[200] = izhikevich(i_offset = uniform(0 mV/ms, 10 mV/ms), a = uniform(0.02 / ms, 0.1 / ms))
connect cells -> cells : random(p = 0.1), weight = normal(0 mV, 1 mV), delay = uniform(1 ms, 9 ms)
"""
ADEX = """
dt = 0.1 ms; duration = 600 steps
population cells[100] = adex(i_offset = uniform(0.5 nA, 1.5 nA))
connect cells -> cells : random(p = 0.1), weight = normal(0 nS, 1 nS), delay = 1 ms
"""


def build(text, **options):
    return axonc.compile(axonc.loads(text), target="upmem", options=options)


def check(built, **run):
    report = axonc.validate(built, **run)
    assert all(usage["used"] <= usage["capacity"] for usage in built.summary["usage"])
    assert report.exact, report.mismatch
    assert report.faithful, report.populations
    return report


@pytest.fixture(scope="module")
def mixed():
    return build(MIXED, dpus=3)


def edited(built, tmp_path, name, old, new):
    copy = axonc.compile(built.network, target="upmem", out=tmp_path / "build", options={"dpus": 3})
    path = copy.path / "target" / name
    assert old in path.read_text()
    path.write_text(path.read_text().replace(old, new))
    return copy


def test_spikes_cross_once_per_shortest_delay(mixed):
    report = check(mixed)
    assert len(report.emulated.spikes["printf"]) and mixed.summary["cores"] == 3
    launches = report.cost.figures["seconds_per_step"]["launch"] * 300 / 0.5e-3
    assert launches == pytest.approx(100)


def test_one_dpu_has_no_race():
    check(build(MIXED, dpus=1, check_races=True, tasklet_seed=5), steps=280)


@pytest.mark.parametrize(("delay", "exchange"), [("5 ms", 256), ("uniform(5 ms, 9 ms)", 256), ("70 ms", 70)])
def test_steps_that_are_delivered_together_keep_their_order(delay, exchange):
    text = f"""
    population drive[400] = poisson(rate = 9000 Hz)
    population cells[400] = lif_delta()
    connect drive -> cells : one_to_one(), weight = 0.11 mV, delay = 2 ms
    connect cells -> cells : random(p = 0.1), weight = normal(0 mV, 0.5 mV), delay = {delay}
    record cells.spikes, cells[:3].v, drive.spikes
    """
    built = build(text, dpus=2, exchange=exchange, check_races=exchange == 70)
    assert "#define SPAN 1 " not in (built.path / "target" / "layout.h").read_text()
    spikes = check(built, steps=203).emulated.spikes
    assert len(spikes["cells"]) > 400


def test_a_missing_lock_is_a_race(tmp_path):
    racy = axonc.compile(axonc.loads(MIXED), target="upmem", out=tmp_path / "b", options={"check_races": True})
    kernel = racy.path / "target" / "dpu" / "kernel.c"
    kernel.write_text(kernel.read_text().replace("mutex_pool_lock(&input_locks, cell);", ""))
    assert "a race with another tasklet on 'inputs'" in axonc.validate(racy).mismatch


def test_editing_the_kernel_changes_the_result(mixed, tmp_path):
    report = axonc.validate(edited(mixed, tmp_path, "dpu/kernel.c", "cells[cell] += value", "cells[cell] -= value"))
    assert not report.exact and "DPU" in report.mismatch


def test_a_fault_in_the_kernel_is_a_build_fault(mixed, tmp_path):
    with pytest.raises(BuildFault, match="MRAM address is not a multiple of 8"):
        axonc.run(edited(mixed, tmp_path, "dpu/kernel.c", "tables[entry & ~7u]", "tables[entry]"))


def test_a_session_reads_writes_clears_and_resets_as_the_reference_does(mixed):
    lowered = mixed.lowered.network
    probes = [Probe(lowered[name].neurons) for name in ("switch", "drive")]
    seen = []
    with mixed.emulator().start(probes, 2) as emulated:
        for session in (emulated, ReferenceSession(lowered, probes)):
            session.advance(7, {})
            session.reset(3)
            session.advance(20, {})
            session.clear()
            session.write("switch", "v", session.read("switch", "v")[::-1])
            spikes = session.advance(50, {}).spikes
            seen.append([*spikes.values(), session.read("switch", "$hold"), session.spike_counts("drive")])
        with pytest.raises(KeyError):
            emulated.read("switch", "missing")
    assert all(np.array_equal(a, b) and a.any() for a, b in zip(*seen, strict=True))


@pytest.mark.skipif(not shutil.which("make"), reason="no make")
def test_the_makefile_builds_for_the_chip_and_runs_the_host(mixed):
    folder = mixed.path / "target"
    commands = subprocess.run(["make", "-n", "run"], cwd=folder, capture_output=True, text=True, check=True).stdout
    assert "-mcpu=v1B -DNR_TASKLETS=16" in commands and "bin/host bin/kernel data 300" in commands


def test_the_project_is_free_of_warnings_and_prints_its_spikes(mixed):
    folder = mixed.path / "target"
    project = Project.read(folder)
    flags = ["-std=c11", "-Wall", "-Wextra", "-Werror", "-Isdk/host", *project.kernel_flags, "-c"]
    for source in (*project.sources("dpu"), *project.sources("host")):
        toolchain.build({**stand_ins(), **project.files}, [*flags, source])
    with closing(HostProcess(project, mixed.emulator().machine, [str(folder / "data"), "60"])) as process:
        printed = np.array(process.finish().split(), int).reshape(-1, 3)
    assert printed[:, 2].sum() == sum(counts.sum() for counts in axonc.run(mixed, steps=60).counts.values())


def test_inspect_finds_every_synapse_of_a_neuron(mixed):
    emulator, lowered = mixed.emulator(), mixed.lowered.network
    expected = []
    for projection in (p for p in lowered.projections if p.pre.population == "switch"):
        drawn = projection.synapses()
        own = zip(*(column[drawn.pre == 5].tolist() for column in (drawn.post, drawn.weight, drawn.delay)), strict=True)
        expected += [(f"{projection.post.population}[{post}]", weight, delay) for post, weight, delay in own]
    rows = emulator.describe_neuron("switch", 5)[-1].rows
    assert sorted((row[2], row[4], row[5]) for row in rows) == sorted(expected) != []
    assert emulator.describe_neuron("drive", 80)[-1].rows[0][2] == "switch[80]"
    taps = [tap for dpu in range(3) for tap in emulator.describe_core(dpu)[1].rows]
    assert sum(tap[-1] for tap in taps) == mixed.summary["synapses"] - 90
    assert "step_" in emulator.describe_core(0)[-1].text and emulator.locate("list", 0) == "the host"


def test_without_the_extra_the_report_says_that_it_estimates(mixed, monkeypatch):
    monkeypatch.setattr(counting, "available", lambda: False)
    cost = axonc.run(mixed).cost
    assert "estimate" in cost.figures["instructions"]
    assert cost.step_seconds == pytest.approx(mixed.summary["modelled_step_seconds"], rel=0.1)


def test_the_same_input_gives_the_same_bytes(mixed):
    first, second = mixed.path / "target", (again := build(MIXED, dpus=3)).path / "target"
    assert all(p.read_bytes() == (second / p.relative_to(first)).read_bytes() for p in first.glob("*/*")) and again


def test_a_new_instance_maps_and_emits_from_the_lowered_network_alone(tmp_path):
    network = axonc.loads(MIXED)
    rates = {population.name: np.full(population.size, 0.01) for population in network.populations}
    calibration = Calibration(lambda: {name: Activity(rate, {}) for name, rate in rates.items()})
    lowering = Upmem("upmem", {"dpus": 3}, None)
    lowered = replace(lowering.lower(network, calibration), activity=calibration)

    results = []
    for name, target in (("same", lowering), ("new", Upmem("upmem", {"dpus": 3}, None))):
        folder = tmp_path / name
        plan, footprint = target.map(lowered)
        io_map = target.emit(plan, folder, synapses=True)
        files = {path.relative_to(folder): path.read_bytes() for path in folder.rglob("*") if path.is_file()}
        results.append((footprint, io_map, files))
    assert results[0] == results[1]
    assert footprint.cores == 3 and files


def test_ten_thousand_neurons_fire_at_once_from_mram():
    built = build(
        "population a[10000] = lif(v = -30 mV); population b[2] = lif_delta(v_thresh = 1 V)\n"
        "connect a -> b : all(), weight = 0.01 mV; record a.spikes, b.v",
        dpus=1,
    )
    emulated = check(built, steps=3).emulated
    assert len(emulated.spikes["a"]) == 10_000 and emulated["b.v"][0, 1, 0] == pytest.approx(0.035, abs=1e-5)


@pytest.mark.parametrize("dpus", [1, 2])
def test_graded_values_travel(dpus):
    text = """
    neuron rate {
        param bias = 0
        state r = 0
        port input
        step { r = 0.8 * r + 0.2 * tanh(input + bias + normal(0, 0.1)) }
        send r
    }
    population a[21] = rate(bias = uniform(-1, 1))
    connect a -> a : all(), weight = normal(0, 0.1), delay = uniform(1 ms, 3 ms)
    record a.r
    """
    report = check(build(text, dpus=dpus), steps=50)
    assert abs(report.emulated["a.r"] - report.written["a.r"]).max() < 2e-3


def test_inputs_trials_and_a_full_inbox(tmp_path):
    (tmp_path / "small.json").write_text(json.dumps({"mram_bytes": 1 << 17}))
    network = axonc.loads(
        "population eye[200] = input(); population a[3] = discrete()\n"
        "connect eye -> a as seen : all(), weight = normal(0.001, 0.002); record a.spikes, a.v, seen.weight"
    )
    inputs = {"eye": np.random.default_rng(0).poisson(1, (2, 30, 200))}
    built = axonc.compile(network, target="upmem", inputs=inputs, machine=tmp_path / "small.json")
    report = check(built, inputs=inputs)
    assert report.cost.figures["seconds_per_step"]["launch"] > 0.5e-3 / 10  # one launch would do, if its events fitted
    assert axonc.run(built, inputs=inputs)["seen.weight"] == pytest.approx(
        axonc.run(network, inputs=inputs)["seen.weight"], abs=1e-6
    )


@pytest.mark.parametrize(
    ("text", "options", "message"),
    [
        ("population a[9] = lif()", {"dpus": 2561}, "the machine has 2,560"),
        ("population a[9] = lif()", {"tasklets": 24}, "a v1B DPU has 16"),
        ("population a[90000] = lif()", {"dpus": 1, "machine": {"mram_bytes": 10**6}}, "bytes of MRAM"),
        ("population a[9] = adex()", {"machine": {"iram_instructions": 1200}}, "instructions of IRAM"),
        ("population a[9] = lif()", {"machine": {"wram_bytes": 2000}}, "bytes of WRAM"),
    ],
)
def test_what_does_not_fit_is_refused(text, options, message, tmp_path):
    (tmp_path / "machine.json").write_text(json.dumps(options.pop("machine", {})))
    with pytest.raises(DoesNotFit, match=message):
        axonc.check(axonc.loads(text), "upmem", options=options, machine=tmp_path / "machine.json")


def test_fewer_tasklets_run_where_wram_has_no_room_for_all(tmp_path):
    (tmp_path / "machine.json").write_text(json.dumps({"wram_bytes": 20000}))
    network = axonc.loads("population a[9] = lif(i_offset = 400 pA); duration = 50 ms")
    assert axonc.validate(axonc.compile(network, "upmem", machine=tmp_path / "machine.json"))


def test_a_same_step_edge_is_retimed():
    built = build(
        "population a[1] = coin(0.5); population b[1] = lif()\nconnect a -> b : all(), weight = 1 nA, delay = 0 ms"
    )
    assert any(change.startswith("b: runs 1 step late") for change in built.changes)
    assert len(check(built, steps=500).written["b.spikes"])


@pytest.mark.slow
@pytest.mark.parametrize("seed", range(12))
def test_random_networks_are_exact(seed):
    options = {"dpus": (1, 2, 5)[seed % 3], "tasklet_seed": seed, "exchange": (256, 7)[seed % 2]}
    options |= {"chip": "v1A", "tasklets": 11 + seed % 14} if seed % 4 == 0 else {}
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", AxoncWarning)
        report = axonc.validate(build(random_network(seed, (*LINEAR_MODELS, "lif_cond")), **options))
    assert report.exact, report.mismatch


@pytest.mark.slow
@pytest.mark.parametrize("dpus", [1, 3, 64])
@pytest.mark.parametrize("model", ["cuba", "coba", "brunel", "izhikevich", "adex", "user"])
def test_models_are_exact_faithful_and_well_estimated(model, dpus, examples):
    text = {"izhikevich": IZHIKEVICH, "adex": ADEX, "user": USER_MODEL}.get(model)
    params = {"n": 1000} if model == "brunel" else {}
    network = axonc.loads(text) if text else axonc.load(examples / f"{model}.nn", params=params)
    built = axonc.compile(network, target="upmem", options={"dpus": dpus, "tasklet_seed": dpus})
    cost = check(built, steps=400).cost
    if counting.available():
        assert built.summary["modelled_step_seconds"] == pytest.approx(cost.step_seconds, rel=0.3)
        assert cost.figures["library_calls_per_step"] == 0
        assert cost.figures["busy_tasklets"] >= 11 or dpus == 64


@pytest.mark.slow
@pytest.mark.parametrize(
    "text",
    [
        "population a[10000] = lif(i_offset = uniform(0 pA, 400 pA))\n"
        "for i in range(1000) { connect a[i] -> a[i + 1] : all(), weight = 900 pA }",
        "dt = 0.1 ms; population a[50] = adex(c_m = uniform(200 pF, 300 pF), delta_t = uniform(1 mV, 2 mV),\n"
        "tau_w = uniform(9 ms, 99 ms), a = uniform(1 nS, 4 nS), i_offset = 9 nA)\n"
        "connect a -> a : all(), weight = normal(0 nS, 1 nS)",
    ],
)
def test_unusual_networks(text):
    check(build(text), steps=40)


@pytest.mark.slow
@pytest.mark.parametrize(
    "text",
    [
        "population a[2] = spike_list(index = [0], time = [2] * ms)",
        "population a[1] = lif(); connect a -> a : all(), weight = 0 pA, delay = 1000000 steps",
        "population p[9] = poisson(rate = 90000 Hz); population a[9] = lif_cond()\n"
        "connect p -> a : all(), weight = 0.0002 nS; connect a -> a : all(), weight = 75 nS",
    ],
)
def test_unusual_networks_in_which_no_neuron_fires(text):
    built = build(text)
    assert all(usage["used"] <= usage["capacity"] for usage in built.summary["usage"])
    report = axonc.validate(built, steps=40)
    assert report.exact and [fault.partition(",")[0] for fault in report.faults] == ["nothing was checked"]


def test_short_trials_cost_one_launch_each_however_the_run_is_cut_up():
    """Each layer runs a step later than the one before, and the run pauses to count its spikes."""
    network = axonc.loads(
        "population eye[8] = input(); population a[8] = discrete(); population b[8] = discrete()\n"
        "connect eye -> a : all(), weight = 0.3, delay = 0 ms; connect a -> b : all(), weight = 0.3, delay = 0 ms"
    )
    inputs = {"eye": np.random.default_rng(0).poisson(0.3, (3, 20, 8))}
    built = axonc.compile(network, target="upmem", inputs=inputs)
    cost = axonc.run(built, inputs=inputs).cost
    assert cost.figures["seconds_per_step"]["launch"] == pytest.approx(0.5e-3 / (20 + built.interface.lag))
    assert built.summary["modelled_step_seconds"] == pytest.approx(cost.step_seconds, rel=0.2)
