"""Spares a series of runs from drawing and laying out the same synapses for each."""

from collections.abc import Iterable
from contextlib import AbstractContextManager
from contextvars import ContextVar
from typing import NamedTuple

from axonc.compiler.contexts import holding
from axonc.compiler.ir.network import Network, Population, Projection
from axonc.runtime.engines.native.tiles import Tile, build_tiles
from axonc.runtime.engines.ranks import Ranks


class _Laid(NamedTuple):
    projections: list[Projection]
    tiles: list[Tile]


_kept: ContextVar[dict[tuple[str, range], _Laid] | None] = ContextVar("kept", default=None)


def keeping_tiles() -> AbstractContextManager[None]:
    """Within the block, networks that share a projection must differ only in the values of their neurons."""
    return holding(_kept, {})


def tiles_onto(network: Network, target: Population, onto: range, ranks: Ranks) -> Iterable[Tile]:
    kept = _kept.get()
    if kept is None:
        return build_tiles(network, target, onto, ranks)
    key = (target.name, onto)
    incoming = list(network.incoming[target.name])
    if key not in kept or kept[key].projections != incoming:
        kept[key] = _Laid(incoming, list(build_tiles(network, target, onto, ranks)))
    return kept[key].tiles
