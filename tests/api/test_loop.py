"""Closed loops, frozen networks, and plastic networks through the pipeline."""

from dataclasses import replace

import numpy as np
import pytest

import axonc
from axonc.frontends.builder.values.units import Hz, ms, mV, pA
from axonc.runtime.engines.native.workers import WorkerPool

ENGINES = ["reference", "native"]
MODEL = """
population noise[30] = poisson(100 Hz); population cue[2] = input()
population cells[5] = lif(i_offset = 100 pA)
connect noise[::-1] -> cells as feed : random(p = 0.5), weight = uniform(20 pA, 40 pA), delay = uniform(1 ms, 4 ms),
    rule = stdp(a_plus = 2 pA, w_max = 80 pA)
connect cue -> cells as kick : pairs([1, 0, 1], [4, 2, 0]), weight = [9, 7, 8] * nA
record cells[1:].spikes, cells[3].v, feed.weight, kick.weight, kick.delay
"""
SILENCE = {"cue": np.zeros((1, 2), int)}


@pytest.fixture(scope="module")
def network():
    return axonc.loads(MODEL)


@pytest.mark.parametrize("engine", ENGINES)
def test_a_run_in_pieces_equals_one_run(network, engine):
    cue = np.random.default_rng(0).random((90, 2)) < 0.05
    whole = axonc.run(network, inputs={"cue": cue})
    with axonc.Loop(network, engine=engine) as loop:
        pieces = [loop.run(inputs={"cue": part}) for part in np.split(cue, [1, 40])]
        for name in ("feed.weight", "feed.pre", "feed.post", "kick.delay"):
            np.testing.assert_array_equal(loop.read(name), whole[name].ravel())
        assert loop.read("cells.v")[3] == whole["cells.v"][0, -1, 0]
    np.testing.assert_array_equal(np.concatenate([p.spikes["cells"] for p in pieces]), whole["cells.spikes"][:, 1:])
    np.testing.assert_array_equal(np.concatenate([p.traces["cells.v"] for p in pieces]), whole["cells.v"][0])
    np.testing.assert_array_equal(sum(p.counts["noise"] for p in pieces), whole.counts["noise"][0])
    assert whole["kick.weight"][0] == pytest.approx([9e-9, 7e-9, 8e-9])


@pytest.mark.parametrize("engine", ENGINES)
def test_setting_equals_a_model_written_so(network, engine):
    text = MODEL.replace("100 Hz", "arange(30) * 90 Hz").replace("a_plus = 2 pA", "a_plus = 1 pA, a_minus = 3 pA")
    expected = axonc.run(
        axonc.loads(text.replace("100 pA", "100 pA, tau_m = [5, 6, 7, 8, 9] * ms")), 60, inputs=SILENCE
    )
    with axonc.Loop(network, engine=engine) as loop:
        loop.set("noise", rate=np.arange(30) * (90 * Hz))
        loop.set("feed", a_plus=1 * pA, a_minus=3 * pA)
        loop.set("cells", tau_m=[5, 6, 7, 8, 9] * ms)
        loop.run(60)
        np.testing.assert_array_equal(loop.read("feed.weight"), expected["feed.weight"][0])


@pytest.mark.parametrize("engine", ENGINES)
def test_clearing_and_switching_off_keep_the_weights(network, engine):
    with axonc.Loop(network, engine=engine) as loop:
        initial = loop.read("feed.weight")
        loop.run(100)
        learned = loop.read("feed.weight")
        assert (learned != initial).all()
        loop.learn(False)
        assert loop.run(50).counts["cells"].any()
        loop.clear()
        loop.learn(True, "feed")
        loop.set("noise", rate=0 * Hz)
        loop.write("cells.v", 0 * mV)
        # With no trace left and no spike in flight, firing teaches nothing.
        assert loop.run(10).counts["cells"].tolist() == [1] * 5
        np.testing.assert_array_equal(loop.read("feed.weight"), learned)
        loop.write("feed.weight", np.arange(len(learned)) * pA)
        np.testing.assert_allclose(loop.read("feed.weight") * 1e12, np.arange(len(learned)))
        loop.reset()
        np.testing.assert_array_equal(loop.read("feed.weight"), initial)


