"""NEST's side of `stimuli.py`, which runs it with the Python that has NEST. Prints its results as JSON.

With the name of a change and a number of runs, it times those. Without arguments, it gives the voltages.
"""

import json
import sys
import time

import nest

DT = 0.1  # ms, and also the delay of each generator, by which its times are set early
CELL = {"C_m": 250.0, "tau_m": 20.0, "E_L": -65.0, "V_m": -65.0, "V_th": -50.0, "V_reset": -65.0, "t_ref": 2.0}
CELL |= {"tau_syn_ex": 5.0, "tau_syn_in": 5.0}
GENERATORS = {
    "constant": ("dc_generator", {"amplitude": 400.0, "start": 10 - DT, "stop": 60 - DT}),
    "steps": (
        "step_current_generator",
        {"amplitude_times": [10 - DT, 40 - DT, 70 - DT], "amplitude_values": [300.0, -100.0, 500.0]},
    ),
    # NEST's phase, in degrees, is that of time 0. This one has come round to 0 when the current starts.
    "sine": (
        "ac_generator",
        {"amplitude": 300.0, "offset": 250.0, "frequency": 20.0, "phase": -360 * 0.02 * (5 - DT), "start": 5 - DT},
    ),
}


def fresh():
    nest.ResetKernel()
    nest.resolution = DT


def voltages(generator, settings):
    fresh()
    cell = nest.Create("iaf_psc_exp", params=CELL)
    meter = nest.Create("voltmeter", params={"interval": 0.5})
    nest.Connect(nest.Create(generator, params=settings), cell, syn_spec={"delay": DT})
    nest.Connect(meter, cell, syn_spec={"delay": DT})
    nest.Simulate(101)
    return list(map(float, meter.events["V_m"][:200]))


def loop_seconds(change, runs):
    fresh()
    cells = nest.Create("iaf_psc_exp", 100, CELL)
    drive = nest.Create("poisson_generator", params={"rate": 100.0})
    cue = nest.Create("spike_generator")
    pulse = nest.Create("dc_generator", params={"amplitude": 100.0})
    nest.Connect(drive, cells, syn_spec={"weight": 50.0})
    nest.Connect(cue, cells, syn_spec={"weight": 50.0})
    nest.Connect(pulse, cells)
    nest.Connect(cells, cells, {"rule": "fixed_indegree", "indegree": 10}, {"weight": 5.0})
    nest.Connect(cells, nest.Create("spike_recorder"))
    synapses = nest.GetConnections(cells, cells)
    changes = {
        "nothing": lambda k: None,
        "parameter": lambda k: cells.set(I_e=float(k % 300)),
        "rate": lambda k: drive.set(rate=float(k)),
        "current": lambda k: pulse.set(amplitude=float(k % 300)),
        "spike times": lambda k: cue.set(spike_times=[k + 0.5]),
        "weights": lambda k: synapses.set(weight=1.0 + k % 9),
    }
    started = time.process_time()
    for run in range(runs):
        changes[change](run)
        nest.Simulate(1.0)
    return time.process_time() - started


if __name__ == "__main__":
    nest.verbosity = nest.VerbosityLevel.ERROR
    if sys.argv[1:]:
        print(json.dumps({"seconds": loop_seconds(sys.argv[1], int(sys.argv[2]))}))
    else:
        print(json.dumps({name: voltages(*generator) for name, generator in GENERATORS.items()}))
