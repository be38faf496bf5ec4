from importlib.util import find_spec

import numpy as np
import pytest

import axonc
from axonc import nn
from axonc.compiler.diagnostics import BuildFault
from axonc.targets.spinnaker.emulate.image import Image
from axonc.targets.spinnaker.format.fabric_files import write_fabric

SIDE = 24
SIZE = SIDE * SIDE


def neighbours(rng):
    y, x, dy, dx = np.meshgrid(*[np.arange(SIDE)] * 2, *[np.arange(-1, 2)] * 2)
    number = rng.permutation(SIZE)
    return number[(y * SIDE + x).ravel()], number[((y + dy) % SIDE * SIDE + (x + dx) % SIDE).ravel()]


def shuffled_sheet(delay=1):
    """Each neuron reaches the 3 x 3 around it, and has a random drive, a list of spikes and a current of its own."""
    rng = np.random.default_rng(0)
    pre, post = neighbours(rng)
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


def learning_sheet(rule="stdp(a_plus = 10 pA)", delay="1 ms", more=""):
    """A sheet that learns, with some pairs repeated, and whose neurons each get currents of their own."""
    pre, post = (np.append(ends, ends[:200]).tolist() for ends in neighbours(np.random.default_rng(0)))
    return axonc.loads(f"""
        dt = 1 ms; duration = 60 ms
        population cells[{SIZE}] = lif(v = uniform(-65 mV, -50 mV))
        {more}
        connect cells -> cells as lateral : pairs({pre}, {post}), weight = uniform(20 pA, 90 pA),
            delay = {delay}, rule = {rule}
        inject constant_current({list(range(300, 300 + SIZE))} * pA, start = 5 ms) -> cells
        inject step_current([20, 40] * ms, [300, -200] * pA) -> cells[10:400:3]
        record cells.spikes, lateral.weight
    """)


TIMED = f"""
    population noise[{SIZE}] = poisson(200 Hz, start = {[k % 50 for k in range(SIZE)]} * ms, stop = 55 ms)
    connect noise -> cells : one_to_one(), weight = 100 pA
    inject sine_current(200 pA, 30 Hz) -> cells[100:140]
"""

PRAISE = f"population praise[{SIZE}] = poisson(uniform(0 Hz, 300 Hz))"
CASES = {
    "plain": {},
    "timed": {"more": TIMED},
    "late": {"delay": "uniform(1 ms, 40 ms)"},
    "rewarded": {"rule": "rewarded_stdp(tau_reward = 5 ms), reward = praise", "delay": "3 ms", "more": PRAISE},
}


@pytest.mark.slow
@pytest.mark.parametrize(("target", "case"), [*(("spinnaker", case) for case in CASES), ("spinnaker2", "timed")])
def test_rules_currents_and_timed_sources_are_renumbered_too(target, case):
    build = axonc.compile(learning_sheet(**CASES[case]), target, options={"neurons_per_core": 64})
    image = Image(build.path / "target")
    assert len(image.orders) == len(image.settings)
    on_firmware = target == "spinnaker" and all(map(find_spec, ("spynnaker", "unicorn")))
    report = axonc.validate(build, firmware=on_firmware)
    assert report.exact, report.mismatch
    assert not on_firmware or report.firmware.exact


@pytest.mark.slow
def test_the_script_of_a_renumbered_build_gives_the_emulators_spikes(tmp_path):
    pytest.importorskip("spinnman")
    pytest.importorskip("unicorn")
    from support.spynnaker_mapping import spikes_as_mapped_by_spynnaker

    build = axonc.compile(learning_sheet(), "spinnaker", options={"neurons_per_core": 64})
    [order] = Image(build.path / "target").orders.values()
    found = sorted((step, order[place]) for step, place in spikes_as_mapped_by_spynnaker(build, 60, tmp_path)["cells"])
    expected = [(step, neuron) for _, step, neuron in axonc.run(build)["cells.spikes"].tolist()]
    assert len(expected) > SIZE and found == expected
