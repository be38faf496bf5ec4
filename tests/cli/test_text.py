"""The terminal's output leads with the verdict, and stays short however large the model is."""

import sys

import pytest

from axonc import Build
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


def test_a_core_is_found_by_its_name_and_every_core_can_be_shown(tmp_path):
    """No binary has both this neuron and this rule, so its slice takes two cores."""
    (tmp_path / "net.nn").write_text(
        "population x[20] = poisson(50 Hz); population c[20] = lif_alpha()\n"
        "connect x -> c : all(), weight = 100 pA, rule = multiplicative_stdp()"
    )
    built = tmp_path / "built"
    assert command("compile", tmp_path / "net.nn", "-t", "spinnaker", "-o", built, "--json").json["cores"] == 3
    names = Build(built).emulator().floorplan().names
    shown = [command("inspect", built, "--core", number).out for number in range(3)]
    assert len(set(names)) == 3 and shown[2] in shown[:2]
    for name, tables in zip(names, shown, strict=True):
        assert command("inspect", built, "--core", name.removeprefix("core ").replace(" ", "")).out == tables
    assert "fits 3 cores" in command("inspect", built, "--core", "core").err
    assert f"a name such as '{names[0]}'" in command("inspect", built, "--core", "9,9,9").err


@pytest.mark.slow
def test_the_objective_is_named(examples):
    checked = command("check", examples / "balanced.nn", "-t", "loihi", "-O", "objective=time")
    assert "mapped for the shortest step." in checked.out
