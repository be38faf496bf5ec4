"""Each framework's neuron classes and options, against the framework itself."""

import norse.torch as norse
import pytest
import sinabs.activation as sina
import sinabs.layers as sl
import snntorch as snn
import torch
from norse.torch.functional.reset import reset_subtract
from rockpool.nn import modules as rockpool
from rockpool.nn.combinators import Residual, Sequential
from spikingjelly.activation_based import functional, layer, neuron
from torch import nn

from support.frameworks import STEPS, TRIALS, assert_reads, dense, step_by_step, time_first

pytestmark = pytest.mark.filterwarnings("error::axonc.AxoncWarning")
RESETS = ["subtract", "zero", "none"]


@pytest.fixture(autouse=True)
def same_weights():
    torch.manual_seed(0)


def each(low, high):
    return torch.linspace(low, high, 5)


def named(cases):
    return pytest.mark.parametrize("make", cases.values(), ids=list(cases))


SNNTORCH = {
    "Leaky": lambda **o: snn.Leaky(0.9, **o),
    "learned": lambda **o: snn.Leaky(each(0.5, 1.2), each(0.6, 1.4), learn_beta=True, learn_threshold=True, **o),
    "no memory": lambda **o: snn.Leaky(each(-0.1, 0.5), **o),
    "graded": lambda **o: snn.Leaky(0.8, graded_spikes_factor=each(0.5, 2), **o),
    "Synaptic": lambda **o: snn.Synaptic(each(0.2, 0.6), 0.8, threshold=2.0, **o),
    "RLeaky": lambda **o: snn.RLeaky(0.9, linear_features=5, **o),
    "RLeaky one to one": lambda **o: snn.RLeaky(0.9, V=each(-1, 0.5), all_to_all=False, **o),
}


@named(SNNTORCH)
@pytest.mark.parametrize("reset", RESETS)
@pytest.mark.parametrize("reset_delay", [True, False])
def test_snntorch(make, reset, reset_delay):
    neurons = make(reset_mechanism=reset, reset_delay=reset_delay, init_hidden=True)
    assert_reads(nn.Sequential(dense(), neurons), step_by_step)


@named(
    {
        "RSynaptic": lambda **o: snn.RSynaptic(0.5, 0.8, linear_features=5, **o),
        "Lapicque": lambda **o: snn.Lapicque(0.6, **o),
    }
)
@pytest.mark.parametrize("reset", RESETS)
def test_snntorch_classes_that_always_reset_late(make, reset):
    assert_reads(nn.Sequential(dense(gain=6), make(reset_mechanism=reset, init_hidden=True)), step_by_step)


@named({name: SNNTORCH[name] for name in ("Leaky", "Synaptic", "RLeaky")})
@pytest.mark.parametrize("reset", RESETS)
@pytest.mark.parametrize("reset_delay", [True, False])
def test_snntorch_read_by_its_membrane(make, reset, reset_delay):
    module = nn.Sequential(dense(), make(reset_mechanism=reset, reset_delay=reset_delay, init_hidden=True, output=True))
    assert_reads(module, lambda module, sample: step_by_step(lambda x: module(x)[-1], sample), output=-1)


@pytest.mark.parametrize("reset", RESETS)
@pytest.mark.parametrize("output", [0, -1], ids=["spikes", "membrane"])
def test_snntorch_alpha(reset, output):
    neurons = snn.Alpha(each(0.8, 0.95), 0.6, reset_mechanism=reset, init_hidden=True, output=True)
    module = nn.Sequential(dense(), neurons)
    assert_reads(module, lambda module, sample: step_by_step(lambda x: module(x)[output], sample), output=output)


def with_state(module, sample):
    state, outputs = None, []
    for step in range(STEPS):
        output, state = module(sample[:, step], state)
        outputs.append(output)
    return torch.stack(outputs, 1)


LIF = norse.LIFParameters(
    tau_mem_inv=each(80, 300), v_leak=torch.tensor(0.1), v_reset=torch.tensor(-0.2), v_th=each(0.5, 1)
)
LSNN = norse.LSNNParameters(tau_adapt_inv=torch.tensor(100.0), beta=torch.tensor(0.4), v_th=torch.tensor(0.7))


