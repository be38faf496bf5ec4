"""Ordinary slips in Python get a message that says what to write."""

from pathlib import Path

import numpy as np
import pytest

import axonc
from axonc.nn import ms, mV

NETWORK = axonc.loads("population feed[2] = input(); population cells[2] = lif(); record cells.spikes")
FED = {"feed": np.ones((3, 2))}


def loop():
    return axonc.Loop(NETWORK, engine="reference")


@pytest.mark.parametrize(
    ("slip", "words"),
    [
        (lambda: axonc.run("net.nn"), "axonc.load"),
        (lambda: axonc.run(axonc.Builder()), r"build\(\)"),
        (lambda: axonc.compile("net.nn", "loihi"), "axonc.load"),
        (lambda: axonc.check(axonc.Builder(), "loihi"), r"build\(\)"),
        (lambda: axonc.validate(NETWORK), "compile it first"),
        (lambda: axonc.write_report("build/net", "net.html"), "axonc.Build"),
        (lambda: axonc.Loop("net.nn"), "axonc.load"),
        (lambda: axonc.run(NETWORK, steps=1e3), "must be an int"),
        (lambda: axonc.run(NETWORK, inputs=FED["feed"]), "by name"),
        (lambda: axonc.run(NETWORK), "--input"),
        (lambda: axonc.compile(NETWORK, "all"), "axonc validate"),
        (lambda: axonc.loads(Path("net.nn")), "axonc.load"),
        (lambda: axonc.loads("", 3), "params="),
        (lambda: axonc.run(NETWORK, inputs={"feed": "spikes.npy"}), "axonc.samples"),
        (lambda: axonc.accuracy(NETWORK, {}, [1]), "what axonc.run returned"),
        (lambda: axonc.freeze(NETWORK, "run.npz"), "numpy.load"),
        (lambda: loop().run(3, FED["feed"]), "population: array"),
        (lambda: loop().read("cells"), "cells.v"),
        (lambda: loop().set(NETWORK["cells"], tau_m=ms), "name the part"),
        (lambda: loop().set("cells", v=mV), r'loop.write\("cells.v"'),
        (lambda: loop().learn("feed"), r"loop.learn\(False"),
        (lambda: np.max([1, 2] * mV), "divide by a unit"),
    ],
)
def test_the_message_says_what_to_write(slip, words):
    with pytest.raises(axonc.InputError, match=words):
        slip()


def test_a_missing_key_of_a_recording_suggests_one():
    with pytest.raises(KeyError, match=r"did you mean 'cells\.spikes'"):
        axonc.run(NETWORK, inputs=FED, engine="reference")["cells"]
