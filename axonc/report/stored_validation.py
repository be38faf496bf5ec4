"""Reads a build's last validation. One that the first release stored is brought into today's form."""

from typing import Any

from axonc.api.build import Build
from axonc.api.manifest import VALIDATION
from axonc.compiler.diagnostics import InputError
from axonc.report.description.blocks import Result
from axonc.report.description.fidelity import faults_of

_KEYS_OF_EVERY_RELEASE = {"exact", "faithful", "steps", "trials", "populations", "excerpts"}


def last_validation(build: Build) -> dict[str, Any] | None:
    """What it says of the mapping is the build's own, since a migrated build has been mapped again."""
    stored = build.last_validation
    if stored is None:
        return None
    if not stored.keys() >= _KEYS_OF_EVERY_RELEASE:
        raise InputError(f"{build.path / VALIDATION} holds no validation", help="validate the build again")
    if "feasible" not in stored:
        stored = _from_first_release(stored)
    of_mapping = {key: value for key, value in build.summary.items() if key != "modelled_step_seconds"}
    return stored | of_mapping


def _from_first_release(stored: Result) -> dict[str, Any]:
    """What that release did not judge is None, or empty."""
    return {
        **stored,
        "feasible": None,
        "overloads": [],
        "loads": None,
        "compared_spikes": None,
        "unread": [],
        "faults": faults_of(stored["populations"]),
        "likely_causes": {},
        "populations": [population | {"judged_by": None} for population in stored["populations"]],
        "excerpts": [_excerpt(excerpt, stored) for excerpt in stored["excerpts"]],
    }


def _excerpt(old: Result, stored: Result) -> dict[str, Any]:
    series = {label: run for label, run in old["series"].items() if label != "emulated" or not stored["exact"]}
    window = {
        "around": "start",
        "trial": old["trial"],
        "step": old["steps"][0],
        "neuron": old["neurons"][0],
        "steps": old["steps"],
        "neurons": old["neurons"],
        "spikes": {label: run["spikes"] for label, run in series.items()},
    }
    return {
        "population": old["population"],
        "size": None,
        "bin_steps": stored["steps"] / len(series["written"]["rates"]),
        "rates": {label: run["rates"] for label, run in series.items()},
        "same_step": [],
        "windows": [window],
    }
