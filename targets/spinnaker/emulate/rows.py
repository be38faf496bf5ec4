"""Reads a core's table and rows as the core would: by the key of each packet."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from axonc.compiler.arrays import ranges
from axonc.compiler.diagnostics import BuildFault
from axonc.compiler.ir.types import Array
from axonc.targets.spinnaker.format import layouts
from axonc.targets.spinnaker.format.layouts import (
    COLOUR_BITS,
    DOPAMINE_ROWS,
    PLASTIC_HEADER,
    ROW_HEADER,
    STATIC_ROWS,
    TAGGED_ROWS,
    WORD,
    RowFormat,
    master_table,
)
from axonc.targets.spinnaker.format.neuron_regions import read_filters
from axonc.targets.spinnaker.format.router_table import FULL_MASK

# What a row has in place of a rule's number.
STATIC = -1
REWARD = -2
PUNISHMENT = -3


class Arrivals(NamedTuple):
    """The senders whose packets reach a core, by ascending key. A *line* is one key of one sender, less its colour."""

    key: Array
    lines: Array  # how many it uses
    first_line: Array  # their number in the whole machine
    rewiring: Array  # the number of the rule that rewires its rows, or `STATIC`


class Rows(NamedTuple):
    """The rows that packets find, unless they are static and empty."""

    line: Array
    length: Array
    rule: Array  # its number, or one of the three above
    words: Array  # end to end, all in the static form
    looked_up: int  # rows that a packet could ask for, empty ones included
    tags: Array | None = None  # of each synapse, if any has one


def padded_rows(
    table: bytes,
    image: Array,
    arrivals: Arrivals,
    filters: Array | None,
    formats: Sequence[RowFormat],
    has_run: bool = False,
) -> Rows:
    """SpiNNaker 1: a key finds an entry of the master population table, which points to blocks of equal rows.

    `filters` is the region of the row filters, if the core has one. `formats` are those of its rules' rows.
    """
    entries, addresses = master_table(table)
    key, mask, core_mask, core_shift, per_core = (
        entries[name].astype(np.int64) for name in ("key", "mask", "core_mask", "core_shift", "rows_per_core")
    )
    if (np.diff(key) <= 0).any():
        raise BuildFault("its master population table is not sorted by key, so a binary search would miss entries")
    # Find each sender's entry, and drop the senders that have none.
    entry = key.searchsorted(arrivals.key, "right") - 1
    sender = np.flatnonzero(entry >= 0)
    sender = sender[arrivals.key[sender] & mask[entry[sender]] == key[entry[sender]]]
    entry = entry[sender]
    lines = arrivals.lines[sender]
    sent = arrivals.key[sender]
    lists = layouts.ADDRESSES.unpack(entries["addresses"][entry])
    index_mask = ~(mask | core_mask << core_shift)[entry] & FULL_MASK  # a key's bits for the neuron and the colour
    wrong_colour = lists["colour_bits"] != COLOUR_BITS
    too_narrow = (index_mask >> COLOUR_BITS) < lines - 1
    has_gaps = (index_mask & (index_mask + 1)) > 0
    if (wrong_colour | too_narrow | has_gaps).any():
        raise BuildFault("an entry of its master population table cuts through the keys of a sender")
    core_in_entry = sent >> core_shift[entry] & core_mask[entry]
    first_row = ((sent & index_mask) >> COLOUR_BITS) + core_in_entry * per_core[entry]

    blocks = layouts.ADDRESS.unpack(addresses[ranges(lists["start"], lists["start"] + lists["count"])])
    present = blocks["offset"] != layouts.NO_ADDRESS
    which = np.repeat(np.arange(len(sender)), lists["count"])[present]
    stride = blocks["last_word"][present] + 1 + ROW_HEADER
    first = blocks["offset"][present] * (layouts.ROW_ALIGNMENT // WORD.itemsize) + first_row[which] * stride
    lines = lines[which]
    first_line = arrivals.first_line[sender[which]]
    if (first + lines * stride > len(image)).any():
        raise BuildFault("its master population table points beyond its rows")

    # Read the header of every row that a packet could ask for. Only a plastic row has a first word other than 0.
    block = np.repeat(np.arange(len(which)), lines)
    index = ranges(np.zeros_like(lines), lines)
    start = first[block] + index * stride[block]
    learning = np.flatnonzero(image[start])
    length = image[start + layouts.STATIC_COUNT].astype(np.int64)
    length[learning] = 0
    used = np.flatnonzero(length)
    length = length[used]
    if (length > stride[block[used]] - ROW_HEADER).any():
        raise BuildFault("a row is longer than its address word allows")
    words = image[ranges(start[used] + ROW_HEADER, start[used] + ROW_HEADER + length)]
    rule = np.full(len(used), STATIC)
    if STATIC_ROWS in formats:  # such rows have no header, but are the last of their entry
        is_last = np.append(which[1:] != which[:-1], True)
        rule = np.where(is_last, arrivals.rewiring[sender[which]], STATIC)[block[used]]
    tags = None
    filled = len(used) + np.count_nonzero(words)  # the words other than 0 that packets reach
    if len(learning):
        plastic = _PlasticRows(image, start[learning], stride[block[learning]], formats, has_run)
        used = np.r_[used, learning]
        filled += plastic.filled
        tags = np.r_[np.zeros(len(words), plastic.tags.dtype), plastic.tags]
        length = np.r_[length, plastic.counts]
        rule = np.r_[rule, plastic.rule]
        words = np.r_[words, plastic.words]
    if not has_run and np.count_nonzero(image) != filled:
        raise BuildFault("its rows hold words that no packet reaches: a route is missing, or a row is damaged")
    if filters is not None:
        owner = which[block[used]]
        _check_filters(filters, key, entry[owner], first_row[owner] + index[used])
    return Rows(first_line[block[used]] + index[used], length, rule, words, len(index), tags)


def _check_filters(filters: Array, keys: Array, entry: Array, row: Array) -> None:
    """These rows of these entries have synapses, so the core must fetch them."""
    filter_keys, first_row, is_fetched = read_filters(filters)
    if not np.array_equal(filter_keys, keys):
        raise BuildFault("its row filters are not those of its master population table")
    if (row >= np.diff(first_row)[entry]).any() or not is_fetched[first_row[entry] + row].all():
        raise BuildFault("a row filter hides a row that has synapses")


class _PlasticRows:
    """The rows that begin at these words, and have so much room."""

    def __init__(self, image: Array, start: Array, room: Array, formats: Sequence[RowFormat], has_run: bool) -> None:
        plastic_words = image[start].astype(np.int64)
        if (plastic_words + ROW_HEADER > room).any() or not formats:
            raise BuildFault("a plastic row has no rule, or is longer than its address word allows")
        first_control = start + plastic_words + ROW_HEADER
        self.counts: Array = image[first_control - 1].astype(np.int64)
        is_dopamine = plastic_words == DOPAMINE_ROWS.header_words
        stop = first_control + np.where(is_dopamine, self.counts, (self.counts + 1) // 2)
        if image[first_control - 2].any() or (stop > start + room).any():
            raise BuildFault("the counts of a plastic row disagree")
        self.filled = int(np.count_nonzero(image[ranges(start, stop)]))  # the words that are not 0

        flags = layouts.DOPAMINE_STATE.unpack(image[start + 1])
        if (is_dopamine & (flags["is_dopamine"] == 0)).any():
            raise BuildFault("a plastic row is empty")
        self.rule = np.where(flags["is_reward"], REWARD, PUNISHMENT)
        state = start + np.where(formats[0].has_trace, PLASTIC_HEADER, plastic_words)
        self.rule[~is_dopamine] = _rules(image[start + 1][~is_dopamine], image[state][~is_dopamine], has_run)

        self.words = np.zeros(self.counts.sum(), WORD)
        self.tags = np.zeros(len(self.words), np.int32)
        self.words[np.repeat(is_dopamine, self.counts)] = image[ranges(first_control[is_dopamine], stop[is_dopamine])]
        halves = image.view("<u2")
        format_number = np.array([formats.index(own) for own in formats])[np.clip(self.rule, 0, len(formats) - 1)]
        for format in dict.fromkeys(formats):
            is_own = (format_number == formats.index(format)) & ~is_dopamine
            counts = self.counts[is_own]
            if (format.plastic_words(counts) > plastic_words[is_own]).any():
                raise BuildFault("the counts of a plastic row disagree")
            weights = format.weight_halves(start[is_own], counts)
            first_half = 2 * first_control[is_own]
            controls = ranges(first_half, first_half + counts)
            synapses = np.repeat(is_own, self.counts)
            self.words[synapses] = halves[weights].astype(WORD) << layouts.WEIGHT_BITS | halves[controls]
            if format == TAGGED_ROWS:
                self.tags[synapses] = halves[weights + 1]


def _rules(last_spike: Array, state_word: Array, has_run: bool = False) -> Array:
    state = layouts.ROW_STATE.unpack(state_word)
    if not has_run and (last_spike.any() or state["trace"].any()):
        raise BuildFault("a plastic row remembers a spike before the run has begun")
    return state["rule"]


def row_index(content: bytes) -> tuple[Array, Array]:
    """Its keys, and the word at which each one's row ends."""
    count = int(np.frombuffer(content, WORD, 1)[0])
    size = WORD.itemsize + count * layouts.INDEX_KEY.itemsize
    if len(content) != size + count * layouts.INDEX_END.itemsize:
        raise BuildFault("its row index is not as long as its count says")
    keys = np.frombuffer(content, layouts.INDEX_KEY, count, WORD.itemsize)
    return keys.astype(np.int64), np.frombuffer(content[size:], layouts.INDEX_END).astype(np.int64)


