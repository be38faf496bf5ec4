"""Draws the synapses onto a few cores at a time, and packs each core's table and rows. Memory stays bounded.

All projections from one population share rows, so a thousand small ones cost what their synapses would in one. Only a
plastic projection has rows of its own.
"""

from collections.abc import Iterator, Sequence
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from axonc.compiler.arrays import distinct, stable_order, starts
from axonc.compiler.ir.drawing import synapses_onto
from axonc.compiler.ir.network import Projection, Synapses
from axonc.compiler.ir.types import Array
from axonc.targets.common.refusals import does_not_fit
from axonc.targets.spinnaker.emit.matrices import (
    WORDS_PER_UNIT,
    Matrices,
    kinds_of,
    lay_out,
    matrix_image,
    numbered,
    row_kinds,
)
from axonc.targets.spinnaker.emit.rewiring import formed_synapses
from axonc.targets.spinnaker.format import layouts
from axonc.targets.spinnaker.format.catalogue import SIDES
from axonc.targets.spinnaker.format.deferred_stdp import stage_steps_of
from axonc.targets.spinnaker.format.layouts import (
    COLOUR_BITS,
    PLASTIC_HEADER,
    WORD,
)
from axonc.targets.spinnaker.format.modulated_stdp import concentrations
from axonc.targets.spinnaker.format.neuron_regions import filter_headers
from axonc.targets.spinnaker.hardware import index_bits
from axonc.targets.spinnaker.map.plan import Plan
from axonc.targets.spinnaker.map.programs import CoreProgram
from axonc.targets.spinnaker.map.routed import carries_dopamine

_BATCH = 1 << 20  # synapses and rows
_RESCANNING_BATCH = 1 << 24  # for connectors that start over for each batch
_WORD_BITS = 32
_WORD_MASK = (1 << _WORD_BITS) - 1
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


