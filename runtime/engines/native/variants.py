"""The variants of the C functions that update neurons and deliver spikes.

A variant holds all that shapes a function's text. Values are passed as data, so populations or tiles of one variant
share a function. `plastic_variant.py` does the same for plastic projections.
"""

from dataclasses import dataclass
from functools import cached_property, lru_cache
from typing import NamedTuple

from axonc.compiler.codegen.c_printer import c_type, neuron_function, tables
from axonc.compiler.codegen.templates import render
from axonc.compiler.ir.expr import variables
from axonc.compiler.ir.model import FED, EmittedStep
from axonc.compiler.ir.types import Array, Type
from axonc.compiler.transforms.kernel import Kernel
from axonc.runtime.engines.native import bitmaps
from axonc.runtime.engines.native.convolutions import band_of
from axonc.runtime.engines.native.gathering import GROUP
from axonc.runtime.engines.native.memory import WIDEST_VECTOR, storage
from axonc.runtime.engines.native.tiles import MOST_POOLS


@dataclass(frozen=True)
class UpdateVariant:
    """Shapes the function that advances a slice of a population by one step."""

    kernel: Kernel
    emitted: EmittedStep | None  # C from a chip's build, which runs in place of the kernel
    per_neuron: tuple[bool, ...]  # for each constant, whether it differs between neurons
    connected: tuple[bool, ...]  # for each input channel, whether any synapse reaches it
    keeps_every_count: bool  # whether it stores each neuron's spike count, zeros included, for a diagonal tile
    lists_spikes: bool  # whether it lists the neurons that spiked
    group: int  # the neurons that are updated at a time; see `update.c.j2`

    @property
    def payload(self) -> Type | None:
        if self.emitted:
            return self.emitted.payload
        return None if self.kernel.payload is None else self.kernel.payload.type

    @property
    def is_fed(self) -> bool:
        return FED.value in variables(*self.kernel.results)

    @cached_property
    def tables(self) -> list[Array]:
        return [table.array for table in tables(self.kernel.results)]

    @lru_cache(maxsize=256)  # noqa: B019 (a loop that changes its model asks for the same text again and again)
    def source(self, name: str) -> str:
        kernel = self.kernel
        if self.emitted:
            step_function = self.emitted.function
            step_source = ""
        else:
            step_function = f"{name}_step"
            step_source = neuron_function(step_function, kernel, tables_as_arguments=True)
        constant_types = [c_type(storage(constant.type.dtype)) for constant in kernel.constants.values()]
        channel_types = [channel.type.c for channel in kernel.channels]
        return render(
            __package__,
            "update.c.j2",
            variant=self,
            is_interleaved=self.group > WIDEST_VECTOR,
            name=name,
            step=step_function,
            step_source=step_source,
            constants=list(zip(constant_types, self.per_neuron, strict=True)),
            states=[c_type(storage(type.dtype)) for type in kernel.states.values()],
            channels=list(zip(channel_types, self.connected, strict=True)),
            tables=[c_type(table.dtype) for table in self.tables],
        )


class DeliveryVariant(NamedTuple):
    """Shapes the function that delivers one step's spikes through a tile."""

    layout: str  # see `Tile`
    cell: str  # the C type of a sum in the ring buffer
    payload: str | None  # the C type of what a graded spike carries
    takes_maximum: bool  # whether a cell keeps the largest value, in place of the sum
    weight: str  # the C type of a stored weight
    shared_weights: bool  # whether all synapses of a source have one weight
    target: str  # the C type of an entry in `Tile.targets`
    gathers: bool  # whether the tile has columns too
    lanes: int  # the output channels of a convolution that are summed side by side

    def source(self, name: str) -> str:
        if self.layout == "bands":
            return render(__package__, "bands.c.j2", name=name, band=band_of(self.lanes), **self._asdict())
        if self.layout == "counted":
            shape = {"lanes": bitmaps.LANES, "word_bits": bitmaps.WORD_BITS}
            return render(__package__, "counted.c.j2", name=name, cell=self.cell, weight=self.weight, **shape)
        return render(__package__, "deliver.c.j2", name=name, pools=MOST_POOLS, column_group=GROUP, **self._asdict())
