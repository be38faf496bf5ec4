"""From a model as written to a network in a chip's arithmetic: the steps that come before mapping."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from os import PathLike
from pathlib import Path
from typing import Any

from numpy.typing import ArrayLike

from axonc.api.shared_runs import shared
from axonc.api.subjects import require_argument
from axonc.compiler import progress
from axonc.compiler.capacity import require_room
from axonc.compiler.diagnostics import DoesNotFit
from axonc.compiler.files import note_input
from axonc.compiler.ir.network import Current, Network
from axonc.compiler.ir.verify import verify
from axonc.compiler.lowered import Activity, Calibration, Interface, Lowered, View, lower_probes
from axonc.compiler.transforms.bias_currents import onto_bias
from axonc.compiler.transforms.chip_currents import with_chip_currents
from axonc.compiler.transforms.coupling import with_replicas
from axonc.compiler.transforms.lead_in import LAG
from axonc.compiler.transforms.retime import retime
from axonc.compiler.transforms.valued_inputs import with_counts
from axonc.runtime.calibration import covering, observe, with_random_input
from axonc.runtime.needs import neuron_needs
from axonc.runtime.recording.synapses import is_reported
from axonc.runtime.stimulus import Stimulus, plan_stimulus
from axonc.targets import make_target
from axonc.targets.common.engine_only import require_lowerable
from axonc.targets.common.target import Target

# Without sample input, calibration goes on past the end of a short model, up to this many steps.
_FEWEST_CALIBRATION_STEPS = 1000
_SPARE_UPDATES = 200_000_000  # of neurons: the most that is spent on calibrating past the end of that run

ShowIR = Callable[[str, Network], None]  # takes the name and the result of a pass


def choose_chip(
    network: Network, target: str, options: Mapping[str, object] | None, machine: str | Path | None
) -> Target[Any]:
    """The target of this name, or what takes its place for a model with layers."""
    require_argument(target, "target", str, 'name one chip, as in target="loihi"')
    require_argument(options, "options", Mapping | None, 'write options={"neurons_per_core": 100}')
    require_argument(machine, "machine", str | PathLike | None, "write it to a JSON file, and give that file's path")
    if machine:
        note_input(Path(machine))
    chip = make_target(target, options, Path(machine) if machine else None)
    if not network.columns:
        return chip
    column_chip = chip.for_columns()
    if column_chip:
        return column_chip
    dendrite = next(iter(network.columns.dendrites.values()), None)
    first_layer = network[network.columns.order[0]]
    raise DoesNotFit(
        f"{target} has no dendritic segments, and cannot run layers",
        dendrite.span if dendrite else first_layer.span,
        notes=["its cores sum weighted spikes; layers need overlaps of segments, bursting and top-k selection"],
        help="try --target upmem, or run the model on an engine",
    )


@dataclass(frozen=True)
class Prepared:
    """A model as every target takes it: all inputs are counts of spikes, and every delay is at least one step."""

    counted: Lowered  # the model, with real-valued inputs encoded and injected currents sent by sources
    retimed: Lowered  # that network, without same-step edges
    calibration: Calibration


def prepare(
    network: Network,
    chip: Target[Any],
    inputs: Mapping[str, ArrayLike] | None,
    kept: frozenset[str] = frozenset(),
    trials: int | None = None,
) -> Prepared:
    """`inputs` is the sample to calibrate on. The currents into the populations in `kept` are left to the chip."""
    sample = calibration_stimulus(network, inputs, trials)
    plain = replace(network, probes=lower_probes(network.probes, {}))
    counted = with_counts(plain, sample.excerpts, chip.takes_large_counts)
    replicated = with_replicas(counted.network)
    sent = with_chip_currents(replicated.network, chip.sends_currents_as, kept)
    counted = Lowered(sent.network, (*counted.changes, *replicated.changes, *sent.changes), counted.views)
    retimed = retime(counted.network)

    def measure() -> Mapping[str, Activity]:
        stimulus = sample.lowered(Interface.of(network, counted.then(retimed)))
        return observe(retimed.network if sample.inputs else with_random_input(retimed.network), stimulus)

    # Only real-valued inputs and currents reach different chips in different ways.
    encoding = chip.takes_large_counts if sample.valued else None
    currents = (chip.sends_currents_as, kept) if network.currents else None
    return Prepared(counted, retimed, Calibration(lambda: shared(("calibration", encoding, currents), measure)))


def lower(
    network: Network,
    chip: Target[Any],
    inputs: Mapping[str, ArrayLike] | None,
    show_ir: ShowIR | None = None,
    earlier: Mapping[str, Activity] | None = None,
    trials: int | None = None,
) -> Lowered:
    """The scales also leave room for the activity of an `earlier` version of the model."""
    if network.plastic and not chip.learns:
        projection = next(iter(network.plastic.values()))
        raise DoesNotFit(
            f"'{projection.name}' has a learning rule, and this target takes only static synapses",
            projection.span,
            help="let the model learn on an engine, and compile what `axonc.freeze` makes of it",
        )
    require_lowerable(network, chip.couplings)
    if not network.columns:  # layers are compiled once for all their copies
        require_room(neuron_needs(network))

    # Only lowering shows which neurons have current sources. The others' currents are then sent, in another attempt.
    kept = frozenset(current.neurons.population for current in network.currents if chip.has_current_sources)
    while True:
        prepared = prepare(network, chip, inputs, kept, trials=trials)
        if earlier:
            prepared = _with_room_for(earlier, prepared)
        lowered = _lower_prepared(prepared, chip, show_ir)
        on_chip = {current: _on_chip(current, network, lowered, chip) for current in lowered.network.currents}
        failed = {current.neurons.population for current, result in on_chip.items() if result is None}
        if not failed:
            break
        kept -= failed
    currents = tuple(filter(None, on_chip.values()))
    finished = replace(lowered.network, currents=currents, neurons_per_core=network.neurons_per_core)
    lowered = replace(lowered, network=finished)
    verify(lowered.network)
    _require_recordable(network, lowered)
    return replace(lowered, activity=prepared.calibration)


def _with_room_for(earlier: Mapping[str, Activity], prepared: Prepared) -> Prepared:
    network = prepared.retimed.network
    return replace(prepared, calibration=Calibration(lambda: covering(network, prepared.calibration(), earlier)))


def _on_chip(current: Current, network: Network, lowered: Lowered, chip: Target[Any]) -> Current | None:
    name = current.neurons.population
    bias = chip.bias_of(lowered.network[name])
    return bias and onto_bias(current, network, bias, lowered.views.get(name, View()))


def _lower_prepared(prepared: Prepared, chip: Target[Any], show_ir: ShowIR | None) -> Lowered:
    timed = prepared.counted.then(prepared.retimed)
    if show_ir and timed.changes:
        show_ir("encoding inputs and retiming", timed.network)
    try:
        with progress.task("lowering", 1):
            on_chip = chip.lower(timed.network, prepared.calibration)
    except DoesNotFit as refusal:
        own = _own_refusal(prepared, chip, refusal)
        if own:
            raise own from None
        refusal.notes += _retiming_notes(timed, refusal)
        _blame_currents(timed.network, refusal)
        raise
    return prepared.counted.then(prepared.retimed.then(on_chip))


def _blame_currents(network: Network, refusal: DoesNotFit) -> None:
    """The input that a population gained for its currents may be the very thing that the chip refused."""
    for projection in network.projections:
        is_current = network[projection.pre.population].model.kind == "current"
        if is_current and network[projection.post.population].span == refusal.span:
            if any(projection.port in note for note in refusal.notes):
                refusal.help = "inject only pulses of one amplitude, or try --target spinnaker"
            refusal.notes += (f"the current '{projection.name}' reaches it as one more synaptic input",)


def calibration_stimulus(network: Network, inputs: Mapping[str, ArrayLike] | None, trials: int | None) -> Stimulus:
    """The run that scales are chosen from: the sample input, if there is any, and all of the model's duration."""
    if inputs:
        sample = plan_stimulus(Interface.of(network), inputs=inputs, trials=trials)
        return replace(sample, steps=max(sample.steps, network.steps or 0))
    own_steps = network.steps or _FEWEST_CALIBRATION_STEPS
    affordable = own_steps + _SPARE_UPDATES // network.neuron_count
    return Stimulus(max(own_steps, min(_FEWEST_CALIBRATION_STEPS, affordable)), trials or 1)


