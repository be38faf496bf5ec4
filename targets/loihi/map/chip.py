"""The neurons of a line as the partitioner sees them: who reaches whom, and what they take of a core."""

import numpy as np

from axonc.compiler.arrays import stable_order, starts
from axonc.compiler.ir.types import Array
from axonc.compiler.mapping.partition import HOST, Chip, Hypergraph, Needs, close_orders
from axonc.targets.loihi.format.tables import OUTPUT_ENTRIES_PER_WORD, WORD
from axonc.targets.loihi.hardware import DELAY_BITS
from axonc.targets.loihi.map.cores import Problem
from axonc.targets.loihi.map.cut import RESOURCES, Cut, Line, core_capacity
from axonc.targets.loihi.map.kinds import core_kinds

# The resources that add up over a core's neurons. A core that is over another is split at the end.
_ADDITIVE = (
    "neurons_per_core",
    "compartments",
    "accumulator_slots",
    "output_axons",
    "input_axons",
    "synapse_words",
    "core_words",
)
_COLUMNS = [RESOURCES.index(name) for name in _ADDITIVE]
_MEMORY = [_ADDITIVE.index("synapse_words"), _ADDITIVE.index("core_words")]
# A first guess at the memory, which the partitioner corrects by what it measures.
_SYNAPSE_BITS = 14
_LIST_WORDS = 0.8  # a header, the list's end, and on average half a word of padding


class LoihiChip(Chip):
    """A whole circuit, in which each sender has axons of its own."""

    def __init__(self, problem: Problem) -> None:
        self._problem = problem
        circuit = problem.circuit
        senders = problem.senders
        static = problem.axons.synapses
        learning = circuit.learning
        keys = len(problem.axons.atom)
        sender = np.full(keys, HOST)
        sender[senders.key[senders.lines :]] = np.arange(circuit.size)
        key = np.concatenate([static.pre, senders.of(learning.pre)])
        target = np.concatenate([static.post, learning.post])
        self.graph = Hypergraph.of(key, target, circuit.size, sender, problem.rate)
        self.kind = core_kinds(problem)
        self._synapses = np.bincount(target, minlength=circuit.size)
        self._delay = np.ones(circuit.size, np.int8)
        np.maximum.at(self._delay, static.post, static.delay)
        self._order = np.arange(circuit.size)  # that each core's neurons keep to
        self._may_reorder = True

    def needs(self, cores: int) -> Needs:
        problem = self._problem
        width = problem.circuit.width
        synapse_words = self._synapses * _SYNAPSE_BITS / WORD.bits
        slots = width << np.maximum(np.frexp(self._delay)[1], DELAY_BITS[0])
        of_neuron = {
            "neurons_per_core": np.ones(len(width)),
            "compartments": width,
            "accumulator_slots": slots,
            "synapse_words": synapse_words,
            "core_words": synapse_words + problem.needs.words,
        }
        of_source = {"input_axons": 1, "synapse_words": _LIST_WORDS, "core_words": _LIST_WORDS + 1}
        # On several chips, any message may turn out to leave its chip.
        entries = 1 + (cores > problem.hardware.cores_on_first_chip)
        of_destination = {"output_axons": entries, "core_words": entries / OUTPUT_ENTRIES_PER_WORD}
        return Needs.of(
            capacity=core_capacity(problem)[_COLUMNS],
            neuron=np.column_stack([of_neuron.get(name, np.zeros(len(width))) for name in _ADDITIVE]),
            source=np.array([of_source.get(name, 0) for name in _ADDITIVE]),
            destination=np.array([of_destination.get(name, 0) for name in _ADDITIVE]),
        )

    def measure(self, core: Array) -> Array:
        """A list of close targets takes fewer bits. So if memory is the scarcest resource, other orders are tried."""
        used = self._use(core)
        fill = used.sum(axis=0) / core_capacity(self._problem)[_COLUMNS]
        if self._may_reorder and fill[_MEMORY].max() == fill.max():
            self._may_reorder = False
            best = self._order
            for order in close_orders(self.graph):
                self._order = order
                reordered = self._use(core)
                if reordered[:, _MEMORY].sum() < used[:, _MEMORY].sum():
                    best = order
                    used = reordered
            self._order = best
        return used

    def _use(self, core: Array) -> Array:
        sizes = np.bincount(core)
        used = np.zeros((len(sizes), len(_COLUMNS)))
        used[sizes > 0] = self._as_cut(core).use()[:, _COLUMNS]
        return used

    def cut(self, core: Array) -> Cut:
        """A legal cut that puts the neurons on these cores. Raises `FanOutTooLarge` and `DoesNotFit`."""
        cut = self._as_cut(core)
        return cut if cut.is_legal() else cut.line.cut(walls=cut.bounds[1:-1])

    def _as_cut(self, core: Array) -> Cut:
        sizes = np.bincount(core)
        order = self._order[stable_order(core[self._order], len(sizes))]
        return Cut(Line(self._problem, order), starts(sizes[sizes > 0]))
