"""Rebuilds a plastic projection from the emitted files, with a rule that calls the emitted kernel.

A weight may be spread over several hardware synapses, which are its parts.
The engine keeps all state: the sensors, each part's weight and label, and the processors' memory. Once a period it
hands them over. The kernel then runs on each hemisphere of each run, and every label is followed again.
"""

import ctypes
from collections.abc import Mapping, Sequence
from dataclasses import replace

import numpy as np

from axonc.compiler.codegen.c_printer import c_type
from axonc.compiler.codegen.templates import render
from axonc.compiler.diagnostics import BuildFault
from axonc.compiler.ir.connectors import Pairs
from axonc.compiler.ir.expr import Expr, lookup, var
from axonc.compiler.ir.model import Variable
from axonc.compiler.ir.network import POST, SYNAPSE, Network, Neurons, Plasticity, Probe, Projection
from axonc.compiler.ir.rule import SOURCE, WEIGHT, EmittedUpdate, Periodic, Rule, State
from axonc.compiler.ir.types import I32, I64, Array, Type
from axonc.runtime.engines.native.memory import storage
from axonc.runtime.engines.native.session import NativeSession
from axonc.runtime.session import Observed
from axonc.targets.brainscales import hardware as hw
from axonc.targets.brainscales.emulate.mismatch import Mismatch
from axonc.targets.brainscales.emulate.processor import IN_USE, RANDOM_BYTES, Processor, array_at
from axonc.targets.brainscales.emulate.processor_synapses import ProcessorSynapses
from axonc.targets.brainscales.format.lanes import lane_random
from axonc.targets.brainscales.format.rule_files import RuleFile, Symbol
from axonc.targets.brainscales.format.sensors import PERIOD, SPIKES, Sensors, charge, reading, sensing

_CALLBACK = ctypes.CFUNCTYPE(None, ctypes.c_int32, ctypes.c_int32, ctypes.POINTER(ctypes.c_void_p))
_PROCESSORS = "$processors"  # the parameter that holds the callback's address
_MAX_PERIOD = 2**31 - 1  # the engine counts steps in an int32
_AMOUNT = "$amount"  # what a synapse delivers: its weight, with mismatch
_BYTE = 256
_TOTAL = "$total"  # of a target's counter, as the kernels keep it
_RESET_AT = "$reset_at"  # how many spikes a target had fired when its counter was last reset
_REMEMBERED_SOURCE = "$remembered_source"  # what the kernel believes; the labels say where a synapse really listens


