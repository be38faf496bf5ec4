"""What a script gets that imports `pyNN.spiNNaker`: the back end, with sPyNNaker's meanings and extras."""

from typing import Any, NoReturn

from pyNN.space import Cuboid, Grid2D, Grid3D, Line, RandomStructure, Sphere

from axonc.compiler.diagnostics import InputError
from axonc.frontends.pynn import (
    backend,
    cells,
    control,
    neuromodulation,
    populations,
    projections,
    structural,
    synapses,
)
from axonc.frontends.pynn.extra_models import (
    Izhikevich,
    RecordsCurrents,
    SpikeNearestPairRule,
    lacking,
)
from axonc.frontends.pynn.neuromodulation import Neuromodulation
from axonc.frontends.pynn.simulator import script_line, state
from axonc.frontends.pynn.structural import StructuralMechanismStatic, StructuralMechanismSTDP

_DEFAULT_TIMESTEP = 1.0  # ms; what sPyNNaker takes for a timestep of None
# Arguments that say where and how sPyNNaker runs a population. They change no result.
_PLACEMENT = (
    "additional_parameters",
    "allow_delay_extensions",
    "incoming_spike_buffer_size",
    "max_rate",
    "n_synapse_cores",
    "ring_buffer_sigma",
    "seed",
    "spikes_per_second",
    "splitter",
)


def setup(timestep: float | None = 0.1, min_delay: Any = "auto", max_delay: Any = None, **extra: Any) -> int:
    rank = control.setup(timestep or _DEFAULT_TIMESTEP, min_delay or "auto", max_delay=max_delay or "auto", **extra)
    state.settings.follows_nest = False
    state.settings.reports_given_times = False
    if state.settings.min_delay == "auto":
        state.settings.min_delay = state.dt
    return rank


def name() -> str:
    return "axonc"


def _ignored(*_: Any, **__: Any) -> None:
    """axonc's mapper makes this choice."""


get_machine = set_number_of_synapse_cores = set_allow_delay_extensions = _ignored


class _Placed:
    set_model_n_synapse_cores = set_model_allow_delay_extensions = staticmethod(_ignored)


class IF_curr_exp(RecordsCurrents, _Placed, cells.IF_curr_exp):
    pass


class IF_curr_alpha(RecordsCurrents, _Placed, cells.IF_curr_alpha):
    pass


class IF_cond_exp(_Placed, cells.IF_cond_exp):
    pass


class AdditiveWeightDependence(synapses.AdditiveWeightDependence):
    is_absolute = True


class Population(populations.Population):
    add_placement_constraint = _ignored

    def __init__(self, size: Any, *arguments: Any, neurons_per_core: Any = None, **options: Any) -> None:
        kept = {key: value for key, value in options.items() if key not in _PLACEMENT}
        super().__init__(int(size) if isinstance(size, float) else size, *arguments, **kept)
        if neurons_per_core is not None:
            self.set_max_atoms_per_core(neurons_per_core)

    def set_max_atoms_per_core(self, max_atoms_per_core: Any) -> None:
        self.neurons_per_core = populations.core_limit(max_atoms_per_core)


class Projection(projections.Projection):
    def __new__(cls, *arguments: Any, **options: Any) -> Any:
        """Some types of synapse need a kind of their own."""
        synapse_type = options.get("synapse_type", arguments[3] if len(arguments) > 3 else None)
        if isinstance(synapse_type, Neuromodulation):
            return super().__new__(_DopamineProjection)
        if isinstance(synapse_type, StructuralMechanismStatic | StructuralMechanismSTDP):
            return super().__new__(_RewiringProjection)
        return super().__new__(cls)

    def __init__(self, *arguments: Any, download_synapses: bool = False, **options: Any) -> None:
        super().__init__(*arguments, **options)

    def _guess_receptor_type(self) -> None:
        self.receptor_type = "excitatory"


class _DopamineProjection(Projection):
    def __init__(
        self,
        presynaptic_population: Any,
        postsynaptic_population: Any,
        connector: Any,
        synapse_type: Any = None,
        source: str | None = None,
        receptor_type: str = "reward",
        *others: Any,
        **options: Any,
    ) -> None:
        ends = (presynaptic_population, postsynaptic_population)
        super().__init__(*ends, connector, synapse_type, source, None, *others, **options)
        self.receptor_type = receptor_type  # which PyNN would look for among the cell's


class _RewiringProjection(structural.RewiringProjection, Projection):
    pass


DistanceDependentFormation = structural.DistanceDependentFormation
RandomByWeightElimination = structural.RandomByWeightElimination
RandomSelection = structural.RandomSelection


class _ExternalDevices:
    def __getattr__(self, name: str) -> NoReturn:
        if name.startswith("__"):
            raise AttributeError(name)
        help = "leave out live input and output, and record the populations"
        raise InputError(f"axonc has no external_devices.{name}: it talks to a running board", script_line(), help=help)


external_devices = _ExternalDevices()


def __getattr__(name: str) -> Any:
    """The rest is the standard back end. Any other of sPyNNaker's classes is refused at the line that uses it."""
    if name in _STANDARD_NAMES:
        return getattr(backend, name)
    if not name[:1].isupper():
        raise AttributeError(f"axonc has no '{name}' of sPyNNaker")
    return lacking(name)


_STANDARD_NAMES = [name for name in vars(backend) if not name.startswith("_")]
__all__ = [*_STANDARD_NAMES, *(name for name in globals() if name[0].isupper() or name.startswith("set_"))]
__all__ += ["external_devices", "name"]
