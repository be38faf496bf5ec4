"""Chooses the order of a population's neurons on its cores, where lists of synapses hide a structure.

A core holds consecutive neurons, so the partitioner's result becomes a new numbering. A population that lists reach is
ordered by the sources that its neurons share. One that only feeds such a population is ordered by where it sends.
"""

import numpy as np

from axonc.compiler.ir.convolution import Convolution
from axonc.compiler.ir.network import Network
from axonc.compiler.ir.types import Array
from axonc.compiler.mapping.partition import (
    HOST,
    Hypergraph,
    may_hide_structure,
    order_by_main_destination,
    order_by_sources,
    order_within_cores,
)
from axonc.targets.spinnaker.map.chip import Cut
from axonc.targets.spinnaker.map.demand import Demand
from axonc.targets.spinnaker.map.parts import SMALLEST_PART


def choose_orders(network: Network, demand: Demand, cut: Cut, rates: Array) -> dict[str, Array]:
    """By population, its neurons in their new order. `rates` has those of all neurons, end to end."""
    if not may_hide_structure(network.projections):
        return {}
    is_free = _can_be_renumbered(network)
    is_divided = is_free & (np.diff(cut.first_core) > 1)
    is_divided &= [may_hide_structure(network.incoming[name]) for name in network.by_name]
    orders = _divide(demand, cut, rates, is_divided)
    if not orders:
        return {}

    first = demand.first
    pre, post = demand.listed
    source = demand.population_of(pre)
    core = np.repeat(np.arange(len(cut.start)), cut.stop - cut.start)  # of each neuron
    for number, order in orders.items():
        core[first[number] + order] = core[first[number] : first[number + 1]].copy()

    # A population follows those that it feeds. Sources come last, as they may feed one that follows.
    for number in np.argsort([p.model.is_source for p in network.populations], kind="stable").tolist():
        own = source == number
        if number in orders or not is_free[number] or not np.isin(demand.population_of(post[own]), list(orders)).any():
            continue
        size = network.populations[number].size
        orders[number] = order_by_main_destination(pre[own] - first[number], core[post[own]], size)
        core[first[number] + orders[number]] = core[first[number] : first[number + 1]].copy()

    named = {}
    for number, order in orders.items():
        own = source == number
        size = int(cut.neurons_per_core[number])
        named[network.populations[number].name] = order_within_cores(
            order, pre[own] - first[number], core[post[own]], size, SMALLEST_PART
        )
    return named


def _can_be_renumbered(network: Network) -> Array:
    """A convolution finds its neurons by their places, and so does a rule that rewires."""
    fixed: set[str | None] = set()
    for projection in network.projections:
        rewires = projection.plasticity and projection.plasticity.rule.rewires
        if rewires or isinstance(projection.connector, Convolution):
            fixed.update(projection.event_populations)
    return np.array([name not in fixed for name in network.by_name])


def _divide(demand: Demand, cut: Cut, rates: Array, is_divided: Array) -> dict[int, Array]:
    """The order of each divided population, by its number. There are none if no order is better than another."""
    sizes = np.diff(demand.first)
    divided = np.flatnonzero(is_divided)
    is_member = np.repeat(is_divided, sizes)
    member = np.where(is_member, np.cumsum(is_member) - 1, HOST)
    pre, post = demand.listed
    onto_member = is_member[post]
    graph = Hypergraph.of(pre[onto_member], member[post[onto_member]], int(is_member.sum()), member, rates)
    if not graph.is_worth_dividing():
        return {}
    kind = np.repeat(np.arange(len(divided)), sizes[divided])
    order = order_by_sources(graph, kind, cut.neurons_per_core[divided])
    by_kind = np.split(order, np.cumsum(sizes[divided])[:-1])
    return {number: own - own.min() for number, own in zip(divided.tolist(), by_kind, strict=True)}
