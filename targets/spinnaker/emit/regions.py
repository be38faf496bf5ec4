"""Chooses the vendor's binary for each population, and fills in the regions that it reads."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np

from axonc.compiler.ir.network import SPIKES, Population
from axonc.compiler.ir.types import Array
from axonc.targets.spinnaker.emit import rewiring
from axonc.targets.spinnaker.emit.rows import Images
from axonc.targets.spinnaker.format import binaries, neuron_regions, source_regions
from axonc.targets.spinnaker.format.binaries import NEURON_BINARIES, NeuronCore, SplitCores
from axonc.targets.spinnaker.format.current_regions import currents_region
from axonc.targets.spinnaker.format.deferred_stdp import DOPAMINE, TABLE_SHIFT, TAG, TRACES, RowRule
from axonc.targets.spinnaker.format.layouts import WORD
from axonc.targets.spinnaker.format.regions import Content, CoreData, blank, words_of
from axonc.targets.spinnaker.format.rewiring_region import MOST_ATTEMPTS, MOST_SENDERS, RECORD_WORDS, pace_of
from axonc.targets.spinnaker.hardware import index_bits
from axonc.targets.spinnaker.map.plan import Plan
from axonc.targets.spinnaker.map.programs import CoreProgram

_NOTHING = words_of(0)  # as a count of rewired projections or of the profiler's samples


class NotLoadable(Exception):
    """Says why none of the vendor's binaries can run a population."""


class _Learning(NamedTuple):
    ending: str  # of the binary's name
    region: Content


def why_not_loadable(plan: Plan) -> str | None:
    try:
        for program in plan.programs:
            _binary(plan, program)
    except NotLoadable as reason:
        return str(reason)
    if (plan.groups.stages * plan.groups.stage_steps).max() > plan.profile.longest_wait:
        return "a delay extension has no memory for its longest delay"
    return None


def binary_of(plan: Plan, program: CoreProgram) -> str | None:
    try:
        return _binary(plan, program)
    except NotLoadable:
        return None


def _binary(plan: Plan, program: CoreProgram) -> str:
    population = program.population
    if plan.profile.has_fpu:
        raise NotLoadable("no runtime for SpiNNaker 2 reads these files")
    if population.model.is_source:
        is_drawn = population.model.is_poisson and source_regions.can_draw(population, plan.network.dt)
        return binaries.POISSON if is_drawn else binaries.SPIKE_ARRAY
    if not program.standard:
        raise NotLoadable(f"the model of '{population.name}' is not one of sPyNNaker's, and its kernel has no binary")
    neuron = NEURON_BINARIES[program.standard.name]
    ending = _learning(program).ending
    for name, rule in program.rules.items():
        if rule.rewires:
            _check_rewiring(plan, name, rule)
    if program.is_split:
        return binaries.SYNAPSES_STEM + ending + binaries.SUFFIX
    if ending and ending not in neuron.rules:
        raise NotLoadable(
            f"sPyNNaker has no binary for {neuron.stem} with the rule onto '{population.name}', "
            "and its separate synapse cores miscount the spikes of a population that feeds itself, "
            "unless all of those synapses learn and have delays of two steps or more"
        )
    return neuron.stem + ending + binaries.SUFFIX


def _check_rewiring(plan: Plan, name: str, rule: RowRule) -> None:
    attempts = pace_of(rule).attempts
    if attempts > MOST_ATTEMPTS:
        raise NotLoadable(f"'{name}' needs {attempts:,} attempts to rewire in a step, and a core makes {MOST_ATTEMPTS}")
    senders = np.diff(plan.cut.first_core)[plan.number[plan.network.plastic[name].pre.population]]
    if senders > MOST_SENDERS:
        raise NotLoadable(f"'{name}' rewires among {senders:,} cores, and a core's table tells {MOST_SENDERS} apart")


def neuron_binary(program: CoreProgram) -> str:
    """Of the second core of a split slice."""
    assert program.standard
    return NEURON_BINARIES[program.standard.name].stem + binaries.NEURONS_ENDING + binaries.SUFFIX


