"""Builds a kernel for RV32I, such that it counts its own instructions.

The kernel is compiled to assembly, in which each basic block is made to add its own length to the register `gp`.
A replay therefore needs no hook on each instruction, and runs at the speed of unicorn's JIT.
"""

import re

from axonc.compiler.diagnostics import BuildFault
from axonc.runtime import toolchain
from axonc.targets.upmem.emulate.sdk.project import Project, stand_ins

_TARGET = ("--target=riscv32", "-mabi=ilp32", "-mno-relax")
_C_FLAGS = ("-O2", "-fwrapv", "-ffreestanding", "-ffixed-x27")
# A DPU has no full multiplier, so the kernel is compiled without one. The stand-ins and `asm` statements may use it.
_WITHOUT_MULTIPLIER = "-march=rv32i"
_WITH_MULTIPLIER = "-march=rv32im"
_JUMP = re.compile(r"b(eq|ne|lt|ge|gt|le)[uz]?|j|jr|jal|jalr|call|tail|ret")
_LONGEST_BLOCK = 2000  # instructions; `addi` can add at most 2,047


def cross_compile(project: Project) -> tuple[bytes, int]:
    """The linked program, and the number of instructions in the kernel's own code."""
    home = toolchain.zig_folder()
    assert home
    files = {**stand_ins(), **project.without("host")}
    flags = [*_TARGET, *_C_FLAGS, *project.kernel_flags, "-isystem", str(home / "lib" / "include")]

    def zig(tool: str, inputs: dict[str, bytes], *arguments: str) -> bytes:
        return toolchain.build(inputs, arguments, (str(home / "zig"), tool)).read_bytes()

    instructions = 0
    try:
        objects = {"support.o": zig("clang", stand_ins(), *flags, _WITH_MULTIPLIER, "-c", "sdk/riscv/support.c")}
        for number, source in enumerate(project.sources("dpu")):
            assembly = zig("clang", files, *flags, _WITHOUT_MULTIPLIER, "-S", source)
            counting, length = _instrument(assembly.decode())
            objects[f"{number}.o"] = zig("clang", {"k.s": counting.encode()}, *_TARGET, _WITH_MULTIPLIER, "-c", "k.s")
            instructions += length
        program = zig("ld.lld", objects, "--entry=count_launch", *objects)
    except toolchain.CompileError as error:
        help = "a DPU has no floating point, and MRAM and WRAM pointers do not mix"
        raise BuildFault("the kernel does not build for a 32-bit core", notes=error.notes, help=help) from None
    return program, instructions


def _instrument(assembly: str) -> tuple[str, int]:
    """The assembly with the counting added, and its number of instructions without that.

    An `asm` statement, which the compiler puts between `#APP` and `#NO_APP`, stands for one DPU instruction.
    """
    lines: list[str] = []
    total = 0
    uncounted = 0  # instructions since the last addition to gp
    inside_asm = False
    for line in assembly.splitlines():
        words = line.split()
        word = words[0] if words else "#"
        if word == ".attribute":  # it would forbid the multiplier
            continue
        is_label = word.endswith(":")
        is_instruction = not is_label and not word.startswith((".", "#"))
        if word == "#APP" or (is_instruction and not inside_asm):
            uncounted += 1
            total += 1
        if word in ("#APP", "#NO_APP"):
            inside_asm = word == "#APP"

        ends_block = is_label or _JUMP.fullmatch(word) or uncounted > _LONGEST_BLOCK
        if uncounted and ends_block and not inside_asm:
            lines.append(f"\taddi gp, gp, {uncounted}")
            uncounted = 0
        lines.append(line)
    return "\n".join(lines) + "\n", total
