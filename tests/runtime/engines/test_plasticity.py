"""Rules written directly in the IR, in the forms that chips need."""

from dataclasses import replace

import numpy as np
import pytest

import axonc
from axonc.compiler import store
from axonc.compiler.ir import sources
from axonc.compiler.ir.connectors import AllToAll, FixedIn, Random
from axonc.compiler.ir.expr import clip, const, lookup, minimum, select, var
from axonc.compiler.ir.model import STEP, Model, Port, Variable
from axonc.compiler.ir.network import POST, PRE, SYNAPSE, Network, Neurons, Plasticity, Probe, Projection
from axonc.compiler.ir.printer import format_network
from axonc.compiler.ir.random import indexed_bits, uniform
from axonc.compiler.ir.rule import (
    DELAY,
    KEY_PARAMS,
    REPEAT,
    SOURCE,
    VALUE,
    Correlation,
    EmittedUpdate,
    Periodic,
    Rule,
    State,
    Trace,
    rule_bits,
)
from axonc.compiler.ir.types import F64, I32, U32
from axonc.compiler.ir.verify import InvalidNetwork, verify
from axonc.compiler.transforms.rule_kernel import rule_kernel_of
from axonc.nn import pA
from axonc.runtime.engines.native.idle_synapses import SETTLED, skipping_idle_synapses
from axonc.runtime.engines.native.session import NativeSession
from axonc.runtime.engines.reference import ReferenceSession
from support.ir import leaky, listed, population

ENGINES = [ReferenceSession, NativeSession]
W, X, Y = var("weight"), var("x"), var("y")
KEYS = {"$key0": np.array(3, np.uint32), "$key1": np.array(4, np.uint32)}
INDEX = var("index", U32)
# Fires in the steps that its script names, and shows what arrives.
SCRIPTED = Model(
    "scripted",
    {"script": Variable(I32)},
    {"seen": Variable(I32)},
    {"input": Port(I32)},
    step={"seen": Port(I32).channels("input")[0]},
    spike=((STEP * STEP + 3 * STEP) % var("script", I32)).eq(0),
)
EVERYTHING = Rule(
    "everything",
    {"rate": Variable(), **KEY_PARAMS},
    {"weight": State(), "index": State(type=U32), "norm": State("post"), "gain": State("pre")},
    {
        "x": Trace("pre", const(0.9), const(0.5)),
        "y": Trace("post", const(0.8)),
        "brief": Trace("pre", const(1e-9)),
        "n": Trace("post", None),
        "m": Trace("pre", None),
        "tag": Trace(None, const(0.95)),
    },
    {"c": Correlation(const(0.9)), "a": Correlation(const(1e-3), causal=False)},
    on_pre={"weight": W - var("rate") * Y * var("brief") * uniform(rule_bits(INDEX, 0, REPEAT)), "tag": var("tag") - Y},
    on_post={"weight": clip(W + var("rate") * X * var("gain"), -0.3, 0.3), "tag": var("tag") + X},
    on_reward={"weight": clip(W + 1e-4 * var("tag") * VALUE, -0.3, 0.3), "y": Y * 0.5},
    periodic=(
        Periodic(const(7, I32), {"weight": W / (1 + 0.01 * var("norm"))}, sums={"norm": W * W}),
        Periodic(
            const(3, I32),
            {"weight": W + 0.01 * (var("c") - var("a")), **dict.fromkeys("canm", const(0.0))},
            gates=(var("m") > 0, var("n") > 0),
        ),
    ),
)
REWIRING = replace(
    EVERYTHING,
    name="rewiring",
    states={**EVERYTHING.states, SOURCE.value: State(type=I32)},
    periodic=(*EVERYTHING.periodic, Periodic(const(11, I32), {SOURCE.value: (rule_bits(INDEX, 2) >> 26).to(I32) - 5})),
)
DRIFTING = replace(
    EVERYTHING,
    name="drifting",
    states={**EVERYTHING.states, DELAY.value: State(type=I32)},
    on_post={**EVERYTHING.on_post, DELAY.value: DELAY + select(X > 1, const(2, I32), -1)},
    delivers=W * 0.5,
    delivers_last=True,
)


