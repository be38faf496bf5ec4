"""`--metrics`: what one inference costs."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import axonc
from axonc.api.measuring import on_chip
from axonc.runtime.checks.metrics import Metrics


@dataclass(frozen=True)
class InferenceCost:
    written: Metrics
    chips: Mapping[str, Metrics]

    @staticmethod
    def of(written: Metrics, runs: Mapping[axonc.Build, axonc.Recording | None]) -> "InferenceCost":
        """`runs` has each build's emulated run, unless the emulator rejected it."""
        chips = {build.target: on_chip(written, build, run) for build, run in runs.items() if run is not None}
        return InferenceCost(written, chips)

    def as_dict(self) -> dict[str, Any]:
        of_model = {key: value for key, value in self.written.as_dict().items() if key not in ("seconds", "joules")}
        chips = {name: {"seconds": own.seconds, "joules": own.joules} for name, own in self.chips.items()}
        return {"metrics": of_model | {"chips": chips}}
