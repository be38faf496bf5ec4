"""The ranks of DPUs, a chip to a row. Nothing links DPUs, so each rank hangs on the host."""

import math
from collections.abc import Mapping, Sequence

import numpy as np

from axonc.targets.common.floorplan import PITCH, Floorplan, Frame
from axonc.targets.upmem.hardware import Profile

# Lengths, in widths of a DPU.
_GAP = 1.6  # between ranks that stand side by side; also the height of the host's bar
_MARGIN = 0.3  # between a rank's frame and its DPUs
_LINK_LENGTH = 1.2 * _GAP  # from the host's bar down to a rank
_ROW_GAP = 3 * _GAP  # between rows of ranks, with room for that bar
_KEY = (
    "A box is a rank, each row in it is a chip, and a square is a DPU, with its number. DPUs have no links to each "
    "other, so spikes between them pass through the host."
)


def floorplan(profile: Profile, holds: Sequence[Mapping[str, int]]) -> Floorplan:
    """`holds` is that of a `Floorplan`."""
    dpus = len(holds)
    ranks = math.ceil(dpus / profile.dpus_per_rank)
    across = min(ranks, math.ceil(math.sqrt(2 * ranks)))  # so that the drawing is wider than it is tall
    rows_in_rank = profile.chips_for(profile.dpus_per_rank) + 1  # the first has the label
    width = profile.dpus_per_chip * PITCH + 2 * _MARGIN
    height = rows_in_rank * PITCH + 2 * _MARGIN
    row, column = np.divmod(np.arange(ranks), across)
    corners = np.column_stack([column * (width + _GAP), row * (height + _ROW_GAP)])

    frames = [Frame.box(f"rank {rank}", x, y, width, height) for rank, (x, y) in enumerate(corners)]
    full_width = across * (width + _GAP) - _GAP
    for top in corners[::across, 1]:
        frames.append(Frame.box("host", 0, top - _LINK_LENGTH - _GAP, full_width, _GAP))
    link_ends = np.array([(width / 2, -_LINK_LENGTH), (width / 2, 0)])

    rank, place = np.divmod(np.arange(ranks * profile.dpus_per_rank), profile.dpus_per_rank)
    chip, slot = np.divmod(place, profile.dpus_per_chip)
    grid_place = np.column_stack([slot, chip + 1])
    centres = corners[rank] + (grid_place + 0.5) * PITCH + _MARGIN
    return Floorplan(
        frames=frames,
        cores=centres[:dpus],
        idle=centres[dpus:],
        names=[f"DPU {dpu}" for dpu in range(dpus)],
        holds=holds,
        usage={},  # the mapper gives every DPU's
        links=corners[:, None] + link_ends,
        load=np.bincount(rank[:dpus]),
        load_unit="DPUs that every transfer serves",
        route=lambda dpu: rank[dpu : dpu + 1],
        places=[f"chip {chip[dpu]} of rank {rank[dpu]}" for dpu in range(dpus)],
        link_names=[f"the bus between the host and rank {number}" for number in range(ranks)],
        link_words=("bus", "buses"),
        links_are_one_way=False,
        key=_KEY,
    )
