"""Maps networks onto SpiNNaker with axonc and with sPyNNaker on a virtual board, and prints the tables of the docs.

    python benchmarks/spinnaker_mapping.py --peer-python PYTHON [--tables FOLDER] [--only NAME ...]

Both tools get the same graph at 256 neurons a core, make no synaptic rows, and take turns in new processes. *Mapping*
is the wall time from describing the network to the last result. *Whole command* has Python's start and the imports too.
"""

import argparse
import sys
import tempfile
import time
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from measure import AXONC, EXAMPLES, HERE, PEERS, Measured, Spread, heading, in_turns, measure, row

COLUMNS = """
let pre = load("edges.npz", "pre"), post = load("edges.npz", "post")
population column[{count}, 256] = lif(c_m = 1 nF, tau_m = 20 ms, v_rest = -65 mV, v_thresh = -50 mV, v_reset = -65 mV)
for k in range(len(pre)) {{
    connect column[pre[k]] -> column[post[k]] : random(p = 0.02), weight = 0.1 nA
}}
"""


Edges = list[tuple[int, int]]  # between columns
TIMES = ("Mapping, s", "Peer", "Ratio", "Whole command, s", "Peer", "Ratio")


def grid_edges(side: int, shuffle: bool) -> list[tuple[int, int]]:
    cells = np.mgrid[:side, :side].reshape(2, -1).T
    cells = cells[np.random.default_rng(1).permutation(len(cells))] if shuffle else cells
    return [(pre, post) for pre, cell in enumerate(cells) for post in np.flatnonzero(abs(cells - cell).max(1) == 1)]


def random_edges(count: int, fan_out: int) -> list[tuple[int, int]]:
    rng = np.random.default_rng(1)
    return [(pre, k + (k >= pre)) for pre in range(count) for k in rng.choice(count - 1, fan_out, replace=False)]


CASES: dict[str, Edges | None] = {  # None for an example
    "cuba": None,
    "microcircuit": None,
    "grid": grid_edges(20, False),
    "grid-shuffled": grid_edges(20, True),
    "random-1000x32": random_edges(1000, 32),
    "random-2000x32": random_edges(2000, 32),
    "random-2000x96": random_edges(2000, 96),
}


def compile_ours(model: Path, folder: Path, *options: str) -> Measured:
    command = [AXONC, "compile", model, "--target", "spinnaker", "--json"]
    return measure(*command, "-o", folder / "build", "-O", "neurons_per_core=256", *options)


class Pair:
    """One case, as each tool takes it. Both know the option --map-only."""

    def __init__(self, name: str, peer_python: Path, folder: Path, *options: str) -> None:
        model = EXAMPLES / f"{name}.nn"
        network: str | Path = name
        if edges := CASES[name]:
            pre, post = np.transpose(edges)
            network = folder / "edges.npz"
            np.savez(network, pre=pre, post=post)
            model = folder / "columns.nn"
            model.write_text(COLUMNS.format(count=pre.max() + 1), encoding="utf-8")
        self.ours = partial(compile_ours, model, folder, *options)
        self.theirs = partial(measure, peer_python, PEERS / "run_spynnaker.py", network, *options)

    def times(self, repeats: int) -> list[object]:
        """The cells under `TIMES`."""
        runs = in_turns({"ours": self.ours, "theirs": self.theirs}, repeats).values()
        mapping = [Spread.of(run.result["seconds"] for run in side) for side in runs]
        whole = [Spread.of(run.seconds for run in side) for side in runs]
        return [*mapping, mapping[1].over(mapping[0]), *whole, whole[1].over(whole[0])]


def networks(names: list[str], peer_python: Path, folder: Path, repeats: int) -> None:
    heading("Network", "Hops", "Peer", "Largest table", "Peer", "Chips", "Peer")
    times = []
    for name in names:
        pair = Pair(name, peer_python, folder, "--map-only")
        # These runs are not timed, and fill both sides' caches.
        ours = pair.ours().result
        theirs = pair.theirs("--figures").result
        hops = (f"{side['link_hops']:,}" for side in (ours["figures"], theirs))
        largest = ours["figures"]["largest_routing_table"], theirs["largest_table"] or "overflows"
        row(name, *hops, *largest, ours["chips"], theirs["chips"])
        times.append([name, *pair.times(repeats)])
    heading("Network", *TIMES)
    for cells in times:
        row(*cells)


def machine_sizes(folder: Path, repeats: int) -> None:
    heading("CUBA, `--map-only`, on", "Seconds")
    for shape in ("8x8", "240x240"):
        options = "--map-only", "-O", f"machine={shape}"
        runs = [compile_ours(EXAMPLES / "cuba.nn", folder, *options) for _ in range(repeats)]
        row(shape, Spread.of(run.result["seconds"] for run in runs))


def compression(tables: Path, peer_python: Path, folder: Path, repeats: int) -> None:
    """Neither side's imports are timed."""
    sys.path.insert(0, str(HERE.parent / "tests"))
    from axonc.targets.spinnaker.map.fabric.compress import compress
    from support.fabric import public_tables

    def ours() -> dict[str, Any]:
        started = time.perf_counter()
        sizes = [len(compress(*table)[0]) for table in given]
        return {"seconds": time.perf_counter() - started, "sizes": sizes}

    def theirs() -> dict[str, Any]:
        return measure(peer_python, PEERS / "run_spynnaker.py", folder / "tables.npz", "--compress").result

    heading("Tables", "Largest", "Peer", "All entries", "Peer", "Longer than the peer's", "Seconds", "Peer", "Ratio")
    for path in sorted(tables.glob("*.bin.xz")):
        given = list(public_tables(path).values())
        np.savez(folder / "tables.npz", *map(np.stack, given))
        compress(*given[0])  # loads numba
        runs = in_turns({"ours": ours, "theirs": theirs}, repeats).values()
        sizes = np.array([side[0]["sizes"] for side in runs])
        seconds = [Spread.of(run["seconds"] for run in side) for side in runs]
        counts = (f"{count:,}" for count in (*sizes.max(axis=1), *sizes.sum(axis=1), (sizes[0] > sizes[1]).sum()))
        row(path.name.split(".")[0], *counts, *seconds, seconds[1].over(seconds[0]))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--peer-python", type=Path, required=True, help="an interpreter that has sPyNNaker")
    parser.add_argument("--tables", type=Path, help="the folder of the public routing tables, as .bin.xz files")
    parser.add_argument("--only", nargs="*", choices=CASES, default=list(CASES), help="the networks to run")
    parser.add_argument("--repeats", type=int, default=3)
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        if options.only:
            networks(options.only, options.peer_python, Path(folder), options.repeats)
            machine_sizes(Path(folder), options.repeats)
        if options.tables:
            compression(options.tables, options.peer_python, Path(folder), options.repeats)


if __name__ == "__main__":
    main()
