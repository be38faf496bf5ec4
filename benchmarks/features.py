"""Times rate neurons, gap junctions, the library's learning rules and sweeps beside the quickest peer for each.

    python benchmarks/features.py [--brian2-python PYTHON] [--seed N] [--sizes small large] [CASE ...]

The seed draws a small and a large size for each case. Times are medians of CPU seconds on one thread, without either
side's compilation. The peer is Brian2's standalone mode, and NumPy or SciPy for rate neurons. The last column has a
figure of both runs, to show that they did the same work.
"""

import argparse
import os
import time
from collections.abc import Callable
from statistics import median
from typing import NamedTuple

os.environ["OPENBLAS_NUM_THREADS"] = "1"

import numpy as np
import scipy.sparse
from measure import HERE, heading, measure, row

import axonc
from axonc.nn import pA

REPEATS = 3
SWEPT_VALUES = 20

LEARNING = """
dt = 0.5 ms
let w = 500 pA / {fan_in}
population inputs[{fan_in} * 5] = coin(15 Hz * dt)
population teacher[{neurons}] = coin(5 Hz * dt)
population cells[{neurons}] = lif(i_offset = 190 pA, v = uniform(-65 mV, -50 mV))
connect inputs -> cells as feed : random(0.2), weight = w, rule = {rule}
record cells.spikes
"""
# features_brian2.py has each of these again, by the same name.
RULES = {
    "multiplicative_stdp": "multiplicative_stdp()",
    "nearest_stdp": "nearest_stdp()",
    "pair_stdp": "pair_stdp()",
    "guetig_stdp": "guetig_stdp(mu_plus = 0.4, mu_minus = 0.4)",
    "pfister_stdp": "pfister_stdp()",
    "triplet_stdp": "triplet_stdp()",
    "consolidation": "consolidation()",
    "vogels": "vogels(w_max = 2 * w, eta = w / 1000)",
    "supervised_stdp": "supervised_stdp(), reward = teacher",
    "tagged_reward": "tagged_reward(), reward = teacher",
    "rewarded_stdp": "rewarded_stdp(), reward = teacher",
    "rate_stabilising": "rate_stabilising(period = 100 ms)",
    "tsodyks_markram": "tsodyks_markram(tau_rec = 100 ms)",
    "stochastic_release": "stochastic_release()",
}
GAP_JUNCTIONS = """
dt = 0.5 ms
neuron cell {{
    param drive = 200 pA
    state v = -65 mV
    port gap: pA, continuous = true
    port g_gap: nS, weights_of = "gap"
    v' = (-65 mV - v) / 20 ms + (drive + gap - g_gap * v) / 250 pF
    method euler
    spike when v >= -50 mV {{ v = -65 mV }}
}}
population cells[{neurons}] = cell(drive = uniform(150 pA, 300 pA))
connect cells.v -> cells.gap : random({fan_in} / {neurons} / 2, symmetric = true),
    weight = uniform(0 nS, 4 nS) / {fan_in}
record cells.spikes
"""
SWEEP = """
dt = 0.5 ms
population cells[{neurons}] = lif(v = uniform(-65 mV, -50 mV))
connect cells -> cells : random({fan_in} / {neurons} / 2), weight = -200 pA / {fan_in}
record cells.spikes
"""
RATES = """
dt = 1 ms
neuron unit {{
    state x = 0, rate = 0
    port input
    step {{ x += 0.1 * (input - x + 0.5); rate = tanh(x) }}
    send rate
}}
population cells[{neurons}] = unit()
connect cells -> cells as feed : {connector}, weight = normal(0, 0.8) / sqrt({fan_in})
"""


class Size(NamedTuple):
    neurons: int
    fan_in: int
    steps: int


class Timing(NamedTuple):
    seconds: float
    figure: float  # the mean spikes of a neuron, or the mean rate of rate neurons


def sizes(seed: int) -> dict[str, Size]:
    generator = np.random.default_rng(seed)
    small = Size(*map(int, generator.integers([30, 20], [80, 40])), steps=50_000)
    large = Size(*map(int, generator.integers([1000, 200], [2000, 400])), steps=1_000)
    return {"small": small, "large": large}


