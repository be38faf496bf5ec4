"""Turns what a neuron core records and stores into the states of the lowered network.

A core records a state before it updates it, so its record of step t + 1 is the state at the end of step t. When it
pauses it stores its neurons, which gives the last step's.
"""

from collections.abc import Mapping
from typing import NamedTuple

import numpy as np

from axonc.compiler.arrays import ranges
from axonc.compiler.diagnostics import warn
from axonc.compiler.ir.rule import SOURCE, WEIGHT
from axonc.compiler.ir.types import Array
from axonc.targets.spinnaker.emulate.image import Image
from axonc.targets.spinnaker.emulate.loading.loader import LoadedCore
from axonc.targets.spinnaker.format.binaries import NEURON_BINARIES, NeuronCore, SplitCores
from axonc.targets.spinnaker.format.catalogue import STANDARD
from axonc.targets.spinnaker.format.deferred_stdp import TAG
from axonc.targets.spinnaker.format.neuron_regions import bit_words, neuron_values, recorded_neurons, unpack_bits
from axonc.targets.spinnaker.format.recurrences import derive
from axonc.targets.spinnaker.format.repeats import canonical_order
from axonc.targets.spinnaker.format.rewiring import VACANT

# The lowered network learns from a spike in the step after it is sent, and a core in the same step.
LEARNING_LAG = 1
_CURRENT = "isyn_"  # begins the name of a synapse's state
_FRACTION_BITS = 32  # of a decay factor


class NeuronReader:
    """Reads one core."""

    def __init__(self, image: Image, core: int) -> None:
        settings = image.settings[image.population[core]]
        self._binary = NEURON_BINARIES[settings["standard"]]
        self._input_lag = settings["input_lag"]
        self._is_split = bool(image.is_split[core])
        self._shifts = dict(zip(STANDARD[settings["standard"]].receptors, settings["shifts"], strict=True))
        self.start = int(image.start[core])
        self._neurons = int(image.stop[core]) - self.start
        self.recorded = recorded_neurons(self._binary, image.regions(core)[NeuronCore.RECORDED].words, self._neurons)

    def is_stored(self, state: str) -> bool:
        """Whether a paused core holds the state as it is at the end of a step.

        A core with its own synapses has already taken the next step's input.
        """
        is_synaptic = state.startswith((_CURRENT, "q_")) or state.endswith("_response")  # or of an alpha synapse
        return self._input_lag > 0 or self._is_split or not is_synaptic

    def lost_bits(self, state: str) -> int:
        """How many of a state's low bits its records lack."""
        return self._binary.current_shift if state.startswith(_CURRENT) else 0

    def stored(self, core: LoadedCore) -> dict[str, Array]:
        values = neuron_values(self._binary, core.read(NeuronCore.NEURONS), self._neurons)
        if self._is_split and self._input_lag:
            values |= self._with_next_input(values, core.read(SplitCores.INPUT))
        return values

    def _with_next_input(self, values: Mapping[str, Array], slot: Array) -> dict[str, Array]:
        """The currents. With an input lag they include the input that a synapse core has left for the next step."""
        cells = slot.view("<u2").reshape(len(self._shifts), -1)[:, : self._neurons].astype(np.int32)
        constants = derive(values)
        currents = {}
        for (receptor, shift), own in zip(self._shifts.items(), cells, strict=True):
            added = (own << shift) * constants[f"init_{receptor}"] >> _FRACTION_BITS
            currents[_CURRENT + receptor] = values[_CURRENT + receptor] + added.astype(np.int32)
        return currents

    def spikes(self, records: list[Array]) -> Array:
        """Rows of (step, neuron of the population)."""
        rows = records[len(self._binary.recordable)].reshape(-1, 1 + int(bit_words(self._neurons)))
        row, neuron = np.nonzero(unpack_bits(rows[:, 1:]))
        return np.column_stack([rows[row, 0], neuron + self.start])

    def trace(self, state: str, records: list[Array], stored: Mapping[str, Array]) -> Array:
        """[step, recorded neuron] for the steps since the core last started."""
        neurons = self.recorded[state]
        channel = records[self._binary.recordable.index(state)]
        values = channel.view("<i4").reshape(-1, 1 + len(neurons))[:, 1:] << self.lost_bits(state)
        if self._input_lag or not state.startswith(_CURRENT):
            return np.vstack([values[1:], stored[state][neurons]])
        if state not in stored:  # an alpha synapse's current, which is recorded in its own step
            return np.asarray(values)
        # A current that acts at once is recorded in its own step, before it decays.
        decay = derive(stored)[f"decay_{state.removeprefix(_CURRENT)}"][neurons]
        return np.asarray(values * decay >> _FRACTION_BITS, np.int32)


