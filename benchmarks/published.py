"""Compares each model of examples/published/ with Brian2, on one thread each, and prints three tables.

    python benchmarks/published.py --brian2-python /path/to/python [--only steps|measures] [MODEL ...]

Step for step: both simulate the whole network from the same wiring, initial state and input spikes.
Measures: each draws its own input for the whole run, and the example's own `measure` reads both recordings.
Speed: the median CPU seconds of that run's time loop, with the least and the most. Brian2 is in its standalone mode,
and the two take turns.
"""

import argparse
import importlib
import sys
import tempfile
import time
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path

import numpy as np
from measure import EXAMPLES, PEERS, Spread, heading, in_turns, measure, on_call, row

import axonc

PUBLISHED = EXAMPLES / "published"
MODELS = sorted(script.stem for script in PUBLISHED.glob("*.py") if script.with_suffix(".nn").exists())
REPLAYED_STEPS = 1005  # not a multiple of a rule's period, whose last update Brian2 would make in the next step
DRAWN_STATES = ("U", "tau_rec", "tau_facil")  # of synapses


def drawn(network: axonc.Network, steps: int) -> dict:
    """What Brian2 takes from axonc: the neurons' values, the listed spikes and the wiring that is not all to all."""
    given = {"dt": network.dt, "steps": steps}
    for population in network.populations:
        if population.schedule is not None:
            given[f"{population.name}.schedule"] = population.schedule
        for name, values in population.values.items():
            given[f"{population.name}.{name}"] = np.broadcast_to(values, population.size)
    with axonc.Loop(network, threads=1) as loop:
        for projection in network.projections:
            if projection.name.endswith((":all", ":one_to_one")):
                continue
            columns = ["pre", "post", "weight"]
            if projection.plasticity:
                columns += [state for state in DRAWN_STATES if state in projection.plasticity.rule.states]
            given |= {f"{projection.name}.{column}": loop.read(f"{projection.name}.{column}") for column in columns}
    return given


def brian2(
    options: argparse.Namespace, name: str, mode: str, given: dict, run: Callable[..., object] = measure
) -> dict:
    """What Brian2 has recorded after `run` was called with its command."""
    with tempfile.TemporaryDirectory() as scratch:
        files = [Path(scratch, "given.npz"), Path(scratch, "result.npz")]
        np.savez(files[0], **given)
        folder = Path(options.keep or scratch, name)
        run(options.brian2_python, PEERS / "published_brian2.py", name, mode, *files, folder)
        return dict(np.load(files[1]))


def step_for_step(options: argparse.Namespace, name: str) -> list[str]:
    path = PUBLISHED / f"{name}.nn"
    network = axonc.load(path)
    sources = [population for population in network.populations if population.model.is_poisson]
    cells = [population for population in network.populations if f"{population.name}.spikes" in recorded(network)]
    cells = [population for population in cells if population.size > 1]
    noisy = [population for population in cells if "noise" in population.model.states]
    probes = [f"{source.name}.spikes" for source in sources]
    probes += [f"{population.name}.v" for population in cells] + [f"{population.name}.noise" for population in noisy]
    ours = axonc.run(with_classic_rk4(axonc.load(path, record=probes)), REPLAYED_STEPS, threads=1)

    given = drawn(network, REPLAYED_STEPS)
    for source in sources:
        counts = np.zeros((REPLAYED_STEPS, source.size), np.int16)
        np.add.at(counts, tuple(ours[f"{source.name}.spikes"][:, 1:].T), 1)
        given[f"{source.name}.counts"] = counts
    for population in noisy:
        given[f"{population.name}.noise.trace"] = ours[f"{population.name}.noise"][0]
    theirs = brian2(options, name, "replay", given)

    alike = min(steps_alike(ours, theirs, f"{population.name}.spikes") for population in cells)
    spikes = 0
    voltage = 0.0
    for population in cells:
        spikes += np.count_nonzero(ours[f"{population.name}.spikes"][:, 1] < alike)
        millivolts = 1e3 if ours.units[f"{population.name}.v"] == "V" else 1
        difference = ours[f"{population.name}.v"] - theirs[f"{population.name}.v"]
        voltage = max(voltage, millivolts * abs(difference[:, :alike]).max(initial=0))
    weights = [abs(ours[key] - theirs[key]).max() / abs(ours[key]).max() for key in theirs if is_weight(key, ours)]
    weight = f"{max(weights):.0e}" if weights and alike == REPLAYED_STEPS else ""
    return [f"{alike:,}", f"{spikes:,}", f"{voltage:.0e} mV", weight]


