"""Cuts a convolution's layer into tiles, a core each, on which all pixels share the kernel's weights.

A tile is a box of channels and places, laid out channel after channel. The taps by which a source pixel reaches the
tile form a *pattern*, which counts places from the first one reached. Pixels with one pattern point their input axons
at the same lists, each with its own base. A 3 x 3 kernel has at most 25 patterns on any tile, and a 1 x 1 kernel one.

Only the lists that a core stores are ever made, and tiles with the same lists are packed once.
"""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property, partial
from itertools import product
from typing import NamedTuple

import numpy as np

from axonc.compiler.arrays import ranges, stable_order, starts
from axonc.compiler.ir.convolution import Convolution
from axonc.compiler.ir.types import Array
from axonc.compiler.mapping.cost import Operations
from axonc.compiler.mapping.partition import Choice
from axonc.targets.loihi.format.tables import (
    INPUT_AXON,
    MOST_ATOMS,
    OUTPUT_ENTRIES_PER_WORD,
    SHORT_AXONS,
    SHORT_BASE_STEP,
    WORD,
)
from axonc.targets.loihi.hardware import SynapseKind, delay_bits
from axonc.targets.loihi.map.circuit import StaticSynapses
from axonc.targets.loihi.map.cores import CoreGroup, Destinations, Problem
from axonc.targets.loihi.map.kernels import Layer, SharedKernel
from axonc.targets.loihi.map.memory import CoreSynapses, MemoryLayout
from axonc.targets.loihi.map.senders import atoms_of

_BASES = len(INPUT_AXON.fields["base"].values)
_SLOWEST = 2.5  # standard deviations by which the slowest of a chip's cores exceeds their mean in a step
_ESTIMATE_SLACK = 1.1  # a size is dropped untried if its memory is estimated at more than this many cores'


class _Window(NamedTuple):
    """How the pixels of a kernel's source reach a box of places."""

    pixels: Array
    pattern: Array  # of each pixel
    base: Array  # of each pixel, in places
    patterns: Array  # [pattern, tap]: the place reached, from the base, or -1


class TileLists:
    """The lists that some tiles hold. Their layout is far larger than they are, so it is made again to emit them."""

    def __init__(self, stored: Callable[[], CoreSynapses], layout: MemoryLayout, formats: int) -> None:
        self._stored = stored
        self._formats = formats
        self.words = layout.words
        self.list_axon = layout.list_axon
        self.axons = layout.axons

    def layout(self) -> MemoryLayout:
        return MemoryLayout(self._stored(), self._formats)


class TileCore(NamedTuple):
    memory: TileLists | None
    axons: Mapping[str, Array]  # the fields of `INPUT_AXON`
    leader: Array  # of each axon

    @property
    def words(self) -> int:
        return self.memory.words if self.memory else 0


@dataclass(eq=False)
class Tiles(CoreGroup):
    order: Array
    bounds: Array
    filled: list[TileCore]
    keys: int
    delay: int
    own_words: Array  # of the memory that each core shares, beside its output entries
    choices: Sequence[Choice] = ()  # if they were cut for a pace: their own size, and then ever quicker ones

    @cached_property
    def messages(self) -> Array:
        leader, _, _, long = self.destinations()
        return np.stack([np.bincount(own, minlength=self.keys) for own in (leader, leader[long])])

    def destinations(self) -> Destinations:
        counts = np.array([len(core.leader) for core in self.filled])
        core = np.repeat(np.arange(self.cores, dtype=np.int32), counts)
        axon = ranges(0 * counts, counts)
        long = (axon >= SHORT_AXONS) | (
            np.concatenate([own.axons["base"] for own in self.filled]) % SHORT_BASE_STEP > 0
        )
        return Destinations(np.concatenate([own.leader for own in self.filled]), core, axon, long)

    def longest_delay(self) -> Array:
        return np.full(self.cores, self.delay)


