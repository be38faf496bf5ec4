"""Gives plastic synapses a port of their own, where strong static ones would leave them too coarse a scale.

All weights of one sign onto a port share a 16-bit scale. Beside a teacher of 10 nA, a change of 0.05 pA is a third of a
unit, and nothing is learned. The new port feeds the same states, so the model means what it did.
"""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from axonc.compiler.analysis.fan_in import most_synapses
from axonc.compiler.ir.bounds import bounds
from axonc.compiler.ir.connectors import AllToAll, OneToOne, Random
from axonc.compiler.ir.network import Network, Population, Projection
from axonc.compiler.lowered import Activity, Calibration, Change
from axonc.targets.spinnaker.format.layouts import LARGEST_WEIGHT
from axonc.targets.spinnaker.lower.calibration import SIGNS, is_cheap_to_run
from axonc.targets.spinnaker.lower.standard_rules import side_of
from axonc.targets.spinnaker.lower.timing_rule import TimingRule
from axonc.targets.spinnaker.lower.weights import PLASTIC_HEADROOM

_TOO_COARSE = 1 / 8  # a unit of weight, over the change for one pair
_WORTHWHILE = 4  # how much finer the new port's unit must be
_SUFFIX = "_plastic"


class Separated(NamedTuple):
    network: Network
    calibrate: Calibration  # which knows the new ports too
    changes: list[Change]


def with_plastic_ports(
    network: Network, calibrate: Calibration, rules: Mapping[str, TimingRule], cell_limit: int
) -> Separated:
    by_port = defaultdict(list)
    for rule in rules.values():
        by_port[rule.projection.post.population, rule.projection.port].append(rule)
    peaks: dict[tuple[str, str], float] = {}  # of the plastic input, for each port that is split
    for (name, port), own in by_port.items():
        has_static_input = any(p.port == port and not p.plasticity for p in network.incoming[name])
        if has_static_input and network[name].model.ports[port].type.is_float and is_cheap_to_run(network):
            peak = sum(_peak_input(rule, calibrate()) for rule in own)
            if _is_crowded_out(network, own, peak, calibrate()[name], cell_limit):
                peaks[name, port] = peak
    if not peaks:
        return Separated(network, calibrate, [])

    populations = dict(network.by_name)
    activity = dict(calibrate())
    for (name, port), peak in peaks.items():
        populations[name] = _with_twin_port(populations[name], port)
        activity[name] = _with_twin_activity(activity[name], populations[name], port, peak)
    moved = {p.name: replace(p, port=p.port + _SUFFIX) for p in network.plastic.values() if _port_of(p) in peaks}
    projections = tuple(moved.get(projection.name, projection) for projection in network.projections)
    message = "gets a receptor of its own, since the scale of the static input would be too coarse for it to learn"
    changes = [Change(name, message, 0.0, projection.span) for name, projection in moved.items()]
    separated = replace(network, populations=tuple(populations.values()), projections=projections)
    return Separated(separated, Calibration(lambda: activity), changes)


def _port_of(projection: Projection) -> tuple[str, str]:
    return projection.post.population, projection.port


def _largest_weight(rule: TimingRule) -> float:
    return max(map(abs, rule.extremes))


def _peak_input(rule: TimingRule, activity: Mapping[str, Activity]) -> float:
    """The most that the projection can bring a neuron in one step, if its source bursts as it did."""
    projection = rule.projection
    source = activity[projection.pre.population]
    spikes = float(most_synapses(projection).max()) * max(source.peak_count, 1)
    if projection.delay.is_const and isinstance(projection.connector, AllToAll | OneToOne | Random):
        spikes = min(spikes, max(source.peak_spikes, 1))  # a pair of neurons has one synapse at most
    return spikes * _largest_weight(rule)


def _is_crowded_out(
    network: Network, rules: Sequence[TimingRule], peak: float, seen: Activity, cell_limit: int
) -> bool:
    name, port = _port_of(rules[0].projection)
    channels = network[name].model.ports[port].channels(port)
    static = [bounds(p.weight) for p in network.incoming[name] if p.port == port and not p.plasticity]
    own_unit = max(max(map(_largest_weight, rules)) / LARGEST_WEIGHT, PLASTIC_HEADROOM * peak / cell_limit)
    for rule in rules:
        side = side_of(rule) or 0
        measured = max(SIGNS[side] * end for end in seen.ranges[channels[-side].value])
        greatest = max((SIGNS[side] * end for ends in static for end in ends if np.isfinite(end)), default=0.0)
        shared_unit = max(greatest / LARGEST_WEIGHT, PLASTIC_HEADROOM * measured / cell_limit)
        if shared_unit > max(_TOO_COARSE * rule.smallest_step, _WORTHWHILE * own_unit):
            return True
    return False


def _with_twin_port(population: Population, port: str) -> Population:
    model = population.model
    declared = model.ports[port]
    twins = zip(declared.channels(port), declared.channels(port + _SUFFIX), strict=True)
    model = model.substituted({channel.value: channel + twin for channel, twin in twins})
    return replace(population, model=replace(model, ports={**model.ports, port + _SUFFIX: declared}))


def _with_twin_activity(seen: Activity, population: Population, port: str, peak: float) -> Activity:
    """The old port keeps its ranges, which now have room to spare."""
    declared = population.model.ports[port]
    twins = [channel.value for channel in declared.channels(port + _SUFFIX)]
    ranges = [(0.0, peak), (-peak, 0.0)] if declared.split else [(-peak, peak)]
    peaks = dict.fromkeys(twins, np.full(population.size, peak))
    return replace(seen, ranges={**seen.ranges, **dict(zip(twins, ranges, strict=True))}, peaks={**seen.peaks, **peaks})
