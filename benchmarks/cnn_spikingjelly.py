"""Builds a network of cnn_shapes.py in SpikingJelly, or times it.

    python benchmarks/cnn_spikingjelly.py build|forward|from_torch NETWORK FOLDER

`build` writes the network, as NIR and for PyTorch, and its frames. Weights are random, and scaled so that each layer's
input has a set standard deviation. The other two read those files, and do one run for each line of input: the module's
forward pass, or axonc's run of what `from_torch` made of the module.
"""

import copy
import itertools
import sys
import time
import timeit
import warnings
from pathlib import Path

import numpy as np
import torch
from measure import answer_calls
from spikingjelly.activation_based import base, functional, layer, neuron

USUAL_DRIVE = 1.1  # the standard deviation at which a few percent of the neurons fire in a step
DRIVES = {"quiet": 0.6, "busy": 4.0}
SAMPLE_TRIALS = 4  # on which `from_torch` checks the module


def conv(inputs, outputs, window=3, stride=1, groups=1, kind=layer.Conv2d):
    return [kind(inputs, outputs, window, stride, window // 2, groups=groups, bias=False), neuron.LIFNode()]


def dense(inputs, outputs):
    return [layer.Linear(inputs, outputs, bias=False), neuron.LIFNode()]


class Recurrent(base.MemoryModule):
    """Neurons that also get their own spikes of the step before."""

    def __init__(self, size):
        super().__init__()
        self.feedback = torch.nn.Linear(size, size, bias=False)
        self.cells = neuron.LIFNode()
        self.register_memory("spikes", None)

    def single_step_forward(self, current):
        if self.spikes is not None:
            current = current + self.feedback(self.spikes)
        self.spikes = self.cells.single_step_forward(current)
        return self.spikes

    def forward(self, currents):
        if self.step_mode == "s":
            return self.single_step_forward(currents)
        return torch.stack([self.single_step_forward(current) for current in currents])


def pooled(*layers):
    return [*itertools.chain(*layers), layer.AvgPool2d(2)]


def events(*shape):
    return torch.poisson(torch.full(shape, 0.08))


def images(steps, *shape):
    pixels = torch.randint(256, shape) / 255
    return ((pixels - 0.47) / 0.25).expand(steps, *shape).clone()


def design(name):
    """The stages of a network, and its frames as [step, trial, ...]."""
    match name:
        case "dvs":
            body = [pooled(conv(inputs, 32)) for inputs in (2, 32, 32, 32, 32)]
            return [*body, [layer.Flatten()], dense(512, 256), dense(256, 11)], events(16, 8, 2, 128, 128)
        case "vgg":
            body = [pooled(conv(3, 64)), pooled(conv(64, 128))]
            body += [
                pooled(conv(inputs, wide), conv(wide, wide)) for inputs, wide in ((128, 256), (256, 512), (512, 512))
            ]
            return [*body, [layer.Flatten(), layer.Linear(512, 10, bias=False)]], images(4, 16, 3, 32, 32)
        case "quiet" | "busy":
            return [conv(2, 48), conv(48, 48), conv(48, 48)], events(16, 8, 2, 34, 34)
        case "strided":
            return [conv(2, 24, 5, 2), conv(24, 48, 3, 2), conv(48, 96, 3, 2)], events(16, 16, 2, 96, 96)
        case "pointwise":
            return [conv(64, 128, 1), conv(128, 256, 1), conv(256, 64, 1)], events(16, 8, 64, 20, 20)
        case "depthwise":
            return [conv(64, 64, window, groups=64) for window in (3, 5, 3)], events(16, 8, 64, 28, 28)
        case "audio":
            return [conv(inputs, 128, 7, kind=layer.Conv1d) for inputs in (40, 128, 128)], events(16, 16, 40, 250)
        case "mlp":
            return [dense(784, 512), dense(512, 512), dense(512, 10)], images(16, 128, 784)
        case "signals":
            return [dense(256, 256), dense(256, 256), dense(256, 10)], torch.randn(32, 256, 256)
        case "many":
            return [dense(784, 128), dense(128, 10)], events(25, 4000, 784)
        case "recurrent":
            hidden = [layer.Linear(700, 256, bias=False), Recurrent(256)]
            return [hidden, dense(256, 20)], events(50, 2000, 700)
    sys.exit(f"there is no network '{name}'")


def forward(module, frames, mode):
    functional.set_step_mode(module, mode)
    functional.reset_net(module)
    return module(frames) if mode == "m" else torch.stack([module(frame) for frame in frames])


def laid_out(network, frames, channels_last):
    """Puts the network into a memory format, and returns the frames in it."""
    memory_format = torch.channels_last if channels_last else torch.contiguous_format
    network.to(memory_format=memory_format)
    return frames.flatten(0, 1).contiguous(memory_format=memory_format).unflatten(0, frames.shape[:2])


def seconds(network, frames, mode, channels_last):
    """The quicker of two passes, since the first in a new format prepares its kernels."""
    frames = laid_out(network, frames, channels_last)
    return min(timeit.repeat(lambda: forward(network, frames, mode), timer=time.process_time, number=1, repeat=2))


def export(network, frame, path):
    """The exporter refuses groups, which NIR has. So it gets a twin without them or loops, and both are put back."""
    import nir  # here, so that only `build` spends time on these
    from spikingjelly.activation_based.nir_exchange import export_to_nir

    twin = copy.deepcopy(network)
    grouped = {f"_{number}": module for number, module in enumerate(network) if getattr(module, "groups", 1) > 1}
    for name, module in grouped.items():
        twin[int(name[1:])] = conv(module.in_channels, module.out_channels, module.kernel_size[0])[0]
    loops = {f"_{number}": module for number, module in enumerate(network) if isinstance(module, Recurrent)}
    for name, module in loops.items():
        twin[int(name[1:])] = module.cells
    graph = export_to_nir(twin, frame)
    for name, module in loops.items():
        graph.nodes["feedback"] = nir.Linear(module.feedback.weight.numpy())
        graph.edges += [(name, "feedback"), ("feedback", name)]
    for name, module in grouped.items():
        graph.nodes[name].weight = module.weight.numpy()
        graph.nodes[name].groups = module.groups
    nir.write(path, graph)


def build(name, folder):
    torch.manual_seed(0)
    stages, frames = design(name)
    network = torch.nn.Sequential(*itertools.chain(*stages)).eval()
    signal = frames[:, :1]
    for module in network:
        signal = torch.stack([module(frame) for frame in signal])
        if hasattr(module, "weight"):
            gain = DRIVES.get(name, USUAL_DRIVE) / signal.std()
            module.weight *= gain
            signal = signal * gain
    functional.reset_net(network)
    export(network, frames[0, :1], folder / "network.nir")
    np.save(folder / "frames.npy", frames.transpose(0, 1).contiguous().numpy())

    has_images = frames.ndim == 5
    ways = itertools.product("sm", (False, True) if has_images else (False,))
    mode, channels_last = min(ways, key=lambda way: seconds(network, frames, *way))
    functional.set_step_mode(network, mode)
    functional.reset_net(network)
    torch.save(laid_out(network, frames, channels_last), folder / "frames.pt")
    torch.save((network, mode), folder / "network.pt")


def time_forward(_, folder):
    network, mode = torch.load(folder / "network.pt", weights_only=False)
    frames = torch.load(folder / "frames.pt")

    def once():
        forward(network, frames, mode)
        return {"since_start": time.process_time()}

    answer_calls(once)


def time_from_torch(_, folder):
    from cnn_axonc import serve

    import axonc

    warnings.simplefilter("ignore", axonc.AxoncWarning)
    module, _ = torch.load(folder / "network.pt", weights_only=False)
    frames = np.load(folder / "frames.npy")
    started = time.process_time()
    network = axonc.from_torch(module, frames[:SAMPLE_TRIALS])
    serve(network, frames, reading=time.process_time() - started)


def main(job, name, folder):
    torch.set_num_threads(1)
    torch.set_grad_enabled(False)
    {"build": build, "forward": time_forward, "from_torch": time_from_torch}[job](name, Path(folder))


if __name__ == "__main__":
    main(*sys.argv[1:])
