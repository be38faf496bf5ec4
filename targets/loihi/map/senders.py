"""Who sends messages, and which senders form a *population* that shares its axons.

A population has one input axon on each core that hears it, and one set of output entries on each core that holds it.
Its spikes carry an *atom*, which picks the sender's own list. For a convolution a population is up to 32 channels of
one pixel. Each sender has a *key*; those of a population are consecutive, and the first, its *leader*, stands for it.
"""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from axonc.compiler.ir.types import Array
from axonc.targets.loihi.map.circuit import Circuit, first_numbers


@dataclass(frozen=True)
class Senders:
    key: Array  # of each of the host's lines, and then of each neuron
    atom: Array  # by key
    atoms: Array  # by key: the size of its population, which is 1 for a discrete axon
    lines: int
    first: Mapping[str, int]  # each population's lowest key

    def __len__(self) -> int:
        return len(self.key)

    def of(self, pre: Array) -> Array:
        """The keys of the sources of `StaticSynapses`."""
        by_source = np.concatenate([self.key[self.lines :], self.key[: self.lines][::-1]])  # the host's count from -1
        return np.asarray(by_source[pre])

    @cached_property
    def leader(self) -> Array:
        """Of each neuron."""
        key = self.key[self.lines :]
        return np.asarray(key - self.atom[key])

    def entries(self, messages: Array, remote: bool) -> Array:
        """The output entries that each leader's messages take. With `remote`, any of them may leave its chip."""
        return np.asarray(messages[0] * (1 + remote) + messages[1] * (self.atoms > 1))


def group_senders(circuit: Circuit, channels: Mapping[str, int], most: int) -> Senders:
    """`channels` has the length of the first axis of each population to be grouped. Up to `most` share an axon."""
    lines = len(circuit.host_lines)
    key = np.arange(lines + circuit.size, dtype=np.int32)
    atom = np.zeros(len(key), np.int8)
    atoms = np.ones(len(key), np.int8)
    first = first_numbers(circuit.sources) | first_numbers(circuit.populations, lines)
    for population in (*circuit.sources, *circuit.populations):
        count = channels.get(population.name)
        if not count:
            continue
        start = first[population.name]
        members = slice(start, start + population.size)
        pixels = population.size // count
        # Neurons are numbered channel after channel, and keys pixel after pixel.
        key[members] = start + np.arange(population.size).reshape(pixels, count).T.ravel()
        pixel_atom, pixel_atoms = atoms_of(np.arange(count), count, most)
        atom[members] = np.tile(pixel_atom, pixels)
        atoms[members] = np.tile(pixel_atoms, pixels)
    return Senders(key, atom, atoms, lines, first)


def atoms_of(channel: Array, channels: int, most: int) -> tuple[Array, Array]:
    """Each channel's atom, and the size of its population."""
    atom = channel % most
    return atom.astype(np.int8), np.minimum(channels - (channel - atom), most).astype(np.int8)
