"""No overflow goes unseen: a build has room for it, lists it, or stops there with a remedy that works."""

import re

import numpy as np
import pytest

import axonc
from support.cli import axonc as command

pytestmark = pytest.mark.usefixtures("unoptimised_c")
slow = pytest.mark.slow
DIGITAL = ["loihi", "loihi2", pytest.param("upmem", marks=slow), pytest.param("spinnaker", marks=slow)]

HEAVY = """
duration = 200 steps
population x[200] = input()
population out[1] = lif(tau_exc = 20 ms)
connect x -> out : all(), weight = 30 pA
"""
INTEGRATOR = """
duration = 100 steps
population x[1] = coin(1)
population total[1] = leaky_sum(keep = 1)
connect x -> total : all(), weight = 0.125
record total.v
"""


def volley_in(step, spikes):
    fed = np.zeros((200, 200), int)
    fed[step] = spikes
    return {"x": fed}


@pytest.mark.parametrize("target", DIGITAL)
def test_input_at_full_density_has_room(target):
    network = axonc.loads(HEAVY)
    inputs = {"x": np.ones((200, 200), int)}
    emulated = axonc.run(axonc.compile(network, target), inputs=inputs)
    assert emulated.counts["out"] == axonc.run(network, inputs=inputs).counts["out"] > 60
    assert emulated.cost.figures["overflows"] == 0


@pytest.mark.parametrize("target", DIGITAL[:3])
def test_an_overflow_stops_a_run_and_a_loop_and_fails_validation(target):
    network = axonc.loads(HEAVY)
    build = axonc.compile(network, target)
    inputs = volley_in(50, 200)
    cause = r"the input to 'out\.i_exc' overflows in step 5[12]"
    with pytest.raises(axonc.OverflowFault, match=cause) as error:
        axonc.run(build, inputs=inputs)
    assert "--input" in error.value.help

    with axonc.Loop(build) as loop:
        loop.run(inputs={"x": inputs["x"][:40]})
        with pytest.raises(axonc.OverflowFault, match=cause):
            loop.run(inputs={"x": inputs["x"][40:]})
        loop.reset()
        assert not loop.run(10).counts["out"].any()

    report = axonc.validate(build, inputs=inputs)
    assert report.exact and not report.faithful
    assert re.search(cause, report.faults[0])

    mended = axonc.run(axonc.compile(network, target, inputs=inputs, steps=200), inputs=inputs)
    assert abs(mended.counts["out"] - axonc.run(network, inputs=inputs).counts["out"]) <= 1


@slow
def test_a_full_ring_buffer_stops_a_spinnaker_run():
    network = axonc.loads(HEAVY)
    inputs = volley_in(50, 200)
    with pytest.raises(axonc.OverflowFault, match=r"the input to 'out.*' overflows in step 5[12]"):
        axonc.run(axonc.compile(network, "spinnaker"), inputs=inputs)


@pytest.mark.parametrize(("target", "steps"), [("loihi", 50_000), ("loihi2", 200_000)])
def test_an_integrator_has_room_for_a_longer_run_and_then_stops(target, steps, tmp_path):
    model = tmp_path / "integrator.nn"
    model.write_text(INTEGRATOR)
    build = axonc.compile(axonc.load(model), target, tmp_path / "build")
    assert axonc.run(build, 10_000)["total.v"][0, -1, 0] == 9999 / 8

    stopped = command("run", build.path, "--steps", steps)
    assert stopped.status == 1
    step = int(re.search(r"'total\.v' overflows in step (\d+)", stopped.err)[1])
    assert axonc.run(build, step)["total.v"][0, -1, 0] == (step - 1) / 8  # right up to the step that it names

    remedy = re.search(r"compile the model again with (.*)", stopped.err)[1].split()
    assert command("compile", model, "-t", target, "-o", build.path, *remedy).status == 0
    assert axonc.run(axonc.Build(build.path), steps)["total.v"][0, -1, 0] == (steps - 1) / 8


@pytest.mark.parametrize("target", DIGITAL[1:3])
def test_calibration_lasts_as_long_as_the_model(target):
    network = axonc.loads("""
        dt = 0.1 ms; duration = 12 s
        population x[50] = spike_list(concatenate([0], arange(50)), concatenate([1], 11 * ones(50)) * s)
        population out[1] = lif()
        connect x -> out : all(), weight = 200 pA
    """)
    assert axonc.run(axonc.compile(network, target)).counts["out"] == 4


def test_a_threshold_out_of_reach_leaves_a_readout_its_precision():
    network = axonc.loads("""
        duration = 500 steps
        population x[2] = poisson(10 Hz)
        population readout[2] = lif(v_rest = 0 mV, v_thresh = 1000 mV, tau_m = 50 ms)
        connect x -> readout : all(), weight = 30 pA
        record readout.v
    """)
    assert axonc.validate(axonc.compile(network, "loihi2"))


