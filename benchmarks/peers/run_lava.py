"""Runs a network of `loihi_networks.py` on Lava's fixed-point models, and prints its times as JSON.

python run_lava.py NETWORK.json STEPS

No spikes are recorded, since that slows Lava down greatly.
"""

import json
import sys
import time
from pathlib import Path

import numpy as np
import scipy.sparse
from lava.magma.core.run_conditions import RunSteps
from lava.magma.core.run_configs import Loihi1SimCfg
from lava.proc.conv.process import Conv
from lava.proc.dense.process import Dense
from lava.proc.lif.process import LIF
from lava.proc.sparse.process import Sparse

NO_MEMORY = 4095  # the decay of a current that lasts one step
GRAIN_BITS = 6


def channels_last(values: np.ndarray, shape: list[int]) -> np.ndarray:
    """A layer's values, laid out as Lava has images."""
    return np.moveaxis(values.reshape(shape), 0, -1)


def build(description: dict) -> LIF:
    """Returns one of the processes, through which all are run."""
    layers = []
    for layer in description["layers"]:
        bias = channels_last(np.array(layer["bias"]), layer["shape"])
        settings = {"du": NO_MEMORY, "dv": layer["decay"], "vth": description["threshold"]}
        layers.append(LIF(shape=bias.shape, bias_mant=bias, bias_exp=GRAIN_BITS, **settings))

    for link in description["links"]:
        spikes = layers[link["source"]].s_out
        inputs = layers[link["target"]].a_in
        weights = np.array(link["weights"])
        if link["kind"] == "conv":
            synapses = Conv(weight=np.moveaxis(weights, 1, -1), input_shape=spikes.shape, stride=link["stride"])
        else:
            matrix = scipy.sparse.csr_matrix((weights, (link["post"], link["pre"])), (inputs.size, spikes.size))
            if len(spikes.shape) > 1:
                shape = description["layers"][link["source"]]["shape"]
                matrix = matrix[:, channels_last(np.arange(spikes.size), shape).ravel()]
                spikes = spikes.flatten()
            synapses = Dense(weights=matrix.toarray()) if link["kind"] == "dense" else Sparse(weights=matrix)
        spikes.connect(synapses.s_in)
        synapses.a_out.connect(inputs)
    return layers[0]


def main() -> None:
    description = json.loads(Path(sys.argv[1]).read_bytes())
    started = time.perf_counter()
    process = build(description)
    configuration = Loihi1SimCfg(select_tag="fixed_pt")
    try:
        process.run(RunSteps(1), configuration)  # which also starts its processes
        built = time.perf_counter()
        process.run(RunSteps(int(sys.argv[2]) - 1), configuration)
        ended = time.perf_counter()
    finally:
        process.stop()
    print(json.dumps({"run_seconds": ended - built, "whole_seconds": ended - started}))


if __name__ == "__main__":
    main()
