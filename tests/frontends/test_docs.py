"""The code in the front end's manual pages runs."""

import re
from pathlib import Path

import numpy as np
import pytest

import axonc
from axonc.compiler.ir.model import RANDOM_PARAMS
from axonc.frontends.builder.values.units import UNITS
from axonc.frontends.language import LIBRARY
from axonc.frontends.language.builtins import BUILTINS

DOCS = Path(__file__).parents[2] / "docs"
LANGUAGE_PAGES = ("reference/language.md", "reference/models.md", "reference/rules.md", "guides/neurons.md")
LANGUAGE = "\n".join((DOCS / name).read_text(encoding="utf-8") for name in LANGUAGE_PAGES)
pytestmark = pytest.mark.filterwarnings("error")


def blocks(text, kind):
    return re.findall(rf"^```{kind}\n(.*?)^```", text, re.DOTALL | re.MULTILINE)


@pytest.mark.parametrize("text", blocks(LANGUAGE, "nn"), ids=lambda text: text[:30])
def test_each_model_runs(text, tmp_path):
    np.savez(tmp_path / "edges.npz", pre=[0, 3], post=[1, 2])
    assert axonc.run(axonc.loads(text, folder=tmp_path), steps=5, engine="reference").arrays


def test_the_builders_page_runs(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    names = {}
    exec("\n".join(blocks((DOCS / "guides" / "builder.md").read_text(encoding="utf-8"), "python")), names)
    assert len(names["recording"]["cells.spikes"])


def test_every_name_is_documented():
    variables = [name for model in LIBRARY.values() if hasattr(model, "model") for name in model.model().params]
    names = {*BUILTINS, *LIBRARY, *variables} - {*UNITS, *RANDOM_PARAMS, "True", "False"}
    assert names - set(re.findall(r"\w+", LANGUAGE)) == set()
