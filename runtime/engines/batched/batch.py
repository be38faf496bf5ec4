"""The state of some trials that run together, and what their populations have sent."""

from collections.abc import Collection, Mapping, Sequence
from typing import NamedTuple

import numpy as np

from axonc.compiler.codegen.c_printer import c_type, tables
from axonc.compiler.ir.network import Network, Population
from axonc.compiler.ir.types import Array
from axonc.compiler.transforms.divergence import FAULT
from axonc.runtime.engines.batched import functions, structs
from axonc.runtime.engines.batched.layers import PLACES_PER_WORD, Connection, Layer, Stage, sends_one_at_most
from axonc.runtime.engines.native.convolutions import seen_by_bands
from axonc.runtime.engines.native.memory import CACHE_LINE, Block, aligned, divide_up, storage

_BATCH_BYTES = 24 << 20  # of states, signals and traces
_SMALL_BATCH_BYTES = 4 << 20  # a batch is larger only if the weights are, since its trials share nothing else
_MOST_TRIALS = 64  # in a batch; more gain nothing, and their inputs would leave the cache
_SPARE_FRAMES = 8  # of working memory, by which a matrix product may run past its tile
_WORD = np.dtype("<u4")
_BITS_PER_BYTE = 8
_DOUBLE_BYTES = 8


class Size(NamedTuple):
    trials: int  # that run together
    steps: int  # of a chunk. If a trial takes several chunks, it runs alone


class Sent(NamedTuple):
    """What one population sent in a chunk."""

    bits: Array  # [frame, byte]: a bit for each neuron, from the lowest up
    counts: Array | None  # the spikes behind each bit that is set, unless that is always one


class Signal:
    """What a population sends, as the C reads it: see `structs.SIGNAL`."""

    def __init__(self, neurons: int, factor: np.dtype | None, history: int, size: Size) -> None:
        self.history = history
        rows = history + size.steps
        words = 2 * divide_up(neurons, 2 * PLACES_PER_WORD)  # they are read in pairs
        self.bits = aligned((size.trials, rows, words), _WORD)
        self.factors = None if factor is None else aligned((size.trials, rows, neurons), factor)
        self.block = structs.SIGNAL(
            bits=self.bits, factors=self.factors, neurons=neurons, words=words, rows=rows, history=history
        )

    def forget(self) -> None:
        for array in self._arrays():
            array[:, : self.history] = 0

    def keep_last(self, steps: int) -> None:
        """Makes the end of a chunk of so many steps the history of the next."""
        for array in self._arrays():
            array[:, : self.history] = array[:, steps : steps + self.history]

    def _arrays(self) -> list[Array]:
        return [self.bits] if self.factors is None else [self.bits, self.factors]

    def feed(self, fed: Array) -> None:
        """`fed` is [trial, step, neuron]."""
        chunk = np.s_[: len(fed), self.history : self.history + fed.shape[1]]
        packed = np.packbits(fed if fed.itemsize == 1 else fed != 0, axis=-1, bitorder="little")
        self.bits.view(np.uint8)[chunk][..., : packed.shape[-1]] = packed
        if self.factors is not None:
            self.factors[chunk] = fed


def factor_types(network: Network, fed: Mapping[str, np.dtype | None]) -> dict[str, np.dtype | None]:
    """For each population, the type of what multiplies its weights, or None if that is 1. Inputs have theirs given."""

    def of(population: Population) -> np.dtype | None:
        if population.model.is_input:
            return fed.get(population.name)
        if population.model.payload is not None:
            return np.dtype(float)
        return None if sends_one_at_most(population) else np.dtype(np.int32)

    return {population.name: of(population) for population in network.populations}


