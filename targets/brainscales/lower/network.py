"""Lowers a network to circuits: continuous membranes in counts and microseconds, and weights in steps."""

from collections import defaultdict
from collections.abc import Mapping
from dataclasses import replace

import numpy as np

from axonc.compiler.diagnostics import DoesNotFit
from axonc.compiler.ir.model import DEFAULT_PORT
from axonc.compiler.ir.network import SPIKES, Network, Population, Projection
from axonc.compiler.ir.types import Array
from axonc.compiler.lowered import Calibration, Change, Limits, Lowered, View, lower_probes
from axonc.targets.brainscales import hardware as hw
from axonc.targets.brainscales.format.circuit import CHIP_SETTINGS, circuits
from axonc.targets.brainscales.format.generators import at_rate, nearest_timing
from axonc.targets.brainscales.format.morphology import POINT
from axonc.targets.brainscales.format.numbering import Numbering
from axonc.targets.brainscales.hardware import Profile
from axonc.targets.brainscales.lower.compartments import Neuron, read_neuron
from axonc.targets.brainscales.lower.learning.bounds import find_bounds
from axonc.targets.brainscales.lower.learning.periodic_rule import read_rule, refuse
from axonc.targets.brainscales.lower.learning.rules import extreme_weights, lower_rule
from axonc.targets.brainscales.lower.learning.schedule import common_tau, schedule
from axonc.targets.brainscales.lower.ties import with_margin
from axonc.targets.brainscales.lower.timing import Clock, Pace, choose_clock
from axonc.targets.brainscales.lower.traffic import fastest_for_traffic
from axonc.targets.brainscales.lower.tuning import Feed, Load, Tuning, tune
from axonc.targets.brainscales.lower.weights import ProjectionPulses, choose_gains, pulses_of, round_weights
from axonc.targets.brainscales.options import Options

_NEGLIGIBLE = 1e-12  # a relative change of a rate that is not worth reporting
_SPARE_ROWS = hw.ROWS_PER_BUS // 2  # of a bus, that large weights may fill

# By projection: the targets and the weights that the chip must have room for.
_Weights = Mapping[Projection, tuple[Array, Array]]


