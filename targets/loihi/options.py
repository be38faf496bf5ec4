"""What `-O` can set."""

from dataclasses import dataclass, field
from typing import Literal

from axonc.compiler.mapping.objective import ObjectiveOptions


@dataclass(frozen=True)
class Options(ObjectiveOptions):
    # Whether a convolution's pixels share its weights, and senders their axons. Without it every axon is discrete.
    share_weights: bool = True
    neurons_per_core: int = field(default=8192, metadata={"minimum": 1})
    # "compact" rounds a projection to one 8-bit grid where that costs little; "full" keeps all 15 bits.
    weight_precision: Literal["compact", "full"] = "compact"
    # The steps between two runs of the learning engine. More cost less, and blur the order of spikes.
    learning_epoch: int = field(default=1, metadata={"minimum": 1, "maximum": 63})
    # The spikes of a neuron in a step from which the time of a step is estimated, in place of the measured ones.
    assumed_activity: float | None = field(default=None, metadata={"maximum": 1})
