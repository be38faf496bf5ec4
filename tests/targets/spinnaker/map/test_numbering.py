import numpy as np
import pytest

import axonc
from axonc import nn
from axonc.compiler.diagnostics import BuildFault
from axonc.targets.spinnaker.emulate.image import Image
from axonc.targets.spinnaker.format.fabric_files import write_fabric

SIDE = 24
SIZE = SIDE * SIDE


def shuffled_sheet(delay=1):
    """Each neuron reaches the 3 x 3 around it, and has a random drive, a list of spikes and a current of its own."""
    rng = np.random.default_rng(0)
    y, x, dy, dx = np.meshgrid(*[np.arange(SIDE)] * 2, *[np.arange(-1, 2)] * 2)
    number = rng.permutation(SIZE)
    pre, post = number[(y * SIDE + x).ravel()], number[((y + dy) % SIDE * SIDE + (x + dx) % SIDE).ravel()]
    net = axonc.Builder(dt=1 * nn.ms, duration=40 * nn.ms, seed=1)
    cells = net.population("cells", SIZE, nn.lif(i_offset=rng.uniform(0, 900, SIZE) * nn.pA))
    noise = net.population("noise", SIZE, nn.poisson(rng.uniform(0, 100, SIZE) * nn.Hz))
    cues = net.population("cues", SIZE, nn.spike_list(index=np.arange(SIZE), time=rng.integers(1, 30, SIZE) * nn.ms))
    net.connect(cells, cells, nn.pairs(pre, post), weight=rng.uniform(-90, 90, len(pre)) * nn.pA, delay=delay * nn.ms)
    net.connect(noise, cells, nn.one_to_one(), weight=200 * nn.pA)
    net.connect(cues, cells, nn.one_to_one(), weight=rng.uniform(0, 400, SIZE) * nn.pA)
    net.record(cells.spikes)
    net.record(cells[5:200:7].v)
    return net.build()


@pytest.fixture(scope="module")
def build():
    return axonc.compile(shuffled_sheet(), "spinnaker", options={"neurons_per_core": 64})


def test_a_renumbered_build_is_exact_in_the_models_numbering_and_sends_few_packets(build):
    assert len(Image(build.path / "target").orders) == 3
    report = axonc.validate(build)
    assert report.exact, report.mismatch
    cost = axonc.run(build).cost
    assert cost.figures["messages"] < 2.5 * cost.figures["packets"]  # 9 in the given order


def test_inspection_speaks_of_the_models_neurons(build):
    listings = {own.title: own.rows for own in build.emulator().describe_neuron("cues", 123)}
    assert [row[1:3] for row in listings["Its synapses"]] == [("cues[123]", "cells[123]")]
    assert len(listings["Cores that they reach"]) == 1


def test_a_part_that_misses_a_core_is_found():
    build = axonc.compile(shuffled_sheet(), "spinnaker", options={"neurons_per_core": 64})
    image = Image(build.path / "target")
    core = int(image.cores_of(image.number["cells"])[0])
    table = image.tables[int(image.x[core]), int(image.y[core])]
    entry = np.flatnonzero((image.key[core] & table.mask) == table.key)[0]
    table.route[entry, 6 + image.p[core]] = False
    write_fabric(image.machine, image.tables, build.path / "target")
    with pytest.raises(BuildFault, match="do not reach"):
        axonc.run(build)


@pytest.mark.slow
@pytest.mark.parametrize(("target", "delay"), [("spinnaker2", 1), ("spinnaker", 200)])
def test_renumbering_with_kernels_and_delay_extensions(target, delay):
    build = axonc.compile(shuffled_sheet(delay), target, options={"neurons_per_core": 64})
    assert Image(build.path / "target").orders
    report = axonc.validate(build, steps=250)
    assert report.exact, report.mismatch


@pytest.mark.slow
def test_the_vendors_binaries_run_a_renumbered_build(build):
    pytest.importorskip("spynnaker")
    pytest.importorskip("unicorn")
    report = axonc.validate(build, firmware=True)
    assert report.exact and report.firmware.exact
