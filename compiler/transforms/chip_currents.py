"""Brings injected currents to a chip, which has synapses but no wire for a current.

A chip that carries values gets a source that sends the current in each step. Any other gets it as plain spikes. The
source then has a neuron for each of a few *levels*, whose synapses have that level as their weight, and the levels that
fire in a step add up to the current. Either way the neuron only gains an input, so it keeps its form.
Where inputs can only be synapses, as on an analog chip, each spike brings the *charge* of one step at once.

The source runs one step ahead, which makes up for the step that a spike takes. Nothing can be sent in time for step
0, so that step's charge goes into the initial state. Where it cannot, retiming starts the targets a step late.
"""

from dataclasses import replace
from typing import Literal, NamedTuple

import numpy as np

from axonc.compiler.arrays import compact
from axonc.compiler.ir.algebra import affine
from axonc.compiler.ir.connectors import Pairs
from axonc.compiler.ir.evaluate import evaluate
from axonc.compiler.ir.expr import Expr, const, lookup, rint, select, substitute, var
from axonc.compiler.ir.model import DT, STEP, TRIAL
from axonc.compiler.ir.network import SYNAPSE, Current, Network, Population, Projection
from axonc.compiler.ir.stimuli import Constant, Steps
from axonc.compiler.ir.types import BOOL, F64, I32, Array
from axonc.compiler.lowered import Change, Lowered
from axonc.compiler.transforms.bias_currents import driven_state
from axonc.compiler.transforms.current_sources import current_source, feed_of, level_parameters, port_of, with_sources

Carrier = Literal["values", "spikes", "charges"]

_BITS = 8  # of the magnitude of a current that has many values
_MOST_LEVELS = 2 * _BITS  # a current with no more values than this gets a neuron for each
_LEVEL = var("$level")  # a parameter of a source neuron: the value that it stands for, on the code's own scale


class _Code(NamedTuple):
    """How spikes stand for a waveform."""

    fires: Expr  # whether the neuron of `_LEVEL` does
    levels: Array
    unit: Array  # the current of a level of 1: 0-d, or one for each target
    error: float  # relative to the peak


def with_chip_currents(network: Network, carrier: Carrier, kept: frozenset[str] = frozenset()) -> Lowered:
    """The currents into the populations in `kept` stay as they are, for a chip that has current sources of its own."""
    stay = tuple(current for current in network.currents if current.neurons.population in kept)
    sent = tuple(current for current in network.currents if current.neurons.population not in kept)
    if not sent:
        return Lowered(network)
    sources = []
    projections = []
    changes = []
    populations = dict(network.by_name)
    for current in sent:
        target = current.neurons.population
        delay = int(current.waveform.start > 0)
        charged = None if delay or carrier == "values" else _charged(populations[target], current, network.dt)
        if charged:
            populations[target] = charged
            delay = 1
            changes.append(
                Change(
                    current.name,
                    "its charge of step 0, as in the first trial, is put into the initial state",
                    span=current.span,
                )
            )
        if carrier == "values":
            source = current_source(current, F64, network.dt, ahead=delay)
            source = replace(source, model=replace(source.model, kind="neuron"))  # it runs on the chip
            projection = feed_of(current, source, const(1), delay)
        else:
            source, projection, change = _as_spikes(current, network.dt, delay)
            changes.append(change)
        sources.append(source)
        projections.append(projection)
    changed = with_sources(
        replace(network, populations=tuple(populations.values()), currents=sent), sources, projections
    )
    if carrier == "charges":
        populations = dict(changed.by_name)
        for name, parameter in sorted({(current.neurons.population, current.parameter) for current in sent}):
            populations[name] = _taking_charges(populations[name], parameter)
        changed = replace(changed, populations=tuple(populations.values()))
    return Lowered(replace(changed, currents=stay), tuple(changes))


def _charged(population: Population, current: Current, dt: float) -> Population | None:
    """The population with what the current brings in step 0, if that is a constant factor times the current."""
    driven = driven_state(population, current.parameter, dt)
    if driven is None:
        return None
    state, rate = driven
    # Noise differs between trials, and an initial state does not. So all trials begin with the draws of the first.
    sender = current_source(current, F64, dt)
    level = evaluate(_sent(sender), {**sender.values, STEP.value: 0, TRIAL.value: 0})
    flowing = np.zeros(population.size)
    np.add.at(flowing, current.neurons.array, level)
    initial = population.values[state]
    return population.tuned({state: compact((initial + rate * dt * flowing).astype(initial.dtype))})


