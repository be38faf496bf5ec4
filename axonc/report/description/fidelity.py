"""Whether a build is faithful: each population beside the model as written, and the reasons for any fault."""

from collections.abc import Sequence
from dataclasses import replace

from axonc.report.description.blocks import (
    Block,
    Item,
    Items,
    Note,
    Result,
    Section,
    Table,
    table_of,
    verdict,
    yes_or_no,
)
from axonc.report.description.numbers import counted, percent

_MOST_FAULTS = 5  # that a terminal shows
_MOST_RATES = 6  # of an analog chip's populations

_MEANINGS = {
    "as written": "The mean rate of the model as written",
    "on the chip": "The mean rate in the chip's arithmetic",
    "same step": "The share of spikes that both runs have on the same neuron and step, over the whole run",
    "differs from step": "The first step, in any trial, in which the spikes differ",
    "count error": "The spikes that neurons gain or lose in a trial, as a share of those as written",
    "own error": "The count error when the layer is fed the spikes of the model as written",
    "same winner": "The share of trials in which the same neuron wins",
    "RMS error": "The error of each recorded or learned variable, over its RMS value",
    "judged by": "What had to agree. Statistics judge a population whose spike times change with any slight change",
}


def faithful(result: Result) -> Section:
    blocks: list[Block] = [*_faults(result)]
    if result["populations"]:
        blocks.append(_populations(result))
    if result["virtual_chips"]:
        blocks.append(Note("These figures are of an ideal chip, which has no mismatch."))
    departure = result["first_departure"]
    if result["layers"] and departure:
        blocks.append(Note(f"The spikes first differ in '{departure['population']}', in step {departure['step']:,}."))
        blocks.append(Note("Count error is spikes gained or lost. Own error is the same, on the input as written."))
    if result["faithful"]:
        return verdict("Faithful", True, "The build behaves like the model as written.", blocks)
    return verdict("Faithful", False, "This run does not show that the build behaves like the model.", blocks)


def analog_chips(result: Result) -> list[Section]:
    chips = result["virtual_chips"]
    if not chips:
        return []
    items = []
    for name, populations in chips.items():
        faults = faults_of(populations)
        rates = [f"{own['name']} {own['lowered_rate']:.3g} Hz" for own in populations[:_MOST_RATES]]
        answer = "NOT faithful" if faults else "faithful"
        items.append(Item(f"{name}: {answer} ({', '.join(rates)})", reasons=faults))
    passing = sum(not item.reasons for item in items)
    sentence = "Each is emulated with a mismatch of its own."
    section = Section("Faithful on analog chips", sentence, [Items(items)], f"{passing} of {len(chips)}", "good")
    if passing == len(chips):
        return [section]
    return [replace(section, tone="warning" if result["faithful"] else "bad")]


def faults_of(populations: Sequence[Result]) -> list[str]:
    return [f"'{population['name']}' {fault}" for population in populations for fault in population["faults"]]


def _faults(result: Result) -> list[Items]:
    """Those of the whole run, and then each population's with their likely causes."""
    of_populations = set(faults_of(result["populations"]))
    items = [Item(fault) for fault in result["faults"] if fault not in of_populations]
    for population in result["populations"]:
        if population["faults"]:
            causes = [f"likely cause: {cause}" for cause in result["likely_causes"].get(population["name"], ())]
            items.append(Item(f"'{population['name']}' {'; '.join(population['faults'])}", reasons=causes))
    return [Items(items, "bad", most=_MOST_FAULTS)] if items else []


def _populations(result: Result) -> Table:
    """Those with a fault come first, and sources last."""
    populations = sorted(result["populations"], key=lambda own: (not own["faults"], own["judged_by"] == "rate"))
    faulty = sum(bool(population["faults"]) for population in populations)
    layers = {layer["name"]: layer for layer in result["layers"]}
    rows = [_row(population, layers.get(population["name"]), faulty > 0) for population in populations]
    return table_of(rows, _MEANINGS, bad_rows=list(range(faulty)))


def _row(population: Result, layer: Result | None, has_verdict: bool) -> dict[str, str | None]:
    def share(key: str) -> str | None:
        return None if population[key] is None else percent(population[key])

    trace_errors = [f"{variable} {percent(error)}" for variable, error in population["trace_errors"].items()]
    first_difference = population["first_difference"]
    return {
        "population": population["name"],
        "faithful": yes_or_no(not population["faults"]) if has_verdict else None,
        "as written": f"{population['rate']:.4g} Hz",
        "on the chip": f"{population['lowered_rate']:.4g} Hz",
        "same step": share("coincidence"),
        "differs from step": None if first_difference is None else f"{first_difference:,}",
        "count error": percent(layer["total"]) if layer else None,
        "own error": percent(layer["own"]) if layer else None,
        "same winner": share("winner_agreement"),
        "RMS error": ", ".join(trace_errors) or None,
        "judged by": _basis(population),
    }


def _basis(population: Result) -> str | None:
    basis: str | None = population["judged_by"]
    if basis != "spikes":
        return basis
    if not population["timing_steps"]:
        return "spikes, to the step"
    return f"spikes, to {counted(population['timing_steps'], 'steps')}"
