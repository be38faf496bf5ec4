"""PyNN scripts on axonc and on NEST, in CPU seconds on one thread.

    python benchmarks/pynn_nest.py PYTHON_WITH_NEST [--examples FOLDER] [--cases CASE ...]

FOLDER is `examples` of PyNN's source package, without which its three scripts are left out. A time is the median of
the runs, with the least and the most. The two take turns, after a run that fills axonc's cache of compiled C.
"""

import argparse
import contextlib
import sys
import tempfile
from functools import partial
from pathlib import Path

from measure import HERE, Spread, heading, in_turns, measure, row

# Each runs a script, and then prints the time that its calls of `run` took. NEST is faster on its grid than off it.
_TIMING = """
import atexit, json, sys, time
spent = []
def timed(*arguments, run=backend.run):
    started = time.process_time()
    run(*arguments)
    spent.append(time.process_time() - started)
backend.run = timed
if "short_runs" not in sys.argv[1]:
    atexit.register(lambda: print("\\n" + json.dumps({"seconds": sum(spent)})))
"""
ON_NEST = f"""import os, runpy, pyNN.nest as backend
backend.simulator.state.spike_precision = "on_grid"
{_TIMING}
sys.path.insert(0, os.path.dirname(sys.argv[1]))
sys.argv = [sys.argv[1], "nest", *sys.argv[2:]]
runpy.run_path(sys.argv[0], run_name="__main__")"""
ON_AXONC = f"""import axonc.pynn, pathlib
from axonc.frontends.pynn import backend, scripts
{_TIMING}
scripts.execute(pathlib.Path(sys.argv[1]), sys.argv[2:], dict(threads=1))"""


def scripts(examples: Path | None) -> dict[str, tuple[object, ...]]:
    cases = {}
    if examples:
        folder = examples.resolve()
        cases = {kind: (folder / "VAbenchmarks.py", kind) for kind in ("CUBA", "COBA")}
        cases["brunel"] = (folder / "brunel.py",)
    cases["microcircuit"] = (HERE / "pynn_microcircuit.py",)
    for synapse in ("stdp", "tsodyks"):
        cases[synapse] = (HERE / "pynn_plastic.py", synapse)
    for change in ("parameter", "rate", "current", "spike_times", "weight"):
        cases[change] = (HERE / "pynn_short_runs.py", change)
    return cases


def compare(script: tuple[object, ...], peer: Path, repeats: int) -> list[object]:
    sides = {
        "axonc": partial(measure, sys.executable, "-c", ON_AXONC, *script),
        "NEST": partial(measure, peer, "-c", ON_NEST, *script),
    }
    sides["axonc"]()
    runs = in_turns(sides, repeats).values()
    cells = []
    for seconds in (lambda run: run.result["seconds"], lambda run: run.cpu_seconds):
        ours, theirs = (Spread.of(map(seconds, side)) for side in runs)
        cells += [ours, theirs, theirs.over(ours)]
    return cells


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("peer", type=Path, help="an interpreter that has NEST and PyNN")
    parser.add_argument("--examples", type=Path)
    parser.add_argument("--cases", nargs="+")
    parser.add_argument("--repeats", type=int, default=3)
    options = parser.parse_args()
    peer = options.peer.absolute()
    cases = scripts(options.examples)

    heading("Script", "Its calls of `run`: axonc", "NEST", "Ratio", "The whole script: axonc", "NEST", "Ratio")
    with tempfile.TemporaryDirectory() as scratch, contextlib.chdir(scratch):
        for name in options.cases or cases:
            row(name, *compare(cases[name], peer, options.repeats))


if __name__ == "__main__":
    main()
