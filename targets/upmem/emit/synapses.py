"""The static synapses of one DPU. Each tile has its taps, their indexes, and then a row of synapses for each axon."""

from collections.abc import Iterator
from itertools import groupby

import numpy as np

from axonc.compiler.arrays import stable_order
from axonc.compiler.ir.drawing import synapses_onto
from axonc.compiler.ir.network import Network, Projection
from axonc.compiler.ir.types import Array
from axonc.targets.upmem.emit.axons import AxonTable
from axonc.targets.upmem.emit.kernels import kernel_tables, pieces
from axonc.targets.upmem.format import layout
from axonc.targets.upmem.map.plan import Block, Plan, Tile
from axonc.targets.upmem.map.traffic import channel_numbers, takes_maximum


def synapse_tables(plan: Plan, dpu: int, table: AxonTable) -> tuple[list[bytes], list[tuple[int, int]]]:
    """The parts of the DPU's file, and the offset and the number of each tile's taps."""
    parts: list[bytes] = []
    taps = []
    for tile in plan.dpus[dpu]:
        start = sum(map(len, parts))
        tap_count, tile_parts = _tile_tables(plan, tile, table, start)
        parts += tile_parts
        taps.append((start, tap_count))
    parts.append(bytes(layout.OVERREAD))
    return parts, taps


def _tile_tables(plan: Plan, tile: Tile, table: AxonTable, start: int) -> tuple[int, list[bytes]]:
    """The taps of shared kernels come first, and their tables last."""
    targets = [block for chain in tile for block in chain if not block.drive]
    drawn: list[tuple[Array, Array]] = []
    shared: list[tuple[Projection, range, int]] = []
    for name, group in groupby(targets, key=lambda block: block.neurons.population.name):
        blocks = list(group)
        drawn += _draw(plan, name, blocks, table)
        shared += _kernel_pieces(plan, name, blocks)

    start += len(shared) * layout.TAP.itemsize
    tap_count, parts = _indexed_rows(drawn, table, start)
    kernel_taps = []
    for projection, onto, first_cell in shared:
        tap, content = kernel_tables(plan, projection, onto, first_cell, table, start + sum(map(len, parts)))
        kernel_taps.append(tap)
        parts.append(content)
    return len(shared) + tap_count, kernel_taps + parts


def _kernel_pieces(plan: Plan, population: str, blocks: list[Block]) -> Iterator[tuple[Projection, range, int]]:
    """For each tap of a shared kernel onto consecutive blocks: its projection, its neurons and their first cell."""
    onto = range(blocks[0].neurons.start, blocks[-1].neurons.stop)
    for projection in plan.traffic.network.incoming[population]:
        if projection in plan.traffic.kernels:
            for piece in pieces(plan.traffic.kernels[projection], onto):
                yield projection, piece, blocks[0].cell + piece.start - onto.start


def _indexed_rows(drawn: list[tuple[Array, Array]], table: AxonTable, start: int) -> tuple[int, list[bytes]]:
    if not drawn:
        return 0, []
    axons = np.concatenate([axons for axons, _ in drawn])
    synapses = np.concatenate([synapses for _, synapses in drawn])
    order = stable_order(axons, table.count)
    tap_count, index = table.index(axons[order], synapses.itemsize, start)
    padding = bytes(layout.dma_padded(synapses.nbytes) - synapses.nbytes)
    return tap_count, [index, synapses[order].tobytes(), padding]


def _flags(network: Network, projection: Projection) -> int:
    if not takes_maximum(network, projection):
        return 0
    sends_counts = network[projection.pre.population].model.payload is None
    return layout.TAKES_MAXIMUM | (layout.IGNORES_COUNT if sends_counts else 0)


def _draw(plan: Plan, population: str, blocks: list[Block], table: AxonTable) -> Iterator[tuple[Array, Array]]:
    """For each projection onto consecutive blocks: the axon of each synapse, and the synapse packed into a word."""
    network = plan.traffic.network
    record = plan.wram.synapse
    onto = range(blocks[0].neurons.start, blocks[-1].neurons.stop)
    # A block's cells lie channel by channel, so a neuron's next channel is the block's size further on.
    first_cells = np.concatenate([np.arange(block.count, dtype=np.int32) + block.cell for block in blocks])
    sizes = np.array([block.count for block in blocks], np.int32)
    strides = np.repeat(sizes, sizes)

    unshared = [projection for projection in network.incoming[population] if projection not in plan.traffic.kernels]
    for projection, drawn in synapses_onto(unshared, onto):
        positive, negative = channel_numbers(network, projection)
        targets = drawn.post - onto.start
        cells = (first_cells + positive * strides)[targets]
        if negative != positive:
            cells += (drawn.weight < 0) * strides[targets]
        delays = drawn.delay[:1] if projection.delay.is_const else drawn.delay
        axons, ring_slots = table.number(projection, projection.pre.population, drawn.pre, delays)
        synapses = np.empty(len(cells), record)
        synapses["cell"] = cells + ring_slots * plan.cells + _flags(network, projection)
        synapses["weight"] = drawn.weight
        yield axons, synapses.view(f"<u{record.itemsize}")  # plain words are quicker to sort than records
