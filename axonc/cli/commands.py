"""The commands. Each imports what it needs when it runs, so that `axonc --help` answers at once."""

import sys
import time
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, NoReturn

import typer
from typer import Argument, Option

import axonc
from axonc.cli import inspecting, mpi, results, text
from axonc.cli.arguments import (
    TARGET_HELP,
    Bin,
    Dt,
    Duration,
    Expect,
    Firmware,
    Framework,
    Hold,
    Html,
    Inputs,
    Json,
    Labels,
    Machine,
    Metrics,
    Model,
    ModelOptions,
    ModelOrBuild,
    Readout,
    Record,
    Reset,
    Seed,
    Set,
    Steps,
    TargetOptions,
    Threads,
    Trials,
    assignments,
    output_file,
    read_build,
    read_expected,
    read_inputs,
    read_labels,
    read_model,
    require_safe_outputs,
    run_length,
    with_length,
)
from axonc.compiler.diagnostics import DoesNotFit, InputError
from axonc.compiler.files import protecting_inputs, replacing_file
from axonc.report.description.build import checked, compiled
from axonc.report.description.comparison import compared
from axonc.report.description.run import ran
from axonc.report.description.validation import validated
from axonc.targets import TARGETS, target_class

if TYPE_CHECKING:
    from axonc.cli.expectation import Expectation
    from axonc.cli.metrics import InferenceCost
    from axonc.runtime.checks.metrics import Metrics as Measured

_OPTIONS_OF_ALL = {"objective", "chips"}  # with --target all, these go to every target that has them
_OTHER_FORMATS = {".csv", ".txt", ".json", ".npy", ".h5", ".mat", ".pkl"}  # that a recording might be mistaken for
app = typer.Typer(
    help="Compiles one neural network to several chips, and checks every build.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
    context_settings={"help_option_names": ["-h", "--help"]},
)


def _show_version(asked: bool) -> None:
    if asked:
        print(f"axonc {axonc.__version__}")
        raise typer.Exit


@app.callback()
def _general(
    context: typer.Context,
    version: Annotated[bool, Option("--version", callback=_show_version, help="Prints the version.")] = False,
) -> None:
    context.with_resource(protecting_inputs())


@app.command()
def check(
    model: Model,
    target: Annotated[str | None, Option("-t", "--target", help=TARGET_HELP)] = None,
    settings: Set = None,
    seed: Seed = None,
    dt: Dt = None,
    reset: Reset = None,
    framework: Framework = None,
    options: TargetOptions = None,
    machine: Machine = None,
    inputs: Inputs = None,
    bin: Bin = None,
    hold: Hold = None,
    json: Json = False,
) -> None:
    """Reports a model's errors and, with a target, whether it fits."""
    from axonc.api.compiling import count_synapses

    network = read_model(model, ModelOptions(settings, seed, dt, reset, framework), for_chip=bool(target))
    result: dict[str, Any] = {"neurons": network.neuron_count, "synapses": count_synapses(network, draw=False)}
    drawn = any(projection.connector.has_random_count for projection in network.projections)
    if target:
        chosen = assignments(options, "-O")
        result |= axonc.check(network, target, options=chosen, machine=machine, inputs=read_inputs(inputs, bin, hold))
        result["fits"] = True
    elif options or machine:
        raise InputError("-O and --machine need a --target")
    text.show(result, json, lambda values: checked(str(model), values, drawn))