def mixed_network():
    rng = np.random.default_rng(0)
    cells = leaky("cells", 200, bias=rng.uniform(0.8, 3, 200))
    graded = replace(cells, name="graded", model=replace(cells.model, payload=var("v") - 0.5))
    drive = sources.poisson("drive", (50,), 300, 0.001, (1, 1))
    teacher = sources.poisson("teacher", (200,), 100, 0.001, (1, 2))
    spread = (indexed_bits((5, 6), SYNAPSE) >> 30).to(I32) + 1

    def plastic(name, pre, post, connector, rule, delay, reward, **more):
        initial = {"index": SYNAPSE.to(U32), "gain": 1 + PRE.to(F64) / 100}
        plasticity = Plasticity(rule, {"rate": np.array(0.01), **KEYS}, initial, reward, **more)
        weight = uniform(indexed_bits((len(name), 0), SYNAPSE), -0.1, 0.1)
        return Projection(name, pre, post, connector, weight, delay, plasticity=plasticity)

    one, backwards = const(1, I32), Neurons("cells", range(180, 20, -1))
    projections = (
        plastic("a", drive.neurons, cells.neurons, FixedIn(50, 200, 9, (1, 3)), EVERYTHING, spread, teacher.neurons),
        plastic(
            "bb",
            Neurons("drive", rng.permutation(50)),
            backwards,
            FixedIn(50, 160, 5, (1, 4)),
            REWIRING,
            spread,
            Neurons("teacher", range(7, 8)),
        ),
        plastic(
            "ccc",
            graded.neurons,
            Neurons("cells", range(30)),
            Random(200, 30, 0.1, (1, 5)),
            DRIFTING,
            spread,
            Neurons("graded", range(30)),
            axonal=one,
            longest_delay=9,
        ),
        Projection("static", cells.neurons, cells.neurons, Random(200, 200, 0.05, (1, 6)), const(-0.02), spread),
    )
    return Network(0.001, (cells, graded, drive, teacher), projections, (Probe(cells.neurons),))


def lived_through(session):
    """Everything that a run with all kinds of interruption leaves."""
    with session:
        seen = [session.advance(40, {}).spikes["cells"]]
        session.set_learning("a", False)
        frozen = session.read("a", "weight")
        session.tune("bb", {"rate": np.array(0.02)})
        session.tune("cells", {"tau": np.linspace(0.005, 0.02, 200)})
        session.write("bb", SOURCE.value, np.arange(800) % 50)
        seen.append(session.advance(15, {}).spikes["cells"])
        assert np.array_equal(frozen, session.read("a", "weight"))
        session.set_learning("a", True)
        session.clear()
        seen.append(session.advance(30, {}).spikes["cells"])
        seen += [session.read(name, "weight") for name in ("a", "bb", "ccc")]
        seen += [session.read("bb", SOURCE.value), session.read("ccc", DELAY.value), session.read("cells", "v")]
        session.reset(1)
        return [*seen, session.advance(20, {}).spikes["cells"], session.read("bb", "weight")]


def test_the_engines_agree_bit_for_bit_whatever_the_threads_and_the_order(tmp_path):
    network = mixed_network()
    verify(network)
    expected = lived_through(ReferenceSession(network, network.probes))
    assert all(len(np.unique(values)) > 3 and np.isfinite(values).all() for values in expected)
    store.save(network, tmp_path / "network.npz")
    stored = store.load(tmp_path / "network.npz", Network)
    assert format_network(stored) == format_network(network)
    assert "on reward weight =" in format_network(network)
    turned = replace(stored, populations=stored.populations[::-1], projections=stored.projections[::-1])
    for subject, threads in ((network, 1), (turned, 3)):
        for ours, theirs in zip(expected, lived_through(NativeSession(subject, subject.probes, threads)), strict=True):
            np.testing.assert_array_equal(ours, theirs)


