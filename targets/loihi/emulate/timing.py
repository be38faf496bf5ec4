"""The modelled time of a step, for the compiler's estimate and the emulator's report alike.

A core updates its compartments in order, and sends each spike's messages as it comes to them. Meanwhile it handles the
messages that arrive. When all cores are done they learn, and meet at a barrier. The host's own time is not counted: its
messages are there when the step begins.
"""

from functools import cached_property
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from axonc.compiler.arrays import ranges, starts
from axonc.compiler.ir.types import Array
from axonc.compiler.mapping.cost import Operations
from axonc.runtime.engines.ranks import Ranks
from axonc.runtime.recording.loads import MachineLoad
from axonc.targets.loihi.emulate.decode import Tables
from axonc.targets.loihi.emulate.mesh import Mesh, Messages
from axonc.targets.loihi.emulate.sampled_steps import SampledSteps
from axonc.targets.loihi.emulate.synapse_lists import list_kinds, list_sizes
from axonc.targets.loihi.hardware import FULL_DECAY

_TIME_CONSTANTS_TO_ZERO = 8  # in which a weight of some thousands decays until it is rounded to 0


class Deliveries(NamedTuple):
    """The messages of the sampled steps, in the order of their spikes and then of their sinks' sites."""

    spike: Array  # the row of the sample
    sink: Array
    synapses: Array
    kind: Array  # of those synapses


