"""The global random generators of Python and NumPy, from which a module may draw without PyTorch seeing it."""

import pickle
import random
from collections.abc import Iterator
from contextlib import contextmanager

import numpy as np


def random_states() -> bytes:
    """They differ after any draw."""
    return pickle.dumps((random.getstate(), np.random.get_state()))


@contextmanager
def keeping_random_states() -> Iterator[None]:
    of_python = random.getstate()
    of_numpy = np.random.get_state()
    try:
        yield
    finally:
        random.setstate(of_python)
        np.random.set_state(of_numpy)
