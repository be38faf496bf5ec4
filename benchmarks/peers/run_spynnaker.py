"""Maps a network with sPyNNaker on its virtual board, and prints the seconds that it took as JSON.

A network is the name of a standard one, or an .npz file of the edges between columns, or with --compress one of
routing tables. No board is needed, and none is contacted.
"""

import argparse
import json
import os
import sys
import tempfile
import time
from pathlib import Path

import networks
import numpy as np

NEURONS_PER_CORE = 256
COLUMN_PROBABILITY = 0.02
LINK_STEPS = ((1, 0), (1, 1), (0, 1), (-1, 0), (-1, -1), (0, -1))  # the first bits of a route
SETTINGS = """[Machine]
version = 5
virtual_board = True
machine_name = None
spalloc_server = None
remote_spinnaker_url = None
[Mapping]
virtual_compressor = PairCompressor
router_table_compress_as_far_as_possible = True
[Logging]
default = error
"""


class Compressed(BaseException):
    """Ends `run` once the routing tables are made. It carries them."""


def build_standard(sim, name: str) -> None:
    model = networks.MODELS[name](np.random.default_rng(1))
    cells = model.cells
    parameters = {"cm": cells.c_m / 1000, "tau_m": cells.tau_m, "tau_refrac": cells.t_ref}
    parameters |= {"v_rest": cells.v_rest, "v_thresh": cells.v_thresh, "v_reset": cells.v_reset}
    parameters |= {"tau_syn_E": cells.tau_exc, "tau_syn_I": cells.tau_inh}
    groups = []
    for v, bias, drive in model.groups:
        groups.append(sim.Population(len(v), sim.IF_curr_exp(i_offset=bias / 1000, **parameters)))
        if drive:
            sources = sim.Population(len(v), sim.SpikeSourcePoisson(rate=drive.sources * drive.rate))
            synapse = sim.StaticSynapse(weight=drive.weight / 1000, delay=networks.DT)
            sim.Projection(sources, groups[-1], sim.OneToOneConnector(), synapse)

    def varied(mean: float, spread: float, least: float):
        return sim.RandomDistribution("normal_clipped", mu=mean, sigma=mean * spread, low=least, high=4 * mean)

    for link in model.links:
        source = groups[link.source]
        weight = abs(link.weight) / 1000
        delay = max(link.delay, sim.get_time_step())
        if link.varies:
            weight = varied(weight, networks.WEIGHT_SPREAD, 0)
            delay = varied(delay, networks.DELAY_SPREAD, networks.DT)
        for target in groups if link.target is None else [groups[link.target]]:
            # sPyNNaker 7.4.1 cannot draw a fixed total on the host.
            probability = link.amount if link.rule == "probability" else link.amount / (source.size * target.size)
            connector = sim.FixedProbabilityConnector(probability)
            receptor = "excitatory" if link.weight > 0 else "inhibitory"
            sim.Projection(source, target, connector, sim.StaticSynapse(weight, delay), receptor_type=receptor)


def build_columns(sim, path: Path) -> None:
    edges = np.load(path)
    columns = [sim.Population(NEURONS_PER_CORE, sim.IF_curr_exp()) for _ in range(edges["pre"].max() + 1)]
    for pre, post in zip(edges["pre"].tolist(), edges["post"].tolist(), strict=True):
        connector = sim.FixedProbabilityConnector(COLUMN_PROBABILITY)
        sim.Projection(columns[pre], columns[post], connector, sim.StaticSynapse(weight=0.1, delay=1.0))


def link_hops(view) -> int:
    """Those of one packet from each core that sends, by the tables before compression."""
    machine = view.get_machine()
    tables = {}
    for table in view.get_uncompressed().routing_tables:
        entries = [(entry.key, entry.mask, entry.spinnaker_route) for entry in table.multicast_routing_entries]
        tables[table.x, table.y] = np.array(entries).reshape(-1, 3).T

    def hops_from(x: int, y: int, key: int, straight_on: int) -> int:
        keys, masks, routes = tables.get((x, y), np.zeros((3, 0), int))
        matches = routes[key & masks == keys]
        route = matches[0] if len(matches) else straight_on
        total = 0
        for link, (dx, dy) in enumerate(LINK_STEPS):
            if route >> link & 1:
                total += 1 + hops_from((x + dx) % machine.width, (y + dy) % machine.height, key, 1 << link)
        return total

    total = 0
    for partition in view.iterate_partitions():
        for vertex in partition.pre_vertex.splitter.get_out_going_vertices(partition.identifier):
            place = view.get_placement_of_vertex(vertex)
            total += hops_from(place.x, place.y, view.get_routing_infos().get_key_from(vertex, partition.identifier), 0)
    return total


