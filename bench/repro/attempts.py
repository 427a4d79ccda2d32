"""Runs a few cases in order on the same ranks, and says how the last one ended."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import closing, contextmanager
from pathlib import Path

from bench import registry
from bench.model.cases import Case
from bench.model.errors import InfrastructureError
from bench.model.job import Job
from bench.model.results import Kind, Result
from bench.repro.libraries import libraries_of
from bench.runner.messages import CheckCase, RankConfig
from bench.runner.outcomes import Outcome, to_result
from bench.runner.rank.trial import Trial
from bench.runner.supervisor.batches import SeededCase
from bench.runner.supervisor.deadlines import Allowance
from bench.runner.supervisor.hangs import allowance
from bench.runner.supervisor.inspector import Inspector, set_up
from bench.runner.supervisor.memory_checks import MemoryChecks
from bench.runner.supervisor.obstacles import case_obstacle
from bench.runner.supervisor.pool import RankPool


def _known_to(config: RankConfig, runs: Sequence[SeededCase]) -> list[SeededCase]:
    """The runs whose providers are registered on ranks with this config."""
    return [
        (case, seed)
        for case, seed in runs
        if registry.plugins_for(case.op, case.provider)[0] in ((), config.plugins)
    ]


class Attempts:
    def __init__(self, inspector: Inspector, pool: RankPool, timeout: float | None) -> None:
        self.inspector, self.pool, self._timeout = inspector, pool, timeout

    def starts_slowly(self, case: Case) -> bool:
        return self.pool.platform.name != "cpu" or bool(self.inspector.call(libraries_of, case))

    def run(
        self,
        runs: Sequence[SeededCase],
        fresh: bool = True,
        hang_seconds: float = 0,
        trial: Callable[..., Trial] | None = None,
    ) -> Result:
        """`fresh` asks for new ranks. `hang_seconds` replaces the deadline of every call.

        A `trial` runs the last case, whose call is then not repeated for the memory checks.
        """
        case, seed = runs[-1]
        if obstacle := self.inspector.call(case_obstacle, case):
            return to_result(case, seed, Outcome("skipped", Kind.PLATFORM, obstacle))
        config = self.inspector.call(RankConfig.of, case.op, case.provider, case.world_size)
        if fresh or self.pool.config != config:
            started = self.pool.start(config, case)
            if started.status != "passed":
                raise InfrastructureError(f"the ranks did not start: {started.message}")
        limit = Allowance(hang_seconds, hang_seconds) if hang_seconds else allowance(self._timeout)
        for each, its_seed in self.inspector.call(_known_to, config, runs):
            if trial and (each, its_seed) == (case, seed):
                outcome = self.pool.run(CheckCase(case, seed, trial=trial), limit)
            else:
                outcome = MemoryChecks(self.pool).run(CheckCase(each, its_seed), limit)
            if not outcome.healthy:
                return to_result(each, its_seed, outcome)
        return to_result(case, seed, outcome)


@contextmanager
def attempts(job: Job, scratch: Path) -> Iterator[Attempts]:
    with (
        set_up(job, scratch) as (inspector, hardware),
        closing(RankPool(job, hardware, scratch)) as pool,
    ):
        yield Attempts(inspector, pool, job.timeout)