class RewiringLog(NamedTuple):
    """What one core rewired in one trial."""

    trial: int
    core: int
    region: Array  # its words, as they were loaded
    changes: Array  # as it recorded them


def learned_states(image: Image, cores: Mapping[int, LoadedCore], rule: int) -> dict[str, Array]:
    """The states of one of a population's plastic projections, in canonical order. `cores` are all of its cores."""
    stored = image.rules_of(next(iter(cores)))[rule]
    parts = []
    for number, core in cores.items():
        rows = image.learned_rows(number, core.read(NeuronCore.ROWS))
        found = image.synapses(number, rows)
        own = np.flatnonzero(found.rule == rule)
        line = found.line[own]
        post = image.neurons_of(number)[found.target]
        order = canonical_order(
            post[own], image.source_of(line), found.delay[own] + image.line_delay[line], stored["repeats"]
        )
        tags = np.zeros_like(post) if rows.tags is None else rows.tags
        parts.append(
            np.array([post, image.source_of(found.line), image.signed_weights(number, found), tags])[:, own[order]]
        )
    columns = np.concatenate(parts, axis=1).astype(np.int32)
    post, source, weight, tag = columns[:, np.argsort(columns[0], kind="stable")]  # a core may hold any neurons
    states = {WEIGHT: weight, TAG: tag} if stored["rule"].is_modulated else {WEIGHT: weight}
    if not stored["rule"].rewires:
        return states
    slots = np.load(stored["slots"])["target"]
    arranged = in_slots(slots, post, {**states, SOURCE.value: source})
    if np.count_nonzero(arranged[SOURCE.value] >= 0) < len(post):
        note = "where two attempts of a step draw the same slot or row, the binary can leave a synapse without a slot"
        warn(
            f"the recording of '{stored['name']}' leaves out the synapses that a neuron has beyond its slots",
            notes=[note],
        )
    return arranged


def in_slots(slots: Array, targets: Array, states: Mapping[str, Array]) -> dict[str, Array]:
    """A core does not keep which synapse is in which slot. So each target's fill its first slots, in order of source.

    `slots` has the target of each slot, and `targets` that of each synapse.
    """
    order = np.lexsort([*(states[name] for name in (TAG, WEIGHT, SOURCE.value) if name in states), targets])
    targets = targets[order]
    place = slots.searchsorted(targets) + np.arange(len(targets)) - targets.searchsorted(targets)
    has_slot = place < slots.searchsorted(targets, "right")
    arranged = {}
    for name, values in states.items():
        arranged[name] = np.full(len(slots), VACANT if name == SOURCE.value else 0, np.int32)
        arranged[name][place[has_slot]] = values[order[has_slot]]
    return arranged


def modulator_spikes(image: Image, synapses: Array, spikes: Mapping[str, Array]) -> Array:
    """Rows of (step, neuron), for each step in which a neuron got dopamine through the `dopamine_synapses`."""
    origin, pre, post, _ = synapses
    arrivals = [np.zeros((0, 2), np.int64)]
    for number in np.unique(origin).tolist():
        own = np.flatnonzero(origin == number)
        own = own[np.argsort(pre[own])]
        step, neuron = spikes[image.settings[number]["name"]].T
        first, stop = (pre[own].searchsorted(neuron, side) for side in ("left", "right"))
        arrivals.append(np.column_stack([np.repeat(step, stop - first), post[own[ranges(first, stop)]]]))
    return np.unique(np.concatenate(arrivals), axis=0)
