"""Tells the C where the spike of each input place leads, which takes about as long as adding its weights."""

from typing import NamedTuple
from weakref import WeakKeyDictionary

import numpy as np

from axonc.compiler.ir.types import Array
from axonc.runtime.engines.native.convolutions import PackedKernel
from axonc.runtime.engines.native.memory import divide_up

_MOST_TAPS_AT_ONCE = 3  # their places and lists stay in registers
_FAR_OUTSIDE = -(2**31)  # an offset
_COMMON_SHARE = 0.7  # of the places; with fewer, the processor would often guess wrongly which code comes next
_MOST_COMMON_TAPS = 64


class TapTables(NamedTuple):
    """Every input place has equally many taps, so that following a spike takes no branch. Spare ones lead nowhere."""

    readers: Array  # [input place]: its first tap, and the output place from which offsets count
    taps: Array  # [pattern, batch, tap]: the stored tap and the offset. Those of a batch are followed together
    # The taps of the first pattern, if most places have it. They are then written into the C.
    common: tuple[tuple[int, int], ...]


_tables: WeakKeyDictionary[PackedKernel, TapTables] = WeakKeyDictionary()


def tap_tables(kernel: PackedKernel) -> TapTables:
    if kernel not in _tables:
        _tables[kernel] = _tabulate(kernel)
    return _tables[kernel]


def _tabulate(kernel: PackedKernel) -> TapTables:
    reach = kernel.reach
    counts = np.diff(reach.first)
    batches = divide_up(max(counts.max(), 1), _MOST_TAPS_AT_ONCE)
    each = batches * divide_up(max(counts.max(), 1), batches)
    taps = np.tile(np.array([0, _FAR_OUTSIDE], np.int32), (len(counts), each, 1))
    taps[np.arange(each) < counts[:, None]] = kernel.reached

    # Patterns become equal where their taps share stored weights, as after a pooling.
    distinct, same_as = np.unique(taps, axis=0, return_inverse=True)
    pattern = same_as.ravel()[reach.pattern]
    users = np.bincount(pattern, minlength=len(distinct))
    commonest_first = np.argsort(-users, kind="stable")
    taps = distinct[commonest_first]
    readers = np.column_stack([np.argsort(commonest_first)[pattern] * each, reach.origin]).astype(np.int32)

    common = tuple((stored, offset) for stored, offset in taps[0].tolist() if offset != _FAR_OUTSIDE)
    if users.max() < _COMMON_SHARE * len(pattern) or len(common) > _MOST_COMMON_TAPS:
        common = ()
    return TapTables(readers, taps.reshape(len(taps), batches, -1, 2), common)