def _own_refusal(prepared: Prepared, chip: Target[Any], refusal: DoesNotFit) -> DoesNotFit | None:
    """Why the chip refuses a population that retiming rewrote, if it refuses the model as written too."""
    retimed = prepared.retimed.network
    populations = dict(retimed.by_name)
    for name, population in retimed.by_name.items():
        if LAG.value in population.values and population.span == refusal.span:
            populations[name] = prepared.counted.network[name]
    if populations == retimed.by_name:
        return None
    try:
        chip.lower(replace(retimed, populations=tuple(populations.values())), prepared.calibration)
    except DoesNotFit as own:
        return own if own.span == refusal.span else None
    return None


def _retiming_notes(timed: Lowered, refusal: DoesNotFit) -> tuple[str, ...]:
    """Retiming makes a late population read the time, which may be the very thing that the chip refused."""
    started_late = {
        population.name
        for population in timed.network.populations
        if LAG.value in population.values and population.model.payload is None and population.span == refusal.span
    }
    return tuple(str(change) for change in timed.changes if change.subject in started_late)


def _require_recordable(network: Network, lowered: Lowered) -> None:
    for projection in network.projections:
        for variable in projection.recorded:
            if not is_reported(projection, variable, lowered):
                raise DoesNotFit(
                    f"'{projection.name}.{variable}' cannot be recorded on this target",
                    projection.span,
                    help="leave it out of the record statement",
                )
