"""`--suite models`: the calls that served models make, as many as the op's share of time allows."""

from collections import Counter, defaultdict
from collections.abc import Collection, Iterator, Sequence
from copy import copy
from dataclasses import replace
from functools import lru_cache
from itertools import tee
from typing import NamedTuple

from bench.inputs.domains import broken_limit
from bench.model.cases import COMPILED_MODES, DTYPES, MODES, SERVING_ORDER, Case, serving_dtype
from bench.model.job import Job
from bench.ops import OPS, Op
from bench.planning.domains import moved_inside
from bench.planning.models.costs import Rates, rates_of
from bench.planning.models.mapping import Mapper
from bench.planning.models.places import Call, Place, places_of
from bench.planning.models.ranking import Ranked, Ranking
from bench.planning.models.reach import Reach
from bench.registry import Provider

FURTHER_SHARE = 0.2
"""Of an op's time, for each dtype after the first, and for graphs."""
DEAREST_SECONDS = 5
"""For one case, which then stays far from its deadline."""
GRAPH_CALLS = 5
"""How many times dearer a case is in that mode."""
COMPILED_CASES = 4
MOST_IN_VAIN = 50
"""After so many calls in a row that cannot get past a limit, no more are tried."""
DEPTHS = ((2, 4), (6, 3), (12, 2))
"""A run of at most so many ops gives each so many times its usual share."""


class Pass(NamedTuple):
    dtype: str
    mode: str
    share: float


class ModelCases:
    """What one job runs of each provider."""

    def __init__(self, job: Job, ops: Collection[str]) -> None:
        self._job, self._rates = job, rates_of(job.platform)
        self._depth: float = next((depth for most, depth in DEPTHS if len(ops) <= most), 1)
        if job.selftest:  # A fault must be caught by what a run of all ops has time for.
            self._depth = 1
        self._reached: defaultdict[str, set[Call]] = defaultdict(set)
        self._places: dict[str, list[Place]] = {}
        self._mapper = Mapper()
        if job.budget and "explore" not in job.suites:
            usual = sum(self._rates.share_of(OPS[op]) for op in ops)
            self._depth = job.budget * self._rates.lanes / (usual or 1)

    def __call__(self, provider: Provider, world_sizes: Sequence[int]) -> Iterator[Case]:
        op = OPS[provider.op]
        sizes = [size for size in world_sizes if size >= provider.min_ranks]
        sizes = [size for size in sizes if size in (provider.domain.world_sizes or sizes)] or sizes
        for number, each in enumerate(self._passes(provider) if sizes else ()):
            salt = f"{each.dtype}/{each.mode}"
            selection = op, tuple(self._job.models), tuple(sizes)
            self._places.setdefault(op.name, _places(*selection))
            calls = copy(_order(*selection, self._rates, salt))
            if number == 0 and _serves_in(provider, each.dtype):
                self._mapper.note_provider(provider)
            yield from self._within_time(provider, each, calls, shows_limits=number == 0)

    def reach(self) -> Reach:
        missed = Counter(
            op
            for op, places in self._places.items()
            for place in places
            if self._reached[op].isdisjoint(place.calls)
        )
        counts = Counter({op: len(places) for op, places in self._places.items()})
        return Reach(counts, missed, self._mapper.planned(self._places), self._mapper.providers)

    def _passes(self, provider: Provider) -> Iterator[Pass]:
        job = self._job
        dtypes = [d for d in SERVING_ORDER if d in (job.dtypes or DTYPES) and d in provider.dtypes]
        # Compiling takes seconds for each shape, so it is done only on request.
        modes = [m for m in MODES if m in (job.modes or ("eager", "graph")) and m in provider.modes]
        if not (modes or job.modes):
            modes = [*provider.modes[:1]]
        for mode in modes:
            for dtype in dtypes if mode == "eager" else dtypes[:1]:
                leads = dtype == dtypes[0] and mode == modes[0]
                yield Pass(dtype, mode, 1 if leads else FURTHER_SHARE)

    def _within_time(
        self, provider: Provider, how: Pass, calls: Iterator[Ranked], shows_limits: bool
    ) -> Iterator[Case]:
        """The first call past each limit of the provider stays, so that it shows as a skip."""
        time = self._rates.share_of(OPS[provider.op]) * self._depth
        left = time * how.share
        given: dict[tuple[int, str], Case] = {}
        in_vain: dict[str, int] = {}
        serves = _serves_in(provider, how.dtype)
        for each in calls:
            if each.seconds > DEAREST_SECONDS:
                continue
            cost = each.seconds * (GRAPH_CALLS if how.mode == "graph" else 1)
            if how.mode in (*COMPILED_MODES, "opcheck"):
                cost += time * how.share / COMPILED_CASES
            self._reached[provider.op].add(each.call)
            sample = replace(each.sample, models=each.call.models)
            case = Case(provider.op, provider.name, how.dtype, how.mode, each.call.ranks, sample)
            if limit := broken_limit(case, provider.domain, provider.features):
                if shows_limits and limit not in in_vain:
                    yield case
                tries = in_vain.get(limit, 0)
                inside = _same_shape_inside(case, provider) if tries < MOST_IN_VAIN else None
                in_vain[limit] = 0 if inside else tries + 1
                if serves and not (inside and inside.sample.models):
                    self._mapper.note_limit(each.call, provider, limit)
                if not inside:
                    continue
                case = inside
            call = (case.world_size, replace(case.sample, values="").name)
            twin = given.setdefault(call, case)
            if serves and case.sample.models:
                self._mapper.note_case(each.call, twin)
            if twin is not case:
                continue
            yield case
            if (left := left - cost) <= 0:
                return


def _serves_in(provider: Provider, dtype: str) -> bool:
    return dtype == serving_dtype(provider.dtypes)


def _same_shape_inside(case: Case, provider: Provider) -> Case | None:
    """An engine copies a view that a kernel refuses. Other parameters make it no model's call."""
    moved = moved_inside(case, provider, [case.world_size])
    if not moved or moved.sample.shape != case.sample.shape:
        return None
    if moved.sample.params == case.sample.params:
        return moved
    op, ranks = OPS[case.op], case.group_size
    if op.flops(moved.sample, ranks) > op.flops(case.sample, ranks):
        return None  # Without a window or a list of tokens, it may cost any multiple of its share.
    return replace(moved, sample=replace(moved.sample, models={}))


@lru_cache(maxsize=64)
def _places(op: Op, models: tuple[str, ...], sizes: tuple[int, ...]) -> list[Place]:
    return places_of(op, models, sizes)


@lru_cache(maxsize=64)
def _ranking(op: Op, models: tuple[str, ...], sizes: tuple[int, ...], rates: Rates) -> Ranking:
    return Ranking(op, _places(op, models, sizes), rates)


@lru_cache(maxsize=256)
def _order(
    op: Op, models: tuple[str, ...], sizes: tuple[int, ...], rates: Rates, salt: str
) -> Iterator[Ranked]:
    """Each provider reads a copy of it, as far as it needs to."""
    return tee(_ranking(op, models, sizes, rates).order(salt), 1)[0]
