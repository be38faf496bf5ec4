"""Batches of a layered network give the reference interpreter's recording, to the last bit."""

import pickle

import numpy as np
import pytest

import axonc
from axonc.compiler.diagnostics import InputError
from axonc.compiler.ir.convolution import convolution
from axonc.runtime.engines.batched import batch, layers, taps
from axonc.runtime.engines.native.session import NativeSession
from support.mixed import assert_same

MODELS = """
    neuron bursting {
        param bias = 0
        state v = 0
        port input
        port other
        step { v = 0.5 * v + input - 0.25 * other + bias + 0.1 * uniform() }
        spike when int(v * 2) { v = 0 }
    }
"""
NEURONS = (
    "discrete(du = 0.25, theta = 0.4, ref = 1, bias = {})",
    "bursting(bias = {})",
    "leaky_sum(output = value, bias = {})",
)


def random_network(seed, folder):
    """Convolutions of any geometry and then dense layers, with loops, shortcuts and delays. Also its input's shape."""
    random = np.random.default_rng(seed)
    lines = []

    def array(*shape, scale=1.0, kept=1.0):
        values = random.normal(0.1, 1, shape) * scale * (random.random(shape) < kept)
        file = folder / f"{len(list(folder.iterdir()))}.npy"
        np.save(file, values.astype(np.float32) if seed % 3 else values)
        return f'load("{file}")'

    def population(name, shape):
        model = NEURONS[random.choice(3, p=[0.5, 0.3, 0.2])].format(
            array(*shape, scale=0.05) if random.random() < 0.5 else 0
        )
        lines.append(f"population {name}{list(shape)} = {model}")
        lines.append(f"record {name}.v every {random.integers(1, 3)} steps")
        if not model.startswith("leaky_sum"):
            lines.append(f"record {name}.spikes")

    def connect(source, target, how, least_delay=0):
        lines.append(f"connect {source} -> {target} : {how}, delay = {least_delay + random.choice([0, 0, 0, 2])} steps")

    in_shape = shape = (int(random.choice([1, 2, 6])), *random.integers(5, 15, random.integers(1, 3)).tolist())
    lines.append(f"population layer0{list(shape)} = input(values = true)")
    convolutions = random.integers(3)
    for number in range(1, convolutions + 3):
        source, name = f"layer{number - 1}", f"layer{number}"
        if number <= convolutions:
            groups = int(random.choice([1, 1, shape[0], 2 - shape[0] % 2]))
            outputs = groups * int(random.choice([3, 8, 20, 70] if groups == 1 else [1, 2]))
            kernel = (outputs, shape[0] // groups, *random.integers(1, 4, len(shape) - 1))
            stride, dilation = random.integers(1, 3, 2)
            shape = convolution(shape, kernel, stride, 2, dilation, groups).out_shape
            population(name, shape)
            weights = array(*kernel, scale=np.prod(kernel[1:]) ** -0.5)
            connect(source, name, f"conv({weights}, {stride}, 2, {dilation}, {groups})")
            if random.random() < 0.3:
                connect(name, name, "one_to_one(), weight = -0.3", least_delay=1)
            continue
        inputs = int(np.prod(shape))
        shape = (int(random.choice([5, 32, 75])),)
        population(name, shape)
        connect(source, name, f"matrix({array(*shape, inputs, scale=inputs**-0.5, kept=random.choice([0.6, 1]))})")
        if random.random() < 0.4:
            connect(name, name, f"matrix({array(*shape, *shape, scale=0.1)})", least_delay=1)
        if number > 1 and random.random() < 0.4:
            connect("layer0", name, f"matrix({array(*shape, int(np.prod(in_shape)), scale=0.1)})")
        if number > convolutions + 1 and random.random() < 0.4:
            connect(name, source, f"matrix({array(inputs, *shape, scale=0.1)})", least_delay=1)
    return axonc.loads(MODELS + "\n".join(lines)), in_shape


def random_input(seed, shape):
    random = np.random.default_rng(seed)
    shape = (int(random.integers(1, 8)), 7, *shape)
    values = random.normal(size=shape)
    held = np.broadcast_to(values[:, :1], shape)
    kinds = [values > 0.8, random.poisson(0.3, shape), values.astype(np.float32), held, values * (values > 1)]
    return [*kinds, 300 * (values > 2)][seed % 6]


def check(seed, folder, monkeypatch):
    monkeypatch.setattr(taps, "_COMMON_SHARE", seed % 2)
    network, shape = random_network(seed, folder)
    options = {"inputs": {"layer0": random_input(seed, shape)}, "steps": 7 + seed % 4 // 3 * 2}
    expected = axonc.run(network, engine="reference", **options)
    monkeypatch.setattr(NativeSession, "__init__", None)
    for cramped in (False, True):  # then there are several chunks, tiles and threads
        if cramped:
            monkeypatch.setattr(batch, "_BATCH_BYTES", int(10 ** (3 + seed % 5 / 2)))
            monkeypatch.setattr(layers, "_SMALL_TILE", 200)
            monkeypatch.setattr(layers, "_CACHED_WEIGHTS", 500)
            monkeypatch.setattr(layers, "_LARGE_TILE", 40)
        found = axonc.run(network, threads=1 + cramped, **options)
        assert found.spike_totals == expected.spike_totals
        found = pickle.loads(pickle.dumps((found.arrays, found.counts)))
        assert list(found[0]) == list(expected)
        assert_same(dict(expected.arrays), found[0])
        assert_same(expected.counts, found[1])


@pytest.mark.parametrize("seed", [0, *(pytest.param(seed, marks=pytest.mark.slow) for seed in range(2, 14))])
def test_random_layers(seed, tmp_path, monkeypatch):
    check(seed, tmp_path, monkeypatch)


def test_a_batch_that_diverges_is_reported_with_its_trial(unoptimised_c):
    network = axonc.loads("""
        population feed[2] = input()
        population cells[2] = leaky_sum(keep = 1e200)
        connect feed -> cells : one_to_one(), weight = 1
        record cells.v
    """)
    spikes = np.zeros((3, 6, 2), int)
    spikes[2, 0, 1] = 1
    with pytest.raises(InputError, match=r"cells.v became infinite or NaN in trial 2"):
        axonc.run(network, inputs={"feed": spikes})


@pytest.mark.parametrize(
    "other",
    [
        "connect feed -> cells : one_to_one(), weight = 2",
        "connect cells[0:2] -> cells : all(), weight = normal(0, 1)",
        "connect cells -> cells : all(), weight = normal(0, 1), delay = uniform(1 ms, 9 ms)",
    ],
)
def test_other_networks_are_left_to_a_session(other):
    text = """
        population feed[4] = input()
        population cells[4] = discrete()
        connect feed -> cells : all(), weight = normal(0, 1)
    """
    assert layers.layered(axonc.loads(text))
    assert layers.layered(axonc.loads(text + other)) is None