def _learning(program: CoreProgram) -> _Learning:
    """Lowering has seen to it that standard rules onto one population agree in all that a core has only one of."""
    by_receptor = {}
    for name, rule in program.rules.items():
        if not rule.is_standard:
            raise NotLoadable(
                f"the rule of '{name}' is not one of sPyNNaker's: the build's changes say why, "
                "or else it is from an earlier release and must be compiled again"
            )
        by_receptor[program.receptor_of(name)] = _weight_words(rule)
    ending = binaries.rule_ending(program.rules.values())
    first = next((rule for rule in program.rules.values() if rule.learns), None)
    if first is None:
        return _Learning(ending, _NOTHING)
    words = first.words
    settings = [words["backprop"], words["alpha"]] if first.timing == "vogels_2011" else [words["backprop"]]
    receptors = [by_receptor.get(number, _weight_words(first)) for number in range(len(program.receptors))]
    region = neuron_regions.rule_region(settings, _tables(first, TRACES[first.timing]), receptors)
    if first.is_modulated:
        of_weights = [words[name] for name in ("gain", "weight_max", "weight_min")]
        region = words_of(
            region.words, neuron_regions.rule_region(of_weights, _tables(first, (TAG, DOPAMINE)), []).words
        )
    return _Learning(ending, region)


def _tables(rule: RowRule, traces: Sequence[str]) -> list[tuple[int, Sequence[int]]]:
    return [(rule.words[TABLE_SHIFT + trace], rule.tables[trace]) for trace in traces]


def _weight_words(rule: RowRule) -> list[int]:
    terms = ["growth" if rule.is_multiplicative else "a"]
    if rule.timing == "pfister_triplet":
        terms.append("triplet")
    names = ["w_min", "w_max", *(f"{term}_{side}" for term in terms for side in ("plus", "minus"))]
    return [rule.words[name] for name in names]


def _system(plan: Plan, binary: str) -> Content:
    step_microseconds = max(1, round(1e6 * plan.network.dt * plan.slowdown))
    return binaries.system_region(binary, step_microseconds)


def _common(plan: Plan, binary: str) -> CoreData:
    return {binaries.SYSTEM: _system(plan, binary), **binaries.counter_regions(binary)}


def recorded_states(plan: Plan) -> Mapping[str, Mapping[str, Array]]:
    """By population and state: the probed neurons."""
    recorded: dict[str, dict[str, Array]] = defaultdict(dict)
    for probe in plan.network.probes:
        if probe.variable != SPIKES:
            recorded[probe.neurons.population][probe.variable] = np.unique(probe.neurons.array)
    return recorded


