"""Auditory receptive fields by rewiring (auditory.nn), beside the same dendrites with fixed random wiring.

The sounds are synthetic spike patterns of a cochlea. A class is three segments, each with three formants. Every sound
has its own pitch and its own noise. While a class is taught, each of its dendrites is made to fire in one segment.
"""

from pathlib import Path

import common
import numpy as np

import axonc

CHANNELS = 256
CLASSES = 10
SEGMENTS = 3  # and as many dendrites for each class
SYNAPSES = 32  # of a dendrite
BUNDLE = CHANNELS // SYNAPSES

FORMANTS = 3
FORMANT_WIDTH = 2.5  # channels, as a standard deviation
PITCH_SPREAD = 1.0  # channels by which all formants of one sound move, as a standard deviation
# The chances of a spike in a step.
AT_FORMANT = 0.15
BACKGROUND = 0.015
TEACHER = 0.15

SEGMENT_STEPS = 30
SOUND_STEPS = 100  # which leaves a pause
EPOCH = np.tile(np.arange(CLASSES), 2)  # the sounds of one period of the rule
EPOCHS = 80
REWIRED_EPOCHS = 70
TEST_EVERY = 20
TEST = np.tile(EPOCH, 10)
GOAL = 0.2  # the accuracy that rewiring must add

# Fixed wiring has fewer useful synapses, so it gets the stronger weights with which it does best in floating point.
W_MAX = {"rewiring": 0.028, "fixed wiring": 0.05}


def spikes_of(formants, labels, rng):
    """A sound of each label, end to end: the cochlea's spikes, [step, channel], and the teacher's."""
    centres = formants[labels] + rng.normal(0, PITCH_SPREAD, (len(labels), 1, 1))
    distances = (np.arange(CHANNELS) - centres[..., None]) / FORMANT_WIDTH
    spectra = AT_FORMANT * np.exp(-(distances**2) / 2).max(axis=2)  # [sound, segment, channel]
    is_playing = np.arange(SOUND_STEPS)[:, None] // SEGMENT_STEPS == np.arange(SEGMENTS)  # [step, segment]
    heard = BACKGROUND + is_playing @ spectra
    is_label = labels[:, None] == np.arange(CLASSES)
    taught = TEACHER * is_label[:, None, :, None] * is_playing[:, None]  # [sound, step, class, dendrite]
    cochlea = rng.random(heard.shape) < heard
    teacher = rng.random(taught.shape) < taught
    return cochlea.reshape(-1, CHANNELS), teacher.reshape(-1, CLASSES, SEGMENTS)


def accuracy(loop, cochlea) -> float:
    """The soma that fires most gives the answer, and a tie is wrong."""
    loop.learn(False)
    counts = np.array([loop.run(inputs={"cochlea": one}).counts["somas"] for one in np.split(cochlea, len(TEST))])
    loop.learn(True)
    is_label = TEST[:, None] == np.arange(CLASSES)
    return float(np.mean(counts[is_label] > (counts * ~is_label).max(axis=1)))


def learn(wiring, formants, options):
    """The accuracy after every few epochs, and the channel and weight of each synapse at the end."""
    rng = np.random.default_rng([options.seed, 1])  # both wirings start alike, and hear the same sounds
    tested_steps = REWIRED_EPOCHS // TEST_EVERY * len(TEST) * SOUND_STEPS
    rewired_steps = REWIRED_EPOCHS * len(EPOCH) * SOUND_STEPS + tested_steps
    params = {
        "w_max": W_MAX[wiring],
        "rewire_until": f"{rewired_steps if wiring == 'rewiring' else 0} ms",
        "first_choices": rng.integers(BUNDLE, size=CLASSES * SEGMENTS * SYNAPSES),
    }
    network = axonc.load(Path(__file__).with_suffix(".nn"), params, options.seed)
    test_sounds, _ = spikes_of(formants, TEST, rng)
    scores = []
    with axonc.Loop(common.on_target(network, options)) as loop:
        for epoch in range(1, EPOCHS + 1):
            cochlea, teacher = spikes_of(formants, rng.permutation(EPOCH), rng)
            loop.run(inputs={"cochlea": cochlea, "teacher": teacher})
            if epoch % TEST_EVERY == 0:
                scores.append(accuracy(loop, test_sounds))
        return scores, loop.read("feed.source"), loop.read("feed.weight") / W_MAX[wiring]


def draw(options, formants, scores, channels, weights):
    from matplotlib.figure import Figure

    figure = Figure(figsize=(12, 5), layout="constrained")
    curves, fields = figure.subplots(1, 2, width_ratios=(1, 2))
    for wiring, own in scores.items():
        curves.plot(range(TEST_EVERY, EPOCHS + 1, TEST_EVERY), own, ".-", label=wiring)
    curves.set(xlabel="epoch", ylabel="test accuracy", ylim=(0, 1.02))
    curves.legend()
    fields.plot(formants.ravel(), np.arange(formants.size) // FORMANTS, "_", color="gold", markersize=24, mew=7)
    fields.scatter(channels, np.arange(len(channels)) // SYNAPSES, 14 * weights, "black", zorder=2)
    fields.set(xlabel="channel", ylabel="dendrite", title="synapses after rewiring, over each dendrite's formants")
    figure.suptitle(f"Synthetic sounds, {common.where(options.target)}")
    figure.savefig(options.plot, dpi=110)
    print(f"wrote {options.plot}")


def main(arguments=None) -> bool:
    options = common.parser(__file__, __doc__).parse_args(arguments)
    formants = np.random.default_rng(options.seed).uniform(0, CHANNELS - 1, (CLASSES, SEGMENTS, FORMANTS))
    rewired, channels, weights = learn("rewiring", formants, options)
    fixed, _, _ = learn("fixed wiring", formants, options)
    draw(options, formants, {"rewiring": rewired, "fixed wiring": fixed}, channels, weights)
    print(f"synthetic sounds: accuracy {rewired[-1]:.3f} with rewiring, {fixed[-1]:.3f} without (goal: {GOAL} more)")
    return rewired[-1] >= fixed[-1] + GOAL


if __name__ == "__main__":
    common.run(main)
