"""Installs the other tools, and prints the tables in docs/figures/ that compare axonc with them.

    uv run python benchmarks/compare.py [SUITE ...] [-- OPTIONS OF THE SUITE'S SCRIPT]

Each tool gets an environment of its own in build/peers/, once. Brian2 also needs g++ and make. Linux only.
"""

import argparse
import subprocess
import sys
from pathlib import Path
from typing import NamedTuple

from measure import HERE

ENVIRONMENTS = HERE.parent / "build" / "peers"


class Peer(NamedTuple):
    packages: tuple[str, ...]
    python: str = "3.11"
    # These come without their dependencies, which conflict, and of which sinabs' samna would download itself.
    bare_packages: tuple[str, ...] = ()
    from_pip: tuple[str, ...] = ()  # pip heeds a machine's settings for which build of PyTorch to take


PEERS = {
    "brian2": Peer(("brian2==2.9.0", "numpy<2.4", "setuptools")),
    "nest": Peer(("nest-simulator==3.10.0", "PyNN==0.13.0", "numpy")),
    "nengo-loihi": Peer(("nengo-loihi==1.1.0", "nengo==3.2.0", "numpy==1.26.4", "scipy==1.13.1")),
    "lava": Peer(("lava-nc==0.10.0", "numpy==1.26.4"), python="3.10"),
    "sanafe": Peer(("sanafe==2.2.13", "numpy")),
    "spynnaker": Peer(("sPyNNaker==1!7.4.1",)),
    "torch": Peer(
        ("nir", "loguru", "matplotlib", "pbr", "packaging", "requests", "scipy", "tqdm", f"--editable={HERE.parent}"),
        bare_packages=("snntorch==1.0.0", "spikingjelly==2.0.0", "sinabs==3.1.3", "nirtorch"),
        from_pip=("torch==2.13.0",),
    ),
}
# The arguments of each script. The name of a peer stands for its interpreter.
SUITES = {
    "engines": "--brian2 brian2 --nest nest",
    "published": "--brian2-python brian2",
    "plasticity": "--brian2-python brian2",
    "features": "--brian2-python brian2",
    "stimuli": "nest",
    "pynn_nest": "nest",
    "cnn_shapes": "--peer-python torch",
    "loihi": "--nengo-loihi nengo-loihi --lava lava --sanafe sanafe",
    "loihi_cost": "--sanafe sanafe",
    "spinnaker_mapping": "--peer-python spynnaker",
    "spinnaker_compile": "--peer-python spynnaker",
    "cnn": "--peer-python torch",
}
NEED_DATA = ("cnn",)  # they run only when named, with `-- --data FOLDER`


def interpreter(name: str) -> Path:
    """That of a peer's environment, which is made unless it already has these packages."""
    peer = PEERS[name]
    folder = ENVIRONMENTS / name
    python = folder / "bin" / "python"
    receipt = folder / "installed"
    if receipt.exists() and receipt.read_text() == repr(peer):
        return python

    print(f"Installing {name} in {folder}", file=sys.stderr)
    install = ["uv", "pip", "install", "-q", "--python", python]
    commands = [["uv", "venv", "-q", "--clear", "--no-project", "--python", peer.python, folder]]
    if peer.from_pip:
        commands += [[*install, "pip"], [python, "-m", "pip", "install", "-q", "--no-compile", *peer.from_pip]]
    commands.append([*install, *peer.packages])
    if peer.bare_packages:
        commands.append([*install, "--no-deps", *peer.bare_packages])
    for command in commands:
        subprocess.run(command, check=True)
    receipt.write_text(repr(peer))
    return python


def run_suite(suite: str, options: list[str]) -> bool:
    print(f"\n## {suite}", flush=True)
    try:
        arguments = [interpreter(word) if word in PEERS else word for word in SUITES[suite].split()]
        subprocess.run([sys.executable, HERE / f"{suite}.py", *arguments, *options], check=True)
    except subprocess.CalledProcessError:  # it has said why
        return False
    return True


def main() -> None:
    words = sys.argv[1:]
    own_count = words.index("--") if "--" in words else len(words)
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("suites", nargs="*", metavar="SUITE", help=f"of {', '.join(SUITES)}")
    suites = parser.parse_args(words[:own_count]).suites or [name for name in SUITES if name not in NEED_DATA]
    if unknown := set(suites) - set(SUITES):
        parser.error(f"there is no suite {', '.join(sorted(unknown))}")
    failed = [suite for suite in suites if not run_suite(suite, words[own_count + 1 :])]
    if failed:
        sys.exit(f"These failed: {', '.join(failed)}")


if __name__ == "__main__":
    main()
