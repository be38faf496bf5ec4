"""The native engine equals the reference interpreter bit for bit, on every form of tile and any number of threads."""

import threading
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from itertools import count, cycle

import numpy as np
import pytest

import axonc
from axonc.compiler.codegen.c_printer import neuron_function
from axonc.compiler.ir.model import EmittedStep, Model
from axonc.compiler.ir.network import Network, Probe
from axonc.compiler.ir.types import F64
from axonc.compiler.ir.verify import verify
from axonc.compiler.transforms.kernel import kernel_of
from axonc.runtime.engines.native import tiles
from axonc.runtime.engines.native.session import NativeSession
from axonc.runtime.engines.native.slices import share_out
from axonc.runtime.engines.native.workers import ModeChooser, WorkerPool
from axonc.runtime.engines.ranks import ALONE
from axonc.runtime.engines.reference import ReferenceSession
from support.ir import leaky, listed
from support.mixed import GRADED, STEPS, assert_same, mixed_network, outcome


@pytest.mark.parametrize(("seed", "threads"), [(0, 1), (1, 1), (2, 2), (3, 3), (4, 5)])
def test_native_equals_reference(seed, threads):
    network, inputs = mixed_network(seed)
    verify(network)
    expected = outcome(ReferenceSession(network, network.probes), network, inputs, trial=seed)
    assert all(expected[name, "counts"].sum() > 50 for name in network.by_name)
    with NativeSession(network, network.probes, threads) as session:
        outcome(session, network, inputs, trial=9)  # nothing of this may leak into the next trial
        assert_same(expected, outcome(session, network, inputs, (0, 1, 17, STEPS), trial=seed))
        with session.fork() as twin:
            assert_same(expected, outcome(twin, network, inputs, trial=seed))


def test_the_order_of_declaration_does_not_matter():
    network, inputs = mixed_network(0)
    reverse = replace(network, populations=network.populations[::-1], projections=network.projections[::-1])
    assert_same(*(outcome(NativeSession(n, n.probes, 1), n, inputs) for n in (network, reverse)))


def test_populations_wider_than_a_tile():
    cells = leaky("cells", 70_000, v=2.0)
    last = np.arange(69_990, 70_000)
    network = Network(0.001, (cells,), (listed("far", cells, cells, [0, *last], [69_999, *last - 69_990], 0.5),))
    with NativeSession(network, (), 1) as session:
        session.advance(2, {})
        assert np.flatnonzero(session.read("cells", "exc")).tolist() == [*range(10), 69_999]


@pytest.mark.parametrize("sources", [10, 20_000])  # long rows in two tiles, and short rows in one wide tile
def test_rows_of_any_length_reach_far_targets(sources):
    senders, cells = leaky("senders", sources, v=2.0), leaky("cells", 70_000)
    pre, post = np.random.default_rng(0).integers([sources, 70_000], size=(30_000, 2)).T
    with NativeSession(
        Network(0.001, (senders, cells), (listed("far", senders, cells, pre, post, 0.5),)), (), 1
    ) as run:
        run.advance(2, {})
        assert np.array_equal(run.read("cells", "exc"), 0.5 * np.bincount(post, minlength=70_000))


@pytest.mark.parametrize("engine", [ReferenceSession, NativeSession])
def test_state_can_be_written_between_steps(engine):
    cells = leaky("cells", 3)
    with engine(Network(0.001, (cells,)), [Probe(cells.neurons)]) as session:
        session.advance(5, {})
        session.write("cells", "v", np.array([0, 9, 0]))
        assert session.advance(5, {}).spikes["cells"].tolist() == [[5, 1]]


def test_emitted_c_takes_the_place_of_a_model():
    network, inputs = mixed_network(0)
    kernel, values = kernel_of(network["graded"], network.dt)
    source = neuron_function("emitted_step", kernel)

    def with_source(text):
        model = Model("decoded", {}, GRADED.states, GRADED.ports, emitted=EmittedStep(text, "emitted_step", F64))
        decoded = replace(network["graded"], model=model, values=values)
        populations = tuple(decoded if p.name == "graded" else p for p in network.populations)
        return outcome(NativeSession(replace(network, populations=populations), network.probes, 1), network, inputs)

    expected = outcome(ReferenceSession(network, network.probes), network, inputs)
    assert_same(expected, with_source(source))
    assert not np.array_equal(with_source(source.replace("0.5", "0.6"))["graded", "level"], expected["graded", "level"])


