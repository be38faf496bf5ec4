"""Times the N-MNIST CNN on the native engine, sinabs and snnTorch, for docs/figures/trained-networks.md.

    python benchmarks/cnn.py --data FOLDER [--peer-python PYTHON] [--targets upmem spinnaker ...]

FOLDER has cnn_sinabs.nir and nmnist.npz, and for --targets braille_zero.nir and braille_zero_io.npz. Each tool gets the
same frames in memory. Ours is the whole of `axonc.run`: checking the input, drawing the synapses, and recording every
layer's spikes. A peer's is its loop over the batches, at the best of several batch sizes.
"""

import argparse
import os
import sys
import tempfile
import time
import warnings
from pathlib import Path

import numpy as np
from measure import measure

import axonc

HERE = Path(__file__).resolve().parent
sys.path.append(str(HERE.parent / "tests"))
from support.nir import braille, nmnist  # noqa: E402

BATCHES = {"sinabs": (10, 25, 50), "snntorch": (10, 25, 50, 100)}


def speed(folder: Path, peer_python: str | None) -> None:
    frames, data = nmnist(folder)
    network = axonc.load(folder / "cnn_sinabs.nir", dt=1, framework="nir")
    axonc.run(network, inputs={"input": frames[:1]})  # fills the cache of compiled C
    print("| Threads | Tool | 200 recordings | Right | Time against axonc |\n|---|---|---|---|---|")
    with tempfile.TemporaryDirectory() as scratch:
        np.save(saved := Path(scratch, "frames.npy"), frames)
        for threads in sorted({1, os.cpu_count() or 1}):
            times = []
            for _ in range(3):
                started = time.perf_counter()
                recording = axonc.run(network, inputs={"input": frames}, threads=threads)
                times.append(time.perf_counter() - started)
            right = axonc.accuracy(network, recording, data["label"]).correct
            print(f"| {threads} | axonc, native | {min(times):.2f} s | {right} | |", flush=True)
            for tool, batches in BATCHES.items() if peer_python else ():
                command = [peer_python, HERE / "cnn_torch.py", folder / "cnn_sinabs.nir", saved, tool, str(threads)]
                runs = {batch: measure(*command, batch).result for batch in batches}
                batch = min(runs, key=lambda batch: runs[batch]["seconds"])
                seconds, right = runs[batch]["seconds"], (runs[batch]["winners"] == data["label"]).sum()
                row = f"{tool}, batches of {batch} | {seconds:.2f} s | {right} | {seconds / min(times):.1f}x"
                print(f"| {threads} | {row} |", flush=True)


def accuracy(folder: Path, targets: list[str]) -> None:
    """Each build is calibrated on every tenth input, and emulated on all."""
    frames, data = nmnist(folder)
    cnn, recurrent, touches = (
        axonc.load(folder / "cnn_sinabs.nir", dt=1, framework="nir"),
        axonc.load(folder / "braille_zero.nir", framework="nir"),
        braille(folder)[0],
    )
    answers = axonc.accuracy(recurrent, axonc.run(recurrent, inputs={"input": touches}), np.ones(len(touches)))
    digits = axonc.load(HERE.parent / "examples" / "digits.nir")
    images = np.load(HERE.parent / "examples" / "digits_input.npz")["spikes"]
    cases = [
        (cnn, frames, data["label"]),
        (recurrent, touches, answers.predictions),
        (digits, images, np.loadtxt(HERE.parent / "examples" / "digits_labels.csv")),
    ]
    print("\n| Target | CNN: right | Braille: as float | Digits: right |\n|---|---|---|---|")
    for target in [None, *targets]:
        cells = []
        for network, fed, labels in cases:
            try:
                subject = axonc.compile(network, target, inputs={"input": fed[::10]}) if target else network
            except axonc.DoesNotFit:
                cells.append("refused")
                continue
            right = axonc.accuracy(subject, axonc.run(subject, inputs={"input": fed}), labels).correct
            cells.append(f"{right} of {len(fed)}")
        print(f"| {target or 'float'} | {' | '.join(cells)} |", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--data", type=Path, required=True)
    parser.add_argument("--peer-python", help="an interpreter with torch, sinabs, snntorch and nir")
    parser.add_argument("--targets", nargs="+", default=[])
    arguments = parser.parse_args()
    warnings.simplefilter("ignore", axonc.AxoncWarning)
    speed(arguments.data, arguments.peer_python)
    if arguments.targets:
        accuracy(arguments.data, arguments.targets)


if __name__ == "__main__":
    main()
