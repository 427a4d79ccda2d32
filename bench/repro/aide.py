"""A child that has loaded the plug-ins and answers questions, since a fork server must not."""

import traceback
from collections.abc import Callable
from multiprocessing.connection import Connection
from typing import Any, ParamSpec, TypeVar

from bench import registry
from bench.errors import BenchError, InfrastructureError
from bench.platforms import Platform
from bench.runner.processes import FORK, Worker
from bench.runner.ranks import Site

P = ParamSpec("P")
T = TypeVar("T")
_platform: Platform


def platform() -> Platform:
    """Inside the aide: the platform, with its hardware inspected."""
    return _platform


def _serve(site: Site, link: Connection) -> None:
    global _platform
    _platform, ready = site.platform, False
    while True:
        function, args, kwargs = link.recv()
        try:
            if not ready:
                _platform.hardware = _platform.inspect()
                registry.load(site.job.plugins)
                ready = True
            link.send(function(*args, **kwargs))
        except BenchError as error:
            link.send(error)
        except Exception:
            link.send(InfrastructureError(traceback.format_exc()))


def _hardware() -> Any:
    return _platform.hardware


class Aide:
    def __init__(self, site: Site) -> None:
        self._link, theirs = FORK.Pipe()
        self._worker = Worker(site.folder / "aide.log", lambda: _serve(site, theirs))
        theirs.close()
        try:
            site.platform.hardware = self.ask(_hardware)
        except BaseException:
            self.close()
            raise

    def ask(self, function: Callable[P, T], *args: P.args, **kwargs: P.kwargs) -> T:
        try:
            self._link.send((function, args, kwargs))
            answer: T = self._link.recv()
        except (EOFError, OSError):
            ending = f"{self._worker.ending()}\n{self._worker.output()}"
            raise InfrastructureError(f"the process that loads the plug-ins {ending}") from None
        if isinstance(answer, BenchError):
            raise answer
        return answer

    def close(self) -> None:
        self._worker.close()
