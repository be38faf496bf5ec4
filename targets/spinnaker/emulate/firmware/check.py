"""Runs a build on the firmware machine, and compares the result with the emulator's.

A Poisson core draws with the chip's own generator. So the emulator is given the spikes that the cores drew, and those
are checked against the source's rates. What the cores rewire is checked and followed likewise.
"""

from collections.abc import Callable
from dataclasses import replace
from functools import partial

import numpy as np

from axonc.compiler.ir.network import SPIKES, Network, Neurons, Population, Probe
from axonc.compiler.ir.rule import SOURCE, WEIGHT
from axonc.compiler.ir.sources import external_input
from axonc.compiler.ir.types import Array
from axonc.compiler.transforms.overflow import OVERFLOWS, with_counters
from axonc.runtime.checks.exact import Difference, first_difference
from axonc.runtime.engines.native.slices import available_threads
from axonc.runtime.engines.start import plan_threads, start_engine
from axonc.runtime.recording.recording import Recording
from axonc.runtime.recording.trials import Watch, record
from axonc.runtime.spool import blocks
from axonc.runtime.stimulus import Stimulus
from axonc.targets.common.firmware import FirmwareRun
from axonc.targets.spinnaker.emulate.firmware.machine import FirmwareMachine, PacketOrder
from axonc.targets.spinnaker.emulate.firmware.rewiring import as_read, lives_of, with_lives
from axonc.targets.spinnaker.emulate.image import Image
from axonc.targets.spinnaker.emulate.loading.results import NeuronReader
from axonc.targets.spinnaker.emulate.loading.running import run_trials
from axonc.targets.spinnaker.format.binaries import POISSON
from axonc.targets.spinnaker.format.deferred_stdp import TAG
from axonc.targets.spinnaker.format.source_regions import rate_periods

# A count may be off by this many standard deviations, a few spikes, and the bias of the binary's own arithmetic. That
# is largest, at 2.5%, where it begins to draw from a normal distribution.
_SIGMAS = 6
_SPARE_SPIKES = 6
_BIAS = 0.03


def run_and_compare(
    image: Image,
    network: Network,
    watch: Watch,
    stimulus: Stimulus,
    threads: int | None,
    locate: Callable[[str, int], str],
) -> FirmwareRun:
    """`network` is what the emulator decoded from the image."""
    drawn = [source for source in image.sources if image.binaries[_first_core(image, source.name)] == POISSON]
    probes = {probe.name: probe for probe in watch.probes}
    for source in drawn:
        probe = Probe(Neurons(source.name, range(source.size)))
        probes[probe.name] = probe
    sampled = {history.projection: history for history in watch.histories}
    histories = [h._replace(state=state) for h in sampled.values() for state in _learned_states(network, h.projection)]
    watch = Watch(list(probes.values()), list(network.by_name), _comparable_states(image, network), histories)
    on_machine, _ = plan_threads(None, 1, available_threads() if threads is None else threads)
    open_machine = partial(FirmwareMachine, image.machine, threads=on_machine, order=_packet_order(image))
    firmware, logs = run_trials(image, open_machine, watch, stimulus, "running the firmware")

    rewired = [rule for rules in image.rules.values() for rule in rules if rule["rule"].rewires]
    lives = {rule["name"]: lives_of(image, rule, logs, stimulus.steps) for rule in rewired}
    projections = tuple(with_lives(network, p, lives[p.name]) if p.name in lives else p for p in network.projections)
    emulated, overflows = _replay(replace(network, projections=projections), drawn, firmware, watch, stimulus, threads)
    firmware = replace(firmware, figures={**firmware.figures, "overflows": overflows})
    for rule in rewired:
        emulated = as_read(emulated, rule, lives[rule["name"]], watch)
    exact_probes = [probe for probe in watch.probes if not _is_rounded(image, probe)]
    difference = first_difference(emulated, firmware, exact_probes)
    if difference:
        return FirmwareRun(firmware, _in_words(difference, network, locate, stimulus.trials))
    wrong_rates = (_wrong_rate(source, firmware, image.dt) for source in drawn)
    return FirmwareRun(firmware, next(filter(None, wrong_rates), None))


def _packet_order(image: Image) -> PacketOrder:
    """The order in which the lowered network takes the spikes of one step."""
    rewarding = {number for name in image.modulators for number in image.dopamine_synapses(name)[0].tolist()}
    early = [place for number in rewarding for core in image.cores_of(number) for place in image.programs(core)]
    return PacketOrder(
        paired={max(image.programs(core)) for core in np.flatnonzero(image.is_split).tolist()}, early=set(early)
    )


def _first_core(image: Image, population: str) -> int:
    return int(image.cores_of(image.number[population])[0])


