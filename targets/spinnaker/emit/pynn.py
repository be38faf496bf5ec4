"""A PyNN script that hands a build of standard neurons and rules to sPyNNaker."""

import math
from pathlib import Path

from axonc.compiler.arrays import compact
from axonc.compiler.codegen.templates import render
from axonc.compiler.ir.network import SPIKES
from axonc.targets.spinnaker.emit.regions import why_not_loadable
from axonc.targets.spinnaker.format.catalogue import STANDARD
from axonc.targets.spinnaker.format.recurrences import CONDUCTANCE_SHIFT
from axonc.targets.spinnaker.format.s1615 import ONE
from axonc.targets.spinnaker.map.plan import Plan
from axonc.targets.spinnaker.map.programs import CoreProgram

SCRIPT = "run_pynn.py"
_DEFAULT_STEPS = 1000  # for a network that does not say how long it runs
_ENOUGH_DECIMALS = 6  # to tell any two values of s16.15 apart
_INITIAL = ("v", "u", "isyn_exc", "isyn_exc2", "isyn_inh", "i_ca2")
_SET_BY_SPYNNAKER = (
    *("timestep", "next_h", "refract_timer"),
    *("exc_response", "exc_exp_response", "q_exc", "inh_response", "inh_exp_response", "q_inh"),
)
_RECORDABLE = {SPIKES: "spikes", "v": "v", "isyn_exc": "gsyn_exc", "isyn_inh": "gsyn_inh"}
_RECEPTOR_TYPES = {"exc": "excitatory", "exc2": "excitatory2", "inh": "inhibitory"}


def write_script(plan: Plan, folder: Path) -> None:
    """Writes none if sPyNNaker lacks one of the models or rules, or its Python cannot give a rule's words."""
    network = plan.network
    rules = [rule for program in plan.programs for rule in program.rules.values()]
    if why_not_loadable(plan) or any(rule.is_modulated or rule.rewires for rule in rules):
        return
    recorded: dict[str, list[str]] = {}
    for probe in network.probes:
        if probe.variable in _RECORDABLE:
            recorded.setdefault(probe.neurons.population, []).append(_RECORDABLE[probe.variable])
    text = render(
        __package__,
        f"{SCRIPT}.j2",
        dt=float(f"{network.dt * 1e3:.12g}"),
        slowdown=math.ceil(plan.slowdown),
        steps=network.steps or _DEFAULT_STEPS,
        cells=[_cell(program) for program in plan.programs if program.standard],
        recorded=recorded,
        has_currents=bool(network.currents),
        has_timing=any(population.timing for population in network.populations),
    )
    (folder / SCRIPT).write_text(text, encoding="utf-8")


def _cell(program: CoreProgram) -> dict[str, object]:
    """A value that differs between neurons is left as None, for the script to read from the cores' images."""
    assert program.standard is not None
    neuron = STANDARD[program.standard.name]
    values = {}
    for name, words in program.standard.words.items():
        if name not in _SET_BY_SPYNNAKER:
            shared = compact(words)
            values[name] = None if shared.ndim else _shortest(int(shared))
    unit = ONE << CONDUCTANCE_SHIFT if neuron.conductance else ONE  # PyNN's unit of weight, in s16.15
    return {
        "name": program.population.name,
        "type": neuron.pynn_class,
        "parameters": {name: value for name, value in values.items() if name not in _INITIAL},
        "initial": {name: value for name, value in values.items() if name in _INITIAL},
        "receptors": [_RECEPTOR_TYPES[receptor] for receptor in neuron.receptors],
        "weight_units": [2.0**shift / unit for shift in program.standard.shifts],
    }


def _shortest(word: int) -> float:
    """The decimal with the fewest digits that sPyNNaker encodes as this word."""
    decimals = (round(word / ONE, digits) for digits in range(_ENOUGH_DECIMALS + 1))
    return next(value for value in decimals if round(value * ONE) == word)
