"""A real board, through SpiNNMan. Everything goes by the one Ethernet connection that the user names."""

import re
import struct
import time
from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from spinn_machine import MulticastRoutingEntry, RoutingEntry
from spinn_utilities.config_holder import set_config
from spinnman.config_setup import unittest_setup
from spinnman.connections.udp_packet_connections import BootConnection, SCAMPConnection
from spinnman.constants import ROUTER_REGISTER_P2P_ADDRESS, SYSTEM_VARIABLE_BASE_ADDRESS
from spinnman.exceptions import SpinnmanException
from spinnman.messages.scp import SCPRequestHeader
from spinnman.messages.scp.abstract_messages import AbstractSCPRequest
from spinnman.messages.scp.enums import Signal
from spinnman.messages.scp.impl import ApplicationRun, CheckOKResponse, GetChipInfo
from spinnman.messages.sdp import SDPFlag, SDPHeader
from spinnman.messages.spinnaker_boot import SystemVariableDefinition
from spinnman.model import P2PTable
from spinnman.model.enums import SDP_RUNNING_MESSAGE_CODES, UserRegister
from spinnman.processes import SendSingleCommandProcess
from spinnman.transceiver import create_transceiver_from_connections

from axonc.compiler import progress
from axonc.compiler.diagnostics import AxoncError, InputError, warn
from axonc.targets.spinnaker.emulate.image import Image
from axonc.targets.spinnaker.emulate.loading.host import Arguments, Chip, Host, State, routing_entries
from axonc.targets.spinnaker.emulate.loading.survey import ChipFacts, Survey, require_fit
from axonc.targets.spinnaker.format.binaries import COMMAND_PORT
from axonc.targets.spinnaker.format.machine import BOARD_SIDE
from axonc.targets.spinnaker.format.regions import Place

_APPLICATION = 200  # far from the numbers that sPyNNaker takes, so that its signals reach no one else's cores
_BINARY_BUFFER = 0x6780_0000  # where a monitor core looks for the binary to start
_ADDRESS = re.compile(r"(?P<name>[^:\s]+)(:(?P<port>\d{1,5}))?")
_LARGEST_PORT = 65_535
_POLL_SECONDS = 0.005
_PATIENCE_SECONDS = 60  # for a core to reach a state, beyond the time that its steps take
_FREEING_SECONDS = 5
_FAILED = (State.CRASHED, State.STUCK)


class _Command(AbstractSCPRequest):  # type: ignore[type-arg]
    """A command to the binary on a core."""

    def __init__(self, place: Place, code: int, arguments: Arguments) -> None:
        x, y, p = place
        to = SDPHeader(
            flags=SDPFlag.REPLY_EXPECTED,
            destination_port=COMMAND_PORT,
            destination_cpu=p,
            destination_chip_x=x,
            destination_chip_y=y,
        )
        first, second, third, fourth = arguments
        header = SCPRequestHeader(SDP_RUNNING_MESSAGE_CODES(code))
        super().__init__(to, header, first, second, third, struct.pack("<I", fourth))

    def get_scp_response(self) -> CheckOKResponse:
        return CheckOKResponse("commanding a core", "the command")


