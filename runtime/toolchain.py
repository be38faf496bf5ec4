"""Compiles C with the system compiler (`CC`), or else with that of the `ziglang` package. Caches the results."""

import hashlib
import importlib.util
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

# Zig would otherwise add debug information, and checks for undefined behaviour whose library takes long to build.
_ZIG_FLAGS = ("-g0", "-fno-sanitize=undefined")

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


def zig_folder() -> Path | None:
    """That of the `ziglang` package, if it is installed. It has the program `zig`, which includes Clang."""
    package = importlib.util.find_spec("ziglang")
    return Path(package.origin).parent if package and package.origin else None


def compiler() -> tuple[str, ...]:
    if not os.environ.get("CC"):
        return _default_compiler()
    try:
        command = tuple(shlex.split(os.environ["CC"]))
    except ValueError as error:
        raise AxoncError(f"CC is not a command: {os.environ['CC']}", notes=[str(error)]) from None
    if not command or not shutil.which(command[0]):
        raise AxoncError(
            f"the C compiler '{' '.join(command)}' was not found",
            help="name gcc or clang in CC, or unset it; `run --engine reference` needs none",
        )
    return command


def _default_compiler() -> tuple[str, ...]:
    if shutil.which("cc"):
        return ("cc",)
    zig = zig_folder()
    if zig is None:
        raise AxoncError(
            "this machine has no C compiler 'cc'",
            notes=["`run --engine reference` needs none"],
            help='install axonc with its extra `cc`, as in pip install ".[cc]"; or install gcc or clang',
        )
    return (str(zig / "zig"), "cc", *_ZIG_FLAGS)


def _for_cpp(command: tuple[str, ...]) -> tuple[str, ...]:
    """GCC and Clang take C++ as they are, but Zig finds its headers only as `zig c++`."""
    is_zig = any("zig" in Path(word).name for word in command)
    return tuple("c++" if is_zig and word == "cc" else word for word in command)


def _environment() -> dict[str, str]:
    """Zig has a cache of its own, which belongs in ours."""
    zig_cache = str(cache_folder().resolve() / "zig")
    return {"ZIG_GLOBAL_CACHE_DIR": zig_cache, "ZIG_LOCAL_CACHE_DIR": zig_cache, **os.environ}


@cache
def _tuning(command: tuple[str, ...]) -> tuple[tuple[str, ...], str]:
    """The flags for this processor, and the macros that the compiler defines with them."""
    with_or_without = [(group, ()) for group in _TUNING_FLAGS]
    for groups in itertools.product(*with_or_without):  # all groups first, and none last
        flags = tuple(itertools.chain(*groups))
        print_macros = [*command, *flags, "-Werror", "-dM", "-E", "-x", "c", os.devnull]
        probe = subprocess.run(print_macros, capture_output=True, text=True, env=_environment())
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
        if "c++" in arguments:
            command = _for_cpp(command)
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
            [*command, *arguments, "-o", "output"],
            cwd=scratch,
            env=_environment(),
            capture_output=True,
            text=True,
            errors="replace",
        )
        if result.returncode:
            raise CompileError("the C compiler failed", notes=result.stderr.splitlines()[:_ERROR_LINES])
        Path(scratch, "output").replace(output)  # atomic, so that runs can share the cache
    return output


def shared_library(source: str, flags: Sequence[str] = ()) -> Path:
    return build({"network.c": source}, [*native_flags(), *flags, "-shared", "-fPIC", "network.c", "-lm"])
