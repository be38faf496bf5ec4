import json
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

from support.cli import axonc

MODEL = """
duration = 200 ms
param n = 30
population drive[10] = poisson(rate = 100 Hz)
population cells[n] = lif()
connect drive -> cells : all(), weight = 150 pA
record cells.spikes, cells[2].v
"""


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("net.nn").write_text(MODEL)


def compiled(*options, out="built"):
    result = axonc("compile", "net.nn", "--target", "loihi", "-o", out, "--json", *options)
    assert result.status == 0, result.err
    return result.json


def contents(folder):
    return {path.relative_to(folder): path.read_bytes() for path in Path(folder).rglob("*") if path.is_file()}


def test_help_imports_nothing_heavy():
    script = "import sys, axonc.cli; print({'numpy', 'lark', 'rich', 'jinja2'} & sys.modules.keys())"
    assert subprocess.run([sys.executable, "-c", script], capture_output=True, text=True).stdout == "set()\n"


def test_check_writes_nothing():
    result = axonc("check", "net.nn", "--target", "loihi", "--set", "n=7", "--json").json
    assert (result["neurons"], result["synapses"], result["cores"], result["fits"]) == (17, 70, 1, True)
    assert [path.name for path in Path().iterdir()] == ["net.nn"]


def test_compile_reports_the_build():
    result = compiled()
    assert (result["neurons"], result["synapses"], result["cores"], result["chips"]) == (40, 300, 1, 1)
    assert result["changes"] and result["modelled_step_seconds"] > 0 and result["seconds"] > 0


def test_the_same_model_gives_the_same_bytes_from_anywhere():
    compiled()
    Path("elsewhere").mkdir()
    shutil.copy("net.nn", "elsewhere")
    assert axonc("compile", Path("elsewhere/net.nn").resolve(), "--target", "loihi").status == 0
    assert contents("built") == contents("build/net-loihi")


def test_emit_ir_shows_each_stage():
    out = axonc("compile", "net.nn", "--target", "loihi", "--emit-ir").out
    assert (
        out.index("# after the front end") < out.index("v: f64") < out.index("# after lowering") < out.index("v: i32")
    )


def test_both_engines_save_the_same_recording():
    for engine in ("native", "reference"):
        result = axonc("run", "net.nn", "--engine", engine, "--duration", "0.1s", "-o", f"{engine}.npz", "--json").json
    native, reference = (dict(np.load(f"{engine}.npz")) for engine in ("native", "reference"))
    assert native.keys() == {"cells.spikes", "cells.v", "cells.v.neurons"}
    assert all(np.array_equal(native[key], reference[key]) for key in native)
    assert result["steps"] == 100 and result["spikes"] == {"cells": len(native["cells.spikes"])}
    assert native["cells.v"].shape == (1, 100, 1) and native["cells.v.neurons"].tolist() == [2]


def test_a_moved_build_runs_from_its_tables_alone():
    compiled()
    Path("built").rename("moved")
    Path("moved/networks.npz").unlink()
    result = axonc("run", "moved", "-o", "out.npz", "--json").json
    assert result["spikes"]["cells"] > 0 and result["modelled_joules"] > 0 and result["modelled_step_seconds"] > 0
    assert -0.08 < np.load("out.npz")["cells.v"].mean() < -0.04


def test_validate_reports_both_checks():
    result = axonc("validate", "net.nn", "--target", "loihi", "--json")
    assert (result.status, result.json["exact"], result.json["faithful"]) == (0, True, True)


def test_a_missing_table_fails_validation():
    compiled()
    Path("built/target/chip0/synapses.bin").unlink()
    result = axonc("validate", "built", "--json")
    assert (result.status, result.json["exact"]) == (1, False) and "synapses.bin" in result.json["mismatch"]


def test_inspect_shows_a_core_and_a_neuron():
    compiled()
    assert "compartments" in axonc("inspect", "built").out
    assert "Synapse formats" in axonc("inspect", "built", "--core", 0).out
    assert axonc("inspect", "built", "--neuron", "drive[3]", "--json").json["listings"]


def test_a_folder_that_is_not_a_build_is_left_alone():
    Path("thesis").mkdir()
    Path("thesis/manifest.json").write_text("{}")
    assert axonc("compile", "net.nn", "--target", "loihi", "-o", "thesis").status == 2
    assert contents("thesis") == {Path("manifest.json"): b"{}"}


def test_recompiling_keeps_the_users_files_and_a_failure_keeps_the_build():
    compiled()
    Path("built/notes.txt").write_text("mine")
    assert compiled("--set", "n=5")["neurons"] == 15
    before = contents("built")
    Path("net.nn").write_text("population cells[3] = izhikevich()")
    assert axonc("compile", "net.nn", "--target", "loihi", "-o", "built").status == 3
    assert contents("built") == before and before[Path("notes.txt")] == b"mine"


def test_a_newer_format_is_refused_by_name():
    compiled()
    manifest = Path("built/manifest.json")
    manifest.write_text(json.dumps(json.loads(manifest.read_text()) | {"format_version": 99}))
    result = axonc("run", "built")
    assert result.status == 2 and "format version 99" in result.err


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("compile net.nn --target lohi", "did you mean 'loihi'"),
        ("compile net.nn --target loihi -O neurons_per_cor=2", "did you mean 'neurons_per_core'"),
        ("run net.nn --set m=5", "'n'"),
        ("run net.nn --set n", "NAME=VALUE"),
        ("run net.nn --target loihi", "axonc compile"),
        ("run net.nn --steps 0", "from 1"),
        ("run net.nn --steps 5 --duration 1s", "not both"),
        ("run net.nn --threads 0", "threads"),
        ("run net.nn --engine nativ", "did you mean 'native'"),
        ("run net.nn -o net.nn", "left alone"),
        ("run net.nn -o spikes.csv", "cannot be saved as .csv"),
        ("run absent.nn", "absent.nn"),
        ("run .", "not a build"),
        ("validate net.nn", "needs a --target"),
        ("validate built --tolerance -1", "fraction"),
        ("run built --seed 2", "no effect"),
        ("run mapped", "without --map-only"),
        ("inspect built --core 9", "no core 9"),
        ("inspect built --neuron cels[0]", "did you mean 'cells'"),
    ],
)
def test_bad_input_exits_with_2(arguments, message):
    if "built" in arguments or "mapped" in arguments:
        compiled()
        compiled("--map-only", out="mapped")
    result = axonc(*arguments.split())
    assert (result.status, result.out) == (2, "") and message in result.err


def test_without_any_compiler_the_extra_is_named(monkeypatch, tmp_path):
    monkeypatch.delenv("CC", raising=False)
    monkeypatch.setenv("PATH", str(tmp_path))
    monkeypatch.setattr("axonc.runtime.toolchain.zig_folder", lambda: None)
    result = axonc("run", "net.nn")
    assert result.status == 2 and 'pip install ".[cc]"' in result.err


def test_a_missing_compiler_is_named(monkeypatch):
    monkeypatch.setenv("CC", "no-such-compiler")
    result = axonc("run", "net.nn")
    assert result.status == 2 and "no-such-compiler" in result.err
    assert axonc("run", "net.nn", "--engine", "reference").status == 0
