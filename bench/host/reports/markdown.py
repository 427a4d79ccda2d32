"""summary.md: a few lines for a CI job's page."""

import re
from collections.abc import Sequence
from pathlib import Path

from bench.host.reports.changes import Baseline, Change, Changes
from bench.host.reports.grid import grid_text
from bench.host.reports.text import headlines, moment, printable, shortened
from bench.host.store.folders import write_atomically
from bench.host.store.target_run import TargetRun
from bench.host.verdict import outcome
from bench.host.verdict.causes import by_cause, headline
from bench.model.results import Result
from bench.model.words import counted, first_few

MOST_LINES = 10
MOST_CHARACTERS = 200


def literal(text: str) -> str:
    """A code span, in which nothing is markup, a link or a mention."""
    line = shortened(" ".join(printable(text).split()), MOST_CHARACTERS)
    fence = "`" * (1 + max(map(len, re.findall("`+", line)), default=0))
    return f"{fence} {line} {fence}" if len(fence) > 1 or not line else f"`{line}`"


def _section(title: str, lines: Sequence[str]) -> list[str]:
    items = [f"- {line}" for line in first_few(lines, MOST_LINES)]
    return ["", f"### {title}", "", *items] if lines else []


def write_summary(folder: Path, runs: Sequence[TargetRun], changes: Changes | None) -> None:
    heading, *rows = grid_text(runs)
    for row in rows:
        row[:2] = [literal(text).replace("|", "\\|") for text in row[:2]]
    verdicts = ", ".join(f"{word} ({extent})" for word, extent in headlines(runs))
    lines = [f"## accel-bench: {verdicts}", ""]
    lines += [f"| {' | '.join(row)} |" for row in (heading, ["---"] * len(heading), *rows)]
    causes = by_cause(result for run in runs for result in run.everything if result.red)
    problems = [literal(f"{run.target}: {text}") for run in runs for text in outcome.problems(run)]
    problems += [_cause(group) for group in causes if group[0].infrastructure]
    lines += _section("Infrastructure", problems)
    baselines = changes.baselines.items() if changes else ()
    lines += _section("Compared with", [_baseline(*each) for each in baselines])
    for title, entries in changes.sections().items() if changes else ():
        lines += _section(f"Changed: {title}", list(map(_change, entries)))
    lines += _section("Failures", [_cause(g) for g in causes if not g[0].infrastructure])
    notes = [literal(f"{run.target}: {note}") for run in runs for note in outcome.notes(run)]
    lines += _section("Known failures to tend", notes)
    write_atomically(folder / "summary.md", "\n".join(lines) + "\n")


def _baseline(baseline: Baseline, targets: Sequence[str]) -> str:
    when, names = literal(moment(baseline.started)), literal(", ".join(targets))
    return f"{literal(str(baseline.folder))}, started {when}, for {names}"


def _change(change: Change) -> str:
    text = literal(f"{change.target}: {change.text}")
    return f"{counted(len(change.cases), 'case')}: {text}" if change.cases else text


def _cause(group: Sequence[Result]) -> str:
    first = group[0]
    example = f"{literal(f'{first.target} {first.id}')}: {literal(headline(first))}"
    models = sorted({name for result in group for name in result.models})
    affects = f"; affects {', '.join(map(literal, models))}" if models else ""
    return f"{counted(len(group), 'case')}, such as {example}{affects}"
