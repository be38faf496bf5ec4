"""The hexagonal grid of chips, with the cores in use and the packets that cross each link."""

import math

import numpy as np

from axonc.compiler.arrays import ranges, starts
from axonc.compiler.ir.types import Array
from axonc.targets.common.floorplan import PITCH, Floorplan, Frame, Label, in_grid, one_way
from axonc.targets.spinnaker.emulate.image import Image, core_id
from axonc.targets.spinnaker.format.machine import LINK_NAMES, LINKS
from axonc.targets.spinnaker.format.names import core_name, link_name

_MARGIN = 4  # chips drawn around those in use, on a machine that is much larger than the network
_ANGLES = np.arange(LINKS) * math.pi / 3
_HEADINGS = np.column_stack([np.cos(_ANGLES), -np.sin(_ANGLES)])  # skewed like this, all six links are equally long
_HEXAGON = np.column_stack([np.sin(_ANGLES), -np.cos(_ANGLES)])


_CHIP_RADIUS = 0.8  # of the side of a chip's grid of cores, so that the hexagon holds the grid
_SMALLEST_GAP = 2.2  # between chips, to leave room for the links
_LINK_CLEARANCE = 0.1  # between a chip's edge and the end of a link
_LABEL_HEIGHT = 0.58  # of a link's direction
_LABEL_OFFSET = 0.7  # from the link, on the side away from the link that comes back
_KEY = (
    "A hexagon is chip (x, y), and a square in it is core (x, y, p). An arrow is a link, named for the chip that it "
    "leaves and its direction: E to the right, then NE, N, W, SW and S against the clock."
)


def floorplan(image: Image) -> Floorplan:
    machine = image.machine
    per_chip = machine.board.cores
    crossings = image.walk.crossings
    radius = PITCH * math.ceil(math.sqrt(per_chip)) * _CHIP_RADIUS
    chip_width = radius * math.sqrt(3)
    pitch = chip_width + max(_SMALLEST_GAP, radius / 2)

    def centres(x: Array, y: Array) -> Array:
        return np.asarray((x[:, None] * _HEADINGS[0] + y[:, None] * _HEADINGS[2]) * pitch)

    drawn = _chips_to_draw(image)
    x, y = np.nonzero(drawn)
    frames = [
        Frame(f"chip ({i}, {j})", (centre + _HEXAGON * radius).tolist())
        for i, j, centre in zip(x, y, centres(x, y), strict=True)
    ]
    core_counts = machine.cores[x, y].astype(np.int64)
    chip = np.repeat(np.arange(len(x)), core_counts)
    p = ranges(np.zeros_like(x), core_counts)
    owners = slice_of_each_core(image)
    is_second = np.arange(len(owners)) >= len(image.key)
    used_x = image.x[owners]
    used_y = image.y[owners]
    used_p = image.p[owners] + is_second
    idle = ~np.isin(core_id(x[chip], y[chip], p), core_id(used_x, used_y, used_p))

    link_x, link_y, heading = np.nonzero(machine.links & drawn[:, :, None])
    link_number = np.zeros(machine.links.shape, np.int64)
    link_number[link_x, link_y, heading] = np.arange(len(heading))
    crossed = link_number[crossings["x"], crossings["y"], crossings["link"]]
    neurons = image.stop - image.start
    by_sender = crossed[np.argsort(crossings["source"], kind="stable")]
    first = starts(np.bincount(crossings["source"], minlength=len(neurons)))
    entries = np.array([len(image.tables.get(at, ())) for at in zip(image.x.tolist(), image.y.tolist(), strict=True)])
    links = one_way(centres(link_x, link_y), _HEADINGS[heading] * pitch, chip_width / 2 + _LINK_CLEARANCE)
    labels = []
    for direction, ends in zip(heading, links, strict=True):
        along_x, along_y = _HEADINGS[direction]
        beside_x, beside_y = ends.mean(axis=0) + _LABEL_OFFSET * np.array([-along_y, along_x])
        labels.append(Label(LINK_NAMES[direction], beside_x, beside_y, _LABEL_HEIGHT))

    def route(core: int) -> Array:
        return np.unique(by_sender[first[owners[core]] : first[owners[core] + 1]])

    return Floorplan(
        frames=frames,
        cores=centres(used_x, used_y) + in_grid(used_p, per_chip),
        idle=(centres(x, y)[chip] + in_grid(p, per_chip))[idle],
        names=list(map(core_name, used_x.tolist(), used_y.tolist(), used_p.tolist())),
        holds=[{image.settings[image.population[owner]]["name"]: int(neurons[owner])} for owner in owners],
        usage={"router entries of its chip": (entries[owners], machine.board.router_entries)},
        links=links,
        load=np.bincount(crossed, image.lines[crossings["source"]] * image.walk.share, len(heading)),
        load_unit="packets if every neuron fires once",
        route=route,
        core_labels=used_p.tolist(),
        contents=[_contents(image, owner, second) for owner, second in zip(owners, is_second, strict=True)],
        link_names=list(map(link_name, link_x.tolist(), link_y.tolist(), heading.tolist())),
        labels=labels,
        key=_KEY,
    )


def slice_of_each_core(image: Image) -> Array:
    """A split slice has its neurons on a second core. Those cores are numbered after all the others."""
    return np.append(np.arange(len(image.key)), np.flatnonzero(image.is_split))


def _contents(image: Image, core: int, is_second: bool) -> str:
    held = image.held(core)
    if image.is_extension[core]:
        return f"the delays of {held}"
    if is_second:
        return f"the neurons of {held}, whose work counts with {core_name(*image.place(core))}"
    return f"the synapses of {held}" if image.is_split[core] else held


def _chips_to_draw(image: Image) -> Array:
    """[x, y]: whether the chip works and lies near the rectangle that the network's cores and packets use."""
    drawn: Array = image.machine.cores > 0
    for axis, (name, placed) in enumerate((("x", image.x), ("y", image.y))):
        used = np.append(placed, image.walk.crossings[name])
        places = np.arange(drawn.shape[axis])
        near = (places >= used.min() - _MARGIN) & (places <= used.max() + _MARGIN)
        drawn &= np.expand_dims(near, 1 - axis)
    return drawn
