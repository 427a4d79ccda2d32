"""Takes one kernel's mutants through one side's checks, in rounds that reach ever further."""

import time
import zlib
from collections.abc import Callable, Collection, Iterator, Sequence
from contextlib import closing
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Protocol

from benchmarks.mutation.kernels import Kernel
from benchmarks.mutation.ledger import CONTROL, Entry, Ledger, Status, Verdict
from benchmarks.mutation.rules import Mutant
from benchmarks.mutation.standing import Standing
from benchmarks.mutation.variants import UNCOMPILABLE, Subject
from benchmarks.mutation.workers import Script, Task

CHECKS_PER_CONTROL = 32
MOST_MESSAGE = 1500
MOST_UNSETTLED = 3
"""A task gives up after so many, since the next check would only meet the same trouble."""


class Side(Protocol):
    def run(self, check: str, large: bool) -> Verdict: ...

    def close(self) -> None: ...


@dataclass(frozen=True)
class Round:
    urgency: int
    checks: Sequence[str]
    mutants: Sequence[Mutant]


@dataclass
class Campaign:
    kernel: Kernel
    side: str
    checks: Sequence[str]
    mutants: Sequence[Mutant]
    open_side: Callable[[Path, bool], Side]
    """From a scratch folder, and whether it is for the control."""
    ledger: Ledger
    variants: Path
    arch: str

    def _standing(self) -> Standing:
        return Standing(self.ledger, self.variants, self.kernel.name, self.side, self.checks)

    def script(self, rounds: Sequence[Round]) -> Script:
        for each in rounds:
            standing = self._standing()
            alive = [m for m in each.mutants if not self._is_out(standing, m)]
            if not alive:
                continue
            yield self._controls([c for c in each.checks if not standing.controls[c]], each.urgency)
            for _ in range(2):  # A mutant goes on if the check that killed it proves flaky.
                yield list(self._trials(alive, each))
                standing = self._standing()
                once = [c for c in standing.killers(self.mutants) if standing.controls[c] < 2]
                yield self._controls(once, each.urgency)

    def _is_out(self, standing: Standing, mutant: Mutant) -> bool:
        return bool(standing.kill(mutant)) or self.ledger.is_uncompilable(mutant.kernel, mutant.id)

    def _controls(self, checks: Sequence[str], urgency: int) -> list[Task]:
        name = f"the {self.side}'s control of {self.kernel.name}"
        size = max(CHECKS_PER_CONTROL, len(checks) // 4)
        parts = (checks[start : start + size] for start in range(0, len(checks), size))
        return [Task(name, partial(self._control, part), (urgency, 0)) for part in parts]

    def _trials(self, mutants: Sequence[Mutant], round_: Round) -> Iterator[Task]:
        standing = self._standing()
        offered = dict.fromkeys([*round_.checks, *standing.killers(self.mutants)])
        for number, mutant in enumerate(mutants):
            if checks := standing.pending(mutant, offered):
                work = partial(self._trial, mutant, checks)
                yield Task(f"{mutant.id} under the {self.side}", work, (round_.urgency, number))

    def _add(self, mutant: str, check: str, verdict: Verdict, began: float, *variants: str) -> None:
        verdict.message = verdict.message[:MOST_MESSAGE]
        seconds = round(time.monotonic() - began, 3)
        self.ledger.add(
            Entry(self.kernel.name, self.side, mutant, check, verdict, seconds, list(variants))
        )

    def _control(self, checks: Collection[str], scratch: Path) -> None:
        subject = Subject(self.kernel, None, self.arch, self.variants, scratch)
        green, unsettled = self._standing().green, 0
        with closing(self.open_side(scratch, True)) as side:
            for check in checks:
                began = time.monotonic()
                verdict = side.run(check, check in green and green[check].verdict.large)
                variants = [name for name in subject.launched() if name != UNCOMPILABLE]
                subject.keep(variants)
                self._add(CONTROL, check, verdict, began, *variants)
                if (
                    unsettled := unsettled + (verdict.status == Status.UNSETTLED)
                ) == MOST_UNSETTLED:
                    return

    def _trial(self, mutant: Mutant, checks: Sequence[str], scratch: Path) -> None:
        subject = Subject(self.kernel, mutant.text, self.arch, self.variants, scratch)
        standing, unsettled = self._standing(), 0
        green, killers = standing.green, standing.killers(self.mutants)
        # What killed other mutants goes first, and what must wait for memory last.
        checks = sorted(checks, key=lambda check: (green[check].verdict.large, -killers[check]))
        with closing(self.open_side(scratch, False)) as side:
            for check in checks:
                began = time.monotonic()
                verdict = _verdict(subject, side, green[check])
                self._add(mutant.id, check, verdict, began)
                unsettled += verdict.status == Status.UNSETTLED
                if (
                    verdict.status in (Status.RED, Status.UNCOMPILABLE)
                    or unsettled == MOST_UNSETTLED
                ):
                    return


def _verdict(subject: Subject, side: Side, control: Entry) -> Verdict:
    from triton.errors import TritonError

    try:
        if not any(map(subject.differs, control.variants)):
            return Verdict(Status.SAME)
    except (TritonError, RuntimeError) as error:  # The latter comes from the IR's verifier.
        return Verdict(Status.UNCOMPILABLE, message=str(error)[-300:])
    verdict = side.run(control.check, control.verdict.large)
    if UNCOMPILABLE in subject.launched():
        verdict.status = Status.UNCOMPILABLE
    return verdict


def shuffled(checks: Collection[str]) -> list[str]:
    """Neighbouring parametrisations are alike, so in their own order a red one would come late."""
    return sorted(checks, key=lambda check: zlib.crc32(check.encode()))
