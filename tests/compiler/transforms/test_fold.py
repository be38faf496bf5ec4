import numpy as np
import pytest

from axonc.compiler.ir.convolution import convolution, pooling
from axonc.compiler.transforms.fold import Filter, Matrix, Scaling, apply, as_matrix, fold
from support.convolution import convolved


def random_filter(random, shape):
    groups = random.choice([g for g in (1, 2, 4) if shape[0] % g == 0])
    kernel = random.normal(size=(groups * random.integers(1, 3), shape[0] // groups, *random.integers(1, 3, 2)))
    options = {"stride": random.integers(1, 3, 2), "padding": random.integers(0, 2, 2)}
    options |= {"dilation": random.integers(1, 3, 2), "groups": groups}
    return Filter(convolution(shape, kernel.shape, **options), kernel), options


def test_two_convolutions_fold_exactly_and_often_stay_shared():
    random, shared = np.random.default_rng(1), 0
    for _ in range(100):
        image = random.normal(size=(4, *random.integers(7, 10, 2)))
        first, inner = random_filter(random, image.shape)
        second, outer = random_filter(random, first.geometry.out_shape)
        folded = fold(first, second)
        expected = convolved(convolved(image, first.kernel, **inner), second.kernel, **outer).ravel()
        assert np.allclose(apply(folded, image.ravel()), expected)
        assert np.allclose(as_matrix(folded) @ image.ravel(), expected)
        shared += isinstance(folded, Filter)
    assert 30 < shared < 100


@pytest.mark.parametrize(("window", "stride", "padding"), [(2, 2, 0), (2, 3, 1), (3, 2, 0), (2, 1, 0)])
def test_a_dense_layer_after_pooling(window, stride, padding):
    random = np.random.default_rng(3)
    geometry = pooling((2, 7, 5), window, stride=stride, padding=padding)
    pool = Filter(geometry, random.normal(size=geometry.kernel_shape))
    weights = random.normal(size=(3, geometry.n_post))
    vector = random.normal(size=geometry.n_pre)
    assert np.allclose(apply(fold(pool, Matrix(weights)), vector), weights @ apply(pool, vector))


def test_pooling_widens_the_next_kernel():
    pool = Filter(pooling((16, 16, 16), 2), np.ones((16, 1, 2, 2)))
    folded = fold(pool, Filter(convolution((16, 8, 8), (8, 16, 3, 3), padding=1), np.ones((8, 16, 3, 3))))
    assert (folded.kernel.shape, folded.geometry.stride, folded.geometry.padding) == ((8, 16, 6, 6), (2, 2), (2, 2))


@pytest.mark.parametrize("per_channel", [True, False])
def test_scales_join_a_kernel_if_each_channel_has_one(per_channel):
    random = np.random.default_rng(2)
    middle = Filter(convolution((4, 3, 3), (6, 2, 2, 2), groups=2), random.normal(size=(6, 2, 2, 2)))
    before, after = (
        Scaling(np.repeat(random.normal(size=channels), area) if per_channel else random.normal(size=channels * area))
        for channels, area in ((4, 9), (6, 4))
    )
    folded, vector = fold(fold(before, middle), after), random.normal(size=36)
    assert isinstance(folded, Filter if per_channel else Matrix)
    assert np.allclose(apply(folded, vector), apply(after, apply(middle, apply(before, vector))))