class Tiler:
    """Tries the sizes of a tile, those that need the fewest cores first. One that has failed is not tried again."""

    def __init__(self, problem: Problem, layer: Layer, pace: float = math.inf) -> None:
        """`pace` is the seconds that a core may take for a mean step."""
        self._problem = problem
        self._pace = pace
        self._layer = layer
        circuit = problem.circuit
        self._shape = layer.shape
        self._width = int(circuit.width[layer.first])
        self._shares = problem.options.share_weights
        self._most_atoms = MOST_ATOMS if self._shares else 1
        self.neurons = layer.first + np.arange(math.prod(layer.shape))
        # Synapses of other projections, such as a neuron's onto itself, are stored one by one.
        others = circuit.synapses.take(
            (circuit.synapses.post >= layer.first) & (circuit.synapses.post <= self.neurons[-1])
        )
        self._others = others.take(stable_order(others.post - layer.first, len(self.neurons)))
        self._first_other = starts(np.bincount(others.post - layer.first, minlength=len(self.neurons)))
        delays = (int(kernel.delay.max(initial=1)) for kernel in (others, *(b.kernel for b in layer.kernels)))
        self._delay = max(delays)
        self._memories: dict[object, TileLists | None] = {}
        self._sizes, self._load = self._candidates()

    def cut(self, entries: Array, messages: Array) -> Tiles | None:
        """The first tiling that is legal and keeps the pace, given each leader's output entries and messages."""
        hardware = self._problem.hardware
        senders = self._problem.senders
        leaders = senders.leader[self.neurons]
        together = int(senders.atoms[leaders[0]])
        least = entries[leaders].mean() * -(-self._sizes[:, 0] // together) * self._sizes[:, 1:].prod(axis=1)
        self._keep(least <= hardware.output_axons)
        destinations = messages[leaders].mean()
        if self._pace < math.inf:
            seconds = self._seconds(destinations)
            quickest_first = np.lexsort((seconds, self._cores(self._sizes)))
            self._keep(quickest_first[seconds[quickest_first] <= self._pace])
        while len(self._sizes):
            self._memories.clear()
            if (tiles := self._tiles(self._sizes[0].tolist(), entries)) and self.holds(tiles, entries):
                if self._pace < math.inf:
                    tiles.choices = self._choices(destinations)
                return tiles
            self._keep(np.arange(len(self._sizes)) > 0)
        return None

    def holds(self, tiles: Tiles, entries: Array) -> bool:
        """Whether the tiles have room for these output entries."""
        hardware = self._problem.hardware
        outputs = tiles.output_entries(self._problem.senders.leader, entries)
        words = tiles.own_words + outputs / OUTPUT_ENTRIES_PER_WORD
        return bool(outputs.max() <= hardware.output_axons and words.max() <= hardware.core_words)

    def _choices(self, destinations: float) -> list[Choice]:
        """The sizes that are quicker than all before them."""
        seconds = self._seconds(destinations)
        quickest_so_far = np.minimum.accumulate(seconds)
        kept = np.diff(quickest_so_far, prepend=math.inf) < 0
        return list(map(Choice, self._cores(self._sizes[kept]).tolist(), seconds[kept].tolist()))

    def _keep(self, kept: Array) -> None:
        self._sizes = self._sizes[kept]
        self._load = self._load[kept]

    def _candidates(self) -> tuple[Array, Array]:
        """The sizes worth trying as [candidate, axis], and about how many synapses a core stores for each."""
        lengths = np.array(self._shape)
        sizes = self._sizes_that_fit()
        channels = sizes[:, 0]
        extents = sizes[:, 1:]
        load = sizes.prod(axis=1) * len(self._others.pre) / len(self.neurons)
        axons = np.zeros(len(sizes))
        for shared in self._layer.kernels:
            geometry = shared.geometry
            distinct = np.minimum(extents, -(-_span(geometry) // geometry.stride)) if self._shares else extents
            load += channels * distinct.prod(axis=1) * len(shared.kernel.pre) / lengths[0]
            pixels, source_channels = self._heard(geometry, sizes)
            axons += pixels * -(-source_channels // self._most_atoms)
        cores = self._cores(sizes)
        order = np.lexsort((load, cores * axons, cores))
        # A synapse takes at least one bit.
        possible = (axons <= self._problem.hardware.input_axons) & (load < WORD.bits * self._words)
        order = order[possible[order]]
        return sizes[order], load[order]

    def _cores(self, sizes: Array) -> Array:
        return np.asarray((-(-np.array(self._shape) // sizes)).prod(axis=1))

    def _heard(self, geometry: Convolution, sizes: Array) -> tuple[Array, Array]:
        """The pixels and the channels of a source that reach a tile of each size."""
        extents = sizes[:, 1:]
        receptive_field = np.minimum((extents - 1) * geometry.stride + _span(geometry), extents * geometry.window)
        pixels = np.minimum(receptive_field, geometry.in_shape[1:]).prod(axis=1)
        groups = -(-sizes[:, 0] * geometry.groups // self._shape[0])
        return pixels, groups * geometry.kernel_shape[1]

    def _seconds(self, destinations: float) -> Array:
        """What the slowest tile of each size takes for a step, if its neurons each reach so many cores.

        A tile of few places gets few messages, each with many synapses, so its work varies much from step to step.
        """
        problem = self._problem
        model = problem.hardware.cost_model(SynapseKind.SHARED)
        neurons = self._sizes.prod(axis=1)
        spikes = neurons * problem.neuron_rate[self.neurons].mean()
        sending = model.sending_seconds(Operations(neurons * self._width, spikes, spikes * destinations))

        # A synapse that is not shared is taken to have a message of its own.
        unshared = neurons * problem.work.synapses[self.neurons].mean()
        receiving = model.receiving_seconds(Operations(received=unshared, synapses=unshared))
        variance = np.zeros(len(neurons))
        for shared in self._layer.kernels:
            first = problem.senders.first[shared.source]
            rate = problem.rate[first : first + math.prod(shared.geometry.in_shape)].mean()
            pixels, source_channels = self._heard(shared.geometry, self._sizes)
            sources = pixels * source_channels
            synapses = neurons * len(shared.kernel.pre) / self._shape[0]
            message_seconds = model.receiving_seconds(Operations(received=1, synapses=synapses / sources))
            receiving += rate * sources * message_seconds
            variance += rate * sources * message_seconds**2
        return np.asarray(np.maximum(sending, receiving + _SLOWEST * np.sqrt(variance)))

    def _sizes_that_fit(self) -> Array:
        """The boxes whose neurons fit a core, and that cut each axis as evenly as can be."""
        hardware = self._problem.hardware
        compartments = min(hardware.compartments, hardware.accumulator_slots >> delay_bits(self._delay))
        most_neurons = min(compartments // self._width, self._problem.options.neurons_per_core)
        sizes = np.ones((1, 0), np.int64)
        for length in self._shape:
            extents = np.unique(-(-length // np.arange(1, length + 1)))
            sizes = np.column_stack([np.repeat(sizes, len(extents), axis=0), np.tile(extents, len(sizes))])
            sizes = sizes[sizes.prod(axis=1) <= most_neurons]
        return sizes

    @property
    def _words(self) -> int:
        return min(self._problem.hardware.synapse_words, self._problem.hardware.core_words)

    def _tiles(self, size: Sequence[int], entries: Array) -> Tiles | None:
        """Fills the tiles of one size, and gives up at the first that does not fit."""
        hardware = self._problem.hardware
        needs = self._problem.needs
        area = math.prod(self._shape[1:])
        channel_blocks, *spatial_blocks = map(_blocks, self._shape, size)
        soma = int(self._problem.circuit.width[: self._layer.first + 1].sum()) - 1
        neuron_words = needs.words[self._layer.first]
        profile_words = needs.profile_words[needs.profile[soma]]
        members = []
        filled = []
        own_words = []
        for box in product(*spatial_blocks):
            places = np.ravel_multi_index(np.ix_(*box), self._shape[1:]).ravel()
            windows = [self._window(shared.geometry, places) for shared in self._layer.kernels]
            for channels in channel_blocks:
                neurons = (channels[:, None] * area + places).ravel()
                core = self._core(channels, len(places), windows, neurons)
                if core.words > self._words:
                    self._drop_similar(core.words)
                    return None
                words = profile_words + neuron_words * len(neurons) + core.words + len(core.leader)
                if (
                    len(core.leader) > hardware.input_axons
                    or core.axons["words"].max(initial=0) > hardware.words_per_axon
                    or words > hardware.core_words
                ):
                    return None
                members.append(neurons)
                filled.append(core)
                own_words.append(words)
        order = self._layer.first + np.concatenate(members)
        bounds = starts(np.array([len(neurons) for neurons in members]))
        return Tiles(order, bounds, filled, len(entries), self._delay, np.array(own_words))

    def _drop_similar(self, words: int) -> None:
        """The first size took too many words, so any that stores about as much would fail too.

        A tile of fewer places is spared. Its lists have narrower gaps, and so take fewer bits for each synapse.
        """
        places = self._sizes[:, 1:].prod(axis=1)
        likely = self._load * words / self._load[0] <= _ESTIMATE_SLACK * self._words
        likely |= places < places[0]
        likely[0] = True  # `cut` removes this one
        self._keep(likely)

    def _window(self, geometry: Convolution, places: Array) -> _Window:
        seen = geometry.seen_from(places)
        place, tap = np.nonzero(seen >= 0)
        pixels, first, pixel = np.unique(seen[place, tap], return_index=True, return_inverse=True)
        base = place[first] % max(_BASES // self._width, 1) if self._shares else 0 * first
        reached = np.full((len(pixels), seen.shape[1]), -1, np.int16)
        reached[pixel, tap] = place - base[pixel]
        if not self._shares:
            return _Window(pixels, np.arange(len(pixels)), base, reached)
        rows = reached.view(f"V{reached.itemsize * seen.shape[1]}").ravel()
        _, kept, pattern = np.unique(rows, return_index=True, return_inverse=True)
        return _Window(pixels, pattern, base, reached[kept])

    def _core(self, channels: Array, places: int, windows: Sequence[_Window], neurons: Array) -> TileCore:
        """Lists are numbered by kernel, pattern and source channel. Those of other projections follow, by key."""
        kernels = self._layer.kernels
        list_counts = [len(window.patterns) * shared.channels for shared, window in zip(kernels, windows, strict=True)]
        first_list = starts(np.array(list_counts))
        memory = self._layout(channels, places, windows, neurons, first_list)
        if memory is None:
            empty = np.zeros(0, np.int64)
            return TileCore(None, dict.fromkeys(INPUT_AXON.fields, empty), empty)

        lists = memory.list_axon
        unshared = np.flatnonzero(lists >= first_list[-1])
        axons = [(unshared, np.zeros_like(unshared), lists[unshared] - first_list[-1])]  # (list, base, leader)
        for shared, window, start in zip(kernels, windows, first_list, strict=False):
            # Each pixel gets an axon for each list of its pattern.
            bounds = np.searchsorted(lists, start + shared.channels * np.arange(len(window.patterns) + 1))
            used = ranges(bounds[window.pattern], bounds[window.pattern + 1])
            per_pixel = np.diff(bounds)[window.pattern]
            pixel_key = (
                self._problem.senders.first[shared.source] + np.repeat(window.pixels, per_pixel) * shared.channels
            )
            channel = (lists[used] - start) % shared.channels
            axons.append((used, np.repeat(window.base, per_pixel), pixel_key + channel))
        used, base, leader = map(np.concatenate, zip(*axons, strict=True))
        fields = {name: column[used] for name, column in memory.axons.items()}
        fields["base"] = base * self._width
        return TileCore(memory, fields, leader.astype(np.int32))

    def _layout(
        self, channels: Array, places: int, windows: Sequence[_Window], neurons: Array, first_list: Array
    ) -> TileLists | None:
        """The lists of a tile, if it has any. Tiles with the same lists get the same object."""
        has_others = (self._first_other[neurons + 1] > self._first_other[neurons]).any()
        own_place = neurons[0] if has_others else None  # unshared synapses make a tile unlike any other
        likeness = (channels[0], places, own_place, *(window.patterns.tobytes() for window in windows))
        if likeness not in self._memories:
            synapses = partial(self._synapses, channels, places, windows, neurons, first_list)
            stored = synapses()
            formats = self._problem.hardware.synapse_formats
            lists = TileLists(synapses, MemoryLayout(stored, formats), formats) if len(stored.key) else None
            self._memories[likeness] = lists
        return self._memories[likeness]

    def _synapses(
        self, channels: Array, places: int, windows: Sequence[_Window], neurons: Array, first_list: Array
    ) -> CoreSynapses:
        """All that a tile stores."""
        senders = self._problem.senders
        first = self._first_other[neurons]
        stop = self._first_other[neurons + 1]
        others = self._others.take(ranges(first, stop))
        key = senders.of(others.pre)
        local = others._replace(pre=first_list[-1] + key, post=np.repeat(np.arange(len(neurons)), stop - first))
        parts = [self._stored(local, senders.atom[key], senders.atoms[key])]
        for shared, window, start in zip(self._layer.kernels, windows, first_list, strict=False):
            parts.append(self._shared(shared, window.patterns, channels, places, start))
        return CoreSynapses(*map(np.concatenate, zip(*parts, strict=True))).ordered()

    def _shared(self, shared: SharedKernel, patterns: Array, channels: Array, places: int, first: int) -> CoreSynapses:
        """The kernel's weights onto these channels, once for each pattern that uses their tap."""
        taps = patterns.shape[1]
        low, high = shared.kernel.post.searchsorted(np.array([channels[0], channels[-1] + 1], shared.kernel.post.dtype))
        kernel = shared.kernel.take(slice(low, high))
        channel, tap = np.divmod(kernel.pre, taps)
        used_tap, user = np.nonzero(patterns.T >= 0)
        bounds = starts(np.bincount(used_tap, minlength=taps))
        rows = np.repeat(np.arange(len(tap)), np.diff(bounds)[tap])
        pattern = user[ranges(bounds[tap], bounds[tap + 1])]
        channel = channel[rows]
        synapses = kernel.take(rows)
        post = (synapses.post - channels[0]) * places + patterns[pattern, tap[rows]]
        synapses = synapses._replace(pre=first + pattern * shared.channels + channel, post=post)
        return self._stored(synapses, *atoms_of(channel, shared.channels, self._most_atoms))

    def _stored(self, synapses: StaticSynapses, atom: Array, atoms: Array) -> CoreSynapses:
        """`synapses.pre` is a list's number, and `synapses.post` counts within the tile."""
        target = (synapses.post + 1) * self._width - 1 - synapses.child
        return CoreSynapses(synapses.pre, atom, atoms, target, synapses.weight, synapses.delay - 1, synapses.band)


def _span(geometry: Convolution) -> Array:
    """The pixels from a window's first tap to its last, on each axis."""
    return np.asarray((np.array(geometry.window) - 1) * geometry.dilation + 1)


def _blocks(length: int, step: int) -> list[Array]:
    """The indices of an axis, so many at a time."""
    return [np.arange(start, min(start + step, length)) for start in range(0, length, step)]


def can_tile(problem: Problem, layer: Layer) -> bool:
    """Whether any of the layer's neurons may share a core."""
    needs = problem.needs
    hardware = problem.hardware
    stop = layer.first + math.prod(layer.shape)
    own = slice(*starts(problem.circuit.width[:stop])[[layer.first, stop]])
    limits = (
        (needs.profile[own], hardware.compartment_profiles),
        (needs.threshold[own], hardware.threshold_profiles),
        (needs.settings[layer.first : stop], 1),
    )
    return all(np.count_nonzero(np.bincount(kind)) <= most for kind, most in limits)
