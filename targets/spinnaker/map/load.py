"""Estimates what a slice of a population asks of its core: memory, an input queue, and cycles.

Cycles are estimated twice: for a mean step, and for the busiest, in which every population bursts at once.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from axonc.compiler.ir.network import Network
from axonc.compiler.ir.types import Array
from axonc.targets.spinnaker.format import layouts
from axonc.targets.spinnaker.format.catalogue import STANDARD
from axonc.targets.spinnaker.format.deferred_stdp import HISTORY
from axonc.targets.spinnaker.format.rule_costs import learning_effort, rewiring_cycles
from axonc.targets.spinnaker.hardware import Profile, index_bits
from axonc.targets.spinnaker.map.demand import Demand, Inputs
from axonc.targets.spinnaker.map.entries import SINGLE_ENTRIES
from axonc.targets.spinnaker.map.programs import CoreProgram
from axonc.targets.spinnaker.map.rates import Firing

STRAYS = 4  # a core that a list feeds is expected to get this many packets for each that has a row
SPREAD = 5  # standard deviations by which a busy step may exceed what is expected of it
_RECEPTORS = 2  # of a neuron with alpha synapses
_SILENT = 1e-30  # spikes a step, in place of 0 as a divisor

# Rows in a core's own memory, as on SpiNNaker 2.
_WORD_BYTES = layouts.WORD.itemsize
_INDEX_BYTES = layouts.INDEX_KEY.itemsize + layouts.INDEX_END.itemsize  # a row's entry in the table
_PLASTIC_BYTES = layouts.PLASTIC_HEADER * _WORD_BYTES  # a plastic row's header
_DRAW_SPREAD = 6  # standard deviations of the number of random synapses that a core has room for

# Rows in SDRAM, as on SpiNNaker 1.
_ENTRY_BYTES = layouts.TABLE_ENTRY.itemsize + _WORD_BYTES  # a table entry and its address
_ROWS_PER_FILTER_BYTE = 8
_ROW_SPREAD = 5  # standard deviations by which the longest random row may exceed the mean
_ROW_MARGIN = 2  # further synapses, since short rows have a longer tail than a normal distribution
_MOST_RULES = 4  # the random plastic projections that are assumed to share one entry


class Load(NamedTuple):
    """Estimates for each slice."""

    local_bytes: Array  # of the core's own memory, with the queue
    row_bytes: Array  # of its synaptic rows, wherever they lie
    queue: Array  # the entries of its input queue, a power of two
    cycles: Array  # in a mean step
    peak_cycles: Array  # in the busiest step


class Received(NamedTuple):
    """The spikes that reach each slice in a step, with those for which it has no row."""

    mean: Array
    burst: Array
    entries: Array  # of the master population table, that their senders need; 0 until that is known


class _Arrivals:
    """The inputs of some slices, and the same merged into feeds: by slice, source population and lateness."""

    def __init__(self, demand: Demand, low: Array, high: Array, slots: Array) -> None:
        inputs = demand.onto(low, high, slots)
        self._slices = len(low)
        self.inputs = inputs
        self.source = demand.population_of(inputs.low)
        self.synapses = inputs.per_source * inputs.sources

        populations = len(demand.first) - 1
        is_late = inputs.stage_steps > 0
        self.feeds = merge_feeds((inputs.slice * populations + self.source) * 2 + is_late, inputs)
        self._feed_slice, self.feed_source = np.divmod(self.feeds.key // 2, populations)

    def per_slice(self, by_input: Array) -> Array:
        return np.asarray(np.bincount(self.inputs.slice, by_input, self._slices), float)

    def per_feed(self, by_input: Array) -> Array:
        return np.bincount(self.feeds.member, by_input, len(self.feeds.key))

    def feeds_per_slice(self, by_feed: Array) -> Array:
        return np.asarray(np.bincount(self._feed_slice, by_feed, self._slices), float)

    def learns(self) -> Array:
        """Whether each slice has a plastic input."""
        return self.per_slice(self.inputs.plastic) > 0


def _local_row_bytes(arrivals: _Arrivals) -> Array:
    """The bytes of each slice's unpadded rows and their table, with room for an unlucky draw."""
    inputs = arrivals.inputs
    synapses = arrivals.synapses * ~inputs.shared
    rows = np.minimum(inputs.hit * inputs.sources * inputs.stages, synapses)
    bytes_a_row = _INDEX_BYTES + _PLASTIC_BYTES * inputs.plastic
    mean = arrivals.per_slice(bytes_a_row * rows + _WORD_BYTES * synapses) + _WORD_BYTES
    # At worst, each further synapse begins a row.
    bytes_a_synapse = _INDEX_BYTES + _WORD_BYTES + _PLASTIC_BYTES * arrivals.learns()
    random_synapses = arrivals.per_slice(synapses * ~inputs.listed)
    return np.asarray(mean + _DRAW_SPREAD * bytes_a_synapse * np.sqrt(random_synapses))


