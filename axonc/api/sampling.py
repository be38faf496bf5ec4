"""`axonc.samples`: input as it comes, from a file or from any iterable."""

from collections.abc import Sequence
from os import PathLike
from pathlib import Path
from typing import Any

from axonc.compiler.diagnostics import InputError
from axonc.frontends.arrays import load_array
from axonc.frontends.builder.values import checks
from axonc.frontends.builder.values.units import PURE, TIME, split
from axonc.frontends.spike_files import SUFFIXES, SpikeFile
from axonc.runtime.inputs.events import MICROSECOND
from axonc.runtime.inputs.samples import Samples


def samples(
    source: Any,
    *,
    bin: object = None,
    hold: int | None = None,
    sensor: Sequence[int] | None = None,
    time_first: bool | None = None,
) -> Samples:
    """An input with one trial for each sample of `source`: a file, an array, a data set or any other iterable.

    Events are counted into steps of width `bin`, such as "1 ms". With `hold`, each sample is one image, which lasts for
    so many steps. `sensor` is a camera's (width, height, polarities), for a population that is flat. `time_first`
    says whether batches are [step, trial, ...]; by default the loader or the number of labels tells.
    """
    if hold is not None:
        hold = checks.whole("hold", hold, checks.POSITIVE)
    shares_the_models_clock = False
    if isinstance(source, str | PathLike) and Path(source).suffix.lower() in SUFFIXES:
        source = SpikeFile(Path(source))
        shares_the_models_clock = source.is_nir_data
    elif isinstance(source, str | PathLike):
        source = load_array(Path(source), rows_are_steps=True, may_be_events=True)
    return Samples(source, None if bin is None else _seconds(bin), hold, sensor, shares_the_models_clock, time_first)


def _seconds(width: Any) -> float:
    if isinstance(width, str):
        from axonc.frontends.language import parse_duration  # the parser takes long to import

        mistake = InputError(f"a bin is a time of a microsecond or more, such as 1ms, not '{width}'")
        if "step" in width:
            raise mistake
        try:
            return parse_duration(width, MICROSECOND) * MICROSECOND
        except InputError:
            raise mistake from None
    _, unit = split(width)
    return checks.scalar("bin", width, PURE if unit == PURE else TIME, checks.POSITIVE)
