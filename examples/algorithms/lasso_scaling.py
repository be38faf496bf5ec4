"""Races a chip against FISTA on this processor, to within 1% of the optimum of ever larger convolutional LASSOs.

The chip's time and energy are modelled. FISTA's time is measured, and its energy is that time at an assumed power.
"""

import common
import numpy as np

from axonc import algorithms

SIDES = (12, 26, 58, 130, 290)  # of the images
FILTERS = 16
FILTER_SIDE = 4
STRIDE = 2
ACTIVE = 0.02  # the share of the atoms that make up an image
NOISE = 0.01
LAM = 0.1
PROCESSOR_WATTS = 10  # assumed, for one busy core with its share of the memory


def sparse_image(filters, side, rng):
    image = NOISE * rng.normal(size=(side, side))
    positions = (side - FILTER_SIDE) // STRIDE + 1
    for one, row, column in np.argwhere(rng.random((FILTERS, positions, positions)) < ACTIVE):
        patch = image[row * STRIDE :, column * STRIDE :][:FILTER_SIDE, :FILTER_SIDE]
        patch += rng.uniform(0.5, 1.5) * filters[one]
    return image


def crossing(atoms, chip, processor):
    """The size from which the chip stays ahead, between two that were tried; or None if they do not cross so."""
    lead = np.log(processor / chip)
    behind = np.flatnonzero(lead < 0)
    if not behind.size or behind[-1] == len(atoms) - 1:
        return None
    around = slice(behind[-1], behind[-1] + 2)
    return float(np.exp(np.interp(0, lead[around], np.log(atoms[around]))))


def draw(axes, quantity, atoms, curves):
    """`curves` has the chip's values and then the processor's, by their labels."""
    for label, values in curves.items():
        axes.loglog(atoms, values, "o-", label=label)
    chip, processor = curves.values()
    if size := crossing(atoms, chip, processor):
        axes.axvline(size, color="grey", linestyle=":")
        verdict = f"the chip is ahead from about {float(f'{size:.2g}'):,.0f} atoms"
    elif (chip <= processor).all():
        verdict = "the chip is ahead at every size"
    else:
        verdict = "FISTA is ahead at the largest size"
    axes.set(title=verdict, xlabel="atoms", ylabel=quantity)
    axes.legend(loc="lower right")
    print(f"{quantity}: {verdict}")


def example(target, seed, times, energies):
    rng = np.random.default_rng(seed)
    filters = rng.normal(size=(FILTERS, FILTER_SIDE, FILTER_SIDE))
    filters /= np.linalg.norm(filters, axis=(1, 2), keepdims=True)
    races = []
    for side in SIDES:
        race = algorithms.race_lasso(filters, sparse_image(filters, side, rng), LAM, stride=STRIDE, target=target)
        races.append(race)
        chip = race.chip
        print(
            f"{chip.answer.size:,} atoms. {target}, modelled: {chip.steps:,} steps on {chip.build.cores}"
            f" {chip.build.core_word}, {chip.modelled_seconds * 1e3:.3g} ms, {chip.modelled_joules * 1e3:.3g} mJ"
            f"{'' if race.chip_arrived else ', and not within 1%'}."
            f" FISTA, measured: {race.fista_iterations} iterations, {race.fista_seconds * 1e3:.3g} ms"
        )

    atoms = np.array([race.chip.answer.size for race in races])
    seconds = np.array([race.chip.modelled_seconds for race in races])
    joules = np.array([race.chip.modelled_joules for race in races])
    measured = np.array([race.fista_seconds for race in races])
    modelled = f"{target}, modelled"
    assumed = f"FISTA's measured time at an assumed {PROCESSOR_WATTS} W"
    draw(times, "time (s)", atoms, {modelled: seconds, "FISTA on this processor, measured": measured})
    draw(energies, "energy (J)", atoms, {modelled: joules, assumed: measured * PROCESSOR_WATTS})
    arrived = sum(race.chip_arrived for race in races)
    headline = f"LASSO against FISTA: the chip comes within 1% of the optimum at {arrived} of {len(races)} sizes"
    return common.Outcome(headline, races[-1].chip, arrived == len(races))


if __name__ == "__main__":
    common.run(example, target="loihi")
