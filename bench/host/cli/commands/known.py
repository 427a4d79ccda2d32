"""`bench known`."""

from pathlib import Path

from bench.host.reports.known_draft import draft
from bench.host.reports.terminal import Terminal
from bench.host.store.target_run import load_runs
from bench.model.errors import Exit


def known(folder: Path) -> Exit:
    Terminal().print(draft(load_runs(folder)))
    return Exit.GREEN
