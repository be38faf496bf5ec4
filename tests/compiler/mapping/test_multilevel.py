import signal
import subprocess
import sys

import numpy as np
import pytest

from axonc.compiler.diagnostics import DoesNotFit
from axonc.compiler.mapping.cost import CostModel, Operations
from axonc.compiler.mapping.objective import Estimate, ObjectiveOptions, choose, first_unless_slower
from axonc.compiler.mapping.partition import Chip, Hypergraph, Needs, fewest_cores, refine, spread_over

SIDE = 24
NEURONS = SIDE * SIDE


def sheet(rate=1.0, seed=0):
    """A torus on which each neuron reaches the 3 x 3 around it, and the number that each place has after a shuffle."""
    y, x, dy, dx = np.meshgrid(*[np.arange(SIDE)] * 2, *[np.arange(-1, 2)] * 2)
    number = np.random.default_rng(seed).permutation(NEURONS)
    pre, post = (y * SIDE + x).ravel(), ((y + dy) % SIDE * SIDE + (x + dx) % SIDE).ravel()
    rates = np.broadcast_to(rate, NEURONS)[np.argsort(number)]
    return Hypergraph.of(number[pre], number[post], NEURONS, np.arange(NEURONS), rates), number


class Toy(Chip):
    """A core holds so many neurons, and hears so many senders."""

    def __init__(self, graph, neurons, sources=NEURONS, kind=0):
        self.graph, self.limits = graph, [neurons, sources]
        self.kind = np.broadcast_to(kind, graph.neurons)

    def needs(self, cores):
        return Needs.of(self.limits, np.tile([1, 0], (self.graph.neurons, 1)), source=[0, 1])


def sources_of_each_core(graph, core):
    return np.bincount(np.unique(core[graph.pins] * NEURONS + graph.edge_of_pin) // NEURONS)


def test_a_shuffled_sheet_fills_its_cores_and_sends_as_little_as_square_patches():
    graph, number = sheet()
    core = fewest_cores(Toy(graph, 64))
    y, x = np.divmod(np.argsort(number), SIDE)
    assert np.bincount(core).tolist() == [64] * 9
    assert sources_of_each_core(graph, core).sum() <= 1.08 * sources_of_each_core(graph, y // 8 * 3 + x // 8).sum()
    assert np.array_equal(core, fewest_cores(Toy(graph, 64)))


def test_a_limit_on_sources_decides_the_cores():
    graph, _ = sheet()
    core = fewest_cores(Toy(graph, NEURONS, sources=104))  # a patch of 8 x 8 hears 100
    assert sources_of_each_core(graph, core).max() <= 104
    assert core.max() + 1 <= 10


def test_kinds_never_share_a_core():
    graph, _ = sheet()
    kind = (np.arange(NEURONS) % 3 == 0).astype(int)
    core = fewest_cores(Toy(graph, 64, kind=kind))
    assert len(np.unique(core * 2 + kind)) == core.max() + 1 == 9


def test_what_the_chip_measures_overrules_its_estimate():
    class Deceptive(Toy):
        def measure(self, core):
            heavy = np.arange(NEURONS) % 4 == 0
            return np.column_stack([np.bincount(core, 1 + heavy), sources_of_each_core(self.graph, core)])

    chip = Deceptive(sheet()[0], 100)
    core = fewest_cores(chip)
    assert chip.measure(core)[:, 0].max() <= 100
    assert core.max() + 1 == 8


def test_borders_avoid_busy_neurons_and_spreading_divides_them():
    y, x = np.divmod(np.arange(NEURONS), SIDE)
    busy = (y < 6) & (x < 6)
    graph, number = sheet(np.where(busy, 0.5, 0.001))
    chip = Toy(graph, 144)
    packed = fewest_cores(chip)
    assert len(set(packed[number[busy]])) == 1

    arrivals = np.bincount(graph.pins, graph.rate[graph.edge_of_pin])
    costs = CostModel(Operations(updates=0.01, synapses=1.0), Operations(), receives_in_parallel=False)
    spread = spread_over(chip, packed, 16, costs, Operations(updates=np.ones(NEURONS), synapses=arrivals))
    assert spread.max() < 16
    assert np.bincount(spread).max() <= 144
    assert np.bincount(spread, arrivals).max() < np.bincount(packed, arrivals).max() / 8


def test_only_structure_counts_as_structure():
    rng = np.random.default_rng(0)
    pre = np.repeat(np.arange(2000), 40)
    for module, expected in ((2000, False), (500, True)):
        post = pre // module * module + rng.integers(module, size=len(pre))
        assert Hypergraph.of(pre, post, 2000, np.arange(2000), np.ones(2000)).has_structure() == expected


@pytest.mark.slow
def test_the_interpreter_and_numba_agree(monkeypatch):
    results = []
    for form in ("interpreted", "compiled"):
        for loop in (refine._tally, refine._move_neurons):
            monkeypatch.setattr(loop, "sized", lambda work, chosen=getattr(loop, form): chosen)  # noqa: B008
        results.append(fewest_cores(Toy(sheet()[0], NEURONS, sources=104)))
    assert np.array_equal(*results)


@pytest.mark.parametrize(("objective", "cores"), [("cores", 3), ("time", 16), ("energy", 8)])
def test_each_objective_chooses_its_own_best(objective, cores):
    estimates = {3: Estimate(9, 5), 4: Estimate(7, 4), 8: Estimate(4, 3), 16: Estimate(3, 4)}
    assert choose(objective, 3, range(4, 17), lambda count: count, estimates.get) == cores


@pytest.mark.parametrize(("seconds", "chosen"), [([100, 99], 100), ([100, 90], 90), ([], None)])
def test_a_preferred_mapping_gives_way_only_to_a_clearly_quicker_one(seconds, chosen):
    assert first_unless_slower(seconds, lambda own: Estimate(own, 0)) == chosen


def test_too_few_chips_are_refused():
    assert ObjectiveOptions(chips=5).allowed_chips(2) == 5
    with pytest.raises(DoesNotFit, match="needs 6 chips"):
        ObjectiveOptions(chips=5).allowed_chips(6)


@pytest.mark.slow
def test_a_kill_during_a_bisection_ends_the_process_quietly():
    script = """
import os, subprocess, numpy as np, pymetis
from axonc.compiler.mapping.partition.bisect import Bisector, Hypergraph
neurons = np.arange(50_000)
targets = np.random.default_rng(0).choice(neurons, 10 * len(neurons))
graph = Hypergraph.of(neurons.repeat(10), targets, len(neurons), neurons, np.ones(len(neurons)))
bisector = Bisector(graph, neurons, stars=True)
subprocess.Popen(["sh", "-c", f"sleep 0.3; kill {os.getpid()}"])
while True:
    bisector.divide(np.ones(len(neurons)), np.ones(64))
"""
    done = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True, timeout=60)
    assert (done.returncode, done.stderr) == (-signal.SIGTERM, "")
