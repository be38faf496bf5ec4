"""Decides which neurons share a core, for any chip.

A neuron's targets are a hyperedge, and each of its spikes costs a message for every core that holds one of them. The
partitioner looks for the fewest cores that hold the network, and then for the fewest messages.

    chip.py        what it asks of a chip
    hypergraph.py  who reaches whom, and how often
    search.py      how many cores
    bisect.py      a first division into that many, by multilevel recursive bisection
    refine.py      moves of single neurons, which save messages and bring every core within its limits
    contiguous.py  the result as a new numbering, for a chip whose cores hold consecutive neurons
    pace.py        how quick a step can be on a given number of cores

Where synapses are drawn by a rule, one numbering is as good as another. `line.py` then cuts the neurons in the order
that they have, and `slices.py` does so without drawing a synapse, on the sums of `incoming.py`.
"""

from axonc.compiler.mapping.partition.chip import Chip, Needs, SlicedChip
from axonc.compiler.mapping.partition.closeness import close_orders
from axonc.compiler.mapping.partition.contiguous import order_by_main_destination, order_by_sources, order_within_cores
from axonc.compiler.mapping.partition.hypergraph import HOST, Hypergraph, may_hide_structure
from axonc.compiler.mapping.partition.incoming import IncomingLoad
from axonc.compiler.mapping.partition.line import Overfull, balance, cut_line
from axonc.compiler.mapping.partition.pace import Choice, StepTime, fewest_near_quickest, hand_out, quickest_on
from axonc.compiler.mapping.partition.search import fewest_cores, spread_over
from axonc.compiler.mapping.partition.slices import Slices, equal_slices, even_slices, population_order, widest_slices

__all__ = [
    "HOST",
    "Chip",
    "Choice",
    "Hypergraph",
    "IncomingLoad",
    "Needs",
    "Overfull",
    "SlicedChip",
    "Slices",
    "StepTime",
    "balance",
    "close_orders",
    "cut_line",
    "equal_slices",
    "even_slices",
    "fewest_cores",
    "fewest_near_quickest",
    "hand_out",
    "may_hide_structure",
    "order_by_main_destination",
    "order_by_sources",
    "order_within_cores",
    "population_order",
    "quickest_on",
    "spread_over",
    "widest_slices",
]
