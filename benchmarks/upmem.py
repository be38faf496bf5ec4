"""The modelled step and the emulator's speed on UPMEM. One thread. Install the `cycles` extra for counted figures.

    python benchmarks/upmem.py [--steps 2000] [--repeats 3] [NETWORK ...]

The emulator and the native engine take turns on the same lowered network, after one run each that fills the cache of
compiled C. Loop is the stepping alone. Whole is all of `axonc.run`, with loading the tables or drawing the synapses.
"""

import argparse
import time
from functools import partial
from typing import NamedTuple

from measure import EXAMPLES, Spread, heading, in_turns, row

import axonc

PLAIN = {"multiplies": "generic", "exchange": 1}
CASES = (
    ("brunel", {}),
    ("brunel", PLAIN),
    ("brunel", {"dpus": 1}),
    ("brunel", {"dpus": 1, **PLAIN}),
    ("brunel", {"dpus": 3}),
    ("brunel", {"dpus": 16}),
    ("brunel", {"dpus": 64}),
    ("brunel", {"dpus": 64, **PLAIN}),
    ("brunel", {"dpus": 256}),
    ("cuba", {}),
    ("cuba", PLAIN),
    ("coba", {}),
    ("coba", PLAIN),
    ("microcircuit", {}),
    ("learning/two_compartments", {}),
)
TIMED = ({}, {"dpus": 1}, {"dpus": 16})  # the options with which the emulator's own speed is measured
PARTS = ("compute", "dma", "barriers", "transfers", "launch")


class Timed(NamedTuple):
    loop: float  # seconds
    whole: float


def timed(subject: axonc.Build | axonc.Network, steps: int) -> Timed:
    started = time.perf_counter()
    recording = axonc.run(subject, steps=steps, threads=1)
    return Timed(recording.run_seconds, time.perf_counter() - started)


def speeds(build: axonc.Build, steps: int, repeats: int) -> list[object]:
    """For the loop and then the whole call: the emulator's seconds, the native engine's, and their ratio."""
    subjects = {"emulator": build, "native": build.lowered.network}
    for subject in subjects.values():
        timed(subject, 1)
    runs = in_turns({name: partial(timed, subject, steps) for name, subject in subjects.items()}, repeats)
    cells: list[object] = []
    for part in Timed._fields:
        emulator, native = (Spread.of(getattr(run, part) for run in runs[name]) for name in subjects)
        cells += emulator, native, emulator.over(native)
    return cells


def modelled(build: axonc.Build, name: str, options: dict, steps: int) -> list[str]:
    emulated = axonc.run(build, steps=steps, threads=1)
    cost = emulated.cost
    dpus = str(build.summary["cores"])
    if "dpus" not in options:
        dpus += " (chosen)"
    part_seconds = cost.figures["seconds_per_step"]
    return [
        name,
        "plain" if "multiplies" in options else "tuned",
        dpus,
        f"{1e6 * cost.step_seconds:,.0f}",
        " / ".join(f"{1e6 * part_seconds[part]:,.0f}" for part in PARTS),
        f"{1e3 * cost.joules / steps:.2f}",
        f"{build.summary['modelled_step_seconds'] / cost.step_seconds:.2f}",
    ]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("networks", nargs="*", default=[name for name, _ in CASES])
    parser.add_argument("--steps", type=int, default=2000)
    parser.add_argument("--repeats", type=int, default=3)
    arguments = parser.parse_args()
    heading("Network", "Kernel", "DPUs", "Step, µs", " / ".join(PARTS), "mJ a step", "Estimate / counted")
    speed_rows = []
    for name, options in CASES:
        if name not in arguments.networks:
            continue
        build = axonc.compile(axonc.load(EXAMPLES / f"{name}.nn"), target="upmem", options=options)
        cells = modelled(build, name, options, arguments.steps)
        row(*cells)
        if options in TIMED:
            speed_rows.append([name, cells[2], *speeds(build, arguments.steps, arguments.repeats)])
    heading("Network", "DPUs", "Emulator's loop, s", "Native", "Ratio", "Emulator's whole call, s", "Native", "Ratio")
    for cells in speed_rows:
        row(*cells)


if __name__ == "__main__":
    main()