@app.command()
def compile(
    model: Model,
    target: Annotated[str, Option("-t", "--target", help=TARGET_HELP)],
    out: Annotated[Path | None, Option("-o", "--out", metavar="DIR", help="By default, build/MODEL-TARGET.")] = None,
    map_only: Annotated[bool, Option("--map-only", help="Stops before the synapse images.")] = False,
    emit_ir: Annotated[bool, Option("--emit-ir", help="Prints the IR after each pass.")] = False,
    settings: Set = None,
    seed: Seed = None,
    dt: Dt = None,
    reset: Reset = None,
    framework: Framework = None,
    record: Record = None,
    options: TargetOptions = None,
    machine: Machine = None,
    steps: Steps = None,
    duration: Duration = None,
    inputs: Inputs = None,
    bin: Bin = None,
    hold: Hold = None,
    trials: Annotated[int | None, Option(help="Calibrates on this many trials.")] = None,
    json: Json = False,
) -> None:
    """Writes a build. Any --input is the sample to calibrate on."""
    from axonc.api.compiling import compile
    from axonc.compiler.ir.printer import format_network

    def show_ir(stage: str, network: axonc.Network) -> None:
        print(f"# after {stage}\n{format_network(network)}", file=sys.stderr if json else sys.stdout)

    started = time.perf_counter()
    network = read_model(model, ModelOptions(settings, seed, dt, reset, framework, record), for_chip=True)
    build = compile(
        with_length(network, steps, duration),
        target,
        out or Path("build", f"{model.stem}-{target}"),
        options=assignments(options, "-O"),
        machine=machine,
        inputs=read_inputs(inputs, bin, hold),
        trials=trials,
        map_only=map_only,
        show_ir=show_ir if emit_ir else None,
    )
    result = build.summary | {"build": str(build.path), "seconds": time.perf_counter() - started}
    text.show(result, json, compiled)


@app.command()
def run(
    subject: ModelOrBuild,
    out: Annotated[Path | None, Option("-o", "--out", metavar="OUT.npz", help="Saves the recording.")] = None,
    plot: Annotated[Path | None, Option(metavar="FILE", help="Draws rasters and traces: .png, .svg or .pdf.")] = None,
    engine: Annotated[str | None, Option(help="For a model: native (the default) or reference.")] = None,
    settings: Set = None,
    seed: Seed = None,
    dt: Dt = None,
    reset: Reset = None,
    framework: Framework = None,
    record: Record = None,
    steps: Steps = None,
    duration: Duration = None,
    inputs: Inputs = None,
    bin: Bin = None,
    hold: Hold = None,
    labels: Labels = None,
    readout: Readout = None,
    expect: Expect = None,
    metrics: Metrics = False,
    trials: Trials = None,
    threads: Threads = None,
    firmware: Firmware = False,
    board: Annotated[str | None, Option(metavar="HOST", help="Loads and runs the SpiNNaker board there.")] = None,
    json: Json = False,
    target: Annotated[str | None, Option("-t", "--target", hidden=True)] = None,
) -> None:
    """Runs a model, or a build on its emulator. Under mpiexec, the ranks share the work."""
    if target:
        help = f"write one with `axonc compile MODEL --target {target} -o BUILD`, then `axonc run BUILD`"
        raise InputError("run takes no --target: a chip's emulator runs a build", help=help)
    ranks = mpi.communicator()
    if out and out.exists() and out.suffix.lower() != ".npz":
        raise InputError(f"{out} exists and is not a recording, so it is left alone", help="name a .npz file with -o")
    if out and out.suffix.lower() in _OTHER_FORMATS:
        raise InputError(f"a recording cannot be saved as {out.suffix}", help="name a .npz file with -o")
    if plot:
        output_file(plot, ".png", ".svg", ".pdf")

    model_options = ModelOptions(settings, seed, dt, reset, framework, record)
    runnable: axonc.Build | axonc.Network
    if subject.is_dir():
        runnable = read_build(subject, model_options.by_flag)
        steps = run_length(steps, duration, runnable.interface.dt)
    else:
        runnable = read_model(subject, model_options)
        steps = run_length(steps, duration, runnable.dt)
    fed = read_inputs(inputs, bin, hold)
    classes = read_labels(labels)
    expected = read_expected(expect)
    require_safe_outputs(out, plot)
    if out and plot and out.resolve() == plot.resolve():
        raise InputError(f"-o and --plot both name {out}", help="name a .npz file with -o")

    recording = axonc.run(
        runnable,
        steps,
        inputs=fed,
        trials=trials,
        engine=engine,
        threads=threads,
        communicator=ranks,
        firmware=firmware,
        board=board,
    )
    if not mpi.is_first_rank():
        return
    if out:
        recording.save(out)
    if plot:
        with replacing_file(plot) as file:
            recording.plot().savefig(file, format=plot.suffix[1:], dpi=150)
    is_labelled = classes is not None or recording.labels is not None
    accuracy = axonc.accuracy(runnable, recording, classes, readout) if is_labelled or readout else None
    reading = runnable.interface.reading if isinstance(runnable, axonc.Build) else runnable.reading
    expectation = None
    if expected is not None:
        from axonc.cli.expectation import check_expectation

        expectation = check_expectation(subject, model_options, _written(runnable), recording, fed, expected)
    cost = None
    if metrics:
        from axonc.cli.metrics import InferenceCost

        measured = axonc.metrics(_written(runnable), steps, inputs=fed, trials=trials, threads=threads)
        cost = InferenceCost.of(measured, {runnable: recording} if isinstance(runnable, axonc.Build) else {})
    text.show(results.run_dict(recording, reading, accuracy) | _asked_for(expectation, cost), json, ran, out, plot)
    raise _verdict([], expectation)


