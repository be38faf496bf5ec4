"""Turns diffusion and drift on a grid or a mesh into the rates of a Markov chain.

The result is a generator: a sparse matrix whose entry [i, j] is the rate at which a particle hops from point i to
point j, and whose diagonal takes off all that leaves. Applied to u, it gives a^2 u_xx / 2 + b u_x, to second order.
A rate cannot be negative, so a drift needs some diffusion beside it. `upwind` adds what is lacking.
"""

import itertools
import math
from typing import Any, NamedTuple

import numpy as np

from axonc.algorithms.problem import array
from axonc.compiler.diagnostics import InputError, suggest
from axonc.compiler.ir.types import I64, Array
from axonc.frontends.builder.values import checks

EDGES = ("periodic", "reflecting", "absorbing")
_UPWIND_HELP = "or give upwind=True, which adds the diffusion that is lacking"
_ROUNDING = 1e-9  # a share of a rate, or of a cell's size, that counts as none


class GridAxis(NamedTuple):
    a: Array  # at each point of the grid
    b: Array  # the drift along this axis, at each point
    dx: float
    edges: tuple[str, str]  # before the first point, and after the last


class Mesh(NamedTuple):
    points: Array  # [point, coordinate]
    cells: Array  # [cell, corner]: segments, triangles or tetrahedra


def generator_of(start: Array, end: Array, rates: Array, size: int) -> Any:
    """The generator of hops from the points `start` to the points `end`."""
    from scipy.sparse import csr_array, diags_array

    hops = csr_array((rates, (start, end)), shape=(size, size))
    return hops - diags_array(hops.sum(axis=1))


def checked_edge(word: Any) -> str:
    if not isinstance(word, str) or word not in EDGES:
        raise InputError(f"{word!r} is not a kind of edge", help=suggest(str(word), EDGES) or f"use one of {EDGES}")
    return word


def grid_generator(axes: list[GridAxis], upwind: bool) -> Any:
    """Central differences. An edge lies half a spacing beyond the outer points."""
    from scipy.sparse import diags_array

    shape = axes[0].a.shape
    here = np.arange(math.prod(shape)).reshape(shape)
    hops = []
    absorbed = np.zeros(shape)
    for number, axis in enumerate(axes):
        variance = _variance_beside_drift(axis, upwind)
        for direction, edge, outer in zip((-1, 1), axis.edges, (0, -1), strict=True):
            rate = (variance / axis.dx + direction * axis.b) / (2 * axis.dx)
            at_edge = (slice(None),) * number + (outer,)
            if edge == "absorbing":
                # u is 0 at the edge, so the point beyond would have -u, and the hop to it loses twice its rate.
                # Where the drift alone carries particles out, they are lost at that drift's rate.
                added = variance[at_edge] > axis.a[at_edge] ** 2
                absorbed[at_edge] += np.where(added, 1, 2) * rate[at_edge]
            if edge != "periodic":
                rate[at_edge] = 0
            there = np.roll(here, -direction, axis=number)
            hops.append(generator_of(here.ravel(), there.ravel(), rate.clip(min=0).ravel(), here.size))
    return sum(hops) - diags_array(absorbed.ravel())


def _variance_beside_drift(axis: GridAxis, upwind: bool) -> Array:
    needed = abs(axis.b) * axis.dx
    lacking = needed > axis.a**2 * (1 + _ROUNDING)
    if lacking.any() and not upwind:
        point = checks.first_index(lacking)
        raise InputError(
            f"the drift is too strong for the grid: at point {list(point)}, |b| dx is {needed[point]:g},"
            f" and may be at most a^2 = {axis.a[point] ** 2:g}",
            help=f"use a finer grid, {_UPWIND_HELP}",
        )
    return np.asarray(np.maximum(axis.a**2, needed))


