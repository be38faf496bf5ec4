"""What the learning synapses of a run of neurons cost a core, and how they lie in its memory.

A learning axon keeps the traces of one sender for one connection, so it is never shared. Connections with equal
numbers share a rule and its synapse format, and those with equal traces on their axons share a configuration.
"""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from axonc.compiler.arrays import stable_order
from axonc.compiler.ir.types import Array
from axonc.targets.loihi.format.learning_engine import ChipRule
from axonc.targets.loihi.format.learning_tables import TRACE_GROUPS
from axonc.targets.loihi.format.tables import WORD, Sign
from axonc.targets.loihi.hardware import MANTISSA_BITS
from axonc.targets.loihi.map import list_layout
from axonc.targets.loihi.map.cores import Destinations, Problem
from axonc.targets.loihi.map.memory import DIGIT_BANDS, CoreSynapses, MemoryLayout
from axonc.targets.loihi.map.plastic_synapses import PlasticSynapses

_WIDEST_SYNAPSE = 33  # bits, with its index: more would overflow the 64 bits in which a list is packed and read
_SLOTS_PER_AXON = 2  # input axons: the second holds the traces
_AXON_ROWS_PER_WORD = 2  # a row of `LEARNING_AXON` has 32 bits
_WORDS_PER_RULE = 6  # allowed for a rule's row, format, traces and epoch, beside its products


class LearningCost(NamedTuple):
    """What learning takes of one core. All but the last are counted against the `Hardware` field of that name."""

    input_axons: int = 0
    synapse_words: int = 0
    words_per_axon: int = 0
    synapse_formats: int = 0
    pre_trace_configurations: int = 0
    table_words: int = 0  # of the learning engine's own tables


class LearningLayout(MemoryLayout):
    """Each band is a rule. Its synapses keep all their bits, and no hole is filled, as that would learn too."""

    def __init__(self, stored: CoreSynapses, formats: Sequence[dict[str, int]]) -> None:
        self.rule_fields = {name: _column(formats, name) for name in formats[0]}
        super().__init__(stored, len(formats))
        # The weight, delay and tag are laid out as one wide weight. Inhibitory formats never fill holes.
        bits = self.rule_fields["weight_bits"] + self.rule_fields["delay_bits"] + self.rule_fields["tag_bits"]
        own = self.formats[: len(formats)]
        own[:, list_layout.SIGN] = Sign.INHIBITORY
        own[:, list_layout.BITS] = bits
        own[:, list_layout.EXPONENT] = bits - MANTISSA_BITS


