"""The firmware machine. `machine.c` is its hardware, and this class does the work of each chip's monitor core."""

import ctypes
import importlib.util
import struct
from collections.abc import Container, Mapping, Sequence
from ctypes import c_bool, c_int, c_uint32, c_void_p
from functools import cache
from importlib import resources
from pathlib import Path
from typing import NamedTuple

import numpy as np

from axonc.compiler import progress
from axonc.compiler.diagnostics import AxoncError, BuildFault
from axonc.compiler.ir.types import Array
from axonc.runtime import toolchain
from axonc.targets.spinnaker.emulate.firmware.memory import CORES, ChipMemory, CoreMemory
from axonc.targets.spinnaker.emulate.loading.host import INSTALL_HELP, Arguments, Chip, Host, routing_entries
from axonc.targets.spinnaker.format.binaries import COMMAND_PORT
from axonc.targets.spinnaker.format.machine import LINKS, Machine
from axonc.targets.spinnaker.format.regions import Place

_APPLICATION = 16  # the first number that is not the system's
# An SDP packet: flags, tag, both ports and cores, both chips, a command, its number, and its arguments.
_COMMAND_PACKET = struct.Struct("<4B2H2H4I")
_PORT_SHIFT = 5
_FROM_HOST = 0xFF
_FAULTS = {-1: "is in an endless loop", -2: "asked for a transfer outside its memory"}
_RUN_TIME_ERROR = -3  # the core's own block says more
_BAD_INSTRUCTION_OR_ADDRESS = "met a bad instruction or address"

_FUNCTIONS: dict[str, tuple[type | None, list[type]]] = {
    "new_machine": (c_void_p, [c_int, c_void_p]),
    "free_machine": (None, [c_void_p, c_int]),
    "set_routes": (None, [c_void_p, c_int, c_void_p, c_int]),
    "set_sync_flags": (None, [c_void_p, c_int, c_uint32]),
    "lost_packets": (c_uint32, [c_void_p, c_int]),
    "start_core": (c_void_p, [c_void_p, c_int, c_int, c_void_p, c_uint32, c_uint32]),
    "set_order": (None, [c_void_p, c_bool, c_bool]),
    "call_core": (None, [c_void_p]),
    "core_fault": (c_int, [c_void_p]),
    "core_address": (c_uint32, [c_void_p]),
    "run_step": (c_bool, [c_void_p, c_void_p, c_int, c_int, c_void_p]),
}


@cache
def _hardware() -> ctypes.CDLL:
    found = importlib.util.find_spec("unicorn")
    if not found or not found.origin:
        raise AxoncError("the firmware runs on unicorn, which is not installed", help=INSTALL_HELP)
    folder = Path(found.origin).parent
    [unicorn] = (path for path in (folder / "lib").glob("libunicorn*") if path.suffix != ".a")
    source = resources.files(__package__).joinpath("machine.c").read_bytes()
    flags = ["-O2", "-shared", "-fPIC", "-pthread", f"-I{folder / 'include'}", f"-Wl,-rpath,{unicorn.parent}"]
    library = ctypes.CDLL(str(toolchain.build({"machine.c": source}, [*flags, "machine.c", str(unicorn)])))
    for name, (result, arguments) in _FUNCTIONS.items():
        function = getattr(library, name)
        function.restype = result
        function.argtypes = arguments
    return library


class PacketOrder(NamedTuple):
    """Whose packets a core takes first, in a step. On a board that varies."""

    paired: Container[Place]  # first those of the core above, if it is one of these: its own neurons
    early: Container[Place]  # then those of these cores


