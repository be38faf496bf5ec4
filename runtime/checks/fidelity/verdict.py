"""Judges runs on chips against the model as written, and runs only as many twins as that takes."""

from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

from axonc.compiler.ir.columns import SEGMENT_STATES
from axonc.compiler.ir.network import SPIKES, Network, Population
from axonc.compiler.ir.rule import SOURCE
from axonc.runtime.checks.fidelity.activity import NeuronCheck, RateCheck, SourceRateCheck, WinnerCheck, mean_rate
from axonc.runtime.checks.fidelity.check import Check, Run
from axonc.runtime.checks.fidelity.learning import LearningCheck, WiringCheck, learned_variables
from axonc.runtime.checks.fidelity.timing import RhythmCheck, TimingCheck
from axonc.runtime.checks.fidelity.traces import TraceCheck, relative_error
from axonc.runtime.checks.fidelity.twins import (
    ANALOG_TWIN_SHARE,
    TWIN_SHARE,
    Perturbation,
    even_perturbation,
    scaled,
)
from axonc.runtime.checks.labels import outputs, scores

DEFAULT_TOLERANCE = 0.1
_SAMPLES = ".samples"  # ends the key of a variable of synapses that is recorded at an interval
_MOST_PAIRS = 6  # with twelve twins, chance alone very rarely puts a chaotic figure beyond the margin

# Runs a twin, given its pair and its perturbation. None if it gives no usable run.
RunTwin = Callable[[int, Perturbation], Run | None]


@dataclass(frozen=True)
class PopulationFidelity:
    name: str
    rate: float  # Hz, as written
    lowered_rate: float
    coincidence: float | None  # the share of spikes on the same step
    first_difference: int | None  # the earliest step, in any trial, on which the spikes differ
    trace_errors: Mapping[str, float]  # the RMS error of each recorded or learned variable, over its RMS value
    winner_agreement: float | None  # for an output: the share of trials with the same winner
    faults: tuple[str, ...]  # why it is not faithful
    judged_by: str  # "spikes", "statistics", "traces", "rate" for a source, or "nothing" if it did nothing
    timing_steps: int | None  # if it is judged by its spikes: the steps within which most of them had to stay
    mislearned: tuple[str, ...]  # the projections onto it that learn otherwise


class _Case(NamedTuple):
    """One check of one chip's run."""

    check: Check[Any]
    found: Any  # the deviation
    twins: list[Any]  # those of the twins so far; shared by all cases of this check and perturbation

    @property
    def fault(self) -> str | None:
        return self.check.fault(self.found, self.twins)


def compare_fidelity(
    network: Network,
    written: Run,
    lowered: Run,
    analog: Sequence[Run] = (),
    run_twin: RunTwin | None = None,
    tolerance: float = DEFAULT_TOLERANCE,
    shares: Perturbation | None = None,
) -> list[list[PopulationFidelity]]:
    """The verdicts on the lowered network, and then on each analog chip.

    Every run has the model's probes, all that it learns, and the spikes of every population that is not a source.
    `shares` of the tolerance perturb the lowered network's twins. Without them, the twins are as strong as any.
    """
    strongest = even_perturbation(network, TWIN_SHARE)
    like_circuits = even_perturbation(network, ANALOG_TWIN_SHARE)
    checks = list(_checks(network, written, tolerance))
    runs = [lowered, *analog]
    twins_of: dict[tuple[Check[Any], Perturbation], list[Any]] = defaultdict(list)
    by_perturbation: dict[Perturbation, list[_Case]] = defaultdict(list)
    by_population: dict[tuple[Run, str], list[_Case]] = defaultdict(list)
    for run in runs:
        for check in checks:
            if _cannot_fail(check, run):
                continue
            if run is lowered:
                perturbation = shares or strongest
            else:
                perturbation = strongest if check.same_for_analog else like_circuits
            case = _Case(check, check.measure(run), twins_of[check, perturbation])
            by_perturbation[perturbation].append(case)
            by_population[run, check.population].append(case)

    for perturbation, cases in by_perturbation.items():
        if run_twin and tolerance:
            _consult_twins(cases, run_twin, scaled(perturbation, tolerance))

    judged = [population for population in network.populations if not population.model.is_fed]
    return [
        [_summary(network, population, written, run, by_population[run, population.name]) for population in judged]
        for run in runs
    ]


def faults_of(populations: Sequence[PopulationFidelity]) -> list[str]:
    return [f"'{population.name}' {fault}" for population in populations for fault in population.faults]


def nothing_happened(network: Network, populations: Sequence[PopulationFidelity]) -> bool:
    """Whether the model's run gave the checks nothing to judge. Sources count only if there is nothing else."""
    neurons = [population for population in populations if not network[population.name].model.is_source]
    if neurons:
        return all(population.judged_by == "nothing" for population in neurons)
    return not any(source.rate for source in populations)


