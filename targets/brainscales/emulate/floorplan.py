"""Each run's two synapse arrays, with the circuits between them and the buses beside them."""

import math
from collections.abc import Iterator, Sequence

import numpy as np

from axonc.compiler.ir.types import Array
from axonc.targets.brainscales import hardware as hw
from axonc.targets.brainscales.emulate import describe
from axonc.targets.brainscales.emulate.decoded_run import DecodedRun
from axonc.targets.brainscales.emulate.wiring import NOBODY
from axonc.targets.brainscales.format.numbering import Numbering
from axonc.targets.common.floorplan import PITCH, Floorplan, Frame, Label

_WIDTH = hw.COLUMNS * PITCH
_ARRAY_HEIGHT = 80.0
_CIRCUIT_HEIGHT = 9.0
_BUS_PITCH = 8.0
_GAP = 2  # between the circuits and an array
_MARGINS = (10 * _BUS_PITCH, 30)  # between runs, across and down
_RUN_SIZE = np.array([_WIDTH, hw.HEMISPHERES * (_ARRAY_HEIGHT + _CIRCUIT_HEIGHT)]) + _MARGINS
_ARRAY_TOPS = np.array([-_ARRAY_HEIGHT - _CIRCUIT_HEIGHT - _GAP, _CIRCUIT_HEIGHT + _GAP])  # from a run's origin
_MOST_PICTURES = 32  # runs; the arrays of later ones are drawn empty
_LABEL_HEIGHT = 7.0
_LABELLED_ROWS = (0, 64, 128, 192, hw.ROWS - 1)
_KEY = (
    "The two boxes are the top and the bottom array of synapses, blue where one excites and red where it inhibits. "
    "Each column feeds one neuron circuit, between the arrays. The arrows are the buses that bring events to the rows: "
    "rows 0 and 1 are on bus 0, the next two on bus 1, and so on in turn."
)


def floorplan(decoded_runs: Sequence[DecodedRun], numbering: Numbering) -> Floorplan:
    origins = _origins(len(decoded_runs))
    centres = origins[:, None] + _circuit_centres()
    bus_ends = origins[:, None, None] + _bus_ends()
    owners = np.array([decoded.owner for decoded in decoded_runs], np.int64).reshape(-1, hw.CIRCUITS)
    in_use = owners != NOBODY
    cores = np.argwhere(in_use).tolist()
    synapses = [(decoded.image.weights > 0).sum(axis=1) for decoded in decoded_runs]
    bus_loads = [decoded.passes[: hw.LINK_OUTPUT].sum(axis=1) for decoded in decoded_runs]

    names = []
    holds = []
    for run, circuit in cores:
        decoded = decoded_runs[run]
        population, _ = numbering.split(decoded.neurons[owners[run, circuit]])
        names.append(describe.place(decoded, circuit))
        holds.append({numbering.names[int(population)]: 1})

    def route(core: int) -> Array:
        run, circuit = cores[core]
        on_bus = decoded_runs[run].passes[: hw.LINK_OUTPUT, owners[run, circuit]]
        return np.asarray(run * hw.LINK_OUTPUT + np.flatnonzero(on_bus))

    return Floorplan(
        frames=_frames(decoded_runs, origins),
        cores=centres[in_use],
        idle=centres[~in_use],
        names=names,
        holds=holds,
        usage={"synapses": (np.reshape(synapses, owners.shape)[in_use], hw.ROWS)},
        links=bus_ends.reshape(-1, 2, 2),
        load=np.ravel(bus_loads),
        load_unit="events on a bus if every sender fires once",
        route=route,
        core_height=_CIRCUIT_HEIGHT,
        core_labels=[circuit for _, circuit in cores],
        link_names=_bus_names(decoded_runs),
        link_words=("bus", "buses"),
        labels=[label for origin in origins for label in _labels(origin)],
        key=_KEY,
    )


def _bus_names(decoded_runs: Sequence[DecodedRun]) -> list[str]:
    names = [hw.bus_name(*divmod(output, hw.BUSES)) for output in range(hw.LINK_OUTPUT)]
    if len(decoded_runs) == 1:
        return names
    return [f"{name} of {decoded.name}" for decoded in decoded_runs for name in names]


def _labels(origin: Array) -> Iterator[Label]:
    """The buses and the rows of one run."""
    x, y = origin
    for output, (top, bottom) in enumerate(_bus_ends()):
        beside_x, beside_y = origin + (top + bottom) / 2 - (_BUS_PITCH / 2, 0)
        yield Label(f"bus {output % hw.BUSES}", beside_x, beside_y, _LABEL_HEIGHT, is_upright=True)
    for array_top in _ARRAY_TOPS:
        for row in _LABELLED_ROWS:
            middle = array_top + (row + 0.5) * _ARRAY_HEIGHT / hw.ROWS
            yield Label(f"row {row}", x + _WIDTH + _GAP, y + middle, _LABEL_HEIGHT, align="left")


def _origins(runs: int) -> Array:
    """The runs lie in a grid that is about square."""
    across = math.ceil(math.sqrt(runs)) or 1
    row, column = np.divmod(np.arange(runs), across)
    return np.asarray(np.column_stack([column, row]) * _RUN_SIZE)


def _circuit_centres() -> Array:
    hemisphere, column = np.divmod(np.arange(hw.CIRCUITS), hw.COLUMNS)
    x = (column + 0.5) * PITCH
    y = (hemisphere - 0.5) * (_CIRCUIT_HEIGHT + 1)
    return np.column_stack([x, y])


def _bus_ends() -> Array:
    hemisphere, bus = np.divmod(np.arange(hw.LINK_OUTPUT), hw.BUSES)
    top = np.column_stack([-(bus + 1) * _BUS_PITCH, _ARRAY_TOPS[hemisphere]])
    bottom = top + np.array([0, _ARRAY_HEIGHT])
    return np.stack([top, bottom], axis=1)


def _frames(decoded_runs: Sequence[DecodedRun], origins: Array) -> list[Frame]:
    frames = []
    for run, decoded in enumerate(decoded_runs):
        x, y = origins[run]
        for hemisphere, name in enumerate(hw.HEMISPHERE_NAMES):
            label = f"{decoded.name}, {name} array" if len(decoded_runs) > 1 else f"{name} array"
            weights = _signed_weights(decoded, hemisphere) if run < _MOST_PICTURES else None
            frames.append(Frame.box(label, x, y + _ARRAY_TOPS[hemisphere], _WIDTH, _ARRAY_HEIGHT, weights))
    return frames


def _signed_weights(decoded: DecodedRun, hemisphere: int) -> Array:
    inhibits = decoded.image.row_modes[hemisphere] == hw.ROW_MODES.index("inhibitory")
    return np.asarray(decoded.image.weights[hemisphere].astype(np.int8) * np.where(inhibits, -1, 1)[:, None])
