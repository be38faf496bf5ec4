"""Input as it comes gives the same run as the array that it stands for."""

import tracemalloc
from pathlib import Path

import h5py
import nir
import numpy as np
import pytest

import axonc
from axonc.compiler.ir.convolution import shared_kernel
from axonc.compiler.lowered import Interface
from axonc.runtime.stimulus import plan_stimulus
from support.cli import axonc as command

EVENT = [("x", np.int16), ("y", np.int16), ("t", np.int64), ("p", bool)]

pytestmark = pytest.mark.usefixtures("unoptimised_c")


def echo(shape="4", more=""):
    """A model whose `v` is what it is fed."""
    return f"""
        dt = 1 ms
        population feed[{shape}] = input(values = true)
        population out[{shape}] = discrete(du = 0, dv = 0, theta = 1e9{more})
        connect feed -> out : one_to_one(), weight = 1, delay = 0 steps
        record out.v, out.spikes
    """


def fed(given, shape="4", **options):
    return axonc.run(axonc.loads(echo(shape)), inputs={"feed": given}, engine="reference", **options)


def test_events_are_counted_by_polarity_row_and_column():
    events = np.array([(2, 0, 0, True), (2, 0, 999, True), (0, 1, 1000, False), (1, 1, 4500, True)], EVENT)
    expected = np.zeros((1, 5, 2, 2, 3))
    expected[0, 0, 1, 0, 2] = 2
    expected[0, 1, 0, 1, 0] = expected[0, 4, 1, 1, 1] = 1
    np.testing.assert_array_equal(fed(events, "2, 2, 3")["out.v"], expected.reshape(1, 5, 12))

    coarse = fed(axonc.samples([events], bin="2 ms", sensor=(3, 2, 2)), "12")["out.v"]
    np.testing.assert_array_equal(coarse[0], np.add.reduceat(expected[0], [0, 2, 4]).reshape(3, 12))


@pytest.mark.parametrize(
    ("event", "shape", "words"),
    [
        ((3, 0, 0, True), "2, 2, 3", "x = 3"),
        ((0, 0, -5, True), "2, 2, 3", "t = -5"),
        ((0, 0, 0, True), "12", "sensor="),
    ],
)
def test_a_bad_event_is_named(event, shape, words):
    with pytest.raises(axonc.InputError, match=words):
        fed(np.array([event], EVENT), shape)


def test_a_trained_network_is_not_fed_events_by_a_guess(examples):
    network = axonc.load(examples / "digits.nir")
    with pytest.raises(axonc.InputError, match="--bin"):
        axonc.run(network, inputs={"input": np.array([(0, 0, 0, True)], EVENT)})


def test_samples_of_unequal_length_are_scored_over_their_own_steps():
    network = axonc.loads(echo(more=", bias = [0, 0, 0, 0.5]"))
    short, long = np.eye(4)[[1]], np.eye(4)[[2] * 8 + [0]]
    recording = axonc.run(network, inputs={"feed": [(short, 1), (long, 2)]}, engine="reference")
    assert recording.steps == 9 and recording.lengths.tolist() == [1, 9]
    assert axonc.accuracy(network, recording, readout="mean").predictions == (1, 2)
    assert axonc.accuracy(network, recording, readout="last").predictions == (1, 0)


def test_each_readout_has_its_own_winner():
    network = axonc.loads(echo("5").replace("1e9", "10, reset = none"))
    steps = np.array([[0, 11, 0, 0, 9], [11, 0, 0, 0, 9], [11, 0, 30, 0, 9], [0, 0, 0, 9.5, 9]])
    recording = axonc.run(network, inputs={"feed": steps}, engine="reference")
    for winner, readout in enumerate(["count", "first", "highest", "last", "mean"]):
        assert axonc.accuracy(network, recording, [winner], readout).share == 1, readout
    with pytest.raises(axonc.InputError, match="did you mean 'highest'"):
        axonc.accuracy(network, recording, [0], "highst")


@pytest.mark.parametrize("time_first", [False, True])
def test_a_loader_gives_its_batches_and_their_labels(time_first):
    data = np.random.default_rng(0).integers(0, 3, (5, 6, 4))
    batches = ([data[at : at + 3].swapaxes(0, int(time_first)), np.arange(5)[at : at + 3] % 4] for at in (0, 3))
    recording = fed(batches)
    np.testing.assert_array_equal(recording["out.v"], data)
    assert recording.labels.tolist() == [0, 1, 2, 3, 0]
    with pytest.raises(axonc.InputError, match="read only once"):
        fed(batches)


def time_first_batches(data, size):
    return ((data[at : at + size].swapaxes(0, 1), np.zeros(len(data))[at : at + size]) for at in range(0, 10, size))


def test_a_last_batch_with_as_many_trials_as_steps_keeps_time_first():
    data = np.random.default_rng(0).integers(0, 3, (10, 4, 4))
    np.testing.assert_array_equal(fed(time_first_batches(data, 6))["out.v"], data)


