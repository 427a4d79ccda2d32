"""Looks at what silent ranks are doing, and at what those of the other lanes are."""

import time
from collections.abc import Collection
from contextlib import suppress
from pathlib import Path

from bench.runner.launch.protocol import Work
from bench.system.process_tree import Process, descendants, read_process

LEAST_LOAD = 0.03
"""The share of a core that counts as work. A process that only polls takes less."""
TICKS = 0.025
"""/proc counts in hundredths of a second, so less than this may be rounding."""
NOTICE_SECONDS = 5.0
"""How long a notice of a build holds, unless it is renewed."""
OVERLAP_SECONDS = 10.0
"""A lane can be waiting only for a build that was under way about when its own case began."""


def _now() -> float:
    return time.clock_gettime(time.CLOCK_BOOTTIME)


class Activity:
    """The CPU time of one set of ranks and their children, during one case."""

    def __init__(self, pids: Collection[int], notice: Path) -> None:
        """`notice` tells the other lanes of a build here. Theirs are in the same folder."""
        self._pids, self._notice = pids, notice
        self._began = self._sampled = _now()
        self._least = 0.0
        self._before: dict[object, float] = {}
        self._after: dict[object, float] = {}

    def sample(self, interval: float) -> Work:
        """What has been done since the last sample, if that is at least `interval` ago."""
        now = _now()
        if now - self._sampled < interval:
            return Work.NONE
        self._least, self._sampled = max(LEAST_LOAD * (now - self._sampled), TICKS), now
        self._before, self._after = self._after, {}
        works = [self._of_rank(pid) for pid in self._pids]
        own = max(*works, *map(self._of_child, descendants(self._pids)), Work.NONE)
        if not self._before:
            return Work.NONE
        if own in (Work.BACKGROUND, Work.COMPILER):
            self._notice.write_text(f"{self._began} {now} {own.value}")
        return max(own, self._of_other_lanes(now)) if Work.NONE in works else own

    def _grown(self, key: object, seconds: float) -> float:
        self._after[key] = seconds
        return seconds - self._before.get(key, 0.0)

    def _of_rank(self, pid: int) -> Work:
        process = read_process(f"/proc/{pid}/stat")
        thread = read_process(f"/proc/{pid}/task/{pid}/stat")
        if not (process and thread):
            return Work.NONE
        caller = self._grown((pid, "caller"), thread.cpu)
        others = self._grown((pid, "all"), process.cpu) - caller
        if self._grown((pid, "children"), process.children_cpu) > self._least:
            return Work.COMPILER
        if process.state in "Tt":
            return Work.STOPPED
        if others > max(self._least, 2 * caller):
            return Work.BACKGROUND
        return Work.CALLER if caller > self._least or thread.state == "D" else Work.NONE

    def _of_child(self, child: Process) -> Work:
        own = self._grown((child.pid, "all"), child.cpu)
        ended = self._grown((child.pid, "children"), child.children_cpu)
        is_new = child.started > self._began - TICKS
        if ended > self._least or (is_new and (own > self._least or child.state == "D")):
            return Work.COMPILER
        return Work.BACKGROUND if own > self._least else Work.NONE

    def _of_other_lanes(self, now: float) -> Work:
        found = Work.NONE
        for notice in set(self._notice.parent.iterdir()) - {self._notice}:
            with suppress(ValueError):  # It is being written.
                began, seen, work = map(float, notice.read_text().split())
                if began < self._began + OVERLAP_SECONDS and now - seen < NOTICE_SECONDS:
                    found = max(found, Work(int(work)))
        return found
