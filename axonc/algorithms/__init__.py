"""Neuromorphic algorithms for your own problems.

    problem = algorithms.shortest_paths(graph, source, target="loihi")
    paths = problem.solve().answer              # or: problem.decode(axonc.run(problem.network))

Each function derives its parameters from the problem, and instantiates a module of the standard library.
"""

from axonc.algorithms.coins import Device, flip, sample
from axonc.algorithms.constraints import colouring, satisfy, sudoku
from axonc.algorithms.jump_diffusion import diffusion
from axonc.algorithms.lasso_race import Race, race_lasso
from axonc.algorithms.maxcut import Cut, maxcut_gw, maxcut_trevisan
from axonc.algorithms.paths import Paths, shortest_paths
from axonc.algorithms.problem import Problem, Solution
from axonc.algorithms.sampling import boltzmann
from axonc.algorithms.sparse_coding import convolutional_lasso, lasso
from axonc.algorithms.triangle_counting import Triangles, triangles
from axonc.algorithms.walks import random_walks
from axonc.runtime.recording.gnat import Threads, activity_threads

__all__ = [
    "Cut",
    "Device",
    "Paths",
    "Problem",
    "Race",
    "Solution",
    "Threads",
    "Triangles",
    "activity_threads",
    "boltzmann",
    "colouring",
    "convolutional_lasso",
    "diffusion",
    "flip",
    "lasso",
    "maxcut_gw",
    "maxcut_trevisan",
    "race_lasso",
    "random_walks",
    "sample",
    "satisfy",
    "shortest_paths",
    "sudoku",
    "triangles",
]
