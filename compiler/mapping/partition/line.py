"""Cuts a line of neurons into the longest runs that fit a core. For a given line no cut has fewer runs.

This is the quick path, for networks whose numbering is as good as any other, and the last step of the others.
"""

from collections.abc import Callable
from dataclasses import dataclass
from itertools import pairwise
from typing import TypeAlias

import numpy as np
from numpy.typing import ArrayLike

from axonc.compiler.ir.types import Array

# (start, stop) on the line -> [resource]
RunCost: TypeAlias = Callable[[int, int], Array]

_BALANCING_ROUNDS = 6
_BALANCED = 1.02  # a cut is even enough when its fullest run is within this factor of the mean
_INTERPOLATED_TRIALS = 4  # after these, every other trial bisects, so that any costs take logarithmic time


@dataclass
class Overfull(Exception):
    """One neuron alone needs more than a core has. The target words the refusal."""

    neuron: int  # within `population`; from `cut_line`, its position on the line
    resource: int
    need: float
    population: str = ""


def cut_line(length: int, cost: RunCost, capacity: Array, walls: ArrayLike = (), fill: float = 1.0) -> Array:
    """The boundaries, from 0 to `length`, of the longest runs that fit and cross no wall. Raises `Overfull`.

    A run of several neurons takes at most the share `fill` of any resource.
    """
    cuts = [0]
    for wall in [*np.asarray(walls, np.int64).tolist(), length]:
        while cuts[-1] < wall:
            start = cuts[-1]
            # The last run may be a short remainder, so the one before it counts too.
            guess = max((stop - first for first, stop in pairwise(cuts[-3:])), default=length)
            size = _longest_run(start, wall - start, guess, cost, capacity * fill)
            if not size:
                check_alone(cost(start, start + 1), capacity, start)
            cuts.append(start + max(size, 1))
    return np.array(cuts)


def balance(cuts: Array, cost: RunCost, capacity: Array, walls: ArrayLike = (), cores: int = 1) -> Array:
    """Evens out a cut, since the fullest core sets the pace. It keeps the number of runs, or raises it to `cores`."""
    length = int(cuts[-1])
    wanted = min(max(cores, len(cuts) - 1), length)
    if wanted <= 1:
        return cuts
    fills = [_fill(cost(start, stop), capacity) for start, stop in pairwise(cuts.tolist())]
    low = sum(fills) / wanted
    high = max(fills)
    for attempt in range(_BALANCING_ROUNDS):
        if high <= _BALANCED * low:
            break
        fill = (low * high) ** 0.5 if attempt else _BALANCED * low
        tighter = cut_line(length, cost, capacity, walls, fill)
        if len(tighter) - 1 <= wanted:
            cuts, high = tighter, fill
        else:
            low = fill
    while (missing := wanted - (len(cuts) - 1)) > 0:
        longest = np.argsort(-np.diff(cuts), kind="stable")[:missing]
        cuts = np.union1d(cuts, (cuts[longest] + cuts[longest + 1]) // 2)
    return cuts


def _fill(used: Array, capacity: Array) -> float:
    return float((used / capacity).max())


def check_alone(used: Array, capacity: Array, neuron: int, population: str = "") -> None:
    if (used > capacity).any():
        resource = int(np.argmax(used / capacity))
        raise Overfull(neuron, resource, float(used[resource]), population)


def _longest_run(start: int, most: int, guess: int, cost: RunCost, capacity: Array) -> int:
    """Costs are nearly linear in a run's length, so interpolation finds the end in a few trials."""
    fits, fails, trials = 0, most + 1, 0
    fits_fill, fails_fill = 0.0, np.inf
    while fails - fits > 1:
        size = min(max(guess, fits + 1), fails - 1)
        fill = _fill(cost(start, start + size), capacity)
        if fill <= 1:
            fits, fits_fill = size, fill
        else:
            fails, fails_fill = size, fill
        trials += 1
        if trials > _INTERPOLATED_TRIALS and trials % 2:
            guess = min(2 * fits + 1, (fits + fails) // 2)
        elif fails_fill == np.inf:
            guess = int(fits / max(fits_fill, 1e-9))
        else:
            guess = fits + int((fails - fits) * (1 - fits_fill) / (fails_fill - fits_fill))
    return fits
