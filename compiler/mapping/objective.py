"""What `-O objective` asks a mapper to minimise, and how the best of several mappings is chosen."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field
from typing import Literal, NamedTuple, TypeVar

from axonc.compiler.diagnostics import DoesNotFit

Mapped = TypeVar("Mapped")
Objective = Literal["cores", "time", "energy"]

_CLEARLY_LESS = 0.97  # estimates are not exact, so a mapping must save more than this to be preferred


@dataclass(frozen=True)
class ObjectiveOptions:
    """The options that all digital targets have."""

    objective: Objective = "cores"
    # The most chips to use. Without it, `time` and `energy` have those that `cores` needs.
    chips: int | None = field(default=None, metadata={"minimum": 1})

    def allowed_chips(self, needed: int) -> int:
        """Given those that the fewest cores take. Raises `DoesNotFit`."""
        if self.chips is not None and needed > self.chips:
            raise DoesNotFit(
                f"the network needs {needed:,} chips, and -O chips allows {self.chips:,}",
                help=f"try -O chips={needed}, or leave it out",
            )
        return self.chips or needed


class Estimate(NamedTuple):
    """Of one step."""

    seconds: float
    joules: float


def choose(
    objective: Objective,
    packed: Mapped,
    cores: range,
    spread_over: Callable[[int], Mapped | None],
    estimate: Callable[[Mapped], Estimate],
) -> Mapped:
    """The best of `packed`, which has the fewest cores, and of mappings on any of the larger numbers of `cores`.

    `energy` chooses among all that `time` does, so it never costs more than either of the other objectives.
    """
    if objective == "cores":
        return packed
    tried = [(packed, estimate(packed))]
    for count in _halving(cores):
        mapped = spread_over(count)
        if mapped is None:
            continue
        own = estimate(mapped)
        _, before = tried[-1]
        tried.append((mapped, own))
        if len(tried) > 2 and own.seconds > before.seconds and own.joules > before.joules:
            break

    quickest = min(tried, key=lambda pair: pair[1].seconds)
    if objective == "time":
        return quickest[0]
    known = min(tried[0], quickest, key=lambda pair: pair[1].joules)
    cheapest = min(tried, key=lambda pair: pair[1].joules)
    return (cheapest if cheapest[1].joules < _CLEARLY_LESS * known[1].joules else known)[0]


def first_unless_slower(ways: Iterable[Mapped], estimate: Callable[[Mapped], Estimate]) -> Mapped | None:
    """Of mappings in the order of preference. A later one is taken only if it is clearly quicker."""
    best = None
    for way in ways:
        if best is None or estimate(way).seconds < _CLEARLY_LESS * estimate(best).seconds:
            best = way
    return best


def _halving(cores: range) -> Iterator[int]:
    """All the cores, half of them, and so on down to the fewest. Fewer cores send fewer messages."""
    count = cores.stop - 1
    while count in cores:
        yield count
        count = cores.start if cores.start < count < 2 * cores.start else count // 2
