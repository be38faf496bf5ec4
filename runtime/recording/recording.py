"""What a run leaves: spikes and traces by name, as in the `.npz` file."""

import zipfile
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from axonc.compiler.files import replacing_file
from axonc.compiler.html_table import html_table
from axonc.compiler.ir.types import Array
from axonc.runtime.recording.data import RecordedData
from axonc.runtime.recording.loads import MachineLoad
from axonc.runtime.recording.neo_export import to_neo
from axonc.runtime.spool import blocks, trace_blocks

if TYPE_CHECKING:
    from matplotlib.figure import Figure


@dataclass(frozen=True)
class Cost:
    """The modelled price of an emulated run."""

    step_seconds: float  # the mean over its steps
    joules: float  # in all
    figures: Mapping[str, Any] = field(default_factory=dict)  # further JSON values, such as the time of each phase
    warnings: tuple[str, ...] = ()  # what would go wrong on the real chip, such as a core that misses its step
    overloads: tuple[str, ...] = ()  # those of the warnings by which the chip would lose spikes or miss a deadline
    loads: MachineLoad = field(default=MachineLoad(), repr=False)  # of each core and link

    @property
    def feasible(self) -> bool:
        return not self.overloads

    def as_dict(self) -> dict[str, Any]:
        return {
            "modelled_step_seconds": self.step_seconds,
            "modelled_joules": self.joules,
            "modelled": dict(self.figures),
            "warnings": list(self.warnings),
            "feasible": self.feasible,
            "overloads": list(self.overloads),
        }


@dataclass(frozen=True, eq=False, repr=False)
class Recording(RecordedData):
    """A mapping with these keys:

    - `<population>.spikes`: sorted rows of (trial, step, neuron), repeated for several spikes in a step.
    - `<population>.<variable>`: [trial, step, recorded neuron], with the neurons in `<population>.<variable>.neurons`.
      At an interval it is [trial, sample, recorded neuron], with each sample's step in `<population>.<variable>.steps`.
    - `<projection>.<variable>`: [trial, synapse], final values, with the ends in `<projection>.pre` and `.post`.
      At an interval there are also `<projection>.<variable>.samples`, [trial, sample, synapse], and `.steps`.

    An array of more than a few megabytes is kept on disk, and read as it is used.
    """

    cost: Cost | None = None  # of a run on an emulator
    labels: Array | None = None  # each trial's class, if the input came with labels
    lengths: Array | None = None  # each trial's own steps, if the samples differ in length

    def __repr__(self) -> str:
        return f"<Recording of {self.trials} x {self.steps:,} steps: {', '.join(self.arrays)}>"

    def plot(self, trial: int = 0) -> "Figure":
        """Rasters and traces, as a matplotlib figure."""
        from axonc.runtime.recording.plot import plot  # matplotlib is slow to import

        return plot(self, trial)

    def to_neo(self) -> Any:
        """A `neo.Block` with a segment for each trial. It needs the extra `neo`."""
        return to_neo(self)

    def _repr_html_(self) -> str:
        caption = f"{self.trials} × {self.steps:,} steps of {self.dt * 1e3:g} ms"
        rows = []
        for key, array in self.arrays.items():
            shape = " × ".join(map(str, array.shape))
            rows.append((key, shape, self.units.get(key, "")))
        return html_table(caption, ("key", "shape", "unit"), rows)

    def save(self, path: str | Path) -> None:
        """Writes a `.npz` file, a block at a time."""
        with replacing_file(Path(path)) as file, zipfile.ZipFile(file, "w") as archive:
            for key, array in self.arrays.items():
                with archive.open(f"{key}.npy", "w", force_zip64=True) as member:
                    header = {"descr": array.dtype.str, "fortran_order": False, "shape": array.shape}
                    np.lib.format.write_array_header_1_0(member, header)
                    for rows in _small_blocks(array):
                        member.write(rows.tobytes())


def _small_blocks(array: Array) -> Iterator[Array]:
    """One trial of a trace may itself outgrow memory, so traces are cut by step."""
    if array.ndim == 3:
        for _, _, (rows,) in trace_blocks(array):
            yield rows
    else:
        yield from blocks(array)
