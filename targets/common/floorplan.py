"""A machine as a drawing, for the report. Lengths are in widths of a core, and y runs down the page."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Literal, NamedTuple

import numpy as np

from axonc.compiler.ir.types import Array

PITCH = 1.15  # from one core to the next
_LANE_OFFSET = 0.3  # how far a one-way link lies to the side of the line between its ends


class Frame(NamedTuple):
    """A chip, a rank or the like."""

    label: str
    corners: Sequence[tuple[float, float]]  # the label goes inside the first
    weights: Array | None = None  # a matrix of signed weights that fills a rectangle

    @staticmethod
    def box(label: str, x: float, y: float, width: float, height: float, weights: Array | None = None) -> "Frame":
        corners = [(x, y), (x + width, y), (x + width, y + height), (x, y + height)]
        return Frame(label, corners, weights)


class Label(NamedTuple):
    """A text on the drawing. It appears once the drawing is large enough for it."""

    text: str
    x: float
    y: float
    height: float  # the most that its letters may take
    align: Literal["left", "center", "right"] = "center"
    is_upright: bool = False  # whether it reads from the bottom up


@dataclass(frozen=True)
class Floorplan:
    """Cores are numbered as `describe_core` takes them."""

    frames: Sequence[Frame]
    cores: Array  # [core, 2]: its centre
    idle: Array  # the same, for the cores that are not used
    names: Sequence[str]  # of the cores, as every message and listing names them
    holds: Sequence[Mapping[str, int]]  # each core's neurons, by population
    usage: Mapping[str, tuple[Array, float]]  # each core's use of a resource, and its capacity
    links: Array  # [link, 2 ends, 2]
    load: Array  # of each link
    load_unit: str  # what `load` counts
    route: Callable[[int], Array]  # the links that a core's spikes take
    core_height: float = 1.0
    core_labels: Sequence[int] = ()  # what is written on each core; by default its number
    contents: Sequence[str] = ()  # what each core holds, in words, where `holds` does not say it all
    places: Sequence[str] = ()  # where each core is, if its name does not say
    link_names: Sequence[str] = ()
    link_words: tuple[str, str] = ("link", "links")
    links_are_one_way: bool = True
    labels: Sequence[Label] = ()
    key: str = ""  # says what the shapes are


def in_grid(numbers: Array, count: int) -> Array:
    """Where some of `count` cores lie in a block that is about square, from the block's centre."""
    columns = int(np.ceil(np.sqrt(count)))
    last_row = (count - 1) // columns
    middle = np.array([columns - 1, last_row]) / 2
    row, column = np.divmod(numbers, columns)
    return np.asarray((np.column_stack([column, row]) - middle) * PITCH)


def one_way(start: Array, step: Array, clearance: float) -> Array:
    """Links from the centres `start` to `start + step`.

    Each stops `clearance` short of both centres, and lies to one side, so that a link that comes back lies beside it.
    """
    direction = step / np.linalg.norm(step, axis=-1, keepdims=True)
    aside = direction[..., ::-1] * (-_LANE_OFFSET, _LANE_OFFSET)  # a quarter turn
    tail = start + direction * clearance + aside
    head = start + step - direction * clearance + aside
    return np.stack([tail, head], axis=1)


def holdings(cores: Array, populations: Array, names: Sequence[str], count: int) -> list[dict[str, int]]:
    """`Floorplan.holds` for `count` cores, from the core and the population of every neuron."""
    holds: list[dict[str, int]] = [{} for _ in range(count)]
    keys = cores.astype(np.int64) * len(names) + populations
    distinct_keys, sizes = np.unique(keys, return_counts=True)
    for key, size in zip(distinct_keys.tolist(), sizes.tolist(), strict=True):
        core, population = divmod(key, len(names))
        holds[core][names[population]] = size
    return holds
