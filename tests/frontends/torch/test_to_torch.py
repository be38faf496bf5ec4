"""A chip's rounded values, written back into the module."""

from dataclasses import replace

import numpy as np
import pytest
import sinabs.layers as sl
import snntorch as snn
import torch
from sinabs.activation import SingleSpike
from torch import nn
from torch.nn.utils import prune

import axonc
from support.frameworks import dense, ours, spikes, strong

SAMPLE = spikes(2, 6, 6, trials=6)


def convolutional():
    torch.manual_seed(0)
    norm = nn.BatchNorm2d(3)
    norm.running_var.copy_(torch.tensor([0.5, 1.0, 3.0]))
    return nn.Sequential(
        strong(nn.Conv2d(2, 3, 3, padding=1), 1),
        norm,
        snn.Leaky(0.9003, init_hidden=True, learn_beta=True),
        nn.AvgPool2d(2),
        nn.Flatten(),
        dense(27, 4, gain=2),
        snn.Leaky(torch.linspace(0.61, 0.93, 4), init_hidden=True, reset_mechanism="zero"),
    ).eval()


@pytest.mark.parametrize("target", ["loihi", "loihi2", "spinnaker", "upmem"])
def test_the_copy_has_the_weights_of_the_build(target):
    module = convolutional()
    before = {name: tensor.clone() for name, tensor in module.state_dict().items()}
    rounded = axonc.to_torch(module, SAMPLE, target)
    torch.testing.assert_close(module.state_dict(), before, rtol=0, atol=0)
    assert not torch.equal(rounded[5].weight, module[5].weight)

    network = axonc.from_torch(module, SAMPLE)
    network = replace(network, projections=tuple(replace(p, recorded=("weight",)) for p in network.projections))
    inputs = {"input": SAMPLE.numpy()}
    on_chip = axonc.run(axonc.compile(network, target, inputs=inputs), 1, inputs=inputs)
    for projection in axonc.from_torch(rounded, SAMPLE).projections:
        synapses = projection.synapses()
        matrix = np.zeros((len(projection.pre), len(projection.post)))
        pre, post, weight = (on_chip[f"{projection.name}.{key}"] for key in ("pre", "post", "weight"))
        matrix[pre, post] = weight[0]
        expected = matrix[synapses.pre, synapses.post]
        # A chip that scales each neuron apart rounds the copies of a kernel's weight differently.
        is_shared = projection.pre.population == "input" and target == "spinnaker"
        np.testing.assert_allclose(synapses.weight, expected, rtol=1e-6, atol=1e-3 * is_shared)

    module.load_state_dict(rounded.state_dict())
    assert ours(axonc.from_torch(module, SAMPLE), SAMPLE, engine="reference").any()


def test_decays_are_those_of_loihis_twelve_bits():
    rounded = axonc.to_torch(convolutional(), SAMPLE, "loihi")
    assert rounded[2].beta.shape == () and rounded[2].beta.requires_grad
    assert float(rounded[2].beta) == pytest.approx(round(0.9003 * 4096) / 4096, abs=1e-5)
    expected = torch.round(torch.linspace(0.61, 0.93, 4) * 4096) / 4096
    torch.testing.assert_close(rounded[6].beta, expected, atol=1e-5, rtol=0)


def test_a_time_constant_comes_back_in_the_frameworks_units():
    torch.manual_seed(0)
    module = nn.Sequential(dense(), sl.LIF(300.0, norm_input=False, spike_fn=SingleSpike))
    rounded = axonc.to_torch(module, spikes(6), "loihi")
    assert float(rounded[1].tau_mem) == pytest.approx(-1 / np.log(1 - 14 / 4096), rel=2e-3)


def test_weights_that_are_multiplied_together_are_left_with_a_warning():
    torch.manual_seed(0)
    module = nn.Sequential(dense(), dense(5, 4, gain=1), snn.Leaky(0.9, init_hidden=True))
    with pytest.warns(axonc.AxoncWarning, match="mixes several"):
        rounded = axonc.to_torch(module, spikes(6), "loihi")
    assert torch.equal(rounded[0].weight, module[0].weight)


def one_layer(change=lambda layer: layer):
    torch.manual_seed(0)
    return nn.Sequential(change(dense()), snn.Leaky(0.9, init_hidden=True))


def pruned(layer):
    return prune.l1_unstructured(layer, "weight", 0.4)


@pytest.mark.parametrize("change", [pruned, nn.utils.parametrizations.weight_norm])
def test_weights_that_a_layer_computes_are_rounded_at_their_source(change):
    module = one_layer(change)
    plain = one_layer()
    plain[0].weight.data = module[0].weight.detach().clone()
    expected = axonc.to_torch(plain, spikes(6), "loihi")[0].weight
    assert not torch.allclose(expected, plain[0].weight)

    module.load_state_dict(axonc.to_torch(module, spikes(6), "loihi").state_dict())
    module(spikes(6)[:, 0])
    torch.testing.assert_close(module[0].weight, expected)


def test_weights_that_cannot_be_written_back_are_named():
    class Positive(nn.Linear):
        def forward(self, x):
            return nn.functional.linear(x, self.weight.abs())

    with pytest.warns(axonc.AxoncWarning, match="computes the weights of '0' anew"):
        axonc.to_torch(one_layer(lambda _: Positive(6, 5)), spikes(6), "loihi")


@pytest.mark.parametrize("trained_trials", [0, 7])
def test_a_sinabs_model_loads_the_copy_whatever_its_batch_size(trained_trials):
    torch.manual_seed(0)
    module = nn.Sequential(dense(), sl.IAFSqueeze(batch_size=7, spike_fn=SingleSpike))
    if trained_trials:
        module(spikes(6, trials=trained_trials).flatten(0, 1))
    rounded = axonc.to_torch(module, spikes(6), "upmem")
    module.load_state_dict(rounded.state_dict())
    assert rounded[1].batch_size == 7 and torch.equal(module[0].weight, rounded[0].weight)
