"""The verdicts on a build: exact against the reference interpreter, faithful to the model as written, and feasible."""

import warnings
from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass, field, replace
from typing import Any

from numpy.typing import ArrayLike

from axonc.api.build import Build
from axonc.api.exact_check import ExactCheck
from axonc.api.firmware import FirmwareCheck, check_firmware, require_firmware
from axonc.api.overflows import overflow_remedy
from axonc.api.running import run_network, watch_of, with_all_spikes
from axonc.api.shared_runs import shared
from axonc.api.subjects import require_kind
from axonc.compiler.diagnostics import AxoncError, AxoncWarning, InputError
from axonc.compiler.html_table import html_table
from axonc.compiler.ir.network import Network, Probe
from axonc.compiler.ir.schedule import stages
from axonc.compiler.lowered import Change, Interface, Lowered, lower_probes
from axonc.runtime.checks.exact import Difference
from axonc.runtime.checks.excerpt import excerpts
from axonc.runtime.checks.fidelity.causes import changes_behind, likely_causes
from axonc.runtime.checks.fidelity.check import Run
from axonc.runtime.checks.fidelity.learning import initial_values, recording_all_learned
from axonc.runtime.checks.fidelity.twins import Perturbation, has_twins, perturbable, perturbation_for, twin
from axonc.runtime.checks.fidelity.verdict import (
    DEFAULT_TOLERANCE,
    PopulationFidelity,
    compare_fidelity,
    faults_of,
    nothing_happened,
)
from axonc.runtime.checks.labels import Accuracy, Labels, read_by
from axonc.runtime.checks.layers import LayerError, layer_errors
from axonc.runtime.engines.native.tile_cache import keeping_tiles
from axonc.runtime.recording.as_written import restore
from axonc.runtime.recording.recording import Cost, Recording
from axonc.runtime.stimulus import Stimulus, plan_stimulus

_NOTHING_CHECKED = (
    "nothing was checked, since no neuron fired, no recorded variable moved and nothing was learned; "
    "give the model input, run it for longer, or record a variable"
)


