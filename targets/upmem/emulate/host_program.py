"""What the emulators of both kernels share: they start the emitted host program, and price what it did."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from axonc.compiler.diagnostics import BuildFault
from axonc.compiler.ir.types import Array
from axonc.runtime.recording.recording import Cost, Recording
from axonc.runtime.session import Session
from axonc.targets.common.options import configure
from axonc.targets.common.target import Emulator
from axonc.targets.upmem.emulate.sdk import counting
from axonc.targets.upmem.emulate.sdk.native import HostProcess, Machine
from axonc.targets.upmem.emulate.sdk.project import Project
from axonc.targets.upmem.format.cost import Times
from axonc.targets.upmem.hardware import Profile

_ESTIMATED = "the compiler's estimate; the `cycles` extra counts them"


class _DeviceStep(NamedTuple):
    """The mean step of the slowest DPU."""

    times: Times
    instructions: float
    figures: dict[str, object]  # further values for the summary


class HostProgramSession(Session):
    """A session that sends its requests to the emitted host program."""

    process: HostProcess
    steps: int  # of all trials
    advances: list[slice]  # the entries of the ledger that stepping made
    # Those that only came of running a trial in several parts, as for showing progress. They are not priced.
    spare_launches = 0

    def _send(self, request: int, arguments: Sequence[int], *data: Array) -> None:
        """A request is its number and three arguments, and then any data."""
        header = np.zeros(4, "<u4")
        header[: 1 + len(arguments)] = [request, *arguments]
        self.process.send(header, *data)


class HostProgramEmulator(Emulator):
    counting_budget = 10_000_000  # instructions of one replay, beyond which it stops at the next pair of phases

    def __init__(self, folder: Path, io_map: Any) -> None:
        self.folder = folder
        self.project = Project.read(folder)
        self._dpus = int(io_map["dpus"])
        self._estimate = io_map["estimate"]
        self.machine = Machine(
            configure(Profile(), io_map["profile"]),
            io_map["tasklet_seed"],
            io_map["check_races"],
            sampled_dpus=io_map["sampled_dpus"] if counting.available() else (),
        )

    def serve(self, threads: int) -> HostProcess:
        """Starts the host program in the mode in which it answers requests."""
        arguments = [str((self.folder / "data").resolve()), "--serve"]
        return HostProcess(self.project, replace(self.machine, threads=threads), arguments)

    def cost(self, session: Session, recording: Recording) -> Cost:
        assert isinstance(session, HostProgramSession)
        profile = self.machine.profile
        # Loading, and reading states back, are no part of a step.
        ledger = session.process.ledger()
        is_stepping = np.zeros(len(ledger), bool)
        for entries in session.advances:
            is_stepping[entries] = True

        if self.machine.sampled_dpus and session.steps:
            device = self._counted_step(session, ledger, is_stepping)
        else:
            device = self._estimated_step()
        empty_launch = Times(
            transfers=profile.inward.latency_seconds + profile.outward.latency_seconds, launch=profile.launch_seconds
        )
        host = counting.host_times(ledger[is_stepping], profile) + empty_launch * -session.spare_launches
        host *= 1 / max(session.steps, 1)
        times = device.times + host
        slow_pipeline = device.instructions / profile.pessimistic_ipc / profile.clock_hz
        figures = {
            **times.figures(self._dpus, profile),
            **device.figures,
            "instructions_per_step": device.instructions,
            "pessimistic_step_seconds": max(times.total, slow_pipeline + device.times.barriers + host.total),
        }
        joules = times.total * session.steps * self._dpus * profile.dpu_watts
        return Cost(times.total, joules, figures)

    def _estimated_step(self) -> _DeviceStep:
        times = replace(Times(**self._estimate["seconds"]), transfers=0.0, launch=0.0)
        return _DeviceStep(times, self._estimate["instructions"], {"instructions": _ESTIMATED})

    def _counted_step(self, session: HostProgramSession, ledger: Array, is_stepping: Array) -> _DeviceStep:
        kernel = counting.CountedKernel(self.project, self.machine.profile, self.counting_budget)
        run = kernel.count_run(session.process.folder, ledger, is_stepping)
        self._check_budgets(kernel.code_instructions, run.stack_bytes)
        per_step = 1 / session.steps
        figures = {
            "instructions": "counted on RV32I",
            "busy_tasklets": run.busy_tasklets,
            "library_calls_per_step": run.library_calls * per_step,
            "code_instructions": kernel.code_instructions,
            "stack_bytes": run.stack_bytes,
        }
        return _DeviceStep(run.times * per_step, run.instructions * per_step, figures)

    def _check_budgets(self, instructions: int, stack_bytes: int) -> None:
        iram = self.machine.profile.iram_instructions
        if instructions > iram:
            raise BuildFault(f"the kernel has {instructions:,} RV32I instructions; a DPU's IRAM holds {iram:,}")
        stack = self.project.stack_bytes
        if stack_bytes > stack:
            raise BuildFault(f"stack overflow: the RV32I build takes {stack_bytes:,} bytes, and a stack has {stack:,}")
