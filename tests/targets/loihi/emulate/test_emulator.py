import json
import subprocess
import sys
from types import SimpleNamespace

import numpy as np
import pytest

import axonc
from axonc.compiler.diagnostics import BuildFault
from axonc.runtime.engines.ranks import Ranks
from axonc.targets.loihi.format.tables import ENTRY, INDEX_BITS
from support.loihi import edit_table

CHAIN = """
    duration = 60 steps
    population first[2] = loihi_lif(bias = [1000, 0], decay_v = 0)
    population second[2] = loihi_lif(decay_u = 500)
    connect first -> second : one_to_one(), weight = 64 * [101, 77], delay = 3 steps
"""


@pytest.fixture
def build():
    """first[0] fires in step 6, and second[0] hears it in step 9."""
    return axonc.compile(axonc.loads(CHAIN), target="loihi", options={"neurons_per_core": 2})


def row_of(build, population):
    sites = np.load(build.path / "target" / "host" / "neurons.npy")[::2, 1].tolist()
    return sorted(sites).index(sites[["first", "second"].index(population)])


def first_difference(build):
    report = axonc.validate(build)
    assert not report.exact
    assert "compartment" in report.mismatch
    return report.difference.step, report.difference.population, report.difference.neuron


def test_one_altered_weight_is_found(build):
    path = build.path / "target" / "chip0" / "synapses.bin"
    words = np.fromfile(path, "<u8")
    words[0] ^= 1 << ENTRY.bits + INDEX_BITS[0] + 2
    words.tofile(path)
    assert first_difference(build) == (9, "second", 0)


def test_one_altered_axon_is_found(build):
    edit_table(build, "output_axons", 0, "axon", lambda axon: 1 - axon)
    assert first_difference(build) == (9, "second", 0)


def test_one_altered_decay_is_found_and_the_command_exits_1(build):
    edit_table(build, "profiles", row_of(build, "second"), "decay_u", lambda decay: decay + 1)
    assert first_difference(build) == (10, "second", 0)
    command = [sys.executable, "-c", "from axonc.cli import main; main()", "validate", build.path]
    done = subprocess.run(command, capture_output=True, text=True, check=False)
    assert done.returncode == 1
    assert "in step 10" in done.stdout


@pytest.mark.parametrize(
    ("table", "field", "value", "fault"),
    [
        ("output_axons", "axon", 99, "leads to no input axon"),
        ("output_axons", "core", 4000, "leads to no input axon"),
        ("output_axons", "remote", 1, "no core after it"),
        ("compartments", "profile", 9, "profile that is not there"),
        ("compartments", "outputs", 500, "run past"),
        ("profiles", "push", 1, "do not pair up"),
        ("profiles", "refractory", 0, "refractory"),
        ("thresholds", "mode", 1, "unknown mode"),
        ("formats", "weight_bits", 7, "illegal weight_bits"),
        ("formats", "offset", 15, "compartment that is not there"),
        ("input_axons", "first_word", 900, "outside memory"),
        ("input_axons", "words", 300, "256 words per axon"),
    ],
)
def test_illegal_tables_are_rejected(build, table, field, value, fault):
    edit_table(build, table, 0, field, lambda _: value)
    with pytest.raises(BuildFault, match=fault):
        axonc.run(build)


def test_a_truncated_file_is_rejected(build):
    (build.path / "target" / "chip0" / "synapses.bin").write_bytes(b"")
    with pytest.raises(BuildFault, match=r"synapses\.bin"):
        axonc.run(build)


def test_the_emulator_counts_against_the_machines_limits(build):
    path = build.path / "target" / "system.json"
    system = json.loads(path.read_text())
    system["hardware"]["compartments"] = 1
    path.write_text(json.dumps(system))
    with pytest.raises(BuildFault, match="more than the 1 compartments"):
        axonc.run(build)


def test_inspection_decodes_a_core_and_follows_a_spike(build):
    emulator = build.emulator()
    core = {listing.title: list(listing.rows) for listing in emulator.describe_core(row_of(build, "second"))}
    assert core["Synapses"] == [[0, 0, 0, 64 * 101, 2], [1, 0, 1, 64 * 77, 2]]
    assert [row[1] for row in core["Input axons"]] == ["first[0]", "first[1]"]
    path = {listing.title: listing.rows for listing in emulator.describe_neuron("first", 1)}
    assert [row[1:] for row in path["Synapses reached"]] == [("second[1]", 64 * 77, 3)]


@pytest.mark.parametrize(
    ("connector", "compression"), [("all()", "dense"), ("random(p = 0.2)", "run_length"), ("fixed_out(6)", "sparse")]
)
def test_the_compression_suits_the_density(connector, compression):
    text = f"""population a[50] = coin(0.1); population b[1000] = loihi_lif()
        connect a -> b : {connector}, weight = 64 * 255"""
    listings = axonc.compile(axonc.loads(text), target="loihi").emulator().describe_core(0)
    formats = next(listing for listing in listings if listing.title == "Synapse formats")
    assert [row[formats.columns.index("compression")] for row in formats.rows] == [compression]


def test_each_rank_keeps_only_the_synapses_onto_its_own_neurons():
    text = "population cells[64] = lif(tau_inh = 9 ms); connect cells -> cells : all(), weight = uniform(-9 pA, 9 pA)"
    build = axonc.compile(axonc.loads(text), target="loihi")

    def targets(rank, size):
        emulator = build.emulator()
        emulator.ranks = Ranks(SimpleNamespace(Get_rank=lambda: rank, Get_size=lambda: size))
        return np.sort(np.concatenate([projection.synapses().post for projection in emulator.decode().projections]))

    everything = targets(0, 1)
    assert np.array_equal(targets(0, 2), everything[everything < 32])
    assert np.array_equal(targets(1, 2), everything[everything >= 32])
