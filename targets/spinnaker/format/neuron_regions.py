"""The words in the regions of a neuron core, other than its table and rows, and in the records that it writes."""

from collections.abc import Mapping, Sequence

import numpy as np
from numpy.typing import ArrayLike

from axonc.compiler.arrays import ranges, starts
from axonc.compiler.diagnostics import BuildFault
from axonc.compiler.ir.types import Array
from axonc.targets.common.bitfields import Field, Layout
from axonc.targets.spinnaker.format.binaries import (
    FILTER_HEADER,
    NeuronBinary,
    NeuronCore,
    SplitCores,
    recording_channels,
)
from axonc.targets.spinnaker.format.layouts import COLOUR_BITS, WORD
from axonc.targets.spinnaker.format.regions import REFERENCE, Content, CoreData, blank, words_of

WORD_BITS = 32
_UPDATES_PER_STEP = 1
_EVERY_STEP = 1  # the interval between records; 0 for none
_SYNAPSE_CHANNELS = 2  # rewirings, and the packets of each step
_CELL_BYTES = 2
_TRANSFER_MARGIN = 200  # cycles by which a synapse core stops early, beyond the time to pass on its input
_FILTER_SIZE = Layout(Field("merged", 1), Field("all_ones", 1), Field("rows", 30))
_FILTER_SENDERS = Layout(Field("core_shift", 5), Field("rows_per_core", 27))


def neuron_keys(key: int, neurons: int) -> Array:
    return key + (np.arange(neurons) << COLOUR_BITS)


def keys_region(key: int, neurons: int, neuron_bits: int, shifts: Sequence[int]) -> Content:
    sends = True
    return words_of(sends, neurons, 1 << neuron_bits, COLOUR_BITS, len(shifts), shifts, neuron_keys(key, neurons))


def ring_region(width: int, bits: tuple[int, int], slots: int, queue_packets: int, shifts: Sequence[int]) -> Content:
    """`bits` are those of a synapse's target and of its receptor."""
    delay_bits = slots.bit_length() - 1
    drops_late_packets = False
    return words_of(width, len(shifts), bits, delay_bits, drops_late_packets, queue_packets, shifts)


