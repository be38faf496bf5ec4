"""Trades cores for time, where a cut follows from its *pace*: the longest that any core may take for a step."""

import math
from collections.abc import Callable, Iterable
from typing import NamedTuple, TypeVar

from axonc.compiler import progress

Cut = TypeVar("Cut")

_MOST_TRIALS = 10
_PRECISION = 1.02  # the search ends once the quickest pace is known within this factor
_HOPELESS = 2.0  # the factor by which the pace is eased if no cut keeps it
_LEAST_STRIDE = 1.25  # the factor from one pace to the next, until there is one on either side
_GOOD_ENOUGH = 1.25  # of the quickest step: fewer cores are preferred if they take no longer than this


def quickest_on(
    cores: int, cut_at: Callable[[float], Cut | None], cores_of: Callable[[Cut], int], guess: float
) -> Cut | None:
    """The cut with the quickest pace that takes at most so many cores. `cut_at` gives None if no cut keeps a pace."""
    best = None
    too_quick = 0.0
    enough = math.inf
    pace = guess
    for _ in progress.track(range(_MOST_TRIALS), "spreading the work"):
        cut = cut_at(pace)
        fill = _HOPELESS if cut is None else cores_of(cut) / cores
        if fill > 1:
            too_quick = pace
        else:
            best = cut
            enough = pace
        if enough <= _PRECISION * too_quick:
            break
        if too_quick and enough < math.inf:
            pace = math.sqrt(too_quick * enough)
        else:
            pace *= max(fill, _LEAST_STRIDE) if fill > 1 else min(fill, 1 / _LEAST_STRIDE)
    return best


class StepTime(NamedTuple):
    total: float
    overhead: float  # the part that more cores can only lengthen


def fewest_near_quickest(cuts: Iterable[Cut], time_of: Callable[[Cut], StepTime]) -> Cut | None:
    """Of cuts on ever more cores, the first whose step is nearly as quick as any. They are made only as needed."""
    tried = []
    quickest = math.inf
    for cut in cuts:
        time = time_of(cut)
        tried.append((cut, time.total))
        quickest = min(quickest, time.total)
        if time.overhead * _GOOD_ENOUGH > quickest:
            break
    return next((cut for cut, total in tried if total <= _GOOD_ENOUGH * quickest), None)
