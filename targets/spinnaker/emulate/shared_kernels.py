"""Decodes the convolutions that the cores of SpiNNaker 2 hold as kernels. They stay kernels on the engine too.

That is right only if every core of a channel has the same weights, and gets and recognises each spike that its
neurons read. A build in which that fails is rejected.
"""

import math
from collections.abc import Iterator
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from axonc.compiler.arrays import ranges
from axonc.compiler.diagnostics import BuildFault
from axonc.compiler.ir.convolution import Convolution
from axonc.compiler.ir.network import Network, Projection
from axonc.compiler.ir.types import Array
from axonc.targets.common.synapses import decoded_convolution, geometry_from_json
from axonc.targets.spinnaker.emulate.image import CoreSynapses, Image
from axonc.targets.spinnaker.format.layouts import COLOUR_BITS
from axonc.targets.spinnaker.format.shared_kernels import PART, channels_of, unpack


class Window(NamedTuple):
    """The sources that some neurons of a convolution read. Cores with the same places of other channels share one."""

    line: Array  # of each source
    synapses: Array  # that each has on such a core
    senders: Array  # the cores of those lines
    cores: list[int]  # that have this window


class _Convolution:
    """One convolution onto a population, gathered from its cores."""

    def __init__(self, image: Image, settings: dict[str, Any], ring_slots: int) -> None:
        self.source: str = settings["source"]
        self.port: str = settings["port"]
        self.geometry = geometry_from_json(settings["geometry"])
        self.delay_in_ring: int = settings["delay_in_ring"]
        self.delay_in_extension: int = settings["delay_in_extension"]
        if not 1 <= self.delay_in_ring <= ring_slots:
            raise BuildFault(f"a convolution from '{self.source}' has a delay that its ring buffers cannot hold")
        self.kernel = np.zeros((self.geometry.out_shape[0], self.channel_size), np.int32)
        self.windows: dict[tuple[int, ...], Window] = {}
        self._image = image
        self._channels_seen = 0

        # The line on which each source's spikes come with the right delay, or -1.
        low, high = image.first_neuron[image.number[self.source] :][:2]
        stage_steps = ring_slots if self.delay_in_extension else 0
        is_wanted = (image.line_neuron >= low) & (image.line_neuron < high) & image.line_is_live
        is_wanted &= (image.line_delay == self.delay_in_extension) & (image.stage_steps[image.line_core] == stage_steps)
        self.line_of = np.full(high - low, -1, np.int32)
        self.line_of[image.line_neuron[is_wanted] - low] = np.flatnonzero(is_wanted)

    @property
    def channel_size(self) -> int:
        """The weights of one output channel."""
        return math.prod(self.geometry.kernel_shape[1:])

    def add_core(self, core: int, weights: Array, recognised: Array) -> None:
        """Cores come in the order of their neurons. `recognised` has the senders whose packets this one can use."""
        image = self._image
        start = int(image.start[core])
        stop = int(image.stop[core])
        channels = channels_of(self.geometry, start, stop)
        weights = weights.reshape(-1, self.channel_size)
        if channels.start < self._channels_seen and not np.array_equal(weights[0], self.kernel[channels.start]):
            raise BuildFault(f"its kernel of channel {channels.start} differs from that of the core before it")
        self.kernel[channels] = weights
        self._channels_seen = channels.stop

        window = self._window(start, stop)
        missed = np.setdiff1d(window.senders, recognised)
        if len(missed):
            raise BuildFault(f"its kernel needs the spikes of {image.name(missed[0])}, and does not get them")
        window.cores.append(core)

    def _window(self, start: int, stop: int) -> Window:
        geometry = self.geometry
        group_size = geometry.n_post // geometry.groups
        group = start // group_size
        is_in_one_group = (stop - 1) // group_size == group
        key = (group, start % geometry.places, stop - start) if is_in_one_group else (start, stop)
        if key not in self.windows:
            sources, synapses = _sources_read(geometry, np.arange(start, stop))
            line = self.line_of[sources]
            if (line < 0).any():
                raise BuildFault(f"no core sends the spikes of '{self.source}' with the delay that its kernel needs")
            self.windows[key] = Window(line, synapses, np.unique(self._image.line_core[line]), [])
        return self.windows[key]