def run_scripted(engine, plasticity, weight, delay, steps):
    """Four coins, all to all onto three scripted neurons: pre spikes, post spikes, arrivals and the session."""
    cells = population("cells", 3, SCRIPTED, script=[2, 7, 18])
    coins = sources.coin("coins", (4,), [0.02, 0.1, 0.3, 0.9], (1, 1))
    feed = Projection("feed", coins.neurons, cells.neurons, AllToAll(4, 3), weight, delay, plasticity=plasticity)
    probes = (Probe(coins.neurons), Probe(cells.neurons), Probe(cells.neurons, "seen"))
    network = Network(0.001, (cells, coins), (feed,), probes)
    verify(network)
    session = engine(network, probes)
    spikes, traces = session.advance(steps, {})
    return spikes["coins"].tolist(), spikes["cells"].tolist(), traces["cells.seen"], session


@pytest.mark.parametrize("engine", ENGINES)
def test_a_deferred_update_with_a_bounded_history_and_a_dendritic_delay(engine):
    """As on SpiNNaker: nothing changes until the row is fetched, and the new weight is the one delivered."""
    slots, table = 4, np.floor(2048 * np.exp(-np.arange(40) / 5)).astype(np.int32) * (np.arange(40) < 39)
    weight, x, last = (var(name, I32) for name in ("weight", "x", "last"))
    times = [var(f"time{k}", I32) for k in range(slots)]  # of the latest post spikes, plus 1; the oldest first
    new = weight
    for time in times:
        felt = time - 1 + DELAY
        due = (time > 0) & (felt > last) & (felt <= STEP - 1)
        new = select(due, minimum(new + (x * lookup(table, felt - last) >> 17), 900), new)
    rule = Rule(
        "deferred",
        {},
        {"weight": State(type=I32), DELAY.value: State(type=I32), "x": State("pre", I32), "last": State("pre", I32)}
        | {time.value: State("post", I32) for time in times},
        on_pre={"weight": new - 3, "x": (x * lookup(table, STEP - 1 - last) >> 11) + 2048, "last": STEP - 1},
        on_post={time.value: later for time, later in zip(times, [*times[1:], STEP + 1], strict=True)},
        delivers_last=True,
    )
    delay = lookup(np.arange(12, dtype=np.int32) % 5 + 1, SYNAPSE)
    pre, post, seen, session = run_scripted(engine, Plasticity(rule, axonal=const(1, I32)), const(500, I32), delay, 200)

    weights, arrivals, trace, fetched = np.full((3, 4), 500), np.zeros((210, 3), int), [0] * 4, [0] * 4
    for step, source in (spike for spike in pre if spike[0] < 199):
        for target in range(3):
            d = (target * 4 + source) % 5 + 1
            for time in [t for t, n in post if n == target and t <= step][-slots:]:
                if fetched[source] < time + d <= step:
                    gain = trace[source] * int(table[min(time + d - fetched[source], 39)]) >> 17
                    weights[target, source] = min(weights[target, source] + gain, 900)
            weights[target, source] -= 3
            arrivals[step + d, target] += weights[target, source]
        trace[source] = (trace[source] * int(table[min(step - fetched[source], 39)]) >> 11) + 2048
        fetched[source] = step
    assert len(np.unique(weights)) > 6
    np.testing.assert_array_equal(session.read("feed", "weight"), weights.ravel())
    np.testing.assert_array_equal(seen, arrivals[:200])


