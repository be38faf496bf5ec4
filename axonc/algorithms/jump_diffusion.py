"""Solves an equation of diffusion, drift, absorption, sources and jumps by random walks (Smith et al. 2022).

`meshes.py` turns the equation into the rates of a Markov chain, and `mesh_walks.py` walks that chain. On a ring with
constant coefficients, the walkers from any point spread alike, so those of one point serve all.
"""

import math
from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from axonc.algorithms import mesh_walks, meshes
from axonc.algorithms.mesh_walks import Effort, Equation
from axonc.algorithms.problem import Problem, array, count
from axonc.algorithms.walks import random_walks
from axonc.compiler.diagnostics import InputError
from axonc.compiler.ir.types import Array
from axonc.frontends.builder.values import checks
from axonc.runtime.recording.recording import Recording

_AXES = (1, 2, 3)  # that a grid may have
_TIMES = checks.Range(0, allows_infinity=True)
_ROUNDING = 1e-12  # a share of a point's rates that counts as none
_MOST_MOVING = 2 / 3  # the share of a ring's walkers that a move displaces; at 2/3 no wavelength changes sign much


def diffusion(
    initial: ArrayLike,
    time: ArrayLike,
    *,
    a: Any = 1.0,
    b: Any = 0.0,
    c: ArrayLike = 0.0,
    source: ArrayLike = 0.0,
    jumps: Any = None,
    dx: ArrayLike = 1.0,
    mesh: Any = None,
    edges: Any = None,
    held: ArrayLike = False,
    upwind: bool = False,
    walkers: int = 200,
    runs: int = 20,
    target: str | None = None,
    seed: int = 0,
) -> Problem[Array]:
    """Solves u_t = a^2 u_xx / 2 + b u_x + c u + source + the sum over j of jumps[i, j] (u[j] - u[i]).

    `initial` has u on a grid of points `dx` apart, or at the points of `mesh`. Each coefficient is one number, or one
    for each point. `edges` are periodic, reflecting or absorbing, and where `held` is true, u keeps its initial value.
    The answer is u at `time`, which may be a list, or `inf` for the steady state.
    """
    from scipy.sparse import diags_array

    values = array("initial", initial, _AXES if mesh is None else (1,))
    shape = values.shape
    times = _checked_times(time)
    effort = Effort(count("walkers", walkers), count("runs", runs), target, seed)
    growth = _field("c", c, shape)
    sources = _field("source", source, shape)
    is_held = _field("held", held, shape, checks.PROBABILITY) > 0
    upwind = checks.flag("upwind", upwind)

    if mesh is None:
        axes = _grid_axes(shape, a, b, dx, edges)
        generator = meshes.grid_generator(axes, upwind)
        has_extras = jumps is not None or upwind or sources.any() or is_held.any()
        if not has_extras and times.ndim == 0 and np.isfinite(times) and _is_uniform_ring(axes, growth):
            return _pooled(_on_ring(values, float(times), axes[0], growth[0], effort))
    else:
        generator, absorbing = _mesh_chain(mesh, len(values), a, b, edges, upwind)
        values[absorbing & ~is_held] = 0
        is_held |= absorbing

    operator = generator + diags_array(growth.ravel())
    if jumps is not None:
        operator += _jump_generator(jumps, values.size)
    equation = Equation(operator.tocsr(), values.ravel(), sources.ravel())
    each_run = _on_free_points(equation, is_held.ravel(), times.ravel(), effort)
    return _pooled(replace(each_run, decode=lambda run: each_run.decode(run).reshape(-1, *times.shape, *shape)))


def _pooled(each_run: Problem[Array]) -> Problem[Array]:
    """The mean over the runs, with the standard error that their scatter shows."""

    def standard_error(recording: Recording) -> Array | None:
        estimates = each_run.decode(recording)
        if len(estimates) == 1:
            return None
        return np.asarray(estimates.std(axis=0, ddof=1) / math.sqrt(len(estimates)))

    return replace(each_run, decode=lambda run: each_run.decode(run).mean(axis=0), standard_error=standard_error)


def _checked_times(time: ArrayLike) -> Array:
    times = array("time", time, (0, 1), _TIMES)
    if not times.any():
        raise InputError("'time' must be above 0", help="at time 0, u is `initial`")
    if times.size > 1 and np.isinf(times).any():
        raise InputError("a list of times cannot hold inf", help="solve for the steady state in a call of its own")
    return times