@named(
    {
        "LIFCell": norse.LIFCell,
        "its parameters": lambda: norse.LIFCell(LIF, dt=0.002),
        "LIFBoxCell": lambda: norse.LIFBoxCell(norse.LIFBoxParameters(v_th=torch.tensor(0.4))),
        "subtracting": lambda: norse.LIFBoxCell(
            norse.LIFBoxParameters(v_th=torch.tensor(0.4), reset_method=reset_subtract)
        ),
        "LICell": norse.LICell,
        "LIBoxCell": norse.LIBoxCell,
        "LILinearCell": lambda: norse.LILinearCell(5, 4),
        "IAFCell": lambda: norse.IAFCell(norse.IAFParameters(v_reset=torch.tensor(0.25))),
        "LIFRecurrentCell": lambda: norse.LIFRecurrentCell(5, 7),
        "LIFRefracCell": norse.LIFRefracCell,
        "LSNNCell": lambda: norse.LSNNCell(LSNN),
        "LSNNRecurrentCell": lambda: norse.LSNNRecurrentCell(5, 7, LSNN),
    }
)
def test_norse_cells(make):
    assert_reads(norse.SequentialState(dense(), make()), with_state)


@named(
    {
        "LIF": norse.LIF,
        "LI": norse.LI,
        "IAF": norse.IAF,
        "LSNN": lambda: norse.LSNN(LSNN),
        "LIFRecurrent": lambda: norse.LIFRecurrent(5, 7),
        "LSNNRecurrent": lambda: norse.LSNNRecurrent(5, 7, LSNN),
        "lifted": lambda: norse.Lift(dense(5, 5)),
    }
)
def test_norse_over_time(make):
    assert_reads(norse.SequentialState(dense(), norse.LIF(), dense(5, 5, gain=10), make()), time_first)


@named(
    {
        "IAF": sl.IAF,
        "single spikes": lambda: sl.IAF(spike_fn=sina.SingleSpike),
        "at most two": lambda: sl.IAF(torch.tensor(0.3), spike_fn=sina.MaxSpike(2)),
        "reset": lambda: sl.IAF(reset_fn=sina.MembraneReset()),
        "reset to a value": lambda: sl.LIF(4.0, spike_threshold=0.4, reset_fn=sina.MembraneReset(0.05)),
        "subtracting more": lambda: sl.IAF(reset_fn=sina.MembraneSubtract(1.7), min_v_mem=-0.3),
        "floor": lambda: sl.IAF(min_v_mem=-1.0),
        "LIF": lambda: sl.LIF(each(2, 9), spike_threshold=0.3),
        "current": lambda: sl.LIF(5.0, 3.0, norm_input=False, train_alphas=True),
        "ALIF": lambda: sl.ALIF(4.0, 10.0, spike_threshold=0.3),
        "ALIF with a current": lambda: sl.ALIF(2.0, 6.0, 5.0, spike_threshold=0.2, spike_fn=sina.MultiSpike),
        "LIFRecurrent": lambda: sl.LIFRecurrent(4.0, nn.Linear(5, 5), spike_threshold=0.3),
        "IAFRecurrent": lambda: sl.IAFRecurrent(nn.Linear(5, 5)),
        "ExpLeak": lambda: sl.ExpLeak(5.0),
    }
)
def test_sinabs(make):
    assert_reads(nn.Sequential(dense(), make()), lambda module, sample: module(sample))


def test_sinabs_with_time_folded_into_the_batch():
    convolution = nn.Conv2d(2, 3, 3, padding=1)
    module = nn.Sequential(
        convolution,
        sl.IAFSqueeze(batch_size=TRIALS),
        sl.SumPool2d(2),
        nn.Flatten(),
        dense(27, 4, 1),
        sl.IAFSqueeze(batch_size=TRIALS),
    )
    assert_reads(module, lambda module, sample: module(sample.flatten(0, 1)), (2, 6, 6))


