"""A membrane that passes an end of its range is counted, and stops the run unless the build lists that."""

import numpy as np
import pytest

import axonc

INHIBITED = """
    duration = 100 ms
    population kick[1] = spike_list(index = [0], time = [10] * ms)
    population cells[2] = lif()
    connect kick -> cells[1] : all(), weight = -{weight} nA
    record cells.v
"""
READOUT = """
    duration = 50 steps
    population feed[8] = input()
    population out[1] = leaky_sum(keep = 0.9)
    connect feed -> out : all()
    record out.v
"""


def test_deep_inhibition_is_listed_and_counted_in_each_step():
    build = axonc.compile(axonc.loads(INHIBITED.format(weight=2)), "brainscales")
    (listed,) = (change for change in build.changes if "saturates below" in change)
    floor = float(listed.split()[-2])
    ideal = axonc.run(build)
    assert ideal.cost.figures["overflows"] == (ideal["cells.v"] < floor).sum() > 10
    analog = axonc.run(build.on_virtual_chip(0))
    assert analog["cells.v"].min() == pytest.approx(floor, rel=0.01)
    assert analog.cost.figures["overflows"] == (analog["cells.v"] == analog["cells.v"].min()).sum() > 1


def test_mild_inhibition_counts_nothing():
    build = axonc.compile(axonc.loads(INHIBITED.format(weight=0.1)), "brainscales")
    assert axonc.run(build.on_virtual_chip(0)).cost.figures["overflows"] == 0


@pytest.mark.parametrize("chip", [None, 0])
def test_a_readout_that_leaves_its_range_stops_the_run_and_the_remedy_works(chip):
    def run(**sample):
        build = axonc.compile(axonc.loads(READOUT), "brainscales", **sample)
        return axonc.run(build if chip is None else build.on_virtual_chip(chip), inputs=dense)

    dense = {"feed": np.ones((50, 8), int)}
    with pytest.raises(axonc.OverflowFault, match=r"(?s)'out.v' overflows in step.*this run's --input"):
        run()
    recording = run(inputs=dense)
    assert recording.cost.figures["overflows"] == 0
    assert recording["out.v"].max() == pytest.approx(80, rel=0.2)
