"""The modelled time of one step on an image, for the compiler's estimate and the emulator's report alike.

Cores and links work in parallel, and then all meet at a barrier. So a step lasts as long as its busiest core or
link, plus the barrier. The prices are those of Davies et al. 2018.
"""

from typing import NamedTuple

import numpy as np

from axonc.compiler.ir.types import Array
from axonc.compiler.mapping.route import dimension_order_load
from axonc.targets.loihi.format.image import Image
from axonc.targets.loihi.hardware import COMPARTMENT_GROUP


class Work(NamedTuple):
    """What happens in one step."""

    spikes: Array  # the neurons that fire, on each core
    synapses: Array  # the synapses that spikes reach, on each core
    source: Array  # the sending core of each flow of messages
    sink: Array  # the receiving core of each flow
    messages: Array  # the messages in each flow
    updates: Array  # the learning synapses that are updated, on each core

    def core_seconds(self, image: Image) -> Array:
        """How long each core works."""
        prices = image.hardware.prices
        busy = compartment_updates(image) * prices.update_seconds + self.synapses * prices.synapse_seconds
        busy += self.spikes * (prices.firing_update_seconds - prices.update_seconds)
        busy += np.bincount(self.source, self.messages, len(busy)) * prices.message_seconds
        busy += self.updates * prices.learning_seconds
        return np.asarray(busy)

    def seconds(self, image: Image, links: Array) -> float:
        """`links` is the `link_load` of the messages."""
        fullest_by_axis = links.reshape(2, -1).max(axis=1)
        slowest_link = (fullest_by_axis * image.hardware.prices.hop_seconds).max()
        return float(max(self.core_seconds(image).max(), slowest_link)) + _barrier_seconds(image)


def link_load(image: Image, source: Array, sink: Array, messages: Array) -> Array:
    """[direction, x, y]: the messages that leave each tile to the east, west, north and south."""
    tiles = image.tiles - image.tiles.min(axis=0)
    width, height = (tiles.max(axis=0) + 1).tolist()
    load = dimension_order_load(tiles[source], tiles[sink], messages, (width, height))
    return np.asarray(load, float)


def compartment_updates(image: Image) -> Array:
    """The compartments that each core updates in a step. It always works on whole groups."""
    groups = -(-image.rows["compartments"] // COMPARTMENT_GROUP)
    return np.asarray(groups * COMPARTMENT_GROUP)


def _barrier_seconds(image: Image) -> float:
    """Grows with the distance across the tiles in use, up to a chip's, and then with that across the chips."""
    hardware = image.hardware
    chip_shape = np.array([hardware.tiles_wide, hardware.tiles_high])
    tile_hops = np.ptp(image.tiles, axis=0).sum()
    chip_hops = np.ptp(image.tiles // chip_shape, axis=0).sum()
    corner_to_corner = max((chip_shape - 1).sum(), 1)
    share_of_chip = min(tile_hops / corner_to_corner, 1)
    one_tile, whole_chip = hardware.prices.barrier_seconds
    within_chip = one_tile + (whole_chip - one_tile) * share_of_chip
    return float(within_chip + chip_hops * hardware.prices.barrier_seconds_per_chip)
