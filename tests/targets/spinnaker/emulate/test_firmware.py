"""Builds under sPyNNaker's own binaries. A run raises if they crash, or differ from the emulator."""

import importlib.metadata
import shutil
import subprocess
import sys

import numpy as np
import pytest

import axonc
from axonc.compiler.diagnostics import AxoncError, BuildFault, InputError
from axonc.runtime.recording.trials import Watch
from axonc.runtime.stimulus import Stimulus
from axonc.targets.spinnaker.emulate.decode import decode_network
from axonc.targets.spinnaker.emulate.firmware.machine import FirmwareMachine
from axonc.targets.spinnaker.emulate.loading import trial
from axonc.targets.spinnaker.format.binaries import POISSON, SPIKE_ARRAY, NeuronCore, PoissonCore
from axonc.targets.spinnaker.format.regions import Content, write_regions
from support import cli

pytest.importorskip("spinnman")
pytest.importorskip("unicorn")

MODEL = """
dt = 1 ms
population cue[5] = spike_list(index = [0, 4, 4, 2, 0], time = [1, 3, 3, 17, 39] * ms)
population fed[3] = input()
population cells[270] = lif(i_offset = uniform(100 pA, 400 pA))
connect cue -> cells : random(p = 0.3), weight = 900 pA, delay = 0 ms
connect fed -> cells : all(), weight = -100 pA
connect cells -> cells : random(p = 0.01), weight = 300 pA, delay = uniform(1 ms, 9 ms)
connect cue -> cells[7:] : random(p = 0.1), weight = 2 nA, delay = 34 ms
record cue.spikes, fed.spikes, cells.spikes, cells[2:19:4].v, cells[5].i_exc
"""
INPUTS = {"fed": np.random.default_rng(0).poisson(0.3, (2, 50, 3))}


def compiled(text, **options):
    return axonc.compile(axonc.loads(text), "spinnaker", options=options)


def assert_same(found, expected):
    assert sorted(found) == sorted(expected)
    for name in expected:
        np.testing.assert_array_equal(found[name], expected[name], err_msg=name)


def on_both(build, *arguments, **options):
    """For a build without Poisson cores: the firmware's recording, which must be the emulator's."""
    found = axonc.run(build, *arguments, firmware=True, **options)
    emulated = axonc.run(build, *arguments, **options)
    assert_same(found, emulated)
    assert_same(found.counts, emulated.counts)
    return found


def by_hand(build, steps):
    """The counters of each core after a run."""
    image = build.emulator().image
    run = trial.Trial(image, Watch([]), Stimulus(steps), 0)
    with FirmwareMachine(image.machine) as machine:
        run.run(machine, lambda _: None)
        return [core.counters() for core in run.cores]


@pytest.fixture(scope="module")
def clean():
    return compiled(MODEL, neurons_per_core=256)


@pytest.fixture
def build(clean, tmp_path):
    return axonc.Build(shutil.copytree(clean.path, tmp_path / "build"))


def rewrite(build, population, region, edit):
    """Edits a region of a population's first core, with a checksum that fits."""
    image = build.emulator().image
    core = image.cores_of(image.number[population])[0]
    data = image.all_regions(core)
    words = data[region].words.copy()
    edit(words)
    write_regions(image.folder / "cores", image.place(core), data | {region: Content(words, data[region].spare_words)})


def test_the_firmware_gives_the_emulators_recording(clean):
    assert clean.summary["loadable"] and clean.manifest["figures"]["delay_cores"]
    recording = on_both(clean, inputs=INPUTS)
    assert len(recording["cells.spikes"]) > 10 and np.ptp(recording["cells.i_exc"]) > 0


def test_pauses_change_nothing(clean, monkeypatch):
    monkeypatch.setattr(trial, "_MOST_RECORDED_BYTES", 600)
    on_both(clean, inputs=INPUTS)


