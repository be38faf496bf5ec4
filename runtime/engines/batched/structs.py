"""The structs through which Python describes a batch to the generated C."""

from axonc.runtime.engines.native.memory import Struct

_INT = "int64_t"

# What a population has sent. Each trial has `rows` rows: the last `history` steps before the chunk, and then its steps.
SIGNAL = Struct(
    "Signal",
    bits="uint32_t *",  # [trial][row][words]: a bit for each neuron that sent anything
    factors="void *",  # [trial][row][neuron]: its count or its value, where its bit is set. Null if that is always 1
    neurons=_INT,
    words=_INT,
    rows=_INT,
    history=_INT,
)

CONNECTION = Struct(
    "Connection",
    deliver="void *",  # its function
    source="const Signal *",
    delay=_INT,
    sums="double *",  # [frame][place][cell] of the tile
    width=_INT,  # the cells of a place
    adds=_INT,  # whether an earlier connection has begun these sums
    weights="const void *",  # as in `PackedKernel`
    is_cached=_INT,  # whether they stay in the cache from one tile to the next
    readers="const int32_t *",  # as in `TapTables`, like the next
    taps="const int32_t *",
    bands="const int32_t *",  # [band][2]: the range of input places that it may see
    inputs=_INT,  # channels
    area=_INT,  # the places of an input channel
    lists="void *",  # working memory: [place of the tile][capacity] entries
    capacity=_INT,
    ends="void *",  # working memory: where each list ends
)

LAYER = Struct(
    "Layer",
    update="void *",  # its function
    data="void *const *",  # what that reads, in the order of update.c.j2
    connections="const Connection *const *",
    count=_INT,  # of those
    channels=_INT,
    places=_INT,
    width=_INT,  # the cells of a place
    tile_frames=_INT,
    tile_places=_INT,
    is_held=_INT,  # whether it gets the same input in every step of this chunk
    sent="int32_t *",  # working memory: the spikes of a band's cells
    payloads="void *",  # beside `sent`
    signal="const Signal *",  # null if it never sends
)

STRUCTS = (SIGNAL, CONNECTION, LAYER)
