"""Each published model shows its paper's result, and the manual says truly which chips take it."""

import importlib
import re
import sys
from dataclasses import replace
from pathlib import Path

import pytest
from matplotlib.figure import Figure

import axonc
from axonc.api.remedies import without_remedies
from axonc.targets import TARGETS

ROOT = Path(__file__).parents[2]
FOLDER = ROOT / "examples" / "published"
MODELS = sorted(script.stem for script in FOLDER.glob("*.py") if script.stem != "common")
QUICK = ("clopath", "diesmann")
CALIBRATION_STEPS = 200


def chip_table():
    """The targets, and each model's row."""
    page = (ROOT / "docs" / "guides" / "published.md").read_text(encoding="utf-8")
    section = page.split("## Which chips take them")[1].split("\n## ")[0]
    heading, _, *rows = (
        [cell.strip(" `") for cell in line.split("|")[1:-1]] for line in re.findall(r"(?m)^\|.*", section)
    )
    return heading[2:], {row[0]: row[1:] for row in rows}


@pytest.fixture
def example(monkeypatch):
    """Imports a script with its own `common`, since other folders of examples have one too."""
    monkeypatch.syspath_prepend(FOLDER)
    monkeypatch.setitem(sys.modules, "common", None)
    del sys.modules["common"]
    return importlib.import_module


@pytest.mark.parametrize(
    "name", [name if name in QUICK else pytest.param(name, marks=pytest.mark.slow) for name in MODELS]
)
def test_it_shows_the_papers_result(example, name):
    script = example(name)
    network = axonc.load(FOLDER / f"{name}.nn")
    recording = axonc.run(network)
    measures = script.measure(network, recording)
    assert {
        label: measures[label] for label, (low, high) in script.GOALS.items() if not low <= measures[label] <= high
    } == {}
    figure = Figure()
    script.draw(figure, network, recording)
    assert all(axes.has_data() for axes in figure.axes)
    assert (FOLDER / f"{name}.png").exists()


def test_the_table_of_chips_has_every_model_and_target():
    targets, rows = chip_table()
    assert sorted(targets) == sorted(TARGETS)
    assert sorted(rows) == MODELS


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore::axonc.AxoncWarning")
@pytest.mark.parametrize("name", MODELS)
def test_the_table_of_chips_is_true(name):
    targets, rows = chip_table()
    size, *claims = rows[name]
    network = axonc.load(FOLDER / f"{name}.nn", params=dict(re.findall(r"(\w+)=(\d+)", size)))
    network = replace(network, steps=CALIBRATION_STEPS)

    def takes(target):
        try:
            with without_remedies():
                axonc.check(network, target)
        except axonc.DoesNotFit:
            return False
        return True

    assert {target: takes(target) for target in targets} == {
        target: claim == "yes" for target, claim in zip(targets, claims, strict=True)
    }