class NeuronCores:
    """Fills in the regions of one population's cores."""

    def __init__(self, plan: Plan, number: int, binary: str, recorded: Mapping[str, Array]) -> None:
        program = plan.programs[number]
        assert program.standard
        self._plan = plan
        self._neuron = NEURON_BINARIES[program.standard.name]
        self._recorded = recorded
        self._shifts = program.standard.shifts
        width = int(plan.cut.neurons_per_core[number])
        self._neuron_bits = int(index_bits(width))
        self._ring = (width, (self._neuron_bits, program.receptor_bits), int(plan.cut.slots[number]))
        self._is_split = program.is_split
        rules = program.rules.values()
        self._learns = any(rule.learns for rule in rules)
        # The ring's shifts serve only to widen plastic weights, so a modulated rule can have its own.
        self._widening = next(
            ([rule.words["shift_exc"]] * len(self._shifts) for rule in rules if rule.is_modulated), self._shifts
        )
        self._rewired = next((plan.network.plastic[name] for name, rule in program.rules.items() if rule.rewires), None)
        attempts = sum(pace_of(rule).attempts for rule in rules if rule.rewires)
        self._rewiring_bytes = WORD.itemsize * RECORD_WORDS * attempts  # that a step may record
        self._currents = [own for own in plan.network.currents if own.neurons.population == program.population.name]
        self._alike = _common(plan, binary) | {
            NeuronCore.RULE: _learning(program).region,
            NeuronCore.REWIRING: _NOTHING,
            NeuronCore.PROFILER: _NOTHING,
        }
        if program.is_split:
            self._alike[SplitCores.SYSTEM] = _system(plan, binary)
            self._alike[binaries.SYSTEM] = _system(plan, neuron_binary(program))

    def regions(self, neurons: Array, images: Images, free_bytes: int) -> CoreData:
        """`neurons` are the words of the core's neurons. `free_bytes` of its memory are left for current sources."""
        core = images.core
        mapping = self._plan.mapping
        start = int(self._plan.cut.start[core])
        stop = int(self._plan.cut.stop[core])
        recorded = {
            state: chosen[chosen.searchsorted(start) : chosen.searchsorted(stop)] - start
            for state, chosen in self._recorded.items()
        }
        assert images.filters
        data = {
            **self._alike,
            NeuronCore.RING: neuron_regions.ring_region(*self._ring, int(self._plan.queue[core]), self._widening),
            NeuronCore.KEYS: neuron_regions.keys_region(
                mapping.key[core], stop - start, self._neuron_bits, self._shifts
            ),
            NeuronCore.CURRENTS: currents_region(self._currents, range(start, stop), free_bytes),
            NeuronCore.NEURONS: Content(neurons),
            NeuronCore.INITIAL: blank(len(neurons)),
            NeuronCore.TABLE: Content(np.frombuffer(images.table, WORD)),
            NeuronCore.ROWS: Content(images.rows),
            NeuronCore.FILTERS: neuron_regions.filters_region(mapping.p[core], *images.filters),
            **neuron_regions.recording_regions(self._neuron, stop - start, recorded),
        }
        if self._is_split:
            cells = len(self._shifts) << self._neuron_bits
            data |= neuron_regions.split_regions(
                mapping.p[core], mapping.key[core], mapping.mask[core], cells, self._learns, self._rewiring_bytes
            )
        if self._rewired:
            data[NeuronCore.REWIRING] = rewiring.core_region(self._plan, self._rewired, core, images.table)
        return data


def source_cores(plan: Plan, number: int, binary: str) -> dict[int, CoreData]:
    """The regions of each core of a spike source. Only a list's spikes are known before a run."""
    source = plan.network.populations[number]
    cores = range(*plan.cut.first_core[number : number + 2])
    regions = _poisson_cores(plan, source, cores) if binary == binaries.POISSON else _array_cores(plan, source, cores)
    return {core: _common(plan, binary) | own for core, own in zip(cores, regions, strict=True)}


def _poisson_cores(plan: Plan, source: Population, cores: range) -> list[CoreData]:
    periods = source_regions.rate_periods(source)
    regions = []
    for core in cores:
        start = int(plan.cut.start[core])
        own = source_regions.Periods(*(values[start : plan.cut.stop[core]] for values in periods))
        identity = (*source.stream_key, start)
        regions.append(source_regions.poisson_regions(plan.mapping.key[core], own, plan.network.dt, identity))
    return regions


def _array_cores(plan: Plan, source: Population, cores: range) -> list[CoreData]:
    spikes = np.zeros((0, 2), np.int64) if source.schedule is None else source.schedule
    slices, neuron = np.divmod(spikes[:, 1], plan.cut.neurons_per_core[plan.number[source.name]])
    order = np.argsort(slices, kind="stable")
    by_core = np.split(np.column_stack([spikes[:, 0], neuron])[order], slices[order].searchsorted(range(1, len(cores))))
    return [
        source_regions.spike_array_regions(plan.mapping.key[core], plan.mapping.mask[core], own)
        for core, own in zip(cores, by_core, strict=True)
    ]


def extension_core(plan: Plan, core: int, origin: int, group: int) -> CoreData:
    """The regions of the core that delays the spikes of `origin`."""
    mapping = plan.mapping
    groups = plan.groups
    source = (mapping.key[origin], mapping.mask[origin])
    width = plan.cut.neurons_per_core[groups.population[group]]
    own = source_regions.delay_regions(
        mapping.key[core], source, width, groups.stages[group], groups.stage_steps[group]
    )
    return _common(plan, binaries.DELAY_EXTENSION) | own
