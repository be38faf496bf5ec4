"""Opens a build whose target's files have changed format since it was made.

No decoder of an old format is kept. A build stores its lowered network, and that alone decides its results, so the
network is mapped and emitted again. The new files go into a scratch folder, and the user's build is left as it is.
"""

import json
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

from axonc.api.lowering import choose_chip, lower, prepare
from axonc.api.manifest import TARGET, describe, describe_cores, json_value
from axonc.compiler import progress
from axonc.compiler.ir.network import Network
from axonc.compiler.lowered import Lowered
from axonc.targets import target_class


def needs_migration(manifest: Mapping[str, Any]) -> bool:
    return bool(manifest["format_version"] < target_class(manifest["target"]).format_version)


def migrate(
    build_folder: Path, manifest: Mapping[str, Any], network: Network, lowered: Lowered, scratch: Path
) -> dict[str, Any]:
    """Emits the build into the `target/` of `scratch`. Returns the manifest that describes those files."""
    target = manifest["target"]
    options, machine = target_class(target).stored_setup(build_folder / TARGET, manifest["io_map"], manifest["options"])
    machine_file = scratch / "machine.json"
    machine_file.write_text(json.dumps(machine), encoding="utf-8")
    chip = choose_chip(network, target, options, machine_file if machine else None)

    if manifest["map_only"]:  # such a build stores no lowered projections, and has no results to keep
        lowered = lower(network, chip, inputs=None)
    else:
        lowered = replace(lowered, activity=prepare(network, chip, inputs=None).calibration)

    (scratch / TARGET).mkdir()
    with progress.task("migrating the build", 1):
        plan, footprint = chip.map(lowered)
        io_map = chip.emit(plan, scratch / TARGET, synapses=not manifest["map_only"])
    description = describe(network, lowered, footprint, map_only=manifest["map_only"])
    migrated = {**manifest, **description, **describe_cores(footprint), "io_map": io_map}
    # An emulator takes its map as JSON gives it.
    as_read: dict[str, Any] = json.loads(json.dumps(migrated, default=json_value))
    return as_read
