"""Spike sources. They are populations like any other, whose models have no inputs."""

import math
from collections.abc import Callable
from dataclasses import replace
from functools import cache, lru_cache

import numpy as np
from numpy.typing import ArrayLike

from axonc.compiler.arrays import compact
from axonc.compiler.diagnostics import InputError, Span
from axonc.compiler.ir.evaluate import evaluate
from axonc.compiler.ir.expr import Expr, Table, const, lookup, select, substitute, var
from axonc.compiler.ir.model import FED, FED_VALUE, RANDOM_PARAMS, Model, Variable, random_bits, random_values
from axonc.compiler.ir.network import Population
from axonc.compiler.ir.random import Key
from axonc.compiler.ir.routines import exp, log
from axonc.compiler.ir.stimuli import CHANNEL, IS_ACTIVE, START, STOP, Timing, scheduled, window_values
from axonc.compiler.ir.types import I32, U32, Array

MAX_SPIKES_PER_STEP = 10_000  # the largest mean of a Poisson source
_LONGEST_SCAN = 32  # up to here, comparing with every threshold vectorises and beats a binary search
_FEWEST_WITH_SPARES = 8
NEVER = 2**32 - 1  # a Poisson threshold that no draw exceeds
# Counts are tabulated to this many standard deviations above the mean, and then some more for the sake of small means.
_POISSON_SIGMAS = 7
_POISSON_SPARE_COUNTS = 12
_LEAST_MEAN = 1e-300  # keeps the logarithm finite
_COIN_BITS = 31  # one fewer than a word, so that the threshold for p = 1 fits in one

_SPIKE_LIST = Model("spike_list", spike=FED, kind="spike_list")
_INPUT = Model("input", spike=FED, kind="input")
# An input that may be fed real values counts spikes like any other, until a run does so: see `valued_inputs.py`.
_VALUED_INPUT = Model("valued_input", spike=FED, kind="input")
FED_VALUES = Model(_VALUED_INPUT.name, payload=FED_VALUE, kind="input")
_COIN = Model(
    "coin",
    {"p": Variable(), "$threshold": Variable(U32), **RANDOM_PARAMS},
    spike=(random_bits() >> (32 - _COIN_BITS)) < var("$threshold", U32),
    kind="coin",
)
_POISSON_PARAMS = {"rate": Variable(unit="Hz"), **RANDOM_PARAMS}


def external_input(name: str, shape: tuple[int, ...], span: Span | None = None, values: bool = False) -> Population:
    return Population(name, shape, _VALUED_INPUT if values else _INPUT, span=span)


def takes_values(population: Population) -> bool:
    return population.model.is_input and population.model.name == _VALUED_INPUT.name


def expected_spikes(source: Population, dt: float) -> Array:
    """The mean number of spikes that a random source sends in a step, at its busiest: one number, or one each."""
    if source.model.is_poisson:
        return np.asarray(source.values["rate"] * dt)
    return source.values["p"]


def spike_list(
    name: str, shape: tuple[int, ...], steps: ArrayLike, neurons: ArrayLike, span: Span | None = None
) -> Population:
    """A source in which `neurons[i]` spikes in `steps[i]`."""
    rows = np.column_stack([steps, neurons]).astype(np.int64)
    by_step_then_neuron = np.lexsort((rows[:, 1], rows[:, 0]))
    return Population(name, shape, _SPIKE_LIST, schedule=rows[by_step_then_neuron], span=span)


def most_listed_spikes(schedule: Array) -> int:
    """The most that one neuron of a spike list sends in one step."""
    _, repeats = np.unique(schedule, axis=0, return_counts=True)
    return int(repeats.max(initial=0))


def coin(name: str, shape: tuple[int, ...], p: ArrayLike, key: Key, span: Span | None = None) -> Population:
    """A source whose neurons spike once in a step with probability p."""
    p = compact(np.asarray(p, float))
    threshold = np.rint(p * 2.0**_COIN_BITS)
    values = {"p": p, "$threshold": np.asarray(threshold, np.uint32)}
    return Population(name, shape, _COIN, values | random_values(key, math.prod(shape)), span=span)


