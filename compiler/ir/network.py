"""Networks: populations, the projections between them, and what to record. All values are in SI units or integers."""

import math
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np

from axonc.compiler.diagnostics import InputError, Span, suggest
from axonc.compiler.html_table import html_table
from axonc.compiler.ir.columns import Columns
from axonc.compiler.ir.connectors import Connector, Wiring
from axonc.compiler.ir.evaluate import evaluate
from axonc.compiler.ir.expr import Expr, const, var, variables
from axonc.compiler.ir.model import DEFAULT_PORT, DT, Model
from axonc.compiler.ir.random import Key
from axonc.compiler.ir.rule import SECONDS_OF_DELAY, WEIGHT, Event, Rule
from axonc.compiler.ir.space import Positions
from axonc.compiler.ir.stimuli import Timing, Waveform
from axonc.compiler.ir.types import I32, I64, Array

# What a weight or a delay may depend on.
SYNAPSE = var("$synapse", I64)  # the synapse's id within its projection; see each connector
PRE = var("$pre", I32)  # the number of its source neuron, within that population
POST = var("$post", I32)  # the same for its target

ONE_STEP = const(1, I32)
SPIKES = "spikes"  # what a probe records, if not a state
SPIKE_READOUTS = ("count", "first")
VOLTAGE_READOUTS = ("mean", "last", "highest")
_BATCH = 1 << 22  # synapses that are drawn at a time


@dataclass(frozen=True, eq=False)
class Population:
    """Neurons of one model, numbered row-major.

    `values` has every parameter and every initial state, in its variable's type: a 0-d array if all neurons share
    it, else one value per neuron. A spike list has `schedule`: sorted rows of (step, neuron), repeats counting.
    """

    name: str
    shape: tuple[int, ...]
    model: Model
    values: Mapping[str, Array] = field(default_factory=dict)
    schedule: Array | None = None
    span: Span | None = None
    timing: Timing | None = None  # of a Poisson source that does not always fire alike; its model already follows it
    positions: Positions | None = None  # where its neurons are, if the model places them
    readout: str | None = None  # what makes one of its neurons a classifier's answer, if the model says

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def neurons(self) -> "Neurons":
        return Neurons(self.name, range(self.size))

    @property
    def stream_key(self) -> Key:
        """The key of its random numbers, if all its neurons have the same one."""
        return int(self.values["$key0"]), int(self.values["$key1"])

    def require_readout(self, readout: str) -> None:
        known = (*SPIKE_READOUTS, *VOLTAGE_READOUTS)
        if readout not in known:
            raise InputError(f"there is no readout '{readout}'", help=suggest(str(readout), known))
        if readout in SPIKE_READOUTS and self.model.spike is None:
            help = f"choose from {', '.join(VOLTAGE_READOUTS)}"
            raise InputError(f"the readout '{readout}' needs spikes, and '{self.name}' never fires", help=help)

    def tuned(self, values: Mapping[str, Array], model: Model | None = None) -> "Population":
        """A copy with some values changed. Given another model, `values` replaces all of them."""
        if model:
            return replace(self, model=model, values=values)
        return replace(self, values={**self.values, **values})

    def evaluate(self, expr: Expr, dt: float) -> Array:
        """An expression of parameters, initial state and dt: a 0-d array, or one value per neuron."""
        return evaluate(expr, {**self.values, DT.value: dt})


@dataclass(frozen=True, eq=False, slots=True)
class Neurons:
    """An ordered selection from one population. A *position* counts within the selection."""

    population: str
    indices: range | Array

    def __len__(self) -> int:
        return len(self.indices)

    @property
    def array(self) -> Array:
        indices = self.indices
        if isinstance(indices, range):
            return np.arange(indices.start, indices.stop, indices.step)
        return indices

    @property
    def extent(self) -> range:
        """The shortest run of neurons that contains the selection."""
        indices = self.indices
        if not len(indices):
            return range(0)
        if not isinstance(indices, range):
            return range(int(indices.min()), int(indices.max()) + 1)
        if indices.step == 1:
            return indices
        lowest, highest = sorted((indices[0], indices[-1]))
        return range(lowest, highest + 1)

    def take(self, positions: Array) -> Array:
        """The neurons at these positions, as int32."""
        indices = self.indices
        if not isinstance(indices, range):
            return np.asarray(indices[positions], np.int32)
        positions = positions.astype(np.int32, copy=False)
        if indices.start == 0 and indices.step == 1:
            return positions
        return np.asarray(positions * indices.step + indices.start)

    def positions(self, among: range | Array) -> Array:
        """The positions, ascending, whose neurons are in `among` (a run of neurons, or an array of them)."""
        indices = self.indices
        if not isinstance(among, range):
            return np.flatnonzero(np.isin(self.array, among))
        if isinstance(indices, range) and indices.step == 1:
            first = max(among.start, indices.start)
            stop = min(among.stop, indices.stop)
            return np.arange(first, stop) - indices.start
        neurons = self.array
        return np.flatnonzero((neurons >= among.start) & (neurons < among.stop))