def batch_size(
    network: Network,
    stages: Sequence[Stage],
    factors: Mapping[str, np.dtype | None],
    traced: Collection[tuple[str, str]],
    wanted: Size,
) -> Size:
    """As much of what is `wanted` as fits the memory of a batch."""
    layers = [layer for stage in stages for layer in stage.layers]
    cells = {layer.name: layer.places * layer.width for layer in layers}
    step_bytes = sum(cells[name] * _DOUBLE_BYTES for name, _ in traced)
    for name, factor in factors.items():
        neurons = network[name].size
        step_bytes += divide_up(neurons, _BITS_PER_BYTE)  # a bit for each neuron says whether it fired
        if factor is not None:
            step_bytes += neurons * factor.itemsize
    if step_bytes * wanted.steps > _BATCH_BYTES:
        return Size(1, max(_BATCH_BYTES // step_bytes, 1))

    state_bytes = sum(count * len(network[name].model.states) * _DOUBLE_BYTES for name, count in cells.items())
    trial_bytes = state_bytes + step_bytes * wanted.steps
    # The larger the weights, the more is gained by reading them once for many trials.
    weight_bytes = sum(connection.weights.weights.nbytes for layer in layers for connection in layer.connections)
    budget = min(max(weight_bytes, _SMALL_BATCH_BYTES), _BATCH_BYTES)
    trials = min(budget // trial_bytes, _MOST_TRIALS)
    batches = divide_up(wanted.trials, max(trials, 1))
    return Size(divide_up(wanted.trials, batches), wanted.steps)


class Batch:
    def __init__(
        self,
        network: Network,
        stages: Sequence[Stage],
        factors: Mapping[str, np.dtype | None],
        traced: Collection[tuple[str, str]],
        size: Size,
    ) -> None:
        """`traced` has the population and the name of each state that is wanted in every step."""
        self._network = network
        self._size = size
        self._layers = {layer.name: layer for stage in stages for layer in stage.layers}
        self._clock = Block([0] * 4, ("first_trial", "trials", "first_step", "steps"))  # `Clock` in advance.c.j2
        history = dict.fromkeys(network.by_name, 0)
        for projection in network.projections:
            history[projection.pre.population] = max(history[projection.pre.population], projection.delay.value)
        self._signals = {name: Signal(network[name].size, factors[name], history[name], size) for name in history}

        # Connections take turns, so they share their working memory.
        needs = [self._list_bytes(layer, each) for layer in self._layers.values() for each in layer.connections]
        self._lists = aligned(max(needs), np.uint8)
        self._ends = aligned(max(map(self._tile_places, self._layers.values())), np.int64)
        self._states: dict[tuple[str, str], Array] = {}  # [trial, cell] by population and state
        self._initial: dict[tuple[str, str], Array] = {}
        self._traces = {}  # [frame, cell]
        for name, state in traced:
            layer = self._layers[name]
            shape = (size.trials * size.steps, layer.places * layer.width)
            self._traces[name, state] = aligned(shape, storage(layer.kernel.states[state].dtype))
        self._blocks = {name: self._layer_block(layer) for name, layer in self._layers.items()}
        self._stages = [(stage, Block([self._blocks[layer.name] for layer in stage.layers])) for stage in stages]

    def _tile_places(self, layer: Layer) -> int:
        """The most that a tile has over all its frames."""
        frames, places = layer.tile
        return min(frames, self._size.trials * self._size.steps) * places + _SPARE_FRAMES

    def _entry_bytes(self, connection: Connection) -> int:
        """Those of an `Entry` in deliver.c.j2: a row, and maybe a factor."""
        factors = self._signals[connection.source].factors
        row_bytes = connection.row_type.itemsize
        return row_bytes if factors is None else 2 * max(row_bytes, factors.itemsize)

    def _capacity(self, connection: Connection) -> int:
        """The entries of a list. An odd number of cache lines keeps the lists from displacing each other."""
        per_line = CACHE_LINE // self._entry_bytes(connection)
        return (divide_up(connection.longest_list, per_line) | 1) * per_line

    def _list_bytes(self, layer: Layer, connection: Connection) -> int:
        return self._tile_places(layer) * self._capacity(connection) * self._entry_bytes(connection)

    def _layer_block(self, layer: Layer) -> Block:
        kernel = layer.kernel
        for state, type in kernel.states.items():
            shape = (self._size.trials, layer.places * layer.width)
            self._states[layer.name, state] = aligned(shape, storage(type.dtype))
            self._initial[layer.name, state] = layer.by_cell(state)

        sums: dict[int, Array] = {}  # by input channel
        connections = []
        for connection in layer.connections:
            adds = connection.channel in sums
            if not adds:
                sums[connection.channel] = aligned((self._tile_places(layer), layer.width), float)
            connections.append(self._connection_block(layer, connection, sums[connection.channel], adds))

        traced = tuple(state for name, state in self._traces if name == layer.name)
        data = [layer.by_cell(constant) for constant in kernel.constants]
        data += [self._states[layer.name, state] for state in kernel.states]
        data += [sums[channel] for channel in sorted(sums)]
        data += [np.ascontiguousarray(table.array) for table in tables(kernel.results)]
        data += [self._traces[layer.name, state] for state in traced]
        per_cell = tuple(layer.values[constant].ndim > 0 for constant in kernel.constants)
        connected = tuple(channel in sums for channel in range(len(kernel.channels)))

        tile_frames, tile_places = layer.tile
        band_cells = tile_places * layer.width + PLACES_PER_WORD
        return structs.LAYER(
            update=functions.update_function(kernel, per_cell, connected, traced),
            data=Block(data),
            connections=Block(connections),
            count=len(connections),
            channels=layer.channels,
            places=layer.places,
            width=layer.width,
            tile_frames=tile_frames,
            tile_places=tile_places,
            sent=aligned(band_cells, np.int32),
            payloads=None if kernel.payload is None else aligned(band_cells, float),
            signal=None if kernel.count is None else self._signals[layer.name].block,
        )

    def _connection_block(self, layer: Layer, connection: Connection, sums: Array, adds: bool) -> Block:
        source = self._signals[connection.source]
        model = self._network[connection.source].model
        factor = None if source.factors is None else source.factors.dtype
        packed = connection.weights
        _, tile_places = layer.tile
        return structs.CONNECTION(
            deliver=functions.delivery_function(
                connection, layer.width, factor, model.is_input and model.payload is not None
            ),
            source=source.block,
            delay=connection.delay,
            sums=sums,
            width=layer.width,
            adds=adds,
            weights=packed.weights,
            is_cached=layer.has_cached_weights,
            readers=connection.tap_tables.readers,
            taps=connection.tap_tables.taps,
            bands=seen_by_bands(packed.reach, layer.places, tile_places),
            inputs=connection.geometry.in_shape[0],
            area=len(packed.readers),
            lists=self._lists,
            capacity=self._capacity(connection),
            ends=self._ends,
        )

    def reset(self, trials: range) -> None:
        clock = self._clock
        clock["first_trial"] = trials.start
        clock["trials"] = len(trials)
        clock["first_step"] = clock["steps"] = 0
        for key, states in self._states.items():
            states[: len(trials)] = self._initial[key]
        for signal in self._signals.values():
            signal.forget()

    def advance(self, steps: int, inputs: Mapping[str, Array]) -> None:
        """Runs the next chunk. `inputs` has [trial, step, neuron] for each input that is not silent."""
        clock = self._clock
        for signal in self._signals.values():
            signal.keep_last(clock["steps"])
            signal.bits[:, signal.history :] = 0
        clock["first_step"] += clock["steps"]
        clock["steps"] = steps
        for name, fed in inputs.items():
            self._signals[name].feed(fed)

        held = {name for name, fed in inputs.items() if _is_held(fed)}
        for stage, layers in self._stages:
            for layer in stage.layers:
                self._blocks[layer.name]["is_held"] = all(
                    each.source in held and not each.delay for each in layer.connections
                )
            functions.driver().advance_stage(layers.address, len(stage.layers), stage.is_loop, clock.address)

    def sent(self, population: str) -> Sent:
        """A copy, for the last chunk."""
        signal = self._signals[population]
        words = signal.bits[: self._clock["trials"], signal.history :][:, : self._clock["steps"]].copy()
        bits = words.reshape(-1, words.shape[-1]).view(np.uint8)
        if signal.factors is None or signal.factors.dtype.kind == "f":
            return Sent(bits, None)
        counts = np.empty(np.bitwise_count(words.view(np.uint64)).sum(), signal.factors.dtype)
        list_counts = getattr(functions.driver(), f"list_{c_type(counts.dtype)}")
        list_counts(signal.block.address, self._clock.address, counts.ctypes.data)
        return Sent(bits, counts)

    def trace(self, population: str, state: str) -> Array:
        """A copy of a traced state in the last chunk, as [trial, step, neuron]."""
        layer = self._layers[population]
        trials = self._clock["trials"]
        samples = self._traces[population, state][: trials * self._clock["steps"]]
        return (
            layer.by_neuron(samples).astype(layer.kernel.states[state].dtype).reshape(trials, -1, layer.population.size)
        )

    def may_have_diverged(self) -> bool:
        """Whether some neuron has noted a fault, or has a state that is no longer finite."""
        for (name, state), cells in self._states.items():
            own = cells[: self._clock["trials"]]
            if state == FAULT.value:
                is_wrong = own != 0
            elif own.dtype.kind == "f" and not np.isfinite(own).all():
                is_wrong = ~np.isfinite(own) & (own != self._initial[name, state])
            else:
                continue
            if self._layers[name].by_neuron(is_wrong).any():
                return True
        return False


def _is_held(fed: Array) -> bool:
    """Whether each trial has the same input in all its steps. Most inputs fail the first, quick test."""
    return np.array_equal(fed[0, 0], fed[0, -1]) and bool((fed[:, 1:] == fed[:, :1]).all())