class LearningLine:
    """The learning synapses along a `Line`, given each neuron's position and each position's first compartment."""

    def __init__(self, problem: Problem, position: Array, first_compartment: Array) -> None:
        self._hardware = problem.hardware
        self._first_compartment = first_compartment
        self._keys = len(problem.senders)

        projections = problem.circuit.network.plastic.values()
        self.programs = [ChipRule.of(projection.plasticity) for projection in projections if projection.plasticity]
        # For each connection, the first one with the same rule, and the first with the same traces on its axons.
        self._rule_of = _first_alike([tuple(sorted(program.fields.items())) for program in self.programs])
        self.traces_of = _first_alike([_pre_traces(program) for program in self.programs])
        rules = len(set(self._rule_of.tolist()))
        self.static_formats = max(self._hardware.synapse_formats - rules, DIGIT_BANDS)

        synapses = problem.circuit.learning
        synapses = synapses._replace(post=position[synapses.post])
        synapses = synapses.take(stable_order(synapses.post, len(first_compartment)))
        self._synapses = synapses
        self.first_synapse = np.searchsorted(synapses.post, np.arange(len(first_compartment), dtype=np.int32))
        channel = synapses.connection.astype(np.int64) * 2 + synapses.reward
        self._axon = channel * self._keys + problem.senders.of(synapses.pre)  # see `axon_parts`
        self._payload, self._payload_bits = _payloads(synapses, self.programs)

    def axon_parts(self, axons: Array) -> tuple[Array, Array, Array]:
        """Each axon's connection, whether it carries reward, and its sender's key."""
        channel, key = np.divmod(axons, self._keys)
        connection, reward = np.divmod(channel, 2)
        return connection, reward, key

    def axons(self, start: int, stop: int) -> Array:
        """The learning axons of a run, in the order of their numbers on the core."""
        return np.unique(self._axon[self._rows(start, stop)])

    def learning_runs(self, bounds: Array) -> list[int]:
        """Which of the runs between these boundaries have learning synapses."""
        return list(np.flatnonzero(np.diff(self.first_synapse[bounds])).tolist())

    def rules_and_traces(self, axons: Array) -> tuple[Array, Array]:
        """A connection for each distinct rule, and one for each distinct configuration of traces."""
        connections = axons // (2 * self._keys)
        return np.unique(self._rule_of[connections]), np.unique(self.traces_of[connections])

    def lengthen(self, longest_delay: Array) -> None:
        """Makes room, at each position, for the longest delay that can be learned."""
        longest = np.array([program.fields["d_high"] + 1 for program in self.programs], longest_delay.dtype)
        np.maximum.at(longest_delay, self._synapses.post, longest[self._synapses.connection])

    def cost(self, start: int, stop: int) -> LearningCost:
        hardware = self._hardware
        payload_bits = self._payload_bits[self._rows(start, stop)]
        if not len(payload_bits):
            return LearningCost()
        axons = self.axons(start, stop)
        rules, configurations = self.rules_and_traces(axons)
        rule_words = sum(self.programs[rule].fields["products"] + _WORDS_PER_RULE for rule in rules)
        at_least = LearningCost(
            input_axons=_SLOTS_PER_AXON * len(axons),
            synapse_words=payload_bits.sum() // WORD.bits,
            synapse_formats=len(rules),
            pre_trace_configurations=len(configurations),
            table_words=len(axons) // _AXON_ROWS_PER_WORD + rule_words,
        )
        compartments = int(self._first_compartment[stop] - self._first_compartment[start])
        index_bits = (compartments - 1).bit_length()
        if index_bits + payload_bits.max() > _WIDEST_SYNAPSE:
            return at_least._replace(words_per_axon=hardware.words_per_axon + 1)  # so that the run is shortened
        if len(rules) > hardware.synapse_formats or at_least.synapse_words > hardware.synapse_words:
            return at_least
        words = self.layout(start, stop).list_span
        return at_least._replace(synapse_words=int(words.sum()), words_per_axon=int(words.max()))

    def pre_trace_configurations(self, start: int, stop: int) -> int:
        """That part of the `cost` alone, which needs no layout."""
        if self.first_synapse[start] == self.first_synapse[stop]:
            return 0
        _, configurations = self.rules_and_traces(self.axons(start, stop))
        return len(configurations)

    def destinations(self, bounds: Array, static_axons: Array) -> Iterator[Destinations]:
        """`static_axons` counts those of each core, which come first."""
        for core in self.learning_runs(bounds):
            _, _, keys = self.axon_parts(self.axons(bounds[core], bounds[core + 1]))
            yield Destinations(
                leader=keys.astype(np.int32),
                core=np.full(len(keys), core, np.int32),
                axon=(static_axons[core] + np.arange(len(keys))).astype(np.int16),
                long=np.zeros(len(keys), bool),
            )

    def layout(self, start: int, stop: int) -> LearningLayout:
        rows = self._rows(start, stop)
        synapses = self._synapses.take(rows)
        axons, axon = np.unique(self._axon[rows], return_inverse=True)
        rules, _ = self.rules_and_traces(axons)
        soma = self._first_compartment[synapses.post + 1] - 1 - self._first_compartment[start]
        zeros = np.zeros(len(axon), np.int8)
        stored = CoreSynapses(
            key=axon,
            atom=zeros,
            atoms=zeros + 1,
            target=soma - synapses.child,
            weight=self._payload[rows],
            delay=zeros,
            band=np.searchsorted(rules, self._rule_of[synapses.connection]),
        )
        return LearningLayout(stored.ordered(), [_format_fields(self.programs[rule]) for rule in rules])

    def _rows(self, start: int, stop: int) -> slice:
        return slice(self.first_synapse[start], self.first_synapse[stop])


def _payloads(synapses: PlasticSynapses, programs: Sequence[ChipRule]) -> tuple[Array, Array]:
    """Each synapse's tag, delay and weight as one number, and the bits of that."""
    formats = [_format_fields(program) for program in programs]

    def field(name: str) -> Array:
        return np.asarray(_column(formats, name).astype(np.int32)[synapses.connection])

    delay_bits = field("delay_bits")
    # Mixed mantissas are even, and the others are held as their size.
    weight = np.where(field("sign") == Sign.MIXED, synapses.weight >> 1, np.abs(synapses.weight))
    weight &= (1 << MANTISSA_BITS) - 1
    tag_and_delay = synapses.tag << delay_bits | synapses.delay
    return tag_and_delay << MANTISSA_BITS | weight, MANTISSA_BITS + delay_bits + field("tag_bits")


def _format_fields(program: ChipRule) -> dict[str, int]:
    fields = program.row("", ("sign", "exponent", "tag_bits"))
    return fields | {"weight_bits": MANTISSA_BITS, "delay_bits": program.fields["d_high"].bit_length()}


def _column(formats: Sequence[dict[str, int]], name: str) -> Array:
    return np.array([fields[name] for fields in formats])


def _pre_traces(program: ChipRule) -> tuple[object, ...]:
    return tuple(tuple(program.trace(trace).values()) for trace in TRACE_GROUPS["pre_traces"])


def _first_alike(keys: Sequence[tuple[object, ...]]) -> Array:
    """For each key, the index of the first that equals it."""
    first: dict[tuple[object, ...], int] = {}
    return np.array([first.setdefault(key, index) for index, key in enumerate(keys)], np.int64)