def test_row_filters_spare_the_fetch_of_empty_rows():
    text = "population a[64] = lif(i_offset = 1 nA)\npopulation b[4] = lif()\n"
    # Each block of 16 keys has a sender, since the routers would keep any other block away.
    _, b = by_hand(compiled(text + "connect a -> b : pairs([0, 17, 33, 63], [0, 3, 1, 2]), weight = 1 pA"), 60)
    assert b["filtered_packets"] * 4 == b["packets"] * 60 > 0


def test_every_changed_byte_is_caught(build):
    rng = np.random.default_rng(1)
    folder = build.path / "target"
    paths = [*sorted((folder / "cores").iterdir()), *(folder / "routers").iterdir()]
    for path in filter(lambda path: path.stat().st_size, paths):
        content = path.read_bytes()
        changed = bytearray(content)
        changed[rng.integers(len(content))] ^= 1 << rng.integers(8)
        path.write_bytes(changed)
        with pytest.raises(BuildFault):
            axonc.run(build, 5, inputs=INPUTS, firmware=True)
        path.write_bytes(content)


@pytest.mark.parametrize(
    ("region", "word", "value", "message"),
    [
        (NeuronCore.KEYS, 5, 9, "on the firmware, .* on the emulator"),  # a weight's shift
        (NeuronCore.RING, 4, 14, r"cells\[0:\d+\]: IF_curr_exp.aplx crashed .* as it booted"),  # too long a ring
    ],
)
def test_the_binaries_themselves_read_the_regions(build, region, word, value, message):
    rewrite(build, "cells", region, lambda words: words.put(word, value))
    with pytest.raises(BuildFault, match=message):
        axonc.run(build, inputs=INPUTS, firmware=True)


def test_packets_follow_the_routers_images(build):
    image = build.emulator().image
    decode_network(image, build.emulator().ranks)  # read before the damage, so that only the machine meets it
    [path] = (image.folder / "routers").iterdir()
    path.write_bytes(b"\xff" * 16)
    run = trial.Trial(image, Watch([]), Stimulus(20), 0)
    with FirmwareMachine(image.machine) as machine:
        run.run(machine, lambda _: None)
        assert sum(machine.lost_packets(image.chips_in_use).values()) == sum(map(sum, run.counts.values())) > 0


SOURCES = """
dt = 0.5 ms
population slow[200] = poisson(rate = uniform(0 Hz, 19 Hz))
population fast[20] = poisson(rate = 30 kHz, start = arange(20) * ms, stop = 80 ms)
population varying[30] = poisson([2000, 0, 300] * Hz, times = [10, 50, 70] * ms)
population huge[1] = poisson(rate = 100 kHz)
population coins[9] = coin(0.2)
population cells[4] = lif()
connect slow -> cells : all(), weight = 30 pA
connect varying -> cells : all(), weight = 5 pA
connect coins -> cells : all(), weight = -5 pA
record slow.spikes, fast.spikes, varying.spikes, huge.spikes, coins.spikes, cells.v
"""


def test_random_sources():
    build = compiled(SOURCES)
    image = build.emulator().image
    binaries = [image.binaries[image.cores_of(number)[0]] for number in range(5)]
    assert binaries == [POISSON] * 3 + [SPIKE_ARRAY] * 2
    found = axonc.run(build, 200, trials=2, firmware=True)
    emulated = axonc.run(build, 200, trials=2)
    for name in ("huge.spikes", "coins.spikes"):  # the host draws these
        np.testing.assert_array_equal(found[name], emulated[name])
    for name in ("slow.spikes", "fast.spikes", "varying.spikes"):
        assert len(found[name]) == pytest.approx(len(emulated[name]), rel=0.2)
    first, second = (found["slow.spikes"][found["slow.spikes"][:, 0] == number, 1:] for number in (0, 1))
    assert not np.array_equal(first, second)

    rewrite(build, "varying", PoissonCore.RATES, lambda words: words.put(6, 1500))
    with pytest.raises(BuildFault, match="period 0 of the rates of 'varying' has"):
        axonc.run(build, 200, firmware=True)


