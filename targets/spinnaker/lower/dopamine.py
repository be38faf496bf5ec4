"""Brings the reward of modulated rules to their targets, as rows of dopamine.

A neuron has one trace of dopamine. In the lowered network a modulator population sends it, with one neuron for each
target. A model may have such a population of its own, to give the reward a sign or a size; its synapses are then the
rows. Otherwise each reward neuron gets a row.
"""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import NamedTuple, NoReturn

import numpy as np

from axonc.compiler.diagnostics import DoesNotFit
from axonc.compiler.ir.connectors import Pairs
from axonc.compiler.ir.drawing import extremes
from axonc.compiler.ir.expr import const, rint, substitute
from axonc.compiler.ir.model import DEFAULT_PORT, Model
from axonc.compiler.ir.network import Network, Neurons, Population, Probe, Projection
from axonc.compiler.ir.types import F64, I32
from axonc.compiler.lowered import Change
from axonc.targets.spinnaker.format.modulated_stdp import modulator, modulator_weight
from axonc.targets.spinnaker.lower.modulation import concentration_for
from axonc.targets.spinnaker.lower.timing_rule import TimingRule

_SAME_STEP = const(0, I32)


class Dopamine(NamedTuple):
    """That of one population."""

    modulator: Population
    projections: list[Projection]  # onto the modulator
    scale: float  # the units of a trace in a reward of 1
    changes: list[Change]
    probes: Sequence[Probe] = ()  # of the modulator's spikes


def take_dopamine(network: Network, rules: Mapping[str, TimingRule]) -> tuple[Network, dict[str, Dopamine]]:
    """The network without its modulators, and the dopamine of each population that gets any."""
    onto = defaultdict(list)
    for rule in rules.values():
        if rule.modulation:
            onto[rule.projection.post.population].append(rule)
    found = {name: _dopamine_of(network, own) for name, own in onto.items()}
    modulators = [dopamine.modulator.name for dopamine in found.values()]
    if len(set(modulators)) < len(modulators):
        rule = next(iter(onto.values()))[0]
        _refuse(rule, "neurons that send values reward two populations", "give each population its own")
    populations = tuple(population for population in network.populations if population.name not in modulators)
    projections = tuple(p for p in network.projections if p.post.population not in modulators)
    probes = tuple(probe for probe in network.probes if probe.neurons.population not in modulators)
    return replace(network, populations=populations, projections=projections, probes=probes), found


def why_order_would_matter(rules: Sequence[TimingRule], dopamine: Mapping[str, Dopamine]) -> str | None:
    """A lowered rule takes a step's dopamine before its spikes, which cannot be if one packet is both."""
    sources = {projection.pre.population for own in dopamine.values() for projection in own.projections}
    for rule in rules:
        if rule.modulation and rule.projection.pre.population in sources:
            return f"'{rule.projection.pre.population}' both gives a reward and has synapses that take one"
    return None


def _refuse(rule: TimingRule, fault: str, help: str) -> NoReturn:
    projection = rule.projection
    message = f"the reward of '{projection.name}' does not fit on spinnaker"
    raise DoesNotFit(message, projection.span, notes=[fault], help=help)


def _reward_of(rule: TimingRule) -> Neurons:
    plasticity = rule.projection.plasticity
    assert plasticity and plasticity.reward
    return plasticity.reward


def _dopamine_of(network: Network, rules: Sequence[TimingRule]) -> Dopamine:
    target = network[rules[0].projection.post.population]
    strongest = max(map(concentration_for, rules))
    rewarding = _reward_neurons(target, rules)
    written = [network[name] for name in rewarding if network[name].model.payload is not None]
    if written:
        return _from_modulator(network, written[0], rewarding, rules[0], strongest)

    own = modulator(f"{target.name}$dopamine", target.shape)
    weight = modulator_weight(const(strongest))
    projections = []
    for name, neurons in rewarding.items():
        source = network[name]
        targets = np.flatnonzero(neurons >= 0).astype(np.int32)
        pairs = Pairs(source.size, own.size, neurons[targets], targets)
        projections.append(Projection(f"{own.name}.{name}", source.neurons, own.neurons, pairs, weight, _SAME_STEP))
    return Dopamine(own, projections, strongest, [])


def _reward_neurons(target: Population, rules: Sequence[TimingRule]) -> dict[str, np.ndarray]:
    """By population: the neuron of it that rewards each target, or -1."""
    rewarding: dict[str, np.ndarray] = defaultdict(lambda: np.full(target.size, -1, np.int32))
    is_taken = np.zeros(target.size, bool)
    for rule in rules:
        reward = _reward_of(rule)
        targets, first = np.unique(rule.projection.post.array, return_index=True)
        neurons = np.broadcast_to(reward.array, len(rule.projection.post))[first]
        if (is_taken[targets] & (rewarding[reward.population][targets] != neurons)).any():
            fault = "another rule gives the same neurons another reward, and a neuron has one trace of dopamine"
            _refuse(rule, fault, "give both the same reward, or try --target upmem")
        rewarding[reward.population][targets] = neurons
        is_taken[targets] = True
    return rewarding


def _sends_its_input(model: Model) -> bool:
    """Whether, in each step in which weights arrive, it sends their sum."""
    if len(model.channels) != 1 or model.dynamics or model.hold or model.spike is None or model.payload is None:
        return False
    [arriving] = model.channels
    return substitute(model.payload, model.step) is arriving and substitute(model.spike, model.step) is arriving.ne(0)


def _from_modulator(
    network: Network, written: Population, rewarding: Mapping[str, np.ndarray], rule: TimingRule, strongest: int
) -> Dopamine:
    name = written.name
    neurons = rewarding[name]
    remedy = "use a modulator() with a neuron for each of the target population, or try --target upmem"
    is_aligned = written.size == len(neurons) and ((neurons < 0) | (neurons == np.arange(len(neurons)))).all()
    if not _sends_its_input(written.model) or not is_aligned or len(rewarding) > 1:
        _refuse(rule, f"'{name}' sends values, and a packet of dopamine has only the weight of its synapse", remedy)
    is_read = any(p.pre.population == name for p in network.projections) or network.probed_states[name]
    if is_read or any(current.neurons.population == name for current in network.currents):
        _refuse(rule, f"'{name}' takes no core, so it can only reward", "leave out its other uses")
    incoming = network.incoming[name]
    for projection in incoming:
        if projection.plasticity or projection.recorded or extremes(projection, projection.delay)[1] > 1:
            fault = f"'{projection.name}' learns, is recorded or waits, and a row of dopamine does none of these"
            _refuse(rule, fault, "make it static, with a delay of one step")

    greatest = max((abs(end) for p in incoming for end in extremes(p, p.weight)), default=0.0)
    scale = strongest / (greatest or 1.0)
    projections = [
        replace(p, weight=modulator_weight(rint(p.weight.to(F64) * scale)), delay=_SAME_STEP, port=DEFAULT_PORT)
        for p in incoming
    ]
    message = f"takes no core: its synapses become rows of dopamine, with weights in steps of {1 / scale:.2g}"
    changes = [Change(name, message, 0.5 / strongest, written.span)]
    changes += [Change(p.name, "its dopamine comes a step early", 0.0, p.span) for p in incoming]
    probes = [probe for probe in network.probes if probe.neurons.population == name]
    return Dopamine(modulator(name, written.shape), projections, scale, changes, probes)
