"""The terminal's output leads with the verdict, and stays short however large the model is."""

import sys

import pytest

from axonc.cli import text
from axonc.report.description.blocks import Description
from axonc.report.description.figures import figures
from axonc.report.description.folding import folded
from axonc.report.description.numbers import percent, quantity
from support.cli import axonc as command

pytestmark = pytest.mark.usefixtures("unoptimised_c")

MANY_PROJECTIONS = """duration = 20 ms
population drive[60] = poisson(100 Hz)
population cells[60] = lif()
connect drive -> cells : one_to_one(), weight = 3000 pA
for k in range(60) { connect drive[k:k + 1] -> cells[59 - k:60 - k] : all(), weight = (k + 1) * 0.001 pA }
"""


def test_many_small_projections_are_folded(tmp_path):
    (tmp_path / "many.nn").write_text(MANY_PROJECTIONS)
    result = command("validate", tmp_path / "many.nn", "-t", "loihi", "-o", tmp_path / "built")
    lines = result.out.splitlines()
    assert lines[0] == "Passed on loihi: the build is exact, faithful and feasible." and len(lines) < 25
    assert result.err.count("-->") == 3 and "warning: 57 more like this: every weight of" in result.err
    _, changes = " ".join(result.out.split()).split("Changes to the model")
    assert changes.index("100% become 0 (and 59 more like it)") < changes.index("the threshold is rounded")
    assert command("inspect", tmp_path / "built", "--rows", 0).out.count("100% become 0") == 60

    failed = command("validate", tmp_path / "built", "--steps", 1)
    assert failed.status == 1 and failed.out.startswith("FAILED on loihi: the build is not faithful.\n")


def test_sentences_that_say_different_things_stay_apart():
    items = folded(
        [
            "a: the time constant of 'v' moves from 20 ms to 19.9 ms",
            "a->b:all: weights are rounded, by 1e-05%",
            "b: the time constant of 'i' moves from 500 µs to 1 ms",
            "b: the threshold is rounded, by 2%",
        ]
    )
    assert [len(item.alike) for item in items] == [1, 0, 0]


@pytest.mark.parametrize(
    ("share", "shown"),
    [(0, "0.0%"), (1e-5, "<0.1%"), (0.997, "99.7%"), (0.9999, ">99.9%"), (1, "100.0%"), (1.0001, ">100%")],
)
def test_rounding_never_makes_a_share_all_or_nothing(share, shown):
    assert percent(share) == shown


def test_figures_have_names_and_units():
    [block] = figures({"neurons_joules": 3e-6, "seconds_per_step": {"dma": 0.002}, "bus_load": 0.5, "unused": 0})
    assert block.rows == [
        ("energy of neurons", "3 µJ"),
        ("time a step, waiting for DMA", "2 ms"),
        ("mean load of the busiest bus", "50.0%"),
    ]
    assert quantity(999.9e-6, "s") == "1 ms"


def test_only_a_terminal_gets_colour(monkeypatch):
    failed = Description("FAILED", tone="bad")
    monkeypatch.delenv("NO_COLOR", raising=False)
    assert list(text.lines(failed)) == ["FAILED"]
    monkeypatch.setattr(sys.stdout, "isatty", lambda: True)
    assert "\x1b[31m" in next(text.lines(failed))
    monkeypatch.setenv("NO_COLOR", "1")
    assert list(text.lines(failed)) == ["FAILED"]