@named(
    {
        "IFNode": neuron.IFNode,
        "from its reset": lambda: neuron.IFNode(v_reset=0.25),
        "subtracting": lambda: neuron.IFNode(v_reset=None),
        "LIFNode": lambda: neuron.LIFNode(v_threshold=0.5),
        "full input": lambda: neuron.LIFNode(3.0, decay_input=False, v_reset=-0.2),
        "LIFNode subtracting": lambda: neuron.LIFNode(v_threshold=0.5, v_reset=None),
        "ParametricLIFNode": lambda: neuron.ParametricLIFNode(3.0, v_threshold=0.5, v_reset=0.1),
        "CUBALIFNode": neuron.CUBALIFNode,
    }
)
@pytest.mark.parametrize("mode", ["s", "m"])
def test_spikingjelly(make, mode):
    module = nn.Sequential(dense(), make(), layer.Dropout(0.5))
    functional.set_step_mode(module, mode)
    assert_reads(module, step_by_step if mode == "s" else time_first)


def test_spikingjelly_fires_on_a_tie():
    module = nn.Sequential(layer.AvgPool2d(2), neuron.IFNode())
    assert_reads(module, step_by_step, (2, 4, 4))


@named(
    {
        "LIFTorch": lambda: rockpool.LIFTorch(6, tau_syn=0.003, tau_mem=0.01, bias=0.02),
        "two spikes": lambda: rockpool.LIFTorch(6, max_spikes_per_dt=2, dt=0.002),
        "recurrent": lambda: rockpool.LIFTorch(6, has_rec=True, w_rec=0.1 * torch.randn(6, 6), tau_syn=0.002),
        "two currents": lambda: rockpool.LIFTorch((6, 3), tau_syn=torch.tensor([[0.002, 0.008]] * 3)),
        "decays": lambda: rockpool.LIFTorch(6, leak_mode="decays"),
        "bitshifts": lambda: rockpool.LIFTorch(6, leak_mode="bitshifts"),
        "LIFNeuronTorch": lambda: rockpool.LIFNeuronTorch(6),
        "ExpSynTorch": lambda: rockpool.ExpSynTorch(6),
        "Residual": lambda: Residual(rockpool.LinearTorch((6, 6)), rockpool.LIFTorch(6, tau_syn=0.002)),
    }
)
def test_rockpool(make):
    module = Sequential(rockpool.LinearTorch((6, 6), has_bias=True), make())
    assert_reads(module, lambda module, sample: module(sample)[0])


def test_rockpools_recorded_voltage():
    class Voltage(nn.Module):
        def __init__(self):
            super().__init__()
            self.layers = Sequential(rockpool.LinearTorch((6, 5)), rockpool.LIFTorch(5, tau_syn=0.003))

        def forward(self, x):
            return self.layers(x, record=True)[2]["1_LIFTorch"]["vmem"]

    assert_reads(Voltage(), lambda module, sample: module(sample))


@pytest.mark.parametrize("bias", [True, False])
def test_snntorchs_parallel_neurons(bias):
    assert_reads(snn.LeakyParallel(6, 5, beta=each(0.5, 0.9), bias=bias, threshold=0.3), time_first)


def test_norses_encoder_of_constant_currents():
    def images(*shape, seed):
        return torch.rand(TRIALS, 1, *shape, generator=torch.Generator().manual_seed(seed)).expand(-1, STEPS, *shape)

    parameters = norse.LIFParameters(v_th=torch.tensor(0.3), v_leak=torch.tensor(0.1), v_reset=torch.tensor(-0.1))
    module = norse.SequentialState(norse.ConstantCurrentLIFEncoder(STEPS, parameters), dense(), norse.LI())
    assert_reads(module, lambda module, sample: module(sample[:, 0])[0].transpose(0, 1), make=images)


def test_norses_recurrent_sequential():
    assert_reads(norse.RecurrentSequential(dense(6, 6, gain=2), norse.LIFCell()), with_state)