@app.command()
def validate(
    subject: ModelOrBuild,
    target: Annotated[str | None, Option("-t", "--target", help=f"{TARGET_HELP} Or all, to compare them.")] = None,
    out: Annotated[Path | None, Option("-o", "--out", metavar="DIR", help="Keeps the build.")] = None,
    tolerance: Annotated[float, Option(help="The relative error that still counts as faithful.")] = 0.1,
    html: Html = None,
    settings: Set = None,
    seed: Seed = None,
    dt: Dt = None,
    reset: Reset = None,
    framework: Framework = None,
    record: Record = None,
    options: TargetOptions = None,
    machine: Machine = None,
    steps: Steps = None,
    duration: Duration = None,
    inputs: Inputs = None,
    bin: Bin = None,
    hold: Hold = None,
    labels: Labels = None,
    readout: Readout = None,
    expect: Expect = None,
    metrics: Metrics = False,
    trials: Trials = None,
    threads: Threads = None,
    firmware: Firmware = False,
    json: Json = False,
) -> None:
    """Checks that a build is exact, faithful to its model, and feasible on the chip."""
    from axonc.api.firmware import runs_on_firmware

    fed = read_inputs(inputs, bin, hold)
    classes = read_labels(labels)
    expected = read_expected(expect)
    model_options = ModelOptions(settings, seed, dt, reset, framework, record)
    if html and target == "all":
        raise InputError("--html shows one target", help="keep the builds with -o, and inspect each")
    if html:
        output_file(html, ".html", ".htm")

    def validation_of(build: axonc.Build, threads: int | None) -> axonc.Validation:
        length = run_length(steps, duration, build.interface.dt)
        # A comparison of targets runs the firmware wherever it can.
        on_firmware = firmware and (target != "all" or runs_on_firmware(build))
        return axonc.validate(
            build,
            length,
            inputs=fed,
            trials=trials,
            threads=threads,
            tolerance=tolerance,
            labels=classes,
            readout=readout,
            firmware=on_firmware,
        )

    def as_expected(written: axonc.Network) -> "Expectation | None":
        """The user's own tool is compared with the model as written, since the other verdicts start from that."""
        if expected is None:
            return None
        from axonc.cli.expectation import check_expectation

        recording = axonc.run(
            written, run_length(steps, duration, written.dt), inputs=fed, trials=trials, threads=threads
        )
        return check_expectation(subject, model_options, written, recording, fed, expected)

    def metrics_of(written: axonc.Network) -> "Measured | None":
        if not metrics:
            return None
        length = run_length(steps, duration, written.dt)
        return axonc.metrics(written, length, inputs=fed, trials=trials, threads=threads)

    def inference_cost(measured: "Measured | None", report: axonc.Validation) -> "InferenceCost | None":
        if measured is None:
            return None
        from axonc.cli.metrics import InferenceCost

        return InferenceCost.of(measured, {report.build: report.emulated})

    def compare_all() -> NoReturn:
        from axonc.api.comparing import Runs, compare_targets
        from axonc.cli.comparison import Examined, comparison_dict
        from axonc.cli.metrics import InferenceCost

        def examine(name: str, folder: Path, threads: int | None) -> Examined:
            report = validation_of(build_for(name, folder), threads)
            cost = inference_cost(measured, report)
            return Examined(bool(report), report.as_dict(), cost.chips.get(name) if cost else None)

        expectation = as_expected(network)
        measured = metrics_of(network)
        runs = Runs(run_length(steps, duration, network.dt), fed, trials, threads)
        outcomes = compare_targets(network, runs, out, examine)
        fitting = {name: outcome for name, outcome in outcomes.items() if not isinstance(outcome, DoesNotFit)}
        chips = {name: outcome.metrics for name, outcome in fitting.items() if outcome.metrics}
        cost = InferenceCost(measured, chips) if measured else None
        text.show(comparison_dict(outcomes) | _asked_for(expectation, cost), json, compared)
        raise _verdict([outcome.passed for outcome in fitting.values()], expectation)

    def build_for(name: str, out: Path | None) -> axonc.Build:
        given = assignments(options, "-O")
        if target == "all" and not target_class(name).has_objectives:
            given = {}
        return axonc.compile(network, name, out, options=given, machine=machine, inputs=fed, trials=trials)

    if subject.is_dir():
        build = read_build(subject, model_options.by_flag | {"-O": options, "--machine": machine, "-o": out})
        if target not in (None, build.target):
            raise InputError(f"{subject} is a build for {build.target}", help="leave out --target")
    else:
        network = with_length(read_model(subject, model_options, for_chip=True), steps, duration)
        if target is None:
            raise InputError("validating a model needs a --target", help=f"choose from {', '.join(TARGETS)}, or all")
        if target == "all":
            if machine or assignments(options, "-O").keys() - _OPTIONS_OF_ALL:
                help = "name it in place of all, which takes only -O objective and -O chips"
                raise InputError("-O and --machine belong to one target", help=help)
            compare_all()
        build = build_for(target, out)

    require_safe_outputs(html)
    expectation = as_expected(build.network)
    report = validation_of(build, threads)
    further = _asked_for(expectation, inference_cost(metrics_of(build.network), report))
    if further:
        build.keep_validation({**(build.last_validation or {}), **further})
    if html:
        axonc.write_report(build, html)
    text.show(report.as_dict() | further, json, validated, out, html)
    raise _verdict([bool(report)], expectation)


