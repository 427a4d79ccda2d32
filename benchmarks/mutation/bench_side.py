"""The bench's side: the cases that it plans for a kernel, judged on a rank as in any run."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path

from bench import platforms
from bench.inputs.domains import broken_limit
from bench.model.cases import Case
from bench.model.job import Job
from bench.model.results import Kind
from bench.model.stack import Hardware
from bench.platforms.base import make_current
from bench.registry import PROVIDERS
from bench.runner.messages import CheckCase, RankConfig
from bench.runner.outcomes import Outcome, to_result
from bench.runner.rank.large_trial import is_large
from bench.runner.supervisor.hangs import allowance
from bench.runner.supervisor.memory_checks import MemoryChecks
from bench.runner.supervisor.pool import RankPool
from bench.runner.supervisor.workload import workload_of
from benchmarks.mutation.gpu_memory import ran_out, turn_for_large
from benchmarks.mutation.kernels import Kernel
from benchmarks.mutation.ledger import Status, Verdict

CASE_SECONDS = 20
SPREAD = 400
"""So many cases are put in an order that varies the most. The rest keep that of the plan."""


def planned_cases(kernel: Kernel, suite: str, hardware: Hardware) -> list[Case]:
    make_current(platforms.of(hardware))
    job = Job(suite, ops=[kernel.op], providers=[kernel.provider], modes=["eager"], world_sizes=[1])
    cases = [case for each in workload_of(job).batches for case, _ in each.cases if _is_taken(case)]
    quick = [c for c in cases if not (is_large(c) or c.sample.tiled or c.sample.sequence)]
    return list({case.id: case for case in [*_most_varied_first(quick), *cases]}.values())


def _is_taken(case: Case) -> bool:
    provider = PROVIDERS[case.op, case.provider]
    return not broken_limit(case, provider.domain, provider.features)


def _traits(case: Case) -> set[object]:
    sample = case.sample
    sizes = [(axis, size.bit_length() // 2, size % 2) for axis, size in enumerate(sample.shape)]
    named = [(name, repr(value)) for name, value in (sample.params | sample.layouts).items()]
    width = sample.shape[-1].bit_length() // 4
    crossed = [(case.dtype, sample.values), (case.dtype, width), (bool(sample.layouts), width)]
    crossed += [(sample.values, sample.aim, width)] if sample.aim else []
    return {*crossed, (case.provider, case.dtype), (sample.values, sample.aim), *sizes, *named}


def _most_varied_first(cases: Sequence[Case]) -> Iterator[Case]:
    """Each next case has the most traits that none before it had. The order changes no verdict."""
    left = {number: _traits(case) for number, case in enumerate(cases)}
    seen: set[object] = set()
    for _ in range(min(SPREAD, len(cases))):
        number = max(left, key=lambda each: len(left[each] - seen))
        seen = seen | left[number] if left[number] - seen else left[number]
        del left[number]
        yield cases[number]


class _Ranks(RankPool):
    def restart(self, case: Case) -> Outcome:
        """The case is red already. Finding the argument to blame costs new ranks for each."""
        return Outcome("error", Kind.START_UP, healthy=False)


class BenchSide:
    def __init__(
        self, cases: Sequence[Case], hardware: Hardware, scratch: Path, is_control: bool
    ) -> None:
        self._cases = {case.id: case for case in cases}
        self._pool, self._is_control = _Ranks(Job(), hardware, scratch), is_control
        self._checks = MemoryChecks(self._pool)

    def run(self, check: str, large: bool) -> Verdict:
        case = self._cases[check]
        if self._pool.config is None:
            # With a preload, the rank would come from a new interpreter, which has no mutant.
            config = replace(RankConfig.of(case.op, case.provider, 1), preload=())
            started = self._pool.start(config, case)
            if started.status != "passed":
                return Verdict(Status.UNSETTLED, Kind.START_UP, started.message)
        if self._is_control:  # A first case gets every repeat, so all that a mutant's may get.
            self._checks = MemoryChecks(self._pool)
        with turn_for_large(is_large(case)):
            outcome = self._checks.run(CheckCase(case, 0), allowance(CASE_SECONDS))
        result = to_result(case, 0, outcome)
        status = Status.PASSED if result.status == "passed" else Status.SKIPPED
        if result.red:
            status = Status.RED
        if result.infrastructure or ran_out(result.message):
            status = Status.UNSETTLED
        return Verdict(status, result.kind or "", result.message, is_large(case))

    def close(self) -> None:
        self._pool.close()
