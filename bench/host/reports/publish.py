"""Writes every report of a run folder."""

from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path

from bench.host.reports.changes import Changes, compare
from bench.host.runs import TargetRun, dated_runs, target_folders
from bench.host.terminal import Terminal, print_error
from bench.model.errors import Exit, UsageError

NIGHTS_SEARCHED = 60


def publish(
    folder: Path,
    runs: Sequence[TargetRun],
    terminal: Terminal,
    baseline: Sequence[TargetRun] | None = None,
) -> Exit:
    """The exit code is that of `runs`. The page also shows the folder's other targets."""
    from bench.host.reports.junit import write_junit
    from bench.host.reports.markdown import write_summary
    from bench.host.reports.page import write_page

    terminal.summary(runs)
    ours = {run.folder for run in runs}
    shown = [*runs, *(_load(path) for path in target_folders(folder) if path not in ours)]
    changes = _changes(folder, shown, baseline)
    writers: list[Callable[[], None]] = [
        partial(write_junit, run) for run in runs if run.folder.exists()
    ]
    writers += [partial(write, folder, shown, changes) for write in (write_summary, write_page)]
    code = max(run.exit_code() for run in runs)
    for write in writers:
        try:
            write()
        except OSError as error:
            print_error(f"cannot write a report ({error.strerror}); run `bench report` later")
            code = Exit.INFRASTRUCTURE
    terminal.print(f"results: {folder}")
    return code


def _load(folder: Path) -> TargetRun:
    try:
        return TargetRun.load(folder)
    except UsageError as error:
        return TargetRun.absent(folder, str(error))


def _changes(
    folder: Path, runs: Sequence[TargetRun], baseline: Sequence[TargetRun] | None
) -> Changes | None:
    if baseline is None and folder.parent.name == "nightly":
        baseline = _nights_before(folder, [run.target for run in runs])
    return compare(baseline, runs) if baseline else None


def _nights_before(folder: Path, targets: Sequence[str]) -> list[TargetRun]:
    """For each target, the last night on which it ran a case. Nights may differ in targets."""
    nights = dated_runs(folder.parent)
    earlier = nights[nights.index(folder) + 1 :][:NIGHTS_SEARCHED] if folder in nights else []
    found = []
    for name in targets:
        runs = (_load(night / name) for night in earlier)
        if run := next((run for run in runs if any(r.ran for r in run.everything)), None):
            found.append(run)
    return found