def test_integer_traces_with_random_rounding_and_an_update_each_epoch():
    """As on Loihi. The gates only save work: without them the sum of products is zero anyway."""
    weight, x0, x1, y0, y1 = (var(name, I32) for name in ("weight", "x0", "x1", "y0", "y1"))
    axon, target = var("axon", U32), var("target", U32)

    def rounded(value, index, draw):
        return (value + (rule_bits(index, draw) >> 25).to(I32)) >> 7

    learned = clip(rounded((weight << 7) + 5 * x1 * y0 - 4 * x0 * y1, axon * 3 + target, 2), -256, 255)
    epoch = Periodic(const(4, I32), {"weight": learned, "x0": const(0, I32), "y0": const(0, I32)})
    decay = Periodic(const(1, I32), {"x1": rounded(x1 * 120, axon, 0), "y1": rounded(y1 * 120, target, 1)}, always=True)
    states = {"weight": State(type=I32), "axon": State("pre", U32), "target": State("post", U32)}
    states |= dict.fromkeys(("x0", "x1"), State("pre", I32)) | dict.fromkeys(("y0", "y1"), State("post", I32))
    on_pre, on_post = ({a.value: const(1, I32), b.value: minimum(b + 40, 127)} for a, b in ((x0, x1), (y0, y1)))
    found = []
    for engine, gates in ((ReferenceSession, None), (NativeSession, (x0 > 0, y0 > 0))):
        periodic = (replace(epoch, gates=gates), decay)
        rule = Rule(
            "epochs", KEY_PARAMS, states, on_pre=on_pre, on_post=on_post, periodic=periodic, delivers=weight << 6
        )
        plasticity = Plasticity(rule, KEYS, {"axon": PRE.to(U32), "target": POST.to(U32)})
        *_, seen, session = run_scripted(engine, plasticity, const(0, I32), const(1, I32), 300)
        found.append((session.read("feed", "weight").tolist(), seen.tolist()))
    assert found[0] == found[1]
    assert len(set(found[0][0])) > 6


def test_emitted_c_stands_in_for_a_periodic_update_and_rewires():
    """As on BrainScaleS."""
    weight = var("weight", I32)
    written = Periodic(
        const(10, I32),
        {
            "weight": weight + minimum(var("c") * 16, 255).to(I32) - var("n").to(I32) * var("cost", I32),
            SOURCE.value: select(weight < 0, (SOURCE + 1) % 5, SOURCE),
            **dict.fromkeys("cn", const(0.0)),
        },
    )
    source = """
    static void kernel(int32_t step, int32_t trial, int64_t synapses, int64_t targets, const int32_t *target_of,
                       int32_t cost, int32_t *weight, int32_t *source, double *c, double *n)
    {
        for (int64_t i = 0; i < synapses; c[i++] = 0) {
            source[i] = (source[i] + (weight[i] < 0)) % 5;
            weight[i] += (int32_t)(c[i] * 16 < 255 ? c[i] * 16 : 255) - (int32_t)n[target_of[i]] * cost;
        }
        for (int64_t i = 0; i < targets; i++)
            n[i] = 0;
    }"""
    emitted = Periodic(written.period, emitted=EmittedUpdate(source, "kernel", ("cost", "weight", "source", "c", "n")))
    states = {"weight": State(type=I32), SOURCE.value: State(type=I32)}
    rule = Rule("ppu", {"cost": Variable(I32)}, states, {"n": Trace("post", None)}, {"c": Correlation(const(0.9))})
    found = []
    for engine, update in ((ReferenceSession, written), (NativeSession, emitted)):
        plasticity = Plasticity(replace(rule, periodic=(update,)), {"cost": np.array(6, np.int32)})
        *_, seen, session = run_scripted(engine, plasticity, const(20, I32), const(1, I32), 200)
        found.append(
            [values.tolist() for values in (seen, session.read("feed", "weight"), session.read("feed", "source"))]
        )
    assert found[0] == found[1]
    assert found[0][2] != [0, 1, 2, 3] * 3


