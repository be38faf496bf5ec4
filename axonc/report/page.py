"""Puts the page together. Its data is JSON, which its script only ever shows as text."""

import base64
import gzip
import json
from dataclasses import asdict, replace
from importlib import resources
from pathlib import Path
from typing import Any

from axonc.api.build import Build
from axonc.api.manifest import json_value
from axonc.api.subjects import require_kind
from axonc.compiler.codegen.templates import render
from axonc.compiler.files import replacing_file
from axonc.report.code import Highlighter
from axonc.report.description import build as about_build
from axonc.report.description.blocks import Description, Result, Section
from axonc.report.description.validation import validated
from axonc.report.graph import ModelLines, graph
from axonc.report.machine import machine
from axonc.report.stored_validation import last_validation

# They are joined into one module, in this order.
_SCRIPTS = (
    *("common", "description", "graph", "plan", "floor", "gestures", "machine", "cores", "details", "search"),
    *("charts", "spikes", "page"),
)
_COMPRESSION = 6  # gzip's level; higher ones are slower and gain little


def page(build: Build) -> str:
    lines = ModelLines()
    code = Highlighter()
    network = build.network
    validation = last_validation(build)
    model_files = (population.span.file for population in network.populations if population.span)
    data: dict[str, Any] = {
        "model": next(model_files, "network"),
        "target": build.target,
        "core_word": build.core_word,
        "dt": network.dt,
        "description": _as_data(_described(build, validation)),
        "change_lines": [(str(change), lines.number(change.span)) for change in build.lowered.changes if change.span],
        "graph": graph(network, lines),
        "machine": machine(build, code, validation),
        "run": validation and {key: validation[key] for key in ("steps", "trials", "populations", "excerpts")},
        "files": code.files(build.target_folder),
        "lines": lines.entries,
        "code": code.entries,
    }
    as_json = json.dumps(data, default=json_value, separators=(",", ":"))
    packed = gzip.compress(as_json.encode(), _COMPRESSION, mtime=0)
    assets = resources.files(__package__) / "templates"
    return render(
        __package__,
        "page.html.j2",
        data=base64.b64encode(packed).decode(),
        style=(assets / "page.css").read_text("utf-8"),
        script="\n".join((assets / f"{name}.js").read_text("utf-8") for name in _SCRIPTS),
    )


def _described(build: Build, validation: Result | None) -> Description:
    """All that `validate` and `inspect` print."""
    summary = build.summary
    description = validated(validation, is_detailed=True) if validation else about_build.unvalidated(summary)
    sections = [*description.sections, about_build.estimate(summary), about_build.resources(summary)]
    return replace(description, sections=sections)


def _as_data(description: Description) -> dict[str, Any]:
    def section_data(section: Section) -> dict[str, Any]:
        blocks = [{"kind": type(block).__name__, **asdict(block)} for block in section.blocks]
        return vars(section) | {"blocks": blocks}

    return vars(description) | {"sections": list(map(section_data, description.sections))}


def write_report(build: Build, path: str | Path) -> None:
    """Writes the page of a build, with the results of its last validation if it has had one."""
    require_kind(build, "write_report", Build)
    content = page(build).encode()
    with replacing_file(Path(path)) as file:
        file.write(content)
