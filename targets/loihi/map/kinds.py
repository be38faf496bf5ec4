"""Which neurons can share a core. Some settings belong to a whole core, and it has few profiles and thresholds."""

import numpy as np

from axonc.compiler.arrays import starts
from axonc.compiler.ir.types import Array
from axonc.targets.loihi.map.cores import Problem


def like_neurons_together(problem: Problem, preferred: Array) -> Array:
    """Sorts by core-wide settings, and by profile too where a core has too few for a population."""
    scarce = [kind for kind, _ in _scarce_settings(problem, preferred)]
    return np.asarray(preferred[np.lexsort((*scarce, problem.needs.settings[preferred]))])


def core_kinds(problem: Problem) -> Array:
    """A number for each neuron, from 0. Those with one number can share a core."""
    circuit = problem.circuit
    kinds = problem.needs.settings
    for kind, limit in _scarce_settings(problem, np.arange(circuit.size)):
        together = max(limit // int(circuit.width.max()), 1)
        group = np.unique(kind, return_inverse=True)[1] // together
        kinds = np.unique(kinds * (group.max() + 1) + group, return_inverse=True)[1]
    return kinds


def _scarce_settings(problem: Problem, neurons: Array) -> list[tuple[Array, int]]:
    """Each neuron's profile, and then its threshold, with a core's limit. It is -1 where the population has few."""
    needs = problem.needs
    hardware = problem.hardware
    somas = starts(problem.circuit.width)[neurons + 1] - 1
    owner = problem.circuit.owner[neurons]
    limited = [(needs.profile, hardware.compartment_profiles), (needs.threshold, hardware.threshold_profiles)]
    return [(np.where(_variety(owner, kind[somas]) >= limit, kind[somas], -1), limit) for kind, limit in limited]


def _variety(owner: Array, kind: Array) -> Array:
    """For each neuron, the number of kinds in its population."""
    kinds = int(kind.max()) + 1
    distinct = np.unique(owner * kinds + kind)
    return np.asarray(np.bincount(distinct // kinds)[owner])
