"""The options that several commands share, and their meaning."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, NamedTuple

from typer import Argument, Option

import axonc
from axonc.compiler import progress
from axonc.compiler.diagnostics import InputError
from axonc.compiler.files import require_no_input
from axonc.targets import TARGETS

if TYPE_CHECKING:
    from axonc.compiler.ir.types import Array

TARGET_HELP = "The chip: " + ", ".join(TARGETS) + "."

Model = Annotated[Path, Argument(metavar="MODEL", help="A .nn or .nir file, or a PyNN script.", show_default=False)]
ModelOrBuild = Annotated[Path, Argument(metavar="MODEL_OR_BUILD", help="A model file or a build folder.")]
Set = Annotated[list[str] | None, Option("--set", metavar="NAME=VALUE", help="Overrides a param of the model.")]
Seed = Annotated[int | None, Option(help="Overrides the model's seed.")]
TargetOptions = Annotated[list[str] | None, Option("-O", metavar="OPTION=VALUE", help="Sets an option of the target.")]
Machine = Annotated[Path | None, Option(metavar="FILE", help="The machine, or overrides of its profile, as JSON.")]
Steps = Annotated[int | None, Option(help="The run's length in steps.")]
Duration = Annotated[str | None, Option(metavar="TIME", help="The run's length, such as 2s.")]
Trials = Annotated[int | None, Option(help="Repeats the run with other random draws.")]
Threads = Annotated[int | None, Option(help="By default, as many as speed the run up.")]
Inputs = Annotated[
    list[str] | None,
    Option("--input", metavar="NAME=FILE", help="Spike counts for an input(): [steps, ...] or [trials, steps, ...]."),
]
Bin = Annotated[str | None, Option("--bin", metavar="TIME", help="For events: the time that a step stands for.")]
Hold = Annotated[int | None, Option(metavar="STEPS", help="Each input is a set of images; hold each for so long.")]
Readout = Annotated[str | None, Option(metavar="count|first|mean|last|highest", help="What makes an output win.")]
Metrics = Annotated[bool, Option("--metrics", help="Reports what one inference costs.")]
Labels = Annotated[Path | None, Option(metavar="FILE", help="Each trial's class, to report the accuracy.")]
Dt = Annotated[str | None, Option(metavar="SECONDS", help="For NIR: the step that the model was trained with.")]
Reset = Annotated[str | None, Option(metavar="zero|subtract|none", help="For NIR: what a spike does to v.")]
Framework = Annotated[
    str | None, Option("--from", metavar="FRAMEWORK", help="For NIR: read it as this framework does.")
]
Expect = Annotated[Path | None, Option(metavar="FILE", help="The output that your own tool gave: [trial, step, ...].")]
Record = Annotated[list[str] | None, Option(metavar="POPULATION.VARIABLE", help="Records this too.")]
Firmware = Annotated[bool, Option("--firmware", help="Runs a SpiNNaker build under the vendor's own binaries.")]
Html = Annotated[Path | None, Option(metavar="FILE", help="Writes the report, as one page.")]
Json = Annotated[bool, Option("--json", help="Prints one JSON object.")]


def assignments(items: Sequence[str] | None, flag: str) -> dict[str, str]:
    """Parses the values of a repeated `flag NAME=VALUE`."""
    pairs: dict[str, str] = {}
    for item in items or ():
        name, equals, value = (part.strip() for part in item.partition("="))
        if not (name and equals and value):
            expected = "NAME=FILE" if flag == "--input" else "NAME=VALUE"
            raise InputError(f"{flag} takes {expected}, not '{item}'")
        if name in pairs:
            raise InputError(f"{flag} gives '{name}' twice")
        pairs[name] = value
    return pairs


def output_file(path: Path, *suffixes: str) -> Path:
    """Insisting on the suffix keeps a slip of the shell from overwriting a model."""
    if path.suffix.lower() not in suffixes:
        raise InputError(f"{path} must end in {' or '.join(suffixes)}")
    return path


def require_safe_outputs(*outputs: Path | None) -> None:
    """Refuses, before the long work begins, what writing would refuse after it. Call it once all inputs are read."""
    for output in filter(None, outputs):
        require_no_input(output)


def read_inputs(items: Sequence[str] | None, bin: str | None, hold: int | None) -> dict[str, Any]:
    if not items:  # the readers take long to import
        return {}
    from axonc.api.sampling import samples
    from axonc.frontends.arrays import load_array
    from axonc.frontends.spike_files import SUFFIXES

    inputs: dict[str, Any] = {}
    for name, file in assignments(items, "--input").items():
        path = Path(file).expanduser()
        source = path if path.suffix.lower() in SUFFIXES else load_array(path, rows_are_steps=True, may_be_events=True)
        is_plain_array = not isinstance(source, Path) and source.dtype.names is None and hold is None
        if is_plain_array and bin:
            raise InputError(f"--bin is for events, and '{path}' holds steps already", help="leave out --bin")
        inputs[name] = source if is_plain_array else samples(source, bin=bin, hold=hold)
    return inputs


def read_labels(path: Path | None) -> "Array | None":
    from axonc.frontends.arrays import load_array

    return None if path is None else load_array(path)


def read_expected(path: Path | None) -> "Array | None":
    from axonc.frontends.arrays import load_array

    return None if path is None else load_array(path, rows_are_steps=True)


class ModelOptions(NamedTuple):
    """The options that say how to read a model."""

    settings: list[str] | None
    seed: int | None
    dt: str | None
    reset: str | None
    framework: str | None
    record: list[str] | None = None

    @property
    def by_flag(self) -> dict[str, object]:
        return {
            "--set": self.settings,
            "--seed": self.seed,
            "--dt": self.dt,
            "--reset": self.reset,
            "--from": self.framework,
            "--record": self.record,
        }


def read_model(path: Path, model_options: ModelOptions, for_chip: bool = False) -> "axonc.Network":
    if path.is_dir():
        raise InputError(f"{path} is a folder, and this needs a model file")
    settings, seed, dt, reset, framework, record = model_options
    params = assignments(settings, "--set")
    with progress.task("reading the model", 1):
        return axonc.load(
            path, params, seed, dt=dt, reset=reset, framework=framework, record=record or (), for_chip=for_chip
        )


def read_build(path: Path, compile_time_options: dict[str, object]) -> "axonc.Build":
    for flag, value in compile_time_options.items():
        if value not in (None, []):
            raise InputError(f"{flag} has no effect on a finished build", help=f"compile the model again with {flag}")
    return axonc.Build(path)


def run_length(steps: int | None, duration: str | None, dt: float) -> int | None:
    if duration is None:
        return steps
    if steps is not None:
        raise InputError("give --steps or --duration, not both")
    from axonc.frontends.language import parse_duration

    return parse_duration(duration, dt)


def with_length(network: "axonc.Network", steps: int | None, duration: str | None) -> "axonc.Network":
    """The network with the length that the options give, which calibration and the build then use too."""
    length = run_length(steps, duration, network.dt)
    if length is not None and length < 1:
        raise InputError(f"a run lasts at least 1 step, not {length}")
    return network if length is None else replace(network, steps=length)
