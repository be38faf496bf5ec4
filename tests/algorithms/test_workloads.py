"""Every workload meets its threshold, on instances that no parameter was tuned on."""

import runpy
import sys
from functools import partialmethod
from pathlib import Path

import pytest

import axonc
from axonc.algorithms import Problem
from axonc.targets import TARGETS
from support.workloads import WORKLOADS

EXAMPLES = Path(__file__).parents[2] / "examples" / "algorithms"
LONG = ("MAXCUT Trevisan, 128 nodes",)
REFUSED = {("Paths, lengths to 100", "brainscales"): "delay", ("Random walks", "brainscales"): "does not decay"}


@pytest.mark.parametrize("name", [pytest.param(name, marks=[pytest.mark.slow] * (name in LONG)) for name in WORKLOADS])
def test_in_floating_point(name):
    for seed in (101,) if name in LONG else (101, 102):
        verdict = WORKLOADS[name](None, seed)
        assert verdict.met, verdict.figure


@pytest.mark.slow
@pytest.mark.parametrize("target", TARGETS)
@pytest.mark.parametrize("name", [name for name in WORKLOADS if "128 nodes" not in name and "6 x 6" not in name])
def test_on_each_chip(name, target):
    if reason := REFUSED.get((name, target)):
        with pytest.raises(axonc.DoesNotFit, match=reason):
            WORKLOADS[name](target, 103)
        return
    figure, met, solution = WORKLOADS[name](target, 103)
    assert met, figure
    assert solution.modelled_seconds > 0 and solution.modelled_joules > 0


@pytest.mark.slow
@pytest.mark.parametrize("name", [name for name in WORKLOADS if "LASSO" in name or "16 nodes" in name or name in LONG])
def test_on_an_analog_chip_with_mismatch(name, monkeypatch):
    monkeypatch.setattr(Problem, "solve", partialmethod(Problem.solve, virtual_chip=2))
    figure, met, solution = WORKLOADS[name]("brainscales", 105)
    assert met, figure
    assert solution.build.chip_seed == 2


@pytest.mark.parametrize("name", ["LASSO, 128 atoms", "Paths, lengths to 100", "Boltzmann, 5 units", "Random walks"])
def test_the_variants_for_loihi(name):
    figure, met, solution = WORKLOADS[name]("loihi", 104)
    assert met, figure
    assert axonc.validate(solution.build, steps=300).exact


@pytest.mark.slow
@pytest.mark.parametrize("script", sorted({path.stem for path in EXAMPLES.glob("*.py")} - {"common", "lasso_scaling"}))
def test_each_example_draws(script, tmp_path, monkeypatch):
    monkeypatch.syspath_prepend(EXAMPLES)
    monkeypatch.delitem(sys.modules, "common", raising=False)
    monkeypatch.setattr(sys, "argv", [script, "--plot", str(tmp_path / "out.png")])
    runpy.run_path(str(EXAMPLES / f"{script}.py"), run_name="__main__")
    del sys.modules["common"]
    assert (tmp_path / "out.png").stat().st_size > 10_000
