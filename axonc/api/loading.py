"""Reads a model from a file, and writes one."""

import shlex
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from importlib.util import find_spec
from os import PathLike
from pathlib import Path

from axonc.api.subjects import require_argument, require_kind
from axonc.compiler.collector import collecting_rarely
from axonc.compiler.diagnostics import InputError, suggest
from axonc.compiler.ir.network import SPIKES, Network, Probe

_PARAMS_HELP = 'write params={"n": 2000}'


@collecting_rarely()
def load(
    path: str | Path,
    params: Mapping[str, object] | None = None,
    seed: int | None = None,
    *,
    dt: object = None,
    reset: str | None = None,
    framework: str | None = None,
    record: str | Sequence[str] = (),
    for_chip: bool = False,
) -> Network:
    """Reads a `.nn` or a `.nir` file, or runs a PyNN script up to its first `run`.

    `params` overrides a `.nn` file's `param`s, with Python values or text such as "2 ms". `framework` (such as
    "snntorch"), `dt` (in seconds) and `reset` ("zero", "subtract" or "none") say what a NIR file cannot, and there
    `params` has choices for single nodes. `record` adds to what is recorded, as in `["cells.v"]`. A script takes
    its command line as the param `args`, and `for_chip` gives its STDP the form that chips have.
    """
    help = 'give a file; write a NIR graph with nir.write("model.nir", graph), and read text with axonc.loads'
    require_argument(path, "path", str | PathLike, help)
    require_argument(params, "params", Mapping | None, _PARAMS_HELP)
    require_argument(record, "record", Iterable | None, 'write record=["cells.v"]')
    if isinstance(record, str):
        record = [record]
    path = Path(path)
    if path.suffix.lower() == ".nir":
        from axonc.frontends.nir import importer

        network = importer.load(path, dt, reset, seed or 0, framework, params)
    elif dt is not None or reset is not None or framework is not None:
        raise InputError("--from, --dt and --reset are for NIR files", help=f"set them in {path.name} itself")
    elif path.suffix.lower() == ".py":
        network = _load_script(path, params or {}, seed, for_chip)
    else:
        from axonc.frontends import language

        network = language.load(path, params, seed)
    return _with_recorded(network, record) if record else network


def loads(
    text: str, params: Mapping[str, object] | None = None, seed: int | None = None, folder: str | Path | None = None
) -> Network:
    """Reads the text of a `.nn` file. Its `load`s and `import`s start from `folder`, or else the working folder."""
    require_argument(text, "text", str, "read a file with axonc.load(path)")
    require_argument(params, "params", Mapping | None, _PARAMS_HELP)
    from axonc.frontends import language

    return language.loads(text, params, seed, folder)


def _load_script(path: Path, params: Mapping[str, object], seed: int | None, for_chip: bool) -> Network:
    if find_spec("pyNN") is None:
        raise InputError(f"{path} is a script, and reading one needs PyNN", help="install axonc with its extra 'pynn'")
    unknown = params.keys() - {"args"}
    if unknown:
        help = 'give it its command line with --set args="..."'
        raise InputError(f"a script has no param '{min(unknown)}'", help=help)
    try:
        arguments = shlex.split(str(params.get("args", "")))
    except ValueError as error:
        raise InputError(f"'args' is not a command line: {error}") from None
    from axonc.frontends.pynn import scripts

    return scripts.load(path, arguments, seed, for_chip)


def save(network: Network, path: str | Path) -> None:
    """Writes `model.nir`, or `model.nn` with its arrays in `model.arrays.npz`."""
    require_kind(network, "save", Network)
    require_argument(path, "path", str | PathLike, 'name a file, such as "model.nn"')
    if Path(path).suffix.lower() == ".nir":
        from axonc.frontends.nir.exporter import save as write
    else:
        from axonc.frontends.save import save as write
    write(network, Path(path))


def _with_recorded(network: Network, names: Sequence[str]) -> Network:
    """The network, recording these variables too."""
    of_neurons = {}
    for population in network.populations:
        for variable in (SPIKES, *population.model.states):
            of_neurons[f"{population.name}.{variable}"] = Probe(population.neurons, variable, population.span)
    of_synapses = {}
    for projection in network.projections:
        for variable in projection.variables:
            of_synapses[f"{projection.name}.{variable}"] = projection.name, variable

    probes = {probe.name: probe for probe in network.probes}
    projections = {projection.name: projection for projection in network.projections}
    for name in names:
        if name in of_neurons:
            probes[name] = of_neurons[name]
        elif name in of_synapses:
            owner, variable = of_synapses[name]
            recorded = tuple(sorted({*projections[owner].recorded, variable}))
            projections[owner] = replace(projections[owner], recorded=recorded)
        else:
            raise InputError(f"there is no '{name}' to record", help=suggest(str(name), [*of_neurons, *of_synapses]))
    return replace(network, probes=tuple(probes.values()), projections=tuple(projections.values()))