@pytest.mark.parametrize("turns", [[True], [False], [True, False, False]])
def test_one_thread_may_take_over_from_all_at_any_step(turns, monkeypatch):
    modes = cycle(turns)
    monkeypatch.setattr(ModeChooser, "note", lambda chooser, *_: setattr(chooser, "is_parallel", next(modes)))
    network, inputs = mixed_network(3)
    expected = outcome(ReferenceSession(network, network.probes), network, inputs)
    with NativeSession(network, network.probes, 3) as session:
        assert_same(expected, outcome(session, network, inputs))


@pytest.mark.parametrize(
    "parallel_paces", [[5], [12], [10_000], [5, 30, 5], [30, 4]], ids=["quick", "slow", "starved", "a spell", "freed"]
)
def test_the_threads_work_only_while_they_are_quicker_than_one(parallel_paces):
    """The clock is made up: one thread takes 10 microseconds a step, and all take each of the paces in turn."""
    chooser = ModeChooser()
    taken = least = 0
    for parallel_pace in parallel_paces:
        for _ in range(1000):
            steps = chooser.burst
            seconds = steps * (parallel_pace if chooser.is_parallel else 10) * 1e-6
            chooser.note(steps, seconds)
            taken += seconds
            least += steps * min(parallel_pace, 10) * 1e-6
    assert taken < 1.05 * least


def test_the_threads_are_not_judged_by_their_slow_start():
    """On a made-up clock they take 7 microseconds a step against 10, but three times as long for their first 100."""
    chooser = ModeChooser()
    steps_in_mode = Counter()
    since_switch = 0
    while steps_in_mode.total() < 20_000:
        steps, is_parallel = chooser.burst, chooser.is_parallel
        cold_steps = min(steps, max(100 - since_switch, 0))
        chooser.note(steps, (7 * (steps + 2 * cold_steps) if is_parallel else 10 * steps) * 1e-6)
        steps_in_mode[is_parallel] += steps
        since_switch = since_switch + steps if chooser.is_parallel == is_parallel else 0
    assert steps_in_mode[True] > 5 * steps_in_mode[False]


def test_ctrl_c_leaves_no_worker_waiting_for_the_others(monkeypatch):
    submit = ThreadPoolExecutor.submit
    calls = count()

    def interrupted_the_second_time(*arguments):
        if threading.current_thread() is threading.main_thread() and next(calls) == 1:
            raise KeyboardInterrupt
        return submit(*arguments)

    monkeypatch.setattr(ThreadPoolExecutor, "submit", interrupted_the_second_time)
    barrier = threading.Barrier(3, timeout=5)
    pool = WorkerPool([[], [], []], barrier=0, adapts=False)
    with pytest.raises(KeyboardInterrupt):
        for _ in range(2):
            pool.advance(lambda *_: barrier.wait(), 1)
    pool.close()
    assert not barrier.broken


def test_a_long_run_on_one_thread_returns_to_python_where_ctrl_c_can_stop_it():
    bursts = []
    WorkerPool([[]], barrier=0, adapts=True).advance(lambda *arguments: bursts.append(range(*arguments[2:])), 100_001)
    assert len(bursts) > 10
    assert [row for burst in bursts for row in burst] == list(range(100_001))


def test_a_population_that_a_pass_added_keeps_its_own_size():
    network = axonc.loads("population cells[300] = lif(); population clock[1] = coin(1)")
    added = replace(network["clock"], name="cells`lead-in")
    slices = share_out(replace(network, populations=(network["cells"], added)), 1, ALONE)
    assert [part.neurons for part in slices[added.name]] == [range(1)]


@pytest.mark.parametrize(("kind", "weights", "threads"), [("float", (0.1, -0.37), 1), ("int", (3, -7), 3)])
def test_spikes_that_are_counted_sum_as_they_do_one_by_one(kind, weights, threads):
    """Some pairs have several synapses, a step has more spikes than one batch, and the cells do not start from 0."""
    network = axonc.loads(f"""
        neuron tally {{ state last: {kind} = 0; port input: {kind}; step {{ last = input }} }}
        population early[1] = coin(0.5)
        population many[1400] = coin(0.04)
        population cells[1500] = tally()
        connect early -> cells : all(), weight = {weights[1]}
        connect many[:900] -> cells : fixed_in(200), weight = {weights[0]}
        connect many[910:] -> cells[3:] : fixed_in(100), weight = {weights[1]}
        record cells.last
    """)
    with NativeSession(network, network.probes, threads) as session:
        assert "counted" in {tile.layout for own in session._compiled.tiles.values() for tile in own}
        found = session.advance(20, {}).traces["cells.last"]
    expected = ReferenceSession(network, network.probes).advance(20, {}).traces["cells.last"]
    assert len(np.unique(expected)) > 50
    np.testing.assert_array_equal(found, expected)


