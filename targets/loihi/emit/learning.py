"""Fills the learning engine's tables. Learning formats, axons and synapses follow a core's static ones."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from axonc.compiler.arrays import starts
from axonc.compiler.ir.network import Network
from axonc.compiler.ir.types import Array
from axonc.targets.loihi.emit.lists import pack_lists
from axonc.targets.loihi.format.learning_engine import STREAM_KEYS, ChipRule
from axonc.targets.loihi.format.learning_tables import EPOCH, LEARNING_AXON, PRODUCT, RULE, TRACE, TRACE_GROUPS
from axonc.targets.loihi.format.tables import FORMAT, INPUT_AXON
from axonc.targets.loihi.map.learning import LearningLine


def with_learning_rows(static: dict[str, Array], line: LearningLine, start: int, stop: int) -> dict[str, Array]:
    """Adds to the static tables of the core that holds this run."""
    if line.first_synapse[start] == line.first_synapse[stop]:
        return static
    tables = dict(static)
    for name, words in _core_tables(line, start, stop, {name: len(rows) for name, rows in static.items()}).items():
        tables[name] = np.concatenate([static[name], words]) if name in static else words
    return tables


def plastic_connections(network: Network) -> list[dict[str, Any]]:
    """What the host knows of each plastic projection: its name, its two populations and its random streams."""
    return [
        {
            "name": projection.name,
            "source": projection.pre.population,
            "target": projection.post.population,
            "stream_keys": [int(projection.plasticity.params[key]) for key in STREAM_KEYS],
        }
        for projection in network.plastic.values()
        if projection.plasticity
    ]


def _core_tables(line: LearningLine, start: int, stop: int, static_rows: dict[str, int]) -> dict[str, Array]:
    axons = line.axons(start, stop)
    lists = line.layout(start, stop)
    rules, configurations = line.rules_and_traces(axons)
    connection, reward, _ = line.axon_parts(axons)
    programs = [line.programs[rule] for rule in rules]
    first_word = static_rows.get("synapses", 0) + starts(lists.list_span)[:-1]
    format_fields = lists.fields | lists.rule_fields
    return {
        "formats": FORMAT.pack(**format_fields, rule=np.arange(lists.format_count) + 1),
        "input_axons": INPUT_AXON.pack(first_word=first_word, words=lists.list_span),
        "synapses": pack_lists(lists, static_rows.get("formats", 0)),
        "epoch": EPOCH.pack(steps=[programs[0].fields["epoch"]]),
        "rules": np.array([RULE.pack(**program.row("", RULE.fields)) for program in programs]),
        "products": _product_rows(programs),
        "post_traces": _trace_rows(programs, "post_traces"),
        "pre_traces": _trace_rows([line.programs[number] for number in configurations], "pre_traces"),
        "learning_axons": LEARNING_AXON.pack(
            axon=static_rows.get("input_axons", 0) + np.arange(len(axons)),
            pre_traces=np.searchsorted(configurations, line.traces_of[connection]),
            reward=reward,
            connection=connection,
        ),
    }


def _product_rows(programs: Sequence[ChipRule]) -> Array:
    rows = [PRODUCT.pack(**product) for program in programs for product in program.products]
    return np.array(rows, PRODUCT.dtype)


def _trace_rows(programs: Sequence[ChipRule], table: str) -> Array:
    rows = [TRACE.pack(**program.trace(trace)) for program in programs for trace in TRACE_GROUPS[table]]
    return np.array(rows, TRACE.dtype)
