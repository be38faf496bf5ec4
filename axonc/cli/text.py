"""Standard output: a description as text for a terminal, or the result itself as JSON."""

import json
import os
import shutil
import sys
import textwrap
from collections.abc import Callable, Iterable, Iterator, Sequence
from pathlib import Path

import typer

from axonc.compiler.files import plain
from axonc.report.description.blocks import (
    Block,
    Description,
    Figures,
    Items,
    Note,
    Result,
    Section,
    Table,
    Tone,
    Verbatim,
)

Lines = Iterator[str]

_WIDTH = 110  # characters
_INDENT = "  "
_MOST_REASONS = 3  # beneath an item
_COLOURS = {"good": "green", "bad": "red", "warning": "yellow", "plain": None}


def show(result: Result, as_json: bool, describe: Callable[[Result], Description], *saved: Path | None) -> None:
    """Prints a command's result, and the files that it saved."""
    if as_json:
        show_json(result)
        return
    print("\n".join(lines(describe(plain(result)))))
    for path in filter(None, saved):
        print(f"Saved {path}")


def show_json(result: Result) -> None:
    print(json.dumps(plain(result)))


def lines(description: Description) -> Lines:
    yield _emphasised(description.headline, description.tone)
    for sentence in description.context:
        yield from _wrapped(sentence, depth=0)
    if description.sections:
        yield ""
    for section in description.sections:
        yield from _heading(section)
        for block in section.blocks:
            yield from _block(block)


def table(columns: Sequence[str], rows: Iterable[Sequence[str | None]]) -> Lines:
    cells = [list(columns)]
    for row in rows:
        cells.append(["-" if cell is None else cell for cell in row])
    yield from _aligned(cells)


def _aligned(cells: Sequence[Sequence[str]]) -> Lines:
    widths = [max(map(len, column)) for column in zip(*cells, strict=False)]
    for row in cells:
        padded = [cell.ljust(width) for cell, width in zip(row, widths, strict=False)]
        yield _INDENT + "  ".join(padded).rstrip()


def _heading(section: Section) -> Lines:
    opening = f"{section.title}: {section.answer}".rstrip()
    if not section.answer:
        separator = " "
    elif section.sentence.startswith("since "):
        separator = ", "
    else:
        separator = ". "
    first, *others = _wrapped(opening + separator + section.sentence, depth=0)
    yield first.replace(opening, _emphasised(opening, section.tone), 1)
    yield from others


def _block(block: Block) -> Lines:
    match block:
        case Note(text):
            yield from _wrapped(text, depth=1)
        case Verbatim(text):
            yield textwrap.indent(text, _INDENT)
        case Figures(rows):
            yield from _aligned(rows)
        case Items():
            yield from _items(block)
        case Table():
            yield from table(block.columns, block.rows[: block.most])
            yield from _left_out(len(block.rows) - block.most, "--json", depth=1)


def _items(block: Items) -> Lines:
    for item in block.items[: block.most]:
        count = f" (and {len(item.alike):,} more like it)" if item.alike else ""
        *first_lines, last = _wrapped(item.text, depth=1)
        yield from first_lines
        if len(last + count) <= _width() or not count:
            yield last + count
        else:
            yield last
            yield _INDENT * 3 + count.lstrip()
        for reason in item.reasons[:_MOST_REASONS]:
            yield from _wrapped(reason, depth=2)
        yield from _left_out(len(item.reasons) - _MOST_REASONS, block.rest_in, depth=2)
    others = sum(1 + len(item.alike) for item in block.items[block.most :])
    yield from _left_out(others, block.rest_in, depth=1)


def _left_out(count: int, where: str, depth: int) -> Lines:
    if count > 0:
        yield f"{_INDENT * depth}... and {count:,} more, which {where} lists"


def _width() -> int:
    return min(shutil.get_terminal_size().columns, _WIDTH) if sys.stdout.isatty() else _WIDTH


def _wrapped(text: str, depth: int) -> list[str]:
    return textwrap.wrap(
        text,
        _width(),
        initial_indent=_INDENT * depth,
        subsequent_indent=_INDENT * (depth + 2),
        break_long_words=False,
        break_on_hyphens=False,
    )


def _emphasised(text: str, tone: Tone) -> str:
    if not sys.stdout.isatty() or os.environ.get("NO_COLOR"):
        return text
    return typer.style(text, fg=_COLOURS[tone], bold=True)