class _Batch:
    """Some cores of one population. Rows are numbered by core, then by entry in the order of keys, then by line."""

    def __init__(self, plan: Plan, number: int, cores: range) -> None:
        self._plan = plan
        self._number = number
        self._cores = cores
        self._kinds = row_kinds(plan, number)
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
        """Each synapse's row and word; and, unless all are static, the number of its kind of row."""
        plan = self._plan
        program = plan.programs[self._number]
        size = int(plan.cut.neurons_per_core[self._number])
        slots = int(plan.cut.slots[self._number])
        drawn = list(_as_stored(projections, onto))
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

        if not any(projection.plasticity for projection in owners):
            return row, word, None
        kind = np.concatenate([kinds_of(self._kinds, owner, part.weight) for owner, part in drawn])
        is_dopamine = np.repeat([carries_dopamine(owner) for owner in owners], lengths)
        word[is_dopamine] = layout.pack(target=(post - core * size)[is_dopamine], weight=np.abs(weight[is_dopamine]))
        return row, word, kind

    def _first_rows_by_sender(self) -> Array:
        """A flat array over [core, sending core]: the row of the sender's first line."""
        first_core = self._plan.groups.first_core
        all_cores = int(first_core[-1])
        entry, place = numbered(self._row_counts // self._lines)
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
        entry, kind, row = self._rows_by_matrix(row, kind)
        row, word = _in_rows(row, word, keep_order=len(self._kinds) > 1)
        row_counts = self._row_counts[entry]
        counts = np.bincount(row, minlength=row_counts.sum())
        least = np.array([own.padding for own in self._kinds])[kind]
        has_synapse |= np.repeat(np.isin(np.arange(len(self._key)), entry[least > 0]), self._row_counts)
        if self._plan.programs[self._number].is_split:
            # A separate synapse core fetches the next row before it has written back the last. So that two spikes of
            # one source cannot fetch a plastic row twice running, its entry also has static rows, even empty ones.
            is_plastic = np.array([own.format.plastic_halves > 0 for own in self._kinds])[kind]
            least[(kind == 0) & np.isin(entry, entry[is_plastic]) & ~np.isin(entry, entry[least > 0])] = 1
        matrices = lay_out(self._kinds, entry, kind, row_counts, counts, least)
        self._refuse_spilled_slots(matrices)
        yield from self._with_tables(matrices, matrix_image(self._kinds, matrices, counts, word), has_synapse)

    def _rows_by_matrix(self, row: Array, kind: Array | None) -> tuple[Array, Array, Array]:
        """Each matrix's entry and kind, and each synapse's row when rows are numbered by matrix."""
        entries = np.arange(len(self._key))
        if len(self._kinds) == 1:
            return entries, np.zeros_like(entries), row
        entry = self._first_row.searchsorted(row, "right") - 1
        synapse_matrix = entry << _KIND_BITS | (0 if kind is None else kind)
        always = [entries[self._group == own.group] << _KIND_BITS | number for number, own in enumerate(self._kinds)]
        matrices = distinct(np.concatenate([entries << _KIND_BITS, synapse_matrix, *always]))
        matrix_entry, matrix_kind = np.divmod(matrices, 1 << _KIND_BITS)
        first_row = starts(self._row_counts[matrix_entry])
        row = row - self._first_row[entry] + first_row[matrices.searchsorted(synapse_matrix)]
        return matrix_entry, matrix_kind, row

    def _refuse_spilled_slots(self, matrices: Matrices) -> None:
        """A core looks for a rewired synapse in one block only."""
        for number in matrices.kind[matrices.blocks > 1].tolist():
            kind = self._kinds[number]
            if kind.padding:
                plan = self._plan
                note = f"a source of '{kind.projection}' starts with more synapses on one core than a row holds"
                help = "join no two neurons more than a few times"
                raise does_not_fit(plan.network.populations[self._number], plan.profile.name, note, help=help)

    def _with_tables(self, matrices: Matrices, image: Array, has_synapse: Array) -> Iterator[Images]:
        """Divides the batch's image among its cores, and gives each its table, list of addresses and filters."""
        first_matrix = matrices.entry.searchsorted(np.arange(len(self._key) + 1))
        core_start = matrices.first_word[first_matrix[self._first_entry]]
        # An entry whose draw gave no synapse still has an address word.
        is_alone = np.diff(first_matrix)[matrices.entry] == 1
        address_counts = np.maximum(matrices.blocks, is_alone)
        matrix, block = numbered(address_counts)
        offset = matrices.first_word[matrix] + block * matrices.block_words[matrix]
        offset -= core_start[self._core[matrices.entry[matrix]]]
        addresses = layouts.ADDRESS.pack(
            last_word=np.maximum(matrices.length - 1, 0)[matrix],
            offset=np.where(matrices.blocks[matrix] > 0, offset // WORDS_PER_UNIT, layouts.NO_ADDRESS),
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


def _as_stored(projections: Sequence[Projection], onto: range) -> Iterator[tuple[Projection, Synapses]]:
    """Vacant slots are left out, and a synapse of dopamine has its concentration for a weight."""
    rewired = [p for p in projections if p.plasticity and p.plasticity.rule.rewires]
    for projection, synapses in synapses_onto([p for p in projections if p not in rewired], onto):
        if carries_dopamine(projection):
            synapses = synapses._replace(weight=concentrations(synapses.weight))
        yield projection, synapses
    for projection in rewired:
        yield projection, formed_synapses(projection, onto)


def _receptors(program: CoreProgram, projection: Projection, weight: Array) -> Array:
    """The receptor of each synapse."""
    if carries_dopamine(projection):
        return np.zeros(len(weight), int)
    rule = program.rules.get(projection.name)
    if rule and rule.keeps_its_receptor:
        return np.full(len(weight), program.receptor_of(projection.name))
    numbers = {receptor: number for number, receptor in enumerate(program.receptors)}
    return np.where(weight < 0, numbers.get((projection.port, 1), 0), numbers[projection.port, 0])


def _in_rows(row: Array, word: Array, keep_order: bool) -> tuple[Array, Array]:
    """Sorted by row. Repeats of a plastic pair must keep their order; otherwise one plain sort is quicker."""
    if keep_order:
        order = stable_order(row, int(row.max(initial=0)) + 1)
        return row[order], word[order]
    row <<= _WORD_BITS
    row |= word
    row.sort()
    return row >> _WORD_BITS, row.astype(WORD)
