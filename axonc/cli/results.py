"""The object that `run` prints with --json."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from axonc import Recording
    from axonc.runtime.checks.labels import Accuracy


def run_dict(recording: Recording, reading: Sequence[str], accuracy: Accuracy | None) -> dict[str, Any]:
    result: dict[str, Any] = {
        "steps": recording.steps,
        "trials": recording.trials,
        "spikes": recording.spike_totals,
        "run_seconds": recording.run_seconds,
        **recording.figures,
        "reading": reading,
    }
    if recording.cost:
        result |= recording.cost.as_dict()
    if accuracy:
        result |= accuracy.as_dict()
    return result
