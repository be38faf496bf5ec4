"""Files that the frameworks' own exporters wrote, against the frameworks' own outputs."""

from pathlib import Path

import numpy as np
import pytest

import axonc
from axonc.runtime.checks.expected import compare
from support.cli import axonc as command

FOLDER = Path(__file__).parents[2] / "data" / "frameworks"
# The reset, where the model's is not its framework's default.
RESETS = {
    "norse_lifbox": None,
    "norse_lifcell": None,
    "rockpool_lif": None,
    "rockpool_time_axis": None,
    "sinabs_iaf": None,
    "sinabs_lif": "zero",
    "snntorch_beta_1": "zero",
    "snntorch_beta_over_1": "zero",
    "snntorch_leaky": None,
    "snntorch_readout": "none",
    "snntorch_rleaky_zero": "zero",
    "snntorch_synaptic_zero": "zero",
    "spikingjelly_tie": None,
}

pytestmark = pytest.mark.usefixtures("unoptimised_c")


def gives_the_output(case, **options):
    network = axonc.load(FOLDER / f"{case}.nir", **options)
    data = np.load(FOLDER / f"{case}.npz")
    (source,) = (population.name for population in network.populations if population.model.is_input)
    recording = axonc.run(network, inputs={source: data["input"]}, engine="reference")
    return compare(network, recording, data["output"]).matches


@pytest.mark.parametrize("case", RESETS)
def test_a_file_gives_its_frameworks_output(case):
    assert gives_the_output(case, framework=case.partition("_")[0], reset=RESETS[case])


@pytest.mark.parametrize("case", RESETS)
def test_a_file_with_an_exporters_marks_is_not_read_by_a_guess(case):
    framework = case.partition("_")[0]
    with pytest.raises(axonc.InputError, match=f"--from {framework}"):
        axonc.load(FOLDER / f"{case}.nir", dt=1e-3)


def test_a_choice_for_one_node_overrides_the_reset_of_all():
    assert gives_the_output("snntorch_readout", framework="snntorch", reset="zero", params={"1.reset": "none"})
    assert gives_the_output("snntorch_readout", framework="nir", params={"1.reset": "none"})
    assert not gives_the_output("sinabs_iaf", framework="sinabs", params={"1.spikes": "one"})


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"framework": "snntorc"}, "did you mean 'snntorch'"),
        ({"framework": "snntorch", "params": {"1.rest": "none"}}, "did you mean '1.reset'"),
        ({"framework": "snntorch", "params": {"1.reset": "half"}}, "zero or subtract or none"),
        ({"framework": "norse", "params": {"1.reset_delay": False}}, "a choice of snntorch"),
    ],
)
def test_mistakes_are_named(options, words):
    with pytest.raises(axonc.InputError, match=words):
        axonc.load(FOLDER / "snntorch_leaky.nir", **options)


@pytest.fixture
def expecting(tmp_path):
    def arguments(case):
        for key, values in np.load(FOLDER / f"{case}.npz").items():
            np.save(tmp_path / f"{key}.npy", values)
        return FOLDER / f"{case}.nir", "--input", f"input={tmp_path}/input.npy", "--expect", tmp_path / "output.npy"

    return arguments


def test_a_difference_from_the_expected_output_names_the_reading_that_matches(expecting):
    result = command("run", *expecting("snntorch_synaptic_zero"), "--reset", "zero")
    assert result.status == 1 and "As expected: NO" in result.out
    assert "read with --from snntorch --reset zero" in result.out

    result = command("run", *expecting("snntorch_synaptic_zero"), "--from", "snntorch", "--reset", "zero", "--json")
    assert result.status == 0 and result.json["expected"]["matches"]


def test_validate_fails_on_a_model_that_was_misread(expecting):
    arguments = ("validate", *expecting("snntorch_leaky"), "--target", "loihi2", "--json")
    result = command(*arguments, "--from", "nir")
    assert result.status == 1 and result.json["exact"] and result.json["faithful"]
    assert result.json["expected"]["matching_reading"] == "--from snntorch"
    assert command(*arguments, "--from", "snntorch").status == 0


def test_an_expected_output_of_another_shape_is_refused(expecting, tmp_path):
    arguments = expecting("snntorch_leaky")
    np.save(tmp_path / "output.npy", np.zeros((20, 1, 3)))
    result = command("run", *arguments, "--from", "snntorch")
    assert result.status == 2 and "gives [1, 20, 2]" in result.err
