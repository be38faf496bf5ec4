import dataclasses
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

from axonc.compiler.diagnostics import DoesNotFit
from axonc.targets.spinnaker.emulate.walk import walk
from axonc.targets.spinnaker.format.machine_json import machine_text
from axonc.targets.spinnaker.hardware import SPINNAKER1, SPINNAKER2
from axonc.targets.spinnaker.map.fabric.mapping import map_cores
from axonc.targets.spinnaker.map.machine_choice import MachineChoice
from support.fabric import cores_of, follow, grid, scattered

ANY = MachineChoice(SPINNAKER1)


def mapped(cores, choice=ANY):
    """The mapping, once it is seen to be legal and to deliver every key to its audience alone."""
    mapping = map_cores(cores, choice)
    machine, x, y, p = mapping.machine, mapping.x, mapping.y, mapping.p
    spot = x << 16 | y << 8 | p
    assert machine.has_core(x, y, p).all()
    assert len(set(spot)) == len(cores)
    assert all(len(table) <= machine.router_entries[chip] for chip, table in mapping.tables.items())
    assert all(usage.used <= usage.capacity for usage in mapping.usage)
    walked = walk(machine, mapping.tables, x, y, mapping.key, 1 << cores.key_bits)
    found = walked.deliveries
    expected = np.concatenate([core << 24 | spot[cores.audiences[of]] for core, of in enumerate(cores.audience)])
    arrived = found.source.astype(int) << 24 | found.x << 16 | found.y << 8 | found.p
    assert np.array_equal(np.sort(arrived), np.sort(expected))
    assert (len(walked.lost), len(walked.crossings)) == (0, mapping.link_hops)
    assert walked.link_load(cores.packets)[1].max(initial=0) == mapping.link_load
    for core in range(0, len(cores), len(cores) // 20 + 1):
        audience = cores.audiences[cores.audience[core]]
        last_key = mapping.key[core] + (1 << cores.key_bits[core]) - 1
        reached, _ = follow(machine, mapping.tables, x[core], y[core], last_key)
        assert reached == sorted(zip(x[audience], y[audience], p[audience], strict=True))
    return mapping


def small_routers(entries, shape=None):
    return MachineChoice(dataclasses.replace(SPINNAKER1, router_entries=entries), shape)


def test_the_grid_takes_few_hops_in_any_order():
    (hops,) = {mapped(grid(20, seed)).link_hops for seed in (None, 1, 2)}
    assert hops <= 600


def test_a_random_network_takes_fewer_hops_than_with_the_official_tools():
    mapping = mapped(scattered(1000, 32))
    assert (mapping.machine.width, mapping.machine.height) == (16, 16)
    assert mapping.link_hops < 41_058


def test_a_network_on_which_the_official_tools_overflow_fits():
    mapping = mapped(scattered(2000, 96), MachineChoice(SPINNAKER1, "16x16"))
    assert mapping.figures["largest_routing_table"] <= 1023


def test_large_populations_joined_all_to_all_need_few_entries():
    mapping = mapped(cores_of([np.arange(600)], group=[0] * 450 + [1] * 150, audience=[0] * 600))
    assert mapping.figures["largest_routing_table"] < 100


def test_one_key_and_mask_cover_a_group():
    group = np.array([5, 5, 5, 2, 9, 9, 5, 9, 9, 9])
    mapping = mapped(cores_of([[0]] * 10, group=group, key_bits=[6, 6, 6, 11, 3, 3, 2, 3, 3, 3]))
    for number, block_bits in {5: 8, 2: 11, 9: 6}.items():
        block = mapping.key >> block_bits
        assert np.array_equal(block == block[group == number][0], group == number)
    assert (mapping.key[group == 5] % 256).tolist() == [0, 64, 128, 192]


@pytest.mark.parametrize(("cores", "size"), [(1, (8, 8)), (759, (8, 8)), (760, (16, 16))])
def test_the_machine_is_the_smallest_that_fits(cores, size):
    assert mapped(cores_of([[]] * cores)).machine.cores.shape == size


def test_sdram_limits_the_cores_of_a_chip():
    assert mapped(cores_of([np.arange(30)] * 30, sdram=40_000_000)).chips == 10


@pytest.mark.parametrize("shape", ["spinn3", "8x8", "12x12", "24x16", "240x240"])
def test_faults_are_avoided(shape):
    rng = np.random.default_rng(1)
    side = 2 if shape == "spinn3" else 4
    dead_links = tuple(map(tuple, rng.integers(0, (side, side, 6), (side**2, 3)).tolist()))
    choice = MachineChoice(SPINNAKER1, shape, None, ((1, 1),), ((1, 0, 5),), dead_links)
    mapping = mapped(scattered(40 if shape == "spinn3" else 400, 5), choice)
    assert (1, 1) not in mapping.tables


def test_a_torus_takes_fewer_hops_than_the_same_boards_unwrapped():
    cores = scattered(2200, 2)
    wrapped, flat = (mapped(cores, MachineChoice(SPINNAKER1, shape)).link_hops for shape in ("12x12", "16x16"))
    assert wrapped < flat


@pytest.mark.parametrize(("cores", "size"), [(148, (1, 1)), (500, (8, 8))])
def test_spinnaker2(cores, size):
    assert mapped(scattered(cores, 4), MachineChoice(SPINNAKER2)).machine.cores.shape == size


@pytest.mark.parametrize("shape", [None, "8x8"])
def test_an_overflow_spreads_the_cores(shape):
    cores = scattered(200, 12)
    roomy = mapped(cores)
    tight = mapped(cores, small_routers(int(0.75 * roomy.figures["largest_routing_table"]), shape))
    assert tight.chips > roomy.chips


def test_only_the_cores_with_a_large_fan_in_are_spread():
    rng = np.random.default_rng(0)
    mapping = mapped(cores_of([rng.choice(16, 4, replace=False) for _ in range(600)]), small_routers(150))
    assert "cores are spread over more chips" in mapping.figures["routing_remedies"]
    assert mapping.chips < 60


def test_one_small_router_is_spared_by_routes_and_keys(tmp_path):
    cores = scattered(700, 6)
    roomy = mapped(cores)
    roomy.machine.router_entries[4, 4] = len(roomy.tables[4, 4]) * 0.7
    (tmp_path / "m.json").write_text(machine_text(roomy.machine))
    tight = mapped(cores, MachineChoice(SPINNAKER1, file=tmp_path / "m.json"))
    assert (tight.x == roomy.x).all()
    assert tight.figures["routing_remedies"]


@pytest.mark.parametrize(
    ("cores", "choice", "message"),
    [
        (cores_of([[]] * 64), MachineChoice(SPINNAKER1, "spinn3"), "needs 64 cores(.|\n)*63 free cores"),
        (cores_of([[]], sdram=200_000_000), ANY, "needs 200,000,000 bytes; a chip has 123,469,792"),
        (cores_of([[]] * 3, key_bits=31), ANY, "more keys"),
        (scattered(60, 8), small_routers(10, "spinn3"), "overflows(.|\n)*it has 10"),
    ],
)
def test_refusals(cores, choice, message):
    with pytest.raises(DoesNotFit, match=message):
        map_cores(cores, choice)


def test_a_few_hundred_cores_are_mapped_without_numba_and_just_as_with_it():
    program = f"""
import sys
sys.path.insert(0, {str(Path(__file__).parents[4])!r})
from axonc.compiler import jit
from axonc.targets.spinnaker.hardware import SPINNAKER1
from axonc.targets.spinnaker.map.machine_choice import MachineChoice
from axonc.targets.spinnaker.map.fabric import mapping
from support.fabric import grid

def result():
    found = mapping.map_cores(grid(20), MachineChoice(SPINNAKER1))
    return found.key.tolist(), found.x.tolist(), [table.key.tolist() for table in found.tables.values()]

interpreted = result()
print("numba" in sys.modules or "scipy" in sys.modules)
jit.INTERPRETED_WORK = 0
print(result() == interpreted, "numba" in sys.modules)
"""
    printed = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True, check=True).stdout
    assert printed.split() == ["False", "True", "True"]
