"""`--board`, with the real SpiNNMan against a stand-in on the loopback address."""

import _thread
import copy
import re
import shlex
import socket
import warnings
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack

import numpy as np
import pytest

import axonc
from axonc.compiler.diagnostics import AxoncError, AxoncWarning, BuildFault, DoesNotFit, InputError
from axonc.targets.spinnaker.emulate.loading.host import State
from axonc.targets.spinnaker.format.machine import standard_machine
from support import cli
from support.board import ALLOCATE, LOOPBACK, WRITE, StandIn

pytest.importorskip("spinnman")
pytest.importorskip("unicorn")

MODEL = """
dt = 1 ms
population cue[3] = spike_list(index = [0, 1, 2, 0], time = [1, 4, 4, 30] * ms)
population noise[8] = poisson(rate = 50 Hz)
population cells[36] = lif(i_offset = uniform(200 pA, 500 pA))
connect cue -> cells : all(), weight = 400 pA
connect noise -> cells as feed : random(p = 0.5), weight = 50 pA, rule = stdp(a_plus = 2 pA)
connect cells -> cells : random(p = 0.2), weight = -30 pA, delay = 3 ms
record cells.spikes, cells[3:9].v, noise.spikes, feed.weight
"""
OPTIONS = {"neurons_per_core": 2}  # so that it takes two chips


@pytest.fixture(scope="module")
def build():
    return axonc.compile(axonc.loads(MODEL), "spinnaker", options=OPTIONS)


@pytest.fixture(scope="module")
def image(build):
    return build.emulator().image


@pytest.fixture
def board(image):
    with StandIn(copy.deepcopy(image.machine)) as board:
        yield board


def test_a_board_gives_the_firmware_machines_recording(build, board):
    assert build.chips > 1
    found = axonc.run(build, 35, trials=2, board=board.address)
    expected = axonc.run(build, 35, trials=2, firmware=True)
    assert list(found) == list(expected) and len(found["cells.spikes"]) > 50
    for name in expected:
        np.testing.assert_array_equal(found[name], expected[name])
    assert found.figures == {"lost_packets": 0, "late_packets": 0, "overruns": 0, "saturations": 0}
    assert board.is_free and board.stops == 2


def break_chip(machine, image):
    machine.cores[image.place(0)[:2]] = 0
    machine.cut_loose_links()


def break_core(machine, image):
    x, y, p = max(map(image.place, range(len(image.key))), key=lambda place: place[2])
    machine.cores[x, y] = p


def break_link(machine, image):
    hop = image.walk.crossings[0]
    machine.links[hop["x"], hop["y"], hop["link"]] = False


@pytest.mark.slow
@pytest.mark.parametrize(
    ("damage", "note"),
    [(break_chip, r"chip .* is missing"), (break_core, r"core .* is missing"), (break_link, "link ")],
)
def test_a_board_that_lacks_a_part_is_left_alone_and_the_remedy_works(build, image, board, damage, note):
    damage(board.machine, image)
    with pytest.raises(DoesNotFit, match=note) as refusal:
        axonc.run(build, 5, board=board.address)
    assert not board.commands[WRITE] and not board.commands[ALLOCATE] and not board.stops

    remedy = dict(shlex.split(word)[0].split("=") for word in re.findall(r"-O ('.*?')", refusal.value.help))
    again = axonc.compile(build.network, "spinnaker", options=OPTIONS | remedy)
    assert axonc.run(again, 5, board=board.address).steps == 5


@pytest.mark.slow
def test_a_smaller_board(build, image):
    with StandIn(standard_machine(image.machine.board, 2, 2)) as board:
        with pytest.raises(DoesNotFit, match="-O machine=2x2"):
            axonc.run(build, 5, board=board.address)
        again = axonc.compile(build.network, "spinnaker", options={"machine": "2x2"})
        assert len(axonc.run(again, 30, board=board.address)["cells.spikes"])


def test_a_board_in_use_is_left_alone(build, image, board):
    board.busy.add((*image.place(0)[:2], 1))
    with pytest.raises(AxoncError, match="is in use"):
        axonc.run(build, 5, board=board.address)
    assert not board.commands[WRITE] and not board.stops


def test_losses_and_overruns_are_reported(build, image, board):
    chip = image.place(0)[:2]
    board.dropped[chip] = 1000  # before this run

    def trouble(board):
        board.dropped[chip] += board.steps == 2
        if board.steps == 7:  # the last, in which the cores have written their counters
            table = int(board.firmware.core_block(image.place(0))["data"])
            counters = np.frombuffer(board.firmware.read(chip, table + 8 + 12 * 4, 4), "<u4")[0]
            board.firmware.write(chip, int(counters) + 16, (3).to_bytes(4, "little"))

    board.on_step = trouble
    with pytest.warns(AxoncWarning) as caught:
        recording = axonc.run(build, 5, board=board.address)
    assert recording.figures == {"lost_packets": 1, "late_packets": 0, "overruns": 3, "saturations": 0}
    said = "\n".join(str(warning.message) for warning in caught)
    assert f"on chip {chip}" in said and "3 steps began before" in said and "cue[0:2]" in said


def test_a_crash_frees_the_board(build, image, board):
    def crash(board):
        x, y, p = image.place(len(image.key) - 1)
        board.firmware.memory((x, y)).core_blocks["state"][p] = State.STUCK

    board.on_step = crash
    with pytest.raises(BuildFault, match=r"cells\[34:36\].*watchdog"):
        axonc.run(build, 5, board=board.address)
    assert board.is_free


def test_ctrl_c_frees_the_board(build, board):
    board.on_step = lambda board: board.steps == 3 and _thread.interrupt_main()
    with pytest.raises(KeyboardInterrupt):
        axonc.run(build, 100_000, board=board.address)
    assert board.is_free and board.stops == 1


@pytest.mark.slow
def test_a_board_that_falls_silent(build, board):
    board.on_step = lambda board: setattr(board, "answers", False)
    with warnings.catch_warnings(record=True) as caught, pytest.raises(AxoncError, match="does not answer"):
        warnings.simplefilter("always")
        axonc.run(build, 5, board=board.address)
    assert any("could not be freed" in str(warning.message) for warning in caught)


@pytest.mark.parametrize("address", ["", " ", ":17893", "127.0.0.1:0", "127.0.0.1:99999", "127.0.0.1:port"])
def test_what_is_no_address_is_refused_before_any_connection(build, address, monkeypatch):
    monkeypatch.setattr("socket.socket", None)
    with pytest.raises(InputError, match="not the address of a board"):
        axonc.run(build, 5, board=address)


@pytest.mark.slow
def test_a_host_alone_is_booted_and_reached_on_the_usual_ports(build, image, tmp_path):
    with ExitStack() as stack:
        booting = stack.enter_context(socket.socket(socket.AF_INET, socket.SOCK_DGRAM))
        try:  # both ports must be this test's own
            booting.bind((LOOPBACK, 54321))
            board = stack.enter_context(StandIn(image.machine, port=17893))
        except OSError:
            pytest.skip("another program has one of a board's ports")
        board.answers = False
        booting.settimeout(60)
        stack.enter_context(ThreadPoolExecutor(1)).submit(lambda: setattr(board, "answers", bool(booting.recv(2048))))
        result = cli.axonc("run", build.path, "--board", LOOPBACK, "--steps", 30, "-o", tmp_path / "out.npz", "--json")
        assert result.status == 0 and result.json["lost_packets"] == 0, result.err
        assert len(np.load(tmp_path / "out.npz")["cells.spikes"]) and board.is_free
