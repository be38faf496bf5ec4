"""Lays synapses out in a core's memory, in the cheapest compression.

A *band* is a sign mode and an exponent on which a weight is one 8-bit mantissa. On each core, the synapses of a band
get one format: the fewest weight, delay and index bits that hold them, and whichever of sparse, run-length and dense
takes the fewest bits.
"""

from functools import cached_property
from typing import NamedTuple

import numpy as np

from axonc.compiler.arrays import stable_order, starts
from axonc.compiler.ir.types import Array
from axonc.targets.loihi.format.tables import WORD, Sign
from axonc.targets.loihi.hardware import EXPONENT_MAX, MANTISSA_BITS
from axonc.targets.loihi.map import list_layout
from axonc.targets.loihi.map.list_layout import BANDS, EXPONENTS

DIGIT_BANDS = 4  # hold any weight, as two digits
WORK_A_SYNAPSE = 12  # of each loop over the synapses, as `jit.py` counts work
_WORK_A_FORMAT = 300
_SPARSE_TABLE = 4  # places of a hash table for each synapse, so that few keys collide


class CoreSynapses(NamedTuple):
    """Synapses as a core sees them, in the order of their targets."""

    key: Array  # any number that tells the core's lists apart
    atom: Array  # the lists of a population have consecutive keys, from `key - atom`,
    atoms: Array  # and are this many
    target: Array  # the compartment within the core
    weight: Array  # in units of 64
    delay: Array  # the chip's, from 0
    band: Array

    def take(self, rows: Array | slice) -> "CoreSynapses":
        return CoreSynapses(*(column[rows] for column in self))

    def ordered(self) -> "CoreSynapses":
        """Sorts synapses that were listed in any order, and gives each column the type that the layout takes."""
        order = stable_order(self.target, int(self.target.max(initial=0)) + 1)
        typed = (column.astype(type, copy=False) for column, type in zip(self, COLUMN_TYPES, strict=True))
        return CoreSynapses(*typed).take(order)


COLUMN_TYPES = (np.int32, np.int8, np.int8, np.int32, np.int32, np.int8, np.int8)


def banded(weights: Array) -> tuple[Array, Array, Array]:
    """Rows of `weights`, with a value and a band for each. Zeros are left out, and a weight of many bits is split."""
    rows = np.flatnonzero(weights)
    weights = weights[rows]
    if not len(rows):
        return rows, weights, weights
    low = int(weights.min())
    high = int(weights.max())

    # One mixed band takes both signs, if the weights are coarse enough to give up a bit for the sign.
    mixed_exponent = int(_exponent(2 * np.array([low, high])).max())
    if low < 0 < high and mixed_exponent <= _trailing_zeros(np.bitwise_or.reduce(weights)):
        return rows, weights, np.full(len(rows), Sign.MIXED * EXPONENTS + mixed_exponent, np.int8)

    # Otherwise each sign has the band of its largest weight. A weight too fine for that gets a band of its own.
    negative = weights < 0
    exponents = _exponent(np.array([high, low]))[negative.astype(np.int8)]
    off_grid = _is_off_grid(weights, exponents)
    if off_grid.any():
        exponents[off_grid] = _exponent(weights[off_grid])
        off_grid = _is_off_grid(weights, exponents)
    bands = negative * EXPONENTS + exponents
    if not off_grid.any():
        return rows, weights, bands

    # A weight of more than 8 significant bits becomes two synapses.
    split_from, digits, digit_bands = _digits(weights[off_grid])
    return (
        np.concatenate([rows[~off_grid], rows[off_grid][split_from]]),
        np.concatenate([weights[~off_grid], digits]),
        np.concatenate([bands[~off_grid], digit_bands]),
    )


def _is_off_grid(weights: Array, exponents: Array) -> Array:
    """Whether each weight is not a multiple of 2 to the power of its exponent."""
    return np.asarray((weights & ((1 << exponents) - 1)) != 0)


def _digits(weights: Array) -> tuple[Array, Array, Array]:
    """Each weight as the sum of a high and a low digit, so that four bands hold any."""
    low = np.fmod(weights, 1 << EXPONENT_MAX)
    digits = np.concatenate([weights - low, low])
    bands = (digits < 0) * EXPONENTS + np.repeat([EXPONENT_MAX, 0], len(weights))
    kept = np.flatnonzero(digits)
    return kept % len(weights), digits[kept], bands[kept]


def _exponent(weights: Array) -> Array:
    return np.asarray(np.maximum(_bit_length(np.where(weights < 0, ~weights, weights)) - MANTISSA_BITS, 0))


def _bit_length(values: Array) -> Array:
    return np.asarray(np.frexp(values)[1], np.int64)


def _trailing_zeros(values: Array) -> Array:
    return _bit_length(values & -values) - 1


