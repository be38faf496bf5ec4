"""From a cut to cores on a machine: delay extensions, who sends to whom, and the footprint.

A *group* is a run of cores that lay out their keys alike: those of a population, or of a delay extension. An
extension has a core for each source core that needs it, and sends every spike again after each of its stages.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple, TypeAlias

import numpy as np

from axonc.compiler.analysis.spike_counts import proven_spikes
from axonc.compiler.arrays import starts
from axonc.compiler.diagnostics import DoesNotFit, Span
from axonc.compiler.ir.network import Network
from axonc.compiler.ir.types import Array
from axonc.compiler.lowered import Change, Lowered
from axonc.compiler.transforms.renumber import renumbered
from axonc.runtime.recording.loads import MachineLoad
from axonc.targets.common.refusals import does_not_fit
from axonc.targets.common.target import Footprint, Usage
from axonc.targets.spinnaker.format.layouts import COLOUR_BITS
from axonc.targets.spinnaker.format.names import core_name
from axonc.targets.spinnaker.hardware import Profile, index_bits
from axonc.targets.spinnaker.map.budget import keeps_budget, least_budget, within_budget, without_budget
from axonc.targets.spinnaker.map.chip import Cut, SpinnakerChip
from axonc.targets.spinnaker.map.demand import Demand, Inputs, SharedKernel
from axonc.targets.spinnaker.map.entries import Entries, choose_entries, key_groups
from axonc.targets.spinnaker.map.fabric.mapping import Cores, Mapping, map_cores
from axonc.targets.spinnaker.map.load import SPREAD, LoadModel, Received, merge_feeds, padded_bytes
from axonc.targets.spinnaker.map.machine_choice import MachineChoice
from axonc.targets.spinnaker.map.numbering import choose_orders
from axonc.targets.spinnaker.map.parts import Needed, Splitter, audiences_of
from axonc.targets.spinnaker.map.programs import CoreProgram, programs_of
from axonc.targets.spinnaker.map.rates import Firing, all_at_once, expected_firing
from axonc.targets.spinnaker.options import Options

_MOST_PARTS_OF_A_CHANNEL = 8  # into which a convolution is cut to shorten its input queues
_FEWEST_IN_A_PART = 32  # neurons; with fewer, a part hears little less
_SHRINKING = 15 / 16  # of the neurons of a core that is overfull. A small step wastes few cores
_SLOT_BITS = 16  # enough for the length of any stage
_SMALL_NETWORK = 100_000  # synapses; whoever sets the size of cores for a larger one wants a quick compile
_MICROSECOND = 1e-6  # a core's timer counts whole ones
_ROOM_FOR_OTHER_SAMPLES = 2  # a trained network's step is this many times the longest on its calibration sample
_ORDER_ROUNDS = 2
_WORTH_RENUMBERING = 0.95  # of the packets

Orders: TypeAlias = dict[str, Array]  # by population: its neurons, in the order in which its cores hold them


@dataclass(frozen=True, eq=False)
class Groups:
    """The populations, and then the extensions."""

    population: Array  # the number of the population whose spikes it sends
    stage_steps: Array  # 0 for a population
    stages: Array  # 1 for a population
    first_slice: Array  # the slice of the population that its first core serves
    first_core: Array  # and lastly the number of cores
    lines: Array  # the keys of one core, without their colours: neurons times stages

    @cached_property
    def extensions(self) -> dict[tuple[int, int], int]:
        """The number of each extension, by its population and the length of its stages."""
        pairs = zip(self.population.tolist(), self.stage_steps.tolist(), strict=True)
        return {pair: group for group, pair in enumerate(pairs) if pair[1]}

    @property
    def key_bits(self) -> Array:
        return index_bits(self.lines) + COLOUR_BITS


@dataclass(frozen=True, eq=False)
class Plan:
    """All that the emitter needs."""

    network: Network  # as lowered, and numbered as on the cores
    profile: Profile
    programs: list[CoreProgram]  # by population
    cut: Cut  # which neurons share a core
    groups: Groups
    entries: Entries  # of the cores' master population tables
    mapping: Mapping  # the cores' places and keys, and the routers' tables
    queue: Array  # the entries of each slice's input queue
    slowdown: float  # the period of the cores' timers, in steps of the model
    shared: list[list[SharedKernel]]  # by target population
    orders: Orders  # of the populations that `network` numbers otherwise than the model
    model: Network  # as lowered, in the model's numbering, which the host keeps to

    @cached_property
    def number(self) -> dict[str, int]:
        return {name: number for number, name in enumerate(self.network.by_name)}


class _Numbered(NamedTuple):
    """A network in one numbering, cut into cores."""

    orders: Orders
    programs: list[CoreProgram]
    traffic: "_Traffic"

    @property
    def merit(self) -> tuple[int, float]:
        """Its cores, and then its packets. Less is better, and a new numbering must be clearly better."""
        margin = _WORTH_RENUMBERING if self.orders else 1
        return len(self.traffic.cores), self.traffic.splitter.arrivals() / margin


class Planner:
    """Maps one lowered network: onto the fewest cores that keep its clock, or onto more for a quicker one."""

    def __init__(self, lowered: Lowered, profile: Profile, options: Options, machine: MachineChoice) -> None:
        self._lowered = lowered
        self._profile = profile
        self._options = options
        self._machine = machine
        self._as_given = self._numbered({})
        self._packed = self._in_a_good_order(self._choose_cut)

    def packed(self) -> tuple[Plan, Footprint]:
        return self._placed(self._packed, self._lowered.network.dt_is_arbitrary)

    def spread(self, cores: int) -> tuple[Plan, Footprint] | None:
        """On up to so many cores, with the clock as quick as they allow. None if that breaks a limit."""
        packed = self._packed.traffic
        # Delay extensions and the second cores of split slices grow with the slices.
        slices = cores * len(packed.cut.start) // int(packed.cores.processors.sum())

        def choose_cut(chip: SpinnakerChip, orders: Orders) -> Cut:
            chip.loads.expect(self._firing(orders, measure=True))
            return least_budget(chip, without_budget(chip, self._most), slices)

        try:
            return self._placed(self._in_a_good_order(choose_cut), may_hurry=True)
        except DoesNotFit:
            return None

    @property
    def _most(self) -> int:
        return self._options.neurons_per_core or self._profile.neurons_per_core

    def _numbered(self, orders: Orders) -> tuple[list[CoreProgram], Demand, Network]:
        network = renumbered(self._lowered.network, orders) if orders else self._lowered.network
        programs = programs_of(network, self._profile)
        lags = [program.input_lag for program in programs]
        return programs, Demand(network, lags, shares_kernels=self._profile.rows_are_local), network

    def _cut(self, orders: Orders, choose_cut: Callable[[SpinnakerChip, Orders], Cut]) -> _Numbered:
        programs, demand, network = self._numbered(orders) if orders else self._as_given
        chip = SpinnakerChip(network, LoadModel(network, programs, demand, self._profile))
        is_split = np.array([program.is_split for program in programs])
        return _Numbered(orders, programs, _with_room_for_queues(chip, choose_cut(chip, orders), is_split))

    def _in_a_good_order(self, choose_cut: Callable[[SpinnakerChip, Orders], Cut]) -> _Numbered:
        """An order suits slices of one size, and changes what fits a core. So it is made again if that size changes."""
        best = latest = self._cut({}, choose_cut)
        given = best.traffic.chip
        for _ in range(_ORDER_ROUNDS):
            sizes = latest.traffic.cut.neurons_per_core
            orders = choose_orders(given.network, given.demand, latest.traffic.cut, given.loads.firing.rates)
            if not orders:
                break
            try:
                latest = self._cut(orders, choose_cut)
            except DoesNotFit:
                break
            best = min(best, latest, key=lambda numbered: numbered.merit)
            if (latest.traffic.cut.neurons_per_core == sizes).all():
                break
        return best

    def _firing(self, orders: Orders, *, measure: bool) -> Firing:
        firing = expected_firing(self._lowered, self._options.assumed_rate, measure=measure)
        populations = self._lowered.network.populations
        by_population = np.split(firing.rates, np.cumsum([population.size for population in populations])[:-1])
        rates = [own[orders.get(p.name, slice(None))] for own, p in zip(by_population, populations, strict=True)]
        return firing._replace(rates=np.concatenate(rates))

    def _choose_cut(self, chip: SpinnakerChip, orders: Orders) -> Cut:
        """Fills cores as far as memory allows, and then shrinks those whose busiest step would end too late."""
        network = chip.network
        options = self._options
        cut = without_budget(chip, self._most)
        real_time = network.dt * chip.profile.clock_hz  # in cycles

        if network.dt_is_arbitrary and not options.slowdown:  # there is no real time to keep up with
            chip.loads.expect(self._firing(orders, measure=True))
            return without_budget(chip, self._most)

        # If the cores keep up even when all neurons fire at once, no run is needed to tell how they do fire.
        chip.loads.expect(all_at_once(network, self._firing(orders, measure=False)))
        if keeps_budget(chip, cut, real_time * (options.slowdown or 1)):
            return cut

        synapses = sum(projection.connector.expected_count for projection in network.projections)
        is_worth_a_run = not options.neurons_per_core or (not options.slowdown and synapses <= _SMALL_NETWORK)
        chip.loads.expect(self._firing(orders, measure=is_worth_a_run))
        cut = without_budget(chip, self._most)  # now with room for the queues
        return cut if options.neurons_per_core else within_budget(chip, cut, real_time, options.slowdown)

    def _placed(self, numbered: _Numbered, may_hurry: bool) -> tuple[Plan, Footprint]:
        options = self._options
        traffic = numbered.traffic
        thorough = options.placement == "thorough"
        mapping = map_cores(traffic.cores, self._machine, thorough=thorough, parts=traffic.splitter.ways())
        plan = Plan(
            network=traffic.chip.network,
            profile=self._profile,
            programs=numbered.programs,
            cut=traffic.cut,
            groups=traffic.groups,
            entries=traffic.entries,
            mapping=mapping,
            queue=traffic.queue,
            slowdown=options.slowdown or _least_slowdown(traffic, mapping, may_hurry),
            shared=traffic.chip.demand.shared,
            orders=numbered.orders,
            model=self._lowered.network,
        )
        footprint = _footprint(plan, traffic, options)
        return plan, replace(footprint, modelled_step_joules=_step_joules(plan, traffic), objective=options.objective)


def _with_room_for_queues(chip: SpinnakerChip, cut: Cut, is_split: Array) -> "_Traffic":
    """The cut guessed what reaches each core. Where the true queue or table does not fit, cores shrink."""
    profile = chip.profile
    while True:
        cut, inputs = _with_room_for_counters(chip, cut)
        traffic = _Traffic(chip, cut, inputs, is_split)
        is_overfull = traffic.local_bytes[: len(cut.start)] > profile.local_bytes
        crowded = np.unique(cut.population[is_overfull])
        sizes = cut.neurons_per_core.copy()
        sizes[crowded] = np.maximum(sizes[crowded] * _SHRINKING, 1).astype(np.int64)
        # A core of a convolution hears fewer sources if it holds fewer rows of its channel.
        for number in np.unique(cut.population[traffic.burst >= profile.longest_queue]).tolist():
            places = min((kernel.geometry.places for kernel in chip.demand.shared[number]), default=0)
            halved = min(sizes[number], places) // 2
            if halved >= max(places // _MOST_PARTS_OF_A_CHANNEL, _FEWEST_IN_A_PART):
                sizes[number] = halved
        if (sizes == cut.neurons_per_core).all():
            return traffic
        cut = chip.cut(sizes)


def _with_room_for_counters(chip: SpinnakerChip, cut: Cut) -> tuple[Cut, Inputs]:
    """An extension keeps a byte for each neuron and step of delay, which may call for smaller source cores."""
    profile = chip.profile
    while True:
        inputs = chip.inputs(cut)
        late = inputs.where(inputs.stage_steps > 0)
        source = chip.demand.population_of(late.low)
        room = profile.delayed_neurons(late.stages, late.stage_steps)
        sizes = cut.neurons_per_core.copy()
        np.minimum.at(sizes, source, np.maximum(room, 1))
        if (sizes == cut.neurons_per_core).all():
            return cut, inputs
        cut = chip.cut(sizes, cut.slots)


def _least_slowdown(traffic: "_Traffic", mapping: Mapping, may_hurry: bool) -> float:
    """The fastest clock at which every core and link gets through its busiest step.

    That is real time at best, unless it `may_hurry`.
    """
    profile = traffic.chip.profile
    dt = traffic.chip.network.dt
    for_cores = traffic.peak_cycles.max() / profile.clock_hz
    for_links = traffic.link_peak(mapping.link_load) / profile.link_packets_per_second
    seconds = max(for_cores, for_links)
    if traffic.chip.network.dt_is_arbitrary:
        seconds *= _ROOM_FOR_OTHER_SAMPLES
    elif seconds <= dt and not may_hurry:
        return 1.0
    return round(math.ceil(seconds / _MICROSECOND) * _MICROSECOND / dt, 12)


class _Traffic:
    """Who sends to whom, and what it costs each core."""

    def __init__(self, chip: SpinnakerChip, cut: Cut, inputs: Inputs, is_split: Array) -> None:
        self.chip = chip
        self.cut = cut
        self._inputs = inputs
        # By input.
        self._source = chip.demand.population_of(inputs.low)
        groups, sender = self._groups()
        self.groups = groups

        # By core.
        cores_in_group = np.diff(groups.first_core)
        self.group_of = np.repeat(np.arange(len(cores_in_group)), cores_in_group)
        place_in_group = np.arange(len(self.group_of)) - groups.first_core[self.group_of]
        first_origin = cut.first_core[groups.population] + groups.first_slice
        # For a core of an extension, the core whose spikes it delays; for the others, themselves.
        self.origin = first_origin[self.group_of] + place_in_group
        self._delay_cores = np.arange(cut.first_core[-1], groups.first_core[-1])

        low, high = self._core_range(sender, inputs.low, inputs.high)
        self.entries = choose_entries(inputs.slice, sender, low, high, cores_in_group)
        delayed = self.origin[self._delay_cores]
        split = np.flatnonzero(is_split[cut.population])  # a synapse core must hear its own neurons
        needed = Needed(
            low=np.r_[groups.first_core[sender] + low, delayed, split],
            high=np.r_[groups.first_core[sender] + high, delayed + 1, split + 1],
            receiver=np.r_[inputs.slice, self._delay_cores, split],
        )
        self._needed_cores = needed
        audience, audiences = audiences_of(*needed, len(self.group_of))

        self._estimate_loads(self._received(audience, audiences))
        sent = self._per_core(chip.loads.packets) * groups.stages[self.group_of]

        row_bytes = self._row_bytes(sender) * (not chip.profile.rows_are_local)
        sdram = (row_bytes + self.local_bytes).astype(np.int64)
        key_group = key_groups(self.entries, groups.first_core)
        key_bits = groups.key_bits[self.group_of]
        is_pair = np.isin(np.arange(len(sent)), split)
        self.cores = Cores(key_group, key_bits, sdram, audience, audiences, sent, self.describe, is_pair)

    @cached_property
    def splitter(self) -> Splitter:
        """Only synapses that are listed, and that come directly, can do without some of a core's keys."""
        inputs = self._inputs
        demand = self.chip.demand
        has_kernels = np.array([bool(kernels) for kernels in demand.shared])[self.cut.population]
        is_partial = inputs.listed & (inputs.stage_steps == 0) & ~has_kernels[inputs.slice]
        is_whole = np.ones(len(self._needed_cores.low), bool)
        is_whole[: len(is_partial)] = ~is_partial
        needed = Needed(inputs.low[is_partial], inputs.high[is_partial], inputs.slice[is_partial])
        whole = Needed(*(column[is_whole] for column in self._needed_cores))
        first_neuron = np.append(demand.first[self.cut.population] + self.cut.start, demand.first[-1])
        return Splitter(self.cores, first_neuron, needed, whole, self.chip.loads.packets)

    def _per_core(self, running_sum: Array) -> Array:
        """The total over each core's neurons. Those of an extension are the ones that it delays."""
        first = self.chip.demand.first[self.cut.population]
        by_slice = running_sum[first + self.cut.stop] - running_sum[first + self.cut.start]
        return np.asarray(by_slice[self.origin])

    def _received(self, audience: Array, audiences: list[Array]) -> Received:
        """The spikes that reach each core. An extension sends each spike of its origin once for every stage."""
        groups = self.groups
        loads = self.chip.loads
        group_count = len(groups.population)
        group_of_audience = np.zeros(len(audiences), np.int64)
        group_of_audience[audience] = self.group_of
        of_member = np.repeat(np.arange(len(audiences)), [len(cores) for cores in audiences])
        feeds, feed = np.unique(
            np.concatenate(audiences) * group_count + group_of_audience[of_member], return_inverse=True
        )
        receiver, group = np.divmod(feeds, group_count)

        def per_feed(by_sender: Array) -> Array:
            return np.bincount(feed, np.bincount(audience, by_sender)[of_member], len(feeds))

        def per_receiver(by_feed: Array) -> Array:
            return np.bincount(receiver, by_feed * groups.stages[group], len(self.group_of))

        mean = per_feed(self._per_core(loads.spikes))
        neurons = per_feed((self.cut.stop - self.cut.start)[self.origin])
        burst = loads.in_a_burst(groups.population[group], neurons, mean)
        entries = np.bincount(self.entries.core, minlength=len(self.group_of))
        return Received(per_receiver(mean), per_receiver(burst), entries)

    def _estimate_loads(self, received: Received) -> None:
        cut = self.cut
        profile = self.chip.profile
        price = profile.cycles
        slices = len(cut.start)
        load = self.chip.load(cut, Received(*(column[:slices] for column in received)))
        self.queue = load.queue
        self.burst = received.burst[:slices]  # the most spikes that reach each slice in a step

        neurons = (cut.stop - cut.start)[self.origin[slices:]]
        extension = self.group_of[slices:]
        stages = self.groups.stages[extension]
        idle_cycles = price.light_step + price.delay_line * neurons * stages
        per_spike = price.held_spike + price.spike * stages
        burst = received.burst[slices:]
        counter_bytes = profile.counter_bytes(neurons, stages, self.groups.stage_steps[extension])
        self.cycles = np.r_[load.cycles, idle_cycles + per_spike * received.mean[slices:]]
        self.peak_cycles = np.r_[load.peak_cycles, idle_cycles + per_spike * (burst + SPREAD * np.sqrt(burst))]
        self.local_bytes = np.r_[load.local_bytes, counter_bytes]

    def link_peak(self, mean_load: float) -> float:
        """The most packets in a step on a link that carries so many on average."""
        loads = self.chip.loads
        population = self.groups.population
        mean = np.diff(loads.packets[loads.demand.first])[population]
        burst = np.clip(loads.firing.burst[population], mean, loads.sizes[population])
        # It gets all of a group's burst at worst, and no more than its mean load times the burst's factor.
        by_factor = mean_load * burst / np.where(mean > 0, mean, 1)
        in_bursts = np.minimum((burst - mean) * self.groups.stages, by_factor).sum()
        return float(mean_load + in_bursts + SPREAD * math.sqrt(mean_load)) if mean_load else 0.0

    def _row_bytes(self, sender: Array) -> Array:
        """The padded rows of each core. `sender` is the group that sends each input."""
        entries = self.entries
        group_count = len(self.groups.population)
        feeds = merge_feeds(self._inputs.slice * group_count + sender, self._inputs)
        feed = feeds.key.searchsorted(entries.core * group_count + entries.group)
        rows = (entries.stop - entries.first) * self.groups.lines[entries.group]
        by_entry = padded_bytes(rows, feeds.longest_row[feed], feeds.rules[feed])
        return np.bincount(entries.core, by_entry, len(self.group_of))

    def describe(self, core: int) -> tuple[str, Span | None]:
        population = self.chip.network.populations[self.cut.population[self.origin[core]]]
        return population.name, population.span

    def _groups(self) -> tuple[Groups, Array]:
        """The groups, and the one that sends each input. Inputs with stages of one length share an extension."""
        cut = self.cut
        populations = len(cut.neurons_per_core)
        late = np.flatnonzero(self._inputs.stage_steps > 0)
        key = self._source[late] << _SLOT_BITS | self._inputs.stage_steps[late]
        extensions = merge_feeds(key, self._inputs.where(late))
        source, stage_steps = np.divmod(extensions.key, 1 << _SLOT_BITS)
        sender = self._source.copy()
        sender[late] = populations + extensions.member

        first = self.chip.demand.first[source]
        size = cut.neurons_per_core[source]
        first_slice = (extensions.low - first) // size
        stop_slice = -((first - extensions.high) // size)
        zeros = np.zeros(populations, np.int64)
        population = np.r_[np.arange(populations), source]
        stages = np.r_[zeros + 1, extensions.stages]
        groups = Groups(
            population=population,
            stage_steps=np.r_[zeros, stage_steps],
            stages=stages,
            first_slice=np.r_[zeros, first_slice],
            first_core=starts(np.r_[np.diff(cut.first_core), stop_slice - first_slice]),
            lines=cut.neurons_per_core[population] * stages,
        )
        return groups, sender

    def _core_range(self, group: Array, low: Array, high: Array) -> tuple[Array, Array]:
        """The cores, counted within each group, that send the spikes of a run of neurons."""
        population = self.groups.population[group]
        first = self.chip.demand.first[population]
        size = self.cut.neurons_per_core[population]
        first_slice = (low - first) // size
        last_slice = (high - 1 - first) // size
        skipped = self.groups.first_slice[group]
        return first_slice - skipped, last_slice + 1 - skipped


def _footprint(plan: Plan, traffic: _Traffic, options: Options) -> Footprint:
    network = plan.network
    profile = plan.profile
    mapping = plan.mapping
    cut = plan.cut

    def fullest(resource: str, used: Array, capacity: float) -> Usage:
        core = int(np.argmax(used))
        where = f"{core_name(mapping.x[core], mapping.y[core], mapping.p[core])} of {traffic.describe(core)[0]}"
        return Usage(resource, round(used[core]), round(capacity), where, np.rint(used).astype(np.int64).tolist())

    busiest = fullest("cycles of a step", traffic.peak_cycles, plan.slowdown * network.dt * profile.clock_hz)
    neurons = (cut.stop - cut.start)[traffic.origin]
    slowdown = plan.slowdown
    changes = _extension_changes(plan)
    for population, size in zip(network.populations, cut.neurons_per_core.tolist(), strict=True):
        if size < min(options.neurons_per_core or 0, population.size):
            message = f"memory and delays allow {size} neurons a core, not {options.neurons_per_core}"
            changes.append(Change(population.name, message, 0.0, population.span))
    for program in plan.programs:
        if program.is_split:
            message = "no binary has both its neuron and its rule, so each slice takes one core for each"
            changes.append(Change(program.population.name, message, 0.0, program.population.span))
    changes += _burst_changes(plan, traffic, options)
    usage = (
        fullest("neurons of a core", neurons, options.neurons_per_core or profile.neurons_per_core),
        fullest("bytes of a core's memory", traffic.local_bytes, profile.local_bytes),
        replace(busiest, each=()),  # `loads` has them, as times
        *mapping.usage,
    )
    figures = {"slowdown": float(slowdown), "delay_cores": len(mapping.x) - len(cut.start), **mapping.figures}
    step_seconds = float(slowdown * network.dt)
    loads = MachineLoad(
        mean_seconds=(traffic.cycles / profile.clock_hz).tolist(),
        peak_seconds=(traffic.peak_cycles / profile.clock_hz).tolist(),
        deadline_seconds=step_seconds,
    )
    cores = int(traffic.cores.processors.sum())
    return Footprint(cores, mapping.chips, step_seconds, usage, tuple(changes), figures, loads=loads)


def _step_joules(plan: Plan, traffic: _Traffic) -> float:
    """What depends on the mapping: the time for which the chips are on, the cores' work, and the routers'."""
    energy = plan.profile.energy
    idle = plan.mapping.chips * energy.idle_chip_watts * plan.slowdown * plan.network.dt
    busy = energy.busy_core_watts * traffic.cycles.sum() / plan.profile.clock_hz
    router_visits = traffic.cores.packets.mean() * (len(traffic.cores) + plan.mapping.link_hops)
    return float(idle + busy + energy.router_joules * router_visits)


def _burst_changes(plan: Plan, traffic: _Traffic, options: Options) -> list[Change]:
    """What was done so that no core loses a spike or misses a step."""
    changes = []
    longest_queues = np.maximum.reduceat(plan.queue, plan.cut.first_core[:-1]).tolist()
    for population, queue in zip(plan.network.populations, longest_queues, strict=True):
        if queue > plan.profile.queue_packets:
            message = f"its input queues hold {queue:,} spikes, not {plan.profile.queue_packets}, for its busiest step"
            changes.append(Change(population.name, message, 0.0, population.span))
    if plan.slowdown > 1 and not options.slowdown and not plan.network.dt_is_arbitrary:
        name, span = traffic.describe(int(np.argmax(traffic.peak_cycles)))
        cause = "with the options given" if options.neurons_per_core else "since still smaller cores would not pay"
        message = f"{cause}, the clock runs {plan.slowdown:.3g} times slower than real time, for its busiest step"
        changes.append(Change(name, message, 0.0, span))
    return changes


def _extension_changes(plan: Plan) -> list[Change]:
    groups = plan.groups
    profile = plan.profile
    changes = []
    for group in range(len(plan.programs), len(groups.population)):
        source = plan.network.populations[groups.population[group]]
        cores = groups.first_core[group + 1] - groups.first_core[group]
        steps = groups.stage_steps[group]
        burst = proven_spikes(source) or 0
        if burst > profile.delay_counter_limit:
            raise does_not_fit(
                source,
                profile.name,
                f"a neuron of it can spike {burst:,} times in a step; "
                f"a delay extension counts to {profile.delay_counter_limit}",
                help=f"keep its delays below {steps} steps, or share its spikes among more neurons",
            )
        message = f"delays beyond {steps} steps pass through a delay extension (cores: {cores}), and stay exact"
        changes.append(Change(source.name, message, 0.0, source.span))
    return changes
