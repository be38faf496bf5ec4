"""Builds a network of cnn_shapes.py in SpikingJelly, exports it, and times it on request.

    python benchmarks/cnn_spikingjelly.py NETWORK FOLDER

It writes network.nir and frames.npy, and prints a line. Then it answers each line of input with the CPU seconds of one
forward pass. Weights are random, and scaled so that each layer's input has a set standard deviation.
"""

import copy
import itertools
import sys
import time
from pathlib import Path

import nir
import numpy as np
import torch
from spikingjelly.activation_based import base, functional, layer, neuron
from spikingjelly.activation_based.nir_exchange import export_to_nir

USUAL_DRIVE = 1.1  # the standard deviation at which a few percent of the neurons fire in a step
DRIVES = {"quiet": 0.6, "busy": 4.0}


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


def seconds(network, frames, mode, memory_format):
    network.to(memory_format=memory_format)
    if memory_format is torch.channels_last:
        frames = frames.flatten(0, 1).contiguous(memory_format=memory_format).unflatten(0, frames.shape[:2])
    started = time.process_time()
    forward(network, frames, mode)
    return time.process_time() - started


def exported(network, frame):
    """The exporter refuses groups, which NIR has. So it gets a twin without them or loops, and both are put back."""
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
    return graph


def main(name, folder):
    torch.manual_seed(0)
    torch.set_num_threads(1)
    torch.set_grad_enabled(False)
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
    nir.write(Path(folder, "network.nir"), exported(network, frames[0, :1]))
    np.save(Path(folder, "frames.npy"), frames.transpose(0, 1).contiguous().numpy())

    has_images = frames.ndim == 5
    formats = (torch.contiguous_format, torch.channels_last) if has_images else (torch.contiguous_format,)
    fastest = min(itertools.product("sm", formats), key=lambda way: seconds(network, frames, *way))
    print("ready", flush=True)
    for _ in sys.stdin:
        print(seconds(network, frames, *fastest), flush=True)


if __name__ == "__main__":
    main(*sys.argv[1:])
