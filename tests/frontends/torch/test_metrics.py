"""`axonc.metrics`, against the NeuroBench package."""

import pytest
import snntorch as snn
import torch
from neurobench.metrics.static import ConnectionSparsity, Footprint
from neurobench.metrics.workload import ActivationSparsity, SynapticOperations
from neurobench.models import SNNTorchModel
from torch import nn

import axonc
from support.frameworks import dense, spikes, strong


def leaky(**options):
    return snn.Leaky(0.8, init_hidden=True, **options)


def conv(inputs, outputs):
    return strong(nn.Conv2d(inputs, outputs, 3, padding=1), 1.5)


def head(inputs):
    return nn.Flatten(), dense(inputs, 4, gain=1), leaky(output=True)


NETWORKS = {
    "dense": lambda: (nn.Flatten(), dense(128, 9, gain=0.3), leaky(), *head(9)),
    "recurrent": lambda: (
        nn.Flatten(),
        dense(128, 9, gain=0.3),
        snn.RLeaky(0.8, linear_features=9, init_hidden=True),
        *head(9),
    ),
    "averages of spikes": lambda: (
        conv(2, 3),
        leaky(),
        nn.AvgPool2d(2),
        conv(3, 4),
        leaky(),
        nn.AvgPool2d(2),
        *head(16),
    ),
    "maxima of spikes": lambda: (conv(2, 3), leaky(), nn.MaxPool2d(2), conv(3, 4), leaky(), *head(64)),
    "pooled currents": lambda: (conv(2, 3), nn.MaxPool2d(2), leaky(), conv(3, 4), nn.AvgPool2d(2), leaky(), *head(16)),
}


@pytest.mark.parametrize("name", NETWORKS)
@pytest.mark.parametrize("scale", [1, 0.75], ids=["spikes", "values"])
def test_the_figures_are_neurobenchs(name, scale):
    torch.manual_seed(0)
    module = nn.Sequential(*NETWORKS[name]())
    with torch.no_grad():
        for weights in (layer.weight for layer in module.modules() if hasattr(layer, "weight")):
            weights *= torch.rand(weights.shape) < 0.7
    sample = spikes(2, 8, 8) * scale
    network = axonc.from_torch(module, sample)
    ours = axonc.metrics(network, inputs={"input": sample})

    model = SNNTorchModel(module)
    model.register_hooks()
    with torch.no_grad():
        outputs = model(sample)
        sparsity = ActivationSparsity()(model, outputs, (sample, None))
        operations = SynapticOperations()(model, outputs, (sample, None))
        assert ours.activation_sparsity == pytest.approx(sparsity)
        assert ours.connection_sparsity == pytest.approx(ConnectionSparsity()(model), abs=1e-4)
        assert ours.dense_operations == operations["Dense"]
        assert ours.accumulates == pytest.approx(operations["Effective_ACs"], rel=1e-9)
        assert ours.multiply_accumulates == pytest.approx(operations["Effective_MACs"], rel=1e-9)
        model(sample[:1])
    assert ours.footprint_bytes == pytest.approx(Footprint()(model), rel=0.1)
