"""The contents of a recording. `recording.py` adds the ways to show, convert and save them."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property, partial

from axonc.compiler.diagnostics import suggest
from axonc.compiler.ir.network import SPIKES, Probe
from axonc.compiler.ir.types import Array
from axonc.runtime.recording.deferred import Deferred


@dataclass(frozen=True, eq=False, repr=False)
class RecordedData(Mapping[str, Array]):
    """Arrays by name, and what is needed to read them. `Recording` lists the names."""

    arrays: Mapping[str, Array]
    dt: float  # seconds
    steps: int  # of each trial
    trials: int = 1
    counts: Mapping[str, Array] = field(default_factory=dict)  # [trial, neuron] spikes of every population
    finals: Mapping[tuple[str, str], Array] = field(default_factory=dict)  # [trial, neuron] by population and state
    run_seconds: float = 0.0  # the time loop alone
    figures: Mapping[str, float] = field(default_factory=dict)  # about how it ran, such as the traffic between ranks
    probes: Sequence[Probe] = ()  # what was recorded of populations
    units: Mapping[str, str] = field(default_factory=dict)  # of each trace
    # [trial, sample, synapse] by projection and state, as a session has them.
    histories: Mapping[tuple[str, str], Array] = field(default_factory=dict)
    _known_totals: Mapping[str, int] = field(default_factory=dict)  # of spikes whose rows are made only when read

    def __getitem__(self, key: str) -> Array:
        if key not in self.arrays:
            raise KeyError(f"'{key}' was not recorded: {suggest(str(key), self.arrays)}")
        return self.arrays[key]

    def __contains__(self, key: object) -> bool:
        return key in self.arrays

    def __iter__(self) -> Iterator[str]:
        return iter(self.arrays)

    def __len__(self) -> int:
        return len(self.arrays)

    @property
    def spikes(self) -> Mapping[str, Array]:
        """The spike rows of each recorded population."""
        suffix = f".{SPIKES}"
        keys = {key.removesuffix(suffix): key for key in self.arrays if key.endswith(suffix)}
        if isinstance(self.arrays, Deferred):
            return Deferred({name: partial(self.arrays.__getitem__, key) for name, key in keys.items()})
        return {name: self.arrays[key] for name, key in keys.items()}

    @cached_property
    def spike_totals(self) -> dict[str, int]:
        """How many rows each of `spikes` has."""
        known = self._known_totals
        spikes = self.spikes
        return {name: known[name] if name in known else len(spikes[name]) for name in spikes}

    @property
    def traces(self) -> dict[str, Array]:
        """Each recorded state or formula of a population, as [trial, sample, recorded neuron]."""
        return {probe.name: self.arrays[probe.name] for probe in self.probes if probe.variable != SPIKES}

    def interval(self, trace: str) -> int:
        """The steps from one sample of a trace to the next. The first is taken at the end of that many."""
        intervals = {probe.name: probe.interval for probe in self.probes}
        if trace not in intervals:
            raise KeyError(f"'{trace}' is not a recorded trace: {suggest(str(trace), intervals)}")
        return intervals[trace]
