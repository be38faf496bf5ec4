"""The library's models and rules, each beside its counterpart in NEST or Brian2, on one fixed input.

Run this file where both are installed to write their results to `GOLDEN`. It does not import axonc.
"""

from pathlib import Path

import numpy as np

GOLDEN = Path(__file__).parents[1] / "data" / "library-golden.npz"
DT = 0.1  # ms, as are all times here
STEPS = 1000
DELAY = 1.0
EXCITATORY = [3.0, 9.1, 11.3, 12.0, 25.7, 40.2, 41.0, 41.5, 63.3, 80.8, 95.0]
INHIBITORY = [18.4, 50.5, 52.0, 71.9]
TEACHER = [5.5, 13.9, 20.0, 23.1, 47.7, 70.0, 88.2]  # when the target of a rule fires

_LIF = {"C_m": 250.0, "E_L": -65.0, "V_m": -65.0, "V_reset": -65.0, "t_ref": 2.0, "I_e": 300.0}
_CURRENTS = _LIF | {"tau_m": 20.0, "V_th": -50.0}
_CONDUCTANCES = _LIF | {"g_L": 12.5, "E_ex": 0.0, "E_in": -80.0, "tau_syn_ex": 5.0, "tau_syn_in": 5.0}
_FAST = {"tau_syn_ex": 2.0, "tau_syn_in": 2.0}
_ESCAPE = {"V_T_star": -50.0, "Delta_V": 1e-6, "lambda_0": 1.0}  # so sharp that chance plays no part
_AFTER_SPIKE = {"tau_sfa": 100.0, "E_sfa": -75.0, "q_sfa": 15.0, "tau_rr": 2.0, "E_rr": -75.0, "q_rr": 3000.0}
_ADEX = {"I_e": 300.0, "E_in": -80.0, "V_reset": -70.6, **_FAST}

# Our model, the two weights with their unit, NEST's model and its parameters, and the tolerance in mV.
NEST_NEURONS = {
    "alpha": ("lif_alpha(i_offset = 300 pA)", (400, -600, "pA"), "iaf_psc_alpha", _CURRENTS | _FAST, 1e-9),
    "cond_alpha": (
        "lif_cond_alpha(i_offset = 300 pA)",
        (8, -30, "nS"),
        "iaf_cond_alpha",
        _CONDUCTANCES | _FAST | {"V_th": -50.0},
        1e-4,
    ),
    "strong": ("lif_cond(i_offset = 300 pA)", (8, -1340, "nS"), "iaf_cond_exp", _CONDUCTANCES | {"V_th": -50.0}, 0.01),
    "cond_adaptive": (
        "lif_cond_adaptive(i_offset = 300 pA)",
        (20, -30, "nS"),
        "iaf_cond_exp_sfa_rr",
        _CONDUCTANCES | _AFTER_SPIKE | {"V_th": -50.0},
        0.01,
    ),
    "adex_alpha": (
        'adex(i_offset = 300 pA, synapses = "alpha", tau_exc = 2 ms, tau_inh = 2 ms)',
        (3, -30, "nS"),
        "aeif_cond_alpha",
        _ADEX,
        1e-4,
    ),
    "stochastic": (
        "lif_stochastic(i_offset = 300 pA, rate = 1 Hz, delta_v = 1e-6 mV)",
        (400, -600, "pA"),
        "iaf_psc_exp",
        _CURRENTS | {"tau_syn_ex": 5.0, "tau_syn_in": 5.0},
        1e-9,
    ),
    "gif": (
        "gif(i_offset = 300 pA, t_ref = 2 ms, delta_v = 1e-6 mV, a_eta3 = 40 pA, a_gamma3 = 3 mV)",
        (8, -30, "nS"),
        "gif_cond_exp",
        _CONDUCTANCES | _ESCAPE | {"q_stc": [40.0], "tau_stc": [100.0], "q_sfa": [3.0], "tau_sfa": [100.0]},
        1e-4,
    ),
}

