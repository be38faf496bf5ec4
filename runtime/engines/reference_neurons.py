"""The neurons of one population in the reference interpreter: their states, and one step of their kernel."""

from collections.abc import Mapping
from typing import NamedTuple

import numpy as np

from axonc.compiler.ir.expr import is_one_if, variables
from axonc.compiler.ir.model import FED, STEP, TRIAL
from axonc.compiler.ir.network import Population
from axonc.compiler.ir.types import Array
from axonc.compiler.transforms.kernel import kernel_of
from axonc.runtime.engines.native.memory import aligned
from axonc.runtime.engines.reference_program import BoundProgram


class Spikes(NamedTuple):
    """What one population sends in one step."""

    neurons: Array  # those that spiked
    counts: Array | None  # how often each did, unless that is always once
    payloads: Array | None  # of graded spikes

    @property
    def factors(self) -> Array | None:
        """What multiplies the weights, unless that is 1."""
        return self.counts if self.payloads is None else self.payloads

    def or_ones(self, values: Array | None) -> Array:
        return np.ones(len(self.neurons), np.int32) if values is None else values


class ReferenceNeurons:
    """Its arrays are changed in place, and never replaced."""

    def __init__(self, population: Population, dt: float, clock: Mapping[str, Array]) -> None:
        """`clock` has the scalars in which the session keeps the step and the trial."""
        assert clock.keys() == {STEP.value, TRIAL.value}
        self._dt = dt
        self._clock = clock
        self.states: dict[str, Array] = {}
        self.tune(population)

    def tune(self, population: Population) -> None:
        """Takes other parameters, and keeps the states."""
        size = population.size
        self.population = population
        kernel, self._initial = kernel_of(population, self._dt)
        for name, type in kernel.states.items():
            if name not in self.states:
                self.states[name] = aligned(size, type.dtype)
        self.channels = {channel.value: aligned(size, channel.type.dtype) for channel in kernel.channels}
        fed = variables(*kernel.results).get(FED.value)  # counts, or real values
        self.fed = None if fed is None else aligned(size, fed.dtype)

        outputs = [(update, self.states[name]) for name, update in kernel.updates.items()]
        self._fired = self._counts = self._payloads = None
        if kernel.count is not None:
            self._fired = aligned(size, bool)
            if is_one_if(kernel.count):
                outputs.append((kernel.count.args[0], self._fired))
            else:
                self._counts = aligned(size, np.int32)
                outputs += (kernel.count > 0, self._fired), (kernel.count, self._counts)
        if kernel.payload is not None:
            self._payloads = aligned(size, kernel.payload.type.dtype)
            outputs.append((kernel.payload, self._payloads))

        constants = {
            name: np.asarray(self._initial[name], value.type.dtype) for name, value in kernel.constants.items()
        }
        changing = {**self.states, **self.channels, **self._clock}
        if self.fed is not None:
            changing[FED.value] = self.fed
        self._program = BoundProgram(outputs, constants, changing, size)

    def clear(self) -> None:
        for name, values in self.states.items():
            values[:] = self._initial[name]

    def step(self) -> Spikes | None:
        """Advances on what is in `channels` and `fed`, and returns the spikes if there are any."""
        self._program.run()
        if self._fired is None:
            return None
        (neurons,) = self._fired.nonzero()
        if not len(neurons):
            return None
        counts = None if self._counts is None else self._counts[neurons]
        return Spikes(neurons, counts, None if self._payloads is None else self._payloads[neurons])
