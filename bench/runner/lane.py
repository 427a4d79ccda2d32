"""A lane runs batches on one set of ranks at a time, and replaces the ranks when it must."""

import os
import signal
import time
import traceback
from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path

from bench.model.cases import Case
from bench.model.errors import Exit
from bench.model.events import Canary, Problem
from bench.model.results import Kind, Result
from bench.registry import PROVIDERS
from bench.runner import canary
from bench.runner.batches import Batch, Crew
from bench.runner.deadlines import Allowance
from bench.runner.events import Events
from bench.runner.hangs import Hang, HangLog, allowance, is_given_up, seconds_lost
from bench.runner.launcher import AnyRanks, Launcher
from bench.runner.ranks import Site
from bench.runner.verdicts import Verdict, to_result
from bench.system.process_tree import on_parent_death
from bench.system.signals import interrupt_once

TIMING = Allowance(600, 600)


class Lane:
    def __init__(self, site: Site, events: Events, index: int = 0) -> None:
        self._site, self._events, self._index = site, events, index
        self._launcher, self._hangs = Launcher(), HangLog(site.folder)
        self._ranks: AnyRanks | None = None
        self._suspect: tuple[str, str] | None = None
        """The op and provider that were red on these ranks, and may have left them astray."""
        self._state_owner: Sequence[str] | None = None
        """Whoever changed these ranks' process state."""
        self._cannot_start: dict[Crew, Verdict] = {}
        self._canary_ran = False

    def main(self, batches: Sequence[Batch], claims: Path) -> None:
        code = Exit.GREEN
        try:
            interrupt_once()
            on_parent_death(signal.SIGTERM)
            for batch in self._claim(batches, claims):
                for crew, case, seed in batch.runs:
                    decided = self._site.folder / f"red.{case.op}.{case.provider}"
                    if self._site.job.selftest and decided.exists():
                        break
                    result = self.run(crew, case, seed)
                    self._events.send(result)
                    if result.red:
                        decided.touch()
                        code = max(code, Exit.INFRASTRUCTURE if result.infrastructure else Exit.RED)
        except (KeyboardInterrupt, BrokenPipeError):
            code = Exit.INTERRUPTED
        except Exception:
            code = Exit.INFRASTRUCTURE
            self._events.send(Problem(traceback.format_exc(), code))
        finally:
            self.dismiss()
            self._launcher.close()
        os._exit(code)

    def _claim(self, batches: Sequence[Batch], claims: Path) -> Iterator[Batch]:
        """Take the batches that suit the ranks in hand before starting other ranks."""
        queues: dict[tuple[Crew, bool], list[int]] = {}
        for number, batch in reversed(list(enumerate(batches))):
            queues.setdefault((batch.runs[0][0], batch.urgent), []).append(number)
        while queues:
            crew = self._ranks and self._ranks.crew
            key = min(queues, key=lambda k: (not k[1], k[0] != crew, queues[k][-1]))
            number = queues[key].pop()
            if not queues[key]:
                del queues[key]
            try:
                (claims / str(number)).mkdir()
            except FileExistsError:
                continue
            yield batches[number]

    def run(self, crew: Crew, case: Case, seed: int) -> Result:
        timeout, hangs = self._site.job.timeout, self._hangs.of(case.provider)
        if is_given_up(timeout, hangs):
            message = (
                f"not run: given up on {case.provider}, which hung {len(hangs)} time(s) "
                f"and took {seconds_lost(hangs):.0f} s over that"
            )
            return to_result(case, seed, Verdict("error", Kind.GIVEN_UP, message))
        arrived, subject, owner = time.monotonic(), (case.op, case.provider), _owner(crew, case)
        if self._ranks and (
            self._ranks.crew != crew
            or self._suspect not in (None, subject)
            or self._state_owner not in (None, owner)
        ):
            self.dismiss()
        ranks = self._ranks or self._start(crew, case)
        if ranks is None:
            return to_result(case, seed, self._cannot_start[crew])

        began = time.monotonic()
        verdict = ranks.run(case, seed, allowance(timeout, case.op, hangs))
        if verdict.status == "passed" and case.sample.sequence == "timed":
            verdict = _with_timing(verdict, ranks.run(case, seed, TIMING, timing=True))
        result, platform = to_result(case, seed, verdict), self._site.platform
        result.rank_set = ranks.name
        result.seconds = round(time.monotonic() - began, 6)
        result.shared_device = (
            platform.can_share_devices and case.world_size > platform.hardware.devices
        )
        if result.red and case.world_size > 1:
            self._suspect = subject
        if verdict.changed_state:
            self._state_owner = owner
        if verdict.timed_out:
            self._hangs.add(
                case.provider, Hang(case.op, arrived + verdict.excused, time.monotonic())
            )
        if not verdict.healthy:
            self.dismiss()
            platform.clear_stale_locks()
        return result

    def _start(self, crew: Crew, case: Case) -> AnyRanks | None:
        # A device may still be busy with the ranks before, so one failure is not final.
        for _ in range(0 if crew in self._cannot_start else 2):
            self._ranks = self._launcher.start(self._site, crew, self._index * crew.world_size)
            verdict = self._ranks.wait_until_ready(case)
            if verdict.status == "passed" and not self._canary_ran:
                verdict = self._run_canary(self._ranks)
            if verdict.status == "passed":
                self._cannot_start.pop(crew, None)
                return self._ranks
            message = f"the ranks did not start: {verdict.message}"
            self._cannot_start[crew] = Verdict("error", Kind.START_UP, message)
            self.dismiss()
        return None

    def _run_canary(self, ranks: AnyRanks) -> Verdict:
        """Passed if the ranks can go on, whether or not the canary was caught."""
        verdict = ranks.run(canary.case(ranks.crew.world_size), 0, allowance(None))
        if not verdict.healthy:
            return verdict
        self._canary_ran = True
        self._events.send(Canary(verdict.kind == Kind.WRONG_VALUE, verdict.message))
        return Verdict("passed")

    def dismiss(self) -> None:
        ranks, self._ranks = self._ranks, None
        self._suspect = self._state_owner = None
        if ranks:
            ranks.close()


def _owner(crew: Crew, case: Case) -> Sequence[str]:
    """The built-in adapters of one library share the state that it sets, as in a server."""
    if crew.plugins:
        return case.op, case.provider
    provider = PROVIDERS.get((case.op, case.provider))  # A lane has not loaded the self-test's.
    return tuple(provider.libraries) if provider else ()


def _with_timing(judged: Verdict, timed: Verdict) -> Verdict:
    return replace(
        timed,
        error_share=judged.error_share,
        elements=judged.elements,
        judged=judged.judged,
        departures=judged.departures,
        observed=judged.observed | timed.observed,
    )
