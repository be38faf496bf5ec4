"""Numbers as text."""

import math
from collections.abc import Sequence

_PREFIXES = {-4: "p", -3: "n", -2: "µ", -1: "m", 0: "", 1: "k", 2: "M", 3: "G"}  # by power of 1000


def quantity(value: float | None, unit: str) -> str:
    """Three significant digits and an SI prefix, as in "12.3 µs". JSON holds None for what is not finite."""
    if value is None or not math.isfinite(value):
        return "not finite"
    rounded = float(f"{value:.3g}")
    power = math.floor(math.log10(rounded) / 3) if rounded > 0 else 0
    power = min(max(power, min(_PREFIXES)), max(_PREFIXES))
    return f"{rounded / 1000**power:g} {_PREFIXES[power]}{unit}"


def counted(number: int, plural: str) -> str:
    noun = plural.removesuffix("s") if number == 1 else plural
    return f"{number:,} {noun}"


def percent(share: float | None) -> str:
    """Rounding never turns some into none, or nearly all into all. JSON holds None for what is not finite."""
    if share is None or not math.isfinite(share):
        return "not finite"
    text = f"{share:,.1%}"
    if text == "0.0%" and share > 0:
        return "<0.1%"
    if text == "100.0%" and share != 1:
        return ">99.9%" if share < 1 else ">100%"
    return text


def in_words(names: Sequence[str]) -> str:
    """As in "a, b and c"."""
    *first, last = names
    return f"{', '.join(first)} and {last}" if first else last