def _written(subject: "axonc.Build | axonc.Network") -> "axonc.Network":
    return subject.network if isinstance(subject, axonc.Build) else subject


def _asked_for(*additions: "Expectation | InferenceCost | None") -> dict[str, Any]:
    """The keys that --expect and --metrics add to a result."""
    result: dict[str, Any] = {}
    for addition in filter(None, additions):
        result |= addition.as_dict()
    return result


def _verdict(passed: list[bool], expectation: "Expectation | None") -> typer.Exit:
    is_as_expected = expectation is None or expectation.is_met
    return typer.Exit(0 if all(passed) and is_as_expected else 1)


@app.command()
def export(
    model: Model,
    out: Annotated[Path, Option("-o", "--out", metavar="FILE", help="A .nir file, or a .nn file.")],
    settings: Set = None,
    seed: Seed = None,
    dt: Dt = None,
    reset: Reset = None,
    framework: Framework = None,
) -> None:
    """Writes a model as NIR, or in the language."""
    from axonc.api.loading import save

    network = read_model(model, ModelOptions(settings, seed, dt, reset, framework))
    require_safe_outputs(out)
    save(network, out)
    print(f"Saved {out}")


@app.command()
def inspect(
    folder: Annotated[Path, Argument(metavar="BUILD", help="A build folder.")],
    core: Annotated[str | None, Option(metavar="NAME", help="Shows one core's tables, decoded.")] = None,
    neuron: Annotated[str | None, Option(metavar="POPULATION[N]", help="Shows a neuron and its spikes' path.")] = None,
    rows: Annotated[int, Option(min=0, help="The rows shown of each table; 0 for all.")] = 40,
    html: Html = None,
    json: Json = False,
) -> None:
    """Shows what was generated."""
    build = axonc.Build(folder)
    if html:
        axonc.write_report(build, output_file(html, ".html", ".htm"))
    if core is None and neuron is None:
        if html and not json:
            print(f"Saved {html}")
        else:
            text.show(build.summary, json, lambda summary: inspecting.described(build, summary, rows))
        return
    chosen = (
        None
        if neuron is None
        else inspecting.parse_neuron(neuron, {**build.interface.sources, **build.interface.neurons})
    )
    with build.reading_tables():
        emulator = build.emulator()
        listings = [] if core is None else emulator.describe_core(inspecting.find_core(core, build, emulator))
        if chosen:
            listings += emulator.describe_neuron(*chosen)
    if json:
        text.show_json({"listings": [inspecting.listing_dict(listing) for listing in listings]})
    else:
        print("\n".join(inspecting.listed(listings, rows)))
