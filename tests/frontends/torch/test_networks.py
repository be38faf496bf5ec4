"""Networks as people write them."""

import pickle

import numpy as np
import pytest
import snntorch as snn
import torch
from snntorch import utils
from spikingjelly.activation_based import functional, layer, neuron
from torch import nn
from torch.nn import functional as F

import axonc
from support.frameworks import STEPS, TRIALS, assert_reads, dense, ours, spikes, step_by_step, strong, time_first


@pytest.fixture(autouse=True)
def same_weights():
    torch.manual_seed(0)


def with_statistics(norm):
    """A batch norm as training leaves it."""
    with torch.no_grad():
        norm.running_mean.uniform_(-0.3, 0.3)
        norm.running_var.uniform_(0.5, 2)
        norm.weight.uniform_(0.5, 1.5)
        norm.bias.uniform_(0, 0.3)
    return norm


def images(*shape, seed):
    generator = torch.Generator().manual_seed(seed)
    return torch.rand(TRIALS, 1, *shape, generator=generator).expand(-1, STEPS, *shape)


class TwoLayers(nn.Module):
    def __init__(self):
        super().__init__()
        self.fc1, self.lif1 = dense(6, 8), snn.Leaky(0.9)
        self.fc2, self.lif2 = dense(8, 4), snn.Leaky(0.8)


class LoopInside(TwoLayers):
    def forward(self, x):
        mem1, mem2 = self.lif1.init_leaky(), self.lif2.init_leaky()
        spikes, membranes = [], []
        for step in range(len(x)):
            spk1, mem1 = self.lif1(self.fc1(x[step].view(x.size(1), -1)), mem1)
            spk2, mem2 = self.lif2(self.fc2(spk1), mem2)
            self.rate = spk1.std()
            spikes.append(spk2)
            membranes.append(mem2)
        return torch.stack(spikes), torch.stack(membranes)


class HeldImage(LoopInside):
    def forward(self, x):
        return super().forward(x.unsqueeze(0).repeat(STEPS, 1, 1))


class StatesByHand(TwoLayers):
    def forward(self, x, mem1, mem2):
        spk1, mem1 = self.lif1(self.fc1(x), mem1)
        spk2, mem2 = self.lif2(self.fc2(spk1), mem2)
        return spk2, mem1, mem2


class Recurrent(TwoLayers):
    """Feedback by hand: one bias is there from step 0, and the other comes a step late."""

    def __init__(self):
        super().__init__()
        self.within, self.back = nn.Linear(8, 8), nn.Linear(4, 8)

    def forward(self, x):
        spk1, fed_back = torch.zeros(len(x), 8), 0
        result = torch.zeros(len(x), x.shape[1], 4)
        for step, now in enumerate(x.unbind(1)):
            spk1, _ = self.lif1(self.fc1(now) + self.within(spk1) - fed_back)
            result[:, step], _ = spk2, _ = self.lif2(self.fc2(spk1))
            fed_back = self.back(spk2)
        return result


class LeakyReadout(TwoLayers):
    def forward(self, x):
        v, voltages = 0, []
        for now in x:
            v = 0.75 * v + self.fc2(self.lif1(self.fc1(now))[0])
            voltages.append(v)
        return voltages


class Counting(TwoLayers):
    def forward(self, x):
        total = torch.zeros(x.shape[1], 4)
        for now in x:
            total += self.lif2(self.fc2(self.lif1(self.fc1(now))[0]))[0]
        return F.log_softmax(total / len(x), dim=1)


class Branching(nn.Module):
    def __init__(self):
        super().__init__()
        self.stem = layer.Conv2d(2, 4, 3, padding=1)
        self.blocks = nn.ModuleList(
            nn.Sequential(strong(layer.Conv2d(4, 4, 3, padding=1, groups=2), 1), neuron.LIFNode()) for _ in range(2)
        )
        self.first, self.last = neuron.IFNode(), neuron.IFNode(v_reset=None)
        self.head = layer.Conv2d(6, 3, 1)
        functional.set_step_mode(self, "m")

    def forward(self, x):
        y = self.first(3 * self.stem(x))
        for block in self.blocks:
            y = block(y) + y
        joined = torch.cat([y, x], dim=2)[..., ::2, 1:]
        return self.last(self.head(joined) + 0.5).mean((3, 4))


def test_a_time_loop_inside():
    network = assert_reads(LoopInside(), time_first, (2, 3))
    assert [population.name for population in network.populations] == ["input", "lif1", "output"]
    assert {projection.name for projection in network.projections} == {"fc1", "fc2"}


def test_the_membrane_of_a_layer_that_fires():
    assert_reads(LoopInside(), lambda module, sample: module(sample.transpose(0, 1))[1].transpose(0, 1), output=1)


def test_an_image_that_the_module_holds():
    assert_reads(HeldImage(), lambda module, sample: module(sample[:, 0])[0].transpose(0, 1), make=images)