class StepTimer:
    """Times a sample of steps. `trial_steps` is the length of a trial, all of which begin at rest."""

    def __init__(self, tables: Tables, sample: SampledSteps, trial_steps: int, ranks: Ranks) -> None:
        self._tables = tables
        self._image = tables.image
        self._cores = len(tables.image.site)
        self._prices = tables.image.hardware.prices
        self._model = tables.image.hardware.cost_model()
        self._sample = sample
        self._trial_steps = trial_steps
        self._ranks = ranks

    def mean_step(self, learning_updates: Array) -> tuple[float, MachineLoad]:
        """Its seconds, and the work of each core. `learning_updates` are the synapses that learn on each, a step."""
        sample = self._sample
        mesh = Mesh(self._image)
        mesh.expect(int(np.count_nonzero(sample.sender[self.deliveries.spike] >= 0)))
        first_spike = sample.step.searchsorted(np.arange(len(sample.weight) + 1))
        steps = [self._time_step(mesh, first, stop) for first, stop in pairwise(first_spike.tolist())]
        seconds, core_seconds = map(np.array, zip(*steps, strict=True))
        learning = learning_updates * self._prices.learning_seconds
        by_site = (core_seconds + learning)[:, np.argsort(self._image.site)]
        loads = MachineLoad(mean_seconds=(sample.weight @ by_site).tolist(), peak_seconds=by_site.max(axis=0).tolist())
        return float(sample.weight @ seconds + learning.max() + self._barrier_seconds()), loads

    @cached_property
    def idle(self) -> Array:
        """The share of the steps in which each compartment has no bias, no input, and no voltage left from any.

        A core's input is taken to fall on its compartments at random.
        """
        tables = self._tables
        values = tables.values
        if self._image.hardware.programmable:  # a program always runs
            return np.zeros(len(tables.core))
        deliveries = self.deliveries
        weight = self._sample.weight[self._sample.step[deliveries.spike]]
        events = np.bincount(deliveries.sink, deliveries.synapses * weight, self._cores)
        events_each = events[tables.core] / self._image.rows["compartments"][tables.core]
        slowest_decay = np.maximum(np.minimum(values["decay_u"], values["decay_v"]), 1)
        steps_to_zero = 1 + _TIME_CONSTANTS_TO_ZERO * (FULL_DECAY / slowest_decay - 1)
        undisturbed = np.exp(-events_each * np.minimum(steps_to_zero, self._trial_steps / 2))
        starts_at_rest = (values["bias"] == 0) & (values["u"] == 0) & (values["v"] == 0)
        return np.asarray(undisturbed * starts_at_rest)

    @cached_property
    def deliveries(self) -> Deliveries:
        tables = self._tables
        sender = self._sample.sender
        routes = tables.routes_of(np.unique(sender[sender >= 0]).astype(np.int32))
        counted_here = np.flatnonzero(tables.is_counted[tables.axon_core[routes.axon]])
        rows = counted_here[np.argsort(routes.sender[counted_here], kind="stable")]
        first = routes.sender[rows].searchsorted(sender)
        stop = routes.sender[rows].searchsorted(sender, "right")
        axon = routes.axon[rows[ranges(first, stop)]]

        axons, which = np.unique(axon, return_inverse=True)
        own = Deliveries(
            spike=np.repeat(np.arange(len(sender)), stop - first),
            sink=tables.axon_core[axon].astype(np.int64),
            synapses=list_sizes(tables, axons)[which],
            kind=list_kinds(tables, axons)[which],
        )
        everyone = Deliveries(*map(self._ranks.joined, own))
        place = everyone.spike * (self._image.site.max() + 1) + self._image.site[everyone.sink]
        order = np.argsort(place, kind="stable")
        return Deliveries(*(column[order] for column in everyone))

    @cached_property
    def _updated_by(self) -> Array:
        """The seconds in which all the compartments before each would be updated, on one core after another."""
        prices = self._prices
        seconds = prices.update_seconds - self.idle * (prices.update_seconds - prices.idle_update_seconds)
        return np.concatenate([[0], np.cumsum(seconds)])

    def _time_step(self, mesh: Mesh, first_spike: int, stop_spike: int) -> tuple[float, Array]:
        """The seconds of the step with these rows of the sample, and of each core's work in it, before learning."""
        tables = self._tables
        cores = self._cores
        model = self._model
        sender = self._sample.sender[first_spike:stop_spike]
        from_host = int(np.count_nonzero(sender < 0))
        soma = sender[from_host:]
        low, middle, high = self.deliveries.spike.searchsorted([first_spike, first_spike + from_host, stop_spike])
        hosted = Deliveries(*(column[low:middle] for column in self.deliveries))
        sent = Deliveries(*(column[middle:high] for column in self.deliveries))

        def service(messages: Deliveries) -> Array:
            per_synapse = self._prices.synapse_seconds_by_kind[messages.kind]
            return np.asarray(model.seconds.received + messages.synapses * per_synapse)

        # A message leaves when its core has done all the updates, spikes and messages up to and with its own.
        spike = sent.spike - first_spike - from_host
        source = tables.core[soma[spike]].astype(np.int64)
        spikes_of_core = np.bincount(tables.core[soma], minlength=cores)
        messages_of_core = np.bincount(source, minlength=cores)
        updated_before = self._updated_by[self._image.first["compartments"]]
        done = Operations(
            spikes=spike + 1 - starts(spikes_of_core)[source],
            sent=np.arange(len(spike)) + 1 - starts(messages_of_core)[source],
        )
        ready = self._updated_by[soma[spike] + 1] - updated_before[source] + model.sending_seconds(done)

        whole_step = Operations(spikes=spikes_of_core, sent=messages_of_core)
        sending = np.diff(updated_before) + model.sending_seconds(whole_step)
        for_host = np.bincount(hosted.sink, service(hosted), cores)
        messages = Messages(source, sent.sink, ready, service(sent))
        receiving = for_host + np.bincount(messages.sink, messages.service, cores)
        return mesh.seconds(messages, sending, for_host), np.maximum(sending, receiving)

    def _barrier_seconds(self) -> float:
        hardware = self._image.hardware
        tiles = len(np.unique(self._image.site // hardware.cores_per_tile))
        chip_positions = self._image.tiles // [hardware.tiles_wide, hardware.tiles_high]
        return self._prices.barrier(tiles, chip_hops=int(np.ptp(chip_positions, axis=0).sum()))
