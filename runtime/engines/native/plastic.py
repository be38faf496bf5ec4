"""Plastic projections on the native engine. Each worker keeps the synapses onto its own neurons.

Synapses are a sparse matrix with a row for each axon and a column for each target. They are stored by row, so that an
arriving spike streams through memory, and each column is a list of indices, which is used when its target fires.
If the rule rewires, is emitted C or sweeps the columns in every step, the synapses stay in canonical order, and the
rows are lists of indices instead.
"""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager

import numpy as np

from axonc.compiler.arrays import stable_order, starts
from axonc.compiler.ir.axons import Axons
from axonc.compiler.ir.rule import WEIGHT, State
from axonc.compiler.ir.types import Array
from axonc.runtime.engines.native import structs
from axonc.runtime.engines.native.idle_synapses import SETTLED
from axonc.runtime.engines.native.memory import Block, aligned, aligned_copy, storage
from axonc.runtime.engines.native.plastic_variant import LOOK_AHEAD, PlasticVariant
from axonc.runtime.engines.native.queues import read_flight, write_flight
from axonc.runtime.snapshot import PlasticSnapshot, inherited


class PlasticPart:
    """The layout of one worker's share of a plastic projection. Sessions share it and never change it."""

    def __init__(self, axons: Axons, variant: PlasticVariant, slice: int, worker: int) -> None:
        self.axons = axons
        self.variant = variant
        self.slice = slice  # of the target population
        self.worker = worker
        self.slots = int(axons.delays.max(initial=1))  # of the queue of spikes in flight

        synapses = len(axons.axon_of)
        # The canonical number of each stored synapse, and the inverse: where each canonical synapse is stored.
        self.order = np.arange(synapses) if variant.indirect else stable_order(axons.axon_of, len(axons.sources))
        self.places = np.zeros(synapses + LOOK_AHEAD, np.int32)[:synapses]  # C looks that far past a column's end
        self.places[self.order] = np.arange(synapses)

        self.initial: dict[str, Array] = {}
        for name, state in variant.kernel.rule.states.items():
            values = axons.initial(name, state)
            self.initial[name] = values[self.order] if state.scope == "synapse" else values
        self._rows = starts(np.bincount(axons.axon_of, minlength=len(axons.sources)))
        self.fields = self._struct_fields()

    @property
    def is_graded(self) -> bool:
        """Whether the spikes of its source carry a value."""
        return self.variant.payloads[0] is not None

    def along_rows(self, values: Array) -> Array:
        """For each synapse, the value of the first in its row."""
        return np.repeat(values[self._rows[:-1]], np.diff(self._rows))

    def _struct_fields(self) -> dict[str, object]:
        """The fields of `structs.PLASTIC` that are the same in every session."""
        axons = self.axons
        sources = axons.projection.pre.extent
        source_of_axon = axons.sources[axons.sources >= 0] - sources.start
        reward_neurons, rewarded = axons.rewarded()
        listeners = starts(np.bincount(reward_neurons))
        return {
            "slice": self.slice,
            "first_target": axons.onto.start,
            "targets": len(axons.onto),
            "axons": len(axons.sources),
            "synapses": len(axons.axon_of),
            "first_source": sources.start,
            "sources": len(sources),
            "fanout": starts(np.bincount(source_of_axon, minlength=len(sources))),
            "delays": axons.delays.astype(np.int32),
            "slots": self.slots,
            "longest": axons.longest_delay,
            "rows": self._rows,
            "target_of": axons.target_of[self.order],
            "columns": starts(np.bincount(axons.target_of, minlength=len(axons.onto))),
            "column_synapses": self.places,
            "column_axons": axons.axon_of,
            "rewarders": len(listeners) - 1,
            "listeners": listeners,
            "rewarded": rewarded,
            "positions": len(axons.projection.pre),
            "choices": axons.choices,
            "first_choice": None if axons.first_choice is None else axons.first_choice.astype(np.int64),
        }


