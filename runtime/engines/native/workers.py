"""Runs the workers' tasks, on a thread each or all on one.

Workers meet at a barrier in every step. That can cost more than a small network gains. And on a busy machine, each step
would wait for whichever worker has lost its processor, which can take a thousand times as long as the step. So the pool
tries both ways now and then, and keeps to the quicker. The results are the same either way.
"""

import math
import time
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor, wait
from typing import NamedTuple

from axonc.runtime.engines.native.memory import Block

Task = tuple[int, Block]  # the address of a C function, and its argument
RunTasks = Callable[[int, int, int, int], object]  # takes the tasks' address and number, and the start and stop rows

_WINDOW = 0.006  # seconds of work that make one measurement; waking the threads takes up to a tenth of that
_FIRST_BURST = 4  # steps between two looks at the clock, after a change of mode
_BURST_GROWTH = 4
_LONGEST_BURST = 0.02  # seconds; each burst wakes the threads anew
_FIXED_BURST = 4096  # steps, where no mode is chosen; Python sees Ctrl-C only between bursts
_SHORTEST_STAY = 0.1  # seconds in the quicker mode, before the other is tried again
_BACKOFF = 40  # or this many times the time that the last trial lost
_SETBACK = 1.5  # threads that fall this far behind the last pace of one thread are compared with it at once
_STARVED = 10  # a mode that falls this far behind the other is not merely warming up


class _TaskList(NamedTuple):
    """An array of the C type `Task`."""

    block: Block
    length: int


class ModeChooser:
    """Chooses between all threads and one, from the time that steps take in each mode."""

    def __init__(self) -> None:
        self.is_parallel = True
        self.burst = _FIRST_BURST  # the steps to run before the next call of `note`
        self._steps = 0  # of the present window
        self._seconds = 0.0
        self._other_pace = math.inf  # the seconds that a step last took in the other mode
        self._is_trial = False
        self._is_warm = False  # a new mode starts slowly, while threads wake and data move between their caches
        self._lost = 0.0  # the seconds that the present mode has taken beyond the other's pace
        self._stay = 0.0  # the seconds until the next trial

    def note(self, steps: int, seconds: float) -> None:
        self._steps += steps
        self._seconds += seconds
        if steps == self.burst:
            longest = _WINDOW if self._is_trial else _LONGEST_BURST
            self.burst = math.ceil(steps * longest / max(seconds, longest / _BURST_GROWTH))
        if self._seconds >= _WINDOW:
            self._judge_window()

    def _judge_window(self) -> None:
        pace = self._seconds / self._steps
        self._lost += self._seconds - self._other_pace * self._steps
        self._stay -= self._seconds
        self._steps = 0
        self._seconds = 0.0
        if not self._is_warm and pace < _STARVED * self._other_pace:
            self._is_warm = True
        elif self._is_trial:
            self._is_trial = False
            self._stay = max(_SHORTEST_STAY, _BACKOFF * self._lost)
            if pace > self._other_pace:
                self._switch(pace)
        elif self._stay <= 0 or (self.is_parallel and pace > _SETBACK * self._other_pace):
            self._is_trial = True
            self._switch(pace)

    def _switch(self, pace: float) -> None:
        self.is_parallel = not self.is_parallel
        self._other_pace = pace
        self._is_warm = False
        self._lost = 0.0
        self.burst = _FIRST_BURST


class WorkerPool:
    def __init__(self, tasks: Sequence[Sequence[Task]], barrier: int, adapts: bool) -> None:
        """`tasks` has a list for each worker, and `barrier` is the function at which they meet.

        Unless the pool `adapts`, each worker always has a thread of its own.
        """
        several = len(tasks) > 1
        self._chooser = ModeChooser() if adapts and several else None
        self._threads = ThreadPoolExecutor(len(tasks)) if several else None
        self._tasks_by_worker = [_pack(own) for own in tasks]
        self._serial_tasks = _pack(_serialise(tasks, barrier)) if several else self._tasks_by_worker[0]

    def advance(self, run: RunTasks, steps: int) -> None:
        chooser = self._chooser
        if chooser is None:
            for row in range(0, steps, _FIXED_BURST):
                self._run(run, range(row, min(steps, row + _FIXED_BURST)), is_parallel=True)
            return
        row = 0
        while row < steps:
            rows = range(row, min(steps, row + chooser.burst))
            started = time.perf_counter()
            self._run(run, rows, chooser.is_parallel)
            chooser.note(len(rows), time.perf_counter() - started)
            row = rows.stop

    def _run(self, run: RunTasks, rows: range, is_parallel: bool) -> None:
        def work(tasks: _TaskList) -> None:
            run(tasks.block.address, tasks.length, rows.start, rows.stop)

        threads = self._threads
        if threads is None or not is_parallel:
            work(self._serial_tasks)
            return

        # The first worker starts the others. Ctrl-C could stop the calling thread after it had started only some,
        # and those would wait at the barrier for ever.
        def lead() -> None:
            first, *others = self._tasks_by_worker
            others_done = threads.map(work, others)
            work(first)
            list(others_done)

        burst = threads.submit(lead)
        try:
            burst.result()
        finally:
            wait([burst])

    def close(self) -> None:
        if self._threads:
            self._threads.shutdown()


def _pack(tasks: Sequence[Task]) -> _TaskList:
    words = [word for task in tasks for word in task]
    return _TaskList(Block(words), len(tasks))


def _serialise(tasks: Sequence[Sequence[Task]], barrier: int) -> list[Task]:
    """One list that needs no barrier: every worker's tasks before the first barrier, then the second, and so on."""
    phases_by_worker = [_split_at(barrier, own) for own in tasks]
    serial: list[Task] = []
    for phase in zip(*phases_by_worker, strict=True):
        for own in phase:
            serial += own
    return serial


def _split_at(barrier: int, tasks: Sequence[Task]) -> list[list[Task]]:
    phases: list[list[Task]] = [[]]
    for function, argument in tasks:
        if function == barrier:
            phases.append([])
        else:
            phases[-1].append((function, argument))
    return phases
