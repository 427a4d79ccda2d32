"""The calls at the edge of what models ask of an op.

Kernels change their path where a size, or two together, pass a threshold. Any call that is past
it will do, whichever model makes it, so the smallest such call is worth much more than its time.
"""

import math
from collections import defaultdict
from collections.abc import Hashable, Iterable, Sequence
from functools import cache
from itertools import combinations
from operator import le

from bench.planning.models.places import Call

ONE_SIZE, TWO_AXES, TWO_SIZES = 0.02, 0.05, 0.12
"""Weights, by what is larger than in any smaller call. A size is an axis or a parameter."""

Levels = tuple[tuple[Hashable, int], ...]
"""Of some sizes, each by its axis or its name."""


def frontier(calls: Iterable[Call]) -> dict[Call, float]:
    """With their weights. One size counts by octaves, and two by every second octave."""
    found: dict[Call, float] = {}
    tried: set[Levels] = set()
    passed: defaultdict[Hashable, list[tuple[int, ...]]] = defaultdict(list)
    for call in _smallest_of_each_octave(calls):
        sizes = (*enumerate(call.sample.shape), *call.whole_numbers)
        octaves = [(name, _octave(size)) for name, size in sizes if size > 1]
        coarse = [(name, (octave + 1) // 2) for name, octave in octaves]
        for group in {*combinations(octaves, 1), *combinations(coarse, 2)} - tried:
            tried.add(group)
            names, point = zip(*group, strict=True)
            if not any(all(map(le, point, earlier)) for earlier in reversed(passed[names])):
                passed[names].append(point)
                found[call] = min(_weight(names), found.get(call, math.inf))
    return found


def _weight(names: Sequence[Hashable]) -> float:
    if len(names) == 1:
        return ONE_SIZE
    return TWO_AXES if all(isinstance(name, int) for name in names) else TWO_SIZES


def _smallest_of_each_octave(calls: Iterable[Call]) -> Iterable[Call]:
    distinct: dict[Hashable, Call] = {}
    for call in calls:
        distinct.setdefault((call.ranks, call.sample.shape, call.whole_numbers), call)
    smallest: dict[Hashable, Call] = {}
    for call in sorted(distinct.values(), key=_smallness):
        smallest.setdefault((_octaves(call.whole_numbers), *map(_octave, call.sample.shape)), call)
    return smallest.values()


@cache
def _octave(size: int) -> int:
    return max(size - 1, 0).bit_length()


@cache
def _octaves(parameters: tuple[tuple[str, int], ...]) -> Levels:
    return tuple((name, _octave(value)) for name, value in parameters if value > 1)


def _smallness(call: Call) -> tuple[int, int, int]:
    """The product of the shape tells most. A parameter may be a pool's size, or cost nothing."""
    return call.volume or math.prod(filter(None, call.sample.shape)), call.ranks, sum(call.sizes)
