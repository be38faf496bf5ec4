"""The state of a network on the native engine, and the tasks that advance it."""

import copy
import ctypes
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Self

import numpy as np

from axonc.compiler.arrays import stable_order
from axonc.compiler.ir.mirrors import is_mirror, owner_of
from axonc.compiler.ir.model import Model
from axonc.compiler.ir.network import SPIKES, Network, Population, Probe, Projection
from axonc.compiler.ir.types import Array
from axonc.compiler.transforms.kernel import kernel_of
from axonc.runtime.engines.native import structs
from axonc.runtime.engines.native.compiled import CompiledNetwork
from axonc.runtime.engines.native.memory import (
    LONGEST_GROUP,
    WORDS_PER_LINE,
    Block,
    aligned,
    padded,
    storage,
)
from axonc.runtime.engines.native.plastic import PlasticState
from axonc.runtime.engines.native.slices import worthwhile_threads
from axonc.runtime.engines.native.tiles import Tile
from axonc.runtime.engines.native.variants import UpdateVariant
from axonc.runtime.engines.native.workers import Task, WorkerPool
from axonc.runtime.engines.native.writable import WritableWeights, has_own_tiles
from axonc.runtime.engines.prepare import spelled_out
from axonc.runtime.engines.ranks import ALONE, Ranks
from axonc.runtime.needs import require_network
from axonc.runtime.session import Observed, Session
from axonc.runtime.snapshot import Snapshot, due_in, refill
from axonc.runtime.stimulus import MAX_STEPS


