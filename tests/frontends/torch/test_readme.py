"""The README's example for PyTorch runs."""

import re
from pathlib import Path

import pytest

torch = pytest.importorskip("torch")
snntorch = pytest.importorskip("snntorch")

README = Path(__file__).parents[3] / "README.md"


def test_the_readmes_module_keeps_its_accuracy(capsys):
    linear = torch.nn.Linear(3, 3, bias=False)
    linear.weight.data = 0.7 * torch.eye(3)
    model = torch.nn.Sequential(linear, snntorch.Leaky(beta=0.9, init_hidden=True))
    sample = torch.eye(3)[:, None, :].repeat(1, 20, 1)  # in trial k only input k fires

    programs = re.findall(r"^```python\n(.*?)^```", README.read_text(encoding="utf-8"), re.DOTALL | re.MULTILINE)
    (program,) = [text for text in programs if "from_torch" in text]
    exec(program, {"model": model, "sample": sample, "labels": [0, 1, 2]})
    assert capsys.readouterr().out.startswith("True 3 of 3 ")
