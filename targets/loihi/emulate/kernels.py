"""Folds the synapses that messages reach back into the kernels of large convolutions, so that none is ever listed.

The build says only which geometry to try. Every weight comes from the tables, and a bit notes each synapse that was
found. An entry of the kernel is kept only if it was found at all of its places with one weight. Whatever else is found
stays a list of synapses, so a wrong table still gives its wrong result.
"""

import math
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

from axonc.compiler.ir.convolution import Convolution
from axonc.compiler.ir.network import Population, Projection
from axonc.compiler.ir.types import Array
from axonc.compiler.jit import helper, scalar_kernel
from axonc.targets.common.synapses import decoded_convolution, decoded_projection, geometry_from_json
from axonc.targets.loihi.emulate.synapse_lists import Lists

_BYTE_BITS = 8
_OF_ANOTHER_RANK = -2  # in place of the output channel of a target that this rank does not run
_LISTED_AT_A_TIME = 1 << 22  # bits


class Messages(NamedTuple):
    """Some routes from one population."""

    neuron: Array  # that sends
    delay: Array  # in steps, before the synapse's own
    list: Array  # the number of the list that it reaches
    shift: Array  # what to add to that list's compartments


class _Coordinates(NamedTuple):
    """Places are numbered so that the difference of an input's number and an output's tells the tap that joins them."""

    input: Array  # by place
    output: Array
    tap: Array  # by that difference, or -1


def _coordinates(geometry: Convolution) -> _Coordinates:
    inputs = outputs = taps = np.zeros(1, np.int64)
    for axis, length in enumerate(geometry.in_shape[1:]):
        own_inputs = np.arange(length) + geometry.padding[axis]
        own_outputs = np.arange(geometry.out_shape[1 + axis]) * geometry.stride[axis]
        own_taps = np.arange(geometry.window[axis]) * geometry.dilation[axis]
        extent = own_inputs[-1] + own_outputs[-1] + own_taps[-1] + 1  # so that no difference carries to another axis
        inputs = np.add.outer(inputs * extent, own_inputs).ravel()
        outputs = np.add.outer(outputs * extent, own_outputs).ravel()
        taps = np.add.outer(taps * extent, own_taps).ravel()
    tap_at = np.full(taps[-1] + 1, -1, np.int32)
    tap_at[taps] = np.arange(len(taps))
    return _Coordinates(inputs, outputs, tap_at)