class PlasticState:
    """The state of a plastic projection in one session."""

    def __init__(
        self,
        parts: Sequence[PlasticPart],
        links: Mapping[str, Block | None],
        target_states: Mapping[str, Array],
        dt: float,
    ) -> None:
        """`links` has the spike buffers and ring buffers of `structs.PLASTIC`, by field."""
        variant = parts[0].variant
        plasticity = parts[0].axons.projection.plasticity
        assert plasticity
        self.parts = parts
        self._dt = dt
        self._target_states = target_states
        self._kernel = variant.kernel
        self._params = dict(plasticity.params)
        self._constants = {
            name: np.zeros((), storage(constant.type.dtype)) for name, constant in self._kernel.constants.items()
        }

        # Each of these has an entry for each part.
        self.blocks: list[Block] = []
        self._states: list[dict[str, Array]] = []
        self._queues: list[Array] = []
        self.tune({})
        tables = [np.ascontiguousarray(table.array) for table in variant.tables]
        for part in parts:
            self._allocate(part, links, tables)

    def _allocate(self, part: PlasticPart, links: Mapping[str, Block | None], tables: Sequence[Array]) -> None:
        states = {name: aligned_copy(values, len(values)) for name, values in part.initial.items()}
        queue = aligned((part.slots, len(structs.LOG.fields)), np.int64)
        # A state of the target is read where the neurons keep it.
        in_place = {
            name: self._target_states[name][part.axons.onto.start :] for name in self._kernel.rule.target_states
        }
        data = Block([*self._constants.values(), *(states | in_place).values(), *tables])
        block = structs.PLASTIC(**part.fields, **links, queue=queue, learning=1, data=data)
        if part.variant.indirect:  # `list_rows` writes to these, so each session needs its own
            block["rows"] = aligned(len(part.axons.sources) + 2, np.int64)
            block["row_synapses"] = aligned(len(part.places), np.int32)
            block["column_axons"] = part.axons.axon_of.copy()
            block["fresh"] = aligned((len(part.places), len(states)), np.int64)  # few of its pages are ever touched
        self.blocks.append(block)
        self._states.append(states)
        self._queues.append(queue)

    def tune(self, params: Mapping[str, Array]) -> None:
        self._params |= params
        for name, value in self._kernel.constant_values(self._params, self._dt).items():
            self._constants[name][...] = value
        self._unsettle()

    def _unsettle(self) -> None:
        """The next update must visit every synapse, since weights or their bounds are new."""
        for states in self._states:
            if SETTLED in states:
                states[SETTLED][:] = 0

    def forget(self) -> None:
        """Restores every state, including what was learned."""
        self._restore(list(self._kernel.rule.states))

    def clear(self) -> None:
        """Restores the traces, and drops the spikes in flight."""
        transient = [name for name, state in self._kernel.rule.states.items() if state.transient]
        self._restore(transient)
        length_field = list(structs.LOG.fields).index("length")
        for queue in self._queues:
            queue[:, length_field] = 0

    def _restore(self, names: Sequence[str]) -> None:
        with self._changing(names):
            for part, states, block in zip(self.parts, self._states, self.blocks, strict=True):
                for name in names:
                    states[name][:] = part.initial[name]
                block["stale"] |= WEIGHT in names

    def _fill_rows(self, names: Iterable[str]) -> None:
        """Brings these states up to date in all synapses, where only the first of each row has been kept so."""
        for part, states, block in zip(self.parts, self._states, self.blocks, strict=True):
            for name in names:
                if block["by_row"] and name in part.variant.row_states:
                    states[name][:] = part.along_rows(states[name])

    @contextmanager
    def _changing(self, names: Iterable[str]) -> Iterator[None]:
        """Within the block, the states may be given any values. Afterwards they are kept by row if they can be."""
        row_states = self.parts[0].variant.row_states
        if set(names).isdisjoint(row_states):
            yield
            return
        self._fill_rows(row_states)
        yield
        for part, states, block in zip(self.parts, self._states, self.blocks, strict=True):
            block["by_row"] = all(np.array_equal(states[name], part.along_rows(states[name])) for name in row_states)

    def snapshot(self, step: int) -> list[PlasticSnapshot]:
        self._fill_rows(self._kernel.rule.states)
        snapshots = []
        for part, states, queue in zip(self.parts, self._states, self._queues, strict=True):
            copies = {}
            for name, state in self._kernel.rule.states.items():
                copies[name] = states[name][part.places] if state.scope == "synapse" else states[name].copy()
            copies.pop(SETTLED, None)  # it is this engine's own, and no part of the rule
            snapshots.append(PlasticSnapshot(part.axons, copies, read_flight(queue, step, part.is_graded)))
        return snapshots

    def resume(self, snapshots: Sequence[PlasticSnapshot], step: int) -> None:
        with self._changing(self._kernel.rule.states):
            for part, states, queue, block in zip(self.parts, self._states, self._queues, self.blocks, strict=True):
                _, values, flight = inherited(snapshots, part.axons)
                for name in self._kernel.rule.states.keys() & values.keys():
                    is_of_synapses = self._kernel.rule.states[name].scope == "synapse"
                    states[name][:] = values[name][part.order] if is_of_synapses else values[name]
                write_flight(queue, step, part.is_graded, flight)
                block["stale"] = 1
        self._unsettle()

    def _synapse_state(self, name: str) -> State:
        state = self._kernel.rule.states[name]
        if state.scope != "synapse":
            raise KeyError(name)
        return state

    def read(self, name: str) -> Array:
        """A state of the synapses, in canonical order."""
        dtype = self._synapse_state(name).type.dtype
        self._fill_rows([name])
        own = [states[name][part.places] for part, states in zip(self.parts, self._states, strict=True)]
        return np.concatenate(own).astype(dtype, copy=False)

    def is_finite(self, name: str) -> bool:
        return all(np.isfinite(states[name]).all() for states in self._states)

    def write(self, name: str, values: Array) -> None:
        bounds = starts(np.array([len(part.places) for part in self.parts]))
        dtype = self._synapse_state(name).type.dtype
        values = np.broadcast_to(np.asarray(values, dtype), bounds[-1])
        with self._changing([name]):
            for number, part in enumerate(self.parts):
                self._states[number][name][part.places] = values[bounds[number] : bounds[number + 1]]
                self.blocks[number]["stale"] = 1
        self._unsettle()
