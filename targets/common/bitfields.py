"""A bit layout is declared once, as data. The declaration packs, unpacks and labels whole arrays of words."""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike, DTypeLike

from axonc.compiler.ir.types import Array


@dataclass(frozen=True)
class Field:
    name: str
    bits: int
    signed: bool = False  # in two's complement

    @property
    def values(self) -> range:
        """Those that it can hold."""
        count = 1 << self.bits
        low = -(count // 2) if self.signed else 0
        return range(low, low + count)

    @property
    def mask(self) -> int:
        return (1 << self.bits) - 1


class Layout:
    """Fields from the lowest bit up, in the narrowest little-endian word (at most 64 bits) that holds them."""

    def __init__(self, *fields: Field) -> None:
        self.fields = {field.name: field for field in fields}
        self.shifts: dict[str, int] = {}  # the lowest bit of each field
        self.bits = 0
        for field in fields:
            self.shifts[field.name] = self.bits
            self.bits += field.bits
        word_bytes = next(size for size in (1, 2, 4, 8) if 8 * size >= self.bits)
        self.dtype = np.dtype(f"<u{word_bytes}")

    def pack(self, **values: ArrayLike) -> Array:
        """Fields that are left out are 0. A value outside its field is a fault of the emitter, and raises."""
        words = np.zeros((), self.dtype)
        for name, given in values.items():
            field = self.fields[name]
            value = np.asarray(given)
            if value.size:
                low, high = value.min(), value.max()
                if not field.values.start <= low <= high < field.values.stop:
                    raise OverflowError(f"{name} from {low} to {high} does not fit {field.bits} bits")
            bits = value.astype(self.dtype) & field.mask
            words = words | (bits << self.shifts[name])
        return np.asarray(words, self.dtype)

    def extract(self, words: ArrayLike, name: str, dtype: DTypeLike = np.int64) -> Array:
        """One field of every word. A narrower type must be signed, and have a bit more than the field."""
        field = self.fields[name]
        value = (np.asarray(words, self.dtype) >> self.shifts[name]).astype(dtype)
        value &= field.mask
        if field.signed:
            sign_bit = -field.values.start
            value = (value ^ sign_bit) + field.values.start  # extends the sign
        return np.asarray(value)

    def unpack(self, words: ArrayLike) -> Mapping[str, Array]:
        return {name: self.extract(words, name) for name in self.fields}

    def rows(self, words: ArrayLike) -> list[tuple[int, ...]]:
        """One row of field values for each word, under the headings `fields`."""
        columns = [np.atleast_1d(column).tolist() for column in self.unpack(words).values()]
        return list(zip(*columns, strict=True))
