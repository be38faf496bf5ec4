"""Gives the neurons of some populations other numbers, for a chip whose cores hold consecutive neurons.

The network does the same as before. No convolution may touch such a population, and no rule that reads the numbers of
neurons, as one that rewires does.
"""

from collections.abc import Mapping
from dataclasses import replace

import numpy as np

from axonc.compiler.ir.expr import lookup, substitute
from axonc.compiler.ir.network import POST, PRE, Network, Neurons, Population, Projection
from axonc.compiler.ir.stimuli import Timing
from axonc.compiler.ir.types import Array


def renumbered(network: Network, orders: Mapping[str, Array]) -> Network:
    """`orders` lists a population's neurons in their new order, so neuron `orders[name][k]` becomes neuron k."""
    numbers = {name: np.argsort(order).astype(np.int32) for name, order in orders.items()}

    def selection(neurons: Neurons) -> Neurons:
        number = numbers.get(neurons.population)
        return neurons if number is None else Neurons(neurons.population, number[neurons.array])

    def population(old: Population) -> Population:
        if old.name not in orders:
            return old
        values = {name: value[orders[old.name]] if value.ndim else value for name, value in old.values.items()}
        schedule = old.schedule
        if schedule is not None:
            schedule = np.column_stack([schedule[:, 0], numbers[old.name][schedule[:, 1]]]).astype(schedule.dtype)
            schedule = schedule[np.lexsort(schedule.T[::-1])]
        timing = old.timing and _timing_in_order(old.timing, orders[old.name])
        return replace(old, values=values, schedule=schedule, timing=timing)

    def projection(old: Projection) -> Projection:
        ends = {PRE: old.pre.population, POST: old.post.population}
        as_before = {
            end.value: lookup(orders[name].astype(np.int32), end) for end, name in ends.items() if name in orders
        }
        if not as_before:
            return old
        weight = substitute(old.weight, as_before)
        delay = substitute(old.delay, as_before)
        return replace(old, pre=selection(old.pre), post=selection(old.post), weight=weight, delay=delay)

    return replace(
        network,
        populations=tuple(map(population, network.populations)),
        projections=tuple(map(projection, network.projections)),
        probes=tuple(replace(probe, neurons=selection(probe.neurons)) for probe in network.probes),
        currents=tuple(replace(current, neurons=selection(current.neurons)) for current in network.currents),
    )


def _timing_in_order(timing: Timing, order: Array) -> Timing:
    start, stop = (end[order] if end.ndim else end for end in (timing.start, timing.stop))
    rates = timing.rates
    if rates is not None and rates.ndim > 1:
        rates = rates[:, order]
    return replace(timing, start=start, stop=stop, rates=rates)
