"""The manual's code and commands run and print what it shows, it leaves nothing out, and its links resolve."""

import inspect
import json
import re
import shlex
import sys
import types
from pathlib import Path

import numpy as np
import pytest
import typer

import axonc
from axonc.cli.commands import app
from axonc.targets import TARGETS
from support.cli import axonc as command

ROOT = Path(__file__).parent.parent
README = ROOT / "README.md"
PAGES = sorted((ROOT / "docs").rglob("*.md"))
ALL_PROSE = [README, ROOT / "CONTRIBUTING.md", ROOT / "CHANGELOG.md", *PAGES]
BLOCK = re.compile(r"^```(\w*)\n(.*?)^```", re.DOTALL | re.MULTILINE)
# Wall times vary, and modelled ones depend on the installed extras.
TIME_OR_ENERGY = re.compile(r"(?<!from )(?<!to )\b[\d.]+ [pnµmk]?[sJ]\b")


def page(name):
    return (ROOT / name).read_text(encoding="utf-8")


def short_name(path):
    return path.relative_to(ROOT).as_posix()


def blocks(name, kind):
    return [body for found, body in BLOCK.findall(page(name)) if found == kind]


def stable(text):
    return "".join(" ".join(TIME_OR_ENERGY.sub("#", line).split()) + "\n" for line in text.strip().splitlines())


def follow(name, kinds=("nn", "console", "python")):
    """Does what a reader would: saves each model that opens with its file's name, and runs the rest."""
    for kind, body in ((kind, body) for kind, body in BLOCK.findall(page(name)) if kind in kinds):
        if kind == "python":
            exec(body, {})
        elif kind == "console":
            for typed, shown in re.findall(r"^\$ axonc (.*)\n((?:(?!\$ ).*\n)*)", body, re.MULTILINE):
                result = command(*shlex.split(typed))
                assert bool(result.status) == shown.startswith("error:"), result.err
                printed, pattern = stable(result.err + result.out), re.escape(stable(shown))
                assert re.fullmatch(pattern.replace(re.escape("...\n"), r"(?:.*\n)+"), printed), f"{typed}\n{printed}"
        elif file := re.match(r"# (\w+\.nn)\n", body):
            Path(file[1]).write_text(body, encoding="utf-8")


def code_words(name):
    return set(re.findall(r"[\w-]+", " ".join(re.findall(r"`([^`]+)`", BLOCK.sub("", page(name))))))


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch, examples):
    monkeypatch.chdir(tmp_path)
    Path("examples").symlink_to(examples)


def test_the_readme_shows_its_first_command_with_the_real_output():
    first, second = blocks("README.md", "sh")[0].splitlines()
    assert blocks("README.md", "console")[0].startswith(first.replace("uv run", "$") + "\n")
    assert second == "uv run pytest -n auto"
    follow("README.md", ("console",))


@pytest.mark.parametrize(("kind", "file"), [("nn", "net.nn"), ("python", "net.py")])
def test_the_readmes_models_pass_the_command_beside_them(kind, file):
    if kind == "python":
        pytest.importorskip("pyNN")
    Path(file).write_text(blocks("README.md", kind)[0], encoding="utf-8")
    typed = re.search(rf"`axonc (validate {file} [^`]+)`", page(README))[1]
    result = command(*typed.split(), "--json")
    assert result.status == 0 and result.json["compared_spikes"] > 0, result.err


@pytest.mark.slow
def test_the_tutorial():
    follow("docs/getting-started/tutorial.md")
    assert "tiring" in next(Path("chips/spinnaker/target/kernels").iterdir()).read_text()


def test_the_example_of_the_api():
    follow("docs/reference/python.md")
    assert Path("cuba.html").exists()


def test_the_examples_of_stimuli(capsys):
    follow("docs/guides/stimuli.md")
    exec(blocks("docs/guides/closed-loops.md", "python")[1], {})
    assert capsys.readouterr().out == "(30, 2)\n"


def test_the_example_of_diffusion(capsys):
    follow("docs/guides/diffusion.md")
    assert capsys.readouterr().out.count("[") == 2


