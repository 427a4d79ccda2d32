"""What a command is to run: something new, the rest of a run, or what was red in one."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from bench.host.claims import stored_request
from bench.host.request import Overrides, Request, resolve
from bench.host.store.folders import latest_run
from bench.host.store.run import TargetRun, load_runs, runs_named
from bench.host.verdict import exit_code, gaps, shortfalls
from bench.model.errors import UsageError

_SAME_CASES = {"plugins", "seed", "repeat", "timeout", "jobs"}
"""Options that leave the choice of cases alone."""


@dataclass(frozen=True)
class Choice:
    names: Sequence[str]
    overrides: Overrides
    selection: dict[str, Any]
    external: Sequence[str]
    nightly: bool

    def requests(
        self, out: Path | None, resume: bool, failed_from: Path | None
    ) -> tuple[list[Request], Path | None]:
        if resume:
            out = out or latest_run(self.nightly)
            if (out / "environment.json").exists():
                raise UsageError(f"{out} is one target of a run; use --out {out.parent}")
            return [self._rest(run) for run in runs_named(load_runs(out), self.names)], out
        if failed_from:
            return self._reds(failed_from), out
        names = self.names
        if self.nightly and not names:
            from bench.host.matrix import load_matrix

            names = list(load_matrix(self.overrides.matrix or Path("matrix.yaml")).targets)
        requests = resolve(names, self.overrides, **self.selection)
        return [request.with_external(self.external, self.nightly) for request in requests], out

    def _rest(self, run: TargetRun) -> Request:
        if run.record.merged:
            raise UsageError(
                f"--resume: {run.folder} is a merged copy; resume the runs it came from"
            )
        before = stored_request(run.folder, self.overrides)
        now = stored_request(run.folder, self.overrides, **self.selection)
        if _identity(before) != _identity(now):
            raise UsageError(
                f"--resume: {run.folder} was started with other options; leave them out"
            )
        return now

    def _reds(self, folder: Path) -> list[Request]:
        if self.selection.keys() - _SAME_CASES or self.external:
            raise UsageError("--failed-from chooses the cases itself; drop the other selections")
        runs = load_runs(folder)
        if len(runs) == 1 and self.names:  # On any target, to tell a bad card from a bad stack.
            pairs = [(runs[0], name) for name in dict.fromkeys(self.names)]
        else:
            pairs = [(run, run.target.partition("+")[0]) for run in runs_named(runs, self.names)]
        requests = [self._red(run, name) for run, name in pairs if exit_code(run)]
        if not requests:
            raise UsageError(f"--failed-from: nothing was red in {folder}")
        if len({request.name for request in requests}) < len(requests):
            raise UsageError("--failed-from: a target was red on two machines; name one's folder")
        return requests

    def _red(self, run: TargetRun, name: str) -> Request:
        """Cases and suites that never reported are red too."""
        joined = bool(run.record.shards)
        selection = self.selection | ({"shard": ""} if joined else {})
        request = stored_request(run.folder, self.overrides, name, **selection)
        cases = {result.id for result in run.results if result.red}
        cases |= {case_id for case_id, _ in run.unreported()}
        suites = {result.provider for result in run.external if result.red}
        suites |= {*run.unreported_suites()}
        # A problem that no case explains, such as a required provider's absence, needs them all.
        explained = run.unreported() or (run.planned and run.unreported_suites())
        troubled = gaps(run) or any(shortfalls(run))
        if run.record.doubts or (troubled and (joined or not explained)):
            return request
        lost = set() if run.record.loss_accepted else {result.id for result in run.lost}
        cases |= lost
        if lost and not cases.intersection(run.planned):
            return request
        return replace(
            request,
            only=[case_id for case_id in run.planned if case_id in cases],
            external=[suite for suite in request.external if suite in suites],
        )


def _identity(request: Request) -> object:
    plugins = [Path(path).resolve() for path in request.job.plugins]
    return replace(request.job, jobs=None, timeout=None, plugins=[]), plugins
