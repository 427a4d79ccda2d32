"""Runs a few cases in order on the same ranks, and says how the last one ended."""

import re
import tempfile
from collections.abc import Iterator, Sequence
from contextlib import closing, contextmanager
from dataclasses import replace
from pathlib import Path

from bench import platforms, registry
from bench.model.cases import Case
from bench.model.errors import InfrastructureError
from bench.model.job import Job
from bench.model.results import Kind, Result
from bench.registry import PROVIDERS
from bench.runner.batches import Crew
from bench.runner.lane import DEFAULT_TIMEOUT
from bench.runner.rank import Draw
from bench.runner.ranks import Ranks, Site
from bench.runner.scout import Scout
from bench.runner.verdicts import Verdict, merge, to_result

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
    registry.load(plugins)
    return platform.hardware


def _obstacle_and_crew(case: Case) -> tuple[str | None, Crew, bool]:
    platform, provider = platforms.current(), PROVIDERS.get((case.op, case.provider))
    if provider is None:
        raise InfrastructureError(f"no plug-in registers {case.provider} for {case.op}")
    obstacle = provider.foreign_to(platform.name) or platform.cannot_run(case, provider)
    if case.mode not in provider.modes or case.group_size < provider.min_ranks:
        obstacle = f"{case.provider} does not offer {case.mode} on {case.group_size} rank(s)"
    return obstacle, Crew.of(case.op, case.provider, case.world_size), bool(provider.libraries)


class Attempts:
    def __init__(self, site: Site, scout: Scout) -> None:
        self.site, self.scout = site, scout
        self._ranks: Ranks | None = None

    def starts_slowly(self, case: Case) -> bool:
        return self.site.platform.name != "cpu" or self.scout.ask(_obstacle_and_crew, case)[2]

    def run(self, runs: Sequence[Run], fresh: bool = True, hang_seconds: float = 0) -> Result:
        """`hang_seconds` shortens the deadlines, that of a first call too."""
        case, seed = runs[-1]
        obstacle, crew, _ = self.scout.ask(_obstacle_and_crew, case)
        if obstacle:
            return to_result(case, seed, Verdict("skipped", Kind.PLATFORM, obstacle))
        if fresh or not self._ranks or self._ranks.crew != crew:
            self.close()
            self._ranks = Ranks(self.site, crew)
            started = merge(case, self._ranks.wait_until_ready())
            if started.status != "passed":
                raise InfrastructureError(f"the ranks did not start: {started.message}")
        timeout = hang_seconds or self.site.job.timeout
        for each, its_seed in runs:
            verdicts = self._ranks.run(
                each,
                its_seed,
                timeout or DEFAULT_TIMEOUT,
                not hang_seconds,
                restarts_clock=not timeout,
            )
            verdict = merge(each, verdicts)
            if not verdict.healthy:
                self.close()
                return to_result(each, its_seed, verdict)
        return to_result(case, seed, verdict)

    def close(self) -> None:
        ranks, self._ranks = self._ranks, None
        if ranks:
            ranks.close()


@contextmanager
def attempts(job: Job, draw: Draw | None = None) -> Iterator[Attempts]:
    registry.load()
    with tempfile.TemporaryDirectory(prefix="accel-bench-") as scratch:
        site = Site(job, platforms.named(job.platform), Path(scratch))
        site = replace(site, draw=draw) if draw else site
        with closing(Scout(job, site.platform, site.folder)) as scout:
            site.platform.hardware = scout.ask(_load, job.plugins)
            with closing(Attempts(site, scout)) as session:
                yield session
