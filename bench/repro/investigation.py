"""Confirms a failure on fresh ranks, shrinks it, and sends the host the makings of a bundle."""

import base64
import tempfile
import time
from collections.abc import Sequence
from functools import partial
from pathlib import Path

from bench.model.cases import Case
from bench.model.events import BundleFile, Confirmed, Shrunk
from bench.model.investigation import ReproRequest, tries_needed
from bench.model.job import Job
from bench.planning.changes import mended
from bench.planning.named import case_named
from bench.repro import export
from bench.repro.attempts import Attempts, attempts
from bench.repro.libraries import packages_of
from bench.repro.matching import FailureMatcher
from bench.repro.minimal.making import obstacle, record_and_write
from bench.repro.shrink import Shrinker, axis_names, elements, usual_parameters
from bench.runner.event_stream import EventStream
from bench.runner.supervisor import software
from bench.runner.supervisor.batches import SeededCase

CHUNK_BYTES = 1 << 19


def _look_up(ids: Sequence[str]) -> dict[str, Case]:
    return {name: case_named(name) for name in ids}


def investigate(job: Job, request: ReproRequest, events: EventStream, folder: Path) -> None:
    with attempts(job, folder) as session:
        cases = session.inspector.call(_look_up, [name for name, _ in request.runs])
        *earlier, last = [(cases[name], seed) for name, seed in request.runs]
        matcher = FailureMatcher(session, last[0], request.kind, request.message)
        related = [
            run for run in earlier if (run[0].op, run[0].provider) == (last[0].op, last[0].provider)
        ]
        histories = {len(history): history for history in ([], related, earlier)}
        for history in histories.values():
            runs = [*history, last]
            tries = min(request.tries, 3) if len(history) > 20 else request.tries
            failed, passed = matcher.count(runs, tries)
            if failed:
                break
        events.send(
            Confirmed(
                failed=failed,
                passed=passed,
                tried=tries,
                otherwise=f"{matcher.last.status}: {matcher.last.message}".strip(": "),
                hardware=session.pool.platform.hardware,
                **vars(software.describe()),
            )
        )
        if failed and request.seconds is not None:
            _shrink_and_export(
                job, session, matcher, runs, (failed, tries), request.seconds, events, folder
            )


def _shrink_and_export(
    job: Job,
    session: Attempts,
    matcher: FailureMatcher,
    runs: list[SeededCase],
    rate: tuple[int, int],
    seconds: float,
    events: EventStream,
    folder: Path,
) -> None:
    repeats = min(tries_needed(*rate), 10)

    # Warm ranks are far quicker, and will do unless the failure needs fresh ones.
    warm_will_do = len(runs) == 1 and (matcher.starts_slowly or matcher.shows(runs, fresh=False))

    def fails(candidate: Sequence[SeededCase], to_keep: bool) -> bool | None:
        outcomes = (matcher.shows(candidate, not warm_will_do) for _ in range(repeats))
        outcome = next((outcome for outcome in outcomes if outcome is not False), False)
        if outcome and to_keep and warm_will_do and not matcher.starts_slowly:
            return any(matcher.shows(candidate) for _ in range(repeats))
        return outcome

    began, original = time.monotonic(), matcher.last_match
    ask = session.inspector.call
    usual = ask(usual_parameters, runs[-1][0])
    shrinker = Shrinker(runs, fails, lambda case: ask(mended, case), seconds, usual)
    shrinker.shrink()
    needs = shrinker.needs(lambda case: ask(axis_names, case))
    took, out_of_time = time.monotonic() - began, shrinker.out_of_time
    # Warm ranks or luck may have helped a late version to fail; step back until one holds.
    tries = max(min(rate[1], 3 if matcher.starts_slowly else 10), repeats)
    for version in reversed(shrinker.trail):
        notes = Path(tempfile.mkdtemp(dir=folder))
        session.pool.inputs = partial(export.draw_and_note, notes)
        if failed := matcher.count(version, tries)[0]:
            runs, rate, original = version, (failed, tries), matcher.last_match
            break
        needs = []
    assert original
    case = runs[-1][0]
    exported = ask(export.files, notes, case, original.departures)
    plugins = ask(export.plugins_needed, [each for each, _ in runs], job.plugins)
    reason = obstacle(runs, rate, job.nodes)
    paths = [job.plugins[number] for number in plugins]
    report = record_and_write(session, runs, original, reason, paths, folder)
    for name, content in {**exported, **report.files}.items():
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
            call=session.inspector.call(export.the_call, runs[-1][0]),
            elements=[
                session.inspector.call(elements, v[-1][0]) for v in (shrinker.trail[0], runs)
            ],
            seconds=round(took, 1),
            out_of_time=out_of_time,
            minimal=report.minimal,
            plugins=plugins,
            libraries=ask(packages_of, case),
            formula=ask(export.formula, case),
            inputs=report.exhibit.inputs,
            comparison=report.exhibit.comparison,
        )
    )
