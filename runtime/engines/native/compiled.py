"""A network made ready to run: its tiles, its constants and its compiled C. Sessions share it and never change it."""

import ctypes
import itertools
from collections import defaultdict
from collections.abc import Collection, Iterable
from typing import TypeAlias

import numpy as np

from axonc.compiler import progress
from axonc.compiler.codegen.c_printer import c_type
from axonc.compiler.codegen.templates import render
from axonc.compiler.diagnostics import InputError
from axonc.compiler.ir.axons import axons_onto
from axonc.compiler.ir.network import Network, Population, Projection
from axonc.compiler.ir.schedule import stages
from axonc.compiler.ir.types import I32, Array
from axonc.compiler.transforms.kernel import kernel_of
from axonc.compiler.transforms.rule_kernel import rule_kernel_of
from axonc.runtime import toolchain
from axonc.runtime.engines.native.idle_synapses import skipping_idle_synapses
from axonc.runtime.engines.native.memory import LONGEST_GROUP, WIDEST_VECTOR, aligned_copy, padded
from axonc.runtime.engines.native.plastic import PlasticPart
from axonc.runtime.engines.native.plastic_variant import PlasticVariant
from axonc.runtime.engines.native.slices import REMOTE, share_out
from axonc.runtime.engines.native.structs import STRUCTS
from axonc.runtime.engines.native.tile_cache import tiles_onto
from axonc.runtime.engines.native.tiles import Tile, contains
from axonc.runtime.engines.native.variants import DeliveryVariant, UpdateVariant
from axonc.runtime.engines.ranks import Ranks

_LONGEST_EXCHANGE_INTERVAL = 32  # steps; each step's spikes take a list of their own
_UNNAMED = "@"  # stands for a function's name until the functions are numbered

Variant: TypeAlias = UpdateVariant | DeliveryVariant | PlasticVariant


