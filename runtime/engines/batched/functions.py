"""Compiles the C of a batch. Each function is a library of its own, so that unlike networks share most of them."""

import ctypes
import hashlib
import math
from collections.abc import Mapping
from functools import lru_cache
from pathlib import Path
from typing import Any

import numpy as np

from axonc.compiler.codegen.c_printer import c_type, neuron_function, tables
from axonc.compiler.codegen.templates import render
from axonc.compiler.files import replacing_file
from axonc.compiler.transforms.kernel import Kernel
from axonc.runtime import toolchain
from axonc.runtime.engines.batched.layers import Connection
from axonc.runtime.engines.batched.structs import STRUCTS
from axonc.runtime.engines.native.memory import storage

_FUSING_FLAGS = ("-ffp-contract=fast",)
_NARROW_FACTORS = (np.uint8, np.float32)  # their product with a float32 is exact as a double


def _library(template: str, flags: tuple[str, ...] = (), **context: Any) -> ctypes.CDLL:
    return ctypes.CDLL(str(toolchain.shared_library(_source(template, context), flags)))


def _source(template: str, context: Mapping[str, Any]) -> str:
    """It is cached beside its library, since loading Jinja takes longer than many a run. `context` is plain data."""
    templates = [path.read_bytes() for path in sorted(Path(__file__).with_name("templates").iterdir())]
    recipe = repr((template, templates, [struct.declaration for struct in STRUCTS], context))
    path = toolchain.cache_folder() / f"{hashlib.sha256(recipe.encode()).hexdigest()}.c"
    if not path.exists():
        with replacing_file(path) as file:
            file.write(render(__package__, template, structs=STRUCTS, **context).encode())
    return path.read_text(encoding="utf-8")


def _address(function: Any) -> int:
    return ctypes.cast(function, ctypes.c_void_p).value or 0


@lru_cache(maxsize=1)
def driver() -> ctypes.CDLL:
    library = _library("advance.c.j2")
    library.advance_stage.argtypes = (ctypes.c_void_p, ctypes.c_int64, ctypes.c_int64, ctypes.c_void_p)
    library.list_uint8_t.argtypes = library.list_int32_t.argtypes = (ctypes.c_void_p,) * 3
    return library


@lru_cache(maxsize=256)
def update_function(
    kernel: Kernel, per_cell: tuple[bool, ...], connected: tuple[bool, ...], traced: tuple[str, ...]
) -> int:
    """`per_cell` says which constants differ between neurons, and `connected` which input channels have sums."""
    constant_types = [c_type(storage(constant.type.dtype)) for constant in kernel.constants.values()]
    library = _library(
        "update.c.j2",
        step_source=neuron_function("step_neuron", kernel, tables_as_arguments=True),
        constants=list(zip(constant_types, per_cell, strict=True)),
        states=[c_type(storage(type.dtype)) for type in kernel.states.values()],
        channels=connected,
        tables=[c_type(table.array.dtype) for table in tables(kernel.results)],
        payload=None if kernel.payload is None else kernel.payload.type.c,
        traced=[list(kernel.states).index(state) for state in traced],
    )
    return _address(library.update)


def delivery_function(connection: Connection, width: int, factor: np.dtype | None, is_fed_values: bool) -> int:
    """`width` is its layer's. `factor` is the type of what multiplies the weights, or None if that is always 1."""
    geometry = connection.geometry
    weight = connection.weights.weights.dtype
    batches, at_once = connection.tap_tables.taps.shape[1:3]
    has_one_weight_a_pair = (
        math.prod(geometry.kernel_shape) == geometry.expected_count == geometry.n_pre * geometry.n_post
    )
    is_dense = has_one_weight_a_pair and geometry.n_pre == geometry.in_shape[0]
    return _delivery_function(
        # Where a product needs no rounding, fusing it with the addition changes nothing.
        _FUSING_FLAGS if factor is None or (weight == np.float32 and factor in _NARROW_FACTORS) else (),
        weight=c_type(weight),
        factor=None if factor is None else c_type(factor),
        lanes=connection.weights.lanes,
        is_gathered=connection.is_gathered,
        depth=None if connection.is_gathered else geometry.kernel_shape[1],
        width=None if connection.is_gathered else width,
        row=c_type(connection.row_type),
        taps=batches * at_once,
        taps_at_once=at_once,
        common=() if is_dense else connection.tap_tables.common,
        stored_taps=connection.weights.weights.shape[3],
        is_dense=is_dense,
        may_multiply=is_dense and is_fed_values,
    )


@lru_cache(maxsize=256)
def _delivery_function(flags: tuple[str, ...], **variant: Any) -> int:
    return _address(_library("deliver.c.j2", flags, **variant).deliver)
