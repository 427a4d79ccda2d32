"""A target in a process of its own, on this host."""

import multiprocessing
import signal
import threading
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Protocol

from bench.host.execute import Execution
from bench.host.request import Request
from bench.host.store.run import TargetRun
from bench.host.terminal import Terminal, print_error
from bench.model.errors import UsageError


class Worker(Protocol):
    def ending(self) -> str | None:
        """How it ended, once it has."""

    def stop(self) -> str:
        """Ask it to save and end. Returns what it was doing."""

    def kill(self) -> None: ...


def work(request: Request, folder: Path) -> None:
    """The folder tells the outcome, so nothing is returned."""
    try:
        with suppress(KeyboardInterrupt):
            Execution(request, TargetRun.load(folder), Terminal(progress_bar=False)).execute()
    except UsageError as error:
        print_error(f"{request.name}: {error}")


class LocalWorker:
    def __init__(self, request: Request, folder: Path) -> None:
        fork = multiprocessing.get_context("fork")
        self._process = fork.Process(target=_orphan_proof, args=(lambda: work(request, folder),))
        self._process.start()

    def ending(self) -> str | None:
        code = self._process.exitcode
        if code is None:
            return None
        if code < 0:
            return f"its process was killed by {signal.Signals(-code).name}"
        return f"its process exited with code {code}" if code else ""

    def stop(self) -> str:
        self._process.terminate()
        return "it was stopped"

    def kill(self) -> None:
        self._process.kill()
        self._process.join()


def _orphan_proof(function: Callable[[], None]) -> None:
    """Without its parent nobody would keep the deadline, so the child is interrupted."""
    parent, main = multiprocessing.parent_process(), threading.get_ident()
    assert parent

    def watch() -> None:
        parent.join()
        signal.pthread_kill(main, signal.SIGTERM)

    threading.Thread(target=watch, daemon=True).start()
    function()
