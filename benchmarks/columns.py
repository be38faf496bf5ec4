"""Montyll by scan and by index: on the native engine, and modelled on DPUs from counted instructions.

python benchmarks/columns.py [--plot docs/images/columns.png] [--most 64] [--emulate 256] [--ranks 2]
"""

import argparse
import time
from dataclasses import replace
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
from measure import EXAMPLES, on_ranks

import axonc
from axonc.targets.upmem.emulate.sdk.counting import CountedKernel
from axonc.targets.upmem.format.cost import Times
from axonc.targets.upmem.map.column_estimate import host_times
from axonc.targets.upmem.map.column_fit import fit
from axonc.targets.upmem.options import Options

MODEL = EXAMPLES / "montyll.nn"
LOWERINGS = ("index", "scan")
FULL, PUBLISHED_STEPS_A_SECOND = 2560, 2.55
SAMPLED = {"index": (8, 24), "scan": (1, 4)}  # DPUs and steps; a scan costs the same in every one


def montyll(columns, **params):
    return axonc.load(MODEL, {"columns": columns, **params})


def native_step(columns, lowering):
    """CPU seconds on one thread, with the recording and without the wiring."""
    steps = max(3, (1600 if lowering == "index" else 100) // columns)
    with axonc.Loop(montyll(columns, lowering=lowering), threads=1) as loop:
        loop.run(2)
        started = time.process_time()
        loop.run(steps)
        return (time.process_time() - started) / steps


def counted_steps(lowering):
    """The modelled time on the DPU, and the instructions, of each sampled step of each sampled DPU."""
    dpus, steps = SAMPLED[lowering]
    build = axonc.compile(montyll(dpus), "upmem", options={"segments": lowering})
    emulator = build.emulator()
    emulator.machine = replace(emulator.machine, sampled_dpus=range(dpus))
    kernel = CountedKernel(emulator.project, emulator.machine.profile)
    with emulator.start(build.network.probes, 1) as session:
        session.advance(steps, {})
        samples = [path for path in session.process.folder.glob("sample-*") if not path.name.startswith("sample-1-")]
        counts = [kernel.replay(path.read_bytes()) for path in samples]  # launch 1 is the wiring
    return [(kernel.times(count), count.instructions.sum()) for count in counts], emulator.machine.profile


def modelled_step(lowering, counted, profile, columns):
    """The slowest of all sampled steps stands for the slowest DPU."""
    device, instructions = max(counted, key=lambda sample: sample[0].total)
    host = host_times(fit(montyll(columns), profile, Options(segments=lowering)), columns, profile)
    slow = Times(compute=instructions / profile.pessimistic_ipc / profile.clock_hz, barriers=device.barriers)
    return device + host, max(device.total, slow.total) + host.total, instructions


def plot(path, native, modelled):
    import matplotlib.pyplot as plt

    figure, axes = plt.subplots(figsize=(6.4, 4), layout="constrained")
    for curves, colour, label in ((native, "C0", "native, one thread"), (modelled, "C1", "DPUs, modelled")):
        for lowering, style in zip(LOWERINGS, ("o-", "s--"), strict=True):
            columns, seconds = np.array(list(curves[lowering].items())).T
            axes.loglog(columns, 1e3 * seconds, style, color=colour, markersize=4, label=f"{label}: {lowering}")
    axes.plot(FULL, 1e3 / PUBLISHED_STEPS_A_SECOND, "k*", markersize=10, label="published, simulated: scan")
    axes.set(xlabel="columns", ylabel="ms a step", title="Montyll")
    axes.grid(alpha=0.3)
    axes.legend(fontsize=8, loc="lower right")
    figure.savefig(path, dpi=100)


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--plot", type=Path)
    parser.add_argument("--most", type=int, default=64, help="columns on the native engine")
    parser.add_argument("--emulate", type=int, default=0, help="columns on the emulator; each takes up to 62 MB")
    parser.add_argument("--ranks", type=int, default=0, help="the most ranks of mpiexec")
    options = parser.parse_args()

    sizes = [4**power for power in range(6)]
    native = {way: {n: native_step(n, way) for n in sizes if n <= options.most} for way in LOWERINGS}
    print("| Columns | Index, ms a column-step | Scan | Ratio |\n|---|---|---|---|")
    for n, indexed in native["index"].items():
        scanned = native["scan"][n]
        print(f"| {n} | {1e3 * indexed / n:.2f} | {1e3 * scanned / n:.2f} | {scanned / indexed:.0f} |")

    print(f"\n| {FULL:,} DPUs | Instructions | DPU, ms | Transfers | Launch | Steps a second | At 0.57 a cycle |")
    print("|---|---|---|---|---|---|---|")
    modelled = {}
    for way in LOWERINGS:
        counted, profile = counted_steps(way)
        modelled[way] = {n: modelled_step(way, counted, profile, n)[0].total for n in (*sizes, FULL)}
        times, pessimistic, instructions = modelled_step(way, counted, profile, FULL)
        parts = (times.total - times.transfers - times.launch, times.transfers, times.launch)
        shown = " | ".join(f"{1e3 * part:.1f}" for part in parts)
        print(f"| {way} | {instructions / 1e6:.1f} M | {shown} | {1 / times.total:.3g} | {1 / pessimistic:.3g} |")
    print(f"| published, scan | | | | | | {PUBLISHED_STEPS_A_SECOND} |\n")
    if options.plot:
        plot(options.plot, native, modelled)

    with TemporaryDirectory() as folder:
        for columns in filter(None, (FULL, options.emulate)):
            done, (peak,) = on_ranks(0, "compile", MODEL, "--target=upmem", f"--set=columns={columns}", "-o", folder)
            print(f"Compiling {columns:,} columns: {done.seconds:.1f} s, {peak:.0f} MB")
        if options.emulate:
            done, _ = on_ranks(0, "run", folder)
            result, seconds = done.result, done.seconds
            print(
                f"Emulating them: {seconds:.0f} s, of which {result['run_seconds']:.1f} s for {result['steps']} steps"
            )
    for ranks in range(1, options.ranks + 1):
        done, peaks = on_ranks(ranks, "run", MODEL, "--set=columns=24")
        sent = done.result.get("bytes_exchanged", 0) / done.result["steps"]
        print(f"24 columns on {ranks} ranks: {max(peaks):.0f} MB a rank, {sent:,.0f} bytes a step")


if __name__ == "__main__":
    main()
