"""Errors and warnings that name a place in the model, the cause, and what to do."""

import difflib
import warnings
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any

# A generated line can be megabytes long, so only an excerpt is shown.
_EXCERPT_LENGTH = 200
_EXCERPT_LEAD = 100  # characters before the span
_LEAST_LIKENESS = 0.5  # of a name that is suggested, from 0 to 1
_MOST_NAMES_LISTED = 20


@dataclass(frozen=True, slots=True)
class Span:
    """A stretch of one source line. Lines and columns count from 1. In a file without lines, `line` is 0."""

    file: str
    line: int
    column: int = 1
    length: int = 1
    text: str = ""  # the whole line, so that a stored network can still show it

    def __str__(self) -> str:
        if self.line:
            return f"{self.file}:{self.line}:{self.column}"
        return f"{self.file}: {self.text}".removesuffix(": ")


class Diagnostic(Exception):
    """A message with its place. `others` are further places, each with a label."""

    severity = "error"

    def __init__(
        self,
        message: str,
        span: Span | None = None,
        *,
        notes: Sequence[str] = (),
        help: str | None = None,
        others: Sequence[tuple[str, Span | None]] = (),
    ) -> None:
        super().__init__(message)
        self.message = message
        self.span = span
        self.notes = tuple(notes)
        self.help = help
        self.others = tuple(others)

    def __reduce__(self) -> tuple[Any, ...]:
        """A copy is made without `__init__`, whose arguments differ between subclasses."""
        return _uninitialised, (type(self), self.args), vars(self)

    def __str__(self) -> str:
        labelled = [("", self.span), *self.others]
        places = [(label, span) for label, span in labelled if span is not None]
        line_number_width = max((len(str(span.line)) for _, span in places), default=1)
        margin = " " * line_number_width
        lines = [f"{self.severity}: {self.message}"]
        for label, span in places:
            lines.append(f"{margin}--> {span}")
            if span.text and span.line:
                lines += [f"{margin} |", *_underlined(span, label, margin)]
        lines += [f"{margin} = {note}" for note in self.notes]
        if self.help:
            lines.append(f"{margin} = help: {self.help}")
        return "\n".join(lines)


def _uninitialised(kind: type[Diagnostic], args: tuple[object, ...]) -> Diagnostic:
    return kind.__new__(kind, *args)


def _underlined(span: Span, label: str, margin: str) -> list[str]:
    """The source line, and under it a line that marks the span."""
    offset = span.column - 1
    start = max(0, offset - _EXCERPT_LEAD)
    text = span.text[start : start + _EXCERPT_LENGTH].replace("\t", " ")
    indent = offset - start
    marks = "^" * max(1, min(span.length, len(text) - indent))
    source_line = f"{span.line:>{len(margin)}} | {text}"
    marks_line = f"{margin} | {' ' * indent}{marks} {label}"
    return [source_line, marks_line.rstrip()]


class AxoncError(Diagnostic):
    """Any failure that is the user's to fix. The command line exits with `exit_status`."""

    exit_status = 2


class InputError(AxoncError):
    """A model, file or option is wrong."""


class DoesNotFit(AxoncError):
    """The target cannot hold or express the model."""

    exit_status = 3


class BuildFault(AxoncError):
    """An emulator found emitted files that the chip would reject or trip over."""

    exit_status = 1


class OverflowFault(AxoncError):
    """In an emulated run, a value left the range that the build has for it."""

    exit_status = 1


class AxoncWarning(Diagnostic, UserWarning):
    severity = "warning"


class AxoncNote(AxoncWarning):
    """Says how something was read, where nothing need be wrong."""

    severity = "note"


def note(message: str, span: Span | None = None) -> None:
    warnings.warn(AxoncNote(message, span), stacklevel=2)


def warn(message: str, span: Span | None = None, *, notes: Sequence[str] = (), help: str | None = None) -> None:
    warnings.warn(AxoncWarning(message, span, notes=notes, help=help), stacklevel=2)


def suggest(name: str, known: Iterable[str]) -> str:
    """The help line for an unknown name: the nearest known one, or else a list of them."""
    names = sorted(known)
    if not names:
        return "none is defined"
    cutoff = _LEAST_LIKENESS if len(names) > 1 else 0
    in_another_case = [other for other in names if other.casefold() == name.casefold()]
    nearest = in_another_case or difflib.get_close_matches(name, names, n=1, cutoff=cutoff)
    if nearest:
        return f"did you mean '{nearest[0]}'?"
    listed = names[:_MOST_NAMES_LISTED]
    if len(names) > len(listed):
        listed.append("...")
    return "choose from " + ", ".join(listed)
