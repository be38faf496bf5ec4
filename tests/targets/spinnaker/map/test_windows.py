"""Convolutions that are mapped from their geometry, without a list of their synapses."""

import numpy as np
import pytest

import axonc
from axonc.compiler.ir.convolution import Convolution, convolution
from axonc.frontends.builder.values.units import ms, pA
from axonc.frontends.vocabulary import coin, conv, lif, one_to_one
from axonc.targets.spinnaker.format.layouts import image_name
from axonc.targets.spinnaker.map import demand
from axonc.targets.spinnaker.map.windows import Windows

GEOMETRIES = [
    convolution((4, 30, 30), (6, 2, 3, 3), padding=1, groups=2),
    convolution((3, 25, 21), (5, 3, 3, 2), stride=2, dilation=2),
    convolution((6, 4, 4), (40, 6, 1, 1)),
    convolution((2, 700), (2, 1, 3), padding=60, groups=2),
]


@pytest.mark.parametrize("geometry", GEOMETRIES)
@pytest.mark.parametrize("width", [7, 100, 256])
def test_runs_cover_every_source_and_count_every_synapse(geometry, width):
    low = np.arange(0, geometry.n_post + 50, width)
    runs = Windows(geometry, 1000, 20).onto(low, low + width)
    drawn = geometry.draw(np.arange(geometry.n_post, dtype=np.int32))
    slices = (drawn.post + 20) // width
    assert np.array_equal(np.bincount(runs.slice, runs.synapses, len(low)), np.bincount(slices, minlength=len(low)))
    covered = np.zeros((len(low), geometry.n_pre), bool)
    for slice, first, stop in zip(runs.slice, runs.low - 1000, runs.high - 1000, strict=True):
        covered[slice, first:stop] = True
    assert covered[slices, drawn.pre].all()
    rows = np.unique(slices * geometry.n_pre + drawn.pre) // geometry.n_pre
    assert (np.bincount(runs.slice, runs.sources, len(low)) >= np.bincount(rows, minlength=len(low))).all()


@pytest.mark.parametrize("target", ["spinnaker", "spinnaker2"])
def test_such_a_build_is_exact(target, monkeypatch):
    monkeypatch.setattr(demand, "_MOST_LISTED", 0)
    net = axonc.Builder()
    image, cells = net.population("image", (2, 24, 24), coin(0.05)), net.population("cells", (3, 24, 24), lif())
    kernel = np.random.default_rng(0).normal(100, 200, (3, 2, 3, 3))
    net.connect(image, cells, conv(kernel * pA, padding=1))
    report = axonc.validate(axonc.compile(net.build(), target), 300)
    assert report.exact and len(report.emulated["cells.spikes"]) > 100


def _two_layers(delay):
    net = axonc.Builder()
    rng = np.random.default_rng(1)
    image = net.population("image", (4, 21, 18), coin(0.05))
    cells = net.population("cells", (6, 10, 8), lif())
    top = net.population("top", (5, 10, 8), lif())
    net.connect(image, cells, conv(rng.normal(200, 400, (6, 2, 3, 3)) * pA, stride=2, groups=2), delay=delay * ms)
    net.connect(cells, top, conv(rng.normal(200, 400, (5, 6, 3, 3)) * pA, padding=1))
    net.connect(top, top, one_to_one(), weight=-50 * pA)
    return net.build()


@pytest.mark.slow
def test_shared_kernels_are_exact_through_a_delay_extension_and_cost_what_rows_do(monkeypatch):
    options = {"neurons_per_core": 70}
    in_rows = axonc.run(axonc.compile(_two_layers(40), "spinnaker2", options=options), 200)
    monkeypatch.setattr(demand, "_MOST_LISTED", 0)
    build = axonc.compile(_two_layers(40), "spinnaker2", options=options)
    report = axonc.validate(build, 200)
    assert report.exact and len(report.emulated["top.spikes"]) > 100
    assert build.emulator().image.is_extension.any()
    decoded = build.emulator().network.projections
    assert sum(isinstance(projection.connector, Convolution) for projection in decoded) == 2
    assert report.cost.figures["synaptic_events"] == in_rows.cost.figures["synaptic_events"]
    rows = {listing.title: len(listing.rows) for listing in build.emulator().describe_neuron("cells", 9)}
    assert rows["Its synapses"] == 45  # 3 x 3 places in each of 5 channels


@pytest.mark.parametrize(
    ("byte", "fault"),
    [(7, "does not get them"), (8, "for other neurons"), (-8, "differs from that of the core before")],
)
def test_a_damaged_kernel_or_sender_is_rejected(byte, fault, monkeypatch):
    monkeypatch.setattr(demand, "_MOST_LISTED", 0)
    build = axonc.compile(_two_layers(1), "spinnaker2", options={"neurons_per_core": 30})
    image = build.emulator().image
    file = build.target_folder / "cores" / image_name(image.place(image.cores_of(image.number["top"])[1]), "kernels")
    content = bytearray(file.read_bytes())
    content[byte] ^= 1
    file.write_bytes(content)
    assert fault in axonc.validate(build, 5).mismatch