@dataclass(frozen=True, repr=False)
class Validation:
    """It is true if all three verdicts hold, and the firmware, if it was run, is exact too.

    The recordings are in the model's own terms. They have the spikes of every population that is not a source, and all
    that was learned.
    """

    build: Build
    written: Recording  # the model as written
    reference: Recording  # the lowered network on the reference interpreter
    emulated: Recording | None  # the emitted files, unless the emulator rejected them
    difference: Difference | None  # the first between `reference` and `emulated`
    mismatch: str | None  # why the build is not exact, in words
    populations: Sequence[PopulationFidelity]  # the lowered network against the model as written
    virtual_chips: Mapping[str, Sequence[PopulationFidelity]] = field(default_factory=dict)
    layers: Sequence[LayerError] = ()  # of a network that takes input and has several
    accuracy: Mapping[str, Accuracy] = field(default_factory=dict)  # given labels: "written" and "lowered"
    unread: Sequence[str] = ()  # the states that could not be read from the build, and so were not compared
    tolerance: float = DEFAULT_TOLERANCE
    overflow: str | None = None  # the first that the build did not foresee, with its remedy
    firmware: FirmwareCheck | None = None  # the vendor's binaries against the emulator, if they were run

    @property
    def exact(self) -> bool:
        return self.mismatch is None

    @property
    def faithful(self) -> bool:
        return not self.faults

    @property
    def feasible(self) -> bool:
        """Whether the chip would lose no spike and miss no deadline. Files that the emulator rejects cannot run."""
        return self.cost is not None and self.cost.feasible

    def __bool__(self) -> bool:
        fails_on_firmware = self.firmware is not None and not self.firmware.exact
        return self.exact and self.faithful and self.feasible and not fails_on_firmware

    @property
    def faults(self) -> list[str]:
        """Why the build is not faithful."""
        faults = faults_of(self.populations)
        if self.overflow:
            faults.insert(0, self.overflow)
        if nothing_happened(self.build.network, self.populations):
            faults.append(_NOTHING_CHECKED)
        failing = [name for name, chip in self.virtual_chips.items() if faults_of(chip)]
        if failing and 2 * len(failing) >= len(self.virtual_chips):
            example = faults_of(self.virtual_chips[failing[0]])[0]
            share = f"{len(failing)} of {len(self.virtual_chips)} analog chips"
            faults.append(f"it fails on {share}, and every real chip is analog: on {failing[0]}, {example}")
        return faults

    @property
    def cost(self) -> Cost | None:
        return None if self.emulated is None else self.emulated.cost

    @property
    def first_departure(self) -> PopulationFidelity | None:
        """The population whose spikes are the first to differ from those of the model as written."""
        stage_of: dict[str, int] = {}
        for number, stage in enumerate(stages(self.build.network)):
            stage_of |= dict.fromkeys(stage, number)
        differing = [population for population in self.populations if population.first_difference is not None]
        return min(differing, key=lambda found: (found.first_difference, stage_of[found.name]), default=None)

    def causes(self, population: str) -> list[Change]:
        """The changes to a population and to all that feeds it, the likeliest cause of a fault first."""
        return changes_behind(population, self.build.network, self.build.lowered.changes, self.populations)

    @property
    def likely_causes(self) -> dict[str, list[str]]:
        """For each population that has a fault, in words."""
        faulty = [population.name for population in self.populations if population.faults]
        if self.overflow:
            return {name: [self.overflow] for name in faulty}
        return {name: likely_causes(self.causes(name), self.tolerance) for name in faulty}

    def __repr__(self) -> str:
        verdicts = f"exact={self.exact}, faithful={self.faithful}, feasible={self.feasible}"
        return f"<Validation on {self.build.target}: {verdicts}>"

    def _repr_html_(self) -> str:
        exact = "Exact" if self.exact else f"Not exact: {self.mismatch}"
        faithful = "Faithful" if self.faithful else f"Not faithful: {self.faults[0]}"
        caption = f"{exact}. {faithful}. {'Feasible' if self.feasible else 'Not feasible'} on {self.build.target}."
        rows = [(p.name, f"{p.rate:.4g} Hz", f"{p.lowered_rate:.4g} Hz", "; ".join(p.faults)) for p in self.populations]
        return html_table(caption, ("population", "as written", "on the chip", ""), rows)

    def as_dict(self) -> dict[str, Any]:
        departure = self.first_departure
        result: dict[str, Any] = {
            "exact": self.exact,
            "faithful": self.faithful,
            "feasible": self.feasible,
            "steps": self.written.steps,
            "trials": self.written.trials,
            "compared_spikes": sum(len(rows) for rows in self.reference.spikes.values()),
            "reading": self.build.network.reading,
            "mismatch": self.mismatch,
            "first_difference": self.difference and asdict(self.difference),
            "unread": list(self.unread),
            "overflow": self.overflow,
            "faults": self.faults,
            "likely_causes": self.likely_causes,
            "populations": [asdict(population) for population in self.populations],
            "first_departure": departure and {"population": departure.name, "step": departure.first_difference},
            "layers": [asdict(layer) for layer in self.layers],
        }
        if self.firmware:
            result["firmware"] = self.firmware.as_dict()
        if self.accuracy:
            result |= self.accuracy["lowered"].as_dict()
            result["as_written"] = self.accuracy["written"].as_dict()
        result["virtual_chips"] = {name: list(map(asdict, chip)) for name, chip in self.virtual_chips.items()}
        result |= self.build.summary
        if self.cost:
            result |= self.cost.as_dict()
        return result


