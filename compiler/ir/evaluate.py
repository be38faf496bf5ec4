"""The NumPy meaning of expressions."""

from collections.abc import Callable, Collection, Iterable, Mapping
from functools import cache, lru_cache
from typing import Any

import numpy as np

from axonc.compiler.ir.expr import Expr, numpy_meaning, var, walk
from axonc.compiler.ir.routines import ROUTINES, TAIL, central_quantile, expand
from axonc.compiler.ir.types import F64, Array, Type

CHUNK = 1 << 14  # temporaries of this length stay in the cache, which makes long programs several times faster


class NumpyProgram:
    """Expressions laid out once as a list of NumPy calls, to be evaluated many times.

    Every value lives in a numbered *slot*. A temporary's slot is reused after its last use, which frees its array.
    """

    def __init__(self, roots: Iterable[Expr]) -> None:
        roots = prepared(list(roots))
        nodes = walk(roots)
        self._slots: list[Any] = []  # as an evaluation starts: the constants, and None for the rest
        self._variables: list[tuple[int, str, np.dtype[Any]]] = []  # the slot, name and type of each
        self._calls: list[tuple[int, Callable[..., Any], list[int]]] = []  # result slot, function, operand slots
        slot: dict[Expr, int] = {}
        for node in nodes:
            if node.is_const:
                slot[node] = self._new_slot(np.asarray(node.value, node.type.dtype))
            elif node.op == "var":
                slot[node] = self._new_slot()
                self._variables.append((slot[node], node.value, node.type.dtype))

        last_use = last_uses(nodes, roots)
        free: list[int] = []
        for node in nodes:
            if not node.args:
                continue
            free += [slot[arg] for arg in set(node.args) if last_use.get(arg) is node]
            slot[node] = free.pop() if free else self._new_slot()
            self._calls.append((slot[node], meaning(node), [slot[arg] for arg in node.args]))
        self._results = [slot[root] for root in roots]

    def _new_slot(self, value: Array | None = None) -> int:
        self._slots.append(value)
        return len(self._slots) - 1

    def __call__(self, values: Mapping[str, Any]) -> list[Array]:
        """Each variable is a scalar or a flat array. A result that reads only scalars is a scalar."""
        bound = {slot: np.asarray(values[name], dtype) for slot, name, dtype in self._variables}
        length = max((array.size for array in bound.values()), default=0)
        if length <= 2 * CHUNK:
            return self._run(bound)
        return self._run_in_chunks(bound, length)

    def _run_in_chunks(self, bound: Mapping[int, Array], length: int) -> list[Array]:
        results: list[Array] = []
        for start in range(0, length, CHUNK):
            part = slice(start, start + CHUNK)
            chunk = {slot: array[part] if array.ndim else array for slot, array in bound.items()}
            pieces = self._run(chunk)
            if start == 0:
                results = [np.empty(length, piece.dtype) if piece.ndim else piece for piece in pieces]
            for result, piece in zip(results, pieces, strict=True):
                if piece.ndim:
                    result[part] = piece
        return results

    def _run(self, bound: Mapping[int, Array]) -> list[Array]:
        slots = self._slots.copy()
        for slot, array in bound.items():
            slots[slot] = array
        with np.errstate(all="ignore"):
            for result, call, args in self._calls:
                if len(args) == 2:  # nearly all, and worth sparing a list
                    slots[result] = call(slots[args[0]], slots[args[1]])
                else:
                    slots[result] = call(*[slots[arg] for arg in args])
        return [np.asarray(slots[result]) for result in self._results]


def last_uses(nodes: Iterable[Expr], roots: Collection[Expr]) -> dict[Expr, Expr]:
    """The last of the nodes that reads each temporary."""
    return {arg: node for node in nodes for arg in node.args if arg.args and arg not in roots}


def meaning(node: Expr) -> Callable[..., Any]:
    """The function that computes a node from the values of its operands."""
    return routine(node.op, node.type) if node.op in ROUTINES else numpy_meaning(node)


def prepared(roots: list[Expr]) -> list[Expr]:
    """Routines stay calls to programs of their own, so that a thousand like expressions do not each expand one.

    The exception is the generator when both its words are used, since they share their work only when expanded.
    """
    kept = set(ROUTINES)
    if any(node.op == "threefry1" for node in walk(roots)):
        kept -= {"threefry0", "threefry1"}
    return expand(roots, keep=kept)


@cache
def routine(op: str, type: Type) -> Callable[..., Array]:
    """The NumPy meaning of a routine."""
    names = ("a", "b", "c", "d") if op.startswith("threefry") else ("a",)
    operands = [var(name, type) for name in names]
    body = NumpyProgram([ROUTINES[op](*operands)])

    def call(*args: Array) -> Array:
        return body(dict(zip(names, args, strict=True)))[0]

    if op == "normal_quantile" and type is F64:
        return _centre_first(call)
    return call


def _centre_first(whole_quantile: Callable[[Array], Array]) -> Callable[[Array], Array]:
    """A quicker normal quantile. The tails cost three times what the centre does, and hold one value in twenty."""
    centre = NumpyProgram([central_quantile(var("probability"))])

    def quantile(probability: Array) -> Array:
        [result] = centre({"probability": probability})
        is_central = np.minimum(probability, 1 - probability) >= TAIL
        in_tails = ~is_central
        if in_tails.any():
            result[in_tails] = whole_quantile(probability[in_tails])
        return result

    return quantile


@lru_cache(maxsize=256)
def program(*roots: Expr) -> NumpyProgram:
    return NumpyProgram(roots)


def evaluate(expr: Expr, values: Mapping[str, Any]) -> Array:
    if expr.is_const:
        return np.asarray(expr.value, expr.type.dtype)
    return program(expr)(values)[0]