def test_a_first_batch_with_as_many_trials_as_steps_needs_to_be_told():
    data = np.random.default_rng(0).integers(0, 3, (10, 5, 4))
    with pytest.raises(axonc.InputError, match="nothing shows which axis is time"):
        fed(time_first_batches(data, 5))
    np.testing.assert_array_equal(fed(axonc.samples(time_first_batches(data, 5), time_first=True))["out.v"], data)


def test_events_that_all_fall_into_one_step_are_warned_of():
    events = np.array([(0, 0, 0, True), (1, 0, 250_000, True)], EVENT)
    with pytest.warns(axonc.AxoncWarning, match="fall into the first step, of 1000 s"):
        fed(axonc.samples([events], bin=1000), "2, 2, 3")


def test_a_stream_is_read_in_flat_memory():
    interface = Interface.of(axonc.loads(echo("5000")))
    generator = np.random.default_rng(0)
    stream = (generator.random((20, 5000)) < 0.3 for _ in range(150))  # 72 MB of entries
    tracemalloc.start()
    stimulus = plan_stimulus(interface, inputs={"feed": stream})
    assert stimulus.window(149, 0, 20)["feed"].mean() == pytest.approx(0.3, abs=0.01)
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert peak < 25e6


def test_images_are_held(tmp_path):
    images = np.random.default_rng(0).random((3, 1, 2, 2))
    expected = np.repeat(images.reshape(3, 1, 4), 5, axis=1)
    np.testing.assert_array_equal(fed(axonc.samples(images, hold=5))["out.v"], expected)

    np.save(tmp_path / "images.npy", images)
    (tmp_path / "echo.nn").write_text(echo())
    arguments = ("--input", f"feed={tmp_path}/images.npy", "--hold", 5, "-o", tmp_path / "out.npz")
    assert command("run", tmp_path / "echo.nn", *arguments, "--engine", "reference").status == 0
    np.testing.assert_array_equal(np.load(tmp_path / "out.npz")["out.v"], expected)


def test_a_file_of_heidelbergs_layout_brings_its_labels(tmp_path):
    with h5py.File(tmp_path / "shd.h5", "w") as file:
        times = file.create_dataset("spikes/times", (2,), h5py.vlen_dtype(np.float16))
        units = file.create_dataset("spikes/units", (2,), h5py.vlen_dtype(np.uint16))
        times[0], units[0] = [0.001, 0.0125, 0.0126], [1, 3, 3]
        times[1], units[1] = [0.03], [2]
        file["labels"] = np.array([3, 0], np.uint16)
    (tmp_path / "echo.nn").write_text(echo())
    arguments = ("--input", f"feed={tmp_path}/shd.h5", "--bin", "4ms", "--readout", "highest", "--engine", "reference")
    result = command("run", tmp_path / "echo.nn", *arguments, "--json").json
    assert (result["steps"], result["predictions"], result["correct"]) == (8, [3, 2], 1)


def test_nir_data_on_a_grid_and_as_events(tmp_path):
    data = np.random.default_rng(0).random((2, 7, 4)) < 0.5
    data[:, -1, 0] = True
    gridded = nir.TimeGriddedData(data, 1e-3)
    for observable in (gridded, gridded.to_event(30)):
        nir.write_data(tmp_path / "data.nir", nir.NIRGraphData({"feed": nir.NIRNodeData({"spikes": observable})}))
        np.testing.assert_array_equal(fed(axonc.samples(tmp_path / "data.nir"))["out.v"], data)

    stored = Path(__file__).parents[2] / "data" / "frameworks"
    assert fed(axonc.samples(stored / "spikes_nirdata.nir"), "1").steps == 10
    with pytest.raises(axonc.InputError, match="no spike data"):
        fed(axonc.samples(stored / "sinabs_iaf.nir"))


@pytest.mark.parametrize(
    "target",
    ["loihi", *(pytest.param(name, marks=pytest.mark.slow) for name in ("loihi2", "spinnaker", "spinnaker2", "upmem"))],
)
def test_normalised_images_go_to_every_digital_target(target):
    network = axonc.loads("""
        dt = 1 ms
        population feed[3, 6, 6] = input(values = true)
        population out[2, 6, 6] = discrete(du = 0, theta = 3)
        connect feed -> out : conv(ones(2, 3, 3, 3), padding = 1), weight = normal(0.02, 0.15), delay = 0 steps
        record out.spikes
    """)
    pixels = np.random.default_rng(0).integers(0, 256, (12, 3, 6, 6)).astype(np.float32)
    mean, deviation = np.float32([[0.485, 0.456, 0.406], [0.229, 0.224, 0.225]])[..., None, None]
    images = (pixels / 255 - mean) / deviation
    build = axonc.compile(network, target, inputs={"feed": axonc.samples(iter(images[:8]), hold=12)})
    validation = axonc.validate(build, 15, inputs={"feed": axonc.samples(images[8:], hold=12)})
    assert validation.exact and validation.faithful and len(validation.written["out.spikes"]) > 100
    if target == "loihi":
        assert any(shared_kernel(projection) is not None for projection in build.lowered.network.projections)
        with pytest.raises(axonc.InputError, match="plus a whole multiple"):
            axonc.run(build, inputs={"feed": axonc.samples(images + 0.004, hold=2)})
