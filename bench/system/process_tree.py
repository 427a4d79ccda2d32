"""Finds the processes that descend from one, and lets none of them outlive a run."""

import ctypes
import os
import signal
import sys
import time
import traceback
from collections import defaultdict
from collections.abc import Callable, Iterable
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple, NoReturn

from bench.model.errors import Exit
from bench.system.scratch import scratch_folder
from bench.system.signals import interrupt_once

_PR_SET_PDEATHSIG, _PR_SET_CHILD_SUBREAPER = 1, 36
_LIBC = ctypes.CDLL(None)
TICKS = os.sysconf("SC_CLK_TCK")


class Process(NamedTuple):
    """As /proc/PID/stat has it, with times in seconds."""

    pid: int
    parent: int
    state: str
    cpu: float
    """Of all its threads."""
    children_cpu: float
    """Of the children that have ended."""
    started: float
    """On CLOCK_BOOTTIME."""


def read_process(stat: str) -> Process | None:
    try:
        with open(stat, "rb", buffering=0) as file:  # noqa: PTH123
            head, _, rest = file.read().rpartition(b")")
    except OSError:
        return None
    if not rest:
        return None
    fields = rest.split()
    user, system, children_user, children_system = (int(n) / TICKS for n in fields[11:15])
    pid, parent, started = int(head.split()[0]), int(fields[1]), int(fields[19]) / TICKS
    cpu, children_cpu = user + system, children_user + children_system
    return Process(pid, parent, fields[0].decode(), cpu, children_cpu, started)


def descendants(roots: Iterable[int]) -> list[Process]:
    children = defaultdict(list)
    for name in filter(str.isdigit, os.listdir("/proc")):  # noqa: PTH208
        if process := read_process(f"/proc/{name}/stat"):
            children[process.parent].append(process)
    found = [child for root in roots for child in children.pop(root, ())]
    for process in found:
        found += children.pop(process.pid, ())
    return found


def kill(pids: Iterable[int]) -> None:
    for pid in pids:
        with suppress(ProcessLookupError, PermissionError):
            os.kill(pid, signal.SIGKILL)


def on_parent_death(signal_number: int) -> None:
    _LIBC.prctl(_PR_SET_PDEATHSIG, int(signal_number))


def adopt_orphans() -> None:
    """A daemon stays a descendant of this process, whatever session it makes for itself."""
    _LIBC.prctl(_PR_SET_CHILD_SUBREAPER, 1)


def kill_descendants(seconds: float = 30) -> None:
    """For a process that adopts orphans. It reaps every child, so call it last."""
    give_up = time.monotonic() + seconds
    with suppress(ChildProcessError):
        while time.monotonic() < give_up:
            if os.waitpid(-1, os.WNOHANG)[0] == 0:
                kill(process.pid for process in descendants([os.getpid()]))
                time.sleep(0.001)


def run_guarded(work: Callable[[Path], int], code_of_a_bug: int = Exit.INFRASTRUCTURE) -> int:
    """Run `work(scratch folder)` in a child, and return its exit code.

    If either of the two processes is killed, the other ends all that the work started.
    """
    interrupt_once()
    adopt_orphans()
    with scratch_folder() as folder:
        parent, child = os.getpid(), 0
        sys.stdout.flush()
        try:
            child = os.fork() or _work_and_exit(parent, lambda: work(folder), code_of_a_bug)
            return _exit_code(child)
        except KeyboardInterrupt:
            if not child:
                return Exit.INTERRUPTED
            with suppress(ProcessLookupError):
                os.kill(child, signal.SIGTERM)
                _exit_code(child)
            return Exit.INTERRUPTED
        finally:
            kill_descendants()


def _exit_code(child: int) -> int:
    code = os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])
    return code if code >= 0 else 128 - code


def _work_and_exit(parent: int, work: Callable[[], int], code: int) -> NoReturn:
    try:
        os.setsid()
        adopt_orphans()
        on_parent_death(signal.SIGTERM)
        if os.getppid() == parent:
            code = work()
        sys.stdout.flush()
    except KeyboardInterrupt:
        code = Exit.INTERRUPTED
    except SystemExit as stop:
        code = stop.code if isinstance(stop.code, int) else code
    except Exception:
        traceback.print_exc()
    finally:
        try:
            kill_descendants()
        finally:
            os._exit(code)  # Unloading torch takes longer than a short run.
