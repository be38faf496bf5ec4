"""The object that `validate --target all` prints with --json."""

from collections.abc import Mapping
from typing import Any, NamedTuple

from axonc.compiler.diagnostics import DoesNotFit
from axonc.runtime.checks.metrics import Metrics


class Examined(NamedTuple):
    """What is kept of one target's validation."""

    passed: bool
    values: dict[str, Any]  # of `Validation.as_dict`
    metrics: Metrics | None  # on that chip, if they were asked for


def comparison_dict(outcomes: Mapping[str, Examined | DoesNotFit]) -> dict[str, Any]:
    targets = {name: _outcome_dict(outcome) for name, outcome in outcomes.items()}
    fitting = [entry for entry in targets.values() if entry["fits"]]
    return {
        "exact": all(entry["exact"] for entry in fitting) if fitting else None,
        "faithful": all(entry["faithful"] for entry in fitting) if fitting else None,
        "feasible": all(entry["feasible"] for entry in fitting) if fitting else None,
        "targets": targets,
    }


def _outcome_dict(outcome: Examined | DoesNotFit) -> dict[str, Any]:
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
    return {"fits": True, **outcome.values}