def _is_rounded(image: Image, probe: Probe) -> bool:
    if probe.variable == SPIKES:
        return False
    return NeuronReader(image, _first_core(image, probe.neurons.population)).lost_bits(probe.variable) > 0


def _learned_states(network: Network, projection: str) -> list[str]:
    plasticity = network.plastic[projection].plasticity
    assert plasticity
    return [state for state in (WEIGHT, TAG, SOURCE.value) if state in plasticity.rule.states]


def _comparable_states(image: Image, network: Network) -> list[tuple[str, str]]:
    """The states that the cores store when they pause, and all that rules have learned."""
    states = [(name, state) for name in network.plastic for state in _learned_states(network, name)]
    for population in network.populations:
        if not population.model.is_source and population.name not in image.modulators:
            core = _first_core(image, population.name)
            reader = NeuronReader(image, core)
            stored = [state for state in image.values(core) if state in population.model.states]
            states += [(population.name, state) for state in stored if reader.is_stored(state)]
    return states


def _replay(
    network: Network,
    drawn: list[Population],
    firmware: Recording,
    watch: Watch,
    stimulus: Stimulus,
    threads: int | None,
) -> tuple[Recording, int]:
    """Runs the emulator's network, with inputs in place of the sources that the cores drew.

    Also returns the overflows of its neurons, since a core counts only the sums that saturate.
    """
    inputs = dict(stimulus.inputs)
    populations = dict(network.by_name)
    for source in drawn:
        populations[source.name] = external_input(source.name, source.shape)
        # No core sends more than 255 of a source's spikes in a step.
        counts = np.zeros((stimulus.trials, stimulus.steps, source.size), np.uint8)
        for rows in blocks(firmware[f"{source.name}.{SPIKES}"]):
            np.add.at(counts, tuple(rows.T), 1)
        inputs[source.name] = counts
    fed, counting = with_counters(replace(network, populations=tuple(populations.values())), foreseen=None)
    counters = [(name, OVERFLOWS) for name in counting if name in populations]
    watch = watch._replace(finals=[*watch.finals, *counters])
    threads, _ = plan_threads(fed, 1, threads)
    with start_engine("native", fed, watch.probes, threads) as session:
        recording = record(session, watch, replace(stimulus, inputs=inputs), network.dt, label="emulating")
    finals = dict(recording.finals)
    overflows = sum(int(finals.pop(counter).sum()) for counter in counters)
    return replace(recording, finals=finals), overflows


def _in_words(difference: Difference, network: Network, locate: Callable[[str, int], str], trials: int) -> str:
    name = difference.population
    if name in network.plastic:
        place = f"synapse {difference.neuron} of '{name}'"
    else:
        place = f"neuron {difference.neuron} of population '{name}' ({locate(name, difference.neuron)})"
    trial = f" of trial {difference.trial}" if trials > 1 else ""
    return (
        f"the runs first differ in step {difference.step}{trial}, at {place}:"
        f" {difference.variable} = {difference.found} on the firmware, {difference.expected} on the emulator"
    )


def _wrong_rate(source: Population, firmware: Recording, dt: float) -> str | None:
    """Checks the spikes of each neuron, and those of the whole population in each period of its rates."""
    rate, start, stop = rate_periods(source)
    expected = firmware.trials * rate * dt * np.maximum(np.minimum(stop, firmware.steps) - start, 0)
    found = np.zeros_like(expected)
    first_steps = start.min(axis=0)
    for rows in blocks(firmware[f"{source.name}.{SPIKES}"]):
        _, step, neuron = rows.T
        period = np.maximum(first_steps.searchsorted(step, "right") - 1, 0)
        is_due = (step >= start[neuron, period]) & (step < stop[neuron, period]) & (rate[neuron, period] > 0)
        if not is_due.all():
            _, step, neuron = rows[np.argmin(is_due)]
            return f"neuron {neuron} of '{source.name}' spiked in step {step}, when its rate is 0"
        np.add.at(found, (neuron, period), 1)

    for axis, what in ((1, "neuron {} of '{}'"), (0, "period {} of the rates of '{}'")):
        counts = found.sum(axis)
        means = expected.sum(axis)
        wrong = np.flatnonzero(_is_unlikely(counts, means))
        if len(wrong):
            at = wrong[0]
            return f"{what.format(at, source.name)} has {counts[at]:,.0f} spikes, where {means[at]:,.1f} are expected"
    return None


def _is_unlikely(count: Array, mean: Array) -> Array:
    return np.asarray(abs(count - mean) > _SIGMAS * np.sqrt(mean) + _SPARE_SPIKES + _BIAS * mean)
