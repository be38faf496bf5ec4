"""A model says how its output is read, and every file keeps that."""

import numpy as np
import pytest
from pygments.token import Keyword

import axonc
from axonc import nn
from axonc.highlighting.lexer import NnLexer

MODEL = """
neuron leaky {
    state v = 0
    port input
    step { v = 0.5 * v + input }
}
population input[3] = input(values = true)
population readout[3] = leaky()
connect input -> readout : one_to_one(), weight = 1
record readout.v
"""
# Neuron 0 has the highest mean, neuron 1 the highest peak, and neuron 2 the highest last value.
FED = np.zeros((1, 12, 3))
FED[0, :, 0] = 1
FED[0, 1, 1] = 6
FED[0, -2:, 2] = 3
WINNERS = {"mean": 0, "highest": 1, "last": 2}


def winner(subject):
    recording = axonc.run(subject, inputs={"input": FED}, engine="reference")
    return axonc.accuracy(subject, recording, [0]).predictions[0]


@pytest.mark.parametrize("file", ["model.nn", "model.nir"])
@pytest.mark.parametrize("readout", WINNERS)
def test_a_file_keeps_it(readout, file, tmp_path):
    network = axonc.loads(f"{MODEL}read readout by {readout}")
    axonc.save(network, tmp_path / file)
    assert winner(network) == winner(axonc.load(tmp_path / file)) == WINNERS[readout]


def test_a_saved_build_keeps_it(tmp_path):
    axonc.compile(axonc.loads(f"{MODEL}read readout by last"), "upmem", out=tmp_path / "build", inputs={"input": FED})
    assert winner(axonc.Build(tmp_path / "build").network) == WINNERS["last"]


def test_the_builder_sets_it():
    net = axonc.Builder()
    net.read(net.population("cells", 3, nn.lif()), by="first")
    assert net.build()["cells"].readout == "first"


@pytest.mark.parametrize(
    ("statement", "words"),
    [
        ("read readout by lats", "there is no readout 'lats'"),
        ("read readout by count", "never fires"),
        ("read readout[:2] by last", "for a whole population"),
        ("read readout.v by last", "expected neurons"),
        ("read input by count", "is a source"),
        ("read readout by last; read readout by mean", "the readout of 'readout'"),
    ],
)
def test_mistakes(statement, words):
    with pytest.raises(axonc.InputError, match=words) as error:
        axonc.loads(MODEL + statement)
    assert error.value.span.text == statement


def test_its_keywords_are_highlighted():
    tokens = NnLexer().get_tokens("read readout by last")
    assert [text for kind, text in tokens if kind is Keyword] == ["read", "by"]


def test_the_population_that_is_read_answers_although_it_feeds_another():
    monitor = """
    population monitor[3] = leaky()
    connect readout -> monitor : one_to_one(), weight = -1
    record monitor.v
    """
    sends = MODEL.replace("step { v = 0.5 * v + input }", "step { v = 0.5 * v + input }\n    send v")
    assert winner(axonc.loads(f"{sends}{monitor}read readout by last")) == WINNERS["last"]


WITH_CURRENT = MODEL.replace("state v = 0", "state i = 0\n    state v = 0").replace("step {", "step { i = -input;")


def test_the_voltage_is_read_and_not_a_state_before_it():
    assert winner(axonc.loads(f"{WITH_CURRENT}record readout.i\nread readout by last")) == WINNERS["last"]
    with pytest.raises(axonc.InputError, match="labels need a recording"):
        winner(axonc.loads(WITH_CURRENT.replace("readout.v", "readout.i") + "read readout by last"))


@pytest.mark.parametrize("readout", WINNERS)
def test_a_frozen_model_keeps_it(readout):
    network = axonc.loads(f"{MODEL}read readout by {readout}")
    assert winner(axonc.freeze(network, axonc.run(network, inputs={"input": FED}))) == WINNERS[readout]


@pytest.mark.parametrize("readout", ["last", "highest"])
def test_a_recording_that_skips_steps_is_not_scored(readout):
    skipping = MODEL.replace("record readout.v", "record readout.v every 0.5 ms")
    with pytest.raises(axonc.InputError, match="needs every step"):
        winner(axonc.loads(f"dt = 0.1 ms\n{skipping}read readout by {readout}"))
