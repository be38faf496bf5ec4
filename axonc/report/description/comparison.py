"""`validate --target all`: a row for each target, and the reasons beneath."""

from axonc.report.description import build, run, validation
from axonc.report.description.blocks import Description, Item, Items, Result, Section, table_of, yes_or_no
from axonc.report.description.numbers import in_words, percent, quantity

_MOST_REASONS = 3  # faults, and overloads, of each target
_COLUMNS = (
    *("target", "takes", "objective", "exact", "faithful", "feasible", "loadable"),
    *("rate error", "accuracy", "time a step", "energy"),
)


def compared(result: Result) -> Description:
    targets = result["targets"]
    fitting = {name: own for name, own in targets.items() if own["fits"]}
    failing = [name for name, own in fitting.items() if validation.failures(own)]
    passing = [name for name in fitting if name not in failing]
    refusing = [name for name in targets if name not in fitting]

    sentences = []
    if "expected" in result and not result["expected"]["matches"]:
        sentences.append("FAILED: the model is not as expected.")
    if failing:
        sentences.append(f"FAILED on {in_words(failing)}.")
    has_failed = bool(sentences)
    if passing:
        sentences.append(f"Passed on {in_words(passing)}.")
    if refusing:
        sentences.append(f"The model does not fit on {in_words(refusing)}.")

    rows = [dict.fromkeys(_COLUMNS) | {"target": name} | _row(own) for name, own in targets.items()]
    bad_rows = [row for row, name in enumerate(targets) if name in failing]
    sections = run.as_expected(result)
    sections.append(Section("Targets", "time and energy are modelled.", [table_of(rows, {}, bad_rows)]))
    labelled = [own["as_written"] for own in fitting.values() if "as_written" in own]
    if labelled:
        sections.append(Section("Accuracy as written", f"{run.right_answers(labelled[0])}."))
    remarks = [Item(f"{name}: {remark}") for name, own in targets.items() for remark in _remarks(own)]
    if remarks:
        sections.append(Section("Reasons", blocks=[Items(remarks, most=len(remarks))]))
    sections += run.inference_cost(result)
    if has_failed:
        return Description(" ".join(sentences), sections, "bad")
    return Description(" ".join(sentences), sections, "good" if passing else "warning")


def _row(result: Result) -> dict[str, str | None]:
    if not result["fits"]:
        return {"takes": "does not fit"}
    firing = [population for population in result["populations"] if population["rate"]]
    rate_errors = [abs(population["lowered_rate"] / population["rate"] - 1) for population in firing]
    has_cost = "modelled" in result
    return {
        "takes": build.footprint(result),
        "objective": result.get("objective"),
        "exact": yes_or_no(result["exact"]),
        "faithful": yes_or_no(result["faithful"]),
        "feasible": yes_or_no(result["feasible"]),
        "loadable": "yes" if result["loadable"] else "no",
        "rate error": percent(max(rate_errors, default=0)),
        "accuracy": percent(result["accuracy"]) if "accuracy" in result else None,
        "time a step": quantity(result["modelled_step_seconds"], "s") if has_cost else None,
        "energy": quantity(result["modelled_joules"], "J") if has_cost else None,
    }


def _remarks(result: Result) -> list[str]:
    if not result["fits"]:
        return ["; ".join((result["reason"], *result["notes"]))]
    remarks = []
    if result["mismatch"]:
        remarks.append(f"not exact: {result['mismatch']}")
    firmware = result.get("firmware")
    if firmware:
        remarks.append(
            "exact on the firmware" if firmware["exact"] else f"NOT exact on the firmware: {firmware['mismatch']}"
        )
    remarks += result["faults"][:_MOST_REASONS]
    remarks += result.get("overloads", [])[:_MOST_REASONS]
    if not result["loadable"]:
        remarks.append(f"not loadable, since {result['why_not_loadable']}")
    return remarks
