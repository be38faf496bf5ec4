"""Runs a model on an engine, or a build on its emulator."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import partial

from numpy.typing import ArrayLike

from axonc.api.build import Build
from axonc.api.firmware import check_firmware, run_board
from axonc.api.overflows import stopping_at_overflow, watch_overflows, with_overflow_counts
from axonc.api.subjects import require_argument, require_kind
from axonc.compiler.diagnostics import BuildFault, InputError
from axonc.compiler.ir.network import Network, Neurons, Probe
from axonc.compiler.lowered import Interface, lower_probes
from axonc.compiler.transforms.divergence import with_fault_states
from axonc.compiler.transforms.valued_inputs import with_values
from axonc.runtime.checks.labels import Accuracy, Labels
from axonc.runtime.divergence import require_convergence
from axonc.runtime.engines.native.slices import available_threads
from axonc.runtime.engines.ranks import ALONE, Ranks
from axonc.runtime.engines.start import plan_threads, start_engine
from axonc.runtime.recording.as_written import restore
from axonc.runtime.recording.batches import record_batches
from axonc.runtime.recording.recording import Recording
from axonc.runtime.recording.synapses import recorded_arrays, recorded_finals, recorded_histories, sampled_arrays
from axonc.runtime.recording.trials import Watch, record
from axonc.runtime.stimulus import Stimulus, plan_stimulus
from axonc.targets.common.target import Decoder, Emulator


def run(
    subject: Network | Build,
    steps: int | None = None,
    *,
    inputs: Mapping[str, ArrayLike] | None = None,
    trials: int | None = None,
    engine: str | None = None,
    threads: int | None = None,
    communicator: object = None,
    firmware: bool = False,
    board: str | None = None,
) -> Recording:
    """`inputs` has an array of spike counts, [steps, ...] or [trials, steps, ...], for each `input()` population.

    Each trial starts from the initial state. The recording of a build also has its modelled `cost`.
    The ranks of an mpi4py `communicator` share the work. All of them make this call, and all get the recording.
    With `firmware`, the vendor's own binaries run the build. A difference from the emulator raises `BuildFault`.
    `board` is the address of a real board to load and run it on.
    """
    require_kind(subject, "run", Network, Build)
    ranks = Ranks(communicator)
    if firmware and board is not None:
        raise InputError("a build runs on the firmware machine or on a board, not both")
    if firmware or board is not None:
        if isinstance(subject, Network) or engine is not None or ranks.size > 1:
            help = "compile the model for spinnaker, and run the build without an engine or MPI"
            raise InputError(f"{'the firmware' if firmware else 'a board'} runs a build, from one process", help=help)
        stimulus = plan_stimulus(subject.interface, steps, inputs, trials)
        return of_samples(_run_loaded(subject, stimulus, threads, board), stimulus)
    if threads is None and ranks.size > 1:
        threads = 1  # the ranks already fill the processors
    if isinstance(subject, Network):
        stimulus = plan_stimulus(Interface.of(subject), steps, inputs, trials)
        return of_samples(run_network(subject, subject.probes, stimulus, engine or "native", threads, ranks), stimulus)
    if engine is not None:
        raise InputError("a build runs on its chip's emulator", help="leave out the engine, or run the model")
    stimulus = plan_stimulus(subject.interface, steps, inputs, trials)
    return of_samples(_emulate(subject, stimulus, threads, ranks), stimulus)


def of_samples(recording: Recording, stimulus: Stimulus) -> Recording:
    """The recording, with what scoring it needs to know of the input."""
    return replace(recording, labels=stimulus.labels, lengths=stimulus.lengths)


def _run_loaded(build: Build, given: Stimulus, threads: int | None, board: str | None) -> Recording:
    watch = watch_of(build.interface)
    stimulus = given.lowered(build.interface)
    if board is not None:
        return run_board(build, board, watch, stimulus)
    check = check_firmware(build, watch, stimulus, threads)
    if check.mismatch is not None:
        raise BuildFault("the build fails on the firmware", notes=check.mismatch.splitlines())
    assert check.recording is not None
    return check.recording


def watch_of(interface: Interface) -> Watch:
    """What a run of a build takes from the lowered network."""
    probes = with_all_spikes(lower_probes(interface.probes, interface.views), interface.neurons)
    counted = [*interface.neurons, *interface.sources]
    return Watch(probes, counted, recorded_finals(interface), histories=recorded_histories(interface))


def _emulate(build: Build, given: Stimulus, threads: int | None, ranks: Ranks) -> Recording:
    interface = build.interface
    stimulus = given.lowered(interface)
    watch = watch_of(interface)
    with build.reading_tables():
        emulator = build.emulator()
        if isinstance(emulator, Decoder):
            emulator.ranks = ranks
        elif ranks.size > 1:
            raise InputError(f"the {build.target} emulator runs in one process", help="run it without MPI")
        overflows = watch_overflows(interface, emulator)
        per_trial, at_once = emulator_threads(emulator, stimulus, threads)
        with emulator.start(watch.probes, per_trial) as session:
            watch = watch._replace(after_chunk=stopping_at_overflow(build, overflows, given))
            recording = record(session, watch, stimulus, interface.lowered_dt, at_once=at_once, label="emulating")
            cost = with_overflow_counts(emulator.cost(session, recording), overflows)
            return replace(restore(recording, interface), cost=cost)


def accuracy(
    subject: Network | Build, recording: Recording, labels: ArrayLike | None = None, readout: str | None = None
) -> Accuracy:
    """`labels` has each trial's class: the number of the output neuron that should win. By default it is the input's.

    `readout` says what wins: "count" or "first" of spikes, or the "mean", "last" or "highest" voltage.
    """
    require_kind(subject, "accuracy", Network, Build)
    require_argument(recording, "recording", Recording, "give what axonc.run returned")
    network = subject if isinstance(subject, Network) else subject.network
    if labels is None and recording.labels is None:
        raise InputError("the run's input had no labels", help="give each trial's class, as accuracy(..., labels)")
    classes = recording.labels if labels is None else labels
    return Labels(network, classes, recording.trials, readout, recording.lengths).accuracy(recording)


def run_network(
    network: Network,
    probes: Sequence[Probe],
    stimulus: Stimulus,
    engine: str,
    threads: int | None,
    ranks: Ranks = ALONE,
) -> Recording:
    network = with_values(network, stimulus.valued)
    interface = Interface.of(network)
    check = partial(require_convergence, network)
    watch = Watch(
        probes, network.by_name, recorded_finals(interface), histories=recorded_histories(interface), check=check
    )
    per_trial, at_once = plan_threads(network, stimulus.trials, threads)
    watched = with_fault_states(network)
    if engine == "native" and ranks.size == 1 and stimulus.inputs:
        recording = record_batches(watched, probes, stimulus, at_once)
        if recording is not None:
            return replace(recording, units=interface.units)
    with start_engine(engine, watched, lower_probes(probes, {}), per_trial, ranks) as session:
        recording = record(session, watch, stimulus, network.dt, at_once=at_once)
    learned = recorded_arrays(interface, recording.finals, stimulus.trials)
    learned |= sampled_arrays(interface, recording, stimulus.steps)
    return replace(recording, arrays={**recording.arrays, **learned}, units=interface.units)


def emulator_threads(emulator: Emulator, stimulus: Stimulus, threads: int | None) -> tuple[int, int]:
    """The threads within a trial, and the trials that run at once."""
    if emulator.parts > 1:  # its parts run side by side, and trials in turn
        if threads is None:
            threads = min(emulator.parts, available_threads())
        return plan_threads(None, 1, threads)
    network = emulator.network if isinstance(emulator, Decoder) else None
    return plan_threads(network, stimulus.trials, threads)


def with_all_spikes(probes: Sequence[Probe], sizes: Mapping[str, int]) -> list[Probe]:
    """The probes, with the spikes of every neuron of these populations."""
    by_name = {probe.name: probe for probe in probes}
    for population, size in sizes.items():
        probe = Probe(Neurons(population, range(size)))
        by_name[probe.name] = probe
    return list(by_name.values())
