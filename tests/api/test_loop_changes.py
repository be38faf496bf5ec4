"""Changes of the model between the runs of a loop."""

import numpy as np
import pytest

import axonc
from axonc import nn
from axonc.nn import Hz, ms, mV, pA

ENGINES = ["reference", "native"]
COUNTER = """
population cue[2] = spike_list(index = [0, 0], time = [2, 8] * ms)
population cells[2] = lif_delta(v_rest = 0 mV, v_thresh = 1 V, tau_m = 1e12 s)
connect cue -> cells as c : pairs(pre = [0, 0], post = [1, 0]), weight = 1 mV, delay = 5 ms
record cells.v
"""
BUSY = """
population drive[70] = poisson(150 Hz)
population cells[200] = lif(i_offset = uniform(100 pA, 400 pA))
connect drive -> cells as feed : random(p = 0.3), weight = 20 pA, delay = uniform(1 ms, 6 ms), rule = stdp()
connect cells -> cells as back : random(p = 0.1), weight = normal(0 pA, 30 pA), delay = uniform(1 ms, 9 ms)
inject noise_current(50 pA) -> cells as noise
record cells.v
"""


def jumps(loop, steps):
    """By step, the change of each voltage in mV."""
    before = loop.read("cells.v")
    first = loop.step
    changes = (1e3 * np.diff(loop.run(steps).traces["cells.v"], axis=0, prepend=before[None])).round(6)
    return {first + step: row.tolist() for step, row in enumerate(changes) if row.any()}


@pytest.mark.parametrize("engine", ENGINES)
def test_a_spike_in_flight_keeps_the_weight_and_delay_that_it_left_with(engine):
    with axonc.Loop(axonc.loads(COUNTER), engine=engine) as loop:
        loop.run(3)
        loop.write("c.weight", [2, -3] * mV)
        loop.write("c.delay", [1, 2] * ms)
        assert loop.read("c.weight").tolist() == [2e-3, -3e-3]
        assert jumps(loop, 10) == {6: [1, 1], 8: [0, 2], 9: [-3, 0]}
        loop.set("cue", index=[0, 0], time=[1, 15] * ms)
        assert jumps(loop, 10) == {15: [0, 2], 16: [-3, 0]}
        loop.reset()
        assert jumps(loop, 5) == {1: [0, 2], 2: [-3, 0]}


@pytest.mark.parametrize("engine", ENGINES)
def test_inhibition_in_flight_arrives_after_its_synapses_turned_excitatory(engine):
    text = COUNTER.replace("lif_delta(", "lif(").replace("1 mV,", "-1 pA,")
    with axonc.Loop(axonc.loads(text), engine=engine) as loop:
        loop.run(3)
        loop.write("c.weight", 1 * pA)
        loop.run(4)
        assert loop.read("cells.i_inh").tolist() == [-1e-12] * 2


@pytest.mark.parametrize(("engine", "threads"), [("reference", None), ("native", 1), ("native", 2)])
def test_new_parts_leave_the_rest_running_as_it_would_have(engine, threads, monkeypatch):
    monkeypatch.setattr("axonc.runtime.engines.native.slices._WORK_PER_THREAD", 1)
    expected = axonc.run(axonc.loads(BUSY + "record feed.weight"), 60, engine="reference")
    grown = BUSY + "population late[9000] = lif(); connect cells -> late : fixed_in(2), weight = 9 nA"
    with axonc.Loop(axonc.loads(BUSY), engine=engine, threads=threads) as loop:
        parts = [loop.run(25)]
        loop.change(axonc.loads(grown))
        parts.append(loop.run(15))
        loop.change(axonc.loads(BUSY))
        loop.write("back.weight", loop.read("back.weight") * nn.A)
        parts.append(loop.run(20))
        assert np.array_equal(np.concatenate([part.traces["cells.v"] for part in parts]), expected["cells.v"][0])
        assert np.array_equal(loop.read("feed.weight"), expected["feed.weight"][0])
        assert parts[1].counts["late"].any()


