"""When the messages of one step are sent and handled, on a mesh whose buffers fill up.

A core handles the messages that it receives one at a time. Those that wait for it lie in the buffers along their
routes. When a route is full, whoever sends along it must stop, and all that core's later neurons are late too. So a
step can last several times as long as the work of its busiest core.

The model is the one of Boyle et al. (SANA-FE, IEEE TCAD 2025), which they checked on the chip. It follows no message
from buffer to buffer: a waiting message is spread evenly over its route, and the buffers drain at the mean pace at
which the waiting messages are handled.
"""

import heapq
from typing import NamedTuple

import numpy as np

from axonc.compiler.ir.types import Array
from axonc.compiler.jit import looping_helper, scalar_kernel
from axonc.targets.loihi.format.image import Image
from axonc.targets.loihi.hardware import BUFFERED_MESSAGES

# A tile has a buffer for the messages that come in each direction.
_EAST, _WEST, _NORTH, _SOUTH = range(4)
_DIRECTIONS = 4
_WORK_PER_MESSAGE = 12  # in the inner iterations by which `jit.py` chooses between its two forms


class Messages(NamedTuple):
    """Those between cores in one step, by sending core and then in the order in which they leave."""

    source: Array
    sink: Array
    ready: Array  # the second of the step at which it leaves, if its core never has to stop
    service: Array  # the seconds that its sink takes for it


class Mesh:
    def __init__(self, image: Image) -> None:
        tiles = image.tiles - image.tiles.min(axis=0)
        self._x, self._y = np.ascontiguousarray(tiles.T, np.int64)
        self._hop_seconds = np.array(image.hardware.prices.hop_seconds)
        width, self._height = (tiles.max(axis=0) + 1).tolist()
        self._buffers = len(tiles) + width * self._height * _DIRECTIONS  # each core has one for what it sends

    def expect(self, messages: int) -> None:
        """Tells how many messages are about to be timed, so that many steps count as one large job."""
        _pass_messages.sized(messages * _WORK_PER_MESSAGE)

    def seconds(self, messages: Messages, sending: Array, receiving: Array) -> float:
        """Until every core is done. Each needs `sending` seconds for its neurons, and first has `receiving` to do."""
        cores = len(sending)
        first = np.searchsorted(messages.source, np.arange(cores + 1))
        stopped = np.zeros(cores)
        free_at = receiving.astype(float)
        geometry = self._x, self._y, self._height
        occupancy = np.zeros(self._buffers)
        if len(messages.source):
            _pass_messages.sized(0)(tuple(messages), first, geometry, self._hop_seconds, occupancy, stopped, free_at)
        return float(max((sending + stopped).max(), free_at.max()))


@looping_helper
def _occupy(occupancy: Array, geometry: tuple[Array, Array, int], source: int, sink: int, messages: float) -> float:
    """Spreads messages over a route, or takes them off it. Returns how many its buffers held before."""
    x, y, height = geometry
    across = x[sink] - x[source]
    up = y[sink] - y[source]
    # The sender's buffer, one on each tile that is entered, and the sink's own queue.
    share = messages / (abs(across) + abs(up) + 2)
    held: float = occupancy[source]
    occupancy[source] += share

    tile_buffers = len(x) + (x[source] * height + y[source]) * _DIRECTIONS
    stride = height * _DIRECTIONS if across > 0 else -height * _DIRECTIONS
    direction = _EAST if across > 0 else _WEST
    for _ in range(abs(across)):
        tile_buffers += stride
        held += occupancy[tile_buffers + direction]
        occupancy[tile_buffers + direction] += share
    stride = _DIRECTIONS if up > 0 else -_DIRECTIONS
    direction = _NORTH if up > 0 else _SOUTH
    for _ in range(abs(up)):
        tile_buffers += stride
        held += occupancy[tile_buffers + direction]
        occupancy[tile_buffers + direction] += share
    return held


@scalar_kernel
def _pass_messages(
    messages: tuple[Array, ...],
    first: Array,
    geometry: tuple[Array, Array, int],
    hop_seconds: Array,
    occupancy: Array,
    stopped: Array,
    free_at: Array,
) -> None:
    """Adds to each core's time `stopped`, and moves on the time at which it is free to receive."""
    source, sink, ready, service = messages
    x, y, _ = geometry
    # Two heaps of (second, message): each core's next to leave, and those that their sinks have not yet begun.
    leaving = [(ready[first[core]], first[core]) for core in range(len(x)) if first[core] < first[core + 1]]
    heapq.heapify(leaving)
    waiting = leaving[:0]
    waiting_seconds = 0.0

    while leaving:
        now, message = heapq.heappop(leaving)
        while waiting and waiting[0][0] <= now:
            _, begun = heapq.heappop(waiting)
            _occupy(occupancy, geometry, source[begun], sink[begun], -1.0)
            waiting_seconds -= service[begun]
        pace = waiting_seconds / len(waiting) if waiting else 0.0

        sender = source[message]
        receiver = sink[message]
        across = abs(x[receiver] - x[sender])
        up = abs(y[receiver] - y[sender])
        buffers = across + up + 1
        ahead = _occupy(occupancy, geometry, sender, receiver, 1.0)
        stop = max(ahead - buffers * BUFFERED_MESSAGES, 0.0) * pace
        stopped[sender] += stop

        on_empty_mesh = across * hop_seconds[0] + up * hop_seconds[1]
        arrival = now + stop + max(on_empty_mesh, ahead / buffers * pace)
        start = max(arrival, free_at[receiver])
        free_at[receiver] = start + service[message]
        heapq.heappush(waiting, (start, message))
        waiting_seconds += service[message]
        if message + 1 < first[sender + 1]:
            heapq.heappush(leaving, (ready[message + 1] + stopped[sender], message + 1))
