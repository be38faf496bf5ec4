"""A hot loop is written once, and is interpreted or compiled according to the size of the job.

Loading numba takes most of a second, which is more than a small model's whole compilation. Loops must give the same
result either way, so they keep to int64 arithmetic that cannot overflow, and call no Python function but `helper`s.
"""

import sys
from collections.abc import Callable, Iterable
from functools import cache, cached_property
from typing import Any, Generic, ParamSpec, TypeVar

import numpy as np

P = ParamSpec("P")
R = TypeVar("R")

INTERPRETED_WORK = 600_000  # inner iterations that the interpreter does in a fraction of numba's loading time
_INTERPRETED_WORK_ONCE_LOADED = INTERPRETED_WORK // 20  # then only reading the kernel from numba's cache is left

_unregistered: list[tuple[Callable[..., object], str]] = []  # each with numba's option `inline`


def helper(function: Callable[P, R]) -> Callable[P, R]:
    """Lets kernels call a function. It must be in their own file, which is all that numba's cache watches.

    In a kernel that calls one, numba drops a store to an array that came in a tuple, if nothing uses the array later.
    """
    _unregistered.append((function, "always"))
    return function


def looping_helper(function: Callable[P, R]) -> Callable[P, R]:
    """A `helper` whose loops change its variables. numba cannot inline that twice in one kernel."""
    _unregistered.append((function, "never"))
    return function


def lanes(count: int) -> Iterable[Any]:
    """Like `range`, for a loop whose iterations are independent. The interpreter takes them all at once, as a slice."""
    return (slice(count),)


def over_lanes(values: Any) -> int:
    """What one iteration of a loop over `lanes` adds to a total: the value, or the sum over the interpreter's slice."""
    return int(values.sum())


@cache
def _teach_numba_lanes() -> None:
    from numba.extending import overload

    overload(lanes, inline="always")(lambda count: lambda count: range(count))
    overload(over_lanes, inline="always")(lambda values: lambda values: values)


class kernel(Generic[P, R]):
    """A decorator for a hot loop. Call it as `loop.sized(work)(arguments)`."""

    def __init__(self, function: Callable[P, R]) -> None:
        self.function = function
        self.work = 0.0  # of all its jobs so far

    def sized(self, work: float) -> Callable[P, R]:
        """The quicker form for a job of about `work` inner iterations. Many small jobs count as one large one."""
        self.work += work
        limit = _INTERPRETED_WORK_ONCE_LOADED if "numba" in sys.modules else INTERPRETED_WORK
        return self.interpreted if self.work <= limit else self.compiled

    def interpreted(self, *args: P.args, **kwargs: P.kwargs) -> R:
        return self.function(*args, **kwargs)

    @cached_property
    def compiled(self) -> Callable[P, R]:
        import numba.extending

        _teach_numba_lanes()
        while _unregistered:
            function, inline = _unregistered.pop()
            numba.extending.register_jitable(inline=inline)(function)
        compiled: Callable[P, R] = numba.njit(cache=True, error_model="numpy")(self.function)
        return compiled


class scalar_kernel(kernel[P, R]):
    """A kernel that uses its arrays only element by element, which the interpreter does faster on memory views."""

    def interpreted(self, *args: P.args, **kwargs: P.kwargs) -> R:
        return self.function(*_viewed(args), **kwargs)


def _viewed(value: Any) -> Any:
    if isinstance(value, tuple):
        return tuple(map(_viewed, value))
    return value.data if isinstance(value, np.ndarray) else value
