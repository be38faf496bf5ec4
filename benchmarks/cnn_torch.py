"""Runs a feed-forward NIR network of IF neurons on sinabs or snnTorch, whenever it reads a line. See cnn.py.

    python benchmarks/cnn_torch.py MODEL.nir FRAMES.npy sinabs|snntorch BATCH

Both run on one thread, in inference mode, in float32 and channels last. sinabs applies each linear layer to all the
steps of a batch at once. snnTorch steps the whole network, through torch.compile, which compiles in the first run.
"""

import sys

import nir
import numpy as np
import torch
from measure import answer_calls
from torch import nn


def layers(graph, neurons):
    following, name = dict(graph.edges), "input"
    while not isinstance(node := graph.nodes[name := following[name]], nir.Output):
        if isinstance(node, nir.IF):
            yield neurons(float(node.v_threshold.flat[0]))
        elif isinstance(node, nir.SumPool2d):
            yield nn.AvgPool2d(node.kernel_size.tolist(), node.stride.tolist(), divisor_override=1)
        elif isinstance(node, nir.Flatten):
            yield nn.Flatten()
        else:
            outputs, inputs, *window = node.weight.shape
            geometry = (window, *(np.ravel(part).tolist() for part in (node.stride, node.padding))) if window else ()
            layer = (nn.Conv2d if window else nn.Linear)(inputs, outputs, *geometry, bias=bool(node.bias.any()))
            layer.weight.data = torch.tensor(node.weight)
            if layer.bias is not None:
                layer.bias.data = torch.tensor(node.bias)
            yield layer


def on_sinabs(graph, batch):
    import sinabs
    from sinabs.activation import MembraneReset, SingleSpike

    def neurons(threshold):
        options = {"spike_fn": SingleSpike, "reset_fn": MembraneReset(), "batch_size": batch}
        return sinabs.layers.IAFSqueeze(spike_threshold=torch.tensor(threshold), **options)

    model = nn.Sequential(*layers(graph, neurons)).to(memory_format=torch.channels_last)

    def run(frames):
        sinabs.reset_states(model)
        output = model(frames.flatten(0, 1).to(torch.float32, memory_format=torch.channels_last))
        return output.unflatten(0, frames.shape[:2]).sum(1)

    return run


def on_snntorch(graph, _):
    import snntorch
    import snntorch.utils

    def neurons(threshold):
        return snntorch.Leaky(1.0, threshold, reset_mechanism="zero", reset_delay=False, init_hidden=True)

    model = nn.Sequential(*layers(graph, neurons)).to(memory_format=torch.channels_last)

    step = torch.compile(model)

    def run(frames):
        snntorch.utils.reset(model)
        return sum(step(frame.to(torch.float32, memory_format=torch.channels_last)) for frame in frames.unbind(1))

    return run


def main(model, frames, tool, batch):
    torch.set_num_threads(1)
    run = {"sinabs": on_sinabs, "snntorch": on_snntorch}[tool](nir.read(model), int(batch))
    batches = torch.from_numpy(np.load(frames)).split(int(batch))
    with torch.inference_mode():
        answer_calls(lambda: {"winners": torch.cat([run(part) for part in batches]).argmax(1).tolist()})


if __name__ == "__main__":
    main(*sys.argv[1:])
