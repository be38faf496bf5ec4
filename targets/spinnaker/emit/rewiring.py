"""The slots of a projection that rewires: the synapses that they start with, and each core's region."""

import numpy as np

from axonc.compiler.ir.network import Projection, Synapses
from axonc.targets.spinnaker.format import layouts
from axonc.targets.spinnaker.format.deferred_stdp import stage_steps_of
from axonc.targets.spinnaker.format.regions import Content
from axonc.targets.spinnaker.format.rewiring import delay_of, initial_slots
from axonc.targets.spinnaker.format.rewiring_region import NewSynapse, rewiring_region, sender
from axonc.targets.spinnaker.map.plan import Plan


def formed_synapses(projection: Projection, onto: range) -> Synapses:
    slots, weights = initial_slots(projection, onto)
    is_formed = slots["source"] >= 0
    slots = slots[is_formed]
    delays = np.full(len(slots), delay_of(projection), np.int32)
    return Synapses(slots["source"], slots["target"], weights[is_formed], delays, slots["id"])


def sending_group(plan: Plan, projection: Projection) -> int:
    """The group whose packets fetch its rows: the source, or the delay extension that is its axon."""
    source = plan.number[projection.pre.population]
    stage_steps = stage_steps_of(projection)
    return plan.groups.extensions[source, stage_steps] if stage_steps else source


def core_region(plan: Plan, projection: Projection, core: int, table: bytes) -> Content:
    """`table` is the core's master population table, in which the projection's rows come last in their entries."""
    cut = plan.cut
    number = cut.population[core]
    program = plan.programs[number]
    entries, _ = layouts.master_table(table)
    address_counts = layouts.ADDRESSES.extract(entries["addresses"], "count")
    group = sending_group(plan, projection)
    first_origin = cut.first_core[plan.number[projection.pre.population]]
    senders = []
    for origin, own in enumerate(range(*plan.groups.first_core[group : group + 2]), first_origin):
        key = int(plan.mapping.key[own])
        last_address = address_counts[entries["key"].searchsorted(key, "right") - 1] - 1
        senders.append(sender(key, plan.mapping.mask[own], range(cut.start[origin], cut.stop[origin]), last_address))

    in_ring = delay_of(projection) - stage_steps_of(projection) + program.input_lag
    new = NewSynapse(program.receptor_of(projection.name), in_ring)
    neurons = range(cut.start[core], cut.stop[core])
    slots, _ = initial_slots(projection, neurons)
    return rewiring_region(program.rules[projection.name], neurons, senders, new, slots)
