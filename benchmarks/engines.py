"""The native engine beside Brian2's standalone mode and NEST: one second of each standard network, in float64.

python benchmarks/engines.py --brian2 PYTHON --nest PYTHON

The tools take turns. A time is the median of the runs, in seconds, with the least and the most. The whole command is
timed from outside, each time with an empty cache of compiled C, as for a model not seen before. Its memory is the peak
of its largest process. Each ratio is against the faster peer.

Run it on an idle machine: Brian2 times a loop on one thread by the processor's clock, and the others by the wall's.
"""

import argparse
import tempfile
from functools import partial

from measure import AXONC, EXAMPLES, PEERS, Measured, Spread, heading, in_turns, measure, row

MODELS = ("cuba", "coba", "brunel", "microcircuit")
BRIAN2_ONLY = ("cobahh",)  # NEST's script has no such model


def run_ours(model: str, threads: int) -> Measured:
    with tempfile.TemporaryDirectory() as cache:
        path = next(EXAMPLES.rglob(f"{model}.nn"))
        return measure(AXONC, "run", path, "--json", "--threads", threads, environment={"AXONC_CACHE": cache})


def with_ratio(times: list[Spread]) -> list[object]:
    ours, *theirs = times
    return [*times, min(theirs).over(ours)]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--brian2", help="an interpreter with Brian2")
    parser.add_argument("--nest", help="an interpreter with NEST")
    parser.add_argument("--models", nargs="+", choices=MODELS + BRIAN2_ONLY, default=MODELS)
    parser.add_argument("--threads", nargs="+", type=int, default=[1, 2])
    parser.add_argument("--repeats", type=int, default=3)
    args = parser.parse_args()
    peers = {name: python for name in ("brian2", "nest") if (python := getattr(args, name))}
    if "nest" in peers and set(args.models) & set(BRIAN2_ONLY):
        parser.error("cobahh is compared with Brian2 alone")
    if not peers:
        parser.error("name at least one peer's interpreter")

    heading("Network", "Threads", "Loop: axonc", *peers, "Ratio", "Spikes")
    whole_rows = []
    for model in args.models:
        for threads in args.threads:
            sides = {"axonc": partial(run_ours, model, threads)}
            for name, python in peers.items():
                sides[name] = partial(measure, python, PEERS / f"run_{name}.py", model, threads)
            runs = list(in_turns(sides, args.repeats).values())

            loops = [Spread.of(run.result["run_seconds"] for run in side) for side in runs]
            ours, *theirs = (side[0].result["spikes"] for side in runs)
            row(model, threads, *with_ratio(loops), " / ".join(f"{count:,}" for count in (sum(ours.values()), *theirs)))
            wholes = [Spread.of(run.seconds for run in side) for side in runs]
            megabytes = " / ".join(f"{side[0].megabytes:,.0f}" for side in runs)
            whole_rows.append([model, threads, *with_ratio(wholes), megabytes])
    heading("Network", "Threads", "Whole command: axonc", *peers, "Ratio", "MB")
    for cells in whole_rows:
        row(*cells)


if __name__ == "__main__":
    main()
