"""What `-O` can set."""

from dataclasses import dataclass, field
from typing import Literal

from axonc.compiler.diagnostics import DoesNotFit
from axonc.compiler.mapping.objective import ObjectiveOptions
from axonc.targets.upmem.hardware import SIMULATOR_IDS, Profile


@dataclass(frozen=True)
class Options(ObjectiveOptions):
    dpus: int | None = field(default=None, metadata={"minimum": 1})  # None lets the compiler choose
    chip: Literal["v1A", "v1B"] = "v1B"
    tasklets: int = field(default=16, metadata={"minimum": 1, "maximum": 24})  # fewer if WRAM has no room
    exchange: int = field(default=256, metadata={"minimum": 1, "maximum": 1024})  # the most steps in one launch
    multiplies: Literal["tuned", "generic"] = "tuned"  # byte products in line, or calls to the library
    rounding: Literal["nearest", "stochastic"] = "nearest"  # of fixed-point arithmetic
    segments: Literal["auto", "scan", "index"] = "auto"  # how layers count overlaps
    # These two concern only the emulator.
    tasklet_seed: int = field(default=0, metadata={"maximum": 2**32 - 1})
    check_races: bool = False

    @property
    def sdk_profile(self) -> str:
        """For `dpu_alloc`. Without it the SDK's simulator is a v1A, whose loader refuses any other kernel."""
        return f"chipId={SIMULATOR_IDS[self.chip]:#x}"

    def require_tasklets(self, profile: Profile) -> None:
        if self.tasklets > profile.tasklets:
            message = f"{self.tasklets} tasklets are asked for; a {self.chip} DPU has {profile.tasklets}"
            raise DoesNotFit(message, help="lower -O tasklets")