@pytest.mark.parametrize(("port", "threads"), [("port input", 1), ("port input, maximum = true", 2)])
def test_values_that_are_gathered_sum_as_scattered_ones_do(port, threads):
    """In every third step some neuron sends nothing, so both ways are taken."""
    network = axonc.loads(f"""
        neuron unit {{
            param silent: int = 0
            state x = 0
            {port}
            step {{ x = 0 if now.step % 3 == silent else tanh(input + uniform(-1, 1)) }}
            send x
        }}
        population cells[301] = unit(silent = where(arange(301) == 7, 0, -1))
        population others[40] = unit(silent = -1)
        connect cells[5:] -> cells[2:] : fixed_out(9), weight = normal(0, 0.3)
        connect cells -> others : random(0.1), weight = 0.2
        connect others -> others : all(), weight = normal(0, 0.1)
        record cells.x, others.x
    """)
    with NativeSession(network, network.probes, threads) as session:
        tiles = [tile for own in session._compiled.tiles.values() for tile in own]
        assert all(tile.columns or tile.layout == "matrix" for tile in tiles)
        found = session.advance(10, {}).traces
    for name, expected in ReferenceSession(network, network.probes).advance(10, {}).traces.items():
        np.testing.assert_array_equal(found[name], expected)


@pytest.mark.parametrize("port", ["port input", "port input, maximum = true"])
def test_a_matrix_sums_its_rows_in_order_however_many_fire(port):
    """Rows are added in groups. From 0 to 29 sources fire, so every remainder of a group occurs."""
    network = axonc.loads(f"""
        neuron ramp {{ param start: int = 0; spike when now.step >= start {{ }} }}
        neuron tally {{ state last = 0; {port}; step {{ last = input }} }}
        population sources[29] = ramp(start = arange(29) * 7 % 29 + 1)
        population cells[37] = tally()
        connect sources -> cells : all(), weight = normal(0, 1)
        record cells.last
    """)
    with NativeSession(network, network.probes, 1) as session:
        assert [tile.layout for tile in session._compiled.tiles[0, "sources"]] == ["matrix"]
        found = session.advance(32, {}).traces["cells.last"]
    assert len(np.unique(found, axis=0)) > 20
    np.testing.assert_array_equal(found, ReferenceSession(network, network.probes).advance(32, {}).traces["cells.last"])


def test_bitmaps_that_were_laid_out_apart_are_joined(monkeypatch):
    monkeypatch.setattr(tiles, "_MOST_SYNAPSES", 150_000)
    network = axonc.loads("""
        neuron tally { state last = 0; port input; step { last = input } }
        population many[700] = coin(0.5)
        population cells[2500] = tally()
        connect many -> cells : fixed_in(150), weight = 0.1
        record cells.last
    """)
    with NativeSession(network, network.probes, 1) as session:
        assert [(tile.layout, len(tile.onto)) for tile in session._compiled.tiles[0, "many"]] == [("counted", 2500)]
        found = session.advance(4, {}).traces["cells.last"]
    np.testing.assert_array_equal(found, ReferenceSession(network, network.probes).advance(4, {}).traces["cells.last"])


def test_the_padding_that_is_updated_with_a_population_leaves_no_trace():
    """The neurons past the end have thresholds of 0, so they fire in every step, and their states become NaN."""
    network = axonc.loads("""
        neuron cell {
            param threshold = 1, size = 1
            state v = 0, ratio = 0
            port input
            step { v += input; ratio = v / size }
            spike when v >= threshold { v = 0 }
        }
        population drive[131] = poisson(uniform(100 Hz, 9000 Hz))
        population cells[131] = cell(threshold = uniform(2, 3), size = uniform(1, 2))
        connect drive -> cells : one_to_one(), weight = 0.5, delay = 3 * dt
        connect cells -> cells : random(0.1), weight = -0.1, delay = 2 * dt
        record cells.spikes, cells.ratio
    """)
    expected = outcome(ReferenceSession(network, network.probes), network, {})
    assert expected["cells", "counts"].sum() > 50
    for threads in (1, 3):
        with NativeSession(network, network.probes, threads) as session:
            assert_same(expected, outcome(session, network, {}))
