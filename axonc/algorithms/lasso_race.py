"""How long a chip and this processor each take to bring a convolutional LASSO near its optimum.

The chip's time and energy are modelled, and the processor's time is measured. Neither includes setting the problem up,
or the checks that find when the objective is near enough.
"""

import itertools
import timeit
from collections import deque
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from axonc.algorithms.fista import Fista
from axonc.algorithms.problem import Solution, growing
from axonc.algorithms.sparse_coding import convolutional_lasso, with_channels
from axonc.api.running import run
from axonc.compiler.diagnostics import InputError
from axonc.compiler.ir.types import Array
from axonc.frontends.builder.values import checks
from axonc.runtime.recording.recording import Recording

_WITHIN = checks.Range(1e-4, 1)  # below that, FISTA's single precision would matter
_GAP = 0.1  # of `within`: the most by which the optimum may be uncertain. The estimate is far nearer than this bound
_CHECK_EVERY = 20  # iterations between two looks at that gap
_MOST_ITERATIONS = 100_000
_TIMINGS = 5

# The lengths of run after which the chip's code is judged: each is 9% more than the last.
_LENGTHS = np.unique(np.geomspace(2**6, 2**18, 97).round().astype(int)).tolist()
_FIRST_RUN = 2**11


@dataclass(frozen=True)
class Race:
    optimum: float  # of the objective
    chip: Solution[Array]  # the shortest run that came near enough, or else the longest that was tried
    chip_arrived: bool  # whether it did
    fista_iterations: int
    fista_seconds: float  # measured: the least wall time of a few runs, in single precision


def race_lasso(
    filters: ArrayLike,
    image: ArrayLike,
    lam: float,
    *,
    stride: int = 1,
    positive: bool = True,
    within: float = 0.01,
    target: str = "loihi",
    **options: Any,
) -> Race:
    """Runs `convolutional_lasso` and FISTA, each until the objective is at most `1 + within` times the optimum.

    `options` are those of `Problem.solve`.
    """
    if target is None:
        raise InputError("only a chip has a modelled time", help="give a target, such as 'loihi'")
    within = checks.scalar("within", within, within=_WITHIN)
    problem = convolutional_lasso(filters, image, lam, stride=stride, positive=positive, steps=1, target=target)
    arguments = (*with_channels(filters, image), float(lam), int(stride), positive)
    judge = Fista(*arguments, np.float64)
    optimum = _optimum(judge, _GAP * within)

    def is_near(code: Array) -> bool:
        return judge.objective(code) <= (1 + within) * optimum

    def settled(recording: Recording) -> int | None:
        lengths = (length for length in _LENGTHS if length <= recording.steps)
        return next((length for length in lengths if is_near(problem.decode(replace(recording, steps=length)))), None)

    attempts = growing(_LENGTHS[-1], _FIRST_RUN)
    search = replace(problem, attempts=attempts, settled=settled, corrected=lambda recording: None).solve(**options)
    assert search.build
    # A run's first steps are its busiest, so the price is that of a run of just this length.
    recording = run(search.build, search.steps)
    chip = replace(search, answer=problem.decode(recording), recording=recording)

    fista = Fista(*arguments, np.float32)
    iterations = next(number for number, code in enumerate(fista.codes(), 1) if is_near(code))
    timings = timeit.repeat(lambda: deque(itertools.islice(fista.codes(), iterations), 1), number=1, repeat=_TIMINGS)
    return Race(optimum, chip, is_near(chip.answer), iterations, min(timings))


def _optimum(fista: Fista, gap: float) -> float:
    for code in itertools.islice(fista.codes(), 0, _MOST_ITERATIONS, _CHECK_EVERY):
        value = fista.objective(code)
        if value <= (1 + gap) * fista.lower_bound(code):
            return value
    raise InputError(f"FISTA has not found the optimum in {_MOST_ITERATIONS:,} iterations", help="give a larger lam")
