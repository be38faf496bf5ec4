"""Does jobs side by side in forked processes, where threads would only wait for Python's lock.

A fork starts at once and has all that its parent has worked out, so only results are copied.
"""

import os
import signal
import sys
import traceback
import warnings
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager, nullcontext
from typing import TYPE_CHECKING, NamedTuple, TypeVar

from axonc.compiler import progress
from axonc.compiler.diagnostics import AxoncError

if TYPE_CHECKING:
    from multiprocessing.connection import Connection

Item = TypeVar("Item")
Result = TypeVar("Result")

_STOPPING_SIGNALS = {signal.SIGINT, signal.SIGTERM}  # their handlers raise exceptions


class _Outcome(NamedTuple):
    result: object
    error: Exception | None
    warned: list[Warning | str]


@contextmanager
def forked_map(job: Callable[[Item], Result], items: Sequence[Item], processes: int) -> Iterator[Iterator[Result]]:
    """Gives the results in order, with their jobs' warnings and errors. Leaving the block ends the processes."""
    processes = min(processes, len(items))
    if processes <= 1 or sys.platform != "linux":  # macOS' own libraries do not survive a fork
        yield map(job, items)
        return
    from multiprocessing import Pipe

    from threadpoolctl import threadpool_limits

    with ExitStack() as stack:
        # The processes already fill the processors, and BLAS' idle threads spin. A child inherits the limit.
        stack.enter_context(threadpool_limits(1))
        readers = []
        for number in range(processes):
            reader, writer = Pipe(duplex=False)
            readers.append(stack.enter_context(reader))
            # Python warns of forking beside threads. Ours are idle, and the child uses none of their locks.
            with writer, _holding_signals(), warnings.catch_warnings(action="ignore", category=DeprecationWarning):
                child = os.fork()
                if child == 0:
                    try:
                        _serve(job, items[number::processes], writer, readers)
                    finally:
                        os._exit(0)  # reached only if a signal interrupts the child's own exit
                stack.callback(_end, child)
        yield (_received(readers[place % processes]) for place in range(len(items)))  # type: ignore[misc]


@contextmanager
def _holding_signals() -> Iterator[None]:
    """A child that is stopped before it is ready would unwind into its parent's code, and go on as a second parent."""
    before = signal.pthread_sigmask(signal.SIG_BLOCK, _STOPPING_SIGNALS)
    try:
        yield
    finally:
        signal.pthread_sigmask(signal.SIG_SETMASK, before)


def _serve(
    job: Callable[[Item], object], items: Sequence[Item], writer: "Connection", readers: "Sequence[Connection]"
) -> None:
    """The whole life of a child. It never returns into its parent's code."""
    try:
        signal.signal(signal.SIGINT, signal.SIG_IGN)  # the parent hears Ctrl-C, and ends its children
        signal.pthread_sigmask(signal.SIG_UNBLOCK, _STOPPING_SIGNALS)
        for reader in readers:  # so that writing fails if the parent is killed
            reader.close()
        os.environ["OPENBLAS_NUM_THREADS"] = "1"  # for SciPy's own copy, if it is yet to be loaded
        with progress.listening(lambda *_: nullcontext(lambda _: None)):
            for item in items:
                writer.send(_attempt(job, item))
    finally:
        os._exit(0)


def _attempt(job: Callable[[Item], object], item: Item) -> _Outcome:
    result = error = None
    with warnings.catch_warnings(record=True) as caught:
        try:
            result = job(item)
        except Exception as raised:
            raised.add_note(f"In a forked process:\n{traceback.format_exc()}")
            error = raised
    return _Outcome(result, error, [warning.message for warning in caught])


def _received(reader: "Connection") -> object:
    try:
        outcome: _Outcome = reader.recv()
    except (EOFError, OSError):
        help = "it may have run out of memory; --threads 1 does one job at a time"
        raise AxoncError("a process that did part of the work has died", help=help) from None
    for warning in outcome.warned:
        warnings.warn(warning, stacklevel=1)
    if outcome.error:
        raise outcome.error
    return outcome.result


def _end(child: int) -> None:
    os.kill(child, signal.SIGTERM)
    os.waitpid(child, 0)
