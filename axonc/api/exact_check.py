"""Runs a build's emulator and the reference interpreter on the lowered network, and says where they first differ."""

from collections.abc import Sequence
from dataclasses import replace
from itertools import product

from axonc.api.build import Build
from axonc.api.overflows import watch_overflows, with_overflow_counts
from axonc.api.running import emulator_threads
from axonc.compiler.diagnostics import BuildFault
from axonc.compiler.ir.axons import canonical_wiring
from axonc.compiler.ir.columns import SEGMENT_STATES, SYNAPSES, Pathway
from axonc.compiler.ir.network import Network, Probe, Projection
from axonc.compiler.ir.rule import WEIGHT
from axonc.compiler.lowered import Interface
from axonc.compiler.transforms.instrument import DIGEST, with_digests
from axonc.runtime.checks.exact import Difference, first_difference, trace_back
from axonc.runtime.engines.start import plan_threads, start_engine
from axonc.runtime.overflows import Overflow
from axonc.runtime.recording.recording import Recording
from axonc.runtime.recording.synapses import recorded_finals, recorded_histories
from axonc.runtime.recording.trials import Watch, record
from axonc.runtime.session import Session
from axonc.runtime.stimulus import Stimulus
from axonc.targets.common.target import Emulator


class ExactCheck:
    """`run` fills in the attributes. The recordings are in the lowered network's terms."""

    reference: Recording

    def __init__(
        self, build: Build, interface: Interface, probes: Sequence[Probe], stimulus: Stimulus, threads: int | None
    ) -> None:
        """`interface` is the build's, with all that the checks record."""
        self._build = build
        self._probes = probes
        self._stimulus = stimulus
        self._threads = threads
        self._lowered = build.lowered.network
        histories = recorded_histories(interface)
        self._watch = Watch(probes, self._lowered.by_name, recorded_finals(interface), histories=histories)
        self.emulated: Recording | None = None  # stays None if the emulator rejects the files
        self.virtual_chips: dict[str, Recording] = {}  # these run only if the build is exact
        self.difference: Difference | None = None
        self.overflow: Overflow | None = None  # the first that the build did not foresee
        self.mismatch: str | None = None  # why the build is not exact, in words
        self.unread: list[str] = []  # the states of the lowered network that the emulator cannot give

    def run(self) -> None:
        try:
            with self._build.reading_tables():
                self._compare()
        except BuildFault as fault:
            self.mismatch = "the emulator rejects the emitted files\n" + str(fault)
            self._run_reference(self._lowered, self._watch)

    def _record(self, session: Session, watch: Watch, label: str, at_once: int = 1) -> Recording:
        return record(session, watch, self._stimulus, self._lowered.dt, at_once=at_once, label=label)

    def _run_reference(self, network: Network, watch: Watch) -> Session:
        session = start_engine("reference", network, self._probes, threads=1)
        _, processes = plan_threads(None, self._stimulus.trials, self._threads)
        label = "running the reference"
        self.reference = record(session, watch, self._stimulus, self._lowered.dt, processes=processes, label=label)
        return session

    def _compare(self) -> None:
        emulator = self._build.emulator()
        network = with_digests(self._lowered, emulator.keep_digests(self._lowered))
        overflows = watch_overflows(self._build.interface, emulator)
        per_trial, at_once = emulator_threads(emulator, self._stimulus, self._threads)
        with emulator.start(self._probes, per_trial) as session:
            comparable, self.unread = _comparable_states(network, session)
            finals = list(dict.fromkeys([*comparable, *self._watch.finals]))
            watch = self._watch._replace(finals=finals)
            emulated = self._record(session, watch._replace(after_chunk=overflows.look), "emulating", at_once)
            self.overflow = overflows.first
            self.emulated = replace(emulated, cost=with_overflow_counts(emulator.cost(session, emulated), overflows))
            reference = self._run_reference(network, watch)
            symptom = first_difference(self.reference, emulated, self._probes)
            if symptom:
                self.difference = trace_back(symptom, (reference, session), finals, self._stimulus)
                place = _place(self.difference, network, emulator)
                self.mismatch = _in_words(self.difference, place, emulated.trials)
                return
        for name, chip in emulator.virtual_chips().items():
            with chip.start(self._probes, per_trial) as session:
                self.virtual_chips[name] = self._record(session, self._watch, f"emulating {name}", at_once)


