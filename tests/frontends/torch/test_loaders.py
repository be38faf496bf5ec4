"""PyTorch's data sets and loaders as input."""

import numpy as np
import pytest
import torch
from torch.utils.data import DataLoader, TensorDataset

import axonc

ECHO = """
    dt = 1 ms
    population feed[4] = input(values = true)
    population out[4] = discrete(du = 0, dv = 0, theta = 1e9)
    connect feed -> out : one_to_one(), weight = 1, delay = 0 steps
    record out.v
"""
DATA = torch.randint(3, (8, 5, 4), generator=torch.Generator().manual_seed(0)).float()
LABELS = torch.arange(8) % 4


class Padding:
    """Has the attribute of Tonic's `PadTensors`."""

    batch_first = False

    def __call__(self, pairs):
        data, labels = zip(*pairs, strict=True)
        return torch.stack(data, 1), torch.stack(labels)


def fed(given):
    return axonc.run(axonc.loads(ECHO), inputs={"feed": given}, engine="reference")["out.v"]


SOURCES = {
    "no labels": lambda: DataLoader(TensorDataset(DATA), 3),
    "as many trials as steps": lambda: DataLoader(TensorDataset(DATA, LABELS), 5),
    "that, with time first": lambda: DataLoader(TensorDataset(DATA, LABELS), 5, collate_fn=Padding()),
    "one-hot labels, with time first": lambda: iter([(DATA.transpose(0, 1), torch.eye(4)[LABELS])]),
    "sparse": lambda: [(sample.to_sparse(), 0) for sample in DATA],
    "bfloat16": lambda: DATA.bfloat16(),
}


@pytest.mark.parametrize("source", SOURCES)
def test_each_sample_arrives_as_it_is(source):
    np.testing.assert_array_equal(fed(SOURCES[source]()), DATA.numpy())


def test_a_batch_of_images_is_not_taken_for_steps():
    with pytest.raises(axonc.InputError, match=r"has shape \[4, 4\]") as error:
        fed(DataLoader(TensorDataset(DATA[:, 0], LABELS), 4))
    assert "hold each image" in error.value.help


def test_an_item_of_three_parts_is_explained():
    with pytest.raises(axonc.InputError, match="item 0 of input 'feed' has 3 parts"):
        fed(DataLoader(TensorDataset(DATA, LABELS, LABELS), 4))
