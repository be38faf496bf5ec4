"""What every algorithm returns: a network, and the way from its recording to the answer."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from typing import Any, Generic, TypeVar

from axonc.api.build import Build
from axonc.api.compiling import compile
from axonc.api.running import run
from axonc.compiler.diagnostics import InputError
from axonc.compiler.ir.network import Network
from axonc.compiler.ir.types import F64, Array, Type
from axonc.frontends.builder.values import checks
from axonc.frontends.builder.values.units import PURE
from axonc.runtime.recording.recording import Recording

Answer = TypeVar("Answer")

_GROWTH = 4  # from one attempt's length to the next, so that all the failed ones cost a third of the last


@dataclass(frozen=True)
class Solution(Generic[Answer]):
    answer: Answer
    steps: int  # that the answer took, over all trials
    recording: Recording  # of the last run
    build: Build | None  # if the problem has a target
    standard_error: Array | None = None  # of each value of the answer, if that is a mean over several runs

    @property
    def modelled_seconds(self) -> float | None:
        """The chip's time to the solution."""
        return self.recording.cost.step_seconds * self.steps if self.recording.cost else None

    @property
    def modelled_joules(self) -> float | None:
        share = self.steps / (self.recording.steps * self.recording.trials)
        return self.recording.cost.joules * share if self.recording.cost else None


@dataclass(frozen=True)
class Problem(Generic[Answer]):
    """`network` is the variant that suits `target`. `decode` reads a recording of it, from any engine or chip.

    Where the time needed is not known, `solve` tries each length of run in `attempts`, until `settled` gives the steps
    after which the recording held its answer. Where a run shows a chip's own errors, `corrected` gives the problem that
    makes up for them, which `solve` then takes on.
    """

    network: Network
    decode: Callable[[Recording], Answer]
    target: str | None = None
    trials: int = 1
    attempts: tuple[int, ...] = ()
    settled: Callable[[Recording], int | None] = lambda recording: recording.steps
    target_options: Mapping[str, object] = field(default_factory=dict)  # what `solve` gives `-O`, unless told otherwise
    standard_error: Callable[[Recording], Array | None] = lambda recording: None
    corrected: Callable[[Recording], "Problem[Answer] | None"] = lambda recording: None

    def solve(self, *, virtual_chip: int | None = None, **options: Any) -> Solution[Answer]:
        """Runs in floating point, or compiles for the target and emulates. `options` are those of `axonc.compile`.

        `virtual_chip` is the number of an analog chip with mismatch, to take the place of the ideal one.
        """
        assert self.network.steps
        if virtual_chip is not None and not self.target:
            raise InputError("a virtual chip needs a target", help="give the problem target='brainscales'")
        if options and not self.target:
            raise InputError(f"'{min(options)}' is for compiling, and this problem has no target", help="give it one")
        attempts = self.attempts or (self.network.steps,)
        build = None
        if self.target:
            merged = {**options, "options": {**self.target_options, **(options.get("options") or {})}}
            build = compile(replace(self.network, steps=attempts[0]), self.target, **merged)
            if virtual_chip is not None:
                build = build.on_virtual_chip(virtual_chip)
        for steps in attempts:
            recording = run(build or self.network, steps, trials=self.trials)
            settled_after = self.settled(recording)
            if settled_after:
                break
        steps_taken = (settled_after or steps) * self.trials
        successor = self.corrected(recording)
        if successor:
            solution = successor.solve(virtual_chip=virtual_chip, **options)
            return replace(solution, steps=steps_taken + solution.steps)
        return Solution(self.decode(recording), steps_taken, recording, build, self.standard_error(recording))


def growing(last: int, first: int = 1000) -> tuple[int, ...]:
    """The lengths of the runs to try, from `first` up to `last`."""
    lengths = []
    length = first
    while length < last:
        lengths.append(length)
        length *= _GROWTH
    return (*lengths, last)


def spikes_of(recording: Recording, population: str) -> Array:
    return entry(recording, f"{population}.spikes")


def counts_of(recording: Recording, population: str) -> Array:
    """The number of spikes, [trial, neuron]."""
    return entry(recording.counts, population)


def entry(recorded: Mapping[str, Array], name: str) -> Array:
    if name not in recorded:
        raise InputError(f"the recording has no '{name}'", help="decode a run of this problem's own network")
    return recorded[name]


def array(name: str, value: Any, axes: tuple[int, ...], within: checks.Range = checks.ANY, type: Type = F64) -> Array:
    """A checked copy of an argument, which may have any of these numbers of axes."""
    dense = value.toarray() if hasattr(value, "toarray") else value
    values = checks.numbers(name, checks.magnitude(name, dense, PURE), within=within, type=type)
    if values.ndim not in axes or not values.size:
        wanted = " or ".join(map(str, axes))
        raise InputError(f"'{name}' needs an array of {wanted} axes that is not empty, and has shape {values.shape}")
    return values


def count(name: str, value: Any) -> int:
    """An argument that must be a whole number, from 1."""
    return checks.whole(name, value, checks.Range(1))
