import numpy as np
import pytest

import axonc
from axonc.targets.loihi.emulate import sampled_steps

ALWAYS = "loihi_lif(bias = 7000)"  # fires in every step
NEVER = "loihi_lif(bias = 1, threshold = 8000000)"
BARRIER = 600  # ns, on one tile


def cost_of(text, steps=10, target="loihi", **options):
    return axonc.run(axonc.compile(axonc.loads(text), target=target, options=options), steps=steps).cost


def test_energy_and_time_follow_the_operations():
    cost = cost_of(f"population a[1] = {ALWAYS}; population b[3] = {NEVER}; connect a -> b : all(), weight = 64")
    dynamic = cost.joules - cost.figures["static_joules"]
    assert dynamic == pytest.approx(10 * (3 * 72.8 + 142.1 + 111 + 3 * 35.5) * 1e-12, abs=1e-16)
    # The message is handled while the core updates its other neurons, and takes less time than they do.
    assert cost.step_seconds == pytest.approx((39.7 + 5.1 + 3 * 9.7 + BARRIER) * 1e-9, abs=1e-15)
    assert cost.figures["static_joules"] == pytest.approx(10 * 0.104 * cost.step_seconds)


def test_a_compartment_at_rest_is_only_read():
    assert cost_of("population a[100] = loihi_lif()").step_seconds == pytest.approx((100 * 6 + BARRIER) * 1e-9)


@pytest.mark.parametrize("target", ["loihi", "loihi2"])
def test_messages_are_the_arrivals_at_cores_with_those_of_the_host(target):
    text = f"""population s[2] = coin(1); population a[4] = {ALWAYS}; population b[12] = {NEVER}
        connect s -> b : all(), weight = 64; connect a -> b : all(), weight = 64"""
    build = axonc.compile(axonc.loads(text), target=target, options={"neurons_per_core": 4})
    emulator = build.emulator()
    cores_of_b = len({emulator.locate("b", neuron).partition(", compartment")[0] for neuron in range(12)})
    assert axonc.run(build, steps=10).cost.figures["messages"] == 10 * (2 + 4) * cores_of_b


def test_a_full_route_makes_a_step_longer_than_the_work_of_any_core():
    """The first half of a core's spikes go to one core, and keep the second half from reaching another."""
    text = f"""population a[200] = {ALWAYS}; population b[200] = {NEVER}; population c[200] = {NEVER}
        connect a[0:100] -> b : all(), weight = 64; connect a[100:200] -> c : all(), weight = 64"""
    cost = cost_of(text, neurons_per_core=200)
    assert cost.step_seconds > 1.25 * max(cost.loads.peak_seconds)


def test_a_sample_of_steps_finds_rare_bursts(monkeypatch):
    text = """population a[200] = loihi_lif(bias = 64, threshold = 64 * 400, decay_v = 0)
        population b[300] = loihi_lif(bias = 1, threshold = 8000000); connect a -> b : all(), weight = 64"""
    sampled = cost_of(text, steps=1000)
    monkeypatch.setattr(sampled_steps, "_RECORDED_STEPS", [(1000, np.inf)])
    assert sampled.step_seconds == pytest.approx(cost_of(text, steps=1000).step_seconds, rel=0.02)


@pytest.mark.parametrize("target", ["loihi", "loihi2"])
def test_the_estimate_follows_the_measured_rates_unless_one_is_assumed(target):
    network = axonc.loads(
        f"""population quiet[100] = coin(0.001); population a[100] = {ALWAYS}; population b[100] = {NEVER}
        connect quiet -> b : one_to_one(), weight = 64; connect a -> b : random(p = 0.5), weight = 64"""
    )
    build = axonc.compile(network, target=target)
    measured = axonc.run(build, steps=50).cost.step_seconds
    assert np.isclose(build.summary["modelled_step_seconds"], measured, rtol=0.05)
    assumed = axonc.compile(network, target=target, options={"assumed_activity": 0.01})
    assert assumed.summary["modelled_step_seconds"] < measured / 5