def timed(run: Callable[[], float], prepare: Callable[[], None] = lambda: None) -> Timing:
    """`run` returns its figure. `prepare` comes before each run, and is not timed."""
    seconds = []
    for _ in range(REPEATS):
        prepare()
        started = time.process_time()
        figure = run()
        seconds.append(time.process_time() - started)
    return Timing(median(seconds), figure)


def time_loop(text: str, size: Size) -> Timing:
    with axonc.Loop(axonc.loads(text), threads=1) as loop:
        return timed(lambda: loop.run(size.steps).counts["cells"].mean(), prepare=loop.reset)


def time_sweep(size: Size) -> Timing:
    """A whole sweep, from the model's text. Brian2 runs its compiled program once for each value, with `run_args`."""

    def run() -> float:
        counts = []
        with axonc.Loop(axonc.loads(SWEEP.format(**size._asdict())), threads=1) as loop:
            for drive in np.linspace(200, 400, SWEPT_VALUES):
                loop.set("cells", i_offset=drive * pA)
                loop.reset()
                counts.append(loop.run(size.steps // 10).counts["cells"].mean())
        return np.mean(counts)

    run()
    return timed(run)


def time_rates(size: Size, is_dense: bool) -> tuple[Timing, Timing]:
    """On axonc, and as a loop of matrix products with the same weights."""
    fan_in = size.neurons if is_dense else size.fan_in // 4
    connector = "all()" if is_dense else f"fixed_in({fan_in})"
    network = axonc.loads(RATES.format(neurons=size.neurons, fan_in=fan_in, connector=connector))
    with axonc.Loop(network, threads=1) as loop:

        def run() -> float:
            loop.reset()
            loop.run(size.steps)
            return loop.read("cells.rate").mean()

        ours = timed(run)
        weights, pre, post = (loop.read(f"feed.{column}") for column in ("weight", "pre", "post"))
    matrix = scipy.sparse.csr_array((weights, (post, pre)), shape=(size.neurons, size.neurons))
    if is_dense:
        matrix = matrix.toarray()

    def products() -> float:
        x = np.zeros(size.neurons)
        rate = np.zeros(size.neurons)
        for _ in range(size.steps):
            x += 0.1 * (matrix @ rate - x + 0.5)
            np.tanh(x, out=rate)
        return rate.mean()

    return ours, timed(products)


def compare(case: str, size: Size, brian2_python: str | None) -> tuple[Timing, Timing | None]:
    if case.endswith("_rates"):
        return time_rates(size, is_dense=case == "dense_rates")
    if case == "sweep":
        ours = time_sweep(size)
    elif case == "gap_junctions":
        ours = time_loop(GAP_JUNCTIONS.format(**size._asdict()), size)
    else:
        ours = time_loop(LEARNING.format(rule=RULES[case], **size._asdict()), size)
    if brian2_python is None:
        return ours, None
    return ours, Timing(**measure(brian2_python, HERE / "features_brian2.py", case, *size).result)


def main() -> None:
    cases = ["dense_rates", "sparse_rates", "gap_junctions", "sweep", *RULES]
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("cases", nargs="*", default=cases, help=", ".join(cases))
    parser.add_argument("--brian2-python", help="an interpreter that has Brian2")
    parser.add_argument("--seed", type=int, default=1)
    parser.add_argument("--sizes", nargs="+", choices=["small", "large"], default=["small", "large"])
    options = parser.parse_args()
    heading("Case", "Neurons", "axonc", "Peer", "Ratio", "Figure of each")
    for case in options.cases:
        for size in map(sizes(options.seed).get, options.sizes):
            ours, theirs = compare(case, size, options.brian2_python)
            beside = ["", "", f"{ours.figure:.3g}"]
            if theirs:
                figures = f"{ours.figure:.3g} / {theirs.figure:.3g}"
                beside = [f"{theirs.seconds:.3g} s", f"{theirs.seconds / ours.seconds:.1f}x", figures]
            row(f"`{case}`", f"{size.neurons:,}", f"{ours.seconds:.3g} s", *beside)


if __name__ == "__main__":
    main()
