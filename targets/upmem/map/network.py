"""Maps a spiking network onto DPUs, and says what it takes of the machine."""

from axonc.compiler.lowered import Lowered
from axonc.runtime.recording.loads import MachineLoad
from axonc.targets.common.target import Footprint, Usage
from axonc.targets.upmem.hardware import Profile
from axonc.targets.upmem.map.chip import UpmemChip
from axonc.targets.upmem.map.dpu_count import best_partition
from axonc.targets.upmem.map.partition import Scheduler
from axonc.targets.upmem.map.plan import Plan
from axonc.targets.upmem.options import Options


def map_network(lowered: Lowered, options: Options, profile: Profile) -> tuple[Plan, Footprint]:
    rates = {name: activity.expected_rates for name, activity in lowered.activity().items()}
    sampled_steps = max(activity.trial_steps or 1 for activity in lowered.activity().values())
    chip = UpmemChip(lowered.network, rates, profile, options)
    scheduler = Scheduler(chip, lowered.network.steps or sampled_steps)
    plan = Plan(scheduler, best_partition(scheduler))
    return plan, _footprint(plan)


def _footprint(plan: Plan) -> Footprint:
    profile = plan.profile
    partition = plan.partition
    dpus = len(plan.dpus)
    instructions = plan.wram.instructions
    fullest = partition.mram_bytes.argmax()
    mram_bytes = [round(size) for size in partition.mram_bytes]
    usage = (
        Usage("WRAM bytes", plan.wram_bytes, profile.wram_bytes, "every DPU", [plan.wram_bytes] * dpus),
        Usage(
            "IRAM instructions (estimated)", instructions, profile.iram_instructions, "every DPU", [instructions] * dpus
        ),
        Usage("MRAM bytes (estimated)", mram_bytes[fullest], profile.mram_bytes, f"DPU {fullest}", mram_bytes),
    )
    figures = {
        "steps_per_exchange": partition.window,
        "state_in": "WRAM" if partition.resident else "MRAM",
        "tiles": max(len(tiles) for tiles in plan.dpus),
        **partition.times.figures(dpus, profile),
    }
    loads = MachineLoad(mean_seconds=partition.dpu_seconds.tolist())
    return Footprint(
        dpus,
        profile.chips_for(dpus),
        partition.times.total,
        usage,
        figures=figures,
        loads=loads,
        modelled_step_joules=partition.estimate(profile).joules,
        objective=plan.options.objective,
    )
