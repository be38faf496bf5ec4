"""What PyNN's scenarios leave open. Networks run on the reference interpreter, which needs no compiler."""

from types import SimpleNamespace

import numpy as np
import pytest
from scipy.integrate import solve_ivp

import axonc
from axonc.compiler.ir.connectors import Pairs
from axonc.targets import TARGETS


def trace(cells, name="v"):
    return np.array(cells.get_data().segments[-1].filter(name=name)[0])


def start(sim, **settings):
    sim.setup(engine="reference", **settings)


def translated():
    from axonc.frontends.pynn.translation import translate

    return translate(None, for_chip=False)


def response(sim, celltype, weight, receptor, steps=100):
    start(sim)
    source = sim.Population(1, sim.SpikeSourceArray(spike_times=[1.0]))
    cell = sim.Population(1, celltype)
    sim.Projection(source, cell, sim.AllToAllConnector(), sim.StaticSynapse(weight=weight), receptor_type=receptor)
    cell.record("v")
    sim.run(steps / 10)
    return trace(cell)[:, 0] + 65


def test_receptors_go_by_name(sim):
    def psp(weight, receptor):
        return response(sim, sim.IF_curr_exp(tau_syn_E=1.0, tau_syn_I=10.0), weight, receptor)

    def exact(tau):
        t = np.maximum(np.arange(101) / 10 - 1.1, 0)
        return tau * 20 / (20 - tau) * (np.exp(-t / 20) - np.exp(-t / tau))

    np.testing.assert_allclose(psp(1.0, "excitatory"), exact(1), atol=1e-9)
    np.testing.assert_allclose(psp(-1.0, "excitatory"), -exact(1), atol=1e-9)
    np.testing.assert_allclose(psp(-1.0, "inhibitory"), -exact(10), atol=1e-9)
    np.testing.assert_allclose(psp(1.0, "inhibitory"), -exact(10), atol=1e-9)
    with pytest.raises(sim.errors.ConnectionError, match="positive"):
        response(sim, sim.IF_cond_exp(), -0.1, "inhibitory")


@pytest.mark.parametrize("taus", [(0.5, 3.0), (3.0, 0.5), (2.0, 2.0)])
def test_the_weight_of_a_beta_receptor_is_its_peak(sim, taus):
    start(sim)
    source = sim.Population(1, sim.SpikeSourceArray(spike_times=[0.1]))
    cell = sim.Population(1, sim.PointNeuron(sim.LIF(), slow=sim.BetaPSR(tau_rise=taus[0], tau_decay=taus[1])))
    sim.Projection(source, cell, sim.OneToOneConnector(), sim.StaticSynapse(weight=0.01))
    cell.record("slow.gsyn")
    sim.run(4)
    assert trace(cell, "slow.gsyn").max() == pytest.approx(0.01, rel=2e-3)


CONNECTORS = [
    ("FixedTotalNumberConnector", (90,), {}),
    ("FixedNumberPostConnector", (4,), {}),
    ("FixedNumberPostConnector", (30,), {"allow_self_connections": False}),
    ("FixedNumberPostConnector", (4,), {"with_replacement": True, "allow_self_connections": False}),
    ("FixedProbabilityConnector", (0.3,), {}),
]


@pytest.mark.parametrize(("name", "arguments", "options"), CONNECTORS)
def test_a_generator_of_pynn_draws_what_it_draws_on_other_back_ends(sim, name, arguments, options):
    import pyNN.mock

    def drawn(backend):
        backend.setup()
        rng = sim.NumpyRNG(5)
        cells = backend.Population(13, backend.IF_curr_exp())
        synapse = backend.StaticSynapse(weight=sim.RandomDistribution("uniform", (0, 1), rng=rng), delay=1.0)
        projection = backend.Projection(cells, cells, getattr(backend, name)(*arguments, rng=rng, **options), synapse)
        return sorted(projection.get("weight", "list")), rng.next()

    assert drawn(sim) == drawn(pyNN.mock)