def _comparable_states(network: Network, emulated: Session) -> tuple[list[tuple[str, str]], list[str]]:
    """The states of neurons, synapses and segments that the emulator has too, and the names of those that it lacks."""
    states = []
    for population in network.populations:
        states += [(population.name, state) for state in population.model.states]
    states += _synapse_states(network, emulated)
    readable = []
    unread = []
    for owner, state in states:
        if _can_read(emulated, owner, state):
            readable.append((owner, state))
        else:
            unread.append(f"{owner}.{state}")
    if network.columns:
        readable += product(network.columns.dendrites, SEGMENT_STATES)
    return readable, unread


def _synapse_states(network: Network, emulated: Session) -> list[tuple[str, str]]:
    """The states of all plastic projections. The emulator must have every synapse of each."""
    states = []
    for name, projection in network.plastic.items():
        assert projection.plasticity
        found = len(emulated.read(name, WEIGHT)) if _can_read(emulated, name, WEIGHT) else 0
        expected = projection.connector.count()
        if found != expected:
            raise BuildFault(f"'{name}' has {found:,} plastic synapses on the emulator, and {expected:,} in the model")
        if expected:
            variables = projection.plasticity.rule.variables
            states += [(name, state) for state, declared in variables.items() if declared.scope == "synapse"]
    return states


def _can_read(session: Session, population: str, state: str) -> bool:
    try:
        session.read(population, state)
    except KeyError:  # the chip may hold a state of the lowered model in another form, or not at all
        return False
    return True


def _place(difference: Difference, network: Network, emulator: Emulator) -> str:
    """What differs, and where it is on the chip."""
    name = difference.population
    if network.columns and name in network.columns.dendrites:
        return _segment_place(difference, network.columns.dendrites[name], emulator)
    if name in network.plastic:
        return _synapse_place(network.plastic[name], difference.neuron, emulator)
    return f"neuron {difference.neuron} of population '{name}' ({emulator.locate(name, difference.neuron)})"


def _segment_place(difference: Difference, pathway: Pathway, emulator: Emulator) -> str:
    def segment_in_words(row: int) -> str:
        cell, segment = divmod(row, pathway.segments.per_cell)
        where = emulator.locate(pathway.post, cell)
        return f"segment {segment} of '{pathway.name}' on cell {cell} of '{pathway.post}' ({where})"

    if difference.variable == SYNAPSES:  # the only state with one value for each segment
        return segment_in_words(difference.neuron)
    row, slot = divmod(difference.neuron, pathway.segments.capacity)
    return f"synapse {slot} of {segment_in_words(row)}"


def _synapse_place(projection: Projection, synapse: int, emulator: Emulator) -> str:
    synapses = projection.realise(canonical_wiring(projection))
    pre = int(synapses.pre[synapse])
    post = int(synapses.post[synapse])
    where = emulator.locate(projection.post.population, post)
    return f"the synapse of '{projection.name}' from neuron {pre} to neuron {post} ({where})"


def _in_words(difference: Difference, place: str, trials: int) -> str:
    when = "before step 0" if difference.step < 0 else f"in step {difference.step}"
    trial = f" of trial {difference.trial}" if trials > 1 else ""
    variable = "the digest of its states" if difference.variable == DIGEST else difference.variable
    return (
        f"the runs first differ {when}{trial}, at {place}:"
        f" {variable} = {difference.found} on the emulator, {difference.expected} on the reference"
    )
