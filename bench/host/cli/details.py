"""`-v`: each result's whole message, with its ranks' tracebacks and output."""

import shlex
from collections.abc import Iterable
from pathlib import Path

from bench.host.reports.terminal import Terminal
from bench.host.reports.text import message_of
from bench.host.store.target_run import TargetRun


def print_details(runs: Iterable[TargetRun], terminal: Terminal) -> None:
    for result in (result for run in runs for result in run.everything):
        if result.message.strip() and result.status != "skipped":
            heading = f"{result.status.upper()} {result.target} {result.id}, seed {result.seed}"
            terminal.print(f"\n{heading}", "bold red" if result.red else "bold")
            terminal.print(message_of(result).strip("\n"))


def has_details(runs: Iterable[TargetRun]) -> bool:
    """Whether a red result has a traceback or output, which the summary does not show."""
    return any(r.red and "\n--- rank " in r.message for run in runs for r in run.results)


def offer_details(folder: Path, terminal: Terminal) -> None:
    command = shlex.join(["bench", "report", str(folder), "-v"])
    terminal.print(f"for tracebacks and output, add -v or run `{command}`", "dim")