def test_the_made_up_target_works_and_its_check_can_fail(monkeypatch):
    module = types.ModuleType("axonc.targets.tiny.target")
    monkeypatch.setitem(sys.modules, module.__name__, module)
    monkeypatch.setitem(TARGETS, "tiny", "tiny")
    exec("\n".join(blocks("docs/internals/adding-a-target.md", "python")), vars(module))
    follow("docs/internals/adding-a-target.md", ("nn", "console"))
    assert command("check", "examples/cuba.nn", "--target", "tiny").status == 3
    assert "from core 1" in command("inspect", "built", "--neuron", "cells[299]").out

    wires = np.fromfile("built/target/wires.bin", "<u8")
    wires[0] ^= 1 << 55
    wires.tofile("built/target/wires.bin")
    result = command("validate", "built")
    assert result.status == 1 and "first differ in step" in result.out


def test_every_command_and_option_is_documented():
    group = typer.main.get_command(app)
    options = {flag for each in (group, *group.commands.values()) for given in each.params for flag in given.opts}
    flags, words = {flag for flag in options if flag.startswith("-")}, code_words("docs/reference/commands.md")
    assert {*group.commands, *flags, *TARGETS} - words == set()
    assert {word for word in words if word.startswith("--")} - flags == {"--help"}


def test_every_key_and_file_is_documented():
    Path("net.nn").write_text("population feed[2] = input(); population out[2] = gate(); connect feed -> out : all()")
    np.save("feed.npy", np.ones((3, 5, 2), int))
    np.save("labels.npy", [0, 1, 0])
    keys = set()
    for typed in (
        "check net.nn --target loihi",
        "compile net.nn --target loihi -o built",
        "run built --input feed=feed.npy --labels labels.npy",
        "validate built --input feed=feed.npy --labels labels.npy",
        "inspect built --core 0",
    ):
        keys |= command(*typed.split(), "--json").json.keys()
    assert keys - code_words("docs/reference/json.md") == set()
    assert json.loads(Path("built/manifest.json").read_text()).keys() - code_words("docs/reference/formats.md") == set()
    assert {file.stem for file in Path("built").iterdir()} - code_words("docs/reference/formats.md") == set()


def test_every_public_name_is_documented():
    names = set(dir(axonc))
    for function in filter(inspect.isfunction, [getattr(axonc, name) for name in names]):
        names |= inspect.signature(function).parameters.keys()
    for kind in (axonc.Build, axonc.Recording, axonc.Validation):
        for base in kind.__mro__:
            if base.__module__.startswith("axonc"):
                names |= {*vars(base), *inspect.get_annotations(base)}
    assert {name for name in names if not name.startswith("_")} - code_words("docs/reference/python.md") == set()


def anchors(path):
    headings = re.findall(r"^#+ (.*)", BLOCK.sub("", page(path)), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


@pytest.mark.parametrize("path", ALL_PROSE, ids=short_name)
def test_links_resolve(path):
    prose = re.sub(r"`[^`]*`", "", BLOCK.sub("", page(path)))
    for link in re.findall(r"\]\((?!https?:)([^)]+)\)", prose):
        file, _, anchor = link.partition("#")
        target = path.parent / file if file else path
        assert target.exists() and (not anchor or anchor in anchors(target)), link


def test_the_readme_lists_every_page():
    listed = re.findall(r"\((docs/[\w/-]+\.md)\)", page(README).partition("## Manual")[2])
    assert set(listed) == set(map(short_name, PAGES))


@pytest.mark.parametrize("path", ALL_PROSE, ids=short_name)
def test_named_source_files_exist(path):
    folders = "axonc|benchmarks|compiler|docs|examples|frontends|runtime|targets|tests"
    named = re.findall(rf"(?<![\w/.-])(?:{folders})/[\w./-]*[\w/]", page(path))
    assert [name for name in named if not (ROOT / name).exists() and not re.search("tiny|NAME", name)] == []


def test_the_pages_that_the_code_names_exist():
    folders = ("axonc", "benchmarks", "compiler", "examples", "frontends", "runtime", "targets")
    sources = [path for folder in folders for path in (ROOT / folder).rglob("*") if path.suffix in (".py", ".nn")]
    named = {name for path in sources for name in re.findall(r"\bdocs/[\w/-]+\.\w+", page(path))}
    assert named and [name for name in named if not (ROOT / name).exists()] == []
