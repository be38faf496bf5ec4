"""sPyNNaker's neuromodulation and structural plasticity, in its scripts."""

import math

import numpy as np
import pytest

import axonc

pytest.importorskip("axonc.pynn")  # which gives every front end its engine
sim = pytest.importorskip("axonc.frontends.pynn.spinnaker")


def pairs():
    return {
        "timing_dependence": sim.SpikePairRule(tau_plus=10, A_plus=1, A_minus=1),
        "weight_dependence": sim.AdditiveWeightDependence(0, 20),
    }


def structure(**options):
    formation = sim.DistanceDependentFormation(grid=[4, 4], p_form_forward=0.5, sigma_form_forward=0.6)
    elimination = sim.RandomByWeightElimination(0.1, prob_elim_depressed=0.5, prob_elim_potentiated=0.05)
    return (sim.RandomSelection(), formation, elimination), {"s_max": 8, "initial_weight": 0.2, **options}


@pytest.mark.parametrize("target", [None, pytest.param("spinnaker", marks=pytest.mark.slow)])
@pytest.mark.parametrize(("receptor", "dopamine"), [("excitatory", "reward"), ("inhibitory", "punishment")])
def test_one_pair_and_one_reward_change_a_weight_by_their_integral(unoptimised_c, target, receptor, dopamine):
    sim.setup(1.0, **({"target": target} if target else {}))
    source, reward, teacher = (
        sim.Population(1, sim.SpikeSourceArray(spike_times=times)) for times in ([10, 900], [110], [15])
    )
    cell = sim.Population(1, sim.IF_curr_exp(tau_syn_E=0.5, tau_refrac=2000))
    cell.record("spikes")
    sim.Projection(teacher, cell, sim.AllToAllConnector(), sim.StaticSynapse(weight=200))
    mechanism = sim.STDPMechanism(**pairs(), weight=5)
    learned = sim.Projection(source, cell, sim.AllToAllConnector(), mechanism, receptor_type=receptor)
    modulation = sim.extra_models.Neuromodulation(weight=0.02, tau_c=1000, tau_d=200, w_max=20)
    sim.Projection(reward, cell, sim.AllToAllConnector(), modulation, receptor_type=dopamine)
    sim.run(1000)
    [[fired]] = cell.get_data().segments[0].spiketrains
    tag = math.exp(-(float(fired) - 11) / 10) * math.exp(-(110 - float(fired)) / 1000)
    change = tag * 0.02 / (1 / 1000 + 1 / 200) * (1 if dopamine == "reward" else -1)
    [weight] = learned.get("weight", "list", with_address=False)
    assert weight - 5 == pytest.approx(change, rel=0.12)


@pytest.mark.parametrize("learns", [False, pytest.param(True, marks=pytest.mark.slow)])
def test_synapses_form_between_neighbours_at_the_rates_given(unoptimised_c, learns):
    sim.setup(1.0)
    sources = sim.Population(16, sim.SpikeSourcePoisson(rate=20.0))
    cells = sim.Population(16, sim.IF_curr_exp(v_thresh=100))
    parts, options = structure(initial_delay=3, delay=3)
    kind, more = (sim.StructuralMechanismSTDP, pairs()) if learns else (sim.StructuralMechanismStatic, {})
    projection = sim.Projection(sources, cells, sim.FixedProbabilityConnector(0.0), kind(*parts, **options, **more))
    assert len(projection) == 0
    counts = []
    for _ in range(5):
        sim.run(1000)
        counts.append(len(projection))
    around = np.array([0, 1, 2, 1]) ** 2
    formation = 0.5 * np.exp(-(around[:, None] + around) / (2 * 0.6**2)).mean()
    assert np.mean(counts) == pytest.approx(16 * 8 * formation / (formation + 0.05), rel=0.15)
    pre, post, weight, delay = np.array(projection.get(["weight", "delay"], "list")).T
    assert np.mean(pre == post) > 0.25 and weight == pytest.approx(0.2) and (delay == 3).all()

    projection.set(weight=0.15)
    sim.run(1)
    assert np.median(projection.get("weight", "list", with_address=False)) == pytest.approx(0.15)
    assert abs(len(projection) - counts[-1]) < 5


@pytest.mark.slow
def test_a_script_with_both_is_exact_on_the_firmware(tmp_path):
    pytest.importorskip("unicorn")
    script = tmp_path / "model.py"
    script.write_text("""from pyNN.spiNNaker import *
setup(1.0)
sources, reward, punishment = (Population(16, SpikeSourcePoisson(rate=40.0)) for _ in range(3))
cells = Population(16, IF_curr_exp(i_offset=1.0))
mechanism = StructuralMechanismSTDP(
    RandomSelection(), DistanceDependentFormation([4, 4]), RandomByWeightElimination(0.1, 0.1, 0.1),
    SpikePairRule(A_plus=0.1, A_minus=0.1), AdditiveWeightDependence(0, 1), initial_weight=0.5, weight=0.3, s_max=8)
Projection(sources, cells, OneToOneConnector(), mechanism)
for neurons, receptor in ((reward, "reward"), (punishment, "punishment")):
    dopamine = extra_models.Neuromodulation(weight=0.05, tau_c=100.0, tau_d=5.0)
    Projection(neurons, cells, FixedProbabilityConnector(0.2), dopamine, receptor_type=receptor)
run(300)""")
    build = axonc.compile(axonc.load(script), "spinnaker")
    report = axonc.validate(build, firmware=True)
    assert report.exact and report.firmware.exact


def test_what_a_slot_cannot_do_is_refused():
    sim.setup(1.0)
    cells = sim.Population(4, sim.IF_curr_exp())
    for options, message in (({"with_replacement": False}, "twice"), ({"initial_delay": (1, 5)}, "one delay")):
        parts, options = structure(**options)
        with pytest.raises(axonc.InputError, match=message):
            sim.StructuralMechanismStatic(*parts, **options)
    parts, options = structure(s_max=2)
    sim.Projection(cells, cells, sim.AllToAllConnector(), sim.StructuralMechanismStatic(*parts, **options))
    with pytest.raises(axonc.InputError, match="starts with 4 synapses"):
        sim.run(1)
