"""Runs a network of `loihi_networks.py` on nengo-loihi's emulator, and prints its times as JSON.

python run_nengo_loihi.py NETWORK.json STEPS
"""

import json
import sys
import time
import warnings
from pathlib import Path

import nengo
import nengo_loihi
import numpy as np
import scipy.sparse

DT = 0.001
FULL_DECAY = 4096


def build(description: dict) -> nengo.Network:
    """Nengo's threshold is 1, so weights and biases are scaled to the current that raises v as far in a step."""
    with nengo.Network(seed=0) as network:
        nengo_loihi.add_params(network)
        ensembles = []
        currents = []
        for layer in description["layers"]:
            leak = layer["decay"] / FULL_DECAY
            neuron = nengo.LIF(tau_rc=-DT / np.log1p(-leak), tau_ref=0) if leak else nengo.SpikingRectifiedLinear()
            currents.append(1 / (leak or DT) / description["threshold"])
            bias = np.array(layer["bias"]) * currents[-1]
            ensembles.append(nengo.Ensemble(len(bias), 1, neuron_type=neuron, gain=np.ones(len(bias)), bias=bias))

        for link in description["links"]:
            source = ensembles[link["source"]]
            target = ensembles[link["target"]]
            weights = np.array(link["weights"]) * currents[link["target"]] * DT
            if link["kind"] == "conv":
                shape = description["layers"][link["source"]]["shape"]
                outputs, _, *window = weights.shape
                kernel = weights.transpose(2, 3, 1, 0)
                strides = (link["stride"],) * 2
                transform = nengo.Convolution(outputs, shape, window, strides, channels_last=False, init=kernel)
            else:
                shape = (target.n_neurons, source.n_neurons)
                matrix = scipy.sparse.csr_matrix((weights, (link["post"], link["pre"])), shape)
                transform = matrix.toarray() if link["kind"] == "dense" else nengo.Sparse(shape, init=matrix)
            nengo.Connection(source.neurons, target.neurons, transform=transform, synapse=None)
    return network


def main() -> None:
    warnings.simplefilter("ignore")
    description = json.loads(Path(sys.argv[1]).read_bytes())
    started = time.perf_counter()
    with nengo_loihi.Simulator(build(description), dt=DT, target="sim", progress_bar=False) as simulator:
        built = time.perf_counter()
        emulator = simulator.sims["emulator"]
        emulator.run_steps(int(sys.argv[2]))
        ended = time.perf_counter()
        spikes = int(emulator.compartment.spike_count.sum())
        cores = len(simulator.model.blocks)
    print(
        json.dumps({"run_seconds": ended - built, "whole_seconds": ended - started, "spikes": spikes, "cores": cores})
    )


if __name__ == "__main__":
    main()
