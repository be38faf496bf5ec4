"""How a core of SpiNNaker 2 holds convolutions: as kernels, from which it works out the targets of each spike.

The core's file has a count and that many `SENDERS`, which turn a packet's key into a neuron. Then, for each convolution
onto its population, come the kernels of the output channels that the core has any neuron of: a half-word for the size
of each weight, and a bit for each sign.
"""

from collections.abc import Sequence

import numpy as np

from axonc.compiler.diagnostics import BuildFault
from axonc.compiler.ir.convolution import Convolution
from axonc.compiler.ir.types import Array
from axonc.targets.spinnaker.format.layouts import WORD

PART = "kernels"  # of a core's files

# A run of cores whose keys and neurons both follow on.
SENDERS = np.dtype(
    [
        ("key", "<u4"),  # of the first core
        ("neuron", "<u4"),  # the first core's first, numbered over all populations
        ("cores", "<u2"),
        ("neurons_per_core", "<u2"),
        ("key_bits", "<u2"),  # that one core's keys take
        ("stage_steps", "<u2"),  # if they are cores of a delay extension, or else 0
    ]
)
_MAGNITUDE = np.dtype("<u2")
_BYTE_BITS = 8


def kernel_bytes(weights: Array | int) -> Array:
    """The size of so many weights with their signs, in whole words."""
    bits = np.asarray(weights) * (_MAGNITUDE.itemsize * _BYTE_BITS + 1)
    return np.asarray(-(-bits // (WORD.itemsize * _BYTE_BITS)) * WORD.itemsize)


def channels_of(geometry: Convolution, start: int, stop: int) -> slice:
    """The output channels that have any of these neurons."""
    return slice(start // geometry.places, -(-stop // geometry.places))


def pack(senders: Array, kernels: Sequence[Array]) -> bytes:
    parts = [np.array(len(senders), WORD).tobytes(), senders.tobytes()]
    for kernel in kernels:
        content = np.abs(kernel).astype(_MAGNITUDE).tobytes() + np.packbits(kernel < 0, bitorder="little").tobytes()
        parts.append(content.ljust(int(kernel_bytes(kernel.size)), b"\0"))
    return b"".join(parts)


def unpack(content: bytes, sizes: Sequence[int]) -> tuple[Array, list[Array]]:
    """The senders, and the flat weights of kernels that have these sizes."""
    count = int.from_bytes(content[: WORD.itemsize], "little")
    offset = WORD.itemsize + count * SENDERS.itemsize
    if len(content) != offset + kernel_bytes(np.array(sizes)).sum():
        raise BuildFault(f"it has {len(content):,} bytes of kernels, which is not their size")
    senders = np.frombuffer(content, SENDERS, count, WORD.itemsize)
    kernels = []
    for size in sizes:
        magnitudes = np.frombuffer(content, _MAGNITUDE, size, offset).astype(np.int32)
        signs = np.frombuffer(content, np.uint8, offset=offset + size * _MAGNITUDE.itemsize)
        is_negative = np.unpackbits(signs, count=size, bitorder="little")
        kernels.append(np.where(is_negative, -magnitudes, magnitudes))
        offset += int(kernel_bytes(size))
    return senders, kernels
