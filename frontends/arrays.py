"""Reads arrays of numbers from `.npy`, `.npz` and `.csv` files. Nothing is ever unpickled."""

import codecs
import csv
import re
import zipfile
import zlib
from collections.abc import Callable
from functools import partial
from pathlib import Path
from tokenize import TokenError

import numpy as np

from axonc.compiler.diagnostics import InputError, suggest
from axonc.compiler.files import note_input
from axonc.compiler.ir.types import Array
from axonc.frontends.builder.values.checks import are_whole, first_index

_NOT_A_ROW = re.compile(r"sep=|#(?![A-Z/0]+[!?]|N/A)")  # a comment, unless it is a spreadsheet's error such as #DIV/0!
_EMPTY_CELLS = re.compile(r" *[,;\t][ ,;\t]*")
_DAMAGED = (ValueError, EOFError, SyntaxError, TokenError, zipfile.BadZipFile, zlib.error, NotImplementedError)


def load_array(
    path: str | Path, key: str | None = None, *, rows_are_steps: bool = False, may_be_events: bool = False
) -> Array:
    """A file's finite numbers. `key` names an array of an `.npz` file, or a column of a `.csv` file with a header.

    Where rows are steps, a table's row of empty cells cannot simply be skipped, since that would move all later ones.
    """
    path = Path(path)
    read_table = partial(_read_table, rows_are_steps=rows_are_steps)
    readers: dict[str, Callable[[Path, str | None], Array]]
    readers = {".npy": _read_numpy, ".npz": _read_numpy, ".csv": read_table, ".tsv": read_table, ".txt": read_table}
    if path.suffix.lower() not in readers:
        raise InputError(f"cannot tell the format of '{path}'", help="save it as .npy, .npz or .csv")
    check_is_file(path)
    try:
        array = readers[path.suffix.lower()](path, key)
    except OSError as error:
        raise InputError(f"cannot read '{path}': {error.strerror or error}") from None
    except MemoryError:
        raise InputError(f"'{path}' holds more than this machine's memory") from None
    if may_be_events and array.dtype.names:
        return array
    where = f"'{path}'" if key is None else f"'{key}' of '{path}'"
    if array.dtype.kind not in "biuf":
        raise InputError(f"{where} holds {array.dtype} values", help="save an array of real numbers")
    if array.dtype.kind == "f" and not np.isfinite(array).all():
        index = first_index(~np.isfinite(array))
        raise InputError(f"{where} has {array[index]} at index {list(index)}", help="every value must be finite")
    return array


def check_is_file(path: Path) -> None:
    """Refuses folders, and devices and pipes too, which may never end. Every reader calls this first."""
    try:
        if path.is_file():
            note_input(path)
            return
        if path.exists():
            raise InputError(f"'{path}' is not a regular file", help="name a file")
        others = [other.name for other in path.parent.glob("*") if other.suffix == path.suffix]
    except (OSError, ValueError) as error:
        raise InputError(f"cannot read '{path}': {error}") from None
    raise InputError(f"there is no file '{path}'", help=suggest(path.name, others) if others else "check the path")


def read_text(path: Path) -> str:
    """A UTF-8 file's text, without its byte-order mark and with plain line ends."""
    try:
        return path.read_text(encoding="utf-8-sig")
    except UnicodeDecodeError as error:
        line = error.object.count(b"\n", 0, error.start) + 1
        cause = "it is UTF-16" if error.object.startswith((codecs.BOM_LE, codecs.BOM_BE)) else f"see line {line}"
        raise InputError(f"'{path}' is not UTF-8 text: {cause}", help="save it with the encoding UTF-8") from None
    except OSError as error:
        raise InputError(f"cannot read '{path}': {error.strerror}") from None


def _read_numpy(path: Path, key: str | None) -> Array:
    try:
        with path.open("rb") as file:
            loaded = np.load(file, allow_pickle=False)
            if isinstance(loaded, np.ndarray):
                if key is not None:
                    raise InputError(f"'{path}' holds one array, with no name", help=f"leave '{key}' out")
                return loaded
            return np.asarray(loaded[_choose(path, key, loaded.files, "array")])
    except _DAMAGED as error:
        if "Object arrays" in str(error):
            message = f"'{path}' holds Python objects, which are never unpickled"
            raise InputError(message, help="save an array of numbers") from None
        raise InputError(f"'{path}' is damaged, or not a NumPy file", help="save it again with numpy.save") from None


def _choose(path: Path, key: str | None, names: list[str], kind: str) -> str:
    if key is None and len(names) == 1:
        return names[0]
    if key is None or key not in names:
        problem = f"has several {kind}s" if key is None else f"has no {kind} '{key}'"
        help = "name one of them" if key is None else suggest(key, names)
        raise InputError(f"'{path}' {problem}", notes=[f"it has: {', '.join(names) or 'no names'}"], help=help)
    return key


