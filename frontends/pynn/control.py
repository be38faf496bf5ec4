"""The functions that start, run and end a simulation."""

from dataclasses import replace
from typing import Any

from pyNN import common
from pyNN.connectors import FixedProbabilityConnector
from pyNN.recording import get_io

from axonc.compiler.diagnostics import InputError
from axonc.frontends.pynn import simulator
from axonc.frontends.pynn.populations import Population, core_limit
from axonc.frontends.pynn.projections import Projection
from axonc.frontends.pynn.simulator import DEFAULT_SEED, Settings, script_line, state
from axonc.frontends.pynn.synapses import StaticSynapse


def setup(timestep: float = 0.1, min_delay: float | str = "auto", **extra: Any) -> int:
    """Starts afresh. Of the extra arguments, those that are meant for other back ends are ignored."""
    if not timestep > 0:
        raise InputError(f"the timestep must be above 0 ms, not {timestep}", script_line())
    common.setup(timestep, min_delay, **extra)
    settings = Settings(
        timestep=float(timestep),
        min_delay=min_delay,
        max_delay=extra.get("max_delay", "auto"),
        seed=extra.get("rng_seed", DEFAULT_SEED),
        threads=extra.get("threads"),
        engine=extra.get("engine"),
        target=extra.get("target"),
        options=dict(extra.get("options", {})),
        reports_given_times=extra.get("spike_precision") != "on_grid",
    )
    state.clear(replace(settings, **state.overrides))
    # Default labels name the random streams, so they must not depend on earlier simulations.
    common.Population._nPop = 0
    return state.mpi_rank


def end(compatible_output: bool = True) -> None:
    """Writes the files that `record` was given. Recordings and weights can still be read afterwards."""
    for population, variables, filename in state.write_on_end:
        population.write_data(get_io(filename), variables)
    state.write_on_end = []


_, _run_with_callbacks = common.build_run(simulator)


def run_until(time_point: float, callbacks: Any = None) -> float:
    if state.on_run:
        state.on_run(time_point)
    return float(_run_with_callbacks(time_point, callbacks))


def run(simtime: float, callbacks: Any = None) -> float:
    return run_until(state.t + simtime, callbacks)


def set_number_of_neurons_per_core(neuron_type: Any, max_permitted: Any) -> None:
    """As on sPyNNaker, it applies to the populations of this cell type that are made later."""
    state.neurons_per_core[neuron_type] = core_limit(max_permitted)


def record_v(source: Any, filename: str) -> None:
    record(["v"], source, filename)


def record_gsyn(source: Any, filename: str) -> None:
    record(["gsyn_exc", "gsyn_inh"], source, filename)


run_for = run
reset = common.build_reset(simulator)
get_current_time, get_time_step, get_min_delay, get_max_delay, num_processes, rank = common.build_state_queries(
    simulator
)
create = common.build_create(Population)
connect = common.build_connect(Projection, FixedProbabilityConnector, StaticSynapse)
record = common.build_record(simulator)
