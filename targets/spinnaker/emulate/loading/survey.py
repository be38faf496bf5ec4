"""Checks what a board really has against what a build needs."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np

from axonc.compiler.diagnostics import AxoncError, DoesNotFit
from axonc.targets.spinnaker.emulate.image import Image
from axonc.targets.spinnaker.emulate.loading.host import Chip, State
from axonc.targets.spinnaker.format.machine import DX, DY, LINK_NAMES

_MOST_LISTED = 8


class ChipFacts(NamedTuple):
    states: Sequence[int]  # of each working core, the monitor first
    links: Sequence[int]  # those that work
    free_sdram: int  # bytes
    free_entries: int  # of its router


class Survey(NamedTuple):
    width: int
    height: int
    chips: Mapping[Chip, ChipFacts]  # those that the build uses, if the board has them


class _Lack(NamedTuple):
    what: str
    option: str | None = None  # the `-O` that avoids it
    place: tuple[int, ...] = ()


def require_fit(image: Image, survey: Survey, address: str) -> None:
    for (x, y), facts in survey.chips.items():
        for p, state in enumerate(facts.states[1:], 1):
            if state != State.IDLE:
                raise AxoncError(
                    f"the board at {address} is in use: core ({x}, {y}, {p}) is not idle",
                    help="wait for that application to end, or reset the board",
                )
    lacks = [*_missing_parts(image, survey), *_missing_links(image, survey), *_missing_room(image, survey)]
    if lacks:
        notes = [lack.what for lack in lacks[:_MOST_LISTED]]
        if len(lacks) > _MOST_LISTED:
            notes.append(f"and {len(lacks) - _MOST_LISTED:,} more")
        raise DoesNotFit(
            f"the board at {address} lacks what the build needs", notes=notes, help=_remedy(image, survey, lacks)
        )


def _missing_parts(image: Image, survey: Survey) -> list[_Lack]:
    lacks = [
        _Lack(f"chip {chip} is missing", "dead_chips", chip) for chip in image.chips_in_use if chip not in survey.chips
    ]
    for core in range(len(image.key)):
        x, y, p = max(image.programs(core))
        if (x, y) in survey.chips and p >= len(survey.chips[x, y].states):
            lacks.append(_Lack(f"{image.name(core)}, is missing", "dead_cores", (x, y, p)))
    return lacks


def _missing_links(image: Image, survey: Survey) -> list[_Lack]:
    """A link may also lead to another chip, if only one of the build's machine and the board wraps around there."""
    crossings = image.walk.crossings
    used = np.unique(np.column_stack([crossings[name] for name in ("x", "y", "link")]), axis=0)
    lacks = []
    for x, y, link in used.tolist():
        far = tuple(map(int, image.machine.over_link(x, y, link)))
        if (x, y) not in survey.chips or far not in survey.chips:
            continue
        reached = ((x + DX[link]) % survey.width, (y + DY[link]) % survey.height)
        if link not in survey.chips[x, y].links or reached != far:
            lacks.append(
                _Lack(
                    f"link {LINK_NAMES[link]} of chip ({x}, {y}) does not reach chip {far}", "dead_links", (x, y, link)
                )
            )
    return lacks


def _missing_room(image: Image, survey: Survey) -> list[_Lack]:
    lacks = []
    for chip, facts in survey.chips.items():
        needs = {
            "free routing entries": (facts.free_entries, len(image.tables.get(chip, ()))),
            "free bytes of SDRAM": (facts.free_sdram, int(image.sdram_used[chip])),
        }
        for what, (free, needed) in needs.items():
            if free < needed:
                lacks.append(_Lack(f"chip {chip} has {free:,} {what}, and needs {needed:,}"))
    return lacks


def _remedy(image: Image, survey: Survey, lacks: Sequence[_Lack]) -> str:
    if (survey.width, survey.height) != (image.machine.width, image.machine.height):
        return f"compile again with -O machine={survey.width}x{survey.height}, the board's size"
    places: dict[str, list[list[int]]] = {}
    for lack in lacks:
        if lack.option:
            places.setdefault(lack.option, []).append(list(lack.place))
    if not places:
        return "reset the board, or describe it with --machine and compile again"
    options = [f"-O '{option}={listed}'" for option, listed in places.items()]
    return f"compile again with {' '.join(options)}, beside any faults that you gave before"