def test_states_that_the_caller_passes():
    def run(module, sample):
        states, outputs = (None, None), []
        for step in range(STEPS):
            output, *states = module(sample[:, step], *states)
            outputs.append(output)
        return torch.stack(outputs, 1)

    assert_reads(StatesByHand(), run)


def test_recurrence_by_hand():
    assert_reads(Recurrent(), lambda module, sample: module(sample))


class OwnSteps(nn.Module):
    """It calls SpikingJelly's methods itself, each against the layer's step mode."""

    def __init__(self):
        super().__init__()
        self.fc1, self.within, self.lif1 = dense(6, 8), nn.Linear(8, 8), neuron.LIFNode(step_mode="m")
        self.fc2, self.lif2 = dense(8, 4), neuron.LIFNode(step_mode="s")

    def forward(self, x):
        spikes = []
        for current in self.fc1(x):
            spikes.append(self.lif1.single_step_forward(current + self.within(spikes[-1]) if spikes else current))
        return self.lif2.multi_step_forward(self.fc2(torch.stack(spikes)))


def test_spikingjellys_step_methods_called_directly():
    assert_reads(OwnSteps(), time_first)


def test_a_leaky_readout_by_hand():
    assert_reads(LeakyReadout(), lambda module, sample: torch.stack(module(sample.transpose(0, 1)), 1))


def test_a_sum_over_time_is_read_as_its_spikes():
    module = Counting()
    network = axonc.from_torch(module, spikes(6, seed=1))
    sample = spikes(6, seed=2)
    counts = torch.tensor(ours(network, sample, engine="reference").sum(axis=1))
    assert counts.any()
    torch.testing.assert_close(F.log_softmax(counts / STEPS, dim=1), module(sample.transpose(0, 1)))


def test_residual_sums_concatenation_and_slices():
    assert_reads(Branching(), time_first, (2, 6, 6))


POOLINGS = {
    "max": lambda: nn.MaxPool2d(2),
    "max with padding": lambda: nn.MaxPool2d(3, 2, padding=1),
    "max with ceil_mode": lambda: nn.MaxPool2d(3, 2, ceil_mode=True),
    "dilated max with ceil_mode": lambda: nn.MaxPool2d(2, (2, 3), padding=(0, 1), dilation=2, ceil_mode=True),
    "adaptive max": lambda: nn.AdaptiveMaxPool2d(3),
    "average": lambda: nn.AvgPool2d(2),
    "uneven average": lambda: nn.AvgPool2d(3, 2, padding=1, count_include_pad=False),
    "adaptive average": lambda: nn.AdaptiveAvgPool2d(3),
}


@pytest.mark.parametrize("pooling", POOLINGS)
@pytest.mark.parametrize("of_spikes", [True, False])
def test_batch_norm_pooling_and_dropout(pooling, of_spikes):
    middle = [POOLINGS[pooling](), snn.Leaky(0.7, init_hidden=True)]
    module = nn.Sequential(
        strong(nn.Conv2d(2, 4, 3, padding=1), 1),
        with_statistics(nn.BatchNorm2d(4)),
        *(middle[::-1] if of_spikes else middle),
        nn.Flatten(),
        nn.Dropout(0.5),
        dense(36, 5, gain=1),
        with_statistics(nn.BatchNorm1d(5)),
        snn.Leaky(0.9, init_hidden=True),
    )
    network = assert_reads(module, step_by_step, (2, 6, 6))
    if pooling in ("max", "average"):
        assert type(network.incoming[network.populations[1].name][0].connector).__name__ == "Convolution"


def test_one_dimension_and_voting():
    module = nn.Sequential(
        strong(layer.Conv1d(2, 4, 3, stride=2, dilation=2)), neuron.LIFNode(), layer.Flatten(), layer.VotingLayer(4)
    )
    functional.set_step_mode(module, "m")
    assert_reads(module, time_first, (2, 12))


BETWEEN = {
    "transposed": lambda: strong(nn.ConvTranspose2d(4, 2, 3, 2, 1, output_padding=1), 1),
    "transposed in groups": lambda: strong(nn.ConvTranspose2d(4, 6, (2, 3), (1, 2), groups=2, dilation=2), 1),
    "shuffled channels": lambda: nn.ChannelShuffle(2),
}


@pytest.mark.parametrize("between", BETWEEN)
def test_the_layers_of_decoders(between):
    assert_reads(nn.Sequential(BETWEEN[between](), snn.Leaky(0.8, init_hidden=True)), step_by_step, (4, 3, 3))


DENSE_LAYERS = {
    "einsum": lambda x, weight: torch.einsum("bi,oi->bo", x, weight),
    "einsum, transposed": lambda x, weight: torch.einsum("...i, io -> ...o", x, weight.T),
    "added in place": lambda x, weight: torch.full((len(x), 8), 0.1).add_(x @ weight.T),
    "a column of ones": lambda x, weight: torch.cat([x[:, :5], torch.ones(len(x), 1)], 1) @ weight.T,
    "keywords": lambda x, weight: F.linear(input=torch.cat(tensors=[x[:, 2:], x[:, :2]], dim=1), weight=weight),
}


