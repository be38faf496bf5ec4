"""The standard networks of `examples/`, as plain data from which each peer builds its own.

The units are ms, mV, pA, pF and nS.
"""

from typing import NamedTuple

import numpy as np

DT = 0.1
DURATION = 1000.0


class Cells(NamedTuple):
    """What all the neurons of a network share."""

    kind: str  # of synapse: "current", "conductance" or "delta"; or "hh", for Hodgkin-Huxley with conductances
    c_m: float = 200.0
    tau_m: float = 20.0
    v_rest: float = -60.0
    v_thresh: float = -50.0
    v_reset: float = -60.0
    t_ref: float = 5.0
    tau_exc: float = 5.0
    tau_inh: float = 10.0
    e_exc: float = 0.0
    e_inh: float = -80.0


class Drive(NamedTuple):
    """Poisson input, which each neuron draws for itself."""

    sources: int
    rate: float  # Hz, of each source
    weight: float
    delay: float = 1.5


class Group(NamedTuple):
    v: np.ndarray  # each neuron's first voltage
    bias: float = 0.0
    drive: Drive | None = None


class Link(NamedTuple):
    source: int  # the number of a group
    target: int | None  # None for all the neurons
    rule: str  # what `amount` is: "probability", "in_degree" or "total"
    amount: float
    weight: float  # negative for inhibition
    delay: float
    varies: bool = False  # whether weights and delays are normal, by the shares below


WEIGHT_SPREAD = 0.1
DELAY_SPREAD = 0.5


class Model(NamedTuple):
    cells: Cells
    groups: list[Group]
    links: list[Link]


def _vogels_abbott(cells: Cells, v: np.ndarray, bias: float, weights: tuple[float, float]) -> Model:
    groups = [Group(own, bias) for own in np.split(v, [3200])]
    links = [Link(source, None, "probability", 0.02, weight, DT) for source, weight in enumerate(weights)]
    return Model(cells, groups, links)


def cuba(rng: np.random.Generator) -> Model:
    return _vogels_abbott(Cells("current", v_rest=-49.0), rng.uniform(-60, -50, 4000), 0.0, (16.2, -90.0))


def coba(rng: np.random.Generator) -> Model:
    return _vogels_abbott(Cells("conductance"), rng.uniform(-60, -50, 4000), 200.0, (6.0, -67.0))


def cobahh(rng: np.random.Generator) -> Model:
    return _vogels_abbott(Cells("hh", v_thresh=-20.0, t_ref=3.0), rng.normal(-65, 5, 4000), 0.0, (6.0, -67.0))


def brunel(_: np.random.Generator) -> Model:
    cells = Cells("delta", v_rest=0.0, v_thresh=20.0, v_reset=10.0, t_ref=2.0)
    groups = [Group(np.zeros(size), drive=Drive(1000, 20.0, 0.1)) for size in (10_000, 2500)]
    return Model(
        cells, groups, [Link(0, None, "in_degree", 1000, 0.1, 1.5), Link(1, None, "in_degree", 250, -0.5, 1.5)]
    )


# Potjans and Diesmann (2014). A row has a population's size, external inputs, first voltage, its spread, and rate.
_POPULATIONS = np.array(
    [
        [20683, 1600, -68.28, 5.36, 0.903],
        [5834, 1500, -63.16, 4.57, 2.965],
        [21915, 2100, -63.33, 4.74, 4.414],
        [5479, 1900, -63.45, 4.94, 5.876],
        [4850, 2000, -63.11, 4.94, 7.569],
        [1065, 1900, -61.66, 4.55, 8.633],
        [14395, 2900, -66.72, 5.46, 1.105],
        [2948, 2100, -61.43, 4.48, 7.829],
    ]
)
_PROBABILITY = np.array(  # [target, source]
    [
        [0.1009, 0.1689, 0.0437, 0.0818, 0.0323, 0, 0.0076, 0],
        [0.1346, 0.1371, 0.0316, 0.0515, 0.0755, 0, 0.0042, 0],
        [0.0077, 0.0059, 0.0497, 0.1350, 0.0067, 0.0003, 0.0453, 0],
        [0.0691, 0.0029, 0.0794, 0.1597, 0.0033, 0, 0.1057, 0],
        [0.1004, 0.0622, 0.0505, 0.0057, 0.0831, 0.3726, 0.0204, 0],
        [0.0548, 0.0269, 0.0257, 0.0022, 0.0600, 0.3158, 0.0086, 0],
        [0.0156, 0.0066, 0.0211, 0.0166, 0.0572, 0.0197, 0.0396, 0.2252],
        [0.0364, 0.0010, 0.0034, 0.0005, 0.0277, 0.0080, 0.0658, 0.1443],
    ]
)


def microcircuit(rng: np.random.Generator, scale: float = 0.1) -> Model:
    """Scaled as `examples/microcircuit.nn` is."""
    cells = Cells("current", 250.0, 10.0, v_rest=-65.0, v_reset=-65.0, t_ref=2.0, tau_exc=0.5, tau_inh=0.5)
    unit_weight = 87.8085
    background_hz = 8.0
    sizes, external, v_mean, v_spread, rates = _POPULATIONS.T
    synapses = np.log(1 - _PROBABILITY) / np.log(1 - 1 / (sizes[:, None] * sizes))
    weights = np.where(np.arange(8) % 2, -4.0, 1.0) * np.full((8, 1), unit_weight)
    weights[0, 2] *= 2
    input_per_second = (weights * synapses) @ rates / sizes + unit_weight * background_hz * external
    bias = (1 - scale**0.5) * input_per_second * cells.tau_exc / 1000
    gain = scale**-0.5

    groups = []
    for k, size in enumerate(np.rint(scale * sizes).astype(int)):
        drive = Drive(round(scale * external[k]), background_hz, gain * unit_weight)
        groups.append(Group(rng.normal(v_mean[k], v_spread[k], size), float(bias[k]), drive))
    links = []
    for target, source in np.argwhere(_PROBABILITY).tolist():
        weight = float(gain * weights[target, source])
        total = round(scale**2 * synapses[target, source])
        links.append(Link(source, target, "total", total, weight, 1.5 if weight > 0 else 0.75, varies=True))
    return Model(cells, groups, links)


MODELS = {draw.__name__: draw for draw in (cuba, coba, cobahh, brunel, microcircuit)}