def with_classic_rk4(network: axonc.Network) -> axonc.Network:
    """Brian2 has no `stable_rk4`, and two different methods soon put some spike on different steps."""
    populations = []
    for population in network.populations:
        model = population.model
        if model.dynamics and model.dynamics.method == "stable_rk4":
            model = replace(model, dynamics=replace(model.dynamics, method="rk4"))
        populations.append(replace(population, model=model))
    return replace(network, populations=tuple(populations))


def steps_alike(ours: axonc.Recording, theirs: dict, key: str) -> int:
    """How many steps pass before a spike is in only one of the two runs."""
    own, other = ({(step, neuron) for _, step, neuron in run[key].tolist()} for run in (ours, theirs))
    return min((step for step, _ in own ^ other), default=REPLAYED_STEPS)


def recorded(network: axonc.Network) -> set[str]:
    return {probe.name for probe in network.probes}


def is_weight(key: str, ours: axonc.Recording) -> bool:
    return key.endswith(".weight") and bool(ours[key].any())


def loop_seconds(loop: axonc.Loop) -> float:
    loop.reset()
    started = time.process_time()
    loop.run(loop.network.steps)
    return time.process_time() - started


def whole_run(options: argparse.Namespace, name: str) -> tuple[list[object], list[list[str]]]:
    """The row of the table of speed, and the rows of the table of measures."""
    network = axonc.load(PUBLISHED / f"{name}.nn")
    loops = []

    def take_turns(*command: object) -> None:
        with axonc.Loop(network, threads=1) as loop, on_call(*command) as call:
            sides = {"axonc": lambda: loop_seconds(loop), "Brian2": lambda: call()["seconds"]}
            loops.extend(map(Spread.of, in_turns(sides, options.repeats).values()))

    ours = axonc.run(network, threads=1)
    theirs = brian2(options, name, "standalone", drawn(network, network.steps), take_turns)

    example = importlib.import_module(name)
    own, other = (example.measure(network, run) for run in (ours, theirs))
    measures = [[name, label, f"{own[label]:.3g}", f"{other[label]:.3g}"] for label in own]
    return [f"{network.steps * network.dt:,g} s", *loops, loops[1].over(loops[0])], measures


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("models", nargs="*", default=MODELS, help=", ".join(MODELS))
    parser.add_argument("--brian2-python", required=True, help="an interpreter that has Brian2")
    parser.add_argument("--only", choices=["steps", "measures"])
    parser.add_argument("--repeats", type=int, default=3)
    parser.add_argument("--keep", help="a folder for Brian2's programs, so that a second run need not compile them")
    options = parser.parse_args()
    sys.path.insert(0, str(PUBLISHED))
    if options.only != "measures":
        heading(
            "Model", "Steps with the same spikes", "Spikes in them", "Largest difference in v", "In a weight, relative"
        )
        for name in options.models:
            row(name, *step_for_step(options, name))
    if options.only != "steps":
        heading("Model", "Model time", "axonc", "Brian2", "Ratio")
        measures = []
        for name in options.models:
            speed, own_measures = whole_run(options, name)
            row(name, *speed)
            measures += own_measures
        heading("Model", "Measure", "axonc", "Brian2")
        for cells in measures:
            row(*cells)


if __name__ == "__main__":
    main()
