"""A session that drives the emitted host program, through the requests that its `--serve` mode answers."""

from collections.abc import Mapping, Sequence
from enum import IntEnum
from itertools import pairwise

import numpy as np

from axonc.compiler.arrays import starts
from axonc.compiler.diagnostics import BuildFault, InputError
from axonc.compiler.ir.model import Model
from axonc.compiler.ir.network import SPIKES, Probe
from axonc.compiler.ir.types import Array, Type
from axonc.runtime.session import Observed
from axonc.runtime.snapshot import REWARD, Snapshot
from axonc.targets.upmem.emulate import flight
from axonc.targets.upmem.emulate.files import BuildFiles
from axonc.targets.upmem.emulate.host_program import HostProgramSession
from axonc.targets.upmem.emulate.learners import Learners
from axonc.targets.upmem.emulate.sdk.native import HostProcess
from axonc.targets.upmem.emulate.tuning import rate_patches
from axonc.targets.upmem.format import layout
from axonc.targets.upmem.format.layout import width

_BYTE = np.dtype("u1")
_ANSWER_WORD = np.dtype("<u8")  # of an answer's header
_VALUE = np.dtype("<i8")  # a state travels in 64 bits, whatever its type
_ENTRIES_PER_LAUNCH = 3  # in the ledger: itself, and a transfer each way


class Request(IntEnum):
    """`host/main.c` gives the arguments and the answer of each."""

    RESET = 0
    ADVANCE = 1
    READ = 2
    WRITE = 3
    CLEAR = 4
    TUNE = 5
    READ_SYNAPSES = 6
    WRITE_SYNAPSES = 7
    SET_RULE = 8
    HISTORY = 9
    RESUME = 10
    READ_SHEETS = 11
    WRITE_SHEETS = 12