class NativeSession(Session):
    def __init__(
        self, network: Network, probes: Sequence[Probe], threads: int | None = None, ranks: Ranks = ALONE
    ) -> None:
        """By default it uses as many threads as make it quicker."""
        network = spelled_out(network)
        require_network(network, native=True, ranks=ranks.size)
        self._network = network
        self._probes = probes
        self._ranks = ranks
        self._logged = [probe.neurons.population for probe in probes if probe.variable == SPIKES]
        self._traced = [probe for probe in probes if probe.variable != SPIKES]
        workers = threads or worthwhile_threads(network)
        self._compiled = CompiledNetwork(network, set(self._logged), workers, ranks)
        self._allocate()

    def fork(self) -> Self | None:
        twin = copy.copy(self)
        twin._allocate()
        return twin

    def _allocate(self) -> None:
        self._rings = {
            (name, channel): structs.RING(slots=slots, stride=padded(self._network[name].size))
            for (name, channel), slots in self._compiled.ring_slots.items()
        }
        # All of these are by population.
        self._states: dict[str, dict[str, Array]] = {}
        self._totals: dict[str, Array] = {}  # each neuron's spikes in this trial
        self._spike_buffers: dict[str, Block] = {}
        self._updates: dict[str, list[Block]] = {}  # one for each slice
        self._logs: dict[str, list[Block]] = {name: [] for name in self._logged}  # one for each slice
        self._tuned = dict(self._network.by_name)  # with its current parameters
        self._variants = dict(self._compiled.updates)  # as those parameters need it
        self._constants: dict[str, list[Array]] = {}  # of those that were tuned; the others share the compiled ones
        self._tiles = dict(self._compiled.tiles)  # by worker and source, with the weights that were written since
        self._writable: dict[str, WritableWeights] = {}  # by projection

        for population in self._network.populations:  # mirrors come last, so their owners' states exist
            self._allocate_population(population)
        self._plastic = {name: self._allocate_plastic(plastic) for name, plastic in self._network.plastic.items()}
        self._plan_tasks()
        self.reset(0)

    def _allocate_population(self, population: Population) -> None:
        name = population.name
        state_types = self._compiled.updates[name].kernel.states
        self._states[name] = {
            state: aligned(population.size, storage(type.dtype)) for state, type in state_types.items()
        }
        if is_mirror(name):
            self._states[name] = {state: self._states[owner_of(name)][state] for state in state_types}
        self._totals[name] = aligned(population.size, np.int64)
        self._spike_buffers[name] = self._new_spike_buffer(population)
        self._updates[name] = []
        data = self._kernel_data(name, self._compiled.constants[name])
        for number, (neurons, _) in enumerate(self._compiled.slices[name]):
            update = structs.UPDATE(
                buffer=self._spike_buffers[name],
                slice=number,
                first=neurons.start,
                stop=neurons.stop,
                size=population.size,
                data=data,
                totals=self._totals[name],
            )
            if name in self._logs:
                log = structs.LOG()
                update["log"] = log
                self._logs[name].append(log)
            if population.schedule is not None:
                rows = _counted_spikes(population.schedule, neurons)
                update["fed"] = rows
                update["size"] = len(rows)
            self._updates[name].append(update)

    def _new_spike_buffer(self, population: Population) -> Block:
        variant = self._compiled.updates[population.name]
        slices = self._compiled.slices[population.name]
        steps_kept = self._compiled.exchange_interval
        if self._compiled.workers > 1:
            steps_kept += 1  # so that a worker can go on to the next update while another still delivers
        depth = 1 << (steps_kept - 1).bit_length()  # rounded up to a power of two
        stride = padded(population.size, LONGEST_GROUP)
        shape = (depth, stride)
        return structs.SPIKE_BUFFER(
            depth=depth,
            stride=stride,
            slices=len(slices),
            firsts=np.array([part.neurons.start for part in slices], np.int64),
            lengths=aligned((depth, len(slices), WORDS_PER_LINE), np.int64),
            neurons=aligned(shape, np.int32),
            counts=aligned(shape, np.int32),
            payloads=aligned(shape, variant.payload.dtype) if variant.payload else None,
            every_count=aligned(shape, np.int32) if variant.keeps_every_count else None,
        )

    def _kernel_data(self, name: str, constants: Sequence[Array]) -> Block:
        """The pointers that a population's update reads, in the order of `update.c.j2`."""
        variant = self._variants[name]
        rings = [self._rings.get((name, channel.value)) for channel in variant.kernel.channels]
        tables = [np.ascontiguousarray(table) for table in variant.tables]
        return Block([*constants, *self._states[name].values(), *rings, *tables])

    def _allocate_plastic(self, projection: Projection) -> PlasticState:
        links: dict[str, Block | None] = {}
        for field, name in zip(("source", "target", "reward"), projection.event_populations, strict=True):
            links[field] = self._spike_buffers[name] if name else None
        for field, ring in zip(("positive", "negative"), self._network.channels_of(projection), strict=False):
            links[field] = self._rings[ring]
        target_states = self._states[projection.post.population]
        return PlasticState(self._compiled.parts[projection.name], links, target_states, self._network.dt)

    def _plan_tasks(self) -> None:
        compiled = self._compiled
        self._traces: dict[str, list[Block]] = {}  # by probe, one for each slice
        barrier = structs.BARRIER(workers=compiled.workers)
        tasks = [self._tasks(worker, barrier) for worker in range(compiled.workers)]
        # Ranks exchange spikes at the end of each burst, so all would have to choose the same bursts.
        self._workers = WorkerPool(tasks, compiled.address("wait_for_all"), adapts=self._ranks.size == 1)

    def _tasks(self, worker: int, barrier: Block) -> list[Task]:
        """What one worker does in each step."""
        tasks = self._plastic_tasks(worker, finishes=False)
        updated: list[str] = []
        for stage in self._compiled.stages:
            for name in stage:
                tasks += self._update_tasks(worker, name)
            tasks += self._synchronisation(worker, stage, barrier)
            tasks += self._delivery_tasks(worker, stage, same_step=True)
            updated += stage
        tasks += self._delivery_tasks(worker, updated, same_step=False)
        tasks += self._plastic_tasks(worker, finishes=True)
        tasks += self._trace_tasks(worker)
        return tasks

    def _update_tasks(self, worker: int, name: str) -> list[Task]:
        is_spike_list = self._network[name].schedule is not None
        function = self._compiled.address("play_spike_list" if is_spike_list else self._variants[name])
        slices = zip(self._updates[name], self._compiled.slices[name], strict=True)
        return [(function, update) for update, part in slices if part.worker == worker]

    def _synchronisation(self, worker: int, stage: Sequence[str], barrier: Block) -> list[Task]:
        """The tasks that make a stage's spikes known to every worker."""
        if self._compiled.workers == 1:
            return []
        return [(self._compiled.address("wait_for_all"), barrier)]

    def _plastic_tasks(self, worker: int, finishes: bool) -> list[Task]:
        tasks = []
        for plastic in self._plastic.values():
            for part, block in zip(plastic.parts, plastic.blocks, strict=True):
                if part.worker == worker:
                    argument = structs.PLASTIC_TASK(part=block, finishes=finishes)
                    tasks.append((self._compiled.address(part.variant), argument))
        return tasks

    def _delivery_tasks(self, worker: int, sources: Sequence[str], same_step: bool) -> list[Task]:
        tasks = []
        for source in sources:
            own_tiles = self._tiles.get((worker, source), ())
            tiles = [self._tile(tile) for tile in own_tiles if (tile.delay == 0) == same_step]
            if not tiles:
                continue
            delivery = structs.DELIVERY(
                buffer=self._spike_buffers[source],
                always=self._compiled.updates[source].keeps_every_count,
                count=len(tiles),
                tiles=Block(tiles),
            )
            tasks.append((self._compiled.address("deliver"), delivery))
        return tasks

    def _trace_tasks(self, worker: int) -> list[Task]:
        tasks = []
        for probe in self._traced:
            for neurons, owner in self._compiled.slices[probe.neurons.population]:
                if owner == worker:
                    trace = self._trace(probe, neurons)
                    self._traces.setdefault(probe.name, []).append(trace)
                    tasks.append((self._compiled.address("record_trace"), trace))
        return tasks

    def _tile(self, tile: Tile) -> Block:
        has_rows = tile.layout in ("rows", "timed")
        return structs.TILE(
            deliver=self._compiled.address(self._compiled.delivery_variant(tile)),
            ring=self._rings[tile.target, tile.channel],
            first_target=tile.onto.start,
            width=len(tile.onto),
            first_source=tile.sources.start,
            sources=len(tile.sources),
            delay=tile.delay,
            rows=tile.rows,
            targets=tile.targets,
            weights=tile.weights,
            target_size=tile.targets.itemsize if has_rows and tile.targets is not None else 0,
            weight_size=tile.weights.itemsize if has_rows and not tile.shared_weights else 0,
            bits=tile.bits,
            columns=tile.columns and structs.COLUMNS(**tile.columns._asdict(), senders=self._network[tile.source].size),
            window=tile.kernel and tile.kernel.new_window(tile.skipped),
        )

    def _trace(self, probe: Probe, among: range) -> Block:
        state = self._states[probe.neurons.population][probe.variable]
        columns = probe.neurons.positions(among).astype(np.int64)
        return structs.TRACE(
            state=state,
            item_size=state.itemsize,
            count=len(columns),
            neurons=probe.neurons.take(columns).astype(np.int64),
            columns=columns,
            width=len(probe.neurons),
        )

    def reset(self, trial: int) -> None:
        self._trial = trial
        self._step = 0
        for name, updates in self._updates.items():
            self._totals[name][:] = 0
            for update in updates:
                update["cursor"] = 0
        for logs in self._logs.values():  # an interrupted `advance` leaves its spikes there
            for log in logs:
                log["length"] = 0
        for plastic in self._plastic.values():
            plastic.forget()
        self.clear()

    def clear(self) -> None:
        for plastic in self._plastic.values():
            plastic.clear()
        for name, states in self._states.items():
            for state, values in states.items():
                values[:] = self._compiled.initial[name][state]
            for channel in self._compiled.updates[name].kernel.channels:
                ring = self._rings.get((name, channel.value))
                if ring and ring["cells"] and ring["slots"] == 1:
                    ring.array("cells")[:] = 0
                elif ring:  # the pages of a long ring may never be touched
                    ring["cells"] = aligned((ring["slots"], ring["stride"]), channel.type.dtype)

    def advance(self, steps: int, inputs: Mapping[str, Array]) -> Observed:
        for population in self._network.populations:
            if population.model.is_input:
                self._feed(population, inputs.get(population.name), steps)
        traces = {probe.name: self._start_trace(probe, steps) for probe in self._traced}

        self._workers.advance(self._run_tasks, steps)
        self._step += steps

        for plastic in self._plastic.values():
            if any(block["failed"] for block in plastic.blocks):
                raise MemoryError("the spikes in flight do not fit in memory")
        spikes = {name: self._drain(logs) for name, logs in self._logs.items()}
        for probe in self._traced:
            traces[probe.name] = self._typed(traces[probe.name], probe.neurons.population, probe.variable)
        return Observed(spikes, traces)

    def _feed(self, population: Population, fed: Array | None, steps: int) -> None:
        if fed is not None:
            dtype = np.int32 if population.model.payload is None else np.float64
            fed = np.ascontiguousarray(fed, dtype).reshape(steps, population.size)
        for update in self._updates[population.name]:
            update["fed"] = fed

    def _start_trace(self, probe: Probe, steps: int) -> Array:
        """The array that the next steps will fill."""
        state = self._states[probe.neurons.population][probe.variable]
        values = np.empty((steps, len(probe.neurons)), state.dtype)
        for trace in self._traces[probe.name]:
            trace["out"] = values
        return values

    def _run_tasks(self, tasks: int, count: int, row: int, stop: int) -> None:
        compiled = self._compiled
        compiled.library.run_tasks(tasks, count, self._step, row, stop, self._trial, compiled.exchange_interval)

    def _drain(self, logs: Sequence[Block]) -> Array:
        """Empties the logs of a population's slices, and returns their sorted rows of (step, neuron)."""
        parts = []
        for log in logs:
            if log["failed"]:
                raise MemoryError("the recorded spikes do not fit in memory")
            if log["length"]:
                c_array = ctypes.c_int32 * 2 * log["length"]
                parts.append(np.ctypeslib.as_array(c_array.from_address(log["rows"])))
                log["length"] = 0
        rows = np.concatenate([np.zeros((0, 2), np.int64), *parts])
        if len(parts) > 1:
            rows = rows[stable_order(rows[:, 0], self._step)]
        return rows

    def _typed(self, values: Array, population: str, state: str) -> Array:
        return values.astype(self._compiled.updates[population].kernel.states[state].dtype, copy=False)

    def read(self, population: str, state: str) -> Array:
        if plastic := self._plastic.get(population):
            return plastic.read(state)
        return self._typed(self._states[population][state].copy(), population, state)

    def is_finite(self, projection: str, state: str) -> bool:
        return self._plastic[projection].is_finite(state)

    def write(self, population: str, state: str, values: Array) -> None:
        if plastic := self._plastic.get(population):
            plastic.write(state, values)
        else:
            self._states[population][state][:] = self._typed(np.asarray(values), population, state)

    def set_learning(self, projection: str, enabled: bool) -> None:
        for block in self._plastic[projection].blocks:
            block["learning"] = enabled

    def tune(self, name: str, values: Mapping[str, Array], model: Model | None = None) -> None:
        if name in self._plastic:
            self._plastic[name].tune(values)
            return
        population = self._tuned[name].tuned(values, model)
        self._tuned[name] = population
        kernel, known = kernel_of(population, self._network.dt)
        constants = [known[constant] for constant in kernel.constants]

        old = self._variants[name]
        per_neuron = tuple(value.ndim > 0 for value in constants)
        if kernel is old.kernel:
            # A constant that once differed between neurons stays an array, so that the function need not change again.
            per_neuron = tuple(now or before for now, before in zip(per_neuron, old.per_neuron, strict=True))
        if (kernel, per_neuron) != (old.kernel, old.per_neuron):
            self._change_variant(name, replace(old, kernel=kernel, per_neuron=per_neuron))
        if name not in self._constants:
            self._allocate_constants(name)
        for stored, value in zip(self._constants[name], constants, strict=True):
            stored[:] = value

    def _change_variant(self, name: str, variant: UpdateVariant) -> None:
        """The population must then be tuned, which gives the new function its data."""
        self._variants[name] = variant
        self._constants.pop(name, None)
        self._plan_tasks()

    def _allocate_constants(self, name: str) -> None:
        variant = self._variants[name]
        self._constants[name] = [
            aligned(self._network[name].size if is_array else 1, storage(constant.type.dtype))
            for constant, is_array in zip(variant.kernel.constants.values(), variant.per_neuron, strict=True)
        ]
        data = self._kernel_data(name, self._constants[name])
        for update in self._updates[name]:
            update["data"] = data

    def reschedule(self, name: str, schedule: Array) -> None:
        self._tuned[name] = replace(self._tuned[name], schedule=schedule)
        for update, (neurons, _) in zip(self._updates[name], self._compiled.slices[name], strict=True):
            rows = _counted_spikes(schedule, neurons)
            update["fed"] = rows
            update["size"] = len(rows)
            update["cursor"] = np.searchsorted(rows[:, 0], self._step)

    def rewrite_weights(self, projection: Projection) -> bool:
        writable = self._writable.get(projection.name)
        if writable and writable.store(projection):
            return True
        if self._ranks.size > 1 or not has_own_tiles(self._network, projection):
            return False
        source = projection.pre.population
        writable = WritableWeights(self._network, projection, self._compiled.slices[projection.post.population])
        if not all(self._can_deliver(tile) for _, tile in writable.tiles):
            return False

        rings = self._network.channels_of(projection)
        for worker in range(self._compiled.workers):
            kept = [tile for tile in self._tiles.get((worker, source), ()) if (tile.target, tile.channel) not in rings]
            self._tiles[worker, source] = kept + [tile for owner, tile in writable.tiles if owner == worker]
        self._writable[projection.name] = writable
        self._plan_tasks()
        return writable.store(projection)

    def _can_deliver(self, tile: Tile) -> bool:
        """Whether the ring buffer and the form of spikes that a new tile needs are there."""
        sender = self._compiled.updates[tile.source]
        has_spikes = sender.keeps_every_count if tile.layout == "diagonal" else sender.lists_spikes
        has_ring = self._compiled.ring_slots.get((tile.target, tile.channel), 0) >= max(tile.delay, 1)
        return has_spikes and has_ring

    def snapshot(self) -> Snapshot:
        states = {name: {state: self.read(name, state) for state in own} for name, own in self._states.items()}
        counts = {name: self.spike_counts(name) for name in self._totals}
        due = {}
        for (name, channel), ring in self._rings.items():
            due[name, channel] = due_in(ring.array("cells")[:, : self._network[name].size], self._step)
        plastic = {name: state.snapshot(self._step) for name, state in self._plastic.items()}
        return Snapshot(self._trial, self._step, states, counts, due, plastic)

    def resume(self, snapshot: Snapshot) -> None:
        self._trial = snapshot.trial
        self._step = snapshot.step
        for name in self._states.keys() & snapshot.states.keys():
            self._totals[name][:] = snapshot.counts[name]
            for state in self._states[name].keys() & snapshot.states[name].keys():
                self.write(name, state, snapshot.states[name][state])
        for name, population in self._tuned.items():
            if population.schedule is not None:
                self.reschedule(name, population.schedule)
        for (name, channel), due in snapshot.due.items():
            if len(due) and name in self._states:
                self._resume_ring(name, channel, due)
        for name in self._plastic.keys() & snapshot.plastic.keys():
            self._plastic[name].resume(snapshot.plastic[name], self._step)

    def _resume_ring(self, name: str, channel: str, due: Array) -> None:
        """The weights in flight still arrive if the synapses that sent them have since become quicker, or are gone."""
        if (name, channel) not in self._rings:
            self._rings[name, channel] = structs.RING(stride=padded(self._network[name].size))
            variant = self._variants[name]
            connected = tuple((name, own.value) in self._rings for own in variant.kernel.channels)
            self._change_variant(name, replace(variant, connected=connected))
            self.tune(name, {})
        ring = self._rings[name, channel]
        ring["slots"] = max(ring["slots"], len(due))
        ring["cells"] = aligned((ring["slots"], ring["stride"]), due.dtype)
        refill(ring.array("cells"), due, self._step)

    def spike_counts(self, population: str) -> Array:
        return self._totals[population].copy()

    def close(self) -> None:
        self._workers.close()
        for logs in self._logs.values():
            for log in logs:
                self._compiled.library.release_log(log.address)
        for plastic in self._plastic.values():
            for block in plastic.blocks:
                self._compiled.library.release_queue(block.address)


def _counted_spikes(schedule: Array, neurons: range) -> Array:
    """Rows of (step, neuron, count) for some neurons of a spike list."""
    steps, senders = schedule.T
    is_own = (senders >= neurons.start) & (senders < neurons.stop)
    rows = schedule[is_own & (steps <= MAX_STEPS)]
    is_bound = np.ones(len(rows) + 1, bool)  # of a run of equal rows
    is_bound[1:-1] = (rows[1:] != rows[:-1]).any(axis=1)
    (bounds,) = is_bound.nonzero()
    firsts = bounds[:-1]
    counts = bounds[1:] - firsts
    return np.ascontiguousarray(np.column_stack([rows[firsts], counts]), np.int32)
