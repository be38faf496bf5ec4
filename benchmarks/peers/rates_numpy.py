"""The rate neurons of features.py, as a loop of matrix products. It does one run for each line that it reads.

python rates_numpy.py NEURONS FAN_IN STEPS
"""

import json
import sys
import time

import numpy as np


def random_matrix(neurons, fan_in):
    generator = np.random.default_rng(1)
    weights = generator.normal(0, 0.8 / np.sqrt(fan_in), (neurons, fan_in))
    if fan_in == neurons:
        return weights
    import scipy.sparse  # it is slow to load, and a dense layer does without

    sources = np.sort(generator.integers(neurons, size=weights.shape, dtype=np.int32))
    rows = np.arange(neurons + 1, dtype=np.int32) * fan_in
    return scipy.sparse.csr_array((weights.ravel(), sources.ravel(), rows), shape=(neurons, neurons))


def main(neurons, fan_in, steps):
    matrix = random_matrix(neurons, fan_in)
    for _ in sys.stdin:
        started = time.process_time()
        x = np.zeros(neurons)
        rate = np.zeros(neurons)
        for _ in range(steps):
            x += 0.1 * (matrix @ rate - x + 0.5)
            np.tanh(x, out=rate)
        print(json.dumps({"seconds": time.process_time() - started, "figure": rate.mean()}), flush=True)


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
