"""Looks for faults that change no value, by having the call of a case that passed made again."""

import re
import time
import zlib
from collections.abc import Sequence
from dataclasses import replace

from bench.model.cases import Case
from bench.model.results import Kind, Violation
from bench.runner.messages import CheckCase, Edge, Race, Repeat, RepeatCall
from bench.runner.outcomes import Outcome
from bench.runner.supervisor.deadlines import Allowance
from bench.runner.supervisor.pool import RankPool

MOST_BYTES_ON_GPU, MOST_BYTES_ON_CPU = 4 << 30, 512 << 20
"""A larger argument is not copied to an edge."""
CHEAP_BYTES, COSTLY_ODDS = 1 << 20, 4
"""Of the cases on a GPU, with several ranks or with more bytes, one in so many has two repeats."""
SEED_ODDS = 32
"""Of a case's further seeds, one in so many is repeated."""
LEAK_ROUNDS = (2, 4, 8, 16, 32, 64, 128, 256)
"""Calls. Memory must grow in each round, so a ring of fewer than 254 buffers is no leak."""
FEWEST_ROUNDS, ENOUGH_BYTES = 4, 512 << 20
"""So much growth settles it after so many rounds."""
LEAK_SECONDS = 15.0

_ILLEGAL_ACCESS = re.compile(
    r"killed by SIG(SEGV|BUS)|illegal (memory access|address)|Memory access fault"
    r"|unspecified launch failure|out of bounds for storage",
    re.IGNORECASE,
)


