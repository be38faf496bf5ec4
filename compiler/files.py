"""Writing that either completes or leaves what was there, and never replaces what the same command has read.

New content is written into a hidden *draft* folder beside its place, from which a rename is atomic. The writer holds a
lock on its draft. A draft whose lock is free was left by a killed process, and the next writer there clears it away.
"""

import fcntl
import math
import os
import shutil
import tempfile
import weakref
from collections.abc import Iterator, Mapping
from contextlib import AbstractContextManager, contextmanager, suppress
from contextvars import ContextVar
from pathlib import Path
from typing import Any, BinaryIO

from axonc.compiler.contexts import holding
from axonc.compiler.diagnostics import InputError

_DRAFT_PREFIX = ".axonc-draft-"
# What a draft holds.
_LOCK = "lock"
_NEW = "new"  # the file or folder being written
_OLD = "old"  # a folder that holds what is being replaced, under its own name

# The files and folders that the present command has read. A program may overwrite what it likes, so there it is None.
_inputs: ContextVar[set[Path] | None] = ContextVar("inputs", default=None)


def protecting_inputs() -> AbstractContextManager[None]:
    """Within this block, nothing that was read can be written over."""
    return holding(_inputs, set())


def note_input(path: Path) -> None:
    inputs = _inputs.get()
    if inputs is not None and path.exists():
        inputs.add(path)


def require_no_input(output: Path) -> None:
    """Refuses an output that is an input under any name, or holds one, or lies inside one."""
    for source in _inputs.get() or ():
        if _lies_in(output, source) or _lies_in(source, output):
            raise InputError(
                f"writing {output} would overwrite {source}, which this command reads, so it is left alone",
                help="name another place for the output",
            )


def _lies_in(path: Path, other: Path) -> bool:
    if not other.exists():
        return False
    path = path.resolve()
    return any(place.exists() and place.samefile(other) for place in (path, *path.parents))


class ScratchFolder:
    """A temporary folder that lasts as long as this object."""

    def __init__(self) -> None:
        self.path = Path(tempfile.mkdtemp(prefix="axonc-"))
        weakref.finalize(self, _remove_scratch, self.path, os.getpid())


def _remove_scratch(path: Path, owner: int) -> None:
    if os.getpid() == owner:  # a forked worker must leave it to its parent
        shutil.rmtree(path, ignore_errors=True)


@contextmanager
def _draft_beside(path: Path) -> Iterator[Path]:
    path.parent.mkdir(parents=True, exist_ok=True)
    _clear_abandoned_drafts(path.parent)
    with _naming(path):
        draft = Path(tempfile.mkdtemp(prefix=_DRAFT_PREFIX, dir=path.parent))
    try:
        with (draft / _LOCK).open("a") as lock:
            with suppress(OSError):  # a file system without locks; no draft there is ever taken for abandoned
                fcntl.flock(lock, fcntl.LOCK_EX)
            yield draft
    finally:
        _clear(draft)


def _clear_abandoned_drafts(folder: Path) -> None:
    for draft in folder.glob(f"{_DRAFT_PREFIX}*"):
        with suppress(OSError), (draft / _LOCK).open("a") as lock:
            fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
            # A writer that has nothing in its draft yet may be about to take the lock.
            if (draft / _NEW).exists() or (draft / _OLD).exists():
                _clear(draft)


def _clear(draft: Path) -> None:
    """Removes a draft. What was moved aside, and then not replaced, goes back first."""
    with suppress(FileNotFoundError):  # another writer may be clearing it too
        for old in (draft / _OLD).iterdir():
            place = draft.parent / old.name
            if (draft / _NEW).exists() and not place.exists():
                old.rename(place)
    shutil.rmtree(draft, ignore_errors=True)


@contextmanager
def _naming(path: Path) -> Iterator[None]:
    """Puts the user's path into the error of a failed write, which would name no file or only the draft."""
    try:
        yield
    except OSError as error:
        raise OSError(error.errno, f"cannot write {path}: {error.strerror or error}") from error


@contextmanager
def replacing_file(path: Path) -> Iterator[BinaryIO]:
    """Yields an empty file, which takes the place of `path` if the block succeeds."""
    require_no_input(path)
    path = path.resolve()
    with _draft_beside(path) as draft, _naming(path):
        with (draft / _NEW).open("wb") as file:
            yield file
        (draft / _NEW).replace(path)


@contextmanager
def replacing_folder(path: Path) -> Iterator[Path]:
    """Yields an empty folder, which takes the place of `path` if the block succeeds."""
    path = path.resolve()
    with _draft_beside(path) as draft, _naming(path):
        (draft / _NEW).mkdir()
        yield draft / _NEW
        if path.exists():
            (draft / _OLD).mkdir()
            path.rename(draft / _OLD / path.name)
        (draft / _NEW).rename(path)


def plain(value: Any) -> Any:
    """The value in types that JSON can hold: NumPy's become Python's, and infinity and NaN become None."""
    if hasattr(value, "tolist"):
        value = value.tolist()
    if isinstance(value, Mapping):
        return {str(key): plain(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [plain(item) for item in value]
    if isinstance(value, float) and not math.isfinite(value):
        return None
    return value
