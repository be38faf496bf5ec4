"""Runs trials on a session, and gathers a recording."""

import queue
import threading
import time
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from itertools import chain
from typing import NamedTuple, TypeAlias

import numpy as np

from axonc.compiler import progress
from axonc.compiler.ir.network import SPIKES, Probe
from axonc.compiler.ir.types import Array
from axonc.compiler.lowered import lower_probes
from axonc.runtime.needs import require_recording
from axonc.runtime.processes import forked_map
from axonc.runtime.recording.recording import Recording
from axonc.runtime.recording.sampling import of_neurons, sampled, trace_arrays
from axonc.runtime.session import Observed, Session
from axonc.runtime.spool import BLOCK_BYTES, Spool, blocks
from axonc.runtime.stimulus import Stimulus

# A chunk is the steps of one call to `advance`.
_FIRST_CHUNK = 512
_SHORTEST_CHUNK = 16
_FASTEST_GROWTH = 16.0  # from one chunk to the next
_CHUNK_SECONDS = 0.1  # chunks grow to about this, so that progress shows and Ctrl-C is heard
_WORTH_FORKING_SECONDS = 2.0
_LEAST_SECONDS = 1e-9  # keeps a division finite

# Beside the final states of a population that lags: its spike counts in the steps that stand for the model's.
MODEL_COUNTS = "$counts"


