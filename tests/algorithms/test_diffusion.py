"""`diffusion` against closed forms, in units of its own standard error."""

import numpy as np
import pytest
import scipy.linalg
import scipy.sparse
import scipy.spatial

import axonc
from axonc import algorithms

pytestmark = pytest.mark.filterwarnings("error::axonc.AxoncWarning")
slow = pytest.mark.slow


def centres(points, length=1):
    return (np.arange(points) + 0.5) * length / points


def assert_agrees(problem, exact, mesh_error=0.005):
    """Allows 4.5 standard errors beside the mesh's own error, and those must be small enough to mean something."""
    solution = problem.solve()
    scale = np.ptp(exact)
    assert solution.answer.shape == solution.standard_error.shape == exact.shape
    assert solution.standard_error.mean() < 0.02 * scale
    assert (abs(solution.answer - exact) <= 4.5 * solution.standard_error + mesh_error * scale).all()


@slow
def test_drift_that_varies_on_a_ring_beside_a_source_and_absorption():
    # The source is chosen so that u does not change.
    x = centres(24, 2 * np.pi)
    u, a, b, c = np.sin(x), 1 + 0.3 * np.cos(x), np.sin(2 * x), -0.5 - 0.5 * np.cos(x)
    source = a**2 / 2 * np.sin(x) - b * np.cos(x) - c * u
    assert_agrees(algorithms.diffusion(u, 0.5, a=a, b=b, c=c, source=source, dx=x[1] - x[0]), u)


@slow
def test_one_edge_absorbs_and_the_other_reflects_while_u_grows():
    x, times = centres(10), np.array([0, 0.1, 0.4])
    u = np.sin(np.pi * x / 2)
    problem = algorithms.diffusion(u, times, c=2, source=3 * u, dx=0.1, edges=("absorbing", "reflecting"))
    rate = 2 - np.pi**2 / 8
    assert_agrees(problem, np.outer(np.exp(rate * times) + 3 * np.expm1(rate * times) / rate, u))


def test_a_large_offset_adds_no_noise():
    x = centres(12)
    problem = algorithms.diffusion(300 + np.cos(np.pi * x), 0.1, dx=1 / 12, edges="reflecting")
    assert_agrees(problem, 300 + np.exp(-(np.pi**2) * 0.05) * np.cos(np.pi * x))


@slow
def test_two_dimensions_with_their_own_spacing_noise_and_edges():
    y, x = centres(8)[:, None], centres(12, 2 * np.pi)
    options = {"a": (0.5, 1.5), "b": (0, 1), "dx": (1 / 8, np.pi / 6), "edges": ["absorbing", "periodic"]}
    problem = algorithms.diffusion(np.sin(np.pi * y) * np.sin(x), 0.3, **options)
    decay = np.exp(-0.3 * (0.25 * np.pi**2 + 2.25) / 2)
    assert_agrees(problem, decay * np.sin(np.pi * y) * np.sin(x + 0.3), mesh_error=0.01)


@slow
def test_jumps_between_any_states():
    rng = np.random.default_rng(3)
    jumps, c, u = rng.random((6, 6)) * (rng.random((6, 6)) < 0.5) * 3, rng.normal(size=6) / 2, rng.random(6)
    exact = scipy.linalg.expm(0.4 * (jumps + np.diag(c - jumps.sum(axis=1)))) @ u
    assert_agrees(algorithms.diffusion(u, 0.4, a=0, c=c, jumps=scipy.sparse.csr_array(jumps), runs=50), exact, 0)


def test_the_steady_state_between_held_ends_of_an_uneven_mesh():
    x = np.linspace(0, 1, 9) ** 1.5
    segments = np.column_stack([range(8), range(1, 9)])
    problem = algorithms.diffusion(5 + x, np.inf, b=0.5, mesh=(x, segments), held=x % 1 == 0, walkers=1000)
    assert_agrees(problem, 5 + np.expm1(-x) / np.expm1(-1))


@slow
def test_the_time_to_leave_a_disc():
    rings = [k / 4 * np.exp(2j * np.pi * np.arange(6 * k) / (6 * k)) for k in range(1, 5)]
    places = np.concatenate([[0], *rings])
    mesh = scipy.spatial.Delaunay(np.column_stack([places.real, places.imag]))
    problem = algorithms.diffusion(np.ones(len(places)), np.inf, source=1, mesh=mesh, edges="absorbing")
    assert_agrees(problem, (1 - abs(places) ** 2) / 2, mesh_error=0.02)


