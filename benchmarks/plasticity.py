"""Times plastic networks on the native engine and in Brian2's standalone mode, one thread each, and prints a table.

    python benchmarks/plasticity.py --brian2-python /path/to/python

Times are the median CPU seconds of the time loop, with the least and the most. Brian2 gets the quicker of its two ways
to keep traces, wherever both apply. A whole script is timed once, from outside, and includes all compilation.
"""

import argparse
import sys
import tempfile

from measure import PEERS, answer_calls, heading, repeated, row, with_empty_cache

import axonc

CELLS = """
dt = 0.1 ms
let cell(rest) = lif(
    c_m = 200 pF, v_rest = rest, v_thresh = -50 mV, v_reset = -60 mV, t_ref = 5 ms, tau_exc = 5 ms, tau_inh = 10 ms,
    v = uniform(-60 mV, -50 mV))
let additive(w_max) = stdp(w_min = 0 pA, w_max = w_max, a_plus = w_max / 100, a_minus = w_max * 0.0105)
"""
RECURRENT = """
population cells[4000] = cell(-49 mV)
connect cells[:3200] -> cells as feed : random(p = 0.02), weight = 16.2 pA, delay = {}, rule = additive(32.4 pA)
connect cells[3200:] -> cells : random(p = 0.02), weight = -90 pA
"""
FEEDFORWARD = """
population inputs[1000] = coin(15 Hz * dt)
population cells[{}] = cell(-60 mV)
connect inputs -> cells as feed : all(), weight = uniform(0 pA, 3.2 pA), rule = additive(3.2 pA)
"""
# Each network's text and its seconds of model time.
NETWORKS = {
    "song": (FEEDFORWARD.format(1), 20),
    "feedforward": (FEEDFORWARD.format(500), 2),
    "recurrent": (RECURRENT.format("0.1 ms"), 5),
    "delays": (RECURRENT.format("uniform(0.1 ms, 5 ms)"), 5),
}


def serve(name: str) -> None:
    text, seconds = NETWORKS[name]
    with axonc.Loop(axonc.loads(f"{CELLS}{text}record cells.spikes"), threads=1) as loop:

        def run() -> dict[str, float]:
            counts = loop.run(seconds * 10_000).counts["cells"]
            weights = loop.read("feed.weight") * 1e12
            return {"rate": counts.mean() / seconds, "weight": weights.mean(), "synapses": len(weights)}

        answer_calls(run, prepare=loop.reset)


def compare(name: str, options: argparse.Namespace, folder: str) -> list[object]:
    seconds = NETWORKS[name][1]
    commands = {"axonc": with_empty_cache(folder, sys.executable, __file__, "--serve", name)}
    for traces in ["synapse"] if name == "delays" else ["synapse", "neuron"]:
        commands[traces] = [options.brian2_python, PEERS / "plasticity_brian2.py", name, traces, seconds]
    runs = repeated(commands, options.repeats)
    ours = runs.pop("axonc")
    traces = min(runs, key=lambda traces: runs[traces].seconds)
    theirs = runs[traces]

    size = [f"{ours.answer['synapses']:,}", f"{seconds} s"]
    loops = [ours.seconds, f"{theirs.seconds}, by {traces}", theirs.seconds.over(ours.seconds)]
    wholes = f"{ours.first_seconds:.1f} / {theirs.first_seconds:.1f}"
    figures = [f"{ours.answer[key]:.2f} / {theirs.answer[key]:.2f}" for key in ("rate", "weight")]
    return [*size, *loops, wholes, *figures]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("networks", nargs="*", default=list(NETWORKS), help=", ".join(NETWORKS))
    parser.add_argument("--brian2-python", default=sys.executable, help="an interpreter that has Brian2")
    parser.add_argument("--repeats", type=int, default=5)
    parser.add_argument("--serve", action="store_true", help=argparse.SUPPRESS)
    options = parser.parse_args()
    if options.serve:
        serve(options.networks[0])
        return
    loops = ["Loop: axonc", "Brian2", "Ratio"]
    heading("Network", "Plastic synapses", "Model time", *loops, "Whole script", "Rate (Hz)", "Mean weight (pA)")
    with tempfile.TemporaryDirectory() as folder:
        for name in options.networks:
            row(f"`{name}`", *compare(name, options, folder))


if __name__ == "__main__":
    main()
