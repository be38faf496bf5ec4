"""Keeps what users of a release could have stored, for the tests beside this file.

Run it from the root of a checkout of the release, with that release's axonc installed:

    python path/to/make_archive.py path/to/VERSION.tar.xz
"""

import inspect
import json
import re
import shutil
import sys
import tarfile
import tempfile
from pathlib import Path

import numpy as np
import typer

import axonc
from axonc.cli.commands import app
from axonc.targets import TARGETS

STEPS = 300
PROGRAMMABLE = ("loihi2", "spinnaker", "spinnaker2", "upmem")

STATIC = """
dt = 1 ms
population feed[6] = input()
population noise[12] = poisson(60 Hz)
population cells[10] = lif(v = uniform(-65 mV, -55 mV))
connect feed -> cells : all(), weight = uniform(100 pA, 300 pA)
connect noise -> cells : random(p = 0.5), weight = 150 pA
connect cells -> cells : random(p = 0.3), weight = -80 pA
record cells.spikes, cells[:2].v
"""
DELAYED = STATIC + "connect cells -> cells as slow : one_to_one(), weight = 60 pA, delay = uniform(2 ms, 40 ms)"
PLASTIC = """
dt = 1 ms
population noise[12] = poisson(40 Hz)
population cells[3] = lif()
connect noise -> cells as feed : all(), weight = uniform(100 pA, 250 pA),
    rule = stdp(w_min = 0 pA, w_max = 400 pA, a_plus = 8 pA, a_minus = 9 pA)
record cells.spikes, feed.weight
"""
NONLINEAR = """
dt = 0.5 ms
population cells[5] = izhikevich(i_offset = uniform(6 mV/ms, 12 mV/ms))
connect cells -> cells : all(), weight = 1.5 mV, delay = 1 ms
record cells.spikes, cells[0].v
"""
COLUMNS = """
population feed[6] = input()
population memory[6, 4] = minicolumns()
connect feed -> memory : one_to_one(), delay = 0 steps
connect memory -> memory.context as distal : growing_segments(
    per_cell = 2, sample = 3, synapses = 8, threshold = 2, permanence = 140, increment = 26, decrement = 26, punish = 3,
)
record memory
"""

# name: the model, its target, and the further arguments of `compile`
BUILDS = {
    **{f"static-{target}": (STATIC, target, {}) for target in TARGETS},
    **{f"plastic-{target}": (PLASTIC, target, {}) for target in TARGETS},
    **{f"nonlinear-{target}": (NONLINEAR, target, {}) for target in PROGRAMMABLE},
    **{f"delayed-{target}": (DELAYED, target, {}) for target in ("loihi", *PROGRAMMABLE)},
    "columns-upmem": (COLUMNS, "upmem", {}),
    "options-loihi": (STATIC, "loihi", {"options": {"neurons_per_core": 4}}),
    "options-spinnaker": (STATIC, "spinnaker", {"options": {"neurons_per_core": 4, "dead_chips": [[1, 1]]}}),
    **{f"mapped-{target}": (STATIC, target, {"map_only": True}) for target in ("loihi", "spinnaker", "upmem")},
}


def inputs_of(network, feed):
    return {"feed": feed} if "feed" in network.by_name else None


def write_builds(folder, feed):
    (folder / "recordings").mkdir()
    for name, (text, target, arguments) in BUILDS.items():
        network = axonc.loads(text)
        inputs = inputs_of(network, feed)
        build = axonc.compile(network, target, folder / "builds" / name, inputs=inputs, **arguments)
        if not arguments.get("map_only"):
            axonc.run(build, STEPS, inputs=inputs).save(folder / "recordings" / f"{name}.npz")
            axonc.validate(build, STEPS, inputs=inputs)


def write_models(folder, feed):
    (folder / "models").mkdir()
    networks = {
        "static": axonc.loads(STATIC),
        "plastic": axonc.loads(PLASTIC),
        "nonlinear": axonc.loads(NONLINEAR),
        "columns": axonc.loads(COLUMNS),
    }
    # Learned weights are a long array, which goes into a file beside the model.
    networks["frozen"] = axonc.freeze(networks["plastic"], axonc.run(networks["plastic"], STEPS))
    for name, network in networks.items():
        axonc.save(network, folder / "models" / f"{name}.nn")
        axonc.run(network, STEPS, inputs=inputs_of(network, feed)).save(folder / "models" / f"{name}-recording.npz")


def public_names():
    """The names that the manual shows: those of modules and classes, functions' parameters, and the commands' flags."""
    owners = {"axonc": axonc, "axonc.nn": axonc.nn, "axonc.algorithms": axonc.algorithms}
    for name in ("Build", "Builder", "Loop", "Network", "Recording", "Validation"):
        owners[f"axonc.{name}"] = getattr(axonc, name)
    manual = " ".join(page.read_text(encoding="utf-8") for page in Path("docs").rglob("*.md"))
    members, parameters = {}, {}
    for label, owner in owners.items():
        names = {*dir(owner), *inspect.get_annotations(owner)}
        shown = [name for name in sorted(names) if re.search(rf"[`.]{name}[`(]", manual) and not name.startswith("_")]
        members[label] = shown
        for name in shown:
            if inspect.isfunction(function := getattr(owner, name, None)):
                parameters[f"{label}.{name}"] = list(inspect.signature(function).parameters)
    members["axonc.nn"] = dir(axonc.nn)
    members["axonc.units"] = [name for name in dir(axonc.nn) if name in axonc.units.UNITS]
    commands = typer.main.get_command(app).commands
    flags = {
        name: [flag for option in command.params for flag in option.opts if flag.startswith("-")]
        for name, command in commands.items()
    }
    return {"members": members, "parameters": parameters, "flags": flags}


def without_owner(entry):
    entry.uid = entry.gid = entry.mtime = 0
    entry.uname = entry.gname = ""
    return entry


def main(archive):
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch)
        feed = (np.random.default_rng(0).random((STEPS, 6)) < 0.1).astype(np.uint8)
        np.save(folder / "feed.npy", feed)
        write_builds(folder, feed)
        write_models(folder, feed)
        (folder / "names.json").write_text(json.dumps(public_names()), encoding="utf-8")
        shutil.copytree("docs", folder / "docs", ignore=shutil.ignore_patterns("*.png"))
        shutil.copytree("examples", folder / "examples", ignore=shutil.ignore_patterns("__pycache__"))
        with tarfile.open(archive, "w:xz") as packed:
            packed.add(folder, ".", filter=without_owner)


if __name__ == "__main__":
    main(sys.argv[1])
