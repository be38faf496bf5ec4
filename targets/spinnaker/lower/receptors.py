"""Matches a model's inputs to the receptors of sPyNNaker's neurons: one or two that excite, and one that inhibits."""

from collections.abc import Collection
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from axonc.compiler.analysis.terms import NeuronReader
from axonc.compiler.ir.expr import const, substitute, var
from axonc.compiler.ir.model import Variable
from axonc.compiler.ir.network import Population
from axonc.compiler.passes.membrane_form import Membrane, Receptor
from axonc.targets.spinnaker.format.catalogue import SIDES
from axonc.targets.spinnaker.lower.calibration import SIGNS


class NotStandard(Exception):
    """The reason, worded to follow "because"."""


@dataclass(frozen=True)
class Uses:
    """What the rest of the network asks of a population."""

    typical: float  # the least typical magnitude among its weights
    greatest: float  # the greatest
    channels: frozenset[tuple[str, int]]  # each port and side that has weights
    learning: frozenset[str]  # the ports of plastic projections
    probed: frozenset[str]  # states


class Channel(NamedTuple):
    """The weights of one sign onto one port, and what they do."""

    port: str | None  # None if it only fills a receptor that the model has no use for
    side: int
    receptor: Receptor


def assign_receptors(population: Population, membrane: Membrane, uses: Uses) -> dict[str, Channel]:
    """The channel of each of the chip's receptors, in their order."""
    channels = [Channel(r.port, side, r) for r in membrane.receptors for side in (0, 1) if r.sign in (0, SIGNS[side])]
    if not channels or uses.channels - {channel[:2] for channel in channels}:
        raise NotStandard("it does not have one excitatory and one inhibitory input")
    # Channels with weights come first, and among them those of a port that has both signs.
    channels.sort(key=lambda c: (c[:2] not in uses.channels, (c.port, 1 - c.side) not in uses.channels))
    kind = channels[0].receptor.kind
    assigned: dict[str, Channel] = {}
    for channel in channels:
        role = _role(channel, channels)
        if channel[:2] not in uses.channels:
            if role and channel.receptor.kind == kind:
                assigned.setdefault(role, channel)
            continue
        if channel.receptor.kind != kind:
            raise NotStandard(f"it mixes {kind} and {channel.receptor.kind} synapses")
        is_turned = role != SIDES[channel.side]
        if role is None or (is_turned and channel.port in uses.learning):
            raise NotStandard("a weight's sign does not choose between excitation and inhibition")
        name = "exc2" if role == "exc" and role in assigned else role
        if name in assigned:
            raise NotStandard("it has more than two excitatory inputs, or more than one inhibitory one")
        assigned[name] = channel
    if not assigned:
        raise NotStandard("a weight's sign does not choose between excitation and inhibition")
    for side in SIDES:
        assigned.setdefault(side, next(iter(assigned.values()))._replace(port=None))
    _check_ports(assigned, uses)
    _check_states(population, membrane, assigned.values(), uses)
    return {name: assigned[name] for name in ("exc", "exc2", "inh") if name in assigned}


def _role(channel: Channel, channels: Collection[Channel]) -> str | None:
    """The side of the receptor that has its effect, if there is one."""
    receptor = channel.receptor
    effect = SIGNS[channel.side] * receptor.gain * receptor.jump
    if receptor.kind != "conductance" and (effect < 0).all():
        return "inh"
    if not (effect > 0).all():
        return None
    if receptor.kind != "conductance":
        return "exc"
    is_lowest = all((receptor.reversal <= other.receptor.reversal).all() for other in channels)
    has_rival = any(
        other.port != channel.port and (other.receptor.reversal > receptor.reversal).all() for other in channels
    )
    return "inh" if channel.side or (is_lowest and has_rival) else "exc"


def _check_ports(assigned: dict[str, Channel], uses: Uses) -> None:
    """A projection has one port, so its two signs must go to the first excitatory receptor and the inhibitory one."""
    for port, side in uses.channels:
        if (port, 1 - side) in uses.channels and assigned[SIDES[side]][:2] != (port, side):
            raise NotStandard("a weight's sign does not choose between excitation and inhibition")
    if "exc2" in assigned and (assigned["exc"].receptor.reversal != assigned["exc2"].receptor.reversal).any():
        raise NotStandard("its two excitatory conductances have different reversal potentials")


def _check_states(population: Population, membrane: Membrane, assigned: Collection[Channel], uses: Uses) -> None:
    kept = [channel.receptor.state for channel in assigned if channel.port]
    for state in dict.fromkeys(receptor.state for receptor in membrane.receptors if receptor.kind != "delta"):
        if state in uses.probed and kept.count(state) > 1:
            raise NotStandard(f"its recorded state '{state}' would be split in two")
        if state not in kept and (state in uses.probed or population.values[state].any()):
            raise NotStandard(f"no receptor is left for its state '{state}'")


def without_rise_times(population: Population, dt: float, probed: Collection[str]) -> tuple[Population, set[str]]:
    """Replaces each alpha synapse by the exponential one with the same time constant and charge, and names those.

    In an alpha synapse, input raises a state `rise`, which decays and drives a current that decays just as fast.
    """
    model = population.model
    if model.dynamics is None:
        return population, set()
    reader = NeuronReader(population, dt)
    derivatives = dict(model.dynamics.derivatives)
    rates = {state: reader.terms(rate) for state, rate in derivatives.items()}
    step = dict(model.step)
    values = dict(population.values)
    params = dict(model.params)
    states = dict(model.states)
    currents = set()
    for rise in [state for state in model.step if rates.get(state, {}).keys() == {(model.var(state),)}]:
        own = (model.var(rise),)
        driven = [state for state in rates if state != rise and any(own[0] in term for term in rates[state])]
        if len(driven) != 1 or driven[0] in {*step, *model.reset} or rise in model.reset:
            continue
        [current] = driven
        terms = rates[current]
        decay = (model.var(current),)
        if terms.keys() != {own, decay} or not np.allclose(terms[decay], rates[rise][own], rtol=1e-9, atol=0):
            continue
        if rise in probed or values[rise].any() or values[current].any():
            raise NotStandard(f"'{rise}' is recorded, or its alpha synapse '{current}' does not start at rest")
        gain = f"$gain.{current}"
        params[gain] = Variable()
        values[gain] = np.asarray(-terms[own] / terms[decay])
        at_rest = {rise: const(0.0)}
        step[current] = model.var(current) + var(gain) * substitute(step.pop(rise), at_rest)
        derivatives[current] = substitute(derivatives[current], at_rest)
        del derivatives[rise], states[rise]
        currents.add(current)
    if not currents:
        return population, currents
    dynamics = replace(model.dynamics, derivatives=derivatives)
    model = replace(model, params=params, states=states, step=step, dynamics=dynamics)
    return replace(population, model=model, values=values), currents
