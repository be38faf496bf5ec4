"""A validation: the verdicts with their evidence, those that fail first, and then the cost and the changes."""

from collections.abc import Sequence

from axonc.report.description import build, fidelity, run
from axonc.report.description.blocks import (
    MOST_ROWS,
    Block,
    Description,
    Note,
    Result,
    Section,
    Verbatim,
    verdict,
)
from axonc.report.description.numbers import counted, in_words


def validated(result: Result, is_detailed: bool = False) -> Description:
    """If `is_detailed`, the modelled cost is broken down."""
    sections = [
        *run.as_expected(result),
        _exact(result),
        *_exact_on_firmware(result),
        fidelity.faithful(result),
        *fidelity.analog_chips(result),
        _feasible(result),
        build.loadable(result),
        *run.accuracy(result),
    ]
    sections.sort(key=lambda section: section.tone != "bad")
    if "modelled" in result:
        sections.append(run.modelled(result, is_detailed))
    sections += [*run.inference_cost(result), build.changes(result)]

    context = [f"{build.size(result)} take {build.mapping(result)}.", *run.reading(result)]
    failed = failures(result)
    if failed:
        return Description(f"FAILED on {result['target']}: the build is {in_words(failed)}.", sections, "bad", context)
    passed = [name for name, holds in verdicts(result).items() if holds]
    return Description(f"Passed on {result['target']}: the build is {in_words(passed)}.", sections, "good", context)


def verdicts(result: Result) -> dict[str, bool]:
    """Those that were given, of all that decide the exit status."""
    given = {
        "as expected": result.get("expected", {}).get("matches"),
        "exact": result["exact"],
        "exact on the firmware": result.get("firmware", {}).get("exact"),
        "faithful": result["faithful"],
        "feasible": result["feasible"],
    }
    return {name: holds for name, holds in given.items() if holds is not None}


def failures(result: Result) -> list[str]:
    return [f"not {name}" for name, holds in verdicts(result).items() if not holds]


def _exact(result: Result) -> Section:
    blocks = _not_compared(result["unread"])
    if not result["exact"]:
        sentence = "The emitted files do not do what the reference interpreter does."
        return verdict("Exact", False, sentence, [Verbatim(result["mismatch"]), *blocks])
    spikes = result["compared_spikes"]
    compared = "" if spikes is None else f" on all {counted(spikes, 'spikes')}"
    sentence = f"The emulator matches the reference interpreter{compared} in {run.length(result)}."
    return verdict("Exact", True, sentence, blocks)


def _not_compared(states: Sequence[str]) -> list[Block]:
    if not states:
        return []
    names = list(states[:MOST_ROWS])
    if len(states) > MOST_ROWS:
        names.append(f"{len(states) - MOST_ROWS:,} more")
    return [Note(f"Not compared, as the build does not give them: {in_words(names)}.")]


def _exact_on_firmware(result: Result) -> list[Section]:
    if "firmware" not in result:
        return []
    check = result["firmware"]
    title = "Exact on the firmware"
    if check["exact"]:
        return [
            verdict(title, True, f"The vendor's binaries match the emulator in {counted(check['steps'], 'steps')}.")
        ]
    return [verdict(title, False, "The vendor's binaries do not match the emulator.", [Verbatim(check["mismatch"])])]


def _feasible(result: Result) -> Section:
    if result["feasible"] is None:
        return Section("Feasible", "An earlier release made this validation. Validate again.", answer="unknown")
    return run.feasible(result)