def _taking_charges(population: Population, parameter: str) -> Population:
    """Moves a current's term from an equation into the step, if it is a constant factor times the current."""
    model = population.model
    if model.dynamics is None:
        return population
    port = port_of(parameter)
    [arrived] = model.ports[port].channels(port)
    derivatives = dict(model.dynamics.derivatives)
    step = dict(model.step)
    for state, slope in model.dynamics.derivatives.items():
        form = affine(slope, [arrived.value])
        if form and form[0]:
            derivatives[state] = substitute(slope, {arrived.value: const(0)})
            step[state] = step.get(state, model.var(state)) + form[0][arrived.value] * DT * arrived
    dynamics = replace(model.dynamics, derivatives=derivatives)
    return replace(population, model=replace(model, dynamics=dynamics, step=step))


def _as_spikes(current: Current, dt: float, delay: int) -> tuple[Population, Projection, Change]:
    waveform = current.waveform
    if isinstance(waveform, Constant):  # only the window is sent, and the amplitudes are the weights
        window = replace(current, waveform=replace(waveform, amplitude=np.array(1.0)))
        sender = current_source(window, F64, dt, ahead=delay)
        code = _Code(_sent(sender).eq(_LEVEL), np.ones(1), waveform.amplitude, 0.0)
    else:
        sender = current_source(current, F64, dt, ahead=delay)
        code = _code(current, sender)

    # Neuron `channel * count + k` stands for level k of a channel.
    count = len(code.levels)
    values = {**sender.values, "$unit": _per_channel(code.unit, sender.size)}
    values = {name: np.repeat(value, count) if value.ndim else value for name, value in values.items()}
    values[_LEVEL.value] = np.tile(code.levels, sender.size)
    params = level_parameters(code.fires)
    model = replace(sender.model, params=params, payload=None, spike=code.fires)
    source = Population(current.name, (sender.size * count,), model, {name: values[name] for name in params})
    source = replace(source, span=current.span)

    targets = len(current.neurons)
    post, level = np.divmod(np.arange(targets * count, dtype=np.int32), count)
    pre = level if sender.size == 1 else post * count + level
    weights = np.broadcast_to(code.unit, targets)[post] * code.levels[level]
    feed = feed_of(current, sender, lookup(weights, SYNAPSE), delay)
    projection = replace(feed, pre=source.neurons, connector=Pairs(source.size, targets, pre, post))

    message = f"is sent as spikes, by {source.size:,} added source{'s' * (source.size > 1)}"
    if code.error:
        message += f", in steps of {2 * code.error:.2%} of its peak"
    return source, projection, Change(current.name, message, code.error, current.span)


def _sent(sender: Population) -> Expr:
    assert sender.model.payload is not None
    return sender.model.payload


def _per_channel(unit: Array, channels: int) -> Array:
    """Where all targets share a channel, a code that reads its unit has only one."""
    return unit if channels > 1 else np.asarray(unit.flat[0])


def _code(current: Current, sender: Population) -> _Code:
    """A neuron for each value if there are few, and otherwise one for each sign and bit."""
    waveform = current.waveform
    value = _sent(sender)
    if isinstance(waveform, Steps):
        levels = np.unique(waveform.levels[waveform.levels != 0])
        if 0 < len(levels) <= _MOST_LEVELS:
            return _Code(value.eq(_LEVEL), levels, np.array(1.0), 0.0)

    largest = 2**_BITS - 1
    unit = np.where(waveform.peak > 0, waveform.peak / largest, np.finfo(float).tiny)
    count = rint(value / var("$unit")).to(I32)
    own_sign = select(_LEVEL > 0, count, -count)
    fires = (own_sign > 0) & (own_sign & abs(_LEVEL).to(I32)).to(BOOL)
    bits = 2.0 ** np.arange(_BITS)
    return _Code(fires, np.concatenate([bits, -bits]), unit, 0.5 / largest)
