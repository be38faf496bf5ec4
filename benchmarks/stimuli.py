"""Compares injected currents with NEST's, and times a loop of short runs with a change before each.

python benchmarks/stimuli.py PYTHON_WITH_NEST

Times are the median CPU seconds on one thread, with the least and the most. The two take turns.
"""

import sys
import time

from measure import PEERS, Spread, heading, in_turns, measure, row

import axonc
from axonc.nn import Hz, ms, pA

RUNS = 1000
REPEATS = 5
CURRENTS = {
    "constant": "constant_current(400 pA, start = 10 ms, stop = 60 ms)",
    "steps": "step_current([10, 40, 70] * ms, [300, -100, 500] * pA)",
    "sine": "sine_current(300 pA, 20 Hz, offset = 250 pA, start = 5 ms)",
}
NETWORK = """
dt = 0.1 ms
population cells[100] = lif()
population drive[100] = poisson(100 Hz)
population cue[1] = spike_list(index = 0, time = 1 ms)
connect drive -> cells : one_to_one(), weight = 50 pA, delay = 1 ms
connect cue -> cells : all(), weight = 50 pA, delay = 1 ms
connect cells -> cells as back : fixed_in(10), weight = 5 pA, delay = 1 ms
inject constant_current(100 pA) -> cells as pulse
record cells
"""
CHANGES = {
    "nothing": lambda loop, k: None,
    "parameter": lambda loop, k: loop.set("cells", i_offset=k % 300 * pA),
    "rate": lambda loop, k: loop.set("drive", rate=k * Hz),
    "current": lambda loop, k: loop.set("pulse", amplitude=k % 300 * pA),
    "spike times": lambda loop, k: loop.set("cue", index=0, time=(k + 0.5) * ms),
    "weights": lambda loop, k: loop.write("back.weight", (1 + k % 9) * pA),
}


def millivolts(current):
    text = f"dt = 0.1 ms; population cell[1] = lif(); inject {current} -> cell; record cell.v every 0.5 ms"
    return 1e3 * axonc.run(axonc.loads(text), 1000)["cell.v"].ravel()


def loop_seconds(change):
    with axonc.Loop(axonc.loads(NETWORK), threads=1) as loop:
        started = time.process_time()
        for run in range(RUNS):
            change(loop, run)
            loop.run(10)
        return time.process_time() - started


def compare(change, peer):
    sides = {
        "axonc": lambda: loop_seconds(CHANGES[change]),
        "NEST": lambda: measure(*peer, change, RUNS).result["seconds"],
    }
    ours, theirs = map(Spread.of, in_turns(sides, REPEATS).values())
    return ours, theirs, theirs.over(ours)


def main(python):
    peer = [python, PEERS / "stimuli_nest.py"]
    heading("Current", "Largest difference from NEST's voltage")
    for name, expected in measure(*peer).result.items():
        row(name, f"{abs(millivolts(CURRENTS[name]) - expected).max():.1e} mV")
    heading("Change", "axonc", "NEST", "Ratio")
    for change in CHANGES:
        row(change, *compare(change, peer))


if __name__ == "__main__":
    main(*sys.argv[1:])
