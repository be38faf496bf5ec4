"""The one interface to anything that executes a network: both engines, and every emulator."""

from abc import ABC, abstractmethod
from collections.abc import Mapping
from typing import NamedTuple, Self

import numpy as np

from axonc.compiler.diagnostics import InputError
from axonc.compiler.ir.model import Model
from axonc.compiler.ir.network import Projection
from axonc.compiler.ir.types import Array
from axonc.runtime.snapshot import Snapshot


class Observed(NamedTuple):
    """What the probes saw during one `advance`."""

    spikes: dict[str, Array]  # by population: sorted rows of (step, neuron), repeated for several spikes in a step
    traces: dict[str, Array]  # by probe name: [step, probed neuron], at the end of each step


class Session(ABC):
    """A network in the middle of a trial. It starts at step 0 of trial 0."""

    @abstractmethod
    def reset(self, trial: int) -> None:
        """Returns to the initial state, with no spike in flight. `trial` selects the random draws."""

    @abstractmethod
    def advance(self, steps: int, inputs: Mapping[str, Array]) -> Observed:
        """Runs some more steps.

        `inputs` has int32 spike counts, [step, neuron], for `input()` populations. Those left out are silent.
        Steps count from the start of the trial. Spikes are reported for all neurons of a probed population.
        """

    @abstractmethod
    def read(self, population: str, state: str) -> Array:
        """A copy of a state, one value per neuron. Raises `KeyError` if there is none of that name.

        The name of a plastic projection may stand for `population`: see `ir/axons.py` for the order of its synapses.
        """

    @abstractmethod
    def write(self, population: str, state: str, values: Array) -> None:
        """Sets a state that `read` can give."""

    @abstractmethod
    def spike_counts(self, population: str) -> Array:
        """Each neuron's spikes so far in this trial, whether it is probed or not."""

    def is_finite(self, projection: str, state: str) -> bool:
        """Whether a state is a finite number in every synapse. A session may know that without sorting them."""
        return bool(np.isfinite(self.read(projection, state)).all())

    def clear(self) -> None:
        """Returns neurons and traces to their initial state and drops spikes in flight. What was learned stays."""
        raise InputError("this emulator cannot clear a network's state in the middle of a run")

    def set_learning(self, projection: str, enabled: bool) -> None:
        """While learning is off, spikes are delivered and traces decay, but no handler runs. It outlasts `reset`."""
        raise InputError("this emulator cannot switch learning off")

    def tune(self, name: str, values: Mapping[str, Array], model: Model | None = None) -> None:
        """Changes parameters of a population or of a plastic projection, in their own types. It outlasts `reset`.

        A source may get another `model` too, since its form follows its rates. `values` then has all its parameters.
        """
        raise InputError(f"this emulator cannot change the parameters of '{name}' in the middle of a run")

    def reschedule(self, name: str, schedule: Array) -> None:
        """Gives a spike list other spikes, of which those in the past never fire. It outlasts `reset`."""
        raise InputError(f"this emulator cannot change the spikes of '{name}' in the middle of a run")

    def rewrite_weights(self, projection: Projection) -> bool:
        """Takes a static projection's new weights in place if it can, and says if it did. They outlast `reset`."""
        return False

    def snapshot(self) -> Snapshot:
        """A copy of the whole state, with the spikes in flight."""
        raise InputError("this session cannot hand its state to a changed network in the middle of a run")

    def resume(self, snapshot: Snapshot) -> None:
        """Goes on from where another session was, in a session that has not yet run."""
        raise InputError("this session cannot take over a state in the middle of a run")

    def agree(self, steps: int) -> int:
        """How far to advance next, given this process's wish. Ranks that run together must all go as far."""
        return steps

    def figures(self) -> Mapping[str, float]:
        """Measurements of the run itself, such as the traffic between ranks."""
        return {}

    def fork(self) -> Self | None:
        """Another session of the same network that can run beside this one, if that is cheap."""
        return None

    def close(self) -> None:  # noqa: B027
        """Releases threads, processes and files."""

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()
