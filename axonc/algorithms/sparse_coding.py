"""LASSO by the spiking locally competitive algorithm: minimises 0.5 |x - D z|^2 + lam |z|_1.

Each atom of the dictionary is a neuron. It is driven by the atom's match with the signal, less the penalty, and is
inhibited by each other neuron as far as their atoms overlap. The firing rates settle at the minimum z.

An analog chip's mismatch makes it settle a few percent off. The objective's gradient at that z is the drive that each
neuron lacked, so the host adds it and runs the chip again. This is iterative refinement, and a few runs are enough.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from numpy.typing import ArrayLike

from axonc import nn
from axonc.algorithms.chips import Chip, chip
from axonc.algorithms.problem import Problem, array, count, growing, spikes_of
from axonc.compiler.diagnostics import InputError, warn
from axonc.compiler.ir.types import Array
from axonc.frontends.builder.network import Builder
from axonc.frontends.builder.values import checks
from axonc.runtime.recording.recording import Recording

# The length of a run, in synaptic time constants.
_USUAL_TAUS = 250
_MOST_TAUS = 64_000

_SHORTEST_TAU = 16  # steps, before slowing
_POWER_ITERATIONS = 20
_ROUNDING = 1e-9  # an overlap this near to -1 is that of an atom with its own negative
_HEADROOM = (4, 16)  # the least and the most by which an atom's z is expected to exceed the largest drive
_SATURATED = 0.95  # of the bound on z

# A reset to zero loses the overshoot, and a refractory period loses a step. Both matter less where spikes are rarer.
_FIXED_NEURON_SLOWING = 4
_ANALOG_SLOWING = 16

_SETTLED = 0.003  # the share of the objective that the last three quarters of a run may still gain
_ANALOG_MEMBRANE = 1500  # steps: the longest time constant beside which the chip's refractory period is one step
_MOST_CORRECTIONS = 5


def lasso(
    dictionary: ArrayLike,
    signal: ArrayLike,
    lam: float,
    *,
    positive: bool = True,
    largest: float | None = None,
    steps: int | None = None,
    target: str | None = None,
) -> Problem[Array]:
    """The atoms are the columns of `dictionary`, of any length. The answer is z, at least 0 if `positive`.

    `largest` bounds the length of any atom times its z; by default it is estimated.
    """
    atoms = array("dictionary", dictionary, (2,)).T
    x = array("signal", signal, (1,))
    if atoms.shape[1] != len(x):
        message = f"the dictionary has {atoms.shape[1]:,} rows, and the signal has {len(x):,} values"
        raise InputError(message, help="an atom is a column, as long as the signal")
    atoms, lengths = _normalised(atoms, positive)
    overlap = atoms @ atoms.T
    np.fill_diagonal(overlap, 0)
    drive = atoms @ x - _penalty(lam) / lengths
    objective = _Objective(float(x @ x / 2), drive, overlap, overlap.__matmul__)
    return _competition(objective, nn.matrix(overlap), lengths, positive, largest, steps, target)


def convolutional_lasso(
    filters: ArrayLike,
    image: ArrayLike,
    lam: float,
    *,
    stride: int = 1,
    positive: bool = True,
    largest: float | None = None,
    steps: int | None = None,
    target: str | None = None,
) -> Problem[Array]:
    """The atoms are `filters`, [filter, (channel,) rows, columns], at every position inside the image.

    The answer is z, [filter, row, column]. The weights are stored once for each pair of filters and offset.
    """
    bank, x = with_channels(filters, image)
    stride = count("stride", stride)
    bank, lengths = _normalised(bank, positive)

    # To find the overlaps, take each filter as an image, with room around it for every atom that overlaps it.
    reach = [(side - 1) // stride for side in bank.shape[2:]]  # positions, down and across
    room = [positions * stride for positions in reach]
    kernel = np.array([_correlate(bank, one, stride, room) for one in bank])
    each = np.arange(len(bank))
    kernel[each, each, reach[0], reach[1]] = 0  # no atom inhibits itself

    drive = _correlate(bank, x, stride, [0, 0]) - _penalty(lam) / lengths
    objective = _Objective(float(np.sum(x**2) / 2), drive, kernel, lambda z: _correlate(kernel, z, 1, reach))
    return _competition(objective, nn.conv(kernel, padding=reach), lengths, positive, largest, steps, target)


def with_channels(filters: ArrayLike, image: ArrayLike) -> tuple[Array, Array]:
    """Checked copies, each with an axis of channels."""
    bank = array("filters", filters, (3, 4))
    x = array("image", image, (2, 3))
    misfit = f"filters of shape {bank.shape} do not fit an image of shape {x.shape}"
    bank = bank.reshape(len(bank), -1, *bank.shape[-2:])  # [filter, channel, row, column]
    x = x.reshape(-1, *x.shape[-2:])  # [channel, row, column]
    if bank.shape[1] != len(x) or bank.shape[2] > x.shape[1] or bank.shape[3] > x.shape[2]:
        raise InputError(misfit, help="both need the same channels, before their rows and columns")
    return bank, x


def _correlate(filters: Array, image: Array, stride: int, padding: list[int]) -> Array:
    padded = np.pad(image, [(0, 0), *((side, side) for side in padding)])
    windows = sliding_window_view(padded, filters.shape[2:], axis=(1, 2))[:, ::stride, ::stride]
    return np.asarray(np.einsum("fcij,cyxij->fyx", filters, windows, optimize=True))


def _penalty(lam: float) -> float:
    return checks.scalar("lam", lam, within=checks.POSITIVE)


def _normalised(atoms: Array, positive: bool) -> tuple[Array, Array]:
    """Atoms of length 1, followed by their negatives unless `positive`; and their lengths, shaped to divide z by."""
    if not positive:
        atoms = np.concatenate([atoms, -atoms])
    lengths = np.sqrt(np.sum(atoms**2, axis=tuple(range(1, atoms.ndim)), keepdims=True))
    lengths[lengths == 0] = 1
    return atoms / lengths, lengths[:, 0]


@dataclass(frozen=True)
class _Objective:
    """The function to minimise, for atoms of length 1."""

    at_zero: float  # its value at z = 0
    drive: Array  # each atom's match with the signal, less the penalty
    overlaps: Array  # of different atoms: a matrix, or a convolution's kernel
    inhibition: Callable[[Array], Array]  # applies the overlaps to z

    def __call__(self, z: Array) -> float:
        gram_times_z = z + self.inhibition(z)
        return self.at_zero + float(np.sum(z * (gram_times_z / 2 - self.drive)))

    def lacking_drive(self, z: Array) -> Array:
        """What each drive must gain, for a chip that gave z to give the minimum. A silent atom cannot fall."""
        downhill = self.drive - z - self.inhibition(z)
        return np.asarray(np.where(z > 0, downhill, np.maximum(downhill, 0)))

    @property
    def stiffness(self) -> float:
        """The largest eigenvalue of the overlaps, by power iteration. Quicker synapses would make the rates ring."""
        z = np.random.default_rng(0).normal(size=self.drive.shape)
        size = 0.0
        for _ in range(_POWER_ITERATIONS):
            size = float(np.linalg.norm(z)) or 1.0
            z = self.inhibition(z / size)
        return size

    @property
    def likely_largest(self) -> float:
        """An estimate of the largest z.

        Atoms that point nearly opposite ways raise each other. Exactly opposite ones are never active together.
        """
        if not self.drive.max() > 0:
            return 1.0
        not_opposite = self.overlaps[self.overlaps > _ROUNDING - 1]
        opposition = -not_opposite.min(initial=0)
        return float(self.drive.max() * np.clip(2 / (1 - opposition), *_HEADROOM))


def _slowing(traits: Chip) -> int:
    if traits.analog:
        return _ANALOG_SLOWING
    return 1 if traits.programmable else _FIXED_NEURON_SLOWING


def _competition(
    objective: _Objective,
    overlap: Any,
    lengths: Array,
    positive: bool,
    largest: float | None,
    steps: int | None,
    target: str | None,
) -> Problem[Array]:
    """The network of competing atoms. `overlap` is the connector of their inhibition."""
    traits = chip(target)
    drive = objective.drive
    bound = objective.likely_largest if largest is None else checks.scalar("largest", largest, within=checks.POSITIVE)
    slowing = _slowing(traits)
    stable_tau = int(2 ** np.ceil(np.log2(max(1, objective.stiffness))))  # rounded up to a power of two
    tau = max(_SHORTEST_TAU * slowing, stable_tau)
    leak = 1 / _ANALOG_MEMBRANE if traits.analog else 0
    theta = bound * slowing  # the z that a spike in every step stands for

    attempts = growing(_MOST_TAUS * tau, _USUAL_TAUS * tau) if steps is None else (count("steps", steps),)

    def estimate(recording: Recording, stop: int) -> Array:
        """z, from the rates up to step `stop`. The first quarter is left out, since it has not settled."""
        start = stop // 4
        _, step, atom = spikes_of(recording, "lasso.atoms").T
        counted = atom[(step >= start) & (step < stop)]
        counts = np.bincount(counted, minlength=drive.size).reshape(drive.shape)
        return np.asarray(theta * counts / (recording.trials * max(1, stop - start)))

    def settled(recording: Recording) -> int | None:
        early = objective(estimate(recording, recording.steps // 4))
        late = objective(estimate(recording, recording.steps))
        return recording.steps if early - late <= _SETTLED * late else None

    def answer(recording: Recording, z: Array) -> Array:
        if z.max() > _SATURATED * bound:
            warn(f"an atom reached the bound of {bound:.3g}, so z is not the optimum", help="give a higher largest=")
        elif steps is None and not settled(recording):
            warn(f"z is still improving after {recording.steps:,} steps", help="run for longer")
        z = z / lengths
        if positive:
            return np.asarray(z)
        of_atoms, of_negatives = np.split(z, 2)
        return np.asarray(of_atoms - of_negatives)

    def problem(own_drive: Array, earlier: list[Array]) -> Problem[Array]:
        """`earlier` has the z of each run whose errors `own_drive` makes up for."""
        net = Builder(duration=attempts[0] * nn.steps)
        solver = net.add("lasso", nn.lca(own_drive / theta, overlap, 1, tau, traits.programmable, leak))
        net.record(solver.atoms)

        def decode(recording: Recording) -> Array:
            best = min([estimate(recording, recording.steps), *earlier], key=objective)
            return answer(recording, best)

        def corrected(recording: Recording) -> Problem[Array] | None:
            if not traits.analog or len(earlier) == _MOST_CORRECTIONS:
                return None
            z = estimate(recording, recording.steps)
            if earlier and abs(objective(earlier[-1]) - objective(z)) <= _SETTLED * objective(z):
                return None
            return problem(own_drive + objective.lacking_drive(z), [*earlier, z])

        return Problem(net.build(), decode, target, attempts=attempts, settled=settled, corrected=corrected)

    return problem(drive, [])
