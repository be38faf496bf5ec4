"""Keys. Each group gets an aligned block, so that one master population table entry covers it.

The order of the blocks is free, and is chosen for the routers: senders that lie together get keys that lie together,
since their packets reach any other chip from the same side.
"""

from dataclasses import dataclass

import numpy as np

from axonc.compiler.arrays import starts
from axonc.compiler.diagnostics import DoesNotFit
from axonc.compiler.ir.types import Array
from axonc.compiler.mapping.place import rank_on_site
from axonc.targets.spinnaker.format.router_table import FULL_MASK, KEY_BITS
from axonc.targets.spinnaker.map.fabric.cores import Cores


@dataclass(frozen=True, eq=False)
class Keys:
    """Each array has one value for each core."""

    key: Array  # the first key of the core's own block
    mask: Array  # matches that block


def allocate_keys(cores: Cores, *ranks: Array) -> Keys:
    """Blocks of one size follow the `ranks` of their first cores, the first rank deciding."""
    _, first, group, size = np.unique(cores.group, return_index=True, return_inverse=True, return_counts=True)
    core_bits = np.zeros(len(first), np.int64)
    np.maximum.at(core_bits, group, cores.key_bits)
    number_bits = np.frexp(size - 1)[1]  # to number the group's cores; the exponent is the bit length
    block = 1 << (core_bits + number_bits)
    if block.sum() > 1 << KEY_BITS:
        name, span = cores.describe(int(first[np.argmax(block)]))
        raise DoesNotFit(
            "the network needs more keys than a packet can carry",
            span,
            notes=[f"it needs {block.sum():,} keys, {block.max():,} for '{name}'; there are {1 << KEY_BITS:,}"],
            help="use fewer neurons, or fewer long delays",
        )
    order = np.lexsort((*(rank[first] for rank in reversed(ranks)), -block))  # largest first needs no padding
    base = np.empty(len(first), np.int64)
    base[order] = starts(block[order])[:-1]
    bits = core_bits[group]
    key = base[group] + (rank_on_site(group) << bits)
    return Keys(key, FULL_MASK & -(1 << bits))


def z_order(x: Array, y: Array) -> Array:
    """A rank along a curve that keeps near chips near: the bits of x and y, interleaved."""
    bit = np.arange(8)  # a chip's coordinate is one byte
    even_bits = (x[:, None] >> bit & 1) << (2 * bit)
    odd_bits = (y[:, None] >> bit & 1) << (2 * bit + 1)
    return np.asarray((even_bits | odd_bits).sum(1))
