"""What a script has made so far, and its clock. PyNN's common classes expect `name` and `state` in such a module."""

import sys
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any, NamedTuple, Protocol

from pyNN import common

from axonc.compiler.diagnostics import InputError, Span
from axonc.compiler.ir.timegrid import covering_steps, nearest_steps
from axonc.compiler.ir.types import Array
from axonc.frontends.builder.network import python_span
from axonc.frontends.pynn.values import in_milliseconds

name = "axonc"
DEFAULT_SEED = 42  # as on NEST
_LIBRARIES = ("axonc", "pyNN")


class Setting(NamedTuple):
    """New arguments for a population or a current of a running network."""

    due: int  # the step in which they first apply
    name: str
    arguments: Mapping[str, Any]


class Writing(NamedTuple):
    """New values for a state of a running network, such as "cells.v" or "feed.weight"."""

    due: int
    name: str
    values: Array  # in SI units; NaN leaves a value as it is
    unit: Any


class Runner(Protocol):
    def advance(self, stop: int) -> None:
        """Takes in what the script has changed, and runs until the clock is at `stop`."""

    def read(self, name: str) -> Array:
        """A state of the running network, in SI units."""

    def restart(self) -> bool:
        """Returns to time 0, unless the network has changed since it was started."""

    def close(self) -> None: ...


@dataclass
class Settings:
    """The arguments of `setup`."""

    timestep: float = 0.1
    min_delay: float | str = "auto"
    max_delay: float | str = "auto"
    seed: int = DEFAULT_SEED
    threads: int | None = None
    engine: str | None = None
    target: str | None = None
    options: dict[str, Any] = field(default_factory=dict)
    reports_given_times: bool = True  # of a spike array, in place of the ends of their steps
    follows_nest: bool = True  # or else sPyNNaker, where the two differ


class State:
    mpi_rank = 0
    num_processes = 1

    def __init__(self) -> None:
        self.start_runner: Callable[[State], Runner] | None = None  # `axonc.pynn` provides it
        self.on_run: Callable[[float], None] | None = None  # sees the end time of each run first
        self.overrides: dict[str, Any] = {}  # settings that outrank the script's
        self.runner: Runner | None = None
        self.clear(Settings())

    def clear(self, settings: Settings) -> None:
        self._drop_runner()
        self.settings = settings
        self.dt = settings.timestep
        self.populations: list[Any] = []
        self.projections: list[Any] = []
        self.current_sources: list[Any] = []
        self.recorders: set[Any] = set()
        self.write_on_end: list[tuple[Any, Any, str]] = []
        self.touched: dict[int, Any] = {}  # the parts that have new values since the last run, by identity
        self.is_rewired = False  # whether the network has to be translated again
        self.neurons_per_core: dict[type, int | None] = {}  # the limits on SpiNNaker, by cell type
        self.id_counter = 1
        self.segment_counter = 0
        self.step = 0
        self.running = False
        self._names: set[str] = set()
        self._shortest_delay: int | None = None  # in steps, as is the next
        self._longest_delay = 1

    @property
    def t(self) -> float:
        return float(in_milliseconds(self.step, self.dt))

    @property
    def min_delay(self) -> float:
        if self.settings.min_delay != "auto":
            return float(self.settings.min_delay)
        return float(in_milliseconds(self._shortest_delay or 1, self.dt))

    @property
    def max_delay(self) -> float:
        if self.settings.max_delay != "auto":
            return float(self.settings.max_delay)
        return max(float(in_milliseconds(self._longest_delay, self.dt)), self.min_delay)

    @property
    def lead(self) -> int:
        """The steps by which NEST's own clock is ahead of PyNN's. A change between runs comes as much later."""
        return int(nearest_steps(self.min_delay / self.dt)) if self.settings.follows_nest else 0

    def note_delays(self, shortest: int, longest: int) -> None:
        self._shortest_delay = min(shortest, self._shortest_delay or shortest)
        self._longest_delay = max(longest, self._longest_delay)

    def unique_name(self, label: object) -> str:
        """PyNN's labels may repeat and hold any text, and a network's names may not."""
        stem = "".join(letter if letter.isprintable() and letter != "`" else " " for letter in str(label))
        chosen = stem
        number = 1
        while chosen in self._names:
            number += 1
            chosen = f"{stem}#{number}"
        self._names.add(chosen)
        return chosen

    def require_current(self, part: Any) -> None:
        """Refuses a population, a projection or a current source that a later `setup` has left behind."""
        if part.made_under is not self.settings:
            message = f"this {type(part).__name__} was made before the latest setup(), which discarded it"
            raise InputError(message, script_line(), help="get its data before that call, and make it again after it")

    def touch(self, part: Any) -> None:
        self.require_current(part)
        self.touched[id(part)] = part

    def run_until(self, time: float) -> None:
        stop = int(covering_steps(time / self.dt))
        if self.populations and stop > self.step:
            assert self.start_runner
            self.runner = self.runner or self.start_runner(self)
            self.runner.advance(stop)
        self.step = max(self.step, stop)
        self.running = True

    def reset(self) -> None:
        """Time and states return to their start. Parameters and learned weights stay."""
        for part in (*self.projections, *self.populations, *self.current_sources):
            part.rewind()
        self.step = 0
        self.running = False
        self.segment_counter += 1
        if self.runner and not self.runner.restart():
            self._drop_runner()

    def _drop_runner(self) -> None:
        if self.runner:
            self.runner.close()
        self.runner = None


class ID(int, common.IDMixin):
    """One cell, as PyNN hands it to scripts."""

    local = True


def script_line() -> Span:
    """The line of the user's program that is being run."""
    frame = sys._getframe(1)
    while frame.f_back and frame.f_globals.get("__name__", "").partition(".")[0] in _LIBRARIES:
        frame = frame.f_back
    return python_span(frame.f_code.co_filename, frame.f_lineno)


state = State()
