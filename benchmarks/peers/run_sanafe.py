"""Runs a mapped network of `loihi_networks.py` in SANA-FE. Prints its times, and the figures of a mean step, as JSON.

python run_sanafe.py MAPPING.npz STEPS simple|detailed
"""

import json
import sys
import time

import numpy as np
import sanafe

FULL_DECAY = 4096


def main() -> None:
    mapping = dict(np.load(sys.argv[1]))
    steps = int(sys.argv[2])
    started = time.perf_counter()
    architecture = sanafe.load_loihi()
    cores = architecture.cores()
    network = sanafe.Network()
    shared = {"threshold": float(mapping["threshold"])}
    group = network.create_neuron_group("cells", len(mapping["site"]), model_attributes=shared)
    columns = (mapping[name].tolist() for name in ("site", "bias", "decay", "kind"))
    for neuron, site, bias, decay, kind in zip(group, *columns, strict=True):
        own = {"bias": float(bias), "leak_decay": 1 - decay / FULL_DECAY}
        neuron.set_attributes(default_synapse_hw_name=f"loihi_{kind}_synapse", model_attributes=own)
        neuron.map_to_core(cores[site])
    synapses = mapping["synapses"]
    pairs = list(map(tuple, synapses[:, :2].tolist()))
    group.connect_neurons_sparse(group, {"w": synapses[:, 2].astype(float).tolist()}, pairs)

    chip = sanafe.SpikingChip(architecture)
    chip.load(network)
    built = time.perf_counter()
    result = chip.sim(steps, timing_model=sys.argv[3])
    ended = time.perf_counter()
    totals = {"seconds": result["sim_time"], "joules": result["energy"]["total"], "messages": result["packets_sent"]}
    run = {"run_seconds": ended - built, "whole_seconds": ended - started, "spikes": result["neurons_fired"]}
    print("\n" + json.dumps(run | {name: total / steps for name, total in totals.items()}))


if __name__ == "__main__":
    main()
