"""Tries what a refusal suggests, so that it suggests only what works.

A target cannot know what another would say, or what an option would change further on. So it writes its guess into the
help line as a clause of its own: `try --target upmem`, `try -O kernel=generated` or `raise -O max_runs`. Here the
model is compiled as each such clause says. One that fails is dropped, and a target that does take the model is named
in its place.
"""

import re
import warnings
from collections.abc import Callable, Iterator, Mapping
from contextlib import AbstractContextManager, contextmanager
from contextvars import ContextVar
from pathlib import Path
from typing import NamedTuple

from axonc.compiler import progress
from axonc.compiler.contexts import holding
from axonc.compiler.diagnostics import AxoncError
from axonc.compiler.ir.network import Network
from axonc.targets import TARGETS

_JOINER = r"(?P<joiner>^|,? or |; otherwise |, )"
_TARGET_CLAUSE = re.compile(_JOINER + r"try (?P<flags>--target \w+(?: or --target \w+)*)(?:, which runs any \w+)?")
_OPTION_CLAUSE = re.compile(
    _JOINER + r"(?:if [^,]*, )?(?P<verb>try|raise|lower) -O (?P<name>\w+)(?:=(?P<value>\w+))?(?=$|[,;])"
)
# What is tried for an option that is to be raised or lowered.
_VALUES = {"raise": (4, 16, 64, 1024), "lower": (8, 1)}
# The targets whose neurons are software are the likeliest to take what another refused.
_TRIED_FIRST = ("spinnaker", "upmem", "loihi2", "spinnaker2")

# A refusal must come quickly, so a larger model is not compiled again.
_MOST_NEURONS = 100_000
_MOST_SYNAPSES = 2_000_000
_MOST_UPDATES = 100_000_000  # of neurons, in the model's own run
_UNTRIED = "see with `axonc check --target NAME` whether another chip takes it"

_is_wanted = ContextVar("is_wanted", default=True)


class Request(NamedTuple):
    """How a model is to be compiled."""

    target: str
    options: Mapping[str, object] | None = None
    machine: str | Path | None = None


def without_remedies() -> AbstractContextManager[None]:
    """Spares the work, for a caller that shows no help line."""
    return holding(_is_wanted, False)


@contextmanager
def checking_remedies(network: Network, request: Request, attempt: Callable[[Request], object]) -> Iterator[None]:
    """Rewrites the help line of a refusal that leaves the block. `attempt` compiles the network, or raises."""

    def works(changed: Request) -> bool:
        with warnings.catch_warnings(), without_remedies(), progress.task(f"trying {changed.target}", 1):
            warnings.simplefilter("ignore")
            try:
                attempt(changed)
            except (AxoncError, MemoryError):
                return False
        return True

    try:
        yield
    except AxoncError as refusal:
        if refusal.help and _is_wanted.get():
            is_small = _is_small(network)
            refusal.help = _checked(refusal.help, request, works) if is_small else _unchecked(refusal.help)
        raise


def _is_small(network: Network) -> bool:
    synapses = sum(projection.connector.expected_count for projection in network.projections)
    if network.columns:
        synapses += network.columns.expected_synapses
    updates = network.neuron_count * (network.steps or 1)
    return network.neuron_count <= _MOST_NEURONS and synapses <= _MOST_SYNAPSES and updates <= _MOST_UPDATES


def _unchecked(help: str) -> str:
    return _TARGET_CLAUSE.sub(lambda clause: clause["joiner"] + _UNTRIED, help)


def _checked(help: str, request: Request, works: Callable[[Request], bool]) -> str:
    def checked_option(clause: re.Match[str]) -> str:
        values = [clause["value"]] if clause["value"] else _VALUES.get(clause["verb"], ())
        for value in values:
            options = {**(request.options or {}), clause["name"]: value}
            if works(request._replace(options=options)):
                return clause[0] if clause["value"] else f"{clause[0]} ({value} works)"
        return ""

    def checked_target(clause: re.Match[str]) -> str:
        named = re.findall(r"--target (\w+)", clause["flags"])
        advice = _working_target(named, request, works)
        return clause["joiner"] + advice if advice else ""

    checked = _OPTION_CLAUSE.sub(checked_option, help)
    checked = _TARGET_CLAUSE.sub(checked_target, checked)
    # What is left may begin with the word that joined it to a dropped clause.
    checked = re.sub(f"^{_JOINER.replace('^|', '')}", "", checked)
    return checked or "simplify the model, or run it on an engine with `axonc run`"


def _working_target(named: list[str], request: Request, works: Callable[[Request], bool]) -> str | None:
    """The advice to try the first of these targets that takes the model, or else any other that does."""
    for target in dict.fromkeys([*named, *_TRIED_FIRST, *TARGETS]):
        if target == request.target:
            continue
        if works(request._replace(target=target)):
            return f"try --target {target}"
        if (request.options or request.machine) and works(Request(target)):
            return f"try --target {target} without -O and --machine"
    return None