def _sources_read(geometry: Convolution, targets: Array) -> tuple[Array, Array]:
    """The inputs that these outputs read, and how many of them read each."""
    area = math.prod(geometry.in_shape[1:])
    depth = geometry.kernel_shape[1]
    seen = geometry.seen_from(targets % geometry.places)
    group = targets // (geometry.n_post // geometry.groups)
    in_first_channel = (group * depth * area)[:, None] + seen
    pixels, readers = np.unique(in_first_channel[seen >= 0], return_counts=True)
    sources = pixels + area * np.arange(depth)[:, None]
    return sources.ravel(), np.tile(readers.astype(np.int32), depth)


class SharedKernels:
    def __init__(self, image: Image) -> None:
        self._image = image

    @cached_property
    def _onto(self) -> dict[int, list[_Convolution]]:
        """By the number of the target population."""
        settings = self._image.settings
        return {number: self._decode(number) for number, own in enumerate(settings) if own.get("convolutions")}

    def _decode(self, number: int) -> list[_Convolution]:
        image = self._image
        settings = image.settings[number]
        convolutions = [_Convolution(image, own, settings["ring_slots"]) for own in settings["convolutions"]]
        for core in image.cores_of(number).tolist():
            sizes = []
            for convolution in convolutions:
                channels = channels_of(convolution.geometry, int(image.start[core]), int(image.stop[core]))
                sizes.append((channels.stop - channels.start) * convolution.channel_size)
            with image.naming(core):
                senders, kernels = unpack(image.read(core, PART), sizes)
                recognised = self._recognised(core, senders)
                for convolution, weights in zip(convolutions, kernels, strict=True):
                    convolution.add_core(core, weights, recognised)
        return convolutions

    def _recognised(self, core: int, runs: Array) -> Array:
        """The senders whose packets reach a core and are in its table, which must be right about them."""
        image = self._image
        counts = runs["cores"].astype(np.int64)
        run = runs[np.repeat(np.arange(len(runs)), counts)]
        place_in_run = ranges(np.zeros_like(counts), counts)
        keys = run["key"] + (place_in_run << run["key_bits"])
        heard = image.senders(core)
        _, row, position = np.intersect1d(keys, image.key[heard], return_indices=True)
        senders = heard[position]
        image.require_whole(core, senders)

        first_neuron = run["neuron"] + place_in_run * run["neurons_per_core"]
        is_right = first_neuron[row] == image.line_neuron[image.first_line[senders]]
        is_right &= run["neurons_per_core"][row] == image.width[senders]
        is_right &= run["stage_steps"][row] == image.stage_steps[senders]
        is_right &= image.lines[senders] << COLOUR_BITS <= 1 << run["key_bits"][row].astype(np.int64)
        if not is_right.all():
            raise BuildFault(f"it takes the packets of {image.name(senders[np.argmin(is_right)])}, for other neurons'")
        return np.asarray(senders)

    def projections(self, network: Network) -> Iterator[Projection]:
        for number, convolutions in self._onto.items():
            target = network.populations[number]
            for place, own in enumerate(convolutions):
                delay = own.delay_in_extension + own.delay_in_ring
                name = f"${number}.kernel{place}"
                yield decoded_convolution(name, network[own.source], target, own.geometry, own.kernel, delay, own.port)

    @property
    def windows(self) -> list[Window]:
        return [window for own in self._onto.values() for each in own for window in each.windows.values()]

    def synapses(self, core: int) -> Iterator[CoreSynapses]:
        """Those that each of a core's kernels stands for, as rows would hold them."""
        image = self._image
        number = int(image.population[core])
        receptors = image.settings[number]["receptors"]
        for own in self._onto.get(number, ()):
            wiring = own.geometry.draw(np.arange(image.start[core], image.stop[core], dtype=np.int32))
            weight = own.kernel.ravel()[wiring.id // own.geometry.places]
            yield CoreSynapses(
                line=own.line_of[wiring.pre],
                target=wiring.post - image.start[core],
                receptor=np.where(weight < 0, receptors.index([own.port, 1]), receptors.index([own.port, 0])),
                weight=np.abs(weight),
                delay=np.full(len(weight), own.delay_in_ring),
                rule=np.full(len(weight), -1),
            )
