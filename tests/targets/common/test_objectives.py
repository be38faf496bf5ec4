import numpy as np
import pytest

import axonc
from axonc.compiler.diagnostics import DoesNotFit
from support import cli

BUSY = """
    dt = 1 ms
    duration = 60 ms
    population cells[600] = lif(i_offset = uniform(300 pA, 1200 pA))
    connect cells -> cells : fixed_in(20), weight = -5 pA
    record cells.spikes
"""
SLOW = [pytest.param(name, marks=pytest.mark.slow) for name in ("loihi2", "spinnaker", "spinnaker2", "upmem")]


@pytest.mark.parametrize("target", ["loihi", *SLOW])
def test_each_objective_is_best_at_its_own_measure_and_changes_no_spike(target):
    network = axonc.loads(BUSY)
    builds = {name: axonc.compile(network, target, options={"objective": name}) for name in ("cores", "time", "energy")}
    runs = {name: axonc.run(build) for name, build in builds.items()}
    for name, build in builds.items():
        assert build.summary["objective"] == name
        assert build.chips <= builds["cores"].chips
        assert np.array_equal(runs[name]["cells.spikes"], runs["cores"]["cells.spikes"])
        assert runs["time"].cost.step_seconds <= runs[name].cost.step_seconds
        assert runs["energy"].cost.joules <= runs[name].cost.joules
        assert not runs[name].cost.overloads
    # Every SpiNNaker core still gets every packet of this network, and UPMEM's transfers take most of its step.
    gain = {"loihi": 2, "loihi2": 2, "spinnaker": 1.1, "spinnaker2": 1.1, "upmem": 1}[target]
    assert gain * runs["time"].cost.step_seconds <= runs["cores"].cost.step_seconds


def test_too_few_chips_are_refused():
    with pytest.raises(DoesNotFit, match="needs 2 chips"):
        axonc.check(axonc.loads(BUSY), "loihi", options={"chips": 1, "neurons_per_core": 4})


@pytest.mark.slow
def test_a_comparison_gives_the_objective_to_the_targets_that_have_one(tmp_path):
    model = tmp_path / "net.nn"
    model.write_text(BUSY.replace("600", "40"))
    result = cli.axonc(
        "validate", str(model), "--target", "all", "-O", "objective=time", "-o", str(tmp_path / "builds")
    )
    assert "time" in result.out
    assert axonc.Build(tmp_path / "builds" / "loihi").summary["objective"] == "time"
