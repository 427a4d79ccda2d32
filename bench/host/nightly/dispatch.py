"""Starts the targets' workers, and waits for them until the deadline."""

import time
from collections import deque
from collections.abc import Sequence
from functools import partial
from pathlib import Path

from bench.host.nightly.workers import LocalWorker, Worker
from bench.host.request import Request
from bench.host.terminal import Terminal
from bench.model.errors import InfrastructureError

GRACE_SECONDS = 75
"""For a stopped worker to save, and to remove its container."""


class Dispatch:
    """Device leases, not this class, keep targets off each other's devices."""

    def __init__(self, requests: Sequence[Request], out: Path, terminal: Terminal) -> None:
        self._out, self._terminal = out, terminal
        self._for_slurm = deque(r for r in requests if r.target and r.target.slurm)
        self._waiting = deque(r for r in requests if not (r.target and r.target.slurm))
        self._workers: dict[str, Worker] = {}
        self.endings: dict[str, str] = {}
        """By target: how its worker ended. It matters only if the target did not finish."""

    def run(self, parallel: int, seconds: float) -> None:
        end, why = time.monotonic() + seconds, "the run was interrupted"
        try:
            while self._for_slurm or self._waiting or self._workers:
                if time.monotonic() > end:
                    why = f"the deadline of {seconds:g} s passed"
                    break
                self._start_next(parallel)
                self._collect()
        finally:
            self._stop(why)

    def _start_next(self, parallel: int) -> None:
        here = sum(isinstance(worker, LocalWorker) for worker in self._workers.values())
        if self._for_slurm:
            from bench.host.nightly.slurm import SlurmWorker

            request = self._for_slurm.popleft()
            say = partial(self._terminal.say, request.name)
            try:
                self._workers[request.name] = SlurmWorker(request, self._out / request.name, say)
            except (InfrastructureError, OSError) as error:
                self.endings[request.name] = str(error)
        elif self._waiting and here < parallel:
            request = self._waiting.popleft()
            self._workers[request.name] = LocalWorker(request, self._out / request.name)

    def _collect(self) -> None:
        time.sleep(0.05)
        for name, worker in list(self._workers.items()):
            if (ending := worker.ending()) is not None:
                self.endings.setdefault(name, ending)
                del self._workers[name]

    def _stop(self, why: str) -> None:
        for request in [*self._for_slurm, *self._waiting]:
            self.endings[request.name] = f"{why} before its turn"
        for name, worker in self._workers.items():
            self.endings[name] = f"{why}: {worker.stop()}"
        end = time.monotonic() + GRACE_SECONDS
        try:
            while self._workers and time.monotonic() < end:
                self._collect()
        finally:
            for worker in self._workers.values():
                worker.kill()
