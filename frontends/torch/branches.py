"""Refuses a module whose network would be another for another input, by trying other answers at its escapes."""

import hashlib
import io
import pickle
import warnings
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, redirect_stderr, redirect_stdout
from types import SimpleNamespace

from axonc.compiler.diagnostics import InputError
from axonc.frontends.torch.calling import Trace
from axonc.frontends.torch.escapes import EndlessLoop, Escapes, Place, is_own_check
from axonc.frontends.torch.graph import GraphBuilder
from axonc.frontends.torch.layers import WrongCall


def require_one_network(trace: Trace) -> None:
    if trace.escapes:
        _try_other_answers(trace, _fingerprint(trace), forced={}, known=set())


def require_no_chance(trace: Trace) -> None:
    """For a module that has drawn from Python's or NumPy's generator, so that another run gets other numbers."""
    with quietly():
        other = trace.again()
    if _fingerprint(other) != _fingerprint(trace):
        help = "a network is the same in every run; draw them only if self.training"
        raise InputError("the module's output depends on random numbers from Python or NumPy", help=help)


@contextmanager
def quietly() -> Iterator[None]:
    """For further runs of the module, whose prints would repeat themselves or show made-up numbers."""
    with redirect_stdout(io.StringIO()), redirect_stderr(io.StringIO()), warnings.catch_warnings(action="ignore"):
        yield


def _try_other_answers(trace: Trace, expected: bytes, forced: Mapping[Place, float], known: set[Place]) -> None:
    """Another answer may lead to further places, as in `if a and b`. Those are tried while it holds."""
    passes = {place: escape.passes for place, escape in trace.escapes.items()}
    for place, escape in trace.escapes.items():
        if place in known:
            continue
        answers = escape.other_answers()
        failures = 0  # a number may well be out of range for what logs it, but not every number
        for answer in answers:
            now_forced = {**forced, place: answer}
            try:
                with quietly():
                    other = trace.again(Escapes(trace.steps, now_forced, passes))
            except (InputError, WrongCall, EndlessLoop):
                raise escape.refusal() from None
            except SystemExit:  # the module's way to refuse its input
                continue
            except Exception as error:
                failures += not is_own_check(error)
                if failures == (1 if escape.kind == "condition" else len(answers)):
                    raise escape.refusal() from None
                continue
            if _fingerprint(other) != expected:
                raise escape.refusal()
            _try_other_answers(other, expected, now_forced, known | trace.escapes.keys())


def _fingerprint(trace: Trace) -> bytes:
    """Of the network, and of what its layers and the module gave."""
    digest = hashlib.sha256()
    pickler = pickle.Pickler(SimpleNamespace(write=digest.update))
    pickler.fast = True  # so that it does not matter which of the equal objects are one
    try:
        builder = GraphBuilder(trace, dt=1.0)
    except InputError as error:
        pickler.dump(error.message)
    else:
        outputs = [each.layer.outputs for each in builder.populations.values()]
        pickler.dump((builder.graph, outputs, trace.output_values))
    return digest.digest()
