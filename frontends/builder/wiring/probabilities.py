"""The `p` of `random(p)`, where it is an array or a formula: checked, and turned into a connector."""

from collections.abc import Callable
from typing import Any

import numpy as np

from axonc.compiler.arrays import masked_as_zero
from axonc.compiler.ir.expr import Expr, lookup, rewrite, select, variables, walk
from axonc.compiler.ir.network import POST, PRE, SYNAPSE
from axonc.compiler.ir.pair_connectors import RandomByFormula
from axonc.compiler.ir.shells import plan_shells
from axonc.compiler.ir.space import AXES, MEASURES, OFFSETS, Positions, Space, reads_space
from axonc.compiler.ir.types import F64, I32, Array
from axonc.frontends import limits
from axonc.frontends.builder.values import checks
from axonc.frontends.builder.values.checks import ArgumentError
from axonc.frontends.builder.values.terms import Term, bind, draws, fresh_draw
from axonc.frontends.builder.values.units import PURE
from axonc.frontends.builder.wiring.selections import Selection

_CHECKED_PAIRS = 1 << 20  # about the most on which a formula is tried
_FEWEST_CHECKED_TARGETS = 4
_ROUNDING = 1e-9  # by which a probability may pass 1
# A formula is refused if it has to be tried on so many pairs, and on so many for each synapse.
_MOST_CANDIDATES = 10**10
_MOST_CANDIDATES_PER_SYNAPSE = 100


def checked_probability(p: Any) -> Term | Array:
    """A formula, or numbers from 0 to 1."""
    p = checks.magnitude("p", masked_as_zero(p), PURE)
    if isinstance(p, float):
        return np.array(checks.scalar("p", p, PURE, checks.PROBABILITY))
    return p if isinstance(p, Term) else checks.numbers("p", p, PURE, checks.PROBABILITY)


def by_formula(
    p: Term | Array, pre: Selection, post: Selection, find_space: Callable[[], Space], skips_self: bool
) -> RandomByFormula:
    """The connector, but for its key."""
    formula = _formula(p, pre, post)
    space = None
    if reads_space(formula):
        space = find_space()
    elif not {PRE - POST, POST - PRE}.isdisjoint(walk([formula])):
        formula, space = _along_a_line(formula, pre, post)
    if skips_self:
        formula = select(PRE.eq(POST), 0.0, formula)
    limits.check_array(pre.size)
    shells = plan_shells(formula, pre.neurons, post.neurons, space)
    connector = RandomByFormula(pre.size, post.size, formula, (0, 0), pre.neurons, post.neurons, space, *shells)
    _try_out(connector)
    return connector


def _formula(p: Term | Array, pre: Selection, post: Selection) -> Expr:
    def table(values: Array) -> Expr:
        checks.numbers("p", values)
        if values.shape == (post.size, 1):
            return lookup(values, SYNAPSE // max(pre.size, 1))
        if values.shape == (1, pre.size):
            return lookup(values, SYNAPSE % max(pre.size, 1))
        return lookup(checks.one_each("p", values, (post.size, pre.size), "pairs"), SYNAPSE)

    if not isinstance(p, Term):
        return table(p)
    (formula,) = bind([p.expr], lambda _: fresh_draw(), table)
    if draws(walk([formula])):
        raise ArgumentError("p", "'p' cannot be random", "give its mean, which joins each pair just as often")
    if variables(formula).keys() - variables(SYNAPSE, PRE, POST, *MEASURES).keys():
        help = "use numbers, arrays, synapse.distance, synapse.pre and synapse.post"
        raise ArgumentError("p", "'p' reads something that a pair of neurons does not have", help)
    return formula.to(F64)


def _along_a_line(formula: Expr, pre: Selection, post: Selection) -> tuple[Expr, Space]:
    """Reads the difference of two neurons' numbers as an offset, so that such a formula too is drawn locally."""
    offset = OFFSETS[0].to(I32)
    differences = {POST - PRE: offset, PRE - POST: -offset}
    [formula] = rewrite([formula], lambda node: differences.get(node, node))
    lines = []
    for end in (pre, post):
        limits.check_array(end.population.size)
        lines.append(Positions(np.arange(end.population.size, dtype=float)[:, None]))
    return formula, Space(lines[0], lines[1], period=(0.0,) * len(AXES), axes=(0,))


def _try_out(connector: RandomByFormula) -> None:
    """Checks the formula on the candidates of some targets, which in a small projection are all of them."""
    targets = connector.sample_targets(max(_FEWEST_CHECKED_TARGETS, _CHECKED_PAIRS // max(connector.n_pre, 1)))
    tried = 0
    expected = 0.0
    for pre, post, p, ceiling in connector.candidates(targets):
        wrong = np.flatnonzero(~(p <= 1 + _ROUNDING))
        if wrong.size:
            first = wrong[:1]
            place = f"from neuron {connector.pre.take(pre[first])[0]} to neuron {connector.post.take(post[first])[0]}"
            message = f"'p' must be a number of at most 1, and is {p[first[0]]:g} {place}"
            raise ArgumentError("p", message, "guard the formula: min(p, 1), or a if condition else b")
        tried += len(p)
        expected += np.maximum(p, 0).sum() / ceiling
    in_all = tried * connector.n_post // max(len(targets), 1)
    if in_all > _MOST_CANDIDATES and tried > _MOST_CANDIDATES_PER_SYNAPSE * expected:
        message = f"'p' would have to be worked out for {in_all:,} pairs, of which few get a synapse"
        raise ArgumentError("p", message, "say how far it reaches: where(synapse.distance < 200 um, p, 0)")