@pytest.mark.parametrize("engine", ENGINES)
def test_the_delay_of_learning_synapses_changes_and_their_weights_stay(engine):
    with axonc.Loop(axonc.loads(COUNTER.replace("5 ms", "5 ms, rule = stdp()")), engine=engine) as loop:
        loop.write("c.weight", [0.5, 1.5] * mV)
        loop.run(3)
        loop.write("c.delay", 7 * ms)
        assert jumps(loop, 15) == {6: [1.5, 0.5], 14: [1.5, 0.5]}


@pytest.mark.parametrize("engine", ENGINES)
def test_currents_and_records_change(engine):
    with axonc.Loop(axonc.loads(COUNTER.replace("1 mV,", "0 mV,")), engine=engine) as loop:
        loop.run(2)
        loop.inject(nn.constant_current(250 * pA, stop=4 * ms), "cells", 1, name="pulse")
        assert jumps(loop, 3) == {2: [0, 1], 3: [0, 1]}
        loop.set("pulse", amplitude=500 * pA, stop=6 * ms)
        assert jumps(loop, 3) == {5: [0, 2]}
        loop.stop_recording("cells.v")
        loop.record("cells.gap", [1], every=3 * ms, formula=lambda n: n.v_thresh - n.v)
        loop.set("cells", v_thresh=10 * mV)
        traces = loop.run(4).traces
        assert traces.keys() == {"cells.gap"}
        np.testing.assert_allclose(traces["cells.gap"], [[6e-3], [6e-3]])


def test_a_poisson_source_gets_a_window():
    with axonc.Loop(axonc.loads("population noise[50] = poisson(900 Hz)"), engine="reference") as loop:
        loop.set("noise", start=3 * ms, stop=6 * ms)
        loop.set("noise", rate=2000 * Hz)
        assert set(loop.run(9).spikes["noise"][:, 0]) == {3, 4, 5}


def test_a_change_that_cannot_take_over_is_refused_and_the_loop_goes_on():
    with axonc.Loop(axonc.loads(COUNTER), engine="reference") as loop:
        with pytest.raises(axonc.InputError, match="another size"):
            loop.change(axonc.loads(COUNTER.replace("cells[2]", "cells[3]")))
        with pytest.raises(axonc.InputError, match="needs a voltage"):
            loop.write("c.weight", 1 * pA)
        assert jumps(loop, 8) == {6: [1, 1]}


@pytest.mark.parametrize(
    ("connection", "threads"),
    [
        ("random(0.2), delay = uniform(1 ms, 4 ms)", 1),
        ("fixed_in(30), delay = 0 ms", 3),
        ("all()", 1),
        ("one_to_one()", 1),
    ],
)
def test_weights_that_are_written_in_place_act_as_on_the_reference(connection, threads, monkeypatch):
    monkeypatch.setattr("axonc.runtime.engines.native.slices._WORK_PER_THREAD", 1)
    network = axonc.loads(f"""
        population drive[200] = poisson(100 Hz)
        population cells[200] = lif()
        population others[200] = lif()
        connect drive -> cells as feed : {connection}, weight = 20 pA
        connect drive -> others : one_to_one(), weight = 1 pA
        record cells.i_exc, cells.i_inh, others.i_exc
    """)

    def currents(engine):
        with axonc.Loop(network, engine=engine, threads=threads) as loop:
            drawn = np.random.default_rng(1).normal(0, 20, len(loop.read("feed.weight")))
            traces = []
            sessions = []
            for weights in (30, abs(drawn), drawn, 2 * drawn, -drawn, 0, -5):
                loop.write("feed.weight", weights * pA)
                traces += loop.run(6).traces.values()
                sessions.append(loop._machine.session)
            loop.reset()
            return [*traces, *loop.run(6).traces.values()], sessions

    found, sessions = currents("native")
    expected, _ = currents("reference")
    np.testing.assert_array_equal(found, expected)
    assert sessions[0] is sessions[1] and sessions[2] is sessions[-1]
