"""Changes to a network in the middle of a run, checked as users give them. Each returns the changed network."""

import inspect
from collections.abc import Iterable, Mapping
from dataclasses import replace
from functools import cache
from typing import Any, TypeVar

import numpy as np

from axonc.compiler.diagnostics import InputError, suggest
from axonc.compiler.ir import sources as ir
from axonc.compiler.ir.axons import canonical_wiring
from axonc.compiler.ir.connectors import Pairs
from axonc.compiler.ir.expr import Expr, const, lookup
from axonc.compiler.ir.network import SYNAPSE, Current, Network, Population, Projection, Synapses
from axonc.compiler.ir.rule import WEIGHT
from axonc.compiler.ir.schedule import refuse_same_step_loops
from axonc.compiler.ir.types import Array, Type
from axonc.frontends import limits
from axonc.frontends.builder.models import currents, sources
from axonc.frontends.builder.models.populations import PopulationInfo
from axonc.frontends.builder.models.times import on_grid
from axonc.frontends.builder.values import checks
from axonc.frontends.builder.values.units import TIME, Unit
from axonc.frontends.builder.wiring.selections import Selection

_Part = TypeVar("_Part", Population, Projection, Current)
_signature = cache(inspect.signature)


def with_parameters(network: Network, name: str, given: Mapping[str, Any], spare: bool) -> Network:
    """Sets parameters of a population, a current or a projection's rule.

    With `spare`, a Poisson source gets a model that also serves other rates.
    """
    if name in network.by_name:
        population = _changed_population(network, network[name], given, spare)
        probes = tuple(
            replace(probe, parameters={key: population.values[key] for key in probe.parameters})
            if probe.parameters and probe.neurons.population == name
            else probe
            for probe in network.probes
        )
        return replace(network, populations=_swapped(network.populations, population), probes=probes)
    if name in network.plastic:
        projection = _changed_rule(network.plastic[name], given, network.dt)
        return replace(network, projections=_swapped(network.projections, projection))
    by_name = {current.name: current for current in network.currents}
    if name in by_name:
        return replace(network, currents=_swapped(network.currents, _changed_current(network, by_name[name], given)))

    help = suggest(name, [*network.by_name, *network.plastic, *by_name])
    if any(projection.name == name for projection in network.projections):
        help = f'to change its synapses, use loop.write("{name}.weight", ...)'
    raise InputError(f"there is no population or plastic projection '{name}', and no such current", help=help)


def with_synapses(network: Network, projection: Projection, drawn: Synapses, variable: str, given: Any) -> Network:
    """Sets the weights or the delays of a projection. Values and the `drawn` synapses are in the order of their ids."""
    site = site_of(network, projection.name, drawn.id.shape)
    if variable == WEIGHT:
        port = network[projection.post.population].model.ports[projection.port]
        values = site.per_neuron(variable, given, Unit.parse(port.unit), type=port.type)
    else:
        values = _delay_steps(site, given, projection)

    counts_from_zero = np.array_equal(drawn.id, np.arange(len(drawn.id)))
    if values.ndim and not counts_from_zero:  # a table is indexed by id, so the synapses are listed instead
        source = network[projection.pre.population]
        target = network[projection.post.population]
        if projection.plasticity:
            help = "give all its synapses one delay, or list them with pairs()"
            raise InputError(f"the delays of '{projection.name}' cannot be set one by one", help=help)
        projection = replace(
            projection,
            pre=source.neurons,
            post=target.neurons,
            connector=Pairs(source.size, target.size, drawn.pre, drawn.post),
            weight=projection.weight if projection.weight.is_const else _table(drawn.weight),
            delay=projection.delay if projection.delay.is_const else _table(drawn.delay),
        )
    if variable == WEIGHT:
        projection = replace(projection, weight=_table(values))
    else:
        projection = replace(projection, delay=_table(values))
    projections = _swapped(network.projections, projection)
    if projection.is_same_step:
        refuse_same_step_loops(projections)
    return replace(network, projections=projections)


def require_continuation(present: Network, changed: Network) -> None:
    """Refuses a changed network that could not take over the state of the present one."""
    if changed.dt != present.dt:
        raise InputError("dt cannot change in the middle of a run", help="start a new Loop")
    for name in present.by_name.keys() & changed.by_name.keys():
        old = present[name]
        new = changed[name]
        if (old.size, old.model.states, old.model.ports) != (new.size, new.model.states, new.model.ports):
            message = f"'{name}' has another size, other states or other ports than the population that is running"
            raise InputError(message, new.span, help="give it a new name, and it starts fresh")
    for name in present.plastic.keys() & changed.plastic.keys():
        if not _same_learners(present.plastic[name], changed.plastic[name]):
            message = f"'{name}' has other synapses or another rule than the projection that is learning"
            raise InputError(message, changed.plastic[name].span, help="give it a new name, and it starts fresh")


