"""report.html."""

from collections.abc import Sequence
from html import escape
from pathlib import Path

from bench.host.reports.text import tally
from bench.host.runs import TargetRun, write_atomically


def write_page(folder: Path, runs: Sequence[TargetRun]) -> None:
    lines = [f"{run.target}: {run.exit_code().name.lower()}: {tally(run.results)}" for run in runs]
    items = "".join(f"<li>{escape(line)}</li>" for line in lines)
    write_atomically(
        folder / "report.html", f"<!doctype html><title>accel-bench</title><ul>{items}</ul>"
    )
