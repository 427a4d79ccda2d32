"""`bench run` and `bench nightly`."""

import math
from collections.abc import Sequence
from contextlib import nullcontext, suppress
from dataclasses import replace
from pathlib import Path

from bench.host.backends import backend_of
from bench.host.cli.debugging import check_options, for_debugging, terminal_restored
from bench.host.cli.details import has_details, offer_details, print_details
from bench.host.cli.options import JobOptions, RunOptions, TargetOptions, seconds_of
from bench.host.reports.changes import paired
from bench.host.reports.publish import publish
from bench.host.reports.terminal import Terminal
from bench.host.schedule.carried import carry_over, drew_lots, last_draws
from bench.host.schedule.dispatcher import run_in_turn, run_side_by_side
from bench.host.schedule.invocation import Invocation
from bench.host.schedule.preparation import create_runs, reopen_runs
from bench.host.store.folders import latest_run
from bench.host.store.merge import load_joined
from bench.host.store.target_run import TargetRun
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
    if options.exit_first and options.retries:
        raise UsageError("--retries come after the last case, so they do not go with --exitfirst")
    if options.in_foreground:
        check_options(job, options, nightly)
    terminal = Terminal(progress_bar=not options.in_foreground)
    resumed = (options.out or latest_run(nightly)) if options.resume else None
    requests = invocation.resumed_requests(resumed) if resumed else invocation.requests()
    requests = [
        replace(r, job=replace(r.job, verbose=options.verbose), exit_first=options.exit_first)
        for r in requests
    ]
    if options.in_foreground:
        requests = [for_debugging(requests, options)]
    seconds = _seconds(
        NIGHTLY_DEADLINE if nightly and options.deadline is None else options.deadline
    )
    baseline = load_joined(options.baseline) if options.baseline else None
    if resumed:
        folder, runs = resumed, reopen_runs(requests, resumed, terminal)
    else:
        folder, runs = create_runs(requests, options.out, nightly)
        _carry_reds(folder, list(runs.values()), baseline)
    pending = [request for request in requests if not runs[request.name].finished]
    parallel = options.parallel or (len(pending) if nightly else 1)
    code = Exit.GREEN
    try:
        if parallel > 1 or seconds < math.inf or any(backend_of(r).has_queue for r in pending):
            run_side_by_side(pending, runs, terminal, parallel, seconds)
        else:
            with terminal_restored() if options.in_foreground else nullcontext():
                code = run_in_turn(pending, runs, terminal, options.resume)
    except KeyboardInterrupt:
        code = Exit.INTERRUPTED
    if not runs:
        if options.out is None:
            with suppress(OSError):
                folder.rmdir()
        return code
    if options.verbose or (options.in_foreground and has_details(runs.values())):
        print_details(runs.values(), terminal)
    elif has_details(runs.values()):
        offer_details(folder, terminal)
    return max(code, publish(folder, list(runs.values()), terminal, baseline, record_losses=True))


def _seconds(deadline: str | None) -> float:
    return math.inf if deadline is None else seconds_of("--deadline", deadline)


def _carry_reds(
    folder: Path, runs: Sequence[TargetRun], baseline: Sequence[TargetRun] | None
) -> None:
    drawing = [r for r in runs if drew_lots(r.record)]
    for run in drawing:
        before = paired(baseline, runs).get(run.target) if baseline else last_draws(folder, run)
        if before:
            carry_over(before, run)
