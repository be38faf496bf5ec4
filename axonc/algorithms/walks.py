"""Random walks on a Markov chain.

This is the density method (Severa et al. 2018; Smith et al. 2022). Neurons stand for nodes, not for walkers. A node's
counter holds its walkers, and releases them one spike at a time, each through a random exit.
"""

from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from axonc import nn
from axonc.algorithms.problem import Problem, array, count, spikes_of
from axonc.compiler.diagnostics import DoesNotFit, InputError
from axonc.compiler.ir.types import I64, Array
from axonc.frontends.builder.network import Builder
from axonc.frontends.builder.values import checks
from axonc.runtime.recording.recording import Recording

_ROW_SUM_TOLERANCE = 1e-6


def random_walks(
    transition: Any, walkers: ArrayLike, moves: int, *, runs: int = 20, target: str | None = None, seed: int = 0
) -> Problem[Array]:
    """`transition[i, j]`, dense or sparse, is the chance of a move from i to j. `walkers` has each node's number.

    The answer counts the walkers: [run, moves made, node].
    """
    from scipy.sparse import csr_array

    start = array("walkers", walkers, (1,), checks.NOT_NEGATIVE, I64)
    moves = count("moves", moves)
    chain = csr_array(transition if hasattr(transition, "tocsr") else array("transition", transition, (2,)))
    if chain.shape != (len(start), len(start)):
        raise InputError(f"'transition' has shape {chain.shape}, and 'walkers' has {len(start):,} nodes")
    checks.numbers("transition", chain.data, within=checks.NOT_NEGATIVE)
    totals = chain.sum(axis=1)
    is_off = abs(totals - 1) > _ROW_SUM_TOLERANCE
    if is_off.any():
        row = is_off.argmax()
        help = "a row has the chances of all moves from one node; let lost walkers go to a node that keeps them"
        raise InputError(f"row {row} of 'transition' adds up to {totals[row]:g}, not to 1", help=help)

    exits, chances = exit_tables(chain)
    period = int(start.sum()) + 2  # the steps of one move: enough for a node that has all the walkers to release them
    net = Builder(duration=(moves + 1) * period * nn.steps, seed=seed)
    walk = net.add("walk", nn.random_walk(exits, chances, start, moves, period))
    net.record(walk.counters)

    def decode(recording: Recording) -> Array:
        trial, step, counter = spikes_of(recording, "walk.counters").T
        whole_periods = recording.steps // period
        density = np.zeros((recording.trials, whole_periods + 1, len(start)), np.int64)
        np.add.at(density, (trial, step // period, counter % len(start)), 1)
        density = density[:, : min(whole_periods, moves + 1)]
        if (density.sum(axis=2) != start.sum()).any():
            message = f"the counters lost count of the {start.sum():,} walkers, who are too many for their arithmetic"
            raise DoesNotFit(message, help="use fewer walkers and more runs, which is no slower")
        return density

    return Problem(net.build(), decode, target, count("runs", runs))


def exit_tables(chain: Any) -> tuple[Array, Array]:
    """Where each node's exits lead, and their chances. Both are [node, exit], padded with zeros."""
    degrees = np.diff(chain.indptr)
    exists = np.arange(degrees.max()) < degrees[:, None]
    exits = np.zeros(exists.shape, np.int64)
    exits[exists] = chain.indices
    chances = np.zeros(exists.shape)
    chances[exists] = chain.data
    return exits, chances
