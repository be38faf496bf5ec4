"""Solves u' = L u + f with walkers, where no entry of L off its diagonal is negative.

The walkers at a point stand for u there, so one walk gives u at every point. A move multiplies their expected numbers
by I + L / rate. Where a column of that matrix adds up to less than 1, walkers are absorbed. Where it adds up to more,
a walker that stays may split in two.

If moves came at random with that rate, the mean would follow the equation exactly. So u at any time is the mean of the
counts after 0, 1, 2, ... moves, with Poisson weights, and there is no error from a time step. A source is a start of
its own, whose counts are added up over time. For the steady state, only the number of visits matters.
"""

import math
from typing import Any, NamedTuple

import numpy as np

from axonc import nn
from axonc.algorithms.problem import Problem, counts_of, entry, growing, spikes_of
from axonc.algorithms.walks import exit_tables
from axonc.compiler.diagnostics import DoesNotFit, InputError
from axonc.compiler.ir.types import Array
from axonc.frontends import limits
from axonc.frontends.builder.network import Builder
from axonc.runtime.recording.recording import Recording

_SIGMAS = 6  # of room, in the number of moves and in the count of the fullest point
_MOST_MOVES = 100_000
_STEPS_IN_FLIGHT = 3  # from the last spike of a counter until it is sure that no walker arrives
_FIRST_VISITS = 32  # the first attempt at a steady state lets this many times `walkers` visit a point
_MOST_STEADY_STEPS = 2**20
_ROUNDING = 1e-12  # a chance that counts as none


class Equation(NamedTuple):
    operator: Any  # L, as a sparse matrix
    initial: Array  # u at time 0
    source: Array  # f


class Effort(NamedTuple):
    walkers: int  # that stand for the largest value
    runs: int
    target: str | None
    seed: int


class _Cohort(NamedTuple):
    """Walkers that stand for the positive or the negative part of the initial values or of the source."""

    start: Array  # their expected number at each point
    worth: float  # of one walker
    is_source: bool


class _Routes(NamedTuple):
    """The arguments of the modules, each [node, exit]. Every cohort has its own copy of the points."""

    exits: Array
    chances: Array
    copies: Array


def in_time(equation: Equation, times: Array, effort: Effort) -> Problem[Array]:
    """The answer is each run's estimate of u, [run, time, point]."""
    from scipy.sparse import eye_array

    points = len(equation.initial)
    # Growth that is common to all points is left to the host. Then u never exceeds its start, nor do the counts.
    growth = max(0.0, float(equation.operator.sum(axis=1).max()))
    operator = equation.operator - growth * eye_array(points)
    rate = max(float(_least_rates(operator).max()), 2 * growth, 1 / times.max())
    mean_moves = rate * times.max()
    moves = math.ceil(mean_moves + _SIGMAS * math.sqrt(mean_moves))
    limits.check(moves, _MOST_MOVES, "moves of the walkers", "use a coarser mesh or a shorter time, or time=inf")
    cohorts = _cohorts(equation, effort.walkers)
    start = np.concatenate([cohort.start for cohort in cohorts])
    limits.check_array(effort.runs * moves * 2 * len(start))
    routes = _routes(operator, np.full(points, rate), len(cohorts))
    most = _fullest(effort.walkers, routes, moves)
    period = most + _STEPS_IN_FLIGHT

    net = Builder(duration=moves * period * nn.steps, seed=effort.seed)
    walk = net.add("walk", nn.random_walk(*routes[:2], np.floor(start), moves, period, routes.copies, most))
    _add_fractions(net, start, walk.counters[0])
    net.record(walk.counters.u, every=period * nn.steps)

    def decode(recording: Recording) -> Array:
        moved = _counts_after_moves(recording, moves, most)
        unmoved = np.broadcast_to(start, (recording.trials, 1, len(start)))
        counts = np.concatenate([unmoved, moved], axis=1)  # [run, moves made, node]
        u = np.zeros((recording.trials, len(times), points))
        for cohort, own in zip(cohorts, np.split(counts, len(cohorts), axis=2), strict=True):
            weights_of = _source_weights if cohort.is_source else _initial_weights
            u += cohort.worth * weights_of(times[:, None], np.arange(moves + 1), rate, growth) @ own
        return u

    return Problem(net.build(), decode, effort.target, effort.runs)


