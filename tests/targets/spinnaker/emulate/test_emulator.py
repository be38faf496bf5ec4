"""The emulator believes only the files: damage to any of them is caught."""

import json
import shutil

import numpy as np
import pytest

import axonc
from axonc.targets.spinnaker.format.fabric_files import read_fabric, write_fabric
from axonc.targets.spinnaker.hardware import PROFILES

MODEL = """
population noise[40] = poisson(rate = 200 Hz)
population cells[600] = lif(i_offset = 260 pA, v = uniform(-65 mV, -50 mV))
connect noise -> cells : random(p = 0.1), weight = 20 pA
connect cells -> cells : random(p = 0.02), weight = -30 pA
connect cells[:10] -> cells[590:] : one_to_one(), weight = 300 pA, delay = 600 ms
"""


@pytest.fixture(scope="module", params=["spinnaker", "spinnaker2"])
def clean(request):
    build = axonc.compile(axonc.loads(MODEL), request.param, options={"neurons_per_core": 32})
    assert axonc.validate(build, 100).exact
    return build


@pytest.fixture
def build(clean, tmp_path):
    return axonc.Build(shutil.copytree(clean.path, tmp_path / "build"))


def first_cells(build):
    return json.loads((build.path / "target/placements.json").read_text())[2]


def edit_words(build, part, edit):
    path = build.path / "target/cores" / "{x}_{y}_{p}.{part}.bin".format(part=part, **first_cells(build))
    content = bytearray(path.read_bytes())
    edit(np.frombuffer(content, "<u4", len(content) // 4))
    path.write_bytes(content)


@pytest.mark.parametrize("bit", [0, 5, 6, 12, 24], ids=["target", "receptor", "delay", "long delay", "weight"])
def test_a_flipped_bit_in_a_synapse(build, bit):
    def flip(words):
        words[np.flatnonzero(words > 0xFFFF)[3]] ^= 1 << bit

    edit_words(build, "rows", flip)
    assert not axonc.validate(build, 100).exact


@pytest.mark.parametrize(
    ("part", "word"), [("rows", 1), ("rows", -1), ("table", 0), ("table", 2), ("table", -1), ("neurons", 1)]
)
def test_a_changed_word(build, part, word):
    def change(words):
        words[word] ^= 0x10101

    edit_words(build, part, change)
    assert not axonc.validate(build, 100).exact


@pytest.mark.parametrize("damage", ["route", "key", "mask"])
def test_a_damaged_routing_entry(build, damage):
    folder, core = build.path / "target", first_cells(build)
    machine, tables = read_fabric(folder, PROFILES[build.target].board)
    table = tables[core["x"], core["y"]]
    entry = np.flatnonzero(core["key"] & table.mask == table.key)[0]
    if damage == "route":
        table.cores[entry, core["p"]] = False
    elif damage == "key":
        table.key[entry] |= 1 << 31
    else:
        table.mask[entry] |= 1 << 4
    write_fabric(machine, tables, folder)
    report = axonc.validate(build, 100)
    assert not report.exact and "core (" in report.mismatch


def test_a_missing_file_is_a_fault_of_the_build(build):
    next((build.path / "target/cores").iterdir()).unlink()
    assert "cannot be decoded" in axonc.validate(build, 10).mismatch


def test_descriptions(clean):
    emulator = clean.emulator()
    for core in (0, 2, clean.cores - 1):
        listings = emulator.describe_core(core)
        assert all(len(row) == len(listing.columns) for listing in listings for row in listing.rows)
    assert "delays of cells[0:" in listings[0].title
    *_, synapses = emulator.describe_neuron("cells", 3)
    drawn = [projection.synapses() for projection in clean.network.projections if projection.pre.population == "cells"]
    assert sorted(row[2] for row in synapses.rows) == sorted(
        f"cells[{post}]" for s in drawn for post in s.post[s.pre == 3]
    )
    [late] = [row for row in synapses.rows if row[-1]]
    assert late[2] == "cells[593]" and late[-2] + late[-1] == 600 + (clean.target == "spinnaker")
    assert emulator.locate("cells", 33).endswith("neuron 1")


@pytest.mark.parametrize("target", ["spinnaker", "spinnaker2"])
def test_messages_are_the_arrivals_of_spikes_at_cores(target):
    text = """population s[2] = spike_list([0, 0, 0, 1, 1, 1], [1, 2, 3, 1, 2, 3] * ms); population cells[12] = lif()
        connect s -> cells : all(), weight = 1 pA"""
    build = axonc.compile(axonc.loads(text), target=target, options={"neurons_per_core": 4})
    assert axonc.run(build, steps=50).cost.figures["messages"] == 2 * 3 * 3
