"""The verdict on fidelity. A second model, with a known fault or none, stands in for the lowered network."""

import json
from dataclasses import replace

import numpy as np
import pytest

import axonc
from axonc.api.validating import _ModelRuns, _watching_everything
from axonc.compiler.lowered import Change, Interface, Lowered
from axonc.runtime.checks.fidelity.causes import changes_behind, likely_causes
from axonc.runtime.checks.fidelity.learning import recording_all_learned
from axonc.runtime.checks.fidelity.twins import even_perturbation, perturbation_for
from axonc.runtime.checks.fidelity.verdict import compare_fidelity, faults_of
from axonc.runtime.recording.recording import Cost
from axonc.runtime.stimulus import plan_stimulus
from support.cli import axonc as command

pytestmark = [pytest.mark.filterwarnings("ignore::axonc.AxoncWarning"), pytest.mark.usefixtures("unoptimised_c")]

DETECTOR = """duration = 900 ms
population x[2] = spike_list(tile([0, 1], 8), repeat(1 + arange(8), 2) * 100 ms)
population det[3] = lif_delta(tau_m = 2 ms, v_rest = 0 mV, v_thresh = 16 mV)
connect x -> det[0] as feed : all(), weight = 9 mV, delay = 1 ms
"""
TIE = DETECTOR.replace("9 mV", "8 mV")
MANY = DETECTOR.replace("det[3]", "det[100]") + "connect x -> det[1:] as others : all(), weight = 12 mV"
PACEMAKER = "duration = 1 s; population cells[3] = lif(i_offset = 300 pA)"
READOUT = """duration = 300 ms
population x[5] = poisson(40 Hz); population cells[2] = lif()
connect x -> cells : all(), weight = 10 pA; record cells.v
"""
LEARNER = """duration = 1 s
population x[20] = poisson(40 Hz); population teacher[1] = poisson(40 Hz); population cell[1] = lif()
connect teacher -> cell : all(), weight = 10 nA
connect x -> cell as feed : all(), weight = 1 pA, rule = stdp(w_max = 10 pA, a_plus = 0.05 pA, a_minus = 0.02 pA)
"""
# Its weights end at their bound, however quickly they learn.
SAMPLED = LEARNER.replace("0.05 pA, a_minus = 0.02", "0.5 pA, a_minus = 0") + "record feed.weight every 20 ms"
CHAOS = """duration = 1 s
population drive[64] = poisson(40 Hz); population cells[200] = lif()
connect drive -> cells as feed : fixed_in(16), weight = 80 pA
connect cells[:160] -> cells as excite : fixed_in(16), weight = 40 pA
connect cells[160:] -> cells as inhibit : fixed_in(4), weight = -240 pA
record cells[0].v
"""


def runs(text, inputs=None):
    network = axonc.loads(text)
    network, _ = recording_all_learned(network, Lowered(network))
    interface = _watching_everything(network, Interface.of(network))
    return network, _ModelRuns(network, interface.probes, plan_stimulus(interface, inputs=inputs), threads=1)


def judged(text, old, new, inputs=None):
    assert old in text
    network, model = runs(text, inputs)
    _, chip = runs(text.replace(old, new), inputs)
    [populations] = compare_fidelity(network, model.as_written, chip.as_written, run_twin=model.twin)
    return populations