def lower(network: Network, profile: Profile, options: Options, calibrate: Calibration, pace: Pace) -> Lowered:
    # What can be refused without drawing a synapse comes first.
    for projection in network.projections:
        if projection.delay.is_const and projection.connector.expected_count:
            _check_delays(projection, np.array([projection.delay.value]), network.dt)
    _check_size(network, options)

    drawn = {projection: projection.synapses() for projection in network.projections}
    rules = {projection: read_rule(projection, network.dt) for projection in network.plastic.values()}
    bounds = {projection: find_bounds(rule, drawn[projection].weight) for projection, rule in rules.items()}
    weights = {}
    peaks: dict[str, dict[Feed, float]] = defaultdict(dict)
    for projection, synapses in drawn.items():
        _check_delays(projection, synapses.delay, network.dt)
        if projection in bounds:
            weights[projection] = extreme_weights(synapses, bounds[projection])
        else:
            weights[projection] = (synapses.post, synapses.weight)
        _note_peaks(peaks[projection.post.population], projection, weights[projection][1])

    # The neurons. A term that is switched off is infinite, and `where` discards what comes of it.
    neurons = [population for population in network.populations if not population.model.is_source]
    with np.errstate(all="ignore"):
        shapes = _read_neurons(network, neurons, weights, peaks, profile)
        compartments = [cell for neuron in shapes.values() for cell in neuron.cells]
        sensor_tau = common_tau(list(rules.values()))
        fastest = np.inf if options.speedup else fastest_for_traffic(network, profile, calibrate)
        clock = choose_clock(compartments, sensor_tau, network.dt, profile, options.speedup, pace, fastest)
        loads = {name: Load(peaks[name], _spare_synapses(network, name, neurons, weights)) for name in shapes}
        tunings = {name: tune(neuron, loads[name], clock, profile, calibrate) for name, neuron in shapes.items()}
    _check_probes(network, tunings)

    # The synapses.
    pulses = _pulses(neurons, weights, tunings)
    gains = choose_gains(list(pulses.values()), profile, options.synapses_per_weight)
    steps = gains.steps(profile)
    static = [round_weights(own, steps) for projection, own in pulses.items() if projection not in rules]
    somas = {name: neuron.soma for name, neuron in shapes.items()}
    timing = schedule(list(rules.values()), somas, clock, profile, options, pace)
    plastic = []
    for projection, own in pulses.items():
        if projection in rules:
            plastic.append(lower_rule(rules[projection], bounds[projection], own, steps, timing, network.seed))

    chip_values = (clock.speedup, *gains, *clock.refractory_scales)
    chip = {name: np.array(value) for name, value in zip(CHIP_SETTINGS, chip_values, strict=True)}
    populations = {population.name: population for population in network.populations}
    changes = _speedup_changes(clock, profile, fastest)
    views = {}
    for population in neurons:
        name = population.name
        tuning = tunings[name]
        populations[name] = circuits(name, population.shape, tuning.values | chip, profile, population.span)
        changes += tuning.changes
        views[name] = View(tuning.readouts, limits=Limits(foreseen=tuple(tuning.saturating)))
    for rounded in static:
        changes.append(rounded.change)
        views[rounded.projection.name] = View(synapses={"weight": rounded.weight})
    for rule in plastic:
        changes += rule.changes
        views[rule.projection.name] = rule.view
    changes += timing.changes
    if options.generators and neurons:
        generated, rate_changes = _round_poisson_rates(network, clock, profile)
        populations |= generated
        changes += rate_changes

    projections = [_onto_compartment(rounded.projection, shapes) for rounded in static]
    projections += [rule.projection for rule in plastic]
    network = replace(
        network,
        populations=tuple(populations.values()),
        projections=tuple(projections),
        probes=lower_probes(network.probes, views),
    )
    return Lowered(network, tuple(changes), views)


def _read_neurons(
    network: Network,
    neurons: list[Population],
    weights: _Weights,
    peaks: Mapping[str, Mapping[Feed, float]],
    profile: Profile,
) -> dict[str, Neuron]:
    shapes = {}
    for population in neurons:
        name = population.name
        neuron = read_neuron(population, network.dt, peaks[name], network.probed_states[name], profile.max_joined)
        incoming = network.incoming[name]
        plastic = [projection for projection in incoming if projection.plasticity]
        for projection in plastic:
            if neuron.compartment_of(projection.port) != neuron.morphology.soma:
                reason = "it ends on a dendrite, whose sensors and counter do not get the soma's spikes"
                refuse(projection, reason, "let it end on the soma")
        if neuron.morphology == POINT and not plastic:
            feeds = [(projection.port, *weights[projection]) for projection in incoming]
            neuron = Neuron(POINT, (with_margin(neuron.soma, feeds, network.dt),))
        shapes[name] = neuron
    return shapes


def _onto_compartment(projection: Projection, shapes: Mapping[str, Neuron]) -> Projection:
    neuron = shapes[projection.post.population]
    return replace(projection, port=neuron.morphology.name(DEFAULT_PORT, neuron.compartment_of(projection.port)))


def _spare_synapses(network: Network, name: str, neurons: list[Population], weights: _Weights) -> int:
    """How many synapses each weight onto a population can take, even if all its sources share one bus."""
    incoming = network.incoming[name]
    if not incoming or network.plastic:  # learning needs the spare circuits for finer steps and fewer rows
        return 1
    targets = np.concatenate([weights[projection][0] for projection in incoming])
    fan_in = np.bincount(targets, minlength=1).max()
    circuits_each = hw.CIRCUITS // sum(population.size for population in neurons)
    room = circuits_each * _SPARE_ROWS // max(fan_in, 1)
    return int(np.clip(room, 1, _SPARE_ROWS))


