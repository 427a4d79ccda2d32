"""How much other work on this host may have slowed a measurement."""

import os
import time
from pathlib import Path

_IDLE, _WAITING_FOR_DISK = 3, 4
QUIET = 0.05
"""The load of the bench's own other processes, and of rounding to ticks."""
CROWDING = 5.0
"""Work on the other cores shares caches, memory bandwidth and perhaps a core's units with ours."""


def _busy_seconds() -> float:
    """Of the cores that this process may use, with what a hypervisor took from them."""
    ours = {f"cpu{core}" for core in os.sched_getaffinity(0)}
    rows = (line.split() for line in Path("/proc/stat").read_text().splitlines())
    ticks = [list(map(int, row[1:9])) for row in rows if row and row[0] in ours]
    busy = sum(sum(core) - core[_IDLE] - core[_WAITING_FOR_DISK] for core in ticks)
    return busy / os.sysconf("SC_CLK_TCK")


class Interference:
    """From the moment it is made."""

    def __init__(self) -> None:
        self._busy, self._own, self._wall = _busy_seconds(), time.process_time(), time.monotonic()

    def share(self) -> float:
        """The slowdown that the others can explain, as a share of the undisturbed time."""
        wall, own = time.monotonic() - self._wall, time.process_time() - self._own
        others = max(_busy_seconds() - self._busy - own, 0)
        # A kernel that sleeps is slow by itself: only as much waiting counts as others ran.
        kept_waiting = min(max(wall - own, 0), others)
        load = max(min(others / (wall * len(os.sched_getaffinity(0))), 1) - QUIET, 0)
        return wall / max(wall - kept_waiting, wall / 100) * (1 + CROWDING * load) - 1
