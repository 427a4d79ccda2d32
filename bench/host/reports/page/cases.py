"""What the page says of one case, on a failure's card and when the case is opened."""

import shlex
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence

from bench.host.reports.text import models_affected, percent, rate
from bench.host.store.target_run import TargetRun
from bench.model.results import Result


def timing(result: Result) -> str:
    speed = result.speed
    if "share" not in speed:
        return ""
    return f"{percent(speed['share'])} of the ceiling, {speed['us']:,g} µs, {rate(result)}"


def _placement(result: Result) -> str:
    """A line for each host."""
    ranks = defaultdict(list)
    for rank, (host, device) in enumerate(zip(result.hosts, result.devices, strict=False)):
        ranks[host].append(f"rank {rank} on {device}")
    return "\n".join(f"{host}: {', '.join(own)}" for host, own in ranks.items())


class CaseNotes:
    def __init__(self, runs: Sequence[TargetRun], red_since: Callable[[Result], str]) -> None:
        self._red_since = red_since
        self._folders = {run.target: _folder_as_typed(run) for run in runs}
        self.workplaces = {run.target: _workplace(run) for run in runs}
        """By target, a sentence that says where its commands work."""

    def facts(self, result: Result) -> Iterator[tuple[str, str]]:
        if result.known:
            yield "excused", result.known
        if result.flaky:
            yield "flaky", "red at first, and right in a retry"
        if result.red and (since := self._red_since(result)):
            yield "history", since
        if result.hosts:
            yield "ran on", _placement(result)
        if result.transport:
            yield "transport", result.transport
        if result.shared_device:
            yield "devices", "the ranks shared a device"
        if result.stand_in:
            yield "checked in its place", result.stand_in
        if result.status == "passed" and result.error_share is not None:
            yield "share of its bound", percent(result.error_share)
        if timed := timing(result):
            yield "speed", timed
        if result.models:
            yield "models", models_affected([result])

    def commands(self, result: Result) -> Iterator[tuple[str, str]]:
        if result.rerun:
            yield "rerun", result.rerun
        if result.dtype and result.ran and result.status != "passed":
            words = (self._folders[result.target], "--case", result.id, "--out", "repro")
            yield "repro", shlex.join(["bench", "repro", *words])


def _folder_as_typed(run: TargetRun) -> str:
    """It must work from the same folder as the rerun line, wherever `bench report` was typed."""
    folder, start = run.folder.absolute(), run.record.typed_in
    return str(folder.relative_to(start) if start and folder.is_relative_to(start) else folder)


def _workplace(run: TargetRun) -> str:
    record = run.record
    if record.typed_in:
        return f"Run these on the host {record.typed_on}, in the folder {record.typed_in}"
    return "Run these on the host and in the folder from which this run was started"