class Synapses(NamedTuple):
    """Drawn synapses, one entry each. A weight or delay that all share is a broadcast view, so it costs no memory."""

    pre: Array  # int32, numbered within the source population
    post: Array  # int32, numbered within the target population
    weight: Array  # in the port's type
    delay: Array  # int32 steps
    id: Array  # int64


@dataclass(frozen=True, eq=False)
class Plasticity:
    """A rule, as one projection uses it.

    `params` are 0-d. A state starts at 0 unless `initial` has an expression for it: of `PRE` in the scope `pre`, of
    `POST` in `post`, and of those and `SYNAPSE` in `synapse`.

    The whole delay is axonal, so the rule sees a spike when it arrives, unless `axonal` (at least 1) gives that part.
    The rest is then dendritic: it is taken from the rule's `DELAY` state, and only holds back what was delivered.
    """

    rule: Rule
    params: Mapping[str, Array] = field(default_factory=dict)
    initial: Mapping[str, Expr] = field(default_factory=dict)
    reward: Neurons | None = None  # one neuron for all targets, or one for each; its spikes count in their own step
    axonal: Expr | None = None
    longest_delay: int | None = None  # if the rule assigns `DELAY`: the most that takes effect
    dendritic: float = 0.0  # the share of the delay that lies after the synapse; see `transforms/dendrites.py`

    def evaluate(self, expr: Expr, dt: float) -> float:
        """An expression of the parameters and dt."""
        return float(evaluate(expr, {**self.params, DT.value: dt}))


@dataclass(frozen=True, eq=False)
class WeightLayer:
    """The layer of a trained network that a projection was folded from. Only the metrics read it."""

    name: str  # projections that come from one layer share it
    is_nonzero: Array  # for each weight, as a kernel or as [output, input]. It is empty if there are no weights
    geometry: Connector | None = None  # if it is a convolution
    pooling: Connector | None = None  # the convolution that sums the source's windows into its inputs, if any
    pooling_weight: float = 1.0


@dataclass(frozen=True, eq=False, slots=True)
class Projection:
    """A rule for synapses. `weight` and `delay` are expressions of `SYNAPSE`, `PRE` and `POST`.

    A spike of step k arrives in step k + delay. The delay is the constant 0 (a same-step edge), or at least 1 on
    every synapse. A pass changes weights by wrapping the expression, so no synapse is drawn until it is needed.
    """

    name: str
    pre: Neurons
    post: Neurons
    connector: Connector
    weight: Expr
    delay: Expr = ONE_STEP
    port: str = DEFAULT_PORT
    span: Span | None = None
    plasticity: Plasticity | None = None  # `weight` and `delay` are then the initial values
    recorded: tuple[str, ...] = ()  # the variables of its synapses whose final values a recording has
    sampled_every: int = 0  # steps; if above 0, a recording has those variables over time too
    sends: str | None = None  # a state of the source, which multiplies the weights in every step, in place of spikes
    folded_from: WeightLayer | None = None

    @property
    def dendritic_share(self) -> float:
        return self.plasticity.dendritic if self.plasticity else 0.0

    @property
    def variables(self) -> set[str]:
        """The variables of its synapses that can be recorded."""
        states = self.plasticity.rule.states if self.plasticity else {}
        own = (name for name, state in states.items() if state.scope == "synapse" and not name.startswith("$"))
        return {WEIGHT, SECONDS_OF_DELAY, *own}

    @property
    def event_neurons(self) -> Mapping[Event, Neurons | None]:
        """The neurons whose spikes make each event of its rule."""
        reward = self.plasticity.reward if self.plasticity else None
        return {"pre": self.pre, "post": self.post, "reward": reward}

    @property
    def event_populations(self) -> tuple[str, str, str | None]:
        """The populations whose spikes a rule sees: the source, the target and the reward."""
        reward = self.event_neurons["reward"]
        reward_population = None if reward is None else reward.population
        return self.pre.population, self.post.population, reward_population

    @property
    def axonal_delay(self) -> Expr:
        """The part of the delay that passes before a rule sees the spike."""
        if self.plasticity is None or self.plasticity.axonal is None:
            return self.delay
        return self.plasticity.axonal

    @property
    def is_same_step(self) -> bool:
        return self.delay.is_const and self.delay.value == 0

    def synapses(self, onto: range | Array | None = None) -> Synapses:
        """The synapses onto some neurons of the target population (by default all), by target position, then id."""
        positions = np.arange(len(self.post)) if onto is None else self.post.positions(onto)
        return self.realise(self.connector.draw(positions))

    def batches(self) -> Iterator[Synapses]:
        """All synapses, a few million at a time."""
        targets = len(self.post)
        stride = max(1, int(_BATCH * targets / max(self.connector.expected_count, 1)))
        for start in range(0, targets, stride):
            positions = np.arange(start, min(start + stride, targets))
            yield self.realise(self.connector.draw(positions))

    def realise(self, wiring: Wiring) -> Synapses:
        """Gives drawn positions their neurons, weights and delays."""
        pre = self.pre.take(wiring.pre)
        post = self.post.take(wiring.post)
        known = {SYNAPSE.value: wiring.id, PRE.value: pre, POST.value: post}
        weight = np.broadcast_to(evaluate(self.weight, known), pre.shape)
        delay = np.broadcast_to(evaluate(self.delay, known), pre.shape)
        return Synapses(pre, post, weight, delay, wiring.id)