@slow
def test_heat_on_a_sphere():
    z, turn = centres(80, 2) - 1, np.arange(80) * np.pi * (3 - np.sqrt(5))
    points = np.column_stack([np.sqrt(1 - z**2) * np.cos(turn), np.sqrt(1 - z**2) * np.sin(turn), z])
    problem = algorithms.diffusion(z, 0.5, mesh=(points, scipy.spatial.ConvexHull(points).simplices), walkers=50)
    assert_agrees(problem, np.exp(-0.5) * z, mesh_error=0.01)


def test_values_below_one_walker_are_not_lost():
    u = np.r_[1, np.full(200, 0.02)]
    answer = algorithms.diffusion(u, 1, a=0, c=-np.linspace(0, 0.01, 201), walkers=10).solve().answer
    assert answer[1:].mean() == pytest.approx(0.02, rel=0.15)


def test_nothing_to_spread():
    np.testing.assert_allclose(algorithms.diffusion(np.full(4, 7), 1, edges="reflecting", runs=1).solve().answer, 7)


def test_a_run_that_is_cut_short_is_refused():
    for time, message in ((5, "ended before move"), (np.inf, "not yet absorbed")):
        problem = algorithms.diffusion(np.ones(4), time, source=1, edges="absorbing")
        with pytest.raises(axonc.InputError, match=message):
            problem.decode(axonc.run(problem.network, 300))


@slow
@pytest.mark.parametrize("target", ["loihi", "loihi2", "spinnaker", "spinnaker2", "upmem"])
@pytest.mark.parametrize("time", [1, np.inf])
def test_a_digital_chip_counts_as_floating_point_does(target, time):
    options = {"b": [0.5, 0, -0.5, 0.2], "source": [1, 0.37, 0, 0], "edges": ("reflecting", "absorbing"), "runs": 5}
    written, emulated = (algorithms.diffusion([0, 1, 2, 0], time, target=t, **options).solve() for t in (None, target))
    np.testing.assert_allclose(emulated.answer, written.answer, atol=3 * written.standard_error.max())


SQUARE = [[0, 0], [1, 0], [0, 1], [1, 1]]


@pytest.mark.parametrize(
    ("initial", "time", "options", "message"),
    [
        ([1, 2], 0, {}, "above 0"),
        ([1, 2], [1, np.inf], {}, "call of its own"),
        ([1, 2], 1e9, {"edges": "reflecting"}, "too many moves"),
        ([1, 2], 1, {"a": [1, 2, 3]}, r"'a' has shape \(3,\)"),
        ([1, 2], 1, {"a": [1, -1]}, r"a\[1\]"),
        ([1, 2], 1, {"a": [1, 0], "b": 0.5}, r"at point \[1\]"),
        ([1, 2], 1, {"edges": "absorbng"}, "did you mean 'absorbing'"),
        ([1, 2], 1, {"edges": ("periodic", "absorbing")}, "both ends"),
        ([1, 2], 1, {"jumps": [[0, -1], [1, 0]]}, r"jumps\[0, 1\]"),
        ([1, 2], 1, {"jumps": np.ones((3, 3))}, "2 points need"),
        ([1, 2], 1, {"held": True}, "nothing to solve"),
        ([1, 2], np.inf, {"source": 1}, "never absorbed"),
        ([1, 2], np.inf, {"c": [-1, 0.1]}, "grows at point 1"),
        (np.ones((3, 3)), 1, {"b": 0.5}, "each of the 2 axes"),
        (np.ones(4), 1, {"mesh": SQUARE}, "pair of points and cells"),
        (np.ones(4), 1, {"mesh": (SQUARE, [[0, 1, 4]])}, r"cells\[0, 2\]"),
        (np.ones(4), 1, {"mesh": (SQUARE, [[0, 1, 2]])}, "point 3 of the mesh"),
        (np.ones(4), 1, {"mesh": (SQUARE, [[0, 1, 2], [3, 3, 1]])}, "cell 1 of the mesh is flat"),
        (np.ones(3), 1, {"mesh": ([[0, 0], [2, 0], [1, 0.2]], [[0, 1, 2]])}, "obtuse"),
    ],
)
def test_mistakes(initial, time, options, message):
    with pytest.raises(axonc.InputError, match=message):
        algorithms.diffusion(initial, time, **options)