def test_a_native_generator_leaves_rules_whose_synapses_get_reports(sim):
    start(sim)
    rng = sim.NativeRNG(seed=3)
    cells = sim.Population(30, sim.IF_curr_exp())
    weight = sim.RandomDistribution("normal_clipped", (1, 0.5, 0, 2), rng=rng)
    synapse = sim.StaticSynapse(weight=weight, delay=sim.RandomDistribution("uniform", (0.1, 2), rng=rng))
    connectors = [
        sim.FixedProbabilityConnector(0.2, allow_self_connections=False, rng=rng),
        sim.FixedNumberPreConnector(3, rng=rng),
        sim.FixedTotalNumberConnector(50, rng=rng),
        sim.DistanceDependentProbabilityConnector("exp(-d / 3)", rng=rng),
    ]
    projections = [sim.Projection(cells[5:], cells, connector, synapse) for connector in connectors]
    for projection, built in zip(projections, translated().projections, strict=True):
        assert not isinstance(built.connector, Pairs)
        synapses = built.synapses()
        rows = zip(synapses.pre - 5, synapses.post, synapses.weight * 1e9, synapses.delay / 10, strict=True)
        assert len(projection) == len(synapses.pre) > 20
        np.testing.assert_allclose(sorted(projection.get(["weight", "delay"], "list")), sorted(rows))


def test_changes_between_runs_come_one_shortest_delay_late_as_on_nest(sim):
    start(sim, min_delay=0.5)
    cells = sim.Population(2, sim.IF_curr_exp())
    cells.record("v")
    sim.run(1)
    cells[0:1].set(i_offset=1.0)
    cells[1:2].initialize(v=-60.0)
    sim.run(0.2)
    sim.run(0.8)
    assert np.argmax(trace(cells) > -64.99, axis=0).tolist() == [16, 16]


def test_objects_that_are_made_between_runs_join_in(sim):
    start(sim)
    old = sim.Population(2, sim.IF_curr_delta())
    old[0:1].record("v")
    sim.run(1)
    source = sim.Population(1, sim.SpikeSourceArray(spike_times=[1.5]))
    sim.Projection(source, old, sim.AllToAllConnector(), sim.StaticSynapse(weight=2.0, delay=0.2))
    old.record("v")
    sim.run(1)
    v = trace(old)
    assert np.isnan(v[:10, 1]).all()
    np.testing.assert_allclose(v[[10, 16, 17]], [[-65, -65], [-65, -65], [-63, -63]])


def test_learned_weights_can_be_read_and_set_and_outlast_a_reset(sim):
    start(sim)
    source = sim.Population(2, sim.SpikeSourceArray(spike_times=[1.0]))
    cell = sim.Population(1, sim.IF_curr_exp(i_offset=5.0, tau_refrac=50.0))
    stdp = sim.STDPMechanism(sim.SpikePairRule(A_plus=0.1), sim.AdditiveWeightDependence(0, 1e-3), weight=0.0)
    projection = sim.Projection(source, cell, sim.FromListConnector([(1, 0, 0, 2.0), (0, 0, 0, 0.1)]), stdp)
    cell.record("spikes")
    sim.run(8)
    [[fired]] = np.array(cell.get_data().segments[0].spiketrains)
    expected = 1e-4 * np.exp(-(fired + np.array([0.1, 2.0]) - 1.0) / 20)
    np.testing.assert_allclose(projection.get("weight", "list", with_address=False), expected)
    sim.reset()
    sim.run(0.5)
    np.testing.assert_allclose(projection.get("weight", "array")[:, 0], expected)
    projection.set(weight=5e-4)
    sim.run(0.1)
    np.testing.assert_allclose(projection.get("weight", "array"), 5e-4)


def test_a_gap_junction_acts_both_ways(sim):
    start(sim, timestep=0.05)
    cells = sim.Population(3, sim.HH_cond_exp(), initial_values={"v": [-65.0, -85.0, -65.0]})
    sim.Projection(cells[0:1], cells[1:2], sim.OneToOneConnector(), sim.ElectricalSynapse(weight=0.2))
    cells.record("v")
    sim.run(2)
    first, second, alone = trace(cells)[-1]
    assert abs(first - second) < 1 < 5 < alone - first


def test_a_quantal_synapse_releases_whole_vesicles(sim):
    start(sim)
    source = sim.Population(1, sim.SpikeSourceArray(spike_times=[0.1, 0.2]))
    cells = sim.Population(4000, sim.IF_curr_delta(tau_m=1e9))
    sim.Projection(source, cells, sim.AllToAllConnector(), sim.MultiQuantalSynapse(weight=1.0, n=4, U=0.25))
    cells.record("v")
    sim.run(0.3)
    first, both = np.round(trace(cells)[2:] + 65, 4)
    assert set(both) == {0, 1, 2, 3, 4}
    assert (first.mean(), first.var(), both.mean()) == pytest.approx((1, 0.75, 1.75), abs=0.06)


