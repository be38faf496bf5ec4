"""A module that returns one result for the whole run gives the same answers in axonc."""

import numpy as np
import pytest
import snntorch as snn
import torch
from spikingjelly.activation_based import neuron
from torch import nn
from torch.nn import functional as F

import axonc
from support.frameworks import STEPS, spikes

SAMPLE = spikes(6, seed=1)
UNSEEN = spikes(6, seed=2, trials=60)


class Classifier(nn.Module):
    """`result` gets the spikes and the voltages, as [step, trial, neuron], and a further dense layer."""

    def __init__(self, result):
        super().__init__()
        torch.manual_seed(0)
        self.fc, self.lif, self.head = nn.Linear(6, 5), snn.Leaky(0.8, threshold=0.5), nn.Linear(5, 4)
        with torch.no_grad():  # neurons of equal drive, so that the readouts choose different winners
            self.fc.weight.mul_(3).sub_(self.fc.weight.mean(1, keepdim=True))
            self.fc.bias.fill_(0.2)
            self.head.weight.copy_(torch.eye(5)[1:] + 0.1 * self.head.weight)
            self.head.bias.mul_(0.1)
        self.result = result

    def forward(self, x):
        self.lif.reset_mem()
        fired, voltages = zip(*(self.lif(self.fc(now)) for now in x), strict=True)
        return self.result(torch.stack(fired), torch.stack(voltages), self.head)


RESULTS = {
    "count": lambda s, v, head: s.sum(0),
    "last voltage": lambda s, v, head: F.log_softmax(v[-1], 1),
    "highest voltage": lambda s, v, head: F.softmax(v.max(0).values / 2, 1),
    "last spikes": lambda s, v, head: s[-1],
    "count after a warm-up": lambda s, v, head: s[STEPS - 8 :].sum(0),
    "every third voltage": lambda s, v, head: v[::3].mean(0),
    "layer on the rates": lambda s, v, head: head(s.mean(0)),
    "layer on the last voltage": lambda s, v, head: head(v[-1]),
}


def winners(module):
    with torch.no_grad():
        return module(UNSEEN.transpose(0, 1)).argmax(1).numpy()


def answers(network, recording):
    """Where no neuron stands out, PyTorch's `argmax` gives 0."""
    return [max(answer, 0) for answer in axonc.accuracy(network, recording, np.zeros(len(UNSEEN))).predictions]


@pytest.mark.parametrize("result", RESULTS)
def test_the_answers_are_the_modules(result):
    module = Classifier(RESULTS[result])
    network = axonc.from_torch(module, SAMPLE)
    recording = axonc.run(network, inputs={"input": UNSEEN}, engine="reference")
    assert len(np.unique(winners(module))) > 1
    assert answers(network, recording) == winners(module).tolist()


@pytest.mark.parametrize("decode", ["max-mem", "mean-mem", "last_mem"])
def test_spikingjellys_neurons_that_do_not_fire(decode):
    module = nn.Sequential(
        Classifier(None).fc, neuron.IFNode(step_mode="m"), nn.Linear(5, 4), neuron.NonSpikingLIFNode(3.0, decode)
    )
    network = axonc.from_torch(module, SAMPLE)
    recording = axonc.run(network, inputs={"input": UNSEEN}, engine="reference")
    assert axonc.accuracy(network, recording, winners(module)).share == 1


@pytest.mark.parametrize(
    ("result", "words"),
    [
        (lambda s, v, head: F.softmax(v, 2).sum(0), "softmax before its last layer"),
        (lambda s, v, head: (v * torch.linspace(1, 0, STEPS)[:, None, None]).sum(0), "changes from step to step"),
        (lambda s, v, head: v.mean(0) + v[-1], "the output differs"),
        (lambda s, v, head: F.softmax(s.sum(0), 0), "the output differs"),
        (lambda s, v, head: v[5:].amax(0), "only some of the steps"),
        (lambda s, v, head: s[5:], "neither a result for each step"),
    ],
)
def test_a_result_that_no_readout_gives_is_refused(result, words):
    with pytest.raises(axonc.InputError, match=words):
        axonc.from_torch(Classifier(result), SAMPLE)


@pytest.mark.slow
def test_a_build_keeps_the_readout(tmp_path):
    module = Classifier(RESULTS["last voltage"])
    network = axonc.from_torch(module, SAMPLE)
    axonc.compile(network, "upmem", out=tmp_path / "build", inputs={"input": UNSEEN})
    report = axonc.validate(axonc.Build(tmp_path / "build"), inputs={"input": UNSEEN}, labels=winners(module))
    assert report.exact and report.accuracy["written"].share == 1


@pytest.mark.parametrize("file", ["model.nn", "model.nir"])
@pytest.mark.parametrize("result", ["last spikes", "count after a warm-up"])
def test_a_file_keeps_the_readout(result, file, tmp_path):
    module = Classifier(RESULTS[result])
    axonc.save(axonc.from_torch(module, SAMPLE), tmp_path / file)
    network = axonc.load(tmp_path / file)
    recording = axonc.run(network, inputs={"input": UNSEEN}, engine="reference")
    assert answers(network, recording) == winners(module).tolist()
