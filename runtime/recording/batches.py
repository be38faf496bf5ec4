"""Runs the trials of a layered network in batches, and gathers a recording."""

import queue
import threading
import time
from collections import defaultdict
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from functools import partial
from typing import TypeAlias

import numpy as np

from axonc.compiler import progress
from axonc.compiler.ir.network import SPIKES, Network, Probe
from axonc.compiler.ir.types import Array
from axonc.runtime.engines.batched.batch import Batch, Size, batch_size, factor_types
from axonc.runtime.engines.batched.layers import layered
from axonc.runtime.engines.native.memory import divide_up
from axonc.runtime.needs import require_network, require_recording
from axonc.runtime.recording.deferred import Deferred
from axonc.runtime.recording.recording import Recording
from axonc.runtime.recording.sampling import sampled, trace_arrays
from axonc.runtime.recording.spike_bits import SpikeBits
from axonc.runtime.spool import Spool, blocks
from axonc.runtime.stimulus import Fed, Stimulus

_LARGEST_BYTE = 255

# The keys are ("bits", population), ("repeats", population) and ("trace", probe).
_Spools: TypeAlias = defaultdict[tuple[str, str], Spool]


class _Diverged(Exception):
    pass


def record_batches(network: Network, probes: Sequence[Probe], stimulus: Stimulus, threads: int) -> Recording | None:
    """Each thread runs a batch at a time.

    None means that a session must do the run: the network is not layered, or it diverges, and a session can say where.
    """
    require_network(network, native=True)
    stages = layered(network)
    if stages is None:
        return None
    require_recording(probes, stimulus, 0)
    factors = factor_types(network, {name: _factor_type(fed) for name, fed in stimulus.inputs.items()})
    traces = [probe for probe in probes if probe.variable != SPIKES]
    traced = sorted({(probe.neurons.population, state) for probe in traces for state in probe.states})
    size = batch_size(network, stages, factors, traced, Size(divide_up(stimulus.trials, threads), stimulus.steps))
    every_trial = range(stimulus.trials)
    shares = [every_trial[first : first + size.trials] for first in every_trial[:: size.trials]]
    idle: queue.SimpleQueue[Batch] = queue.SimpleQueue()
    for _ in range(min(threads, len(shares))):
        idle.put(Batch(network, stages, factors, traced, size))
    workers = idle.qsize()
    spools: _Spools = defaultdict(Spool)
    stopped = threading.Event()

    def run_batch(trials: range) -> _Spools:
        # Batches that run side by side keep their rows apart until their turn comes.
        own = spools if workers == 1 else defaultdict(Spool)
        batch = idle.get()
        try:
            batch.reset(trials)
            for start in range(0, stimulus.steps, size.steps):
                if stopped.is_set():
                    break
                stop = min(start + size.steps, stimulus.steps)
                batch.advance(stop - start, stimulus.windows(trials, start, stop))
                _keep(batch, network, traces, start, own)
                advance(len(trials) * (stop - start))
            if batch.may_have_diverged():
                raise _Diverged
            return own
        finally:
            idle.put(batch)

    with ExitStack() as stack:
        advance = stack.enter_context(progress.task("running", stimulus.trials * stimulus.steps))
        pool = stack.enter_context(ThreadPoolExecutor(workers))
        stack.callback(stopped.set)  # after an error, this ends the other batches before the pool waits for them
        started = time.perf_counter()
        try:
            for own in (pool.map if workers > 1 else map)(run_batch, shares):
                while own is not spools and own:
                    key, spool = own.popitem()
                    spools[key].extend(blocks(spool.finish()))
        except _Diverged:
            return None
        seconds = time.perf_counter() - started
    return _recording(network, probes, stimulus, {key: spool.finish() for key, spool in spools.items()}, seconds)


def _factor_type(fed: Fed) -> np.dtype | None:
    """The narrowest that holds an input, or None if it has only single spikes."""
    if fed.dtype.kind == "f":
        return np.dtype(np.float32 if fed.dtype.itemsize <= np.dtype(np.float32).itemsize else float)
    most = fed.max()
    if most <= 1:
        return None
    return np.dtype(np.uint8 if most <= _LARGEST_BYTE else np.int32)


def _keep(batch: Batch, network: Network, traces: Sequence[Probe], first_step: int, spools: _Spools) -> None:
    """Takes all that the batch's last chunk left."""
    for name in network.by_name:
        bits, repeats = batch.sent(name)
        spools["bits", name].extend([bits])
        if repeats is not None:
            spools["repeats", name].extend([repeats])
    for probe in traces:
        neurons = probe.neurons.array
        states = {state: batch.trace(probe.neurons.population, state)[..., neurons] for state in probe.states}
        for of_trial in zip(*states.values(), strict=True):
            trace_of = dict(zip(states, of_trial, strict=True)).__getitem__
            spools["trace", probe.name].extend([sampled(probe, first_step, trace_of)])


def _recording(
    network: Network, probes: Sequence[Probe], stimulus: Stimulus, kept: dict[tuple[str, str], Array], seconds: float
) -> Recording:
    spikes = {
        name: SpikeBits(kept["bits", name], kept.get(("repeats", name)), stimulus.steps, population.size)
        for name, population in network.by_name.items()
    }
    arrays = {}
    totals = {}
    for probe in probes:
        population = probe.neurons.population
        if probe.variable == SPIKES:
            arrays[probe.name] = partial(spikes[population].rows, probe)
            if len(probe.neurons) == network[population].size:
                totals[population] = spikes[population].total()
    traces: dict[str, Array] = {}
    for probe in probes:
        if probe.variable != SPIKES:
            traces |= trace_arrays(probe, kept["trace", probe.name], stimulus.trials, stimulus.steps)
    in_order = dict.fromkeys([*(probe.name for probe in probes), *traces])
    return Recording(
        Deferred({name: arrays[name] if name in arrays else traces[name] for name in in_order}),
        network.dt,
        stimulus.steps,
        stimulus.trials,
        counts=Deferred({name: own.counts for name, own in spikes.items()}),
        run_seconds=seconds,
        probes=probes,
        _known_totals=totals,
    )
