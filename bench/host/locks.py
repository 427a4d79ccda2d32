"""Locks on a run's folder and on a remote engine's devices. Each dies with its process."""

from __future__ import annotations

import fcntl
import hashlib
import itertools
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING

from bench.errors import UsageError

if TYPE_CHECKING:
    from bench.host.matrix import Target


@contextmanager
def hold_folder(folder: Path) -> Iterator[None]:
    with (folder / ".lock").open("a") as file:
        try:
            fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            raise UsageError(f"another process is still writing {folder}") from None
        yield


@contextmanager
def hold_remote_devices(target: Target, say: Callable[[str], None]) -> Iterator[list[int]]:
    """We cannot see that host's devices, so a count means the first ones."""
    from bench.host.hardware import VENDORS
    from bench.host.hardware.leases import try_lock

    wanted = range(target.devices) if isinstance(target.devices, int) else target.devices
    numbers = list(wanted) if target.platform in VENDORS else []
    host = hashlib.sha256(str(target.engine).encode()).hexdigest()[:16]
    with ExitStack() as held:
        for number in sorted(numbers):  # In one order, so that two runs cannot block each other.
            device = VENDORS[target.platform].example(number, target.arch)
            device = replace(device, handle=f"{host}-{target.platform}{number}")
            for attempt in itertools.count():
                with ExitStack() as trial:
                    if try_lock(device, trial):
                        held.push(trial.pop_all())
                        break
                if not attempt:
                    say(f"waiting for device {number} of the engine, which another run holds")
                time.sleep(0.5)
        yield numbers
