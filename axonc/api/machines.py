"""What runs under a closed loop, an engine or a build's emulator, and how each takes a change of the model.

Where a session can change in place, it does. Otherwise a new session is started for the changed model, and takes over
the old one's state. For a build that means compiling the changed model with the same options and calibration, so the
emulator still reads only emitted files.
"""

from abc import ABC, abstractmethod
from collections.abc import Collection, Mapping
from contextlib import AbstractContextManager, nullcontext

import numpy as np

from axonc.api.build import Build
from axonc.api.overflows import overflow_fault, watch_overflows
from axonc.api.rebuilding import Rebuilder, fixed
from axonc.api.running import emulator_threads
from axonc.compiler.diagnostics import InputError
from axonc.compiler.ir.evaluate import evaluate
from axonc.compiler.ir.expr import variables
from axonc.compiler.ir.model import DT
from axonc.compiler.ir.network import POST, Network, Population
from axonc.compiler.ir.types import Array
from axonc.compiler.lowered import Interface, Lowered, View, lower_probes
from axonc.compiler.transforms.coupling import replicas_of
from axonc.compiler.transforms.current_sources import current_source
from axonc.compiler.transforms.divergence import with_fault_states
from axonc.runtime.engines.start import plan_threads, start_engine
from axonc.runtime.session import Session
from axonc.runtime.snapshot import Snapshot
from axonc.runtime.stimulus import Stimulus
from axonc.targets.common.target import Decoder, Emulator


class Machine(ABC):
    network: Network  # the model as written, with every change so far
    lowered: Lowered
    interface: Interface

    def __init__(self, threads: int | None) -> None:
        self._threads = threads
        self._learning: dict[str, bool] = {}
        self._session: Session

    @property
    def session(self) -> Session:
        return self._session

    @abstractmethod
    def set(self, changed: Network, name: str, parameters: Collection[str]) -> None:
        """Goes on with a network in which only these parameters of one part differ."""

    @abstractmethod
    def change(self, changed: Network) -> None:
        """Goes on with any other network."""

    def write_weights(self, changed: Network, name: str) -> None:
        """Goes on with a network in which only the weights of one static projection differ."""
        self.change(changed)

    def emulating(self) -> AbstractContextManager[None]:
        return nullcontext()

    def require_no_overflow(self, since: int, inputs: Mapping[str, Array]) -> None:  # noqa: B027
        """Looks at the steps that the session has just run on these inputs."""

    def forget_overflows(self) -> None:  # noqa: B027
        """The session's neurons have returned to their initial state."""

    def learn(self, projection: str, enabled: bool) -> None:
        self._set_learning(self.session, projection, enabled)
        self._learning[projection] = enabled

    def close(self) -> None:
        self._session.close()

    def _hand_over(self, successor: Session, snapshot: Snapshot) -> None:
        try:
            successor.resume(snapshot)
        except BaseException:
            successor.close()
            raise
        self._session.close()
        self._session = successor

    def _restore_learning(self) -> None:
        self._learning = {name: enabled for name, enabled in self._learning.items() if name in self.network.plastic}
        for name, enabled in self._learning.items():
            self._set_learning(self._session, name, enabled)

    def _set_learning(self, session: Session, projection: str, enabled: bool) -> None:
        session.set_learning(projection, enabled)


class Engine(Machine):
    def __init__(self, network: Network, engine: str, threads: int | None) -> None:
        super().__init__(threads)
        self._engine = engine
        self._adopt(network)
        self._session = self._start()
        self._is_stale = False

    @property
    def session(self) -> Session:
        """Several changes in a row start only one new session."""
        if self._is_stale:
            self._hand_over(self._start(), self._session.snapshot())
            self._restore_learning()
            self._is_stale = False
        return self._session

    def set(self, changed: Network, name: str, parameters: Collection[str]) -> None:
        if self._is_stale or not self._set_in_place(changed, name, parameters):
            self.change(changed)
        self._note_values(changed)

    def write_weights(self, changed: Network, name: str) -> None:
        projection = next(projection for projection in changed.projections if projection.name == name)
        if self._is_stale or not self._session.rewrite_weights(projection):
            self.change(changed)
        self._note_values(changed)

    def change(self, changed: Network) -> None:
        if changed.columns or self.network.columns:
            raise InputError("a model with layers cannot be changed in the middle of a run", help="start a new Loop")
        self._adopt(changed)
        self._is_stale = True

    def _note_values(self, network: Network) -> None:
        """For a network whose inputs and records, and so its interface, are as before."""
        self.network = network
        self.lowered = Lowered(network)

    def _adopt(self, network: Network) -> None:
        self._note_values(network)
        self.interface = Interface.of(network)

    def _start(self) -> Session:
        per_trial, _ = plan_threads(self.network, 1, self._threads)
        probes = lower_probes(self.network.probes, {})
        return start_engine(self._engine, with_fault_states(self.network), probes, per_trial)

    def _set_in_place(self, changed: Network, name: str, parameters: Collection[str]) -> bool:
        if name not in changed.by_name and name not in changed.plastic:
            sender = _sender(changed, name)
            has_room = sender.size == len(self._session.spike_counts(name))
            if has_room:
                self._session.tune(name, sender.values, sender.model)
            return has_room
        population = changed.by_name.get(name)
        if population and population.schedule is not None:
            self._session.reschedule(name, population.schedule)
        elif population and population.model.is_random_source:
            self._session.tune(name, population.values, population.model)
        else:
            values = _parameters(changed, name)
            self._session.tune(name, {parameter: values[parameter] for parameter in parameters})
        return True


