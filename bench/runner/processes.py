"""Child processes that never outlive their parent."""

import ctypes
import faulthandler
import multiprocessing
import os
import signal
import time
from collections.abc import Callable, Collection
from contextlib import suppress
from multiprocessing.process import BaseProcess
from pathlib import Path

_PR_SET_PDEATHSIG = 1
_LIBC = ctypes.CDLL(None)
FORK = multiprocessing.get_context("fork")


def on_parent_death(signal_number: int) -> None:
    _LIBC.prctl(_PR_SET_PDEATHSIG, int(signal_number))


def keep_freed_memory() -> None:
    """Stop glibc from returning each large tensor to the kernel: page faults dominate otherwise."""
    if hasattr(_LIBC, "mallopt"):
        trim_threshold, mmap_threshold = -1, -3
        _LIBC.mallopt(mmap_threshold, 32 << 20)
        _LIBC.mallopt(trim_threshold, 256 << 20)


class Worker:
    """A child that may load a plug-in or open a device. It leads its own session."""

    def __init__(self, log: Path, target: Callable[[], None]) -> None:
        self._log = os.open(log, os.O_RDWR | os.O_CREAT | os.O_APPEND | os.O_TRUNC)
        self.process: BaseProcess = FORK.Process(target=self._main, args=(target, os.getpid()))
        self.process.start()
        self.pid = self.process.pid or 0

    def _main(self, target: Callable[[], None], parent: int) -> None:
        os.setsid()
        on_parent_death(signal.SIGKILL)
        if os.getppid() != parent:
            return
        for number in (signal.SIGINT, signal.SIGTERM):
            signal.signal(number, signal.SIG_DFL)
        with suppress(OSError):  # When memory runs out, lose a rank and not its supervisor.
            Path("/proc/self/oom_score_adj").write_text("1000")
        os.dup2(self._log, 1)
        os.dup2(self._log, 2)
        faulthandler.enable(2)
        faulthandler.register(signal.SIGUSR1, 2)
        target()

    def ask_for_stack(self) -> None:
        with suppress(ProcessLookupError):
            os.kill(self.pid, signal.SIGUSR1)

    def output(self, limit: int = 16_000) -> str:
        size = os.fstat(self._log).st_size
        return os.pread(self._log, limit, max(size - limit, 0)).decode(errors="replace")

    def forget_output(self) -> None:
        os.ftruncate(self._log, 0)

    def ending(self) -> str:
        self.process.join(2)
        code = self.process.exitcode
        if code is None:
            return "closed its connection"
        if code >= 0:
            return f"exited with code {code}"
        name = signal.Signals(-code).name if -code in set(signal.Signals) else f"signal {-code}"
        return f"was killed by {name}" + (", as when memory runs out" if code == -9 else "")

    def kill(self) -> None:
        with suppress(ProcessLookupError, PermissionError):
            os.killpg(self.pid, signal.SIGKILL)
        self.process.kill()

    def close(self) -> None:
        """Wait for the exit, which is when a device's memory and cores come back."""
        self.kill()
        self.process.join(30)
        os.close(self._log)


def compiler_is_running(workers: Collection[Worker]) -> bool:
    """Whether a process that one of the workers started is using a core."""
    sessions = {worker.pid for worker in workers}
    for _ in range(5):
        for stat in Path("/proc").glob("[0-9]*/stat"):
            with suppress(OSError):
                state, _, _, session = stat.read_bytes().rpartition(b")")[2].split()[:4]
                if state in b"RD" and int(session) in sessions - {int(stat.parent.name)}:
                    return True
        time.sleep(0.05)
    return False