def test_a_voltage_comes_back_from_deep_inhibition():
    network = axonc.loads("""
        duration = 300 ms
        population s[50] = spike_list(arange(50), ones(50) * 5 ms)
        population c[1] = lif(i_offset = 250 pA)
        connect s -> c : all(), weight = -50 nA
        record c.spikes
    """)
    assert axonc.run(axonc.compile(network, "loihi2"))["c.spikes"][0, 1] == 195


@pytest.mark.parametrize("target", ["loihi", "loihi2"])
def test_a_saturation_that_the_build_lists_is_counted_and_stops_nothing(target):
    network = axonc.loads("""
        duration = 3000 steps
        population x[1] = coin(1)
        population c[1] = discrete(du = 0, dv = 1)
        connect x -> c : all(), weight = -1
    """)
    build = axonc.compile(network, target)
    assert any("saturates at" in change for change in build.changes)
    assert 0 < axonc.run(build).cost.figures["overflows"] < 3000


def test_a_full_trace_of_loihi_is_counted():
    network = axonc.loads("""
        duration = 100 steps
        population x[1] = input()
        population c[3] = lif()
        connect x -> c : all(), weight = 1 pA, rule = stdp()
    """)
    sparse = np.zeros((100, 1), int)
    sparse[10] = 1
    build = axonc.compile(network, "loihi", inputs={"x": sparse})
    assert any("it is full at" in change for change in build.changes)
    assert axonc.run(build, inputs={"x": sparse}).cost.figures["overflows"] == 0
    overflows = axonc.run(build, inputs={"x": np.ones((100, 1), int)}).cost.figures["overflows"]
    assert 3 * 50 < overflows < 3 * 100


@pytest.mark.parametrize(("target", "overflow"), [("loihi", "loihi1"), ("loihi2", "loihi1"), ("loihi2", "lava")])
def test_the_wraps_of_loihi_lif_are_its_own(target, overflow):
    network = axonc.loads(f"""
        duration = 20 steps
        population x[3] = coin(1)
        population c[1] = loihi_lif(decay_u = 0, threshold = 8388544, bias = 524160, overflow = {overflow})
        connect x -> c : all(), weight = 2080768
        record c.u
    """)
    written = axonc.run(network)["c.u"]
    assert written.min() < 0
    assert np.array_equal(axonc.run(axonc.compile(network, target))["c.u"], written)


def test_lava_clips_what_loihi_1_wraps():
    def voltage(overflow):
        neuron = f"loihi_lif(u = 8388000, decay_u = 0, bias = 1000, threshold = 2**23, overflow = {overflow})"
        return axonc.run(axonc.loads(f"population c[1] = {neuron}\nrecord c.v"), 1, engine="reference")["c.v"].item()

    assert voltage("lava") == 2**23 - 1
    assert voltage("loihi1") == 8389000 - 2**24


@slow
def test_a_trace_may_have_a_negative_impulse():
    network = axonc.loads("""
        dt = 1 ms; duration = 50 ms
        rule song {
            trace apost on post, tau = 20 ms, impulse = -1
            on pre { weight = clip(weight + 10 pA * apost, 0 pA, 100 pA) }
        }
        population x[1] = spike_list([0], [20 ms])
        population cell[1] = lif(v = -65 mV, i_offset = 490 pA, t_ref = 100 ms)
        connect x -> cell as w : all(), weight = 50 pA, rule = song()
        record w.weight
    """)
    assert axonc.run(axonc.compile(network, "upmem"))["w.weight"].item() == pytest.approx(44.23e-12, rel=1e-3)


@slow
def test_a_weight_that_outgrows_its_range_stops_the_run():
    network = axonc.loads("""
        duration = 1000 steps
        rule grow { on pre { weight = weight + 0.001 pA } }
        population x[1] = coin(1)
        population cell[1] = lif()
        connect x -> cell as w : all(), weight = 0.001 pA, rule = grow()
    """)
    with pytest.raises(axonc.OverflowFault, match=r"'w\.weight' overflows in step 15999"):
        axonc.run(axonc.compile(network, "upmem"), 20_000)


def test_a_refusal_names_the_users_term_and_not_what_retiming_added():
    network = axonc.loads("""
        neuron leaky {
            state v = 0.0
            port input
            step { v = 0.9 * v + input + 0.05 - where(v > 1, 1.0, 0.0) }
            spike when v > 1
        }
        population x[1] = input()
        population h[1] = leaky()
        connect x -> h : all(), weight = 0.6, delay = 0 steps
    """)
    with pytest.raises(axonc.DoesNotFit, match="applies a condition to 'v'"):
        axonc.check(network, "loihi")
