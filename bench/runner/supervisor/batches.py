"""Divides a plan into batches, which lanes take one at a time."""

import re
from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from enum import IntEnum
from functools import cache

from bench.inputs.payloads import fills_memory
from bench.model.cases import COMPILED_MODES, Case
from bench.registry import PROVIDERS
from bench.runner.messages import RankConfig

SeededCase = tuple[Case, int]


class Priority(IntEnum):
    """The order in which batches start."""

    TRY_FIRST = 0
    COMPILED = 1
    PLAIN = 2
    FILLS_MEMORY = 3
    """These run after all others, in one lane."""


_BATCH_SIZES = {
    Priority.TRY_FIRST: 1000,
    Priority.COMPILED: 2,
    Priority.PLAIN: 200,
    Priority.FILLS_MEMORY: 200,
}
BATCHES_PER_LANE = 4


@dataclass(frozen=True)
class Batch:
    """Cases of one op and provider."""

    op: str
    provider: str
    config: RankConfig
    priority: Priority
    cases: list[SeededCase]
    stop_at_first_red: bool

    @property
    def urgent(self) -> bool:
        """Worth starting other ranks for, because it is slow or may make other batches needless."""
        return self.priority < Priority.PLAIN


def make_batches(cases: Iterable[SeededCase], stop_at_first_red: bool) -> list[Batch]:
    alike: defaultdict[tuple[Priority, RankConfig, str, str], list[SeededCase]] = defaultdict(list)
    config_of = cache(RankConfig.of)
    for case, seed in cases:
        config = config_of(case.op, case.provider, case.world_size)
        alike[_priority(case), config, case.provider, case.op].append((case, seed))
    batches = []
    for (priority, config, provider, op), group in alike.items():
        size = _BATCH_SIZES[priority]
        parts = (group[start : start + size] for start in range(0, len(group), size))
        batches += [
            Batch(op, provider, config, priority, part, stop_at_first_red) for part in parts
        ]
    return sorted(batches, key=lambda batch: (batch.priority, -batch.config.world_size))


def spread(batches: Sequence[Batch], lanes: int) -> list[Batch]:
    """Halves the longest batches of a short run, so that its lanes compile kernels side by side."""
    parts = list(batches)
    while lanes > 1 and 0 < len(parts) < BATCHES_PER_LANE * lanes:
        place = max(range(len(parts)), key=lambda each: len(parts[each].cases))
        longest = parts[place]
        if not (half := len(longest.cases) // 2):
            break
        halves = longest.cases[:half], longest.cases[half:]
        parts[place : place + 1] = [replace(longest, cases=cases) for cases in halves]
    return parts


def _priority(case: Case) -> Priority:
    if fills_memory(case):
        return Priority.FILLS_MEMORY
    pattern = PROVIDERS[case.op, case.provider].try_first
    if pattern and re.search(pattern, case.id):
        return Priority.TRY_FIRST
    return Priority.COMPILED if case.mode in (*COMPILED_MODES, "opcheck") else Priority.PLAIN