def _read_table(path: Path, key: str | None, rows_are_steps: bool) -> Array:
    """One row or one column gives a flat array, as `numpy.loadtxt` does."""
    lines = read_text(path).replace("\N{MINUS SIGN}", "-").split("\n")
    rows = _read_rows(path, lines)
    top = min(rows)
    header = _take_header(path, rows)
    if key is not None:
        column = header.index(_choose(path, key, header, "column"))
        rows = {number: [row[column]] for number, row in rows.items()}
    elif len(header) > 1 and not header[0]:  # pandas and R write the rows' labels in a column without a name
        rows = {number: row[1:] for number, row in rows.items()}
    table = _parse_cells(path, rows)
    if rows_are_steps:
        first_line = top + 1 if header else 1
        _refuse_empty_cells(path, lines, range(first_line, max(rows)))
    return table.ravel() if 1 in table.shape else table


def _refuse_empty_cells(path: Path, lines: list[str], numbers: range) -> None:
    for number in numbers:
        if _EMPTY_CELLS.fullmatch(lines[number - 1]):
            raise InputError(
                f"row {number} of '{path}' has only empty cells, so it could be a silent step or no step at all",
                help="fill it with zeros, or remove it",
            )


def _read_rows(path: Path, all_lines: list[str]) -> dict[int, list[str]]:
    """The cells of each row, by its line number. All rows have the same length."""
    lines = {}
    for number, line in enumerate(all_lines, start=1):
        is_blank = not line.strip(" \t,;")
        if not is_blank and not _NOT_A_ROW.match(line):
            lines[number] = line.strip(" ")
    if not lines:
        raise InputError(f"'{path}' has no rows")

    # The last line shows the delimiter best, since a header's names may hold any of them.
    last_line = lines[max(lines)].strip()
    delimiter = next((mark for mark in ";\t, " if mark in last_line), ",")
    try:
        cells = csv.reader(lines.values(), delimiter=delimiter, skipinitialspace=True)
        rows = dict(zip(lines, cells, strict=True))
    except (csv.Error, ValueError):
        raise InputError(f"'{path}' has a quote that is not closed on its row, or an overlong cell") from None
    if not any(row[-1].strip() for row in rows.values()):  # every row ends with the delimiter
        rows = {number: row[:-1] for number, row in rows.items()}
    _check_lengths(path, rows)
    if delimiter == ";":  # spreadsheets use it where the comma is the decimal mark
        for row in rows.values():
            row[:] = [cell.replace(",", ".") for cell in row]
    return rows


def _check_lengths(path: Path, rows: dict[int, list[str]]) -> None:
    top = min(rows)
    width = len(rows[top])
    for number, row in rows.items():
        if len(row) != width:
            message = f"row {number} of '{path}' has {len(row)} values, and row {top} has {width}"
            raise InputError(message, help="give every row as many values")


def _take_header(path: Path, rows: dict[int, list[str]]) -> list[str]:
    """Removes the first row if it holds the columns' names, and returns those."""
    top = min(rows)
    first = rows[top]
    # A spreadsheet's error, such as #DIV/0!, stands where a number should be.
    is_data = any(_is_number(cell) or cell.startswith("#") for cell in first)
    if not is_data or _is_numbered_both_ways(rows):
        del rows[top]
        if not rows:
            raise InputError(f"'{path}' has a header and no rows of numbers")
        return [name.strip() for name in first]
    # Many a single column begins with 0. It stands out only above whole numbers that are written with a point.
    stands_out = len(first) > 1 or any(row[0].endswith(".0") for row in rows.values())
    if _counts_from_zero(first) and stands_out and len(rows) > 2:
        raise InputError(
            f"row {top} of '{path}' counts from 0, so it could be data or a header of column numbers",
            help="if it is a header, remove it (in pandas, header=False); if it is data, put column names above it",
        )
    return []


def _is_numbered_both_ways(rows: dict[int, list[str]]) -> bool:
    """Whether numbers label its columns and its rows, around an empty corner. That is how pandas writes a matrix."""
    (corner, *columns), *others = rows.values()
    return not corner and _counts_from_zero(columns) and _counts_from_zero([row[0] for row in others])


def _counts_from_zero(cells: list[str]) -> bool:
    return cells == [str(number) for number in range(len(cells))]


def _parse_cells(path: Path, rows: dict[int, list[str]]) -> Array:
    try:
        table = np.array(list(rows.values()), float)
    except ValueError:
        number, cell = next((number, cell) for number, row in rows.items() for cell in row if not _is_number(cell))
        help = "write decimals with a point" if "," in cell else "fix the cell, or leave its column out"
        raise InputError(f"row {number} of '{path}' has {cell!r:.40}, which is not a number", help=help) from None
    return table.astype(np.int64) if are_whole(table) else table


def _is_number(cell: str) -> bool:
    try:
        float(cell)
    except ValueError:
        return False
    return True