class LoadModel:
    """The load of any slices of one network."""

    def __init__(self, network: Network, programs: Sequence[CoreProgram], demand: Demand, profile: Profile) -> None:
        self.demand = demand
        self.profile = profile
        self._multiplies_counts = profile.multiplies_counts and not network.plastic
        self.longest_queue = profile.longest_queue  # lowered if the network does not fit beside such queues
        # All by population.
        self.sizes = np.diff(demand.first)
        self.receptor_bits = np.array([program.receptor_bits for program in programs])
        self._neuron_cycles = np.array([program.cycles for program in programs])
        self._shared_bytes, history_bytes = np.array([program.learning_bytes for program in programs]).T
        self._neuron_bytes = np.array([program.neuron_bytes for program in programs]) + history_bytes
        self._has_ring = np.array([not population.model.is_source for population in network.populations])
        self._input_cycles_each = np.array(
            [STANDARD[p.standard.name].input_cycles if p.standard else 0 for p in programs]
        )
        self._learning_effort = np.array([learning_effort(program.rules.values()) for program in programs])
        self._rewiring_cycles = np.array([rewiring_cycles(program.rules.values())[0] for program in programs])
        self._is_poisson = np.array([population.model.is_poisson for population in network.populations])
        self.expect(Firing(np.zeros(demand.first[-1]), np.zeros(len(programs)), np.ones(len(programs))))

    def expect(self, firing: Firing) -> None:
        """Several spikes of a neuron in one step travel as one packet, but a core may queue and handle each."""
        rates = firing.rates
        packet_rates = np.where(np.repeat(self._is_poisson, self.sizes), -np.expm1(-rates), np.minimum(rates, 1))
        if self._multiplies_counts:
            rates = packet_rates
            firing = Firing(rates, np.minimum(firing.burst, self.sizes), np.ones_like(firing.repeats))
        self.firing = firing
        # Running sums over the neurons, so that the rate of any run of them is one subtraction.
        self.spikes = np.r_[0, np.cumsum(rates)]
        self.packets = np.r_[0, np.cumsum(packet_rates)]

    def in_a_burst(self, population: Array, neurons: Array, mean: Array) -> Array:
        """The most spikes in a step from so many neurons of a population. They may hold all of its burst."""
        most = np.minimum(neurons * self.firing.repeats[population], self.firing.burst[population])
        return np.asarray(np.maximum(most, mean))

    def of(self, population: Array, start: Array, stop: Array, width: Array, received: Received | None = None) -> Load:
        """`width` is the number of neurons that the cores are laid out for. `received` is known once routes are."""
        profile = self.profile
        first = self.demand.first[population]
        neurons = stop - start
        receptor_bits = self.receptor_bits[population]
        slots = profile.ring_slots(width, receptor_bits, self.demand.longest_delay[population])
        arrivals = _Arrivals(self.demand, first + start, first + stop, slots)
        mean_spikes, burst_spikes = self._spikes(arrivals)
        if received is None:
            received = self._expected_arrivals(arrivals, mean_spikes)
        queue = self._queue(received.burst)

        state_bytes = neurons * self._neuron_bytes[population] + self._shared_bytes[population]
        input_bytes = profile.ring_bytes(width, receptor_bits, slots) + profile.queue_bytes(queue)
        local_bytes = state_bytes + self._has_ring[population] * input_bytes
        if profile.rows_are_local:
            row_bytes = _local_row_bytes(arrivals) + self.demand.kernel_bytes(population, start, stop)
            local_bytes = local_bytes + row_bytes
            filtered = np.ones(len(start), bool)
        else:
            row_bytes, table_bytes, filter_bytes = self._padded_row_bytes(arrivals, received.entries)
            local_bytes = local_bytes + table_bytes
            filtered = local_bytes + filter_bytes <= profile.local_bytes

        own_rate = (self.spikes[first + stop] - self.spikes[first + start]) / neurons
        effort = self._learning_effort[population]
        mean, _ = self._row_cycles(arrivals, mean_spikes, received.mean, own_rate, filtered, effort)
        burst, deviation = self._row_cycles(arrivals, burst_spikes, received.burst, own_rate, filtered, effort)
        cycles = mean + self._own_cycles(population, neurons, own_rate * neurons, arrivals, mean_spikes)
        own_burst = self.in_a_burst(population, neurons, own_rate * neurons)
        peak_cycles = burst + SPREAD * deviation + self._own_cycles(population, neurons, own_burst, arrivals, None)
        return Load(local_bytes, row_bytes, queue, cycles, peak_cycles)

    def _own_cycles(
        self, population: Array, neurons: Array, sent: Array, arrivals: _Arrivals, arriving: Array | None
    ) -> Array:
        """Those of each slice's neurons. Unless each input's spikes are given, every receptor may get input."""
        price = self.profile.cycles
        fed = _RECEPTORS * neurons
        if arriving is not None:
            fed = np.minimum(fed, arrivals.per_slice(arriving * arrivals.inputs.per_source))
        per_spike = price.spike + arrivals.learns() * price.remembered_spike * self._learning_effort[population]
        of_neurons = price.step + sent * per_spike + fed * self._input_cycles_each[population]
        of_neurons += self._rewiring_cycles[population]
        of_sources = price.light_step + price.first_spike + sent * price.listed_spike * ~self._is_poisson[population]
        return np.asarray(
            neurons * self._neuron_cycles[population] + np.where(self._has_ring[population], of_neurons, of_sources)
        )

    def _spikes(self, arrivals: _Arrivals) -> tuple[Array, Array]:
        """The spikes of each input's sources, in a mean step and in a burst."""
        inputs = arrivals.inputs
        feeds = arrivals.feeds
        density = inputs.sources / (inputs.high - inputs.low)
        mean = (self.spikes[inputs.high] - self.spikes[inputs.low]) * density
        # The inputs of one feed share its burst.
        sources = np.minimum(arrivals.per_feed(inputs.sources), feeds.high - feeds.low)
        per_source = self.in_a_burst(arrivals.feed_source, sources, np.zeros(len(sources))) / sources
        return mean, np.maximum(inputs.sources * per_source[feeds.member], mean)

    def _expected_arrivals(self, arrivals: _Arrivals, spikes: Array) -> Received:
        """A guess, before routes are known."""
        inputs = arrivals.inputs
        first = self.demand.first
        source = arrivals.feed_source
        with_strays = np.where(inputs.listed, STRAYS, (inputs.high - inputs.low) / inputs.sources)
        whole_population = self.spikes[first[source + 1]] - self.spikes[first[source]]
        mean = np.minimum(arrivals.per_feed(spikes * with_strays), whole_population)
        heard = np.minimum(arrivals.per_feed(inputs.sources * with_strays), self.sizes[source])
        burst = self.in_a_burst(source, heard, mean)
        stages = arrivals.feeds.stages
        return Received(arrivals.feeds_per_slice(mean * stages), arrivals.feeds_per_slice(burst * stages), np.zeros(1))

    def _queue(self, burst: Array) -> Array:
        """Room for all spikes of a step, since they may come faster than rows are fetched. One entry stays empty."""
        needed = np.ceil(burst + SPREAD * np.sqrt(burst)) + 1
        return np.asarray(np.clip(1 << index_bits(needed), self.profile.queue_packets, self.longest_queue))

    def _padded_row_bytes(self, arrivals: _Arrivals, known_entries: Array) -> tuple[Array, Array, Array]:
        """For each slice: the bytes of its rows in SDRAM, of their table, and of a filter with a bit a row."""
        inputs = arrivals.inputs
        feeds = arrivals.feeds
        extent = inputs.high - inputs.low
        # Rows are kept for whole source cores, so each run of sources may bring one more core's worth.
        covered = arrivals.per_feed(extent + self.profile.neurons_per_core)
        rows = np.minimum(feeds.high - feeds.low, covered) * feeds.stages
        row_bytes = arrivals.feeds_per_slice(padded_bytes(rows, feeds.longest_row, feeds.rules))

        is_partial = extent < self.sizes[arrivals.source]
        # An input that goes on where the one before it ended, as those of one_to_one do, adds no run of senders.
        begins_run = np.ones(len(extent), bool)
        begins_run[1:] = (inputs.low[1:] != inputs.high[:-1]) | (feeds.member[1:] != feeds.member[:-1])
        scattered = np.minimum(arrivals.per_slice(2 * (is_partial & begins_run)), SINGLE_ENTRIES)
        entries = np.maximum(scattered, known_entries) + arrivals.feeds_per_slice(
            np.ceil(feeds.longest_row / layouts.LONGEST_ROW)
        )
        return row_bytes, entries * _ENTRY_BYTES, arrivals.feeds_per_slice(rows / _ROWS_PER_FILTER_BYTE)

    def _row_cycles(
        self, arrivals: _Arrivals, spikes: Array, received: Array, own_rate: Array, filtered: Array, effort: Array
    ) -> tuple[Array, Array]:
        """The cycles that each slice spends on its input in a step, and their standard deviation."""
        price = self.profile.cycles
        inputs = arrivals.inputs
        fetches = spikes * np.minimum(inputs.hit * inputs.stages, inputs.per_source)
        events = spikes * inputs.per_source
        # Sooner or later, every plastic synapse replays each spike of its target.
        rates = (self.spikes[inputs.high] - self.spikes[inputs.low]) / (inputs.high - inputs.low)
        replays = np.minimum(own_rate[inputs.slice] / np.maximum(rates, _SILENT), HISTORY)
        learning = (price.plastic_synapse + replays * price.replayed_spike) * effort[inputs.slice]
        plastic_work = fetches * (price.plastic_row + price.transfer) + events * learning
        # A packet fetches a row from every block of its entry, though the others may be empty.
        feeds = arrivals.feeds
        blocks = np.maximum(np.ceil(feeds.longest_row / layouts.LONGEST_ROW), 1)
        has_static = arrivals.per_feed(~inputs.plastic) > 0
        blocks = blocks * np.maximum(feeds.rules + has_static, 1)
        per_row = price.row + price.transfer
        rows = fetches * (1 if self.profile.rows_are_local else blocks[feeds.member])
        work = rows * per_row + np.where(inputs.plastic, plastic_work, events * price.synapse)
        empty_fetches = np.where(filtered, 0, np.maximum(received - arrivals.per_slice(fetches), 0))
        cycles = arrivals.per_slice(work) + received * price.packet + empty_fetches * per_row

        # A source sends or does not, so the number of fetches is binomial. Poisson sources have no such limit.
        sending_share = fetches / (inputs.sources * inputs.stages)
        silent_share = np.where(self._is_poisson[arrivals.source], 1, np.maximum(1 - sending_share, 0))
        work_variance = work**2 / np.maximum(fetches, _SILENT) * silent_share
        variance = arrivals.per_slice(work_variance) + received * price.packet**2 + empty_fetches * per_row**2
        return cycles, np.sqrt(variance)


