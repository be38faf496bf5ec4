"""The interface of a target: lower, map and emit a network, and emulate what was emitted."""

from abc import ABC, abstractmethod
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any, Generic, NamedTuple, TypeVar

from axonc.compiler.diagnostics import InputError, Span
from axonc.compiler.ir.network import Network, Population, Probe
from axonc.compiler.lowered import Calibration, Change, Lowered
from axonc.compiler.mapping.objective import Estimate, Objective
from axonc.compiler.transforms.bias_currents import Bias
from axonc.compiler.transforms.chip_currents import Carrier
from axonc.compiler.transforms.instrument import with_digests
from axonc.runtime.engines.ranks import ALONE
from axonc.runtime.engines.start import start_engine
from axonc.runtime.recording.loads import MachineLoad
from axonc.runtime.recording.recording import Cost as Cost
from axonc.runtime.recording.recording import Recording
from axonc.runtime.session import Session
from axonc.targets.common.engine_only import Couplings
from axonc.targets.common.floorplan import Floorplan

Plan = TypeVar("Plan")

_NO_LOADER = "this target has no way to put its files on a chip"


@dataclass(frozen=True)
class Usage:
    """How full one resource is, on the core or chip where it is fullest."""

    resource: str
    used: float
    capacity: float
    where: str
    each: Sequence[float] = field(default=(), repr=False)  # every core's use, if the floorplan does not give it


@dataclass(frozen=True)
class Footprint:
    """What a mapped network takes."""

    cores: int
    chips: int
    modelled_step_seconds: float  # estimated before any run
    usage: tuple[Usage, ...] = ()
    changes: tuple[Change, ...] = ()  # those that depend on the cut: relays, copies, delay extensions
    figures: Mapping[str, Any] = field(default_factory=dict)  # further JSON values, such as link hops
    why_not_loadable: str | None = _NO_LOADER  # what is missing to put the build on the real chip; None if nothing is
    loads: MachineLoad = field(default=MachineLoad(), repr=False)  # of each core, estimated before any run
    modelled_step_joules: float | None = None  # estimated with `modelled_step_seconds`, where a target does
    objective: Objective | None = None  # what the mapper minimised, where it has a choice

    @property
    def estimate(self) -> Estimate:
        return Estimate(self.modelled_step_seconds, self.modelled_step_joules or 0.0)


@dataclass(frozen=True)
class Listing:
    """A titled table or a piece of code, which `inspect` shows in the terminal or in a page."""

    title: str
    columns: Sequence[str] = ()
    rows: Sequence[Sequence[object]] = ()
    text: str = ""
    language: str = "text"
    spans: Sequence[Span] = ()  # the lines of the model behind it


class Setup(NamedTuple):
    options: Mapping[str, object]  # as given to `-O`
    machine: Mapping[str, Any] | None  # the content of a file for `--machine`


