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
from bench.model.events import (
    Canary,
    Problem,
)
from bench.model.results import Kind, Result
from bench.runner import canary
from bench.runner.batches import Batch, Crew
from bench.runner.events import Events
from bench.runner.processes import on_parent_death
from bench.runner.ranks import Ranks, Site
from bench.runner.verdicts import Verdict, merge, to_result
from bench.signals import interrupt_once

DEFAULT_TIMEOUT = 30.0
TIMING_SECONDS = 600.0
TIMEOUT_AFTER_A_HANG = 10.0
"""For an op and provider that are red already, so that one bug does not cost the night."""


class Lane:
    def __init__(self, site: Site, events: Events, index: int = 0) -> None:
        self._site, self._events, self._index = site, events, index
        self._ranks: Ranks | None = None
        self._suspect: tuple[str, str] | None = None
        """The op and provider that were red on these ranks, and may have left them astray."""
        self._hung: set[tuple[str, str]] = set()
        self._hung_at_first_call: set[tuple[str, str]] = set()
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
        subject = (case.op, case.provider)
        if self._ranks and (self._ranks.crew != crew or self._suspect not in (None, subject)):
            self.dismiss()
        ranks = self._ranks or self._start(crew, case)
        if ranks is None:
            return to_result(case, seed, self._cannot_start[crew])

        timeout = self._site.job.timeout
        seconds = timeout or (TIMEOUT_AFTER_A_HANG if subject in self._hung else DEFAULT_TIMEOUT)
        began = time.monotonic()
        patient = subject not in self._hung_at_first_call
        verdict = merge(case, ranks.run(case, seed, seconds, patient, restarts_clock=not timeout))
        if verdict.status == "passed" and case.sample.sequence == "timed":
            timed = merge(case, ranks.run(case, seed, TIMING_SECONDS, patient, False, timing=True))
            observed = verdict.observed | timed.observed
            verdict = replace(
                timed,
                error_share=verdict.error_share,
                elements=verdict.elements,
                judged=verdict.judged,
                departures=verdict.departures,
                observed=observed,
            )
        result = to_result(case, seed, verdict)
        result.rank_set = ranks.name
        result.seconds = round(time.monotonic() - began, 6)
        platform = self._site.platform
        result.shared_device = (
            platform.can_share_devices and case.world_size > platform.hardware.devices
        )
        if result.red and case.world_size > 1:
            self._suspect = subject
        if verdict.kind in (Kind.HANG, Kind.REFUSAL_MISMATCH):
            self._hung.add(subject)
            if result.seconds > seconds + 2:
                self._hung_at_first_call.add(subject)
        if not verdict.healthy:
            self.dismiss()
        return result

    def _start(self, crew: Crew, case: Case) -> Ranks | None:
        # A device may still be busy with the ranks before, so one failure is not final.
        for _ in range(0 if crew in self._cannot_start else 2):
            self._ranks = Ranks(self._site, crew, first_device=self._index * crew.world_size)
            verdict = merge(case, self._ranks.wait_until_ready())
            if verdict.status == "passed":
                self._cannot_start.pop(crew, None)
                self._run_canary(self._ranks)
                return self._ranks
            message = f"the ranks did not start: {verdict.message}"
            self._cannot_start[crew] = replace(verdict, kind=Kind.START_UP, message=message)
            self.dismiss()
        return None

    def _run_canary(self, ranks: Ranks) -> None:
        if not self._canary_ran:
            self._canary_ran = True
            case = canary.case(ranks.crew.world_size)
            verdict = merge(case, ranks.run(case, 0, DEFAULT_TIMEOUT, True, restarts_clock=False))
            caught = verdict.kind == Kind.WRONG_VALUE
            self._events.send(Canary(caught, verdict.message))

    def dismiss(self) -> None:
        ranks, self._ranks, self._suspect = self._ranks, None, None
        if ranks:
            ranks.close()
