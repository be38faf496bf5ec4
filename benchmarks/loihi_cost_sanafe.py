"""The peer of `loihi_cost.py`: runs a mapped network in SANA-FE, and prints the figures of its mean step as JSON.

python loihi_cost_sanafe.py MAPPING.npz STEPS
"""

import json
import sys

import numpy as np
import sanafe

FULL_DECAY = 4096


def main() -> None:
    mapping = dict(np.load(sys.argv[1]))
    steps = int(sys.argv[2])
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
    result = chip.sim(steps, timing_model="detailed")
    totals = {"seconds": result["sim_time"], "joules": result["energy"]["total"], "messages": result["packets_sent"]}
    print("\n" + json.dumps({name: total / steps for name, total in totals.items()}))


if __name__ == "__main__":
    main()