# Our rule, and NEST's synapse. The weight starts at 50 and is at most 100.
_ADDITIVE = {"lambda": 0.05, "alpha": 1.2, "mu_plus": 0.0, "mu_minus": 0.0}
NEST_RULES = {
    "stdp": ("stdp(a_plus = 5 pA, a_minus = 6 pA)", "stdp_synapse", _ADDITIVE),
    "nearest": ("nearest_stdp(a_plus = 5 pA, a_minus = 6 pA)", "stdp_nn_symm_synapse", _ADDITIVE),
    "multiplicative": (
        "multiplicative_stdp(a_plus = 0.05, a_minus = 0.06)",
        "stdp_synapse",
        _ADDITIVE | {"mu_plus": 1.0, "mu_minus": 1.0},
    ),
    "guetig": (
        "guetig_stdp(a_plus = 0.05, a_minus = 0.06, mu_plus = 0.4, mu_minus = 0.7)",
        "stdp_synapse",
        _ADDITIVE | {"mu_plus": 0.4, "mu_minus": 0.7},
    ),
    "vogels": ("vogels(eta = 1 pA, w_max = 100 pA)", "vogels_sprekeler_synapse", {"eta": 1.0, "alpha": 0.12}),
}
# These are compared by the voltage of a `lif` that they drive with 100 pA.
NEST_RELEASE = {
    "depressing": ("tsodyks_markram(tau_rec = 50 ms)", "tsodyks2_synapse", {"U": 0.5, "u": 0.5, "tau_rec": 50.0}),
    "three_states": (
        "tsodyks_markram(U = 0.1, tau_rec = 50 ms, tau_facil = 200 ms, tau_psc = 5 ms)",
        "tsodyks_synapse",
        {"U": 0.1, "tau_rec": 50.0, "tau_fac": 200.0, "tau_psc": 5.0},
    ),
}

_HH = """
dv/dt = (10*(-60 - v) - ge*v + gi*(-80 - v) + 20000*m**3*h*(50 - v) + 6000*n**4*(-90 - v) + i_in) / (200*ms) : 1
dm/dt = (1.28 / exprel((-50 - v) / 4) * (1 - m) - 1.4 / exprel((v + 23) / 5) * m) / ms : 1
dh/dt = (0.128 * exp((-46 - v) / 18) * (1 - h) - 4 / (1 + exp((-23 - v) / 5)) * h) / ms : 1
dn/dt = (0.16 / exprel((-48 - v) / 5) * (1 - n) - 0.5 * exp((-53 - v) / 40) * n) / ms : 1
dge/dt = -ge / (5*ms) : 1
dgi/dt = -gi / (10*ms) : 1
"""
_ADAPTIVE = """
dv/dt = (-65 - v) / (20*ms) + (ge - gi + 300 - w) / (250*ms) : 1 (unless refractory)
dw/dt = -w / (100*ms) : 1
dtheta/dt = -theta / (100*ms) : 1
dge/dt = -ge / (5*ms) : 1
dgi/dt = -gi / (5*ms) : 1
"""
_SPIKING_HH = {"threshold": "v > -20", "refractory": 3.1, "method": "exponential_euler", "start": -60}
_SPIKING_LIF = {"model": _ADAPTIVE, "threshold": "v >= -50 + theta", "refractory": 2.1, "method": "exact", "start": -65}
# Our model, the two weights with their unit, and Brian2's group.
BRIAN_NEURONS = {
    "hh": ("hh(i = 100 pA)", (12, -67, "nS"), _SPIKING_HH | {"model": _HH.replace("i_in", "100")}),
    "adaptive": ("lif_adaptive(i_offset = 300 pA)", (400, -600, "pA"), _SPIKING_LIF | {"reset": "v = -65; w += 20"}),
    "threshold": (
        'lif_adaptive(i_offset = 300 pA, adapts = "threshold")',
        (400, -600, "pA"),
        _SPIKING_LIF | {"reset": "v = -65; theta += 2"},
    ),
}


