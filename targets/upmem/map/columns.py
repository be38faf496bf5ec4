"""Maps a model with layers onto DPUs, one copy to each, and says what it takes of the machine."""

from typing import NamedTuple

from axonc.compiler.codegen.columns.plan import ColumnPlan
from axonc.compiler.ir.network import Network
from axonc.runtime.recording.loads import MachineLoad
from axonc.targets.common.target import Footprint, Usage
from axonc.targets.upmem.format.cost import Times
from axonc.targets.upmem.hardware import Profile
from axonc.targets.upmem.map.column_estimate import estimate
from axonc.targets.upmem.map.column_fit import fit, iram_instructions, wram_bytes
from axonc.targets.upmem.options import Options


class MappedColumns(NamedTuple):
    plan: ColumnPlan  # the same for every DPU
    steps: int | None  # the length of a run, if the model gives one
    times: Times  # of one step, estimated
    instructions: float  # that a DPU executes in one step, estimated


def map_columns(network: Network, options: Options, profile: Profile) -> tuple[MappedColumns, Footprint]:
    plan = fit(network, profile, options)
    times, instructions = estimate(plan, profile)
    return MappedColumns(plan, network.steps, times, instructions), _footprint(plan, times, profile)


def _footprint(plan: ColumnPlan, times: Times, profile: Profile) -> Footprint:
    dpus = plan.columns.copies

    def on_every_dpu(resource: str, used: float, capacity: float) -> Usage:
        return Usage(resource, used, capacity, "every DPU", [used] * dpus)

    usage = (
        on_every_dpu("WRAM bytes", wram_bytes(plan), profile.wram_bytes),
        on_every_dpu("IRAM instructions (estimated)", iram_instructions(plan), profile.iram_instructions),
        on_every_dpu("MRAM bytes", plan.memory_bytes, profile.mram_bytes),
    )
    indexed = sum(segments.index is not None for segments in plan.sets.values())
    figures = {
        "tasklets": plan.processor.workers,
        "indexed_pathways": indexed,
        "scanned_pathways": len(plan.sets) - indexed,
        "bytes_to_each_dpu": plan.state.outputs,
        "bytes_from_each_dpu": plan.state.outputs_end - plan.state.outputs,
        **times.figures(dpus, profile),
    }
    loads = MachineLoad(mean_seconds=[float(times.compute + times.dma)] * dpus)
    return Footprint(dpus, profile.chips_for(dpus), times.total, usage, figures=figures, loads=loads)
