"""Runs of the model as written that several targets need alike, and that a comparison of targets makes only once."""

from collections.abc import Callable, Hashable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any, TypeVar

Result = TypeVar("Result")

_results: ContextVar[dict[Hashable, Any] | None] = ContextVar("shared runs", default=None)


@contextmanager
def sharing_runs() -> Iterator[None]:
    """All that happens in the block must concern one model, with one input, length and number of trials."""
    token = _results.set({})
    try:
        yield
    finally:
        _results.reset(token)


def shared(key: Hashable, run: Callable[[], Result]) -> Result:
    """`key` names the run, and has whatever else could make it differ between targets."""
    results = _results.get()
    if results is None:
        return run()
    if key not in results:
        results[key] = run()
    result: Result = results[key]
    return result
