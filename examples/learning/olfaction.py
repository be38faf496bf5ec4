"""Learns ten odours from one sample each (olfaction.nn), and recalls them when most sensors give noise.

The odours are synthetic: each is a random level for each sensor. No recordings of real sensors are used.
"""

from pathlib import Path

import common
import numpy as np

import axonc

SENSORS = 72
ODOURS = 10
LEVELS = 16
CYCLE = 40  # steps
LEARNING_CYCLES = 2  # the granule cells learn their inputs in the first, and their mitral cell's phase in the second
SNIFF_CYCLES = 5
SAMPLES = 10  # of each odour
RECOGNISED = 0.75  # the least similarity that counts as recall, as in the paper
GOAL = 0.9


def sensor_spikes(sample, cycles):
    """[step, sensor]. The highest level fires first."""
    if not np.isin(sample, range(LEVELS)).all():
        raise axonc.InputError(f"a sample must have whole levels from 0 to {LEVELS - 1}", help="scale and round it")
    one_cycle = np.arange(CYCLE)[:, None] == LEVELS - 1 - np.asarray(sample)
    return np.tile(one_cycle, (cycles, 1))


def learn(loop, cohort, sample):
    """Only the new cohort is plastic, so nothing that was learned before is disturbed."""
    steps = LEARNING_CYCLES * CYCLE
    births = np.zeros((steps, loop.network["births"].size), bool)
    births[:CYCLE, cohort] = True
    loop.clear()
    loop.learn(True, f"cohorts[{cohort}].tuning")
    loop.learn(True, f"cohorts[{cohort}].timing")
    readings = sensor_spikes(sample, LEARNING_CYCLES)
    loop.run(inputs={"readings": readings, "attention": np.ones((steps, 1), bool), "births": births})
    loop.learn(False)


def sniff(loop, sample):
    """The level that each mitral cell's spike stands for, [cycle, sensor], or -1 where it was silent."""
    loop.clear()
    step, cell = loop.run(inputs={"readings": sensor_spikes(sample, SNIFF_CYCLES)}).spikes["mitral"].T
    levels = np.full((SNIFF_CYCLES, len(sample)), -1)
    levels[step // CYCLE % SNIFF_CYCLES, cell] = LEVELS - step % CYCLE
    return levels


def similarity(levels, odours):
    """The Jaccard index of the spikes of each cycle and those of each odour: [cycle, odour]."""
    shared = (levels[:, None] == odours).sum(axis=2)
    spikes = (levels >= 0).sum(axis=1, keepdims=True)
    return shared / (spikes + levels.shape[1] - shared)


def recognised(similarities):
    """The odour that the last cycle recalls, or None."""
    last = similarities[-1]
    return last.argmax() if last.max() > RECOGNISED else None


def occluded(odour, share, rng):
    sample = odour.copy()
    replaced = rng.choice(SENSORS, round(share * SENSORS), replace=False)
    sample[replaced] = rng.integers(LEVELS, size=len(replaced))
    return sample


def main(arguments=None) -> bool:
    parser = common.parser(__file__, __doc__)
    parser.add_argument("--noise", type=float, default=0.6, help="the share of the sensors that give noise")
    options = parser.parse_args(arguments)
    if not 0 <= options.noise <= 1:
        parser.error(f"--noise is a share from 0 to 1, and is {options.noise:g}")
    rng = np.random.default_rng(options.seed)
    odours, strangers = rng.integers(LEVELS, size=(2, ODOURS, SENSORS))
    truths = np.repeat(np.arange(ODOURS), SAMPLES)
    network = axonc.load(Path(__file__).with_suffix(".nn"), {"sensors": SENSORS, "odours": ODOURS}, options.seed)
    with axonc.Loop(common.on_target(network, options)) as loop:
        loop.learn(False)
        for cohort, odour in enumerate(odours):
            learn(loop, cohort, odour)
        samples = [occluded(odours[truth], options.noise, rng) for truth in truths]
        recalls = np.array([similarity(sniff(loop, sample), odours) for sample in samples])  # [sample, cycle, odour]
        false_alarms = sum(recognised(similarity(sniff(loop, other), odours)) is not None for other in strangers)

    is_true = (truths[:, None] == np.arange(ODOURS))[:, None]
    cycles = range(1, SNIFF_CYCLES + 1)
    curves = {
        "to the true odour": (cycles, (recalls * is_true).max(axis=2).mean(axis=0)),
        "to the nearest other": (cycles, (recalls * ~is_true).max(axis=2).mean(axis=0)),
    }
    title = f"Synthetic odours with {options.noise:.0%} noise, {common.where(options.target)}"
    common.plot(options.plot, title, "gamma cycle", "mean similarity of the mitral spikes", curves, (RECOGNISED,))
    right = np.mean([recognised(recall) == truth for recall, truth in zip(recalls, truths, strict=True)])
    print(f"synthetic odours, {options.noise:.0%} noise: {right:.0%} of {len(truths)} recalled (goal: {GOAL:.0%})")
    print(f"odours that were never learned: {false_alarms} of {len(strangers)} taken for a known one")
    return right >= GOAL


if __name__ == "__main__":
    common.run(main)
