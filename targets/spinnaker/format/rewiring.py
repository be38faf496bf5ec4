"""Structural plasticity, as the lowered network has it (Bamford, Murray and Willshaw 2010).

Each target has a fixed number of *slots*. A vacant slot picks a source at random, and forms a synapse from it with a
chance that depends on their distance. A synapse is removed with one of two chances, by whether it is weak.

Here each slot draws from the model's own stream, so the wiring does not depend on the cut. A binary draws with the
chip's generator, at the same rates; see `rewiring_region.py`.
"""

from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path

import numpy as np

from axonc.compiler.ir.axons import canonical_wiring, synapse_values
from axonc.compiler.ir.drawing import extremes
from axonc.compiler.ir.evaluate import evaluate
from axonc.compiler.ir.expr import Expr, Table, lookup, minimum, select, var, variables
from axonc.compiler.ir.model import Variable
from axonc.compiler.ir.network import POST, SYNAPSE, Projection
from axonc.compiler.ir.random import uniform
from axonc.compiler.ir.rule import KEY_PARAMS, SOURCE, WEIGHT, Periodic, Rule, State, rule_bits
from axonc.compiler.ir.types import F64, I32, U32, Array
from axonc.targets.spinnaker.format.deferred_stdp import TAG

CERTAIN = (1 << 31) - 1  # a chance of 1
VACANT = -1  # a slot's source
FORMATION = "formation"  # the table of the chance to form a synapse, by the square of the distance
REWIRING_WORDS = (
    *("period", "weight_sign"),
    *("sources", "targets"),  # the sizes of the two populations
    *("grid_rows", "grid_columns"),  # of the torus on which sources and targets lie, row by row
    "new_weight",
    "least_strong",  # the magnitude of the least weight that is not weak
    *("weak_chance", "strong_chance"),  # of removal, in one period
    "row_synapses",  # those that a row has room for
    "most_neurons",  # on a core, so that rows have that room
)
INDEX = var("$index", U32)  # a slot's id, by which it draws
_PLACE = var("$place", I32)  # a target's number
INITIAL = {INDEX.value: SYNAPSE.to(U32), _PLACE.value: POST}
_LUCK_DRAW = 0
_PARTNER_DRAW = 1
SLOT = np.dtype([("target", "<i4"), ("source", "<i4"), ("id", "<u4")])


def squared_distance(first: Expr, second: Expr, rows: Expr, columns: Expr) -> Expr:
    """Between two neurons on a torus. On one that has a single row or column, that direction does not count."""

    def around(apart: Expr, length: Expr) -> Expr:
        return select(length > 1, minimum(abs(apart), abs(length - abs(apart))), 0)

    down = around(first // columns - second // columns, rows)
    across = around(first % columns - second % columns, columns)
    return down * down + across * across


def evaluate_grid(formula: Expr, known: Mapping[str, Array]) -> Array:
    """`evaluate`, for arrays of several dimensions that broadcast."""
    read = {name: known[name] for name in variables(formula)}
    shape = np.broadcast_shapes(*(values.shape for values in read.values()))
    flat = {name: np.broadcast_to(values, shape).ravel() if values.ndim else values for name, values in read.items()}
    return evaluate(formula, flat).reshape(shape)


def distances(sources: Array, targets: Array, rows: int, columns: int) -> Array:
    """`squared_distance`, of arrays that broadcast."""
    known = {"sources": sources, "targets": targets, "rows": rows, "columns": columns}
    formula = squared_distance(*(var(name, I32) for name in known))
    return evaluate_grid(formula, {name: np.asarray(value, np.int32) for name, value in known.items()})


def with_rewiring(rule: Rule, formation: tuple[int, ...]) -> Rule:
    word = {name: var(name, I32) for name in REWIRING_WORDS}
    weight = rule.var(WEIGHT)
    luck = (rule_bits(INDEX, _LUCK_DRAW) >> 1).to(I32)
    partner = (uniform(rule_bits(INDEX, _PARTNER_DRAW)) * word["sources"].to(F64)).to(I32)
    distance = squared_distance(partner, _PLACE, word["grid_rows"], word["grid_columns"])
    is_vacant = SOURCE < 0
    forms = is_vacant & (luck < lookup(Table(np.array([*formation, 0], np.int32)), distance))
    goes = ~is_vacant & (luck < select(abs(weight) < word["least_strong"], word["weak_chance"], word["strong_chance"]))
    assign = {
        SOURCE.value: select(forms, partner, select(goes, VACANT, SOURCE)),
        WEIGHT: select(forms, word["new_weight"], select(goes, 0, weight)),
    }
    if TAG in rule.states:
        assign[TAG] = select(goes, 0, rule.var(TAG))
    states = {SOURCE.value: State(type=I32), INDEX.value: State(type=U32), _PLACE.value: State("post", I32)}
    return replace(
        rule,
        params={**rule.params, **dict.fromkeys(word, Variable(I32)), **KEY_PARAMS},
        states={**rule.states, **states},
        periodic=(Periodic(word["period"], assign),),
    )


def delay_of(projection: Projection) -> int:
    """All of its synapses have the same."""
    return int(extremes(projection, projection.delay)[0])


def initial_slots(projection: Projection, onto: range | None = None) -> tuple[Array, Array]:
    """The `SLOT` and the weight of each of a projection's slots, in canonical order."""
    assert projection.plasticity
    wiring = canonical_wiring(projection, onto)
    synapses = projection.realise(wiring)
    slots = np.zeros(len(wiring.id), SLOT)
    slots["target"] = synapses.post
    slots["id"] = wiring.id
    given = projection.plasticity.initial.get(SOURCE.value)
    source = wiring.pre if given is None else evaluate(given, synapse_values(synapses))
    slots["source"] = np.where((source >= 0) & (source < len(projection.pre)), source, VACANT)
    return slots, synapses.weight


def slots_file(folder: Path, number: int) -> Path:
    """Of the rule with this place in `rules.json`. Rows hold no vacant slots, and do not say which slot is which."""
    return folder / f"slots{number}.npy"
