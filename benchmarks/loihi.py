"""The speed of Loihi's emulator beside other tools for that chip, on three networks.

    python benchmarks/loihi.py [--nengo-loihi PYTHON] [--lava PYTHON] [--sanafe PYTHON]

The tools take turns. A time is the median of the runs, in seconds, with the least and the most. *Loop* is the stepping
alone. *Whole* runs from the network's description to its result, so ours has compiling, decoding and the cost model.
Imports are left out on all sides, and our C is already in the cache.
"""

import argparse
import tempfile
import time
from functools import partial
from pathlib import Path

import numpy as np
from loihi_networks import NETWORKS, Sketch, for_sanafe
from measure import PEERS, Spread, heading, in_turns, measure, row

import axonc

# Each tool's script, the file that it reads, and its options. SANA-FE's simple timing model is its quickest.
TOOLS = {
    "nengo-loihi": ("run_nengo_loihi.py", "network.json"),
    "lava": ("run_lava.py", "network.json"),
    "sanafe": ("run_sanafe.py", "mapping.npz", "simple"),
}
ONE_THREAD = {"OMP_NUM_THREADS": 1, "OPENBLAS_NUM_THREADS": 1}
COMPARED = ("recurrent", "dense", "conv")


def sketched(name: str) -> Sketch:
    sketch = Sketch(seed=0)
    NETWORKS[name](sketch)
    return sketch


def run_ours(name: str, steps: int) -> dict:
    sketch = sketched(name)
    started = time.perf_counter()
    build = axonc.compile(sketch.builder.build(), target="loihi")
    recording = axonc.run(build, steps=steps, threads=1)
    return {
        "whole_seconds": time.perf_counter() - started,
        "run_seconds": recording.run_seconds,
        "spikes": sum(map(len, recording.spikes.values())),
        "cores": build.cores,
    }


def run_peer(python: str, tool: str, folder: Path, steps: int) -> dict:
    script, file, *options = TOOLS[tool]
    return measure(python, PEERS / script, folder / file, steps, *options, environment=ONE_THREAD).result


def compare(name: str, pythons: dict[str, str], folder: Path, steps: int, repeats: int) -> None:
    sketch = sketched(name)
    network = sketch.builder.build()
    build = axonc.compile(network, target="loihi")
    axonc.run(build, steps=steps)  # fills the cache
    (folder / "network.json").write_text(sketch.as_json())
    np.savez(folder / "mapping.npz", **for_sanafe(sketch, network, build))

    sides = {"axonc": partial(run_ours, name, steps)}
    sides |= {tool: partial(run_peer, python, tool, folder, steps) for tool, python in pythons.items()}
    runs = in_turns(sides, repeats)
    for tool, own in runs.items():
        cells = []
        for key in ("run_seconds", "whole_seconds"):
            times = Spread.of(run[key] for run in own)
            cells += [times, "" if tool == "axonc" else times.over(Spread.of(run[key] for run in runs["axonc"]))]
        counts = (f"{own[0][key]:,}" if key in own[0] else "" for key in ("cores", "spikes"))
        row(name, tool, *counts, *cells)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("networks", nargs="*", default=COMPARED, help=f"of {', '.join(NETWORKS)}")
    for tool in TOOLS:
        parser.add_argument(f"--{tool}", dest=tool, metavar="PYTHON", help=f"an interpreter that has {tool}")
    parser.add_argument("--steps", type=int, default=1000)
    parser.add_argument("--repeats", type=int, default=3)
    args = parser.parse_args()
    pythons = {tool: python for tool in TOOLS if (python := getattr(args, tool))}

    heading("Network", "Tool", "Cores", "Spikes", "Loop, s", "Ratio", "Whole, s", "Ratio")
    with tempfile.TemporaryDirectory() as folder:
        for name in args.networks:
            compare(name, pythons, Path(folder), args.steps, args.repeats)


if __name__ == "__main__":
    main()
