"""A PyNN script with 80,000 synapses that learn or that tire.

python -m axonc.pynn benchmarks/pynn_plastic.py stdp
"""

from pyNN.random import NumpyRNG
from pyNN.utility import get_simulator

WEIGHT = 0.01  # nA

sim, options = get_simulator(("synapse", "stdp or tsodyks"))
sim.setup(timestep=0.1, min_delay=1.0, spike_precision="on_grid", threads=1)
if options.synapse == "stdp":
    timing = sim.SpikePairRule(tau_plus=20.0, tau_minus=20.0, A_plus=0.01, A_minus=0.0105)
    bounds = sim.AdditiveWeightDependence(w_min=0.0, w_max=2 * WEIGHT)
    synapse = sim.STDPMechanism(timing_dependence=timing, weight_dependence=bounds, weight=WEIGHT, delay=1.0)
else:
    synapse = sim.TsodyksMarkramSynapse(U=0.5, tau_rec=100.0, weight=4 * WEIGHT, delay=1.0)
inputs = sim.Population(1000, sim.SpikeSourcePoisson(rate=15.0))
cells = sim.Population(400, sim.IF_curr_exp(i_offset=0.7, tau_refrac=2.0))
sim.Projection(inputs, cells, sim.FixedProbabilityConnector(0.2, rng=NumpyRNG(seed=1)), synapse)
cells.record("spikes")
sim.run(2000.0)
print("spikes a neuron:", cells.mean_spike_count())
sim.end()
