"""`bench run` and `bench nightly`."""

import math
import re
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace

from bench.host.backends import backend_of
from bench.host.cli.options import JobOptions, RunOptions, TargetOptions
from bench.host.reports.publish import publish
from bench.host.reports.terminal import Terminal
from bench.host.schedule.dispatcher import run_in_turn, run_side_by_side
from bench.host.schedule.invocation import Invocation
from bench.host.schedule.preparation import create_runs, reopen_runs
from bench.host.store.folders import latest_run
from bench.host.store.merge import load_joined
from bench.model.errors import Exit, UsageError

NIGHTLY_DEADLINE = "8h"


def run(
    targets: Sequence[str],
    job: JobOptions,
    where: TargetOptions,
    options: RunOptions,
    nightly: bool,
) -> Exit:
    overrides = replace(options.overrides(where), retries=options.retries)
    invocation = Invocation(
        targets, overrides, job.given(), options.external or [], options.failed_from, nightly
    )
    terminal = Terminal()
    resumed = (options.out or latest_run(nightly)) if options.resume else None
    requests = invocation.resumed_requests(resumed) if resumed else invocation.requests()
    seconds = _seconds(
        NIGHTLY_DEADLINE if nightly and options.deadline is None else options.deadline
    )
    baseline = load_joined(options.baseline) if options.baseline else None
    if resumed:
        folder, runs = resumed, reopen_runs(requests, resumed, terminal)
    else:
        folder, runs = create_runs(requests, options.out, nightly)
    pending = [request for request in requests if not runs[request.name].finished]
    parallel = options.parallel or (len(pending) if nightly else 1)
    code = Exit.GREEN
    try:
        if parallel > 1 or seconds < math.inf or any(backend_of(r).has_queue for r in pending):
            run_side_by_side(pending, runs, terminal, parallel, seconds)
        else:
            code = run_in_turn(pending, runs, terminal, options.resume)
    except KeyboardInterrupt:
        code = Exit.INTERRUPTED
    if not runs:
        if options.out is None:
            with suppress(OSError):
                folder.rmdir()
        return code
    return max(code, publish(folder, list(runs.values()), terminal, baseline, record_losses=True))


def _seconds(deadline: str | None) -> float:
    if deadline is None:
        return math.inf
    if parts := re.fullmatch(r"(?:([\d.]+)h)?(?:([\d.]+)m)?(?:([\d.]+)s?)?", deadline):
        with suppress(ValueError):
            hours, minutes, seconds = map(float, parts.groups("0"))
            if total := 3600 * hours + 60 * minutes + seconds:
                return total
    raise UsageError(f"--deadline {deadline}: expected a time such as 6h, 1h30m or 90s")
