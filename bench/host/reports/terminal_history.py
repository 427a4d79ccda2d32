"""What `bench history` prints."""

from collections.abc import Callable, Sequence
from pathlib import Path
from typing import TypeVar

from bench.host.history.findings import (
    Cause,
    Difference,
    Flake,
    History,
    Mark,
    Suspect,
    Trend,
    Unread,
)
from bench.host.history.wording import (
    listed,
    onset_text,
    slowdown_text,
    state_text,
    suspect_name,
    times_text,
)
from bench.host.reports.terminal import Terminal
from bench.model.words import counted

SIGNS = {Mark.RED: "X", Mark.KNOWN: "k", Mark.OTHER: "o", Mark.GREEN: ".", Mark.UNCHECKED: "-"}
LEGEND = "X red, . green, - not run, k known failure, o red of another cause"
BARS = "▁▂▃▄▅▆▇█"
FLATTEST = 0.3
"""The bars span at least this share of the least time, so that noise looks flat."""
MOST_ENTRIES, MOST_CHANGES, MOST_CASES = 20, 8, 3

T = TypeVar("T")


def print_history(history: History, terminal: Terminal, whole: bool) -> None:
    _Printer(terminal, whole).history(history)


def _bars(times: Sequence[float | None]) -> str:
    low, high = (extreme(filter(None, times)) for extreme in (min, max))
    span = max(high - low, FLATTEST * low)
    return "".join(BARS[round((len(BARS) - 1) * (us - low) / span)] if us else "-" for us in times)


class _Printer:
    def __init__(self, terminal: Terminal, whole: bool) -> None:
        self._print, self._whole = terminal.print, whole

    def history(self, history: History) -> None:
        nights, causes = history.nights, history.causes
        left_out = f" ({history.earlier_nights} older left out)" if history.earlier_nights else ""
        self._print(
            f"{counted(len(nights), 'night')} of {counted(len(history.targets), 'target')}, "
            f"{nights[0].name} to {nights[-1].name}{left_out}",
            "bold",
        )
        red = [cause for cause in causes if cause.state in ("red", "unchecked")]
        known = [cause for cause in causes if cause.state == "known"]
        # The flakes have a section of their own.
        over = [cause for cause in causes if cause.mended and not cause.flaky]
        self._print(f"A sign a night: {LEGEND}" if causes else "No case that ran was red")
        self._section("Bad hosts and devices", history.suspects, self._suspect)
        self._section("Red", red, self._cause)
        self._section("Flakes", history.flakes, self._flake)
        self._section("Known failures", known, self._known)
        self._section("No longer red", over, self._over)
        self._section("Speed", history.trends, self._trend)
        self._section("Not counted", history.unread[::-1], self._unread)

    def _section(self, title: str, entries: Sequence[T], show: Callable[[T], None]) -> None:
        if entries:
            self._print(f"\n{title}: {len(entries):,}", "bold")
            self._some(entries, MOST_ENTRIES, "  ", show)

    def _some(
        self, entries: Sequence[T], most: int, indent: str, show: Callable[[T], None]
    ) -> None:
        shown = entries if self._whole or len(entries) == most + 1 else entries[:most]
        for entry in shown:
            show(entry)
        if len(shown) < len(entries):
            self._print(f"{indent}and {len(entries) - len(shown):,} more; see --all", "dim")

    def _changes(self, changes: Sequence[Difference]) -> None:
        lines = [f"      {change.area:8}  {change.text}" for change in changes]
        self._some(lines, MOST_CHANGES, "      ", self._print)

    def _cases(self, cases: Sequence[str]) -> None:
        self._some([f"    {case}" for case in cases], MOST_CASES, "    ", self._print)

    def _unread(self, unread: Unread) -> None:
        self._print(f"  {Path(unread.night, unread.target)}: {unread.reason}", "yellow")

    def _suspect(self, suspect: Suspect) -> None:
        cases = counted(len(suspect.cases), "case")
        self._print(f"  {suspect_name(suspect)}: {cases} on {listed(suspect.targets)}", "red")
        self._print(f"    {suspect.evidence}")
        self._cases(suspect.titles)

    def _heading(self, cause: Cause, style: str = "") -> None:
        cases = counted(len(cause.cases), "case") + (", flaky" if cause.flaky else "")
        self._print(f"  {cause.target}: {cause.title} ({cases})", style)
        self._print(f"    {''.join(SIGNS[mark] for mark in cause.marks)}  {state_text(cause)}")

    def _cause(self, cause: Cause) -> None:
        self._heading(cause, "red")
        self._print(f"    {onset_text(cause.since)}")
        self._changes(cause.since.changes)
        for onset in cause.spread:
            more = counted(len(onset.cases), "case")
            self._print(f"    it reached {more} on {onset.night}: {onset_text(onset)}")
            self._changes(onset.changes)
        for line in filter(None, (cause.hardware, cause.headline)):
            self._print(f"    {line}")
        self._cases(cause.cases)

    def _known(self, cause: Cause) -> None:
        self._heading(cause)

    def _over(self, cause: Cause) -> None:
        self._heading(cause)
        self._changes(cause.mended_by)
        if cause.hardware:
            self._print(f"    {cause.hardware}")

    def _flake(self, flake: Flake) -> None:
        self._print(f"  {flake.target}: {flake.case}", "yellow")
        self._print(
            f"    red on {flake.red_nights} of {counted(flake.checked_nights, 'night')} "
            f"({flake.rate:.0%}), last on {flake.last_red}; {flake.evidence}"
        )

    def _trend(self, trend: Trend) -> None:
        times = list(filter(None, trend.us))
        self._print(
            f"  {trend.target}: {trend.kernel} ({counted(trend.cases, 'case')} on {trend.device})",
            "red" if trend.slowdowns else "",
        )
        self._print(f"    {_bars(trend.us)}  {times_text(times[0], times[-1])}")
        for slowdown in trend.slowdowns:
            changed = "this changed:" if slowdown.changes else "nothing recorded changed"
            self._print(f"    {slowdown_text(slowdown)}; {changed}")
            self._changes(slowdown.changes)
            self._cases(slowdown.cases)
