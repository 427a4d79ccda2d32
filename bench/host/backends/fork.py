"""The default submission: a fork of this process."""

import multiprocessing
import signal
import threading
from collections.abc import Callable


class ForkSubmission:
    def __init__(self, function: Callable[[], None]) -> None:
        fork = multiprocessing.get_context("fork")
        self._process = fork.Process(target=_while_parent_lives, args=[function])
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


def _while_parent_lives(function: Callable[[], None]) -> None:
    """Without its parent nobody would keep the deadline, so the child is interrupted."""
    parent, main = multiprocessing.parent_process(), threading.get_ident()
    assert parent

    def watch() -> None:
        parent.join()
        signal.pthread_kill(main, signal.SIGTERM)

    threading.Thread(target=watch, daemon=True).start()
    function()
