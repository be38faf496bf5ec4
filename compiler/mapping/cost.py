"""The time and energy of a step, from what each core does in it. This is how a mapper prices a cut.

Energy adds up over the cores. Time does not: they work side by side, so a step waits for the busiest. Both leave out
the links between cores, which are known only after placement.
"""

from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from axonc.compiler.ir.types import Array


class Operations(NamedTuple):
    """A number for each kind of operation: its price, or an array of how often each core does it in a step."""

    updates: Any = 0.0  # of one neuron, or of one compartment where neurons have several
    spikes: Any = 0.0  # what firing adds to an update
    sent: Any = 0.0  # messages that leave the core, also those that come back to it
    received: Any = 0.0  # messages that arrive
    synapses: Any = 0.0  # that those messages reach


@dataclass(frozen=True)
class CostModel:
    seconds: Operations
    joules: Operations
    receives_in_parallel: bool  # whether a core handles its messages while it updates its neurons

    def sending_seconds(self, work: Operations) -> Array:
        """What each core takes to update its neurons and send their spikes."""
        price = self.seconds
        return np.asarray(work.updates * price.updates + work.spikes * price.spikes + work.sent * price.sent)

    def receiving_seconds(self, work: Operations) -> Array:
        """What each core takes to deliver the messages that arrive."""
        return np.asarray(work.received * self.seconds.received + work.synapses * self.seconds.synapses)

    def core_seconds(self, work: Operations) -> Array:
        combine = np.maximum if self.receives_in_parallel else np.add
        return np.asarray(combine(self.sending_seconds(work), self.receiving_seconds(work)))

    def operation_joules(self, work: Operations) -> Operations:
        """The energy of each kind of operation, over all cores."""
        return Operations(*(float(np.sum(count * price)) for count, price in zip(work, self.joules, strict=True)))
