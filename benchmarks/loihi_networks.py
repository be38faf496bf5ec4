"""Small networks of Loihi's own neurons, which axonc and the other tools for that chip can all be given."""

import json

import numpy as np

import axonc
from axonc import nn

GRAIN = 64  # Loihi's weights and thresholds are multiples of this
THRESHOLD = 1000  # in grains, as weights and biases are


class Sketch:
    """A network that is built for axonc and described for the others. Neurons with a bias fire by themselves."""

    def __init__(self, seed: int) -> None:
        self.rng = np.random.default_rng(seed)
        self.builder = axonc.Builder()
        self.populations = []
        self.layers: list[dict] = []  # a decay is out of 4,096
        self.links: list[dict] = []  # one for each projection

    def layer(self, shape, bias=0, decay=0) -> int:
        number = len(self.layers)
        model = nn.loihi_lif(decay_u=4096, decay_v=decay, threshold=GRAIN * THRESHOLD, bias=GRAIN * bias)
        self.populations.append(self.builder.population(f"layer{number}", shape, model))
        each_bias = np.broadcast_to(bias, np.prod(shape))
        self.layers.append({"shape": np.atleast_1d(shape), "bias": each_bias, "decay": decay})
        return number

    def weights(self, mean, spread, shape):
        return (2 * np.rint(self.rng.normal(mean, spread, shape) / 2)).clip(-254, 254).astype(int)

    def pairs(self, source, target, pre, post, weights, kind="sparse"):
        ends = self.populations[source], self.populations[target]
        self.builder.connect(*ends, nn.pairs(pre, post), weight=GRAIN * weights)
        self.links.append(
            {"kind": kind, "source": source, "target": target, "pre": pre, "post": post, "weights": weights}
        )

    def dense(self, source, target, mean, shape):
        weights = self.weights(mean, 20, shape)
        self.pairs(source, target, *np.nonzero(weights), weights[weights != 0], "dense")

    def conv(self, source, target, mean, shape, stride):
        kernel = self.weights(mean, 40, shape)
        ends = self.populations[source], self.populations[target]
        self.builder.connect(*ends, nn.conv(GRAIN * kernel, stride=stride))
        self.links.append({"kind": "conv", "source": source, "target": target, "weights": kernel, "stride": stride})

    def as_json(self) -> str:
        description = {"threshold": THRESHOLD, "layers": self.layers, "links": self.links}
        return json.dumps(description, default=np.ndarray.tolist)


def recurrent(sketch):
    size = 3000
    cells = sketch.layer(size, sketch.rng.integers(45, 66, size), decay=205)
    pre, post = np.nonzero(sketch.rng.random((size, size)) < 0.02)
    sketch.pairs(cells, cells, pre, post, np.where(pre < 0.8 * size, 10, -50))


def dense(sketch):
    pixels = sketch.layer(600, sketch.rng.integers(0, 101, 600))
    hidden = sketch.layer(400)
    sketch.dense(pixels, hidden, 1, (600, 400))
    sketch.dense(hidden, sketch.layer(10), 2, (400, 10))


def conv(sketch):
    pixels = sketch.layer((2, 22, 22), sketch.rng.integers(0, 101, 2 * 22 * 22))
    first = sketch.layer((8, 20, 20))
    second = sketch.layer((16, 9, 9))
    sketch.conv(pixels, first, 40, (8, 2, 3, 3), stride=1)
    sketch.conv(first, second, 16, (16, 8, 3, 3), stride=2)
    sketch.dense(second, sketch.layer(10), 0.5, (16 * 9 * 9, 10))


def patch(sketch):
    """A sheet with local synapses, of which one corner fires ten times as often as the rest."""
    side = 64
    y, x = np.divmod(np.arange(side**2), side)
    busy = (x < side // 4) & (y < side // 4)
    cells = sketch.layer(side**2, np.where(busy, 10, 1) * sketch.rng.integers(10, 30, side**2))
    pre = np.repeat(np.arange(side**2), 40)
    offsets = np.rint(sketch.rng.normal(0, 4, (2, len(pre)))).astype(int)
    post = np.ravel_multi_index((y[pre] + offsets[0], x[pre] + offsets[1]), (side, side), mode="wrap")
    pre, post = np.unique([pre, post], axis=1)
    sketch.pairs(cells, cells, pre, post, sketch.rng.choice([-2, 2], len(pre)))


NETWORKS = {draw.__name__: draw for draw in (recurrent, dense, conv, patch)}


def for_sanafe(sketch: Sketch, network: axonc.Network, build: axonc.Build) -> dict[str, np.ndarray]:
    """The neurons in the order of their cores and compartments, and the synapses among them."""
    emulator = build.emulator()
    somas = {name: emulator.somas[name] for name in network.by_name}
    order = np.argsort(np.concatenate(list(somas.values())))
    neurons = {
        "site": emulator.tables.image.site[emulator.tables.core],
        "bias": np.concatenate([layer["bias"] for layer in sketch.layers])[order],
        "decay": np.concatenate([np.full(len(layer["bias"]), layer["decay"]) for layer in sketch.layers])[order],
        "kind": np.full(len(order), "sparse"),
    }
    synapses = []
    for projection, link in zip(network.projections, sketch.links, strict=True):
        drawn = projection.synapses()
        pre = somas[projection.pre.population][drawn.pre]
        post = somas[projection.post.population][drawn.post]
        synapses.append(np.column_stack([pre, post, drawn.weight // GRAIN])[drawn.weight != 0])
        neurons["kind"][post] = link["kind"]
    return neurons | {"synapses": np.concatenate(synapses).astype(int), "threshold": np.array(THRESHOLD)}
