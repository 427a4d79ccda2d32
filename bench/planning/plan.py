"""From a job's selection to the cases that it runs."""

import re
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import partial, reduce
from itertools import chain, dropwhile, islice

from bench.model import neuron
from bench.model.cases import Case
from bench.model.errors import UsageError, unknown
from bench.model.events import (
    LeftOut,
)
from bench.model.job import MAX_RESULTS, Job
from bench.model.places import ModelMap
from bench.ops import OPS
from bench.planning.keywords import may_match
from bench.planning.models.reach import Reach
from bench.planning.named import case_named
from bench.planning.out_views import with_out_views
from bench.planning.sources import HasReach, Source, source_of, world_sizes
from bench.planning.workers import for_each_op, no_garbage_collection
from bench.registry import PROVIDERS, Provider

PLANTED = ("fault.", "correct.")
NEAR_A_HINT = 600
"""A hinted plan looks this many cases past the first match, so that the rest need not be made."""
Absences = Mapping[tuple[str, str], str | None]
"""By op and provider, the reason that it cannot run here, if there is one."""


@dataclass(frozen=True)
class Plan:
    cases: list[Case]
    left_out: list[LeftOut]
    required: list[str]
    stop_at_first_red: bool = False
    """Once a provider is red in an op, its other cases of that op do not run."""
    notes: list[str] = field(default_factory=list)
    model_map: ModelMap | None = None


@dataclass
class _OpPlan:
    cases: dict[tuple[str, str], list[Case]] = field(default_factory=dict)
    """By suite and provider."""
    reach: Reach | None = None


def _hinted(cases: Iterable[Case], provider: Provider) -> Iterator[Case]:
    hint = re.compile(provider.try_first)
    near = islice(dropwhile(lambda case: not hint.search(case.id), cases), NEAR_A_HINT)
    return (case for case in near if hint.search(case.id))


def _provider_cases(
    job: Job, suite: str, source: Source, provider: Provider, devices: int, only_first: bool = False
) -> list[Case]:
    if not may_match(job.keyword, provider.op, provider.name):
        return []
    cases: dict[str, Case] = {}
    sizes = world_sizes(job, suite, OPS[provider.op], devices)
    offered = source(provider, sizes) if sizes else ()
    offered = with_out_views(offered, provider) if provider.out else offered
    for case in _hinted(offered, provider) if job.hinted else offered:
        if not job.matches(case.id):
            continue
        if (twin := cases.setdefault(case.id, case)) is not case and twin.sample != case.sample:
            params = f"{twin.sample.params} and {case.sample.params}"
            raise UsageError(f"the parameters {params} give one id, {case.id}; rename one")
        if only_first:
            break
    return list(cases.values())


def _of_one_op(job: Job, absences: Absences, devices: int, op: str) -> _OpPlan:
    planned = _OpPlan()
    own = {name: absent for (each, name), absent in absences.items() if each == op}
    for suite in job.suites:
        source = source_of(job, suite, {each for each, _ in absences})
        for name, absent in own.items():
            only_first = bool(absent) and suite != "smoke"  # One case shows that it was selected.
            cases = _provider_cases(job, suite, source, PROVIDERS[op, name], devices, only_first)
            planned.cases[suite, name] = cases
        planned.reach = source.reach() if isinstance(source, HasReach) else planned.reach
    return planned


def _of_all_suites(
    job: Job, absences: Absences, devices: int, workers: int
) -> tuple[list[Case], Reach | None]:
    """The cases, and how much of the models they reach."""
    ops = list(dict.fromkeys(op for op, _ in absences))
    of_op = partial(_of_one_op, job, absences, devices)
    parts = for_each_op(of_op, ops, 1 if _is_quick_to_plan(job) else workers)
    cases: dict[str, Case] = {}
    for suite in job.suites:
        own = [case for op, name in absences for case in parts[op].cases[suite, name]]
        own = _thin_to_smoke(own, bool(job.ops)) if suite == "smoke" and not job.shape else own
        cases |= {case.id: case for case in own}
    reaches = [part.reach for part in parts.values() if part.reach]
    return list(cases.values()), reduce(Reach.joined, reaches) if reaches else None


def _is_quick_to_plan(job: Job) -> bool:
    return bool(job.cases or job.shape) or {*job.suites} <= {"smoke", "upstream"}


def _thin_to_smoke(cases: list[Case], ops_are_named: bool) -> list[Case]:
    """Keep the eager cases and, for each provider and each named op, one in each other mode."""

    def preference(case: Case) -> tuple[bool, int]:
        return OPS[case.op].leads_smoke, case.world_size

    def group(case: Case) -> tuple[str, str, str]:
        return case.provider, case.mode, case.op if ops_are_named else ""

    kept: dict[tuple[str, str, str], Case] = {}
    for case in cases:
        kept[group(case)] = max(kept.get(group(case), case), case, key=preference)
    return [case for case in cases if case.mode == "eager" or kept[group(case)] is case]


