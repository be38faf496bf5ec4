"""Modules that treat their steps unlike each other, or work across them."""

import norse.torch as norse
import pytest
import snntorch as snn
import torch
from rockpool.nn.combinators import Sequential
from rockpool.nn.modules import LinearTorch, aLIFTorch
from spikingjelly.activation_based import functional, layer, neuron
from torch import nn
from torch.nn import functional as F

import axonc
from support.frameworks import STEPS, assert_reads, dense, spikes, step_by_step, strong, time_first


@pytest.fixture(autouse=True)
def same_weights():
    torch.manual_seed(0)


@pytest.mark.parametrize(
    ("shape", "options"),
    [(6, {}), (6, {"has_rec": True, "w_ahp": -torch.linspace(0.1, 1, 6), "max_spikes_per_dt": 1}), ((6, 3), {})],
)
def test_rockpools_adaptive_neurons(shape, options):
    module = Sequential(LinearTorch((6, 6)), aLIFTorch(shape, tau_ahp=0.005, tau_syn=0.004, **options))
    assert_reads(module, lambda module, sample: module(sample)[0])


SPIKINGJELLY = {
    "filter": lambda: layer.SynapseFilter(4.0),
    "learned filter": lambda: layer.SynapseFilter(3.0, learnable=True),
    "delay": lambda: layer.Delay(3),
    "no delay": lambda: layer.Delay(0),
}


@pytest.mark.parametrize("mode", ["s", "m"])
@pytest.mark.parametrize("between", SPIKINGJELLY)
def test_spikingjellys_filter_and_delay(between, mode):
    module = nn.Sequential(dense(), neuron.LIFNode(), SPIKINGJELLY[between](), dense(5, 4, 1), layer.Delay(1))
    functional.set_step_mode(module, mode)
    assert_reads(module, step_by_step if mode == "s" else time_first)


class OverTime(nn.Module):
    """Takes [trial, step, channel]."""

    def __init__(self, over_time, lead=0):
        super().__init__()
        self.over_time, self.lead, self.lif = over_time, lead, neuron.LIFNode(step_mode="m")

    def forward(self, x):
        current = self.over_time(F.pad(x.mT, (self.lead, 0)))[..., :STEPS]
        return self.lif(current.permute(2, 0, 1)).transpose(0, 1)


@pytest.mark.parametrize(("lead", "options"), [(2, {}), (0, {"padding": 2}), (5, {"dilation": 2, "groups": 2})])
def test_a_causal_convolution_over_time(lead, options):
    assert_reads(OverTime(strong(nn.Conv1d(6, 4, 3, **options)), lead), lambda module, sample: module(sample))


@pytest.mark.parametrize(
    ("make", "words"),
    [
        (lambda: nn.Conv1d(6, 4, 3, padding=1), "a convolution over time that reads later steps"),
        (lambda: nn.Conv1d(6, 4, 3, stride=2), "a convolution over time that changes the number of steps"),
        (lambda: nn.AvgPool1d(2), "a convolution or a pooling over time"),
    ],
)
def test_other_windows_over_time_are_named(make, words):
    with pytest.raises(axonc.InputError, match=f"in 'over_time' on {words}"):
        axonc.from_torch(OverTime(make()), spikes(6))


class Unrolled(nn.Module):
    def __init__(self, cell):
        super().__init__()
        self.fc, self.back, self.cell, self.head = dense(), nn.Linear(5, 5), cell, nn.Linear(5, 3)

    def forward(self, x):
        spk, state = self.cell(self.fc(x[0]))
        outputs = [self.head(spk)]
        for now in x[1:]:
            spk, state = self.cell(self.fc(now) + self.back(spk), state)
            outputs.append(self.head(spk))
        return torch.stack(outputs)


@pytest.mark.parametrize("cell", [lambda: snn.Leaky(0.8), norse.LIFCell])
def test_a_first_step_by_hand(cell):
    network = assert_reads(Unrolled(cell()), time_first)
    assert [each.name for each in network.populations if each.name.startswith("cell")] == ["cell"]