@dataclass(frozen=True, eq=False)
class Probe:
    """Records a state, a formula or `SPIKES` of some neurons. There is at most one probe per population and variable.

    Sessions and targets see only probes of states in every step: `lower_probes` gives those.
    """

    neurons: Neurons
    variable: str = SPIKES
    span: Span | None = None
    interval: int = 1  # the steps from one sample to the next
    formula: Expr | None = None  # of states and parameters; `variable` is then its name
    unit: str = ""  # of the formula
    parameters: Mapping[str, Array] = field(default_factory=dict)  # the population's, that the formula reads

    @property
    def states(self) -> list[str]:
        """The states that it reads."""
        if self.formula is not None:
            return [name for name in variables(self.formula) if name not in self.parameters]
        return [] if self.variable == SPIKES else [self.variable]

    @property
    def name(self) -> str:
        return f"{self.neurons.population}.{self.variable}"


@dataclass(frozen=True, eq=False)
class Current:
    """A waveform that is added to a parameter of some neurons. Its name is not that of a population or a projection."""

    name: str
    neurons: Neurons
    waveform: Waveform
    parameter: str
    span: Span | None = None


@dataclass(frozen=True, eq=False)
class Network:
    """A whole model. Every front end makes one, and every pass takes and returns one."""

    dt: float  # the step, in seconds
    populations: tuple[Population, ...]
    projections: tuple[Projection, ...] = ()
    probes: tuple[Probe, ...] = ()
    steps: int | None = None  # the run length that the model asks for, if any
    seed: int = 0  # already part of every random stream's key
    reading: tuple[str, ...] = ()  # the choices made for a file that leaves some open, which every report repeats
    columns: Columns | None = None  # if the populations are layers, and their inputs
    currents: tuple[Current, ...] = ()
    # Whether dt is only what an exporter assumed, as in a trained network. A chip then keeps its own pace.
    dt_is_arbitrary: bool = False
    # For some populations, the most neurons that a SpiNNaker core may hold, as a script for sPyNNaker can ask.
    neurons_per_core: Mapping[str, int] = field(default_factory=dict)

    def with_readouts(self, readouts: Mapping[str, str]) -> "Network":
        """A copy in which each named population has the given readout."""
        populations = (replace(each, readout=readouts.get(each.name, each.readout)) for each in self.populations)
        return replace(self, populations=tuple(populations))

    @cached_property
    def by_name(self) -> Mapping[str, Population]:
        return {population.name: population for population in self.populations}

    def __getitem__(self, name: str) -> Population:
        return self.by_name[name]

    @cached_property
    def incoming(self) -> Mapping[str, list[Projection]]:
        """Each population's incoming projections, by name: the order in which their weights are summed."""
        incoming: dict[str, list[Projection]] = {name: [] for name in self.by_name}
        for projection in sorted(self.projections, key=lambda projection: projection.name):
            incoming[projection.post.population].append(projection)
        return incoming

    @cached_property
    def plastic(self) -> Mapping[str, Projection]:
        """The projections that have a rule, by name: the order in which they deliver."""
        plastic = [projection for projection in self.projections if projection.plasticity]
        plastic.sort(key=lambda projection: projection.name)
        return {projection.name: projection for projection in plastic}

    @cached_property
    def probed_states(self) -> Mapping[str, frozenset[str]]:
        """The recorded states of each population, by name."""
        probed = dict.fromkeys(self.by_name, frozenset[str]())
        for probe in self.probes:
            probed[probe.neurons.population] |= set(probe.states)
        return probed

    def channels_of(self, projection: Projection) -> list[tuple[str, str]]:
        """The target population, with each input channel of the projection's port."""
        target = self[projection.post.population]
        port = target.model.ports[projection.port]
        return [(target.name, channel.value) for channel in port.channels(projection.port)]

    @property
    def neuron_count(self) -> int:
        return sum(population.size for population in self.populations)

    def __repr__(self) -> str:
        sizes = f"{self.neuron_count:,} neurons in {len(self.populations):,} populations"
        return f"<Network: {sizes}, {len(self.projections):,} projections>"

    def _repr_html_(self) -> str:
        populations = [(p.name, " × ".join(map(str, p.shape)), p.model.name) for p in self.populations]
        projections = [
            (p.name, p.pre.population, p.post.population, round(p.connector.expected_count)) for p in self.projections
        ]
        caption = f"{self.neuron_count:,} neurons, in steps of {self.dt * 1e3:g} ms"
        population_table = html_table(caption, ("population", "shape", "model"), populations)
        projection_table = html_table("", ("projection", "from", "to", "synapses"), projections)
        return population_table + projection_table
