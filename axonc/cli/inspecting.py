"""What `inspect` shows: a build with its files, or the decoded tables of a core or a neuron."""

from __future__ import annotations

import re
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import TYPE_CHECKING, Any

from axonc.cli.text import Lines, table
from axonc.compiler.diagnostics import InputError, suggest
from axonc.report.description.blocks import Description, Item, Items, Note, Result, Section
from axonc.report.description.build import inspected
from axonc.report.description.numbers import counted, quantity

if TYPE_CHECKING:
    from axonc import Build
    from axonc.targets.common.target import Emulator, Listing

_MOST_MODEL_LINES = 5  # behind a listing
_LONGEST_MODEL_LINE = 100  # characters
_MOST_FILES = 12


def described(build: Build, summary: Result, rows: int) -> Description:
    description = inspected(summary, rows)
    return replace(description, sections=[*description.sections, _emitted_files(build, rows)])


def _emitted_files(build: Build, rows: int) -> Section:
    files = sorted(path for path in build.target_folder.rglob("*") if path.is_file())
    filled = [file for file in files if file.stat().st_size]
    empty = len(files) - len(filled)
    sentence = counted(len(files), "files") + (f", {empty:,} of them empty." if empty else ".")
    items = []
    for file in filled:
        items.append(Item(f"{file.relative_to(build.target_folder.parent)} ({quantity(file.stat().st_size, 'B')})"))
    listed = Items(items, most=min(rows, _MOST_FILES) or len(items), rest_in="--rows 0")
    return Section("Emitted", sentence, [listed, Note("See more with --core N or --neuron 'POPULATION[N]'.")])


def find_core(given: str, build: Build, emulator: Emulator) -> int:
    """Reads a core's number, or as much of its name as tells it apart: `2,3,4` finds "core (2, 3, 4)"."""
    if re.fullmatch(r"\s*-?[0-9]{1,18}\s*", given):
        core = int(given)
        if not 0 <= core < build.cores:
            raise InputError(f"there is no core {core}: the build has {build.cores} {build.core_word}, numbered from 0")
        return core
    names = emulator.floorplan().names
    wanted = _words(given)
    found = [core for core, name in enumerate(names) if wanted in _words(name)]
    if len(found) == 1:
        return found[0]
    if found:
        examples = f"'{names[found[0]]}' and '{names[found[1]]}'"
        raise InputError(
            f"'{given}' fits {len(found):,} {build.core_word}, such as {examples}", help="name one in full"
        )
    help = f"give a number from 0, or a name such as '{names[0]}'" if names else None
    raise InputError(f"the build has no core named '{given}'", help=help)


def _words(name: str) -> str:
    """Its words and numbers, each between spaces."""
    return " " + " ".join(re.findall(r"[a-z]+|[0-9]+", name.lower())) + " "


def parse_neuron(given: str, sizes: dict[str, int]) -> tuple[str, int]:
    """Reads `cells[17]`, or `cells:17`, which needs no quoting in a shell."""
    match = re.fullmatch(r"(.+)[\[:](\d{1,18})\]?", given.strip())
    if not match:
        raise InputError(f"--neuron takes a population and a number, such as 'cells[17]', not '{given}'")
    name = match[1]
    number = int(match[2])
    if name not in sizes:
        raise InputError(f"there is no population '{name}'", help=suggest(name, sizes))
    if number >= sizes[name]:
        raise InputError(f"there is no neuron {number} in '{name}', which has {sizes[name]:,}")
    return name, number


def listing_dict(listing: Listing) -> dict[str, Any]:
    return {"title": listing.title, "columns": listing.columns, "rows": list(listing.rows), "text": listing.text}


def listed(listings: Sequence[Listing], most: int) -> Lines:
    for listing in listings:
        yield listing.title
        for span in listing.spans[:_MOST_MODEL_LINES]:
            quoted = f": {span.text.strip()[:_LONGEST_MODEL_LINE]}" if span.line else ""
            yield f"  from {span}{quoted}"
        if listing.columns and listing.rows:
            yield from table(listing.columns, (list(map(_cell, row)) for row in listing.rows[: most or None]))
        elif listing.columns:
            yield "  none"
        if most and len(listing.rows) > most:
            yield f"  ... and {counted(len(listing.rows) - most, 'more rows')}, which --rows 0 shows"
        if listing.text:
            yield listing.text
        yield ""


def _cell(value: object) -> str:
    if value is None:
        return "-"
    if isinstance(value, float):
        return f"{value:.4g}"
    if isinstance(value, Mapping):
        return ", ".join(f"{key} {_cell(item)}" for key, item in value.items())
    if isinstance(value, list | tuple):
        return f"[{', '.join(map(_cell, value))}]"
    return str(value)
