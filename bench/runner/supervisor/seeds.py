"""The further seeds of a case, which ranks go on to without being asked for each."""

import time
from collections import deque
from collections.abc import Sequence

from bench.runner.messages import CheckCase, CheckSeeds, Command

LONGEST_LAG = 0.03


class SeedQueue:
    """It is true while the ranks owe answers, which must be taken in order."""

    def __init__(self) -> None:
        self._seeds: deque[int] = deque()
        self._count, self._sent_at = 0, 0.0
        self._pace = 0.0
        """The seconds that each took, the last time."""

    def __bool__(self) -> bool:
        return bool(self._seeds)

    def announce(self, seeds: Sequence[int]) -> None:
        self._seeds, self._count = deque(seeds), len(seeds)

    def to_send(self, command: Command) -> Command | None:
        """In place of the command. The first seed takes the others along."""
        if not self._seeds:
            return command
        assert command == CheckCase(command.case, self._seeds[0])
        seeds = tuple(self._seeds)
        self._seeds.popleft()
        if len(seeds) == self._count:
            self._sent_at = time.monotonic()
            return CheckSeeds(command.case, seeds)
        if not self._seeds:
            self._pace = (time.monotonic() - self._sent_at) / self._count
        return None

    @property
    def lag(self) -> float:
        """How long answers may gather, well before the ranks run out of work."""
        return min(self._pace * len(self._seeds) / 2, LONGEST_LAG)
