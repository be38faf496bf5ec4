"""Times spiking networks of several shapes on axonc and on SpikingJelly, for docs/figures/trained-networks.md.

    python benchmarks/cnn_shapes.py --peer-python PYTHON [--repeats 3] [NETWORK ...] [--validate TARGET ...]

The tools take turns on one thread. In each turn a tool starts a new process, reads the network and its frames from
files, and runs them twice. axonc's run is the whole of `axonc.run`, with every layer's spikes recorded as bits.
SpikingJelly's is its forward pass, in the fastest of its step modes and memory formats. All times are CPU seconds.

With --validate, it times `axonc validate` on those targets instead.
"""

import argparse
import os
import tempfile
import time
import warnings
from collections import defaultdict
from functools import partial
from pathlib import Path

import numpy as np
from measure import AXONC, HERE, Spread, heading, in_turns, measure, on_call, row

import axonc

PEER = HERE / "cnn_spikingjelly.py"
CONVOLUTIONAL = ("dvs", "vgg", "quiet", "busy", "strided", "pointwise", "depthwise", "audio")
DENSE = ("mlp", "signals", "many", "recurrent")  # these go through `from_torch` too
TABLES = {
    "later": ("Firing", "SpikingJelly", "axonc", "Speed-up", "All rows"),
    "first": ("SpikingJelly's first run", "axonc's", "Speed-up"),
    "whole": ("SpikingJelly's script", "`axonc run`", "Speed-up", "With no C cached"),
    "module": ("`from_torch`", "A later run", "Speed-up", "The whole script", "Speed-up"),
    "chips": ("Target", "Cores or DPUs", "Exact", "Faithful", "Memory, GB", "CPU time, s"),
}


def in_new_process(*command: object) -> dict[str, float]:
    """`whole` lasts from the start of the process to the end of its first run."""
    with on_call(*command) as call:
        first = call()
        later = call()
    return {**first, "first": first["seconds"], "later": later["seconds"], "whole": first["since_start"]}


def as_command(*arguments: object) -> dict[str, float]:
    return {"whole": measure(AXONC, *arguments).cpu_seconds}


def model_arguments(folder: Path) -> list[object]:
    model = folder / "network.nir"
    fed = axonc.load(model, framework="spikingjelly").populations[0].name
    return [model, "--from", "spikingjelly", "--input", f"{fed}={folder / 'frames.npy'}"]


def on_chip(folder: Path, target: str) -> list[object]:
    done = measure(AXONC, "validate", *model_arguments(folder), "--target", target, "--json", allowed=(0, 1))
    report = done.result
    verdicts = ("Yes" if report[verdict] else "No" for verdict in ("exact", "faithful"))
    return [f"`{target}`", f"{report['cores']:,}", *verdicts, f"{done.megabytes / 1000:.1f}", f"{done.cpu_seconds:.0f}"]


def compare(name: str, peer_python: str, folder: Path, repeats: int) -> dict[str, list[object]]:
    """The network's cells in each table."""
    model = folder / "network.nir"
    frames = folder / "frames.npy"
    arguments = ["run", *model_arguments(folder), "--threads", 1]
    cold_seconds = as_command(*arguments)["whole"]  # it fills the cache

    sides = {
        "peer": partial(in_new_process, peer_python, PEER, "forward", name, folder),
        "python": partial(
            in_new_process, AXONC.with_name("python"), HERE / "cnn_axonc.py", model, frames, "spikingjelly"
        ),
        "command": partial(as_command, *arguments),
    }
    if name in DENSE:
        sides["module"] = partial(in_new_process, peer_python, PEER, "from_torch", name, folder)
        sides["module"]()  # likewise
    runs = in_turns(sides, repeats)

    def spread(side: str, figure: str) -> Spread:
        return Spread.of(run[figure] for run in runs[side])

    def against_peer(side: str, figure: str) -> list[object]:
        return [spread(side, figure), spread("peer", figure).over(spread(side, figure))]

    firing, as_rows = activity(axonc.load(model, framework="spikingjelly"), np.load(frames))
    cells = {
        "later": [f"{firing:.1%}", spread("peer", "later"), *against_peer("python", "later"), f"{as_rows:.2g}"],
        "first": [spread("peer", "first"), *against_peer("python", "first")],
        "whole": [spread("peer", "whole"), *against_peer("command", "whole"), f"{cold_seconds:.2g}"],
    }
    if name in DENSE:
        cells["module"] = [spread("module", "reading"), *against_peer("module", "later")]
        cells["module"] += against_peer("module", "whole")
    return cells


def activity(network: axonc.Network, frames: np.ndarray) -> tuple[float, float]:
    """The share of the neurons that fire in a step, and the seconds that it takes to turn all those bits into rows."""
    recording = axonc.run(network, inputs={network.populations[0].name: frames}, threads=1)
    started = time.process_time()
    spikes = sum(map(len, recording.spikes.values()))
    seconds = time.process_time() - started
    updates = sum(network[layer].size for layer in recording.spikes) * recording.steps * recording.trials
    return spikes / updates, seconds


def main() -> None:
    networks = CONVOLUTIONAL + DENSE
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("networks", nargs="*", default=networks, help=f"of {', '.join(networks)}")
    parser.add_argument("--peer-python", required=True, help="an interpreter with spikingjelly, nirtorch and axonc")
    parser.add_argument("--repeats", type=int, default=3)
    parser.add_argument("--validate", nargs="+", metavar="TARGET")
    arguments = parser.parse_args()
    warnings.simplefilter("ignore", axonc.AxoncWarning)
    os.environ["OPENBLAS_NUM_THREADS"] = "1"  # or idle threads would count as CPU time
    rows = defaultdict(list)
    for name in arguments.networks:
        with tempfile.TemporaryDirectory() as folder:
            os.environ["AXONC_CACHE"] = folder
            measure(arguments.peer_python, PEER, "build", name, folder)
            if arguments.validate:
                rows["chips"] += [[f"`{name}`", *on_chip(Path(folder), target)] for target in arguments.validate]
                continue
            for table, cells in compare(name, arguments.peer_python, Path(folder), arguments.repeats).items():
                rows[table].append([f"`{name}`", *cells])
    for table, own in rows.items():
        heading("Network", *TABLES[table])
        for cells in own:
            row(*cells)


if __name__ == "__main__":
    main()