def _nest_voltage(nest, model, params, inputs):
    """`inputs` has spike times and a synapse for each source."""
    cell = nest.Create(model, params=params)
    for times, synapse in inputs:
        nest.Connect(_nest_source(nest, times), cell, syn_spec={"delay": DELAY, **synapse})
    meter = nest.Create("multimeter", params={"record_from": ["V_m"], "interval": DT})
    nest.Connect(meter, cell)
    nest.Simulate(STEPS * DT + 2 * DELAY)
    return meter.events["V_m"][:STEPS]


def _nest_source(nest, times):
    parrot = nest.Create("parrot_neuron")
    generator = nest.Create("spike_generator", params={"spike_times": np.round(np.subtract(times, DT), 1)})
    nest.Connect(generator, parrot, syn_spec={"delay": DT})
    return parrot


def _nest_results():
    import nest

    def restart():
        nest.ResetKernel()
        nest.resolution = DT

    for name, (_, (excitation, inhibition, _), model, params, _) in NEST_NEURONS.items():
        restart()
        inputs = [(EXCITATORY, {"weight": excitation}), (INHIBITORY, {"weight": inhibition})]
        yield name, _nest_voltage(nest, model, params, inputs)
    for name, (_, model, params) in NEST_RELEASE.items():
        restart()
        inputs = [(EXCITATORY, {"synapse_model": model, "weight": 100.0, **params})]
        yield name, _nest_voltage(nest, "iaf_psc_exp", _CURRENTS | {"I_e": 0.0, "tau_syn_ex": 5.0}, inputs)
    for name, (_, model, params) in NEST_RULES.items():
        restart()
        source = _nest_source(nest, EXCITATORY)
        target = _nest_source(nest, TEACHER)
        synapse = {"synapse_model": model, "weight": 50.0, "Wmax": 100.0, "delay": DELAY, "receptor_type": 1}
        nest.Connect(source, target, syn_spec=synapse | params)
        nest.Simulate(STEPS * DT)
        yield name, np.array(nest.GetConnections(source, target).weight)


def _brian_results():
    import brian2 as b

    b.prefs.codegen.target = "numpy"
    b.defaultclock.dt = DT * b.ms

    def group(size, start, refractory, **arguments):
        cells = b.NeuronGroup(size, refractory=refractory * b.ms, **arguments)
        cells.v = start
        return cells

    def voltage(cells, *others):
        monitor = b.StateMonitor(cells, "v", record=[0], when="end")
        b.Network(cells, monitor, *others).run(STEPS * DT * b.ms, namespace={})
        return monitor.v[0]

    for name, (_, (excitation, inhibition, _), arguments) in BRIAN_NEURONS.items():
        cells = group(1, **arguments)
        parts = []
        for times, effect in ((EXCITATORY, f"ge += {excitation}"), (INHIBITORY, f"gi -= {inhibition}")):
            # Brian2 dates a spike by the start of its step.
            source = b.SpikeGeneratorGroup(1, [0] * len(times), np.subtract(times, DT) * b.ms)
            synapses = b.Synapses(source, cells, on_pre=effect, delay=DELAY * b.ms)
            synapses.connect()
            parts += [source, synapses]
        yield name, voltage(cells, *parts)

    # Two cells with a junction of 30 nS. It opens in the second step, when the first voltages have been sent.
    model = _HH.replace("i_in", "300 * i + gap - g * v") + "gap : 1\ng : 1"
    cells = group(2, model=model, **_SPIKING_HH)
    sums = "gap_post = 30 * v_pre * int(t > dt / 2) : 1 (summed)\ng_post = 30 * int(t > dt / 2) : 1 (summed)"
    junctions = b.Synapses(cells, cells, sums)
    junctions.connect("i != j")
    yield "gap", voltage(cells, junctions)


if __name__ == "__main__":
    np.savez_compressed(GOLDEN, **dict(_nest_results()), **dict(_brian_results()))
