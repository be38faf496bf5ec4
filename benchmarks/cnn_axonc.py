"""Runs a NIR network on one thread of the native engine, whenever it reads a line. See cnn.py and cnn_shapes.py.

python benchmarks/cnn_axonc.py MODEL.nir FRAMES.npy FRAMEWORK [DT]
"""

import sys
import time
import warnings

import numpy as np
from measure import answer_calls

import axonc
from axonc import run


def serve(network: axonc.Network, frames: np.ndarray, **figures: float) -> None:
    """Each answer has these figures too, and the CPU seconds since the process started."""

    def once() -> dict[str, float]:
        run(network, inputs={network.populations[0].name: frames}, threads=1)
        return {"since_start": time.process_time(), **figures}

    answer_calls(once)


def main(model: str, frames: str, framework: str, dt: str | None = None) -> None:
    warnings.simplefilter("ignore", axonc.AxoncWarning)
    serve(axonc.load(model, framework=framework, dt=dt and float(dt)), np.load(frames))


if __name__ == "__main__":
    main(*sys.argv[1:])