def _field(name: str, value: Any, shape: tuple[int, ...], within: checks.Range = checks.ANY) -> Array:
    """A coefficient at every point."""
    values = array(name, value, (0, *_AXES), within)
    try:
        return np.broadcast_to(values, shape)
    except ValueError:
        message = f"'{name}' has shape {values.shape}, and 'initial' has shape {shape}"
        raise InputError(message, help="give one number, or one for each point") from None


def _for_each_axis(name: str, value: Any, axes: int) -> list[Any]:
    entries = list(value) if np.iterable(value) else [value]
    if len(entries) != axes:
        message = f"'{name}' needs an entry for each of the {axes} axes, and has {len(entries):,}"
        raise InputError(message, help=f"write it as {name}=(along axis 0, along axis 1, ...)")
    return entries


def _drift(b: Any, shape: tuple[int, ...], axes: int) -> Array:
    """[axis, point...]"""
    if axes == 1 or (np.isscalar(b) and b == 0):
        return np.array([_field("b", b, shape)] * axes)
    return np.array([_field("b", along, shape) for along in _for_each_axis("b", b, axes)])


def _grid_axes(shape: tuple[int, ...], a: Any, b: Any, dx: Any, edges: Any) -> list[meshes.GridAxis]:
    axes = len(shape)
    noises = _for_each_axis("a", a, axes) if axes > 1 and isinstance(a, tuple) else [a] * axes
    spacings = _for_each_axis("dx", dx, axes) if np.iterable(dx) else [dx] * axes
    is_one_edge = axes == 1 or edges is None or isinstance(edges, str)
    kinds = [edges] * axes if is_one_edge else _for_each_axis("edges", edges, axes)
    return [
        meshes.GridAxis(
            a=_field("a", noise, shape, checks.NOT_NEGATIVE),
            b=drift,
            dx=checks.scalar("dx", spacing, within=checks.POSITIVE),
            edges=_both_edges(kind),
        )
        for noise, drift, spacing, kind in zip(noises, _drift(b, shape, axes), spacings, kinds, strict=True)
    ]


def _both_edges(kind: Any) -> tuple[str, str]:
    if kind is None:
        kind = "periodic"
    is_pair = isinstance(kind, tuple | list) and len(kind) == 2
    first, last = map(meshes.checked_edge, kind if is_pair else (kind, kind))
    if (first == "periodic") != (last == "periodic"):
        raise InputError("an axis is periodic at both ends or at neither", help="give it the one word 'periodic'")
    return first, last


def _mesh_chain(mesh: Any, size: int, a: Any, b: Any, edges: Any, upwind: bool) -> tuple[Any, Array]:
    """The generator, and whether each point absorbs."""
    mesh = meshes.checked_mesh(mesh)
    if len(mesh.points) != size:
        raise InputError(f"the mesh has {len(mesh.points):,} points, and 'initial' has {size:,} values")
    edge = meshes.checked_edge("reflecting" if edges is None else edges)
    if edge == "periodic":
        raise InputError("the border of a mesh cannot be periodic", help="close the mesh on itself, as a surface")
    noise = _field("a", a, (size,), checks.NOT_NEGATIVE)
    drift = _drift(b, (size,), mesh.points.shape[1])
    absorbing = meshes.border_of(mesh) & (edge == "absorbing")
    return meshes.mesh_generator(mesh, noise, drift, upwind), absorbing


def _jump_generator(jumps: Any, size: int) -> Any:
    from scipy.sparse import coo_array

    rates = coo_array(jumps if hasattr(jumps, "tocoo") else array("jumps", jumps, (2,), checks.NOT_NEGATIVE))
    if rates.shape != (size, size):
        message = f"'jumps' has shape {rates.shape}, and {size:,} points need {(size, size)}"
        raise InputError(message, help="number the points as initial.ravel() does")
    checked = checks.numbers("jumps", rates.data, within=checks.NOT_NEGATIVE)
    return meshes.generator_of(rates.row, rates.col, checked, size)


