"""The cases of features.py in Brian2's standalone mode. It does one run for each line that it reads.

    python features_brian2.py CASE NEURONS FAN_IN STEPS

Each rule has its quickest form: traces are kept in the neurons, and synapses are visited only at spikes wherever the
rule allows it. Units are mV, ms, nS, pF and pA, and a weight is a share of twice its initial value.
"""

import json
import os
import resource
import sys
import tempfile
import time

import brian2 as b2
import numpy as np
from brian2 import ms

DT = 0.5
SWEPT_VALUES = 20
MEMBRANE = """dv/dt = (-65 - v) / (20*ms) + (current + drive) / (250*ms) : 1 (unless refractory)
              dcurrent/dt = -current / (5*ms) : 1"""

DELIVER = "current_post += scale * w; "
DEPRESS = "w = clip(w - 0.0105 * fast_post, 0, 1)"
POTENTIATE = "w = clip(w + 0.01 * fast_pre, 0, 1)"
TRIPLET = "w = clip(w + 0.01 * fast_pre * slow_post, 0, 1)"
RELEASE = """x = 1 - (1 - x) * exp((last - t / ms) / 100)
             current_post += scale * w * 0.5 * x
             x *= 0.5
             last = t / ms"""
# Each rule's arguments of `Synapses`. `regularly` has code for all synapses, and its period in ms.
RULES = {
    "multiplicative_stdp": {
        "on_pre": DELIVER + "w = clip(w - 0.0105 * w * fast_post, 0, 1)",
        "on_post": "w = clip(w + 0.01 * (1 - w) * fast_pre, 0, 1)",
    },
    "nearest_stdp": {"on_pre": DELIVER + DEPRESS, "on_post": POTENTIATE},
    "pair_stdp": {"on_pre": DELIVER + DEPRESS.replace("0.0105", "0.01"), "on_post": POTENTIATE},
    "guetig_stdp": {
        "on_pre": "w = clip(w - 0.01 * w**0.4 * fast_post, 0, 1); " + DELIVER,
        "on_post": "w = clip(w + 0.01 * (1 - w)**0.4 * fast_pre, 0, 1)",
    },
    "pfister_stdp": {"on_pre": DELIVER + DEPRESS, "on_post": "w = clip(w + 0.01 * fast_pre * (1 + slow_post), 0, 1)"},
    "triplet_stdp": {"on_pre": DELIVER + DEPRESS, "on_post": TRIPLET},
    "consolidation": {
        "states": ["tag"],
        "on_pre": DELIVER + DEPRESS,
        "on_post": "w = clip(w + 0.01 * fast_pre * slow_post - 0.25 * (w - tag) * fast_post, 0, 1)",
        "regularly": ("tag += 0.01 * (w - tag) - 0.01 * tag * (0.5 - tag) * (1 - tag)", DT),
    },
    "vogels": {
        "on_pre": DELIVER + "w = clip(w + 0.0005 * (fast_post - 0.12), 0, 1)",
        "on_post": "w = clip(w + 0.0005 * fast_pre, 0, 1)",
    },
    "supervised_stdp": {
        "on_pre": DELIVER,
        "on_post": "w = clip(w - fast_pre / 1024, -1, 1)",
        "on_reward": "w = clip(w + fast_pre / 1024, -1, 1)",
    },
    "tagged_reward": {
        "states": ["tag"],
        "on_pre": DELIVER + "tag -= 0.01 * fast_post",
        "on_post": "tag += 0.01 * fast_pre",
        "regularly": ("w = clip(w + dopamine_post * tag, 0, 1); tag *= 63 / 64.", DT),
    },
    "rewarded_stdp": {
        "states": ["tag"],
        "on_pre": DELIVER + "tag = clip(tag - 0.0525 * fast_post, -1, 1)",
        "on_post": "tag = clip(tag + 0.05 * fast_pre, -1, 1)",
        "regularly": (f"w = clip(w + {DT / 1000} * dopamine_post * tag, 0, 1); tag *= {np.exp(-DT / 1000)}", DT),
    },
    "rate_stabilising": {
        "states": ["pairs", "armed"],
        "on_pre": DELIVER + "armed = 1",
        "on_post": "pairs += armed * fast_pre; armed = 0",
        "regularly": (
            "w = clip(floor(63 * w + pairs / 16 - (slow_post - 3) / 8 + rand()), 0, 63) / 63; pairs = 0",
            100,
        ),
    },
    "tsodyks_markram": {"states": ["x", "last"], "on_pre": RELEASE},
    "stochastic_release": {"on_pre": "current_post += scale * w * int(rand() < 0.5)"},
}


def traces(code, side, nearest):
    """The equations and the reset of the traces that the rule reads on one side."""
    taus = {name: tau for name, tau in (("fast", 20), ("slow", 100)) if f"{name}_{side}" in code}
    equations = "".join(f"\nd{name}/dt = -{name} / ({tau}*ms) : 1" for name, tau in taus.items())
    return equations, "".join(f"\n{name} {'=' if nearest else '+='} 1" for name in taus)


