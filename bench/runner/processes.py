"""A child process that may load a plug-in or open a device, and what it prints."""

import ctypes
import faulthandler
import io
import multiprocessing
import os
import signal
import sys
import time
import traceback
from collections.abc import Callable, Collection
from contextlib import suppress
from pathlib import Path
from typing import NoReturn

from bench.model.excerpts import MOST_DETAIL
from bench.system.privacy import redact
from bench.system.process_tree import adopt_orphans, descendants, kill, on_parent_death

_LIBC = ctypes.CDLL(None)
_UNBUFFERED = 2
FORK = multiprocessing.get_context("fork")
_MARGIN = 16_000


def keep_freed_memory() -> None:
    """Stop glibc from returning each large tensor to the kernel: page faults dominate otherwise."""
    if hasattr(_LIBC, "mallopt"):
        trim_threshold, mmap_threshold = -1, -3
        _LIBC.mallopt(mmap_threshold, 32 << 20)
        _LIBC.mallopt(trim_threshold, 256 << 20)


class Unbuffered(io.TextIOWrapper):
    """Unbuffered, so that a line is not lost with the process that printed it."""

    def __init__(self, descriptor: int) -> None:
        raw = io.FileIO(descriptor, "w", closefd=False)
        super().__init__(raw, "utf-8", "backslashreplace", write_through=True)


class ChildProcess:
    """It leads its own session, and never outlives its parent."""

    def __init__(self, log: Path, target: Callable[[], None], foreground: bool = False) -> None:
        """In the `foreground` it keeps our standard input, and prints to our standard error."""
        self._foreground = foreground
        self._log = os.open(log, os.O_RDWR | os.O_CREAT | os.O_APPEND | os.O_TRUNC)
        self.exit_code: int | None = None
        self.peak_memory = 0
        """In bytes, once it has ended."""
        parent = os.getpid()
        self.pid: int = os.fork() or self._main(target, parent)

    def _main(self, target: Callable[[], None], parent: int) -> NoReturn:
        code = 1
        try:
            self._detach()
            if os.getppid() == parent:
                target()
            code = 0
        except SystemExit as stop:
            code = stop.code if isinstance(stop.code, int) else int(stop.code is not None)
        except BaseException:
            traceback.print_exc(file=Unbuffered(2))
        finally:
            os._exit(code)

    def _detach(self) -> None:
        os.setsid()
        adopt_orphans()
        on_parent_death(signal.SIGKILL)
        for number in (signal.SIGINT, signal.SIGTERM):
            signal.signal(number, signal.SIG_DFL)
        with suppress(OSError):  # When memory runs out, lose a rank and not its supervisor.
            Path("/proc/self/oom_score_adj").write_text("1000")
        if not self._foreground:
            os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
        for name, descriptor in (("stdout", 1), ("stderr", 2)):
            os.dup2(2 if self._foreground else self._log, descriptor)
            setattr(sys, f"__{name}__", Unbuffered(descriptor))
            setattr(sys, name, getattr(sys, f"__{name}__"))
        _LIBC.setvbuf(ctypes.c_void_p.in_dll(_LIBC, "stdout"), None, _UNBUFFERED, 0)
        faulthandler.enable(2)
        faulthandler.register(signal.SIGUSR1, 2)

    def ask_for_stack(self) -> None:
        if not self.has_ended():
            os.kill(self.pid, signal.SIGUSR1)

    def output(self, most: int = MOST_DETAIL) -> str:
        """The end of what it printed. More is read than kept, so that no secret is cut in two."""
        size = os.fstat(self._log).st_size
        start = max(size - most - _MARGIN, 0)
        text = os.pread(self._log, most + _MARGIN, start).decode(errors="replace")
        text = text and redact(text)
        if start or len(text) > most:
            return f"[... the start of {size:,} bytes of output is cut ...]\n{text[-most:]}"
        return text

    def forget_output(self) -> None:
        if os.fstat(self._log).st_size:
            os.ftruncate(self._log, 0)

    def has_ended(self, within: float = 0) -> bool:
        give_up = time.monotonic() + within
        while self.exit_code is None:
            pid, status, usage = os.wait4(self.pid, os.WNOHANG)
            if pid:
                self.exit_code = os.waitstatus_to_exitcode(status)
                self.peak_memory = usage.ru_maxrss << 10
            elif time.monotonic() >= give_up:
                return False
            else:
                time.sleep(0.001)
        return True

    def ending(self) -> str:
        self.has_ended(within=2)
        if (code := self.exit_code) is None:
            return "closed its connection"
        if code >= 0:
            return f"exited with code {code}"
        name = signal.Signals(-code).name if -code in set(signal.Signals) else f"signal {-code}"
        return f"was killed by {name}"

    def close(self) -> None:
        close_all([self])


def close_all(children: Collection[ChildProcess]) -> None:
    """Kill them and what they started. Their exit is when a device's memory and cores come back."""
    alive = [child.pid for child in children if child.exit_code is None]
    groups = [-child.pid for child in children]
    kill([*(process.pid for process in descendants(alive)), *alive, *groups])
    for child in children:
        child.has_ended(within=30)
        os.close(child._log)
