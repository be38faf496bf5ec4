"""Draws the synapses onto a few cores at a time, and packs each core's table and rows. Memory stays bounded.

All projections from one population share rows, so a thousand small ones cost what their synapses would in one. Only a
plastic projection has rows of its own.
"""

from collections.abc import Iterator, Sequence
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from axonc.compiler.arrays import distinct, ranges, stable_order, starts
from axonc.compiler.ir.drawing import synapses_onto
from axonc.compiler.ir.network import Projection
from axonc.compiler.ir.types import Array
from axonc.targets.spinnaker.format import layouts
from axonc.targets.spinnaker.format.catalogue import SIDES
from axonc.targets.spinnaker.format.deferred_stdp import stage_steps_of
from axonc.targets.spinnaker.format.layouts import (
    COLOUR_BITS,
    LONGEST_PLASTIC_ROW,
    LONGEST_ROW,
    PLASTIC_HEADER,
    ROW_HEADER,
    WORD,
)
from axonc.targets.spinnaker.format.neuron_regions import filter_headers
from axonc.targets.spinnaker.hardware import index_bits
from axonc.targets.spinnaker.map.plan import Plan
from axonc.targets.spinnaker.map.programs import CoreProgram

_BATCH = 1 << 20  # synapses and rows
_RESCANNING_BATCH = 1 << 24  # for connectors that start over for each batch
_WORDS_PER_UNIT = layouts.ROW_ALIGNMENT // WORD.itemsize
_WORD_BITS = 32
_WORD_MASK = (1 << _WORD_BITS) - 1
_CONTROL_BITS = _WORD_BITS - layouts.WEIGHT_BITS  # of a synapse's word, below its weight
_KIND_BITS = 16  # where a synapse's kind is packed below its row or entry, to sort by both


class Filters(NamedTuple):
    """For each entry of a master population table, a bit for each of its rows: whether it has a synapse."""

    headers: Array
    first_word: Array  # of each entry's bits
    bits: Array  # as words


class Images(NamedTuple):
    core: int
    table: bytes
    rows: Array  # words
    filters: Filters | None = None  # on SpiNNaker 1


def synapse_images(plan: Plan, number: int) -> Iterator[Images]:
    """Those of each core of a population."""
    population = plan.network.populations[number]
    size = int(plan.cut.neurons_per_core[number])
    first, stop = plan.cut.first_core[number : number + 2].tolist()
    shared = [kernel.projection for kernel in plan.shared[number]]
    projections = [projection for projection in plan.network.incoming[population.name] if projection not in shared]
    extents = np.array([(p.post.extent.start, p.post.extent.stop) for p in projections]).reshape(-1, 2)
    stride = _cores_per_batch(plan, range(first, stop), projections)
    for start in range(first, stop, stride):
        cores = range(start, min(start + stride, stop))
        onto = range((start - first) * size, min((cores.stop - first) * size, population.size))
        reaching = np.flatnonzero((extents[:, 0] < onto.stop) & (extents[:, 1] > onto.start))
        batch = _Batch(plan, number, cores)
        synapses = batch.synapses([projections[place] for place in reaching], onto)
        pack = batch.indexed if plan.profile.rows_are_local else batch.padded
        yield from pack(*synapses)


def _cores_per_batch(plan: Plan, cores: range, projections: Sequence[Projection]) -> int:
    entries = plan.entries
    own = slice(*entries.core.searchsorted([cores.start, cores.stop]))
    rows = (entries.stop[own] - entries.first[own]) @ plan.groups.lines[entries.group[own]]
    work = rows + sum(projection.connector.expected_count for projection in projections)
    limit = _BATCH if all(projection.connector.draws_locally for projection in projections) else _RESCANNING_BATCH
    by_work = int(limit * len(cores) / max(work, 1))
    by_senders = limit // int(plan.groups.first_core[-1])  # a batch keeps a number for each core and sender
    return max(1, min(by_work, by_senders))


