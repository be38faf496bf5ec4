"""A target's own figures, which JSON holds under short keys, in words and with their units."""

from collections.abc import Iterator, Mapping
from typing import Any

from axonc.report.description.blocks import Block, Figures
from axonc.report.description.numbers import percent, quantity

_MOST_VALUES = 8  # of a figure that is a list
_UNITS = {"joules": "J", "seconds": "s", "watts": "W"}  # a key that has one of these words holds such a quantity
_QUANTITIES = {"joules": "energy", "seconds": "time", "watts": "power"}

# The keys whose own words would not do.
_NAMES = {
    "bus_load": "mean load of the busiest bus",
    "busy_tasklets": "tasklets that have work",
    "code_instructions": "instructions in the kernel",
    "compute": "computing",
    "delay_cores": "cores that only delay spikes",
    "dma": "waiting for DMA",
    "generated_on_chip": "sources that the chip generates",
    "instructions": "instructions are",
    "launch": "launching the kernel",
    "link_hops_if_all_fire": "link hops if every neuron fires once",
    "link_load": "mean load of the busier link with the host",
    "machine": "chips of the machine",
    "messages_if_all_fire": "messages if every neuron fires once",
    "overflows": "overflows of fixed-point numbers",
    "peak_bus_load": "peak load of any bus",
    "pessimistic_step_seconds": "time a step, at worst",
    "processor_load": "load of the busiest plasticity processor",
    "runs": "runs of the chip",
    "slowdown": "times slower than real time",
    "speedup": "times faster than real time",
    "state_in": "the neurons' state is in",
    "static_joules": "static energy",
    "steps_per_exchange": "steps between exchanges with the host",
    "tiles": "most tiles on a DPU",
    "transfers": "transfers with the host",
}


def figures(named: Mapping[str, Any]) -> list[Block]:
    """Tables, and figures that are zero or empty, are left to --json."""
    rows = list(_rows(named))
    return [Figures(rows)] if rows else []


def _rows(named: Mapping[str, Any]) -> Iterator[tuple[str, str]]:
    for key, value in named.items():
        is_table = isinstance(value, list) and any(isinstance(entry, Mapping) for entry in value)
        if not value or is_table:
            continue
        if isinstance(value, Mapping):
            yield from ((f"{_name(key)}, {_name(part)}", _value(key, own)) for part, own in value.items() if own)
        else:
            yield _name(key), _value(key, value)


def _name(key: str) -> str:
    """Unless it is listed, "neurons_joules" is the "energy of neurons", and "seconds_per_step" the "time a step"."""
    if key in _NAMES:
        return _NAMES[key]
    *subject, last = key.replace("_per_", "_a_").split("_")
    if last in _QUANTITIES and subject:
        return f"{_QUANTITIES[last]} of {' '.join(subject)}"
    words = [_QUANTITIES.get(word, word) for word in (*subject, last)]
    return " ".join(words).replace("dpu", "DPU")


def _value(key: str, value: object) -> str:
    if isinstance(value, list):
        shown = ", ".join(_value(key, entry) for entry in value[:_MOST_VALUES])
        return shown if len(value) <= _MOST_VALUES else f"{shown} and {len(value) - _MOST_VALUES:,} more"
    if isinstance(value, bool):
        return "yes" if value else "no"
    if not isinstance(value, int | float):
        return str(value)
    words = key.split("_")
    for word in words:
        if word in _UNITS:
            return quantity(value, _UNITS[word])
    if words[-1] == "load":
        return percent(value)
    return f"{value:,.0f}" if value >= 1000 else f"{value:.4g}"
