"""How well networks map whose numbering hides their structure, what each objective gains, and the time to compile.

python benchmarks/mapping.py quality [--seed N] [--mt-kahypar]
python benchmarks/mapping.py objectives | fly
python benchmarks/mapping.py scale [--repeats N]

`quality` compares with METIS, and with Mt-KaHyPar if asked (`pip install mtkahypar`), on as many parts.
"""

import argparse
import tempfile
import time
import warnings
from pathlib import Path

import numpy as np
import pymetis
from measure import AXONC, EXAMPLES, Spread, heading, measure, row
from scipy.sparse import coo_array

import axonc
from axonc import nn

TARGETS_A_NEURON = 48
QUIET_HZ, USUAL_HZ, BUSY_HZ = 2.0, 10.0, 200.0
ADDITIVE = ("compartments", "synapse_words", "input_axons", "output_axons", "core_words")  # resources of a Loihi core
ONE_THREAD = {"OMP_NUM_THREADS": 1, "OPENBLAS_NUM_THREADS": 1}
MILLION = """dt = 1 ms
duration = 100 ms
population cells[1000000] = lif(i_offset = uniform(0 pA, 450 pA))
connect cells -> cells : fixed_in(10), weight = 10 pA
"""


def near(rng, shape, reach, counts):
    """Neurons on a torus. Each has so many targets, at a distance that is normal with the deviation `reach`."""
    size = int(np.prod(shape))
    pre = np.arange(size).repeat(counts)
    places = np.array(np.unravel_index(pre, shape), np.float32)
    places += np.broadcast_to(reach, size)[pre] * rng.standard_normal(places.shape, np.float32)
    return pre, np.ravel_multi_index(np.rint(places).astype(np.int32), shape, mode="wrap")


