"""What lowering takes beside the network, and what it returns."""

from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass, field, replace

import numpy as np

from axonc.compiler.diagnostics import Span
from axonc.compiler.ir.bounds import Interval
from axonc.compiler.ir.expr import Expr, substitute, var
from axonc.compiler.ir.network import Network, Neurons, Probe, Projection
from axonc.compiler.ir.sources import takes_values
from axonc.compiler.ir.types import F64, Array

LATER_WEIGHT = var("$later")  # in a view's formula: the weight as the next lowering reads it back; see `Lowered.then`


@dataclass(frozen=True)
class Activity:
    """What one population did in a calibration run of the network as written.

    A plastic projection has one too, with only the ranges of its rule's states at the end of the run.
    """

    rates: Array  # spikes a step, for each neuron
    ranges: Mapping[str, Interval]  # of each state and each input channel, over all neurons and steps
    # Of each input channel, each neuron's largest magnitude. On sample input, mixed signs are also watched apart.
    peaks: Mapping[str, Array] = field(default_factory=dict)
    # The most spikes of the whole population in one step. If it sends payloads, all its neurons count as firing.
    peak_spikes: int = 0
    peak_count: int = 0  # the most spikes of one neuron in one step, where a sample or its equations give a number
    trial_steps: int | None = None  # how long that run's trials were
    rates_in_duration: Array | None = None  # in the model's own steps, if calibration went on past them

    @property
    def expected_rates(self) -> Array:
        """The spikes a step of each neuron in a run of the model's own length, which decide what that run costs."""
        return self.rates if self.rates_in_duration is None else self.rates_in_duration


class Calibration:
    """The activity of the network as written, by population. The run that measures it is made at the first call."""

    def __init__(self, measure: Callable[[], Mapping[str, Activity]]) -> None:
        self._measure = measure
        self._activity: Mapping[str, Activity] | None = None

    def __call__(self) -> Mapping[str, Activity]:
        if self._activity is None:
            self._activity = self._measure()
        return self._activity

    @property
    def has_run(self) -> bool:
        return self._activity is not None


def _not_calibrated() -> Mapping[str, Activity]:
    raise RuntimeError("this lowered network was given no calibration")


@dataclass(frozen=True)
class Change:
    """One way in which the build differs from the model as written."""

    subject: str  # the population or projection
    message: str
    error: float = 0.0  # relative; the largest are offered as the cause when a build is not faithful
    span: Span | None = None

    def __str__(self) -> str:
        return f"{self.subject}: {self.message}"


@dataclass(frozen=True)
class Readout:
    """A variable of the model as written is `state * scale + offset`. Both are 0-d, or one value per neuron."""

    state: str
    scale: Array = field(default_factory=lambda: np.array(1.0))
    offset: Array = field(default_factory=lambda: np.array(0.0))
    lag: int = 0  # further steps, beyond its population's, by which this state is late


@dataclass(frozen=True)
class Limits:
    """What a build knows of the places where a population or a rule can overflow. `ir/limits.py` names them."""

    foreseen: tuple[str, ...] = ()  # those that a change lists, or that are the model's own; they stop no run
    numbered: tuple[str, ...] | None = None  # the others, in order, if the lowered network itself counts overflows
    stands_for: Mapping[str, str] = field(default_factory=dict)  # the model's state that each holds or feeds
    most_spikes: int | None = None  # of an input: the most that one neuron may be fed in a step


@dataclass(frozen=True)
class View:
    """How a population of the model as written is read from the lowered one of the same name and numbering.

    A variable without a readout is the lowered state of its own name, as it is.

    A projection has a view too, under its name. `synapses` has a formula for each variable that can be recorded, such
    as "weight". It reads `SYNAPSE`, `PRE` and `POST` of the projection as written and, if that is plastic, the states
    of the lowered one, whose synapses are the same in canonical order.

    `settings` lets a closed loop change parameters: each lowered parameter as a formula of those as written, dt and,
    in a population, the neuron's number `POST`.
    """

    readouts: Mapping[str, Readout] = field(default_factory=dict)
    lag: int = 0  # its step k happens in step k + lag of the lowered network
    quantum: float = 1.0  # of an input: the value that one spike stands for
    rounded: bool = False  # whether that input's values are rounded to the quantum
    levels: Readout | None = None  # in place of the quantum: each neuron's value is spikes * scale + offset
    synapses: Mapping[str, Expr] = field(default_factory=dict)
    settings: Mapping[str, Expr] = field(default_factory=dict)
    limits: Limits = Limits()
    # The scales of what no recording reads, such as a payload. A loop needs them to carry the state to another build.
    unrecorded: Mapping[str, Readout] = field(default_factory=dict)

    def foreseeing(self, *names: str) -> "View":
        """The same view, in which an overflow of these limits is expected."""
        return replace(self, limits=replace(self.limits, foreseen=(*self.limits.foreseen, *names)))


