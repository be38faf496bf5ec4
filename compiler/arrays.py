"""NumPy idioms for ragged data: rows of unequal length, laid end to end."""

from typing import Any

import numpy as np

_RADIX_LIMIT = 1 << 16  # NumPy sorts keys of 16 bits by radix, in linear time
_CACHED_KEYS = 1 << 16
_INT64_BITS = 63  # beside the sign


def starts(lengths: np.ndarray) -> np.ndarray:
    """Where each row begins, and lastly where the final one ends: [2, 0, 3] gives [0, 2, 2, 5]."""
    result = np.zeros(len(lengths) + 1, np.int64)
    np.cumsum(lengths, out=result[1:])
    return result


def ranges(first: np.ndarray, stop: np.ndarray) -> np.ndarray:
    """The ranges `first[i]:stop[i]`, end to end."""
    lengths = stop - first
    shifts = (stop - lengths.cumsum(dtype=np.int64)).repeat(lengths)  # from a place in the result to its value
    shifts += np.arange(len(shifts))
    return np.asarray(shifts)


def tally(keys: np.ndarray, limit: int) -> np.ndarray:
    """How often each of `range(limit)` occurs. `np.bincount` would first copy all the keys to 64 bits."""
    counts = np.zeros(limit, np.int64)
    stride = max(_CACHED_KEYS, limit)
    for start in range(0, len(keys), stride):
        counts += np.bincount(keys[start : start + stride], minlength=limit)
    return counts


def stable_order(keys: np.ndarray, limit: int) -> np.ndarray:
    """A stable argsort of integers in `range(limit)`, several times quicker than NumPy's on wide types."""
    if limit <= _RADIX_LIMIT:
        return np.argsort(keys.astype(np.uint16, copy=False), kind="stable")
    index_bits = len(keys).bit_length()
    if limit.bit_length() + index_bits > _INT64_BITS:
        return np.argsort(keys, kind="stable")
    # With its index in its low bits every key is unique, so NumPy's quick unstable sort will do.
    tagged = np.left_shift(keys, index_bits, dtype=np.int64, casting="unsafe")
    tagged |= np.arange(len(keys), dtype=np.min_scalar_type(-len(keys)))
    tagged.sort()
    tagged &= (1 << index_bits) - 1
    return np.asarray(tagged)


def distinct(values: np.ndarray) -> np.ndarray:
    """`np.unique` for integers that are not negative. NumPy's own hashes, which is slower, and imports `numpy.ma`."""
    values = np.sort(values)
    return np.asarray(values[np.diff(values, prepend=-1) > 0])


def compact(values: np.ndarray) -> np.ndarray:
    """A 0-d array if all the values are the same, else the values."""
    if not values.ndim or not values.size:
        return values
    is_broadcast = values.strides == (0,)
    if is_broadcast or (values == values.flat[0]).all():
        return np.array(values.flat[0])
    return values


def equal_pairs(keys: np.ndarray) -> np.ndarray:
    """Rows of every two indices that hold the same key, the lower first."""
    order = np.argsort(keys, kind="stable")
    ascending = keys[order]
    # In sorted order, each key pairs with those from the next one to the end of its run.
    following = np.arange(1, len(keys) + 1)
    run_end = np.searchsorted(ascending, ascending, "right")
    lower = np.repeat(order, run_end - following)
    higher = order[ranges(following, run_end)]
    return np.column_stack([lower, higher])


def grouped(keys: np.ndarray, limit: int) -> list[np.ndarray]:
    """The indices of each key that occurs, by ascending key. Keys are integers in `range(limit)`."""
    if not len(keys):
        return []
    order = stable_order(keys, limit)
    return _split_at_changes(order, keys[order])


def batched(items: np.ndarray, work: np.ndarray, batch: int) -> list[np.ndarray]:
    """Cuts items into runs of about `batch` work each. There is always at least one run."""
    return _split_at_changes(items, np.cumsum(work) // batch)


def _split_at_changes(items: np.ndarray, labels: np.ndarray) -> list[np.ndarray]:
    return np.split(items, np.flatnonzero(np.diff(labels)) + 1)


def has_masked(value: object) -> bool:
    """Whether a masked array hides any entry. NumPy's conversions would silently uncover those."""
    if isinstance(value, list | tuple):
        rows = value if value and isinstance(value[0], list | tuple | np.ndarray) else ()
        return any(map(has_masked, rows))
    return isinstance(value, np.ndarray) and bool(np.any(getattr(value, "mask", False)))


def masked_as_zero(value: Any) -> Any:
    return value.filled(0) if isinstance(value, np.ndarray) and hasattr(value, "filled") else value
