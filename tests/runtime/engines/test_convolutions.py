"""Delivering from a kernel gives the sums of its drawn synapses to the last bit, on both engines."""

from dataclasses import replace

import numpy as np
import pytest

import axonc
from axonc.compiler.ir.convolution import Convolution, convolution
from axonc.compiler.ir.expr import const
from axonc.compiler.ir.model import Model, Port, Variable
from axonc.compiler.ir.network import Neurons
from axonc.compiler.ir.sources import FED_VALUES
from axonc.compiler.ir.types import I32
from axonc.runtime.engines import reference_sliding, sliding
from axonc.runtime.engines.native import convolutions
from axonc.runtime.engines.native.session import NativeSession
from axonc.runtime.engines.reference import ReferenceSession
from support.mixed import assert_same, outcome

STEPS = 6
MARGIN = 5  # neurons on either side of those that a convolution joins
SHAPES = {
    "several bands": ((3, 23, 19), (32, 3, 3, 3), {"padding": 1}),
    "several blocks": ((5, 9, 9), (90, 5, 3, 3), {"padding": 2, "dilation": 2}),
    "strided": ((2, 31, 40), (28, 2, 5, 4), {"stride": (2, 3), "padding": (2, 0)}),
    "pointwise, with gaps": ((7, 30, 30), (30, 7, 1, 1), {"stride": 2}),
    "grouped": ((6, 14, 14), (15, 2, 3, 3), {"groups": 3, "padding": 3}),
    "depthwise": ((6, 14, 15), (12, 1, 5, 5), {"groups": 6, "padding": "same"}),
    "one axis": ((4, 700), (7, 4, 9), {"stride": 1, "padding": 4}),
    "three axes": ((2, 7, 8, 9), (32, 2, 2, 3, 2), {"padding": (1, 0, 1)}),
    "one place": ((9, 4, 4), (31, 9, 4, 4), {}),
}


def network_of(geometry, kernel, valued=False):
    """Two sources reach the same sums, so that the second adds to what the first left."""
    size = geometry.n_pre + 2 * MARGIN
    shell = axonc.loads(f"""
        population a[{size}] = input()
        population b[{size}] = input()
        population cells[{geometry.n_post + 2 * MARGIN}] = discrete()
        connect a[0] -> cells[0] : all(), weight = 1
        record cells.v
    """)
    populations = [replace(p, model=FED_VALUES) if valued and p.name != "cells" else p for p in shell.populations]
    projections = [
        replace(
            shell.projections[0],
            name=source,
            pre=Neurons(source, range(MARGIN, MARGIN + geometry.n_pre)),
            post=Neurons("cells", range(MARGIN, MARGIN + geometry.n_post)),
            connector=geometry,
            weight=geometry.weight(kernel),
            delay=const(delay, I32),
        )
        for source, delay in (("a", 0), ("b", 2))
    ]
    return replace(shell, populations=tuple(populations), projections=tuple(projections))


def check(monkeypatch, network, inputs):
    def outcome_on(session):
        with session:
            return outcome(session, network, inputs, (0, STEPS))

    monkeypatch.setattr(sliding, "LARGE_CONVOLUTION", np.inf)
    expected = outcome_on(ReferenceSession(network, network.probes))
    assert expected["cells.v"].any()
    monkeypatch.setattr(sliding, "LARGE_CONVOLUTION", 0)
    monkeypatch.setattr(reference_sliding, "_COST_OF_DRAWING", 0)  # it is drawn after its first step
    assert_same(expected, outcome_on(ReferenceSession(network, network.probes)))
    monkeypatch.setattr(reference_sliding, "_MOST_DRAWN", 0)
    monkeypatch.setattr(Convolution, "draw", None)
    assert_same(expected, outcome_on(ReferenceSession(network, network.probes)))
    for threads in (1, 3):
        assert_same(expected, outcome_on(NativeSession(network, network.probes, threads)))
    monkeypatch.undo()


def spikes(random, size):
    return {"a": (random.random((STEPS, size)) < 0.2).astype(np.int32), "b": random.poisson(0.5, (STEPS, size))}


@pytest.mark.parametrize("shape", SHAPES)
def test_counts_of_spikes(monkeypatch, shape):
    random = np.random.default_rng(0)
    in_shape, kernel_shape, options = SHAPES[shape]
    network = network_of(convolution(in_shape, kernel_shape, **options), random.normal(0, 0.1, kernel_shape))
    check(monkeypatch, network, spikes(random, network["a"].size))


def test_real_values(monkeypatch):
    random = np.random.default_rng(1)
    kernel = random.normal(0, 0.1, (64, 3, 3, 3)).astype(np.float32).astype(float)
    network = network_of(convolution((3, 12, 11), kernel.shape, padding=1), kernel, valued=True)
    check(monkeypatch, network, {name: random.normal(size=(STEPS, network[name].size)) for name in "ab"})


@pytest.mark.parametrize("has_exception", [False, True])
def test_repeated_taps_are_stored_once(monkeypatch, has_exception):
    random = np.random.default_rng(2)
    kernel = np.kron(random.normal(0, 0.1, (32, 8, 3, 3)), np.ones((2, 2)))
    kernel[0, 1, 0, 0] += has_exception  # in a filter that the guess does not look at
    network = network_of(convolution((8, 12, 12), kernel.shape, stride=2, padding=2), kernel)
    taps = convolutions.packed_kernel(network.projections[0], network).weights.shape[3]
    assert taps == (36 if has_exception else 9)
    check(monkeypatch, network, spikes(random, network["a"].size))


def test_new_weights_are_packed_again(monkeypatch):
    random = np.random.default_rng(3)
    geometry = convolution((2, 8, 8), (32, 2, 3, 3))
    for _ in range(2):
        network = network_of(geometry, random.normal(0, 0.1, geometry.kernel_shape))
        check(monkeypatch, network, spikes(random, network["a"].size))


@pytest.mark.parametrize("shape", ["grouped", "strided"])
@pytest.mark.parametrize("split", [False, True])
def test_a_product_of_integers_wraps_as_their_synapses_do(monkeypatch, shape, split):
    random = np.random.default_rng(4)
    in_shape, kernel_shape, options = SHAPES[shape]
    kernel = random.integers(-(2**30), 2**30, kernel_shape, np.int32)
    network = network_of(convolution(in_shape, kernel_shape, **options), kernel)
    port = Port(I32, split=split)
    total = sum(port.channels("input")[1:], start=3 * port.channels("input")[0])
    model = Model("sum", states={"v": Variable(I32)}, ports={"input": port}, step={"v": total})
    cells = replace(network["cells"], model=model, values={"v": np.array(0, np.int32)})
    network = replace(network, populations=(network["a"], network["b"], cells))
    monkeypatch.setattr(reference_sliding.SlidingKernel, "reached_by", None)
    monkeypatch.setattr(reference_sliding, "_COST_OF_LISTING", np.inf)
    check(monkeypatch, network, spikes(random, network["a"].size))