@pytest.mark.parametrize(
    ("change", "fault"),
    [
        ({"on_pre": {"y": X}}, "cannot assign to 'y'"),
        ({"on_pre": {"x": W}}, "reads 'weight'"),
        ({"periodic": (Periodic(W.to(I32)),)}, "reads 'weight'"),
        ({"on_post": {"weight": const(1, I32)}}, "assigns i32"),
    ],
)
def test_the_verifier_holds_a_rule_to_its_scopes(change, fault):
    cells = leaky("cells", 2)
    rule = Rule("wrong", {}, {"weight": State()}, {"x": Trace("pre", None), "y": Trace("post", None)}, **change)
    feed = replace(listed("feed", cells, cells, [0], [1], 0.5), plasticity=Plasticity(rule))
    with pytest.raises(InvalidNetwork, match=fault):
        verify(Network(0.001, (cells,), (feed,)))


def test_skipping_idle_synapses_changes_no_weight():
    """Weights start outside their bounds and are written outside them, and the shrinking is turned on and off."""
    network = axonc.loads("""
        population inputs[30] = coin(0.02)
        population cells[8] = lif(i_offset = 250 pA)
        connect inputs -> cells as feed : all(), weight = uniform(0 pA, 90 pA), rule = triplet_stdp(w_max = 60 pA)
    """)

    def weights(engine):
        with axonc.Loop(network, engine=engine) as loop:
            changes = [
                lambda: None,
                lambda: loop.write("feed.weight", np.linspace(-10, 100, 240) * pA),
                lambda: loop.set("feed", w_max=40 * pA),
                lambda: loop.set("feed", shrink=0.001),
                lambda: loop.set("feed", shrink=0),
                lambda: loop.change(loop.present),
                loop.reset,
            ]
            history = []
            for change in changes:
                change()
                for steps in (1, 60):
                    loop.run(steps)
                    history.append(loop.read("feed.weight"))
            return history

    feed = network.plastic["feed"]
    assert SETTLED in skipping_idle_synapses(rule_kernel_of(feed), feed.plasticity.params, network.dt).rule.states
    np.testing.assert_array_equal(weights("native"), weights("reference"))


LEARNING = """
    dt = 1 ms
    population inputs[70] = poisson(80 Hz)
    population teacher[130] = poisson(30 Hz)
    population cells[130] = lif(i_offset = uniform(100 pA, 400 pA))
    connect inputs -> cells as feed : random(0.3), weight = uniform(5 pA, 20 pA), delay = uniform(1 ms, 3 ms), rule = {}
"""


def on_both_engines(rule, script):
    network = axonc.loads(LEARNING.format(rule))
    results = []
    for engine in ("reference", "native"):
        with axonc.Loop(network, engine=engine) as loop:
            results.append(list(script(loop)))
    for expected, found in zip(*results, strict=True):
        np.testing.assert_array_equal(found, expected)
    return results[0]


@pytest.mark.parametrize(
    "rule", ["consolidation()", "tagged_reward(), reward = teacher", "rewarded_stdp(), reward = teacher"]
)
def test_a_rule_that_changes_every_synapse_in_every_step_is_swept_by_column(rule):
    def script(loop):
        for _ in range(2):
            loop.run(60)
            yield loop.read("feed.weight")

    early, late = on_both_engines(rule, script)
    assert (early != late).mean() > 0.5


def test_states_that_are_kept_once_for_a_row_can_be_read_and_made_to_differ():
    def script(loop):
        loop.run(40)
        yield loop.read("feed.x")
        loop.run(5)
        loop.write("feed.U", np.linspace(0.1, 0.9, len(loop.read("feed.U"))))
        loop.run(40)
        yield loop.read("feed.x")
        loop.reset()
        loop.run(20)
        loop.set("cells", tau_m=10 * axonc.nn.ms)
        loop.run(20)
        yield from map(loop.read, ["feed.x", "feed.u", "cells.v"])

    alike, unlike, *_ = on_both_engines("tsodyks_markram(tau_rec = 100 ms, tau_facil = 50 ms)", script)
    assert 10 < len(np.unique(alike)) <= 3 * 70 < len(np.unique(unlike))
