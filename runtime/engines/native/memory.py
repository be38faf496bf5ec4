"""Memory that Python lays out and the generated C reads."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from axonc.compiler.ir.types import Array

CACHE_LINE = 64  # bytes
WORDS_PER_LINE = CACHE_LINE // 8  # of 64 bits
ROW_ALIGNMENT = CACHE_LINE // 4  # items; the narrowest cell has 32 bits
WIDEST_VECTOR = 16  # the items of 32 bits in the widest vector
LONGEST_GROUP = 4 * WIDEST_VECTOR  # the most items that a loop takes at a time


def aligned(shape: int | tuple[int, ...], dtype: Any) -> Array:
    """Zeros that start on a cache line. Pages are not touched until they are used.

    Another `LONGEST_GROUP` items follow unseen, so that a loop may run on to the end of a group.
    """
    count = math.prod(shape) if isinstance(shape, tuple) else shape
    size = int(count) * np.dtype(dtype).itemsize
    raw = np.zeros(size + CACHE_LINE + LONGEST_GROUP * np.dtype(dtype).itemsize, np.uint8)
    start = -raw.ctypes.data % CACHE_LINE
    return np.asarray(raw[start : start + size].view(dtype).reshape(shape))


def storage(dtype: np.dtype[Any]) -> np.dtype[Any]:
    """Booleans are kept as wide as the counts beside them, so that loops vectorise."""
    return np.dtype(np.int32) if dtype.kind == "b" else dtype


def aligned_copy(values: Array, shape: int | tuple[int, ...]) -> Array:
    copy = aligned(shape, storage(values.dtype))
    copy[...] = values
    return copy


def narrowed(weights: Array) -> Array:
    """The same values in the narrowest type, since delivery is bound by memory."""
    with np.errstate(all="ignore"):
        candidates = (np.float32,) if weights.dtype.kind == "f" else (np.int16, np.int32)
        for dtype in candidates:
            if np.dtype(dtype).itemsize < weights.itemsize:
                narrow = weights.astype(dtype)
                if (narrow == weights).all():
                    return narrow
    return weights


def divide_up(count: int, divisor: int) -> int:
    return -(-count // divisor)


def padded(count: int, multiple: int = ROW_ALIGNMENT) -> int:
    """By default, a row length that keeps the next row aligned."""
    return divide_up(count, multiple) * multiple


class Block:
    """A C struct or array of 64-bit words: integers, and the addresses of arrays and blocks, which it keeps alive."""

    def __init__(self, items: Sequence[Any], names: Sequence[str] = ()) -> None:
        self._items = list(items)
        self._names = list(names)
        self.words = aligned(max(len(items), 1), np.int64)
        self.words[: len(items)] = [_word(item) for item in items]
        self.address: int = self.words.ctypes.data

    def __getitem__(self, name: str) -> int:
        return int(self.words[self._names.index(name)])

    def array(self, name: str) -> Array:
        """The array that a field points to."""
        return np.asarray(self._items[self._names.index(name)])

    def __setitem__(self, name: str, item: Any) -> None:
        place = self._names.index(name)
        self._items[place] = item
        self.words[place] = _word(item)


def _word(item: Any) -> int:
    if isinstance(item, np.ndarray):
        return int(item.ctypes.data)
    if isinstance(item, Block):
        return item.address
    return int(item or 0)  # None is a null pointer


class Struct:
    """A C struct, declared once for C and Python. Each field is an `int64_t` or a pointer; those left out are 0."""

    def __init__(self, name: str, /, **fields: str) -> None:
        self.name = name
        self.fields = fields

    def __call__(self, **items: Any) -> Block:
        assert items.keys() <= self.fields.keys()
        return Block([items.get(field) for field in self.fields], list(self.fields))

    @property
    def declaration(self) -> str:
        fields = "".join(f"    {c_type} {field};\n" for field, c_type in self.fields.items())
        return f"typedef struct {self.name} {{\n{fields}}} {self.name};"
