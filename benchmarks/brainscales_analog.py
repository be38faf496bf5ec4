"""Runs the learning examples and the algorithms on virtual BrainScaleS-2 chips, and prints the manual's tables."""

import argparse
import contextlib
import importlib
import io
import sys
import tempfile
from functools import partial, partialmethod
from pathlib import Path
from unittest.mock import patch

import axonc
from axonc.algorithms.problem import Problem

sys.path.append(str(Path(__file__).parents[1] / "examples" / "learning"))
sys.path.append(str(Path(__file__).parents[1] / "tests"))
from support.workloads import PUZZLES, WORKLOADS, colouring, sudoku

EXAMPLES = {"stdp": [], "rates": [], "iris": ["--splits", "1"], "pong": [], "auditory": []}
SEARCHES = {
    **{f"Sudoku {side} x {side}": partial(sudoku, side) for side in PUZZLES},
    **{f"Random Sudoku {side} x {side}": partial(sudoku, side, fresh=True) for side in PUZZLES},
    "Colouring, 60 nodes": colouring,
}


def example(name: str, chip: int) -> tuple[str, bool]:
    """What the script prints, and whether it met its goal."""
    with tempfile.TemporaryDirectory() as folder, contextlib.redirect_stdout(io.StringIO()) as printed:
        options = ["--target", "brainscales", "--chip", str(chip), "--plot", f"{folder}/curve.png", *EXAMPLES[name]]
        met = importlib.import_module(name).main(options)
    return "; ".join(line for line in printed.getvalue().splitlines() if not line.startswith("wrote")), met


def solving_on(chip: int) -> contextlib.AbstractContextManager:
    return patch.object(Problem, "solve", partialmethod(Problem.solve, virtual_chip=chip))


def print_searches(count: int) -> None:
    """Each instance is solved on a chip of its own."""
    for name, search in SEARCHES.items():
        solved = 0
        for seed in range(count):
            with solving_on(seed):
                solved += search("brainscales", seed).met
        print(f"| {name} | {solved} of {count} |", flush=True)


def algorithm(name: str, chip: int) -> tuple[str, bool]:
    """The quality on the workload's first instance, and whether that meets its threshold."""
    with solving_on(chip):
        try:
            figure, met, _ = WORKLOADS[name]("brainscales", 0)
        except axonc.AxoncError as error:
            return error.message, False
    return figure, met


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--chips", type=int, nargs="*", default=list(range(5)), help="the virtual chips' numbers")
    parser.add_argument("--only", nargs="*", default=[""], help="the rows whose name has one of these texts")
    parser.add_argument("--searches", type=int, help="only count how many of so many constraint problems are solved")
    options = parser.parse_args()
    if options.searches:
        print_searches(options.searches)
        return
    for name, run in (dict.fromkeys(EXAMPLES, example) | dict.fromkeys(WORKLOADS, algorithm)).items():
        if any(text.lower() in name.lower() for text in options.only):
            figures, met = zip(*(run(name, chip) for chip in options.chips), strict=True)
            print(f"| {name} | {sum(met)} of {len(met)} |", " | ".join(figures), "|", flush=True)


if __name__ == "__main__":
    main()
