"""Convolutions whose rows of synapses are shared by all places."""

import numpy as np
import pytest

import axonc
from axonc.targets.upmem.emit import kernels as emitted
from axonc.targets.upmem.map import kernels

pytestmark = pytest.mark.filterwarnings("ignore::axonc.AxoncWarning")

MODEL = """
    duration = 40 steps
    population image[4, 9, 8] = poisson(300 Hz)
    population cells[6, 4, 8] = leaky_sum(output = value, keep = 0.5)
    population top[5, 4, 8] = leaky_sum()
    connect image -> cells : conv(ones(6, 2, 3, 3), stride = [2, 1], padding = [0, 1], groups = 2),
        weight = normal(0, 1)
    connect cells -> top : conv(ones(5, 6, 3, 2), padding = "same"), weight = normal(0, 1), delay = 3 steps
    connect image -> top : fixed_in(3), weight = 0.5
    record top.v
"""


@pytest.mark.slow
@pytest.mark.parametrize(("dpus", "large_channel"), [(1, 1), (7, 1 << 13)])
def test_shared_rows_are_exact_and_have_the_synapses_of_plain_ones(dpus, large_channel, monkeypatch):
    options = {"dpus": dpus}
    plain = axonc.compile(axonc.loads(MODEL), "upmem", options=options)
    monkeypatch.setattr(kernels, "LARGE_CONVOLUTION", 0)
    monkeypatch.setattr(emitted, "_LARGE_CHANNEL", large_channel)
    shared = axonc.compile(axonc.loads(MODEL), "upmem", options=options)
    assert "convolve" in (shared.target_folder / "dpu" / "kernel.c").read_text()
    report = axonc.validate(shared)
    assert report.exact, report.mismatch
    assert np.ptp(report.emulated["top.v"]) > 1

    def synapses(build, population, neuron):
        rows = build.emulator().describe_neuron(population, neuron)[-1].rows
        return sorted(row[2:] for row in rows)

    for source in (("image", 0), ("image", 170), ("cells", 77)):
        assert synapses(shared, *source) == synapses(plain, *source) != []