def _checks(network: Network, written: Run, tolerance: float) -> Iterator[Check[Any]]:
    recording = written.recording
    answering = outputs(network) if recording.trials > 1 else []
    for population in network.populations:
        name = population.name
        if population.model.is_random_source:
            yield SourceRateCheck(population, written, tolerance)
        elif _fires(population):
            yield RateCheck(population, written, tolerance)
            yield NeuronCheck(population, written, tolerance)
            yield TimingCheck(name, written, tolerance)
            if RhythmCheck.applies(name, written):
                yield RhythmCheck(name, written, tolerance)
        if name in answering and scores(population, recording) is not None:
            yield WinnerCheck(population, written, tolerance)

    for probe in network.probes:
        if probe.variable != SPIKES and recording[probe.name].size:
            yield TraceCheck(network[probe.neurons.population], probe, written, tolerance)

    for projection in network.plastic.values():
        for variable in learned_variables(projection):
            key = f"{projection.name}.{variable}"
            if key not in recording or not recording[key].size:
                continue
            if variable == SOURCE.value:
                yield WiringCheck(projection.post.population, key, written, tolerance)
                continue
            yield LearningCheck(projection, variable, written, tolerance)
            if key + _SAMPLES in recording and recording[key + _SAMPLES].size:
                yield LearningCheck(projection, variable, written, tolerance, _SAMPLES)
    if network.columns:
        for pathway in network.columns.dendrites.values():
            for state in SEGMENT_STATES:
                yield WiringCheck(pathway.post, f"{pathway.name}.{state}", written, tolerance)


def _fires(population: Population) -> bool:
    """Whether it has spikes of its own making. A model that only sends values has none."""
    return population.model.spike is not None and not population.model.is_source


def _cannot_fail(check: Check[Any], run: Run) -> bool:
    """Spikes that are all as written need no closer look."""
    if not isinstance(check, RateCheck | NeuronCheck | TimingCheck | RhythmCheck):
        return False
    _, first_difference = run.coincidence(check.population, check.written)
    return first_difference is None


def _consult_twins(cases: Sequence[_Case], run_twin: RunTwin, perturbation: Perturbation) -> None:
    """Adds pairs of twins to the cases that fail, until all pass or the pairs run out."""
    for pair in range(_MOST_PAIRS):
        cases = [case for case in cases if case.fault]
        if not cases:
            return
        first = run_twin(pair, perturbation)
        second = run_twin(pair, scaled(perturbation, -1))
        if first is None or second is None:
            continue
        for check, twins in {case.check: case.twins for case in cases}.items():
            measure = check.measure_later_twin if twins else check.measure
            twins += measure(first), measure(second)


def _summary(
    network: Network, population: Population, written: Run, run: Run, cases: Sequence[_Case]
) -> PopulationFidelity:
    name = population.name
    is_source = population.model.is_source
    same_step, first_difference = (None, None) if is_source else run.coincidence(name, written)
    faults = {case.check: fault for case in cases if (fault := case.fault)}
    if any(isinstance(check, RateCheck) for check in faults):  # the neurons' counts would only say it again
        faults = {check: fault for check, fault in faults.items() if not isinstance(check, NeuronCheck)}
    agreement = next((1 - case.found for case in cases if isinstance(case.check, WinnerCheck)), None)
    judged_by, timing_steps = _basis(population, written, cases)
    return PopulationFidelity(
        name=name,
        rate=mean_rate(population, written.recording),
        lowered_rate=mean_rate(population, run.recording),
        coincidence=same_step,
        first_difference=first_difference,
        trace_errors=_trace_errors(network, name, written, run),
        winner_agreement=agreement,
        faults=tuple(faults.values()),
        judged_by=judged_by,
        timing_steps=timing_steps,
        mislearned=tuple(dict.fromkeys(check.projection for check in faults if check.projection)),
    )


def _basis(population: Population, written: Run, cases: Sequence[_Case]) -> tuple[str, int | None]:
    """What the population was judged by, and to how many steps."""
    if population.model.is_source:
        return "rate", None
    if _fires(population) and len(written.spikes(population.name)):
        for case in cases:
            if isinstance(case.check, TimingCheck):
                steps = case.check.precision(case.twins)
                return ("statistics" if steps is None else "spikes"), steps
        return "spikes", 0
    if any(isinstance(case.check, TraceCheck | LearningCheck) and case.check.moves for case in cases):
        return "traces", None
    return "nothing", None


def _trace_errors(network: Network, population: str, written: Run, run: Run) -> dict[str, float]:
    """The variables of the population under their own names, and those of its synapses as a recording names them."""
    own = [probe for probe in network.probes if probe.neurons.population == population]
    keys = {probe.variable: probe.name for probe in own if probe.variable != SPIKES}
    for projection in network.incoming[population]:
        keys |= {f"{projection.name}.{name}": f"{projection.name}.{name}" for name in projection.recorded}
    return {name: relative_error(written.recording[key], run.recording[key]) for name, key in keys.items()}
