"""What the benchmark scripts share: running a command, with its time and memory, and printing a table."""

import json
import os
import re
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any, NamedTuple, TypeVar

HERE = Path(__file__).resolve().parent
PEERS = HERE / "peers"  # the scripts that other tools run
EXAMPLES = HERE.parent / "examples"
AXONC = Path(sys.executable).with_name("axonc")
# The command line, which then reports its own peak memory. That of `mpiexec` would be the largest rank's alone.
_REPORTING = """import atexit, os, pathlib, axonc.cli
atexit.register(lambda: os.write(2, pathlib.Path("/proc/self/status").read_bytes()))
axonc.cli.main()"""

_WITH_BYTECODE = {"PYTHONDONTWRITEBYTECODE": ""}  # every tool starts from cached bytecode

Result = TypeVar("Result")


class Measured(NamedTuple):
    output: str
    errors: str
    seconds: float
    cpu_seconds: float  # with those of its children
    megabytes: float  # the peak of its largest process, which is never less than the caller's own size

    @property
    def result(self) -> Any:
        """The JSON that ends its output."""
        return json.loads(self.output[[found.start() for found in re.finditer(r"(?m)^[{\[]", self.output)][-1] :])


def measure(
    *command: object, environment: Mapping[str, object] | None = None, allowed: tuple[int, ...] = (0,)
) -> Measured:
    """Ends the benchmark unless the exit status is `allowed`."""
    own = os.environ | _WITH_BYTECODE | {name: str(value) for name, value in (environment or {}).items()}
    with tempfile.TemporaryFile("w+") as errors:
        started = time.perf_counter()
        line = list(map(str, command))
        with subprocess.Popen(line, stdout=subprocess.PIPE, stderr=errors, text=True, env=own) as process:
            output = process.stdout.read()
            _, status, usage = os.wait4(process.pid, 0)
            seconds, process.returncode = time.perf_counter() - started, os.waitstatus_to_exitcode(status)
        errors.seek(0)
        megabytes = usage.ru_maxrss * (1e-6 if sys.platform == "darwin" else 1024e-6)
        done = Measured(output, errors.read(), seconds, usage.ru_utime + usage.ru_stime, megabytes)
    if process.returncode not in allowed or (process.returncode and not output.strip()):
        sys.exit(f"failed: {' '.join(line)}\n{done.output}{done.errors}")
    return done


class Spread(NamedTuple):
    """Of one figure, over several runs."""

    median: float
    least: float
    most: float

    @staticmethod
    def of(values: Iterable[float]) -> "Spread":
        values = list(values)
        return Spread(statistics.median(values), min(values), max(values))

    def __str__(self) -> str:
        return f"{self.median:.3g} ({self.least:.3g} to {self.most:.3g})"

    def over(self, other: "Spread") -> str:
        return f"{self.median / other.median:.1f}x"


def in_turns(sides: Mapping[str, Callable[[], Result]], repeats: int) -> dict[str, list[Result]]:
    """Runs every side equally often. They take turns, so that a slow spell of the machine falls on all alike."""
    results: dict[str, list[Result]] = {name: [] for name in sides}
    for _ in range(repeats):
        for name, run in sides.items():
            results[name].append(run())
    return results


@contextmanager
def on_call(*command: object) -> Iterator[Callable[[], Any]]:
    """Starts a program that prepares once. For each line that it reads, it does one run and prints a line of JSON."""
    line = list(map(str, command))
    with subprocess.Popen(
        line, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True, env=os.environ | _WITH_BYTECODE
    ) as process:

        def call() -> Any:
            print(file=process.stdin, flush=True)
            answer = next((text for text in process.stdout if text.startswith("{")), None)
            return json.loads(answer or sys.exit(f"failed: {' '.join(line)}"))

        yield call


class Repeated(NamedTuple):
    first_seconds: float  # by the wall's clock, from the start of the program to the end of its first run
    seconds: Spread  # of the later runs, as the program reports them
    answer: Any  # of the last run


def repeated(commands: Mapping[str, Iterable[object]], repeats: int) -> dict[str, Repeated]:
    """Times programs for `on_call`, in turns. Each answer has its run's "seconds"."""
    with ExitStack() as stack:
        calls = {}
        first_seconds = {}
        for name, command in commands.items():
            started = time.perf_counter()
            calls[name] = stack.enter_context(on_call(*command))
            calls[name]()
            first_seconds[name] = time.perf_counter() - started
        answers = in_turns(calls, repeats)
    return {
        name: Repeated(first_seconds[name], Spread.of(answer["seconds"] for answer in own), own[-1])
        for name, own in answers.items()
    }


def answer_calls(run: Callable[[], Mapping[str, float]], prepare: Callable[[], object] = lambda: None) -> None:
    """The other end of `on_call`. It adds the CPU seconds of `run` to the figures that this returns."""
    for _ in sys.stdin:
        prepare()
        started = time.process_time()
        figures = run()
        print(json.dumps({"seconds": time.process_time() - started, **figures}), flush=True)


def with_empty_cache(folder: str, *command: object) -> list[object]:
    """A command for which axonc has compiled no C yet, as for a model that it has not seen."""
    return ["env", f"AXONC_CACHE={tempfile.mkdtemp(dir=folder)}", *command]


def on_ranks(ranks: int, *arguments: object) -> tuple[Measured, list[float]]:
    """An axonc command, under `mpiexec` unless `ranks` is 0, and the peak megabytes of each process. Linux only."""
    done = measure(*(["mpiexec", "-n", ranks] if ranks else []), sys.executable, "-c", _REPORTING, *arguments, "--json")
    return done, peak_megabytes(done.errors)


def peak_megabytes(statuses: str) -> list[float]:
    return [int(peak) * 1024e-6 for peak in re.findall(r"VmHWM:\s*(\d+)", statuses)]


def row(*cells: object) -> None:
    print("| " + " | ".join(map(str, cells)) + " |", flush=True)


def heading(*cells: object) -> None:
    print()
    row(*cells)
    print("|---" * len(cells) + "|")