def _asked_by_name(job: Job, providers: Sequence[Provider], listed: Sequence[Case]) -> list[Case]:
    cases = list({case.id: case for case in (*listed, *map(case_named, job.cases))}.values())
    chosen = {(provider.op, provider.name) for provider in providers}
    for case in cases:
        if (case.op, case.provider) not in chosen:
            raise UsageError(
                f"the case {case.id} is not of the ops and providers that are selected"
            )
    return cases


def named_ops(job: Job) -> list[str]:
    for op in job.ops:
        if op not in OPS:
            raise UsageError(unknown("op", op, OPS))
    return job.ops or sorted(OPS)


def chosen_providers(job: Job) -> list[Provider]:
    everyone = [p for p in PROVIDERS.values() if not job.selftest or p.name.startswith(PLANTED)]
    ops = named_ops(job)
    for name in job.providers:
        if not any(provider.answers_to(name) for provider in everyone):
            names = [n for p in everyone for n in (p.name, p.name.partition(".")[0])]
            raise UsageError(unknown("provider", name, names))
    return [
        provider
        for provider in everyone
        if provider.op in ops
        and (not job.providers or any(map(provider.answers_to, job.providers)))
    ]


@no_garbage_collection()
def make_plan(
    job: Job,
    devices: int,
    absence: Callable[[Provider], str | None],
    listed: Sequence[Case] = (),
    workers: int = 1,
) -> Plan:
    """`absence` says why a provider cannot run here, if it cannot.

    Cases that are `listed`, or named in the job, take the place of its suite. Further `workers`
    are forked processes, and change nothing in the plan.
    """
    chosen = chosen_providers(job)
    reasons = {(p.op, p.name): absence(p) for p in chosen}
    by_name = bool(listed or job.cases)
    narrowed = by_name or job.narrowed
    wanted, reach = (
        (_asked_by_name(job, chosen, listed), None)
        if by_name
        else _of_all_suites(job, reasons, devices, workers)
    )
    cases = [case for case in wanted if not reasons[case.op, case.provider]]
    selected = [PROVIDERS[key] for key in dict.fromkeys((c.op, c.provider) for c in wanted)]

    # A target's requirement lapses when the command line narrows the run to something else.
    required = [
        *job.providers,
        *(p.name for p in selected if by_name),
        *(n for n in job.require if not narrowed or any(p.answers_to(n) for p in selected)),
    ]
    if not job.selftest and (not wanted or not (cases or required)):
        raise _nothing_matches(job)
    if len(cases) * job.repeat > MAX_RESULTS:
        raise UsageError(f"the selection has more than {MAX_RESULTS:,} results")
    if 0 < len(cases) < job.part[1]:
        raise UsageError(f"--shard {job.shard}: there are more shards than cases ({len(cases)})")
    left_out = [
        LeftOut(p.op, p.name, why, foreign=bool(p.foreign_to(job.platform, job.nodes)))
        for p in (selected if narrowed and not job.selftest else chosen)
        if (why := reasons[p.op, p.name])
    ]
    notes = reach.notes() if reach else []
    model_map = reach.model_map(job.models) if reach and not job.selftest else None
    return Plan(cases, left_out, list(dict.fromkeys(required)), job.selftest, notes, model_map)


def _nothing_matches(job: Job) -> UsageError:
    where = " in these models" if job.models and "models" in job.suites else ""
    return UsageError(f"the selection matches no case of --suite {job.suite}{where}")


def further_draws(
    job: Job, subjects: Sequence[tuple[str, str]], numbers: range, devices: int
) -> list[Case]:
    """A later round of `explore`, for these ops and providers."""
    from bench.planning import explore

    source = partial(explore.cases, job, numbers)
    drawn = (_provider_cases(job, "explore", source, PROVIDERS[each], devices) for each in subjects)
    return list(chain.from_iterable(drawn))


def promised_devices(job: Job) -> int:
    """How many ranks each node has room for, by its own account."""
    return (job.devices or 1) * (neuron.cores_per_chip(job.arch) if job.platform == "neuron" else 1)


@no_garbage_collection()
def check_selection(job: Job) -> None:
    """Raises what planning would. A long suite is planned only as far as one case."""
    if _is_quick_to_plan(job):
        preview(job)
        return
    providers, found = chosen_providers(job), False
    for suite in job.suites:
        source = source_of(job, suite, {provider.op for provider in providers})
        first = partial(_provider_cases, job, suite, source, devices=promised_devices(job))
        found |= any(first(provider, only_first=True) for provider in providers)
    if not found:
        raise _nothing_matches(job)


def preview(job: Job, workers: int = 1) -> Plan:
    """The plan without a look at the target, taking only required libraries to be installed."""

    def absence(provider: Provider) -> str | None:
        asked_for = job.cases or any(map(provider.answers_to, job.require + job.providers))
        foreign = provider.foreign_to(job.platform, job.nodes)
        if provider.libraries and not asked_for:
            return foreign or f"runs only where it finds {' and '.join(provider.libraries)}"
        return foreign

    return make_plan(job, promised_devices(job), absence, workers=workers)
