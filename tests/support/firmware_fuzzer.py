"""Random networks of loadable forms: each must boot, and be exact on the vendor's binaries.

PYTHONPATH=tests python -m support.firmware_fuzzer FIRST STOP    prints a line for each seed
PYTHONPATH=tests python -m support.firmware_fuzzer SEED          prints that network
"""

import re
import sys
import warnings
from collections import Counter

import numpy as np

import axonc
from axonc.compiler.diagnostics import AxoncError, AxoncWarning, DoesNotFit
from support import random_cases
from support.random_networks import random_network

WEIGHTS = {"lif": "200 pA", "lif_delta": "2 mV", "lif_cond": "4 nS"}
# Models that take the same weights, and may stand in for those.
OTHERS = {
    "lif": ("lif_alpha(i_offset = uniform(0 pA, 500 pA))", "lif_adaptive(i_offset = 450 pA)"),
    "lif_delta": ("izhikevich(i_offset = uniform(0 mV/ms, 20 mV/ms))",),
}
RULES = (
    "stdp(a_plus = 0.02 * {weight}, tau_minus = {tau} ms)",
    "stdp(a_plus = 0.02 * {weight}, tau_plus = {tau} ms)",
    "multiplicative_stdp()",
    'nearest_stdp(potentiates = "first")',
    "triplet_stdp(a_plus = 0.005 * {weight})",
    "rewarded_stdp(rate = 20 / s, tau_reward = {tau} ms), reward = praise[0]",
    "rewarded_stdp(rate = 50 / s, tag_min = 0 * {weight}, tau_tag = {tau} ms), reward = praise[1]",
    "rewiring(period = {tau} steps, p_form = 0.3, p_strong = 0.1)",
    "rewiring(period = {tau} steps, source = -1, p_form = 0.4, rows = 3, columns = 5, sigma = 2)",
)
CURRENTS = (
    "constant_current(uniform(-200 pA, 600 pA), start = 5 steps, stop = 40 steps)",
    "constant_current(300 pA)",
    "step_current([0, 7, 8, 30] * steps, [100, 900, -50, 400] * pA)",
    "sine_current(300 pA, 70 Hz, offset = 200 pA, stop = 20 steps)",
    "noise_current(200 pA, mean = 300 pA, interval = 9 steps)",
)
SOURCES = (
    "poisson(rate = 150 Hz)",
    "poisson(300 Hz, start = 10 steps, stop = 45 steps)",
    "poisson([400, 0, 900] * Hz, times = [3, 20, 35] * steps)",
    "coin(0.1)",
)
STEPS = 60


def random_case(seed):
    """A network's text, the options to compile it with, and the arguments of its run."""
    if seed % 4 == 3:  # the general fuzzer has inputs, trials, odd names and dead parts, but is less often loadable
        case = random_cases.random_case(seed)
        options, _ = random_cases.random_setup(seed, "spinnaker2")
        return case.text, options, {"inputs": case.inputs, "trials": case.trials}
    rng = np.random.default_rng([seed, 1])
    lines = [random_network(seed, tuple(WEIGHTS), steps=STEPS)]
    lines.append("population praise[2] = poisson(rate = 200 Hz)")
    for head, name, call, model in re.findall(r"(population (cells\d)\[\d+\] = )((\w+).*)", lines[0]):
        if model in OTHERS and rng.random() < 0.35:
            lines[0] = lines[0].replace(head + call, head + rng.choice(OTHERS[model]))
        elif rng.random() < 0.3:
            lines.append(f"inject {rng.choice(CURRENTS)} -> {name}[::{rng.integers(1, 3)}]")
        if rng.random() < 0.4:
            weight = WEIGHTS[model]
            sign = rng.choice(["", "", "-"])
            rule = rng.choice(RULES).format(weight=weight, tau=rng.integers(5, 60))
            lines += [
                f"population teacher_{name}[{rng.integers(1, 30)}] = {rng.choice(SOURCES)}",
                f"connect teacher_{name} -> {name} as feed_{name} : random(p = 0.4), "
                f"weight = uniform(0.1, 1) * {sign}{weight}, delay = {rng.integers(1, 20)} steps, rule = {rule}",
                f"record feed_{name}.weight",
            ]
    options = {"backprop_delay": bool(rng.integers(2))}
    if rng.random() < 0.5:
        options["neurons_per_core"] = int(rng.choice([16, 50, 256, 700]))
    return "\n".join(lines) + "\n", options, {}


def outcome(seed):
    """'exact', 'refused' or 'not loadable', with the reason. A crash or a difference raises `BuildFault`."""
    text, options, arguments = random_case(seed)
    with warnings.catch_warnings(action="ignore", category=AxoncWarning):
        try:
            build = axonc.compile(axonc.loads(text), "spinnaker", options=options, inputs=arguments.get("inputs"))
        except DoesNotFit as refusal:
            return f"refused: {refusal.message}"
        if not build.summary["loadable"]:
            return f"not loadable: {build.summary['why_not_loadable']}"
        axonc.run(build, firmware=True, threads=1, **arguments)
    return "exact"


def main(first, stop=None):
    if stop is None:
        print(*random_case(int(first))[:2], sep="# ")
        return 0
    counts = Counter()
    for seed in range(int(first), int(stop)):
        try:
            result = outcome(seed)
        except AxoncError as error:
            result = f"failed: {' '.join(error.notes) or error.message}"
        counts[result.partition(":")[0]] += 1
        print(seed, result, flush=True)
    print("#", ", ".join(f"{count} {kind}" for kind, count in counts.items()))
    return counts["failed"] > 0


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))
