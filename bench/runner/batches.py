"""Divides a plan into batches, which lanes claim one at a time."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cache

from bench.inputs.payloads import is_past_int32
from bench.model.cases import COMPILED_MODES, Case
from bench.model.job import Job
from bench.ops import OPS
from bench.registry import PROVIDERS, plugins_for

_BATCH_SIZES = {"likely red": 1000, "compiled": 2, "plain": 200, "huge": 200}


@dataclass(frozen=True)
class Crew:
    """What a set of ranks is started with. Cases with equal crews can share warm ranks."""

    world_size: int
    env: tuple[tuple[str, str], ...] = ()
    tcp_store: bool = False
    plugins: tuple[str, ...] = ()
    """The provider's own. No other is imported, so none can change the ranks' state."""
    op_plugins: tuple[str, ...] = ()
    """But for those that define the ops which these name."""
    provider: str = ""
    """Of a plug-in. It has its ranks to itself, since not all state can be watched."""

    @classmethod
    def of(cls, op: str, name: str, world_size: int) -> "Crew":
        provider = PROVIDERS[op, name]
        env = tuple(sorted(provider.env.items()))
        own, others = plugins_for(op, name)
        return cls(world_size, env, provider.tcp_store, own, others, name if own else "")


@dataclass(frozen=True)
class Batch:
    runs: list[tuple[Crew, Case, int]]
    """Each with its seed."""
    urgent: bool = False
    """Worth starting other ranks for, because it is slow or may make other batches needless."""
    fills_memory: bool = False


def make_batches(
    cases: Sequence[Case], job: Job, seeds: Mapping[str, Sequence[int]] = {}
) -> list[Batch]:
    """`seeds` replaces the job's for the case ids that it holds."""
    alike: defaultdict[tuple[str, Crew, str, str], list[tuple[Crew, Case, int]]] = defaultdict(list)
    crews = cache(Crew.of)
    for case in cases:
        crew = crews(case.op, case.provider, case.world_size)
        alike[_weight(case, job), crew, case.provider, case.op] += [
            (crew, case, s) for s in seeds.get(case.id, job.seeds)
        ]
    order = list(_BATCH_SIZES)
    batches = []
    for key in sorted(alike, key=lambda key: (order.index(key[0]), -key[1].world_size)):
        weight, runs = key[0], alike[key]
        size = _BATCH_SIZES[weight]
        urgent, huge = weight in ("likely red", "compiled"), weight == "huge"
        batches += [Batch(runs[n : n + size], urgent, huge) for n in range(0, len(runs), size)]
    return batches


def _weight(case: Case, job: Job) -> str:
    if is_past_int32(OPS[case.op], case.sample):
        return "huge"
    if job.selftest:
        from bench.selftest import is_likely_red

        if is_likely_red(case):
            return "likely red"
    return "compiled" if case.mode in (*COMPILED_MODES, "opcheck") else "plain"
