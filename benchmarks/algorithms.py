"""Prints the table of docs/figures/workloads.md: each workload on each chip, judged against its oracle."""

import argparse
import sys
from pathlib import Path

import axonc
from axonc.targets import TARGETS

sys.path.append(str(Path(__file__).parents[1] / "tests"))
from support.workloads import WORKLOADS


def with_prefix(value: float, unit: str) -> str:
    scale, prefix = next((s, p) for s, p in ((1, ""), (1e-3, "m"), (1e-6, "µ"), (1e-9, "n")) if value >= s or p == "n")
    return f"{float(f'{value / scale:.2g}'):g} {prefix}{unit}"


def cell(workload, target: str | None, seeds: int, refusals: dict[str, int]) -> str:
    try:
        figure, met, solution = workload(target, 0)
        met += sum(workload(target, seed).met for seed in range(1, seeds))
    except axonc.DoesNotFit as refusal:
        reason = ": ".join([refusal.message, *refusal.notes[:1]])
        return f"refused ({refusals.setdefault(reason, len(refusals) + 1)})"
    quality = figure if met == seeds else f"{figure}, **{met} of {seeds}**"
    if not solution.build:
        return quality
    costs = with_prefix(solution.modelled_seconds, "s"), with_prefix(solution.modelled_joules, "J")
    return f"{quality}<br>{solution.build.cores}; {'; '.join(costs)}"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seeds", type=int, default=5, help="instances of each workload; the first is shown")
    parser.add_argument("--targets", nargs="*", default=list(TARGETS), choices=TARGETS)
    parser.add_argument("--only", default="", help="the workloads whose name has this text")
    options, refusals = parser.parse_args(), {}
    print("| Workload | Floating point |", " | ".join(options.targets), "|")
    print("|---" * (2 + len(options.targets)) + "|")
    for name, workload in WORKLOADS.items():
        if options.only.lower() in name.lower():
            cells = (cell(workload, target, options.seeds, refusals) for target in (None, *options.targets))
            print(f"| {name} |", " | ".join(cells), "|", flush=True)
    print("", *(f"{number}. {reason}" for reason, number in refusals.items()), sep="\n")


if __name__ == "__main__":
    main()
