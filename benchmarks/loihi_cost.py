"""Loihi's modelled time and energy beside SANA-FE's detailed model, on the same networks and the same mappings.

    python benchmarks/loihi_cost.py --sanafe PYTHON [--seed N] [NETWORK ...]

Each network is compiled with several limits on the neurons of a core. SANA-FE then gets every neuron on the core that
it has here, and simulates the network itself. It has no static power, so that is left out of the energy.
"""

import argparse
import tempfile
from pathlib import Path

import numpy as np
from measure import HERE, heading, measure, row

import axonc
from axonc import nn

GRAIN = 64  # Loihi's weights and thresholds are multiples of this
THRESHOLD = 1000  # in grains, as weights and biases are
NEURONS_PER_CORE = (1024, 400, 150)


class Sketch:
    """A network for both tools: leaky neurons with a bias, which fire by themselves."""

    def __init__(self, seed: int) -> None:
        self.rng = np.random.default_rng(seed)
        self.builder = axonc.Builder()
        self.decay: dict[str, np.ndarray] = {}  # out of 4,096, for each neuron
        self.bias: dict[str, np.ndarray] = {}
        self.kinds: list[str] = []  # SANA-FE's type of synapse, for each projection

    def layer(self, shape, bias=0, decay=0):
        name = f"layer{len(self.bias)}"
        self.bias[name] = np.broadcast_to(bias, np.prod(shape))
        self.decay[name] = np.full(np.prod(shape), decay)
        model = nn.loihi_lif(decay_u=4096, decay_v=decay, threshold=GRAIN * THRESHOLD, bias=GRAIN * bias)
        return self.builder.population(name, shape, model)

    def weights(self, mean, spread, shape):
        return (2 * np.rint(self.rng.normal(mean, spread, shape) / 2)).clip(-254, 254).astype(int)

    def pairs(self, source, target, pre, post, weight, kind="sparse"):
        self.builder.connect(source, target, nn.pairs(pre, post), weight=GRAIN * weight)
        self.kinds.append(kind)

    def dense(self, source, target, mean, shape):
        weights = self.weights(mean, 20, shape)
        self.pairs(source, target, *np.nonzero(weights), weights[weights != 0], "dense")

    def conv(self, source, target, mean, shape, stride):
        self.builder.connect(source, target, nn.conv(GRAIN * self.weights(mean, 40, shape), stride=stride))
        self.kinds.append("conv")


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
    somas = {name: emulator.somas[name] for name in sketch.bias}
    order = np.argsort(np.concatenate(list(somas.values())))
    neurons = {
        "site": emulator.tables.image.site[emulator.tables.core],
        "bias": np.concatenate(list(sketch.bias.values()))[order],
        "decay": np.concatenate(list(sketch.decay.values()))[order],
        "kind": np.full(len(order), "sparse"),
    }
    synapses = []
    for projection, kind in zip(network.projections, sketch.kinds, strict=True):
        drawn = projection.synapses()
        pre = somas[projection.pre.population][drawn.pre]
        post = somas[projection.post.population][drawn.post]
        synapses.append(np.column_stack([pre, post, drawn.weight // GRAIN])[drawn.weight != 0])
        neurons["kind"][post] = kind
    return neurons | {"synapses": np.concatenate(synapses).astype(int), "threshold": np.array(THRESHOLD)}


def compare(name: str, seed: int, steps: int, sanafe: str, folder: Path) -> None:
    sketch = Sketch(seed)
    NETWORKS[name](sketch)
    network = sketch.builder.build()
    for limit in NEURONS_PER_CORE:
        build = axonc.compile(network, target="loihi", options={"neurons_per_core": limit})
        cost = axonc.run(build, steps=steps).cost
        joules = (cost.joules - cost.figures["static_joules"]) / steps
        np.savez(folder / "mapping.npz", **for_sanafe(sketch, network, build))
        peer = measure(sanafe, HERE / "loihi_cost_sanafe.py", folder / "mapping.npz", steps).result
        row(
            name,
            build.cores,
            f"{cost.figures['messages'] / steps:,.0f} / {peer['messages']:,.0f}",
            f"{cost.step_seconds * 1e6:.1f} / {peer['seconds'] * 1e6:.1f}",
            f"{cost.step_seconds / peer['seconds'] - 1:+.0%}",
            f"{joules * 1e6:.3f} / {peer['joules'] * 1e6:.3f}",
            f"{joules / peer['joules'] - 1:+.0%}",
            f"{build.summary['modelled_step_seconds'] * 1e6:.1f}",
        )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("networks", nargs="*", default=list(NETWORKS), help=f"of {', '.join(NETWORKS)}")
    parser.add_argument("--sanafe", required=True, metavar="PYTHON", help="an interpreter that has SANA-FE")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--steps", type=int, default=200)
    arguments = parser.parse_args()
    print("Each pair is axonc / SANA-FE, for a mean step.")
    heading("Network", "Cores", "Messages", "Time, µs", "Difference", "Energy, µJ", "Difference", "Estimate, µs")
    with tempfile.TemporaryDirectory() as folder:
        for name in arguments.networks:
            compare(name, arguments.seed, arguments.steps, arguments.sanafe, Path(folder))


if __name__ == "__main__":
    main()
