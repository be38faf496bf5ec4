from dataclasses import replace

import numpy as np
import pytest

from axonc.compiler.diagnostics import AxoncWarning, InputError
from axonc.compiler.ir import sources
from axonc.compiler.ir.expr import const, var
from axonc.compiler.ir.model import Model, Port, Variable
from axonc.compiler.ir.network import Network, Neurons, Probe
from axonc.compiler.lowered import Interface, Lowered, Readout, View, lower_probes
from axonc.compiler.transforms.instrument import DIGEST, with_digests
from axonc.runtime.calibration import observe
from axonc.runtime.checks.exact import first_difference, trace_back
from axonc.runtime.engines.native.session import NativeSession
from axonc.runtime.engines.reference import ReferenceSession
from axonc.runtime.recording.as_written import restore
from axonc.runtime.recording.statistics import coincidence, mean_cv, mean_rate
from axonc.runtime.recording.trials import Watch, record
from axonc.runtime.stimulus import Stimulus, plan_stimulus
from support.ir import listed, population

ARRIVED = Port().channels("input")[0]
GATE = Model(
    "gate", {}, {"v": Variable()}, {"input": Port()}, step={"v": ARRIVED}, spike=var("v") >= 1, reset={"v": const(0)}
)


def gates(weights, step=70):
    source, cells = sources.spike_list("source", (1,), [step], [0]), population("cells", 3, GATE)
    return Network(
        0.001, (source, cells), (listed("feed", source, cells, [0, 0, 0], [0, 1, 2], weights),), (Probe(cells.neurons),)
    )


def recorded(network, stimulus, finals=()):
    session = ReferenceSession(network, network.probes)
    return session, record(session, Watch(network.probes, network.by_name, finals), stimulus, network.dt)


def difference(ours, theirs):
    states, stimulus = [("cells", "v"), ("cells", DIGEST)], Stimulus(200)
    networks = [with_digests(network, {"cells": ["v"]}) for network in (ours, theirs)]
    sessions, runs = zip(*(recorded(network, stimulus, states) for network in networks), strict=True)
    symptom = first_difference(*runs, ours.probes)
    return symptom and trace_back(symptom, sessions, states, stimulus)


def test_equal_runs_have_no_difference():
    assert difference(gates([1, 0.5, 1]), gates([1, 0.5, 1])) is None


def test_a_missing_spike_is_named():
    found = difference(gates([1, 0.5, 1]), gates([1, 0.5, 0]))
    assert (found.step, found.neuron, found.variable, found.expected, found.found) == (71, 2, "spikes", 1, 0)


def test_a_difference_that_lasts_one_unrecorded_step_is_named():
    found = difference(gates([1, 0.5, 1]), gates([1, 0.25, 1]))
    assert (found.step, found.neuron, found.variable, found.expected, found.found) == (71, 1, "v", 0.5, 0.25)


def test_a_recording_comes_back_in_the_models_units_and_steps():
    written = gates([1, 0.5, 0], step=3)
    written = replace(written, probes=(*written.probes, Probe(Neurons("cells", range(1, 2)), "volts")))
    views = {"cells": View({"volts": Readout("v", np.array([1.0, 4, 1]), np.array(-1.0))}, lag=2)}
    lowered = Lowered(replace(gates([1, 0.5, 0], step=5), probes=lower_probes(written.probes, views)), views=views)
    interface = Interface.of(written, lowered)
    restored = restore(recorded(lowered.network, Stimulus(5 + interface.lag))[1], interface)
    assert restored["cells.spikes"].tolist() == [[0, 4, 0]]
    assert restored["cells.volts"].ravel().tolist() == [-1, -1, -1, -1, 1]


def test_trials_side_by_side_equal_trials_in_turn():
    coins = sources.coin("coins", (20,), 0.3, (1, 2))
    network, probes = Network(0.001, (coins,)), [Probe(Neurons("coins", range(5, 9)))]
    with NativeSession(network, probes) as session:
        one, many = (record(session, Watch(probes), Stimulus(600, 5), 0.001, at_once=n)["coins.spikes"] for n in (1, 3))
    assert np.array_equal(one, many) and set(one[:, 2]) == {5, 6, 7, 8} and set(one[:, 0]) == set(range(5))


def test_calibration_sees_the_peak_before_a_reset():
    activity = observe(gates([3, -2, 0]), Stimulus(100))["cells"]
    assert activity.ranges == {"v": (-2, 3), "$in.input": (-2, 3)}
    assert activity.rates.tolist() == [0.01, 0, 0]


def test_statistics():
    spikes = np.array([[0, step, neuron] for step, neuron in [(0, 0), (0, 1), (1, 0), (4, 0), (5, 1)]])
    assert mean_rate(spikes, range(2), range(10), 0.1) == 2.5
    assert mean_cv(spikes, range(2), range(10)) == 0.5
    with_a_burst = np.concatenate([[(0, 0, 2)] * 3, spikes])
    assert mean_cv(with_a_burst, range(3), range(10)) == 0.5
    assert coincidence(spikes, spikes[:3]) == (0.75, 4)


CAMERA = Interface.of(Network(0.001, (sources.external_input("camera", (2, 3)),)))


@pytest.mark.parametrize(("shape", "trials"), [((7, 2, 3), 1), ((4, 7, 2, 3), 4), ((7, 6), 1)])
def test_an_input_sets_the_length_and_the_trials(shape, trials):
    stimulus = plan_stimulus(CAMERA, inputs={"camera": np.ones(shape)})
    assert (stimulus.steps, stimulus.trials) == (7, trials)


@pytest.mark.parametrize(
    ("inputs", "message"),
    [
        ({"camera": np.ones((7, 3, 2))}, r"\[7, 3, 2\].*\[2, 3\]"),
        ({"camera": np.full((7, 2, 3), 0.5)}, r"0.5 at \[0, 0, 0\]"),
        ({"camera": -np.ones((7, 2, 3), int)}, "-1 at"),
        ({"camera": np.full((7, 2, 3), np.nan)}, "nan at"),
        ({"camara": np.ones((7, 2, 3))}, "did you mean 'camera'"),
    ],
)
def test_a_bad_input_is_named(inputs, message):
    with pytest.raises(InputError, match=message):
        plan_stimulus(CAMERA, inputs=inputs)


def test_an_unfed_input_warns():
    with pytest.warns(AxoncWarning, match="stays silent"):
        plan_stimulus(CAMERA, 5)
