"""Timed stimuli on every target: the neuron stays the chip's own, and follows the model."""

import numpy as np
import pytest

import axonc
from axonc.targets import TARGETS

MODEL = """
duration = 100 ms
population drive[20] = poisson([20, 0, 80] * Hz, times = [5, 30, 60] * ms, stop = 90 ms)
population cells[4] = lif(v_thresh = -30 mV)
connect drive -> cells : all(), weight = 20 pA
record cells.v
"""
PULSE = "constant_current([300, 200] * pA, start = 10 ms, stop = 60 ms)"
VARYING = [
    "step_current([10, 40, 70] * ms, [300, -100, 200] * pA)",
    "sine_current(200 pA, 10 Hz, offset = 100 pA)",
    "noise_current(200 pA, mean = 100 pA, interval = 4 ms, start = 3 ms)",
    "array_current(linspace(0 pA, 300 pA, 80), start = 2 ms)",
]


def relative_error(target, current):
    build = axonc.compile(axonc.loads(f"{MODEL}inject {current} -> cells[1:3]"), target)
    report = axonc.validate(build, trials=2)
    assert report.exact, report.mismatch
    written = report.written["cells.v"]
    return np.abs(report.emulated["cells.v"] - written).max() / np.ptp(written)


@pytest.mark.slow
@pytest.mark.usefixtures("unoptimised_c")
@pytest.mark.parametrize("current", [PULSE, "constant_current(300 pA, stop = 60 ms)", *VARYING])
@pytest.mark.parametrize("target", TARGETS)
def test_a_current_reaches_the_chip(target, current):
    # A varying current passes through a synapse of BrainScaleS, which smooths it.
    is_smoothed = target == "brainscales" and current in VARYING
    assert relative_error(target, current) < (0.25 if is_smoothed else 0.02)


@pytest.mark.usefixtures("unoptimised_c")
@pytest.mark.parametrize("levels", ["[0, 900, 0]", "[0.1, 900, 0.1]", "[0, 0, 0]"])
def test_a_dpu_scales_a_current_by_its_largest_level_however_brief(levels):
    current = f"step_current([0, 97, 98] * ms, {levels} * pA)"
    assert relative_error("upmem", current) < 0.02


def test_loihi_keeps_its_fixed_neuron():
    assert relative_error("loihi", PULSE) < 0.02


@pytest.mark.parametrize(
    ("neuron", "amplitude"), [("lif()", "400 pA"), ("lif_cond()", "400 pA"), ("izhikevich()", "2 mV/ms")]
)
def test_spynnaker_keeps_its_own_neuron_and_gets_a_current_source(neuron, amplitude):
    text = (
        f"population cells[2] = {neuron}; inject constant_current({amplitude}, start = 5 ms, stop = 15 ms) -> cells[1]"
    )
    build = axonc.compile(axonc.loads(f"dt = 0.1 ms; {text}; record cells.v"), "spinnaker")
    assert any("becomes sPyNNaker's" in change for change in build.changes)
    report = axonc.validate(build, 200)
    assert report.exact
    written, emulated = (np.diff(run["cells.v"][0]) for run in (report.written, report.emulated))
    np.testing.assert_allclose(emulated, written, atol=0.05 * written.max())


def test_brainscales_refuses_a_sine_beside_conductances_with_a_remedy_that_works():
    text = MODEL.replace("lif(v_thresh = -30 mV)", "lif_cond()").replace("20 pA", "1 nS")
    with pytest.raises(axonc.DoesNotFit, match="only pulses of one amplitude"):
        axonc.check(axonc.loads(f"{text}inject {VARYING[1]} -> cells"), "brainscales")
    assert axonc.check(axonc.loads(f"{text}inject {PULSE} -> cells[:2]"), "brainscales")["cores"]