class UpmemSession(HostProgramSession):
    def __init__(self, files: BuildFiles, probes: Sequence[Probe], process: HostProcess) -> None:
        self._files = files
        self.process = process
        self.steps = 0
        self.advances = []
        try:
            self._spiking = [probe.neurons.population for probe in probes if probe.variable == SPIKES]
            self._with_drives = any(map(self._is_drive, self._spiking))  # their spikes come back only on request
            self._traces = {probe.name: self._columns(probe) for probe in probes if probe.variable != SPIKES}
            self.reset(0)
        except BaseException:
            self.close()
            raise

    def _find_state(self, population: str, state: str) -> tuple[int, Type] | None:
        """Its number within the model, and its type."""
        model = self._files.populations[population]["model"]
        if model is None:
            return None
        for number, (name, type) in enumerate(self._files.models[model]["states"]):
            if name == state:
                return number, Type(type)
        return None

    def _state(self, population: str, state: str) -> tuple[int, Type]:
        found = self._find_state(population, state)
        if found is None:
            raise KeyError(f"{population}.{state}")
        return found

    def _is_drive(self, population: str) -> bool:
        return self._find_state(population, layout.SPIKE_COUNT) is not None

    def _columns(self, probe: Probe) -> tuple[Array, Type]:
        """Where each probed neuron's value lies among the recorded bytes of one step, in items of its type."""
        population = self._files.populations[probe.neurons.population]
        _, type = self._state(probe.neurons.population, probe.variable)
        columns = np.full(population["size"], -1)
        block_start = 0  # the recorded bytes of all blocks follow each other
        for block in self._files.blocks:
            watch_bytes = block.header["watch_bytes"]
            if not watch_bytes:
                continue
            first = block.neurons.start - population["first"]
            if 0 <= first < population["size"]:
                offset = next(value.offset for value in self._files.values(block) if value.name == probe.variable)
                if offset < watch_bytes:
                    count = len(block.neurons)
                    first_column = (block_start + offset) // width(type)
                    columns[first : first + count] = first_column + np.arange(count)
            block_start += watch_bytes
        probed = columns[probe.neurons.array]
        if (probed < 0).any():
            raise BuildFault(f"the images do not record {probe.name}")
        return probed, type

    def _ask(self, request: Request, arguments: Sequence[int], *data: Array) -> tuple[int, int]:
        """Returns the lengths of the two parts of the answer, which the caller must then receive."""
        self._send(request, arguments, *data)
        echo, first, second = self.process.receive(_ANSWER_WORD, 3).tolist()
        if echo != request:
            raise BuildFault("the host program's answer does not follow the protocol of `--serve`")
        return first, second

    def reset(self, trial: int) -> None:
        self._ask(Request.RESET, [trial])
        self._trial = trial
        self._step = 0  # within the trial
        self._forget_flight()
        neurons = sum(population["size"] for population in self._files.populations.values())
        self._counts = np.zeros(neurons, np.int64)

    def _forget_flight(self) -> None:
        self._since = self._step  # nothing is in flight from before this step
        self._pending = np.zeros(0, layout.SPIKE)  # the events that `resume` gave the host

    def clear(self) -> None:
        # A drive keeps its count of spikes as a state, which must outlast the clearing.
        drives = {name: self.spike_counts(name) for name in self._files.populations if self._is_drive(name)}
        self._ask(Request.CLEAR, [])
        self._forget_flight()
        for name, counts in drives.items():
            self.write(name, layout.SPIKE_COUNT, counts)

    def advance(self, steps: int, inputs: Mapping[str, Array]) -> Observed:
        fed = self._input_spikes(inputs)
        before = self.process.ledger_length()
        spike_count, recorded_bytes = self._ask(Request.ADVANCE, [steps, len(fed), self._with_drives], fed)
        spikes = self.process.receive(layout.SPIKE, spike_count)
        recorded = self.process.receive(_BYTE, recorded_bytes)
        self.advances.append(slice(before, self.process.ledger_length()))
        self._count_spare_launches(steps, self.advances[-1])
        self._step += steps
        self.steps += steps
        np.add.at(self._counts, spikes["neuron"], spikes["count"].astype(np.int64))
        traces = {name: _trace(recorded, steps, columns, type) for name, (columns, type) in self._traces.items()}
        return Observed(self._by_population(spikes), traces)

    def _count_spare_launches(self, steps: int, entries: slice) -> None:
        def launches(steps: int) -> int:
            return -(-steps // self._files.window)

        if entries.stop - entries.start == _ENTRIES_PER_LAUNCH * launches(steps):  # or else a full inbox ended them
            self.spare_launches += launches(self._step) + launches(steps) - launches(self._step + steps)

    def _input_spikes(self, inputs: Mapping[str, Array]) -> Array:
        """The spikes of all inputs, sorted by step."""
        parts = [np.zeros(0, layout.SPIKE)]
        for name, counts in inputs.items():
            steps, neurons = np.nonzero(counts)
            first = self._files.populations[name]["first"]
            columns = [steps + self._step, neurons + first, counts[steps, neurons]]
            parts.append(np.rec.fromarrays(columns, dtype=layout.SPIKE))
        spikes = np.concatenate(parts)
        return spikes[np.argsort(spikes["step"], kind="stable")]

    def _by_population(self, spikes: Array) -> dict[str, Array]:
        """For each probed population, a sorted row (step, neuron) for every spike."""
        firsts = self._files.firsts
        owner = firsts.searchsorted(spikes["neuron"], "right") - 1
        step_and_neuron = spikes["step"].astype(np.int64) << 32 | spikes["neuron"]
        order = np.argsort(step_and_neuron, kind="stable")
        order = order[np.argsort(owner[order], kind="stable")]
        edges = starts(np.bincount(owner, minlength=len(firsts))).tolist()
        ranges = dict(zip(self._files.populations, pairwise(edges), strict=True))
        rows = {}
        for name in self._spiking:
            start, stop = ranges[name]
            own = spikes[order[start:stop]]
            neurons = own["neuron"] - self._files.populations[name]["first"]
            pairs = np.column_stack([own["step"], neurons]).astype(np.int64)
            rows[name] = np.repeat(pairs, own["count"], axis=0)
        return rows

    def _rule_field(self, projection: str, scope: str, name: str) -> tuple[int, int, Type]:
        """The projection's number, and the offset and type of one of its variables."""
        entry = self._files.plastic[projection]
        offset, type = self._files.rules[entry["rule"]][scope]["fields"][name]
        return entry["number"], offset, Type(type)

    def _synapse_field(self, projection: str, state: str) -> tuple[list[int], Type]:
        """The two arguments by which a request names a state of synapses, and its type."""
        number, offset, type = self._rule_field(projection, "synapse", state)
        return [number, offset << 8 | width(type)], type

    def set_learning(self, projection: str, enabled: bool) -> None:
        offset = layout.offset(layout.PLASTIC_BLOCK, "learning")
        self._ask(Request.SET_RULE, [self._files.plastic[projection]["number"], offset, enabled])

    def tune(self, name: str, values: Mapping[str, Array], model: Model | None = None) -> None:
        if name not in self._files.plastic:
            patches = rate_patches(self._files, name, values)
            self._ask(Request.TUNE, [len(patches)], patches)
            return
        for parameter, value in values.items():
            number, offset, _ = self._rule_field(name, "shared", parameter)
            offset += layout.PLASTIC_BLOCK.itemsize  # the shared record follows the header
            unsigned = int(value) % (1 << 32)
            self._ask(Request.SET_RULE, [number, offset, unsigned])

    def read(self, population: str, state: str) -> Array:
        if population in self._files.plastic:
            field, type = self._synapse_field(population, state)
            _, size = self._ask(Request.READ_SYNAPSES, field)
            return self.process.receive(_VALUE, size // _VALUE.itemsize).astype(type.dtype)
        number, type = self._state(population, state)
        entry = self._files.populations[population]
        self._ask(Request.READ, [entry["first"], entry["size"], number])
        return self.process.receive(_VALUE, entry["size"]).astype(type.dtype)

    def write(self, population: str, state: str, values: Array) -> None:
        if population in self._files.plastic:
            field, _ = self._synapse_field(population, state)
            self._ask(Request.WRITE_SYNAPSES, [*field, len(values)], values.astype(_VALUE))
            return
        number, type = self._state(population, state)
        entry = self._files.populations[population]
        data = np.broadcast_to(np.asarray(values, type.dtype), entry["size"]).astype(_VALUE)
        self._ask(Request.WRITE, [entry["first"], entry["size"], number], data)

    def spike_counts(self, population: str) -> Array:
        if self._is_drive(population):
            return self.read(population, layout.SPIKE_COUNT)
        entry = self._files.populations[population]
        return self._counts[entry["first"] : entry["first"] + entry["size"]].copy()

    def snapshot(self) -> Snapshot:
        files = self._files
        spike_count, line_bytes = self._ask(Request.HISTORY, [])
        spikes = self._as_events(self.process.receive(layout.SPIKE, spike_count))
        lines = self.process.receive(_BYTE, line_bytes).reshape(files.dpus, line_bytes // files.dpus)
        routed = flight.joined([flight.routed(files, spikes), self._as_events(self._pending)])
        traffic = flight.Traffic(routed, spikes)
        due = flight.input_due(files, traffic, lines, range(self._since, self._step))
        plastic = {}
        for name, learners in self._learners(self._sheets()).items():
            plastic[name] = [learners.snapshot(traffic, just_cleared=self._since == self._step)]
            due[name, REWARD] = learners.rewards_due(traffic)
        states = {name: {state: self.read(name, state) for state in self._states(name)} for name in files.populations}
        counts = {name: self.spike_counts(name) for name in files.populations}
        return Snapshot(self._trial, self._step, states, counts, due, plastic)

    def resume(self, snapshot: Snapshot) -> None:
        """The build must have been mapped for it: see `Upmem.map_to_resume`."""
        for name, entry in self._files.populations.items():
            if len(snapshot.counts.get(name, ())) != entry["size"]:
                continue
            for state in self._states(name) & snapshot.states[name].keys():
                self.write(name, state, snapshot.states[name][state])
            self._counts[entry["first"] : entry["first"] + entry["size"]] = snapshot.counts[name]
            if self._is_drive(name):
                self.write(name, layout.SPIKE_COUNT, snapshot.counts[name])

        for_rules = self._resume_learning(snapshot)
        events = flight.joined([for_rules, self._through_inlets(snapshot, for_rules)])
        columns = [events.ahead + snapshot.step, events.axon, events.amount]
        self._pending = np.rec.fromarrays(columns, dtype=layout.SPIKE)
        self._ask(Request.RESUME, [snapshot.trial, snapshot.step, len(self._pending)], self._pending)
        self._trial = snapshot.trial
        self._step = snapshot.step

    def _resume_learning(self, snapshot: Snapshot) -> flight.Events:
        """Returns the spikes that are on their way to the rules."""
        sheets = self._sheets()
        parts = []
        for name, learners in self._learners(sheets).items():
            if name in snapshot.plastic:
                parts.append(learners.resume(snapshot.plastic[name]))
            if (name, REWARD) in snapshot.due:
                parts.append(learners.reward_events(snapshot.due[name, REWARD]))
        if sheets.size:
            self._ask(Request.WRITE_SHEETS, [], sheets.ravel())
        return flight.Events(*np.unique(np.stack(flight.joined(parts)), axis=1))  # rules may share an axon

    def _through_inlets(self, snapshot: Snapshot, for_rules: flight.Events) -> flight.Events:
        """The events that bring the input that is due. A rule's spike also reaches the static synapses of its axon."""
        files = self._files
        brought = flight.input_due(files, flight.Traffic(for_rules))
        parts = []
        for population, entry in files.populations.items():
            model = {} if entry["model"] is None else files.models[entry["model"]]
            for channel in model.get("channels", ()):
                nothing = np.zeros((0, entry["size"]), np.int64)
                wanted = snapshot.due.get((population, channel), nothing)
                is_sum = channel not in model["maximum_channels"]  # a maximum is the same if a value comes twice
                surplus = brought.get((population, channel), nothing) if is_sum else nothing
                sums = flight.lengthened(wanted, len(surplus)) - flight.lengthened(surplus, len(wanted))
                if sums.any():
                    parts.append(self._inlet_events(population, channel, sums))
        return flight.joined(parts)

    def _inlet_events(self, population: str, channel: str, sums: Array) -> flight.Events:
        if abs(sums).max() > np.iinfo(layout.SPIKE["count"]).max:
            message = f"more input is on its way to '{population}' than the host can send again"
            raise InputError(message, help="make the change at a quieter moment, or call loop.clear() first")
        ahead, neurons = np.nonzero(sums)
        first = self._files.populations[layout.inlet_name(population, channel)]["first"]
        axons = self._files.routed_axons(first + neurons, np.ones_like(neurons))
        weight = -1 if channel.endswith(".inh") else 1
        return flight.Events(ahead, axons, weight * sums[ahead, neurons])

    def _as_events(self, spikes: Array) -> flight.Events:
        step, neuron, count = (spikes[field].astype(np.int64) for field in ("step", "neuron", "count"))
        return flight.Events(step - self._step, neuron, count)

    def _states(self, population: str) -> set[str]:
        model = self._files.populations[population]["model"]
        return set() if model is None else {name for name, _ in self._files.models[model]["states"]}

    def _sheets(self) -> Array:
        """A copy of the plastic blocks, as [DPU, byte]."""
        if not self._files.plastic:
            return np.zeros((self._files.dpus, 0), _BYTE)
        _, size = self._ask(Request.READ_SHEETS, [])
        return self.process.receive(_BYTE, size).reshape(self._files.dpus, -1).copy()

    def _learners(self, sheets: Array) -> dict[str, Learners]:
        """Of each plastic projection that has synapses."""
        files = self._files
        names = {block.projection for dpu in range(files.dpus) for block in files.plastic_blocks(dpu)}
        return {name: Learners(files, name, sheets) for name in sorted(names)}

    def close(self) -> None:
        self.process.close()


def _trace(recorded: Array, steps: int, columns: Array, type: Type) -> Array:
    """One probe's values, as [step, neuron], from the recorded bytes of some steps."""
    if not steps or not len(columns):
        return np.zeros((steps, len(columns)), type.dtype)
    items = recorded.view(f"<i{width(type)}").reshape(steps, -1)
    return items[:, columns].astype(type.dtype)
