"""Validates one model on every target, side by side."""

from collections.abc import Callable, Mapping
from contextlib import suppress
from itertools import chain, groupby
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import NamedTuple, TypeVar

from numpy.typing import ArrayLike

from axonc.api.lowering import choose_chip, prepare
from axonc.api.remedies import without_remedies
from axonc.api.shared_runs import sharing_runs
from axonc.api.validating import run_as_written
from axonc.compiler import progress
from axonc.compiler.capacity import memory_bytes
from axonc.compiler.diagnostics import AxoncError, DoesNotFit
from axonc.compiler.ir.network import Network
from axonc.runtime.engines.native.slices import available_threads
from axonc.runtime.processes import forked_map
from axonc.targets import TARGETS

Outcome = TypeVar("Outcome")

# Generous figures for what one target's validation holds in memory.
_PROCESS_BYTES = 500e6
_BYTES_PER_SYNAPSE = 300
_BYTES_PER_NEURON = 2000
_SMALL_MODEL = 1e6  # synapses
_MOST_RUN_AHEAD = 50e6  # synapses; a larger model may fit nowhere, and is not run until a target takes it


class Runs(NamedTuple):
    """The runs that are asked for, as `validate` takes them."""

    steps: int | None
    inputs: Mapping[str, ArrayLike] | None
    trials: int | None
    threads: int | None


def compare_targets(
    network: Network, runs: Runs, out: Path | None, examine: Callable[[str, Path, int | None], Outcome]
) -> dict[str, Outcome | DoesNotFit]:
    """`examine` gets a target, the folder for its build, and its threads. It may be called in another process."""
    synapses = sum(projection.connector.expected_count for projection in network.projections)
    each_bytes = _PROCESS_BYTES + _BYTES_PER_SYNAPSE * synapses + _BYTES_PER_NEURON * network.neuron_count
    threads = available_threads() if runs.threads is None else runs.threads
    jobs = _jobs(synapses, threads)
    # Even on two processors all jobs start at once, so that none is left to run alone at the end.
    processes = int(min(len(jobs), memory_bytes() // each_bytes))
    if runs.threads is not None or threads == 1:
        processes = min(processes, threads)
    if network.columns:  # only one target takes layers
        processes = 1

    with sharing_runs(), without_remedies(), TemporaryDirectory(prefix="axonc-") as scratch:

        def outcome_on(target: str) -> Outcome | DoesNotFit:
            own_threads = max(1, threads // processes) if processes > 1 else runs.threads
            try:
                return examine(target, (out or Path(scratch)) / target, own_threads)
            except DoesNotFit as refusal:
                return refusal

        if processes > 1 and synapses <= _MOST_RUN_AHEAD:
            _run_ahead(network, runs)
        with forked_map(lambda job: list(map(outcome_on, job)), jobs, processes) as outcomes:
            targets = progress.track(list(chain(*jobs)), "comparing targets")
            return dict(zip(targets, chain.from_iterable(outcomes), strict=True))


def _jobs(synapses: float, threads: int) -> list[list[str]]:
    """The targets that share a process. For a small model, loading the code of their folder is much of the work."""
    by_folder = [list(names) for _, names in groupby(TARGETS, TARGETS.__getitem__)]
    if synapses <= _SMALL_MODEL and 1 < threads < len(by_folder):
        return by_folder
    return [[name] for name in TARGETS]


def _run_ahead(network: Network, runs: Runs) -> None:
    """Makes the runs that the targets share before their processes part."""
    with suppress(AxoncError):  # a target that gets so far meets the error again
        chip = choose_chip(network, next(iter(TARGETS)), options=None, machine=None)
        prepare(network, chip, runs.inputs, trials=runs.trials).calibration()
        run_as_written(network, *runs)
