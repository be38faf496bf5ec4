"""Layers in the language: what stays symbolic, what is saved, and what is refused."""

import re
from pathlib import Path

import numpy as np
import pytest

import axonc
from axonc.compiler import store
from axonc.compiler.ir.printer import format_network
from axonc.targets import TARGETS
from support.columns import assert_same, random_columns


def test_a_replicated_module_is_held_once(examples):
    few, many = (axonc.load(examples / "montyll.nn", {"columns": columns}) for columns in (1, 2560))
    assert len(many.populations) == len(few.populations) and len(many.columns.pathways) == len(few.columns.pathways)
    assert sum(many[f"column.{name}"].size for name in ("location.cells", "feature.cells", "output")) == 44_564_480
    assert many.columns.expected_synapses == 2560 * (209_920 * 30 + 1024 * 128)
    neighbours = many.columns.dendrites["column.votes"].neighbours
    assert neighbours.shape == (2560, 20) and not (neighbours == np.arange(2560)[:, None]).any()
    assert len(np.unique(neighbours)) == 2560
    assert (few.columns.dendrites["column.votes"].neighbours == -1).all()


@pytest.mark.parametrize("seed", range(3))
def test_stored_and_saved_models_are_the_same_model(seed, tmp_path):
    network, inputs = random_columns(seed)
    store.save(network, tmp_path / "stored.npz")
    axonc.save(network, tmp_path / "saved.nn")
    expected = axonc.run(network, inputs=inputs, engine="reference")
    for copy in (store.load(tmp_path / "stored.npz", axonc.Network), axonc.load(tmp_path / "saved.nn")):
        assert sorted(format_network(copy).splitlines()) == sorted(format_network(network).splitlines())
        assert_same(dict(axonc.run(copy, inputs=inputs, engine="reference")), dict(expected))


def test_the_printer_shows_each_layer_with_its_sources(examples):
    text = format_network(axonc.load(examples / "columns" / "sequences.nn"))
    assert "layer memory[8192] = Minicolumns(cells=8" in text
    assert "context from memory.spikes as 'distal' : Segments(origin=Grown(sample=21, matching=15, initial=140)" in text


def test_the_pages_models_run():
    page = (Path(__file__).parents[3] / "docs" / "guides" / "columns.md").read_text(encoding="utf-8")
    models = re.findall(r"^```nn\n(.*?)^```", page, re.DOTALL | re.MULTILINE)
    assert models
    for text in models:
        recording = axonc.run(axonc.loads(text), inputs={"symbol": np.eye(5, dtype=int)}, engine="reference")
        assert len(recording["column.pool.cells.spikes"]) == 5 * 16 * 10 and recording["column.distal.permanence"].any()


@pytest.mark.parametrize("target", sorted(TARGETS.keys() - {"upmem"}))
def test_other_targets_refuse_segments(examples, target):
    with pytest.raises(axonc.DoesNotFit, match=r"(?s)no dendritic segments.*sequences.nn:\d+.*--target upmem"):
        axonc.check(axonc.load(examples / "columns" / "sequences.nn"), target)


def test_nir_refuses_layers(examples, tmp_path):
    with pytest.raises(axonc.InputError, match="NIR cannot express layers"):
        axonc.save(axonc.load(examples / "montyll.nn"), tmp_path / "model.nir")


START = """population a[16] = relay(draw = 2); population m[16, 4] = minicolumns(); population v[16] = voting()
connect a -> m : one_to_one(); connect m -> v as feed : segments(1, 8, 2)
"""


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("connect m -> m.context : growing_segments(4, sample = 10, threshold = 15)", "never reach a threshold of 15"),
        ("connect m -> m.context : growing_segments(4, sample = 10, threshold = 0)", "at least 1"),
        ("connect m -> m.context : growing_segments(4, 10, 5, synapses = 9)", "at least 10"),
        ("connect m -> m.context : segments(1, [9, 8], 2)", "one number or a range"),
        ('connect m -> m.context : segments(1, 8, 2, lowering = "indx")', "did you mean 'index'"),
        ("connect m -> m : segments(1, 8, 2)", "connect to m.context"),
        ("connect m -> m.contxt : segments(1, 8, 2)", "did you mean 'context'"),
        ("connect m -> m.context : segments(1, 8, 2), delay = 0 steps", "form a loop: m -> m"),
        ("connect m -> m.context : segments(1, 8, 2), delay = 2 steps", "layers take 0 or 1"),
        ("connect m -> m.context : segments(1, 8, 2), weight = 1", "has no 'weight'"),
        ("connect m[:3] -> m.context : segments(1, 8, 2)", "part of a layer"),
        ("connect m.predicted -> v : segments(1, 8, 2)", "no 'predicted' to send"),
        ("connect m -> v : segments(1, 8, 2, punish = 1)", "only minicolumns punish"),
        ("connect m -> v : segments(1, 8, 2, neighbours = [0, 0])", "there are 1 copies"),
        ("connect m -> v : segments(1, 8, 2, neighbours = 2000)", "limit is 65,536"),
        ("connect a -> v : segments(1, 8, 2, neighbours = 2), delay = 0 steps", "take one step"),
        ("connect a -> v.context : segments(300, 8, 2)", "300 votes"),
        ("connect m -> v : all()", "layers cannot be joined"),
        ("connect m -> a : one_to_one()", "64 cells for 16 cells"),
        ("connect a -> a : shift(a, [[0, 1]])", "16 cells for 1 offsets"),
        ("connect a -> a : shift(a, [0, 1])", "needs .moves, 2."),
        ("connect a -> a : encoder(4, values = 3)", "no range"),
        ("connect v -> m : one_to_one()", "several sources"),
        ("connect m -> m.context : segments(1, 8, 2); connect a -> m.context : growing_segments(1, 8, 2)", "both"),
        ("population p[8] = pooler(9)", "at most 8"),
        ("population p[8] = pooler(2)", "nothing is connected"),
        ("population cells[8] = lif()", "neither a layer nor"),
        ("population i[16] = input(); connect a -> i : one_to_one()", "not a layer"),
        ("record feed.permanance", "did you mean 'permanence'"),
        ("module one() { population x[2] = relay() }; replicate c[0] = one()", "at least 1"),
        ("module one() { population x[2] = relay() }; replicate c[2] = one(); replicate d[2] = one()", "one module"),
    ],
)
def test_a_mistake_is_named_at_its_line(line, message):
    with pytest.raises(axonc.InputError, match=message) as raised:
        axonc.loads(START + line)
    assert raised.value.span.line == (1 if message in ("several sources", "both", "300 votes") else 3)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("module one() { population x[2] = lif() }; replicate c[2] = one()", "write 'instance'"),
        ("module one() { population x[2] = relay() }; replicate c[2] = one(); population y[2] = relay()", "outside"),
    ],
)
def test_only_layers_are_replicated_and_only_inputs_shared(text, message):
    with pytest.raises(axonc.InputError, match=message):
        axonc.loads(text)
