"""The names of a build's files, and its manifest: what it says, and the digests that guard it."""

import hashlib
import json
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from axonc.compiler.diagnostics import InputError
from axonc.compiler.ir.network import Network
from axonc.compiler.lowered import Lowered
from axonc.targets.common.options import read_json
from axonc.targets.common.target import Footprint

FORMAT = "axonc build"
# Raise it when a target's files change, and give that target the new number as its `format_version`.
FORMAT_VERSION = 2

MANIFEST = "manifest.json"
NETWORKS = "networks.npz"  # the model as written, and the lowered network
INTERFACE = "interface.npz"  # what goes into a run, and what comes out
TARGET = "target"  # the folder of what the chip gets
VALIDATION = "validation.json"  # the last validation's results, for the report

SUMMARY_KEYS = (
    "target",
    "neurons",
    "synapses",
    "cores",
    "chips",
    "changes",
    "modelled_step_seconds",
    "usage",
    "figures",
)
_REQUIRED_KEYS = (*SUMMARY_KEYS, "map_only", "calibrated_on")
# Also in the summary, but the first release's manifests lack them.
LATER_KEYS = ("loadable", "why_not_loadable", "change_errors", "objective")
_USAGE_KEYS = ("resource", "used", "capacity", "where")


def describe(network: Network, lowered: Lowered, footprint: Footprint, *, map_only: bool = False) -> dict[str, Any]:
    """The part of the summary that lowering and mapping decide."""
    changes = (*lowered.changes, *footprint.changes)
    return {
        "neurons": network.neuron_count,
        "cores": footprint.cores,
        "chips": footprint.chips,
        "objective": footprint.objective,
        "modelled_step_seconds": footprint.modelled_step_seconds,
        "changes": [str(change) for change in changes],
        "change_errors": [float(change.error) for change in changes],
        "usage": [{key: getattr(usage, key) for key in _USAGE_KEYS} for usage in footprint.usage],
        "figures": dict(footprint.figures),
        **describe_loading(footprint.why_not_loadable, map_only),
    }


def describe_cores(footprint: Footprint) -> dict[str, Any]:
    """What the compiler expects of every core. Only the report reads it."""
    usage = {usage.resource: usage.each for usage in footprint.usage if len(usage.each)}
    return {"per_core": {"usage": usage, "loads": vars(footprint.loads)}}


def describe_loading(why_not_loadable: str | None, map_only: bool) -> dict[str, Any]:
    """Whether a build can be put on the real chip as it is, given what its target says."""
    if map_only and why_not_loadable is None:
        why_not_loadable = "it was compiled with --map-only, and so has no synapses"
    return {"loadable": why_not_loadable is None, "why_not_loadable": why_not_loadable}


def write_manifest(folder: Path, entries: Mapping[str, Any]) -> None:
    """The stored networks must be in `folder` already, since the manifest holds their digests."""
    manifest = {"format": FORMAT, "format_version": FORMAT_VERSION, **entries}
    digests = {name: _file_digest(folder / name) for name in (NETWORKS, INTERFACE)}
    manifest["digests"] = digests | {MANIFEST: _summary_digest(manifest)}
    (folder / MANIFEST).write_text(json.dumps(manifest, default=json_value) + "\n", encoding="utf-8")


def read_manifest(folder: Path) -> dict[str, Any]:
    """The manifest of a build of this release, or of any earlier one."""
    if not (folder / MANIFEST).is_file():
        raise InputError(f"{folder} is not a build: it has no {MANIFEST}", help="make one with `axonc compile`")
    manifest = read_json(folder / MANIFEST)
    if manifest.get("format") != FORMAT:
        raise InputError(f"{folder} is not a build: its {MANIFEST} is another program's")

    version = manifest.get("format_version")
    if version not in range(1, FORMAT_VERSION + 1):
        raise InputError(
            f"{folder} has format version {version}, and this axonc reads versions up to {FORMAT_VERSION}",
            help="upgrade axonc, or compile the model again",
        )
    for key in (*_REQUIRED_KEYS, "io_map", "digests"):
        if key not in manifest:
            raise InputError(f"{folder / MANIFEST} lacks '{key}'", help="compile the model again")
    _require_digest(folder / MANIFEST, _summary_digest(manifest), manifest)
    return manifest


def require_unedited(file: Path, manifest: Mapping[str, Any]) -> None:
    """Only `target/` is open to edits. The rest is as it was written, so nothing that reads it need doubt it."""
    _require_digest(file, _file_digest(file), manifest)


def json_value(value: Any) -> Any:
    """NumPy's scalars and arrays as numbers and lists, for `json.dumps`."""
    return value.tolist()


def _require_digest(file: Path, digest: str, manifest: Mapping[str, Any]) -> None:
    digests = manifest["digests"]
    if not isinstance(digests, dict) or digests.get(file.name) != digest:
        raise InputError(f"{file} was damaged or edited, or belongs to another build", help="compile the model again")


def _file_digest(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def _summary_digest(manifest: Mapping[str, Any]) -> str:
    """It is taken of the values, so that the file may be formatted anew."""
    values = [manifest[key] for key in (*_REQUIRED_KEYS, *LATER_KEYS, "per_core") if key in manifest]
    if manifest["format_version"] > 1:  # the first format left its own number out
        values.append(manifest["format_version"])
    return hashlib.sha256(json.dumps(values, default=json_value, sort_keys=True).encode()).hexdigest()
