"""The search for cores that are all legal: tiles for the convolutions, and runs of a line for everything else.

Where lists of synapses hide a structure, the multilevel partitioner gives the line its order and its cut.

Output axons depend on the cut itself: a neuron needs an entry for each core that it reaches. So each part is cut on
what is known of its listeners, last layer first, and cut again whenever they make one of its cores overflow.
"""

import math
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from axonc.compiler import progress
from axonc.compiler.arrays import starts
from axonc.compiler.diagnostics import DoesNotFit
from axonc.compiler.ir.network import Network
from axonc.compiler.ir.types import Array
from axonc.compiler.mapping.partition import (
    fewest_cores,
    hand_out,
    may_hide_structure,
    population_order,
    quickest_on,
    spread_over,
)
from axonc.targets.loihi.format.tables import MOST_ATOMS
from axonc.targets.loihi.hardware import Hardware
from axonc.targets.loihi.map.chip import LoihiChip
from axonc.targets.loihi.map.circuit import MOST_SYNAPSES, Circuit, flatten
from axonc.targets.loihi.map.cores import CoreGroup, NeuronSettings, Problem
from axonc.targets.loihi.map.cut import Cut, FanOutTooLarge, Line
from axonc.targets.loihi.map.kernels import Layer, convolution_layers
from axonc.targets.loihi.map.kinds import like_neurons_together
from axonc.targets.loihi.map.plastic_synapses import learning_senders
from axonc.targets.loihi.map.senders import group_senders
from axonc.targets.loihi.map.tiles import Tiler, Tiles, can_tile
from axonc.targets.loihi.options import Options

_COPY_ROUNDS = 4
_CROWDED = 0.5  # of the input axons, on average over more than a chip's cores
_QUICKLY_DRAWN = 2_000_000  # synapses, up to which a network with convolutions is also tried without tiles
# Of a network with more synapses, only a few stretches of the line are cut to see what the whole would take.
_QUICKLY_CUT = 2_000_000
_STRETCHES = 4
_SAMPLED_SHARE = 1 / 16
_SAMPLING_ERROR = 0.75  # the whole is taken to need at least this share of what the sample suggests
_SAMPLING_SIGMAS = 3  # by which a sender's messages to the sample may exceed their share
_QUIETEST = 1e-4  # spikes a step, which even a silent sender is taken to send


@dataclass(frozen=True)
class Partition:
    """Cores and positions count over all parts."""

    problem: Problem
    parts: Sequence[CoreGroup]
    layers: Sequence[Layer] = ()  # those that are tiled
    chip: LoihiChip | None = None  # if the multilevel partitioner found it
    pace: float = math.inf  # the seconds that a core was allowed for a mean step

    @cached_property
    def order(self) -> Array:
        return np.concatenate([part.order for part in self.parts])

    @cached_property
    def first_core(self) -> Array:
        return starts(np.array([part.cores for part in self.parts]))

    @property
    def cores(self) -> int:
        return int(self.first_core[-1])

    @cached_property
    def core_at(self) -> Array:
        counts = np.concatenate([np.diff(part.bounds) for part in self.parts])
        return np.repeat(np.arange(self.cores, dtype=np.int32), counts)

    @property
    def merit(self) -> tuple[int, float]:
        """Its cores, and then its messages in a step. Less is better."""
        messages = sum(part.messages[0] for part in self.parts)
        return self.cores, float(messages @ (self.problem.axon_rate[: len(self.problem.senders)] + _QUIETEST))


class _Untileable(Exception):
    """No tile of this layer is legal."""

    def __init__(self, layer: Layer) -> None:
        self.layer = layer