def lif(neurons, equations, reset="", **options):
    cells = b2.NeuronGroup(
        neurons, equations, "exact", threshold="v >= -50", reset="v = -65" + reset, refractory=2.5 * ms, **options
    )
    cells.v = "-65 + 15 * rand()"
    return cells


def learning(case, neurons, fan_in):
    rule = RULES[case]
    code = repr(rule)
    equations, reset = traces(code, "pre", case == "nearest_stdp")
    inputs = b2.NeuronGroup(5 * fan_in, equations, "exact", threshold=f"rand() < {0.015 * DT}", reset=reset or None)
    equations, reset = traces(code, "post", case == "nearest_stdp")
    events = {}
    if "dopamine" in code:
        equations += f"\nddopamine/dt = -dopamine / ({2 if case == 'tagged_reward' else 200}*ms) : 1"
    if "dopamine" in code or "on_reward" in rule:
        events["reward"] = f"rand() < {0.005 * DT}"
    cells = lif(neurons, MEMBRANE + equations, reset, events=events, namespace={"drive": 190})
    if "dopamine" in code:
        cells.run_on_event("reward", "dopamine += 1")

    on_post = {event: rule[f"on_{event}"] for event in ("post", "reward") if f"on_{event}" in rule}
    feed = b2.Synapses(
        inputs,
        cells,
        "\n".join(f"{state} : 1" for state in ["w", *rule.get("states", [])]),
        on_pre=rule["on_pre"].rstrip("; "),
        on_post=on_post or None,
        on_event={"pre": "spike"} | {event: "spike" if event == "post" else event for event in on_post},
        namespace={"scale": 1000 / fan_in},
    )
    feed.connect(p=0.2)
    feed.w = 0.5
    if case == "consolidation":
        feed.tag = 0.5
    if "regularly" in rule:
        update, period = rule["regularly"]
        feed.run_regularly(update, dt=period * ms)
    return cells, inputs, feed


def gap_junctions(neurons, fan_in):
    equations = """dv/dt = (-65 - v) / (20*ms) + (drive + others - total * v) / (250*ms) : 1
                   drive : 1 (constant)
                   total : 1 (constant)
                   others : 1"""
    cells = b2.NeuronGroup(neurons, equations, "euler", threshold="v >= -50", reset="v = -65")
    generator = np.random.default_rng(1)
    joined = np.triu(generator.random((neurons, neurons)) < fan_in / neurons / 2, 1)
    conductances = joined * generator.uniform(0, 4 / fan_in, joined.shape)
    conductances += conductances.T
    cells.v = -65
    cells.drive = generator.uniform(150, 300, neurons)
    cells.total = conductances.sum(axis=0)
    pre, post = conductances.nonzero()
    junctions = b2.Synapses(cells, cells, "g : 1 (constant)\nothers_post = g * v_pre : 1 (summed)")
    junctions.connect(i=pre, j=post)
    junctions.g = conductances[pre, post]
    return cells, junctions


def sweep(neurons, fan_in):
    cells = lif(neurons, MEMBRANE + "\ndrive : 1 (shared, constant)")
    inhibition = b2.Synapses(cells, cells, on_pre=f"current_post -= {200 / fan_in}")
    inhibition.connect(j=f"k for k in sample(N_post, p={fan_in / neurons / 2})")
    return cells, inhibition


def cpu_seconds():
    children = resource.getrusage(resource.RUSAGE_CHILDREN)
    return time.process_time() + children.ru_utime + children.ru_stime


def main(case, neurons, fan_in, steps, folder):
    b2.set_device("cpp_standalone", build_on_run=False)
    b2.prefs.devices.cpp_standalone.extra_make_args_unix = [f"-j{os.cpu_count()}"]
    b2.BrianLogger.log_level_error()
    b2.defaultclock.dt = DT * ms
    b2.seed(1)
    if case in RULES:
        cells, *others = learning(case, neurons, fan_in)
    else:
        cells, *others = {"gap_junctions": gap_junctions, "sweep": sweep}[case](neurons, fan_in)
    spikes = b2.SpikeMonitor(cells)
    b2.Network(cells, spikes, *others).run((steps // 10 if case == "sweep" else steps) * DT * ms, namespace={})
    b2.device.build(directory=folder, run=False)

    def once():
        b2.device.run(with_output=False)
        return b2.device._last_run_time, spikes.num_spikes / neurons

    def swept():
        started = cpu_seconds()
        counts = []
        for drive in np.linspace(200, 400, SWEPT_VALUES):
            b2.device.run(with_output=False, run_args={cells.drive: drive})
            counts.append(spikes.num_spikes / neurons)
        return cpu_seconds() - started, np.mean(counts)

    for _ in sys.stdin:
        seconds, figure = swept() if case == "sweep" else once()
        print(json.dumps({"seconds": seconds, "figure": float(figure)}), flush=True)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        main(sys.argv[1], *map(int, sys.argv[2:]), scratch)
