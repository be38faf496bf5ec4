"""Stops a run whose equations diverged. `compiler/transforms/divergence.py` says how that is noticed."""

import numpy as np

from axonc.compiler.diagnostics import InputError
from axonc.compiler.ir.network import Network, Population
from axonc.compiler.ir.types import Array
from axonc.compiler.transforms.divergence import FAULT, FAULT_STEP, NOT_FINITE, faults
from axonc.runtime.session import Session

_CHECK_MODEL = "check the equations, the parameters and the weights, or shorten dt"


def require_convergence(network: Network, session: Session, trial: int | None = None) -> None:
    """The session runs `with_fault_states(network)`."""
    when = "" if trial is None else f" in trial {trial}"
    if network.columns:  # layers have only integers
        return
    for population in network.populations:
        _require_no_fault(population, session, when)
        for name, state in population.model.states.items():
            # A state may start infinite on purpose, as the time of the last spike does.
            if state.type.is_float:
                values = session.read(population.name, name)
                is_lost = ~np.isfinite(values) & (values != population.values[name])
                if is_lost.any():
                    place = f"first in neuron {is_lost.argmax()}"
                    message = f"{population.name}.{name} {NOT_FINITE}{when}"
                    raise InputError(message, population.span, notes=[place], help=_CHECK_MODEL)
    for projection in network.plastic.values():
        assert projection.plasticity
        for name in sorted(projection.variables & projection.plasticity.rule.assigned):
            if not session.is_finite(projection.name, name):
                message = f"{projection.name}.{name} {NOT_FINITE}{when}"
                raise InputError(message, projection.span, help="clip it in the rule")


def _require_no_fault(population: Population, session: Session, when: str) -> None:
    possible = faults(population.model)
    if not possible:
        return
    numbers: Array = session.read(population.name, FAULT.value)
    (faulty,) = numbers.nonzero()
    if not faulty.size:
        return
    steps = session.read(population.name, FAULT_STEP.value)
    neuron = faulty[steps[faulty].argmin()]
    state, what, _ = possible[numbers[neuron] - 1]
    raise InputError(
        f"{population.name}.{state} {what}{when}",
        population.span,
        notes=[f"first in neuron {neuron}, in step {steps[neuron]:,}"],
        help=_CHECK_MODEL if what == NOT_FINITE else "give the neuron 'method stable_rk4', or shorten dt",
    )
