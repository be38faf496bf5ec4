"""The static synapses of the reference interpreter, in a row for each source neuron."""

from collections import defaultdict
from collections.abc import Iterable
from typing import NamedTuple

import numpy as np

from axonc.compiler.arrays import compact, ranges, stable_order, starts
from axonc.compiler.ir.network import Network, Projection
from axonc.compiler.ir.types import Array
from axonc.runtime.engines.reference_neurons import Spikes

# Rows are copied one by one if they are few or long. Otherwise all their synapses are indexed at once.
_FEW_ROWS = 8
_LONG_ROW = 128  # synapses, on average


class Fanout(NamedTuple):
    """The synapses from one population to one input channel of another, sorted by source neuron."""

    source: str
    target: str
    channel: str
    first: Array  # where each source neuron's synapses begin
    stop: Array  # and where they end
    post: Array
    weight: Array  # 0-d if all are alike
    delay: Array  # likewise
    takes_maximum: bool  # whether the channel keeps the largest value, in place of the sum

    def deliver(self, sent: Spikes, ring: Array, step: int) -> None:
        """`ring` is the channel's."""
        first = self.first[sent.neurons]
        stop = self.stop[sent.neurons]
        synapses = self._rows(first, stop)
        if not len(synapses):
            return
        cells = _picked(self.post, synapses)
        weights = _picked(self.weight, synapses)
        if self.delay.ndim:
            slots = (_picked(self.delay, synapses) + np.int64(step)) % len(ring)
            cells = slots * ring.shape[1] + cells
            due = ring.reshape(-1)
        else:
            due = ring[(int(self.delay) + step) % len(ring)]
        factors = factors_of(sent, self.takes_maximum)
        if factors is not None:
            weights = weights * factors.astype(ring.dtype).repeat(stop - first)
        arrive(due, cells, weights, self.takes_maximum)

    def _rows(self, first: Array, stop: Array) -> Array | list[slice]:
        """The synapses of some rows."""
        if len(first) > _FEW_ROWS and len(self.post) < _LONG_ROW * len(self.first):
            return ranges(first, stop)
        return [slice(start, end) for start, end in zip(first.tolist(), stop.tolist(), strict=True) if start < end]


def _picked(column: Array, synapses: Array | list[slice]) -> Array:
    if not column.ndim:
        return column
    if not isinstance(synapses, list):
        return column.take(synapses)
    return column[synapses[0]] if len(synapses) == 1 else np.concatenate([column[row] for row in synapses])


def factors_of(sent: Spikes, takes_maximum: bool) -> Array | None:
    """What multiplies the weights, unless that is 1. To a maximum, several spikes bring no more than one does."""
    return sent.payloads if takes_maximum else sent.factors


def arrive(due: Array, cells: Array, amounts: Array, takes_maximum: bool) -> None:
    combine = np.fmax if takes_maximum else np.add
    combine.at(due, cells, amounts)  # one at a time, in order


def fanouts_onto(network: Network, target: str, projections: Iterable[Projection]) -> list[Fanout]:
    """Draws some projections onto one population."""
    fanouts = []
    for (source, channel), batches in _batches(network, target, projections).items():
        pre, post, weight, delay = map(np.concatenate, zip(*batches, strict=True))
        sources = network[source].size
        order = stable_order(pre, sources)
        bounds = starts(np.bincount(pre, minlength=sources))
        fanout = Fanout(
            source,
            target,
            channel,
            first=bounds[:-1],
            stop=bounds[1:],
            post=post[order],
            weight=compact(weight[order]),
            delay=compact(delay[order]),
            takes_maximum=channel in network[target].model.maximum_channels,
        )
        fanouts.append(fanout)
    return fanouts


def _batches(
    network: Network, target: str, projections: Iterable[Projection]
) -> dict[tuple[str, str], list[list[Array]]]:
    """Batches of [pre, post, weight, delay], by source population and input channel."""
    batches: dict[tuple[str, str], list[list[Array]]] = defaultdict(list)
    for projection in projections:
        channels = network[target].model.ports[projection.port].channels(projection.port)
        for drawn in projection.batches():
            # Negative weights go to the last channel, which is also the first unless the port is split.
            channel_of_synapse = (drawn.weight < 0) * (len(channels) - 1)
            for number, channel in enumerate(channels):
                chosen = channel_of_synapse == number
                if chosen.any():
                    columns = [column[chosen] for column in (drawn.pre, drawn.post, drawn.weight, drawn.delay)]
                    batches[projection.pre.population, channel.value].append(columns)
    return batches