class EmulatedRule:
    """`projection` is the plastic projection. Its periodic update calls back into this object."""

    def __init__(
        self,
        file: RuleFile,
        hemispheres: Sequence[ProcessorSynapses],
        processor: Processor,
        network: Network,
        settings: Mapping[str, float],
        mismatch: Mismatch | None,
    ) -> None:
        self.error: Exception | None = None  # raised while the engine was calling
        self._file = file
        self._hemispheres = hemispheres
        self._processor = processor
        self._mismatch = mismatch
        self._callback = _CALLBACK(self._called)
        chip_seconds = file.period_cycles / hw.PROCESSOR_HZ
        self._period = round(chip_seconds * settings["speedup"] / network.dt)
        if not 0 < self._period <= _MAX_PERIOD:
            raise BuildFault(f"the period of {file.kernel} is {self._period:,} steps")

        source = network[file.pre]
        target = network[file.post]
        selection = source.neurons if file.sources is None else Neurons(source.name, np.array(file.sources, np.int32))
        self._position_of = np.full(source.size, -1, np.int32)
        self._position_of[selection.array] = np.arange(len(selection))

        # The engine keeps synapses sorted by target. `_places` has where each hemisphere's lie in that order.
        pre, post = _sources_and_targets(hemispheres)
        order = np.lexsort((pre, post))
        ends = np.cumsum([synapses.count for synapses in hemispheres], dtype=np.int64)
        self._places = np.split(np.argsort(order), ends)[:-1]
        self._sizes = {"synapse": len(order), "post": target.size}

        most_parts = max((synapses.addresses.shape[1] for synapses in hemispheres), default=1)
        self._rule = self._make_rule(most_parts)
        initial = self._initial_states()
        plasticity = Plasticity(self._rule, self._parameter_values(settings), initial)
        connector = Pairs(len(selection), target.size, self._positions(pre[order]), post[order].astype(np.int32))
        self.projection = Projection(
            file.projection, selection, target.neurons, connector, initial[WEIGHT], plasticity=plasticity
        )

    def _initial_states(self) -> dict[str, Expr]:
        declared = self._rule.states
        states = {name: np.zeros(self._sizes[state.scope], state.type.dtype) for name, state in declared.items()}
        for synapses, places in zip(self._hemispheres, self._places, strict=True):
            weights = synapses.decoded.image.weights[synapses.hemisphere]
            labels = synapses.decoded.image.labels[synapses.hemisphere]
            self._read_back(synapses, places, states, weights, labels, synapses.memory)
        initial = {}
        for name, values in states.items():
            index = SYNAPSE if declared[name].scope == "synapse" else POST
            initial[name] = lookup(values, index)
        initial.pop(SOURCE.value, None)  # each synapse starts from the source that its label gave the connector
        return initial

    def _parameter_values(self, settings: Mapping[str, float]) -> dict[str, Array]:
        declared = self._rule.params
        params = {name: np.array(value, declared[name].type.dtype) for name, value in self._file.values.items()}
        sensors = Sensors(settings["sensor_amplitude"], settings["sensor_tau"])
        params |= sensors.params(settings["speedup"], self._period)
        callback_address = ctypes.cast(self._callback, ctypes.c_void_p).value
        params[_PROCESSORS] = np.array(callback_address, np.int64)
        return params

    def _positions(self, sources: Array) -> Array:
        positions = self._position_of[sources]
        if (positions < 0).any():
            raise BuildFault(f"a synapse of {self._file.kernel} hears a neuron that is none of the rule's sources")
        return np.asarray(positions)

    def _make_rule(self, parts: int) -> Rule:
        """The sensors' rule, followed by an update that hands every variable to `_called`."""
        file = self._file
        sensor_rule = sensing(file.projection, file.sensors)
        parameters = {symbol.name: Variable(Type(symbol.type)) for symbol in file.parameters}
        states = {}
        for symbol in (*file.memory, *file.lanes):
            states[_state_name(symbol.name)] = State("post" if symbol.scope == "post" else "synapse", Type(symbol.type))
        states.update(sensor_rule.states)
        states[_AMOUNT] = State(type=I32)
        states[_TOTAL] = State("post", I32)
        states[_RESET_AT] = State("post")
        draws = {f"$random{draw}": lane_random(draw) for draw in range(file.draws)}
        states |= dict.fromkeys(draws, State(type=I32))
        for kind in ("weight", "label"):
            for part in range(parts):
                states[f"${kind}{part}"] = State(type=I32)
        if file.rewires:
            states[SOURCE.value] = State(type=I32)
        charges = {charge(side): State() for side in file.sensors}
        self._arguments: dict[str, Variable | State] = {**parameters, **states, **charges, SPIKES: State("post")}
        if file.sources is not None:
            states[SOURCE.value] = State(type=I32)

        call = self._call([variable.type for variable in parameters.values()])
        return replace(
            sensor_rule,
            params={**sensor_rule.params, **parameters, _PROCESSORS: Variable(I64)},
            states=states,
            periodic=(*sensor_rule.periodic, Periodic(PERIOD, draws), Periodic(PERIOD, emitted=call)),
            delivers=var(_AMOUNT, I32),
        )

    def _call(self, parameter_types: Sequence[Type]) -> EmittedUpdate:
        """The C function through which the engine reaches the callback."""
        signature = "_".join(type.value for type in parameter_types)
        name = f"call_processors_{signature}_{len(self._arguments)}"
        c_types = [c_type(storage(type.dtype)) for type in parameter_types]
        state_count = len(self._arguments) - len(parameter_types)
        text = render(__package__, "call.c.j2", name=name, parameters=c_types, states=state_count)
        return EmittedUpdate(text, name, (_PROCESSORS, *self._arguments))

    def _called(self, step: int, trial: int, pointers: Sequence[int]) -> None:
        """The engine calls this once a period, with a pointer to each of `_arguments`."""
        if self.error:
            return
        try:
            values = {}
            for number, (name, argument) in enumerate(self._arguments.items()):
                count = self._sizes[argument.scope] if isinstance(argument, State) else 1
                values[name] = array_at(pointers[number], count, storage(argument.type.dtype))
            periods = (step + 1) // self._period
            cycles = periods * self._file.period_cycles
            with IN_USE:
                for synapses, places in zip(self._hemispheres, self._places, strict=True):
                    self._run(synapses, places, values, cycles, trial)
        except Exception as error:  # it cannot pass through the engine's C
            self.error = error

    def _run(
        self, synapses: ProcessorSynapses, places: Array, values: Mapping[str, Array], cycles: int, trial: int
    ) -> None:
        """Runs the kernel on one hemisphere, and updates the engine's `values`."""
        file = self._file
        processor = self._processor
        chip = processor.chip
        image = synapses.decoded.image
        offsets = synapses.addresses % hw.SYNAPSES_PER_HEMISPHERE
        emitted = {
            "weight": image.weights[synapses.hemisphere].ravel(),
            "label": image.labels[synapses.hemisphere].ravel(),
        }

        # Set the hemisphere as it was emitted, with what this rule has learned and sensed on top.
        for kind, table in emitted.items():
            array = chip[f"{kind}s"]
            array[:] = table
            for part in range(offsets.shape[1]):
                array[offsets[:, part]] = values[f"${kind}{part}"][places]
        for side in file.sensors:
            chip[side][offsets] = values[reading(side).value][places, None]
        chip["cleared"][:] = 0
        random = chip["random"].reshape(-1, RANDOM_BYTES, hw.SYNAPSES_PER_HEMISPHERE)
        for draw in range(file.draws):
            high, low = np.divmod(values[f"$random{draw}"][places, None] << 1, _BYTE)
            random[draw, 0][offsets] = high
            random[draw, 1][offsets] = low
        heads = synapses.memory["target_column"]
        spikes = values[SPIKES][synapses.targets]
        chip["counters"][heads] = np.minimum(spikes - values[_RESET_AT][synapses.targets], hw.MAX_COUNT)
        processor.totals[heads] = values[_TOTAL][synapses.targets]

        memory = self._memory(synapses, places, values)
        memory["trial"] = np.array([trial])
        processor.run(file.kernel, synapses.hemisphere, cycles, memory)

        values[_TOTAL][synapses.targets] = processor.totals[heads]
        was_reset = chip["counters"][heads] == 0
        values[_RESET_AT][synapses.targets[was_reset]] = spikes[was_reset]
        self._read_back(synapses, places, values, chip["weights"], chip["labels"], processor.symbols[file.kernel])
        cleared = chip["cleared"][offsets].any(axis=1)
        for side in file.sensors:
            values[charge(side)][places[cleared]] = 0
        # With the rule's own synapses put back, any difference is a stray write.
        for kind, table in emitted.items():
            array = chip[f"{kind}s"]
            array[offsets] = table[offsets]
            if not np.array_equal(array, table):
                raise synapses.decoded.fault(f"{file.kernel} changes the {kind} of a synapse that is not its own")

    def _memory(self, synapses: ProcessorSynapses, places: Array, values: Mapping[str, Array]) -> dict[str, Array]:
        """A processor's memory, with the present values of the variables."""
        file = self._file
        memory = dict(synapses.memory)
        for symbol in file.memory:
            indices = places if symbol.scope == "synapse" else synapses.targets
            memory[symbol.symbol] = values[_state_name(symbol.name)][indices]
        for symbol in file.lanes:
            lanes, indices = _lanes_of(symbol, synapses, places)
            memory[symbol.symbol] = memory[symbol.symbol].flatten()
            memory[symbol.symbol][lanes] = values[_state_name(symbol.name)][indices]
        for symbol in file.parameters:
            memory[symbol.symbol] = values[symbol.name]
        return memory

    def _read_back(
        self,
        synapses: ProcessorSynapses,
        places: Array,
        states: Mapping[str, Array],
        weights: Array,
        labels: Array,
        memory: Mapping[str, Array],
    ) -> None:
        """Sets the states from a hemisphere's arrays and its processor's memory."""
        file = self._file
        offsets = synapses.addresses % hw.SYNAPSES_PER_HEMISPHERE
        weights = weights.ravel()[offsets]
        labels = labels.ravel()[offsets]
        if weights.max() > hw.MAX_WEIGHT or labels.max() >= hw.LABELS:
            raise synapses.decoded.fault(f"{file.kernel} writes a weight or a label above {hw.MAX_WEIGHT}")
        if file.rewires:
            states[SOURCE.value][places] = self._positions(synapses.sources(labels))
        elif (labels != synapses.emitted_labels).any():
            raise synapses.decoded.fault(f"{file.kernel} changes a label, and is not listed as one that rewires")
        for part in range(offsets.shape[1]):
            states[f"$weight{part}"][places] = weights[:, part]
            states[f"$label{part}"][places] = labels[:, part]
        states[WEIGHT][places] = (weights * synapses.signs).sum(axis=1)
        actual = self._mismatch.weights(weights, synapses.addresses) if self._mismatch else weights
        states[_AMOUNT][places] = (actual * synapses.signs).sum(axis=1)
        for symbol in file.memory:
            chosen = places if symbol.scope == "synapse" else synapses.targets
            states[_state_name(symbol.name)][chosen] = memory[symbol.symbol][: len(chosen)]
        for symbol in file.lanes:
            lanes, indices = _lanes_of(symbol, synapses, places)
            states[_state_name(symbol.name)][indices] = memory[symbol.symbol].ravel()[lanes]


