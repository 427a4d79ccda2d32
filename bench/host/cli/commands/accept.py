"""`bench accept`."""

from collections.abc import Sequence
from pathlib import Path

from bench.host.reports.publish import publish
from bench.host.reports.terminal import Terminal
from bench.host.store.folders import hold_folder, latest_run
from bench.host.store.target_run import load_runs, runs_named
from bench.model.errors import Exit, UsageError
from bench.model.words import counted


def accept(folder: Path | None, targets: Sequence[str]) -> Exit:
    folder, terminal = folder or latest_run(nightly=True), Terminal()
    runs = [run for run in runs_named(load_runs(folder), targets) if run.lost]
    if not runs:
        raise UsageError(f"{folder} lost no coverage, so there is nothing to accept")
    for run in runs:
        with hold_folder(run.folder):
            run.record.loss_accepted = True
            run.save()
        terminal.print(f"{run.target}: accepted the loss of {counted(len(run.lost), 'case')}")
    publish(folder, runs, terminal, None, record_losses=False)
    return Exit.GREEN