@pytest.mark.parametrize(
    ("text", "old", "new", "fault"),
    [
        (DETECTOR, "9 mV", "7 mV", "fires at 0 Hz"),
        (TIE, "8 mV", "7.99 mV", "fires at 0 Hz"),
        (DETECTOR, "det[0]", "det[1]", "wrong neurons"),
        (DETECTOR, "delay = 1 ms", "delay = 2 ms", "on another step"),
        (TIE, "delay = 1 ms", "delay = 4 ms", "more than 2 steps"),
        (MANY, "9 mV", "7 mV", "neuron 0 fires 0 times"),
        (MANY, "delay = 1 ms", "delay = 9 ms", "of neuron 0 move"),
        (PACEMAKER, "300 pA", "350 pA", "fires at"),
        (READOUT, "10 pA", "7 pA", "v is off by 30.0% of its swing"),
        (LEARNER, "a_plus = 0.05", "a_plus = 0.01", "the mean of feed.weight"),
        (SAMPLED, "a_plus = 0.5", "a_plus = 0.11", "feed.weight.samples"),
        (CHAOS, "-240 pA", "-150 pA", "fires at"),
        (CHAOS, "as feed", "as redrawn", "'cells'"),
    ],
    ids=lambda value: "" if len(value) > 30 else value,
)
def test_damage_is_caught(text, old, new, fault):
    assert fault in faults_of(judged(text, old, new))[0]


@pytest.mark.parametrize(
    ("text", "old", "new", "basis"),
    [
        (DETECTOR, "9 mV", "8.5 mV", "spikes"),
        (PACEMAKER, "300 pA)", "300 pA, tau_m = 20.4 ms, c_m = 255 pF)", "spikes"),
        (READOUT, "10 pA", "10.3 pA", "traces"),
        (LEARNER, "a_plus = 0.05", "a_plus = 0.052", "spikes"),
        (CHAOS, "-240 pA", "-241 pA", "statistics"),
    ],
    ids=lambda value: "" if len(value) > 30 else value,
)
def test_rounding_passes(text, old, new, basis):
    populations = judged(text, old, new)
    assert faults_of(populations) == []
    assert {population.judged_by for population in populations} - {"rate"} <= {basis, "statistics"}
    assert basis != "statistics" or basis in [population.judged_by for population in populations]


def test_a_deep_network_that_any_rounding_scrambles_passes_unless_it_is_rewired():
    layers = [f"population l{n}[300] = gate(bias = -6)" for n in range(1, 13)]
    layers += [
        f"connect l{n} -> l{n + 1} as w{n} : all(), weight = normal(0, 1) + uniform(-1, 1) * 1e-9" for n in range(12)
    ]
    text = "\n".join(["population l0[300] = input()", *layers])
    inputs = {"l0": np.random.default_rng(0).random((20, 13, 300)) < 0.2 * (np.arange(13) == 0)[:, None]}
    assert [fault for fault in faults_of(judged(text, "1e-9", "0.03", inputs)) if "winner" not in fault] == []
    assert "'l5' has the wrong neurons" in faults_of(judged(text, "as w4", "as redrawn", inputs))[0]


def test_another_winner_is_a_fault():
    text = "population x[2] = input(); population out[2] = gate(); connect x -> out : one_to_one(), weight = 1"
    [out] = judged(text, "-> out", "-> out[::-1]", {"x": np.eye(2, dtype=int)[:, None].repeat(3, axis=1)})
    assert out.winner_agreement == 0 and "winner" in out.faults[-1]


@pytest.mark.parametrize(("readout", "agreement"), [(None, 1), ("highest", 0)])
def test_winners_are_judged_by_the_readout_that_is_asked_for(readout, agreement):
    """Neither neuron fires, and the chip rounds their weights to the same."""
    network = axonc.loads("""
        population x[1] = input(); population out[2] = lif()
        connect x -> out : all(), weight = [50, 50.01] * pA
        record out.spikes, out.v
    """)
    inputs = {"x": np.ones((3, 5, 1), int)}
    report = axonc.validate(axonc.compile(network, "loihi", inputs=inputs), inputs=inputs, readout=readout)
    assert report.populations[-1].winner_agreement == agreement


def test_the_program_that_runs_twins_gives_the_models_own_results():
    network, model = runs(CHAOS)
    plain = axonc.run(axonc.loads(CHAOS))
    assert all(np.array_equal(model.as_written.recording[key], plain[key]) for key in plain)
    assert not np.array_equal(model.twin(0, even_perturbation(network, 0.02)).recording["cells.v"], plain["cells.v"])


