"""Convolutional LASSO on the processor, by FISTA (Beck and Teboulle 2009): proximal gradient steps with momentum."""

import math
from collections.abc import Iterator

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from numpy.typing import DTypeLike

from axonc.compiler.ir.types import Array

_POWER_ITERATIONS = 30
_SAFETY = 1.05  # power iteration approaches the largest eigenvalue from below


class Fista:
    """`filters` is [filter, channel, row, column], and `image` is [channel, row, column]. A code is [filter, position].

    The dictionary is never expanded. Applying it is one matrix product, and one sparse sum of the patches.
    """

    def __init__(self, filters: Array, image: Array, lam: float, stride: int, positive: bool, dtype: DTypeLike) -> None:
        from scipy.sparse import csr_array

        pixels = np.arange(image.size).reshape(image.shape)
        windows = sliding_window_view(pixels, filters.shape[2:], axis=(1, 2))[:, ::stride, ::stride]
        self._pixel_of = windows.transpose(0, 3, 4, 1, 2).reshape(filters[0].size, -1)  # [tap, position]
        taps = self._pixel_of.size
        self._overlay = csr_array((np.ones(taps, dtype), (self._pixel_of.ravel(), np.arange(taps))), (image.size, taps))
        self._filters = filters.reshape(len(filters), -1).astype(dtype)
        self._image = image.ravel().astype(dtype)
        self._lam = lam
        self._positive = positive
        self._zero = np.zeros((len(filters), self._pixel_of.shape[1]), dtype)
        self._step = 1 / (_SAFETY * self._largest_eigenvalue())

    def _render(self, code: Array) -> Array:
        return np.asarray(self._overlay @ (self._filters.T @ code).ravel())

    def _match(self, image: Array) -> Array:
        return np.asarray(self._filters @ image.take(self._pixel_of))

    def _largest_eigenvalue(self) -> float:
        code = np.random.default_rng(0).normal(size=self._zero.shape).astype(self._zero.dtype)
        size = 1.0
        for _ in range(_POWER_ITERATIONS):
            code = self._match(self._render(code / size))
            size = float(np.linalg.norm(code)) or 1.0
        return size

    def objective(self, code: Array) -> float:
        residual = self._image - self._render(code.reshape(self._zero.shape))
        return float(residual @ residual / 2 + self._lam * abs(code).sum())

    def lower_bound(self, code: Array) -> float:
        """A value that the optimum is not below: that of the dual problem, at this code's residual made feasible."""
        residual = self._image - self._render(code)
        matches = self._match(residual)
        strongest = matches.max() if self._positive else abs(matches).max()
        dual = residual * (self._lam / max(strongest, self._lam))
        return float(dual @ (self._image - dual / 2))

    def codes(self) -> Iterator[Array]:
        """The code after each iteration."""
        shrinkage = self._step * self._lam
        code = self._zero
        ahead = code  # where the momentum carries the code
        momentum = 1.0
        while True:
            new = self._match(self._step * (self._image - self._render(ahead)))
            new += ahead
            if self._positive:
                new -= shrinkage
                np.maximum(new, 0, out=new)
            else:
                new -= new.clip(-shrinkage, shrinkage)
            next_momentum = (1 + math.sqrt(1 + 4 * momentum**2)) / 2
            ahead = new - code
            ahead *= (momentum - 1) / next_momentum
            ahead += new
            code = new
            momentum = next_momentum
            yield code