def split_regions(core_number: int, key: int, mask: int, cells: int, learns: bool, rewiring_bytes: int) -> CoreData:
    """What joins a synapse core to its neurons, which have these keys. A slot of its ring buffer has `cells`.

    It takes those keys either for its history of spikes, if it `learns`, or else to fetch rows. It has room to record
    `rewiring_bytes` in each step.
    """
    size = _CELL_BYTES * cells
    address = REFERENCE.pack(core=core_number, region=SplitCores.INPUT.number)
    synapse_cores = 1
    feeds_itself = not learns
    return {
        SplitCores.CHANNELS: recording_channels(rewiring_bytes, 0),
        SplitCores.OWN_KEYS: words_of(key, mask, ~mask, COLOUR_BITS, feeds_itself),
        SplitCores.INPUT: blank(size // WORD.itemsize),
        SplitCores.WRITING: words_of(address, size, _TRANSFER_MARGIN),
        SplitCores.READING: words_of(address, size, synapse_cores),
    }


def component_arrays(binary: NeuronBinary, values: Mapping[str, Array], neurons: int) -> list[Array]:
    """For each component, the words of some neurons as [neuron, field]."""
    arrays = []
    for fields in binary.components:
        array = np.empty((neurons, len(fields)), "<i4")
        for column, field in enumerate(fields):
            array[:, column] = values[field] if isinstance(field, str) else field
        arrays.append(array)
    return arrays


def neurons_region(components: Sequence[Array]) -> Content:
    parts = [np.array([_UPDATES_PER_STEP], WORD), *(array.view(WORD).ravel() for array in components)]
    return Content(np.concatenate(parts))


def neuron_values(binary: NeuronBinary, words: Array, neurons: int) -> dict[str, Array]:
    """The named words in a neurons' region."""
    if len(words) != 1 + neurons * sum(map(len, binary.components)):
        raise BuildFault(f"it has {words.nbytes:,} bytes of neurons, which is not their size")
    values: dict[str, Array] = {}
    rest = words[1:].view("<i4")
    for fields in binary.components:
        array, rest = np.split(rest, [neurons * len(fields)])
        columns = zip(fields, array.reshape(neurons, -1).T, strict=True)
        values |= {field: column for field, column in columns if isinstance(field, str)}
    return values


def rule_region(
    settings: Sequence[int], tables: Sequence[tuple[int, Sequence[int]]], receptors: Sequence[Sequence[int]]
) -> Content:
    """`tables` are the shift and the entries of each decay table. `receptors` has the weight rule's words for each."""
    halves = [np.array([len(entries), shift, *entries], "<u2").view(WORD) for shift, entries in tables]
    return words_of(settings, *halves, receptors)


def bit_words(bits: Array | int) -> Array | int:
    return -(-bits // WORD_BITS)


def unpack_bits(words: Array) -> Array:
    """Along the last axis, from the lowest bit of the first word."""
    return np.unpackbits(np.ascontiguousarray(words).view(np.uint8), axis=-1, bitorder="little")


def filter_headers(table: Array, row_counts: Array, all_ones: Array) -> Array:
    """[entry of a master population table, word], without the addresses of the bits."""
    headers = np.zeros((len(table), FILTER_HEADER), WORD)
    headers[:, 0] = table["key"]
    headers[:, 1] = _FILTER_SIZE.pack(all_ones=all_ones, rows=row_counts)
    headers[:, 2] = _FILTER_SENDERS.pack(core_shift=table["core_shift"], rows_per_core=table["rows_per_core"])
    return headers


def filters_region(core_number: int, headers: Array, first_word: Array, bits: Array) -> Content:
    """A filter has a bit for each row of a table entry: 0 if it is empty, so that the core need not fetch it.

    `bits` are the words of all filters, and `first_word` is where each begins.
    """
    words = np.concatenate([np.array([len(headers)], WORD), headers.ravel(), bits])
    first_bits = 1 + headers.size
    start = REFERENCE.pack(core=core_number, region=NeuronCore.FILTERS.number, word=first_bits)
    words[FILTER_HEADER:first_bits:FILTER_HEADER] = start + first_word
    return Content(words)


def read_filters(words: Array) -> tuple[Array, Array, Array]:
    """Each filter's key; where its rows begin among those of all; and whether each row is fetched."""
    headers = words[1 : 1 + int(words[0]) * FILTER_HEADER].reshape(-1, FILTER_HEADER)
    size = _FILTER_SIZE.unpack(headers[:, 1])
    first_bit = WORD_BITS * REFERENCE.extract(headers[:, -1], "word")
    bits = unpack_bits(words)[ranges(first_bit, first_bit + size["rows"])]
    unused = np.repeat(size["merged"] | size["all_ones"], size["rows"])
    return headers[:, 0], starts(size["rows"]), (bits | unused) > 0


def recording_regions(binary: NeuronBinary, neurons: int, recorded: Mapping[str, Array]) -> CoreData:
    """All spikes are recorded, and each state of the neurons that `recorded` lists for it.

    Each channel has a half-word for each neuron: its column in a record, or else one past the last column.
    """
    padded = neurons + neurons % 2
    parts: list[ArrayLike] = []
    step_bytes = []
    for state in binary.recordable:
        chosen = recorded.get(state, ())
        count = len(chosen)
        columns = np.full(padded, count, "<u2")
        if count:
            columns[chosen] = np.arange(count)
        parts += [(_EVERY_STEP if count else 0, count, WORD.itemsize), columns.view(WORD)]
        step_bytes.append(WORD.itemsize * (1 + count) if count else 0)
    parts += [(_EVERY_STEP, neurons), np.arange(padded, dtype="<u2").view(WORD)]
    step_bytes.append(WORD.itemsize * (1 + int(bit_words(neurons))))
    bit_channels = 1
    return {
        NeuronCore.RECORDED: words_of(len(binary.recordable), bit_channels, *parts),
        NeuronCore.CHANNELS: recording_channels(*step_bytes, *[0] * _SYNAPSE_CHANNELS),
    }


def recorded_neurons(binary: NeuronBinary, words: Array, neurons: int) -> dict[str, Array]:
    """For each state that the region has recorded, the neuron in each column of its records."""
    recorded = {}
    rest = words[2:]
    for state in binary.recordable:
        (interval, count, _), columns, rest = np.split(rest, [3, 3 + (neurons + 1) // 2])
        if interval:
            recorded[state] = np.argsort(columns.view("<u2")[:neurons], kind="stable")[:count]
    return recorded
