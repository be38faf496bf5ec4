"""What the examples share: their options, their report and their picture."""

import argparse
import sys
from pathlib import Path
from typing import NamedTuple

from matplotlib.figure import Figure

import axonc


class Outcome(NamedTuple):
    headline: str
    solution: axonc.algorithms.Solution
    met: bool = True  # whether the example met its goal, if it has one


def run(example, panels: int = 2, target: str | None = None) -> None:
    """Calls `example(target, seed, *axes)`, which draws, and returns its `Outcome`. A missed goal exits with 1."""
    script = sys.modules["__main__"]
    parser = argparse.ArgumentParser(description=script.__doc__)
    parser.add_argument("--target", default=target, help=f"the chip to emulate (default: {target or 'floating point'})")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--plot", default=Path(script.__file__).with_suffix(".png").name, help="the picture to write")
    options = parser.parse_args()
    figure = Figure(figsize=(max(9, 4 * panels), 4.2), layout="constrained")
    try:
        axes = figure.subplots(1, panels, squeeze=False)[0]
        headline, solution, met = Outcome(*example(options.target, options.seed, *axes))
    except axonc.AxoncError as error:
        print(error, file=sys.stderr)
        sys.exit(error.exit_status)
    print(headline)
    if build := solution.build:
        cost = f"{solution.modelled_seconds:.3g} s and {solution.modelled_joules:.3g} J"
        print(f"{build.core_word}: {build.cores}; modelled: {cost}")
    figure.suptitle(f"{headline} ({f'emulated {options.target}' if options.target else 'floating point'})")
    figure.savefig(options.plot, dpi=110)
    print(f"wrote {options.plot}")
    if not met:
        sys.exit(1)


def raster(axes, solution, population: str, label: str) -> None:
    """The spikes up to the solution."""
    _, step, neuron = solution.recording.spikes[population].T
    axes.plot(step[step < solution.steps], neuron[step < solution.steps], ",", color="black")
    axes.set(xlabel="step", ylabel=label)
