"""Tells whether some runs still show the failure that is being investigated."""

import re
from collections.abc import Sequence

from bench.model.cases import Case
from bench.model.results import Kind, Result
from bench.repro.attempts import Attempts
from bench.runner.supervisor.batches import SeededCase

HANG_SECONDS, HANG_SECONDS_ON_SLOW_RANKS = 1.0, 20.0
"""The stack must match too, so a slow call is not taken for the hang."""


def signature(kind: Kind, message: str) -> str:
    """What must stay the same for two failures to count as one."""
    headline = message.partition("\n")[0]
    patterns = {
        Kind.EXCEPTION: r": (\w+):",
        Kind.CRASH: r"(SIG\w+|code \d+)",
        Kind.HANG: r" in (\S+)$",
    }
    detail = re.search(patterns[kind], headline) if kind in patterns else None
    return f"{kind} {detail[1]}" if detail else kind


class FailureMatcher:
    def __init__(self, session: Attempts, case: Case, kind: Kind, message: str) -> None:
        self._session, self._wanted = session, signature(kind, message)
        self.starts_slowly = session.starts_slowly(case)
        hang_seconds = HANG_SECONDS_ON_SLOW_RANKS if self.starts_slowly else HANG_SECONDS
        self._hang_seconds = hang_seconds if kind == Kind.HANG else 0
        self.last: Result
        self.last_match: Result | None = None

    def shows(self, runs: Sequence[SeededCase], fresh: bool = True) -> bool | None:
        """True for the same failure, False for a pass, and None for anything else."""
        self.last = result = self._session.run(runs, fresh, self._hang_seconds)
        if result.red and signature(result.kind, result.message) == self._wanted:
            self.last_match = result
            return True
        return False if result.status == "passed" else None

    def count(self, runs: Sequence[SeededCase], tries: int) -> tuple[int, int]:
        """How many tries failed, and how many passed."""
        shown = [self.shows(runs, fresh=n == 0 or not self.starts_slowly) for n in range(tries)]
        return shown.count(True), shown.count(False)
