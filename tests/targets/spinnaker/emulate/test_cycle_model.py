"""The modelled cycles of each core, against the instructions that the vendor's binaries execute."""

import importlib.util
from dataclasses import replace

import numpy as np
import pytest

import axonc
from axonc.runtime.recording.trials import Watch
from axonc.runtime.stimulus import Stimulus
from axonc.targets.spinnaker.emulate.firmware.machine import FirmwareMachine
from axonc.targets.spinnaker.emulate.loading.trial import Trial
from axonc.targets.spinnaker.hardware import PROFILES

pytestmark = pytest.mark.skipif(not importlib.util.find_spec("spynnaker"), reason="needs the spinnaker extra")

STEPS = 200
SOURCES = """
population listed[100] = spike_list(arange(1500) * 37 % 100, (1 + arange(1500) * 13 % 199) * steps)
population noise[80] = poisson({rate} Hz)
"""
REWARDED = "rule = rewarded_stdp(rate = 0.01 / s, tau_reward = 20 ms), reward = noise[0]"


def slow(*values):
    return pytest.param(*values, marks=pytest.mark.slow)


@pytest.mark.parametrize(
    ("cells", "synapses", "rate"),
    [
        ("[200] = lif()", "random(p = 0.1), weight = 150 pA, delay = uniform(1 ms, 90 ms)", 5),
        ("[60] = lif()", "random(p = 0.5), weight = 40 pA, rule = stdp()", 40),
        slow("[3] = lif_cond()", "random(p = 0.1), weight = 5 nS", 0),
        slow("[250] = lif_delta()", "all(), weight = 0.2 mV", 1000),
        slow("[100] = izhikevich()", "random(p = 0.02), weight = 5 mV", 5000),
        slow("[100] = lif_alpha()", "random(p = 0.03), weight = 300 pA", 20000),
        slow("[100] = lif_adaptive()", "fixed_in(20), weight = 100 pA, delay = 4 ms, rule = stdp()", 200),
        slow("[60] = lif()", "random(p = 0.5), weight = 25 pA, rule = triplet_stdp(a_plus = 0.1 pA)", 20),
        slow("[60] = lif()", f"random(p = 0.5), weight = 40 pA, {REWARDED}", 30),
        slow("[60] = lif()", f"random(p = 0.5), weight = 4 pA, {REWARDED}", 200),
        slow("[60] = lif()", "fixed_in(30), weight = 40 pA, rule = rewiring(p_form = 0.2, p_strong = 0.2)", 5),
    ],
)
def test_the_model_is_never_below_the_instructions_and_within_30_percent(cells, synapses, rate, monkeypatch):
    profile = PROFILES["spinnaker"]
    without_allowance = replace(profile, cycles=replace(profile.cycles, transfer=0))
    monkeypatch.setitem(PROFILES, "spinnaker", without_allowance)
    text = f"{SOURCES.format(rate=rate)}population cells{cells}\nconnect listed -> cells : {synapses}\nrecord cells.v"
    build = axonc.compile(axonc.loads(text), "spinnaker", options={"neurons_per_core": 256, "slowdown": 10})
    budget = 10 * build.network.dt * profile.clock_hz
    modelled = {(c["x"], c["y"], c["p"]): c["mean"] * budget for c in axonc.run(build, STEPS).cost.figures["core_load"]}

    image = build.emulator().image
    machine = FirmwareMachine(image.machine, keeps_counts=True)
    Trial(image, Watch([]), Stimulus(STEPS), 0).run(machine, lambda steps: None)
    counted = dict(zip(machine.cores, np.mean(machine.instructions, axis=0), strict=True))
    machine.close()
    ratios = {
        image.name(core): modelled[image.place(core)] / sum(counted[place] for place in image.programs(core))
        for core in range(len(image.key))
    }
    assert all(1 <= ratio <= 1.3 for ratio in ratios.values()), ratios
