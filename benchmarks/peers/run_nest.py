"""Runs a standard network in NEST, and prints the seconds of its loop and its spikes as JSON.

python run_nest.py MODEL THREADS
"""

import json
import os
import sys
import time

import networks
import numpy as np

os.environ["PYNEST_QUIET"] = "1"
import nest

RULES = {
    "probability": ("pairwise_bernoulli", "p"),
    "in_degree": ("fixed_indegree", "indegree"),
    "total": ("fixed_total_number", "N"),
}
SYNAPSE = "static_synapse_hpc"  # the quickest


def neuron(cells: networks.Cells) -> tuple[str, dict]:
    """NEST's model, and its parameters."""
    shared = {"C_m": cells.c_m, "E_L": cells.v_rest, "V_th": cells.v_thresh, "V_reset": cells.v_reset}
    shared["t_ref"] = cells.t_ref
    if cells.kind == "delta":
        return "iaf_psc_delta", {**shared, "tau_m": cells.tau_m}
    shared |= {"tau_syn_ex": cells.tau_exc, "tau_syn_in": cells.tau_inh}
    if cells.kind == "current":
        return "iaf_psc_exp", {**shared, "tau_m": cells.tau_m}
    if cells.kind == "conductance":
        return "iaf_cond_exp", {**shared, "g_L": cells.c_m / cells.tau_m, "E_ex": cells.e_exc, "E_in": cells.e_inh}
    sys.exit(f"this script has no neurons of the kind '{cells.kind}'")


def connect(link: networks.Link, source, target) -> None:
    weight = link.weight
    delay = link.delay
    if link.varies:
        weight = nest.random.normal(weight, abs(weight) * networks.WEIGHT_SPREAD)
        delay = nest.random.normal(delay, delay * networks.DELAY_SPREAD)
        delay = nest.math.redraw(delay, min=networks.DT / 2, max=networks.DURATION)
    rule, key = RULES[link.rule]
    synapse = {"synapse_model": SYNAPSE, "weight": weight, "delay": delay}
    nest.Connect(source, target, {"rule": rule, key: link.amount}, synapse)


def main() -> None:
    model = networks.MODELS[sys.argv[1]](np.random.default_rng(1))
    nest.verbosity = nest.VerbosityLevel.ERROR
    nest.set(resolution=networks.DT, local_num_threads=int(sys.argv[2]), rng_seed=1)
    name, parameters = neuron(model.cells)
    groups = [nest.Create(name, len(group.v), {**parameters, "I_e": group.bias}) for group in model.groups]
    everyone = sum(groups[1:], groups[0])
    everyone.V_m = np.concatenate([group.v for group in model.groups])

    for link in model.links:
        connect(link, groups[link.source], everyone if link.target is None else groups[link.target])
    for cells, (_, _, drive) in zip(groups, model.groups, strict=True):
        if drive:
            generator = nest.Create("poisson_generator", params={"rate": drive.sources * drive.rate})
            nest.Connect(generator, cells, syn_spec={"weight": drive.weight, "delay": drive.delay})
    recorder = nest.Create("spike_recorder")
    # A shorter delay would make the threads meet more often.
    nest.Connect(everyone, recorder, syn_spec={"delay": min(link.delay for link in model.links)})

    with nest.RunManager():
        started = time.perf_counter()
        nest.Run(networks.DURATION)
        seconds = time.perf_counter() - started
    print(json.dumps({"run_seconds": seconds, "spikes": recorder.n_events}))


if __name__ == "__main__":
    main()