def in_modules(rng, modules, members, stray_share):
    pre = np.arange(modules * members).repeat(TARGETS_A_NEURON)
    module = np.where(rng.random(len(pre)) < stray_share, rng.integers(modules, size=len(pre)), pre // members)
    return pre, module * members + rng.integers(members, size=len(pre))


def like_a_fly(rng):
    """As many neurons and synapses as the brain of an adult fly. The neurons with the most targets reach furthest."""
    shape = (60, 48, 48)
    counts = rng.lognormal(4.2, 1.1, np.prod(shape)).clip(1, 10_000).astype(int)
    return near(rng, shape, 0.7 * np.cbrt(counts), counts)


WIRINGS = {
    "sheet": lambda rng: near(rng, (128, 128), 4.0, TARGETS_A_NEURON),
    "strip": lambda rng: near(rng, (300, 40), 3.0, TARGETS_A_NEURON),
    "volume": lambda rng: near(rng, (32, 32, 16), 1.6, TARGETS_A_NEURON),
    "modules": lambda rng: in_modules(rng, 32, 512, 0.02),
}


def synapses(wiring, seed, shuffled=True):
    """A sparse matrix from sources to targets, and the number that each neuron got."""
    rng = np.random.default_rng(seed)
    pre, post = wiring(rng)
    size = pre.max() + 1
    number = rng.permutation(size) if shuffled else np.arange(size)
    others = pre != post
    ones = np.ones(others.sum(), np.float32)
    return coo_array((ones, (number[pre[others]], number[post[others]])), (size, size)).tocsr(), number


def firing_at(matrix, hertz):
    """Neurons that a current makes fire at these rates. The weights are too small to change that much."""
    rng = np.random.default_rng(0)
    size = matrix.shape[0]
    tau, refractory, rheobase = 0.2, 0.002, 18.75  # seconds, seconds, pA
    current = rheobase / (1 - np.exp((refractory - 1 / np.broadcast_to(hertz, size)) / tau))
    net = axonc.Builder(dt=1 * nn.ms, duration=200 * nn.ms)
    model = nn.lif_delta(tau_m=tau * 1e3 * nn.ms, i_offset=current * nn.pA, v=rng.uniform(-65, -50, size) * nn.mV)
    cells = net.population("cells", size, model)
    pre, post = matrix.nonzero()
    weight = rng.uniform(0.02, 0.1, len(pre)) * rng.choice([-1, 1], size)[pre]
    net.connect(cells, cells, nn.pairs(pre, post), weight=weight * nn.mV)
    return net.build()


def messages_a_spike(matrix, part):
    pre, post = matrix.nonzero()
    return len(np.unique(pre.astype(np.int64) * len(part) + part[post])) / len(part)


def metis(matrix, parts):
    both_ways = (matrix + matrix.T).tocsr()
    adjacency = pymetis.CSRAdjacency(both_ways.indptr.astype(np.int64), both_ways.indices.astype(np.int64))
    return np.array(pymetis.part_graph(parts, adjacency, recursive=True)[1])


def mt_kahypar(matrix, parts):
    import mtkahypar

    library = mtkahypar.initialize(1, False)
    context = library.context_from_preset(mtkahypar.PresetType.DEFAULT)
    context.set_partitioning_parameters(parts, 0.0, mtkahypar.Objective.KM1)
    edges = [targets.tolist() for targets in np.split(matrix.indices, matrix.indptr[1:-1]) if len(targets)]
    return np.array(
        library.create_hypergraph(context, matrix.shape[0], len(edges), edges).partition(context).get_partition()
    )


def own_figures(network, target):
    """The cores, how many cores the scarcest resource would fill, and the messages a spike."""
    build = axonc.compile(network, target)
    image = build.emulator().tables.image
    filled = max(image.used[name].sum() / getattr(image.hardware, name) for name in ADDITIVE if name in image.used)
    messages = build.summary["figures"]["messages_if_all_fire"] / network.neuron_count
    return build.cores, f"{filled:.1f}", f"{messages:.2f}"


def quality(args):
    peers = {"METIS": metis} | ({"Mt-KaHyPar": mt_kahypar} if args.mt_kahypar else {})
    heading("Network", "Target", "Cores", "Filled", "Messages a spike", *peers, "Ordered: cores", "Messages a spike")
    for name in args.only or WIRINGS:
        matrix, _ = synapses(WIRINGS[name], args.seed)
        network = firing_at(matrix, USUAL_HZ)
        ordered = firing_at(synapses(WIRINGS[name], args.seed, shuffled=False)[0], USUAL_HZ)
        for target in ("loihi", "loihi2"):
            cores, *own = own_figures(network, target)
            others = [f"{messages_a_spike(matrix, peer(matrix, cores)):.2f}" for peer in peers.values()]
            ordered_cores, _, ordered_messages = own_figures(ordered, target)
            row(name, target, cores, *own, *others, ordered_cores, ordered_messages)
        if name == "sheet":
            row(name, "spinnaker", *on_spinnaker(network, gap=1), *[""] * len(peers), *on_spinnaker(ordered, gap=0))


def on_spinnaker(network, gap):
    build = axonc.compile(network, "spinnaker", options={"neurons_per_core": 256})
    figures = axonc.run(build).cost.figures
    return build.cores, *[""] * gap, f"{figures['messages'] / figures['packets']:.2f}"


def hot_patch(seed):
    """A sheet with one busy corner."""
    matrix, number = synapses(WIRINGS["sheet"], seed)
    y, x = np.divmod(np.argsort(number), 128)
    return firing_at(matrix, np.where(np.maximum(y, x) < 32, BUSY_HZ, QUIET_HZ))


def cnn(layers, seed):
    """Convolutions, each with its channels and its stride, on a colour image of 32 x 32, and ten classes."""
    rng = np.random.default_rng(seed)
    net = axonc.Builder(dt=1 * nn.ms, duration=50 * nn.ms)
    layer = net.population("image", (3, 32, 32), nn.coin(0.2))
    channels, side = 3, 32
    for number, (outputs, stride) in enumerate(layers):
        side //= stride
        kernel = rng.normal(1.0, 4.0, (outputs, channels, 3, 3)) * 14 / (9 * channels)
        following = net.population(f"layer{number}", (outputs, side, side), nn.lif_delta())
        net.connect(layer, following, nn.conv(kernel * nn.mV, stride=stride, padding=1))
        layer, channels = following, outputs
    classes = net.population("classes", 10, nn.lif_delta())
    net.connect(layer, classes, nn.all(), weight=nn.normal(0 * nn.mV, 0.2 * nn.mV))
    return net.build()


def small_cnn(seed):
    return cnn([(16, 1), (32, 2), (32, 1), (64, 2)], seed)


def strided_cnn(seed):
    return cnn([(16, 1), (32, 2), (64, 2)], seed)


def objectives(args):
    networks = {make.__name__: make for make in (hot_patch, small_cnn, strided_cnn)}
    heading("Network", "Target", "Objective", "Cores", "Chips", "µs a step", "µJ a step")
    for name in args.only or networks:
        network = networks[name](args.seed)
        for target in args.targets or ("loihi", "loihi2"):
            for objective in ("cores", "time", "energy"):
                build = axonc.compile(network, target, options={"objective": objective})
                cost = axonc.run(build).cost
                modelled = f"{cost.step_seconds * 1e6:.1f}", f"{cost.joules / network.steps * 1e6:.2f}"
                row(name, target, objective, build.cores, build.chips, *modelled)


def fly(args):
    heading("Network", "Target", "Cores", "Chips", "CPU seconds")
    network = firing_at(synapses(like_a_fly, args.seed)[0], USUAL_HZ)
    started = time.process_time()
    build = axonc.compile(network, "loihi2")
    row("fly", "loihi2", f"{build.cores:,}", build.chips, f"{time.process_time() - started:.1f}")


def scale(args):
    """The CPU time of the whole command, with Python's start."""
    heading("Network", "Target", "Cores", "Chips", "CPU seconds")
    with tempfile.TemporaryDirectory() as folder:
        million = Path(folder) / "million.nn"
        million.write_text(MILLION, encoding="utf-8")
        for target in args.targets or ("loihi", "loihi2", "spinnaker2", "spinnaker"):
            model = EXAMPLES / "brunel.nn" if target == "loihi" else million
            command = [AXONC, "compile", model, "--target", target, "-o", Path(folder) / target, "--json"]
            command += ["--map-only"] * (target == "spinnaker")
            runs = [measure(*command, environment=ONE_THREAD) for _ in range(args.repeats)]
            built = runs[0].result
            row(model.stem, target, f"{built['cores']:,}", built["chips"], Spread.of(run.cpu_seconds for run in runs))


def main():
    tables = {table.__name__: table for table in (quality, objectives, fly, scale)}
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("table", choices=tables)
    parser.add_argument("--seed", type=int, default=1)
    parser.add_argument("--only", nargs="+", help="some of the networks")
    parser.add_argument("--targets", nargs="+", help="for `objectives` and `scale`")
    parser.add_argument("--repeats", type=int, default=3, help="for `scale`")
    parser.add_argument("--mt-kahypar", action="store_true", help="it takes about 10 s for each row")
    args = parser.parse_args()
    warnings.simplefilter("ignore")
    tables[args.table](args)


if __name__ == "__main__":
    main()
