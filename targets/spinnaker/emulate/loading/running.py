"""Runs a build's trials on a machine, gathers the recording, and reports what the cores and routers lost."""

import time
from collections import Counter, defaultdict
from collections.abc import Callable

import numpy as np

from axonc.compiler import progress
from axonc.compiler.diagnostics import warn
from axonc.compiler.ir.network import SPIKES
from axonc.compiler.ir.types import Array
from axonc.runtime.needs import require_recording
from axonc.runtime.recording.recording import Recording
from axonc.runtime.recording.sampling import trace_arrays
from axonc.runtime.recording.trials import Watch
from axonc.runtime.spool import Spool, blocks
from axonc.runtime.stimulus import Stimulus
from axonc.targets.spinnaker.emulate.image import Image
from axonc.targets.spinnaker.emulate.loading.host import Host
from axonc.targets.spinnaker.emulate.loading.results import RewiringLog
from axonc.targets.spinnaker.emulate.loading.trial import Trial

LOST_PACKETS = "lost_packets"
LATE_PACKETS = "late_packets"
OVERRUNS = "overruns"
SATURATIONS = "saturations"
_ROUTER = "dropped"
# The counters that tell of a wrong result: the figure to which each adds, and what it counts.
_TROUBLES = {
    "saturations": (SATURATIONS, "sums of weights saturated, and lost input"),
    "plastic_saturations": (SATURATIONS, "sums of plastic weights saturated, and lost input"),
    _ROUTER: (LOST_PACKETS, "packets were dropped by a router"),
    "unsent_packets": (LOST_PACKETS, "packets could not be sent"),
    "queue_overflows": (LOST_PACKETS, "spikes were lost from a full input queue"),
    "counter_overflows": (LOST_PACKETS, "spikes were lost from a full counter of a delay extension"),
    "late_packets": (LATE_PACKETS, "packets came after their step"),
    "skipped_synapses": (LATE_PACKETS, "synaptic events were skipped, since their delay had passed"),
    "overruns": (OVERRUNS, "steps began before the one before had ended"),
    "late_inputs": (OVERRUNS, "steps ended late on a separate neuron or synapse core"),
    "lost_steps": (OVERRUNS, "steps were left out"),
    "lost_callbacks": (OVERRUNS, "tasks were lost from a full queue"),
    "lost_transfers": (OVERRUNS, "transfers were lost from a full queue"),
    "lost_events": (OVERRUNS, "events were lost from a full queue"),
}
_HELP = "compile with a larger -O slowdown, or a smaller -O neurons_per_core"
_SATURATION_HELP = "weaken the input, or compile with a sample of it that is as strong"


def run_trials(
    image: Image, open_host: Callable[[], Host], watch: Watch, stimulus: Stimulus, label: str
) -> tuple[Recording, list[RewiringLog]]:
    """Each trial is loaded anew."""
    require_recording(watch.probes, stimulus, 0)
    spools = {key: Spool() for key in watch.spooled}
    counts: dict[str, list[Array]] = defaultdict(list)
    finals: dict[tuple[str, str], list[Array]] = defaultdict(list)
    troubles: dict[str, Counter[str]] = defaultdict(Counter)  # by counter, and then by core or chip
    figures: Counter[str] = Counter()
    logs: list[RewiringLog] = []
    started = time.perf_counter()
    with progress.task(label, stimulus.trials * stimulus.steps) as advance:
        for number in range(stimulus.trials):
            trial = Trial(image, watch, stimulus, number)
            with open_host() as host:
                trial.run(host, advance)
                _note_troubles(image, trial, host, troubles)
                figures |= Counter(host.figures())  # keeps the larger
            logs += trial.rewiring_logs
            for name, spool in spools.items():
                spool.extend(blocks(trial.rows[name].finish()))
            for name in watch.counted:
                counts[name].append(trial.counts[name])
            for key, values in trial.finals.items():
                finals[key].append(values)

    arrays = {probe.name: spools[probe.name].finish() for probe in watch.probes}
    histories = {}
    for history in watch.histories:
        rows = spools[history].finish()
        by_trial = rows.reshape(stimulus.trials, len(rows) // stimulus.trials, rows.shape[1])
        histories[history.projection, history.state] = by_trial
    for probe in watch.probes:
        if probe.variable != SPIKES:
            arrays |= trace_arrays(probe, arrays[probe.name], stimulus.trials, stimulus.steps)
    recording = Recording(
        arrays,
        image.dt,
        stimulus.steps,
        stimulus.trials,
        counts={name: np.stack(values) for name, values in counts.items()},
        finals={key: np.stack(values) for key, values in finals.items()},
        run_seconds=time.perf_counter() - started,
        figures={**_report(troubles), **figures},
        probes=watch.probes,
        histories=histories,
    )
    return recording, logs


def _note_troubles(image: Image, trial: Trial, host: Host, troubles: dict[str, Counter[str]]) -> None:
    for number, core in enumerate(trial.cores):
        for counter, count in core.counters().items():
            if count and counter in _TROUBLES:
                troubles[counter][image.name(number)] += count
    for chip, count in host.lost_packets(image.chips_in_use).items():
        if count:
            troubles[_ROUTER][f"chip {chip}"] += count


def _report(troubles: dict[str, Counter[str]]) -> dict[str, int]:
    """Warns of each kind, and returns the totals."""
    totals = dict.fromkeys((LOST_PACKETS, LATE_PACKETS, OVERRUNS, SATURATIONS), 0)
    for counter, places in troubles.items():
        figure, what = _TROUBLES[counter]
        totals[figure] += places.total()
        [(worst, most)] = places.most_common(1)
        help = _SATURATION_HELP if figure == SATURATIONS else _HELP
        warn(f"{places.total():,} {what}", notes=[f"{most:,} of them on {worst}"], help=help)
    return totals
