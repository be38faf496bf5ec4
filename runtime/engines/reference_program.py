"""Expressions that are bound once to the arrays that they read and write, to be evaluated in every step.

On a few thousand neurons, making a NumPy array for each result costs as much as computing it. So every call is given
its operands and its output in advance, and the temporaries are a few arrays that stay in the cache.
"""

from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from functools import partial

import numpy as np

from axonc.compiler.ir.evaluate import CHUNK, last_uses, meaning, prepared
from axonc.compiler.ir.expr import Expr, walk
from axonc.compiler.ir.types import Array, Type
from axonc.runtime.engines.native.memory import aligned

_TAKE_NO_SCALARS = (np.minimum, np.maximum)  # against a scalar, NumPy does not vectorise these


class BoundProgram:
    """Each array is a scalar, or has `length` values. An output may be a variable too, and then gets its next value."""

    def __init__(
        self,
        outputs: Sequence[tuple[Expr, Array]],
        constants: Mapping[str, Array],
        variables: Mapping[str, Array],
        length: int,
    ) -> None:
        self._calls: list[Callable[[], object]] = []
        self._width = min(length, CHUNK)  # of a temporary
        self._free: dict[Type, list[Array]] = defaultdict(list)
        self._fixed: dict[Expr, Array] = {}  # the scalars that never change
        self._spread: dict[Expr, Array] = {}  # some of those, repeated over a temporary

        roots = prepared([expr for expr, _ in outputs])
        self._nodes = walk(roots)
        self._last_use = last_uses(self._nodes, roots)
        for node in self._nodes:
            if node.is_const:
                self._fixed[node] = np.asarray(node.value, node.type.dtype)
            elif node.op == "var" and node.value in constants and not constants[node.value].ndim:
                self._fixed[node] = np.asarray(constants[node.value], node.type.dtype)
        arrays = {**constants, **variables}
        for start in range(0, length, CHUNK):
            part = slice(start, min(start + CHUNK, length))
            given = {name: array[part] if array.ndim else array for name, array in arrays.items()}
            targets = [array[part] for _, array in outputs]
            self._bind_chunk(given, roots, targets, part.stop - start)

    def run(self) -> None:
        for call in self._calls:
            call()

    def _bind_chunk(
        self, given: Mapping[str, Array], roots: Sequence[Expr], targets: Sequence[Array], width: int
    ) -> None:
        values = dict(self._fixed)
        held: dict[Expr, Array] = {}  # the temporaries in use
        for node in self._nodes:
            if node in values:
                continue
            operands = [values[arg] for arg in node.args]
            spent = [arg for arg in dict.fromkeys(node.args) if self._last_use.get(arg) is node and arg in held]
            if node.op == "var" and node not in roots:
                values[node] = given[node.value]
            elif node.op == "bitcast" and node.args[0].op == "var" and node not in roots:
                values[node] = operands[0].view(node.type.dtype)
            else:  # a variable that is a result is copied too, since another output may overwrite it
                operands = operands or [given[node.value]]
                overwritten = next((arg for arg in spent if _may_overwrite(node, arg)), None)
                if overwritten is not None:
                    spent.remove(overwritten)
                    held[node] = held.pop(overwritten)
                    values[node] = values[overwritten]
                elif any(operand.ndim for operand in operands):
                    held[node] = self._temporary(node.type)
                    values[node] = held[node][:width]
                else:
                    values[node] = np.zeros((), node.type.dtype)
                self._bind(node, operands, values[node])
            for arg in spent:
                self._free[arg.type].append(held.pop(arg))

        for root, target in zip(roots, targets, strict=True):
            self._calls.append(_copying(values[root], target))
        for node, temporary in held.items():
            self._free[node.type].append(temporary)

    def _temporary(self, type: Type) -> Array:
        return self._free[type].pop() if self._free[type] else aligned(self._width, type.dtype)

    def _bind(self, node: Expr, operands: list[Array], out: Array) -> None:
        if node.op in ("var", "cast"):
            self._calls.append(_copying(operands[0], out))
            return
        if node.op == "select":
            condition, yes, no = operands
            if no is not out:
                self._calls.append(_copying(no, out))
            self._calls.append(partial(np.copyto, out, yes, "no", condition))
            return
        function = meaning(node)
        if function in _TAKE_NO_SCALARS and out.ndim:
            operands = [self._repeated(arg, value)[: len(out)] for arg, value in zip(node.args, operands, strict=True)]
            self._calls.append(partial(function, *operands, out=out))
        elif isinstance(function, np.ufunc) and function not in _TAKE_NO_SCALARS:
            self._calls.append(partial(function, *operands, out))
        else:
            self._calls.append(lambda: out.__setitem__(..., function(*operands)))

    def _repeated(self, node: Expr, value: Array) -> Array:
        """An operand with a value for each neuron."""
        if node not in self._fixed:
            return value if value.ndim else np.broadcast_to(value, self._width)
        if node not in self._spread:
            self._spread[node] = aligned(self._width, value.dtype)
            self._spread[node][:] = value
        return self._spread[node]


def _may_overwrite(node: Expr, operand: Expr) -> bool:
    """Whether a result can take the place of its operand. A choice starts from its last one."""
    return operand.type is node.type and not (node.op == "select" and operand in node.args[:2])


def _copying(source: Array, target: Array) -> Callable[[], object]:
    return partial(target.__setitem__, ..., source)
