"""Spikes that are kept as a bit for each neuron and step, and become rows or counts only if they are read.

At 5% firing, bits take a tenth of the memory of rows, and next to no time to write.
"""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from axonc.compiler.ir.network import Probe
from axonc.compiler.ir.types import Array
from axonc.runtime.recording.trials import probed_spikes
from axonc.runtime.spool import Spool, blocks, release

_BYTE_BITS = 8
_WORD_BITS = 64
_BLOCK_BITS = 1 << 22  # that are unpacked at a time
_FEW_WORDS = 0.5  # if fewer than this share have a spike, it pays to pick them out


@dataclass(frozen=True, eq=False)
class SpikeBits:
    bits: Array  # [trial * step, byte], from the lowest bit up
    repeats: Array | None  # the spikes behind each bit that is set, unless that is always one
    steps: int  # of a trial
    neurons: int

    def total(self) -> int:
        if self.repeats is None:
            return sum(int(np.bitwise_count(rows.view(np.uint64)).sum()) for rows in blocks(self.bits))
        return sum(int(counts.sum()) for counts in blocks(self.repeats))

    def rows(self, probe: Probe) -> Array:
        """Sorted rows of (trial, step, neuron), of the probe's neurons."""
        return Spool(probed_spikes(rows, probe) for rows in self._row_blocks()).finish()

    def counts(self) -> Array:
        """As [trial, neuron]."""
        counts = np.zeros((len(self.bits) // self.steps, self.neurons), np.int64)
        for rows in self._row_blocks():
            np.add.at(counts.ravel(), rows[:, 0] * self.neurons + rows[:, 2], 1)
        return counts

    def _row_blocks(self) -> Iterator[Array]:
        width = self.bits.shape[1] * _BYTE_BITS
        stride = max(_BLOCK_BITS // width, 1)
        done = 0  # set bits
        for first in range(0, len(self.bits), stride):
            block = self.bits[first : first + stride]
            found = _set_bits(block)
            if self.repeats is not None:
                repeats = self.repeats[done : done + len(found)]
                done += len(found)
                found = found.repeat(repeats)
                release(self.repeats)
            per_frame = np.diff(found.searchsorted(np.arange(len(block) + 1) * width))
            trial, step = np.divmod(first + np.arange(len(block)), self.steps)
            first_bit = np.arange(len(block)) * width
            rows = np.column_stack([trial, step, -first_bit]).repeat(per_frame, axis=0)
            rows[:, 2] += found
            release(self.bits)
            yield rows


def _set_bits(block: Array) -> Array:
    """Their places, over all rows."""
    words = block.view(np.uint64).ravel()
    busy = np.flatnonzero(words != 0)
    if len(busy) > _FEW_WORDS * len(words):
        return _unpacked(words)
    found = _unpacked(words[busy])
    word = found // _WORD_BITS
    return np.asarray(found + (busy[word] - word) * _WORD_BITS)


def _unpacked(words: Array) -> Array:
    return np.flatnonzero(np.unpackbits(words.view(np.uint8), bitorder="little").view(bool))
