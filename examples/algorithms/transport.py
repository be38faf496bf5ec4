"""Solves the two problems of particle transport in Smith et al. (2022) with random walks.

In the first, a particle scatters between two directions or is absorbed, and there is a closed form. In the second,
particles from a source in the middle of a slab fly, scatter and leave through its faces. Its steady angular flux is
compared with source iteration on the same mesh.
"""

import common
import numpy as np

from axonc import algorithms

RUNS = 40
# Chance alone puts about one value in 200 beyond three standard errors, and neighbouring values stray together.
STANDARD_ERRORS = 3
GOAL = 0.95  # the share of the values that must lie within them

# The two states. The rates are per unit of time.
SCATTERING = 5
ABSORPTION = 0.5
INITIAL_FLUX = np.array([5, 3])
TIMES = np.linspace(0.25, 5, 20)

# The slab, from -1 to 1. A direction is the cosine of the angle to its axis, and the scattering is per unit of length.
CELLS = 16
DIRECTIONS = 6
SLAB_SCATTERING = 0.15
DX = 2 / CELLS
POSITIONS = (np.arange(CELLS) + 0.5) * DX - 1
COSINES = (np.arange(DIRECTIONS) + 0.5) * 2 / DIRECTIONS - 1
SOURCE = 0.015 * (abs(POSITIONS) < 0.5)


def two_states(target, seed):
    """A particle that scatters takes either direction with equal chance."""
    jumps = np.full((2, 2), SCATTERING / 2)
    return algorithms.diffusion(
        INITIAL_FLUX, TIMES, a=0, c=-ABSORPTION, jumps=jumps, runs=RUNS, target=target, seed=seed
    ).solve()


def closed_form():
    """The mean of the two fluxes falls by absorption, and their difference by scattering too."""
    mean = INITIAL_FLUX.mean()
    unmixed = np.outer(np.exp(-SCATTERING * TIMES), INITIAL_FLUX - mean)
    return np.exp(-ABSORPTION * TIMES)[:, None] * (mean + unmixed)


def slab(target, seed):
    """The grid is [position, direction]. Scattering is a jump to any direction at the same position."""
    scattering = np.full((DIRECTIONS, DIRECTIONS), SLAB_SCATTERING / DIRECTIONS)
    return algorithms.diffusion(
        np.zeros((CELLS, DIRECTIONS)),
        np.inf,
        a=0,
        b=(-COSINES, 0),
        source=SOURCE[:, None],
        jumps=np.kron(np.eye(CELLS), scattering),
        dx=DX,
        edges="absorbing",
        upwind=True,
        walkers=50,
        runs=RUNS,
        target=target,
        seed=seed,
    ).solve()


def source_iteration(sweeps=50):
    """Discrete ordinates with step differences: sweeps along each direction, given the last sweep's scattering."""
    flux = np.zeros((CELLS, DIRECTIONS))
    for _ in range(sweeps):
        emitted = SOURCE + SLAB_SCATTERING * flux.mean(axis=1)
        for direction, cosine in enumerate(COSINES):
            streaming = abs(cosine) / DX
            incoming = 0
            for cell in range(CELLS) if cosine > 0 else reversed(range(CELLS)):
                incoming = (emitted[cell] + streaming * incoming) / (SLAB_SCATTERING + streaming)
                flux[cell, direction] = incoming
    return flux


def compare(name, solution, exact, axes, x, labels) -> bool:
    """Draws the walkers' values over the exact curves, and says whether they agree."""
    margin = STANDARD_ERRORS * solution.standard_error
    for curve, label in enumerate(labels):
        (line,) = axes.plot(x, exact[:, curve], label=label)
        axes.errorbar(x, solution.answer[:, curve], margin[:, curve], fmt=".", color=line.get_color())
    axes.set(title=name, ylabel="angular flux")
    axes.margins(y=0.3)
    axes.set_ylim(bottom=0)
    axes.legend(title="direction", ncols=3, loc="upper center")
    error = abs(solution.answer - exact)
    within = error <= margin
    print(
        f"{name}: {within.sum()} of {within.size} values are within {STANDARD_ERRORS} standard errors"
        f" (goal: {GOAL:.0%}); the furthest is {(error / solution.standard_error).max():.1f} away;"
        f" the largest error is {error.max() / exact.max():.1%} of the peak"
    )
    return within.mean() >= GOAL


def example(target, seed, decay, profile):
    met = compare("Two states", two_states(target, seed), closed_form(), decay, TIMES, ["+1", "-1"])
    solution = slab(target, seed)
    met &= compare("Slab", solution, source_iteration(), profile, POSITIONS, [f"{each:+.2f}" for each in COSINES])
    decay.set(xlabel="time")
    profile.set(xlabel="position")
    verdict = "agree" if met else "do not agree"
    return common.Outcome(f"Transport: the walkers (dots) {verdict} with the solutions (lines)", solution, met)


if __name__ == "__main__":
    common.run(example)
