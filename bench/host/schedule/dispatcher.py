"""Runs several targets: in turn, or side by side until a deadline."""

import shutil
import time
from collections import deque
from collections.abc import Sequence
from contextlib import suppress
from functools import partial
from pathlib import Path

from bench.host.backends import backend_of
from bench.host.backends.protocol import Submission
from bench.host.config.request import Request
from bench.host.reports.terminal import Terminal, print_error
from bench.host.schedule.execution import Execution
from bench.host.store.folders import write_atomically
from bench.host.store.target_run import TargetRun
from bench.model.errors import Exit, InfrastructureError, UsageError

GRACE_SECONDS = 75
"""For a stopped target to save, and to remove its container."""


def run_in_turn(
    requests: Sequence[Request], runs: dict[str, TargetRun], terminal: Terminal, resumed: bool
) -> Exit:
    """In this process. A lone target that is refused is removed from `runs` and from the disk."""
    code = Exit.GREEN
    for request in requests:
        try:
            Execution(request, runs[request.name], terminal).execute()
        except UsageError as error:
            print_error(f"{request.name}: {error}")
            code = Exit.USAGE
            if not resumed and len(requests) == 1:  # Leave the folder free for the next attempt.
                shutil.rmtree(runs.pop(request.name).folder)
        except OSError as error:
            runs[request.name].stopped = str(error)
    return code


def run_side_by_side(
    requests: Sequence[Request],
    runs: dict[str, TargetRun],
    terminal: Terminal,
    parallel: int,
    seconds: float,
) -> None:
    """Each in a process or job of its own. `runs` is loaded afresh in the end."""
    dispatcher = _Dispatcher(requests, next(iter(runs.values())).folder.parent, terminal)
    try:
        dispatcher.run(parallel, seconds)
    finally:
        for request in requests:
            run = runs[request.name] = TargetRun.load(runs[request.name].folder)
            if not run.finished:
                run.stopped = dispatcher.endings.get(request.name, "")
                with suppress(OSError):  # On a full disk, the terminal still says it.
                    write_atomically(run.folder / "stopped.txt", run.stopped)


def _work(request: Request, folder: Path) -> None:
    """What a submitted process or job does. The folder tells the outcome."""
    try:
        with suppress(KeyboardInterrupt):
            Execution(request, TargetRun.load(folder), Terminal(progress_bar=False)).execute()
    except UsageError as error:
        print_error(f"{request.name}: {error}")


class _Dispatcher:
    """Device leases, not this class, keep targets off each other's devices."""

    def __init__(self, requests: Sequence[Request], out: Path, terminal: Terminal) -> None:
        self._out, self._terminal = out, terminal
        self._queued = {r.name for r in requests if backend_of(r).has_queue}
        """These wait in a queue of their own, so they go first and `parallel` leaves them out."""
        self._waiting = deque(sorted(requests, key=lambda r: r.name not in self._queued))
        self._submitted: dict[str, Submission] = {}
        self.endings: dict[str, str] = {}
        """By target: how its process or job ended. It matters only if the target did not finish."""

    def run(self, parallel: int, seconds: float) -> None:
        end, why = time.monotonic() + seconds, "the run was interrupted"
        try:
            while self._waiting or self._submitted:
                if time.monotonic() > end:
                    why = f"the deadline of {seconds:g} s passed"
                    break
                self._start_next(parallel)
                self._collect()
        finally:
            self._stop(why)

    def _start_next(self, parallel: int) -> None:
        if not self._waiting or len(self._submitted.keys() - self._queued) >= parallel:
            return
        request = self._waiting.popleft()
        name, say = request.name, partial(self._terminal.say, request.name)
        try:
            self._submitted[name] = backend_of(request).submit(
                _work, request, self._out / name, say
            )
        except (InfrastructureError, OSError) as error:
            self.endings[name] = str(error)

    def _collect(self) -> None:
        time.sleep(0.05)
        for name, submission in list(self._submitted.items()):
            if (ending := submission.ending()) is not None:
                self.endings.setdefault(name, ending)
                del self._submitted[name]

    def _stop(self, why: str) -> None:
        for request in self._waiting:
            self.endings[request.name] = f"{why} before its turn"
        for name, submission in self._submitted.items():
            self.endings[name] = f"{why}: {submission.stop()}"
        end = time.monotonic() + GRACE_SECONDS
        try:
            while self._submitted and time.monotonic() < end:
                self._collect()
        finally:
            for submission in self._submitted.values():
                submission.kill()
