"""The lowered network as the mapper sees it: who sends packets to whom.

A modulator takes no core, so its synapses go straight to the population that it rewards. A projection that rewires may
come to have any source, whichever it starts with.
"""

import math
from dataclasses import replace

from axonc.compiler.ir.connectors import FixedIn
from axonc.compiler.ir.expr import const
from axonc.compiler.ir.network import ONE_STEP, Network, Neurons, Plasticity, Projection
from axonc.compiler.ir.rule import Rule
from axonc.compiler.ir.types import I32
from axonc.targets.spinnaker.format.rewiring import delay_of

_DOPAMINE = Plasticity(Rule("dopamine", {}, {}))  # a core handles its rows as plastic ones


def carries_dopamine(projection: Projection) -> bool:
    return projection.plasticity is _DOPAMINE


def without_modulators(network: Network) -> Network:
    rewarded = {}  # the population that each modulator stands before
    for projection in network.plastic.values():
        _, target, reward = projection.event_populations
        if reward:
            rewarded[reward] = target
    if not rewarded:
        return network

    def routed(projection: Projection) -> Projection:
        if projection.post.population not in rewarded:
            return projection
        post = Neurons(rewarded[projection.post.population], projection.post.indices)
        return replace(projection, post=post, delay=ONE_STEP, plasticity=_DOPAMINE)

    populations = tuple(population for population in network.populations if population.name not in rewarded)
    probes = tuple(probe for probe in network.probes if probe.neurons.population not in rewarded)
    return replace(network, populations=populations, projections=tuple(map(routed, network.projections)), probes=probes)


def with_any_sources(network: Network) -> Network:
    """Each projection that rewires gets random sources for all of its slots, and cores whose rows have room."""
    limits = dict(network.neurons_per_core)
    rewired = {}
    for name, projection in network.plastic.items():
        assert projection.plasticity
        if projection.plasticity.rule.rewires:
            targets = len(projection.post)
            slots = math.ceil(projection.connector.expected_count / targets)
            connector = FixedIn(len(projection.pre), targets, slots, key=(0, 0))
            delay = const(delay_of(projection), I32)
            rewired[name] = replace(projection, connector=connector, weight=const(0, I32), delay=delay)
            most = int(projection.plasticity.params["most_neurons"])
            limits[projection.post.population] = min(most, limits.get(projection.post.population, most))
    if not rewired:
        return network
    projections = tuple(rewired.get(projection.name, projection) for projection in network.projections)
    return replace(network, projections=projections, neurons_per_core=limits)