@pytest.mark.parametrize("written", DENSE_LAYERS)
def test_other_ways_to_write_a_dense_layer(written):
    class Module(TwoLayers):
        def forward(self, x):
            return self.lif1(DENSE_LAYERS[written](x, self.fc1.weight))[0]

    assert_reads(Module(), step_by_step)


def test_time_as_the_last_axis():
    class TimeLast(LoopInside):
        def forward(self, x):
            return super().forward(x.permute(2, 0, 1))[0].permute(1, 2, 0)

    assert_reads(TimeLast(), lambda module, sample: module(sample.mT).mT)


@pytest.mark.slow
def test_a_compiled_module():
    module = LoopInside()
    network = axonc.from_torch(torch.compile(module), spikes(6, seed=1))
    expected = time_first(module, spikes(6)).detach().numpy()
    np.testing.assert_array_equal(ours(network, spikes(6), engine="reference"), expected)


def test_the_module_is_left_as_it_was():
    class Resetting(nn.Sequential):
        def forward(self, x):
            utils.reset(self)
            return torch.stack([nn.Sequential.forward(self, now) for now in x])

    module = Resetting(dense(), nn.BatchNorm1d(5), snn.Leaky(0.9, init_hidden=True)).train()
    module(spikes(6).transpose(0, 1))
    state = {name: tensor.clone() for name, tensor in module.state_dict().items()}
    membrane, random = module[2].mem, torch.get_rng_state()

    axonc.from_torch(module, spikes(6, seed=3, trials=2))
    assert module.training and module[2].mem is membrane and "forward" not in vars(module[0])
    assert torch.equal(torch.get_rng_state(), random)
    torch.testing.assert_close(module.state_dict(), state)


def test_a_difference_names_the_layer():
    class Forgetful(TwoLayers):
        def forward(self, x):
            self.lif2.mem = torch.zeros_like(self.lif2.mem)
            return self.lif2(self.fc2(self.lif1(self.fc1(x))[0]))[0]

    with pytest.raises(axonc.InputError, match="layer 'lif2' differs") as error:
        axonc.from_torch(Forgetful(), spikes(6))
    assert "self.lif2(self.fc2" in error.value.span.text


@pytest.mark.parametrize(
    ("middle", "words"),
    [(nn.ReLU, "in '1' on the function relu"), (lambda: snn.SLSTM(5, 5, init_hidden=True), "snntorch's SLSTM")],
)
def test_what_cannot_be_read_is_named(middle, words):
    with pytest.raises(axonc.InputError, match=words):
        axonc.from_torch(nn.Sequential(dense(), middle(), snn.Leaky(0.9, init_hidden=True)), spikes(6))


def test_a_subclass_that_limits_its_voltage_is_refused():
    class Limited(snn.Leaky):
        def forward(self, x):
            self.mem = self.mem.clamp(min=-100)
            return super().forward(x)

    with pytest.raises(axonc.InputError, match="in '1' on the function clamp in a subclass"):
        axonc.from_torch(nn.Sequential(dense(), Limited(0.9, init_hidden=True)), spikes(6))


def test_a_subclass_that_limits_its_parameters_is_read():
    class Limited(snn.Leaky):
        def forward(self, x):
            self.beta.data = self.beta.clamp(0, 1)
            return super().forward(x)

    assert_reads(nn.Sequential(dense(), Limited(torch.rand(5), learn_beta=True, init_hidden=True)), step_by_step)


def test_weights_that_diverged_are_named():
    module = nn.Sequential(nn.Conv2d(2, 3, 3), snn.Leaky(0.9, init_hidden=True))
    module[0].weight.data[1, 0, 0, 0] = torch.nan
    with pytest.raises(axonc.InputError, match="the weights of '0' are not all finite"):
        axonc.from_torch(module, spikes(2, 4, 4))


def test_a_sample_of_the_wrong_shape_is_explained():
    with pytest.raises(axonc.InputError, match="does not run on a sample") as error:
        axonc.from_torch(HeldImage(), images(6, seed=0)[:, :10])
    assert "more than the sample's 10 steps" in error.value.notes[-1]


def test_a_silent_layer_is_reported_as_unchecked():
    with pytest.warns(axonc.AxoncWarning, match="nothing comes out of layer '1'"):
        axonc.from_torch(nn.Sequential(dense(), snn.Leaky(0.5, 100.0, init_hidden=True)), spikes(6))


@pytest.mark.parametrize("target", ["loihi", "loihi2", "spinnaker", "spinnaker2", "upmem"])
def test_the_default_neuron_of_snntorch_goes_to_the_chips(target, tmp_path):
    sample = spikes(6, trials=8)
    network = pickle.loads(pickle.dumps(axonc.from_torch(LoopInside(), sample)))
    axonc.save(network, tmp_path / "model.nn")
    np.testing.assert_array_equal(ours(axonc.load(tmp_path / "model.nn"), sample), ours(network, sample))

    inputs = {"input": sample.numpy()}
    validation = axonc.validate(axonc.compile(network, target, inputs=inputs), inputs=inputs)
    assert validation.exact and validation.faithful
