"""Compiles networks with all their synaptic rows, in axonc and in sPyNNaker, and prints the docs' table.

    python benchmarks/spinnaker_compile.py --peer-python PYTHON [--full]

The times are taken as in `spinnaker_mapping.py`.
"""

import argparse
import tempfile
from pathlib import Path

from measure import AXONC, EXAMPLES, heading, measure, row
from spinnaker_mapping import TIMES, Pair

CASES = ("cuba", "microcircuit")


def side_by_side(peer_python: Path, folder: Path, repeats: int) -> None:
    heading("Network", "Synapses", "Compiling, s", *TIMES[1:])
    for name in CASES:
        pair = Pair(name, peer_python, folder)
        row(name, f"{pair.ours().result['synapses']:,}", *pair.times(repeats))


def full_microcircuit(folder: Path) -> None:
    command = [AXONC, "compile", EXAMPLES / "microcircuit.nn", "--json"]
    command += ["--set", "scale=1", "--target", "spinnaker", "-O", "neurons_per_core=256", "-o", folder / "build"]
    done = measure(*command)
    ours = done.result
    written = sum(path.stat().st_size for path in folder.rglob("*"))
    print(
        f"The full microcircuit: {ours['synapses']:,} synapses on {ours['cores']:,} cores in {ours['seconds']:.0f} s, "
        f"with {done.megabytes / 1e3:.2f} GB of memory at the peak and {written / 1e9:.1f} GB written.\n",
        flush=True,
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--repeats", type=int, default=3)
    parser.add_argument("--peer-python", type=Path, required=True, help="an interpreter that has sPyNNaker")
    parser.add_argument("--full", action="store_true", help="first compile the full microcircuit (6 GB of disk)")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        if options.full:
            full_microcircuit(Path(folder))
        side_by_side(options.peer_python, Path(folder), options.repeats)


if __name__ == "__main__":
    main()
