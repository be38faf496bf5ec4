"""`--expect`: compares a run's output with the user's own, and looks for the reading of a NIR file that matches it."""

import itertools
import warnings
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import axonc
from axonc.cli.arguments import ModelOptions, read_model
from axonc.compiler.diagnostics import AxoncError, AxoncWarning
from axonc.compiler.ir.types import Array
from axonc.frontends.nir.frameworks import READINGS
from axonc.frontends.nir.neurons import RESETS
from axonc.runtime.checks.expected import Comparison, compare


@dataclass(frozen=True)
class Expectation:
    comparison: Comparison
    matching_reading: str | None  # the options under which the file does give the expected output

    @property
    def is_met(self) -> bool:
        return self.comparison.matches

    def as_dict(self) -> dict[str, Any]:
        in_words = {"message": str(self.comparison), "matching_reading": self.matching_reading}
        return {"expected": self.comparison.as_dict() | in_words}


def check_expectation(
    subject: Path,
    model_options: ModelOptions,
    network: axonc.Network,
    recording: axonc.Recording,
    inputs: Mapping[str, Array],
    expected: Array,
) -> Expectation:
    comparison = compare(network, recording, expected)
    if comparison.matches or subject.suffix.lower() != ".nir" or subject.is_dir():
        return Expectation(comparison, None)

    # The frameworks' defaults come first. Each reading is tried with its own step, unless the user gave one.
    for reset, framework in itertools.product((None, *RESETS), READINGS):
        try:
            with warnings.catch_warnings(action="ignore", category=AxoncWarning):
                other = read_model(subject, model_options._replace(framework=framework, reset=reset))
                run = axonc.run(other, recording.steps, inputs=inputs, trials=recording.trials)
            if compare(other, run, expected).matches:
                return Expectation(comparison, f"--from {framework}" + (f" --reset {reset}" if reset else ""))
        except AxoncError:
            continue  # that framework cannot have written this file
    return Expectation(comparison, None)