class Feeds(NamedTuple):
    """Inputs merged by a key, as the rows of one sender on one core are."""

    key: Array  # ascending
    member: Array  # the feed of each input
    low: Array  # the first source
    high: Array  # after the last source
    stages: Array  # of delay, each with its own rows
    longest_row: Array  # a generous estimate for rules
    rules: Array  # likewise, the plastic projections that have rows in one entry


def merge_feeds(key: Array, inputs: Inputs) -> Feeds:
    keys, member = np.unique(key, return_inverse=True)

    def greatest(values: Array) -> Array:
        found = np.full(len(keys), values.min(initial=0), values.dtype)
        np.maximum.at(found, member, values)
        return found

    low = -greatest(-inputs.low)
    high = greatest(inputs.high)
    drawn = inputs.per_source * ~inputs.listed
    mean = np.maximum(greatest(drawn), np.bincount(member, drawn * inputs.sources, len(keys)) / (high - low))
    longest_drawn = np.ceil(mean + _ROW_SPREAD * np.sqrt(mean) + _ROW_MARGIN * (mean > 0))
    longest = longest_drawn + greatest(inputs.per_source * inputs.listed)
    rules = np.minimum(np.bincount(member, inputs.plastic & ~inputs.listed, len(keys)), _MOST_RULES)
    rules += greatest(inputs.plastic & inputs.listed)
    return Feeds(keys, member, low, high, greatest(inputs.stages), longest, rules)


def padded_bytes(rows: Array, longest_row: Array, rules: Array) -> Array:
    """A row that is too long spills into further blocks of the greatest length. Each rule has its own blocks."""
    blocks = np.ceil(longest_row / layouts.LONGEST_ROW) * (1 + rules)
    block = rows * (layouts.ROW_HEADER * (1 + (rules > 0)) + np.minimum(longest_row, layouts.LONGEST_ROW)) * 4
    return np.asarray(blocks * (block + layouts.ROW_ALIGNMENT))
