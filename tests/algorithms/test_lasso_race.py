"""FISTA against scikit-learn, and what the race says of both sides. No time is compared."""

import importlib
import itertools
import sys

import numpy as np
import pytest

import axonc
from axonc import algorithms
from axonc.algorithms.fista import Fista
from support import workloads


@pytest.fixture
def problem():
    rng = np.random.default_rng(8)
    return rng.normal(size=(3, 2, 4, 3)), rng.normal(size=(2, 9, 8))


@pytest.mark.parametrize("positive", [True, False])
def test_fista_finds_the_optimum_and_bounds_it(problem, positive):
    filters, image = problem
    fista = Fista(filters, image, 2.0, 2, positive, np.float64)
    early, late = itertools.islice(fista.codes(), 2, 400, 397)
    dictionary = workloads.expanded(filters, image.shape, 2)
    assert abs(workloads.excess_energy(dictionary, image.ravel(), 2.0, late, positive)) < 1e-8
    assert fista.lower_bound(early) < fista.objective(late) < fista.objective(early)
    assert fista.lower_bound(late) == pytest.approx(fista.objective(late))


@pytest.mark.slow
def test_the_chip_stops_when_it_is_near_enough(problem):
    filters, image = problem
    race = algorithms.race_lasso(filters, image, 2.0, stride=2, positive=False)
    dictionary = workloads.expanded(filters, image.shape, 2)
    excess = workloads.excess_energy(dictionary, image.ravel(), 2.0, race.chip.answer, positive=False)
    assert race.chip_arrived and 0.002 < excess <= 0.0101
    assert race.chip.steps == race.chip.recording.steps
    assert race.chip.modelled_joules == race.chip.recording.cost.joules
    assert race.fista_iterations > 1 and race.fista_seconds > 0


@pytest.mark.parametrize(("options", "message"), [({"target": None}, "only a chip"), ({"within": 0}, "'within'")])
def test_mistakes(problem, options, message):
    with pytest.raises(axonc.InputError, match=message):
        algorithms.race_lasso(*problem, 1.0, **options)


@pytest.mark.slow
def test_the_example_draws_and_finds_a_crossing(examples, monkeypatch, tmp_path, capsys):
    monkeypatch.syspath_prepend(examples / "algorithms")
    monkeypatch.delitem(sys.modules, "common", raising=False)
    script = importlib.import_module("lasso_scaling")
    del sys.modules["common"]
    atoms = np.array([10, 100, 1000])
    assert script.crossing(atoms, np.full(3, 200), atoms) == pytest.approx(200)
    assert script.crossing(atoms, 2 * atoms, atoms) is None

    monkeypatch.setattr(script, "SIDES", (8, 12))
    monkeypatch.setattr(sys, "argv", ["lasso_scaling", "--plot", str(tmp_path / "out.png")])
    monkeypatch.setitem(sys.modules, "__main__", script)
    script.common.run(script.example, target="loihi")
    assert "at 2 of 2 sizes" in capsys.readouterr().out and (tmp_path / "out.png").stat().st_size > 10_000
