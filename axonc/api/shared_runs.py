"""Runs of the model as written that several targets need alike, and that a comparison of targets makes only once."""

from collections.abc import Callable, Hashable
from contextlib import AbstractContextManager
from contextvars import ContextVar
from typing import Any, TypeVar

from axonc.compiler.contexts import holding

Result = TypeVar("Result")

_results: ContextVar[dict[Hashable, Any] | None] = ContextVar("shared runs", default=None)


def sharing_runs() -> AbstractContextManager[None]:
    """All that happens in the block must concern one model, with one input, length and number of trials."""
    return holding(_results, {})


def shared(key: Hashable, run: Callable[[], Result]) -> Result:
    """`key` names the run, and has whatever else could make it differ between targets."""
    results = _results.get()
    if results is None:
        return run()
    if key not in results:
        results[key] = run()
    result: Result = results[key]
    return result
