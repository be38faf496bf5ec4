"""The rows of a table while it is being filled."""

from typing import NamedTuple

import numpy as np

from axonc.compiler.arrays import starts
from axonc.compiler.ir.types import Array


class Rows(NamedTuple):
    words: Array  # each row, packed
    counts: Array  # how many each core holds, up to the last that holds any

    @staticmethod
    def on(words: Array, core: Array) -> "Rows":
        """Given the core of each row."""
        return Rows(words, np.bincount(core))


def offsets_in_core(sizes: Array, core: Array) -> Array:
    """Where each item begins, counted from its core's first. The items are sorted by core."""
    offsets = starts(sizes)
    first_item = starts(np.bincount(core))
    return np.asarray(offsets[:-1] - offsets[first_item[core]])