def test_sources_follow_their_schedules(sim):
    start(sim, timestep=1.0)
    gamma = sim.Population(300, sim.SpikeSourceInhGamma(a=[2.0, 2.0], b=[1e6, 0.005], tbins=[0.0, 50.0]))
    variable = sim.Population(300, sim.extra_models.SpikeSourcePoissonVariable([0, 100], [0, 50], [50, 50]))
    for sources in (gamma, variable):
        sources.record("spikes")
    sim.run(150)
    for sources, count in ((gamma, 9.75), (variable, 5)):
        assert sources.get_data().segments[0].spiketrains.multiplexed[1].min() > 50
        assert sources.mean_spike_count() == pytest.approx(count, rel=0.07)


def test_a_cell_with_a_morphology_is_refused_by_name(sim):
    with pytest.raises(axonc.InputError, match="no MultiCompartmentNeuron") as refusal:
        sim.MultiCompartmentNeuron()
    assert refusal.value.span.text.strip() == "sim.MultiCompartmentNeuron()"


@pytest.mark.parametrize(
    "target", ["spinnaker", *(pytest.param(name, marks=pytest.mark.slow) for name in TARGETS if name != "spinnaker")]
)
def test_a_target_runs_the_same_script(sim, target):
    def spikes(**settings):
        sim.setup(timestep=1.0, **settings)
        source = sim.Population(1, sim.SpikeSourceArray(spike_times=[10.0, 60.0]))
        cells = sim.Population(2, sim.IF_curr_exp(tau_refrac=20.0))
        sim.Projection(source, cells, sim.AllToAllConnector(), sim.StaticSynapse(weight=7.0, delay=1.0))
        cells.record(["spikes", "v"])
        sim.run(40)
        sim.run(40)
        assert trace(cells).shape == (81, 2)
        return np.array(cells.get_data().segments[0].spiketrains)

    on_engine = spikes(engine="reference")
    assert on_engine.shape == (2, 2)
    np.testing.assert_allclose(spikes(target=target), on_engine, atol=1.0)


@pytest.mark.parametrize("composed", [False, True])
def test_an_exponential_cell_is_reset_within_the_step(sim, composed):
    """Resets at the ends of steps would make the last of these spikes over a millisecond late."""
    start(sim, timestep=0.1)
    given = {"a": 40.0, "i_offset": 1.5, "tau_refrac": 0.0}
    if composed:
        celltype = sim.PointNeuron(sim.AdExp(**given), excitatory=sim.ExpPSR())
    else:
        celltype = sim.EIF_cond_exp_isfa_ista(**given)
    cell = sim.Population(1, celltype)
    cell.record("spikes")
    sim.run(200.0)

    def slopes(_, state):
        v, w = state
        upswing = 2 * np.exp((min(v, -40) + 50.4) / 2)
        return (-70.6 - v + upswing) / 9.3667 + (1.5 - w) / 0.281, (0.04 * (v + 70.6) - w) / 144

    def peak(_, state):
        return state[0] + 40

    peak.terminal = True
    exact = []
    solution = solve_ivp(slopes, (0, 200), (-70.6, 0), events=peak, rtol=1e-9, atol=1e-9)
    while solution.status == 1:
        exact.append(solution.t[-1])
        after_reset = (-70.6, solution.y[1, -1] + 0.0805)
        solution = solve_ivp(slopes, (exact[-1], 200), after_reset, events=peak, rtol=1e-9, atol=1e-9)
    assert len(exact) > 5
    # A spike is dated by the end of its step, which is half a step late on average.
    np.testing.assert_allclose(np.array(cell.get_data().segments[0].spiketrains[0]) - 0.05, exact, atol=0.15)


@pytest.mark.parametrize(
    "use",
    [
        lambda sim, old, new: sim.Projection(new.cells, old.cells[:1], sim.AllToAllConnector()),
        lambda sim, old, new: new.current.inject_into(old.cells),
        lambda sim, old, new: old.current.inject_into(new.cells),
        lambda sim, old, new: old.cells.set(tau_m=5.0),
        lambda sim, old, new: old.cells.initialize(v=-60.0),
        lambda sim, old, new: old.cells.record("v"),
        lambda sim, old, new: old.cells.get_data(),
    ],
)
def test_what_an_earlier_setup_made_is_refused(sim, use):
    def made():
        start(sim)
        return SimpleNamespace(cells=sim.Population(2, sim.IF_curr_exp(), label="cells"), current=sim.DCSource())

    with pytest.raises(axonc.InputError, match="made before the latest setup"):
        use(sim, made(), made())
