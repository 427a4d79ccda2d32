"""Confirms a failure on fresh ranks, shrinks it, and sends the host the makings of a bundle."""

import base64
import tempfile
import time
from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path

from bench.model.cases import Case
from bench.model.events import (
    BundleFile,
    Confirmed,
    Shrunk,
)
from bench.model.investigation import Order, tries_needed
from bench.model.job import Job
from bench.model.results import Kind, Result
from bench.planning.named import case_named
from bench.repro import export
from bench.repro.attempts import Attempts, Run, attempts, signature
from bench.repro.shrink import Shrinker, elements, fit
from bench.runner import environment
from bench.runner.events import Events

HANG_SECONDS = {False: 1.0, True: 20.0}
"""By whether the ranks start slowly. The stack must match too, so a slow call is not a hang."""
CHUNK_BYTES = 1 << 19


def _look_up(ids: Sequence[str]) -> dict[str, Case]:
    return {name: case_named(name) for name in ids}


class Suspect:
    """One failure, and the tests for whether some runs still show it."""

    def __init__(self, session: Attempts, order: Order, case: Case) -> None:
        self._session, self._wanted = session, signature(order.kind, order.message)
        self.slow = session.starts_slowly(case)
        self._hang_seconds = HANG_SECONDS[self.slow] if order.kind == Kind.HANG else 0
        self.last: Result
        self.last_red: Result | None = None

    def shows(self, runs: Sequence[Run], fresh: bool = True) -> bool | None:
        self.last = result = self._session.run(runs, fresh, self._hang_seconds)
        if result.red and signature(result.kind, result.message) == self._wanted:
            self.last_red = result
            return True
        return False if result.status == "passed" else None

    def count(self, runs: Sequence[Run], tries: int) -> tuple[int, int]:
        """How many tries failed, and how many passed."""
        outcomes = [self.shows(runs, fresh=n == 0 or not self.slow) for n in range(tries)]
        return outcomes.count(True), outcomes.count(False)


def investigate(job: Job, order: Order, events: Events, folder: Path) -> None:
    with attempts(job, folder) as session:
        cases = session.scout.ask(_look_up, [name for name, _ in order.runs])
        *earlier, last = [(cases[name], seed) for name, seed in order.runs]
        suspect = Suspect(session, order, last[0])
        related = [
            run for run in earlier if (run[0].op, run[0].provider) == (last[0].op, last[0].provider)
        ]
        histories = {len(history): history for history in ([], related, earlier)}
        for history in histories.values():
            runs = [*history, last]
            tries = min(order.tries, 3) if len(history) > 20 else order.tries
            failed, passed = suspect.count(runs, tries)
            if failed:
                break
        events.send(
            Confirmed(
                failed=failed,
                passed=passed,
                tried=tries,
                otherwise=f"{suspect.last.status}: {suspect.last.message}".strip(": "),
                hardware=session.site.platform.hardware,
                **vars(environment.describe()),
            )
        )
        if failed and order.seconds is not None:
            _shrink_and_export(session, suspect, runs, (failed, tries), order.seconds, events)


def _shrink_and_export(
    session: Attempts,
    suspect: Suspect,
    runs: list[Run],
    rate: tuple[int, int],
    seconds: float,
    events: Events,
) -> None:
    patience = min(tries_needed(*rate), 10)

    # Warm ranks are far quicker, and will do unless the failure needs fresh ones.
    warm_will_do = len(runs) == 1 and (suspect.slow or suspect.shows(runs, fresh=False))

    def fails(candidate: Sequence[Run], to_keep: bool) -> bool | None:
        outcomes = (suspect.shows(candidate, not warm_will_do) for _ in range(patience))
        outcome = next((outcome for outcome in outcomes if outcome is not False), False)
        if outcome and to_keep and warm_will_do and not suspect.slow:
            return any(suspect.shows(candidate) for _ in range(patience))
        return outcome

    began, original = time.monotonic(), suspect.last_red
    shrinker = Shrinker(runs, fails, lambda case: session.scout.ask(fit, case), seconds)
    shrinker.shrink()
    needs = shrinker.needs()
    took = time.monotonic() - began
    # Warm ranks or luck may have helped a late version to fail; step back until one holds.
    tries = max(min(rate[1], 3 if suspect.slow else 10), patience)
    for version in reversed(shrinker.trail):
        notes = Path(tempfile.mkdtemp(dir=session.site.folder))
        session.site = replace(session.site, draw=partial(export.draw_and_note, notes))
        if failed := suspect.count(version, tries)[0]:
            runs, rate, original = version, (failed, tries), suspect.last_red
            break
        needs = []
    assert original
    exported = session.scout.ask(export.files, notes, runs[-1][0], original.departures)
    for name, content in exported.items():
        for start in range(0, len(content) or 1, CHUNK_BYTES):
            chunk = base64.b64encode(content[start : start + CHUNK_BYTES]).decode()
            events.send(BundleFile(name, chunk))
    events.send(
        Shrunk(
            runs=[case.to_json() | {"seed": seed} for case, seed in runs],
            id=runs[-1][0].id,
            message=original.message,
            failed=rate[0],
            tried=rate[1],
            needs=needs,
            call=session.scout.ask(export.the_call, runs[-1][0]),
            elements=[session.scout.ask(elements, v[-1][0]) for v in (shrinker.trail[0], runs)],
            seconds=round(took, 1),
            out_of_time=shrinker.out_of_time,
        )
    )
