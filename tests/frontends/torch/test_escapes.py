"""Data that leaves the tensors is refused if the output could depend on it, and only then."""

import math
import random
import sys

import numpy as np
import pytest
import snntorch as snn
import torch
from snntorch import spikegen
from spikingjelly.activation_based import encoding
from torch import nn

import axonc
from support.frameworks import assert_reads, dense, spikes, time_first


class Net(nn.Module):
    """`between` gets the module and the current of each step."""

    def __init__(self, between):
        super().__init__()
        torch.manual_seed(0)
        self.fc, self.lif, self.between = dense(), snn.Leaky(0.9), between
        self.log, self.histogram = [], [0] * 5

    def forward(self, x):
        mem, fired = self.lif.reset_mem(), []
        for now in x:
            current = self.between(self, self.fc(now))
            if current is None:
                break
            spk, mem = self.lif(current, mem)
            fired.append(spk)
        return torch.stack(fired)


def halved_until_small(net, x):
    while x.max() > 100:
        x = x / 2
    return x


def masked(net, x):
    x[x > 100] = 0
    return x


CONDITION, NUMBER = "a Python condition on the data", "a Python number"
REFUSED = {
    "branch never taken": (lambda net, x: x / 255 if x.max() > 100 else x, CONDITION),
    "branch without effect on the sample": (lambda net, x: x.clamp(max=100) if x.max() > 100 else x, CONDITION),
    "two conditions": (lambda net, x: -x if x.max() > 100 and x.min() < -100 else x, CONDITION),
    "early exit": (lambda net, x: None if bool(x.sum() > 1000) else x, CONDITION),
    "while": (halved_until_small, CONDITION),
    "equal": (lambda net, x: x + 1 if torch.equal(x, 2 * x) else x, CONDITION),
    "item": (lambda net, x: x / max(x.max().item(), 100) * 100, NUMBER),
    "float": (lambda net, x: x * math.ceil(float(x.abs().mean()) / 100), NUMBER),
    "range": (lambda net, x: 2 * x if 70 < x.max().item() < 80 else x, NUMBER),
    "numpy": (lambda net, x: x + int(x.numpy().max() > 100), NUMBER),
    "list": (lambda net, x: x + (max(x.flatten().tolist()) > 100), NUMBER),
    "count": (lambda net, x: x - len((x > 100).nonzero()), "the number of elements"),
    "selection": (lambda net, x: x - x[x > 100].numel(), "the number of elements"),
    "noise": (lambda net, x: x + 1e-6 * torch.randn(5), "random numbers"),
    "dropout": (lambda net, x: nn.functional.dropout(x, 1e-9), "a dropout that stays on"),
    "conversion": (lambda net, x: x.to(torch.int32).float(), "a conversion to torch.int32"),
    "mask": (masked, "an index that is computed from the input"),
    "filling": (lambda net, x: x + torch.full_like(x, (x > 100).sum()), "full_like"),
}


@pytest.mark.parametrize("case", REFUSED)
def test_what_the_output_could_depend_on_is_refused(case):
    between, words = REFUSED[case]
    with pytest.raises(axonc.InputError, match=words) as error:
        axonc.from_torch(Net(between), spikes(6))
    assert 0 <= error.value.span.line - between.__code__.co_firstlineno <= 1


def logs(net, x):
    net.log.append((x.sum().item(), float(x.mean()), x.detach().numpy(), len(x.nonzero())))
    net.log.append(math.log(x.abs().sum().item()))
    net.histogram[int(x[0].argmax())] += 1
    if x.max() > 100:
        print(f"large: {x.max():.1f}")
    return x


def checks(net, x):
    assert not x.isnan().any()
    if x.abs().max().item() > 1000:
        raise ValueError("too large")
    return x


def reads_shapes_and_parameters(net, x):
    return x * net.lif.beta.item() if x.shape[1] == 5 and net.lif.threshold > 0 else x


def adds_no_noise(net, x):
    return x + 0.0 * torch.randn(5)


@pytest.mark.parametrize(
    "between", [adds_no_noise, pytest.param(logs, marks=pytest.mark.slow), checks, reads_shapes_and_parameters]
)
def test_logs_and_checks_are_accepted(between, capsys):
    assert_reads(Net(between), time_first)
    assert not capsys.readouterr().out


def test_made_up_numbers_are_not_printed(capsys):
    def prints(net, x):
        print(abs(x.sum().item()) > 5000, file=sys.stderr)
        return x

    axonc.from_torch(Net(prints), spikes(6))
    assert set(capsys.readouterr().err.split()) == {"False"}


def test_the_random_generators_are_left_as_they_were():
    def draws():
        return random.random(), np.random.rand(), torch.rand(1).item()

    def first_draws(action):
        random.seed(0), np.random.seed(0), torch.manual_seed(0)
        action()
        return draws()

    module, sample = Net(lambda net, x: net.log.append(draws()) or x), spikes(6)
    assert first_draws(lambda: axonc.from_torch(module, sample)) == first_draws(lambda: None)


def test_a_gain_that_numpy_draws_is_refused():
    class Augmented(Net):
        def forward(self, x):
            return super().forward(x * np.random.uniform(0.5, 1.5))

    with pytest.raises(axonc.InputError, match="random numbers from Python or NumPy"):
        axonc.from_torch(Augmented(lambda net, x: x), spikes(6))


@pytest.mark.parametrize("encode", [spikegen.rate_conv, encoding.PoissonEncoder()])
def test_an_encoder_is_named(encode):
    with pytest.raises(axonc.InputError, match="on an encoder"):
        axonc.from_torch(Net(lambda net, x: encode(x)), spikes(6))


def with_subclass(change):
    class Own(snn.Leaky):
        def forward(self, x, mem):
            return super().forward(change(x), mem)

    module = Net(lambda net, x: x)
    module.lif = Own(0.9)
    return module


@pytest.mark.parametrize("change", [lambda x: x * (x < 15), lambda x: torch.where(x < -15, -x, x)])
def test_a_subclass_that_differs_beyond_the_sample_is_refused(change):
    with pytest.raises(axonc.InputError, match="'lif' is of a subclass that steps otherwise"):
        axonc.from_torch(with_subclass(change), spikes(6))


def test_a_subclass_that_steps_as_its_base_is_read():
    assert_reads(with_subclass(torch.clone), time_first)
