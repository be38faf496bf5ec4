"""The synaptic matrices of SpiNNaker 1. An entry of a core's table leads to one for each kind of row that it has."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from axonc.compiler.arrays import ranges, starts
from axonc.compiler.ir.network import Projection
from axonc.compiler.ir.types import Array
from axonc.targets.spinnaker.emit.rewiring import sending_group
from axonc.targets.spinnaker.format import layouts
from axonc.targets.spinnaker.format.layouts import DOPAMINE_ROWS, ROW_HEADER, STATIC_ROWS, WORD, RowFormat
from axonc.targets.spinnaker.map.plan import Plan
from axonc.targets.spinnaker.map.routed import carries_dopamine

WORDS_PER_UNIT = layouts.ROW_ALIGNMENT // WORD.itemsize
_CONTROL_BITS = 32 - layouts.WEIGHT_BITS  # of a synapse's word, below its weight


class RowKind(NamedTuple):
    format: RowFormat
    state: int = 0  # the word of its header that says what it is
    projection: str = ""  # if it has a rule
    # The rows of a projection that rewires are all there from the start:
    group: int = -1  # the one whose entries lead to them
    padding: int = 0  # the synapses that each has room for


_REWARDS, _PUNISHMENTS = (
    RowKind(DOPAMINE_ROWS, int(layouts.DOPAMINE_STATE.pack(is_dopamine=1, is_reward=is_reward))) for is_reward in (1, 0)
)


def row_kinds(plan: Plan, number: int) -> list[RowKind]:
    """Those of a population, in the order of an entry's addresses. Static rows are first, and then come the rules'.

    Rows that rewire are last, so that they can be told even where they have no header.
    """
    rules = plan.programs[number].rules
    kinds = [RowKind(STATIC_ROWS)]
    rewired = []
    for place, (name, rule) in enumerate(rules.items()):
        kind = RowKind(rule.row_format, int(layouts.ROW_STATE.pack(rule=place)), name)
        if not rule.rewires:
            kinds.append(kind)
            continue
        group = sending_group(plan, plan.network.plastic[name])
        if rule.is_standard:  # for the idle columns of its table of slots
            rewired.append(RowKind(STATIC_ROWS, group=group, padding=1))
        rewired.append(kind._replace(group=group, padding=rule.words["row_synapses"]))
    if any(rule.is_modulated for rule in rules.values()):
        kinds += [_REWARDS, _PUNISHMENTS]
    return kinds + rewired


def kinds_of(kinds: Sequence[RowKind], projection: Projection, weight: Array) -> Array:
    """The number of the kind of each synapse's row."""
    if carries_dopamine(projection):
        return np.where(weight < 0, kinds.index(_PUNISHMENTS), kinds.index(_REWARDS))
    names = [kind.projection for kind in kinds]
    return np.full(len(weight), names.index(projection.name) if projection.plasticity else 0)


class Matrices(NamedTuple):
    """All rows of a matrix are padded to one length. Rows beyond the greatest length spill into further blocks."""

    entry: Array  # the table entry that leads to it
    kind: Array  # the number of its kind of row
    first_row: Array  # and lastly the number of rows
    capacity: Array  # the most synapses in a row of one block
    length: Array  # the words of a row, without its header
    blocks: Array  # 0 if it has no synapse
    block_words: Array  # the size of one block
    first_word: Array  # its place in the batch's image; and lastly the image's size


def numbered(counts: Array) -> tuple[Array, Array]:
    """For items that come in groups of these sizes: each one's group, and its place there."""
    return np.repeat(np.arange(len(counts)), counts), ranges(np.zeros_like(counts), counts)


def lay_out(
    kinds: Sequence[RowKind], entry: Array, kind: Array, row_counts: Array, counts: Array, least: Array
) -> Matrices:
    """`row_counts` are the rows of each matrix, and `counts` the synapses of each row.

    The rows of a matrix have room for at least `least` synapses.
    """
    first_row = starts(row_counts)
    capacity = np.array([own.padding or own.format.capacity for own in kinds])[kind]
    longest = np.maximum.reduceat(counts, first_row[:-1]) if len(counts) else counts
    longest = np.maximum(longest, least)
    blocks = -(-longest // capacity)
    synapses = np.minimum(longest, capacity)
    length = np.zeros_like(synapses)
    for number, own in enumerate(kinds):
        length[kind == number] = own.format.words(synapses[kind == number])
    block_words = -(-row_counts * (length + ROW_HEADER) // WORDS_PER_UNIT) * WORDS_PER_UNIT
    return Matrices(entry, kind, first_row, capacity, length, blocks, block_words, starts(blocks * block_words))


def matrix_image(kinds: Sequence[RowKind], matrices: Matrices, counts: Array, word: Array) -> Array:
    """The words of all matrices. `word` is sorted by row, and `counts` are the synapses of each row."""
    image = np.zeros(matrices.first_word[-1], WORD)
    is_padded = np.array([kind.padding > 0 for kind in kinds])[matrices.kind]
    is_used = counts | np.repeat(is_padded, np.diff(matrices.first_row)) if is_padded.any() else counts
    used = np.flatnonzero(is_used)
    counts = counts[used]
    matrix = np.repeat(np.arange(len(matrices.entry)), np.diff(used.searchsorted(matrices.first_row)))
    stride = matrices.length[matrix] + ROW_HEADER
    address = matrices.first_word[matrix] + (used - matrices.first_row[matrix]) * stride
    if (matrices.blocks > 1).any():
        row, block = numbered(np.maximum(-(-counts // matrices.capacity[matrix]), 1))
        matrix = matrix[row]
        capacity = matrices.capacity[matrix]
        address = address[row] + block * matrices.block_words[matrix]
        counts = np.minimum(counts[row] - block * capacity, capacity)
    if len(kinds) == 1:
        _write_rows(image, kinds[0], address, counts, word)
        return image
    kind_of_row = matrices.kind[matrix]
    kind_of_word = np.repeat(kind_of_row, counts)
    for number, kind in enumerate(kinds):
        is_own = kind_of_row == number
        _write_rows(image, kind, address[is_own], counts[is_own], word[kind_of_word == number])
    return image


def _write_rows(image: Array, kind: RowKind, address: Array, counts: Array, word: Array) -> None:
    """Writes rows of one kind at these addresses, as `layouts` describes them."""
    format = kind.format
    if format == STATIC_ROWS:
        image[address + layouts.STATIC_COUNT] = counts
        image[ranges(address + ROW_HEADER, address + ROW_HEADER + counts)] = word
        return
    plastic_words = format.plastic_words(np.maximum(counts, kind.padding))
    image[address] = plastic_words
    image[address + np.where(format.has_trace, format.header_words, plastic_words)] = kind.state
    first_control = address + plastic_words + ROW_HEADER
    image[first_control - 1] = counts
    if format == DOPAMINE_ROWS:
        image[ranges(first_control, first_control + counts)] = word
        return
    halves = image.view("<u2")
    halves[format.weight_halves(address, counts)] = word >> _CONTROL_BITS
    first_half = 2 * first_control
    halves[ranges(first_half, first_half + counts)] = word & ((1 << _CONTROL_BITS) - 1)
