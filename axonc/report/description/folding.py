"""Folds sentences that say the same of different things, such as the rounding of each of a thousand projections."""

import re
from collections.abc import Iterable

from axonc.report.description.blocks import Item

_SUBJECT = re.compile(r"^\S+: ")  # as in "cells->cells: weights are rounded"
_QUOTED = r"(?<!\w)'[^']*'"
_NUMBER = r"[-+]?\d[\d,.]*(?:e[-+]?\d+)?(?: ?[pnµumk]?(?:[sVAS]|Hz)\b)?"
_PARTICULARS = re.compile(f"{_QUOTED}|{_NUMBER}")


def kind_of(sentence: str) -> str:
    """What is left of a sentence without its subject, its quoted names and its numbers."""
    return _PARTICULARS.sub("", _SUBJECT.sub("", sentence))


def folded(sentences: Iterable[str]) -> list[Item]:
    """The first sentence of each kind stands for the others."""
    kinds: dict[str, list[str]] = {}
    for sentence in sentences:
        kinds.setdefault(kind_of(sentence), []).append(sentence)
    return [Item(first, alike=others) for first, *others in kinds.values()]
