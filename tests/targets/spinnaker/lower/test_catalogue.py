"""Which of sPyNNaker's binaries a model gets, and when it gets none."""

import json
import re

import numpy as np
import pytest

import axonc
from support.spinnaker_catalogue import CATALOGUE, DRIVEN, fed, learning

TEACHER = """
duration = 2 s
population x[20] = poisson(40 Hz)
population teacher[1] = poisson(40 Hz)
population cell[1] = {model}
connect teacher -> cell : all(), weight = 10000 {unit}
connect x -> cell as feed : all(), weight = 1 {unit},
    rule = stdp(w_max = 10 {unit}, a_plus = 0.05 {unit}, a_minus = 0.02 {unit})
record cell.spikes, feed.weight
"""


def compiled(text, target="spinnaker", **options):
    return axonc.compile(axonc.loads(text), target, options=options)


def binaries(build):
    return {core["binary"] for core in json.loads((build.path / "target/placements.json").read_text())}


@pytest.mark.slow
@pytest.mark.parametrize("binary", CATALOGUE)
def test_each_form_gets_its_binary_and_does_its_job(binary):
    learns = "stdp" in binary
    text = CATALOGUE[binary]
    if learns:  # the cells fire as each refractory period ends, so that both runs see the same spikes
        text = re.sub(r"(cells\[20\] = \w+)\(.*", r"\1(i_offset = 20 nA, t_ref = 22 ms)", text) + "record feed.weight"
    network = axonc.loads(text)
    build = axonc.compile(network, "spinnaker")
    assert f"{binary}.aplx" in binaries(build) and build.manifest["why_not_loadable"] is None
    if not learns:
        report = axonc.validate(build, 1000)
        assert report, report.faults
        return
    # A verdict would turn on the potentiation that is pending at the end, so compare what each synapse has learned.
    start = axonc.run(network, 1)["feed.weight"].ravel()
    written, emulated = (axonc.run(subject, 2000)["feed.weight"].ravel() - start for subject in (network, build))
    assert np.corrcoef(written, emulated)[0, 1] > 0.8
    assert emulated.std() == pytest.approx(written.std(), rel=0.15)
    assert abs(emulated.mean() - written.mean()) < max(0.1 * abs(written.mean()), 0.6 * written.std())


@pytest.mark.parametrize(
    ("target", "model", "unit"),
    [
        ("spinnaker", "lif()", "pA"),
        pytest.param("spinnaker", "lif_delta()", "uV", marks=pytest.mark.slow),
        pytest.param("spinnaker2", "lif()", "pA", marks=pytest.mark.slow),
    ],
)
def test_small_updates_are_learned_beside_a_strong_teacher(target, model, unit):
    network = axonc.loads(TEACHER.format(model=model, unit=unit))
    build = axonc.compile(network, target)
    written, emulated = (axonc.run(subject)["feed.weight"] for subject in (network, build))
    start = axonc.run(network, 1)["feed.weight"].mean()
    assert abs(written.mean() - start) > 0.3 * start
    assert emulated.mean() - start == pytest.approx(written.mean() - start, rel=0.15)
    assert any("a receptor of its own" in change for change in build.changes)
    assert (build.manifest["why_not_loadable"] is None) == ((target, model) == ("spinnaker", "lif()"))


@pytest.mark.slow
def test_the_stdp_example_learns_on_the_binary(examples):
    build = axonc.compile(axonc.load(examples / "learning/stdp.nn"), "spinnaker")
    report = axonc.validate(build)
    assert report and build.manifest["why_not_loadable"] is None, report.faults


def test_a_vogels_weight_near_zero_is_kept_from_wrapping_around():
    text = learning("vogels(w_max = -300 pA, eta = -1 pA, alpha = 2)", "0 pA", "lif(i_offset = 200 pA)")
    safe, forced = (compiled(f"{text}record feed.weight", loadable=loadable) for loadable in (False, True))
    assert safe.manifest["why_not_loadable"] and forced.manifest["why_not_loadable"] is None
    assert np.abs(axonc.run(safe, 300)["feed.weight"]).max() < 10e-12
    assert any("wraps around" in change for change in forced.changes)


def test_a_trace_that_wraps_unforeseen_stops_the_run():
    text = """
        population s[1] = spike_list(0 * arange(40), (900 + arange(40)) * ms)
        population cells[1] = lif()
        connect s -> cells as feed : all(), weight = 5 pA, rule = stdp()
    """
    with pytest.raises(axonc.OverflowFault, match="trace"):
        axonc.run(compiled(text), 1000)


@pytest.mark.parametrize(
    ("text", "reason"),
    [
        (fed("lif_adaptive(a = 2 nS)", ("", "weight = 9 pA")), "it adapts to more than its own spikes"),
        (fed("lif_cond_alpha()", ("", "weight = 1 nS")), "none of them has alpha conductance synapses"),
        (fed("lif_alpha()", ("", "weight = 9 pA")) + "record cells.rise_exc", "'rise_exc' is recorded"),
        (learning("stdp(w_min = -50 pA)"), "can change sign"),
        (
            learning("stdp()", "-9 pA", DRIVEN, ("", "weight = 9 pA, rule = stdp(tau_plus = 9 ms)")),
            "differ in timing",
        ),
    ],
    ids=["subthreshold adaptation", "alpha conductance", "recorded alpha", "two signs", "two timings"],
)
@pytest.mark.slow
def test_what_no_binary_does_is_generated_with_the_reason(text, reason):
    build = compiled(text)
    assert build.manifest["why_not_loadable"]
    assert any("gets a generated" in change and reason in change for change in build.changes)
    assert axonc.validate(build, 100).exact


def test_a_current_that_is_held_through_a_long_step_is_listed():
    build = compiled(fed("lif(tau_m = 1 ms, tau_exc = 1 ms)", ("", "weight = 9 pA")))
    assert any("holds a current" in change and "8% higher" in change for change in build.changes)
