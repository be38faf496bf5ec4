"""Times spiking CNNs of several shapes on the native engine and on SpikingJelly, for docs/figures/trained-networks.md.

    python benchmarks/cnn_shapes.py --peer-python PYTHON [NETWORK ...]

Both tools get one thread and the same frames in memory, and take turns. Each figure is the least CPU time of the turns.
Ours is the whole of `axonc.run`, with every layer's spikes recorded as bits. Shown apart are its first run, which also
packs the kernels, and the time to turn all those bits into rows. SpikingJelly's is its forward pass, in the fastest of
its step modes and memory formats.
"""

import argparse
import subprocess
import sys
import tempfile
import time
import warnings
from pathlib import Path

import numpy as np

import axonc

PEER = Path(__file__).resolve().with_name("cnn_spikingjelly.py")
NETWORKS = ("dvs", "vgg", "quiet", "busy", "strided", "pointwise", "depthwise", "audio")
NETWORKS += ("mlp", "signals", "many", "recurrent")
TURNS = 5


def compare(name: str, peer_python: str, folder: Path) -> str:
    """One row of the table."""
    command = [peer_python, PEER, name, folder]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True) as peer:
        assert peer.stdin and peer.stdout
        if not peer.stdout.readline():
            sys.exit(f"{PEER.name} failed")
        frames = np.load(folder / "frames.npy")

        def load() -> axonc.Network:
            return axonc.load(folder / "network.nir", framework="spikingjelly")

        def timed(network: axonc.Network, frames: np.ndarray) -> tuple[float, axonc.Recording]:
            started = time.process_time()
            recording = axonc.run(network, inputs={network.populations[0].name: frames}, threads=1)
            return time.process_time() - started, recording

        timed(load(), frames[:1, :1])  # fills the cache of compiled C
        network = load()
        first, recording = timed(network, frames)
        ours = []
        theirs = []
        for _ in range(TURNS):
            print(file=peer.stdin, flush=True)
            theirs.append(float(peer.stdout.readline()))
            ours.append(timed(network, frames)[0])

    started = time.process_time()
    spikes = sum(map(len, recording.spikes.values()))
    as_rows = time.process_time() - started
    updates = sum(network[layer].size for layer in recording.spikes) * recording.steps * recording.trials
    times = f"{min(theirs):.3f} s | {min(ours):.3f} s | {first:.3f} s | {as_rows:.3f} s"
    return f"| `{name}` | {spikes / updates:.1%} | {times} | {min(theirs) / min(ours):.1f}x |"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("networks", nargs="*", default=NETWORKS, help=f"of {', '.join(NETWORKS)}")
    parser.add_argument("--peer-python", required=True, help="an interpreter with torch, spikingjelly and nirtorch")
    arguments = parser.parse_args()
    warnings.simplefilter("ignore", axonc.AxoncWarning)
    print("| Network | Firing | SpikingJelly | axonc | Its first run | All rows | Speed-up |")
    print("|---" * 7 + "|")
    for name in arguments.networks:
        with tempfile.TemporaryDirectory() as folder:
            print(compare(name, arguments.peer_python, Path(folder)), flush=True)


if __name__ == "__main__":
    main()
