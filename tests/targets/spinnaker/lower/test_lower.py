"""Arithmetic: sPyNNaker's recurrences, generated kernels and weight scales."""

import math
import warnings

import numpy as np
import pytest

import axonc
from axonc.compiler.diagnostics import AxoncWarning, InputError
from axonc.targets.spinnaker.format import s1615
from support import golden

BOTH = ["spinnaker", "spinnaker2"]


def compiled(text, target="spinnaker", **options):
    return axonc.compile(axonc.loads(text), target, options=options)


def mentions(build, words):
    return [change for change in build.changes if words in change]


@pytest.mark.parametrize(
    ("dt", "tau", "s16_15", "u0_32"),
    [
        (1, 20, 31170, 4085544196),
        (1, 5, 26828, 3516490311),
        (0.1, 10, 32442, 4252324052),
        (0.1, 0.5, 26827, 3516383004),
    ],
)
def test_decay_is_the_cores_own_exponential(dt, tau, s16_15, u0_32):
    decay = s1615.decay_fraction(s1615.encode(dt), s1615.encode(tau))
    assert (decay >> 17, decay) == (s16_15, u0_32)


def test_emulator_follows_if_curr_exp_word_for_word():
    build = compiled("""
        population s[1] = spike_list(index = [0, 0], time = [3, 9] * ms)
        population n[1] = lif(c_m = 1 nF, tau_m = 20 ms, tau_exc = 5 ms, t_ref = 2 ms, v_thresh = -55 mV)
        connect s -> n : all(), weight = 4 nA, delay = 2 ms
        record n.v
    """)
    # sPyNNaker's step in its own order, on Python integers. The row's delay is 3.
    one, decay, retained = 2**15, 3516490311, 31170
    init, v, synapse, timer, expected = 5 * one * (2**32 - 1 - decay) >> 15, -65 * one, 0, 0, []
    for step in range(40):
        synapse += (4 * one * init >> 32) * (step in (5, 11))
        if timer:
            timer -= 1
        else:
            settled = (synapse * 20 * one >> 15) - 65 * one
            v = settled - (retained * (settled - v) >> 15)
        if v >= -55 * one:
            v, timer = -65 * one, 2
        synapse = synapse * decay >> 32
        expected.append(v)
    assert expected[20:].count(-65 * one) + expected[6:20].count(-65 * one) >= 3
    assert np.rint(axonc.run(build, 40)["n.v"][0, :, 0] * 1e3 * one).tolist() == expected


@pytest.mark.parametrize("target", BOTH)
@pytest.mark.parametrize("name", golden.STATIC)
@pytest.mark.slow
def test_golden_networks(name, target):
    case = golden.read(name)
    build = axonc.compile(golden.network(case), target, options={"neurons_per_core": 7})
    report = axonc.validate(build)
    assert report.exact and report.faithful
    assert len(report.emulated["cells.spikes"]) == pytest.approx(len(golden.spikes(case)), rel=0.05)
    assert bool(mentions(build, "becomes sPyNNaker's")) == (target == "spinnaker" and name != "adex")
    assert (build.path / "target/kernels").is_dir() != (build.path / "target/run_pynn.py").is_file()


def test_a_users_own_model_is_recognised_by_its_form():
    build = compiled("""
        neuron mine {
            param tau = 10 ms
            state x = 0
            x' = (1.2 - x) / tau
            on input { x += weight }
            spike when x > 1 { x = 0 }
        }
        population n[5] = mine(x = uniform(0, 1))
        connect n -> n : all(), weight = -0.02
    """)
    report = axonc.validate(build, 300)
    assert mentions(build, "IF_curr_delta") and report.exact and report.faithful


@pytest.mark.parametrize("target", BOTH)
@pytest.mark.parametrize(
    "text",
    [
        """population s[20] = coin(0.2)
        population n[9] = discrete(ref = 1, reset = subtract)
        connect s -> n : random(p = 0.5), weight = normal(0.02, 0.05)
        connect n -> n.direct : one_to_one(), weight = -0.25, delay = 3 steps""",
        """population s[20] = coin(0.2)
        population n[9] = loihi_lif()
        connect s -> n : random(p = 0.5), weight = 128
        connect n -> n : one_to_one(), weight = -64""",
    ],
    ids=["two ports", "integers"],
)
def test_other_models_get_a_kernel(text, target):
    report = axonc.validate(compiled(text, target, neurons_per_core=4), 300)
    assert report.exact and report.faithful and len(report.emulated["n.spikes"]) > 20


def test_the_emitted_kernel_is_what_runs():
    build = compiled("population n[3] = adex(i_offset = 1 nA)", "spinnaker2")
    [kernel] = (build.path / "target/kernels").iterdir()
    kernel.write_text(kernel.read_text().replace("    return ", "    return 0 * "))
    assert not axonc.validate(build, 100).exact


@pytest.mark.parametrize(("dt", "t_ref"), [(0.1, 2), (0.3, 3), (0.7, 4.9), (0.025, 5)])
def test_the_refractory_count_survives_the_ceiling(dt, t_ref):
    build = compiled(
        f"dt = {dt} ms\npopulation n[1] = lif(i_offset = 90 nA, tau_m = 5 ms, t_ref = {t_ref} ms, c_m = 0.1 nF)"
    )
    assert mentions(build, "IF_curr_exp")
    assert set(np.diff(axonc.run(build, 900)["n.spikes"][:, 1])) == {round(t_ref / dt) + 1}


