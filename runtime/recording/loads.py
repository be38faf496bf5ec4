"""How busy each core and link of a machine is. The report colours the machine by it."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field


@dataclass(frozen=True)
class MachineLoad:
    """Cores are numbered as in the target's floorplan, and links have its names. What is not known is left empty."""

    mean_seconds: Sequence[float] = ()  # that each core works in a mean step
    peak_seconds: Sequence[float] = ()  # that each core works in its busiest step
    deadline_seconds: float | None = None  # that a core has for a step; None on a chip that waits for its slowest
    missed_steps: Sequence[int] = ()  # of each core
    cores_that_lose_spikes: Sequence[int] = ()
    link_shares: Mapping[str, float] = field(default_factory=dict)  # of each link's capacity, on average
    links_that_lose_spikes: Sequence[str] = ()
