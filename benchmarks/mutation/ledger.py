"""Every check that has run, a line each. All verdicts follow from these, so a run can resume."""

import json
from collections import defaultdict
from collections.abc import Iterable
from dataclasses import asdict, dataclass, field
from enum import StrEnum
from pathlib import Path

CONTROL = ""
"""In place of a mutant's id, for the unchanged kernel."""
SIDES = ("bench", "library")


class Status(StrEnum):
    PASSED = "passed"
    RED = "red"
    SKIPPED = "skipped"
    SAME = "same"
    """Not run, because the mutant compiles to the original's code in this check."""
    UNCOMPILABLE = "uncompilable"
    UNSETTLED = "unsettled"
    """The machine was at fault, as when memory ran out. The check is tried again."""


@dataclass
class Verdict:
    status: str
    kind: str = ""
    message: str = ""
    large: bool = False
    """It needed the greater part of the GPU's memory."""


@dataclass
class Entry:
    kernel: str
    side: str
    mutant: str
    check: str
    """The id of a case or of a test."""
    verdict: Verdict
    seconds: float = 0.0
    variants: list[str] = field(default_factory=list)
    """Of a control: the specialisations of the kernel that it launched."""


class Ledger:
    """Any process may `add`. What `read` has seen is inherited by the processes forked after it."""

    def __init__(self, path: Path) -> None:
        self._path, self._position = path, 0
        self._entries: defaultdict[tuple[str, str, str], list[Entry]] = defaultdict(list)
        path.touch()
        if path.read_bytes()[-1:] not in (b"", b"\n"):  # The last run was cut off within a line.
            path.write_bytes(b"".join(path.read_bytes().rpartition(b"\n")[:2]))
        self.read()

    def add(self, entry: Entry) -> None:
        with self._path.open("ab", buffering=0) as file:
            file.write(json.dumps(asdict(entry)).encode() + b"\n")

    def read(self) -> None:
        with self._path.open("rb") as file:
            file.seek(self._position)
            whole = b"".join(file.read().rpartition(b"\n")[:2])
        self._position += len(whole)
        for fields in map(json.loads, whole.splitlines()):
            entry = Entry(**fields | {"verdict": Verdict(**fields["verdict"])})
            self._entries[entry.kernel, entry.side, entry.mutant].append(entry)

    def entries(self, kernel: str, side: str, mutant: str) -> list[Entry]:
        return self._entries[kernel, side, mutant]

    def settled(self, kernel: str, side: str, mutant: str) -> list[Entry]:
        entries = self.entries(kernel, side, mutant)
        return [entry for entry in entries if entry.verdict.status != Status.UNSETTLED]

    def green(self, kernel: str, side: str) -> dict[str, Entry]:
        """The checks that launch the unchanged kernel, and have passed with it every time."""
        controls = self.settled(kernel, side, CONTROL)
        spoiled = {each.check for each in controls if each.verdict.status != Status.PASSED}
        return {e.check: e for e in controls if e.variants and e.check not in spoiled}

    def kill(self, kernel: str, side: str, mutant: str, green: Iterable[str]) -> Entry | None:
        reds = (e for e in self.entries(kernel, side, mutant) if e.verdict.status == Status.RED)
        return next((entry for entry in reds if entry.check in green), None)

    def is_uncompilable(self, kernel: str, mutant: str) -> bool:
        entries = (entry for side in SIDES for entry in self.entries(kernel, side, mutant))
        return any(entry.verdict.status == Status.UNCOMPILABLE for entry in entries)