class MemoryChecks:
    """For the cases of one batch, in order.

    A fault costs new ranks, and a leak many calls. So neither is sought again where it was found.
    The first case gets every check, and so does a red case when it is run again alone.
    """

    def __init__(self, pool: RankPool) -> None:
        self._pool = pool
        self._faulted: set[Edge] = set()
        self._leaked = False
        self._seen: set[str] = set()
        self._cheap: set[str] = set()
        """Those of the cases seen whose arguments are small."""

    def is_routine(self, case: Case, seed: int) -> bool:
        """Whether this is a further seed of a small case that has passed, and is not repeated."""
        return case.id in self._cheap and bool(seed % SEED_ODDS)

    def run(self, command: CheckCase, allowance: Allowance) -> Outcome:
        case = command.case
        if case.mode != "eager" or (case.id in self._seen and command.seed % SEED_ODDS):
            return self._pool.run(command, allowance)
        self._command, self._allowance = replace(command, hold=True), allowance
        checked = self._pool.run(self._command, allowance)
        if checked.red or not checked.healthy or not checked.footprints:
            return checked
        most = MOST_BYTES_ON_GPU if self._pool.platform.is_gpu else MOST_BYTES_ON_CPU
        names = [name for name, size in checked.footprints.items() if size <= most]
        edges = [Edge(name, at_end) for at_end in (True, False) for name in names]
        if spared := ", ".join(str(edge) for edge in edges if edge in self._faulted):
            checked.observed["unmapped pages"] = f"none {spared}, where an earlier case faulted"
        repeats = self._repeats([edge for edge in edges if edge not in self._faulted], checked)
        self._seen.add(case.id)
        if sum(checked.footprints.values()) <= CHEAP_BYTES:
            self._cheap.add(case.id)
        return _joined(checked, self._repeated(repeats))

    def _repeats(self, edges: Sequence[Edge], checked: Outcome) -> list[Repeat]:
        platform, case = self._pool.platform, self._command.case
        starts, ends = (tuple(e for e in edges if e.at_end == side) for side in (False, True))
        races = (Race.DEFAULT_STREAM, Race.PRODUCER) if platform.is_gpu else (Race.NONE,) * 2
        if self._pool.sanitizes:  # The checker knows the bounds of each allocation, to the byte.
            return [Repeat((), races[0]), Repeat((), races[1]), Repeat(ends, exact=bool(ends))]
        small = not platform.is_gpu and sum(checked.footprints.values()) <= CHEAP_BYTES
        its_turn = not zlib.crc32(f"{case.id}/{self._command.seed}".encode()) % COSTLY_ODDS
        both = not self._seen or (small and case.world_size == 1) or its_turn
        return [Repeat(starts, races[0]), Repeat(ends, races[1])][0 if both else 1 :]

    def _call(self, repeats: Sequence[Repeat], judged: bool = True) -> Outcome:
        command = RepeatCall(self._command.case, tuple(repeats), judged)
        return self._pool.run(command, self._allowance)

    def _repeated(self, repeats: Sequence[Repeat]) -> Outcome:
        edges = [edge for repeat in reversed(repeats) if not repeat.exact for edge in repeat.edges]
        outcome = self._call(repeats)
        if outcome.status == "passed":
            ends = Repeat(tuple(edge for edge in edges if edge.at_end))
            return self._leak(outcome, ends) if outcome.growth else outcome
        if outcome.kind == Kind.SANITIZER and not outcome.healthy:
            self._faulted.update(repeats[-1].edges)
        if not outcome.red or outcome.kind == Kind.SANITIZER:
            return outcome
        if edges and _is_illegal_access(outcome):
            return self._illegal_access(outcome, edges)
        if outcome.kind == Kind.WRONG_VALUE and self._depends_on_streams(outcome, repeats):
            message = (
                "right on an idle device, but wrong on a side stream with work in flight: "
                "a kernel is not launched on the current stream, or not ordered with it"
            )
            return _led_by(Kind.WRONG_STREAM, message, outcome)
        return _in_a_repeat(outcome)

    def _depends_on_streams(self, outcome: Outcome, repeats: Sequence[Repeat]) -> bool:
        if not (self._pool.platform.is_gpu and outcome.healthy):
            return False
        calm = self._call([repeat._replace(race=Race.NONE) for repeat in repeats])
        outcome.healthy = calm.healthy
        return calm.status == "passed"

    def _illegal_access(self, outcome: Outcome, edges: Sequence[Edge]) -> Outcome:
        """New ranks make the call with no edge, and then with one at a time."""
        name, tried = self._pool.name, []
        again = self._pool.restart(self._command.case)
        if again.status == "passed":
            again = self._pool.run(self._command, self._allowance)
        for alone in [(), *((edge,) for edge in edges)]:
            if again.red or not again.healthy:
                break
            tried, again = list(alone), self._call([Repeat(alone)], judged=False)
        self._pool.stop()
        self._pool.name, outcome.healthy = name, False
        if _is_illegal_access(again) and not tried:
            return _in_a_repeat(outcome)
        if _is_illegal_access(again):
            where, edges = f"{tried[0]}, with no effect on its result", tried
        else:
            where = "that it may not use, when its arguments lay against unmapped pages"
        self._faulted.update(edges)
        return _led_by(Kind.ILLEGAL_ACCESS, f"the call touches memory {where}", outcome)

    def _leak(self, suspect: Outcome, repeat: Repeat) -> Outcome:
        """A cache, a workspace or a ring of buffers stops growing, and a leak does not."""
        if self._leaked:
            suspect.observed["memory"] = "grew, and an earlier case showed a leak"
            return suspect
        give_up, calls, growth = time.monotonic() + LEAK_SECONDS, 0, 0
        for number, count in enumerate(LEAK_ROUNDS, 1):
            if time.monotonic() > give_up:
                suspect.observed["memory"] = f"still grew after {calls} calls, too slow for more"
                return suspect
            outcome = self._call([repeat] * count, judged=False)
            if outcome.status != "passed" or not outcome.healthy:
                return _in_a_repeat(outcome)
            if not outcome.growth:
                return suspect
            calls, growth = calls + count, growth + outcome.growth
            if number >= FEWEST_ROUNDS and growth >= ENOUGH_BYTES:
                break
        self._leaked = True
        self._pool.stop()  # That gives the memory back.
        message = (
            f"memory grows with each call: {calls} more calls on the same values "
            f"kept {growth:,} bytes, or {growth // calls:,} each"
        )
        return _led_by(Kind.LEAK, message, replace(suspect, healthy=False))


def _is_illegal_access(outcome: Outcome) -> bool:
    stopped = outcome.kind in (Kind.CRASH, Kind.EXCEPTION)
    return stopped and bool(_ILLEGAL_ACCESS.search(outcome.message))


def _led_by(kind: Kind, message: str, outcome: Outcome) -> Outcome:
    """The cause takes the place of its symptoms, which stay in the message."""
    return replace(
        outcome,
        status="failed",
        kind=kind,
        message=f"{message}\n{outcome.message}".strip(),
        violations=[Violation(kind, message)],
    )


def _in_a_repeat(outcome: Outcome) -> Outcome:
    headline, newline, rest = outcome.message.partition("\n")
    note = " (the case passed, and then its first call was repeated at other addresses)"
    return replace(outcome, message=headline + note + newline + rest) if outcome.red else outcome


def _joined(checked: Outcome, repeated: Outcome) -> Outcome:
    checked.observed |= repeated.observed
    checked.healthy, checked.timed_out = repeated.healthy, repeated.timed_out
    checked.changed_state |= repeated.changed_state
    checked.excused += repeated.excused
    if repeated.status == "skipped":
        checked.observed["repeated call"] = f"refused: {repeated.message}"
    elif repeated.red:
        checked.status, checked.kind = repeated.status, repeated.kind
        checked.message, checked.violations = repeated.message, repeated.violations
    return checked