def map_network(arguments: argparse.Namespace) -> dict:
    import spynnaker.pyNN as sim
    from pacman.exceptions import MinimisationFailedError
    from spinn_front_end_common.interface.abstract_spinnaker_base import AbstractSpinnakerBase
    from spynnaker.pyNN.data import SpynnakerDataView

    if arguments.map_only:  # sPyNNaker has no option for that, and writes the cores' data right after this step
        compress = AbstractSpinnakerBase._do_early_compression

        def compress_and_stop(simulator, name):
            try:
                tables = compress(simulator, name)
            except MinimisationFailedError:
                tables = None
            raise Compressed(tables)

        AbstractSpinnakerBase._do_early_compression = compress_and_stop

    started = time.perf_counter()
    # At a shorter step sPyNNaker gives the synapses cores of their own. Only the microcircuit's delays need one.
    sim.setup(timestep=networks.DT if arguments.network.name == "microcircuit" else 1.0)
    sim.set_number_of_neurons_per_core(sim.IF_curr_exp, NEURONS_PER_CORE)
    if arguments.network.suffix:
        build_columns(sim, arguments.network)
    else:
        build_standard(sim, arguments.network.name)
    tables = None
    try:
        sim.run(100)
    except Compressed as stop:
        (tables,) = stop.args
    result = {"seconds": time.perf_counter() - started}
    if arguments.figures:
        placements = SpynnakerDataView.iterate_placemements()
        result["chips"] = len({(place.x, place.y) for place in placements if place.vertex.app_vertex})
        result["link_hops"] = link_hops(SpynnakerDataView)
        result["largest_table"] = tables and max(table.number_of_entries for table in tables.routing_tables)
    return result


def compress_tables(path: Path) -> dict:
    """The file has an array for each table, of its keys, masks, routes, and whether each entry is a default route."""
    from pacman.config_setup import unittest_setup
    from pacman.data.pacman_data_writer import PacmanDataWriter
    from pacman.model.routing_tables import MulticastRoutingTables, UnCompressedMulticastRoutingTable
    from pacman.operations.router_compressors import pair_compressor
    from spinn_machine import MulticastRoutingEntry, RoutingEntry
    from spinn_utilities.config_holder import set_config

    unittest_setup()
    set_config("Machine", "version", "5")
    set_config("Mapping", "router_table_compress_as_far_as_possible", "True")
    writer = PacmanDataWriter.mock()
    seconds = 0.0
    sizes = []
    for columns in np.load(path).values():
        table = UnCompressedMulticastRoutingTable(0, 0)
        for key, mask, route, is_default in columns.T.tolist():
            way = RoutingEntry(spinnaker_route=route, defaultable=bool(is_default))
            table.add_multicast_routing_entry(MulticastRoutingEntry(key, mask, way))
        writer.set_uncompressed(MulticastRoutingTables([table]))
        writer.set_precompressed(MulticastRoutingTables([table]))
        started = time.perf_counter()
        (compressed,) = pair_compressor(accept_overflow=True).routing_tables
        seconds += time.perf_counter() - started
        sizes.append(compressed.number_of_entries)
    return {"seconds": seconds, "sizes": sizes}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("network", type=lambda text: Path(text).resolve())
    parser.add_argument("--map-only", action="store_true", help="stops before any synapse is drawn")
    parser.add_argument("--figures", action="store_true", help="with --map-only: also counts chips, hops and entries")
    parser.add_argument("--compress", action="store_true")
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        # The user's own settings might name a real board, so sPyNNaker is given a home that has only these.
        os.environ.update(HOME=folder, XDG_CONFIG_HOME=f"{folder}/user", XDG_CONFIG_DIRS=f"{folder}/site")
        os.chdir(folder)
        for name in ("spynnaker.cfg", ".spynnaker.cfg"):
            Path(name).write_text(SETTINGS)
        result = compress_tables(arguments.network) if arguments.compress else map_network(arguments)
    print("\n" + json.dumps(result))
    sys.stdout.flush()
    os._exit(0)  # sPyNNaker's own exit would write reports into the folder


if __name__ == "__main__":
    main()