class Chip(Machine):
    def __init__(self, build: Build, threads: int | None) -> None:
        super().__init__(threads)
        self._build = build
        self._rebuilder = Rebuilder(build)
        self.network = build.network
        self.lowered = build.lowered
        self.interface = build.interface
        with self.emulating():
            self._emulator = build.emulator()
            self._session = self._start(self._emulator, self.interface)

    def emulating(self) -> AbstractContextManager[None]:
        return self._build.reading_tables()

    def _set_learning(self, session: Session, projection: str, enabled: bool) -> None:
        for name in (projection, *replicas_of(self.network, projection)):
            session.set_learning(name, enabled)

    def set(self, changed: Network, name: str, parameters: Collection[str]) -> None:
        if self._set_in_place(changed, name, parameters):
            self.network = changed
            return
        what = f"'{min(parameters)}' of '{name}'"
        if name in changed.plastic and not self.lowered.views.get(name, View()).unrecorded:
            raise fixed(what, "it decides how the rule's variables are stored")
        self._rebuild(changed, what)

    def change(self, changed: Network) -> None:
        self._rebuild(changed, "this part of the model")

    def _rebuild(self, changed: Network, what: str) -> None:
        lowered, emulator, snapshot = self._rebuilder.rebuilt(changed, self._emulator, self._session, what)
        interface = Interface.of(changed, lowered)
        with self.emulating():
            self._hand_over(self._start(emulator, interface), snapshot)
        self.network = changed
        self.lowered = lowered
        self.interface = interface
        self._emulator = emulator
        self._restore_learning()

    def require_no_overflow(self, since: int, inputs: Mapping[str, Array]) -> None:
        if any(fed.any() for fed in inputs.values()):
            self._rebuilder.sample = inputs
        overflow = self._overflows.look(self._session, 0, since, inputs)
        if overflow:
            raise overflow_fault(self._build, overflow, stimulus=None)

    def forget_overflows(self) -> None:
        self._overflows.forget()

    def _start(self, emulator: Emulator, interface: Interface) -> Session:
        self._overflows = watch_overflows(interface, emulator)
        per_trial, _ = emulator_threads(emulator, Stimulus(1), self._threads)
        return emulator.start(lower_probes(interface.probes, interface.views), per_trial)

    def _set_in_place(self, changed: Network, name: str, parameters: Collection[str]) -> bool:
        """A source stays as it was written, and a target may give formulas for its own parameters."""
        population = changed.by_name.get(name)
        if population and population.model.is_source:
            on_chip = self.lowered.network
            if on_chip[name].model.kind != population.model.kind or on_chip.dt != changed.dt:
                return False
            is_timed = population.timing or self.network[name].timing or population.schedule is not None
            if is_timed and not isinstance(self._emulator, Decoder):  # its program and its files hold the times
                return False
            if population.schedule is not None:
                self._session.reschedule(name, population.schedule)
            else:
                self._session.tune(name, population.values, population.model)
            return True

        formulas = self.lowered.views.get(name, View()).settings
        if replicas_of(changed, name) or not set(parameters) <= variables(*formulas.values()).keys():
            return False
        known = dict(_parameters(changed, name))
        known[DT.value] = np.array(changed.dt)
        known[POST.value] = np.arange(population.size if population else 0)
        affected = {key: formula for key, formula in formulas.items() if variables(formula).keys() & set(parameters)}
        self._session.tune(name, {key: evaluate(formula, known) for key, formula in affected.items()})
        return True


def _parameters(network: Network, name: str) -> Mapping[str, Array]:
    """Of a population or of a projection's rule."""
    if name in network.by_name:
        return network[name].values
    plasticity = network.plastic[name].plasticity
    assert plasticity
    return plasticity.params


def _sender(network: Network, name: str) -> Population:
    """The population that stands for a current on an engine."""
    current = next(current for current in network.currents if current.name == name)
    type = network[current.neurons.population].model.params[current.parameter].type
    return current_source(current, type, network.dt)
