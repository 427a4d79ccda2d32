"""Text, tables and live progress. Plain lines when the output is not a terminal."""

from __future__ import annotations

import os
import sys
import time
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING, TextIO

from bench.host.reports.text import printable
from bench.host.store.target_run import TargetRun
from bench.model.results import Result
from bench.model.words import aligned, counted
from bench.system.privacy import redact

if TYPE_CHECKING:
    from rich.progress import Progress

MOST_CAUSES_SHOWN = 10
SECONDS_BETWEEN_LINES = 10


class Terminal:
    def __init__(self, progress_bar: bool = True) -> None:
        self._progress_bar = progress_bar
        self._progress: Progress | None = None
        self._done = self._red = self._total = 0
        self._last_line = 0.0

    def print(self, text: str, style: str = "") -> None:
        if sys.stdout.isatty():
            from rich import get_console

            with suppress(OSError):
                get_console().print(
                    printable(text), style=style, markup=False, highlight=False, soft_wrap=True
                )
        else:
            _write(text, sys.stdout)

    def say(self, target: str, line: str) -> None:
        self.print(f"{target}: {redact(line)}", "dim")

    def begin_progress(self, run: TargetRun, to_do: int) -> None:
        self._total = len(run.planned) * len(run.seeds)
        self._done, self._red = self._total - to_do, 0
        self._last_line = time.monotonic()
        cases, hardware = counted(self._total, "case"), run.hardware
        done = f", {self._done} done already" if self._done else ""
        self.print(f"{run.target}: {cases} on {hardware}{done}")
        if self._progress_bar and sys.stdout.isatty():
            from rich.progress import MofNCompleteColumn, Progress, TimeElapsedColumn

            columns = (
                *Progress.get_default_columns()[:2],
                MofNCompleteColumn(),
                TimeElapsedColumn(),
            )
            self._progress = Progress(*columns, transient=True, refresh_per_second=4)
            self._task = self._progress.add_task(run.target, total=self._total)
            self._progress.start()

    def extend_progress(self, results: int) -> None:
        self._total += results
        if self._progress:
            self._progress.update(self._task, total=self._total)

    def advance(self, result: Result) -> None:
        self._done += 1
        self._red += result.red
        if result.red and self._red <= MOST_CAUSES_SHOWN:
            self.print(f"{result.status.upper()} {result.id} ({', '.join(result.kinds)})", "red")
        if self._progress:
            label = f"{result.target} ({self._red} red)" if self._red else result.target
            self._progress.update(self._task, completed=self._done, description=label)
        elif time.monotonic() - self._last_line > SECONDS_BETWEEN_LINES:
            self._last_line = time.monotonic()
            self.print(f"{result.target}: {self._done}/{self._total} done, {self._red} red")

    def end_progress(self) -> None:
        if self._progress:
            self._progress.stop()
            self._progress = None

    def table(self, rows: Sequence[Sequence[str]], styles: Sequence[str] = ()) -> None:
        """The first row is the heading."""
        if not sys.stdout.isatty():
            self.print("\n".join(aligned(rows)))
            return
        from rich import box, get_console
        from rich.table import Table
        from rich.text import Text

        table = Table(*rows[0], box=box.SIMPLE_HEAD)
        for number, row in enumerate(rows[1:]):
            table.add_row(*map(Text, row), style=styles[number] if styles else None)
        get_console().print(table)


def _write(text: str, stream: TextIO) -> None:
    try:
        print(printable(text), file=stream, flush=True)
    except OSError:  # `| head` or a full log must not cost the run its reports or its exit code.
        with Path(os.devnull).open("w") as nowhere:
            os.dup2(nowhere.fileno(), stream.fileno())


def print_error(message: str) -> None:
    _write(f"error: {redact(message)}", sys.stderr)
