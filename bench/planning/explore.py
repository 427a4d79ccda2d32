"""`--suite explore`: seeded draws from the joint space that an op declares."""

import math
import random
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from itertools import count, islice
from typing import Any

from bench.inputs.domains import broken_limit
from bench.inputs.layouts import LAYOUTS
from bench.inputs.payloads import patterned
from bench.inputs.sequences import steps
from bench.inputs.values import PATTERNS
from bench.model.cases import COMPILED_MODES, DTYPES, SPLITS, Case, Origin, Sample, serving_dtype
from bench.model.job import Job
from bench.ops import OPS, Dim, Integer, Real
from bench.planning.changes import mended
from bench.planning.covering import can_lie_far_apart
from bench.planning.domains import moved_inside
from bench.planning.models.examples import model_example
from bench.planning.space import AXES, VARIANT, Choice, space_of, work
from bench.planning.sweeps import real_span
from bench.registry import Provider

DEFAULT_DRAWS, FIRST_ROUND = 100, 3
"""For each op and provider. Under a budget, further rounds follow the first."""
TRIES_PER_DRAW, COMPILED_ODDS = 20, 50
WORK_BITS = {17: 25, 19: 30, 21: 30, 23: 15}
"""How many draws in a hundred may cost up to 2^bits. A GPU is given four times as much."""
KEPT_SHARES, OPTION_SHARES = (0, 0.5, 0.8, 1), (0.1, 0.3, 0.5)
"""A draw keeps so much of a known call, and sets so many of the optional parameters."""
SHARP_PATTERNS = ("normal", "exact", "scales", "outlier", "spike", "comb", "faint", "loud")
SEQUENCES = {"": 76, "twice": 6, "again": 5, "sizes": 5, "tour": 3, "churn": 3, "burst": 2}
STEPS = (2, 4, 8, 16, 32, 64, 128, 256, 1024)
TAILS = (1, 1, 1, 3, 4, 8, 16, 32)


def planned_draws(job: Job) -> range:
    draws = job.draws or DEFAULT_DRAWS
    return range(min(draws, FIRST_ROUND) if job.budget else draws)


def cases(job: Job, numbers: range, provider: Provider, sizes: Sequence[int]) -> Iterator[Case]:
    """One case for each number. Providers that take the same inputs get the same ones."""
    draws = Draws(job, provider, sizes)
    found = set()
    for number in filter(draws.is_made, numbers):
        tries = (draws.draw(f"{number}/{attempt}", plain=number == 0) for attempt in count())
        for case in islice(tries, TRIES_PER_DRAW):
            if case and case.id not in found:
                found.add(case.id)
                yield case
                break