class Target(ABC, Generic[Plan]):
    """`Plan` is the target's own record of where everything goes."""

    core_word = "cores"  # what `Footprint.cores` counts
    format_version = 2  # the build format in which this target's files last changed; older builds are migrated
    # Whether thousands of spikes of an input in a step are one message, and so can stand for a value.
    takes_large_counts = False
    # How an injected current reaches a neuron that has no current source: see `chip_currents.py`.
    sends_currents_as: Carrier = "spikes"
    # Whether some of its neurons have current sources of their own; `bias_of` says which.
    has_current_sources = False
    loads_without_synapses = False  # whether `load` and `floorplan` work on a build that is only mapped
    couplings = Couplings()  # which of the kinds in docs/guides/coupling.md `lower` takes
    has_objectives = False  # whether it takes the options of `ObjectiveOptions`
    learns = False  # whether `lower` takes projections that have a rule; see docs/internals/adding-a-target.md

    @abstractmethod
    def __init__(self, name: str, options: Mapping[str, object], machine: Path | None) -> None:
        """`options` are those of `-O`, as text or as Python values: see `configure` in `options.py`."""

    def for_columns(self) -> "Target[Any] | None":
        """What takes this target's place for a model with layers, if the chip can run one."""
        return None

    @abstractmethod
    def lower(self, network: Network, calibrate: Calibration) -> Lowered:
        """Fixes arithmetic and timing, whatever the later cut. Raises `DoesNotFit`.

        The network has been retimed, so every delay is at least one step.
        """

    @abstractmethod
    def map(self, lowered: Lowered) -> tuple[Plan, Footprint]:
        """Legalises, partitions, places and routes. Raises `DoesNotFit`.

        `lowered.activity()` is the measured activity. Nothing else may come from `lower`, since a build of an
        older format is migrated by mapping its stored `Lowered` again, on a new instance.
        """

    def map_to_resume(self, lowered: Lowered, due: Collection[tuple[str, str]]) -> Plan:
        """Maps a build that takes over from a running one, with input due at these populations and channels."""
        plan, _ = self.map(lowered)
        return plan

    @abstractmethod
    def emit(self, plan: Plan, folder: Path, *, synapses: bool) -> Any:
        """Writes what the chip gets into `folder`, leaving out the synapse images unless `synapses` is set.

        Returns the manifest's map of inputs and outputs (where each population's neurons are), as JSON values.
        """

    def bias_of(self, lowered: Population) -> Bias | None:
        """The parameter that the chip's own current sources add to, if this population has them."""
        return None

    @staticmethod
    def stored_setup(folder: Path, io_map: Any, options: Mapping[str, str]) -> Setup:
        """The options and the machine with which to map an old build again, given its emitted files and its options."""
        return Setup(options, machine=None)

    @staticmethod
    @abstractmethod
    def load(folder: Path, io_map: Any) -> "Emulator":
        """Reads emitted files, and nothing else. Raises `BuildFault` if they break a limit of the chip."""


class Emulator(ABC):
    """A loaded build. Its sessions speak of the lowered network's populations, states and steps."""

    # The number of threads that one step can keep busy. If it is more than one, trials run in turn.
    parts = 1

    @abstractmethod
    def start(self, probes: Sequence[Probe], threads: int) -> Session:
        """`probes` may ask for any population's spikes, and for the states that the lowered network probes."""

    @abstractmethod
    def cost(self, session: Session, recording: Recording) -> Cost:
        """`recording` is this session's: `counts` of every population, and the spikes of all that are not sources."""

    @abstractmethod
    def locate(self, population: str, neuron: int) -> str:
        """Where a neuron is, such as 'chip 0, core 3, compartment 17'."""

    @abstractmethod
    def describe_core(self, core: int) -> list[Listing]:
        """One core's tables, decoded. Cores count from 0 to `Footprint.cores` - 1."""

    @abstractmethod
    def describe_neuron(self, population: str, neuron: int) -> list[Listing]:
        """One neuron's settings, and the path of its spikes to their synapses."""

    @abstractmethod
    def floorplan(self) -> Floorplan:
        """The machine as the report draws it."""

    def keep_digests(self, lowered: Network) -> Mapping[str, Sequence[str]]:
        """Makes later sessions keep a running digest of states, where they can. Returns which, by population."""
        return {}

    def virtual_chips(self) -> Mapping[str, "Emulator"]:
        """The same tables on imperfect chips, by name. `validate` reports the fidelity of each."""
        return {}

    def virtual_chip(self, seed: int) -> "Emulator":
        """The same tables on the imperfect chip that this seed draws."""
        raise InputError("this target's chips are all alike, so it has no virtual chips", help="run the build itself")


class Decoder(Emulator):
    """An emulator that rebuilds a network from the tables, for the native engine to run.

    That network has every population of the lowered one under the same name, numbering and state names, with the
    values and the synapses found in the tables. It may have more, such as relays.

    In a distributed run `ranks` is set before decoding, and only the synapses onto `ranks.own(...)` are needed.
    """

    ranks = ALONE

    @abstractmethod
    def decode(self) -> Network: ...

    @cached_property
    def network(self) -> Network:
        return self.decode()

    def keep_digests(self, lowered: Network) -> Mapping[str, Sequence[str]]:
        decoded = {p.name: p.model for p in self.network.populations if not p.model.emitted}
        states = {
            p.name: tuple(name for name in p.model.states if name in decoded[p.name].states)
            for p in lowered.populations
            if p.name in decoded
        }
        self.network = with_digests(self.network, states)
        return states

    def start(self, probes: Sequence[Probe], threads: int) -> Session:
        return start_engine("native", self.network, probes, threads, self.ranks)