def _pulses(
    neurons: list[Population], weights: _Weights, tunings: Mapping[str, Tuning]
) -> dict[Projection, ProjectionPulses]:
    numbering = Numbering({population.name: population.size for population in neurons})
    pulses = {}
    for projection, (post, own) in weights.items():
        target = projection.post.population
        pulses[projection] = pulses_of(projection, post, own, tunings[target].pulses, numbering.number(target))
    return pulses


def _speedup_changes(clock: Clock, profile: Profile, fastest_for_buses: float) -> list[Change]:
    if clock.speedup == profile.speedup:
        return []
    message = f"the chip runs {clock.speedup:.4g} times faster than the model, not {profile.speedup:g} times"
    if clock.speedup >= fastest_for_buses:
        message += ", to leave its buses more time for the spikes"
    return [Change("time", message)]


def _round_poisson_rates(
    network: Network, clock: Clock, profile: Profile
) -> tuple[dict[str, Population], list[Change]]:
    """The Poisson sources that a generator can make, at the nearest rate that it has."""
    populations = {}
    changes = []
    for population in network.populations:
        timing = nearest_timing(population, clock.speedup, profile)
        if timing is None:
            continue
        hertz = timing.hertz(hw.generator_labels(population.size), clock.speedup)
        populations[population.name] = at_rate(population, hertz, network.dt)
        asked = float(population.values["rate"])
        error = abs(hertz / asked - 1)
        if error > _NEGLIGIBLE:
            message = f"the rate of {asked:.6g} Hz becomes {hertz:.6g} Hz, which the chip's generators can make"
            changes.append(Change(population.name, message, error, population.span))
    return populations, changes


def _note_peaks(peaks: dict[Feed, float], projection: Projection, weights: Array) -> None:
    for sign, peak in ((1, float(weights.max(initial=0))), (-1, -float(weights.min(initial=0)))):
        if peak > 0:
            peaks[projection.port, sign] = max(peak, peaks.get((projection.port, sign), 0))


def _check_delays(projection: Projection, delays: Array, dt: float) -> None:
    if (delays == 1).all():
        return
    found = f"it has delays of up to {delays.max()} steps ({delays.max() * dt * 1e3:g} ms)"
    raise DoesNotFit(
        f"the delay of projection '{projection.name}' cannot be expressed on brainscales",
        projection.span,
        notes=[f"{found}; the chip has no programmable delay, and its own latency counts as 1 step"],
        help="use a delay of 1 step, or try --target spinnaker",
    )


def _check_size(network: Network, options: Options) -> None:
    """Refuses what is far too large before a synapse is drawn."""
    neurons = [population for population in network.populations if not population.model.is_source]
    for what, sizes, per_chip in (
        ("neurons", [(p.size, p.span) for p in neurons], hw.CIRCUITS),
        ("synapses", [(p.connector.expected_count, p.span) for p in network.projections], hw.CIRCUITS * hw.ROWS),
    ):
        if (total := sum(size for size, _ in sizes)) > per_chip * options.max_runs:
            raise DoesNotFit(
                "the network does not fit on brainscales",
                max(sizes, key=lambda entry: entry[0])[1],
                notes=[f"it has {total:,.0f} {what}; a chip holds {per_chip:,}, and max_runs is {options.max_runs}"],
                help="if it has no large loop, raise -O max_runs; otherwise try --target spinnaker",
            )


def _check_probes(network: Network, tunings: Mapping[str, Tuning]) -> None:
    for probe in network.probes:
        if probe.variable != SPIKES and probe.variable not in tunings[probe.neurons.population].readouts:
            raise DoesNotFit(
                f"'{probe.name}' cannot be recorded on brainscales",
                probe.span,
                notes=["no quantity in the circuit stands for that state alone"],
                help="record the voltage or the spikes",
            )
