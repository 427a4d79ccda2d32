"""Waits for an outcome from every rank, and makes one up for each rank that dies or hangs."""

import math
import re
import time
from collections.abc import Callable
from pathlib import Path

from bench.model.cases import Case
from bench.model.excerpts import MOST_DETAIL, excerpt
from bench.model.results import Kind
from bench.runner import memory
from bench.runner.launch.protocol import Death, RankSet, Work
from bench.runner.messages import Phase
from bench.runner.outcomes import Outcome
from bench.runner.supervisor.deadlines import Allowance, Deadlines
from bench.runner.supervisor.merging import merge, with_details

POLL_SECONDS = 0.5


class Collector:
    """It sees the ranks only through `RankSet`, and time only through `clock`."""

    def __init__(
        self, ranks: RankSet, clock: Callable[[], float] = time.monotonic, verbose: bool = False
    ) -> None:
        self._ranks, self._clock, self._verbose = ranks, clock, verbose
        self._resident_bytes: dict[int, int] = {}
        """Of each rank, when it last answered."""

    def collect(self, case: Case, phase: Phase, allowance: Allowance, lag: float = 0) -> Outcome:
        """The outcome of the whole case, whose ranks are now in `phase`.

        Ranks that have more work are left alone for `lag` seconds if they have yet to answer,
        since waking for each answer takes their time.
        """
        deadlines = Deadlines(case.world_size, phase, allowance, self._clock())
        outcomes: dict[int, Outcome] = {}
        while deadlines.phases:
            seconds = max(min(deadlines.until_hung, deadlines.until_lost, POLL_SECONDS), 0)
            messages = self._ranks.receive(list(deadlines.phases), 0 if lag else seconds)
            if lag and not messages:
                time.sleep(lag)
                lag = 0
                continue
            deadlines.advance(self._clock())
            for rank, message in messages.items():
                if isinstance(message, Phase):
                    deadlines.begin(rank, message)
                    continue
                if isinstance(message, Death):
                    outcomes[rank] = self._of_death(rank, message, case, deadlines.phases[rank])
                else:
                    outcomes[rank] = self._of_reply(rank, message)
                deadlines.answered(rank, _grace(outcomes[rank]))
            if messages:  # What has arrived is read before any deadline counts.
                continue
            deadlines.saw(self._ranks.work(interval=min(2, allowance.case / 4)))
            if deadlines.until_lost <= 0:
                break
            if deadlines.until_hung <= 0 and (hangs := self._hangs(deadlines)):
                outcomes |= hangs
                break
        whole = self._merged(case, outcomes)
        whole.excused = deadlines.excused
        return whole

    def _of_reply(self, rank: int, outcome: Outcome) -> Outcome:
        self._resident_bytes[rank] = outcome.resident_bytes
        if (
            outcome.status == "error"
            and re.search(r"Killed|SIGKILL", outcome.message + outcome.detail)
            and self._ranks.ran_out_of_memory()
        ):
            message = f"memory ran out, and a compiler was killed: {outcome.message}"
            return Outcome("error", Kind.MEMORY, message, outcome.detail, healthy=False)
        return outcome

    def _of_death(self, rank: int, death: Death, case: Case, phase: Phase) -> Outcome:
        kind, message = Kind.CRASH, death.how
        if death.by_sigkill and self._ranks.ran_out_of_memory():
            growth = death.peak_bytes - self._resident_bytes.get(rank, 0)
            if phase in (Phase.CASE, Phase.FIRST_CALL) and memory.is_greedy(case, growth):
                message += f" when memory ran out, after it took {growth >> 20} MiB in this case"
            else:
                kind = Kind.MEMORY
                message += ": this machine or container has too little memory for the run"
        return Outcome("error", kind, message, healthy=False)

    def _hangs(self, deadlines: Deadlines) -> dict[int, Outcome]:
        """Of the ranks that are still silent; empty if their stacks earn them more time."""
        stacks = self._ranks.stacks(list(deadlines.phases))
        if any("/filelock/" in stack for stack in stacks.values()):
            deadlines.saw(Work.LOCKED_OUT)
        if deadlines.until_hung > 0:
            return {}
        return {
            rank: _hung(stacks[rank], phase, deadlines.waited(rank))
            for rank, phase in deadlines.phases.items()
        }

    def _merged(self, case: Case, outcomes: dict[int, Outcome]) -> Outcome:
        whole = merge(case, outcomes)
        if not (whole.red or (self._verbose and whole.status == "passed")):
            return whole
        details = {
            rank: self._kept(outcomes[rank].detail if rank in outcomes else "") + self._kept(log)
            for rank, log in enumerate(self._ranks.logs())
        }
        return with_details(whole, details)

    def _kept(self, text: str) -> str:
        return text if self._verbose else excerpt(text, MOST_DETAIL, "run with -v for all")


def _grace(outcome: Outcome) -> float:
    """The seconds that the other ranks still get. For one that gave up they may wait for ever."""
    if outcome.status != "error" and (outcome.healthy or outcome.status != "skipped"):
        return math.inf
    return 0.1 if outcome.kind in (Kind.CRASH, Kind.MEMORY) else 1.0


def _hung(stack: str, phase: Phase, seconds: float) -> Outcome:
    """Tell a rank that hung from one that waits for it in a collective."""
    frame = re.match(r' +File "(.*)", line (\d+) in (\S+)', stack)
    where = f" at {Path(frame[1]).name}:{frame[2]} in {frame[3]}" if frame else ""
    waiting = bool(frame and re.search(r"torch/(distributed|cuda|_ops)", frame[1]))
    state = "timed out waiting" if waiting else "hung, and timed out"
    message = f"{state} after {round(seconds, 1):g} s ({phase} deadline){where}"
    return Outcome("error", Kind.HANG, message, waiting=waiting, healthy=False)
