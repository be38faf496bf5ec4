"""A run: its spikes, its answers and its modelled cost. A validation shows the same sections of its own run."""

from collections.abc import Sequence

from axonc.report.description.blocks import Block, Description, Figures, Note, Result, Section, listed, verdict
from axonc.report.description.figures import figures
from axonc.report.description.numbers import counted, percent, quantity


def ran(result: Result) -> Description:
    spikes = [f"{name}: {counted(count, 'spikes')}" for name, count in result["spikes"].items()]
    sections = as_expected(result)
    if spikes:
        sections.append(Section("Recorded", blocks=listed(spikes)))
    sections += accuracy(result)
    if "modelled" in result:
        sections += [feasible(result), modelled(result, is_detailed=True)]
    sections += inference_cost(result)
    return Description(
        f"Ran {length(result)} in {quantity(result['run_seconds'], 's')}.", sections, context=reading(result)
    )


def length(result: Result) -> str:
    trials = f"{result['trials']:,} trials of " if result["trials"] > 1 else ""
    return trials + counted(result["steps"], "steps")


def reading(result: Result) -> list[str]:
    choices: Sequence[str] = result["reading"]
    return [f"Read with {' and '.join(choices)}."] if choices else []


def as_expected(result: Result) -> list[Section]:
    if "expected" not in result:
        return []
    expected = result["expected"]
    blocks = []
    if expected["matching_reading"]:
        blocks.append(Note(f"The file gives the expected output when it is read with {expected['matching_reading']}."))
    return [verdict("As expected", expected["matches"], f"{expected['message']}.", blocks)]


def right_answers(scores: Result) -> str:
    trials = len(scores["predictions"])
    return f"{scores['correct']:,} of {trials:,} ({percent(scores['correct'] / trials)})"


def accuracy(result: Result) -> list[Section]:
    if "accuracy" not in result:
        return []
    if "as_written" not in result:
        return [Section("Accuracy", f"{right_answers(result)}, by the answers of '{result['output']}'.")]
    written = right_answers(result["as_written"])
    return [Section("Accuracy", f"{right_answers(result)} on the chip, and {written} as written.")]


def feasible(result: Result) -> Section:
    if result["feasible"]:
        return verdict("Feasible", True, "The chip would lose no spike and miss no deadline.")
    if "modelled" not in result:
        return verdict("Feasible", False, "since the emitted files do not run.")
    sentence = "The chip would lose spikes or miss a deadline."
    return verdict("Feasible", False, sentence, listed(result["overloads"], "bad"))


def modelled(result: Result, is_detailed: bool) -> Section:
    step = quantity(result["modelled_step_seconds"], "s")
    energy = quantity(result["modelled_joules"], "J")
    overloads = result["overloads"]
    warnings = [f"on the chip: {warning}" for warning in result["warnings"] if warning not in overloads]
    blocks = listed(warnings, "warning")
    if is_detailed:
        blocks += figures(result["modelled"])
    return Section("Modelled", f"{step} a step, and {energy} for the whole run.", blocks)


def inference_cost(result: Result) -> list[Section]:
    if "metrics" not in result:
        return []
    metrics = result["metrics"]
    rows = [
        ("accumulates", f"{metrics['accumulates']:,.0f}"),
        ("multiply-accumulates", f"{metrics['multiply_accumulates']:,.0f}"),
        ("dense operations", f"{metrics['dense_operations']:,.0f}"),
    ]
    for what, key in (("activations", "activation_sparsity"), ("weights", "connection_sparsity")):
        if metrics[key] is not None:
            rows.append((f"{what} that are 0", percent(metrics[key])))
    rows.append(("weights, parameters and states in float32", quantity(metrics["footprint_bytes"], "B")))
    for name, cost in metrics["chips"].items():
        rows.append((f"on {name}, modelled", f"{quantity(cost['seconds'], 's')} and {quantity(cost['joules'], 'J')}"))
    blocks: list[Block] = [Figures(rows)]
    return [Section("For each inference", blocks=blocks)]