def steady(equation: Equation, effort: Effort) -> Problem[Array]:
    """The answer is each run's estimate of the u at which L u + f is 0, [run, 1, point]."""
    rates = _least_rates(equation.operator)  # with no clock, each point can have its own
    cohorts = _cohorts(equation._replace(initial=np.zeros_like(rates)), effort.walkers)
    start = np.concatenate([cohort.start for cohort in cohorts])
    routes = _routes(equation.operator, rates, len(cohorts))
    attempts = growing(max(_MOST_STEADY_STEPS, _FIRST_VISITS * effort.walkers), _FIRST_VISITS * effort.walkers)

    net = Builder(duration=attempts[0] * nn.steps, seed=effort.seed)
    walk = net.add("walk", nn.free_walk(*routes[:2], np.floor(start), routes.copies))
    _add_fractions(net, start, walk.counters)
    net.record(walk.busy)

    def settled(recording: Recording) -> int | None:
        _, step, _ = spikes_of(recording, "walk.busy").T
        ended = int(step.max(initial=0)) + _STEPS_IN_FLIGHT
        return ended if ended <= recording.steps else None

    def decode(recording: Recording) -> Array:
        if settled(recording) is None:
            message = f"some walkers are not yet absorbed after {recording.steps:,} steps"
            raise InputError(message, help="run for longer, or use a coarser mesh, or fewer walkers and more runs")
        visits = counts_of(recording, "walk.counters").reshape(recording.trials, len(cohorts), -1)
        worths = np.array([[cohort.worth for cohort in cohorts]])
        return np.asarray(worths @ visits / rates)

    return Problem(net.build(), decode, effort.target, effort.runs, attempts, settled)


def _cohorts(equation: Equation, walkers: int) -> list[_Cohort]:
    cohorts = []
    for values, is_source in ((equation.initial, False), (equation.source, True)):
        for sign in (1, -1):
            part = np.maximum(sign * values, 0)
            if part.any():
                cohorts.append(_Cohort(part / part.max() * walkers, sign * part.max() / walkers, is_source))
    return cohorts or [_Cohort(np.zeros_like(equation.source), 0.0, False)]


def _add_fractions(net: Builder, start: Array, counters: Any) -> None:
    """A counter starts with a whole number. Random spikes in the first step bring the rest, on average."""
    fractions = start % 1
    if fractions.any():
        spare = net.population("fractions", len(start), nn.poisson(fractions / nn.steps, stop=1 * nn.steps))
        net.connect(spare, counters, nn.one_to_one())


def _least_rates(operator: Any) -> Array:
    """The lowest rate of moves at which each point's chances are not negative. One that splits must also stay."""
    gain = operator.sum(axis=0).clip(min=0)
    return np.asarray(2 * gain - operator.diagonal())


def _routes(operator: Any, rates: Array, cohorts: int) -> _Routes:
    from scipy.sparse import diags_array, hstack

    points = len(rates)
    change = diags_array(1 / rates) @ operator.T  # [from, to]
    gain = change.sum(axis=1)
    splitting = gain.clip(min=0)
    absorbed = (-gain).clip(min=0)
    alone = change + diags_array(1 - 2 * splitting)

    # The outcomes of a move lie side by side: to arrive as no walker, as one, or as two.
    outcomes = hstack([diags_array(absorbed), alone, diags_array(splitting)], format="csr")
    outcomes.data[outcomes.data < _ROUNDING] = 0
    outcomes.eliminate_zeros()
    outcome, chances = exit_tables(outcomes)
    copies, exits = np.divmod(outcome, points)
    own_exits = np.concatenate([exits + cohort * points for cohort in range(cohorts)])
    return _Routes(own_exits, np.tile(chances, (cohorts, 1)), np.tile(copies, (cohorts, 1)))


def _fullest(walkers: int, routes: _Routes, moves: int) -> int:
    """A count that no point will pass. Its mean is at most `walkers`, and each chance to split adds to its variance."""
    splitting = routes.chances[routes.copies > 1].max(initial=0)
    variance_over_mean = 1 + 2 * splitting * moves
    # The square root of such a count is close to normal, even where the count has a long tail.
    root = math.sqrt(walkers) + _SIGMAS * math.sqrt(variance_over_mean) / 2
    return math.ceil(root**2)


def _counts_after_moves(recording: Recording, moves: int, most: int) -> Array:
    """[run, move, node]. At the end of a period the open bank is empty, and the closed one has the walkers."""
    samples = np.rint(entry(recording, "walk.counters.u"))
    if samples.shape[1] < moves:
        raise InputError(f"the run ended before move {moves:,}", help="run the network for its own duration")
    banks = samples.reshape(recording.trials, samples.shape[1], 2, -1)
    move = np.arange(moves)
    closed = 2 ** math.ceil(math.log2(most + 1))
    counts = banks[:, move, (move + 1) % 2] + closed
    if banks[:, move, move % 2].any() or counts.max() > most:
        message = f"the counters lost count of their walkers, of whom a point may hold {most:,}"
        raise DoesNotFit(message, help="use fewer walkers and more runs")
    return np.asarray(counts)


def _initial_weights(time: Array, moves: Array, rate: float, growth: float) -> Array:
    """The chance of so many moves by that time, times the growth that the host applies."""
    from scipy.special import gammaln, xlogy

    return np.asarray(np.exp(xlogy(moves, rate * time) - gammaln(moves + 1) + (growth - rate) * time))


def _source_weights(time: Array, moves: Array, rate: float, growth: float) -> Array:
    """The integral of `_initial_weights` from 0 to that time."""
    from scipy.special import gammainc

    net_rate = rate - growth
    return np.asarray((rate / net_rate) ** moves / net_rate * gammainc(moves + 1, net_rate * time))
