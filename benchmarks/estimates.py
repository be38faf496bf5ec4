"""The time of a step as `compile` estimates it, over the time that a run models, on every target.

    python benchmarks/estimates.py [--data FOLDER] [--targets ...] [MODEL ...]

A model is the name of an example. With `--data`, the folder of cnn_sinabs.nir and nmnist.npz, `nmnist` is one too.
A network that takes input is compiled with some samples, and run on others.
"""

import argparse
import sys
import warnings
from pathlib import Path

import numpy as np
from measure import EXAMPLES, HERE, heading, row

import axonc
from axonc.targets import TARGETS

sys.path.append(str(HERE.parent / "tests"))
from support.nir import nmnist

MODELS = ("balanced", "cuba", "coba", "learning/stdp", "structured/chain", "digits")
SAMPLES = 4  # for calibration, and as many for the run


def load(model: str, data: Path | None) -> tuple[axonc.Network, np.ndarray | None]:
    """The network, and its input if it takes any."""
    if model == "nmnist":
        frames, _ = nmnist(data)
        return axonc.load(data / "cnn_sinabs.nir", dt=1, framework="nir"), frames
    if model == "digits":
        return axonc.load(EXAMPLES / "digits.nir"), np.load(EXAMPLES / "digits_input.npz")["spikes"]
    return axonc.load(EXAMPLES / f"{model}.nn"), None


def ratio(network: axonc.Network, frames: np.ndarray | None, target: str) -> str:
    seen = None if frames is None else {"input": frames[:SAMPLES]}
    unseen = None if frames is None else {"input": frames[-SAMPLES:]}
    try:
        build = axonc.compile(network, target, inputs=seen)
        cost = axonc.run(build, inputs=unseen).cost
    except axonc.DoesNotFit:
        return "refused"
    return f"{build.summary['modelled_step_seconds'] / cost.step_seconds:.2f}"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("models", nargs="*", default=MODELS)
    parser.add_argument("--data", type=Path)
    parser.add_argument("--targets", nargs="+", default=list(TARGETS))
    arguments = parser.parse_intermixed_args()
    warnings.simplefilter("ignore", axonc.AxoncWarning)
    heading("Network", *arguments.targets)
    for model in arguments.models:
        network, frames = load(model, arguments.data)
        row(f"`{model}`", *(ratio(network, frames, target) for target in arguments.targets))


if __name__ == "__main__":
    main()
