"""The structs through which Python describes a running network to the generated C."""

from axonc.runtime.engines.native.memory import Struct

_INT = "int64_t"

# The ring buffer of an input channel: the sums of the weights that are due, as [step modulo slots][neuron].
RING = Struct("Ring", cells="void *", slots=_INT, stride=_INT)

# A population's latest spikes. In each step's row, a slice's list begins at the index of its first neuron.
SPIKE_BUFFER = Struct(
    "SpikeBuffer",
    depth=_INT,  # the steps that are kept, a power of two
    stride=_INT,  # the length of a step's row
    slices=_INT,  # how many there are
    firsts="const int64_t *",  # the first neuron of each slice
    lengths="int64_t *",  # [depth][slices], a cache line each
    neurons="int32_t *",  # [depth][stride]
    counts="int32_t *",  # beside `neurons`
    payloads="void *",  # beside `neurons`
    every_count="int32_t *",  # [depth][stride], by neuron; kept only for busy sources
)

# Rows of (step, neuron), which C grows and Python empties.
LOG = Struct("Log", rows="int32_t *", length=_INT, capacity=_INT, failed=_INT)

# The task of advancing one slice of a population.
UPDATE = Struct(
    "Update",
    buffer="const SpikeBuffer *",
    slice=_INT,  # its number
    first=_INT,  # its first neuron
    stop=_INT,  # the neuron after its last
    totals="int64_t *",  # each neuron's spikes in this trial
    log="Log *",  # null unless spikes are recorded
    fed="const int32_t *",  # [row of this advance][size], or a spike list's rows of (step, neuron, count)
    size=_INT,  # the population's neurons, or a spike list's rows
    cursor=_INT,  # a spike list's next row
    data="void *const *",  # the kernel's constants, states, rings and tables
)

# The geometry of a convolution. A place is a position within one channel's feature map.
WINDOW = Struct(
    "Window",
    area=_INT,  # places in an input channel
    places=_INT,  # places in an output channel
    taps=_INT,  # the kernel's different taps
    depth=_INT,  # input channels in a group
    fan=_INT,  # output channels in a group
    skipped=_INT,  # output neurons before the tile's first
    readers="const int32_t *",  # [input place]: where its taps begin and end in `reached`, and their origin
    reached="const int32_t *",  # rows of (tap, output place from the origin)
    # The rest is for the layout `bands`, and all but the first is its working memory.
    bands="const int32_t *",  # [band]: the first input place that it sees, and the one after the last
    arrivals="void *",  # this step's spikes, each an `Arrival`
    factors="void *",  # beside `arrivals`: what multiplies the weights
    ranges="int32_t *",  # [input channel]: the first of its arrivals that the band may see, and the one after the last
    sums="void *",  # of one band and one block of output channels
)

# See `gathering.Columns`.
COLUMNS = Struct(
    "Columns",
    starts="const int64_t *",
    lengths="const int32_t *",
    sources="const uint16_t *",
    weights="const void *",
    senders=_INT,  # the size of the source population
)

# See `tiles.Tile`.
TILE = Struct(
    "Tile",
    deliver="void *",  # the function for its variant
    ring="const Ring *",
    first_target=_INT,
    width=_INT,  # the number of targets
    first_source=_INT,
    sources=_INT,  # the number of sources
    delay=_INT,
    rows="const int64_t *",
    targets="const void *",
    weights="const void *",
    target_size=_INT,  # the bytes of an entry in the rows of targets, or 0 if the layout has none
    weight_size=_INT,  # likewise, and 0 if a row has one weight
    bits="const void *",
    columns="const Columns *",
    window="const Window *",
)

# The task of delivering one population's spikes to a worker's neurons.
DELIVERY = Struct(
    "Delivery",
    buffer="const SpikeBuffer *",
    always=_INT,  # whether to deliver even if no spike is listed, which diagonal tiles need
    count=_INT,  # of the tiles
    tiles="const Tile *const *",
)

# The task of recording a state of one slice's probed neurons.
TRACE = Struct(
    "Trace",
    state="const char *",
    item_size=_INT,  # bytes
    count=_INT,  # of the next two
    neurons="const int64_t *",  # where to read in `state`
    columns="const int64_t *",  # where to write in a row of `out`
    width=_INT,  # the length of a row of `out`
    out="char *",
)

# Sends this rank's spikes to the others, and files theirs. `swap` is given the words in `outgoing` and sets `incoming`.
EXCHANGE = Struct(
    "Exchange",
    rank=_INT,
    ranks=_INT,
    count=_INT,
    spike_buffers="const SpikeBuffer *const *",
    payload_words="const int64_t *",
    outgoing="int32_t *",
    incoming="const int32_t *",
    swap="void *",
)

BARRIER = Struct("Barrier", workers=_INT, arrived=_INT, round=_INT)

# One worker's share of a plastic projection.
PLASTIC = Struct(
    "Plastic",
    source="const SpikeBuffer *",
    target="const SpikeBuffer *",
    reward="const SpikeBuffer *",
    positive="const Ring *",  # the only channel, unless the port is split
    negative="const Ring *",
    slice=_INT,
    first_target=_INT,
    targets=_INT,
    axons=_INT,
    synapses=_INT,
    first_source=_INT,
    sources=_INT,
    fanout="const int64_t *",  # where each source's axons begin
    delays="const int32_t *",  # of each axon
    queue="Log *",  # [step modulo slots]: rows of (axon, count), each followed by the payload if it is graded
    slots=_INT,
    longest=_INT,  # the longest delay that a synapse may learn
    rows="int64_t *",  # where each axon's synapses begin
    row_synapses="int32_t *",  # the synapses of each row, unless they are stored by row
    target_of="const int32_t *",  # of each synapse
    columns="const int64_t *",  # where each target's synapses begin in the next two
    column_synapses="const int32_t *",
    column_axons="int32_t *",
    rewarders=_INT,  # the number of reward neurons
    listeners="const int64_t *",  # where each reward neuron's targets begin in the next
    rewarded="const int32_t *",
    positions=_INT,  # the number of sources that rewiring can choose from
    choices="const int32_t *",  # the axon that each such choice leads to
    first_choice="const int64_t *",  # where each synapse's choices begin
    fresh="void *",  # room for the new states of all synapses, where they are updated by column
    by_row=_INT,  # whether the variant's `row_states` are equal along each row, and kept only in its first synapse
    stale=_INT,  # the rows must be listed again
    learning=_INT,  # whether the handlers run
    failed=_INT,  # whether the queue ran out of memory
    data="void *const *",  # the kernel's constants, states and tables
)
PLASTIC_TASK = Struct("PlasticTask", part="Plastic *", finishes=_INT)

STRUCTS = (
    RING,
    SPIKE_BUFFER,
    LOG,
    UPDATE,
    WINDOW,
    COLUMNS,
    TILE,
    DELIVERY,
    TRACE,
    EXCHANGE,
    BARRIER,
    PLASTIC,
    PLASTIC_TASK,
)