class Draws:
    def __init__(self, job: Job, provider: Provider, sizes: Sequence[int]) -> None:
        self._provider, self._space = provider, space_of(OPS[provider.op], steady=False)
        self._op, self._random = self._space.op, random.Random()
        self._free = [dim.name for dim in self._space.dims if self._space.is_free(dim)]
        self._seed = job.seed if job.draw_seed is None else job.draw_seed
        self._on_gpu = job.platform in ("cuda", "rocm")
        self._dtypes = [dtype for dtype in job.dtypes or DTYPES if dtype in provider.dtypes]
        self._sizes = [size for size in sizes if size >= provider.min_ranks]
        # Compiling takes as long as a thousand eager draws, so those modes must be asked for.
        usual = ["eager"] * 7 + ["graph"] * self._on_gpu
        self._modes = [mode for mode in job.modes or usual if mode in provider.modes]
        self._modes = self._modes or ([] if job.modes else list(provider.modes[:1]))
        self._unasked_compiling = not job.modes and set(self._modes) <= set(COMPILED_MODES)

    def is_made(self, number: int) -> bool:
        """A provider that can only be compiled gets few draws, unless its mode was asked for."""
        possible = bool(self._dtypes and self._sizes and self._modes)
        return possible and not (self._unasked_compiling and number % COMPILED_ODDS)

    def draw(self, key: str, plain: bool) -> Case | None:
        """A `plain` draw is evidence in the serving dtype, so that no run lacks that by chance."""
        self._random.seed(f"{self._op.name}/{self._seed}/{key}")
        most_work = 1 << self._weighted(WORK_BITS) + 2 * self._on_gpu
        world_size, split = self._ranks()
        ranks = world_size // 2 if split else world_size
        if not (sample := self._affordable(self._choice(), ranks, most_work)):
            return None
        dtype, mode = self._random.choice(self._dtypes), self._random.choice(self._modes)
        if plain and not self._space.choice_of(sample)[self._space.rows.name]:
            return None
        dtype = serving_dtype(self._dtypes) if plain else dtype
        layouts = self._layouts(sample, may_lie_far=dtype != "float32" and mode == "eager")
        values = {} if plain else self._values(sample)
        sample = replace(sample, split=split, layouts=layouts, **values)
        case = Case(self._op.name, self._provider.name, dtype, mode, world_size, sample)
        drawn = mended(replace(self._with_sequence(case, most_work), origin=Origin.DRAWN))
        if drawn and broken_limit(drawn, self._provider.domain, self._provider.features):
            drawn = moved_inside(drawn, self._provider, self._sizes)
        if not drawn or work(self._op, drawn.sample, drawn.group_size) > 8 * most_work:
            return None
        return drawn

    def _chance(self, share: float) -> bool:
        return self._random.random() < share

    def _weighted(self, weights: Mapping[Any, float]) -> Any:
        return self._random.choices(list(weights), list(weights.values()))[0]

    def _ranks(self) -> tuple[int, str]:
        """One rank tests no collective, so it is drawn less often."""
        size = self._weighted({size: 1 if size == 1 else 3 for size in self._sizes})
        may_split = size % 2 == 0 and size // 2 >= max(self._provider.min_ranks, 2)
        return size, self._random.choice(SPLITS) if may_split and self._chance(0.3) else ""

    def _choice(self) -> dict[str, Any]:
        """Some of a sample that is known to matter, and the rest afresh."""
        space, kept_share = self._space, self._random.choice(KEPT_SHARES)
        known = self._chance(0.7) and model_example(self._op, self._random)
        choice = dict(space.choice_of(known) if known else self._random.choice(space.examples))
        option_share = self._random.choice(OPTION_SHARES)
        for dim in space.dims:
            if not self._chance(kept_share / 2 if dim is space.rows else kept_share):
                choice[dim.name] = self._size(dim)
            elif dim.name in self._free and self._chance(0.25):
                choice[dim.name] = self._with_a_tail(choice[dim.name], space.span(dim.name))
        for name, declared in space.parameters.items():
            if declared.feature and name not in self._provider.features:
                choice[name] = declared.default
            elif declared.default is not ...:
                if self._chance(option_share):
                    choice[name] = self._parameter(name)
                elif not self._chance(kept_share):
                    choice[name] = declared.default
            elif not self._chance(kept_share):
                choice[name] = self._parameter(name)
        if space.axes:
            choice[AXES] = self._random.choice(space.axes) if self._chance(0.3) else space.axes[0]
        return choice | {VARIANT: self._random.randrange(max(sum(map(len, space.variants)), 1))}

    def _size(self, dim: Dim) -> int:
        span = self._space.span(dim.name)
        if 0 in span and self._chance(0.01):
            return 0
        if self._chance(0.15 if self._space.is_free(dim) else 0.6):
            return int(self._random.choice(self._space.seen(dim.name)))
        # Few rows are usual, but a width of under 16 is not.
        draws = 1 if dim is self._space.rows or not self._space.is_free(dim) else 2
        return max(self._near_an_edge(max(span.start, 1), span[-1]) for _ in range(draws))

    def _with_a_tail(self, size: int, span: range) -> int:
        """A model's sizes are whole tiles, which would leave a tuned kernel's masks untried."""
        beside = size + self._random.choice((-1, 1)) * self._random.choice(TAILS)
        return beside if beside > 0 and beside in span else size

    def _near_an_edge(self, least: int, most: int) -> int:
        """Every order of magnitude is as likely, and most draws are on or beside a multiple."""
        size = int(2 ** self._random.uniform(math.log2(least), math.log2(most + 1)))
        step = self._random.choice([1, *(step for step in STEPS if step <= size)][-5:])
        whole = self._weighted({1: 20, step: 45, 1 << size.bit_length() - 1: 35})
        size = round(size / whole) * whole + self._weighted({0: 70, 1: 18, -1: 12})
        return min(max(size, least), most)

    def _parameter(self, name: str) -> Any:
        space, declared = self._space, self._space.parameters[name]
        usual = self._chance(0.5)
        if isinstance(declared, Integer) and not usual:
            span = space.span(name)
            if span.stop - span.start <= 16 or span.stop <= 1:
                return self._random.randrange(span.start, span.stop)
            if span.start < 1 and self._chance(0.1):
                return self._random.randrange(span.start, 1)
            least, seen = max(span.start, 1), max(value or 0 for value in space.seen(name))
            most = span.stop - 1 if self._chance(0.3) else min(max(8 * seen, 64, least), span[-1])
            return self._near_an_edge(least, most)
        if isinstance(declared, Real) and not usual:
            return self._real(*real_span(space, name))
        values = declared.every_value() or space.seen(name)
        return self._random.choice([v for v in values if v != declared.default] or values)

    def _real(self, least: float, most: float) -> float:
        if least > 0:
            value = least * (most / least) ** self._random.random()
        else:
            value = self._random.uniform(least, most) / 8 ** self._random.randrange(3)
        return min(max(float(f"{value:.3g}"), least), most)

    def _affordable(self, wanted: Choice, ranks: int, most_work: int) -> Sample | None:
        """From a small call, the sizes grow by lot towards the wanted ones while there is room.

        A size that kernels are built for, such as a head's, gets there at once or stays usual.
        """

        def fitting(choice: Choice) -> Sample | None:
            sample = self._space.sample(choice, ranks)
            return sample if sample and work(self._op, sample, ranks) <= most_work else None

        if sample := fitting(wanted):
            return sample
        small = {name: size for name, size in self._small_sizes() if size < (wanted[name] or 0)}
        choice = {**wanted, **small}
        odds = {name: self._random.uniform(0.1, 1) ** 3 for name in small}
        sample = fitting(choice)
        while sample and odds:
            name = self._weighted(odds)
            size = wanted[name]
            if name in self._free and size > 8 * choice[name]:
                size = self._near_an_edge(2 * choice[name], 8 * choice[name])
            if larger := fitting(choice | {name: size}):
                choice[name], sample = size, larger
            if not larger or size == wanted[name]:
                del odds[name]
        return sample

    def _small_sizes(self) -> Iterator[tuple[str, int]]:
        space = self._space
        names = [dim.name for dim in space.dims]
        names += [k for k, v in space.parameters.items() if isinstance(v, Integer)]
        for name in names:
            if name in self._free:
                yield name, self._near_an_edge(2, 8 if name == space.rows.name else 32)
            elif usual := [size for size in space.seen(name) if size and size > 0]:
                yield name, min(self._random.choices(usual, k=3))

    def _values(self, sample: Sample) -> dict[str, Any]:
        first, *others = patterned(self._op, sample) or [""]
        pattern = self._random.choice(SHARP_PATTERNS if self._chance(0.65) else list(PATTERNS))
        aim = self._random.choice(others) if others and self._chance(0.3) else ""
        return {"values": pattern, "aim": aim if pattern != "normal" else ""} if first else {}

    def _layouts(self, sample: Sample, may_lie_far: bool) -> dict[str, str]:
        """Half of all draws are dense, since that is where kernels have their fast paths."""
        names, layouts = list(self._op.arguments(sample)), {}
        share = self._random.choice((0, 0, 1 / len(names), 0.7))
        for name in names:
            if self._chance(share):
                layouts[name] = self._random.choice(("sliced", "sliced", *LAYOUTS))
        far = [name for name, layout in layouts.items() if layout == "far"]
        for name in far:
            if not (may_lie_far and name == far[0] and can_lie_far_apart(self._op, sample, name)):
                del layouts[name]
        return layouts

    def _with_sequence(self, case: Case, most_work: int) -> Case:
        longer = replace(case, sample=replace(case.sample, sequence=self._weighted(SEQUENCES)))
        calls = steps(longer)
        grown = case.sample.resized(0, case.sample.shape[0] + max(s.extra_rows for s in calls))
        if "far" in case.sample.layouts.values() or not mended(replace(case, sample=grown)):
            return case
        affordable = len(calls) * work(self._op, grown, case.group_size) <= 4 * most_work
        return longer if affordable else case
