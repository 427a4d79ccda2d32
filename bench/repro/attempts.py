"""Runs a few cases in order on the same ranks, and says how the last one ended."""

import re
from collections.abc import Iterator, Sequence
from contextlib import closing, contextmanager
from pathlib import Path

from bench import platforms, registry
from bench.inputs.payloads import draw_payload
from bench.model.cases import Case
from bench.model.errors import InfrastructureError
from bench.model.job import Job
from bench.model.results import Kind, Result
from bench.registry import PROVIDERS
from bench.runner.batches import Crew
from bench.runner.deadlines import Allowance
from bench.runner.hangs import allowance
from bench.runner.launcher import AnyRanks, Launcher
from bench.runner.rank import Draw
from bench.runner.ranks import Site
from bench.runner.scout import Scout
from bench.runner.state import ProcessState
from bench.runner.verdicts import Verdict, to_result

Run = tuple[Case, int]
"""A case and its seed."""


def signature(kind: Kind, message: str) -> str:
    """What must stay the same for two failures to count as one."""
    headline = message.partition("\n")[0]
    patterns = {
        Kind.EXCEPTION: r": (\w+):",
        Kind.CRASH: r"(SIG\w+|code \d+)",
        Kind.HANG: r" in (\S+)$",
    }
    detail = re.search(patterns[kind], headline) if kind in patterns else None
    return f"{kind} {detail[1]}" if detail else kind


def _load(plugins: Sequence[str]) -> platforms.Hardware:
    platform = platforms.current()
    platform.hardware = platform.inspect()
    registry.load(plugins, around_each=ProcessState().forgetting)
    return platform.hardware


def _obstacle_and_crew(case: Case) -> tuple[str | None, Crew, bool]:
    platform, provider = platforms.current(), PROVIDERS.get((case.op, case.provider))
    if provider is None:
        raise InfrastructureError(f"no plug-in registers {case.provider} for {case.op}")
    obstacle = provider.foreign_to(platform.name) or platform.cannot_run(case, provider)
    if case.mode not in provider.modes or case.group_size < provider.min_ranks:
        obstacle = f"{case.provider} does not offer {case.mode} on {case.group_size} rank(s)"
    return obstacle, Crew.of(case.op, case.provider, case.world_size), bool(provider.libraries)


def _with_plugins_of(crew: Crew, runs: Sequence[Run]) -> list[Run]:
    """The runs whose providers these ranks know."""
    return [
        run
        for run in runs
        if registry.plugins_for(run[0].op, run[0].provider)[0] in ((), crew.plugins)
    ]


class Attempts:
    def __init__(self, site: Site, scout: Scout) -> None:
        self.site, self.scout = site, scout
        self._launcher = Launcher()
        self._ranks: AnyRanks | None = None

    def starts_slowly(self, case: Case) -> bool:
        return self.site.platform.name != "cpu" or self.scout.ask(_obstacle_and_crew, case)[2]

    def run(self, runs: Sequence[Run], fresh: bool = True, hang_seconds: float = 0) -> Result:
        """`hang_seconds` shortens the deadlines, that of a first call too."""
        case, seed = runs[-1]
        obstacle, crew, _ = self.scout.ask(_obstacle_and_crew, case)
        if obstacle:
            return to_result(case, seed, Verdict("skipped", Kind.PLATFORM, obstacle))
        if fresh or not self._ranks or self._ranks.crew != crew:
            self._dismiss()
            self._ranks = self._launcher.start(self.site, crew)
            started = self._ranks.wait_until_ready(case)
            if started.status != "passed":
                raise InfrastructureError(f"the ranks did not start: {started.message}")
        usual = allowance(self.site.job.timeout)
        for each, its_seed in self.scout.ask(_with_plugins_of, crew, runs):
            verdict = self._ranks.run(
                each, its_seed, Allowance(hang_seconds, hang_seconds) if hang_seconds else usual
            )
            if not verdict.healthy:
                self._dismiss()
                self.site.platform.clear_stale_locks()
                return to_result(each, its_seed, verdict)
        return to_result(case, seed, verdict)

    def _dismiss(self) -> None:
        ranks, self._ranks = self._ranks, None
        if ranks:
            ranks.close()

    def close(self) -> None:
        self._dismiss()
        self._launcher.close()


@contextmanager
def attempts(job: Job, folder: Path, draw: Draw = draw_payload) -> Iterator[Attempts]:
    registry.load()
    site = Site(job, platforms.named(job.platform), folder, draw)
    with closing(Scout(job, site.platform, folder)) as scout:
        site.platform.hardware = scout.ask(_load, job.plugins)
        with closing(Attempts(site, scout)) as session:
            yield session
