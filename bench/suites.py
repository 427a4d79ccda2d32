"""From a job's selection to the cases that it runs."""

import re
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cache

from bench.graph_budget import Cell, within_budget
from bench.model import neuron
from bench.model.cases import COMPILED_MODES, DTYPES, MODES, Case, format_1_id
from bench.model.errors import UsageError, unknown
from bench.model.events import (
    LeftOut,
)
from bench.model.job import MAX_RANKS, MAX_RESULTS, Job
from bench.ops import OPS, Op
from bench.probes.coverage import probes
from bench.registry import PROVIDERS, Provider

PLANTED = ("fault.", "correct.")


@dataclass(frozen=True)
class Plan:
    cases: list[Case]
    left_out: list[LeftOut]
    required: list[str]


def _upstream(op: Op, dtypes: Sequence[str], world_sizes: Sequence[int]) -> Iterator[Cell]:
    """Eager and graph cases are cheap, so they run everywhere; the rest, in one place."""
    samples = op.upstream()
    for size in world_sizes:
        for mode in ("eager", "graph"):
            yield from ((d, mode, size, op.fit(s, size)) for s in samples for d in dtypes)
    size = min((size for size in world_sizes if size > 1), default=1)
    dtype = "bfloat16" if "bfloat16" in dtypes else dtypes[0]
    for mode in (*COMPILED_MODES, "opcheck"):
        yield from ((dtype, mode, size, op.fit(s, size)) for s in samples[: op.compiled_samples])


def _by_probe(op: Op, dtypes: Sequence[str], world_sizes: Sequence[int]) -> Iterator[list[Cell]]:
    for probe in probes(op):
        yield [
            (dtype, probe.mode, size, sample)
            for dtype, size in probe.cells(dtypes, world_sizes)
            if (sample := probe.sample(op, dtype, size))
        ]


def _full(op: Op, dtypes: Sequence[str], world_sizes: Sequence[int]) -> Iterator[Cell]:
    yield from _upstream(op, dtypes, world_sizes[:2])
    for cells in _by_probe(op, dtypes, world_sizes):
        yield from cells


def _full_on_neuron(op: Op, dtypes: Sequence[str], world_sizes: Sequence[int]) -> Iterator[Cell]:
    upstream = list(_upstream(op, dtypes, world_sizes[:2]))
    yield from within_budget(upstream, _by_probe(op, dtypes, world_sizes))


def _perf(op: Op, dtypes: Sequence[str], world_sizes: Sequence[int]) -> Iterator[Cell]:
    for size in [size for size in world_sizes if size > 1 or not op.only_communicates]:
        for shape in op.model_shapes():
            sample = replace(op.fit(shape, size), sequence="timed")
            if op.keeps_rows_apart(sample) and sample.shape[op.row_axis] > 512:
                sample = replace(sample, tiled=True)
            yield from ((dtype, "eager", size, sample) for dtype in dtypes)
            if not op.only_communicates:
                yield from ((dtype, "compile", size, sample) for dtype in dtypes)


def _world_sizes(job: Job, op: Op, devices: int) -> list[int]:
    if not op.distributed:
        return [1] if 1 in (job.world_sizes or [1]) else []
    usual = [1, 2, 3, 4, 8] if job.suite == "full" else [1, 2]
    if job.suite == "perf":
        usual = [1, 2, 4, 8] if devices > 1 and not job.platform.endswith("cpu") else [1]
        usual = [size for size in usual if size <= devices]
    if job.platform == "neuron":
        usual = list(neuron.rank_counts(job.arch)[: None if job.suite in ("full", "perf") else 2])
    most = max(devices, 4) if job.share_devices else devices
    if job.platform.endswith("cpu"):
        most = 4
    return sorted(
        {*(job.world_sizes or job.offered_world_sizes or [n for n in usual if n <= most])}
    )


def _suite_cases(job: Job, providers: Sequence[Provider], devices: int) -> list[Case]:
    @cache
    def cells(op: str) -> list[Cell]:
        sizes = _world_sizes(job, OPS[op], devices)
        full = _full_on_neuron if job.platform == "neuron" else _full
        suite = {"full": full, "perf": _perf}.get(job.suite, _upstream)
        return list(suite(OPS[op], job.dtypes or DTYPES, sizes)) if sizes else []

    cases: dict[str, Case] = {}
    for provider in providers:
        modes = set(job.modes or MODES) & set(provider.modes)
        for dtype, mode, size, sample in cells(provider.op):
            case = Case(provider.op, provider.name, dtype, mode, size, sample)
            wanted = mode in modes and dtype in provider.dtypes and job.matches(case.id)
            if not wanted or case.group_size < provider.min_ranks:
                continue
            if (twin := cases.setdefault(case.id, case)) is not case and twin.sample != sample:
                params = f"{twin.sample.params} and {sample.params}"
                raise UsageError(f"the parameters {params} give one id, {case.id}; rename one")
    planned = list(cases.values())
    return _thin_to_smoke(planned, bool(job.ops)) if job.suite == "smoke" else planned