def _same_learners(old: Projection, new: Projection) -> bool:
    assert old.plasticity
    assert new.plasticity
    if old is new:
        return True
    if old.event_populations != new.event_populations or old.plasticity.rule.states != new.plasticity.rule.states:
        return False
    before, after = (projection.realise(canonical_wiring(projection)) for projection in (old, new))
    return np.array_equal(before.pre, after.pre) and np.array_equal(before.post, after.post)


def site_of(network: Network, name: str, shape: tuple[int, ...]) -> PopulationInfo:
    return PopulationInfo(name, shape, network.dt, network.seed, None)


def select(network: Network, name: str, index: Any = None) -> Selection:
    """A population by its name, or the part of it that a NumPy index chooses."""
    if name not in network.by_name:
        raise InputError(f"there is no population '{name}'", help=suggest(name, network.by_name))
    population = network[name]
    whole = Selection(population, range(population.size), population.shape)
    return whole if index is None else whole[index]


def _delay_steps(site: PopulationInfo, given: Any, projection: Projection) -> Array:
    plasticity = projection.plasticity
    if plasticity and plasticity.axonal is not None:
        message = f"the delays of '{projection.name}' belong to its rule, so they cannot be written"
        raise InputError(message, help="give the changed model to a new Loop")
    seconds = site.per_neuron("delay", given, TIME, checks.NOT_NEGATIVE)
    limits.check(seconds.max(initial=0) / site.dt, limits.STEPS, "steps of delay", "check the unit of 'delay'")
    steps = on_grid("delay", seconds, site)
    if seconds.any():
        steps = np.maximum(steps, 1)
    elif plasticity:
        raise InputError(f"'{projection.name}' has a rule, so its delay is at least one step")
    return np.asarray(steps, np.int32)


def _table(values: Array) -> Expr:
    if values.ndim:
        return lookup(np.array(values), SYNAPSE)
    return const(values.item(), Type.holding(values.dtype))


def _swapped(parts: Iterable[_Part], new: _Part) -> tuple[_Part, ...]:
    return tuple(new if part.name == new.name else part for part in parts)


def _require_known(name: str, given: Iterable[str], declared: Iterable[str]) -> None:
    settable = [parameter for parameter in declared if not parameter.startswith("$")]
    for parameter in given:
        if parameter not in settable:
            raise InputError(f"'{name}' has no parameter '{parameter}'", help=suggest(parameter, settable))


def _changed_population(network: Network, population: Population, given: Mapping[str, Any], spare: bool) -> Population:
    name = population.name
    model = population.model
    site = site_of(network, name, population.shape)
    if model.is_poisson:
        _require_known(name, given, ("rate", "start", "stop", "times"))
        rates, timing = sources.poisson_rates(site, **(sources.poisson_arguments(population) | dict(given)))
        return ir.poisson(name, site.shape, rates, site.dt, population.stream_key, population.span, timing, spare)
    if model.is_spike_list:
        _require_known(name, given, ("index", "time"))
        if len(given) < 2:
            raise InputError(f"the spikes of '{name}' are replaced as a whole", help="give both 'index' and 'time'")
        return replace(population, schedule=sources.spike_list(**given).make(site).schedule)
    state = next((key for key in given if key in model.states), None)
    if state:
        raise InputError(f"'{state}' is a state of '{name}'", help=f'set it with loop.write("{name}.{state}", ...)')
    _require_known(name, given, model.params)
    if model.is_coin:
        coins = sources.coin(given["p"], key=list(population.stream_key)).make(site)
        return population.tuned(coins.values)

    values = {}
    for parameter, value in given.items():
        declared = model.params[parameter]
        within = checks.Range(*declared.within)
        values[parameter] = site.per_neuron(parameter, value, Unit.parse(declared.unit), within, declared.type)
    return population.tuned(values)


def _changed_rule(projection: Projection, given: Mapping[str, Any], dt: float) -> Projection:
    plasticity = projection.plasticity
    assert plasticity
    _require_known(projection.name, given, plasticity.rule.params)
    params = dict(plasticity.params)
    for parameter, value in given.items():
        declared = plasticity.rule.params[parameter]
        unit = Unit.parse(declared.unit)
        number = checks.scalar(parameter, value, unit, checks.Range(*declared.within), dt)
        params[parameter] = checks.numbers(parameter, number, unit, type=declared.type)
    return replace(projection, plasticity=replace(plasticity, params=params))


def _changed_current(network: Network, current: Current, given: Mapping[str, Any]) -> Current:
    unit = currents.driven_unit(network[current.neurons.population], current.parameter)
    function, arguments = currents.call_of(current.waveform, unit)
    if function is currents.step_current and "values" in given:  # an array is stored as steps
        function = currents.array_current
        arguments = {}
    _require_known(current.name, given, _signature(function).parameters)
    site = site_of(network, current.name, (len(current.neurons),))
    return replace(current, waveform=function(**(arguments | dict(given))).make(site, unit))
