"""Times each stage through Python, for benchmarks/all.py: `python stages.py TARGET|engines MODEL...`. Linux only.

The first model is run once more beforehand, to load what any process loads once. Prints, for each model, the CPU
seconds and the growth of memory of each stage. A pass has only a time, which is also part of its stage's.
"""

import json
import resource
import sys
import tempfile
import warnings
from collections import defaultdict
from contextlib import contextmanager
from functools import wraps
from importlib import import_module
from pathlib import Path

import numpy as np
from measure import peak_megabytes
from unseen import STEPS

import axonc
from axonc.frontends.language.parser import Source
from axonc.targets import target_class

PASSES = {
    "compiler.ir.verify": ["verify"],
    "compiler.transforms.valued_inputs": ["with_counts"],
    "compiler.transforms.retime": ["retime"],
    "compiler.ir.discretise": ["discretise"],
    "compiler.transforms.kernel": ["kernel_of"],
    "runtime.calibration": ["observe"],
    "compiler.transforms.fixed_point": ["to_fixed_point"],
    "compiler.passes.linear_form": ["linear_form"],
    "compiler.passes.membrane_form": ["membrane_form"],
    "compiler.mapping.partition": ["fewest_cores", "widest_slices", "even_slices", "cut_line", "balance"],
    "compiler.mapping.place": ["place"],
    "compiler.mapping.route": ["multicast_trees"],
    "targets.spinnaker.map.fabric.compress": ["compress"],
}
seconds: dict[str, float] = defaultdict(float)
megabytes: dict[str, float] = {}


def cpu_seconds() -> float:
    """The C compiler's count too."""
    return sum(sum(resource.getrusage(who)[:2]) for who in (resource.RUSAGE_SELF, resource.RUSAGE_CHILDREN))


def timed(function, name: str):
    @wraps(function)
    def counted(*args, **kwargs):
        started = cpu_seconds()
        try:
            return function(*args, **kwargs)
        finally:
            seconds[name] += cpu_seconds() - started

    return counted


def watch_passes(target: str) -> None:
    chip = target_class(target)
    for name in ("lower", "map", "emit"):
        setattr(chip, name, timed(getattr(chip, name), name))
    for home, names in PASSES.items():
        for name in names:
            original = getattr(import_module(f"axonc.{home}"), name)
            for module in [module for key, module in sys.modules.items() if key.startswith("axonc.")]:
                if vars(module).get(name) is original:
                    setattr(module, name, timed(original, f"pass {name}"))


@contextmanager
def stage(name: str):
    status = Path("/proc/self/status")
    Path("/proc/self/clear_refs").write_text("5")  # forgets the peak so far
    (before,), started = peak_megabytes(status.read_text()), cpu_seconds()
    yield
    seconds[name], megabytes[name] = cpu_seconds() - started, peak_megabytes(status.read_text())[0] - before


def run_stages(model: Path, target: str, folder: Path) -> None:
    is_nir = model.suffix == ".nir"
    with stage("import" if is_nir else "load"):
        network = axonc.load(model, dt=1e-3 if is_nir else None)
    draw = np.random.default_rng(0)
    inputs = {p.name: draw.random((STEPS, p.size)) < 0.03 for p in network.populations if p.model.kind == "input"}
    if target == "engines":
        if not is_nir:
            seconds["elaborate"] = seconds["load"] - seconds["parse"]
        for engine in ("native", "reference"):
            with stage(f"{engine} engine"):
                axonc.run(network, STEPS, inputs=inputs, engine=engine, threads=1)
        return
    for name in ("import", "load", "parse"):
        seconds.pop(name, None)
    with stage("compile"):
        build = axonc.compile(network, target, folder / "build", inputs=inputs)
    with stage("emulate"):
        axonc.run(build, STEPS, inputs=inputs, threads=1)
    with stage("validate"):
        if not axonc.validate(build, STEPS, inputs=inputs, threads=1).exact:
            sys.exit(f"{model} is not exact on {target}")
    with stage("report"):
        axonc.write_report(build, folder / "report.html")


def main() -> None:
    target, *models = sys.argv[1:]
    warnings.simplefilter("ignore", axonc.AxoncWarning)
    Source.parse = timed(Source.parse, "parse")
    if target != "engines":
        watch_passes(target)
    results = []
    with tempfile.TemporaryDirectory() as folder:
        for model in (models[0], *models):
            seconds.clear()
            run_stages(Path(model), target, Path(folder))
            results.append({name: [time, megabytes.get(name)] for name, time in seconds.items()})
    print(json.dumps(results[1:]))


if __name__ == "__main__":
    main()