class CompiledNetwork:
    def __init__(self, network: Network, logged: Collection[str], workers: int, ranks: Ranks) -> None:
        """`logged` names the populations whose spikes are recorded."""
        self._emitted_rule_sources = _emitted_rule_sources(network)
        if self._emitted_rule_sources:  # emitted C sees a whole projection at once
            if ranks.size > 1:
                raise InputError("this chip's learning rule cannot be shared between ranks", help="run it without MPI")
            workers = 1
        self.network = network
        self.workers = workers
        self.stages = stages(network)
        self.slices = share_out(network, workers, ranks)
        self._ranks = ranks

        self.tiles: dict[tuple[int, str], list[Tile]] = defaultdict(list)  # by worker and source population
        self.ring_slots: dict[tuple[str, str], int] = {}  # by population and input channel
        self._build_tiles()
        for projection in network.plastic.values():
            for ring in network.channels_of(projection):
                self._reserve_slots(ring, 1)

        self.exchanged: set[str] = set()  # the populations whose spikes some other rank needs
        self.exchange_interval = 1  # steps
        if ranks.size > 1:
            self.exchanged = self._needed_by_other_ranks()
            self.exchange_interval = self._choose_exchange_interval()

        self.updates: dict[str, UpdateVariant] = {}
        self.constants: dict[str, list[Array]] = {}
        self.initial: dict[str, dict[str, Array]] = {}
        consumers = self._spike_consumers()
        for population in network.populations:
            self._prepare(population, consumers[population.name], population.name in logged)
        self.parts = {name: self._plastic_parts(projection) for name, projection in network.plastic.items()}

        self._addresses: dict[Variant, int] = {}
        self.library = self._compile(self._variants())
        self.library.run_tasks.argtypes = (ctypes.c_void_p, *[ctypes.c_int64] * 6)  # see engine.c.j2
        self.library.release_log.argtypes = (ctypes.c_void_p,)
        self.library.release_queue.argtypes = (ctypes.c_void_p,)

    def _build_tiles(self) -> None:
        with progress.task("drawing synapses", self.network.neuron_count) as advance:
            for population in self.network.populations:
                for neurons, worker in self.slices[population.name]:
                    if worker != REMOTE:
                        self._add_tiles(population, neurons, worker)
                    advance(len(neurons))

    def _add_tiles(self, population: Population, neurons: range, worker: int) -> None:
        for tile in tiles_onto(self.network, population, neurons, self._ranks):
            self.tiles[worker, tile.source].append(tile)
            # Delivery follows every update, so the slot just read is free for the longest delay.
            self._reserve_slots((tile.target, tile.channel), tile.delay)

    def _reserve_slots(self, ring: tuple[str, str], slots: int) -> None:
        self.ring_slots[ring] = max(self.ring_slots.get(ring, 1), slots)

    def _all_tiles(self) -> Iterable[Tile]:
        return itertools.chain.from_iterable(self.tiles.values())

    def _heard_by_rules(self) -> set[str]:
        """The populations whose spikes are events of some learning rule."""
        names: set[str] = set()
        for projection in self.network.plastic.values():
            names.update(name for name in projection.event_populations if name)
        return names

    def _needed_by_other_ranks(self) -> set[str]:
        needed_here = self._heard_by_rules()
        for tile in self._all_tiles():
            own = self._ranks.own(tile.source, self.network[tile.source].size)
            if not contains(own, tile.sources):
                needed_here.add(tile.source)
        names = sorted(self.network.by_name)
        flags = np.array([name in needed_here for name in names])
        needed_anywhere = np.any(self._ranks.gather(flags), axis=0)
        return set(itertools.compress(names, needed_anywhere))

    def _choose_exchange_interval(self) -> int:
        """The shortest delay on any rank. Learning rules hear of each spike in its own step."""
        interval = 1 if self.network.plastic else _LONGEST_EXCHANGE_INTERVAL
        for tile in self._all_tiles():
            stride = padded(self.network[tile.target].size)
            interval = min(interval, tile.shortest_delay(stride))
        return self._ranks.least(max(1, interval))

    def _spike_consumers(self) -> dict[str, set[str]]:
        """What reads each population's spikes: the layouts of its tiles, "plastic" and "exchange"."""
        consumers: dict[str, set[str]] = defaultdict(set)
        for tile in self._all_tiles():
            consumers[tile.source].add(tile.layout)
        for name in self._heard_by_rules():
            consumers[name].add("plastic")
        for name in self.exchanged:
            consumers[name].add("exchange")
        return consumers

    def _prepare(self, population: Population, consumers: set[str], logged: bool) -> None:
        kernel, values = kernel_of(population, self.network.dt)
        constants = [values[name] for name in kernel.constants]
        self.constants[population.name] = [aligned_copy(value, value.size) for value in constants]
        self.initial[population.name] = {name: values[name] for name in kernel.states}
        self.updates[population.name] = UpdateVariant(
            kernel,
            population.model.emitted,
            per_neuron=tuple(value.ndim > 0 for value in constants),
            connected=tuple((population.name, channel.value) in self.ring_slots for channel in kernel.channels),
            keeps_every_count="diagonal" in consumers,
            lists_spikes=logged or consumers != {"diagonal"},
            group=self._group_size(population),
        )

    def _group_size(self, population: Population) -> int:
        """A slice's last group may reach past the population's end, into memory that nothing else reads.

        That will not do where another rank's neurons follow, nor for a user's input or for C from a build.
        """
        model = population.model
        if model.emitted or model.is_input or len(self._ranks.own(population.name, population.size)) < population.size:
            return 1
        return LONGEST_GROUP if model.is_random_source else WIDEST_VECTOR

    def _payload_type(self, population: str | None) -> str | None:
        """The C type of what the population's spikes carry, if they are graded."""
        payload = self.updates[population].payload if population else None
        return payload.c if payload else None

    def _plastic_parts(self, projection: Projection) -> list[PlasticPart]:
        assert projection.plasticity
        rings = self.network.channels_of(projection)
        pre, post, reward = map(self._payload_type, projection.event_populations)
        variant = PlasticVariant(
            skipping_idle_synapses(rule_kernel_of(projection), projection.plasticity.params, self.network.dt),
            split=len(rings) > 1,
            dendritic=projection.plasticity.axonal is not None,
            payloads=(pre, post, reward),
        )
        parts = []
        for number, (neurons, worker) in enumerate(self.slices[projection.post.population]):
            if worker != REMOTE:
                parts.append(PlasticPart(axons_onto(projection, neurons), variant, number, worker))
        longest_delay = max(part.axons.longest_dendritic_delay for part in parts)
        for ring in rings:
            self._reserve_slots(ring, longest_delay + 1)
        return parts

    def delivery_variant(self, tile: Tile) -> DeliveryVariant:
        channels = self.updates[tile.target].kernel.channels
        channel = next(channel for channel in channels if channel.value == tile.channel)
        return DeliveryVariant(
            layout=tile.layout,
            cell=channel.type.c,
            payload=self._payload_type(tile.source),
            takes_maximum=tile.channel in self.network[tile.target].model.maximum_channels,
            weight=c_type(tile.weights.dtype),
            shared_weights=tile.shared_weights,
            target=I32.c if tile.targets is None else c_type(tile.targets.dtype),
            gathers=tile.columns is not None,
            lanes=tile.kernel.lanes if tile.kernel else 1,
        )

    def _variants(self) -> set[Variant]:
        variants: set[Variant] = {self.delivery_variant(tile) for tile in self._all_tiles()}
        variants.update(parts[0].variant for parts in self.parts.values())
        for population in self.network.populations:
            if population.schedule is None:  # a spike list needs no function of its own
                variants.add(self.updates[population.name])
        return variants

    def _compile(self, variants: Iterable[Variant]) -> ctypes.CDLL:
        texts = {variant: variant.source(_UNNAMED) for variant in variants}
        # Functions are numbered in the order of their text, so that like networks share an entry in the cache.
        distinct = sorted(set(texts.values()))
        names = {text: f"function{number}" for number, text in enumerate(distinct)}
        emitted = set(self._emitted_rule_sources)
        for variant in texts:
            if isinstance(variant, UpdateVariant) and variant.emitted:
                emitted.add(variant.emitted.source)
        source = render(
            __package__,
            "engine.c.j2",
            structs=STRUCTS,
            emitted=sorted(emitted),
            functions=[text.replace(_UNNAMED, name) for text, name in names.items()],
            distributed=self._ranks.size > 1,
        )
        library = ctypes.CDLL(str(toolchain.shared_library(source)))
        for variant, text in texts.items():
            self._addresses[variant] = _address(library, names[text])
        return library

    def address(self, function: Variant | str) -> int:
        """The address of a C function. A variant that is new, because parameters were changed, is compiled now."""
        if isinstance(function, str):
            return _address(self.library, function)
        if function not in self._addresses:
            self._compile([function])
        return self._addresses[function]


def _emitted_rule_sources(network: Network) -> set[str]:
    """The C of the periodic learning updates that come from a chip's build."""
    sources: set[str] = set()
    for projection in network.projections:
        if projection.plasticity:
            updates = projection.plasticity.rule.periodic
            sources.update(update.emitted.source for update in updates if update.emitted)
    return sources


def _address(library: ctypes.CDLL, name: str) -> int:
    return ctypes.cast(getattr(library, name), ctypes.c_void_p).value or 0
