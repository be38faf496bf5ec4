"""The objects that `run` and `validate --target all` print with --json."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any

from axonc.compiler.diagnostics import DoesNotFit

if TYPE_CHECKING:
    from axonc import Recording, Validation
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


def comparison_dict(outcomes: Mapping[str, Validation | DoesNotFit]) -> dict[str, Any]:
    targets = {name: _outcome_dict(outcome) for name, outcome in outcomes.items()}
    fitting = [entry for entry in targets.values() if entry["fits"]]
    return {
        "exact": all(entry["exact"] for entry in fitting) if fitting else None,
        "faithful": all(entry["faithful"] for entry in fitting) if fitting else None,
        "feasible": all(entry["feasible"] for entry in fitting) if fitting else None,
        "targets": targets,
    }


def _outcome_dict(outcome: Validation | DoesNotFit) -> dict[str, Any]:
    if isinstance(outcome, DoesNotFit):
        return {
            "fits": False,
            "exact": None,
            "faithful": None,
            "feasible": None,
            "loadable": None,
            "reason": outcome.message,
            "notes": outcome.notes,
        }
    return {"fits": True, **outcome.as_dict()}
