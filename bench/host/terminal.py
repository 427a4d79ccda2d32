"""Live progress and the closing table. Plain lines when the output is not a terminal."""

from __future__ import annotations

import sys
import time
from collections.abc import Sequence
from contextlib import suppress
from typing import TYPE_CHECKING

from bench.host.reports.grid import grid_text
from bench.host.reports.text import by_cause, counted, headline, printable, rate
from bench.host.runs import TargetRun
from bench.model.results import Result

if TYPE_CHECKING:
    from rich.progress import Progress

MOST_CAUSES_SHOWN = 10
MOST_TIMINGS_SHOWN = 60
SECONDS_BETWEEN_LINES = 10


class Terminal:
    def __init__(self, progress_bar: bool = True) -> None:
        self._progress_bar = progress_bar
        self._progress: Progress | None = None
        self._done = self._red = self._total = 0
        self._last_line = 0.0

    def print(self, text: str, style: str = "") -> None:
        with suppress(OSError):  # `| head` or a full log must not cost the run its reports.
            if sys.stdout.isatty():
                from rich import get_console

                get_console().print(
                    printable(text), style=style, markup=False, highlight=False, soft_wrap=True
                )
            else:
                print(printable(text), flush=True)

    def say(self, target: str, line: str) -> None:
        self.print(f"{target}: {line}", "dim")

    def begin_progress(self, run: TargetRun) -> None:
        self._done, self._red, self._total = len(run.results), 0, len(run.planned) * len(run.seeds)
        self._last_line = time.monotonic()
        cases, hardware = counted(self._total, "case"), run.environment["hardware"]["name"]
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

    def advance(self, result: Result) -> None:
        self._done += 1
        self._red += result.red
        if result.red and self._red <= MOST_CAUSES_SHOWN:
            self.print(f"{result.status.upper()} {result.id} ({result.kind})", "red")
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

    def summary(self, runs: Sequence[TargetRun]) -> None:
        causes = by_cause(result for run in runs for result in run.everything)
        causes = [group for group in causes if group[0].red]
        for first, *others in causes[:MOST_CAUSES_SHOWN]:
            more = f", and {len(others)} more like it" if others else ""
            self.print(f"\n{first.status.upper()} {first.target} {first.id}{more}", "bold red")
            flaky = "flaky: " if first.flaky else ""
            self.print(f"  {flaky}{headline(first)}\n  rerun: {first.rerun}")
        if len(causes) > MOST_CAUSES_SHOWN:
            self.print(f"\nthe report has {counted(len(causes) - MOST_CAUSES_SHOWN, 'more cause')}")
        self._timings([r for run in runs for r in run.results if "share" in r.speed])
        self.print("")
        self._grid(runs)
        for run in runs:
            if any(result.shared_device for result in run.results):
                self.say(run.target, "some ranks shared a device")
            if absent := sorted({name.partition(".")[0] for name in _absent(run)}):
                self.say(run.target, f"not run here: {', '.join(absent)}")
            for name, op in run.refused_everything():
                self.print(f"{run.target}: {name} refused every case of {op}: not passed", "yellow")
            for note in run.notes():
                self.print(f"{run.target}: {note}", "yellow")
            for problem in run.problems():
                self.print(f"{run.target}: INFRASTRUCTURE: {problem}", "bold red")

    def _timings(self, timed: Sequence[Result]) -> None:
        if not timed:
            return
        rows = [
            (r.target, r.id, f"{r.speed['us']:,g}", rate(r), f"{r.speed['share']:.0%}")
            for r in timed[:MOST_TIMINGS_SHOWN]
        ]
        self.print("")
        self.table([("target", "case", "us", "rate, of the ceiling", "share"), *rows])
        if len(timed) > len(rows):
            self.print(f"results.jsonl has {counted(len(timed) - len(rows), 'more timing')}")

    def _grid(self, runs: Sequence[TargetRun]) -> None:
        rows = grid_text(runs)
        self.table(rows, ["green" if row[-1] == "green" else "red" for row in rows[1:]])

    def table(self, rows: Sequence[Sequence[str]], styles: Sequence[str] = ()) -> None:
        """The first row is the heading."""
        if not sys.stdout.isatty():
            widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
            for row in rows:
                self.print("  ".join(map(str.ljust, row, widths)).rstrip())
            return
        from rich import box, get_console
        from rich.table import Table
        from rich.text import Text

        table = Table(*rows[0], box=box.SIMPLE_HEAD)
        for number, row in enumerate(rows[1:]):
            table.add_row(*map(Text, row), style=styles[number] if styles else None)
        get_console().print(table)


def _absent(run: TargetRun) -> list[str]:
    """Providers of which not even one variant was planned."""
    present = {case_id.split("/")[1].partition(".")[0] for case_id in run.planned}
    return [name for name in run.environment["left_out"] if name.partition(".")[0] not in present]


def print_error(message: str) -> None:
    print(f"error: {printable(message)}", file=sys.stderr)
