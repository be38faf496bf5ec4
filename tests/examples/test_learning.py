"""Each learning example meets its goal in floating point, and draws its curve."""

import importlib
import re

import numpy as np
import pytest

import axonc


@pytest.fixture
def example(examples, monkeypatch):
    monkeypatch.syspath_prepend(examples / "learning")
    return importlib.import_module


@pytest.mark.parametrize(
    "name", ["stdp", *(pytest.param(name, marks=pytest.mark.slow) for name in ("rates", "digits", "iris", "pong"))]
)
def test_it_meets_its_goal(example, name, tmp_path):
    assert example(name).main(["--plot", str(tmp_path / "curve.png")])
    assert (tmp_path / "curve.png").stat().st_size > 10_000


@pytest.mark.slow
@pytest.mark.parametrize("target", [[], ["--target", "loihi2"]], ids=["floating point", "loihi2"])
def test_noisy_odours_are_recalled(example, target, tmp_path):
    assert example("olfaction").main([*target, "--seed", "31", "--plot", str(tmp_path / "curve.png")])


@pytest.mark.slow
def test_rewiring_finds_the_formants_on_an_analog_chip(example, tmp_path, capsys):
    arguments = ["--target", "brainscales", "--chip", "7", "--seed", "32", "--plot", str(tmp_path / "fields.png")]
    assert example("auditory").main(arguments)
    assert float(re.search(r"accuracy (\S+)", capsys.readouterr().out)[1]) > 0.85


def test_an_odour_is_mended_only_once_it_is_learned(example, examples):
    olfaction = example("olfaction")
    odour = np.random.default_rng(5).integers(16, size=40)
    noisy = np.where(np.arange(40) % 2, odour, 15 - odour)
    with axonc.Loop(axonc.load(examples / "learning" / "olfaction.nn", {"sensors": 40, "odours": 1})) as loop:
        loop.learn(False)
        np.testing.assert_array_equal(olfaction.sniff(loop, noisy)[-1], noisy)
        olfaction.learn(loop, 0, odour)
        np.testing.assert_array_equal(olfaction.sniff(loop, noisy)[-1], odour)
        with pytest.raises(axonc.InputError, match="whole levels"):
            olfaction.sniff(loop, odour / 15)


def test_the_window_of_stdp_is_two_exponentials(example):
    window = example("window")
    text = window.MODEL.replace("RULE", "stdp(a_plus = 2 pA, a_minus = 1 pA)")
    intervals, change = window.window(axonc.loads(text, params={"copies": 1, "delay": "3 ms"}), 10)
    assert intervals.tolist() == list(range(-40, 41))
    np.testing.assert_allclose(change, np.where(intervals < 0, -1, 2) * np.exp(-abs(intervals) / 20), atol=1e-4)


def test_each_compartment_learns_by_its_own_rule(examples):
    recording = axonc.run(axonc.load(examples / "learning" / "two_compartments.nn"))
    assert recording["near.weight"].std() > 5e-12
    assert 2.6e-3 < recording["far.weight"].mean() < recording["far.weight"].max() <= 4.8e-3


def test_the_manuals_models_learn(examples, monkeypatch):
    monkeypatch.chdir(examples.parent)
    page = (examples.parent / "docs" / "guides" / "learning.md").read_text(encoding="utf-8")
    for text in re.findall(r"^```nn\n(.*?)^```", page, re.DOTALL | re.MULTILINE):
        with axonc.Loop(axonc.loads(text), engine="reference") as loop:
            loop.run(200)
            (name,) = loop.network.plastic
            if "weight" in loop.network.plastic[name].plasticity.rule.assigned:
                assert loop.read(f"{name}.weight").std() > 0
                continue
            depressed = loop.read("cells.i_exc")
        # Short-term depression leaves the weights alone, and delivers less than they would.
        static = axonc.loads(text.replace(", rule = depressing()", ""))
        with axonc.Loop(static, engine="reference") as loop:
            loop.run(200)
            assert 0 < depressed < loop.read("cells.i_exc")
    names = {}
    page = (examples.parent / "docs" / "guides" / "closed-loops.md").read_text(encoding="utf-8")
    exec(re.search(r"^```python\n(.*?)^```", page, re.DOTALL | re.MULTILINE)[1], names)
    assert not names["static"].plastic
