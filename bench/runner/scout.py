"""A child that answers questions for the fork server, which must not load plug-ins or drivers."""

import traceback
from collections.abc import Callable
from multiprocessing.connection import Connection
from pathlib import Path
from typing import ParamSpec, TypeVar

from bench.model.errors import BenchError, InfrastructureError, UsageError
from bench.model.job import Job
from bench.platforms import Platform
from bench.platforms.base import make_current
from bench.runner.processes import FORK, Worker

DEADLINE = 1200
"""A plug-in may build an extension when it is imported."""

P = ParamSpec("P")
T = TypeVar("T")


class Scout:
    def __init__(self, job: Job, platform: Platform, folder: Path) -> None:
        self._link, theirs = FORK.Pipe()
        self._worker = Worker(folder / "scout.log", lambda: _serve(platform, theirs))
        theirs.close()
        self._error = UsageError if job.plugins else InfrastructureError
        self._work = "loading the plug-ins" if job.plugins else "looking at the devices"

    def ask(self, function: Callable[P, T], *args: P.args, **kwargs: P.kwargs) -> T:
        """Call the function in the child."""
        try:
            self._link.send((function, args, kwargs))
            if not self._link.poll(DEADLINE):
                raise self._error(f"{self._work} took over {DEADLINE} s\n{self._worker.output()}")
            answer: T = self._link.recv()
        except (EOFError, OSError):
            ending = f"{self._worker.ending()}\n{self._worker.output()}"
            raise self._error(f"while {self._work}, the process {ending}") from None
        if isinstance(answer, BenchError):
            raise answer
        return answer

    def close(self) -> None:
        self._worker.close()


def _serve(platform: Platform, link: Connection) -> None:
    make_current(platform)
    while True:
        function, args, kwargs = link.recv()
        try:
            link.send(function(*args, **kwargs))
        except BenchError as error:
            link.send(error)
        except Exception:
            link.send(InfrastructureError(traceback.format_exc()))
