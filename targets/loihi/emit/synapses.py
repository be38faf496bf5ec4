"""Fills the synapse formats, the input axons and the synaptic memory of every core."""

from collections.abc import Iterator
from functools import cache

import numpy as np

from axonc.compiler import progress
from axonc.compiler.ir.types import Array
from axonc.targets.loihi.emit.learning import with_learning_rows
from axonc.targets.loihi.emit.lists import pack_lists
from axonc.targets.loihi.emit.rows import Rows
from axonc.targets.loihi.format.learning_tables import LEARNING_TABLES
from axonc.targets.loihi.format.tables import FORMAT, INPUT_AXON, TABLES
from axonc.targets.loihi.map.cut import Cut
from axonc.targets.loihi.map.memory import MemoryLayout
from axonc.targets.loihi.map.search import Partition
from axonc.targets.loihi.map.tiles import Tiles


def synapse_tables(partition: Partition) -> dict[str, Rows]:
    """Includes the learning engine's tables."""
    # The synapses are most of an image. So each core's go straight into room for the most that all could hold.
    memory = np.empty(partition.cores * partition.problem.hardware.synapse_words, TABLES["synapses"].dtype)
    bounds = [0]
    cores: list[dict[str, Array]] = []
    for part in partition.parts:
        assert isinstance(part, Cut | Tiles)
        for core in _line_tables(part) if isinstance(part, Cut) else _tile_tables(part):
            words = core.pop("synapses", memory[:0])
            bounds.append(bounds[-1] + len(words))
            memory[bounds[-2] : bounds[-1]] = words
            cores.append(core)

    tables = {"synapses": Rows(memory[: bounds[-1]], np.diff(bounds))}
    for name in ("formats", "input_axons", *LEARNING_TABLES):
        no_rows = np.zeros(0, TABLES[name].dtype)
        by_core = [core.get(name, no_rows) for core in cores]
        tables[name] = Rows(np.concatenate(by_core), np.array([len(words) for words in by_core]))
    return tables


def _line_tables(cut: Cut) -> Iterator[dict[str, Array]]:
    """The tables of each core."""
    for start, stop in progress.track(cut.runs, "packing synapses"):
        memory = cut.line.layout(start, stop)
        tables = _packed(memory) | {"input_axons": INPUT_AXON.pack(**memory.axons)} if memory else {}
        yield with_learning_rows(tables, cut.line.learning, start, stop)


def _tile_tables(tiles: Tiles) -> Iterator[dict[str, Array]]:
    """The tables of each core. Tiles with the same lists are packed once."""
    packed = cache(lambda lists: _packed(lists.layout()))
    for core in tiles.filled:
        yield packed(core.memory) | {"input_axons": INPUT_AXON.pack(**core.axons)} if core.memory else {}


def _packed(memory: MemoryLayout) -> dict[str, Array]:
    return {"formats": FORMAT.pack(**memory.fields), "synapses": pack_lists(memory)}
