"""The emulator's arithmetic against the vendor's binaries, where it is most likely to part from them."""

from pathlib import Path

import pytest

import axonc
from support import firmware_fuzzer
from support.spinnaker_catalogue import CATALOGUE

pytest.importorskip("spinnman")
pytest.importorskip("unicorn")
pytestmark = pytest.mark.slow

EXAMPLES = Path(__file__).parents[4] / "examples"
VARIED = "i_offset = uniform(150 pA, 600 pA), tau_m = uniform(5 ms, 40 ms), t_ref = uniform(0 ms, 5 ms)"
SOFT_BOUNDS = """rule soft {
    param w_max = 300 pA, k = 0.02
    trace x on pre, tau = 20 ms
    trace y on post, tau = 30 ms
    on pre { weight = clip(weight - k * y * weight, 0 pA, w_max) }
    on post { weight = clip(weight + k * x * (w_max - weight), 0 pA, w_max) }
}
"""


def fed(model, synapses, dt=1, cells=30, source="noise[60] = poisson(rate = 40 Hz)"):
    return f"""
        dt = {dt} ms
        population {source}
        population cells[{cells}] = {model}
        connect noise -> cells as feed : {synapses}
        record cells.spikes, cells.v
    """


def static(model, weight, dt=0.1):
    return fed(model, f"random(p = 0.5), weight = {weight}, delay = uniform({dt} ms, {20 * dt} ms)", dt)


def plastic(model, weight, rule, **others):
    return fed(model, f"random(p = 0.5), weight = {weight}, delay = uniform(1 ms, 3 ms), rule = {rule}", **others)


LONG_DELAYS = fed("lif()", "random(p = 0.3), weight = normal(100 pA, 150 pA), delay = uniform(1 ms, 120 ms)", cells=300)
LONG_DELAYS += "connect cells -> cells : fixed_in(5), weight = -40 pA, delay = uniform(1 ms, 200 ms)"
STDP = plastic("lif()", "uniform(20 pA, 150 pA)", "stdp(a_plus = 2 pA)")
SLOW_TRACES = "stdp(a_plus = 0.1 pA, tau_minus = 100 ms, tau_plus = 100 ms)"
SPLITTING = "multiplicative_stdp()"  # only `lif` shares a binary with it
CASES = {
    **{binary: (text, {}) for binary, text in CATALOGUE.items()},
    "alpha current": (CATALOGUE["IF_curr_alpha"] + "record cells.i_exc", {}),
    "bias": (f"dt = 1 ms\npopulation cells[64] = lif({VARIED})\nrecord cells.spikes, cells.v", {}),
    "bias, short steps": (f"dt = 0.1 ms\npopulation cells[64] = lif({VARIED})\nrecord cells.spikes, cells.v", {}),
    "lif": (
        static("lif(tau_exc = uniform(0.5 ms, 10 ms), tau_inh = uniform(0.5 ms, 10 ms))", "normal(200 pA, 150 pA)"),
        {},
    ),
    "delta": (static("lif_delta(tau_m = uniform(5 ms, 40 ms))", "normal(1 mV, 2 mV)"), {}),
    "conductance": (static("lif_cond(tau_m = uniform(5 ms, 40 ms))", "normal(3 nS, 4 nS)"), {}),
    "izhikevich": (static("izhikevich()", "normal(4 mV, 4 mV)"), {}),
    "izhikevich, long steps": (static("izhikevich()", "normal(4 mV, 4 mV)", dt=1), {}),
    "delays": (LONG_DELAYS, {"neurons_per_core": 256}),
    "delays, narrower cores": (LONG_DELAYS, {"neurons_per_core": 200}),
    "spilled rows": (
        fed("lif()", "all(), weight = normal(20 pA, 50 pA)", cells=200)
        + "connect noise -> cells : all(), weight = normal(20 pA, 50 pA), delay = 4 ms",
        {"neurons_per_core": 256},
    ),
    "saturation": (
        fed(
            "lif_cond()", "all(), weight = normal(20 nS, 30 nS)", cells=8, source="noise[150] = poisson(rate = 900 Hz)"
        ),
        {},
    ),
    "stdp": (STDP, {}),
    "backpropagation": (STDP, {"backprop_delay": True}),
    "multiplicative": (SOFT_BOUNDS + plastic("lif()", "uniform(20 pA, 150 pA)", "soft()"), {}),
    "stdp, conductance": (plastic("lif_cond()", "uniform(1 nS, 3 nS)", "stdp(a_plus = 0.05 nS)"), {}),
    "stdp, delta": (plastic("lif_delta()", "uniform(0.5 mV, 2 mV)", "stdp(a_plus = 0.02 mV)"), {}),
    "stdp, izhikevich": (plastic("izhikevich()", "uniform(2 mV, 6 mV)", "stdp(a_plus = 0.05 mV)"), {}),
    "split cores, conductance": (plastic("lif_cond()", "2 nS", SPLITTING) + "record cells.g_exc", {}),
    "split cores, current": (plastic("lif_adaptive()", "100 pA", SPLITTING) + "record cells.i_exc", {}),
    "split cores, izhikevich": (plastic("izhikevich()", "uniform(2 mV, 6 mV)", SPLITTING), {}),
    "stdp, fast target": (plastic("lif(i_offset = 2 nA)", "uniform(20 pA, 150 pA)", SLOW_TRACES), {}),
    "stdp, fast source": (
        plastic("lif()", "uniform(10 pA, 30 pA)", SLOW_TRACES, source="noise[60] = poisson(rate = 200 Hz)"),
        {},
    ),
    "stdp, two spikes in a step": (
        plastic(
            "lif(i_offset = 1 nA)",
            "100 pA",
            "stdp(a_plus = 10 pA)",
            source="noise[1] = spike_list(index = [0, 0, 0, 0], time = [10, 20, 20, 30] * ms)",
        ),
        {},
    ),
}


@pytest.mark.filterwarnings("ignore::axonc.compiler.diagnostics.AxoncWarning")
@pytest.mark.parametrize("case", CASES)
def test_case(case):
    text, options = CASES[case]
    build = axonc.compile(axonc.loads(text), "spinnaker", options=options)
    recording = axonc.run(build, 50 if case == "saturation" else 400, firmware=True)
    assert len(recording["cells.spikes"])
    if case in ("saturation", "lif"):
        assert (recording.figures["saturations"] > 0) == (recording.figures["overflows"] > 0) == (case == "saturation")


@pytest.mark.parametrize("name", ["cuba", "coba"])
def test_example(name):
    build = axonc.compile(axonc.load(EXAMPLES / f"{name}.nn"), "spinnaker", options={"neurons_per_core": 256})
    assert sum(map(len, axonc.run(build, 100, firmware=True).spikes.values()))


def test_random_networks():
    outcomes = [firmware_fuzzer.outcome(seed) for seed in range(18)]
    assert outcomes.count("exact") >= 9, outcomes
