"""What `-O` can set."""

from dataclasses import dataclass, field
from typing import Literal

from axonc.compiler.mapping.objective import ObjectiveOptions


@dataclass(frozen=True)
class Options(ObjectiveOptions):
    neurons_per_core: int | None = field(default=None, metadata={"minimum": 1, "maximum": 2048})
    slowdown: float | None = field(default=None, metadata={"minimum": 1e-3})  # the cycle budget, in real-time steps
    assumed_rate: float = 10.0  # Hz, of neurons and inputs that no calibration run has seen
    kernel: Literal["standard", "generated"] = "standard"
    loadable: bool = False  # whether to keep to sPyNNaker's binaries even where they would learn wrongly
    rounding: Literal["nearest", "stochastic"] = "nearest"
    multiplier: Literal["wide", "approximate"] = "wide"
    state_bits: int = field(default=30, metadata={"minimum": 8, "maximum": 30})
    backprop_delay: bool = False  # whether a rule sees a spike when it is sent, and its target's a delay late
    placement: Literal["quick", "thorough"] = "quick"
    machine: str | None = None
    dead_chips: tuple[tuple[int, int], ...] = ()
    dead_cores: tuple[tuple[int, int, int], ...] = ()
    dead_links: tuple[tuple[int, int, int], ...] = ()

    @property
    def sets_arithmetic(self) -> bool:
        """Whether the fixed-point pass is asked for something that sPyNNaker's own neurons do not do."""
        return any(getattr(self, name) != getattr(Options, name) for name in ("rounding", "multiplier", "state_bits"))
