"""Reads the counters of `transforms/overflow.py` as a build runs, and says in the model's terms what overflowed."""

import threading
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from axonc.compiler.ir.limits import PAYLOAD, SPIKE_COUNT, TERM
from axonc.compiler.ir.types import Array
from axonc.compiler.lowered import Interface, View
from axonc.compiler.transforms.overflow import FIRST_OVERFLOW, OVERFLOWS, read_first_overflows
from axonc.runtime.session import Session

_CHANNEL_PREFIX = "$in."
_WORDS = {
    PAYLOAD: "the value that '{}' sends",
    SPIKE_COUNT: "the number of spikes that '{}' sends in a step",
    TERM: "a product, quotient or exponential in the equations of '{}'",
}


@dataclass(frozen=True, order=True)
class Overflow:
    """A saturation or a wrap that the build did not foresee."""

    trial: int
    step: int  # of the model as written
    owner: str  # the population or projection
    what: str  # in words, such as "'cells.v'"
    neuron: int | None = None  # None in a projection

    def __str__(self) -> str:
        trial = f" of trial {self.trial}" if self.trial else ""
        neuron = "" if self.neuron is None else f", in neuron {self.neuron}"
        return f"{self.what} overflows in step {self.step}{trial}{neuron}"


class OverflowWatch:
    """Looks at an emulator's sessions after each advance. Several trials may run at once.

    `numbered` has the unforeseen limits, in the order of their numbers, of all that has counters.
    """

    def __init__(self, interface: Interface, numbered: Mapping[str, Sequence[str]]) -> None:
        self._interface = interface
        self._numbered = numbered
        self._lock = threading.Lock()
        self._counts: dict[tuple[int, str], int] = {}  # by trial, and by population or projection
        self._found: dict[int, Overflow] = {}  # the first of each trial

    @property
    def first(self) -> Overflow | None:
        return min(self._found.values(), default=None)

    @property
    def counts(self) -> dict[str, int]:
        """How often each population or projection overflowed, added over its neurons or synapses and all trials."""
        totals: Counter[str] = Counter()
        for (_, name), count in self._counts.items():
            totals[name] += count
        return dict(sorted((+totals).items()))

    def forget(self) -> None:
        """The session's counters have been cleared."""
        self._counts.clear()
        self._found.clear()

    def look(self, session: Session, trial: int, since: int, inputs: Mapping[str, Array]) -> Overflow | None:
        """The trial's first unforeseen overflow so far. The session has just advanced from step `since` on `inputs`."""
        found = [self._too_many_spikes(name, fed, trial, since) for name, fed in inputs.items()]
        for name, unforeseen in self._numbered.items():
            is_population = name in self._interface.neurons
            if is_population or self._view(name).limits.foreseen:
                self._counts[trial, name] = int(session.read(name, OVERFLOWS).sum())
            # A population counts its unforeseen overflows too, and a projection does not.
            if unforeseen and (not is_population or self._counts[trial, name]):
                found.append(self._first_in(session, name, trial, since))
        earliest = min(filter(None, found), default=None)
        with self._lock:
            if earliest:
                self._found.setdefault(trial, earliest)
            return self._found.get(trial)

    def _view(self, name: str) -> View:
        return self._interface.views.get(name) or View()

    def _too_many_spikes(self, name: str, fed: Array, trial: int, since: int) -> Overflow | None:
        most = self._view(name).limits.most_spikes
        if most is None or fed.max(initial=0) <= most:
            return None
        step, neuron = np.argwhere(fed > most)[0].tolist()
        what = f"{_WORDS[SPIKE_COUNT].format(name)} (at most {most:,})"
        return Overflow(trial, since + step, name, what, neuron)

    def _first_in(self, session: Session, name: str, trial: int, since: int) -> Overflow | None:
        words = session.read(name, FIRST_OVERFLOW)
        places = np.flatnonzero(words)
        if not len(places):
            return None
        steps, limits = read_first_overflows(words[places], since)
        earliest = int(steps.argmin())
        view = self._view(name)
        what = _in_words(name, self._numbered[name][limits[earliest]], view)
        neuron = int(places[earliest]) if name in self._interface.neurons else None
        return Overflow(trial, max(int(steps[earliest]) - view.lag, 0), name, what, neuron)


def _in_words(owner: str, limit: str, view: View) -> str:
    if limit in _WORDS:
        return _WORDS[limit].format(owner)
    written = {readout.state: name for name, readout in view.readouts.items()} | dict(view.limits.stands_for)
    if not limit.startswith(_CHANNEL_PREFIX):
        return f"'{owner}.{written.get(limit, limit)}'"
    if limit in written:
        return f"the input to '{owner}.{written[limit]}'"
    return f"the input to '{owner}'"