def validate(
    build: Build,
    steps: int | None = None,
    *,
    inputs: Mapping[str, ArrayLike] | None = None,
    trials: int | None = None,
    threads: int | None = None,
    tolerance: float = DEFAULT_TOLERANCE,
    labels: ArrayLike | None = None,
    readout: str | None = None,
    firmware: bool = False,
) -> Validation:
    """Runs the emitted files, the lowered network and the model as written, and compares them.

    `labels` has each trial's class: the number of the output neuron that should win. By default it is the input's.
    `readout` says what wins, as in `accuracy`, for the labels and for the verdict.
    With `firmware`, the vendor's own binaries run the files too, and are compared with the emulator.
    """
    require_kind(build, "validate", Build)
    if build.chip_seed is not None:
        raise InputError("validate tries its own virtual chips", help="validate the build itself, with -O chip_seed")
    if firmware:
        require_firmware(build)
    if not tolerance >= 0:
        raise InputError(f"the tolerance is a fraction from 0, such as 0.1 for 10%, not {tolerance}")
    stimulus = plan_stimulus(build.interface, steps, inputs, trials)
    labels = stimulus.labels if labels is None else labels
    classes = None if labels is None else Labels(build.network, labels, stimulus.trials, readout, stimulus.lengths)

    network, unreadable = recording_all_learned(build.network, build.lowered)
    interface = _watching_everything(network, build.interface)
    probes = with_all_spikes(lower_probes(interface.probes, interface.views), interface.neurons)
    lowered_stimulus = stimulus.lowered(interface)
    check = ExactCheck(build, interface, probes, lowered_stimulus, threads)
    check.run()
    reference = restore(check.reference, interface)
    emulated = None if check.emulated is None else restore(check.emulated, interface)

    initial = initial_values(build.lowered.network, interface)
    analog = [Run(restore(recording, interface), initial) for recording in check.virtual_chips.values()]
    shares = perturbation_for(network, build.lowered.changes)
    with keeping_tiles():  # the model and its twins have the same synapses
        model = _ModelRuns(network, interface.probes, stimulus, threads)
        populations, *on_analog = compare_fidelity(
            read_by(network, readout), model.as_written, Run(reference, initial), analog, model.twin, tolerance, shares
        )
    written = model.as_written.recording
    layers = layer_errors((network, build.lowered.network), (written, reference), interface, lowered_stimulus, threads)
    accuracy = {}
    if classes:
        accuracy = {"written": classes.accuracy(written), "lowered": classes.accuracy(reference)}
    report = Validation(
        build,
        written,
        reference,
        emulated,
        difference=check.difference,
        mismatch=check.mismatch,
        populations=populations,
        virtual_chips=dict(zip(check.virtual_chips, on_analog, strict=True)),
        layers=layers,
        accuracy=accuracy,
        unread=(*check.unread, *unreadable),
        tolerance=tolerance,
        overflow=f"{check.overflow}; {overflow_remedy(build, stimulus)}" if check.overflow else None,
        firmware=check_firmware(build, watch_of(build.interface), lowered_stimulus, threads) if firmware else None,
    )

    runs = {"written": written, "reference": reference}
    if emulated is not None and not report.exact:
        runs["emulated"] = emulated
    only_for_reports = {
        "excerpts": excerpts(runs, populations, check.difference),
        "loads": report.cost and vars(report.cost.loads),
    }
    build.keep_validation(report.as_dict() | only_for_reports)
    return report


def run_as_written(
    network: Network, steps: int | None, inputs: Mapping[str, ArrayLike] | None, trials: int | None, threads: int | None
) -> None:
    """Makes the run with which `validate` will compare the builds of this model, for `sharing_runs` to keep."""
    interface = Interface.of(network)
    stimulus = plan_stimulus(interface, steps, inputs, trials)
    network, _ = recording_all_learned(network, Lowered(network))
    _ModelRuns(network, _watching_everything(network, interface).probes, stimulus, threads)


def _watching_everything(network: Network, interface: Interface) -> Interface:
    """Whatever the model records, the checks need the spikes of all its neurons, and what `network` records."""
    sizes = {population.name: population.size for population in network.populations if not population.model.is_source}
    probes = tuple(with_all_spikes(interface.probes, sizes))
    wanted = Interface.of(network)
    return replace(interface, probes=probes, recorded=wanted.recorded, segments=wanted.segments)


class _ModelRuns:
    """Runs the model as written, and its twins on demand."""

    def __init__(self, network: Network, probes: Sequence[Probe], stimulus: Stimulus, threads: int | None) -> None:
        self._network = perturbable(network)
        self._probes = probes
        self._stimulus = stimulus
        self._threads = threads
        self._initial = initial_values(network, Interface.of(network))
        learned = [projection.recorded for projection in network.projections]  # some targets cannot give it all back
        self.as_written = shared(
            ("as written", stimulus.steps, stimulus.trials, *learned), lambda: self._run(self._network)
        )

    def _run(self, network: Network) -> Run:
        return Run(run_network(network, self._probes, self._stimulus, "native", self._threads), self._initial)

    def twin(self, pair: int, perturbation: Perturbation) -> Run | None:
        if not has_twins(self._network):
            return None
        try:
            with warnings.catch_warnings(action="ignore", category=AxoncWarning):  # the model's own run has warned
                return self._run(twin(self._network, pair, perturbation))
        except AxoncError:  # a twin that diverges excuses nothing
            return None
