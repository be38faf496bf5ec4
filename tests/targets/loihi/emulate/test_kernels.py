"""The emulator keeps large convolutions as kernels, and still runs exactly the synapses that the tables hold."""

import numpy as np
import pytest

import axonc
from axonc.compiler.ir.convolution import Convolution
from axonc.targets.loihi.emit import image
from axonc.targets.loihi.map import search

MODEL = """
    population image[4, 7, 6] = coin(0.2)
    population cells[6, 4, 6] = discrete()
    connect image -> cells : conv(ones(6, 2, 3, 3), stride = [2, 1], padding = 1, groups = 2), weight = normal(0.1, 0.2)
"""


def synapses(network):
    rows = [np.column_stack(projection.synapses()[:4]) for projection in network.projections]
    return sorted(row for row in np.concatenate(rows).tolist() if row[2])


@pytest.mark.parametrize("is_damaged", [False, True])
def test_a_folded_kernel_has_the_synapses_of_the_lists(is_damaged, monkeypatch):
    monkeypatch.setattr(search, "_QUICKLY_DRAWN", 0)

    def decoded(threshold):
        monkeypatch.setattr(image, "LARGE_CONVOLUTION", threshold)
        build = axonc.compile(axonc.loads(MODEL), "loihi", options={"neurons_per_core": 40})
        if is_damaged:
            [file] = build.target_folder.glob("*/synapses.bin")
            words = np.fromfile(file, "<u8")
            words[0] ^= np.uint64(1 << 22)  # a bit of the first list's first weight
            words.tofile(file)
        return build.emulator().network

    folded = decoded(0)
    is_kernel = [isinstance(projection.connector, Convolution) for projection in folded.projections]
    assert any(is_kernel) and all(is_kernel) != is_damaged
    assert synapses(folded) == synapses(decoded(np.inf))
