"""Where data leaves PyTorch's tensors, as in `if x.max() > 1` or `x.sum().item()`, or where chance enters them.

Tags cannot follow a Python number. So the module is run again with other answers at each such place. If that changes
neither its network nor its result, the place only logs or checks something.
"""

import dis
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from itertools import pairwise
from types import CodeType, FrameType
from typing import Any, Literal

import torch

from axonc.compiler.diagnostics import InputError, Span
from axonc.frontends.torch.provenance import Unsupported

Kind = Literal["condition", "number", "size", "noise"]
Place = tuple[CodeType, int]  # a function, and an instruction in it

_KINDS: dict[str, Kind] = {
    **dict.fromkeys(("__bool__", "__contains__", "allclose", "equal", "is_nonzero"), "condition"),
    **dict.fromkeys(("__array__", "__float__", "__index__", "__int__", "item", "numpy", "tolist"), "number"),
    **dict.fromkeys(("argwhere", "bincount", "masked_select", "nonzero", "unique", "unique_consecutive"), "size"),
}
_DRAWS = {
    *("bernoulli", "bernoulli_", "multinomial", "normal", "normal_", "poisson", "rand", "rand_like", "randint"),
    *("randn", "randn_like", "randperm", "uniform_"),
}
_CAUSES: dict[Kind, str] = {
    "condition": "a Python condition on the data",
    "number": "a Python number that is taken from the data",
    "size": "the number of elements that the data selects",
    "noise": "random numbers",
}
_HELP = "a network is the same for every input; use a constant there, or prepare the input outside the module"
_FAR = 10_000  # times the largest number seen; small enough to count up to
_MOST_PASSES_A_STEP = 100  # beyond the sample's own, after which a loop counts as endless


class EndlessLoop(BaseException):
    """Another answer keeps a `while` going. The module's own `except Exception` must not catch this."""


@dataclass
class Escape:
    kind: Kind
    module: str  # the name of the one that was running
    span: Span
    limits: list[float]  # the numbers that the code there may compare it with
    seen: set[float] = field(default_factory=set)
    passes: int = 0

    def other_answers(self) -> list[float]:
        if self.kind == "noise":
            return [1.0]  # any answer stands for another draw
        if self.kind != "number":
            return [answer for answer in (0.0, 1.0) if self.seen != {answer}]
        far = _FAR * max(1.0, *map(abs, self.seen))
        between = [(low + high) / 2 for low, high in pairwise(self.limits)]
        answers = dict.fromkeys([0.0, 1.0, far, -far, *self.limits, *between])
        return [answer for answer in answers if self.seen != {answer}]

    def refusal(self) -> InputError:
        return Unsupported(_CAUSES[self.kind], _HELP).error(self.module, self.span)


def kind_of(name: str, args: tuple[Any, ...], is_traced: Callable[[Any], bool]) -> Kind | None:
    """None if the call draws no random numbers, and keeps the data in tensors of a fixed size."""
    if not is_traced(args):
        return "noise" if name in _DRAWS else None
    if name == "__getitem__":
        indices = args[1] if isinstance(args[1], tuple) else args[1:]
        has_traced_mask = any(is_traced(index) and getattr(index, "dtype", None) == torch.bool for index in indices)
        return "size" if has_traced_mask else None
    return "size" if name == "where" and len(args) == 1 else _KINDS.get(name)


class Escapes:
    """Those of one run, in which the places in `forced` get the given answers."""

    def __init__(self, steps: int, forced: Mapping[Place, float], most_passes: Mapping[Place, int]) -> None:
        self.found: dict[Place, Escape] = {}
        self._steps = steps
        self._forced = forced
        self._most_passes = most_passes

    def at(self, caller: FrameType, kind: Kind, module: str, span: Callable[[], Span]) -> Place:
        place = caller.f_code, caller.f_lasti
        if place not in self.found:
            self.found[place] = Escape(kind, module, span(), _limits_in(caller))
        self.found[place].passes += 1
        most = self._most_passes.get(place, 0) + _MOST_PASSES_A_STEP * self._steps
        if place in self._forced and self.found[place].passes > most:
            raise EndlessLoop
        return place

    def answer(self, place: Place, function: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        escape = self.found[place]
        if place not in self._forced:
            result = function(*args, **kwargs)
            if escape.kind == "condition":
                escape.seen.add(float(result))
            elif escape.kind == "number" and args[0].numel():
                escape.seen.update(args[0].double().nan_to_num(0, 0, 0).aminmax()[end].item() for end in (0, 1))
            return result
        answer = self._forced[place]
        if escape.kind == "condition":
            return bool(answer)
        if escape.kind == "noise":
            function(*args, **kwargs)
            return function(*args, **kwargs)
        return function(*_filled(args, answer), **kwargs)


def _filled(nested: Any, value: float) -> Any:
    if isinstance(nested, tuple):
        return tuple(_filled(item, value) for item in nested)
    return torch.full(nested.shape, value).to(nested.dtype) if isinstance(nested, torch.Tensor) else nested


def _limits_in(frame: FrameType) -> list[float]:
    """The numbers that a function names, if it compares anything, so that `0.2 < rate < 0.3` is tried too."""
    code = frame.f_code
    if not any(instruction.opname == "COMPARE_OP" for instruction in dis.get_instructions(code)):
        return []
    names = frame.f_globals | getattr(frame.f_locals.get("self"), "__dict__", {})
    named = [*code.co_consts, *(names.get(name) for name in code.co_names)]
    return sorted({float(number) for number in named if isinstance(number, int | float)})


def package_of(frame: FrameType) -> str:
    return str(frame.f_globals.get("__name__", "")).partition(".")[0]


def is_own_check(error: Exception) -> bool:
    """Whether the module has raised this on purpose, to refuse its input."""
    last = error.__traceback__
    assert last
    while last.tb_next:
        last = last.tb_next
    package = package_of(last.tb_frame)
    is_raised = dis.opname[last.tb_frame.f_code.co_code[last.tb_lasti]] == "RAISE_VARARGS"
    return is_raised and package != "axonc" and (package != "torch" or isinstance(error, AssertionError))
