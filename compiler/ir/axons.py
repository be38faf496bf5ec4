"""The synapses of a plastic projection, with the axons and targets that a rule's variables belong to.

Synapses are in *canonical order*: by target neuron, then by the source neuron that they start with, then by id. A
decoder can restore that order from the tables alone, so sessions report a synapse's variables in it.
"""

from dataclasses import dataclass

import numpy as np

from axonc.compiler.arrays import stable_order
from axonc.compiler.ir.connectors import Wiring
from axonc.compiler.ir.evaluate import evaluate
from axonc.compiler.ir.expr import const
from axonc.compiler.ir.network import POST, PRE, SYNAPSE, Plasticity, Projection, Synapses
from axonc.compiler.ir.rule import DELAY, SOURCE, WEIGHT, Scope, State
from axonc.compiler.ir.types import Array

SILENT = -1  # the source neuron of the last axon, which never spikes; a synapse is rewired to it to disconnect it
_DENSE_KEYS = 4  # keys up to this many times their number are ranked with a table, which is quicker than a sort


def canonical_wiring(projection: Projection, onto: range | None = None) -> Wiring:
    """The synapses onto a run of neurons (by default all), in canonical order."""
    positions = np.arange(len(projection.post)) if onto is None else projection.post.positions(onto)
    wiring = projection.connector.draw(positions)
    targets = projection.post.take(wiring.post).astype(np.int64)
    keys = targets << 32 | projection.pre.take(wiring.pre)
    already_sorted = (np.diff(keys) > 0).all()
    if already_sorted:
        return wiring
    order = np.lexsort((wiring.id, keys))
    return Wiring(wiring.pre[order], wiring.post[order], wiring.id[order])


def synapse_values(synapses: Synapses) -> dict[str, Array]:
    """The variables that an expression for each synapse may read."""
    return {SYNAPSE.value: synapses.id, PRE.value: synapses.pre, POST.value: synapses.post}


@dataclass(frozen=True, eq=False)
class Axons:
    """The plastic synapses onto a run of neurons, grouped by axon.

    An axon is a source neuron together with an axonal delay. Axons are sorted by source neuron, then delay.
    """

    projection: Projection
    onto: range  # the target neurons
    synapses: Synapses  # in canonical order
    positions: Array  # for each synapse, the position of its source in the source selection
    axon_of: Array  # for each synapse, its axon
    target_of: Array  # for each synapse, its target, counted from the start of `onto`
    sources: Array  # for each axon, its source neuron
    delays: Array  # for each axon, its delay in steps
    # Only if the rule rewires: a synapse whose source moves to position p is on `choices[first_choice[synapse] + p]`.
    choices: Array | None = None
    first_choice: Array | None = None

    @property
    def _plasticity(self) -> Plasticity:
        assert self.projection.plasticity
        return self.projection.plasticity

    @property
    def longest_delay(self) -> int:
        """In steps, counting the axonal and the dendritic part."""
        return self._plasticity.longest_delay or int(self.synapses.delay.max(initial=1))

    @property
    def longest_dendritic_delay(self) -> int:
        if self._plasticity.axonal is None or not len(self.axon_of):
            return 0
        shortest_axonal = int(self.delays[self.axon_of].min())
        return self.longest_delay - shortest_axonal

    def initial(self, name: str, state: State) -> Array:
        """The first values of one of the rule's states: one for each synapse, axon or target, as its scope says."""
        given = {WEIGHT: self.synapses.weight, DELAY.value: self.synapses.delay, SOURCE.value: self.positions}
        readable, length = self._scope_values(state.scope)
        if name in given and name not in self._plasticity.initial:
            values = given[name]
        else:
            start = self._plasticity.initial.get(name, const(state.start, state.type))
            values = evaluate(start, readable)
        return np.broadcast_to(values.astype(state.type.dtype, copy=False), length)

    def _scope_values(self, scope: Scope) -> tuple[dict[str, Array], int]:
        """What an initial value of this scope may read, and how many values the scope has."""
        if scope == "synapse":
            return synapse_values(self.synapses), len(self.synapses.id)
        if scope == "pre":
            return {PRE.value: self.sources}, len(self.sources)
        if scope == "post":
            return {POST.value: np.arange(self.onto.start, self.onto.stop)}, len(self.onto)
        return {}, 1

    def rewarded(self) -> tuple[Array, Array]:
        """Pairs of a reward neuron and a target that it rewards, sorted by the first."""
        reward = self._plasticity.reward
        if reward is None:
            return np.zeros(0, np.int32), np.zeros(0, np.int32)
        post = self.projection.post
        positions = post.positions(self.onto)
        targets, first = np.unique(post.take(positions) - self.onto.start, return_index=True)
        one_for_each_target = len(reward) > 1
        neurons = reward.take(positions[first] if one_for_each_target else np.zeros_like(first))
        order = stable_order(neurons, reward.extent.stop)
        return neurons[order], targets[order].astype(np.int32)


def axons_onto(projection: Projection, neurons: range) -> Axons:
    """Draws the synapses of a plastic projection onto a run of neurons, and finds their axons."""
    assert projection.plasticity
    onto = _clipped(projection.post.extent, neurons)
    wiring = canonical_wiring(projection, onto)
    synapses = projection.realise(wiring)
    target_of = synapses.post - np.int32(onto.start)

    # An axon's key is `source neuron * stride + the rank of its delay`, so that sorted keys are sorted axons.
    axonal_delay = evaluate(projection.axonal_delay, synapse_values(synapses))
    distinct_delays, delay_rank = np.unique(axonal_delay, return_inverse=True)
    stride = max(len(distinct_delays), 1)
    rewires = projection.plasticity.rule.rewires
    if rewires:  # a synapse may move to any source, so every source needs an axon of every delay
        keys = projection.pre.array * stride + np.arange(len(distinct_delays))[:, None]
    else:
        keys = synapses.pre.astype(np.int64) * stride + delay_rank
    axon_keys, axon_of_key = _ranked(keys.ravel())
    sources = (axon_keys // stride).astype(np.int32)
    delays = distinct_delays[axon_keys % stride]
    if not rewires:
        return Axons(projection, onto, synapses, wiring.pre, axon_of_key, target_of, sources, delays)

    first_choice = np.broadcast_to(delay_rank * len(projection.pre), len(target_of))
    return Axons(
        projection,
        onto,
        synapses,
        positions=wiring.pre,
        axon_of=axon_of_key[first_choice + wiring.pre],
        target_of=target_of,
        sources=np.append(sources, np.int32(SILENT)),
        delays=np.append(delays, np.int32(1)),
        choices=axon_of_key,
        first_choice=first_choice,
    )


def _clipped(run: range, limits: range) -> range:
    """The part of a run that lies within the limits. If there is none, the empty result still starts within them."""
    start = min(max(limits.start, run.start), limits.stop)
    stop = min(limits.stop, run.stop)
    return range(start, max(start, stop))


def _ranked(keys: Array) -> tuple[Array, Array]:
    """The distinct keys, and the rank of each key among them."""
    if keys.max(initial=0) > _DENSE_KEYS * len(keys):
        distinct, ranks = np.unique(keys, return_inverse=True)
        return distinct, ranks.astype(np.int32)
    used = np.bincount(keys) > 0
    rank_of_key = np.cumsum(used, dtype=np.int32) - 1
    return np.flatnonzero(used), rank_of_key[keys]
