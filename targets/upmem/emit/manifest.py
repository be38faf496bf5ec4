"""The manifest's map of a build: what an emulator needs to find neurons and variables in the emitted files."""

from collections.abc import Mapping, Sequence
from dataclasses import asdict
from typing import Any

from axonc.compiler.ir.types import Type
from axonc.targets.upmem.format import layout
from axonc.targets.upmem.format.cost import Times
from axonc.targets.upmem.hardware import Profile
from axonc.targets.upmem.lower.neurons import NeuronProgram
from axonc.targets.upmem.lower.rules import RuleProgram
from axonc.targets.upmem.map.plan import Plan
from axonc.targets.upmem.options import Options

_SAMPLED_DPUS = 2  # the emulator counts the instructions of so many of the slowest


def network_map(plan: Plan) -> dict[str, Any]:
    populations = {}
    for name, first in plan.first.items():
        program = plan.programs.get(name)
        model = program.number if program else None
        populations[name] = {"first": first, "size": plan.network[name].size, "model": model}
    plastic = {name: {"number": plan.plastic_numbers[name], "rule": rule.number} for name, rule in plan.rules.items()}
    partition = plan.partition
    return {
        "populations": populations,
        "models": [_model_map(program) for program in plan.wram.programs],
        "plastic": plastic,
        "window": partition.window,
        "rules": [_rule_map(program) for program in plan.wram.rules],
        **machine_map(partition.slowest, partition.times, partition.instructions, plan.profile, plan.options),
    }


def machine_map(
    slowest: Sequence[int], times: Times, instructions: float, profile: Profile, options: Options
) -> dict[str, Any]:
    """The part that the emulators of both kernels read. `slowest` has all the DPUs, from the slowest down."""
    return {
        "dpus": len(slowest),
        "sampled_dpus": list(slowest[:_SAMPLED_DPUS]),
        "estimate": {"seconds": asdict(times), "instructions": instructions},
        "profile": asdict(profile),
        "tasklet_seed": options.tasklet_seed,
        "check_races": options.check_races,
    }


def _model_map(program: NeuronProgram) -> dict[str, Any]:
    def listed(types: Mapping[str, Type]) -> list[list[str]]:
        return [[name, type.value] for name, type in types.items()]

    return {
        "name": program.kernel.name,
        "states": listed(program.states),
        "own": listed(program.own),
        "shared": listed(program.shared),
        "channels": [channel.value for channel in program.kernel.channels],
        "maximum_channels": sorted(program.populations[0].model.maximum_channels),
    }


def _rule_map(program: RuleProgram) -> dict[str, Any]:
    """The size of each scope's record, and the offset and type of each variable in it."""
    rule = program.rule
    transient = [name for name, state in rule.states.items() if state.transient]
    entry: dict[str, Any] = {"name": rule.name, "parameters": list(rule.params), "transient": transient}
    for scope, record in program.records.items():
        names = [name for name in record.names or () if name in rule.states or name in rule.params]
        fields = {name: [layout.offset(record, name), rule.var(name).type.value] for name in names}
        entry[scope] = {"bytes": record.itemsize, "fields": fields}
    return entry