def _lanes_of(symbol: Symbol, synapses: ProcessorSynapses, places: Array) -> tuple[Array, Array]:
    """For each synapse, where the vector unit keeps its value of a variable, and where the engine does."""
    if symbol.scope == "synapse":
        return synapses.lane, places
    return synapses.column, synapses.targets[synapses.target_of]


def _sources_and_targets(hemispheres: Sequence[ProcessorSynapses]) -> tuple[Array, Array]:
    sources = [np.zeros(0, np.int32)]
    targets = [np.zeros(0, np.int32)]
    for synapses in hemispheres:
        sources.append(synapses.sources(synapses.emitted_labels))
        targets.append(synapses.targets[synapses.target_of])
    return np.concatenate(sources), np.concatenate(targets)


def _state_name(name: str) -> str:
    """The engine's name for a variable in the processor's memory."""
    return _REMEMBERED_SOURCE if name == SOURCE.value else name


class LearningSession(NativeSession):
    """Keeps the rules alive while the engine may call them, and raises what went wrong in them."""

    def __init__(self, network: Network, probes: Sequence[Probe], rules: Sequence[EmulatedRule]) -> None:
        super().__init__(network, probes, 1)
        self._rules = rules

    def advance(self, steps: int, inputs: Mapping[str, Array]) -> Observed:
        observed = super().advance(steps, inputs)
        for rule in self._rules:
            if rule.error:
                raise rule.error
        return observed
