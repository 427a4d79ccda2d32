"""Runs tasks in forks of this process, so that each has the libraries already imported."""

import heapq
import sys
import tempfile
import time
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field
from functools import partial
from itertools import count
from pathlib import Path

from bench.runner.processes import ChildProcess, close_all


@dataclass(frozen=True)
class Task:
    name: str
    work: Callable[[Path], object]
    """It gets a scratch folder."""
    urgency: tuple[int, ...] = ()
    """The least goes first."""


Script = Iterator[list[Task]]
"""Its next tasks are asked for once all those before have ended."""


@dataclass
class _Progress:
    script: Script
    open_tasks: int = 0


@dataclass
class Workers:
    size: int
    scratch: Path
    deadline: float = float("inf")
    """On the monotonic clock."""
    after_task: Callable[[], None] = lambda: None
    _waiting: list[tuple[tuple[int, ...], int, Task, _Progress]] = field(default_factory=list)
    _numbers: Iterator[int] = field(default_factory=count)

    def run(self, scripts: Iterable[Script]) -> None:
        running: dict[ChildProcess, tuple[Task, _Progress]] = {}
        for script in scripts:
            self._advance(_Progress(script))
        try:
            while (running or self._waiting) and time.monotonic() < self.deadline:
                while self._waiting and len(running) < self.size:
                    *_, task, progress = heapq.heappop(self._waiting)
                    folder = Path(tempfile.mkdtemp(dir=self.scratch))
                    process = ChildProcess(folder / "task.log", partial(task.work, folder))  # type: ignore[arg-type]
                    running[process] = task, progress
                time.sleep(0.02)
                for process in [each for each in running if each.has_ended()]:
                    self._finish(process, *running.pop(process))
        finally:
            close_all(running)
            self._waiting.clear()
            self.after_task()

    def _finish(self, process: ChildProcess, task: Task, progress: _Progress) -> None:
        if process.exit_code:
            print(f"{task.name} {process.ending()}\n{process.output()}", file=sys.stderr)
        process.close()
        self.after_task()
        progress.open_tasks -= 1
        self._advance(progress)

    def _advance(self, progress: _Progress) -> None:
        if not progress.open_tasks:
            for task in next(filter(None, progress.script), []):
                heapq.heappush(self._waiting, (task.urgency, next(self._numbers), task, progress))
                progress.open_tasks += 1
