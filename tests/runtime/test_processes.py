import os
import signal
import subprocess
import sys
import time
import warnings

import numpy as np
import pytest

import axonc
from axonc.compiler.diagnostics import AxoncError, AxoncWarning, InputError, warn
from axonc.runtime.processes import forked_map

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="jobs are forked only on Linux")


def test_results_come_in_order_from_other_processes():
    with forked_map(lambda number: (number**2, os.getpid()), range(5), 2) as results:
        squares, processes = zip(*results, strict=True)
    assert squares == (0, 1, 4, 9, 16)
    assert len(set(processes) - {os.getpid()}) == 2


def test_a_job_warns_and_fails_in_the_parent_which_then_ends_the_others():
    def job(number):
        time.sleep(600 * number)
        warn("look out")
        raise InputError("wrong", help="mend it")

    with pytest.warns(AxoncWarning, match="look out"), pytest.raises(InputError, match="mend it"):  # noqa: SIM117
        with forked_map(job, range(2), 2) as results:
            list(results)


def test_a_killed_process_is_an_error():
    def job(_):
        os.kill(os.getpid(), signal.SIGKILL)

    with pytest.raises(AxoncError, match="has died"), forked_map(job, range(2), 2) as results:
        list(results)


def test_the_reference_gives_the_same_trials_from_several_processes(monkeypatch, unoptimised_c):
    text = """duration = 30 ms; population s[20] = poisson(200 Hz); population cells[10] = lif()
        connect s -> cells : all(), weight = 100 pA; record cells.v"""
    with warnings.catch_warnings(action="ignore"):
        build = axonc.compile(axonc.loads(text), "loihi")
    in_turn = axonc.validate(build, trials=4, threads=1).reference
    monkeypatch.setattr("axonc.runtime.recording.trials._WORTH_FORKING_SECONDS", 0)
    forked = axonc.validate(build, trials=4, threads=2)
    assert forked.exact and len(in_turn.spikes["cells"])
    assert all(np.array_equal(forked.reference[key], in_turn[key]) for key in ("cells.v", "cells.spikes"))


STOPPED_AT_ONCE = """
import os, signal, sys
from axonc.runtime.processes import forked_map

signal.signal(signal.SIGTERM, lambda *_: sys.exit(143))
fork = os.fork

def fork_and_stop():
    child = fork()
    if child == 0:
        os.kill(os.getpid(), signal.SIGTERM)
    return child

os.fork = fork_and_stop
try:
    with forked_map(abs, [1, 2], 2):
        pass
finally:
    print("the parent's code", flush=True)
"""


def test_a_child_that_is_stopped_at_once_never_runs_its_parents_code():
    done = subprocess.run([sys.executable, "-c", STOPPED_AT_ONCE], capture_output=True, text=True, timeout=60)
    assert done.stdout == "the parent's code\n"