def _thin_to_smoke(cases: list[Case], ops_are_named: bool) -> list[Case]:
    """Keep the eager cases and, for each provider and each named op, one in each other mode."""

    def preference(case: Case) -> tuple[bool, int]:
        return case.op == "group_quant", case.world_size

    def group(case: Case) -> tuple[str, str, str]:
        return case.provider, case.mode, case.op if ops_are_named else ""

    kept: dict[tuple[str, str, str], Case] = {}
    for case in cases:
        kept[group(case)] = max(kept.get(group(case), case), case, key=preference)
    return [case for case in cases if case.mode == "eager" or kept[group(case)] is case]


def _named_cases(job: Job, providers: Sequence[Provider]) -> list[Case]:
    """Look ids up in `full`, which holds `upstream` and `smoke`, and in `perf`."""

    @cache
    def candidates(op: str, name: str, dtype: str, size: int) -> dict[str, Case]:
        searches = [Job(suite=s, dtypes=[dtype], world_sizes=[size]) for s in ("full", "perf")]
        matching = [p for p in providers if (p.op, p.name) == (op, name)]
        found = [case for search in searches for case in _suite_cases(search, matching, size)]
        return {format_1_id(case.id): case for case in found} | {case.id: case for case in found}

    cases = []
    for case_id in dict.fromkeys(job.cases):
        parts = re.fullmatch(r"([^/]+)/([^/]+)/([^/]+)/[^/]+/tp(\d{1,3})/[^/]+", case_id)
        if not parts or parts[3] not in DTYPES or not 1 <= int(parts[4]) <= MAX_RANKS:
            raise UsageError(f"{case_id!r} is not a case id; `bench plan` lists them")
        found = candidates(parts[1], parts[2], parts[3], int(parts[4]))
        if case_id not in found:
            raise UsageError(f"no suite has the case {case_id!r}; `bench plan` lists them")
        cases.append(found[case_id])
    return list({case.id: case for case in cases}.values())


def make_plan(job: Job, devices: int, absence: Callable[[Provider], str | None]) -> Plan:
    """`absence` says why a provider cannot run here, if it cannot."""
    everyone = [p for p in PROVIDERS.values() if not job.selftest or p.name.startswith(PLANTED)]
    for op in job.ops:
        if op not in OPS:
            raise UsageError(unknown("op", op, OPS))
    for name in job.providers:
        if not any(provider.answers_to(name) for provider in everyone):
            names = [n for p in everyone for n in (p.name, p.name.partition(".")[0])]
            raise UsageError(unknown("provider", name, names))
    chosen = [
        provider
        for provider in everyone
        if provider.op in (job.ops or OPS)
        and (not job.providers or any(map(provider.answers_to, job.providers)))
    ]
    reasons = {(p.op, p.name): absence(p) for p in chosen}
    wanted = _named_cases(job, chosen) if job.cases else _suite_cases(job, chosen, devices)
    cases = [case for case in wanted if not reasons[case.op, case.provider]]
    selected = [PROVIDERS[key] for key in dict.fromkeys((c.op, c.provider) for c in wanted)]

    # A target's requirement lapses when the command line narrows the run to something else.
    required = [
        *job.providers,
        *(p.name for p in selected if job.cases),
        *(n for n in job.require if not job.narrowed or any(p.answers_to(n) for p in selected)),
    ]
    if not wanted or not (cases or required):
        raise UsageError(f"the selection matches no case of --suite {job.suite}")
    if len(cases) * job.repeat > MAX_RESULTS:
        raise UsageError(f"the selection has more than {MAX_RESULTS:,} results")
    if 0 < len(cases) < job.part[1]:
        raise UsageError(f"--shard {job.shard}: there are more shards than cases ({len(cases)})")
    left_out = [
        LeftOut(p.op, p.name, why, foreign=bool(p.foreign_to(job.platform)))
        for p in (selected if job.narrowed else chosen)
        if (why := reasons[p.op, p.name])
    ]
    return Plan(cases, left_out, list(dict.fromkeys(required)))


def promised_devices(job: Job) -> int:
    """How many ranks the target has room for, by its own account."""
    return (job.devices or 1) * (neuron.cores_per_chip(job.arch) if job.platform == "neuron" else 1)


def preview(job: Job) -> Plan:
    """The plan without a look at the target, taking only required libraries to be installed."""

    def absence(provider: Provider) -> str | None:
        asked_for = job.cases or any(map(provider.answers_to, job.require + job.providers))
        if provider.libraries and not asked_for:
            needed = " and ".join(provider.libraries)
            return provider.foreign_to(job.platform) or f"runs only where it finds {needed}"
        return provider.foreign_to(job.platform)

    return make_plan(job, promised_devices(job), absence)
