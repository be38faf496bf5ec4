"""Long work reports how far it is. Nothing is shown unless a listener is installed, as the command line does."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, nullcontext
from contextvars import ContextVar
from typing import TypeVar

from axonc.compiler.contexts import holding

Advance = Callable[[float], None]
Listener = Callable[[str, float], AbstractContextManager[Advance]]
T = TypeVar("T")

_listener: ContextVar[Listener | None] = ContextVar("progress", default=None)


def listening(listener: Listener) -> AbstractContextManager[None]:
    return holding(_listener, listener)


def task(description: str, total: float) -> AbstractContextManager[Advance]:
    """`with task("routing", n) as advance:` then call `advance(k)` as work gets done."""
    listener = _listener.get()
    return listener(description, total) if listener else nullcontext(lambda _: None)


def track(items: Sequence[T], description: str) -> Iterator[T]:
    with task(description, len(items)) as advance:
        for item in items:
            yield item
            advance(1)
