"""Scripts as models."""

import json
import sys

import numpy as np
import pytest

import axonc
from support import cli

pytest.importorskip("pyNN")

BODY = """
sim.setup(timestep=1.0)
drive = sim.Population(20, sim.SpikeSourcePoisson(rate=50.0), label="drive")
cells = sim.Population(10, sim.IF_curr_exp(), label="cells")
sim.Projection(drive, cells, sim.AllToAllConnector(), sim.StaticSynapse(weight=0.3))
print("made")
try:
    sim.run(200.0)
except Exception:
    pass
raise RuntimeError("the script went on")
"""
IMPORTS = [
    "import pyNN.nest as sim",
    "import pyNN.spiNNaker as sim",
    "import spynnaker.pyNN as sim",
    "from pyNN import brian2 as sim",
    "import axonc.pynn as sim",
    "from pyNN.utility import get_simulator; sim, options = get_simulator()",
]


def script(folder, text):
    path = folder / "model.py"
    path.write_text(text)
    return path


@pytest.mark.parametrize("first_line", IMPORTS)
def test_any_back_end_gives_the_network_at_the_first_run(tmp_path, capsys, first_line):
    network = axonc.load(script(tmp_path, first_line + BODY))
    assert (list(network.by_name), network.steps, network.dt) == (["drive", "cells"], 200, 1e-3)
    assert network["cells"].span.line == 4
    assert capsys.readouterr().out == ""
    assert "pyNN.nest" not in sys.modules


def test_a_script_takes_arguments(tmp_path):
    path = script(
        tmp_path,
        "from pyNN.utility import get_simulator\nsim, options = get_simulator(('n', ''))\n"
        "sim.setup()\nsim.Population(int(options.n), sim.IF_curr_exp())\nsim.run(1)",
    )
    assert axonc.load(path, {"args": "7"}).neuron_count == 7
    with pytest.raises(axonc.InputError, match="--set args"):
        axonc.load(path)


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("sim.Population(1, sim.IF_curr_exp(tau_m=-1.0))", "tau_m"),
        ("sim.Population(1, sim.IF_curr_exp(tau=1.0))", "NonExistentParameterError"),
        ("sim.extra_models.RecurrentRule()", "no RecurrentRule"),
        ("sim.external_devices.SpikeInjector()", "no external_devices.SpikeInjector"),
        ("sim.Population(1,, 2)", "SyntaxError"),
    ],
)
def test_an_error_points_at_the_line_of_the_script(tmp_path, line, message):
    with pytest.raises(axonc.InputError, match=message) as error:
        axonc.load(script(tmp_path, f"import pyNN.spiNNaker as sim\nsim.setup()\n{line}\nsim.run(1)"))
    assert error.value.span.line == 3


def test_a_script_that_never_runs_is_refused(tmp_path):
    with pytest.raises(axonc.InputError, match="without calling PyNN's run"):
        axonc.load(script(tmp_path, "x = 1"))


def test_spynnakers_meanings_hold_in_its_scripts(tmp_path, unoptimised_c):
    text = """from pyNN.spiNNaker import *
setup(1.0)
set_number_of_neurons_per_core(IF_curr_exp, 100)
drive = Population(20, SpikeSourcePoisson(rate=50.0), seed=1)
cells = Population(10, IF_curr_exp(i_offset=1.0, v=-60.0))
cells.record("all")
stdp = STDPMechanism(SpikePairRule(A_plus=0.02), AdditiveWeightDependence(0, 0.5), weight=0.2)
Projection(drive, cells, AllToAllConnector(), stdp)
Projection(cells, cells, OneToOneConnector(), StaticSynapse(weight=0.5), receptor_type="inhibitory")
run(300)"""
    network = axonc.load(script(tmp_path, text))
    learning, inhibiting = network.projections
    assert learning.plasticity.params["a_plus"] == pytest.approx(0.02e-9)
    assert inhibiting.synapses().weight == pytest.approx(-0.5e-9)
    assert axonc.validate(axonc.compile(network, "spinnaker")).exact


@pytest.mark.parametrize(
    ("lines", "cores"),
    [
        ("Population(100, IF_curr_exp())", 1),
        ("set_number_of_neurons_per_core(IF_curr_exp, 50 / 2); Population(100, IF_curr_exp())", 4),
        ("set_number_of_neurons_per_core(IF_cond_exp, 25); Population(100, IF_curr_exp())", 1),
        ("Population(100, IF_curr_exp()); set_number_of_neurons_per_core(IF_curr_exp, 25)", 1),
        ("Population(100, IF_curr_exp()).set_max_atoms_per_core((4, 5))", 5),
        ("Population(100, IF_curr_exp(), neurons_per_core=50); Population(100, IF_curr_exp())", 3),
    ],
)
def test_a_script_limits_the_neurons_of_a_core(tmp_path, unoptimised_c, lines, cores):
    network = axonc.load(script(tmp_path, f"from pyNN.spiNNaker import *\nsetup(1.0)\n{lines}\nrun(10)"))
    assert axonc.check(network, "spinnaker")["cores"] == cores


def test_the_triplet_rule_follows_its_paper_and_is_the_vendors(tmp_path, unoptimised_c):
    text = """from pyNN.spiNNaker import *
setup(1.0)
source = Population(1, SpikeSourceArray(spike_times=[10, 40, 55]))
teacher = Population(1, SpikeSourceArray(spike_times=[15, 30, 60]))
cell = Population(1, IF_curr_exp(tau_syn_E=0.5, tau_refrac=5.0), label="cell")
cell.record("spikes")
timing = extra_models.PfisterSpikeTriplet(A_plus=0.02, A_minus=0.03)
dependence = extra_models.WeightDependenceAdditiveTriplet(0, 1, A3_plus=0.05, A3_minus=0.01)
Projection(source, cell, OneToOneConnector(), STDPMechanism(timing, dependence, weight=0.5), label="learns")
Projection(teacher, cell, OneToOneConnector(), StaticSynapse(weight=50.0))
run(100)"""
    network = axonc.load(script(tmp_path, text), record=["learns.weight"])
    recording = axonc.run(network, engine="reference")
    # As on sPyNNaker, the delay of one step lies after the synapse. These are the steps in which the rule sees spikes.
    arrivals = np.array([9, 39, 54])
    spikes = recording["cell.spikes"][:, 1] + 1
    assert len(spikes) == 3

    def trace(events, step, tau):
        return np.exp(-(step - events[events < step]) / tau).sum()

    gained = sum(trace(arrivals, step, 16.8) * (0.02 + 0.05 * trace(spikes, step, 125)) for step in spikes)
    lost = sum(trace(spikes, step, 33.7) * (0.03 + 0.01 * trace(arrivals, step, 101)) for step in arrivals)
    assert recording["learns.weight"].item() == pytest.approx((0.5 + gained - lost) * 1e-9, rel=1e-6, abs=0)
    assert axonc.check(network, "spinnaker")["loadable"]


@pytest.mark.slow
def test_a_script_is_validated_on_every_chip(tmp_path):
    result = cli.axonc("validate", script(tmp_path, IMPORTS[0] + BODY), "--target", "all", "--json")
    assert [verdict["exact"] for verdict in json.loads(result.out)["targets"].values()] == [True] * 6


def test_an_error_exits_plainly_although_pynn_has_started_mpi(tmp_path):
    path = script(tmp_path, IMPORTS[0] + "\nsim.setup()\nsim.RandomDistribution('uniform', (0, 1)).next(2)\n1 / 0\n")
    result = cli.axonc("run", path)
    assert result.status == 2 and "model.py:4" in result.err
