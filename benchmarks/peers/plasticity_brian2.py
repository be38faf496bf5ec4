"""The networks of plasticity.py in Brian2's standalone mode. It does one run for each line that it reads.

Arguments: the network, where the traces are kept (synapse or neuron), and the seconds of model time.
Event-driven traces in each synapse are the form that Brian2's manual gives. With one delay for all, traces in the
neurons give the same rule but for a shift of that delay, and spare two exponentials for each synaptic event.
"""

import json
import sys
import tempfile

import brian2 as b2
from brian2 import Hz, ms, mV, pA, pF, second

MEMBRANE = """
dv/dt = (rest - v) / (20*ms) + (exc + inh) / (200*pF) : volt (unless refractory)
dexc/dt = -exc / (5*ms) : amp
dinh/dt = -inh / (10*ms) : amp
"""
DEPRESS = "exc_post += w; w = clip(w - 0.0105 * w_max * {}, 0*pA, w_max)"
POTENTIATE = "w = clip(w + 0.01 * w_max * {}, 0*pA, w_max)"


def main(name: str, traces: str, seconds: float, folder: str) -> None:
    b2.set_device("cpp_standalone", build_on_run=False)
    b2.defaultclock.dt = 0.1 * ms
    b2.seed(1)
    recurrent, shared = name in ("recurrent", "delays"), traces == "neuron"
    names = {"rest": (-49 if recurrent else -60) * mV, "w_max": (32.4 if recurrent else 3.2) * pA, "pF": pF, "Hz": Hz}
    trace, jump = ("dz/dt = -z / (20*ms) : 1", "z += 1") if shared else ("", "")
    size = {"song": 1, "feedforward": 500}.get(name, 4000)
    cells = b2.NeuronGroup(
        size, MEMBRANE + trace, "exact", threshold="v >= -50*mV", reset=f"v = -60*mV\n{jump}", refractory=5.1 * ms
    )
    cells.v = "-60*mV + 10*mV * rand()"
    if recurrent:
        sources = cells[:3200]
        other = b2.Synapses(cells[3200:], cells, on_pre="inh_post -= 90*pA")
        other.connect(p=0.02)
    else:
        other = sources = b2.NeuronGroup(1000, trace, "exact", threshold="rand() < 15*Hz * dt", reset=jump or None)
    if shared:
        model, on_pre, on_post = "w : amp", DEPRESS.format("z_post"), POTENTIATE.format("z_pre")
    else:
        model = "w : amp\ndx/dt = -x / (20*ms) : 1 (event-driven)\ndy/dt = -y / (20*ms) : 1 (event-driven)"
        on_pre, on_post = DEPRESS.format("y") + "; x += 1", POTENTIATE.format("x") + "; y += 1"
    feed = b2.Synapses(
        sources, cells, model, on_pre=on_pre, on_post=on_post, delay=None if name == "delays" else 0.1 * ms
    )
    feed.connect(p=0.02 if recurrent else 1)
    feed.w = "16.2*pA" if recurrent else "3.2*pA * rand()"
    if name == "delays":
        feed.delay = "0.1*ms + 4.9*ms * rand()"
    spikes = b2.SpikeMonitor(cells)
    b2.Network(cells, other, feed, spikes).run(seconds * second, namespace=names)
    b2.device.build(directory=folder, run=False)
    for _ in sys.stdin:
        b2.device.run(with_output=False)
        figures = {"rate": float(spikes.num_spikes / size / seconds), "weight": float((feed.w[:] / pA).mean())}
        print(json.dumps({"seconds": b2.device._last_run_time, **figures}), flush=True)  # CPU time, with one thread


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        main(sys.argv[1], sys.argv[2], float(sys.argv[3]), scratch)