def poisson(
    name: str,
    shape: tuple[int, ...],
    rate: ArrayLike,
    dt: float,
    key: Key,
    span: Span | None = None,
    timing: Timing | None = None,
    spare: bool = False,
) -> Population:
    """A step's count is the number of integer thresholds that one random word exceeds.

    If `timing` has rates, they replace `rate`, which becomes each neuron's highest. With `spare` thresholds, which no
    word exceeds, a few models serve all rates.
    """
    is_scheduled = timing is not None and timing.rates is not None
    rates = timing.rates if timing and timing.rates is not None else compact(np.asarray(rate, float))
    rate = compact(np.asarray(rates.max(axis=0))) if is_scheduled else rates
    if rate.max() * dt > MAX_SPIKES_PER_STEP:
        raise InputError(
            f"a rate of {rate.max():g} Hz is {rate.max() * dt:g} spikes a step; the limit is {MAX_SPIKES_PER_STEP:,}",
            span,
            help="lower the rate and raise the weight, or use a constant input",
        )
    means, row = np.unique(rates * dt, return_inverse=True)
    thresholds = _poisson_thresholds(means)
    if spare:
        thresholds = _with_spares(thresholds)
    values = {"rate": rate, **random_values(key, math.prod(shape))}
    length = thresholds.shape[1]
    if timing and timing.steps is not None:
        model = _scheduled_poisson(thresholds, timing.steps, row.reshape(rates.shape))
        values[CHANNEL.value] = np.arange(math.prod(shape), dtype=np.int32)
    elif length <= _LONGEST_SCAN:
        model = _scanning_poisson(length)
        for count in range(length):
            values[f"$above{count}"] = np.asarray(thresholds[row, count])
    else:
        model = _searching_poisson(thresholds)
        values["$row"] = row.astype(np.int32)
    if timing:
        model = _in_window(model)
        values |= window_values(timing.start, timing.stop)
    return Population(name, shape, model, values, span=span, timing=timing)


def _with_spares(thresholds: Array) -> Array:
    length = thresholds.shape[1]
    if length > _LONGEST_SCAN:
        return thresholds
    padded = max(_FEWEST_WITH_SPARES, 1 << (length - 1).bit_length())
    with_spares = np.full((len(thresholds), padded), NEVER, thresholds.dtype)
    with_spares[:, :length] = thresholds
    return with_spares


@lru_cache(maxsize=256)
def _in_window(model: Model) -> Model:
    assert model.spike is not None
    params = {**model.params, START.value: Variable(I32), STOP.value: Variable(I32)}
    return replace(model, params=params, spike=select(IS_ACTIVE, model.spike, 0))


def _scheduled_poisson(thresholds: Array, steps: Array, rows: Array) -> Model:
    """Takes its row of thresholds from a schedule. Until that begins, it takes an added row that never fires."""
    silent_row = len(thresholds)
    searching = _searching_poisson(np.pad(thresholds, ((0, 1), (0, 0)), constant_values=NEVER))
    assert searching.spike is not None
    row = scheduled(steps, rows.astype(np.int32), before=silent_row)
    params = _POISSON_PARAMS | {CHANNEL.value: Variable(I32)}
    return replace(searching, params=params, spike=substitute(searching.spike, {"$row": row}))


def _poisson_thresholds(means: Array) -> Array:
    """[mean, k]: the count exceeds k when the random word exceeds this. The means ascend."""
    largest = means[-1]
    counts = np.arange(int(largest + _POISSON_SIGMAS * math.sqrt(largest)) + _POISSON_SPARE_COUNTS)
    log_means = _portably(log, np.maximum(means, _LEAST_MEAN))
    probabilities = _portably(exp, np.outer(log_means, counts) - means[:, None] - _log_factorials(len(counts)))
    cumulative = np.cumsum(probabilities, axis=1)
    words_up_to = np.rint(cumulative / cumulative[:, -1:] * 2.0**32)
    thresholds = np.clip(words_up_to - 1, 0, NEVER).astype(np.uint32)
    reachable = int((thresholds < NEVER).sum(axis=1).max())
    return np.asarray(thresholds[:, : max(1, reachable)])


@lru_cache(maxsize=256)
def _log_factorials(count: int) -> Array:
    return np.cumsum(_portably(log, np.maximum(np.arange(count), 1)))


def _portably(function: Callable[[Expr], Expr], values: Array) -> Array:
    """Applies one of the IR's routines, which give the same bits on every machine, as NumPy's do not."""
    return evaluate(function(var("x")), {"x": values.ravel()}).reshape(values.shape)


@cache
def _scanning_poisson(length: int) -> Model:
    """Compares the random word with each threshold, which is a parameter."""
    names = [f"$above{k}" for k in range(length)]
    count = const(0, I32)
    for name in names:
        count = select(random_bits() > var(name, U32), count + 1, count)
    params = _POISSON_PARAMS | dict.fromkeys(names, Variable(U32))
    return Model("poisson", params, spike=count, kind="poisson")


def _searching_poisson(thresholds: Array) -> Model:
    """A binary search, without branches, in the neuron's row of thresholds. Rows are padded to a power of two."""
    length = thresholds.shape[1]
    bits = length.bit_length()
    padding = (1 << bits) - length
    table = Table(np.pad(thresholds, ((0, 0), (0, padding)), constant_values=NEVER).ravel())
    row_start = var("$row", I32) << bits
    count = const(0, I32)
    for bit in reversed(range(bits)):
        stride = 1 << bit
        threshold = lookup(table, row_start + count + (stride - 1))
        count = select(random_bits() > threshold, count + stride, count)
    return Model("poisson", _POISSON_PARAMS | {"$row": Variable(I32)}, spike=count, kind="poisson")