class FirmwareMachine(Host):
    """If it `keeps_counts`, `instructions` has a row for each step that it has run, with a number for each core."""

    def __init__(
        self, machine: Machine, keeps_counts: bool = False, threads: int = 1, order: PacketOrder | None = None
    ) -> None:
        self._hardware = _hardware()
        self._height = machine.height
        x, y, link = np.indices((machine.width, machine.height, LINKS))
        far_x, far_y = machine.over_link(x, y, link)
        self._neighbours = np.where(machine.links, far_x * machine.height + far_y, -1).astype(np.int32)
        self._chip_count = machine.cores.size
        self._machine = self._hardware.new_machine(self._chip_count, self._neighbours.ctypes.data)
        self._routes: dict[Chip, Array] = {}  # the hardware reads these arrays
        self._chips: dict[Chip, ChipMemory] = {}
        self.cores: dict[Place, CoreMemory] = {}  # in the order of booting
        self._handles: dict[Place, int] = {}
        self._syncs = 0
        self._order = order
        self._threads = threads
        self._keeps_counts = keeps_counts
        self.instructions: list[Array] = []
        self._most_instructions = 0
        self._total_instructions = 0

    def _number(self, chip: Chip) -> int:
        return chip[0] * self._height + chip[1]

    def memory(self, chip: Chip) -> ChipMemory:
        if chip not in self._chips:
            self._chips[chip] = ChipMemory(chip)
        return self._chips[chip]

    def allocate(self, chip: Chip, size: int) -> int:
        address = self.memory(chip).allocate(size)
        if not address:
            raise BuildFault(f"chip {chip} has no room in its SDRAM for {size:,} more bytes")
        return address

    def write(self, chip: Chip, address: int, content: bytes) -> None:
        self.memory(chip).write(address, content)

    def read(self, chip: Chip, address: int, size: int) -> bytes:
        return self.memory(chip).read(address, size)

    def load_routes(self, chip: Chip, image: bytes) -> None:
        entries = routing_entries(image)
        self._routes[chip] = entries
        self._hardware.set_routes(self._machine, self._number(chip), entries.ctypes.data, len(entries))

    def boot(self, binary: Path, tables: Mapping[Place, int]) -> None:
        aplx = binary.read_bytes()
        for (x, y, p), table in tables.items():
            self.memory((x, y)).core_blocks["data"][p] = table
            self.start((x, y, p), aplx)

    def start(self, place: Place, aplx: bytes) -> None:
        x, y, p = place
        chip = self.memory((x, y))
        core = CoreMemory(aplx)
        self.cores[place] = core
        memories = np.array(
            [memory.ctypes.data for memory in (core.itcm, core.dtcm, chip.sdram, chip.system_ram)], np.uintp
        )
        number = self._number((x, y))
        handle = self._hardware.start_core(self._machine, number, p, memories.ctypes.data, core.entry, _APPLICATION)
        if not handle:
            raise AxoncError(f"there is no memory for more than {len(self._handles):,} cores of the firmware machine")
        self._handles[place] = handle
        if self._order:
            self._hardware.set_order(handle, place in self._order.paired, place in self._order.early)

    def await_boot(self) -> None:
        """A core has already run as far as it can."""

    def send(self, place: Place, packet: bytes) -> bytes | None:
        """Hands a core an SDP packet, and returns its answer."""
        x, y, p = place
        self.memory((x, y)).post(p, packet)
        self._hardware.call_core(self._handles[place])
        return self.memory((x, y)).collect(p)

    def synchronise(self, odd: bool) -> None:
        """Starts the cores that await an even or an odd signal."""
        for chip in self._chips:
            self._hardware.set_sync_flags(self._machine, self._number(chip), (1 << CORES) - 1 if odd else 0)
        for handle in self._handles.values():
            self._hardware.call_core(handle)

    def tick(self) -> Array | None:
        """Ends one step and begins the next. Returns each core's instructions in the first, or None if one failed."""
        handles = np.fromiter(self._handles.values(), np.uintp)
        counts = np.empty(len(handles), np.uint32)
        threads = min(self._threads, len(self._chips))
        failed = self._hardware.run_step(self._machine, handles.ctypes.data, len(handles), threads, counts.ctypes.data)
        return None if failed else counts

    def command(self, place: Place, code: int, arguments: Arguments) -> None:
        header = (0, 0, COMMAND_PORT << _PORT_SHIFT | place[2], _FROM_HOST, 0, 0)
        self.send(place, _COMMAND_PACKET.pack(*header, code, 0, *arguments))

    def run(self, steps: int, step_seconds: float, advance: progress.Advance) -> None:
        self.synchronise(odd=self._syncs % 2 == 1)
        self._syncs += 1
        self.tick()
        for _ in range(steps):  # at the last tick, the cores find that they have finished
            counts = self.tick()
            if counts is None:
                return
            self._most_instructions = max(self._most_instructions, int(counts.max()))
            self._total_instructions += int(counts.sum())
            if self._keeps_counts:
                self.instructions.append(counts)
            advance(1)

    def lost_packets(self, chips: Sequence[Chip]) -> dict[Chip, int]:
        return {chip: self._hardware.lost_packets(self._machine, self._number(chip)) for chip in chips}

    def failure(self, place: Place) -> str | None:
        handle = self._handles[place]
        fault = self._hardware.core_fault(handle)
        if fault in (0, _RUN_TIME_ERROR):
            return None
        return f"{_FAULTS.get(fault, _BAD_INSTRUCTION_OR_ADDRESS)}, at {self._hardware.core_address(handle):#x}"

    def figures(self) -> dict[str, float]:
        return {"instructions": self._total_instructions, "most_instructions_in_a_step": self._most_instructions}

    def close(self) -> None:
        if self._machine:
            self._hardware.free_machine(self._machine, self._chip_count)
            self._machine = None