class Entries(NamedTuple):
    """How the synapses lie in their lists. The synapses of one list and one format are a *run*."""

    gap: Array  # of each synapse, from the index before
    slot: Array  # of each synapse, in its entry
    entry_bit: Array  # where each synapse's entry begins in its run
    run_bits: Array  # [list, format]
    words: Array  # of each input axon: the length to which its lists are padded


class MemoryLayout:
    """The layout of one core's synapses, of which there is at least one.

    The input axons are counted at once, in the order in which they are met, and the rest is worked out when it is
    asked for. In memory they lie in the order of their keys, as `list_axon`, `list_span` and `axons` do.
    """

    def __init__(self, stored: CoreSynapses, most_formats: int) -> None:
        self._survey(stored)
        if self.format_count > most_formats:
            self._survey(_in_digits(stored))

    def _survey(self, stored: CoreSynapses) -> None:
        self.stored = stored
        rows = len(stored.key)
        leaders, first_list, list_of = np.empty((3, rows + 1), np.int32)
        self.list_of = list_of[:rows]
        self.formats = np.zeros((BANDS, list_layout.FORMAT_COLUMNS), np.int64)
        table = np.zeros(_SPARSE_TABLE << rows.bit_length(), np.int32)
        survey = list_layout.survey.sized(WORK_A_SYNAPSE * rows)
        axons, lists, formats = survey(tuple(stored), table, leaders, first_list, self.list_of, self.formats)
        self.leaders = leaders[:axons].copy()  # the key of each input axon
        self._first_list = first_list[: axons + 1]
        self.list_count = int(lists)
        self.format_count = int(formats)

    @cached_property
    def entries(self) -> Entries:
        stored = self.stored
        rows = len(stored.key)
        last_index, slots = np.zeros((2, self.list_count, self.format_count), np.int16)
        entry_bit, run_bits = np.zeros((2, self.list_count, self.format_count), np.int32)
        gap, slot, own_entry_bit = np.empty((3, rows), np.int32)
        words = np.empty(len(self.leaders), np.int64)
        histogram = np.zeros((BANDS, list_layout.GAPS), np.int64)
        work = WORK_A_SYNAPSE * rows
        synapses = (self.list_of, stored.target, stored.band)
        list_layout.find_gaps.sized(work)(synapses, self.formats, last_index, gap, histogram)
        for band in self.formats[:, list_layout.SYNAPSES].nonzero()[0].tolist():
            list_layout.choose_compression.sized(_WORK_A_FORMAT)(self.formats, band, histogram)
        list_layout.cut_into_entries.sized(work)(
            (self.list_of, gap, stored.band),
            self.formats,
            self._first_list,
            (slots, entry_bit, run_bits, np.zeros(self.list_count, np.int32)),
            (slot, own_entry_bit),
            words,
        )
        return Entries(gap, slot, own_entry_bit, run_bits, words)

    @cached_property
    def _atoms(self) -> Array:
        return np.asarray(self._first_list[1:] - self._first_list[:-1])

    @cached_property
    def words(self) -> int:
        return int(self.entries.words @ self._atoms)

    @cached_property
    def _by_key(self) -> Array:
        return stable_order(self.leaders, int(self.leaders.max()) + 1)

    @cached_property
    def list_axon(self) -> Array:
        return np.asarray(self.leaders[self._by_key])

    @cached_property
    def list_span(self) -> Array:
        """The words of each input axon."""
        return np.asarray((self.entries.words * self._atoms)[self._by_key])

    @cached_property
    def axons(self) -> dict[str, Array]:
        """The fields of `INPUT_AXON`."""
        return {
            "first_word": starts(self.list_span)[:-1],
            "words": self.entries.words[self._by_key],
            "last_atom": self._atoms[self._by_key] - 1,
        }

    @property
    def first_list_bit(self) -> Array:
        """Where each list begins."""
        list_bits = WORD.bits * self.entries.words
        first_bit = np.empty(len(self.leaders), np.int64)
        first_bit[self._by_key] = WORD.bits * self.axons["first_word"]
        if self.list_count == len(self.leaders):
            return first_bit
        of_list_zero = first_bit - self._first_list[:-1] * list_bits
        return np.asarray(of_list_zero.repeat(self._atoms) + np.arange(self.list_count) * list_bits.repeat(self._atoms))

    @property
    def fields(self) -> dict[str, Array]:
        """The rows of `FORMAT`, in the order of their bands."""
        assert self.entries  # which chooses the compressions
        used = self.formats[self.formats[:, list_layout.SYNAPSES] > 0]
        return dict(zip(list_layout.FIELDS, used.T, strict=False))


def _in_digits(stored: CoreSynapses) -> CoreSynapses:
    """For a core with more bands than formats: every weight is split into two digits."""
    rows, digits, bands = _digits(stored.weight)
    return stored.take(rows)._replace(weight=digits, band=bands).ordered()
