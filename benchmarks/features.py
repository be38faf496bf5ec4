"""Times rate neurons, gap junctions, the library's learning rules and sweeps beside the quickest peer for each.

    python benchmarks/features.py [--brian2-python PYTHON] [--seed N] [--sizes small large] [CASE ...]

The seed draws a small and a large size for each case. The peer is Brian2's standalone mode, and NumPy or SciPy for
rate neurons. Each side has one thread and a process of its own, and they take turns.

A loop's time is the median of its CPU seconds, with the least and the most. A whole script is timed once, from outside,
and includes all compilation. So is `axonc run`. The last column has a figure of both runs, to show that they did the
same work.
"""

import argparse
import os
import sys
import tempfile
from pathlib import Path
from typing import NamedTuple

os.environ["OPENBLAS_NUM_THREADS"] = "1"

import numpy as np
from measure import AXONC, PEERS, answer_calls, heading, measure, repeated, row, with_empty_cache

import axonc
from axonc.nn import pA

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
# peers/features_brian2.py has each of these again, by the same name.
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


def sizes(seed: int) -> dict[str, Size]:
    generator = np.random.default_rng(seed)
    small = Size(*map(int, generator.integers([30, 20], [80, 40])), steps=50_000)
    large = Size(*map(int, generator.integers([1000, 200], [2000, 400])), steps=4_000)
    return {"small": small, "large": large}


def rates_fan_in(case: str, size: Size) -> int:
    return size.neurons if case == "dense_rates" else size.fan_in // 4


def model_text(case: str, size: Size) -> str:
    if case in RULES:
        return LEARNING.format(rule=RULES[case], **size._asdict())
    if case.endswith("_rates"):
        fan_in = rates_fan_in(case, size)
        connector = "all()" if case == "dense_rates" else f"fixed_in({fan_in})"
        return RATES.format(neurons=size.neurons, fan_in=fan_in, connector=connector)
    return {"gap_junctions": GAP_JUNCTIONS, "sweep": SWEEP}[case].format(**size._asdict())


def serve(case: str, size: Size) -> None:
    """axonc's side. Its figure is the mean spikes of a neuron, or the mean rate of rate neurons."""
    with axonc.Loop(axonc.loads(model_text(case, size)), threads=1) as loop:

        def run() -> dict[str, float]:
            counts = loop.run(size.steps).counts["cells"]
            return {"figure": (loop.read("cells.rate") if case.endswith("_rates") else counts).mean()}

        def sweep() -> dict[str, float]:
            counts = []
            for drive in np.linspace(200, 400, SWEPT_VALUES):
                loop.set("cells", i_offset=drive * pA)
                loop.reset()
                counts.append(loop.run(size.steps // 10).counts["cells"].mean())
            return {"figure": np.mean(counts)}

        answer_calls(sweep if case == "sweep" else run, prepare=loop.reset)


def compare(case: str, size: Size, options: argparse.Namespace, folder: str) -> list[object]:
    ours = with_empty_cache(folder, sys.executable, __file__, "--serve", *size, "--", case)
    peer = [options.brian2_python, PEERS / "features_brian2.py", case, *size]
    if case.endswith("_rates"):
        peer = [sys.executable, PEERS / "rates_numpy.py", size.neurons, rates_fan_in(case, size), size.steps]
    own, other = repeated({"axonc": ours, "peer": peer}, options.repeats).values()

    command_seconds = ""
    if case != "sweep":
        model = Path(folder, "model.nn")
        model.write_text(model_text(case, size))
        command = with_empty_cache(folder, AXONC, "run", model, "--steps", size.steps, "--threads", 1)
        command_seconds = f"{measure(*command).seconds:.2f}"
    wholes = [f"{own.first_seconds:.2f}", command_seconds, f"{other.first_seconds:.2f}"]
    whole_ratio = f"{other.first_seconds / own.first_seconds:.1f}x"
    figures = f"{own.answer['figure']:.3g} / {other.answer['figure']:.3g}"
    return [own.seconds, other.seconds, other.seconds.over(own.seconds), *wholes, whole_ratio, figures]


def main() -> None:
    cases = ["dense_rates", "sparse_rates", "gap_junctions", "sweep", *RULES]
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("cases", nargs="*", default=cases, help=", ".join(cases))
    parser.add_argument("--brian2-python", default=sys.executable, help="an interpreter that has Brian2")
    parser.add_argument("--seed", type=int, default=1)
    parser.add_argument("--sizes", nargs="+", choices=["small", "large"], default=["small", "large"])
    parser.add_argument("--repeats", type=int, default=5)
    parser.add_argument("--serve", type=int, nargs=3, help=argparse.SUPPRESS)
    options = parser.parse_args()
    if options.serve:
        serve(options.cases[0], Size(*options.serve))
        return
    loops = ["Loop: axonc", "Peer", "Ratio"]
    heading("Case", "Neurons", *loops, "Whole script: axonc", "`axonc run`", "Peer", "Ratio", "Figure of each")
    with tempfile.TemporaryDirectory() as folder:
        for case in options.cases:
            for size in map(sizes(options.seed).get, options.sizes):
                row(f"`{case}`", f"{size.neurons:,}", *compare(case, size, options, folder))


if __name__ == "__main__":
    main()
