"""The parts of a description. The page shows every row of a list or a table, and a terminal only the first."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Literal

Result = Mapping[str, Any]  # what a command prints with --json
Tone = Literal["good", "bad", "warning", "plain"]

MOST_ROWS = 12  # that a terminal shows of a list or a table


@dataclass(frozen=True)
class Note:
    text: str


@dataclass(frozen=True)
class Verbatim:
    """Text whose lines and spaces are kept."""

    text: str


@dataclass(frozen=True)
class Item:
    text: str
    reasons: Sequence[str] = ()  # shown beneath it
    alike: Sequence[str] = ()  # further items that say the same of other things; a terminal only counts them


@dataclass(frozen=True)
class Items:
    items: Sequence[Item]
    tone: Tone = "plain"
    most: int = MOST_ROWS
    rest_in: str = "--json"  # where a terminal's reader finds the items that are left out


@dataclass(frozen=True)
class Table:
    columns: Sequence[str]
    rows: Sequence[Sequence[str | None]]  # None is an empty cell
    bad_rows: Sequence[int] = ()
    meanings: Mapping[str, str] = field(default_factory=dict)  # of the columns whose titles do not say it all
    shares: Sequence[float] = ()  # of each row, for the page to draw as a bar
    most: int = MOST_ROWS


@dataclass(frozen=True)
class Figures:
    """Named values, one to a line."""

    rows: Sequence[tuple[str, str]]


Block = Note | Verbatim | Items | Table | Figures


@dataclass(frozen=True)
class Section:
    """It opens with one line, such as "Loadable: no, since the tables lack a calibration."."""

    title: str  # "Loadable"
    sentence: str = ""  # "since the tables lack a calibration."
    blocks: Sequence[Block] = ()
    answer: str = ""  # "no", if the section is a verdict
    tone: Tone = "plain"


@dataclass(frozen=True)
class Description:
    headline: str
    sections: Sequence[Section] = ()
    tone: Tone = "plain"
    context: Sequence[str] = ()  # sentences that follow the headline


def verdict(title: str, holds: bool, sentence: str, blocks: Sequence[Block] = ()) -> Section:
    return Section(title, sentence, blocks, answer=yes_or_no(holds), tone="good" if holds else "bad")


def yes_or_no(holds: bool) -> str:
    return "yes" if holds else "NO"


def listed(texts: Sequence[str], tone: Tone = "plain") -> list[Block]:
    """A list of these sentences, or no block at all if there are none."""
    return [Items([Item(text) for text in texts], tone)] if texts else []


def table_of(rows: Sequence[Mapping[str, str | None]], meanings: Mapping[str, str], bad_rows: Sequence[int]) -> Table:
    """Each row maps titles to cells. Columns that would be empty are left out."""
    titles = [title for title in rows[0] if any(row[title] is not None for row in rows)]
    cells = [[row[title] for title in titles] for row in rows]
    return Table(titles, cells, bad_rows, {title: meanings[title] for title in titles if title in meanings})
