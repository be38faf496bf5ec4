"""Compiles C with the system compiler (`CC`), and caches the results by content."""

import hashlib
import itertools
import os
import shlex
import shutil
import subprocess
import tempfile
from collections.abc import Mapping, Sequence
from functools import cache
from pathlib import Path

import platformdirs

from axonc.compiler.diagnostics import AxoncError, InputError

# What makes C agree with NumPy bit for bit.
EXACT_FLAGS = ("-fwrapv", "-ffp-contract=off")
# Dropping floating-point traps and errno changes no value, and lets selections and square roots vectorise.
_SPEED_FLAGS = ("-O3", "-fno-trapping-math", "-fno-math-errno")
# Each group is used if the compiler takes it. GCC's jump threading turns selections that share a condition back into
# branches, which it then fails to vectorise.
_TUNING_FLAGS = (("-march=native", "-mprefer-vector-width=512"), ("-fno-thread-jumps",))

_NAME_DIGITS = 32  # of the hash that names a file in the cache
_PROBE_LINES = 10  # shown of what a compiler that does not work printed
_ERROR_LINES = 20  # shown of a compiler's errors


class CompileError(AxoncError):
    """The C compiler rejected its input. `notes` has what it printed."""


def cache_folder() -> Path:
    folder = Path(os.environ.get("AXONC_CACHE") or platformdirs.user_cache_dir("axonc"))
    try:
        folder.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        cause = "it is a file" if folder.is_file() else error.strerror
        message = f"the cache cannot be kept in {folder}: {cause}"
        raise InputError(message, help="name a folder that you can write to in AXONC_CACHE") from None
    return folder


def compiler() -> tuple[str, ...]:
    try:
        command = tuple(shlex.split(os.environ.get("CC") or "cc"))
    except ValueError as error:
        raise AxoncError(f"CC is not a command: {os.environ['CC']}", notes=[str(error)]) from None
    if not command or not shutil.which(command[0]):
        raise AxoncError(
            f"the C compiler '{' '.join(command)}' was not found",
            help="install gcc or clang, or name one in CC; `run --engine reference` needs none",
        )
    return command


@cache
def _tuning(command: tuple[str, ...]) -> tuple[tuple[str, ...], str]:
    """The flags for this processor, and the macros that the compiler defines with them."""
    with_or_without = [(group, ()) for group in _TUNING_FLAGS]
    for groups in itertools.product(*with_or_without):  # all groups first, and none last
        flags = tuple(itertools.chain(*groups))
        print_macros = [*command, *flags, "-Werror", "-dM", "-E", "-x", "c", os.devnull]
        probe = subprocess.run(print_macros, capture_output=True, text=True)
        if probe.returncode == 0:
            return flags, probe.stdout
    notes = probe.stderr.splitlines()[:_PROBE_LINES]
    raise AxoncError(f"the C compiler '{' '.join(command)}' does not work", notes=notes)


def native_flags() -> tuple[str, ...]:
    """Flags for quick and exact code on this machine."""
    tuning_flags, _ = _tuning(compiler())
    return (*EXACT_FLAGS, *_SPEED_FLAGS, *tuning_flags)


def build(files: Mapping[str, str | bytes], arguments: Sequence[str], command: Sequence[str] | None = None) -> Path:
    """Runs the compiler with these arguments in a folder of these files, and returns its output in the cache."""
    macros = ""
    if not command:
        command = compiler()
        _, macros = _tuning(command)  # they tell processors apart, since machines may share a cache
    contents = {name: text.encode() if isinstance(text, str) else text for name, text in sorted(files.items())}
    key = repr((tuple(command), macros, tuple(arguments), contents))
    output = cache_folder() / hashlib.sha256(key.encode()).hexdigest()[:_NAME_DIGITS]
    if output.exists():
        return output

    with tempfile.TemporaryDirectory(dir=output.parent) as scratch:
        for name, content in contents.items():
            path = Path(scratch, name)
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_bytes(content)
        result = subprocess.run(
            [*command, *arguments, "-o", "output"], cwd=scratch, capture_output=True, text=True, errors="replace"
        )
        if result.returncode:
            raise CompileError("the C compiler failed", notes=result.stderr.splitlines()[:_ERROR_LINES])
        Path(scratch, "output").replace(output)  # atomic, so that runs can share the cache
    return output


def shared_library(source: str, flags: Sequence[str] = ()) -> Path:
    return build({"network.c": source}, [*native_flags(), *flags, "-shared", "-fPIC", "network.c", "-lm"])
