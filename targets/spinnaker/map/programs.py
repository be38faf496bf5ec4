"""What each population's cores run, and the layout of their neurons in memory.

All of it is read from the lowered network. A population whose model is one of sPyNNaker's recurrences runs that
binary, and any other gets a generated kernel.
"""

import math
from collections import defaultdict
from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import lru_cache

import numpy as np

from axonc.compiler.ir.drawing import extremes
from axonc.compiler.ir.expr import walk
from axonc.compiler.ir.network import SPIKES, Network, Population
from axonc.compiler.ir.routines import expand
from axonc.compiler.ir.sources import expected_spikes
from axonc.compiler.ir.types import Array
from axonc.compiler.transforms.kernel import Kernel, kernel_of
from axonc.targets.spinnaker.format.binaries import NEURON_BINARIES, rule_ending
from axonc.targets.spinnaker.format.catalogue import CHANNELS, STANDARD
from axonc.targets.spinnaker.format.deferred_stdp import RowRule, stage_steps_of
from axonc.targets.spinnaker.format.layouts import WORD
from axonc.targets.spinnaker.format.recurrences import standard_input_lag
from axonc.targets.spinnaker.format.row_plasticity import row_rule
from axonc.targets.spinnaker.format.rule_costs import learning_bytes, rewiring_cycles
from axonc.targets.spinnaker.hardware import Profile, index_bits
from axonc.targets.spinnaker.map import time_constants
from axonc.targets.spinnaker.map.routed import carries_dopamine

_POISSON_BYTES = 72  # a rate, its thresholds, the time of the next spike, and bits to record spikes
_KEY_AND_COLUMN_BYTES = 12  # a neuron's key, and its half-word column in each of four recording channels


@dataclass(frozen=True)
class StandardNeurons:
    """What sPyNNaker's own binary is given for a population."""

    name: str  # sPyNNaker's name for the model
    input_lag: int  # the steps that a row adds to each delay
    words: Mapping[str, Array]  # the parameters and initial states, in s16.15
    shifts: tuple[int, ...]  # of each receptor's ring cells


@dataclass(frozen=True, eq=False)
class CoreProgram:
    """What the cores of one population run. A spike source has neither `standard` nor `kernel`, and no values."""

    population: Population
    cycles: int  # for one neuron in one step
    neuron_bytes: int  # of one neuron's own values
    shared: Mapping[str, Array] = field(default_factory=dict)  # stored once on a core
    own: Mapping[str, Array] = field(default_factory=dict)  # stored for each neuron
    standard: StandardNeurons | None = None  # if it runs one of sPyNNaker's binaries
    kernel: Kernel | None = None  # if it runs generated code
    rules: Mapping[str, RowRule] = field(default_factory=dict)  # by projection, in the order that rows number them
    rule_ports: Mapping[str, str] = field(default_factory=dict)  # of those projections
    is_split: bool = False  # whether each slice has one core for its synapses, and the next for its neurons

    @property
    def input_lag(self) -> int:
        return self.standard.input_lag if self.standard else 0

    @property
    def learning_bytes(self) -> tuple[int, int]:
        """What its rules take on a core: once, and for each neuron."""
        return learning_bytes(self.rules.values())

    @property
    def receptors(self) -> list[tuple[str, int]]:
        """The port and the side of each, in the order in which rows number them. Side 1 has the negative weights."""
        if self.standard:
            return [CHANNELS[receptor] for receptor in STANDARD[self.standard.name].receptors]
        return [(port, side) for port in self.population.model.ports for side in (0, 1)]

    def receptor_of(self, projection: str) -> int:
        """The number of the receptor of a rule that keeps to one."""
        side = int(self.rules[projection].is_negative)
        return self.receptors.index((self.rule_ports[projection], side))

    @property
    def receptor_bits(self) -> int:
        return int(index_bits(len(self.receptors)))


def programs_of(network: Network, profile: Profile) -> list[CoreProgram]:
    """One for each population of a lowered network."""
    rules: dict[str, dict[str, RowRule]] = defaultdict(dict)
    for name, projection in network.plastic.items():
        assert projection.plasticity
        if not carries_dopamine(projection):
            rules[projection.post.population][name] = row_rule(projection.plasticity)
    return [_program(population, rules[population.name], network, profile) for population in network.populations]


def _program(population: Population, rules: Mapping[str, RowRule], network: Network, profile: Profile) -> CoreProgram:
    dt = network.dt
    prices = profile.cycles
    if population.model.is_source:
        if not population.model.is_poisson:
            return CoreProgram(population, 0, 0)
        return CoreProgram(population, int(prices.poisson(expected_spikes(population, dt)).max()), _POISSON_BYTES)

    ports = {name: network.plastic[name].port for name in rules}
    rewiring = math.ceil(rewiring_cycles(rules.values())[1])
    standard = _standard_neurons(population, dt)
    if standard:
        recorded = len(network.probed_states[population.name] - {SPIKES})
        cycles = STANDARD[standard.name].cycles + prices.recorded_state * recorded + rewiring
        neuron_bytes = STANDARD[standard.name].state_bytes + _KEY_AND_COLUMN_BYTES
        neuron_bytes += WORD.itemsize * recorded
        is_split = _needs_a_synapse_core(population, standard, rules, network)
        return CoreProgram(population, cycles, neuron_bytes, {}, standard.words, standard, None, rules, ports, is_split)

    kernel, values = kernel_of(population, dt)
    shared = {name: values[name] for name in kernel.constants if not values[name].ndim}
    own = {name: value for name, value in values.items() if name not in shared}
    cycles = prices.neuron + prices.operation * _count_operations(kernel) + rewiring
    neuron_bytes = sum(value.itemsize for value in own.values())
    return CoreProgram(population, cycles, neuron_bytes, shared, own, kernel=kernel, rules=rules, rule_ports=ports)


def _needs_a_synapse_core(
    population: Population, standard: StandardNeurons, rules: Mapping[str, RowRule], network: Network
) -> bool:
    """Whether no one binary has both the neuron and its rule, and two can do the job.

    A synapse core learns of its neurons' spikes from their packets, and miscounts those that also fetch rows there.
    So a population can feed itself only through a delay extension, which has other keys.
    """
    is_standard = any(rule.is_standard for rule in rules.values())
    if not is_standard or rule_ending(rules.values()) in NEURON_BINARIES[standard.name].rules:
        return False
    if not any(rule.learns for rule in rules.values()):
        return True
    feedback = [p for p in network.incoming[population.name] if p.pre.population == population.name]
    return all(0 < stage_steps_of(p) < extremes(p, p.delay)[0] for p in feedback)


def _standard_neurons(population: Population, dt: float) -> StandardNeurons | None:
    input_lag = standard_input_lag(population.model)
    if input_lag is None:
        return None
    name = population.model.name
    fields = STANDARD[name].fields
    values = dict(population.values)
    if not values.keys() >= set(fields):
        values |= time_constants.neuron_words(values, dt)
    words = {word: values[word].astype(np.int32) for word in fields}
    shifts = tuple(int(values[f"shift_{side}"]) for side in STANDARD[name].receptors)
    return StandardNeurons(name, input_lag, words, shifts)


@lru_cache(maxsize=256)
def _count_operations(kernel: Kernel) -> int:
    nodes = walk(expand(kernel.results))
    return sum(1 for node in nodes if node.args and node.op != "cast")
