"""Runs a standard network in Brian2's standalone mode, and prints the seconds of its loop and its spikes as JSON.

python run_brian2.py MODEL THREADS

It has the forms that are quickest there: one group of neurons without units, constants written into the code, one
current where both decay alike, and synapses that are sorted by source.
"""

import json
import os
import sys
import tempfile
from itertools import pairwise

import brian2
import networks
import numpy as np
from brian2 import Hz, ms

METHODS = {"current": "exact", "delta": "exact", "conductance": "rk2", "hh": "exponential_euler"}
# Traub and Miles' channels, with their rates shifted by -63 mV as in Brette et al. (2007).
CHANNEL_CURRENT = "20000 * m**3 * h * (50 - v) + 6000 * n**4 * (-90 - v)"
GATES = {  # the rates at which each opens and closes
    "m": ("0.32 * 4 / exprel((13 - (v + 63)) / 4)", "0.28 * 5 / exprel((v + 63 - 40) / 5)"),
    "h": ("0.128 * exp((17 - (v + 63)) / 18)", "4 / (1 + exp((40 - (v + 63)) / 5))"),
    "n": ("0.032 * 5 / exprel((15 - (v + 63)) / 5)", "0.5 * exp((10 - (v + 63)) / 40)"),
}


def inputs_of(cells: networks.Cells) -> tuple[str, str]:
    """The variables that excitatory and inhibitory weights are added to."""
    if cells.kind == "delta":
        return "v", "v"
    if cells.kind == "current" and cells.tau_exc == cells.tau_inh:
        return "exc", "exc"
    return "exc", "inh"  # an inhibitory conductance is negative here, like its weights


def make_neurons(model: networks.Model, rng: np.random.Generator) -> brian2.NeuronGroup:
    cells = model.cells
    sizes = [len(group.v) for group in model.groups]
    bias = np.repeat([group.bias for group in model.groups], sizes)
    decays = {"exc": cells.tau_exc, "inh": cells.tau_inh}
    synaptic = [name for name in decays if name in inputs_of(cells)]
    lines = [f"d{name}/dt = -{name} / ({decays[name]} * ms) : 1" for name in synaptic]

    currents = [f"{cells.c_m / cells.tau_m} * ({cells.v_rest} - v)"]
    if cells.kind == "current":
        currents += synaptic
    elif synaptic:
        currents.append(f"exc * ({cells.e_exc} - v) - inh * ({cells.e_inh} - v)")
    if np.ptp(bias):
        currents.append("bias")
        lines.append("bias : 1 (constant)")
    elif bias[0]:
        currents.append(str(bias[0]))
    is_hh = cells.kind == "hh"
    if is_hh:
        currents.append(CHANNEL_CURRENT)
        lines += [f"d{x}/dt = ({up} * (1 - {x}) - {down} * {x}) / ms : 1" for x, (up, down) in GATES.items()]
    lines.append(f"dv/dt = ({' + '.join(currents)}) / ({cells.c_m} * ms) : 1{'' if is_hh else ' (unless refractory)'}")

    neurons = brian2.NeuronGroup(
        sum(sizes),
        "\n".join(lines),
        threshold=f"v >= {cells.v_thresh}",
        reset=None if is_hh else f"v = {cells.v_reset}",
        refractory=(cells.t_ref + networks.DT) * ms,  # Brian2 counts the step of the spike
        method=METHODS[cells.kind],
    )
    neurons.v = np.concatenate([group.v for group in model.groups])
    if np.ptp(bias):
        neurons.bias = bias
    if is_hh:
        neurons.exc = rng.normal(40, 15, len(neurons))
        neurons.inh = -rng.normal(200, 120, len(neurons))
    return neurons


def uniform_synapses(link: networks.Link, source, neurons, variable: str, rng: np.random.Generator) -> brian2.Synapses:
    """Those of a link onto all the neurons, which have one weight and one delay."""
    is_jump = variable == "v"  # it must come before the threshold is tested, which takes it a step later
    delay = link.delay - networks.DT * is_jump
    synapses = brian2.Synapses(source, neurons, on_pre=f"{variable} += {link.weight}", delay=delay * ms)
    if is_jump:
        synapses.pre.when = "before_thresholds"
    if link.rule == "probability":
        synapses.connect(p=link.amount)
    else:
        pre = rng.integers(len(source), size=len(neurons) * link.amount, dtype=np.int16)
        by_source = pre.argsort(kind="stable").astype(np.int32)
        synapses.connect(i=pre[by_source], j=by_source // link.amount)
    return synapses


def varied_synapses(
    links: list[networks.Link], first: np.ndarray, neurons, rng: np.random.Generator
) -> brian2.Synapses:
    """Those of all links with a total, as one object. `first` has the first neuron of each group."""
    source, target, _, total, weight, delay, _ = map(np.array, zip(*links, strict=True))
    source, target, weight, mean_delay = (column.repeat(total) for column in (source, target, weight, delay))
    pre = rng.integers(first[source], first[source + 1])
    post = rng.integers(first[target], first[target + 1])
    delay = np.zeros(len(pre))
    while len(redrawn := np.flatnonzero(delay < networks.DT / 2)):
        delay[redrawn] = mean_delay[redrawn] * rng.normal(1, networks.DELAY_SPREAD, len(redrawn))

    by_source = pre.argsort(kind="stable")
    synapses = brian2.Synapses(neurons, neurons, "w : 1", on_pre="exc += w")
    synapses.connect(i=pre[by_source], j=post[by_source])
    synapses.w = weight[by_source] * rng.normal(1, networks.WEIGHT_SPREAD, len(pre))
    synapses.delay = np.rint(delay[by_source] / networks.DT) * networks.DT * ms
    return synapses


def make_network(model: networks.Model, neurons, rng: np.random.Generator) -> brian2.Network:
    first = np.cumsum([0, *(len(group.v) for group in model.groups)])
    groups = [neurons[int(start) : int(stop)] for start, stop in pairwise(first)]
    inputs = inputs_of(model.cells)
    network = brian2.Network(neurons)
    if model.links[0].varies:
        network.add(varied_synapses(model.links, first, neurons, rng))
    else:
        for link in model.links:
            network.add(uniform_synapses(link, groups[link.source], neurons, inputs[link.weight < 0], rng))
    when = "before_thresholds" if inputs[0] == "v" else "synapses"
    for cells, (_, _, drive) in zip(groups, model.groups, strict=True):
        if drive:
            network.add(brian2.PoissonInput(cells, inputs[0], drive.sources, drive.rate * Hz, drive.weight, when=when))
    return network


def main() -> None:
    rng = np.random.default_rng(1)
    model = networks.MODELS[sys.argv[1]](rng)
    threads = int(sys.argv[2])
    with tempfile.TemporaryDirectory() as folder:
        brian2.set_device("cpp_standalone", directory=folder, with_output=False)
        preferences = brian2.prefs.devices.cpp_standalone
        preferences.openmp_threads = 0 if threads == 1 else threads  # 0 leaves OpenMP out, which is quicker
        preferences.extra_make_args_unix = [f"-j{os.cpu_count()}"]
        brian2.defaultclock.dt = networks.DT * ms
        brian2.seed(1)
        neurons = make_neurons(model, rng)
        network = make_network(model, neurons, rng)
        monitor = brian2.SpikeMonitor(neurons)
        network.add(monitor)
        network.run(networks.DURATION * ms, namespace={})
        print(json.dumps({"run_seconds": brian2.device._last_run_time, "spikes": int(monitor.num_spikes)}))


if __name__ == "__main__":
    main()