@dataclass(frozen=True)
class Lowered:
    """The same IR in a chip's arithmetic.

    `network` keeps every population's name, size and numbering, and may add populations. Its probes name lowered
    states (`lower_probes`), and `views` turns what they record back into the model's own terms.
    """

    network: Network
    changes: tuple[Change, ...] = ()
    views: Mapping[str, View] = field(default_factory=dict)
    # For the mapper. The pipeline sets it after lowering, and a build does not store it.
    activity: Calibration = field(default=Calibration(_not_calibrated), compare=False, metadata={"stored": False})

    def then(self, later: "Lowered") -> "Lowered":
        """Joins a later lowering of this one's network. This one may move steps, encode inputs and scale weights.

        Its formula for a projection's weight reads `LATER_WEIGHT`, which stands for the later one's formula.
        """
        views = dict(later.views)
        for name, first in self.views.items():
            views[name] = _joined(first, views.get(name, View()))
        return Lowered(later.network, (*self.changes, *later.changes), views)


def _joined(first: View, second: View) -> View:
    """The view through two lowerings, of which `first` was made first."""
    synapses = dict(second.synapses)
    for variable in first.synapses.keys() & second.synapses.keys():
        later_formula = second.synapses[variable].to(F64)
        synapses[variable] = substitute(first.synapses[variable], {LATER_WEIGHT.value: later_formula})
    return replace(
        second,
        lag=first.lag + second.lag,
        quantum=first.quantum * second.quantum,
        rounded=first.rounded or second.rounded,
        levels=first.levels or second.levels,
        synapses=synapses,
    )


@dataclass(frozen=True)
class Interface:
    """What goes into a run and what comes out, in the model's own terms. A build runs from this and its tables."""

    dt: float
    steps: int | None
    inputs: Mapping[str, tuple[int, ...]]  # the shape of each `input()` population
    probes: tuple[Probe, ...]
    views: Mapping[str, View]
    lowered_dt: float  # the lowered network's step
    sources: Mapping[str, int]  # the size of each of its spike sources
    neurons: Mapping[str, int]  # the size of each of its other populations
    valued: tuple[str, ...] = ()  # the inputs that may be fed real values
    reading: tuple[str, ...] = ()  # the network's
    recorded: tuple[Projection, ...] = ()  # the projections as written that record something
    segments: tuple[tuple[str, str, tuple[int, ...]], ...] = ()  # recorded: the pathway, the state and its shape
    units: Mapping[str, str] = field(default_factory=dict)  # of each probed state, by the probe's name
    foresees_overflows: bool = False  # whether the views say which to expect, as those of the first release do not
    dt_is_arbitrary: bool = False  # the network's

    @staticmethod
    def of(network: Network, lowered: Lowered | None = None) -> "Interface":
        lowered = lowered or Lowered(network)
        units = {}
        for probe in network.probes:
            states = network[probe.neurons.population].model.states
            if probe.variable in states:
                units[probe.name] = states[probe.variable].unit
            elif probe.formula is not None:
                units[probe.name] = probe.unit
        segments = []
        if network.columns:
            for pathway, state in network.columns.recorded:
                segments.append((pathway, state, network.columns.shape_of(pathway, state)))
        return Interface(
            dt=network.dt,
            steps=network.steps,
            inputs={p.name: p.shape for p in network.populations if p.model.is_input},
            probes=network.probes,
            views=lowered.views,
            lowered_dt=lowered.network.dt,
            sources={p.name: p.size for p in lowered.network.populations if p.model.is_source},
            neurons={p.name: p.size for p in lowered.network.populations if not p.model.is_source},
            valued=tuple(p.name for p in network.populations if takes_values(p)),
            reading=network.reading,
            dt_is_arbitrary=network.dt_is_arbitrary,
            recorded=tuple(p for p in network.projections if p.recorded),
            segments=tuple(segments),
            units=units,
            foresees_overflows=True,
        )

    @property
    def lag(self) -> int:
        """The steps by which the lowered network must run on, for every population to reach the model's last."""
        probed = {(probe.neurons.population, state) for probe in self.probes for state in probe.states}
        lags = []
        for name, view in self.views.items():
            readout_lags = [readout.lag for variable, readout in view.readouts.items() if (name, variable) in probed]
            lags.append(view.lag + max([0, *readout_lags]))
        return max(lags, default=0)


def lower_probes(probes: Iterable[Probe], views: Mapping[str, View]) -> tuple[Probe, ...]:
    """The probes on lowered states that serve these probes of the model as written, in every step."""
    lowered: dict[str, Probe] = {}
    for probe in _plain(probes):
        view = views.get(probe.neurons.population, View())
        if probe.variable in view.readouts:
            probe = replace(probe, variable=view.readouts[probe.variable].state)
        if probe.name in lowered:  # two variables are read from one state, so one probe serves both
            neurons = np.union1d(lowered[probe.name].neurons.array, probe.neurons.array)
            probe = replace(probe, neurons=Neurons(probe.neurons.population, neurons))
        lowered[probe.name] = probe
    return tuple(lowered.values())


def _plain(probes: Iterable[Probe]) -> Iterator[Probe]:
    """Without formulas and intervals."""
    for probe in probes:
        if probe.formula is None and probe.interval == 1:
            yield probe
        else:
            yield from (Probe(probe.neurons, state, probe.span) for state in probe.states)
