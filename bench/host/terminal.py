"""Live progress and the closing table. Plain lines when the output is not a terminal."""

from __future__ import annotations

import os
import sys
import time
from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING, TextIO

from bench.host import verdict
from bench.host.reports.grid import grid_text
from bench.host.reports.text import by_cause, counted, headline, printable, rate
from bench.host.store.run import TargetRun
from bench.model.results import Kind, Result
from bench.system.privacy import redact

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
        self._refusals(runs)
        self.print("")
        self._grid(runs)
        for run in runs:
            if any(result.shared_device for result in run.results):
                self.say(run.target, "some ranks shared a device")
            if absent := _absent(run):
                self.say(run.target, f"not run here: {', '.join(absent)}")
            for note in (*_unchecked(run), *verdict.notes(run)):
                self.print(f"{run.target}: {note}", "yellow")
            for problem in verdict.problems(run):
                self.print(f"{run.target}: INFRASTRUCTURE: {problem}", "bold red")

    def _refusals(self, runs: Sequence[TargetRun]) -> None:
        rows = []
        for run in runs:
            by_provider = defaultdict(list)
            for result in run.results:
                if result.ran or verdict.is_refusal(result):
                    by_provider[result.provider].append(result)
            for name, offered in sorted(by_provider.items()):
                if refused := [result for result in offered if not result.ran]:
                    share = (
                        f"{len(refused):,} of {len(offered):,} ({len(refused) / len(offered):.0%})"
                    )
                    reason = printable(verdict.usual_reason(refused)[:70])
                    rows.append((run.target, name, share, reason))
        if rows:
            self.print("")
            self.table([("target", "provider", "refused", "most often"), *rows])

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
    """What was left out: a whole library, or an op of one that is otherwise there."""
    planned = {(op, name.partition(".")[0]) for op, name, *_ in (i.split("/") for i in run.planned)}
    present = {family for _, family in planned}
    left_out = {(each.op, each.provider.partition(".")[0]) for each in run.record.left_out}
    return sorted(
        {
            f"{op}/{name}" if name in present else name
            for op, name in left_out - planned
            if op or name not in present
        }
    )


def _unchecked(run: TargetRun) -> Iterator[str]:
    ran, refused = set(), set()
    for result in run.results:
        subject = (result.provider.partition(".")[0], result.op, result.dtype)
        if result.ran:
            ran.add(subject)
        elif verdict.is_refusal(result):
            refused.add(subject)
    dtypes = defaultdict(list)
    for name, op, dtype in sorted(refused - ran):
        dtypes[name, op].append(dtype)
    for (name, op), names in dtypes.items():
        yield f"{name} refused every case of {op} in {', '.join(names)}: not passed"
    if count := sum(result.kind == Kind.UNJUDGED for result in run.results):
        yield f"{counted(count, 'case')} judged nothing, since no element had a finite bound"


def _write(text: str, stream: TextIO) -> None:
    try:
        print(printable(text), file=stream, flush=True)
    except OSError:  # `| head` or a full log must not cost the run its reports or its exit code.
        with Path(os.devnull).open("w") as nowhere:
            os.dup2(nowhere.fileno(), stream.fileno())


def print_error(message: str) -> None:
    _write(f"error: {redact(message)}", sys.stderr)
