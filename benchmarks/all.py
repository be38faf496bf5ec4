"""Times every feature, through Python and through the command line, on a small network and on 10 and 100 times that.

    python benchmarks/all.py [--seed N] [--targets ...]

The networks are drawn from the seed. Whatever grows faster than its job is flagged, and makes the exit status 1.
Linux only.
"""

import argparse
import random
import sys
import tempfile
from collections.abc import Iterator, Sequence
from pathlib import Path

import unseen
from measure import AXONC, HERE, heading, measure, row

SCALES = (1, 10, 100)
_SLACK = 2  # for sorting, and for data that leaves the processor's caches
_LEAST_SECONDS, _LEAST_MEGABYTES = 0.1, 10  # less than this is noise, or a library that loads on first use

Figures = Sequence[tuple[float, float | None]]  # CPU seconds and megabytes, at each scale


def outgrows(figures: Figures) -> list[str]:
    """What the last step of scale multiplies by more than it should."""
    (small, large), most = figures[-2:], _SLACK * SCALES[-1] / SCALES[-2]
    compared = zip(("time", "memory"), small, large, (_LEAST_SECONDS, _LEAST_MEGABYTES), strict=True)
    return [what for what, before, after, least in compared if after and after > most * max(before, least)]


def through_python(models: Sequence[Path], target: str) -> Iterator[tuple[str, Figures]]:
    results = measure(sys.executable, HERE / "stages.py", target, *models).result
    for name in results[-1]:
        yield name, [result.get(name, (0.0, None)) for result in results]


def through_commands(models: Sequence[Path], target: str) -> Iterator[tuple[str, Figures]]:
    def each(*words: object) -> Figures:
        lines = ([str(word).format(model=model, build=f"{model}.{target}") for word in words] for model in models)
        # Status 1 is an unfaithful build. Its exactness was checked through Python.
        runs = [measure(AXONC, *line, allowed=(0, 1) if words[0] == "validate" else (0,)) for line in lines]
        return [(run.cpu_seconds, run.megabytes) for run in runs]

    if target == "engines":
        reading = ["--dt", 1e-3, "--steps", unseen.STEPS] * (models[0].suffix == ".nir")
        for engine in ("native", "reference"):
            yield f"`run --engine {engine}`", each("run", "{model}", "--engine", engine, "--threads", 1, *reading)
    elif models[0].name.startswith("recurrent") or target == "brainscales":  # one family for each target
        yield "`compile`", each("compile", "{model}", "--target", target, "-o", "{build}")
        yield "`run`", each("run", "{build}", "--threads", 1)
        yield "`validate --html`", each("validate", "{build}", "--threads", 1, "--html", "{build}.html")


def features(seed: int, families: Sequence[str], targets: Sequence[str]) -> list[str]:
    faults = []
    print(f"Seed {seed}. CPU seconds, and the peak memory of a command or what a call adds to its process's.")
    heading("Network", "Target", "Feature", *(f"{scale}x" for scale in SCALES), "Outgrows its job")
    with tempfile.TemporaryDirectory() as folder:
        for family in families:
            models = [unseen.write(family, scale, seed, Path(folder)) for scale in SCALES]
            for target in ("engines", *(name for name in unseen.TARGETS[family] if name in targets)):
                for name, figures in (*through_python(models, target), *through_commands(models, target)):
                    cells = (f"{time:.3f} s" + f", {size or 0:.0f} MB" * (size is not None) for time, size in figures)
                    row(family, target, name, *cells, " and ".join(growing := outgrows(figures)))
                    faults += [f"the {what} of {name} ({family}, {target})" for what in growing]
    return faults


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--seed", type=int, default=random.randrange(10**6), help="by default, a new one")
    parser.add_argument("--families", nargs="*", choices=unseen.TARGETS, default=list(unseen.TARGETS))
    parser.add_argument("--targets", nargs="*", choices=unseen.ALL_TARGETS, default=unseen.ALL_TARGETS)
    args = parser.parse_args()

    faults = features(args.seed, args.families, args.targets)
    if faults:
        sys.exit("These grow faster than their job:\n  " + "\n  ".join(faults))


if __name__ == "__main__":
    main()