class _Matrices(NamedTuple):
    """The layout of synaptic matrices. An entry has one of static rows, and one for each rule.

    All rows of a matrix are padded to one length. Rows beyond the greatest length spill into further blocks.
    """

    entry: Array  # the table entry that leads to it
    rule: Array  # the number of its rule, or -1 if it is static
    first_row: Array  # and lastly the number of rows
    capacity: Array  # the most synapses in a row of one block
    length: Array  # the words of a row, without its header
    blocks: Array  # 0 if it has no synapse
    block_words: Array  # the size of one block
    first_word: Array  # its place in the batch's image; and lastly the image's size


class _Batch:
    """Some cores of one population. Rows are numbered by core, then by entry in the order of keys, then by line."""

    def __init__(self, plan: Plan, number: int, cores: range) -> None:
        self._plan = plan
        self._number = number
        self._cores = cores
        groups = plan.groups
        entries = plan.entries
        own = np.arange(*entries.core.searchsorted([cores.start, cores.stop]))
        key = plan.mapping.key[groups.first_core[entries.group[own]] + entries.first[own]]
        order = np.lexsort((key, entries.core[own]))
        own = own[order]
        # By entry.
        self._key = key[order]
        self._core = entries.core[own] - cores.start
        self._group = entries.group[own]
        self._width = entries.width[own]
        self._first = entries.first[own]
        self._lines = groups.lines[self._group]
        self._key_bits = groups.key_bits[self._group]
        self._row_counts = (entries.stop[own] - self._first) * self._lines
        self._first_row = starts(self._row_counts)
        # By core.
        self._first_entry = self._core.searchsorted(np.arange(len(cores) + 1))

    def synapses(self, projections: Sequence[Projection], onto: range) -> tuple[Array, Array, Array | None]:
        """Each synapse's row and word; and, if any is plastic, its kind: its rule's number plus 1, or else 0."""
        plan = self._plan
        program = plan.programs[self._number]
        size = int(plan.cut.neurons_per_core[self._number])
        slots = int(plan.cut.slots[self._number])
        drawn = list(synapses_onto(projections, onto))
        if not drawn:
            return np.zeros(0, np.int64), np.zeros(0, WORD), None
        owners, parts = zip(*drawn, strict=True)
        lengths = [len(part.pre) for part in parts]
        pre = np.concatenate([part.pre for part in parts])
        post = np.concatenate([part.post for part in parts]) - onto.start
        weight = np.concatenate([part.weight for part in parts])
        delay = np.concatenate([part.delay for part in parts]) + program.input_lag

        core = post // size
        receptor = (weight < 0).view(np.uint8)
        if program.rules or len(program.receptors) > len(SIDES):
            receptor = np.concatenate([_receptors(program, owner, part.weight) for owner, part in drawn])
        # A static delay waits in an extension for as many whole rings as it can, and a plastic one for its axon's part.
        stage_steps = [stage_steps_of(projection) for projection in owners]
        stage_length = np.repeat([steps or slots for steps in stage_steps], lengths) if any(stage_steps) else slots
        lag = np.repeat([program.input_lag * bool(steps) for steps in stage_steps], lengths) if any(stage_steps) else 0
        late = np.flatnonzero(delay - lag > stage_length)
        late_length = np.broadcast_to(stage_length, delay.shape)[late]
        stages = (delay[late] - np.broadcast_to(lag, delay.shape)[late] - 1) // late_length
        delay[late] -= stages * late_length
        layout = layouts.synapse_layout(int(index_bits(size)), program.receptor_bits)
        word = layout.pack(
            target=post - core * size, receptor=receptor, delay=delay & (slots - 1), weight=np.abs(weight)
        )

        sources = np.array([plan.number[projection.pre.population] for projection in owners])
        source_size = np.repeat(plan.cut.neurons_per_core[sources].astype(np.int32), lengths)
        sender, line = np.divmod(pre, source_size)
        all_cores = int(plan.groups.first_core[-1])
        sender += core * all_cores + np.repeat(plan.groups.first_core[sources].astype(np.int32), lengths)
        if len(late):
            offsets = [
                self._extension_offset(source, own or slots) for source, own in zip(sources, stage_steps, strict=True)
            ]
            sender[late] += np.repeat(offsets, lengths)[late]
            line[late] += (stages - 1) * source_size[late]
        row = self._first_rows_by_sender()[sender] + line

        kind_of = {name: number + 1 for number, name in enumerate(program.rules)}
        kinds = [kind_of.get(projection.name, 0) for projection in owners]
        return row, word, np.repeat(kinds, lengths) if any(kinds) else None

    def _first_rows_by_sender(self) -> Array:
        """A flat array over [core, sending core]: the row of the sender's first line."""
        first_core = self._plan.groups.first_core
        all_cores = int(first_core[-1])
        entry, place = _numbered(self._row_counts // self._lines)
        first_sender = self._core * all_cores + first_core[self._group] + self._first
        first_rows = np.zeros(len(self._cores) * all_cores, np.int64)
        first_rows[first_sender[entry] + place] = self._first_row[entry] + place * self._lines[entry]
        return first_rows

    def _extension_offset(self, population: int, stage_steps: int) -> int:
        """What to add to one of a population's cores to get the core that delays it in stages of this length."""
        groups = self._plan.groups
        group = groups.extensions.get((population, stage_steps))
        if group is None:
            return 0
        return int(groups.first_core[group] - groups.first_slice[group] - groups.first_core[population])

    def padded(self, row: Array, word: Array, kind: Array | None) -> Iterator[Images]:
        """SpiNNaker 1: padded rows in SDRAM, found through a master population table."""
        has_synapse = np.zeros(self._first_row[-1], bool)
        has_synapse[row] = True
        entry, rule, row = self._rows_by_matrix(row, kind)
        row, word = _in_rows(row, word, keep_order=kind is not None)
        row_counts = self._row_counts[entry]
        counts = np.bincount(row, minlength=row_counts.sum())
        # A separate synapse core fetches the next row before it has written back the last. So that two spikes of one
        # source cannot fetch a plastic row twice running, its entry also has static rows, even if they are all empty.
        is_split = self._plan.programs[self._number].is_split
        is_kept = is_split & np.isin(entry, entry[rule >= 0])
        matrices = _lay_out(entry, rule, row_counts, counts, is_kept)
        has_trace = all(rule.has_trace for rule in self._plan.programs[self._number].rules.values())
        yield from self._with_tables(matrices, _matrix_image(matrices, counts, word, has_trace), has_synapse)

    def _rows_by_matrix(self, row: Array, kind: Array | None) -> tuple[Array, Array, Array]:
        """Each matrix's entry and rule, and each synapse's row when rows are numbered by matrix."""
        entries = np.arange(len(self._key))
        if kind is None:
            return entries, np.full(len(entries), -1), row
        entry = self._first_row.searchsorted(row, "right") - 1
        synapse_matrix = entry << _KIND_BITS | kind
        matrices = distinct(np.r_[entries << _KIND_BITS, synapse_matrix])
        matrix_entry, matrix_kind = np.divmod(matrices, 1 << _KIND_BITS)
        first_row = starts(self._row_counts[matrix_entry])
        row = row - self._first_row[entry] + first_row[matrices.searchsorted(synapse_matrix)]
        return matrix_entry, matrix_kind - 1, row

    def _with_tables(self, matrices: _Matrices, image: Array, has_synapse: Array) -> Iterator[Images]:
        """Divides the batch's image among its cores, and gives each its table, list of addresses and filters."""
        first_matrix = matrices.entry.searchsorted(np.arange(len(self._key) + 1))
        core_start = matrices.first_word[first_matrix[self._first_entry]]
        # An entry whose draw gave no synapse still has an address word.
        is_alone = np.diff(first_matrix)[matrices.entry] == 1
        address_counts = np.maximum(matrices.blocks, is_alone)
        matrix, block = _numbered(address_counts)
        offset = matrices.first_word[matrix] + block * matrices.block_words[matrix]
        offset -= core_start[self._core[matrices.entry[matrix]]]
        addresses = layouts.ADDRESS.pack(
            last_word=np.maximum(matrices.length - 1, 0)[matrix],
            offset=np.where(matrices.blocks[matrix] > 0, offset // _WORDS_PER_UNIT, layouts.NO_ADDRESS),
        )

        first_address = starts(address_counts)[first_matrix]  # by entry
        core_address = first_address[self._first_entry]
        table = self._table(first_address[:-1] - core_address[self._core], np.diff(first_address))
        filters = self._filters(table, has_synapse)
        for at, core in enumerate(self._cores):
            low, high = self._first_entry[at : at + 2]
            own_entries = table[low:high]
            first_word, stop_word = filters.first_word[[low, high]]
            own_filters = Filters(
                filters.headers[low:high], filters.first_word[low:high] - first_word, filters.bits[first_word:stop_word]
            )
            own_addresses = addresses[core_address[at] : core_address[at + 1]]
            header = np.array([len(own_entries), len(own_addresses)], WORD)
            content = header.tobytes() + own_entries.tobytes() + own_addresses.tobytes()
            yield Images(core, content, image[core_start[at] : core_start[at + 1]], own_filters)

    def _filters(self, table: Array, has_synapse: Array) -> Filters:
        """Those of all the batch's entries. Each is padded to whole words."""
        padding = -self._row_counts % _WORD_BITS
        padded = np.insert(has_synapse, np.repeat(self._first_row[1:], padding), False)
        bits = np.packbits(padded, bitorder="little").view(WORD)
        first_word = starts((self._row_counts + padding) // _WORD_BITS)
        used_rows = np.diff(starts(np.bitwise_count(bits).astype(np.int64))[first_word])
        return Filters(filter_headers(table, self._row_counts, used_rows == self._row_counts), first_word, bits)

    def _table(self, first_address: Array, address_count: Array) -> Array:
        table = np.zeros(len(self._key), layouts.TABLE_ENTRY)
        table["key"] = self._key
        table["mask"] = -(1 << (self._key_bits + self._width)) & _WORD_MASK
        table["addresses"] = layouts.ADDRESSES.pack(start=first_address, colour_bits=COLOUR_BITS, count=address_count)
        table["core_mask"] = (1 << self._width) - 1
        table["core_shift"] = self._key_bits
        table["rows_per_core"] = self._lines
        table["filter_words"] = -(-self._lines // _WORD_BITS)
        return table

    def indexed(self, row: Array, word: Array, kind: Array | None) -> Iterator[Images]:
        """SpiNNaker 2: memory is too small for padding, so the table lists the keys that have a row."""
        if kind is not None:
            row = row << _KIND_BITS | kind
        row, word = _in_rows(row, word, keep_order=kind is not None)
        ends = np.flatnonzero(np.diff(row, append=-1)) + 1
        used = row[ends - 1]
        flags = np.zeros(len(ends), np.int64)
        if kind is not None:
            used, row_kind = np.divmod(used, 1 << _KIND_BITS)
            is_plastic = row_kind > 0
            flags = is_plastic * layouts.PLASTIC_FLAG
            states = layouts.ROW_STATE.pack(rule=row_kind[is_plastic] - 1)
            headers = np.column_stack([np.zeros_like(states), states])
            row_starts = np.r_[0, ends][:-1]
            word = np.insert(word, row_starts[is_plastic].repeat(PLASTIC_HEADER), headers.ravel())
            ends += PLASTIC_HEADER * np.cumsum(is_plastic)

        entry = self._first_row.searchsorted(used, "right") - 1
        sender, line = np.divmod(used - self._first_row[entry], self._lines[entry])
        keys = self._key[entry] + (sender << self._key_bits[entry]) + (line << COLOUR_BITS) + flags
        keys = keys.astype(layouts.INDEX_KEY)
        first_word = np.r_[0, ends]
        for core, (low, high) in zip(self._cores, pairwise(entry.searchsorted(self._first_entry)), strict=True):
            header = np.array([high - low], WORD)
            own_ends = (ends[low:high] - first_word[low]).astype(layouts.INDEX_END)
            content = header.tobytes() + keys[low:high].tobytes() + own_ends.tobytes()
            yield Images(core, content, word[first_word[low] : first_word[high]])


def _receptors(program: CoreProgram, projection: Projection, weight: Array) -> Array:
    """The receptor of each synapse. Under a standard rule, even a weight of 0 is on the rule's side."""
    rule = program.rules.get(projection.name)
    if rule and rule.is_standard:
        return np.full(len(weight), program.receptor_of(projection.name))
    numbers = {receptor: number for number, receptor in enumerate(program.receptors)}
    return np.where(weight < 0, numbers.get((projection.port, 1), 0), numbers[projection.port, 0])


def _numbered(counts: Array) -> tuple[Array, Array]:
    """For items that come in groups of these sizes: each one's group, and its place there."""
    return np.repeat(np.arange(len(counts)), counts), ranges(np.zeros_like(counts), counts)


def _lay_out(entry: Array, rule: Array, row_counts: Array, counts: Array, is_kept: Array) -> _Matrices:
    """`row_counts` are the rows of each matrix, and `counts` the synapses of each row.

    A matrix without synapses gets no room, unless it `is_kept`.
    """
    is_static = rule < 0
    first_row = starts(row_counts)
    capacity = np.where(is_static, LONGEST_ROW, LONGEST_PLASTIC_ROW)
    longest = np.maximum.reduceat(counts, first_row[:-1]) if len(counts) else counts
    longest = np.maximum(longest, is_kept)
    blocks = -(-longest // capacity)
    synapses = np.minimum(longest, capacity)
    # A plastic row's weights and controls are half-words, and each kind is padded to whole words.
    length = np.where(is_static, synapses, PLASTIC_HEADER + synapses + synapses % 2)
    block_words = -(-row_counts * (length + ROW_HEADER) // _WORDS_PER_UNIT) * _WORDS_PER_UNIT
    return _Matrices(entry, rule, first_row, capacity, length, blocks, block_words, starts(blocks * block_words))


def _matrix_image(matrices: _Matrices, counts: Array, word: Array, has_trace: bool) -> Array:
    """The words of all matrices. `word` is sorted by row, and `counts` are the synapses of each row."""
    image = np.zeros(matrices.first_word[-1], WORD)
    used = np.flatnonzero(counts)
    counts = counts[used]
    matrix = np.repeat(np.arange(len(matrices.entry)), np.diff(used.searchsorted(matrices.first_row)))
    stride = matrices.length[matrix] + ROW_HEADER
    address = matrices.first_word[matrix] + (used - matrices.first_row[matrix]) * stride
    if (matrices.blocks > 1).any():
        row, block = _numbered(-(-counts // matrices.capacity[matrix]))
        matrix = matrix[row]
        capacity = matrices.capacity[matrix]
        address = address[row] + block * matrices.block_words[matrix]
        counts = np.minimum(counts[row] - block * capacity, capacity)
    if (matrices.rule >= 0).any():
        rule = matrices.rule[matrix]
        plastic = rule >= 0
        plastic_word = np.repeat(plastic, counts)
        _write_plastic(image, address[plastic], counts[plastic], rule[plastic], word[plastic_word], has_trace)
        address = address[~plastic]
        counts = counts[~plastic]
        word = word[~plastic_word]
    image[address + layouts.STATIC_COUNT] = counts
    image[ranges(address + ROW_HEADER, address + ROW_HEADER + counts)] = word
    return image


def _in_rows(row: Array, word: Array, keep_order: bool) -> tuple[Array, Array]:
    """Sorted by row. Repeats of a plastic pair must keep their order; otherwise one plain sort is quicker."""
    if keep_order:
        order = stable_order(row, int(row.max()) + 1)
        return row[order], word[order]
    row <<= _WORD_BITS
    row |= word
    row.sort()
    return row >> _WORD_BITS, row.astype(WORD)


def _write_plastic(image: Array, address: Array, counts: Array, rule: Array, word: Array, has_trace: bool) -> None:
    """Writes plastic rows at these addresses, as `layouts` describes them."""
    plastic_words = PLASTIC_HEADER + (counts + 1) // 2
    image[address] = plastic_words
    image[address + (PLASTIC_HEADER if has_trace else plastic_words)] = layouts.ROW_STATE.pack(rule=rule)
    first_control = address + plastic_words + ROW_HEADER
    image[first_control - 1] = counts

    halves = image.view("<u2")
    weights = 2 * (address + PLASTIC_HEADER + has_trace)
    controls = 2 * first_control
    halves[ranges(weights, weights + counts)] = word >> _CONTROL_BITS
    halves[ranges(controls, controls + counts)] = word & ((1 << _CONTROL_BITS) - 1)
