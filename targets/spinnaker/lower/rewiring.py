"""Chooses the words of a rule that rewires: its chances, and the room that its rows need."""

import math
from dataclasses import replace
from typing import NoReturn

import numpy as np

from axonc.compiler.diagnostics import DoesNotFit
from axonc.compiler.ir.rule import KEY_PARAMS
from axonc.compiler.ir.types import Array
from axonc.targets.spinnaker.format.layouts import PLASTIC_ROWS, STATIC_ROWS, TAGGED_ROWS
from axonc.targets.spinnaker.format.rewiring import CERTAIN, distances, initial_slots
from axonc.targets.spinnaker.lower.rewiring_rule import Rewiring
from axonc.targets.spinnaker.lower.timing_rule import TimingRule

_QUICKER = 16  # where synapses move: how many times sooner a vacant slot is filled than a weak synapse goes
_MOST_NEURONS = 256  # on a core
_ROW_SPREAD = 4  # standard deviations by which a row may exceed its mean
_LONGEST_TABLE = 4096  # entries, by the square of the distance


def in_two_steps(rewiring: Rewiring) -> Rewiring:
    """A core cannot move a synapse. It removes it, and soon forms another."""
    if not rewiring.moves:
        return rewiring
    period = max(rewiring.period // _QUICKER, 1)
    weak, strong = (chance * period / rewiring.period for chance in (rewiring.weak_chance, rewiring.strong_chance))
    formation = (min(_QUICKER * max(weak, strong), 1.0),)
    return replace(rewiring, period=period, weak_chance=weak, strong_chance=strong, formation=formation)


def rewiring_words(rule: TimingRule, unit: float, targets: int) -> tuple[dict[str, int], tuple[int, ...]]:
    """Also returns the table by distance. `unit` is that of the weights, and has their sign."""
    projection = rule.projection
    assert rule.rewiring and projection.plasticity
    rewiring = in_two_steps(rule.rewiring)
    formation = np.rint(np.array(rewiring.formation) * CERTAIN).astype(int)
    formation = formation[: np.flatnonzero(formation).max(initial=0) + 1]
    if len(formation) > _LONGEST_TABLE:
        fault = f"it forms synapses {math.isqrt(len(formation))} neurons away; a core has a table up to "
        _refuse(rule, fault + str(math.isqrt(_LONGEST_TABLE)), "narrow its reach, or let distance play no part")
    row_synapses, most_neurons = _room(rule, rewiring, formation)
    words = {
        "period": rewiring.period,
        "sources": len(projection.pre),
        "targets": targets,
        "weight_sign": -1 if unit < 0 else 1,
        "grid_rows": rewiring.grid[0],
        "grid_columns": rewiring.grid[1],
        "new_weight": round(rewiring.new_weight / abs(unit)),
        "least_strong": min(round(rewiring.threshold / abs(unit)) + rewiring.is_weak_at_threshold, CERTAIN),
        "weak_chance": round(rewiring.weak_chance * CERTAIN),
        "strong_chance": round(rewiring.strong_chance * CERTAIN),
        "row_synapses": row_synapses,
        "most_neurons": most_neurons,
    }
    words |= {name: int(projection.plasticity.params[name]) for name in KEY_PARAMS}
    return words, tuple(formation.tolist())


def _refuse(rule: TimingRule, fault: str, help: str) -> NoReturn:
    projection = rule.projection
    message = f"the rewiring of '{projection.name}' does not fit on spinnaker"
    raise DoesNotFit(message, projection.span, notes=[fault], help=help)


def _room(rule: TimingRule, rewiring: Rewiring, formation: Array) -> tuple[int, int]:
    """The synapses that a row has room for, and the most neurons of a core for which that is enough."""
    rows = TAGGED_ROWS if rule.modulation else PLASTIC_ROWS if rule.learns else STATIC_ROWS
    sources = len(rule.projection.pre)
    slots, _ = initial_slots(rule.projection)
    slot_counts = np.bincount(slots["target"])
    most_slots = int(slot_counts.max())
    if most_slots > rows.capacity:
        fault = f"a neuron has {most_slots:,} slots, and a core's table has {rows.capacity} for each"
        _refuse(rule, fault, "give each neuron fewer synapses")

    # The slots of some neighbouring targets, shared out among the sources that they draw.
    targets = np.flatnonzero(slot_counts)[:_MOST_NEURONS]
    squares = distances(np.arange(sources), targets[:, None], *rewiring.grid)
    chances = np.append(formation, 0)[np.minimum(squares, len(formation))]
    shares = slot_counts[targets, None] * chances / np.maximum(chances.sum(axis=1, keepdims=True), 1)
    mean = np.cumsum(shares, axis=0).max(axis=1)
    needed = np.ceil(mean + _ROW_SPREAD * np.sqrt(mean))
    formed = slots[slots["source"] >= 0]
    neurons = len(targets)
    while True:
        at_first = _longest_row(formed, neurons)
        longest = max(int(needed[neurons - 1]), at_first, most_slots)
        if longest <= rows.capacity or neurons == 1:
            is_unlimited = neurons == len(slot_counts)
            return min(longest, rows.capacity), _MOST_NEURONS if is_unlimited else neurons
        neurons = max(neurons * rows.capacity // longest, 1)


def _longest_row(synapses: Array, neurons: int) -> int:
    """The most synapses that one source has on any run of so many targets."""
    keys = np.sort(synapses["source"].astype(np.int64) << 32 | synapses["target"])
    return int((keys.searchsorted(keys + neurons) - np.arange(len(keys))).max(initial=0))