class Stepping(nn.Module):
    """`before` gets the module, the step, the current and the voltage, and returns the last two."""

    def __init__(self, before):
        super().__init__()
        self.fc, self.lif, self.before = dense(), snn.Leaky(0.9), before
        self.norms = nn.ModuleList(nn.BatchNorm1d(5) for _ in range(STEPS))
        self.norms[7].running_mean += 1e-4  # too little to move a spike of the sample
        self.many = neuron.LIFNode(step_mode="m")

    def forward(self, x):
        mem, fired = self.lif.reset_mem(), []
        for step, now in enumerate(x):
            spk, mem = self.lif(*self.before(self, step, self.fc(now), mem))
            fired.append(spk)
        return torch.stack(fired)


class NormsThenNeurons(Stepping):
    def forward(self, x):
        return self.many(torch.stack([norm(self.fc(now)) for norm, now in zip(self.norms, x, strict=True)]))


def clamps_a_view(net, step, x, mem):
    x[:, :2].clamp_(max=100)
    return x, mem


def clamps_the_data(net, step, x, mem):
    mem.data.clamp_(min=-100)
    return x, mem


def sets_the_data(net, step, x, mem):
    x.data = x.data.clamp(max=100)
    return x, mem


def sets_the_threshold(net, step, x, mem):
    net.lif.threshold = x.max().clamp(min=100) / 100
    return x, mem


CHANGE, STATE = "change from step to step", "a state or a parameter of neurons that forward computes"
UNSEEN_ON_THE_SAMPLE = {
    "norm for each step": (lambda net, step, x, mem: (net.norms[step](x), mem), f"in 'norms.7' on .*{CHANGE}"),
    "gain for each step": (lambda net, step, x, mem: (x * (1 + 1e-6 * step), mem), CHANGE),
    "clamped voltage": (lambda net, step, x, mem: (x, mem.clamp(min=-100)), f"in 'lif' on {STATE}"),
    "clamped data": (clamps_the_data, STATE),
    "threshold": (sets_the_threshold, STATE),
    "clamped view": (clamps_a_view, "the function clamp"),
    "replaced data": (sets_the_data, "the function clamp"),
}


@pytest.mark.parametrize("case", UNSEEN_ON_THE_SAMPLE)
def test_what_the_samples_spikes_would_not_show_is_refused(case):
    before, words = UNSEEN_ON_THE_SAMPLE[case]
    with pytest.raises(axonc.InputError, match=words):
        axonc.from_torch(Stepping(before), spikes(6))


def test_a_norm_for_each_step_before_neurons_that_take_all_steps():
    with pytest.raises(axonc.InputError, match=f"in 'norms.{STEPS - 1}' on .*{CHANGE}"):
        axonc.from_torch(NormsThenNeurons(None), spikes(6))


def test_a_view_that_is_changed_in_place():
    def before(net, step, x, mem):
        x[:, :2].mul_(0.5)
        padded = torch.zeros(len(x), 5)
        padded[:, 1:].copy_(x[:, :4])
        return padded, mem.detach()

    assert_reads(Stepping(before), time_first)


class Shifted(nn.Module):
    def __init__(self, shift, mode):
        super().__init__()
        self.shift, self.fc, self.lif = shift, dense(), neuron.LIFNode(step_mode=mode)

    def forward(self, x):
        shifted = self.shift(x)
        if self.lif.step_mode == "m":
            return self.lif(self.fc(shifted))
        return torch.stack([self.lif(self.fc(now)) for now in shifted])


SHIFTS = {
    "cat": lambda x: torch.cat([torch.zeros_like(x[:2]), x[:-2]]),
    "pad": lambda x: F.pad(x, (0, 0, 0, 0, 1, 0))[:-1],
    "difference": lambda x: x - torch.cat([torch.zeros_like(x[:1]), x[:-1]]),
}


@pytest.mark.parametrize("mode", ["s", "m"])
@pytest.mark.parametrize("shift", SHIFTS)
def test_a_shift_in_time_before_weights_is_a_delay(shift, mode):
    assert_reads(Shifted(SHIFTS[shift], mode), time_first)
