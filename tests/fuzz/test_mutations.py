"""Alters the emitted files of every target. What changes a run must fail validation, and nothing may crash."""

import json
import warnings
from collections import Counter

import numpy as np
import pytest

import axonc
from axonc.targets import TARGETS
from support.damage import altered_json, places

# Every neuron fires, and each has parameters and weights of its own.
MODEL = """
duration = 60 steps
population noise[6] = poisson(300 Hz)
population cells[5] = lif(tau_m = 8 ms, i_offset = uniform(300 pA, 500 pA), v = uniform(-70 mV, -55 mV))
connect noise -> cells : random(p = 0.7), weight = uniform(200 pA, 600 pA)
connect cells -> cells : all(), weight = uniform(-300 pA, -100 pA)
connect noise[:2] -> cells as feed : all(), weight = uniform(50 pA, 150 pA), rule = stdp(a_plus = 20 pA)
record cells.spikes, cells[0].v, feed.weight
"""
OPTIONS = {"upmem": {"dpus": 2}, "brainscales": {"virtual_chips": 0}}
TABLES = (".bin", ".npy", ".json", ".image", ".tables")


def altered(path, rng):
    """The file with one bit flipped or one value replaced, or cut short."""
    content = path.read_bytes()
    if rng.random() < 0.08:
        return content[: rng.integers(len(content))]
    if path.suffix == ".json":
        document = json.loads(content)
        every = list(places(document))
        return json.dumps(altered_json(document, every[rng.integers(len(every))], rng)).encode()
    data = np.frombuffer(content, np.uint8).copy()
    start = len(data) - np.load(path).nbytes if path.suffix == ".npy" else 0
    used = start + np.flatnonzero(data[start:])  # most of a chip is idle, so aim near what is set
    near = rng.choice(used) + rng.integers(-2, 3) if len(used) else rng.integers(len(data))
    data[np.clip(near, min(start, len(data) - 1), len(data) - 1)] ^= 1 << rng.integers(8)
    return data.tobytes()


def everything(build):
    """What a user can see of a run, or None if the emulator rejects the files or stops at an overflow."""
    try:
        return {name: array.tobytes() for name, array in axonc.run(build, threads=1).arrays.items()}
    except (axonc.BuildFault, axonc.OverflowFault):
        return None


def mutations(target, folder, seeds):
    """Counts the alterations by what became of them."""
    options = OPTIONS.get(target, {"neurons_per_core": 3})
    build = axonc.compile(axonc.loads(MODEL), target, folder, options=options)
    files = [p for p in sorted((folder / "target").rglob("*")) if p.suffix in TABLES and p.stat().st_size > 3]
    sound, verdicts = everything(build), Counter()
    assert axonc.validate(build).exact
    for seed in seeds:
        path = files[seed % len(files)]
        original = path.read_bytes()
        path.write_bytes(altered(path, np.random.default_rng(seed)))
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            seen, exact = everything(build), axonc.validate(build, threads=1).exact
        path.write_bytes(original)
        assert seen == sound or not exact, f"seed {seed} changes the run through {path.name}, and validation passes"
        verdicts["rejected" if seen is None else "without effect" if exact else "not exact"] += 1
    return verdicts


@pytest.mark.slow
@pytest.mark.usefixtures("unoptimised_c")
@pytest.mark.parametrize("target", TARGETS)
def test_an_alteration_that_matters_is_caught(target, tmp_path):
    verdicts = mutations(target, tmp_path / "build", range(24))
    assert verdicts["rejected"] and verdicts["not exact"]
