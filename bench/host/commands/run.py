"""`bench run` and `bench nightly`."""

import math
import re
import shutil
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from bench.host.claims import adopt_request, check_unused, claim, prepare, store_request
from bench.host.execute import Execution
from bench.host.reports.publish import publish
from bench.host.request import Request
from bench.host.store.folders import hold_folder, new_run_folder, runs_folder, write_atomically
from bench.host.store.merge import load_joined
from bench.host.store.record import State
from bench.host.store.run import TargetRun
from bench.host.terminal import Terminal, print_error
from bench.model.errors import Exit, UsageError

NIGHT = "8h"


@dataclass(frozen=True)
class Schedule:
    nightly: bool = False
    resume: bool = False
    deadline: str | None = None
    parallel: int | None = None

    def seconds(self) -> float:
        if self.deadline is None and not self.nightly:
            return math.inf
        text = NIGHT if self.deadline is None else self.deadline
        parts = re.fullmatch(r"(?:([\d.]+)h)?(?:([\d.]+)m)?(?:([\d.]+)s?)?", text)
        with suppress(ValueError):
            if parts and (
                total := sum(float(n) * 60**p for p, n in enumerate(parts.groups("0")[::-1]))
            ):
                return float(total)
        raise UsageError(f"--deadline {text}: expected a time such as 6h, 1h30m or 90s")


def run(
    requests: Sequence[Request],
    out: Path | None,
    schedule: Schedule = Schedule(),
    baseline: Path | None = None,
) -> Exit:
    seconds, terminal = schedule.seconds(), Terminal()
    earlier = load_joined(baseline) if baseline else None
    if out and schedule.resume:
        folder, runs = out, _reopen_all(requests, out, terminal)
    else:
        folder, runs = _claim_all(requests, out, schedule.nightly)
    pending = [request for request in requests if not runs[request.name].finished]
    parallel = schedule.parallel or (len(pending) if schedule.nightly else 1)
    code = Exit.GREEN
    try:
        if parallel > 1 or seconds < math.inf or any(r.target and r.target.slurm for r in pending):
            _side_by_side(pending, runs, terminal, parallel, seconds)
        else:
            code = _in_turn(pending, runs, terminal, schedule.resume)
    except KeyboardInterrupt:
        code = Exit.INTERRUPTED
    if not runs:
        if out is None:
            with suppress(OSError):
                folder.rmdir()
        return code
    return max(code, publish(folder, list(runs.values()), terminal, earlier, record_losses=True))


def _claim_all(
    requests: Sequence[Request], out: Path | None, nightly: bool
) -> tuple[Path, dict[str, TargetRun]]:
    records = [prepare(request) for request in requests]
    # A rerun of the reds is no night: the next one must not be compared with it.
    parent = runs_folder(nightly and all(request.only is None for request in requests))
    try:
        folder = out or new_run_folder(parent)
    except OSError as error:
        raise UsageError(f"cannot write under ./runs: {error.strerror}; use --out") from error
    for request in requests:
        check_unused(folder / request.name)
    return folder, {
        r.name: claim(r, folder, each) for r, each in zip(requests, records, strict=True)
    }


def _reopen_all(requests: Sequence[Request], out: Path, terminal: Terminal) -> dict[str, TargetRun]:
    runs = {request.name: TargetRun.load(out / request.name) for request in requests}
    pending = []
    for request in requests:
        run = runs[request.name]
        if not (request.target and request.target.slurm):  # A job that is still there is followed.
            with hold_folder(run.folder):
                pass
        if run.finished and not any(run.unsettled()):
            terminal.say(run.target, "nothing to resume; --failed-from reruns what was red")
        else:
            adopt_request(request, run)
            pending.append((request, run))
    for request, run in pending:  # Only now, so that a refusal changes no folder.
        store_request(request, run.folder)
        (run.folder / "stopped.txt").unlink(missing_ok=True)
        run.stopped = ""
        if run.finished:
            run.record.state = State.INTERRUPTED
            run.save()
    return runs


def _in_turn(
    requests: Sequence[Request], runs: dict[str, TargetRun], terminal: Terminal, resumed: bool
) -> Exit:
    code = Exit.GREEN
    for request in requests:
        try:
            Execution(request, runs[request.name], terminal).execute()
        except UsageError as error:
            print_error(f"{request.name}: {error}")
            code = Exit.USAGE
            if not resumed and len(requests) == 1:  # Leave the folder free for the next attempt.
                shutil.rmtree(runs.pop(request.name).folder)
        except OSError as error:
            runs[request.name].stopped = str(error)
    return code


def _side_by_side(
    requests: Sequence[Request],
    runs: dict[str, TargetRun],
    terminal: Terminal,
    parallel: int,
    seconds: float,
) -> None:
    from bench.host.nightly.dispatch import Dispatch

    dispatch = Dispatch(requests, next(iter(runs.values())).folder.parent, terminal)
    try:
        dispatch.run(parallel, seconds)
    finally:
        for request in requests:
            run = runs[request.name] = TargetRun.load(runs[request.name].folder)
            if not run.finished:
                run.stopped = dispatch.endings.get(request.name, "")
                with suppress(OSError):  # On a full disk, the terminal still says it.
                    write_atomically(run.folder / "stopped.txt", run.stopped)
