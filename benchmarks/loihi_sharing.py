"""Cores on both generations of Loihi, with and without shared weights and population axons.

python benchmarks/loihi_sharing.py [--cnn cnn_sinabs.nir]
"""

import argparse
from pathlib import Path

import axonc

EXAMPLES = Path(__file__).parent.parent / "examples"


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--cnn", type=Path, help="the N-MNIST network of the NIR paper")
    args = parser.parse_args()
    networks = {"N-MNIST CNN": axonc.load(args.cnn, dt=1, framework="nir")} if args.cnn else {}
    networks |= {f"`examples/{name}`": axonc.load(EXAMPLES / name) for name in ("mobilenet.nn", "brunel.nn")}

    print("| Network | Neurons | Synapses | Loihi cores | unshared | Loihi 2 cores | unshared |")
    print("|---" * 7 + "|")
    for name, network in networks.items():
        fits = [
            axonc.check(network, target, options={"share_weights": shared})
            for target in ("loihi", "loihi2")
            for shared in (True, False)
        ]
        synapses = sum(projection.connector.expected_count for projection in network.projections)
        cores = " | ".join(f"{fit['cores']:,}" for fit in fits)
        print(f"| {name} | {network.neuron_count:,} | {synapses:,.0f} | {cores} |", flush=True)


if __name__ == "__main__":
    main()
