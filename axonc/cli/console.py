"""Standard error: diagnostics, progress bars, and the exit status."""

import signal
import sys
import threading
import traceback
import warnings
from collections import defaultdict
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import TYPE_CHECKING, Any, NoReturn

from axonc.cli import mpi
from axonc.compiler import progress
from axonc.compiler.diagnostics import AxoncError, AxoncWarning
from axonc.report.description.folding import kind_of

if TYPE_CHECKING:
    from rich.progress import Progress, TaskID

# Exit statuses.
_BAD_INPUT = 2
_INTERNAL_ERROR = 70  # EX_SOFTWARE of sysexits.h
_SIGNALLED = 128  # plus the signal's number, as shells report it

_PATIENCE = 0.5  # seconds of work before a bar appears
_MOST_ALIKE = 3  # warnings of one kind that are shown in full


class _Interrupted(BaseException):
    """Carries a signal's number. Unlike KeyboardInterrupt, the option parser lets it through."""


@contextmanager
def _unwinding_on_signals() -> Iterator[None]:
    """Turns signals into exceptions, so that drafts and child processes go also when a scheduler stops the job."""

    def interrupt(number: int, _: object) -> NoReturn:
        raise _Interrupted(number)

    with ExitStack() as stack:
        for number in (signal.SIGINT, signal.SIGTERM):
            if signal.getsignal(number) is not signal.SIG_IGN:
                previous = signal.signal(number, interrupt)
                stack.callback(signal.signal, number, previous)
        yield


@contextmanager
def _showing_warnings() -> Iterator[None]:
    """Shows the first few distinct warnings of each kind as they come, and at the end counts the others."""
    seen: set[str] = set()
    by_kind: dict[str, list[str]] = defaultdict(list)  # the first line of each

    def show_warning(message: Warning | str, category: type[Warning], *_: Any, **__: Any) -> None:
        text = str(message) if issubclass(category, AxoncWarning) else f"warning: {message}"
        if text in seen or not mpi.is_first_rank():
            return
        seen.add(text)
        first_line = text.removeprefix("warning: ").split("\n")[0]
        alike = by_kind[kind_of(first_line)]
        alike.append(first_line)
        if len(alike) <= _MOST_ALIKE:
            print(text, file=sys.stderr)

    with warnings.catch_warnings():
        warnings.simplefilter("always", AxoncWarning)
        warnings.showwarning = show_warning
        try:
            yield
        finally:
            for alike in by_kind.values():
                if len(alike) > _MOST_ALIKE:
                    print(f"warning: {len(alike) - _MOST_ALIKE:,} more like this: {alike[-1]}", file=sys.stderr)


@contextmanager
def reporting() -> Iterator[None]:
    """Shows progress and warnings, and turns any error into a message and an exit status."""
    try:
        with _unwinding_on_signals(), _showing_warnings(), progress.listening(_Bars().task):
            yield
    except AxoncError as error:
        mpi.fail(str(error), error.exit_status)
    except _Interrupted as stop:
        mpi.fail("interrupted", _SIGNALLED + stop.args[0])
    except OSError as error:
        message = f"error: {error.strerror or error}"
        if error.filename:
            message += f": {error.filename}"
        mpi.fail(message, _BAD_INPUT)
    except MemoryError as error:
        mpi.fail(f"error: out of memory: {error}\n  = help: record less, or shrink the model", _BAD_INPUT)
    except Exception:
        mpi.fail(f"{traceback.format_exc()}error: this is a bug in axonc", _INTERNAL_ERROR)


class _Bars:
    """Shows the tasks that last, on a terminal. A bar pulses until its task first reports some progress."""

    def __init__(self) -> None:
        self._display: Progress | None = None
        self._lock = threading.Lock()

    @contextmanager
    def task(self, description: str, total: float) -> Iterator[progress.Advance]:
        if not sys.stderr.isatty():
            yield lambda _: None
            return
        done = 0.0
        bar: TaskID | None = None

        def appear() -> None:
            nonlocal bar
            with self._lock:
                bar = self._started().add_task(description, total=total if done else None, completed=int(done))

        def advance(amount: float) -> None:
            nonlocal done
            done += amount
            if bar is not None:
                self._started().update(bar, total=total, completed=done)

        timer = threading.Timer(_PATIENCE, appear)
        timer.start()
        try:
            yield advance
        finally:
            timer.cancel()
            timer.join()
            if bar is not None:
                self._remove(bar)

    def _remove(self, bar: "TaskID") -> None:
        with self._lock:
            if self._display is None:
                return
            self._display.remove_task(bar)
            if not self._display.tasks:
                self._display.stop()
                self._display = None

    def _started(self) -> "Progress":
        if self._display is None:
            from rich.console import Console
            from rich.progress import Progress

            self._display = Progress(console=Console(stderr=True), transient=True, redirect_stdout=False)
            self._display.start()
        return self._display