@pytest.mark.parametrize(
    ("currents", "is_in_region"),
    [
        (
            ["constant_current(uniform(0 pA, 900 pA), 2 ms, 30 ms)", "step_current([0, 5, 6] * ms, [1, 500, 90] * pA)"],
            True,
        ),
        (["sine_current(300 pA, 70 Hz, offset = 250 pA)", "noise_current(200 pA, interval = 3 ms)"], False),
    ],
)
def test_currents(currents, is_in_region, monkeypatch):
    text = "dt = 1 ms\npopulation cells[9] = lif()\nrecord cells.v\n"
    build = compiled(text + "".join(f"inject {current} -> cells[{at}::2]\n" for at, current in enumerate(currents * 2)))
    assert bool(build.emulator().image.regions(0)[NeuronCore.CURRENTS].words[0]) == is_in_region
    assert np.ptp(on_both(build, 40, trials=2)["cells.v"]) > 0.005
    monkeypatch.setattr(trial, "_MOST_RECORDED_BYTES", 300)
    on_both(build, 40)


def test_weights_over_time_and_a_state_that_no_channel_records():
    build = compiled("""
        dt = 1 ms
        population a[6] = lif(i_offset = uniform(300 pA, 900 pA))
        population b[5] = izhikevich(i_offset = 9 mV/ms)
        connect a -> b as feed : random(p = 0.7), weight = 1 mV, rule = stdp(a_plus = 0.05 mV)
        record feed.weight every 20 ms
        record b.u
    """)
    recording = on_both(build, 120)
    assert np.ptp(recording["feed.weight.samples"], axis=1).all() and np.ptp(recording["b.u"]) > 0
    on_both(build, 1)


def test_what_cannot_run_on_the_firmware_says_why():
    text = "population cells[2] = lif()"
    for subject, message in (
        (compiled(text, kernel="generated"), "not loadable: the model of 'cells'"),
        (axonc.compile(axonc.loads(text), "spinnaker2"), "not loadable: no runtime"),
        (axonc.compile(axonc.loads(text), "spinnaker", map_only=True), "not loadable: .*--map-only"),
        (axonc.compile(axonc.loads(text), "loihi"), "no firmware or board loader for loihi"),
        (axonc.loads(text), "runs a build"),
    ):
        with pytest.raises(InputError, match=message):
            axonc.run(subject, 5, firmware=True)


def test_another_release_of_spynnaker_is_refused(clean, monkeypatch):
    monkeypatch.setattr(importlib.metadata, "version", lambda _: "1!7.3.0")
    with pytest.raises(AxoncError, match=r"7\.3\.0 is installed"):
        axonc.run(clean, inputs=INPUTS, firmware=True)


def test_the_command_line(build, tmp_path):
    np.save(tmp_path / "fed.npy", INPUTS["fed"])
    fed = ("--input", f"fed={tmp_path / 'fed.npy'}", "--firmware")
    assert cli.axonc("run", build.path, *fed, "-o", tmp_path / "out.npz").status == 0
    assert len(np.load(tmp_path / "out.npz")["cells.spikes"])
    result = cli.axonc("validate", build.path, *fed, "--json").json
    assert result["firmware"] == {"exact": True, "steps": 50, "mismatch": None}

    rewrite(build, "cells", NeuronCore.KEYS, lambda words: words.put(5, 9))
    assert cli.axonc("run", build.path, *fed).status == 1
    result = cli.axonc("validate", build.path, *fed)
    assert result.status == 1 and "Exact on the firmware: NO" in result.out


@pytest.mark.slow
def test_compiling_needs_none_of_the_vendors_packages():
    script = f"""
import sys
sys.modules.update(dict.fromkeys(["spynnaker", "spinnman", "spinn_machine", "spinn_front_end_common", "unicorn"]))
import axonc
assert axonc.compile(axonc.loads({MODEL!r}), "spinnaker").summary["loadable"]
"""
    subprocess.run([sys.executable, "-c", script], check=True)