class FoldedKernel:
    """One convolution, as far as its synapses have been found."""

    def __init__(self, hint: dict[str, Any], source: Population, target: Population, cells: Array, own: range) -> None:
        """`cells` has the compartment at which each neuron of the target takes it, and `own` this rank's neurons."""
        geometry = geometry_from_json(hint["geometry"])
        self.source = source
        self._target = target
        self._geometry = geometry
        self._port: str = hint["port"]
        self._delay: int = hint["delay"]
        self._own = own
        self._fan = geometry.out_shape[0] // geometry.groups
        self._taps = math.prod(geometry.window)
        self._coordinates = _coordinates(geometry)

        # By compartment, from the target's first: its output channel or -1, and its place's coordinate.
        self.cells = range(int(cells.min()), int(cells.max()) + 1)
        self._channel = np.full(len(self.cells), -1, np.int32)
        self._output = np.zeros(len(self.cells), np.int64)
        channel, place = np.divmod(np.arange(geometry.n_post), geometry.places)
        self._channel[cells - self.cells.start] = channel
        self._channel[np.delete(cells, np.s_[own.start : own.stop]) - self.cells.start] = _OF_ANOTHER_RANK
        self._output[cells - self.cells.start] = self._coordinates.output[place]

        # By input channel, tap and output channel of the group.
        entries = geometry.in_shape[0] * self._taps * self._fan
        self._weight = np.zeros(entries, np.int32)
        self._places_found = np.zeros(entries, np.int32)
        # A bit for each source neuron, tap and output channel of the group.
        self._found = np.zeros(geometry.n_pre * self._taps * self._fan // _BYTE_BITS + 1, np.uint8)

    def take(self, messages: Messages, lists: Lists) -> Array:
        """Folds the messages whose synapses all belong to the kernel, and says which those are."""
        channel, place = np.divmod(messages.neuron.astype(np.int64), len(self._coordinates.input))
        first = lists.first[messages.list]
        stop = lists.first[messages.list + 1]
        is_taken = np.zeros(len(first), np.uint8)
        _fold.sized(float((stop - first).sum()))(
            (
                first,
                stop,
                messages.shift - self.cells.start,
                self._delay - messages.delay,
                self._coordinates.input[place],
                channel // self._geometry.kernel_shape[1] * self._fan,
                channel * self._taps * self._fan,
                messages.neuron.astype(np.int64) * self._taps * self._fan,
            ),
            (lists.compartment, lists.weight, lists.delay),
            (self._channel, self._output, self._coordinates.tap, self._fan),
            (self._weight, self._places_found, self._found),
            is_taken,
        )
        return is_taken.view(bool)

    def projections(self, name: str) -> Iterator[Projection]:
        """The kernel, and the synapses of any entries that only some of their places have."""
        geometry = self._geometry
        by_group = (geometry.groups, geometry.kernel_shape[1], self._taps, self._fan)
        is_own = np.zeros(geometry.n_post)
        is_own[self._own.start : self._own.stop] = 1
        is_inside = geometry.seen_from(np.arange(geometry.places)) >= 0
        places = is_own.reshape(geometry.groups, self._fan, -1) @ is_inside  # of each output channel and tap
        is_whole = self._places_found.reshape(by_group) == places.swapaxes(1, 2)[:, None]
        kernel = np.moveaxis(self._weight.reshape(by_group) * is_whole, -1, 1)
        yield decoded_convolution(name, self.source, self._target, geometry, kernel, self._delay, self._port)

        is_needed = ~is_whole & (self._places_found.reshape(by_group) > 0)
        if is_needed.any():
            pre, post, weight = map(np.concatenate, zip(*self._synapses_of(is_needed.ravel()), strict=True))
            delay = np.full(len(pre), self._delay, np.int32)
            yield decoded_projection(f"{name}.rest", self.source, self._target, pre, post, weight, delay, self._port)

    def _synapses_of(self, entries: Array) -> Iterator[tuple[Array, Array, Array]]:
        """The sources, targets and weights that were found for the chosen entries."""
        geometry = self._geometry
        coordinates = self._coordinates
        tap_coordinate = np.flatnonzero(coordinates.tap >= 0)
        for start in range(0, len(self._found), _LISTED_AT_A_TIME // _BYTE_BITS):
            bits = np.unpackbits(self._found[start : start + _LISTED_AT_A_TIME // _BYTE_BITS], bitorder="little")
            pre, within = np.divmod(start * _BYTE_BITS + np.flatnonzero(bits), self._taps * self._fan)
            entry = pre // len(coordinates.input) * self._taps * self._fan + within
            pre, within, entry = (column[entries[entry]] for column in (pre, within, entry))
            channel, input_place = np.divmod(pre, len(coordinates.input))
            tap, lane = np.divmod(within, self._fan)
            place = coordinates.output.searchsorted(coordinates.input[input_place] - tap_coordinate[tap])
            post = (channel // geometry.kernel_shape[1] * self._fan + lane) * geometry.places + place
            yield pre.astype(np.int32), post.astype(np.int32), self._weight[entry]


@helper
def _entry_within_source(targets: Any, cell: int, coordinate: int, first_channel: int) -> int:
    """The tap and the output channel, as one number, by which a source reaches a compartment; or -1."""
    channels, outputs, taps, fan = targets
    if cell < 0 or cell >= len(channels):
        return -1
    if channels[cell] == _OF_ANOTHER_RANK:
        return _OF_ANOTHER_RANK
    lane = channels[cell] - first_channel
    difference = coordinate - outputs[cell]
    if lane < 0 or lane >= fan or difference < 0 or difference >= len(taps) or taps[difference] < 0:
        return -1
    return taps[difference] * fan + lane  # type: ignore[no-any-return]


@scalar_kernel
def _fold(messages: Any, synapses: Any, targets: Any, kernel: Any, is_taken: Any) -> None:
    first, stop, shift, delay, coordinate, first_channel, first_entry, first_bit = messages
    compartments, weights, delays = synapses
    kernel_weights, places_found, found = kernel
    for message in range(len(first)):
        synapse = first[message]
        while synapse < stop[message]:
            cell = compartments[synapse] + shift[message]
            within = _entry_within_source(targets, cell, coordinate[message], first_channel[message])
            if within == _OF_ANOTHER_RANK:
                synapse += 1
                continue
            if within < 0 or delays[synapse] != delay[message]:
                break
            entry = first_entry[message] + within
            bit = first_bit[message] + within
            is_repeat = found[bit >> 3] >> (bit & 7) & 1
            if is_repeat or (places_found[entry] > 0 and kernel_weights[entry] != weights[synapse]):
                break
            kernel_weights[entry] = weights[synapse]
            places_found[entry] += 1
            found[bit >> 3] |= 1 << (bit & 7)
            synapse += 1
        if synapse == stop[message]:
            is_taken[message] = 1
            continue
        for undone in range(first[message], synapse):
            cell = compartments[undone] + shift[message]
            within = _entry_within_source(targets, cell, coordinate[message], first_channel[message])
            if within == _OF_ANOTHER_RANK:
                continue
            bit = first_bit[message] + within
            places_found[first_entry[message] + within] -= 1
            found[bit >> 3] ^= 1 << (bit & 7)
