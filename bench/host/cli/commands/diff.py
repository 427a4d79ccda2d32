"""`bench diff`."""

from pathlib import Path

from bench.host.reports.changes import compare
from bench.host.reports.terminal import Terminal
from bench.host.store.merge import load_joined
from bench.model.errors import Exit
from bench.model.words import counted, first_few

MOST_SHOWN = 20


def diff(old: Path, new: Path) -> Exit:
    changes, terminal = compare(load_joined(old), load_joined(new)), Terminal()
    for title, entries in changes.sections().items():
        terminal.print(f"{title}: {sum(len(entry.cases) or 1 for entry in entries)}", "bold")
        for entry in entries:
            style = "red" if entry.regression else ""
            terminal.print(f"  {entry.target}: {entry.text}", style)
            for line in first_few(entry.cases, MOST_SHOWN):
                terminal.print(f"    {line}")
    verdict = "regression" if changes.regressed else "no regression"
    terminal.print(f"{verdict}; {counted(changes.compared, 'case')} in both runs")
    return Exit.RED if changes.regressed else Exit.GREEN
