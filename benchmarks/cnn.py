"""Times the N-MNIST CNN on the native engine, sinabs and snnTorch, for docs/figures/trained-networks.md.

    python benchmarks/cnn.py --data FOLDER [--peer-python PYTHON] [--accuracy] [--validate] [--targets upmem ...]

FOLDER has cnn_sinabs.nir and nmnist.npz, and for --accuracy braille_zero.nir and braille_zero_io.npz. Each tool has a
process of one thread, and they take turns on the same frames. axonc's run is the whole of `axonc.run`, which checks the
input and records every layer's spikes. A peer's is its loop over the batches, at the best of several batch sizes.
"""

import argparse
import os
import sys
import tempfile
import warnings
from pathlib import Path

import numpy as np
from measure import HERE, heading, repeated, row

import axonc
from axonc.targets import TARGETS

sys.path.append(str(HERE.parent / "tests"))
from support.nir import braille, nmnist

BATCHES = {"sinabs": (10, 25), "snntorch": (25, 50)}
FOR_CHOOSING = 50  # recordings, on which the batch sizes are tried


def speed(folder: Path, peer_python: str, repeats: int) -> None:
    frames, data = nmnist(folder)
    model = folder / "cnn_sinabs.nir"
    network = axonc.load(model, dt=1, framework="nir")
    ours = axonc.accuracy(network, axonc.run(network, inputs={"input": frames}, threads=1), data["label"])
    with tempfile.TemporaryDirectory() as scratch:
        some = Path(scratch, "some.npy")
        every = Path(scratch, "every.npy")
        np.save(some, frames[:FOR_CHOOSING])
        np.save(every, frames)
        peer = [peer_python, HERE / "cnn_torch.py", model]
        commands = {"axonc": [sys.executable, HERE / "cnn_axonc.py", model, every, "nir", 1]}
        for tool, batches in BATCHES.items():
            tried = repeated({batch: [*peer, some, tool, batch] for batch in batches}, 1)
            batch = min(batches, key=lambda batch: tried[batch].seconds)
            commands[f"{tool}, batches of {batch}"] = [*peer, every, tool, batch]
        runs = repeated(commands, repeats)

    heading("Tool", "Right", "A later run, s", "Against axonc", "From the start to the first result, s")
    for name, run in runs.items():
        winners = run.answer.get("winners", ours.predictions)
        ratio = "" if name == "axonc" else run.seconds.over(runs["axonc"].seconds)
        row(name, (winners == data["label"]).sum(), run.seconds, ratio, f"{run.first_seconds:.1f}")


def validation(folder: Path, targets: list[str]) -> None:
    """`axonc.validate` on all the recordings, once for each target."""
    frames, _ = nmnist(folder)
    network = axonc.load(folder / "cnn_sinabs.nir", dt=1, framework="nir")
    heading("Target", "Exact", "Faithful", "Wall time, s", "CPU time, s")
    for target in targets:
        build = axonc.compile(network, target, inputs={"input": frames[::10]})
        before = os.times()
        report = axonc.validate(build, inputs={"input": frames})
        *cpu_seconds, seconds = np.subtract(os.times(), before)
        verdicts = ("Yes" if verdict else "No" for verdict in (report.exact, report.faithful))
        row(target, *verdicts, f"{seconds:.0f}", f"{sum(cpu_seconds):.0f}")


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
    heading("Target", "CNN: right", "Braille: as float", "Digits: right")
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
        row(target or "float", *cells)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--data", type=Path, required=True)
    parser.add_argument("--peer-python", help="an interpreter with torch, sinabs, snntorch and nir")
    parser.add_argument("--repeats", type=int, default=3)
    parser.add_argument("--accuracy", action="store_true", help="emulate three networks on each target")
    parser.add_argument("--validate", action="store_true", help="time the CNN's validation on each target")
    parser.add_argument("--targets", nargs="+", default=list(TARGETS))
    arguments = parser.parse_args()
    warnings.simplefilter("ignore", axonc.AxoncWarning)
    if arguments.peer_python:
        speed(arguments.data, arguments.peer_python, arguments.repeats)
    if arguments.accuracy:
        accuracy(arguments.data, arguments.targets)
    if arguments.validate:
        validation(arguments.data, arguments.targets)


if __name__ == "__main__":
    main()
