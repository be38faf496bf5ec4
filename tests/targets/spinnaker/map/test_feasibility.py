"""By default no core loses a spike or misses a step, and every core has memory to boot."""

import importlib.util

import numpy as np
import pytest

import axonc

BURST = """
duration = 30 steps
population x[4000] = spike_list(tile(arange(4000), 2), repeat(1 + arange(2), 4000) * 10 ms)
population out[10] = lif()
connect x -> out : all(), weight = 1 pA
"""
VOLLEY = """
duration = 60 steps
population x[1500] = lif(i_offset = 400 pA)
population out[10] = lif()
connect x -> out : random(p = 0.5), weight = 1 pA
"""


@pytest.mark.parametrize("target", ["spinnaker", pytest.param("spinnaker2", marks=pytest.mark.slow)])
@pytest.mark.parametrize("text", [BURST, pytest.param(VOLLEY, marks=pytest.mark.slow)], ids=["listed", "measured"])
def test_a_burst_gets_a_longer_queue_and_time_to_drain_it(text, target):
    network = axonc.loads(text)
    build = axonc.compile(network, target)
    assert any("input queues hold" in change for change in build.changes)
    assert axonc.run(build).cost.overloads == ()
    hurried = axonc.compile(network, target, options={"slowdown": 0.1, "neurons_per_core": 256})
    assert any("would miss" in overload for overload in axonc.run(hurried).cost.overloads)


@pytest.mark.slow
@pytest.mark.parametrize("name", ["cuba", "coba"])
def test_the_standard_networks_are_feasible(name, examples):
    build = axonc.compile(axonc.load(examples / f"{name}.nn"), "spinnaker")
    assert axonc.run(build, 2000).cost.overloads == ()


@pytest.mark.slow
@pytest.mark.skipif(not importlib.util.find_spec("spynnaker"), reason="needs the spinnaker extra")
@pytest.mark.filterwarnings("ignore::axonc.compiler.diagnostics.AxoncWarning")
@pytest.mark.parametrize(
    ("cells", "synapses", "options"),
    [
        ("[256] = lif()", "delay = 150 ms", {}),
        ("[256] = lif()", "delay = 1000 ms", {}),
        ("[2] = lif()", "delay = 4000 ms", {}),
        ("[256] = lif()", "delay = 14 ms, rule = stdp()", {"backprop_delay": True}),
        ("[256] = lif()", "delay = 1500 ms, rule = triplet_stdp(tau_triplet = 900 ms)", {}),
        ("[1400] = lif_cond()", "delay = 1 ms", {"neurons_per_core": 700}),
        ("[2048] = lif_alpha()", "delay = 1 ms, rule = stdp()", {"neurons_per_core": 2048}),
        ("[900] = lif()", "rule = rewarded_stdp(), reward = praise", {"neurons_per_core": 2048}),
        ("[1024] = lif()", "delay = 2 ms, rule = rewiring(period = 2 ms, p_form = 0.006, p_weak = 0.006)", {}),
    ],
)
def test_the_fullest_cores_boot(cells, synapses, options):
    text = f"""
        population s[{options.get("neurons_per_core", 448)}] = poisson(5 Hz)
        population praise[1] = poisson(5 Hz)
        population cells{cells}
        connect s -> cells : fixed_in(20), weight = 1 {"nS" if "cond" in cells else "pA"}, {synapses}
        connect s[:1] -> cells : all(), weight = 1 {"nS" if "cond" in cells else "pA"}
        record cells.v
    """
    build = axonc.compile(axonc.loads(text), "spinnaker", options=options)
    assert axonc.run(build, 3, firmware=True).steps == 3


def test_spinnaker2_queues_a_count_of_spikes_once(unoptimised_c):
    network = axonc.loads("""
        population image[200] = input()
        population cells[4] = discrete()
        connect image -> cells : all(), weight = 0.001
    """)
    inputs = {"image": np.full((3, 200), 255)}
    cost = axonc.run(axonc.compile(network, "spinnaker2", inputs=inputs), inputs=inputs).cost
    assert cost.feasible and cost.figures["synaptic_events"] == 3 * 200 * 4