def indexed_rows(table: bytes, image: Array, arrivals: Arrivals) -> Rows:
    """SpiNNaker 2: a sorted index gives the end of each key's row, and the rows lie end to end."""
    keys, ends = row_index(table)
    length = np.diff(ends, prepend=0)
    keys, colour = np.divmod(keys, 1 << COLOUR_BITS)
    learning = colour == layouts.PLASTIC_FLAG
    # A key may repeat only to give a plastic row.
    ordered = (np.diff(keys) >= ~learning[1:]).all()
    known_colours = (learning | (colour == 0)).all()
    has_empty_row = (length <= PLASTIC_HEADER * learning).any()
    if not ordered or not known_colours or has_empty_row or length.sum() != len(image):
        raise BuildFault("its row index is out of order, or does not match its rows")
    headers = (ends - length)[learning]
    rule = np.full(len(keys), STATIC)
    rule[learning] = _rules(image[headers], image[headers + 1])
    words = np.delete(image, ranges(headers, headers + PLASTIC_HEADER))
    sender = arrivals.key.searchsorted(keys << COLOUR_BITS, "right") - 1
    if (sender >= 0).all():
        line = keys - (arrivals.key[sender] >> COLOUR_BITS)
        if (line < arrivals.lines[sender]).all():
            return Rows(arrivals.first_line[sender] + line, length - PLASTIC_HEADER * learning, rule, words, 0)
    raise BuildFault("it has rows that no packet reaches: a route is missing, or its index is damaged")