class Board(Host):
    """`address` is a host, or `HOST:PORT` for a board behind a forwarded port, which must have been booted.

    Nothing is written to a board that lacks what the build needs, or that another application is using.
    """

    def __init__(self, address: str, image: Image) -> None:
        given = _ADDRESS.fullmatch(address)
        if not given or (given["port"] and not 0 < int(given["port"]) <= _LARGEST_PORT):
            raise InputError(f"'{address}' is not the address of a board", help="give HOST, or HOST:PORT")
        self._address = address
        self._connections: list[Any] = []
        self._places: list[Place] = []  # the cores that have been started
        self._is_written = False
        self._signals = 0
        try:
            with self._talking():
                self._connect(given["name"], int(given["port"]) if given["port"] else None, image)
                require_fit(image, self._survey(image.chips_in_use), address)
                self._dropped_before = self._dropped(image.chips_in_use)
        except BaseException:
            self.close()
            raise

    @contextmanager
    def _talking(self) -> Iterator[None]:
        try:
            yield
        except SpinnmanException as error:
            cause = getattr(error, "exception", error)  # SpiNNMan wraps it, with a traceback
            raise AxoncError(
                f"the board at {self._address} does not answer as it should",
                notes=[str(cause).strip()],
                help="check the address, and that the board is on",
            ) from None

    def _connect(self, name: str, port: int | None, image: Image) -> None:
        unittest_setup()  # SpiNNMan's own defaults, without any file of the user's, which could name another host
        set_config("Machine", "version", "3" if image.machine.width < BOARD_SIDE else "5")
        self._connections.append(SCAMPConnection(remote_host=name, remote_port=port))
        if not port:
            self._connections.append(BootConnection(remote_host=name))
        self._board = create_transceiver_from_connections(self._connections, ensure_board_is_ready=True)

    def _ask(self, request: Any) -> Any:
        return SendSingleCommandProcess(self._board.get_scamp_connection_selector()).execute(request)

    def _survey(self, chips: Sequence[Chip]) -> Survey:
        """Only chips that the first one has a route to are asked, since the others would not answer."""
        height, width = self._board.read_memory(
            0, 0, SYSTEM_VARIABLE_BASE_ADDRESS + SystemVariableDefinition.y_size.offset, 2
        )
        size = P2PTable.get_n_column_bytes(height)
        addresses = [ROUTER_REGISTER_P2P_ADDRESS + P2PTable.get_column_offset(x) for x in range(width)]
        routes = P2PTable(width, height, [(self.read((0, 0), address, size), 0) for address in addresses])
        facts = {}
        for chip in sorted({*routes.iterchips()} & {*chips}):
            found = self._ask(GetChipInfo(*chip)).chip_info
            states = [state.value for state in found.core_states[: found.n_cores]]
            entries = found.n_free_multicast_routing_entries
            facts[chip] = ChipFacts(states, found.working_links, found.largest_free_sdram_block, entries)
        return Survey(width, height, facts)

    def allocate(self, chip: Chip, size: int) -> int:
        self._is_written = True
        with self._talking():
            return self._board.malloc_sdram(*chip, size, _APPLICATION)

    def write(self, chip: Chip, address: int, content: bytes) -> None:
        with self._talking():
            self._board.write_memory(*chip, address, content)

    def read(self, chip: Chip, address: int, size: int) -> bytes:
        with self._talking():
            return bytes(self._board.read_memory(*chip, address, size))

    def load_routes(self, chip: Chip, image: bytes) -> None:
        entries = [
            MulticastRoutingEntry(key, mask, RoutingEntry(spinnaker_route=route))
            for _, route, key, mask in routing_entries(image).tolist()
        ]
        if entries:
            with self._talking():
                self._board.load_multicast_routes(*chip, entries, _APPLICATION)

    def boot(self, binary: Path, tables: Mapping[Place, int]) -> None:
        aplx = binary.read_bytes()
        self._places += tables
        with self._talking():
            for place, table in tables.items():
                self._board.write_user(*place, UserRegister.USER_0, table)
            for chip in sorted({place[:2] for place in tables}):
                self._board.write_memory(*chip, _BINARY_BUFFER, aplx)
                self._ask(ApplicationRun(_APPLICATION, *chip, [p for x, y, p in tables if (x, y) == chip]))

    def _await(self, states: Collection[State], seconds: float) -> bool:
        """Whether all cores reach one of the states in time."""
        deadline = time.monotonic() + seconds
        for place in self._places:
            while (state := self.core_block(place)["state"]) not in states:
                if state in _FAILED or time.monotonic() > deadline:
                    return False
                time.sleep(_POLL_SECONDS)
        return True

    def await_boot(self) -> None:
        self._await([State.PAUSED], _PATIENCE_SECONDS)

    def command(self, place: Place, code: int, arguments: Arguments) -> None:
        with self._talking():
            self._ask(_Command(place, code, arguments))

    def run(self, steps: int, step_seconds: float, advance: progress.Advance) -> None:
        if not self._await([State.AWAITING_EVEN_SYNC, State.AWAITING_ODD_SYNC], _PATIENCE_SECONDS):
            return
        with self._talking():
            self._board.send_signal(_APPLICATION, Signal.SYNC1 if self._signals % 2 else Signal.SYNC0)
        self._signals += 1
        self._await([State.FINISHED], steps * step_seconds + _PATIENCE_SECONDS)
        advance(steps)

    def _dropped(self, chips: Sequence[Chip]) -> dict[Chip, int]:
        return {chip: self._board.get_router_diagnostics(*chip).n_dropped_multicast_packets for chip in chips}

    def lost_packets(self, chips: Sequence[Chip]) -> dict[Chip, int]:
        with self._talking():
            return {chip: count - self._dropped_before[chip] for chip, count in self._dropped(chips).items()}

    def close(self) -> None:
        try:
            if self._is_written:
                self._is_written = False
                with self._talking():
                    self._board.stop_application(_APPLICATION)
                self._await([State.IDLE], _FREEING_SECONDS)
        except AxoncError as error:  # it must not hide the error that led here
            warn(f"the board at {self._address} could not be freed", notes=error.notes, help="reset the board")
        finally:
            for connection in self._connections:
                connection.close()