def test_causes_come_from_upstream_and_leave_out_small_roundings():
    text = DETECTOR + "population out[1] = lif_delta(); connect det -> out as on : all(), weight = 30 mV"
    changes = [Change("on", "rounded", 0.002), Change("feed", "a step late", 1.0), Change("elsewhere", "huge", 9.0)]
    ranked = changes_behind("out", axonc.loads(text), changes, judged(text, "delay = 1 ms", "delay = 2 ms"))
    assert likely_causes(ranked, 0.1) == ["feed: a step late"]


def test_an_output_that_never_fires_has_no_answer():
    network = axonc.loads("population x[2] = input(); population out[2] = gate(); connect x -> out : all(), weight = 0")
    recording = axonc.run(network, inputs={"x": np.ones((3, 4, 2), int)}, engine="reference")
    accuracy = axonc.accuracy(network, recording, [0, 0, 0])
    assert (accuracy.correct, accuracy.predictions) == (0, (-1, -1, -1))


@pytest.fixture
def sound():
    return axonc.validate(axonc.compile(axonc.loads(DETECTOR), "loihi"), 250)


def test_a_validation_is_true_only_if_every_verdict_holds(sound):
    assert sound
    assert not replace(sound, mismatch="differs")
    assert not axonc.validate(sound.build, 50)  # the first spike comes later, so nothing is checked
    warned = replace(sound.emulated, cost=Cost(1, 1, warnings=("odd",)))
    late = replace(sound.emulated, cost=Cost(1, 1, warnings=("late",), overloads=("late",)))
    assert replace(sound, emulated=warned)
    assert not replace(sound, emulated=late)


@pytest.mark.parametrize(("failing", "chips", "faithful"), [(1, 3, True), (2, 3, False), (1, 2, False), (0, 1, True)])
def test_most_analog_chips_must_pass(sound, failing, chips, faithful):
    bad = [replace(sound.populations[0], faults=("is off",))]
    virtual = {f"chip {number}": bad if number < failing else sound.populations for number in range(chips)}
    assert replace(sound, virtual_chips=virtual).faithful == faithful


def test_a_state_that_the_emulator_lacks_is_reported(sound, monkeypatch):
    monkeypatch.setattr("axonc.api.exact_check._can_read", lambda _, population, state: state != "v")
    assert sound.unread == ()
    assert axonc.validate(sound.build, 250).unread == ("det.v",)


def test_an_overload_fails_the_command(tmp_path):
    model = tmp_path / "flood.nn"
    model.write_text("""duration = 50 ms; population x[1] = poisson(200 kHz); population cell[1] = lif()
        connect x -> cell : all(), weight = 1 pA""")
    options = ("-O", "speedup=1000", "-O", "virtual_chips=0")
    result = command("validate", str(model), "-t", "brainscales", *options, "--json")
    verdicts = json.loads(result.out)
    assert (result.status, verdicts["exact"], verdicts["faithful"], verdicts["feasible"]) == (1, True, True, False)


def test_a_twin_is_perturbed_only_where_the_build_lists_an_error():
    network = axonc.loads(CHAOS + "population clock[1] = lif(i_offset = 300 pA)")
    _, cells, clock = perturbation_for(network, [Change("feed", "rounded", 0.01), Change("excite", "a step late", 1.0)])
    assert cells.gain == pytest.approx(0.15)
    assert cells.pace == clock.pace == clock.gain == 0.025

    _, precise, _ = perturbation_for(network, [Change("feed", "rounded", 1e-7)])
    assert precise.gain == precise.pace == 0.002


def test_a_validation_has_the_samples_of_a_weight():
    report = axonc.validate(axonc.compile(axonc.loads(SAMPLED), "spinnaker2"), 100)
    assert report.exact and report.emulated["feed.weight.samples"].shape == (1, 5, 20)
