"""Gives each synapse its input axon. A neuron with more sources than a core has axons *gathers* them:
its equal synapses share one."""

from typing import NamedTuple

import numpy as np

from axonc.compiler.arrays import starts
from axonc.compiler.ir.types import Array
from axonc.compiler.jit import scalar_kernel
from axonc.targets.loihi.hardware import Hardware
from axonc.targets.loihi.map.circuit import Circuit, StaticSynapses, joined
from axonc.targets.loihi.map.memory import COLUMN_TYPES, WORK_A_SYNAPSE, CoreSynapses
from axonc.targets.loihi.map.senders import Senders


class Axons(NamedTuple):
    """The synapses that cores store. `synapses.pre` is a key.

    Each key past the senders' stands for one synapse of a neuron that gathers, and the rows of `gathered` are the
    messages to those: (sender's key, key, neuron).
    """

    synapses: StaticSynapses
    gathered: Array
    atom: Array  # by key
    atoms: Array


def assign_axons(circuit: Circuit, senders: Senders, hardware: Hardware) -> Axons:
    synapses = circuit.synapses._replace(pre=senders.of(circuit.synapses.pre))
    keys = len(senders)
    gathered = np.zeros((0, 3), np.int64)
    new_keys = 0
    crowded = circuit.in_degree > hardware.input_axons
    if crowded.any():
        fan_in = _fan_in(synapses.take(crowded[synapses.post]), senders, circuit.size)
        gathers = (fan_in > hardware.input_axons)[synapses.post] & (senders.atoms[synapses.pre] == 1)
        # Each gathered synapse costs its sender an output axon.
        messages = np.bincount(synapses.pre[gathers], minlength=keys)[senders.lines :]
        if messages.max() > hardware.output_axons:
            note = f"a neuron has {fan_in.max():,} sources; a core has {hardware.input_axons:,} input axons"
            neuron = int(np.argmax(fan_in))
            raise circuit.refusal(neuron, note, "thin the projection, or try --target spinnaker")
        merged, gathered = _merge_equal(synapses.take(gathers), keys)
        new_keys = len(merged.pre)
        synapses = joined([synapses.take(~gathers), merged])
    atom = np.pad(senders.atom, (0, new_keys))
    atoms = np.pad(senders.atoms, (0, new_keys), constant_values=1)
    return Axons(synapses, gathered, atom, atoms)


def in_target_order(axons: Axons, soma: Array, compartments: int) -> tuple[CoreSynapses, Array, Array]:
    """The synapses onto the neurons whose `soma` is not -1, sorted by compartment.

    Also returns the first row of each compartment, and the longest delay of each neuron.
    """
    synapses = axons.synapses
    work = WORK_A_SYNAPSE * len(synapses.pre) // 2
    counts = np.zeros(compartments, np.int64)
    longest_delay = np.ones(len(soma), np.int8)
    _count_by_target.sized(work)(tuple(synapses), soma, counts, longest_delay)
    first_row = starts(counts)
    stored = CoreSynapses(*(np.empty(first_row[-1], type) for type in COLUMN_TYPES))
    _place_by_target.sized(work)(tuple(synapses), (axons.atom, axons.atoms), soma, first_row.copy(), tuple(stored))
    return stored, first_row, longest_delay


@scalar_kernel
def _count_by_target(synapses: tuple[Array, ...], soma: Array, counts: Array, longest_delay: Array) -> None:
    _, post, child, _, delay, _ = synapses
    for row in range(len(post)):
        neuron = post[row]
        if soma[neuron] >= 0:
            counts[soma[neuron] - child[row]] += 1
            longest_delay[neuron] = max(longest_delay[neuron], delay[row])


@scalar_kernel
def _place_by_target(
    synapses: tuple[Array, ...], by_key: tuple[Array, ...], soma: Array, next_row: Array, stored: tuple[Array, ...]
) -> None:
    pre, post, child, weight, delay, band = synapses
    atom, atoms = by_key
    to_key, to_atom, to_atoms, to_target, to_weight, to_delay, to_band = stored
    for row in range(len(post)):
        if soma[post[row]] < 0:
            continue
        target = soma[post[row]] - child[row]
        to = next_row[target]
        next_row[target] += 1
        to_key[to] = pre[row]
        to_atom[to] = atom[pre[row]]
        to_atoms[to] = atoms[pre[row]]
        to_target[to] = target
        to_weight[to] = weight[row]
        to_delay[to] = delay[row] - 1
        to_band[to] = band[row]


def _fan_in(synapses: StaticSynapses, senders: Senders, neurons: int) -> Array:
    """The input axons that each neuron would need without gathering."""
    leader = synapses.pre - senders.atom[synapses.pre]
    pairs = np.sort(synapses.post.astype(np.int64) * len(senders) + leader)
    distinct = pairs[np.diff(pairs, prepend=-1) > 0]
    return np.bincount(distinct // len(senders), minlength=neurons)


def _merge_equal(synapses: StaticSynapses, first_key: int) -> tuple[StaticSynapses, Array]:
    """Keeps one of the synapses that differ only in their sender, under a new key. Also returns `Axons.gathered`."""
    # The four traits in one number, each shifted past the width of those after it.
    traits = synapses.post.astype(np.int64) << 32
    traits |= synapses.child.astype(np.int64) << 24
    traits |= synapses.delay.astype(np.int64) << 16
    traits |= synapses.weight.view(np.uint16)
    _, kept, number = np.unique(traits, return_index=True, return_inverse=True)
    merged = synapses.take(kept)._replace(pre=first_key + np.arange(len(kept)))
    return merged, np.column_stack([synapses.pre, first_key + number, synapses.post])