@dataclass(frozen=True)
class Partitioner:
    network: Network
    hardware: Hardware
    options: Options
    tables: Callable[[Circuit], NeuronSettings]
    rates: Mapping[str, Array]  # the spikes of each neuron in a step, by population

    def partition(self) -> Partition:
        """Raises `DoesNotFit`."""
        layers = list(filter(self._is_static, convolution_layers(self.network, self.hardware.grain)))
        synapses = sum(projection.connector.expected_count for projection in self.network.projections)
        while layers:
            try:
                tiled = self._tiled(layers)
            except _Untileable as failure:
                layers = [layer for layer in layers if layer is not failure.layer]
                continue
            except DoesNotFit:
                if synapses > MOST_SYNAPSES:
                    raise
                break
            # On a line, small layers can share a core.
            fewest = -(-int(tiled.problem.circuit.width.sum()) // self.hardware.compartments)
            if synapses > _QUICKLY_DRAWN or tiled.cores == fewest:
                return tiled
            return self._fewer(tiled, self._untiled)
        return self._untiled()

    def _is_static(self, layer: Layer) -> bool:
        """A learning synapse lies on the line, and its axon is discrete."""
        incoming = self.network.incoming[layer.projections[0].post.population]
        heard = learning_senders(self.network)
        return not any(p.plasticity for p in incoming) and heard.isdisjoint(shared.source for shared in layer.kernels)

    @staticmethod
    def _fewer(known: Partition, other: Callable[[], Partition]) -> Partition:
        try:
            return min(known, other(), key=lambda mapped: mapped.cores)
        except DoesNotFit:
            return known

    def _problem(self, circuit: Circuit, channels: dict[str, int]) -> Problem:
        heard = learning_senders(self.network)
        channels = {name: count for name, count in channels.items() if name not in heard}
        senders = group_senders(circuit, channels, MOST_ATOMS if self.options.share_weights else 1)
        return Problem(circuit, self.tables(circuit).needs(), senders, self.hardware, self.options, self.rates)

    def _order(self, problem: Problem, neurons: Array) -> Array:
        """Connected populations are close, and so are senders that share axons. Relays and copies come last."""
        circuit = problem.circuit
        senders = problem.senders
        number = {population.name: place for place, population in enumerate(circuit.populations)}
        names = [self.network.populations[place].name for place in population_order(self.network)]
        rank = np.argsort([number[name] for name in names if name in number])
        added = neurons >= sum(population.size for population in circuit.populations)
        keys = senders.key[senders.lines + neurons], rank[circuit.owner[neurons]], added
        return like_neurons_together(problem, neurons[np.lexsort(keys)])

    def _tiled(self, layers: Sequence[Layer]) -> Partition:
        shared = {projection for layer in layers for projection in layer.projections}
        channels = {kernel.source: kernel.channels for layer in layers for kernel in layer.kernels}
        circuit = flatten(self.network, self.hardware, shared)
        problem = self._problem(circuit, channels)
        for layer in layers:
            if not can_tile(problem, layer):
                raise _Untileable(layer)
        untiled = np.ones(circuit.size, bool)
        for layer in layers:
            untiled[layer.first : layer.first + math.prod(layer.shape)] = False
        line = Line(problem, self._order(problem, np.flatnonzero(untiled))) if untiled.any() else None
        return self._settle(problem, layers, line)

    def _settle(
        self,
        problem: Problem,
        layers: Sequence[Layer],
        line: Line | None,
        pace: float = math.inf,
        layer_paces: Sequence[float] = (),
    ) -> Partition:
        """Cuts the line and the layers in turn, until no new cut overflows the output axons of another.

        All keep the `pace`, and each layer also its own, if there are `layer_paces`.
        """
        paced = list(zip(layers, layer_paces or [pace] * len(layers), strict=True))
        tilers = {Tiler(problem, layer, min(pace, own)): layer for layer, own in reversed(paced)}
        parts: dict[Tiler, Tiles] = {}
        cuts: list[Cut] = []  # the line's, if there is one
        to_tiles = np.zeros((2, len(problem.senders)), np.int64)  # as `CoreGroup.messages`
        fewest = int(problem.circuit.width.sum()) // self.hardware.compartments
        settled = False
        while not settled:
            settled = True
            tile_cores = sum(part.cores for part in parts.values())
            if line:
                try:
                    cuts = [line.cut(to_tiles, tile_cores or fewest - line.fewest_cores, pace=pace)]
                except FanOutTooLarge as error:
                    raise error.refusal(problem) from None
            to_line = sum(cut.messages for cut in cuts)
            cores = tile_cores + sum(cut.cores for cut in cuts)
            remote = max(fewest, cores) > self.hardware.cores_on_first_chip
            for tiler in progress.track(list(tilers), "tiling convolutions"):
                messages = to_tiles + to_line
                entries = problem.senders.entries(messages, remote)
                if tiler in parts and tiler.holds(parts[tiler], entries):
                    continue
                chosen = tiler.cut(entries, messages[0])
                if chosen is None:
                    raise _Untileable(tilers[tiler])
                if tiler in parts:
                    to_tiles -= parts[tiler].messages
                to_tiles += chosen.messages
                parts[tiler] = chosen
                settled = False
        return Partition(problem, [*reversed(parts.values()), *cuts], layers, pace=pace)

    def _untiled(self) -> Partition:
        """The best of the multilevel partition, the line with discrete axons, and the line with population axons."""
        circuit = flatten(self.network, self.hardware)
        discrete = self._problem(circuit, {})
        best = self._multilevel(discrete)
        forecast = _Forecast(discrete, self._order(discrete, np.arange(circuit.size)))
        forecasts = [forecast]
        if self.options.share_weights and forecast.is_short_of_axons:
            grouped = self._problem(circuit, {population.name: population.size for population in circuit.populations})
            with suppress(DoesNotFit):
                forecasts.append(_Forecast(grouped, self._order(grouped, np.arange(circuit.size))))

        for option in sorted(forecasts, key=lambda option: option.fewest):
            if best and option.fewest > best.cores:
                break
            with suppress(DoesNotFit, FanOutTooLarge):
                found = Partition(option.problem, [option.line.balanced(option.line.cut())])
                best = min(best or found, found, key=lambda partition: partition.merit)
        return best or self._with_copies(forecast.line)

    def _multilevel(self, problem: Problem) -> Partition | None:
        if not may_hide_structure(self.network.projections):
            return None
        chip = LoihiChip(problem)
        core = fewest_cores(chip)
        return None if core is None else _as_partition(problem, chip, core)

    def _with_copies(self, line: Line) -> Partition:
        """Gives each sender axons of its own, and copies the neurons that then have too many."""
        circuit = line.problem.circuit
        copy_rounds = _COPY_ROUNDS
        while True:
            try:
                return Partition(line.problem, [line.balanced(line.cut())])
            except FanOutTooLarge as error:
                learns = np.isin(error.neurons, circuit.learning.post).any()  # a copy would learn other weights
                most_neurons = 2 * len(error.neurons) > circuit.size
                if not copy_rounds or learns or most_neurons:
                    raise error.refusal(line.problem) from None
                with_margin = error.entries + error.entries // 4  # the copies will take cores too
                circuit.copy(error.neurons, with_margin // self.hardware.output_axons, line.position)
            problem = self._problem(circuit, {})
            line = Line(problem, self._order(problem, np.arange(circuit.size)))
            copy_rounds -= 1

    def spread(self, packed: Partition, seconds: float, cores: int) -> list[Partition]:
        """Ways to even out the work on up to so many cores, the likely best first. `packed` takes `seconds` a step."""
        problem = packed.problem
        if packed.chip:
            core = np.empty(problem.circuit.size, np.int64)
            core[packed.order] = packed.core_at
            found = spread_over(packed.chip, core, cores, self.hardware.cost_model(), problem.work)
            spread = None if found is None else _as_partition(problem, packed.chip, found)
            if spread and spread.cores <= cores:
                return [spread]

        line = next((part.line for part in packed.parts if isinstance(part, Cut)), None)

        def cut_at(pace: float, layer_paces: Sequence[float] = ()) -> Partition | None:
            try:
                return self._settle(problem, packed.layers, line, pace, layer_paces)
            except (DoesNotFit, _Untileable):
                return None

        even = quickest_on(cores, cut_at, lambda cut: cut.cores, guess=seconds * packed.cores / cores / 2)
        if even is None:
            return []

        # Tiles come in few sizes, so cores are left over. They help in bursts, which mean rates do not show.
        layer_paces = hand_out(cores - even.cores, [part.choices for part in even.parts if isinstance(part, Tiles)])
        if min(layer_paces, default=math.inf) == math.inf:
            return [even]
        fuller = cut_at(even.pace, layer_paces)
        return [fuller, even] if fuller and fuller.cores <= cores else [even]


def _as_partition(problem: Problem, chip: LoihiChip, core: Array) -> Partition | None:
    try:
        return Partition(problem, [chip.cut(core)], chip=chip)
    except (DoesNotFit, FanOutTooLarge):
        return None


class _Forecast:
    """What a line will take at least, from its first cut. Raises `DoesNotFit`."""

    def __init__(self, problem: Problem, order: Array) -> None:
        self.problem = problem
        self._order = order
        self._least_entries = np.zeros(0)  # of each leader, where a sample of random synapses shows any
        hardware = problem.hardware
        senders = problem.senders
        is_sampled = len(problem.circuit.synapses.pre) > _QUICKLY_CUT
        sample = Line(problem, _stretches(order)) if is_sampled else self.line
        cut = sample.first_cut
        scale = len(order) / len(sample.order)
        cores = cut.cores * scale
        remote = cores > hardware.cores_on_first_chip
        for_outputs = senders.entries(cut.messages, remote)[senders.lines :].sum() * scale / hardware.output_axons
        short_of_inputs = remote and cut.messages[0].sum() > _CROWDED * hardware.input_axons * cut.cores
        self.is_short_of_axons = for_outputs > cores or short_of_inputs
        self.fewest = max(cores, for_outputs)
        if is_sampled:  # the sample's last core may be all but empty
            self.fewest *= _SAMPLING_ERROR * (cut.cores - 1) / cut.cores
            if not may_hide_structure(problem.circuit.network.projections):
                surely = (cut.messages - _SAMPLING_SIGMAS * np.sqrt(cut.messages)).clip(min=0)
                self._least_entries = np.floor(senders.entries(surely, remote) * scale)

    @cached_property
    def line(self) -> Line:
        line = Line(self.problem, self._order)
        if self._least_entries.any():
            line.expect_entries(self._least_entries)
        return line


def _stretches(order: Array) -> Array:
    length = math.ceil(len(order) * _SAMPLED_SHARE / _STRETCHES)
    return np.concatenate([part[:length] for part in np.array_split(order, _STRETCHES)])
