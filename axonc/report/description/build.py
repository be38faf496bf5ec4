"""A build: what it takes of the machine, and how it differs from the model."""

from dataclasses import replace

from axonc.report.description.blocks import Description, Item, Items, Result, Section, Table
from axonc.report.description.figures import figures
from axonc.report.description.folding import folded
from axonc.report.description.numbers import counted, percent, quantity
from axonc.targets import target_class

_MOST_CHANGES = 5  # kinds of change that a terminal shows
_LARGE_ERROR = 0.01  # a change of this relative size goes before those whose size is not measured
_OBJECTIVES = {"cores": "the fewest {cores}", "time": "the shortest step", "energy": "the least energy"}


def checked(model: str, result: Result, is_drawn: bool) -> Description:
    """`is_drawn` says whether the number of synapses is only a mean."""
    headline = f"{model}: no errors; {size(result)}{' on average' if is_drawn else ''}."
    if "target" not in result:
        return Description(headline)
    fits = f"It fits on {result['target']}: {mapping(result)}."
    return Description(headline, [loadable(result), resources(result), changes(result)], context=[fits])


def compiled(result: Result) -> Description:
    took = quantity(result["seconds"], "s")
    headline = f"Compiled {size(result)} for {result['target']} in {took}: {result['build']}"
    sections = [loadable(result), replace(estimate(result), blocks=()), resources(result), changes(result)]
    return Description(headline, sections, context=[f"It takes {mapping(result)}."])


def inspected(summary: Result, most_changes: int) -> Description:
    """With `most_changes` at 0, every change has a line of its own."""
    if most_changes:
        listed = Items(_kinds_of_change(summary), most=most_changes, rest_in="--rows 0")
    else:
        listed = Items([Item(text) for text in _ranked_changes(summary)], most=len(summary["changes"]))
    sections = [loadable(summary), estimate(summary), resources(summary), replace(changes(summary), blocks=[listed])]
    return Description(f"{size(summary)} on {summary['target']}: {mapping(summary)}.", sections)


def unvalidated(summary: Result) -> Description:
    advice = "Run `axonc validate` on it, and make this page again, to see whether it is exact, faithful and feasible."
    context = [f"{size(summary)} take {mapping(summary)}.", advice]
    sections = [loadable(summary), changes(summary)]
    return Description(f"Compiled for {summary['target']}, and not validated yet.", sections, context=context)


def size(summary: Result) -> str:
    return f"{counted(summary['neurons'], 'neurons')} and {counted(summary['synapses'], 'synapses')}"


def footprint(summary: Result) -> str:
    cores = counted(summary["cores"], target_class(summary["target"]).core_word)
    return f"{cores} on {counted(summary['chips'], 'chips')}"


def mapping(summary: Result) -> str:
    """The footprint, and what the mapper minimised."""
    objective = summary.get("objective")
    if not objective:
        return footprint(summary)
    aim = _OBJECTIVES[objective].format(cores=target_class(summary["target"]).core_word)
    return f"{footprint(summary)}, mapped for {aim}"


def loadable(summary: Result) -> Section:
    """A build that is not loadable has not failed, so the answer is not shouted."""
    if summary["loadable"]:
        return Section("Loadable", "The build can be put on the real chip as it is.", answer="yes", tone="good")
    return Section("Loadable", f"since {summary['why_not_loadable']}.", answer="no")


def estimate(summary: Result) -> Section:
    step = quantity(summary["modelled_step_seconds"], "s")
    return Section("Estimated", f"{step} a step, before any run.", figures(summary["figures"]))


def resources(summary: Result) -> Section:
    uses = [use for use in summary["usage"] if use["used"] and use["capacity"]]
    if not uses:
        return Section("Resources", "none of the chip's are used.")
    uses.sort(key=lambda use: -use["used"] / use["capacity"])
    shares = [use["used"] / use["capacity"] for use in uses]
    rows = []
    for use, share in zip(uses, shares, strict=True):
        rows.append((use["resource"], percent(share), f"{use['used']:,.0f} of {use['capacity']:,.0f}", use["where"]))
    table = Table(("resource", "full", "used", "where"), rows, shares=shares, most=len(rows))
    return Section("Resources", "each where it is fullest, and the fullest first.", [table])


def changes(summary: Result) -> Section:
    count = len(summary["changes"])
    if not count:
        return Section("Changes to the model", "none.")
    sentence = "1." if count == 1 else f"{count:,}, the most important first."
    listed = Items(_kinds_of_change(summary), most=_MOST_CHANGES)
    return Section("Changes to the model", sentence, [listed])


def _kinds_of_change(summary: Result) -> list[Item]:
    return folded(_ranked_changes(summary))


def _ranked_changes(summary: Result) -> list[str]:
    """A change of unknown size, such as an added step of delay, may matter more than a slight rounding."""

    def rank(change: tuple[str, float | None]) -> float:
        _, error = change
        if error is None:  # infinite
            return -float("inf")
        return -(error or _LARGE_ERROR)

    sized = zip(summary["changes"], summary["change_errors"], strict=True)
    return [text for text, _ in sorted(sized, key=rank)]
