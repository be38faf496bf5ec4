"""A PyNN script of many runs of 1 ms, with a `set` before each. It prints the CPU time of 1,000.

python -m axonc.pynn benchmarks/pynn_short_runs.py rate
"""

import json
import time

from pyNN.utility import get_simulator

RUNS = 1000
RUNS_WITH_WEIGHTS = 20  # NEST would take minutes for all, so its time and ours are scaled up from these

sim, options = get_simulator(("change", "parameter, rate, current, spike_times or weight"))
sim.setup(timestep=0.1, min_delay=0.1, spike_precision="on_grid", threads=1)
noise = sim.Population(100, sim.SpikeSourcePoisson(rate=20.0))
cue = sim.Population(10, sim.SpikeSourceArray())
cells = sim.Population(100, sim.IF_curr_exp(tau_refrac=2.0))
current = sim.DCSource(amplitude=0.1)
cells.inject(current)
feed = sim.Projection(noise, cells, sim.FixedProbabilityConnector(0.1), sim.StaticSynapse(weight=0.5, delay=1.0))
sim.Projection(cue, cells, sim.AllToAllConnector(), sim.StaticSynapse(weight=0.01, delay=1.0))
cells.record("spikes")
change = {
    "parameter": lambda level: cells.set(i_offset=level),
    "rate": lambda level: noise.set(rate=40 * level),
    "current": lambda level: current.set_parameters(amplitude=level),
    "spike_times": lambda level: cue.set(spike_times=[sim.get_current_time() + 0.5]),
    "weight": lambda level: feed.set(weight=level),
}[options.change]

runs = RUNS_WITH_WEIGHTS if options.change == "weight" else RUNS
sim.run(1.0)
change(0.2)
sim.run(1.0)
started = time.process_time()
for number in range(runs):
    change(0.25 + number / runs / 2)
    sim.run(1.0)
seconds = (time.process_time() - started) * RUNS / runs
print(json.dumps({"seconds": seconds, "spikes": cells.mean_spike_count()}))
sim.end()