def checked_mesh(mesh: Any) -> Mesh:
    """`mesh` is a pair of points and cells, or SciPy's `Delaunay`."""
    if hasattr(mesh, "simplices"):
        mesh = (mesh.points, mesh.simplices)
    if not isinstance(mesh, tuple | list) or len(mesh) != len(Mesh._fields):
        message = f"'mesh' needs a pair of points and cells, and found {checks.kind_of(mesh)}"
        raise InputError(message, help="for a graph, give a=0 and its rates as jumps=")
    points = array("points", mesh[0], (1, 2))
    points = points.reshape(len(points), -1)
    cells = array("cells", mesh[1], (2,), checks.Range(0, len(points) - 1), I64)
    most_corners = points.shape[1] + 1
    if not 1 < cells.shape[1] <= most_corners:
        message = f"a cell has {cells.shape[1]} corners, and among these points it may have 2 to {most_corners}"
        raise InputError(message, help="split the cells into segments, triangles or tetrahedra")
    unused = np.setdiff1d(np.arange(len(points)), cells)
    if unused.size:
        raise InputError(f"point {unused[0]} of the mesh is in no cell", help="leave it out")
    return Mesh(points, cells)


def border_of(mesh: Mesh) -> Array:
    """Whether each point is on a face that only one cell has."""
    corners = mesh.cells.shape[1]
    choices = list(itertools.combinations(range(corners), corners - 1))
    faces = np.sort(mesh.cells, axis=1)[:, choices].reshape(-1, corners - 1)
    distinct, cells_with_face = np.unique(faces, axis=0, return_counts=True)
    return np.isin(np.arange(len(mesh.points)), distinct[cells_with_face == 1])


def mesh_generator(mesh: Mesh, a: Array, b: Array, upwind: bool) -> Any:
    """Linear finite elements with lumped masses. `b` is [coordinate, point]. The border reflects."""
    from scipy.sparse import coo_array

    size = len(mesh.points)
    corners = mesh.cells.shape[1]
    volumes, gradients = _cell_geometry(mesh)
    masses = np.bincount(mesh.cells.ravel(), np.repeat(volumes / corners, corners))

    # What each cell adds to the flow from its corner i to its corner j: [cell, i, j].
    stiffness = np.einsum("cix,cjx->cij", gradients, gradients)
    slope = np.einsum("xci,cjx->cij", b[:, mesh.cells], gradients)
    flows = volumes[:, None, None] * (slope / corners - a[mesh.cells, None] ** 2 / 2 * stiffness)
    start, end = np.broadcast_arrays(mesh.cells[:, :, None], mesh.cells[:, None, :])
    apart = start != end
    flow = coo_array((flows[apart], (start[apart], end[apart])), shape=(size, size)).tocsr()

    lacking = (-flow).maximum(0).tocoo()
    if not upwind and lacking.max() > _ROUNDING * flow.max():
        worst = lacking.data.argmax()
        raise InputError(
            f"the rate from point {lacking.row[worst]} to point {lacking.col[worst]} of the mesh would be negative",
            notes=["the drift is too strong for the cells between them, or those cells have obtuse angles"],
            help=f"use a finer mesh with no obtuse angles, {_UPWIND_HELP}",
        )
    flow = (flow + lacking.maximum(lacking.T)).tocoo()  # the same is added both ways, which keeps the drift
    return generator_of(flow.row, flow.col, flow.data / masses[flow.row], size)


def _cell_geometry(mesh: Mesh) -> tuple[Array, Array]:
    """Each cell's volume, and the gradient of the function that is 1 at one corner: [cell, corner, coordinate]."""
    sides = mesh.points[mesh.cells[:, 1:]] - mesh.points[mesh.cells[:, :1]]
    extents = np.linalg.svd(sides, compute_uv=False)
    is_flat = extents[:, -1] <= _ROUNDING * extents[:, 0]
    if is_flat.any():
        raise InputError(f"cell {is_flat.argmax()} of the mesh is flat", help="leave it out")
    volumes = extents.prod(axis=1) / math.factorial(sides.shape[1])
    of_other_corners = np.linalg.pinv(sides).transpose(0, 2, 1)
    of_first_corner = -of_other_corners.sum(axis=1, keepdims=True)
    return volumes, np.concatenate([of_first_corner, of_other_corners], axis=1)
