"""How busy and how full every core and link is: in the validated run if there is one, and else as estimated."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Literal, NamedTuple

import numpy as np

from axonc.api.build import Build
from axonc.compiler.ir.types import Array
from axonc.report.description.blocks import Result
from axonc.report.description.numbers import counted, quantity
from axonc.runtime.recording.loads import MachineLoad
from axonc.targets.common.floorplan import Floorplan


@dataclass(frozen=True)
class Measure:
    """One figure of every core. The page colours the machine by it, and sorts the list of cores by it."""

    name: str
    kind: Literal["time", "resource"]
    values: Sequence[float] | Array  # seconds, or an amount; the last cores may have none
    capacity: float
    is_limit: bool = True  # false for the time of a step on a chip that waits for its slowest core
    basis: str = ""  # where the values and the capacity come from


class CoreLoads(NamedTuple):
    measures: list[Measure]
    faults: dict[int, list[str]]  # what would go wrong on each core that has a fault


def core_loads(build: Build, plan: Floorplan, validation: Result | None) -> CoreLoads:
    per_core = build.manifest["per_core"]
    in_run = _load_of_run(validation)
    if validation and in_run.mean_seconds:
        times = _times(in_run, validation["modelled_step_seconds"], "Modelled for the validated run.")
    else:
        estimated = MachineLoad(**per_core["loads"])
        times = _times(estimated, build.summary["modelled_step_seconds"], "Estimated when compiling.")

    capacities = {use["resource"]: use["capacity"] for use in build.summary["usage"]}
    resources = {name: (used, capacities[name]) for name, used in per_core["usage"].items()} | dict(plan.usage)
    in_use = {
        name: (used, capacity) for name, (used, capacity) in resources.items() if 0 < capacity < np.inf and np.any(used)
    }
    memories = [Measure(name, "resource", used, capacity) for name, (used, capacity) in in_use.items()]
    return CoreLoads([*times, *memories], _faults(in_run))


def link_loads(names: Sequence[str], validation: Result | None) -> dict[str, Any]:
    """Each link's share of its capacity in the validated run, if that is known, and the links that lose spikes."""
    in_run = _load_of_run(validation)
    losing = set(in_run.links_that_lose_spikes)
    shares = [in_run.link_shares.get(name, 0) for name in names] if in_run.link_shares else None
    return {"link_shares": shares, "full_links": [link for link, name in enumerate(names) if name in losing]}


def _load_of_run(validation: Result | None) -> MachineLoad:
    stored = validation["loads"] if validation else None
    return MachineLoad(**(stored or {}))


def _times(load: MachineLoad, step_seconds: float, basis: str) -> list[Measure]:
    has_deadline = load.deadline_seconds is not None
    capacity = load.deadline_seconds or step_seconds
    if has_deadline:
        basis += " 100% is the time that a core has for a step."
    else:
        basis += f" There is no deadline, and a mean step of the whole machine takes {quantity(step_seconds, 's')}."
    times = {"time in its busiest step": load.peak_seconds, "time in a mean step": load.mean_seconds}
    return [
        Measure(name, "time", own, capacity, has_deadline, basis) for name, own in times.items() if own and capacity
    ]


def _faults(load: MachineLoad) -> dict[int, list[str]]:
    faults = defaultdict(list)
    for core, missed in enumerate(load.missed_steps):
        if missed:
            faults[core].append(f"would miss {counted(missed, 'steps')}")
    for core in load.cores_that_lose_spikes:
        faults[core].append("would lose spikes")
    return dict(faults)
