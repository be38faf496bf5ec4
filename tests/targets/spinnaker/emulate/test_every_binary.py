"""Each binary that a rule can lead to, on weights of both signs, against the emulator."""

import json
from itertools import cycle

import numpy as np
import pytest

import axonc
from axonc.targets.spinnaker.format.binaries import NEURON_BINARIES
from support.spinnaker_catalogue import NEURONS, RULES, side_by_side

pytest.importorskip("spinnman")
pytest.importorskip("unicorn")
pytestmark = [pytest.mark.slow, pytest.mark.filterwarnings("ignore::axonc.compiler.diagnostics.AxoncWarning")]

COMBINED = [(binary.stem, ending) for binary in NEURON_BINARIES.values() for ending in binary.rules]


def run_exactly(pairings):
    """Returns the stems of the binaries that ran."""
    build = axonc.compile(axonc.loads(side_by_side(pairings)), "spinnaker", options={"loadable": True})
    recording = axonc.run(build, 160, firmware=True)
    for number, pairing in enumerate(pairings):
        assert len(recording[f"cells{number}.spikes"]), pairing
        assert np.ptp(recording[f"feed{number}.weight.samples"], axis=1).any(), pairing
    cores = json.loads((build.path / "target/placements.json").read_text())
    return {core[key].removesuffix(".aplx") for core in cores for key in ("binary", "neuron_binary") if key in core}


def test_each_neuron_with_each_rule_that_shares_its_binary():
    pairings = [(stem, ending, sign) for stem, ending in COMBINED for sign in (1, -1)]
    assert run_exactly(pairings) >= {stem + ending for stem, ending in COMBINED}


def test_each_rule_on_a_synapse_core_and_each_neuron_on_the_next():
    stems = cycle(stem for stem in NEURONS if stem != "IF_curr_exp_dual")  # whose one port takes one sign
    pairings = [("IF_curr_exp_dual", "_stdp_mad_pair_additive", 1)]
    for ending in RULES:
        for sign in (1, -1):
            pairings.append((next(stem for stem in stems if (stem, ending) not in COMBINED), ending, sign))
    wanted = {f"synapses{ending}" for ending in RULES} | {f"{own.stem}_neuron" for own in NEURON_BINARIES.values()}
    assert run_exactly(pairings) >= wanted