@pytest.mark.parametrize(
    "rule", ["stdp(a_plus = 2 pA)", "structural(period = 10 ms, w_weak = 30 pA)", "delay_stdp(a_plus = 0.4 ms)"]
)
def test_a_frozen_network_behaves_as_one_that_stopped_learning(rule, tmp_path):
    text = MODEL.replace("stdp(a_plus = 2 pA, w_max = 80 pA)", rule).replace("100 Hz", "300 Hz")
    network = axonc.loads(text + "record feed.delay")
    with axonc.Loop(network, engine="reference") as loop:
        loop.run(100)
        axonc.save(loop.freeze(), tmp_path / "frozen.nn")
        loop.learn(False)
        loop.clear()
        expected = loop.run(50).traces["cells.v"]
    from_recording = axonc.freeze(network, axonc.run(network, 100, inputs=SILENCE, engine="reference"))
    for static in (axonc.load(tmp_path / "frozen.nn"), from_recording):
        assert not static.plastic
        with axonc.Loop(static, engine="reference") as loop:
            loop.run(100)
            loop.clear()
            np.testing.assert_allclose(loop.run(50).traces["cells.v"], expected, rtol=1e-12)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda loop: loop.run(0), "whole number of steps"),
        (lambda loop: loop.run(inputs={"cue": np.ones((3, 5))}), "shape"),
        (lambda loop: loop.read("cell.v"), "did you mean 'cells'"),
        (lambda loop: loop.read("feed.tag"), "have no 'tag'"),
        (lambda loop: loop.set("noise", rate=5), "needs a rate"),
        (lambda loop: loop.set("noise", rate=-5 * Hz), "at least 0"),
        (lambda loop: loop.set("cells", tau_m=0 * ms), "above 0"),
        (lambda loop: loop.set("feed", tau_plus=[1, 2] * ms), "one number"),
        (lambda loop: loop.set("kick", weight=1), "no population or plastic projection"),
        (lambda loop: loop.write("cells.v", [1, 2] * mV), "2 values for 5"),
        (lambda loop: loop.learn(False, "kick"), "has a rule"),
    ],
)
def test_mistakes(network, call, message):
    with axonc.Loop(network, engine="reference") as loop, pytest.raises(axonc.InputError, match=message):
        call(loop)


def test_a_loop_on_an_emulator_speaks_in_the_models_terms():
    network = axonc.loads("""
        population noise[20] = coin(0.1); population cells[4] = lif()
        connect noise -> cells : all(), weight = 20 pA
        record cells[1].v, cells.spikes
    """)
    build = axonc.compile(network, "spinnaker")
    with axonc.Loop(build) as loop:
        np.testing.assert_array_equal(loop.run(50).traces["cells.v"], axonc.run(build, 50)["cells.v"][0])
        loop.set("noise", p=0.9)
        assert loop.run(50).counts["cells"].all()
        loop.set("noise", p=0)
        loop.clear()
        loop.write("cells.v", -55 * mV)
        loop.run(20)
        np.testing.assert_allclose(loop.read("cells.v"), -0.065 + 0.01 / np.e, rtol=1e-3)


def test_a_target_that_does_not_learn_refuses_rules(network, monkeypatch):
    monkeypatch.setattr(axonc.targets.target_class("spinnaker"), "learns", False)
    with pytest.raises(axonc.DoesNotFit, match="'feed' has a learning rule") as refusal:
        axonc.check(replace(network, steps=10), "spinnaker")
    assert refusal.value.span.line == 4


def test_an_interrupted_loop_runs_again_only_after_a_reset(network, monkeypatch):
    advance = WorkerPool.advance

    def interrupted(*arguments):
        advance(*arguments)
        raise KeyboardInterrupt

    with axonc.Loop(network) as loop:
        expected = loop.run(90).spikes["cells"]
        with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
            patch.setattr(WorkerPool, "advance", interrupted)
            loop.run(200)
        with pytest.raises(axonc.InputError, match="its last run was interrupted"):
            loop.run(1)
        assert len(loop.read("feed.weight"))
        loop.reset()
        assert len(expected)
        np.testing.assert_array_equal(loop.run(90).spikes["cells"], expected)


def test_freezing_refuses_the_recording_of_other_synapses_or_a_missing_trial(network):
    recording = axonc.run(network, inputs=SILENCE, engine="reference")
    with pytest.raises(axonc.InputError, match="'feed' has other synapses in the recording"):
        axonc.freeze(axonc.loads(MODEL, seed=1), recording)
    with pytest.raises(axonc.InputError, match="trial is 1"):
        axonc.freeze(network, recording, trial=1)
