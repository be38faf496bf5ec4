"""The mesh of tiles, with the cores in use and the messages that cross each link."""

import math
from collections.abc import Mapping

import numpy as np

from axonc.compiler.ir.types import Array
from axonc.compiler.mapping.route import dimension_order_load
from axonc.targets.common.floorplan import PITCH, Floorplan, Frame, Label, holdings, in_grid, one_way
from axonc.targets.loihi.emulate.decode import Tables

_DIRECTIONS = np.array([(1, 0), (-1, 0), (0, 1), (0, -1)])  # as `dimension_order_load` orders them
_DIRECTION_NAMES = ("east", "west", "north", "south")

# Lengths on the drawing, in widths of a core.
_LINK_LENGTH = 1.6
_CHIP_INSET = 0.05  # of a chip's frame, so that two neighbours' frames do not touch
_LINK_GAP = 0.1  # between a tile's cores and the ends of its links
_LABEL_HEIGHT = 0.3  # of a tile's place
_KEY = (
    "A box is a chip, and a square in it is a core, with its number. The cores of tile (x, y) share a router. An arrow "
    "is a link, named for the tile that it leaves and its direction: east is to the right, and north is up."
)


class _MeshTraffic:
    """The messages on each link of the mesh, if every neuron fires once."""

    def __init__(self, tables: Tables, width: int, height: int) -> None:
        self._tiles = tables.image.tiles
        self._cores = len(tables.image.site)
        self._shape = (width, height)

        routes = tables.routes
        from_chip = routes.sender >= 0
        source = tables.core[routes.sender[from_chip]].astype(np.int64)
        sink = tables.axon_core[routes.axon[from_chip]]
        self._pairs, self._messages = np.unique(source * self._cores + sink, return_counts=True)

        direction, x, y = np.indices((len(_DIRECTIONS), width, height)).reshape(3, -1)
        start = np.column_stack([x, y])
        step = _DIRECTIONS[direction]
        end = start + step
        self._exists = ((end >= 0) & (end < self._shape)).all(axis=1)
        self.link_starts = start[self._exists]  # in tiles
        self.link_steps = step[self._exists]
        ends = zip(direction[self._exists].tolist(), self.link_starts.tolist(), strict=True)
        self.link_names = [f"link {_DIRECTION_NAMES[own]} of tile ({x}, {y})" for own, (x, y) in ends]

    def load(self, pairs: slice = slice(None)) -> Array:
        """The messages on each link, between all pairs of cores or a run of them."""
        source, sink = np.divmod(self._pairs[pairs], self._cores)
        load = dimension_order_load(self._tiles[source], self._tiles[sink], self._messages[pairs], self._shape)
        return np.asarray(load.ravel()[self._exists])

    def links_used_by(self, core: int) -> Array:
        first, stop = self._pairs.searchsorted([core * self._cores, (core + 1) * self._cores])
        return np.flatnonzero(self.load(slice(first, stop)))


def floorplan(tables: Tables, somas: Mapping[str, Array]) -> Floorplan:
    """`somas` has the compartment of each neuron, by population."""
    image = tables.image
    hardware = image.hardware
    cores = len(image.site)
    tile_side = PITCH * math.ceil(math.sqrt(hardware.cores_per_tile))
    tile_pitch = tile_side + _LINK_LENGTH
    tile_step = np.array([tile_pitch, -tile_pitch])  # north is up
    chip_tiles = np.array([hardware.tiles_wide, hardware.tiles_high])

    def centres(sites: Array) -> Array:
        within_tile = in_grid(sites % hardware.cores_per_tile, hardware.cores_per_tile)
        return np.asarray(hardware.tiles(sites, image.columns) * tile_step + within_tile)

    chips = np.unique(image.chip)
    origins = hardware.tiles(chips * hardware.cores_per_chip, image.columns)
    frame_size = chip_tiles * tile_pitch - 2 * _CHIP_INSET
    frames = []
    for chip, origin in zip(chips, origins, strict=True):
        north_west = origin + np.array([-0.5, hardware.tiles_high - 0.5])
        corner = north_west * tile_step + _CHIP_INSET
        frames.append(Frame.box(f"chip {chip}", *corner, *frame_size))

    working = hardware.working(int(chips.max(initial=0)) + 1)
    on_used_chip = np.isin(working // hardware.cores_per_chip, chips)
    idle = working[on_used_chip & ~np.isin(working, image.site)]

    width, height = (origins.max(axis=0, initial=0) + chip_tiles).tolist()
    traffic = _MeshTraffic(tables, width, height)
    links = one_way(traffic.link_starts * tile_step, traffic.link_steps * tile_step, tile_side / 2 + _LINK_GAP)
    labels = []
    for x, y in np.unique(image.tiles, axis=0).tolist():
        beside_x, beside_y = np.array([x, y]) * tile_step + (tile_side + _LABEL_HEIGHT) / 2 * np.array([-1, 1])
        labels.append(Label(f"({x}, {y})", beside_x, beside_y, _LABEL_HEIGHT))

    all_somas = np.concatenate([np.zeros(0, np.int64), *somas.values()])
    population_of = np.repeat(np.arange(len(somas)), [len(own) for own in somas.values()])
    return Floorplan(
        frames,
        centres(image.site),
        centres(idle),
        [image.where(core) for core in range(cores)],
        holdings(tables.core[all_somas], population_of, list(somas), cores),
        {name.replace("_", " "): (used, getattr(hardware, name)) for name, used in image.used.items()},
        links,
        traffic.load(),
        "messages if every neuron fires once",
        traffic.links_used_by,
        link_names=traffic.link_names,
        labels=labels,
        key=_KEY,
    )
