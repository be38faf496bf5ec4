"""Compiles the emitted kernels against a stand-in for the vendor's headers, and runs one on one hemisphere."""

import ctypes
import threading
from collections.abc import Mapping, Sequence
from pathlib import Path

import numpy as np

from axonc.compiler.codegen.templates import render
from axonc.compiler.diagnostics import BuildFault
from axonc.compiler.ir.types import Array, Type
from axonc.runtime import toolchain
from axonc.runtime.engines.native.memory import storage
from axonc.targets.brainscales import hardware as hw
from axonc.targets.brainscales.format.rule_files import TABLES, VIEW, RuleFile
from axonc.targets.brainscales.format.sensors import SIDES

_HEADERS = (
    *(f"grenade/vx/ppu/{name}.h" for name in ("neuron_view_handle", "synapse_array_view_handle", "time")),
    *(f"libnux/vx/{name}.h" for name in ("dls", "parallel_rng", "vector", "vector_if")),
)
# Like grenade's, these lack -fwrapv. A processor has no fused multiply-add.
_FLAGS = ("-x", "c++", "-std=gnu++17", "-O2", "-fno-exceptions", "-fno-common", "-ffp-contract=off")
_CHIP_ARRAYS = ("weights", "labels", "cleared", *SIDES, "counters", "random", "neuron_columns", *VIEW)
_TOTALS = "spike_totals"
RANDOM_BYTES = 2  # in a draw

# A kernel's variables are global, and all who load the same kernel share them.
IN_USE = threading.Lock()


def array_at(address: int, count: int, dtype: np.dtype[np.generic]) -> Array:
    """A view of memory that C owns."""
    buffer = (ctypes.c_char * (count * dtype.itemsize)).from_address(address)
    return np.frombuffer(memoryview(buffer), dtype)


def _symbol_types(rule: RuleFile) -> dict[str, np.dtype[np.generic]]:
    types: dict[str, np.dtype[np.generic]] = {"trial": np.dtype(np.int32)}
    for table, dtype in TABLES.items():
        types[table] = np.dtype(dtype)
    for entry in (*rule.parameters, *rule.memory):
        types[entry.symbol] = storage(Type(entry.type).dtype)
    for entry in rule.lanes:
        types[entry.symbol] = np.dtype(np.int16)
    return types


def _compile(folder: Path, rules: Sequence[RuleFile], variables: list[str]) -> ctypes.CDLL:
    kernels = [Path(rule.kernel).name for rule in rules]
    random_bytes = RANDOM_BYTES * max(1, *(rule.draws for rule in rules))
    main = render(__package__, "processor.cpp.j2", kernels=kernels, regions=variables, random_bytes=random_bytes, hw=hw)
    files = {"main.cpp": main.encode()} | {kernel: (folder / kernel).read_bytes() for kernel in kernels}
    files |= dict.fromkeys(_HEADERS, b"")  # main.cpp already declares all that they would
    try:
        # It is linked as C, since it needs nothing of the C++ library, which Zig would first have to build.
        compiled = toolchain.build(files, [*_FLAGS, "-fPIC", "-I.", "-c", "main.cpp"])
        library = toolchain.build({"main.o": compiled.read_bytes()}, ["-O2", "-shared", "main.o"])
    except toolchain.CompileError as error:
        help = "if it was not edited, see that the compiler in CC takes C++17, as gcc does with g++ installed"
        raise BuildFault(
            f"the program of {', '.join(kernels)} does not compile", notes=error.notes, help=help
        ) from None
    return ctypes.CDLL(str(library))


class Processor:
    """The program of all kernels. Hold `IN_USE` to touch its arrays, which are flat.

    `chip` has those of the hemisphere, `totals` the kernels' totals of its counters, and `symbols` each kernel's own.
    """

    def __init__(self, folder: Path, rules: Sequence[RuleFile]) -> None:
        self._kernels = [rule.kernel for rule in rules]
        dtypes: dict[str, np.dtype[np.generic]] = {f"emulated::{array}": np.dtype(np.uint8) for array in _CHIP_ARRAYS}
        dtypes[_TOTALS] = np.dtype(np.uint8)
        for rule in rules:
            for symbol, dtype in _symbol_types(rule).items():
                if not (symbol.isidentifier() and rule.namespace.isidentifier()):
                    raise BuildFault(f"a symbol of {rule.kernel} is not a name")
                dtypes[f"{rule.namespace}::{symbol}"] = dtype
        library = _compile(folder, rules, list(dtypes))

        # The library exports the address and the size of each variable.
        regions = (ctypes.c_size_t * 2 * len(dtypes)).in_dll(library, "regions")
        arrays = {}
        for (symbol, dtype), (address, size) in zip(dtypes.items(), regions, strict=True):
            arrays[symbol] = array_at(address, size // dtype.itemsize, dtype)
        self.chip = {array: arrays[f"emulated::{array}"] for array in _CHIP_ARRAYS}
        self.totals = arrays[_TOTALS]
        self.symbols = {}
        for rule in rules:
            self.symbols[rule.kernel] = {
                symbol: arrays[f"{rule.namespace}::{symbol}"] for symbol in _symbol_types(rule)
            }
        self._run = library.run_kernel
        self._run.argtypes = (ctypes.c_uint32, ctypes.c_uint32, ctypes.c_uint64, *[ctypes.c_size_t] * 3)
        self._run.restype = ctypes.c_char_p

    def run(self, kernel: str, hemisphere: int, cycles: int, memory: Mapping[str, Array]) -> None:
        """`memory` has the view, and the values of the symbols."""
        for name, values in memory.items():
            array = self.chip[name] if name in VIEW else self.symbols[kernel][name]
            array[: values.size] = values.ravel()
        targets = memory["target_column"]
        self.chip["neuron_columns"][: len(targets)] = targets
        sizes = (len(memory["rows"]), len(memory["columns"]), len(targets))
        fault = self._run(self._kernels.index(kernel), hemisphere, cycles, *sizes)
        if fault:
            raise BuildFault(f"{kernel} {fault.decode()}")
