"""Trades cores for time, where a cut follows from its *pace*: the longest that any core may take for a step."""

import math
from collections.abc import Callable, Iterable, Sequence
from itertools import pairwise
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


class Choice(NamedTuple):
    """One way to cut a part of a network."""

    cores: int
    seconds: float


def hand_out(spare: int, choices: Sequence[Sequence[Choice]]) -> list[float]:
    """A pace for each part, such that the parts take up to so many more cores. The slowest is served first.

    A part's choices take ever more cores and ever less time, from its present one on. Its pace lies halfway between the
    time of its new choice and that of the one before, or is infinite if it gets no more cores.
    """
    paces = [math.inf] * len(choices)
    steps = [(part, *pair) for part, own in enumerate(choices) for pair in pairwise(own)]
    refused = set()
    for part, slower, quicker in sorted(steps, key=lambda step: -step[1].seconds):
        more = quicker.cores - slower.cores
        if more > spare or part in refused:
            refused.add(part)
            continue
        spare -= more
        paces[part] = (slower.seconds + quicker.seconds) / 2
    return paces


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
