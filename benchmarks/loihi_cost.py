"""Loihi's modelled time and energy beside SANA-FE's detailed model, on the same networks and the same mappings.

    python benchmarks/loihi_cost.py --sanafe PYTHON [--seed N] [NETWORK ...]

Each network is compiled with several limits on the neurons of a core. SANA-FE then gets every neuron on the core that
it has here, and simulates the network itself. It has no static power, so that is left out of the energy.
"""

import argparse
import tempfile
from pathlib import Path

import numpy as np
from loihi_networks import NETWORKS, Sketch, for_sanafe
from measure import PEERS, heading, measure, row

import axonc

NEURONS_PER_CORE = (1024, 400, 150)


def compare(name: str, seed: int, steps: int, sanafe: str, folder: Path) -> None:
    sketch = Sketch(seed)
    NETWORKS[name](sketch)
    network = sketch.builder.build()
    for limit in NEURONS_PER_CORE:
        build = axonc.compile(network, target="loihi", options={"neurons_per_core": limit})
        cost = axonc.run(build, steps=steps).cost
        joules = (cost.joules - cost.figures["static_joules"]) / steps
        np.savez(folder / "mapping.npz", **for_sanafe(sketch, network, build))
        peer = measure(sanafe, PEERS / "run_sanafe.py", folder / "mapping.npz", steps, "detailed").result
        row(
            name,
            build.cores,
            f"{cost.figures['messages'] / steps:,.0f} / {peer['messages']:,.0f}",
            f"{cost.step_seconds * 1e6:.1f} / {peer['seconds'] * 1e6:.1f}",
            f"{cost.step_seconds / peer['seconds'] - 1:+.0%}",
            f"{joules * 1e6:.3f} / {peer['joules'] * 1e6:.3f}",
            f"{joules / peer['joules'] - 1:+.0%}",
            f"{build.summary['modelled_step_seconds'] * 1e6:.1f}",
        )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("networks", nargs="*", default=list(NETWORKS), help=f"of {', '.join(NETWORKS)}")
    parser.add_argument("--sanafe", required=True, metavar="PYTHON", help="an interpreter that has SANA-FE")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--steps", type=int, default=200)
    arguments = parser.parse_args()
    print("Each pair is axonc / SANA-FE, for a mean step.")
    heading("Network", "Cores", "Messages", "Time, µs", "Difference", "Energy, µJ", "Difference", "Estimate, µs")
    with tempfile.TemporaryDirectory() as folder:
        for name in arguments.networks:
            compare(name, arguments.seed, arguments.steps, arguments.sanafe, Path(folder))


if __name__ == "__main__":
    main()