def _on_free_points(equation: Equation, is_held: Array, times: Array, effort: Effort) -> Problem[Array]:
    """Each run's u, [run, time, point]. A held point has no walkers, and is a source for its neighbours."""
    free = np.flatnonzero(~is_held)
    if not free.size:
        raise InputError("every point is held or absorbs, so there is nothing to solve", help="use a finer mesh")
    rows = equation.operator[free]
    is_steady = np.isinf(times[0])
    net_growth = rows.sum(axis=1)
    net_growth[abs(net_growth) <= _ROUNDING * abs(rows).sum(axis=1)] = 0

    # Where a constant solves the equation, the walkers carry only what lies above it, which lowers their noise.
    given = equation.initial[is_held] if is_steady else equation.initial
    level = given.min() if given.size and not net_growth.any() else 0.0
    above = equation.initial - level
    reduced = Equation(rows[:, free], above[free], equation.source[free] + rows @ (above * is_held))
    if is_steady:
        loses = (net_growth < 0) | (rows @ is_held > 0)
        _require_steady_state(reduced.operator, net_growth, loses, free)
        walk = mesh_walks.steady(reduced, effort)
    else:
        walk = mesh_walks.in_time(reduced, times, effort)

    def decode(recording: Recording) -> Array:
        u = np.tile(equation.initial, (recording.trials, len(times), 1))
        u[..., free] = level + walk.decode(recording)
        return u

    return replace(walk, decode=decode)


def _require_steady_state(operator: Any, net_growth: Array, loses: Array, numbers: Array) -> None:
    """Every walk must end. `numbers` are the points' own, for the messages."""
    from scipy.sparse.csgraph import dijkstra

    if net_growth.max() > 0:
        message = f"u grows at point {numbers[net_growth.argmax()]}, so it may have no steady state"
        raise InputError(message, help="give a finite time, or a c of at most 0")
    hops_to_loss = dijkstra(operator.T > 0, indices=np.flatnonzero(loses), min_only=True)
    if np.isinf(hops_to_loss).any():
        message = f"a particle at point {numbers[hops_to_loss.argmax()]} is never absorbed, as a steady state needs"
        raise InputError(message, help="give an absorbing edge, a held point or a negative c, or a finite time")


def _is_uniform_ring(axes: list[meshes.GridAxis], growth: Array) -> bool:
    ring = axes[0]
    is_uniform = not any(np.ptp(field) for field in (ring.a, ring.b, growth))
    return len(axes) == 1 and ring.edges[0] == "periodic" and is_uniform and bool(ring.a.any())


def _on_ring(initial: Array, time: float, axis: meshes.GridAxis, c: float, effort: Effort) -> Problem[Array]:
    """Each run's u, [run, point], from walkers that all start at point 0."""
    from scipy.sparse import coo_array

    points = len(initial)
    spread = axis.a[0] ** 2 * time / axis.dx**2  # the variance of a walker's final place, in grid points
    drift = axis.b[0] * time / axis.dx  # its mean
    # A move's mean square must cover the square of its drift too, or the walkers would spread too slowly.
    moves = int(np.ceil(spread / _MOST_MOVING + abs(drift) / np.sqrt(_MOST_MOVING)))
    drift_per_move = drift / moves
    moving = spread / moves + drift_per_move**2
    left = (moving - drift_per_move) / 2
    right = (moving + drift_per_move) / 2
    chances = np.array([left, 1 - moving, right])

    here = np.repeat(np.arange(points), len(chances))
    there = (here + np.tile([-1, 0, 1], points)) % points
    ring = coo_array((np.tile(chances, points), (here, there)), shape=(points, points))
    start = np.where(np.arange(points) == 0, effort.walkers, 0)
    walk = random_walks(ring, start, moves, runs=effort.runs, target=effort.target, seed=effort.seed)

    def decode(recording: Recording) -> Array:
        density = walk.decode(recording)
        if density.shape[1] <= moves:
            raise InputError(f"the run ended before move {moves:,}", help="run the network for its own duration")
        kernels = density[:, -1] / effort.walkers
        # u is the mean of the initial values where a point's walkers end: a circular correlation.
        spectra = np.fft.rfft(initial) * np.fft.rfft(kernels).conj()
        return np.asarray(np.exp(c * time) * np.fft.irfft(spectra, points))

    return replace(walk, decode=decode)