class History(NamedTuple):
    """A state of a projection's synapses, to be read at an interval."""

    projection: str
    state: str
    interval: int  # steps
    lag: int  # the steps by which the projection runs late

    def steps_to_sample(self, done: int) -> int:
        """How many more steps end with the next sample."""
        since_start = max(done - self.lag, 0)
        return self.lag + (since_start // self.interval + 1) * self.interval - done


class Watch(NamedTuple):
    """What to take from each trial."""

    probes: Sequence[Probe]
    counted: Iterable[str] = ()  # populations whose spikes are counted
    finals: Iterable[tuple[str, str]] = ()  # the (population, state) pairs that are read at its end
    histories: Sequence[History] = ()
    check: Callable[[Session, int], None] | None = None  # is given the session and the trial at its end, and may raise
    # Is called after each chunk with the session, the trial, and the chunk's first step and inputs. It may raise too.
    after_chunk: Callable[[Session, int, int, Mapping[str, Array]], object] | None = None

    @property
    def spooled(self) -> list[str | History]:
        """What grows with the length of a trial."""
        return [*(probe.name for probe in self.probes), *self.histories]


_Spools: TypeAlias = dict[str | History, Spool]  # by `Watch.spooled`


class _Trial(NamedTuple):
    spools: _Spools  # which have its rows
    counts: dict[str, Array]  # by population
    finals: dict[tuple[str, str], Array]  # by population and state
    seconds: float  # spent in `advance`


def record(
    session: Session,
    watch: Watch,
    stimulus: Stimulus,
    dt: float,
    *,
    at_once: int = 1,
    processes: int = 1,
    label: str = "running",
) -> Recording:
    """Runs up to `at_once` trials side by side, if the session can fork.

    A session that is all Python may have its trials shared among `processes` instead, if they take long.
    """
    require_recording(watch.probes, stimulus, 0)
    stopped = threading.Event()
    with ExitStack() as stack:
        advance = stack.enter_context(progress.task(label, stimulus.trials * stimulus.steps))
        idle: queue.SimpleQueue[Session] = queue.SimpleQueue()
        idle.put(session)
        for _ in range(min(at_once, stimulus.trials) - 1):
            fork = session.fork()
            if fork:
                idle.put(stack.enter_context(fork))

        sessions = idle.qsize()
        spools = {key: Spool() for key in watch.spooled}

        def run_trial(trial: int) -> _Trial:
            # Trials that run side by side keep their rows apart until their turn comes.
            own_spools = spools if sessions == 1 else {key: Spool() for key in spools}
            runner = idle.get()
            try:
                return _run_trial(runner, watch, stimulus, trial, own_spools, advance, stopped)
            finally:
                idle.put(runner)

        pool = stack.enter_context(ThreadPoolExecutor(sessions))
        stack.callback(stopped.set)  # after an error, this ends the other trials before the pool waits for them
        started = time.perf_counter()
        results = (pool.map if sessions > 1 else map)(run_trial, range(stimulus.trials))
        if processes > 1:
            results = _in_processes(session, watch, stimulus, results, processes, advance, stack)
        counts, finals, seconds = _collect(results, spools, stimulus)
        if sessions > 1:
            seconds = time.perf_counter() - started

    rows = {key: spool.finish() for key, spool in spools.items()}
    arrays = {probe.name: rows[probe.name] for probe in watch.probes}
    for probe in watch.probes:
        if probe.variable != SPIKES:
            arrays |= trace_arrays(probe, rows[probe.name], stimulus.trials, stimulus.steps)
    histories = {}
    for history in watch.histories:
        samples, synapses = rows[history].shape
        by_trial = rows[history].reshape(stimulus.trials, samples // stimulus.trials, synapses)
        histories[history.projection, history.state] = by_trial
    return Recording(
        arrays,
        dt,
        stimulus.steps,
        stimulus.trials,
        counts=counts,
        finals=finals,
        run_seconds=seconds,
        figures=session.figures(),
        probes=watch.probes,
        histories=histories,
    )


def _in_processes(
    session: Session,
    watch: Watch,
    stimulus: Stimulus,
    in_turn: Iterator[_Trial],
    processes: int,
    advance: progress.Advance,
    stack: ExitStack,
) -> Iterator[_Trial]:
    """Takes the first trial from `in_turn`, and the others too unless they are worth some processes."""
    first = next(in_turn)
    yield first
    if first.seconds * (stimulus.trials - 2) < _WORTH_FORKING_SECONDS:
        yield from in_turn
        return

    def run_trial(trial: int) -> tuple[dict[str | History, Array], _Trial]:
        spools = {key: Spool() for key in watch.spooled}
        done = _run_trial(session, watch, stimulus, trial, spools, lambda _: None, threading.Event())
        return {key: spool.finish() for key, spool in spools.items()}, done._replace(spools={})

    for rows, trial in stack.enter_context(forked_map(run_trial, range(1, stimulus.trials), processes)):
        advance(stimulus.steps)
        yield trial._replace(spools={key: Spool([own]) for key, own in rows.items()})


def _collect(
    results: Iterator[_Trial], spools: _Spools, stimulus: Stimulus
) -> tuple[dict[str, Array], dict[tuple[str, str], Array], float]:
    """Waits for the trials, and brings their rows into `spools`. Returns their counts, finals and seconds."""
    first = next(results)
    # Only now is it known how much each trial leaves in memory.
    kept = (*first.counts.values(), *first.finals.values())
    require_recording((), stimulus, sum(values.nbytes for values in kept))

    def for_all_trials(values: Array) -> Array:
        return np.empty((stimulus.trials, *values.shape), values.dtype)

    counts = {name: for_all_trials(values) for name, values in first.counts.items()}
    finals = {key: for_all_trials(values) for key, values in first.finals.items()}
    seconds = 0.0
    for number, trial in enumerate(chain([first], results)):
        if trial.spools is not spools:
            for key, spool in spools.items():
                spool.extend(blocks(trial.spools.pop(key).finish()))
        for name, values in trial.counts.items():
            counts[name][number] = values
        for state, values in trial.finals.items():
            finals[state][number] = values
        seconds += trial.seconds
    return counts, finals, seconds


def _run_trial(
    session: Session,
    watch: Watch,
    stimulus: Stimulus,
    trial: int,
    spools: _Spools,
    advance: progress.Advance,
    stopped: threading.Event,
) -> _Trial:
    session.reset(trial)
    for history in watch.histories:  # this gives the shape, even if the run is too short for a sample
        spools[history].extend([session.read(history.projection, history.state)[None][:0]])
    reported = {probe.name: probe.neurons.array for probe in lower_probes(watch.probes, {}) if probe.states}
    longest = _longest_chunk(reported, stimulus)
    length = _FIRST_CHUNK
    step = 0
    seconds = 0.0
    counter = _ModelCounter(session, {name: stimulus.model_steps.get(name) for name in watch.counted})
    while step < stimulus.steps and not stopped.is_set():
        waits = {history: history.steps_to_sample(step) for history in watch.histories}
        length = session.agree(min(length, longest, counter.next_stop(step, stimulus.steps) - step, *waits.values()))
        inputs = stimulus.window(trial, step, step + length)
        started = time.perf_counter()
        seen = session.advance(length, inputs)
        took = time.perf_counter() - started
        if watch.after_chunk:
            watch.after_chunk(session, trial, step, inputs)
        for probe in watch.probes:
            spools[probe.name].extend([_probe_rows(seen, probe, trial, step, reported)])
        for history, wait in waits.items():
            if wait == length:
                spools[history].extend([session.read(history.projection, history.state)[None]])
        advance(length)
        step += length
        counter.arrive(step)
        seconds += took
        length = _next_chunk(length, took, seen)
    if watch.check:
        watch.check(session, trial)
    return _Trial(
        counts={name: session.spike_counts(name) for name in watch.counted},
        spools=spools,
        finals={key: session.read(*key) for key in watch.finals} | counter.finals,
        seconds=seconds,
    )


class _ModelCounter:
    """Counts each population's spikes in its own range of steps, by reading its totals at both ends."""

    def __init__(self, session: Session, ranges: Mapping[str, range | None]) -> None:
        self._session = session
        self._ranges = {name: steps for name, steps in ranges.items() if steps}
        self._ends = {end for steps in self._ranges.values() for end in (steps.start, steps.stop)}
        self._before: dict[str, Array] = {}
        self.finals: dict[tuple[str, str], Array] = {}

    def next_stop(self, step: int, last: int) -> int:
        return min(end for end in (*self._ends, last) if end > step)

    def arrive(self, step: int) -> None:
        for name, steps in self._ranges.items():
            if step == steps.start:
                self._before[name] = self._session.spike_counts(name).copy()
            elif step == steps.stop:
                self.finals[name, MODEL_COUNTS] = self._session.spike_counts(name) - self._before.get(name, 0)


def _longest_chunk(reported: Mapping[str, Array], stimulus: Stimulus) -> int:
    """Keeps the traces and inputs of a chunk to a few blocks of memory."""
    traced = sum(map(len, reported.values()))
    fed = sum(int(counts.shape[2]) for counts in stimulus.inputs.values())
    words_per_step = 1 + 2 * traced + fed  # of 32 bits; a sample may take two
    return 1 + BLOCK_BYTES // words_per_step


def _next_chunk(length: int, seconds: float, seen: Observed) -> int:
    """Scales the length, so that a chunk like the last takes `_CHUNK_SECONDS` and its spikes fit in a block."""
    spike_bytes = sum(rows.nbytes for rows in seen.spikes.values())
    for_time = _CHUNK_SECONDS / max(seconds, _LEAST_SECONDS)
    for_memory = BLOCK_BYTES / max(spike_bytes, 1)
    return max(_SHORTEST_CHUNK, int(length * min(_FASTEST_GROWTH, for_time, for_memory)))


def _probe_rows(seen: Observed, probe: Probe, trial: int, first_step: int, reported: Mapping[str, Array]) -> Array:
    """`reported` has the neurons of each trace that the session gives."""

    def trace_of(state: str) -> Array:
        name = f"{probe.neurons.population}.{state}"
        return of_neurons(seen.traces[name], reported[name], probe)

    if probe.variable != SPIKES:
        return sampled(probe, first_step, trace_of)
    spikes = seen.spikes[probe.neurons.population]
    with_trial = np.empty((len(spikes), 3), np.int64)
    for column, values in enumerate((trial, *spikes.T)):  # a column at a time, since NumPy is slow along short rows
        with_trial[:, column] = values
    return probed_spikes(with_trial, probe)


def probed_spikes(rows: Array, probe: Probe) -> Array:
    """Those rows of (trial, step, neuron) that are of the probe's neurons."""
    indices = probe.neurons.indices
    starts_at_zero = isinstance(indices, range) and indices == range(len(indices))
    if starts_at_zero and rows[:, 2].max(initial=-1) < len(indices):
        return rows
    return np.asarray(rows[np.isin(rows[:, 2], probe.neurons.array)])
