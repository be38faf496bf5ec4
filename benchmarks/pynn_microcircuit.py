"""The microcircuit of examples/microcircuit.nn at a scale of 0.1, as a PyNN script.

python -m axonc.pynn benchmarks/pynn_microcircuit.py
"""

import numpy as np
from peers import networks
from pyNN.random import NumpyRNG, RandomDistribution
from pyNN.utility import get_simulator

NA_PER_PA = 1e-3

model = networks.microcircuit(np.random.default_rng(1))
tau_syn = model.cells.tau_exc

sim, _ = get_simulator()
sim.setup(timestep=0.1, min_delay=0.1, max_delay=10.0, spike_precision="on_grid", threads=1)
rng = NumpyRNG(seed=1)
layers = []
for v, bias, drive in model.groups:
    offset = bias * NA_PER_PA
    cell = sim.IF_curr_exp(cm=0.25, tau_m=10.0, tau_refrac=2.0, tau_syn_E=tau_syn, tau_syn_I=tau_syn, i_offset=offset)
    cells = sim.Population(len(v), cell, initial_values={"v": v})
    cells.record("spikes")
    sources = sim.Population(cells.size, sim.SpikeSourcePoisson(rate=drive.sources * drive.rate))
    synapse = sim.StaticSynapse(weight=drive.weight * NA_PER_PA, delay=drive.delay)
    sim.Projection(sources, cells, sim.OneToOneConnector(), synapse)
    layers.append(cells)

for link in model.links:
    mean = link.weight * NA_PER_PA
    receptor, bounds = ("excitatory", (0, np.inf)) if mean > 0 else ("inhibitory", (-np.inf, 0))
    synapse = sim.StaticSynapse(
        weight=RandomDistribution("normal_clipped", (mean, abs(mean) * networks.WEIGHT_SPREAD, *bounds), rng=rng),
        delay=RandomDistribution(
            "normal_clipped", (link.delay, link.delay * networks.DELAY_SPREAD, 0.1, 10.0), rng=rng
        ),
    )
    connector = sim.FixedTotalNumberConnector(link.amount, rng=rng)
    sim.Projection(layers[link.source], layers[link.target], connector, synapse, receptor_type=receptor)

sim.run(1000.0)
print("rates (Hz):", *(f"{cells.mean_spike_count():.2f}" for cells in layers))
sim.end()
