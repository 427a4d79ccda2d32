"""Under `--debug`: the terminal that the ranks share, and the native debugger of one of them."""

import ctypes
import io
import os
import re
import shlex
import shutil
import subprocess
import sys
import time
from collections.abc import Callable, Iterable
from pathlib import Path

from bench.model.errors import UsageError
from bench.model.job import Job
from bench.runner.messages import Command, Debugging, RepeatCall
from bench.runner.processes import Unbuffered
from bench.system.locks import try_lock
from bench.system.process_tree import read_process

_PR_SET_PTRACER, _ANY_PROCESS = 0x59616D61, -1


class Console:
    """It is made before the ranks are forked, and they share it through files."""

    def __init__(self, debugging: Debugging, ranks: int, folder: Path) -> None:
        self._debugging, self._ranks = debugging, ranks
        self._turn, self._repeating = folder / "turn", folder / "repeating"
        self._turn.touch()

    def begin(self, command: Command) -> None:
        if not isinstance(command, RepeatCall):
            self._repeating.unlink(missing_ok=True)
        elif not self._repeating.exists():
            self._repeating.touch()
            _say("the case is right; repeating its call at other addresses, without breakpoint()")

    def is_busy(self, pids: Iterable[int]) -> bool:
        """Whether a rank waits for the user, in pdb or in a native debugger."""
        with self._turn.open() as turn:
            if not try_lock(turn):
                return True
        processes = (read_process(f"/proc/{pid}/stat") for pid in pids)
        return any(process and process.state == "t" for process in processes)

    def run(self, rank: int, work: Callable[[], None]) -> None:
        """In the rank's own process."""
        from bench.runner.launch.prompt import take_over_pdb

        # A line at a time, or one rank would swallow the commands that are meant for the next.
        sys.stdin = io.TextIOWrapper(io.FileIO(0, closefd=False), errors="replace")
        sys.stdin._CHUNK_SIZE = 1  # type: ignore[attr-defined]
        chosen = self._debugging.rank
        take_over_pdb(
            f"(Pdb rank {rank}) " if self._ranks > 1 else "(Pdb) ",
            self._turn,
            stops=lambda: chosen in (None, rank) and not self._repeating.exists(),
        )
        # Under Yama's default, only an ancestor could attach.
        ctypes.CDLL(None).prctl(_PR_SET_PTRACER, ctypes.c_ulong(_ANY_PROCESS), 0, 0, 0)
        _say(f"rank {rank} is process {os.getpid()}")
        if self._debugging.debugger and rank == (chosen or 0):
            _attach(shlex.split(self._debugging.debugger))
        work()


def check_debugging(job: Job, ranks: int) -> None:
    if (job.debug_rank or 0) >= ranks:
        raise UsageError(f"--debug-rank {job.debug_rank}: the case's last rank is {ranks - 1}")
    for program in shlex.split(job.debugger)[:1]:
        if not shutil.which(program):
            raise UsageError(f"--debugger: {program} is not installed where the ranks run")


def _say(line: str) -> None:
    Unbuffered(2).write(f"{line}\n")


def _attach(command: list[str]) -> None:
    """Returns once the user has told the debugger to continue."""
    debugger = subprocess.Popen([*command, "-p", str(os.getpid())])
    while re.search(r"TracerPid:\s+0\n", Path("/proc/self/status").read_text()):
        if debugger.poll() is not None:
            _say(f"{command[0]} has ended, and the case runs without it")
            return
        time.sleep(0.02)