@pytest.mark.parametrize(("tau", "words"), [(86, "is moved to the nearest decay"), (600, "generated kernel")])
def test_a_slow_membrane_keeps_its_rate(tau, words):
    build = compiled(
        f"dt = 0.1 ms\npopulation n[1] = lif(tau_m = {tau} ms, v_rest = -20 mV, v = -65 mV, v_reset = -65 mV)"
    )
    assert mentions(build, words)
    first = axonc.run(build, 3000)["n.spikes"][0, 1]
    assert first == pytest.approx(10 * tau * math.log(45 / 30), rel=0.012)


@pytest.mark.parametrize("target", BOTH)
@pytest.mark.parametrize("tau", ["10 ms", "10.000000000001 ms"])
def test_equal_time_constants(tau, target):
    text = f"""
        population s[1] = spike_list(index = [0], time = [1] * ms)
        population n[1] = lif(tau_m = 10 ms, tau_exc = {tau})
        connect s -> n : all(), weight = 100 pA
        record n.v, n.i_exc
    """
    report = axonc.validate(compiled(text, target), 40)
    v = report.emulated["n.v"][0, :, 0]
    assert v.argmax() == 11 and v.max() + 0.065 == pytest.approx(1.4715e-3, rel=3e-3)
    assert report.emulated["n.i_exc"] == pytest.approx(report.written["n.i_exc"], abs=3e-13)


def test_each_projection_gets_its_rounding_error_and_a_lost_one_a_warning():
    text = """
        population s[10] = poisson(rate = 20 Hz)
        population n[10] = lif_cond()
        connect s -> n as faint : all(), weight = {} nS
        connect s -> n as strong : one_to_one(), weight = 75 nS
    """
    with warnings.catch_warnings():
        warnings.simplefilter("error")
        build = compiled(text.format(0.02))
    assert mentions(build, "faint: weights rounded") and mentions(build, "strong: weights rounded")
    with pytest.warns(AxoncWarning, match="'faint' rounds to zero"):
        assert mentions(compiled(text.format(0.0002)), "faint: every weight rounds to zero")


def test_a_volley_of_ten_thousand_is_delivered_whole():
    text = """
        population a[10000] = lif(v = -30 mV)
        population b[1] = lif(v_thresh = 1 V)
        connect a -> b : all(), weight = 0.1 pA
        record a.spikes, b.v
    """
    report = axonc.validate(compiled(text), 20)
    assert report.exact and (report.emulated["a.spikes"][:, 1] == 0).sum() == 10_000
    assert report.emulated["b.v"].max() + 0.065 == pytest.approx(report.written["b.v"].max() + 0.065, rel=0.1)
    assert not [warning for warning in report.cost.warnings if "saturated" in warning]


def test_scales_follow_the_sample_input_and_saturation_beyond_it_is_named():
    network = axonc.loads("population s[4] = input()\npopulation n[1] = lif()\nconnect s -> n : all(), weight = 100 pA")
    gentle, flood = ({"s": np.full((5, 4), count)} for count in (20, 200))
    unprepared, prepared = axonc.compile(network, "spinnaker"), axonc.compile(network, "spinnaker", inputs=flood)
    assert mentions(unprepared, "excitatory input saturates above")
    assert (
        not axonc.run(unprepared, inputs=gentle).cost.warnings and not axonc.run(prepared, inputs=flood).cost.warnings
    )
    report = axonc.validate(unprepared, inputs=flood)
    assert report.exact and "n[0:1], lost input: its ring buffers saturated 4 times" in report.cost.warnings[-1]


def test_stochastic_rounding_and_the_approximate_multiplier_validate():
    text = "population n[20] = lif(i_offset = 300 pA, v = uniform(-65 mV, -50 mV))\nrecord n.v"
    choices = [{"state_bits": 16}, {"state_bits": 16, "rounding": "stochastic"}, {"multiplier": "approximate"}]
    reports = [axonc.validate(compiled(text, **options), 100) for options in choices]
    assert all(report.exact for report in reports)
    assert len({report.emulated["n.v"].tobytes() for report in reports}) == 3
    with pytest.raises(InputError, match="float32"):
        compiled(text, "spinnaker2", rounding="stochastic")


@pytest.mark.parametrize("target", BOTH)
def test_recorded_weights_are_the_rounded_ones(target):
    text = """
        population n[2] = lif()
        connect n -> n as w : pairs(pre = [1, 0, 0], post = [0, 1, 0]), weight = [10.01, -7, 900] * pA
        record w.weight
    """
    weights, written = axonc.run(compiled(text, target), 2)["w.weight"][0], np.array([10.01e-12, -7e-12, 9e-10])
    assert weights == pytest.approx(written, rel=2e-3, abs=0) and weights[0] != written[0]


def test_a_noise_current_has_its_draws_from_step_0():
    text = "dt = 1 ms; population cells[8] = lif(); inject noise_current(400 pA) -> cells; record cells.v"
    network = axonc.loads(text)
    expected, found = (axonc.run(subject, 2)["cells.v"] for subject in (network, axonc.compile(network, "spinnaker2")))
    assert np.abs(found - expected).max() < 0.1 * expected.std()
