"""`validate --target all` shares runs and uses several processes, and must give what each target gives alone."""

import numpy as np
import pytest

from support.cli import axonc

pytestmark = [pytest.mark.slow, pytest.mark.usefixtures("unoptimised_c")]

MODEL = """dt = 1 ms
population eye[6] = input(values = true); population cells[4] = discrete()
connect eye -> cells : all(), weight = uniform(0.1, 0.4)
"""


@pytest.mark.parametrize("kind", ["spikes", "values"])
def test_each_target_gives_what_it_gives_alone(kind, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "net.nn").write_text(MODEL)
    values = np.random.default_rng(0).integers(0, 4, (2, 40, 6)) / 4
    np.save("eye.npy", values if kind == "values" else (values > 0.5).astype(int))
    command = ["validate", "net.nn", "--input", "eye=eye.npy", "--steps", 30, "--metrics", "--json"]

    together = axonc(*command, "--target", "all", "--threads", 3).json
    for target in ("loihi2", "spinnaker2"):
        alone = axonc(*command, "--target", target).json
        assert alone.pop("metrics")["chips"][target] == together["metrics"]["chips"][target]
        assert together["targets"][target] == {"fits": True, **alone}
