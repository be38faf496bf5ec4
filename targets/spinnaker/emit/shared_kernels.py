"""Writes the convolutions whose kernels stay shared on SpiNNaker 2."""

from typing import Any

import numpy as np

from axonc.compiler.arrays import starts
from axonc.compiler.ir.types import Array
from axonc.targets.common.synapses import geometry_to_json
from axonc.targets.spinnaker.format.shared_kernels import SENDERS, channels_of, pack
from axonc.targets.spinnaker.map.plan import Plan


def convolution_settings(plan: Plan, number: int) -> list[dict[str, Any]]:
    """What all cores of a population know of each convolution onto it."""
    slots = int(plan.cut.slots[number])
    settings = []
    for projection, geometry, _ in plan.shared[number]:
        stages = (projection.delay.value - 1) // slots
        settings.append(
            {
                "source": projection.pre.population,
                "port": projection.port,
                "geometry": geometry_to_json(geometry),
                "delay_in_extension": stages * slots,
                "delay_in_ring": projection.delay.value - stages * slots,
            }
        )
    return settings


def kernel_image(plan: Plan, core: int) -> bytes:
    """The file of a core's kernels, which is empty if it has none."""
    cut = plan.cut
    convolutions = plan.shared[cut.population[core]]
    if not convolutions:
        return b""
    kernels = [kernel[channels_of(geometry, cut.start[core], cut.stop[core])] for _, geometry, kernel in convolutions]
    sources = [plan.number[projection.pre.population] for projection, _, _ in convolutions]
    return pack(_senders(plan, core, sources), kernels)


def _senders(plan: Plan, core: int, sources: list[int]) -> Array:
    """The runs of cores through which a core hears these populations."""
    entries = plan.entries
    groups = plan.groups
    own = np.arange(*entries.core.searchsorted([core, core + 1]))
    own = own[np.isin(groups.population[entries.group[own]], sources)]
    group = entries.group[own]
    population = groups.population[group]
    width = plan.cut.neurons_per_core[population]
    first_neuron = starts(np.array([each.size for each in plan.network.populations]))

    senders = np.zeros(len(own), SENDERS)
    senders["key"] = plan.mapping.key[groups.first_core[group] + entries.first[own]]
    senders["neuron"] = first_neuron[population] + (groups.first_slice[group] + entries.first[own]) * width
    senders["cores"] = entries.stop[own] - entries.first[own]
    senders["neurons_per_core"] = width
    senders["key_bits"] = groups.key_bits[group]
    senders["stage_steps"] = groups.stage_steps[group]
    return np.sort(senders, order="key")
